//! Container images: OCI layouts, `docker save` tarballs, and images in registries.
//!
//! ```text
//! source ── root ── index ── platform ── layers ── merged files
//!                                                       │ changes
//!                   sink ── new manifests ── new layers ┘
//! ```
//!
//! Each platform is a volume of the files that a container would see. A change is written back into
//! the layer that holds its file, and the other layers keep their digests. Records and the note go in a last
//! layer of their own, so that no layer's result depends on another.

mod cache;
mod documents;
mod fetch;
mod image;
mod index;
mod layer;
mod location;
mod member;
mod merged;
mod options;
mod own_layer;
mod platform;
mod rewrite;
mod root;
mod sink;
mod source;
mod stored;

pub use cache::LayerCache;
pub use image::Image;
pub use location::{Route, is_image};
pub use options::{ImageOptions, LayerCompression};
pub use platform::{Layer, Platform};
pub use rewrite::Stamp;
