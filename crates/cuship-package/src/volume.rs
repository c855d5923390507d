//! What trees, packages and container images have in common.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cuship_base::Result;
use cuship_disk::Shared;

/// The name of the file that records what a package or tree was pruned for.
pub const NOTE_NAME: &str = "cuship-pruned.json";

/// How many bytes tell what a file is: enough for a tar header.
pub(crate) const HEAD_SIZE: usize = 512;

pub(crate) fn head_of(data: &[u8]) -> &[u8] {
    &data[..data.len().min(HEAD_SIZE)]
}

/// A file, link or directory.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Entry {
    /// Inside its volume. Never empty.
    pub path: PathBuf,
    pub kind: EntryKind,
    /// In bytes, unpacked.
    pub size: u64,
    /// Its compressed size in a zip file, or its share of a layer.
    pub download_size: Option<u64>,
    /// Its other names: hard links.
    pub aliases: Vec<PathBuf>,
    /// In a container image, the index of the layer that holds it.
    pub layer: Option<usize>,
    /// The index of the later layer that deletes or replaces it.
    pub hidden_by: Option<usize>,
    /// Whether a link leads to it from a tree, in which it does not lie. It is never written.
    pub is_elsewhere: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum EntryKind {
    #[default]
    File,
    Directory,
    /// A symbolic link, with what it says.
    Link(PathBuf),
    /// A pipe, a socket or a device.
    Special,
}

impl Entry {
    /// Its path, and then its aliases.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        std::iter::once(&self.path)
            .chain(&self.aliases)
            .map(PathBuf::as_path)
    }
}

/// What may be done to a volume.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Form {
    /// Where its note belongs, if its format has a place for one.
    pub note: Option<PathBuf>,
    /// Whether it is some program's data that happens to be an archive, as a checkpoint is.
    pub is_data: bool,
    /// The entry that signs all others.
    pub signature: Option<usize>,
}

/// A list of entries, whose contents are read on demand.
pub trait Volume: Sync {
    fn entries(&self) -> &Arc<[Entry]>;

    fn form(&self) -> Form;

    /// The contents of the file with this index.
    fn read(&self, index: usize) -> Result<Shared>;

    /// Enough of their start to tell what the file is.
    fn head(&self, index: usize) -> Result<Vec<u8>> {
        Ok(head_of(&self.read(index)?).to_vec())
    }

    /// As [`Self::read`], for a small file that every run reads.
    fn read_text(&self, index: usize) -> Result<Shared> {
        self.read(index)
    }

    /// What was noted of a file under this topic, in this run or an earlier one. Only a layer has a memory, since it never changes.
    fn recall(&self, _index: usize, _topic: &str) -> Option<String> {
        None
    }

    fn memorize(&self, _index: usize, _topic: &str, _text: &dyn Fn() -> Option<String>) {}

    /// Fails if the file is no longer the one that was listed.
    fn check_unchanged(&self, _index: usize) -> Result<()> {
        Ok(())
    }

    /// All but the contents that a file would share with a hard link to it. `None` if it can have none.
    fn link_attributes(&self, index: usize) -> Option<String>;

    /// Why a link should lead to a file and does not.
    fn link_fault(&self, _index: usize) -> Option<&'static str> {
        None
    }
}

/// What becomes of one entry, under all its names.
pub enum Edit {
    Replace(Shared),
    /// In an image: the contents with this hash, which an earlier run has made, and which need not be made again.
    Known(u128),
    /// It becomes a hard link to the entry with this index.
    Link(usize),
    Remove,
}

/// How a package or an image is to differ from what it is.
#[derive(Default)]
pub struct Changes {
    /// By the index of the entry.
    pub edits: BTreeMap<usize, Edit>,
    pub added: BTreeMap<PathBuf, Shared>,
    /// Directories of a wheel, each with its new name.
    pub renamed: Vec<(PathBuf, PathBuf)>,
}

impl Changes {
    /// Gives the file at `path` these contents, whether or not `entries` has one.
    pub fn put(&mut self, entries: &[Entry], path: &Path, contents: Vec<u8>) {
        match find(entries, path) {
            Some(index) => _ = self.edits.insert(index, Edit::Replace(contents.into())),
            None => _ = self.added.insert(path.to_owned(), contents.into()),
        }
    }

    /// What a path is called afterwards, if that differs.
    pub(crate) fn new_name(&self, path: &Path) -> Option<PathBuf> {
        let mut renamed = self.renamed.iter();
        renamed.find_map(|(old, new)| Some(new.join(path.strip_prefix(old).ok()?)))
    }
}

/// The mode of a file that is added to a volume.
pub fn mode_for(contents: &[u8]) -> u32 {
    let is_program = contents.starts_with(b"\x7fELF") || contents.starts_with(b"#!");
    if is_program { 0o755 } else { 0o644 }
}

/// The index of the file at `path`.
pub(crate) fn find(entries: &[Entry], path: &Path) -> Option<usize> {
    entries.iter().position(|entry| {
        entry.kind == EntryKind::File && entry.hidden_by.is_none() && entry.path == path
    })
}

/// The contents of the file at `path`, if there is one.
pub(crate) fn read_path(volume: &dyn Volume, path: impl AsRef<Path>) -> Result<Option<Shared>> {
    find(volume.entries(), path.as_ref())
        .map(|index| volume.read(index))
        .transpose()
}
