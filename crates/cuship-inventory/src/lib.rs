//! Reads inputs into an inventory: path → file → object → section → fatbin → image → function.
//!
//! A [`Source`] is an input that has been opened, and [`read`] goes through it once. The result owns
//! its data. It can be saved as JSON, and read back in place of the files that it describes.

mod assemble;
mod binary;
pub mod estimates;
mod file;
pub mod gpus;
mod impostor;
mod input;
pub mod libraries;
pub mod linkage;
mod names;
mod note;
mod options;
pub mod parts;
mod patterns;
mod reader;
mod release;
mod saved;
mod source;
pub mod symbol;

pub use file::{Contents, Fatbin, File, Function, Image, Location, Object, PlacedFatbin, Section};
pub use input::{Copies, FileId, Input, Inventory, LibraryCopy, Listing, Trouble, Unread};
pub use note::{Note, Prune};
pub use options::{Depth, ReadOptions};
pub use patterns::Patterns;
pub use reader::{Seen, read};
pub use source::{Opened, Purpose, Source, container_of};
