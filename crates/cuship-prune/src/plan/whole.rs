//! The plan for one input, as data.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use cuship_base::Fault;
use cuship_inventory::{File, Input, Location, Note};

use super::step::{Fate, Step, Why};
use crate::draft::Draft;

pub(crate) struct Plan<'p> {
    pub input: &'p Input,
    /// By listing, and then by entry.
    pub(super) steps: Vec<Vec<Step>>,
    pub(super) drafts: HashMap<Location, &'p Draft>,
    /// By listing.
    pub notes: BTreeMap<usize, PlannedNote>,
    /// The entries whose step could not be carried out.
    pub failures: Vec<(Location, Fault)>,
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

    /// The binaries that have a draft, with their index among the input's files.
    pub(crate) fn drafted(&self) -> impl Iterator<Item = (usize, &'p File, &'p Draft)> {
        let files = self.input.files.iter().enumerate();
        files.filter_map(|(index, file)| Some((index, file, self.draft(file.location)?)))
    }

    /// The entries of a listing that do not stay as they are.
    pub(crate) fn changes_in(&self, listing: usize) -> impl Iterator<Item = (Location, Step)> {
        let steps = self.steps[listing]
            .iter()
            .enumerate()
            .filter(|(_, step)| step.fate != Fate::Keep);
        steps.map(move |(entry, step)| (Location { listing, entry }, *step))
    }

    /// The listing of the package that an entry is, if it is one.
    pub(crate) fn listing_of(&self, at: Location) -> Option<usize> {
        self.input
            .listings
            .iter()
            .position(|listing| listing.holder == Some(at))
    }

    /// Notes that an entry has stayed as it was, and with it all that it holds.
    pub(crate) fn give_up(&mut self, at: Location, fault: Option<Fault>) {
        self.set(at, Fate::Keep.since(Why::Failed));
        self.failures.extend(fault.map(|fault| (at, fault)));
        let inside = self
            .listing_of(at)
            .into_iter()
            .flat_map(|listing| self.changes_in(listing));
        for (member, _) in inside.collect::<Vec<_>>() {
            self.give_up(member, None);
        }
    }
}
