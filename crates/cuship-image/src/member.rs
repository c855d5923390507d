//! One entry of a layer, without its contents.

use std::path::PathBuf;

use cuship_package::EntryKind;
use cuship_package::format::tar::Tar;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Member {
    pub path: PathBuf,
    /// `None` for a header that stands for no file.
    pub kind: Option<EntryKind>,
    pub hard_link: Option<PathBuf>,
    pub size: u64,
    pub attributes: Attributes,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Attributes {
    pub mode: u32,
    pub user: u64,
    pub group: u64,
    pub modified: u64,
}

impl Attributes {
    pub(crate) const fn roots(mode: u32) -> Self {
        Self {
            mode,
            user: 0,
            group: 0,
            modified: 0,
        }
    }
}

impl Member {
    pub(crate) fn all_of(tar: &Tar) -> Vec<Self> {
        let describe = |entry: &cuship_package::format::tar::TarEntry| {
            let header = tar.header(entry);
            Self {
                path: entry.path.clone(),
                kind: (!entry.kind.is_pax_global_extensions()).then(|| entry.entry_kind()),
                hard_link: entry.link.clone().filter(|_| entry.kind.is_hard_link()),
                size: entry.size(),
                attributes: Attributes {
                    mode: header.mode().unwrap_or(0o755),
                    user: header.uid().unwrap_or(0),
                    group: header.gid().unwrap_or(0),
                    modified: header.mtime().unwrap_or(0),
                },
            }
        };
        tar.entries.iter().map(describe).collect()
    }
}
