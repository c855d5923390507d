//! What cuship's commands do, as functions that return data.
//!
//! Reading paths gives an [`inventory::Inventory`], which [`compat`], [`size`] and [`diff`] work on.
//! [`prune`] rewrites files, [`check`] lints them, and [`doctor`] follows the dynamic loader. A path may
//! be a binary, a package or a directory.

mod assessment;
pub mod check;
pub mod compat;
pub mod coverage;
pub mod diff;
pub mod doctor;

mod impostor;
pub mod inventory;
mod libraries;
mod patterns;
pub mod precompile;
pub mod prune;
mod requirements;
mod scan;
pub mod size;
pub mod symbol;

pub use cuship_arch::{Driver, GpuSet, Sm};

pub use patterns::Patterns;
pub use scan::{ReadOptions, Unread};

use cuship_base::{At, Error};

fn read_text(path: &std::path::Path) -> Result<String, Error> {
    cuship_disk::read_text(path).at(path)
}
