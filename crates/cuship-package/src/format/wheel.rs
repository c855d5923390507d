//! Wheels and plain zip files, as lists of entries.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cuship_base::{Progress, Result};
use cuship_disk::{Shared, Staged};

use crate::format::zip;
use crate::limits::Budget;
use crate::volume::{Changes, Edit, Entry, EntryKind, HEAD_SIZE};

pub(crate) struct Zip {
    archive: zip::Archive,
    scratch: PathBuf,
}

impl Zip {
    pub(crate) fn open(
        data: Shared,
        budget: &Budget,
        scratch: &Path,
    ) -> Result<(Vec<Entry>, Self)> {
        let archive = zip::Archive::read(&data, budget)?;
        let describe = |stored: &zip::Entry| {
            let path = |bytes| {
                Path::new(OsStr::from_bytes(bytes))
                    .components()
                    .as_path()
                    .to_owned()
            };
            let kind = match stored.kind {
                zip::Kind::File => EntryKind::File,
                zip::Kind::Directory => EntryKind::Directory,
                zip::Kind::Link => {
                    EntryKind::Link(OsStr::from_bytes(&stored.head(HEAD_SIZE)?).into())
                }
            };
            Ok(Entry {
                path: path(&stored.name),
                kind,
                size: stored.size,
                download_size: Some(stored.stored.len() as u64),
                ..Entry::default()
            })
        };
        let entries = archive
            .entries
            .iter()
            .map(describe)
            .collect::<Result<_>>()?;
        Ok((
            entries,
            Self {
                archive,
                scratch: scratch.to_owned(),
            },
        ))
    }

    pub(crate) fn read(&self, index: usize) -> Result<Shared> {
        self.archive.entries[index].unpack(&self.scratch)
    }

    pub(crate) fn head(&self, index: usize) -> Result<Vec<u8>> {
        self.archive.entries[index].head(HEAD_SIZE)
    }

    pub(crate) fn write(
        &self,
        entries: &[Entry],
        changes: &Changes,
        scratch: &Path,
        progress: &dyn Progress,
    ) -> Result<Staged> {
        let staged = Staged::new_in(scratch)?;
        let mut writer = zip::Writer::new(staged.file());
        let new_name = |path: &Path| {
            changes
                .new_name(path)
                .map(|path| path.into_os_string().into_encoded_bytes())
        };
        let add_new_files = |writer: &mut zip::Writer, like: &zip::Entry| {
            changes.added.iter().try_for_each(|(path, contents)| {
                let name = new_name(path).unwrap_or_else(|| path.as_os_str().as_bytes().to_vec());
                writer.add(
                    &like.as_new_file(name, crate::volume::mode_for(contents)),
                    contents,
                    |_| {},
                )
            })
        };
        // New files go before a wheel's RECORD, which by custom comes last, or else at the end.
        let record = entries
            .iter()
            .position(|entry| crate::record::is_of_wheel(&entry.path));

        for (index, stored) in self.archive.entries.iter().enumerate() {
            if record == Some(index) {
                add_new_files(&mut writer, stored)?;
            }
            let renamed = new_name(&entries[index].path).map(|mut name| {
                if stored.kind == zip::Kind::Directory && !name.ends_with(b"/") {
                    name.push(b'/');
                }
                stored.renamed(name)
            });
            let stored = renamed.as_ref().unwrap_or(stored);
            match changes.edits.get(&index) {
                Some(Edit::Replace(contents)) => {
                    writer.add(stored, contents, |bytes| progress.advance(bytes))?
                }
                Some(Edit::Remove) => {}
                Some(Edit::Known(_)) => unreachable!("only an image knows earlier runs"),
                None | Some(Edit::Link(_)) => writer.copy(stored)?,
            }
        }
        let mut files = self
            .archive
            .entries
            .iter()
            .filter(|stored| stored.kind == zip::Kind::File);
        if let Some(like) = files.next().filter(|_| record.is_none()) {
            add_new_files(&mut writer, like)?;
        }
        writer.finish(&self.archive.comment)?;
        Ok(staged)
    }
}
