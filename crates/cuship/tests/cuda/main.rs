//! Tests against real toolkits, linkers, loaders, installers and peers.
//!
//! `cargo xtask test` installs those and runs these, which are otherwise ignored.

#[path = "../common/mod.rs"]
mod common;

mod arch;
mod attributes;
mod build_time;
mod check;
mod cmake;
mod docs;
mod doctor;
mod forms;
mod gate;
mod hosted;
mod images;
mod inputs;
mod installing;
mod jit;
mod jit_adoption;
mod link;
mod loaders;
mod output;
mod packages;
mod peers;
mod precompile;
mod references;
mod registry;
mod servers;
mod spares;
mod stripping;
mod treemap;
mod variants;
mod verdicts;
