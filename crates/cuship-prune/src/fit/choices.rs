//! What would have to be given up for a package that does not fit.

use std::collections::BTreeSet;
use std::path::Path;

use cuship_arch::{Driver, Gpu, Kind, Sm};
use cuship_base::{Error, first_few};
use cuship_inventory::{Depth, Inventory};

use super::{Fitter, Step, Trial};
use crate::Policy;

#[derive(Debug, Clone, serde::Serialize)]
pub struct Choice {
    pub what: String,
    /// Of the largest file that it leads to.
    pub download: u64,
    pub is_enough: bool,
    /// Flags of `fit`, or else of a `prune` of what `fit` writes without `--size`.
    pub flags: String,
    pub is_for_prune: bool,
}

/// The GPUs that an installer takes for `oldest`: the later ones of its major version too.
pub fn variant_group(oldest: Sm) -> impl Iterator<Item = Sm> {
    Gpu::all()
        .iter()
        .map(|gpu| gpu.sm)
        .filter(move |&sm| sm > oldest && sm.major() == oldest.major())
        .chain([oldest])
}

/// The oldest of each major version.
pub fn generations(gpus: impl IntoIterator<Item = Sm>) -> Vec<Sm> {
    let mut oldest = Vec::from_iter(BTreeSet::from_iter(gpus));
    oldest.dedup_by_key(|sm| sm.major());
    oldest
}

/// The GPUs that there are cubins for.
pub fn built_for(inventory: &Inventory) -> BTreeSet<Sm> {
    let codes = inventory
        .device_files()
        .flat_map(|(_, file)| file.loaded_fatbins())
        .flat_map(|placed| &placed.fatbin.images)
        .map(|image| image.code);
    codes
        .filter(|code| code.kind == Kind::Cubin)
        .map(|code| code.target.sm)
        .collect()
}

impl Fitter<'_> {
    /// `best` is the package after every step, and has this `size`.
    pub(super) fn choices(&self, best: &Path, size: u64) -> Result<Vec<Choice>, Error> {
        let choice = |what: String, download: u64, flags: String, is_for_prune| Choice {
            what,
            download,
            is_enough: self.is_met(download),
            flags,
            is_for_prune,
        };
        let mut choices = Vec::new();
        if self.goal.min_driver < Some(Driver::ZSTD) {
            let download = self
                .attempt(best, Step::Zstd.policy(Some(Driver::ZSTD)))?
                .size;
            choices.push(choice(
                format!("ask for driver {}", Driver::ZSTD),
                download,
                format!("--min-driver {}", Driver::ZSTD),
                false,
            ));
        }

        let built = built_for(&Inventory::read(
            &[best.to_owned()],
            &Depth::Fatbins,
            self.options,
        )?);
        let mut last: Option<(Trial, Choice)> = None;
        for &oldest in built.iter().skip(1) {
            let gpus: BTreeSet<Sm> = generations(built.range(oldest..).copied())
                .into_iter()
                .flat_map(variant_group)
                .collect();
            let flags = format!(
                "--gpu {} --keep-ptx",
                first_few(&gpus, usize::MAX).replace(", ", ",")
            );
            let policy = Policy {
                gpus: gpus.into_iter().collect(),
                keep_ptx: true,
                ..Policy::default()
            };
            let trial =
                self.attempt(last.as_ref().map_or(best, |(trial, _)| &trial.path), policy)?;
            let found = choice(
                format!(
                    "drop the GPUs before {}",
                    cuship_inventory::gpus::describe(oldest)
                ),
                trial.size,
                flags,
                true,
            );
            if last.insert((trial, found)).1.is_enough {
                break;
            }
        }
        choices.extend(last.map(|(_, choice)| choice));

        let variant = |&oldest: &Sm| {
            Ok(self
                .attempt(
                    best,
                    Policy {
                        gpus: variant_group(oldest).collect(),
                        ..Policy::default()
                    },
                )?
                .size)
        };
        let sizes = generations(built)
            .iter()
            .map(variant)
            .collect::<Result<Vec<u64>, Error>>()?;
        if let Some(&largest) = sizes.iter().max() {
            let (flags, rest) = if best.extension().is_some_and(|end| end == "whl") {
                ("--wheel-variants", ", with no fallback here")
            } else {
                ("--gpu GPU --variant LABEL", "")
            };
            choices.push(choice(
                format!("split it into {} variants{rest}", sizes.len()),
                largest,
                flags.into(),
                true,
            ));
        }
        choices.retain(|choice| choice.download < size);
        Ok(choices)
    }
}
