//! What is to become of each image of a file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cuship_arch::select;
use cuship_assess::coverage::Coverage;
use cuship_binary::{Binary, Edits, Format, Hold, Rewritten, Splice};
use cuship_fatbin::{Codec, Fatbin};
use cuship_inventory::{File, Image, PlacedFatbin};
use cuship_verify::Fate;

use crate::policy::Policy;
use crate::selection::{Reason, Selection};

pub(super) struct ImagePlan<'f> {
    pub file: &'f File,
    /// In the order of their ids.
    pub fatbins: Vec<FatbinPlan<'f>>,
}

pub(super) struct FatbinPlan<'f> {
    pub placed: PlacedFatbin<'f>,
    pub selection: Arc<Selection>,
    /// The images that get another codec, by index, with that codec and the place of their new entry.
    pub repacked: BTreeMap<usize, (Codec, Range<usize>)>,
    /// How many of those lose their debug information.
    pub stripped: usize,
    /// The cubins that are to follow its images.
    pub additions: Vec<Addition>,
    /// Why it stays as it is after all.
    pub hold: Option<Hold>,
}

/// A cubin that a fatbin gets.
#[derive(Clone)]
pub(super) struct Addition {
    pub image: select::Image,
    pub codec: Codec,
    /// Where its entry is among the new ones.
    pub range: Range<usize>,
    pub promise: cuship_verify::Addition,
}

/// What is to become of one image.
#[derive(Clone, Copy)]
pub(super) struct Step<'f> {
    pub image: &'f Image,
    pub action: Action,
    pub reason: Reason,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Keep,
    Drop,
    /// With its new codec and size.
    Repack(Codec, u64),
}

impl Step<'_> {
    pub(super) fn size_after(&self) -> u64 {
        match self.action {
            Action::Keep => self.image.stored,
            Action::Drop => 0,
            Action::Repack(_, size) => size,
        }
    }

    /// `None` if the image goes.
    pub(super) fn codec_after(&self) -> Option<Codec> {
        match self.action {
            Action::Keep => Some(self.image.codec),
            Action::Drop => None,
            Action::Repack(codec, _) => Some(codec),
        }
    }
}

impl<'f> FatbinPlan<'f> {
    /// What the policy asks for, whether or not the fatbin is held.
    pub(super) fn wanted_steps(&self) -> impl Iterator<Item = Step<'f>> {
        let images = self
            .placed
            .fatbin
            .images
            .iter()
            .zip(&self.selection.reasons);
        images.enumerate().map(|(index, (image, &reason))| {
            let action = match self.repacked.get(&index) {
                Some((codec, range)) => Action::Repack(*codec, range.len() as u64),
                None if reason.keeps() => Action::Keep,
                None => Action::Drop,
            };
            Step {
                image,
                action,
                reason,
            }
        })
    }

    /// What happens.
    pub(super) fn steps(&self) -> impl Iterator<Item = Step<'f>> {
        self.wanted_steps()
            .map(|step| match (self.hold, step.action) {
                (None, _) => step,
                (Some(_), Action::Drop) => Step {
                    action: Action::Keep,
                    reason: Reason::Held,
                    ..step
                },
                (Some(_), _) => Step {
                    action: Action::Keep,
                    ..step
                },
            })
    }

    fn added(&self) -> &[Addition] {
        if self.hold.is_some() {
            &[]
        } else {
            &self.additions
        }
    }

    pub(super) fn changes(&self) -> bool {
        !self.added().is_empty() || self.steps().any(|step| step.action != Action::Keep)
    }
}

impl<'f> ImagePlan<'f> {
    /// Keeps or drops each image as the policy says.
    pub(super) fn new(file: &'f File, policy: &Policy) -> Self {
        let plan = |(placed, selection): (PlacedFatbin<'f>, Arc<Selection>)| {
            // A bare image has no fatbin that could be written without it.
            let is_held = placed.fatbin.is_bare && !selection.reasons.iter().all(|why| why.keeps());
            FatbinPlan {
                placed,
                selection,
                repacked: BTreeMap::new(),
                stripped: 0,
                additions: Vec::new(),
                hold: is_held.then_some(Hold::AmongData),
            }
        };
        Self {
            file,
            fatbins: policy.select_in(file).map(plan).collect(),
        }
    }

    pub(super) fn changes(&self) -> bool {
        self.fatbins.iter().any(FatbinPlan::changes)
    }

    /// Whether it is a file of device code alone, of which the policy wants nothing.
    pub(super) fn is_useless_loose_file(&self) -> bool {
        let mut steps = self.fatbins.iter().flat_map(FatbinPlan::wanted_steps);
        matches!(
            self.file.format,
            Format::Cubin | Format::Ptx | Format::Fatbin
        ) && steps.all(|step| step.action == Action::Drop)
    }

    /// The fatbins that a GPU is given.
    pub(super) fn loaded(&self) -> impl Iterator<Item = &FatbinPlan<'f>> {
        let is_loaded = self.file.loading_rule();
        self.fatbins
            .iter()
            .filter(move |fatbin| is_loaded(&fatbin.placed))
    }

    /// What GPUs get from the file afterwards.
    pub(super) fn coverage(&self) -> Coverage {
        Coverage::with_images(self.file, |placed| {
            let planned = &self.fatbins[self
                .fatbins
                .partition_point(|fatbin| fatbin.placed.id < placed.id)];
            let kept = planned
                .steps()
                .filter_map(|step| Some((step.image.selectable(), step.codec_after()?)));
            kept.chain(
                planned
                    .added()
                    .iter()
                    .map(|addition| (addition.image, addition.codec)),
            )
            .collect()
        })
    }

    /// The plan as the writer takes it: new bytes for each fatbin that changes.
    pub(super) fn edits<'a>(
        &self,
        binary: &Binary<'a>,
        repacked: Option<&'a [u8]>,
        additions: Option<&'a [u8]>,
    ) -> Edits<'a> {
        let mut edits = Edits::new();
        for fatbin in self.fatbins.iter().filter(|fatbin| fatbin.changes()) {
            let id = fatbin.placed.id;
            let size: u64 = fatbin.steps().map(|step| step.size_after()).sum();
            let added: usize = fatbin
                .added()
                .iter()
                .map(|addition| addition.range.len())
                .sum();
            let mut bytes = Splice::from(Fatbin::header(size as usize + added));
            let entries = &binary.section(id).fatbins[id.fatbin].entries;
            for (index, (step, entry)) in fatbin.steps().zip(entries).enumerate() {
                match step.action {
                    Action::Keep => bytes.push(entry.bytes),
                    Action::Drop => {}
                    Action::Repack(..) => {
                        bytes.push(&repacked.unwrap_or_default()[fatbin.repacked[&index].1.clone()])
                    }
                }
            }
            for addition in fatbin.added() {
                bytes.push(&additions.unwrap_or_default()[addition.range.clone()]);
            }
            edits.insert(id, bytes);
        }
        edits
    }

    /// Notes the fatbins that the writer could not change.
    pub(super) fn hold(&mut self, rewritten: &Rewritten) {
        // The user may have asked for a codec at any cost, but never for a drop that saves nothing.
        let only_drops = self
            .fatbins
            .iter()
            .all(|fatbin| fatbin.repacked.is_empty() && fatbin.additions.is_empty());
        let saves_nothing = only_drops && rewritten.bytes.len() as u64 >= self.file.size;
        for fatbin in self.fatbins.iter_mut().filter(|fatbin| fatbin.changes()) {
            let hold = rewritten.held.get(&fatbin.placed.id).copied();
            fatbin.hold = hold.or(saves_nothing.then_some(Hold::NothingSaved));
        }
    }

    /// The plan as the verifier takes it.
    pub(super) fn promise(&self, binary: &Binary, max_image_size: u64) -> cuship_verify::Plan {
        let fate = |step: Step| match step.action {
            Action::Keep => Fate::Keep,
            Action::Drop => Fate::Drop,
            Action::Repack(Codec::Zstd, _) => Fate::StoreZstd,
            Action::Repack(Codec::Lz4, _) => Fate::StoreLz4,
            Action::Repack(..) => Fate::StoreRaw,
        };
        let promise = |fatbin: &FatbinPlan| cuship_verify::FatbinPlan {
            offset: binary.offset_of(fatbin.placed.id),
            fates: fatbin.steps().map(fate).collect(),
            may_strip: fatbin.stripped > 0,
            additions: fatbin
                .added()
                .iter()
                .map(|addition| addition.promise)
                .collect(),
            gpus: fatbin.selection.gpus.clone(),
        };
        cuship_verify::Plan {
            fatbins: self.fatbins.iter().map(promise).collect(),
            max_image_size,
        }
    }
}
