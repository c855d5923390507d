//! Replacing the libraries that a workload does not use with stubs.
//!
//! `usage` tells which libraries the recordings used, and `library` what one library asks of a stub.
//! `choice` weighs that against all other files, and `making` writes the result.

mod choice;
mod library;
mod making;
mod spares;
mod usage;

pub(crate) use choice::{Choices, choose};
pub(crate) use library::Library;
pub(crate) use library::Obstacle;
pub(crate) use making::PlannedStub;
pub(crate) use spares::{Helper, is_helper};
pub use spares::{Restore, Spares};
pub use usage::Usage;
