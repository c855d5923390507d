//! Copying the parts of a tree that have no contents, as `cp -a` does.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use cuship_base::{At, Error, Result, unsafe_output};
use cuship_disk::Warnings;
use cuship_disk::attributes::{Attributes, Node, Transfer};
use cuship_disk::partial::Partial;
use cuship_disk::paths::parent;
use rustix::fs::{CWD, FileType, Mode};

use super::list::Inode;

/// The mode of a directory while it is being filled.
const OWNER_ONLY: u32 = 0o700;

pub(super) struct Copy<'c> {
    pub from: &'c Path,
    pub to: &'c Path,
    pub warnings: &'c Warnings,
}

impl Copy<'_> {
    /// Makes a writable directory, and refuses a link in its place, which could lead anywhere.
    pub(super) fn start_directory(&self, directory: &Inode) -> Result<(), Error> {
        let path = self.to.join(directory.name());
        // Without the final `/` of the root, which would follow a link.
        let path = path.components().as_path();
        match path.symlink_metadata() {
            Ok(existing) if existing.is_dir() => {
                fs::set_permissions(path, Permissions::from_mode(existing.mode() | OWNER_ONLY))
            }
            Ok(_) => return Err(unsafe_output("it exists and is not a directory")).at(path),
            Err(_) => DirBuilder::new().mode(OWNER_ONLY).create(path),
        }
        .at(path)
    }

    /// Comes last, since a directory may be read-only, and filling it changes its time.
    pub(super) fn finish_directory(&self, directory: &Inode) -> Result<(), Error> {
        let path = self.to.join(directory.name());
        self.copy_attributes(directory, &path).at(&path)
    }

    /// Copies a symbolic link, pipe, socket or device.
    pub(super) fn special_file(&self, inode: &Inode) -> Result<(), Error> {
        let paths = inode.paths_under(self.to);
        let first = &paths[0];
        let metadata = &inode.metadata;
        if metadata.is_symlink() {
            let source = self.from.join(inode.name());
            let points_at = fs::read_link(&source).at(&source)?;
            make_at(first, |path| std::os::unix::fs::symlink(&points_at, path))?;
        } else {
            let kind = FileType::from_raw_mode(metadata.mode());
            let mode = Mode::RUSR | Mode::WUSR;
            make_at(first, |path| {
                Ok(rustix::fs::mknodat(CWD, path, kind, mode, metadata.rdev())?)
            })?;
        }
        self.copy_attributes(inode, first).at(first)?;
        for alias in &paths[1..] {
            make_at(alias, |path| fs::hard_link(first, path))?;
        }
        Ok(())
    }

    fn copy_attributes(&self, inode: &Inode, copy: &Path) -> Result<()> {
        let source = self.from.join(inode.name());
        let attributes = Attributes::with_metadata(Node::Named(&source), inode.metadata.clone());
        for loss in attributes.apply(Node::Named(copy), Transfer::Copied)? {
            self.warnings.add(copy, loss);
        }
        Ok(())
    }
}

/// Has `create` make something under a temporary name, which then replaces `destination`.
fn make_at(destination: &Path, create: impl FnMut(&Path) -> io::Result<()>) -> Result<(), Error> {
    let ((), partial) = Partial::make(parent(destination), create).at(destination)?;
    partial.rename(destination).at(destination)
}
