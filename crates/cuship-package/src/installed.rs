//! The records that pip, uv and conda keep on disk of an environment's files.
//!
//! A file is hashed anew if it changed, or if it looks as if an earlier run changed it. So a run
//! that follows a killed one repairs the records, although it finds nothing left to prune. Each
//! record is hashed and written under its lock, so that runs side by side lose no update.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cuship_base::{At, Error, Result, heaviest_first};
use cuship_disk::paths::{self, normalize};
use cuship_disk::{Mapped, Warnings, edit_shared};

use crate::manifest::{self, Digest, Digests, Format, Listed};
use crate::{NOTE_NAME, conda};

/// A file that a visitor has seen.
pub(crate) struct Seen {
    pub path: PathBuf,
    pub changed: bool,
}

/// Files that can be looked up by any path that leads to them.
#[derive(Default)]
struct Files {
    /// Whether each has changed, by its [`paths::entry`].
    changed: HashMap<PathBuf, bool>,
    /// Spares resolving the many paths that cannot match.
    names: HashSet<OsString>,
}

impl Files {
    fn insert(&mut self, path: &Path, changed: bool) {
        if let (Ok(entry), Some(name)) = (paths::entry(path), path.file_name()) {
            self.changed.insert(entry, changed);
            self.names.insert(name.to_owned());
        }
    }

    /// Whether the file has changed, if it is one of these.
    fn get(&self, path: &Path) -> Option<bool> {
        if !self.names.contains(path.file_name()?) {
            return None;
        }
        self.changed.get(&paths::entry(path).ok()?).copied()
    }
}

struct Record {
    /// With no link before its last component.
    path: PathBuf,
    format: Format,
}

/// Files by the name that a record has for them.
type Stale = BTreeMap<String, PathBuf>;

/// Updates the records that list `seen`, looking no higher than `ceiling`. A `note` inside a
/// package's own directory is added to its record, so that uninstalling leaves nothing behind.
pub(crate) fn refresh(
    seen: &[Seen],
    note: Option<&Path>,
    ceiling: Option<&Path>,
    warnings: &Warnings,
) -> Vec<Error> {
    let mut files = Files::default();
    for file in seen {
        files.insert(&file.path, file.changed);
    }
    let note = note.and_then(|note| paths::entry(note).ok());
    if let Some(note) = &note {
        files.insert(note, true);
    }
    let records = records_above(seen.iter().map(|file| file.path.as_path()), ceiling);

    let mut errors = Vec::new();
    for format in [Format::Python, Format::Conda] {
        let mut work = Vec::new();
        for record in records.iter().filter(|record| record.format == format) {
            match record.stale_files(&files, note.as_deref()).at(&record.path) {
                Ok(stale) if stale.is_empty() => {}
                Ok(stale) => work.push((record, stale)),
                Err(error) => errors.push(error),
            }
        }
        let results = heaviest_first(
            &work,
            |(_, stale)| stale.values().map(|path| size_of(path)).sum(),
            |(record, stale)| record.update(stale, warnings).at(&record.path),
        );
        errors.extend(results.into_iter().filter_map(Result::err));
        for (record, _) in work {
            files.insert(&record.path, true);
        }
    }
    errors
}

/// Where the note of the distribution that installed `file` belongs, if one did. It is the place
/// that the note would have if the package had been rewritten before it was installed.
pub(crate) fn note_path_for(file: &Path) -> Option<PathBuf> {
    let mut files = Files::default();
    files.insert(file, true);
    let mut records = records_above([file].into_iter(), None);
    records.sort_by_key(|record| record.format == Format::Conda);
    let owner = records.into_iter().find(|record| {
        let listed = record.files().unwrap_or_default();
        listed
            .iter()
            .any(|file| files.get(&record.path_of(file)).is_some())
    })?;
    match owner.format {
        Format::Python => Some(owner.path.with_file_name(NOTE_NAME)),
        Format::Conda => {
            let document = serde_json::from_slice(&fs::read(&owner.path).ok()?).ok()?;
            Some(manifest::base(&owner.path).join(conda::note_name(&document)))
        }
    }
}

fn size_of(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

/// The records of the directories above `files`. A link to a directory may lead into an
/// environment or out of one, so those above both the spelled and the real path count.
fn records_above<'f>(files: impl Iterator<Item = &'f Path>, ceiling: Option<&Path>) -> Vec<Record> {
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
    directories
        .iter()
        .flat_map(|directory| records_in(directory))
        .collect()
}

fn children(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut children: Vec<_> = entries.map(|entry| entry.path()).collect();
    children.sort();
    children
}

fn records_in(directory: &Path) -> Vec<Record> {
    let mut candidates = Vec::new();
    for child in children(directory) {
        // Behind a link lie the records of some other environment.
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
    let mut records = Vec::new();
    for path in candidates {
        if let Some(format) = Format::of(&path)
            && path.is_file()
        {
            records.push(Record { path, format });
        }
    }
    records
}

impl Record {
    /// Empty if we may not read it: it then belongs to someone else.
    fn files(&self) -> Result<Vec<Listed>> {
        match fs::read(&self.path) {
            Ok(text) => self.format.files(&text),
            Err(_) => Ok(Vec::new()),
        }
    }

    fn path_of(&self, file: &Listed) -> PathBuf {
        normalize(&manifest::base(&self.path).join(&file.name))
    }

    /// Those of `files` whose entries may be out of date.
    fn stale_files(&self, files: &Files, note: Option<&Path>) -> Result<Stale> {
        let mut stale = Stale::new();
        let mut note_belongs_here = false;
        for file in self.files()? {
            let path = self.path_of(&file);
            let Some(changed) = files.get(&path) else {
                continue;
            };
            let is_known_stale = changed || file.size.is_some_and(|size| size != size_of(&path));
            note_belongs_here |= is_known_stale;
            if is_known_stale || self.is_older_than(&path) {
                stale.insert(file.name, path);
            }
        }
        // A note directly in the base speaks for the whole environment, and is no package's.
        if let Some(note) = note
            && note_belongs_here
            && let Ok(name) = note.strip_prefix(manifest::base(&self.path))
            && name.components().count() > 1
        {
            stale.insert(name.to_string_lossy().into_owned(), note.to_owned());
        }
        Ok(stale)
    }

    /// Catches a rewrite that kept the size. Not for conda, which patches files as it installs
    /// them, so that its hash of an untouched file may rightly differ from ours.
    fn is_older_than(&self, file: &Path) -> bool {
        let modified = |path: &Path| {
            path.metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
        };
        self.format == Format::Python && modified(&self.path) < modified(file)
    }

    fn update(&self, stale: &Stale, warnings: &Warnings) -> Result<()> {
        let stale: Vec<_> = stale.iter().collect();
        let hash = |&(name, path): &(&String, &PathBuf)| match Mapped::open(path) {
            Ok(data) => Ok((name.clone(), Some(Digest::of(&data)))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok((name.clone(), None)),
            Err(error) => Err(error).within(name),
        };
        edit_shared(&self.path, warnings, |record| {
            let Some(record) = record else {
                return Ok(None);
            };
            let hashed = heaviest_first(&stale, |(_, path)| size_of(path), hash);
            let digests: Digests = hashed.into_iter().collect::<Result<_>>()?;
            self.format.update(record, &digests)
        })
    }
}
