//! The temporary names that output has before it is renamed, and directories for work in progress.
//!
//! All are listed here, so that a program that is interrupted can remove them. What a kill leaves
//! behind, the next run that writes to the same directory removes.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cuship_base::lock;
use tempfile::{TempDir, TempPath};

const PREFIX: &str = ".cuship-partial-";

static LIVE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A temporary name, which is removed unless it is renamed.
#[derive(Debug)]
pub struct Partial {
    // Fields are dropped in this order: the name goes before it is taken off the list.
    path: TempPath,
    _listed: Listed,
}

#[derive(Debug)]
struct Listed(PathBuf);

impl Drop for Listed {
    fn drop(&mut self) {
        lock(&LIVE).remove(&self.0);
    }
}

impl Partial {
    /// Has `create` make something under a new name in `directory`.
    pub fn make<T>(
        directory: &Path,
        create: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<(T, Self)> {
        let mut live = lock(&LIVE);
        let made = tempfile::Builder::new()
            .prefix(PREFIX)
            .make_in(directory, create)?;
        let (made, path) = made.into_parts();
        live.insert(path.to_path_buf());
        let _listed = Listed(path.to_path_buf());
        Ok((made, Self { path, _listed }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Replaces whatever has the name `destination`.
    pub fn rename(self, destination: &Path) -> io::Result<()> {
        Ok(self.path.persist(destination)?)
    }

    /// Fails if something has the name `destination`.
    pub fn rename_to_new(self, destination: &Path) -> io::Result<()> {
        Ok(self.path.persist_noclobber(destination)?)
    }
}

/// A temporary directory, which [`abandon_output`] removes too.
#[derive(Debug)]
pub struct ScratchDirectory {
    // In the order of `Partial`'s fields, for the same reason.
    directory: TempDir,
    _listed: Listed,
}

impl ScratchDirectory {
    /// In `TMPDIR`, which an error names.
    pub fn new() -> io::Result<Self> {
        Self::within(&std::env::temp_dir())
            .map_err(|error| io::Error::new(error.kind(), format!("TMPDIR: {error}")))
    }

    /// In `parent`.
    pub fn within(parent: &Path) -> io::Result<Self> {
        let mut live = lock(&LIVE);
        let directory = tempfile::tempdir_in(parent)?;
        live.insert(directory.path().to_owned());
        let _listed = Listed(directory.path().to_owned());
        Ok(Self { directory, _listed })
    }

    /// It is absolute.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// Removes all unfinished output. For a program that is about to end: from here on, a thread that
/// tries to write waits for ever.
pub fn abandon_output() {
    let live = lock(&LIVE);
    for path in live.iter() {
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    }
    std::mem::forget(live);
}

pub fn is_partial(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
}

/// Removes what killed runs have left in a directory. A live run holds a lock on its files.
pub fn sweep(directory: &Path) {
    let Ok(entries) = fs::read_dir(directory) else {
        return;
    };
    for entry in entries.flatten() {
        if !is_partial(&entry.file_name()) {
            continue;
        }
        let path = entry.path();
        let is_abandoned = match entry.file_type() {
            Ok(kind) if kind.is_file() => {
                File::open(&path).is_ok_and(|file| file.try_lock().is_ok())
            }
            Ok(kind) => !kind.is_dir(),
            Err(_) => false,
        };
        if is_abandoned {
            let _ = fs::remove_file(path);
        }
    }
}
