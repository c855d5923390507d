//! Reports on inventories: where their bytes are, and what changed between two.

pub mod diff;
pub mod jit;
pub mod size;
