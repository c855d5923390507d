//! A tar file as the list of entries that extracting it would leave.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use cuship_base::Result;
use cuship_disk::{Shared, Staged};

use super::read::Tar;
use super::write::TarEdit;
use crate::format::compression::Effort;
use crate::volume::{Edit, Entry};

pub(crate) struct Tarball {
    tar: Tar,
    /// The index in `tar` of each entry.
    places: Vec<usize>,
    scratch: PathBuf,
}

impl Tarball {
    pub(crate) fn of(tar: Tar, scratch: &Path) -> (Vec<Entry>, Self) {
        let stored = tar.entries.iter().enumerate();
        let extracted =
            stored.filter(|(_, stored)| stored.is_extracted && stored.path.file_name().is_some());
        let (places, entries) = extracted
            .map(|(place, stored)| {
                let entry = Entry {
                    path: stored.path.components().as_path().to_owned(),
                    kind: stored.entry_kind(),
                    size: stored.size(),
                    aliases: stored.aliases.clone(),
                    ..Entry::default()
                };
                (place, entry)
            })
            .unzip();
        (
            entries,
            Self {
                tar,
                places,
                scratch: scratch.to_owned(),
            },
        )
    }

    pub(crate) fn read(&self, index: usize) -> Result<Shared> {
        self.tar.contents(self.places[index], &self.scratch)
    }

    pub(crate) fn link_attributes(&self, index: usize) -> Option<String> {
        self.tar.link_attributes(self.places[index])
    }

    /// Writes it compressed as it was. Its own entries start at `first` among `entries` and `edits`.
    pub(crate) fn write(
        &self,
        entries: &[Entry],
        first: usize,
        edits: &BTreeMap<usize, Edit>,
        added: &BTreeMap<PathBuf, Shared>,
        scratch: &Path,
    ) -> Result<Staged> {
        let (mut by_place, mut by_name) = (BTreeMap::new(), HashMap::new());
        for (&index, edit) in edits.range(first..first + self.places.len()) {
            let place = self.places[index - first];
            match edit {
                Edit::Replace(contents) => {
                    _ = by_place.insert(place, TarEdit::Replace(contents.clone()))
                }
                Edit::Link(original) => by_name.extend(
                    entries[index]
                        .paths()
                        .map(|path| (path, TarEdit::Link(self.places[original - first]))),
                ),
                Edit::Known(_) => unreachable!("only an image knows earlier runs"),
                Edit::Remove => {
                    by_name.extend(entries[index].paths().map(|path| (path, TarEdit::Drop)))
                }
            }
        }
        // By name, so that its hard links go too, and no earlier entry of that name comes to light.
        for (place, stored) in self.tar.entries.iter().enumerate() {
            if let Some(edit) = by_name.get(stored.path.as_path()) {
                by_place.insert(place, edit.clone());
            }
        }
        let packed = Staged::new_in(scratch)?;
        self.tar.compression.encode(
            &|out| self.tar.write_plain(&by_place, added, out),
            packed.file(),
            Effort::Usual,
        )?;
        Ok(packed)
    }
}
