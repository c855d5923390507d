//! Carrying out a plan. Nothing is decided here: an entry whose step fails stays as it is.

mod package;
mod tree;

use std::io::{Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cuship_base::{At, Error, Fault, Result, contain_panic, heaviest_first, lock};
use cuship_disk::{Shared, Staged, Warnings};
use cuship_inventory::{Location, Opened, ReadOptions, Source};
use cuship_package::tree::Writer;
use cuship_package::{Budget, Changes, Container, Edit, Kind, Package, Relabelling, Volume};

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
    /// That of an image which was written.
    pub digest: Option<String>,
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
                    let make = |platform: usize, entries: &[usize]| {
                        appliers[platform].make_after_all(
                            &image.platforms[platform],
                            entries,
                            image.scratch(),
                        )
                    };
                    let written =
                        image.write(changes, &make, &stamp(policy), &*options.progress)?;
                    (applied.package_size, applied.digest) =
                        (Some(written.size), Some(written.digest));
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
        if !failures.is_empty() || plan.input.errors().next().is_some() {
            let helpers = plan
                .steps()
                .filter(|(_, step)| step.why == Why::HelperIsIdle);
            for at in Vec::from_iter(helpers.map(|(at, _)| at)) {
                plan.keep(at, Why::Untouched);
            }
        }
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
        let drafter = crate::draft::Drafter {
            policy: self.policy,
            options: self.options,
            queue: None,
            compiles: false,
            container: self.source.container,
            keeps_originals: false,
        };
        let again = (draft.changes && draft.passes.is_empty())
            .then(|| drafter.draft_again(&self.plan.input.entry(at).path, &old, scratch))
            .transpose()?;
        let draft = again.as_ref().unwrap_or(draft);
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
            let digest = self
                .plan
                .input
                .files
                .iter()
                .find(|file| file.location == *original)
                .and_then(|file| file.digest.as_ref());
            let topic = format!(
                "equal to {:?} {digest:?}",
                self.plan.input.entry(*original).path
            );
            let compare = || {
                if volume.recall(copy.entry, &topic).is_none()
                    && volume.read(copy.entry)?[..] != volume.read(original.entry)?[..]
                {
                    return Err(changed_kind());
                }
                volume.memorize(copy.entry, &topic, &|| Some(String::new()));
                Ok(())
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
        let topic = |at: &Location| {
            Some(format!(
                "new contents of {:?} for {}",
                self.plan.outline(*at),
                self.options.purpose_in_cache.as_ref()?
            ))
        };
        rewritten.retain(|at| {
            let known = topic(at).and_then(|topic| volume.recall(at.entry, &topic)?.parse().ok());
            changes
                .edits
                .extend(known.map(|hash| (at.entry, Edit::Known(hash))));
            known.is_none()
        });
        for (at, contents) in self.make(volume, &rewritten, scratch)? {
            let hash =
                || (!self.has_failed()).then(|| xxhash_rust::xxh3::xxh3_128(&contents).to_string());
            topic(&at).inspect(|topic| volume.memorize(at.entry, topic, &hash));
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

    /// The new contents of these entries, but for those that fail.
    fn make(
        &self,
        volume: &dyn Volume,
        entries: &[Location],
        scratch: &Path,
    ) -> Result<Vec<(Location, Shared)>> {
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
        let held = self.for_each(entries, |at| {
            self.attempt(at, || {
                self.new_contents(volume, at, scratch)?
                    .map(hold)
                    .transpose()
            })
        });
        let pooled = Shared::from(lock(&pool).map()?);
        let contents = |held| match held {
            Held::Own(contents) => contents,
            Held::Pooled(range) => pooled.slice(range),
        };
        Ok(entries
            .iter()
            .zip(held)
            .filter_map(|(&at, held)| Some((at, contents(held.flatten()?))))
            .collect())
    }

    /// For the files of an image whose new contents were known, when their layer has to be written all the same.
    fn make_after_all(
        &self,
        volume: &dyn Volume,
        entries: &[usize],
        scratch: &Path,
    ) -> Result<Vec<Shared>> {
        let made = self.make(
            volume,
            &Vec::from_iter(entries.iter().map(|&entry| Location { listing: 0, entry })),
            scratch,
        )?;
        if made.len() < entries.len() {
            return Err(lock(&self.failures)
                .last()
                .map_or_else(changed_kind, |(_, fault)| fault.clone()));
        }
        Ok(made.into_iter().map(|(_, contents)| contents).collect())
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
}

fn changed_kind() -> Fault {
    cuship_base::ErrorKind::Io.because("it changed while it was being read")
}
