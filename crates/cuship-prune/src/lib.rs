//! Drops and recompresses images, and takes out what else an input can do without.
//!
//! ```text
//! read ─> inventory ─ policy ─> plan ─ judge ─> apply ─> staged ─ verify ─> publish
//! ```
//!
//! `draft` works out what a [`Policy`] would make of one binary, and `plan` gives every entry of every
//! input its fate. Nothing is written until `judge` has passed the whole. `apply` then decides nothing.

mod apply;
mod compression;
mod destination;
mod draft;
pub mod fit;
mod judge;
mod next_saving;
mod plan;
mod policy;
pub mod precompile;
mod report;
mod run;
mod selection;
mod stubs;

pub use compression::{Aim, Compression};
pub use destination::Destination;
pub use draft::{FileReport, Leftovers};
pub use next_saving::{NextSaving, Way};
pub use plan::{Fate, Why};
pub use policy::{Caution, Policy};
pub use report::{Outcome, Report, Shrunk};
pub use run::prune;
pub use stubs::{Restore, Spares, Usage};
