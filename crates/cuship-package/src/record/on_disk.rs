//! The records on disk of an environment's files, which may lie above the tree that changes.
//!
//! A file is hashed anew if it changed, or if it looks as if an earlier run changed it. So a run
//! that follows a killed one repairs the records, although it finds nothing left to prune. Each
//! record is hashed and written under its lock, so that runs side by side lose no update.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use cuship_base::{At, Error, Result, heaviest_first};
use cuship_disk::paths::{self, normalize};
use cuship_disk::{Mapped, Warnings, edit_shared};

use super::formats::{DPKG_DIRECTORY, Installer, Listed, Record, conda_note_directory};

/// What has become of a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// This run has left it as it was.
    Kept,
    Changed,
    /// It is gone, or will be once the records are written.
    Removed,
}

/// Files that can be looked up by any path that leads to them.
#[derive(Default)]
struct Files {
    /// By their [`paths::entry`].
    states: HashMap<PathBuf, State>,
    /// Spares resolving the many paths that cannot match.
    names: HashSet<OsString>,
}

impl Files {
    fn insert(&mut self, path: &Path, state: State) {
        if let (Ok(entry), Some(name)) = (paths::entry(path), path.file_name()) {
            self.states.insert(entry, state);
            self.names.insert(name.to_owned());
        }
    }

    fn get(&self, path: &Path) -> Option<State> {
        self.names.get(path.file_name()?)?;
        self.states.get(&paths::entry(path).ok()?).copied()
    }
}

/// Updates the records that list `files`, looking no higher than `ceiling`. A `note` inside a
/// package's own directory is added to its record, so that uninstalling leaves nothing behind.
pub fn refresh(
    files: &[(PathBuf, State)],
    note: Option<&Path>,
    ceiling: Option<&Path>,
    warnings: &Warnings,
) -> Vec<Error> {
    let mut records = records_above(files.iter().map(|(path, _)| path.as_path()), ceiling, true);
    let (mut known, mut errors) = (Files::default(), Vec::new());
    let note = note.and_then(|note| paths::entry(note).ok());
    let states = files.iter().map(|(path, state)| (path, *state));
    for (path, state) in states
        .chain(note.iter().map(|note| (note, State::Changed)))
        .filter(|_| !records.is_empty())
    {
        known.insert(path, state);
    }
    records.retain(|record| known.get(&record.path) != Some(State::Removed));
    for together in records.chunk_by(|one, next| one.installer() == next.installer()) {
        let size = |record: &Record| size_of(&record.path);
        let results = heaviest_first(together, size, |record| {
            update(record, &known, note.as_deref(), warnings)
        });
        for (record, result) in together.iter().zip(results) {
            match result.at(&record.path) {
                Ok(true) => known.insert(&record.path, State::Changed),
                Ok(false) => {}
                Err(error) => errors.push(error),
            }
        }
    }
    errors
}

/// The directory for the note of the distribution that installed `file`, if one did. It is the place
/// that the note would have if the package had been rewritten before it was installed.
pub fn note_directory_for(file: &Path) -> Option<PathBuf> {
    let mut files = Files::default();
    files.insert(file, State::Kept);
    let lists_it = |record: &Record| {
        let listed = listed_in(record).unwrap_or_default();
        listed
            .iter()
            .any(|file| files.get(&record.path_of(&file.name)).is_some())
    };
    let mut records = records_above([file].into_iter(), None, false).into_iter();
    let owner = records.find(lists_it)?;
    if owner.installer() == Installer::Pip {
        return Some(owner.path.parent()?.to_owned());
    }
    let description = serde_json::from_slice(&fs::read(&owner.path).ok()?).ok()?;
    Some(owner.base().join(conda_note_directory(&description)))
}

/// The records of the directories above `files`. A link to a directory may lead into an
/// environment or out of one, so those above both the spelled and the real path count.
pub fn records_above<'f>(
    files: impl Iterator<Item = &'f Path>,
    ceiling: Option<&Path>,
    with_dpkg: bool,
) -> Vec<Record> {
    let mut spelled = BTreeSet::new();
    for directory in files.map(paths::parent).collect::<BTreeSet<_>>() {
        let absolute = std::path::absolute(directory).map(|path| normalize(&path));
        for path in [absolute, directory.canonicalize()].into_iter().flatten() {
            spelled.extend(path.ancestors().map(Path::to_owned));
        }
    }
    let mut directories: BTreeSet<PathBuf> = spelled
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    if let Some(ceiling) = ceiling {
        let ceiling = ceiling
            .canonicalize()
            .unwrap_or_else(|_| ceiling.to_owned());
        directories.retain(|directory| directory.starts_with(&ceiling));
    }
    let mut candidates = Vec::new();
    // dpkg's records are many, so they are read only for files that lie where it installs.
    for root in &directories {
        if with_dpkg
            && ["usr", "opt", "lib", "bin", "sbin"]
                .iter()
                .any(|top| directories.contains(&root.join(top)))
        {
            candidates.extend(children(&root.join(DPKG_DIRECTORY)));
        }
    }
    // Behind a link lie the records of some other environment.
    for child in directories.iter().flat_map(|directory| children(directory)) {
        if child
            .extension()
            .is_some_and(|extension| extension == "dist-info")
            && !child.is_symlink()
        {
            candidates.push(child.join("RECORD"));
        } else if child.ends_with("conda-meta") && !child.is_symlink() {
            candidates.extend(children(&child));
        }
    }
    let mut records: Vec<Record> = candidates
        .iter()
        .filter_map(|path| Record::at(path))
        .collect();
    records.retain(|record| record.path.is_file());
    records.sort();
    records
}

fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

fn size_of(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

/// Empty if we may not read the record: it then belongs to someone else.
fn listed_in(record: &Record) -> Result<Vec<Listed>> {
    fs::read(&record.path).map_or(Ok(Vec::new()), |text| Ok(record.read(&text)?.files))
}

/// Returns whether the record listed a file that may have been out of date.
fn update(
    record: &Record,
    files: &Files,
    note: Option<&Path>,
    warnings: &Warnings,
) -> Result<bool> {
    let modified = |path: &Path| {
        path.metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
    };
    let (mut stale, mut note_belongs_here) = (Vec::new(), false);
    for file in listed_in(record)? {
        let path = record.path_of(&file.name);
        let Some(state) = files.get(&path) else {
            continue;
        };
        let is_known_stale =
            state != State::Kept || file.size.is_some_and(|size| size != size_of(&path));
        note_belongs_here |= is_known_stale;
        // The times catch a rewrite that kept the size. Not for conda, which patches files as it
        // installs them, so that its hash of an untouched file may rightly differ from ours.
        if is_known_stale
            || (record.installer() == Installer::Pip && modified(&record.path) < modified(&path))
        {
            stale.push((file.name, (state != State::Removed).then_some(path)));
        }
    }
    // A note directly in the base speaks for the whole environment, and is no package's.
    if let Some(note) = note.filter(|_| note_belongs_here && record.installer() != Installer::Dpkg)
        && let Ok(name) = note.strip_prefix(record.base())
        && name.components().count() > 1
    {
        stale.push((name.to_string_lossy().into_owned(), Some(note.to_owned())));
    }
    let read = |path: &Option<PathBuf>| {
        path.as_ref()
            .map(|path| Mapped::open(path).map(Into::into).within(path.display()))
            .transpose()
    };
    if !stale.is_empty() {
        edit_shared(&record.path, warnings, |text| {
            text.map_or(Ok(None), |text| record.update(text, &stale, read))
        })?;
    }
    Ok(!stale.is_empty())
}
