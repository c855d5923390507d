//! Writing a tree in place, or as a copy like that of `cp -a`. Each file is replaced on its own, by
//! rename, and never through a symbolic link.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use cuship_base::{At, Error, Result, unsafe_output};
use cuship_disk::attributes::{Attributes, Node, Transfer};
use cuship_disk::partial::{self, Partial};
use cuship_disk::paths::parent;
use cuship_disk::{OpenFile, Staged, Warnings};
use rustix::fs::{CWD, FileType, Mode};

use super::read::Tree;
use crate::volume::{EntryKind, Volume};

/// The mode of a directory while it is being filled.
const OWNER_ONLY: u32 = 0o700;

pub struct Writer<'w> {
    pub tree: &'w Tree,
    /// Where the tree is to lie.
    pub output: &'w Path,
    pub in_place: bool,
    pub warnings: &'w Warnings,
}

impl Writer<'_> {
    /// The names that an entry has in the output.
    pub fn paths_of(&self, index: usize) -> Vec<PathBuf> {
        let paths = self.tree.entries()[index].paths();
        paths
            .map(|path| self.tree.locate(self.output, path))
            .collect()
    }

    /// Where an entry's new contents must be staged.
    pub fn scratch_for(&self, index: usize) -> PathBuf {
        parent(&self.paths_of(index)[0]).to_owned()
    }

    /// The root and the directories that `stays` accepts, each before those inside it.
    fn directories(&self, stays: impl Fn(usize) -> bool) -> Vec<(&Path, &Metadata)> {
        let entries = self
            .tree
            .entries()
            .iter()
            .zip(&self.tree.metadata)
            .enumerate();
        let inside = entries
            .filter(|(index, (entry, _))| entry.kind == EntryKind::Directory && stays(*index));
        let root =
            Some((Path::new(""), &self.tree.root_metadata)).filter(|(_, root)| root.is_dir());
        root.into_iter()
            .chain(inside.map(|(_, (entry, metadata))| (entry.path.as_path(), metadata)))
            .collect()
    }

    /// Gets the directories ready to be written to. A link in the place of one could lead anywhere.
    pub fn begin(&self, stays: impl Fn(usize) -> bool) -> Result<(), Error> {
        if !self.tree.root_metadata.is_dir() {
            partial::sweep(parent(self.output));
        }
        for (directory, _) in self.directories(|index| self.in_place || stays(index)) {
            let path = self.output.join(directory);
            // Without the final `/` of the root, which would follow a link.
            let path = path.components().as_path();
            match path.symlink_metadata() {
                _ if self.in_place => partial::sweep(path),
                Ok(existing) if existing.is_dir() => {
                    fs::set_permissions(path, Permissions::from_mode(existing.mode() | OWNER_ONLY))
                        .at(path)?;
                    partial::sweep(path);
                }
                Ok(_) => return Err(unsafe_output("it exists and is not a directory")).at(path),
                Err(_) => DirBuilder::new().mode(OWNER_ONLY).create(path).at(path)?,
            }
        }
        Ok(())
    }

    /// Gives a file new contents.
    pub fn replace(&self, index: usize, staged: Staged) -> Result<()> {
        let (source, paths) = (self.tree.path_of(index), self.paths_of(index));
        self.tree.check_unchanged(index)?;
        let attributes = Attributes::with_metadata(
            Node::Open(&File::open(&source)?),
            self.tree.metadata[index].clone(),
        );
        let link = fs::read_link(&paths[0]).ok().filter(|_| self.in_place);
        let transfer = if self.in_place {
            Transfer::InPlace
        } else {
            Transfer::Rewritten
        };
        staged.persist(&paths, &attributes, transfer, self.warnings)?;
        if let Some(target) = link {
            let message = format!(
                "this link became a file of its own; {} lies in another directory and is unchanged",
                target.display()
            );
            self.warnings.add(&paths[0], message);
        }
        Ok(())
    }

    /// Adds a file, by its path from the tree's top or from beside a single file.
    pub fn add(&self, path: &Path, contents: &[u8]) -> Result<()> {
        let path = if self.tree.root_metadata.is_dir() {
            self.output
        } else {
            parent(self.output)
        }
        .join(path);
        let staged = Staged::new_in(parent(&path))?.holding(contents)?;
        staged
            .file()
            .set_permissions(Permissions::from_mode(crate::volume::mode_for(contents)))?;
        Ok(staged.rename_to(&path)?)
    }

    /// Makes each name of a file a hard link to another file of the output.
    pub fn link(&self, index: usize, original: usize) -> Result<()> {
        self.tree.check_unchanged(index)?;
        let target = &self.paths_of(original)[0];
        Ok(self
            .paths_of(index)
            .iter()
            .try_for_each(|name| make_at(name, |path| fs::hard_link(target, path)))?)
    }

    /// Leaves anything but a directory as it is, which for a copy means copying it.
    pub fn keep(&self, index: usize) -> Result<()> {
        if self.in_place {
            return Ok(());
        }
        let (entry, source, paths) = (
            &self.tree.entries()[index],
            self.tree.path_of(index),
            self.paths_of(index),
        );
        if entry.kind == EntryKind::File && !entry.is_elsewhere {
            let file = OpenFile::open(&source)?;
            let copy = Staged::copy_of(&file, parent(&paths[0]))?;
            file.check_unchanged()?;
            let attributes = Attributes::with_metadata(
                Node::Open(&file.file),
                self.tree.metadata[index].clone(),
            );
            return Ok(copy.persist(&paths, &attributes, Transfer::Copied, self.warnings)?);
        }
        let metadata = source.symlink_metadata()?;
        if metadata.is_symlink() {
            let target = fs::read_link(&source)?;
            make_at(&paths[0], |path| std::os::unix::fs::symlink(&target, path))?;
        } else {
            let (kind, mode) = (
                FileType::from_raw_mode(metadata.mode()),
                Mode::RUSR | Mode::WUSR,
            );
            make_at(&paths[0], |path| {
                Ok(rustix::fs::mknodat(CWD, path, kind, mode, metadata.rdev())?)
            })?;
        }
        self.copy_attributes(&source, metadata, &paths[0])?;
        Ok(paths[1..]
            .iter()
            .try_for_each(|alias| make_at(alias, |path| fs::hard_link(&paths[0], path)))?)
    }

    /// A copy has the entry only if an earlier run put it there. A directory must be empty by now.
    pub fn remove(&self, index: usize) -> Result<()> {
        let is_directory = self.tree.entries()[index].kind == EntryKind::Directory;
        for path in self.paths_of(index) {
            // In a copy, what leads to it is a removed directory, which `begin` has not vouched for.
            let mut above = path
                .ancestors()
                .skip(1)
                .take_while(|directory| *directory != self.output);
            if !self.in_place && above.any(Path::is_symlink) {
                continue;
            }
            match if is_directory {
                fs::remove_dir(&path)
            } else {
                fs::remove_file(&path)
            } {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// Gives a copy's directories their attributes. That comes last, since a directory may be read-only,
    /// and filling it changes its time.
    pub fn finish(&self, stays: impl Fn(usize) -> bool) -> Vec<Error> {
        let directories = self
            .directories(stays)
            .into_iter()
            .rev()
            .filter(|_| !self.in_place);
        let finish = |(directory, metadata): (&Path, &Metadata)| {
            let path = self.output.join(directory);
            self.copy_attributes(&self.tree.root.join(directory), metadata.clone(), &path)
                .at(&path)
                .err()
        };
        directories.filter_map(finish).collect()
    }

    fn copy_attributes(&self, source: &Path, metadata: Metadata, copy: &Path) -> io::Result<()> {
        let attributes = Attributes::with_metadata(Node::Named(source), metadata);
        for loss in attributes.apply(Node::Named(copy), Transfer::Copied)? {
            self.warnings.add(copy, loss);
        }
        Ok(())
    }
}

/// Has `create` make something under a temporary name, which then replaces `destination`.
fn make_at(destination: &Path, create: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    Partial::make(parent(destination), create)?
        .1
        .rename(destination)
}
