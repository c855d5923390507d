//! Finding what is in a tree.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use cuship_base::{At, Error, Fault, Result, damaged};
use cuship_disk::partial;
use cuship_disk::paths::FileId;

use super::links::Link;
use crate::Limits;

/// One file of any type, under all its names in the tree.
pub(super) struct Inode {
    /// Relative to the root. Never empty.
    pub names: Vec<PathBuf>,
    pub metadata: Metadata,
}

impl Inode {
    pub(super) fn name(&self) -> &Path {
        &self.names[0]
    }

    pub(super) fn paths_under(&self, root: &Path) -> Vec<PathBuf> {
        self.names.iter().map(|name| root.join(name)).collect()
    }
}

#[derive(Default)]
pub(super) struct Listing {
    /// Each before those inside it, and so the root first.
    pub directories: Vec<Inode>,
    pub files: Vec<Inode>,
    /// Symbolic links, pipes, sockets and devices.
    pub special: Vec<Inode>,
}

impl Listing {
    /// Adds what the symbolic links lead to, each file once and under the name of its first link.
    /// Returns the names of the links that lead nowhere.
    pub(super) fn follow_links(
        &mut self,
        root: &Path,
        limits: Limits,
        errors: &mut Vec<Error>,
    ) -> Result<Vec<PathBuf>, Error> {
        let real_root = root.canonicalize().at(root)?;
        let known = self.directories.iter().chain(&self.files);
        let mut seen: HashSet<FileId> = known.map(|inode| FileId::of(&inode.metadata)).collect();
        let mut dangling = Vec::new();
        // A directory that is followed adds its own links to the end.
        let mut next = 0;
        while let Some(inode) = self.special.get(next) {
            next += 1;
            if !inode.metadata.is_symlink() {
                continue;
            }
            let link = inode.name().to_owned();
            match Link::at(&root.join(&link), &real_root) {
                Link::Dangling => dangling.push(link),
                Link::Outward => {}
                Link::Inward(target) => self.add_unseen(&link, &target, &mut seen, errors),
            }
            limits.check_members(self.files.len()).at(root)?;
        }
        self.files.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(dangling)
    }

    fn add_unseen(
        &mut self,
        link: &Path,
        target: &Path,
        seen: &mut HashSet<FileId>,
        errors: &mut Vec<Error>,
    ) {
        let mut entries = walkdir::WalkDir::new(target)
            .sort_by_file_name()
            .into_iter();
        while let Some(entry) = entries.next() {
            let (below, metadata) = match describe(entry, target) {
                Ok(Some(found)) => found,
                Ok(None) => continue,
                Err(error) => {
                    errors.push(error);
                    continue;
                }
            };
            let inode = Inode {
                names: vec![link.components().chain(below.components()).collect()],
                metadata,
            };
            let is_new = seen.insert(FileId::of(&inode.metadata));
            if inode.metadata.is_dir() {
                if !is_new {
                    entries.skip_current_dir();
                }
            } else if is_new && inode.metadata.is_file() {
                self.files.push(inode);
            } else if is_new {
                self.special.push(inode);
            }
        }
    }

    /// The links that lead to what would be part of the tree, if links were followed.
    pub(super) fn links_to_elsewhere(&self, root: &Path) -> Result<Vec<PathBuf>, Error> {
        let real_root = root.canonicalize().at(root)?;
        let mut names = Vec::new();
        for link in self
            .special
            .iter()
            .filter(|file| file.metadata.is_symlink())
        {
            if let Link::Inward(target) = Link::at(&root.join(link.name()), &real_root)
                && !target.starts_with(&real_root)
            {
                names.push(link.name().to_owned());
            }
        }
        Ok(names)
    }
}

/// Lists what can be read under `root`, and adds the rest to `errors`.
pub(super) fn list(root: &Path, limits: Limits, errors: &mut Vec<Error>) -> Result<Listing, Error> {
    let mut listing = Listing::default();
    let mut indices: HashMap<FileId, usize> = HashMap::new();
    for entry in walkdir::WalkDir::new(root).sort_by_file_name() {
        let (name, metadata) = match describe(entry, root) {
            Ok(Some(found)) => found,
            Ok(None) => continue,
            Err(error) => {
                errors.push(error);
                continue;
            }
        };
        if metadata.is_dir() {
            listing.directories.push(Inode {
                names: vec![name],
                metadata,
            });
            continue;
        }
        let inodes = if metadata.is_file() {
            &mut listing.files
        } else {
            &mut listing.special
        };
        let index = *indices.entry(FileId::of(&metadata)).or_insert(inodes.len());
        match inodes.get_mut(index) {
            Some(inode) => inode.names.push(name),
            None => inodes.push(Inode {
                names: vec![name],
                metadata,
            }),
        }
        limits.check_members(listing.files.len()).at(root)?;
    }
    Ok(listing)
}

/// The name and metadata of an entry, unless it is unfinished output.
fn describe(
    entry: Result<walkdir::DirEntry, walkdir::Error>,
    root: &Path,
) -> Result<Option<(PathBuf, Metadata)>, Error> {
    let entry = entry.map_err(|error| {
        let place = error.path().unwrap_or(root).display().to_string();
        error
            .into_io_error()
            .map_or(damaged("a loop of directories"), Fault::from)
            .at(place)
    })?;
    if partial::is_partial(entry.file_name()) && !entry.file_type().is_dir() {
        return Ok(None);
    }
    let path = entry.path();
    // The root itself may be named through a link.
    let metadata = if entry.depth() == 0 {
        path.metadata()
    } else {
        path.symlink_metadata()
    };
    let name = path.strip_prefix(root).unwrap_or(path);
    Ok(Some((name.to_owned(), metadata.at(path)?)))
}
