//! The record that a prune leaves in a package or tree.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use cuship_arch::{Code, Kind, Sm, Target, select};
use cuship_binary::Cpu;
use cuship_disk::Mapped;
use cuship_package::{NOTE_NAME, Stamp};
use serde::{Deserialize, Serialize};

use super::Policy;
use crate::coverage::known_gpus;
use crate::inventory::File;

/// What a package or tree was pruned for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// The directory that it speaks for, inside the input.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub directory: String,
    /// Oldest first.
    prunes: Vec<Prune>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Prune {
    gpus: Vec<Sm>,
    all_gpus: bool,
    /// Such as `sm_90a` and `compute_90`.
    targets: Vec<String>,
    keep_ptx: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    note_version: u32,
    #[serde(flatten)]
    note: Note,
    /// The libraries that were replaced with stubs.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    stubs: BTreeSet<String>,
}

impl Note {
    pub(crate) fn read(name: &str, text: &[u8]) -> Option<Self> {
        let directory = name.strip_suffix(NOTE_NAME)?;
        // A package's note lies among its metadata, and speaks for what is installed beside that.
        let directory = match directory.strip_suffix(".dist-info/") {
            Some(stem) => stem.rfind('/').map_or("", |slash| &stem[..=slash]),
            None => directory
                .rsplit_once("share/cuship/")
                .map_or(directory, |(prefix, _)| prefix),
        };
        let prunes = serde_json::from_slice::<Stored>(text).ok()?.note.prunes;
        (!prunes.is_empty()).then(|| Self {
            directory: directory.to_owned(),
            prunes,
        })
    }

    /// The notes in the directories that hold `path`.
    pub(super) fn above(path: &Path) -> Vec<Self> {
        let path = std::path::absolute(path).unwrap_or_default();
        let read = |directory: &Path| {
            Self::read(NOTE_NAME, &Mapped::open(&directory.join(NOTE_NAME)).ok()?)
        };
        path.ancestors().skip(1).filter_map(read).collect()
    }

    pub(super) fn update(
        old: Option<&[u8]>,
        policy: &Policy,
        stubs: &BTreeSet<String>,
        changed: bool,
    ) -> Option<Vec<u8>> {
        if (policy.keeps_everything() && stubs.is_empty()) || !changed {
            return old.map(<[u8]>::to_vec);
        }
        let stored = old.and_then(|text| serde_json::from_slice::<Stored>(text).ok());
        let (mut prunes, old_stubs) = stored
            .map(|stored| (stored.note.prunes, stored.stubs))
            .unwrap_or_default();
        if !policy.keeps_everything() {
            prunes.push(Prune {
                gpus: policy.gpus.named.iter().copied().collect(),
                all_gpus: policy.gpus.all,
                targets: policy.targets.iter().map(ToString::to_string).collect(),
                keep_ptx: policy.keep_ptx,
            });
        }
        prunes.dedup();
        let mut text = serde_json::to_vec_pretty(&Stored {
            note_version: 1,
            note: Self {
                directory: String::new(),
                prunes,
            },
            stubs: &old_stubs | stubs,
        })
        .ok()?;
        text.push(b'\n');
        Some(text)
    }

    /// Whether a prune left this file without `gpu`. It may have been reinstalled since, or never been pruned.
    pub(crate) fn explains_lack_of(&self, gpu: Sm, file: &File) -> bool {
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
    pub(crate) fn kept(&self, gpu: Sm) -> bool {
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

/// What a container image is to say of a prune.
pub(super) fn stamp(policy: &Policy) -> Stamp {
    let mut gpus: Vec<String> = policy.gpus.named.iter().map(ToString::to_string).collect();
    gpus.extend(policy.gpus.all.then(|| "all".to_owned()));
    let targets: Vec<String> = policy.targets.iter().map(ToString::to_string).collect();
    let mut stamp = Stamp::default();
    stamp.command = if policy.compression.every_image {
        "cuship recompress"
    } else {
        "cuship prune"
    }
    .into();
    if let Some(settings) = policy
        .precompile
        .as_ref()
        .filter(|_| policy.keeps_everything())
    {
        let gpus: Vec<String> = settings.gpus.iter().map(ToString::to_string).collect();
        stamp.command = format!("cuship precompile --gpu {}", gpus.join(","));
    }
    for (flag, list) in [("--gpu", gpus), ("--arch", targets)]
        .into_iter()
        .filter(|(_, list)| !list.is_empty())
    {
        stamp.command += &format!(" {flag} {}", list.join(","));
        stamp.labels = vec![("cuship.gpus".into(), list.join(","))];
    }
    let flags = [
        (policy.keep_ptx, " --keep-ptx"),
        (
            policy.precompile.is_some() && !policy.keeps_everything(),
            " --precompile",
        ),
        (policy.strip, " --strip"),
        (policy.drop_files, " --drop-files"),
        (policy.usage.is_some(), " --usage"),
    ];
    stamp
        .command
        .extend(flags.iter().filter(|flag| flag.0).map(|flag| flag.1));
    if let Some(codec) = policy.compression.codec {
        stamp.command += &format!(" --compress {codec}");
    }
    stamp
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |prune: &Prune| {
            let gpus = prune
                .gpus
                .iter()
                .map(|&gpu| crate::coverage::describe(gpu))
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
