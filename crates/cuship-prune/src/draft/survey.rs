//! Whether a prune leaves the requested GPUs anything to run.

use std::collections::{BTreeMap, BTreeSet};

use cuship_arch::{Code, Sm, select};
use cuship_assess::coverage::{Answer, Coverage};
use cuship_base::{ErrorKind, Fault, first_few};
use cuship_inventory::Note;
use cuship_inventory::gpus::describe_as;

use super::images::{Action, FatbinPlan, ImagePlan};
use crate::policy::{Caution, Policy};

/// What the plans for the files of one input add up to.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Survey {
    has_kernels: bool,
    /// The requested GPUs that some kernel is left for.
    served: BTreeSet<Sm>,
    /// Those that some file runs on.
    working: BTreeSet<Sm>,
    fatbins: usize,
    /// For each requested GPU, the fatbins that are left with an image for it.
    fatbins_for: BTreeMap<Sm, usize>,
    /// All that the input holds before the prune.
    codes: BTreeSet<Code>,
}

impl Survey {
    pub(super) fn of(plan: &ImagePlan, policy: &Policy) -> Self {
        let (before, after) = (Coverage::of(plan.file), plan.coverage());
        let mut survey = Self {
            has_kernels: !before.codes().is_empty(),
            codes: before.codes(),
            ..Self::default()
        };
        // What lies among other data survives every prune, so it says nothing of earlier ones.
        let editable = || {
            plan.loaded()
                .filter(|fatbin| fatbin.placed.section.is_editable(plan.file.format))
        };
        survey.fatbins = editable()
            .filter(|fatbin| !fatbin.placed.fatbin.images.is_empty())
            .count();
        for gpu in policy.requested() {
            let keeps_image = |fatbin: &&FatbinPlan| {
                fatbin
                    .steps()
                    .any(|step| step.action != Action::Drop && select::usable(step.image.code, gpu))
            };
            survey
                .fatbins_for
                .insert(gpu, editable().filter(keeps_image).count());
            if after.on(gpu, None).served() > 0 {
                survey.served.insert(gpu);
                if before.on(gpu, None).answer != Answer::Fails {
                    survey.working.insert(gpu);
                }
            }
        }
        survey
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.has_kernels |= other.has_kernels;
        self.served.extend(&other.served);
        self.working.extend(&other.working);
        self.fatbins += other.fatbins;
        for (&gpu, count) in &other.fatbins_for {
            *self.fatbins_for.entry(gpu).or_default() += count;
        }
        self.codes.extend(&other.codes);
    }

    /// The requested GPUs that are left with nothing that runs, or else why the prune is refused.
    pub(crate) fn judge(&self, policy: &Policy, notes: &[Note]) -> Result<Vec<Sm>, Fault> {
        if !self.has_kernels {
            return Ok(Vec::new());
        }
        // An earlier prune leaves scraps for the GPUs that it gave up, such as PTX that serves them too.
        let gave_up = |gpu: Sm| {
            let has_only_scraps = self.fatbins_for.get(&gpu).unwrap_or(&0) * 2 < self.fatbins;
            notes.iter().find(|note| has_only_scraps && !note.kept(gpu))
        };
        let requested = policy.requested();
        let has_nothing = |gpu: &Sm| !self.served.contains(gpu) || gave_up(*gpu).is_some();
        let serves_none = requested.iter().all(has_nothing) && !policy.gpus.all;
        let unserved: Vec<Sm> = requested
            .iter()
            .copied()
            .filter(|gpu| has_nothing(gpu) || !self.working.contains(gpu))
            .collect();
        let way_out = match policy.caution {
            _ if unserved.is_empty() => return Ok(unserved),
            Caution::Usual if serves_none && policy.keep_stand_ins => {
                "--allow-no-device-code prunes it all the same"
            }
            Caution::Usual | Caution::Strict if serves_none => "--force prunes it all the same",
            Caution::Strict => "without --strict, this is a warning",
            Caution::Usual | Caution::Force => return Ok(unserved),
        };
        let reason = match unserved.iter().find_map(|&gpu| gave_up(gpu)) {
            Some(note) => format!("it was already pruned for {note}"),
            None => format!("it holds {}", first_few(&self.codes, 16)),
        };
        let gpus = first_few(
            unserved
                .into_iter()
                .map(|gpu| describe_as(&policy.gpus, gpu)),
            usize::MAX,
        );
        Err(ErrorKind::NoKernelLeft.because(format!(
            "refused, since no code would be left for {gpus}; {reason} ({way_out})"
        )))
    }
}
