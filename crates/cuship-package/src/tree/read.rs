//! Finding what is in a tree.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cuship_base::{At, Error, Fault, Result, damaged};
use cuship_disk::attributes::{Attributes, Node};
use cuship_disk::paths::FileId;
use cuship_disk::{Mapped, Shared, check_unchanged, partial};

use super::links::Link;
use crate::limits::Limits;
use crate::volume::{Entry, EntryKind, Form, HEAD_SIZE, NOTE_NAME, Volume};

pub struct Tree {
    /// A directory, or the one file.
    pub(super) root: PathBuf,
    pub(super) root_metadata: Metadata,
    /// Each directory comes before what is in it.
    entries: Arc<[Entry]>,
    /// Of each entry, from before anything was read.
    pub(super) metadata: Vec<Metadata>,
    /// What could not be listed.
    pub errors: Vec<Error>,
}

struct Lister {
    limits: Limits,
    found: Vec<(Entry, Metadata)>,
    files: usize,
    by_id: HashMap<FileId, usize>,
    errors: Vec<Error>,
}

impl Tree {
    /// Lists a directory, and the files elsewhere that its links lead to. Links to directories
    /// elsewhere are followed too, if `follows_directories`.
    pub fn open(root: &Path, limits: Limits, follows_directories: bool) -> Result<Self, Error> {
        let (root_metadata, real_root) = (root.metadata().at(root)?, root.canonicalize().at(root)?);
        let mut lister = Lister {
            limits,
            found: Vec::new(),
            files: 0,
            by_id: HashMap::new(),
            errors: Vec::new(),
        };
        lister.add_below(root, Path::new(""), false).at(root)?;
        // A directory that is followed adds its own links to the end.
        let (listed, mut next) = (lister.found.len(), 0);
        while let Some((link, metadata)) = lister.found.get(next) {
            if metadata.is_symlink()
                && let Link::Inward(target) = Link::at(&root.join(&link.path), &real_root)
                && !target.starts_with(&real_root)
                && let Ok(metadata) = target.metadata()
                && (metadata.is_file() || (metadata.is_dir() && follows_directories))
                && let Vacant(unseen) = lister.by_id.entry(FileId::of(&metadata))
            {
                unseen.insert(next);
                let path = link.path.clone();
                let entry = describe(path.clone(), &target, &metadata, true).at(&target)?;
                lister.found[next] = (entry, metadata);
                lister.add_below(&target, &path, true).at(root)?;
            }
            next += 1;
        }
        if lister.found.len() > listed {
            lister.found.sort_by(|(a, _), (b, _)| a.path.cmp(&b.path));
        }
        let (entries, metadata): (Vec<_>, _) = lister.found.into_iter().unzip();
        Ok(Self {
            root: root.to_owned(),
            root_metadata,
            entries: entries.into(),
            metadata,
            errors: lister.errors,
        })
    }

    /// The tree whose one entry is the file at `path`.
    pub fn of_file(path: &Path) -> Result<Self, Error> {
        let metadata = path.metadata().at(path)?;
        let entry = Entry {
            path: path.file_name().unwrap_or_default().into(),
            size: metadata.len(),
            ..Entry::default()
        };
        Ok(Self {
            root: path.to_owned(),
            root_metadata: metadata.clone(),
            entries: [entry].into(),
            metadata: vec![metadata],
            errors: Vec::new(),
        })
    }

    /// Where an entry's `path` is, if the tree lies at `root`.
    pub(super) fn locate(&self, root: &Path, path: &Path) -> PathBuf {
        if self.root_metadata.is_dir() {
            root.join(path)
        } else {
            root.to_owned()
        }
    }

    /// Where the entry with this index is on disk.
    pub fn path_of(&self, index: usize) -> PathBuf {
        self.locate(&self.root, &self.entries[index].path)
    }
}

impl Lister {
    /// Adds all below `directory`, under paths that start with `prefix`.
    fn add_below(&mut self, directory: &Path, prefix: &Path, is_elsewhere: bool) -> Result<()> {
        let mut walk = walkdir::WalkDir::new(directory)
            .min_depth(1)
            .sort_by_file_name()
            .into_iter();
        while let Some(found) = walk.next() {
            let found = match found {
                Ok(found)
                    if partial::is_partial(found.file_name()) && !found.file_type().is_dir() =>
                {
                    continue;
                }
                Ok(found) => found.into_path(),
                Err(error) => {
                    let place = error.path().unwrap_or(directory).display().to_string();
                    let fault = error
                        .into_io_error()
                        .map_or(damaged("a loop of directories"), Fault::from);
                    self.errors.push(fault.at(place));
                    continue;
                }
            };
            let path = prefix.join(found.strip_prefix(directory).unwrap_or(&found));
            let described = found.symlink_metadata().and_then(|metadata| {
                Ok((describe(path, &found, &metadata, is_elsewhere)?, metadata))
            });
            let Ok((entry, metadata)) = described
                .at(&found)
                .map_err(|error| self.errors.push(error))
            else {
                continue;
            };
            match self.by_id.entry(FileId::of(&metadata)) {
                Occupied(_) if is_elsewhere && metadata.is_dir() => walk.skip_current_dir(),
                Occupied(_) if is_elsewhere => {}
                Occupied(first) if !metadata.is_dir() => {
                    self.found[*first.get()].0.aliases.push(entry.path)
                }
                seen => {
                    seen.or_insert(self.found.len());
                    self.files += usize::from(metadata.is_file());
                    self.limits.check_members(self.files)?;
                    self.found.push((entry, metadata));
                }
            }
        }
        Ok(())
    }
}

fn describe(
    path: PathBuf,
    on_disk: &Path,
    metadata: &Metadata,
    is_elsewhere: bool,
) -> std::io::Result<Entry> {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => EntryKind::File,
        kind if kind.is_dir() => EntryKind::Directory,
        kind if kind.is_symlink() => EntryKind::Link(fs::read_link(on_disk)?),
        _ => EntryKind::Special,
    };
    Ok(Entry {
        path,
        kind,
        size: metadata.len(),
        is_elsewhere,
        ..Entry::default()
    })
}

impl Volume for Tree {
    fn entries(&self) -> &Arc<[Entry]> {
        &self.entries
    }

    fn form(&self) -> Form {
        Form {
            note: self.root_metadata.is_dir().then(|| NOTE_NAME.into()),
            ..Form::default()
        }
    }

    fn read(&self, index: usize) -> Result<Shared> {
        Ok(Mapped::open(&self.path_of(index))?.into())
    }

    fn head(&self, index: usize) -> Result<Vec<u8>> {
        let mut head = vec![0; HEAD_SIZE];
        let count = File::open(self.path_of(index))?.read(&mut head)?;
        head.truncate(count);
        Ok(head)
    }

    fn check_unchanged(&self, index: usize) -> Result<()> {
        Ok(check_unchanged(
            &self.metadata[index],
            &self.path_of(index).metadata()?,
        )?)
    }

    fn link_attributes(&self, index: usize) -> Option<String> {
        let attributes = Attributes::with_metadata(
            Node::Named(&self.path_of(index)),
            self.metadata[index].clone(),
        );
        (!self.entries[index].is_elsewhere).then(|| attributes.shared_by_links())
    }

    fn link_fault(&self, index: usize) -> Option<&'static str> {
        (!self.path_of(index).exists()).then_some("it is a link that leads nowhere")
    }
}
