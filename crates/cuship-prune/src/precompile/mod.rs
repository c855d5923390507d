//! Compiling PTX ahead of time, so that the driver does not have to.
//!
//! Give a [`Precompile`] to a prune's [`Policy`](crate::Policy). The prune then goes over its input
//! twice: first to gather the PTX, and once that is compiled, to add the cubins.

mod cache;
mod options;
mod process;
mod ptxas;
mod queue;
mod targets;

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use cuship_arch::{Sm, Target, Version};
use serde::Serialize;

pub(crate) use options::NOT_LINKED;
pub use ptxas::Ptxas;
pub(crate) use queue::{Job, Queue};
pub(crate) use targets::{Wanted, is_harmless, wanted};

/// What to compile for, and with what.
#[derive(Debug, Clone, Default)]
pub struct Precompile {
    /// Each gets a cubin wherever it would load PTX.
    pub gpus: BTreeSet<Sm>,
    /// Of those that know a module and its GPU, the newest of the oldest major version is used.
    pub compilers: Vec<Ptxas>,
    /// Where cubins are kept between runs, if anywhere.
    pub cache: Option<PathBuf>,
    /// The bytes that those may take.
    pub cache_size: u64,
}

/// The modules of one file that one ptxas compiled for one target, or would in a dry run.
#[derive(Debug, Clone, Serialize, serde::Deserialize)]
pub struct Compiled {
    /// Such as `sm_90`.
    pub target: String,
    /// The CUDA release of the ptxas.
    pub ptxas: Version,
    /// How many they are.
    pub modules: usize,
    /// Unpacked.
    pub ptx_bytes: u64,
}

/// A module that a GPU still reaches only through PTX.
#[derive(Debug, Clone, Serialize, serde::Deserialize)]
pub struct LeftAsPtx {
    /// Its source file, or else its place.
    pub module: String,
    /// The GPU.
    pub gpu: Sm,
    /// Unpacked.
    pub ptx_bytes: u64,
    /// Why.
    pub reason: Obstacle,
    /// The same in words, such as the compiler's message.
    pub message: String,
}

/// Why PTX was not compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    /// No ptxas at hand knows both the PTX and the GPU, within the oldest driver.
    NoCompiler,
    /// ptxas or nvlink refused it.
    Failed,
    /// It is `-rdc` code that is not linked yet.
    Relocatable,
    /// Its fatbin cannot grow, or cuship does not understand the entry.
    Unsupported,
    /// The cubin would change what another GPU loads.
    OtherGpu,
}

impl Obstacle {
    /// Whether it is a fault that the user can look into, as against a limit of cuship.
    pub fn is_fault(self) -> bool {
        matches!(self, Self::NoCompiler | Self::Failed)
    }

    pub(crate) fn since(self, message: impl fmt::Display) -> Blocked {
        Blocked(self, message.to_string())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Blocked(pub Obstacle, pub String);

/// As ptxas spells it.
pub(crate) fn arch_name(target: Target) -> String {
    cuship_arch::Code {
        target,
        kind: cuship_arch::Kind::Cubin,
    }
    .to_string()
}
