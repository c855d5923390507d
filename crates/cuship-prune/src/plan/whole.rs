//! The plan for one input, as data.

use crate::stubs::{Helper, Obstacle, PlannedStub};
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::path::PathBuf;

use cuship_base::Fault;
use cuship_inventory::{File, Input, Location, Note};

use super::step::{Fate, Step, Why};
use crate::draft::{Device, Draft};

pub(crate) struct Plan<'p> {
    pub input: &'p Input,
    /// By listing, and then by entry.
    pub(super) steps: Vec<Vec<Step>>,
    pub(super) drafts: HashMap<Location, &'p Draft>,
    /// For each unused library, its stub or why it has none.
    pub stubs: BTreeMap<Location, Result<PlannedStub, Obstacle>>,
    /// The helpers to add, by listing and path.
    pub helpers: BTreeMap<(usize, PathBuf), &'p Helper>,
    /// By listing.
    pub notes: BTreeMap<usize, PlannedNote>,
    /// The entries whose step could not be carried out.
    pub failures: Vec<(Location, Fault)>,
    /// For each entry that becomes a link, the one whose contents it shares.
    pub links: BTreeMap<Location, Location>,
    /// What the user asked for and does not get.
    pub warnings: Vec<String>,
    pub in_place: bool,
}

pub(crate) struct PlannedNote {
    /// Inside its listing. That of a single installed file lies elsewhere, and is absolute.
    pub path: PathBuf,
    /// What this prune has to say.
    pub note: Note,
    pub old: Option<Vec<u8>>,
}

impl<'p> Plan<'p> {
    pub(crate) fn step(&self, at: Location) -> Step {
        self.steps[at.listing][at.entry]
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = (Location, Step)> {
        self.input.entries().map(|(at, _)| (at, self.step(at)))
    }

    pub(super) fn set(&mut self, at: Location, step: Step) {
        self.steps[at.listing][at.entry] = step;
    }

    pub(crate) fn draft(&self, at: Location) -> Option<&'p Draft> {
        self.drafts.get(&at).copied()
    }

    /// The stub that an entry becomes.
    pub(crate) fn stub(&self, at: Location) -> Option<&PlannedStub> {
        self.stubs
            .get(&at)?
            .as_ref()
            .ok()
            .filter(|_| self.step(at).fate == Fate::Stub)
    }

    pub(crate) fn helpers_in(&self, listing: usize) -> impl Iterator<Item = (&Path, &'p Helper)> {
        self.helpers
            .iter()
            .filter(move |((owner, _), _)| *owner == listing)
            .map(|((_, path), helper)| (path.as_path(), *helper))
    }

    /// The binaries that have a draft, with their index among the input's files.
    pub(crate) fn drafted(&self) -> impl Iterator<Item = (usize, &'p File, &'p Draft)> {
        let files = self.input.files.iter().enumerate();
        files.filter_map(|(index, file)| Some((index, file, self.draft(file.location)?)))
    }

    /// The files whose images change, by their index.
    pub(crate) fn changed_device_code(&self) -> impl Iterator<Item = (usize, &'p Device)> {
        let changed = self
            .drafted()
            .filter(|(_, file, _)| self.step(file.location).fate != Fate::Keep);
        changed.filter_map(|(index, _, draft)| Some((index, draft.device.as_ref()?)))
    }

    /// The entries of a listing that do not stay as they are.
    pub(crate) fn changes_in(&self, listing: usize) -> impl Iterator<Item = (Location, Step)> {
        let steps = self.steps[listing]
            .iter()
            .enumerate()
            .filter(|(_, step)| step.fate != Fate::Keep);
        steps.map(move |(entry, step)| (Location { listing, entry }, *step))
    }

    /// What becomes of an entry and of all in it, and what its note is to say.
    pub(crate) fn outline(&self, at: Location) -> String {
        let Some(listing) = self.listing_of(at) else {
            return format!("{:?}", self.step(at));
        };
        let members: Vec<_> = self
            .changes_in(listing)
            .map(|(member, _)| (member.entry, self.outline(member)))
            .collect();
        format!(
            "{members:?} {:?}",
            self.notes.get(&listing).map(|planned| &planned.note)
        )
    }

    /// The listing of the package that an entry is, if it is one.
    pub(crate) fn listing_of(&self, at: Location) -> Option<usize> {
        self.input
            .listings
            .iter()
            .position(|listing| listing.holder == Some(at))
    }

    /// Lets an entry stay as it is after all, and with it all that it holds.
    pub(crate) fn keep(&mut self, at: Location, why: Why) {
        self.set(at, Fate::Keep.since(why));
        let inside = self
            .listing_of(at)
            .into_iter()
            .flat_map(|listing| self.changes_in(listing));
        for (member, _) in inside.collect::<Vec<_>>() {
            self.keep(member, why);
        }
    }

    /// Lets the whole input stay as it is.
    pub(crate) fn abandon(&mut self) {
        self.steps
            .iter_mut()
            .for_each(|steps| steps.fill(Step::UNTOUCHED));
        self.notes.clear();
        self.helpers.clear();
    }
}
