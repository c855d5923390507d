//! Container images: OCI layouts, `docker save` tarballs, and images in registries.
//!
//! ```text
//! source ── root ── index ── platform ── layers ── merged files
//!                                                       │ changes
//!                   sink ── new manifests ── new layers ┘
//! ```
//!
//! Each platform is a volume of the files that a container would see. A change is written back into
//! the layer that holds its file, and the other layers keep their digests.

mod documents;
mod image;
mod index;
mod layer;
mod location;
mod merged;
mod options;
mod platform;
mod root;
mod sink;
mod source;

pub use image::Image;
pub use location::{Route, is_image};
pub use options::ImageOptions;
pub use platform::{Layer, Platform, Stamp};
