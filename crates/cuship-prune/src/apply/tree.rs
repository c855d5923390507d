//! Writing a directory or a single file.

use super::{Applied, Applier};
use crate::plan::Fate;
use cuship_base::{At, Error, Result};
use cuship_disk::edit_shared;
use cuship_inventory::Location;
use cuship_package::record::on_disk::{self, State};
use cuship_package::tree::Writer;
use cuship_package::{Container, EntryKind};
use std::collections::BTreeMap;

impl Applier<'_> {
    /// For a directory or a single file. The order is such that a second run completes one that was
    /// killed: the note and the helper come before the stubs, and the records forget a file before it goes.
    pub(super) fn tree(&self, writer: &Writer) -> Result<Applied, Error> {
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
        // A first note that came ahead of changes which all failed would tell of a prune that never was.
        if writer.in_place
            && links.is_empty()
            && self.has_failed()
            && states.values().all(|state| matches!(state, State::Kept))
            && let Some((planned, path)) = plan.notes.get(&0).zip(note_path.as_ref())
            && planned.old.is_none()
            && std::fs::read(path).ok() == planned.note.added_to(None).ok()
        {
            let _ = std::fs::remove_file(path);
        }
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
