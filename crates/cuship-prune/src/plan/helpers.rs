//! Where the helper goes that restoring stubs run, and when it is no longer needed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cuship_inventory::{File, Location};

use super::step::{Fate, Why};
use super::whole::Plan;
use crate::policy::Policy;
use crate::stubs::{Library, Spares, is_helper};

impl<'p> Plan<'p> {
    pub(super) fn settle_stubs(&mut self, listing: usize, policy: &'p Policy) {
        let stubs: Vec<Location> = self
            .changes_in(listing)
            .filter(|(_, step)| step.fate == Fate::Stub)
            .map(|(at, _)| at)
            .collect();
        if let Some(spares) = &policy.spares {
            self.place_helpers(listing, &stubs, spares);
        }
        for at in stubs {
            if let Some((Ok(stub), library)) = self
                .stubs
                .get_mut(&at)
                .zip(self.drafts[&at].unused.as_ref())
                && let Err(fault) = stub.measure(library, policy.spares.as_ref())
            {
                self.failures.push((at, fault));
                self.keep(at, Why::Failed);
            }
        }
        if policy.restore.is_some() {
            self.remove_idle_helpers(listing);
        }
        let is_used = |library: &Library| {
            policy
                .usage
                .as_ref()
                .is_some_and(|usage| usage.was_used(library))
        };
        let used_stubs: Vec<_> = self
            .drafted()
            .filter(|(_, file, draft)| {
                file.location.listing == listing
                    && file.ticket.is_some()
                    && draft.library.as_ref().is_some_and(is_used)
            })
            .map(|(_, file, _)| {
                format!(
                    "{} is used, but is a stub already; `cuship restore --only` puts it back",
                    self.input.place(file)
                )
            })
            .collect();
        self.warnings.extend(used_stubs);
    }

    /// One goes in the deepest directory that holds all stubs, so that it is copied with them.
    fn place_helpers(&mut self, listing: usize, stubs: &[Location], spares: &'p Spares) {
        let input = self.input;
        let owner = input.listings[listing]
            .form
            .note
            .clone()
            .unwrap_or_default();
        // The directories at a wheel's top may be installed apart.
        let is_wheel = owner
            .parent()
            .and_then(Path::extension)
            .is_some_and(|end| end == "dist-info");
        let stays = |file: &&File| {
            file.location.listing == listing
                && file.hidden_by.is_none()
                && self.step(file.location).fate == Fate::Keep
        };
        let paths = input
            .files
            .iter()
            .filter(stays)
            .map(|file| &input.entry(file.location).path);
        let earlier: Vec<PathBuf> = paths.filter(|path| is_helper(path)).cloned().collect();
        let mut groups = BTreeMap::<_, (_, Vec<Location>)>::new();
        for file in input
            .files
            .iter()
            .filter(|file| stubs.contains(&file.location))
        {
            let Some(helper) = spares.helper_for(file.cpu) else {
                continue;
            };
            let top = directory_of(&input.entry(file.location).path)
                .iter()
                .next()
                .filter(|_| is_wheel);
            groups
                .entry((top, helper.name_for(&owner)))
                .or_insert((helper, Vec::new()))
                .1
                .push(file.location);
        }
        for ((_, name), (helper, group)) in groups {
            let directories = |at: &Location| input.entry(*at).paths().map(directory_of);
            let mut candidates = directory_of(&input.entry(group[0]).path).ancestors();
            let common = candidates
                .find(|above| {
                    group
                        .iter()
                        .flat_map(directories)
                        .all(|directory| directory.starts_with(above))
                })
                .unwrap_or(Path::new(""));
            // An earlier prune may have left one further up.
            let present = common
                .ancestors()
                .find(|above| earlier.contains(&above.join(&name)));
            let common = present.unwrap_or(common);
            for at in &group {
                let way = |directory: &Path| {
                    "../".repeat(directory.iter().count() - common.iter().count()) + &name
                };
                if let Some(Ok(stub)) = self.stubs.get_mut(at) {
                    stub.helpers = directories(at).map(way).collect();
                }
            }
            if present.is_none() {
                self.helpers.insert((listing, common.join(&name)), helper);
            }
        }
    }

    fn remove_idle_helpers(&mut self, listing: usize) {
        let files = || {
            self.input
                .files
                .iter()
                .filter(move |file| file.location.listing == listing && file.hidden_by.is_none())
        };
        let path = |at: Location| &self.input.entry(at).path;
        let stubs: Vec<&PathBuf> = files()
            .filter(|file| file.ticket.is_some() && self.step(file.location).fate == Fate::Keep)
            .map(|file| path(file.location))
            .collect();
        let is_idle = |at: &Location| {
            is_helper(path(*at))
                && !stubs
                    .iter()
                    .any(|stub| stub.starts_with(directory_of(path(*at))))
        };
        let restores_any = self.changes_in(listing).next().is_some();
        for at in files()
            .map(|file| file.location)
            .filter(|at| restores_any && is_idle(at))
            .collect::<Vec<_>>()
        {
            self.set(at, Fate::Remove.since(Why::HelperIsIdle));
        }
    }
}

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
