//! Walks and rewrites directories, wheels, conda packages, tarballs and container images. It knows nothing of CUDA.
//!
//! [`walk`] shows a [`Visitor`] each member that it wants, and the visitor may offer a replacement.
//! Members are never unpacked under their own names, so no name in a package can lead outside the
//! output. A [`Destination`] says where the outputs of several inputs go, and refuses the places
//! where writing would lose something.
//!
//! | word | meaning |
//! |---|---|
//! | package | one file that holds others: a zip file, a `.conda`, `.deb` or `.rpm` file, or a tarball |
//! | tree | a directory and all below it |
//! | member | a regular file in a package or tree |
//! | record | an installer's list of files and hashes: a RECORD, or a file in `conda-meta` |
//! | note | the file named [`NOTE_NAME`], whose contents the visitor supplies |
//! | staged | written, but not yet under its name |

// The walk.
mod container;
mod kind;
mod limits;
mod nested;
mod removal;
mod variant;
mod visitor;
mod walk;

// Packages and trees.
mod compressed;
mod compression;
mod conda;
mod deb;
mod deflate;
mod image;
mod package;
mod rpm;
mod sparse;
mod tarball;
mod tree;
mod wheel;
mod zip;

// Records and notes.
mod installed;
mod manifest;
mod note;
mod records;

// Output.
mod destination;
mod generated;

pub use container::Container;
pub use destination::{Destination, Route, Routes};
pub use generated::Generated;
pub use image::ImageOptions;
pub use image::{FileSystem, Image, Layer};
pub use kind::placeholder_cause;
pub use limits::Limits;
pub use nested::Skipped;
pub use note::NOTE_NAME;
pub use variant::Variant;
pub use visitor::{Change, Member, Stamp, Visitor};
pub use walk::{Walked, walk};
