//! The one model of what loads what.
//!
//! [`search`] has the rules of ld.so(8). doctor runs them on real files, with their symbols, and the
//! [`LoadGraph`] runs them on an inventory.

mod graph;
mod machine;
pub(crate) mod mention;
pub(crate) mod object;
pub(crate) mod root;
pub(crate) mod search;

pub use graph::{Edge, LoadGraph, Reach};
pub use machine::Machine;
