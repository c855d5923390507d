//! How well a file serves a GPU, and which driver that takes.

mod weigh;

use std::collections::BTreeMap;
use std::fmt;

use cuship_arch::{Driver, Sm, Version};
use serde::Serialize;

pub use weigh::Coverage;

/// Whether a file, or a whole input, works on a GPU. From best to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    /// What it lacks, if anything, seems to be meant for other GPUs.
    #[default]
    Runs,
    /// It runs, once much of it has been compiled.
    SlowFirstStart,
    /// That depends on the driver in ways that are not documented.
    Uncertain,
    /// Ordinary use ends in an error.
    Fails,
}

impl Answer {
    /// Whether it is known to run.
    pub fn is_fine(self) -> bool {
        match self {
            Self::Runs | Self::SlowFirstStart => true,
            Self::Uncertain | Self::Fails => false,
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Runs => "runs",
            Self::SlowFirstStart => "slow first start",
            Self::Uncertain => "uncertain",
            Self::Fails => "fails",
        })
    }
}

/// The kernels that matter on a GPU, by what it gets of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Weights {
    pub native: u64,
    /// With a cubin that the GPU may or may not take.
    pub unsure: u64,
    pub ptx: u64,
    pub lto_ir: u64,
    /// With a cubin that the driver is too old for.
    pub blocked_cubins: u64,
    /// With PTX or LTO-IR that it is too old for.
    pub blocked_jit: u64,
    pub missing: u64,
    /// Of the missing: those whose authors could have built them for this GPU, and did not.
    pub left_out: u64,
    /// Of those: the ones that were built for features which this GPU lacks.
    pub needs_features: u64,
    /// The bytes of `-rdc` PTX that the driver must compile and link again, if they are many.
    pub relinked_bytes: u64,
}

/// How a file runs on a GPU, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// There is machine code for everything.
    Native,
    /// Some code is compiled on first use, from PTX or LTO-IR.
    Jit,
    /// Some fatbins have nothing for it, or nothing that it surely takes.
    Partial,
    /// Too much of it is of no use on this GPU.
    Fails,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => "native",
            Self::Jit => "JIT",
            Self::Partial => "partial",
            Self::Fails => "fails",
        })
    }
}

/// Why an older driver will not do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case", tag = "cause", content = "value")]
pub enum Cause {
    /// The driver must compile this version of PTX.
    Ptx(Version),
    /// The driver must unpack zstd.
    Zstd,
    /// The file was built with this major version of CUDA.
    CudaMajor(u16),
    /// The driver must know this GPU.
    Gpu(Sm),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ptx(version) => write!(f, "PTX {version}"),
            Self::Zstd => f.write_str("zstd"),
            Self::CudaMajor(major) => write!(f, "CUDA {major}"),
            Self::Gpu(_) => f.write_str("the GPU itself"),
        }
    }
}

/// The oldest driver that something needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
pub struct Need {
    /// The first branch that will do.
    pub driver: Driver,
    /// Why no older one will.
    #[serde(flatten)]
    pub cause: Cause,
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.driver, self.cause)
    }
}

/// What one GPU gets from one file. The counts are of fatbins.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Support {
    /// Its compute capability.
    pub gpu: Sm,
    /// What the counts come to.
    pub verdict: Verdict,
    /// What they come to when kernels are weighed.
    pub answer: Answer,
    /// With a cubin for it.
    pub native: usize,
    /// With nothing better than PTX for it.
    pub ptx: usize,
    /// With only LTO-IR for it.
    pub lto_ir: usize,
    /// With nothing for this GPU.
    pub missing: usize,
    /// With an image that the driver in question is too old for.
    pub blocked: usize,
    /// The images that it would load, such as `sm_90a`.
    pub loads: BTreeMap<String, usize>,
    /// The newest driver first.
    pub needs: Vec<Need>,
    #[serde(skip)]
    pub weights: Weights,
}

impl Support {
    /// All that hold functions.
    pub fn fatbins(&self) -> usize {
        self.served() + self.missing + self.blocked
    }

    /// Those that the GPU can load in some form.
    pub fn served(&self) -> usize {
        self.native + self.ptx + self.lto_ir
    }

    /// The oldest driver that loads all there is for this GPU.
    pub fn oldest_driver(&self) -> Option<Need> {
        self.needs.first().copied()
    }

    /// The oldest driver that is of any use. Libraries carry PTX that few of their users ever reach.
    fn least_driver(&self) -> Option<Need> {
        self.needs
            .iter()
            .find(|need| self.native == 0 || !matches!(need.cause, Cause::Ptx(_)))
            .copied()
    }
}
