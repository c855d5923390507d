//! The plan: one fate, and one reason, for every entry of an input.
//!
//! A new feature is a new rule here. Installers' records are not planned, since they follow from the fates.

mod fates;
mod helpers;
mod links;
mod notes;
mod seals;
mod step;
mod whole;

pub(crate) use notes::{add_notes, stamp};
pub use step::{Fate, Why};
pub(crate) use whole::Plan;
