//! Conda packages. `NAME.conda` is a zip file of two tarballs: `pkg-NAME.tar.zst` with the files to
//! install, and `info-NAME.tar.zst` with what describes them.

use std::collections::BTreeMap;
use std::path::Path;

use cuship_base::{Result, damaged};
use cuship_disk::{Shared, Staged};

use crate::format::compression::Compression;
use crate::format::tar::{Tar, Tarball};
use crate::format::zip;
use crate::limits::Budget;
use crate::volume::{Changes, Entry};

pub(crate) const INDEX: &str = "info/index.json";
const TARBALL_SUFFIX: &str = ".tar.zst";

fn is_tarball(name: &[u8], prefix: &str) -> bool {
    name.starts_with(prefix.as_bytes()) && name.ends_with(TARBALL_SUFFIX.as_bytes())
}

/// Whether a zip file is a conda package.
pub(crate) fn is_conda(data: &[u8]) -> bool {
    // The two tarballs, and `metadata.json`.
    const ENTRIES: usize = 3;
    let names = zip::first_names(data, ENTRIES + 1);
    let has = |prefix| names.iter().any(|name| is_tarball(name, prefix));
    names.len() <= ENTRIES && has("pkg-") && has("info-")
}

pub(crate) struct Conda {
    archive: zip::Archive,
    /// The payload, and then the description.
    parts: Vec<Part>,
}

/// One of the two tarballs.
struct Part {
    prefix: &'static str,
    /// Its place among the zip file's entries.
    place: usize,
    /// Those of the package's entries that it holds.
    entries: std::ops::Range<usize>,
    tarball: Tarball,
}

impl Part {
    /// conda looks for it by the name of the package's file.
    fn name_in(&self, package: &Path) -> Option<Vec<u8>> {
        let stem = package
            .file_stem()
            .filter(|_| package.extension().is_some_and(|end| end == "conda"))?;
        Some(
            [
                self.prefix.as_bytes(),
                stem.as_encoded_bytes(),
                TARBALL_SUFFIX.as_bytes(),
            ]
            .concat(),
        )
    }
}

impl Conda {
    pub(crate) fn open(
        data: Shared,
        budget: &Budget,
        scratch: &Path,
    ) -> Result<(Vec<Entry>, Self)> {
        let archive = zip::Archive::read(&data, budget)?;
        let (mut all, mut parts) = (Vec::new(), Vec::new());
        for prefix in ["pkg-", "info-"] {
            let place = archive
                .entries
                .iter()
                .position(|entry| is_tarball(&entry.name, prefix));
            let place = place.ok_or_else(|| {
                damaged(format!(
                    "not a conda package: it has no {prefix}*{TARBALL_SUFFIX}"
                ))
            })?;
            let stored = &archive.entries[place];
            let tar = Tar::open(&stored.unpack(scratch)?, Compression::Zstd, budget, scratch)
                .map_err(|fault| stored.locate(fault))?;
            let (entries, tarball) = Tarball::of(tar, scratch);
            parts.push(Part {
                prefix,
                place,
                entries: all.len()..all.len() + entries.len(),
                tarball,
            });
            all.extend(entries);
        }
        Ok((all, Self { archive, parts }))
    }

    pub(crate) fn read(&self, index: usize) -> Result<Shared> {
        let part = &self.parts[usize::from(!self.parts[0].entries.contains(&index))];
        part.tarball.read(index - part.entries.start)
    }

    /// Whether conda would find its tarballs in a file of this name.
    pub(crate) fn fits(&self, name: &Path) -> bool {
        self.parts.iter().all(|part| {
            part.name_in(name)
                .is_none_or(|name| name == self.archive.entries[part.place].name)
        })
    }

    pub(crate) fn write(
        &self,
        entries: &[Entry],
        changes: &Changes,
        name: Option<&Path>,
        scratch: &Path,
    ) -> Result<Staged> {
        let (staged, nothing) = (Staged::new_in(scratch)?, BTreeMap::new());
        let mut writer = zip::Writer::new(staged.file());
        for (place, stored) in self.archive.entries.iter().enumerate() {
            let Some(part) = self.parts.iter().find(|part| part.place == place) else {
                writer.copy(stored)?;
                continue;
            };
            let stored = stored.renamed(
                name.and_then(|name| part.name_in(name))
                    .unwrap_or_else(|| stored.name.clone()),
            );
            // New files go with the payload, since `info/` does not reach an environment.
            let added = if part.prefix == "pkg-" {
                &changes.added
            } else {
                &nothing
            };
            if added.is_empty() && changes.edits.range(part.entries.clone()).next().is_none() {
                writer.copy(&stored)?;
            } else {
                let packed = part.tarball.write(
                    entries,
                    part.entries.start,
                    &changes.edits,
                    added,
                    scratch,
                )?;
                writer.add(&stored, &packed.map()?.into(), |_| {})?;
            }
        }
        writer.finish(&self.archive.comment)?;
        Ok(staged)
    }
}
