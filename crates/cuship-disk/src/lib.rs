//! Files on disk: mapping them to read, and writing them so that each appears whole or not at all.

pub mod attributes;
mod bounded;
mod mapped;
pub mod partial;
pub mod paths;
mod staged;
mod warnings;

pub use bounded::BoundedDirectory;
pub use mapped::{Mapped, OpenFile, Shared, check_unchanged, path_mapped_at, read_text};
pub use partial::{ScratchDirectory, abandon_output};
pub use staged::{Staged, edit_shared};
pub use warnings::Warnings;
