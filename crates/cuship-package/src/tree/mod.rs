//! Directories, and single files as the directory of one entry.

mod links;
mod read;
mod write;

pub use read::Tree;
pub use write::Writer;
