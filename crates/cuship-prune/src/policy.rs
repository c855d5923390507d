//! What the user wants kept, and how it is to be stored.

use std::collections::BTreeSet;

use cuship_arch::{Code, GpuSet, Sm};
use cuship_base::Error;
use cuship_binary::Cpu;
use cuship_inventory::Patterns;
use cuship_inventory::gpus::known_gpus;

use crate::compression::Compression;
use crate::precompile::Precompile;
use crate::stubs::{Restore, Spares, Usage};

/// What to keep. With neither GPUs nor targets, everything is kept.
#[derive(Default)]
pub struct Policy {
    /// Keep what each of these would load.
    pub gpus: GpuSet,
    /// Keep exactly these.
    pub targets: Vec<Code>,
    /// Also keep the newest PTX that future GPUs can use.
    pub keep_ptx: bool,
    /// Drop the cubins that are input to a device link.
    pub drop_relocatable_cubins: bool,
    /// How the kept images are stored.
    pub compression: Compression,
    /// For each target, also keep the nearest image that can stand in for it, as nvprune does.
    pub keep_stand_ins: bool,
    /// When to refuse a prune that leaves requested GPUs with no kernel.
    pub caution: Caution,
    /// Drop host symbols and debug information from linked files.
    pub strip: bool,
    /// Drop debug and line information from cubins and PTX.
    pub strip_device: bool,
    /// Rewrite signed files for Windows too, which lose their signatures.
    pub drop_signatures: bool,
    /// Remove the loose cubin, fatbin and PTX files of which nothing would be kept.
    pub drop_files: bool,
    /// Store identical binaries once, as hard links.
    pub link_duplicates: bool,
    /// Remove the files that match.
    pub remove: Patterns,
    /// Replace the CUDA libraries that this workload does not use with stubs.
    pub usage: Option<Usage>,
    /// Keep those libraries, so that their stubs can restore them. Any large library may then go.
    pub spares: Option<Spares>,
    /// Replace stubs with their libraries.
    pub restore: Option<Restore>,
    /// Add cubins where GPUs would load PTX.
    pub precompile: Option<Precompile>,
}

/// When a prune is refused for leaving requested GPUs with no kernel. An input without kernels never is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Caution {
    /// If that is all of them.
    #[default]
    Usual,
    /// If that is any of them, or if a file that is not optional fails on one.
    Strict,
    /// Never, and neither a loss nor a recording is refused.
    Force,
}

impl Policy {
    pub(crate) fn keeps_everything(&self) -> bool {
        self.gpus == GpuSet::default() && self.targets.is_empty()
    }

    /// The GPUs whose oldest usable driver is worth reporting.
    pub(crate) fn gpus_of_interest(&self, cpu: Cpu) -> Vec<Sm> {
        let mut requested = self.requested();
        requested.extend(self.precompile.iter().flat_map(|settings| &settings.gpus));
        if self.gpus.all || requested.is_empty() {
            known_gpus(cpu).collect()
        } else {
            requested.into_iter().collect()
        }
    }

    /// The GPUs that the user has in mind.
    pub fn requested(&self) -> BTreeSet<Sm> {
        self.gpus
            .named
            .iter()
            .copied()
            .chain(self.targets.iter().map(|code| code.target.sm))
            .collect()
    }

    /// `None` if a file's new contents depend on more than its old ones and the settings.
    pub(crate) fn purpose_in_cache(
        &self,
        options: &cuship_inventory::ReadOptions,
    ) -> Option<String> {
        let Self {
            gpus,
            targets,
            keep_ptx,
            drop_relocatable_cubins,
            compression,
            keep_stand_ins,
            caution,
            strip,
            strip_device,
            drop_signatures,
            drop_files: _,
            link_duplicates,
            remove,
            usage,
            spares: _,
            restore,
            precompile,
        } = self;
        let kept = (
            &gpus.named,
            gpus.all,
            targets,
            keep_ptx,
            drop_relocatable_cubins,
            keep_stand_ins,
            caution,
        );
        let read = (
            link_duplicates,
            remove.is_empty(),
            options.limits,
            options.max_image_size,
            options.exclude.texts(),
        );
        let is_possible = options.images.cache.is_some()
            && usage.is_none()
            && restore.is_none()
            && precompile.is_none();
        is_possible.then(|| {
            format!(
                "{:?}",
                (
                    kept,
                    compression,
                    strip,
                    strip_device,
                    drop_signatures,
                    read
                )
            )
        })
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.compression.validate()?;
        self.usage
            .iter()
            .filter(|_| self.caution != Caution::Force)
            .try_for_each(|usage| usage.validate(self.spares.is_some()))
    }

    /// The version specification for conda's `__cuda_arch` that describes the kept GPUs, if one does.
    pub fn cuda_arch_bound(&self) -> Option<String> {
        let gpus = self.requested();
        let mut bounds: Vec<String> = gpus
            .iter()
            .map(|gpu| format!("{}.{}.*", gpu.major(), gpu.minor()))
            .collect();
        bounds.extend(
            gpus.last()
                .filter(|_| self.keep_ptx)
                .map(|newest| format!(">={}.{}", newest.major(), newest.minor())),
        );
        (!bounds.is_empty() && !self.gpus.all).then(|| bounds.join("|"))
    }
}
