//! The rules that give each entry its fate.

use crate::stubs::Choices;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use cuship_base::first_few;
use cuship_inventory::{Input, Location, Patterns, Trouble};
use cuship_package::{Container, Entry, EntryKind, NOTE_NAME, View};

use super::step::{Fate, Step, Why};
use super::whole::Plan;
use crate::destination::Route;
use crate::draft::Draft;
use crate::policy::{Caution, Policy};

/// What a wheel calls a signature of its RECORD.
const RECORD_SIGNATURES: [&str; 2] = ["RECORD.jws", "RECORD.p7s"];

impl<'p> Plan<'p> {
    /// `drafts` go by the index of their file.
    pub(crate) fn new(
        input: &'p Input,
        drafts: &'p BTreeMap<usize, Draft>,
        stubs: Choices,
        route: &Route,
        policy: &'p Policy,
        exclude: &Patterns,
    ) -> Self {
        let mut plan = Self {
            input,
            steps: input
                .listings
                .iter()
                .map(|listing| vec![Step::UNTOUCHED; listing.entries.len()])
                .collect(),
            drafts: drafts
                .iter()
                .map(|(&file, draft)| (input.files[file].location, draft))
                .collect(),
            stubs: stubs
                .into_iter()
                .map(|(file, choice)| (input.files[file].location, choice))
                .collect(),
            helpers: BTreeMap::new(),
            notes: BTreeMap::new(),
            failures: Vec::new(),
            links: BTreeMap::new(),
            warnings: Vec::new(),
            in_place: route.in_place,
        };
        let troubles = input
            .troubles
            .iter()
            .map(|(at, trouble)| (*at, trouble))
            .collect();
        let rules = Rules {
            input,
            policy,
            exclude,
            troubles,
        };
        for (at, entry) in input.entries() {
            let holder = input.listings[at.listing]
                .holder
                .map(|holder| plan.step(holder));
            // What is said of a package goes for all in it.
            let step = holder
                .filter(|step| *step != Step::UNTOUCHED)
                .unwrap_or_else(|| {
                    rules.step(
                        at,
                        entry,
                        plan.draft(at),
                        plan.stubs.get(&at).is_some_and(Result::is_ok),
                    )
                });
            plan.set(at, step);
        }
        let copies = if policy.link_duplicates {
            cuship_assess::interchangeable(input)
        } else {
            Vec::new()
        };
        // From the inside out, since a package changes if one of its members does.
        for listing in (0..input.listings.len()).rev() {
            if policy.caution != Caution::Force {
                plan.keep_sealed(listing);
            }
            plan.settle_stubs(listing, policy);
            plan.link_copies(listing, &copies);
            plan.keep_directories_in_use(listing);
            plan.warn_of_dangling_links(listing);
            plan.settle_package(listing, route.is_renamed && listing == 0);
        }
        plan
    }

    /// A directory goes only if all in it does.
    fn keep_directories_in_use(&mut self, listing: usize) {
        let entries = &self.input.listings[listing].entries;
        let directories = self
            .changes_in(listing)
            .filter(|(at, _)| entries[at.entry].kind == EntryKind::Directory);
        let directories: Vec<Location> = directories.map(|(at, _)| at).collect();
        if directories.is_empty() {
            return;
        }
        let staying = entries
            .iter()
            .zip(&self.steps[listing])
            .filter(|(entry, step)| step.fate != Fate::Remove && entry.hidden_by.is_none());
        let in_use: HashSet<&Path> = staying
            .flat_map(|(entry, _)| entry.paths())
            .flat_map(Path::ancestors)
            .collect();
        for at in directories
            .into_iter()
            .filter(|at| in_use.contains(entries[at.entry].path.as_path()))
        {
            self.set(at, Step::UNTOUCHED);
        }
    }

    fn warn_of_dangling_links(&mut self, listing: usize) {
        let (entries, steps) = (&self.input.listings[listing].entries, &self.steps[listing]);
        let goes = |index: usize| steps[index].fate == Fate::Remove;
        if !(0..entries.len()).any(goes) {
            return;
        }
        let view = View::of(entries);
        let dangles = |&index: &usize| {
            let Entry {
                kind,
                hidden_by,
                path,
                ..
            } = &entries[index];
            matches!(kind, EntryKind::Link(_))
                && hidden_by.is_none()
                && !goes(index)
                && view.resolve(path).is_some_and(|(_, target)| goes(target))
        };
        let links = (0..entries.len()).filter(dangles);
        let links =
            Vec::from_iter(links.map(|entry| self.input.place_of(Location { listing, entry })));
        if !links.is_empty() {
            self.warnings.push(format!(
                "these links stay, and lead to what is removed: {}",
                first_few(links, 3)
            ));
        }
    }

    /// A package is rewritten if anything in it changes.
    fn settle_package(&mut self, listing: usize, is_renamed: bool) {
        let listed = &self.input.listings[listing];
        if !is_renamed && self.changes_in(listing).next().is_none() {
            return;
        }
        if let Some(holder) = listed
            .holder
            .filter(|&holder| self.step(holder) == Step::UNTOUCHED)
        {
            self.set(holder, Fate::Rewrite.since(Why::MembersChange));
        }
        let beside_note = |name| {
            listed
                .form
                .note
                .as_ref()
                .map(|note| note.with_file_name(name))
        };
        let stale = RECORD_SIGNATURES.map(beside_note);
        for (entry, found) in listed.entries.iter().enumerate() {
            if stale
                .iter()
                .flatten()
                .any(|path| path.as_os_str() == found.path.as_os_str())
            {
                self.set(
                    Location { listing, entry },
                    Fate::Remove.since(Why::StaleSignature),
                );
            }
        }
    }
}

struct Rules<'r> {
    input: &'r Input,
    policy: &'r Policy,
    exclude: &'r Patterns,
    troubles: HashMap<Location, &'r Trouble>,
}

impl Rules<'_> {
    fn step(&self, at: Location, entry: &Entry, draft: Option<&Draft>, has_stub: bool) -> Step {
        let removal = self.removal(at, entry);
        let step = match removal {
            Some(step) if step.fate == Fate::Remove => step,
            _ if has_stub && !self.is_in_data_file(at) => Fate::Stub.since(Why::Unused),
            _ => Some(self.change(at, entry, draft))
                .filter(|step| *step != Step::UNTOUCHED)
                .or(removal)
                .unwrap_or(Step::UNTOUCHED),
        };
        let could_be_linked =
            self.policy.link_duplicates && step == Step::UNTOUCHED && draft.is_some();
        if (step.fate != Fate::Keep || could_be_linked)
            && self.names_matching(self.exclude, at, entry) > 0
        {
            return Fate::Keep.since(Why::Excluded);
        }
        step
    }

    fn names_matching(&self, patterns: &Patterns, at: Location, entry: &Entry) -> usize {
        let matches = |path: &std::path::PathBuf| match entry.kind {
            EntryKind::Directory => patterns.matches_directory(path),
            _ => patterns.matches(path),
        };
        self.input.paths_of(at).filter(matches).count()
    }

    /// What `--remove` comes to for an entry that it matches.
    fn removal(&self, at: Location, entry: &Entry) -> Option<Step> {
        if self.policy.remove.is_empty() || self.is_in_one_file(at) {
            return None;
        }
        let is_in_package = at.listing > 0 || self.input.container.is_package();
        Some(match self.names_matching(&self.policy.remove, at, entry) {
            0 => return None,
            _ if entry.path.ends_with(NOTE_NAME)
                || (is_in_package && describes_its_package(&entry.path)) =>
            {
                Fate::Keep.since(Why::DescribesPackage)
            }
            // Only the contents of a hidden file go.
            _ if entry.hidden_by.is_some() && entry.size == 0 => return None,
            names if names <= entry.aliases.len() => Fate::Keep.since(Why::HardLinked),
            _ => Fate::Remove.since(Why::Matches),
        })
    }

    /// Whether the user sees an entry as one file, or as a part of one.
    fn is_in_one_file(&self, at: Location) -> bool {
        self.is_in_data_file(at) || self.input.container == Container::File
    }

    fn is_in_data_file(&self, at: Location) -> bool {
        let listing = &self.input.listings[at.listing];
        let is_data = listing.form.is_data && self.input.container != Container::File;
        is_data
            || listing
                .holder
                .is_some_and(|holder| self.is_in_data_file(holder))
    }

    /// What becomes of an entry that is not removed by name.
    fn change(&self, at: Location, entry: &Entry, draft: Option<&Draft>) -> Step {
        if entry.hidden_by.is_some()
            && self.input.listings[at.listing]
                .hidden_code
                .binary_search(&at.entry)
                .is_ok()
        {
            return Fate::Remove.since(Why::Hidden);
        }
        let Some(draft) = draft else {
            return Fate::Keep.since(match self.troubles.get(&at) {
                Some(Trouble::Unread(_)) => Why::Unread,
                Some(Trouble::ReadOnly) => Why::ReadOnly,
                Some(Trouble::Failed(_)) => Why::Failed,
                None => Why::Untouched,
            });
        };
        let device = draft.device.as_ref();
        if self.policy.drop_files
            && device.is_some_and(|device| device.is_useless)
            && !self.is_in_one_file(at)
        {
            return Fate::Remove.since(Why::Unloadable);
        }
        match (
            device.is_some_and(|device| device.report.changed),
            draft.stripped > 0,
        ) {
            _ if draft.restored.is_some() => Fate::Rewrite.since(Why::Restored),
            _ if !draft.changes => Step::UNTOUCHED,
            (true, true) => Fate::Rewrite.since(Why::DeviceCodeAndSymbols),
            (true, false) => Fate::Rewrite.since(Why::DeviceCode),
            (false, _) => Fate::Rewrite.since(Why::Symbols),
        }
    }
}

/// Whether a package could not be installed without this member.
fn describes_its_package(path: &Path) -> bool {
    match path.to_str().and_then(|path| path.split_once('/')) {
        Some(("info", rest)) => ["index.json", "paths.json", "files"].contains(&rest),
        Some((top, rest)) => {
            top.ends_with(".dist-info") && ["METADATA", "RECORD", "WHEEL"].contains(&rest)
        }
        None => false,
    }
}
