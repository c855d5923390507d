//! How an image is chosen and reached.

/// How a container image is chosen and reached.
#[derive(Debug, Clone, Default)]
pub struct ImageOptions {
    /// Which of the images in a layout or tarball to take: a tag, a whole name or a digest.
    pub tag: Option<String>,
    /// Such as `linux/amd64`. With none, every Linux platform is taken.
    pub platforms: Vec<String>,
    pub trust: cuship_registry::Trust,
    pub cache: Option<std::sync::Arc<crate::LayerCache>>,
    /// For the layers that are written. Without it each keeps its own, but none is pushed plain.
    pub compression: Option<LayerCompression>,
}

pub type LayerCompression = cuship_package::format::compression::Compression;
