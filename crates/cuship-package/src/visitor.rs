//! What the caller of a walk supplies, and what it is shown.

use std::path::{Path, PathBuf};

use cuship_disk::Staged;

/// How many bytes of a member [`Visitor::wants`] gets to see: enough for a tar header.
pub(crate) const HEAD_SIZE: usize = 512;

pub(crate) fn head_of(data: &[u8]) -> &[u8] {
    &data[..data.len().min(HEAD_SIZE)]
}

/// A regular file in a package or tree.
#[derive(Debug, Clone, Default)]
pub struct Member {
    /// The path inside the package or tree; for a single file, its name. It leads through any
    /// packages on the way, as in `dist/a.whl/a/libx.so`.
    pub name: String,
    /// Its size in bytes, unpacked.
    pub size: u64,
    /// Its compressed size in a zip file.
    pub download_size: Option<u64>,
    /// Where it is on disk, unless it is in a package.
    pub path: Option<PathBuf>,
    /// Other names of the same file: hard links.
    pub aliases: Vec<String>,
    /// In a container image, the index of the layer that holds it.
    pub layer: Option<usize>,
    /// The index of the later layer that deletes or replaces it. Such a member is never visited.
    pub hidden_by: Option<usize>,
    /// Whether the output goes without it, or would in a rehearsal.
    pub is_removed: bool,
}

impl Member {
    /// Its name, and then its aliases.
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.aliases)
    }

    /// The same member, with `prefix` before each of its names.
    pub(crate) fn under(mut self, prefix: &str) -> Self {
        for name in std::iter::once(&mut self.name).chain(&mut self.aliases) {
            name.insert_str(0, prefix);
        }
        self
    }
}

/// What a [`Visitor`] wants done with a member.
#[derive(Debug)]
pub enum Change {
    /// The member stays as it is.
    None,
    /// The member gets these contents.
    Replace(Staged),
    /// The member stays. If nothing else changes, no new package is written.
    Failed,
}

/// What a rewrite adds to the configuration of a container image.
#[derive(Debug, Clone, Default)]
pub struct Stamp {
    /// A line for its history.
    pub command: String,
    /// Labels, by key.
    pub labels: Vec<(String, String)>,
}

/// Looks at members, possibly several at once.
pub trait Visitor: Sync {
    /// What a visit finds out about one member.
    type Report: Send;

    /// Whether to visit the member with this name and these first bytes.
    fn wants(&self, name: &str, head: &[u8]) -> bool;

    /// Whether to open this member, which looks like a package, and go through its members too.
    fn opens(&self, _name: &str) -> bool {
        false
    }

    /// Whether to follow the symbolic links of a tree. A walk that rewrites never does.
    fn follows_links(&self) -> bool {
        false
    }

    /// Whether to go only where a walk with a destination would, as a rehearsal of one should.
    fn rewrites(&self) -> bool {
        false
    }

    /// Looks at one member. A replacement must be staged in `scratch`.
    fn visit(&self, member: &Member, data: &[u8], scratch: &Path) -> (Self::Report, Change);

    /// Whether the output is to go without this file, link or directory. `report` is that of its
    /// visit, if it had one. A directory goes only if all in it does.
    fn removes(&self, _name: &str, _report: Option<&Self::Report>) -> bool {
        false
    }

    /// Whether to drop these contents of a file that a later layer of a container image hides.
    fn drops_hidden(&self, _name: &str, _data: &[u8]) -> bool {
        false
    }

    /// What a container image that changes is to say of that.
    fn stamp(&self) -> Stamp {
        Stamp::default()
    }

    /// Whether a package may be written. Asked once, after all its members were visited and before
    /// anything is written or copied. It is not asked for a single file or a directory.
    fn may_write(&self) -> bool {
        true
    }

    /// The new contents of the note, given the old. Asked for after all visits.
    ///
    /// For files that are replaced in place it is also asked before the first one is, so that a
    /// run that is killed leaves a note too. The last answer is the one that stays.
    fn note(&self, _old: Option<&[u8]>, _changed: bool) -> Option<Vec<u8>> {
        None
    }

    /// Announces more bytes of work.
    fn expect(&self, _bytes: u64) {}

    /// Reports bytes of work done.
    fn advance(&self, _bytes: u64) {}
}
