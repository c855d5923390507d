//! How an image is chosen and reached.

/// How a container image is chosen and reached.
#[derive(Debug, Clone, Default)]
pub struct ImageOptions {
    /// Which of the images in a layout or tarball to take: a tag, a whole name or a digest.
    pub tag: Option<String>,
    /// Such as `linux/amd64`. With none, every Linux platform is taken.
    pub platforms: Vec<String>,
    /// Whether a registry may be reached without TLS.
    pub plain_http: bool,
    /// Hosts outside a registry's own domain that may be given its credentials, to issue tokens.
    pub token_hosts: Vec<String>,
}

impl ImageOptions {
    pub(crate) fn trust(&self) -> cuship_registry::Trust<'_> {
        cuship_registry::Trust {
            plain_http: self.plain_http,
            token_hosts: &self.token_hosts,
        }
    }
}
