//! Lists, reads and writes directories and packages. It knows nothing of CUDA, and decides nothing.
//!
//! A [`Tree`] or a [`Package`] is a [`Volume`]: a list of entries, whose contents are read on demand.
//! The caller says what is to change. Members are never unpacked under their own names, so no name in
//! a package can lead outside the output.

pub mod format;
mod generated;
mod kind;
mod limits;
mod package;
pub mod record;
pub mod seal;
pub mod tree;
mod variant;
pub mod variant_index;
mod view;
mod volume;

pub use generated::Generated;
pub use kind::{Container, Kind, placeholder_cause};
pub use limits::{Budget, Limits};
pub use package::Package;
pub use tree::Tree;
pub use variant::{Relabelling, Variant};
pub use view::{View, follow_links};
pub use volume::{Changes, Edit, Entry, EntryKind, Form, NOTE_NAME, Volume, mode_for};
