//! Walks and rewrites directories, wheels, conda packages, tarballs and container images. It knows nothing of CUDA.
//!
//! [`walk`] shows a [`Visitor`] each member that it wants, and the visitor may offer a replacement.
//! Members are never unpacked under their own names, so no name in a package can lead outside the
//! output. A [`Destination`] says where the outputs of several inputs go, and refuses the places
//! where writing would lose something.
//!
//! ```
//! use std::io::Write;
//! use std::path::Path;
//!
//! use cuship_package::{Change, Limits, Member, Staged, Visitor, walk};
//!
//! struct Shout;
//!
//! impl Visitor for Shout {
//!     type Report = ();
//!
//!     fn wants(&self, name: &str, _head: &[u8]) -> bool {
//!         name.ends_with(".txt")
//!     }
//!
//!     fn visit(&self, _member: &Member, data: &[u8], scratch: &Path) -> ((), Change) {
//!         let staged = Staged::new_in(scratch).and_then(|staged| {
//!             staged.file().write_all(&data.to_ascii_uppercase())?;
//!             Ok(staged)
//!         });
//!         ((), staged.map_or(Change::Failed, Change::Replace))
//!     }
//! }
//!
//! let tree = tempfile::tempdir()?;
//! std::fs::write(tree.path().join("a.txt"), "hello")?;
//! walk(tree.path(), Some(tree.path()), Limits::default(), &Default::default(), &Shout)?;
//! assert_eq!(std::fs::read(tree.path().join("a.txt"))?, b"HELLO");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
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
mod error;
mod kind;
mod limits;
mod mapped;
mod nested;
mod parallel;
mod removal;
mod variant;
mod visitor;
mod walk;
mod warnings;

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
mod attributes;
mod destination;
mod generated;
mod partial;
mod paths;
mod staged;

pub use container::Container;
pub use destination::{Destination, Route, Routes};
pub use error::{Error, ErrorKind};
pub use generated::Generated;
pub use image::ImageOptions;
pub use image::{FileSystem, Image, Layer};
pub use kind::placeholder_cause;
pub use limits::Limits;
pub use mapped::{Mapped, read_text};
pub use mapped::{Shared, path_mapped_at};
pub use nested::Skipped;
pub use note::NOTE_NAME;
pub use partial::{ScratchDirectory, abandon_output};
pub use staged::Staged;
pub use variant::Variant;
pub use visitor::{Change, Member, Stamp, Visitor};
pub use walk::{Walked, walk};
