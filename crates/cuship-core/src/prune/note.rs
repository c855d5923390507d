//! The record that a prune leaves in a package or tree.

use std::fmt;

use cuship_arch::{Sm, Target};
use cuship_package::NOTE_NAME;
use serde::{Deserialize, Serialize};

use super::Policy;

/// What a package or tree was pruned for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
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
}

impl Note {
    pub(crate) fn read(name: &str, text: &[u8]) -> Option<Self> {
        let directory = name.strip_suffix(NOTE_NAME)?;
        // A wheel's note lies among its metadata, and speaks for the package beside that.
        let directory = match directory.strip_suffix(".dist-info/").or(directory.strip_suffix("info/")) {
            Some(stem) => stem.rfind('/').map_or("", |slash| &stem[..=slash]),
            None => directory,
        };
        Some(Self { directory: directory.to_owned(), ..serde_json::from_slice::<Stored>(text).ok()?.note })
    }

    pub(super) fn update(old: Option<&[u8]>, policy: &Policy, changed: bool) -> Option<Vec<u8>> {
        if policy.keeps_everything() || !changed {
            return old.map(<[u8]>::to_vec);
        }
        let mut prunes = old.and_then(|text| Self::read(NOTE_NAME, text)).map(|note| note.prunes).unwrap_or_default();
        prunes.push(Prune {
            gpus: policy.gpus.named.iter().copied().collect(),
            all_gpus: policy.gpus.all,
            targets: policy.targets.iter().map(ToString::to_string).collect(),
            keep_ptx: policy.keep_ptx,
        });
        prunes.dedup();
        let mut text =
            serde_json::to_vec_pretty(&Stored { note_version: 1, note: Self { directory: String::new(), prunes } })
                .ok()?;
        text.push(b'\n');
        Some(text)
    }

    pub(crate) fn covers(&self, file: &str) -> bool {
        file.starts_with(&self.directory)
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
        self.prunes.iter().all(|prune| prune.all_gpus || prune.gpus.contains(&gpu) || prune.targets.iter().any(names))
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |prune: &Prune| {
            let gpus = prune
                .gpus
                .iter()
                .map(|&gpu| crate::coverage::describe(gpu))
                .chain(prune.all_gpus.then(|| "all GPUs".to_owned()));
            gpus.chain(prune.targets.clone()).collect::<Vec<_>>().join(", ")
        };
        f.write_str(&self.prunes.iter().map(describe).collect::<Vec<_>>().join(" and then for "))
    }
}
