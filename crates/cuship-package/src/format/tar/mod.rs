//! Tar files, plain or compressed.
//!
//! The stream is first unpacked into one nameless file. Members can then be read in parallel, and
//! conda's list of hashes, which comes first, can be written knowing what follows.

mod read;
mod sparse;
mod tarball;
mod write;

pub use read::{Tar, TarEntry, is_header};
pub(crate) use tarball::Tarball;
pub use write::TarEdit;
