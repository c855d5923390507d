//! What a new build is held to.

use std::collections::BTreeSet;
use std::fmt;

use cuship_arch::{Driver, GpuSet, Sm};
use serde::Serialize;

/// A way in which a new build serves its users worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gate {
    /// A GPU has code in fewer fatbins than before, or in none.
    LostGpu,
    /// A GPU that had cubins must now compile PTX or LTO-IR first.
    NativeToJit,
    /// A GPU needs a newer driver than before.
    RaisedDriver,
    /// The whole grew by more than [`Promises::max_growth`].
    Growth,
    /// A kernel uses more registers.
    Registers,
    /// A kernel uses more stack, as when it starts to spill.
    Stack,
    /// A kernel uses more static shared memory.
    SharedMemory,
}

/// How much a build may grow.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Allowance {
    /// This many bytes.
    Bytes(u64),
    /// This many hundredths of its old size.
    Percent(f64),
}

/// What a new build is held to. By default, that is every GPU that the old one served.
#[derive(Debug, Clone, Default)]
pub struct Promises {
    /// The only GPUs that matter.
    pub gpus: Option<GpuSet>,
    /// GPUs that are given up on purpose.
    pub dropped: BTreeSet<Sm>,
    /// The oldest driver may rise as far as this.
    pub min_driver: Option<Driver>,
    /// Of the download if both builds are packages, and otherwise of the stored bytes.
    pub max_growth: Option<Allowance>,
    /// The gates that a regression fails. Growth fails whenever it is limited.
    pub gates: Vec<Gate>,
}

impl Promises {
    /// Whether kernels must have been read, for their registers, stack and shared memory.
    pub fn compares_kernels(&self) -> bool {
        self.gates
            .iter()
            .any(|gate| Gate::FOR_KERNELS.contains(gate))
    }

    pub(super) fn covers(&self, gpu: Sm) -> bool {
        !self.dropped.contains(&gpu)
            && self
                .gpus
                .as_ref()
                .is_none_or(|gpus| gpus.all || gpus.named.contains(&gpu))
    }

    pub(super) fn excess(
        &self,
        stored: [u64; 2],
        download: Option<[u64; 2]>,
    ) -> Option<Regression> {
        let (what, [old, new]) =
            download.map_or(("stored size", stored), |download| ("download", download));
        let allowed = match self.max_growth? {
            Allowance::Bytes(bytes) => bytes,
            Allowance::Percent(percent) => (old as f64 * percent / 100.0) as u64,
        };
        (new > old.saturating_add(allowed)).then(|| Regression {
            gate: Gate::Growth,
            file: "[all files]".into(),
            gpus: Vec::new(),
            detail: format!(
                "the {what} grew by {}, and may grow by {}",
                cuship_base::human_bytes(new - old),
                cuship_base::human_bytes(allowed)
            ),
            is_accepted: false,
        })
    }
}

impl Gate {
    /// The gates for GPUs and drivers, in the order of reports.
    pub const ALL: [Self; 3] = [Self::LostGpu, Self::NativeToJit, Self::RaisedDriver];
    /// The gates that need [`Promises::compares_kernels`].
    pub const FOR_KERNELS: &[Self] = &[Self::Registers, Self::Stack, Self::SharedMemory];
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LostGpu => "lost-gpu",
            Self::NativeToJit => "native-to-jit",
            Self::RaisedDriver => "raised-driver",
            Self::Growth => "growth",
            Self::Registers => "registers",
            Self::Stack => "stack",
            Self::SharedMemory => "shared-memory",
        })
    }
}

/// One way in which one file got worse, for all the GPUs that it affects alike.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Regression {
    /// The class of change, by which a caller decides whether to fail.
    pub gate: Gate,
    /// The file's name in both builds, or `[all files]` if only the whole shows the change.
    pub file: String,
    /// The GPUs that are served worse.
    pub gpus: Vec<Sm>,
    /// The change in words, with its figures.
    pub detail: String,
    #[serde(skip)]
    pub(super) is_accepted: bool,
}
