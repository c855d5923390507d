//! What a prune did to the device code of one binary.

use std::collections::BTreeMap;

use cuship_arch::{Code, Driver, Kind, Sm};
use cuship_assess::coverage::{Answer, Cause, Coverage, Need};
use cuship_base::plural;
use cuship_binary::{Format, Hold};
use cuship_fatbin::Codec;
use serde::Serialize;

use super::images::{Action, ImagePlan};
use crate::policy::Policy;
use crate::precompile::{Compiled, LeftAsPtx};
use crate::selection::Reason;

/// The result for one binary with device code.
#[derive(Debug, Clone, Serialize, serde::Deserialize)]
pub struct FileReport {
    /// Its path inside the input.
    pub name: String,
    /// What kind of binary it is.
    pub format: Format,
    /// In bytes.
    pub size_before: u64,
    /// In bytes, also for a dry run.
    pub size_after: u64,
    /// Whether any image went, came or got another codec.
    pub changed: bool,
    /// How many images got another encoding, and which.
    pub recompressed: usize,
    /// The codec that they got.
    pub codec: Option<Codec>,
    /// How many images lost their debug and line information.
    pub stripped_images: usize,
    /// The plan, with like images counted together.
    pub decisions: Vec<Decision>,
    /// The fatbins for which the plan had to be given up.
    pub stayed: Vec<Stayed>,
    /// The GPUs that fewer fatbins serve than before.
    pub lost: Vec<Loss>,
    /// Requested GPUs that the file does not run on.
    pub unserved: Vec<Sm>,
    /// The oldest driver on which it is of use to a kept GPU.
    pub driver_before: Option<Need>,
    /// The same, after the prune.
    pub driver_after: Option<Need>,
    /// How many images that a GPU may load are still stored with zstd.
    pub zstd_images: usize,
    /// The PTX that got cubins.
    pub precompiled: Vec<Compiled>,
    /// The PTX that should have got them, and did not.
    pub left_as_ptx: Vec<LeftAsPtx>,
}

/// Images with one target and one fate.
#[derive(Debug, Clone, Serialize, serde::Deserialize)]
pub struct Decision {
    /// Their target and kind.
    #[serde(flatten)]
    pub code: Code,
    /// Whether they stay.
    pub kept: bool,
    /// Why.
    pub reason: Reason,
    /// How many they are.
    pub images: usize,
    /// With their headers.
    pub bytes_before: u64,
    /// 0 if they go.
    pub bytes_after: u64,
}

/// Fatbins that could not be changed safely.
#[derive(Debug, Clone, Serialize, serde::Deserialize)]
pub struct Stayed {
    /// Where they are.
    pub section: String,
    /// Why they stayed.
    pub reason: Hold,
    /// How many they are.
    pub fatbins: usize,
    /// What changing them would have saved.
    pub bytes: u64,
}

/// A GPU that fewer fatbins serve after a prune.
#[derive(Debug, Clone, Serialize, serde::Deserialize)]
pub struct Loss {
    /// Its compute capability.
    pub gpu: Sm,
    /// The fatbins that had an image for it.
    pub fatbins_before: usize,
    /// Those that still have one.
    pub fatbins_after: usize,
    /// Whether a target was requested for this GPU.
    pub requested: bool,
}

impl FileReport {
    pub(super) fn new(plan: &ImagePlan, size_after: u64, policy: &Policy) -> Self {
        let file = plan.file;
        let (before, after) = (Coverage::of(file), plan.coverage());
        let (requested, gpus) = (policy.requested(), policy.gpus_of_interest(file.cpu));
        let losses = before
            .on_known_gpus()
            .zip(after.on_known_gpus())
            .map(|(before, after)| Loss {
                gpu: before.gpu,
                fatbins_before: before.served(),
                fatbins_after: after.served(),
                requested: requested.contains(&before.gpu),
            });
        let is_unserved = |&gpu: &Sm| {
            !after.is_empty()
                && (before.on(gpu, None).answer == Answer::Fails
                    || after.on(gpu, None).served() == 0)
        };
        let steps = plan.fatbins.iter().flat_map(|fatbin| fatbin.steps());
        let mut repacked = steps
            .filter(|step| {
                policy.compression.is_active() && matches!(step.action, Action::Repack(..))
            })
            .peekable();
        // nvJitLink, not the driver, unpacks LTO-IR.
        let for_driver = plan
            .loaded()
            .flat_map(|fatbin| fatbin.steps())
            .filter(|step| step.image.code.kind != Kind::LtoIr);
        Self {
            name: file.name.clone(),
            format: file.format,
            size_before: file.size,
            size_after,
            changed: plan.changes(),
            codec: repacked.peek().and_then(|step| step.codec_after()),
            recompressed: repacked.count(),
            stripped_images: plan
                .fatbins
                .iter()
                .filter(|fatbin| fatbin.hold.is_none())
                .map(|fatbin| fatbin.stripped)
                .sum(),
            decisions: decisions(plan),
            stayed: stayed(plan),
            lost: losses
                .filter(|loss| loss.fatbins_after < loss.fatbins_before)
                .collect(),
            unserved: requested.iter().copied().filter(is_unserved).collect(),
            driver_before: before.least_driver(gpus.iter().copied()),
            precompiled: Vec::new(),
            left_as_ptx: Vec::new(),
            driver_after: after.least_driver(gpus),
            zstd_images: for_driver
                .filter(|step| step.codec_after() == Some(Codec::Zstd))
                .count(),
        }
    }

    /// Why it will not run on the oldest driver that was asked for.
    pub fn driver_shortfall(&self, policy: &Policy) -> Option<String> {
        let oldest = policy.compression.min_driver?;
        let too_new = self
            .driver_after
            .filter(|need| need.driver > oldest && !matches!(need.cause, Cause::Gpu(_)));
        if let Some(need) = too_new {
            return Some(format!(
                "still needs driver {need}, so it will not run on {oldest}"
            ));
        }
        let images = plural(self.zstd_images, "image");
        (oldest < Driver::ZSTD && self.zstd_images > 0)
            .then(|| format!("still has {images} in zstd, which driver {oldest} cannot load"))
    }
}

fn decisions(plan: &ImagePlan) -> Vec<Decision> {
    let mut rows = BTreeMap::new();
    for step in plan.fatbins.iter().flat_map(|fatbin| fatbin.steps()) {
        let (code, reason, kept) = (step.image.code, step.reason, step.reason.keeps());
        let row = rows.entry((!kept, code, reason)).or_insert(Decision {
            code,
            kept,
            reason,
            images: 0,
            bytes_before: 0,
            bytes_after: 0,
        });
        row.images += 1;
        row.bytes_before += step.image.stored;
        row.bytes_after += step.size_after();
    }
    rows.into_values().collect()
}

fn stayed(plan: &ImagePlan) -> Vec<Stayed> {
    let mut rows = BTreeMap::new();
    for fatbin in &plan.fatbins {
        let Some(reason) = fatbin.hold else { continue };
        let section = &fatbin.placed.section.name;
        let row = rows.entry((section, reason)).or_insert_with(|| Stayed {
            section: section.clone(),
            reason,
            fatbins: 0,
            bytes: 0,
        });
        row.fatbins += 1;
        for step in fatbin.wanted_steps() {
            row.bytes += step.image.stored.saturating_sub(step.size_after());
        }
    }
    rows.into_values().collect()
}
