//! Checks a rewritten binary against its original and the plan that it was written from.
//!
//! A checker that shares the writer's code also shares its mistakes. So this crate has its own readers
//! for ELF, PE, archives and fatbins, and its own way to find references: it reads the tables that the
//! loader reads, and decodes every instruction. It learns the new layout from the output alone, and
//! then requires every byte of both files to be accounted for.
//!
//! ```
//! use cuship_verify::{FatbinPlan, Fate, Plan, verify};
//!
//! let input = include_bytes!("../../../fixtures/fill.fatbin");
//! let keep_all = FatbinPlan {
//!     offset: 0,
//!     fates: vec![Fate::Keep; 4].into(),
//!     may_strip: false,
//!     additions: Vec::new(),
//!     gpus: Vec::new().into(),
//! };
//! let plan = Plan { fatbins: vec![keep_all], max_image_size: 1 << 20 };
//! assert!(verify(input, &plan, input).is_ok());
//! assert!(verify(input, &plan, &input[..100]).is_err());
//! ```

/// Returns a [`Fault`] with this message.
macro_rules! reject {
    ($($message:tt)*) => {
        return Err($crate::Fault(format!($($message)*)))
    };
}

mod archive;
mod comparison;
mod elf;
mod fatbin;
mod linked;
mod pieces;
mod relocatable;
mod stripped;
mod stripped_image;
mod stub;
mod windows;

use std::sync::Arc;

use cuship_arch::{Sm, Target};

use comparison::Comparison;
use elf::Elf;
use pieces::Pieces;
pub use stripped::verify_stripped;
pub use stripped_image::verify_stripped_image;
pub use stub::verify_stub;

/// All that may differ between the input and the output.
#[derive(Debug, Clone)]
pub struct Plan {
    /// Every fatbin of the input, in any order.
    pub fatbins: Vec<FatbinPlan>,
    /// The size that one image may unpack to.
    pub max_image_size: u64,
}

/// What is to become of one fatbin.
#[derive(Debug, Clone)]
pub struct FatbinPlan {
    /// Where it starts in the input file.
    pub offset: usize,
    /// One for each of its images.
    pub fates: Arc<[Fate]>,
    /// Whether the images that are stored anew may lose their debug information.
    pub may_strip: bool,
    /// The cubins that follow those, in order.
    pub additions: Vec<Addition>,
    /// The GPUs that must load from it what they loaded before, or a cubin that was compiled from that.
    pub gpus: Arc<[Sm]>,
}

/// A cubin that was compiled from PTX of the same fatbin, or linked from the file's `-rdc` code.
#[derive(Debug, Clone, Copy)]
pub struct Addition {
    /// The index of that PTX among the input's images. A linked cubin has none, and only a GPU that
    /// had nothing in this fatbin may take it.
    pub source: Option<usize>,
    /// What it was compiled for.
    pub target: Target,
    /// The 128-bit XXH3 hash of what the compiler wrote.
    pub digest: u128,
    /// The length of that.
    pub size: usize,
}

/// What is to become of one image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It stays, byte for byte.
    Keep,
    /// It goes.
    Drop,
    /// It stays, and is stored without compression.
    StoreRaw,
    /// It stays, and is stored with LZ4.
    StoreLz4,
    /// It stays, and is stored with zstd.
    StoreZstd,
}

/// How the output departs from the plan.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(String);

type Result<T = ()> = std::result::Result<T, Fault>;

/// Succeeds only if `output` is `input` with `plan` carried out, and nothing else changed.
pub fn verify(input: &[u8], plan: &Plan, output: &[u8]) -> Result {
    let mut fatbins: Vec<&FatbinPlan> = plan.fatbins.iter().collect();
    fatbins.sort_by_key(|fatbin| fatbin.offset);
    let whole = Job {
        old: input,
        new: output,
        start: 0,
        fatbins: &fatbins,
        max_image_size: plan.max_image_size,
    };
    if input.starts_with(archive::MAGIC) {
        archive::verify(whole)
    } else {
        verify_object(whole)
    }
}

/// A file or an archive's member, before and after.
#[derive(Clone, Copy)]
struct Job<'a> {
    old: &'a [u8],
    new: &'a [u8],
    /// Where `old` starts in the input file, which is what the plan's offsets count from.
    start: usize,
    /// The fatbins inside `old`, in order.
    fatbins: &'a [&'a FatbinPlan],
    max_image_size: u64,
}

impl<'a> Job<'a> {
    /// The fatbins that start within these offsets of `old`.
    fn fatbins_in(&self, range: &std::ops::Range<usize>) -> &'a [&'a FatbinPlan] {
        let before = |offset: usize| {
            self.fatbins
                .partition_point(|fatbin| fatbin.offset < self.start + offset)
        };
        &self.fatbins[before(range.start)..before(range.end)]
    }
}

impl FatbinPlan {
    fn changes(&self) -> bool {
        !self.additions.is_empty() || self.fates.iter().any(|fate| *fate != Fate::Keep)
    }
}

fn verify_object(job: Job) -> Result {
    if !job.fatbins.iter().any(|fatbin| fatbin.changes()) {
        if !comparison::equal(job.old, job.new) {
            reject!("it changed, though the plan changes nothing in it");
        }
        return Ok(());
    }
    if job.old.starts_with(&fatbin::MAGIC) {
        return verify_bare_fatbins(job);
    }
    if job.old.starts_with(b"MZ") {
        return windows::verify(job);
    }

    let (old, new) = (Elf::parse(job.old)?, Elf::parse(job.new)?);
    if old.header.e_type == object::elf::ET_REL {
        relocatable::verify(job, &old, &new)
    } else {
        linked::verify(job, &old, &new)
    }
}

fn verify_bare_fatbins(job: Job) -> Result {
    let mut comparison = Comparison::new(job);
    let mut pieces = Pieces::of_range(job, 0..job.old.len(), 0, fatbin::ALIGNMENT)?;
    pieces.place_in_order(job.new, 0..job.new.len())?;
    pieces.compare(&mut comparison, |offset, _| Some(offset as usize))?;
    comparison.finish()
}

/// The `N` bytes at `offset`.
fn bytes_at<const N: usize>(data: &[u8], offset: usize) -> Option<[u8; N]> {
    data.get(offset..)?.first_chunk().copied()
}

fn u32_at(data: &[u8], offset: usize) -> Option<u32> {
    bytes_at(data, offset).map(u32::from_le_bytes)
}

fn u64_at(data: &[u8], offset: usize) -> Option<u64> {
    bytes_at(data, offset).map(u64::from_le_bytes)
}
