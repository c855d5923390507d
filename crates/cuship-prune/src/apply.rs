//! Carrying out a plan. Nothing is decided here: an entry whose step fails stays as it is.

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cuship_base::{At, Error, Fault, Result, contain_panic, heaviest_first, lock};
use cuship_disk::{Shared, Staged, Warnings, edit_shared};
use cuship_inventory::{Location, Opened, ReadOptions, Source};
use cuship_package::record::on_disk::{self, State};
use cuship_package::tree::Writer;
use cuship_package::{
    Budget, Changes, Container, Edit, EntryKind, Kind, Package, Relabelling, Tree, Volume,
};

use crate::destination::Route;
use crate::plan::{Fate, Plan, Why, stamp};
use crate::policy::Policy;

/// A process may have only about 65,000 mappings. New members below this size are copied into one
/// file and share its mapping; larger ones are too few to matter, and are spared the copy.
const OWN_MAPPING_SIZE: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Applied {
    /// Where the result is, if it was written.
    pub output: Option<PathBuf>,
    /// The size of the resulting package, or of its layers.
    pub package_size: Option<u64>,
    /// What could not be kept, such as the owner of a file.
    pub warnings: Vec<String>,
    /// Those that are about no one entry.
    pub errors: Vec<Error>,
}

/// Writes the output of one path, and marks in its `plans` what failed. Without an output, a package is
/// still put together and thrown away, since only that tells the size of its download.
pub(crate) fn apply(
    source: &Source,
    route: &Route,
    plans: &mut [Plan],
    relabelling: Option<&Relabelling>,
    policy: &Policy,
    options: &ReadOptions,
) -> Result<Applied, Error> {
    let warnings = &Warnings::default();
    let appliers: Vec<Applier> = plans
        .iter()
        .map(|plan| Applier {
            plan,
            source,
            policy,
            options,
            warnings,
            failures: Mutex::new(plan.failures.clone()),
        })
        .collect();
    let writer = |tree| {
        route.output.as_deref().map(|output| Writer {
            tree,
            output,
            in_place: route.in_place,
            warnings,
        })
    };
    let mut applied = Applied::default();
    match &source.opened {
        Opened::Tree(tree) => {
            if let Some(writer) = writer(tree) {
                applied = appliers[0].tree(&writer)?;
            }
        }
        // A dry run compiles nothing, so its download would be too small.
        Opened::Package(..) if route.output.is_none() && policy.precompile.is_some() => {}
        Opened::Package(file, package) => {
            applied = appliers[0]
                .lone_package(file, package.as_ref(), writer(file), relabelling)
                .at(&source.path)?;
        }
        Opened::Image(image) => {
            if route.output.is_some() {
                let platforms = appliers.iter().zip(&image.platforms);
                let changes = platforms
                    .map(|(applier, platform)| applier.changes(platform, 0, image.scratch()));
                let changes = changes.collect::<Result<Vec<_>>>().at(&source.path)?;
                if changes.iter().any(|changes| !changes.edits.is_empty())
                    || !appliers.iter().any(Applier::has_failed)
                {
                    applied.package_size =
                        Some(image.write(changes, &stamp(policy), &*options.progress)?);
                    applied.output.clone_from(&route.output);
                }
            }
            applied.warnings = image.warnings.lines();
        }
    }
    applied.warnings.extend(warnings.lines());
    let failures: Vec<_> = appliers
        .iter()
        .map(|applier| std::mem::take(&mut *lock(&applier.failures)))
        .collect();
    for (plan, mut failures) in plans.iter_mut().zip(failures) {
        failures.sort_by_key(|(at, _)| *at);
        failures
            .iter()
            .for_each(|(at, _)| plan.keep(*at, Why::Failed));
        plan.failures = failures;
    }
    // A single file is all of its input.
    match plans[0]
        .failures
        .first()
        .filter(|_| source.container == Container::File)
    {
        Some((_, fault)) => Err(fault.clone().at(source.path.display())),
        None => Ok(applied),
    }
}

struct Applier<'a> {
    plan: &'a Plan<'a>,
    source: &'a Source,
    policy: &'a Policy,
    options: &'a ReadOptions,
    warnings: &'a Warnings,
    failures: Mutex<Vec<(Location, Fault)>>,
}

/// A new member of a package, until all are done.
enum Held {
    Own(Shared),
    Pooled(Range<usize>),
}

impl Applier<'_> {
    /// `None` if `work` on an entry fails, which is noted.
    fn attempt<T>(&self, at: Location, work: impl FnOnce() -> Result<T>) -> Option<T> {
        contain_panic(work)
            .map_err(|fault| lock(&self.failures).push((at, fault)))
            .ok()
    }

    fn has_failed(&self) -> bool {
        !lock(&self.failures).is_empty() || self.plan.input.errors().next().is_some()
    }

    /// Maps `entries` on all threads, under the progress bar.
    fn for_each<T: Send>(
        &self,
        entries: &[Location],
        work: impl Fn(Location) -> T + Sync,
    ) -> Vec<T> {
        let (size, progress) = (
            |at: &Location| self.plan.input.entry(*at).size,
            &self.options.progress,
        );
        progress.expect(entries.iter().map(size).sum());
        heaviest_first(entries, size, |at| {
            let result = work(*at);
            progress.advance(size(at));
            result
        })
    }

    /// The verified new contents of an entry. `None` for a package in which every change failed.
    fn new_contents(
        &self,
        volume: &dyn Volume,
        at: Location,
        scratch: &Path,
    ) -> Result<Option<Staged>> {
        volume.check_unchanged(at.entry)?;
        let Some(draft) = self.plan.draft(at) else {
            let (name, listing) = (
                &self.plan.input.entry(at).path,
                self.plan.listing_of(at).unwrap_or_default(),
            );
            let package = self.reopen(name, volume.read(at.entry)?, scratch)?;
            let changes = self.changes(&package, listing, scratch)?;
            return (!changes.edits.is_empty())
                .then(|| self.repack(&package, listing, changes, None, scratch))
                .transpose();
        };
        if let Some((restore, ticket)) = self.policy.restore.as_ref().zip(draft.restored.as_ref()) {
            return restore.fetch(ticket, scratch).map(Some);
        }
        let mut old = draft
            .original
            .clone()
            .map_or_else(|| volume.read(at.entry), Ok)?;
        let mut new = None;
        let (stub, spares) = (self.plan.stub(at), self.policy.spares.as_ref());
        // A library that is not kept in a store need not be pruned first.
        for pass in draft
            .passes
            .iter()
            .filter(|_| stub.is_none() || spares.is_some())
        {
            old = new.insert(pass.carry_out(&old, scratch)?).map()?.into();
        }
        stub.map_or(Ok(new), |stub| {
            stub.carry_out(&old, spares, scratch).map(Some)
        })
    }

    /// The planned links whose two files are found to be equal. So far only a fast hash has said so.
    fn confirmed_links(&self, volume: &dyn Volume, listing: usize) -> Vec<(Location, Location)> {
        let links = self
            .plan
            .links
            .iter()
            .filter(|(copy, _)| copy.listing == listing);
        let is_equal = |(copy, original): &(Location, Location)| {
            let compare = || {
                let is_equal = volume.read(copy.entry)?[..] == volume.read(original.entry)?[..];
                is_equal.then_some(()).ok_or_else(changed_kind)
            };
            self.attempt(*copy, compare).is_some()
        };
        links
            .map(|(&copy, &original)| (copy, original))
            .filter(is_equal)
            .collect()
    }

    /// To be asked once the rest is done, since a stub that could not be restored still needs its helper.
    fn removals(&self, listing: usize) -> Vec<Location> {
        let removed = self
            .plan
            .changes_in(listing)
            .filter(|(_, step)| step.fate == Fate::Remove);
        removed
            .filter(|(_, step)| step.why != Why::HelperIsIdle || !self.has_failed())
            .map(|(at, _)| at)
            .collect()
    }

    fn reopen(&self, name: &Path, data: Shared, scratch: &Path) -> Result<Package> {
        let kind = Kind::of(name, &data).ok_or_else(changed_kind)?;
        Package::open(
            kind,
            name,
            data,
            &Budget::new(self.options.limits, 0),
            scratch,
        )
    }

    /// What is to change in a package or in a platform of an image.
    fn changes(&self, volume: &dyn Volume, listing: usize, scratch: &Path) -> Result<Changes> {
        let (mut changes, mut rewritten) = (Changes::default(), Vec::new());
        for (at, step) in self.plan.changes_in(listing) {
            rewritten.extend(matches!(step.fate, Fate::Rewrite | Fate::Stub).then_some(at));
        }
        for (copy, original) in self.confirmed_links(volume, listing) {
            changes.edits.insert(copy.entry, Edit::Link(original.entry));
        }
        let pool = Mutex::new(Staged::new_in(scratch)?);
        let hold = |staged: Staged| {
            let contents = staged.map()?;
            if contents.len() >= OWN_MAPPING_SIZE {
                return Ok(Held::Own(contents.into()));
            }
            let pool = lock(&pool);
            let start = pool.file().stream_position()? as usize;
            pool.file().write_all(&contents)?;
            Ok(Held::Pooled(start..start + contents.len()))
        };
        let held = self.for_each(&rewritten, |at| {
            self.attempt(at, || {
                self.new_contents(volume, at, scratch)?
                    .map(hold)
                    .transpose()
            })
        });
        let pooled = Shared::from(lock(&pool).map()?);
        for (at, held) in rewritten.iter().zip(held) {
            let contents = match held.flatten() {
                Some(Held::Own(contents)) => contents,
                Some(Held::Pooled(range)) => pooled.slice(range),
                None => continue,
            };
            changes.edits.insert(at.entry, Edit::Replace(contents));
        }
        changes.edits.extend(
            self.removals(listing)
                .iter()
                .map(|at| (at.entry, Edit::Remove)),
        );
        for (path, helper) in self.plan.helpers_in(listing) {
            changes.put(volume.entries(), path, helper.bytes.clone());
        }
        if let Some(planned) = self
            .plan
            .notes
            .get(&listing)
            .filter(|_| !changes.edits.is_empty())
        {
            changes.put(
                volume.entries(),
                &planned.path,
                planned.note.added_to(planned.old.as_deref())?,
            );
        }
        Ok(changes)
    }

    fn repack(
        &self,
        package: &Package,
        listing: usize,
        changes: Changes,
        name: Option<&Path>,
        scratch: &Path,
    ) -> Result<Staged> {
        let (staged, warnings) = package.write(changes, name, scratch, &*self.options.progress)?;
        let holder = self.plan.input.listings[listing].holder;
        let place = holder.map_or(self.plan.input.path.clone(), |holder| {
            self.plan.input.place_of(holder)
        });
        warnings
            .into_iter()
            .for_each(|warning| self.warnings.add(place.as_ref(), warning));
        Ok(staged)
    }

    /// For an input that is one package, or a thin archive.
    fn lone_package(
        &self,
        file: &Tree,
        opened: Option<&Package>,
        writer: Option<Writer>,
        relabelling: Option<&Relabelling>,
    ) -> Result<Applied> {
        let scratch = &self.source.scratch(0);
        let new_name = writer
            .as_ref()
            .filter(|writer| !writer.in_place)
            .map(|writer| writer.output);
        file.check_unchanged(0)?;
        let reopened = opened
            .is_none()
            .then(|| self.reopen(&self.source.path, file.read(0)?, scratch))
            .transpose()?;
        let package = opened.or(reopened.as_ref()).ok_or_else(changed_kind)?;
        let staged = if self.source.container == Container::File {
            // A copy of a thin archive would name files that are not beside it.
            let at = Location::default();
            let rewritten = self
                .plan
                .changes_in(0)
                .next()
                .map(|_| self.new_contents(package, at, scratch))
                .transpose()?
                .flatten();
            let inlined = || Ok::<_, Fault>(Staged::new_in(scratch)?.holding(&package.read(0)?)?);
            rewritten
                .map(Ok)
                .or_else(|| new_name.map(|_| inlined()))
                .transpose()?
        } else {
            let mut changes = self.changes(package, 0, scratch)?;
            // A package that was only partly pruned must not go out under a label.
            if self.has_failed() && (changes.edits.is_empty() || relabelling.is_some()) {
                return Ok(Applied::default());
            }
            if let Some(Relabelling {
                description: (path, text),
                renamed,
                ..
            }) = relabelling
            {
                changes.put(package.entries(), path, text.clone());
                changes.renamed.clone_from(renamed);
            }
            let differs = !changes.edits.is_empty()
                || new_name.is_some_and(|name| package.depends_on_name(name));
            differs
                .then(|| self.repack(package, 0, changes, new_name, scratch))
                .transpose()?
        };
        let size = staged
            .as_ref()
            .map_or(Ok(file.entries()[0].size), |staged| {
                staged.file().metadata().map(|file| file.len())
            })?;
        let mut applied = Applied {
            package_size: Some(size),
            ..Applied::default()
        };
        if let Some(writer) = writer {
            cuship_disk::partial::sweep(&writer.scratch_for(0));
            let state = if staged.is_some() {
                State::Changed
            } else {
                State::Kept
            };
            staged.map_or_else(|| writer.keep(0), |staged| writer.replace(0, staged))?;
            applied.output = Some(writer.output.to_owned());
            if writer.in_place {
                applied.errors = on_disk::refresh(
                    &[(writer.output.to_owned(), state)],
                    None,
                    None,
                    self.warnings,
                );
            }
        }
        Ok(applied)
    }

    /// For a directory or a single file. The order is such that a second run completes one that was
    /// killed: the note and the helper come before the stubs, and the records forget a file before it goes.
    fn tree(&self, writer: &Writer) -> Result<Applied, Error> {
        let (plan, is_lone) = (self.plan, self.source.container == Container::File);
        let fate = |entry: usize| plan.step(Location { listing: 0, entry }).fate;
        let stays = |entry: usize| fate(entry) != Fate::Remove;
        let mut errors = Vec::new();
        writer.begin(stays)?;
        for (path, helper) in plan.helpers_in(0) {
            writer
                .add(path, &helper.bytes)
                .at(&writer.output.join(path))?;
        }
        let note_path = match plan.notes.get(&0) {
            Some(planned) => Some(writer.output.join(&planned.path)),
            None if is_lone => on_disk::note_directory_for(writer.output)
                .filter(|_| writer.in_place)
                .map(|at| at.join(cuship_package::NOTE_NAME)),
            None => Some(writer.output.join(cuship_package::NOTE_NAME)),
        };
        let write_note = || {
            let (planned, path) = plan.notes.get(&0).zip(note_path.as_ref())?;
            // In place, runs side by side may be adding to it too.
            let text = |present: Option<&[u8]>| {
                planned
                    .note
                    .added_to(if writer.in_place {
                        present
                    } else {
                        planned.old.as_deref()
                    })
                    .map(Some)
            };
            edit_shared(path, self.warnings, text).at(path).err()
        };
        errors.extend(writer.in_place.then(write_note).flatten());

        let links = BTreeMap::from_iter(self.confirmed_links(writer.tree, 0));
        let entries = plan.input.entries().take_while(|(at, _)| at.listing == 0);
        let written = entries.filter(|(at, entry)| {
            entry.kind != EntryKind::Directory
                && stays(at.entry)
                && !links.contains_key(at)
                && (!writer.in_place || fate(at.entry) != Fate::Keep)
        });
        let written: Vec<Location> = written.map(|(at, _)| at).collect();
        let changed = self.for_each(&written, |at| {
            let replace = || {
                let staged = self.new_contents(writer.tree, at, &writer.scratch_for(at.entry))?;
                staged
                    .map(|staged| writer.replace(at.entry, staged))
                    .transpose()
            };
            let is_changed = matches!(fate(at.entry), Fate::Rewrite | Fate::Stub)
                && self.attempt(at, replace).flatten().is_some();
            if !(is_changed || (is_lone && self.has_failed())) {
                self.attempt(at, || writer.keep(at.entry));
            }
            is_changed
        });
        errors.extend((!writer.in_place).then(write_note).flatten());

        let removed = self.removals(0);
        let mut states = BTreeMap::from_iter(
            plan.drafted()
                .filter(|(_, file, _)| file.location.listing == 0)
                .map(|(_, file, _)| (file.location, State::Kept)),
        );
        states.extend(
            written
                .iter()
                .zip(changed)
                .filter(|(_, is_changed)| *is_changed)
                .map(|(at, _)| (*at, State::Changed)),
        );
        for (&copy, original) in &links {
            match self.attempt(copy, || writer.link(copy.entry, original.entry)) {
                Some(()) => _ = states.insert(copy, states[original]),
                None => _ = self.attempt(copy, || writer.keep(copy.entry)),
            }
        }
        states.extend(removed.iter().map(|at| (*at, State::Removed)));
        if writer.in_place || !is_lone {
            let files = states.iter().flat_map(|(at, state)| {
                writer
                    .paths_of(at.entry)
                    .into_iter()
                    .map(|path| (path, *state))
            });
            // The records above a copy are not about it.
            let ceiling = (!writer.in_place).then_some(writer.output);
            let note = note_path.as_deref().filter(|path| path.is_file());
            errors.extend(on_disk::refresh(
                &files.collect::<Vec<_>>(),
                note,
                ceiling,
                self.warnings,
            ));
        }
        for &at in removed.iter().rev() {
            self.attempt(at, || writer.remove(at.entry));
        }
        errors.extend(writer.finish(stays));
        Ok(Applied {
            output: Some(writer.output.to_owned()),
            errors,
            ..Applied::default()
        })
    }
}

fn changed_kind() -> Fault {
    cuship_base::ErrorKind::Io.because("it changed while it was being read")
}
