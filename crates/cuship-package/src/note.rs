//! The note of a tree or an installed distribution, which lies on disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cuship_base::{At, Error, Result};
use cuship_disk::{Warnings, edit_shared};

use crate::Visitor;

/// The name of the file that records what a package or tree was pruned for.
pub const NOTE_NAME: &str = "cuship-pruned.json";

pub(crate) struct Note<'n, V> {
    path: PathBuf,
    visitor: &'n V,
    warnings: &'n Warnings,
    early: OnceLock<Early>,
}

/// The contents before and after [`Note::write_early`].
#[derive(Default)]
struct Early {
    before: Option<Vec<u8>>,
    after: Option<Vec<u8>>,
}

impl<'n, V: Visitor> Note<'n, V> {
    pub(crate) fn new(path: PathBuf, visitor: &'n V, warnings: &'n Warnings) -> Self {
        Self {
            path,
            visitor,
            warnings,
            early: OnceLock::new(),
        }
    }

    /// Where it is, if there is one.
    pub(crate) fn existing_path(&self) -> Option<&Path> {
        self.path.is_file().then_some(&self.path)
    }

    /// To be called before each file is replaced. The run after a killed one may find nothing left
    /// to change, and could not know that a note is missing.
    pub(crate) fn write_early(&self) {
        self.early.get_or_init(|| {
            let mut early = Early::default();
            // If this fails then so does `write`, which reports it.
            let _ = edit_shared(&self.path, self.warnings, |present| {
                early.before = present.map(<[u8]>::to_vec);
                early.after = self.visitor.note(present, true);
                Ok(early.after.clone())
            });
            early
        });
    }

    /// Writes the visitor's last word.
    pub(crate) fn write(&self, changed: bool) -> Result<(), Error> {
        let mut is_unwanted = false;
        let edit = |present: Option<&[u8]>| {
            let early = self.early.get();
            let Some(early) =
                early.filter(|early| early.after.is_some() && early.after.as_deref() == present)
            else {
                return Ok(self.visitor.note(present, changed));
            };
            let last = self.visitor.note(early.before.as_deref(), changed);
            let last = last.or_else(|| early.before.clone());
            is_unwanted = last.is_none();
            Ok(last)
        };
        edit_shared(&self.path, self.warnings, edit).at(&self.path)?;
        if is_unwanted {
            fs::remove_file(&self.path).at(&self.path)?;
        }
        Ok(())
    }

    /// Writes the note of a copy, which goes on from that of the `original`.
    pub(crate) fn write_for_copy(&self, original: &Path, changed: bool) -> Result<(), Error> {
        let old = cuship_disk::Mapped::open(original).ok();
        let new = self.visitor.note(old.as_deref(), changed);
        edit_shared(&self.path, self.warnings, |_| Ok(new.clone())).at(&self.path)
    }
}
