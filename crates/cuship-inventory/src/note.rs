//! The record that a prune leaves in a package or tree.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use cuship_arch::{Code, Kind, Sm, Target, select};
use cuship_base::{Result, damaged, unsupported};
use cuship_binary::Cpu;
use cuship_disk::Mapped;
use cuship_package::NOTE_NAME;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::file::File;
use crate::gpus::{describe, known_gpus};

/// What a package or tree was pruned for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// The directory that it speaks for, inside the input.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub directory: String,
    /// Oldest first.
    pub prunes: Vec<Prune>,
    /// The libraries that were replaced with stubs.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub stubs: BTreeSet<String>,
    /// The stubs that a plan replaces with their libraries.
    #[serde(skip)]
    pub restored: BTreeSet<String>,
    /// The files that were optional on a kept GPU. A prune takes away the images that showed this.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub optional: BTreeMap<String, BTreeSet<Sm>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prune {
    pub gpus: Vec<Sm>,
    pub all_gpus: bool,
    /// Such as `sm_90a` and `compute_90`.
    pub targets: Vec<String>,
    pub keep_ptx: bool,
}

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    note_version: u32,
    #[serde(flatten)]
    note: T,
}

impl Note {
    /// `path` is where it lies inside the input.
    pub(crate) fn read(path: &Path, text: &[u8]) -> Result<Self> {
        Ok(Self {
            directory: Self::directory_of(path),
            ..Self::parse(text)?
        })
    }

    fn parse(text: &[u8]) -> Result<Self> {
        let unusable = |error| damaged(format!("not a note that cuship wrote: {error}"));
        let Stored::<IgnoredAny> { note_version, .. } =
            serde_json::from_slice(text).map_err(unusable)?;
        if note_version > VERSION {
            return Err(unsupported(format!(
                "a note of version {note_version} needs a newer cuship"
            )));
        }
        Ok(serde_json::from_slice::<Stored<Self>>(text)
            .map_err(unusable)?
            .note)
    }

    /// The directory that a note at `path` speaks for. A package's note lies among its metadata, and
    /// speaks for what is installed beside that.
    pub fn directory_of(path: &Path) -> String {
        let mut above = path.ancestors().skip(1);
        let is_pythons = path
            .parent()
            .and_then(Path::extension)
            .is_some_and(|end| end == "dist-info");
        let is_condas = above
            .nth(1)
            .is_some_and(|directory| directory.ends_with("share/cuship"));
        let levels = if is_condas {
            4
        } else if is_pythons {
            2
        } else {
            1
        };
        path.ancestors()
            .nth(levels)
            .unwrap_or(Path::new(""))
            .join("")
            .to_string_lossy()
            .into_owned()
    }

    /// The notes in the directories that hold `path`, with their paths made to start from there.
    pub(crate) fn above(path: &Path) -> Vec<Self> {
        let path = std::path::absolute(path).unwrap_or_default();
        let read = |directory: &Path| {
            let mut note = Self::parse(&Mapped::open(&directory.join(NOTE_NAME)).ok()?).ok()?;
            let below = path.strip_prefix(directory).ok()?;
            let inside = |(name, gpus): (String, _)| {
                Some((
                    Path::new(&name)
                        .strip_prefix(below)
                        .ok()?
                        .to_str()?
                        .to_owned(),
                    gpus,
                ))
            };
            note.optional = note.optional.into_iter().filter_map(inside).collect();
            Some(note)
        };
        path.ancestors().skip(1).filter_map(read).collect()
    }

    /// The text of a note that says all that this one and the `old` one do.
    pub fn added_to(&self, old: Option<&[u8]>) -> Result<Vec<u8>> {
        let mut note = old.map(Self::parse).transpose()?.unwrap_or_default();
        note.prunes.extend_from_slice(&self.prunes);
        note.prunes.dedup();
        note.stubs = &(&note.stubs | &self.stubs) - &self.restored;
        for (name, gpus) in &self.optional {
            note.optional.entry(name.clone()).or_default().extend(gpus);
        }
        let mut text = serde_json::to_vec_pretty(&Stored {
            note_version: VERSION,
            note,
        })?;
        text.push(b'\n');
        Ok(text)
    }

    /// The GPUs on which a file was optional.
    pub fn optional_on(&self, file: &File) -> impl Iterator<Item = Sm> {
        let gpus = file
            .name
            .strip_prefix(&self.directory)
            .and_then(|name| self.optional.get(name));
        gpus.into_iter().flatten().copied()
    }

    /// Whether a prune left this file without `gpu`. It may have been reinstalled since, or never been pruned.
    pub fn explains_lack_of(&self, gpu: Sm, file: &File) -> bool {
        let is_kept = |code: Code| {
            known_gpus(Cpu::Other).any(|gpu| self.kept(gpu) && select::usable(code, gpu))
        };
        let images = file
            .fatbins()
            .filter(|placed| placed.section.holds_only_fatbins() && !placed.fatbin.has_no_functions)
            .flat_map(|placed| &placed.fatbin.images);
        let cubins: BTreeSet<Code> = images
            .map(|image| image.code)
            .filter(|code| code.kind == Kind::Cubin)
            .collect();
        file.name.starts_with(&self.directory) && !self.kept(gpu) && cubins.into_iter().all(is_kept)
    }

    /// Whether every prune was meant to keep this GPU.
    pub fn kept(&self, gpu: Sm) -> bool {
        let names = |target: &String| {
            target
                .rsplit('_')
                .next()
                .and_then(|number| number.parse::<Target>().ok())
                .is_some_and(|target| target.sm == gpu)
        };
        self.prunes.iter().all(|prune| {
            prune.all_gpus || prune.gpus.contains(&gpu) || prune.targets.iter().any(names)
        })
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |prune: &Prune| {
            let gpus = prune
                .gpus
                .iter()
                .map(|&gpu| describe(gpu))
                .chain(prune.all_gpus.then(|| "all GPUs".to_owned()));
            gpus.chain(prune.targets.clone())
                .collect::<Vec<_>>()
                .join(", ")
        };
        f.write_str(
            &self
                .prunes
                .iter()
                .map(describe)
                .collect::<Vec<_>>()
                .join(" and then for "),
        )
    }
}
