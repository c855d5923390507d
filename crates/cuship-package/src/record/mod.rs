//! Installers' records: the lists of files, sizes and hashes that pip, conda and dpkg keep.

mod formats;
mod in_volume;
pub mod on_disk;

pub use formats::{Distribution, Installer, Listed, Record};
pub(crate) use formats::{conda_note_directory, is_of_wheel, parse_json};
pub use in_volume::{Listing, refresh};
