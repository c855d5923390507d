//! The command line on the committed fixtures. Needs a C compiler, and no CUDA.

#[path = "../common/mod.rs"]
mod common;

mod arch;
mod check;
mod compat;
mod compilers;
mod doctor;
mod environments;
mod first_use;
mod fit;
mod forms;
mod images;
mod inputs;
mod jit;
mod judge;
mod links;
mod output;
mod packages;
mod patterns;
mod pipeline;
mod plans;
mod properties;
mod prune;
mod recompress;
mod references;
mod refusals;
mod settings;
mod size;
mod spares;
mod trimming;
mod verdicts;
mod verifier;
mod watching;
mod windows;
mod workloads;
