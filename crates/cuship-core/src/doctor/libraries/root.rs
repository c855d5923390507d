//! The file system as the examined programs see it. Every access to a file goes through here.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cuship_disk::{Mapped, Shared};
use cuship_package::{FileSystem, Image};

/// This machine's files, or those of a container image.
pub(in crate::doctor) struct Root {
    image: Option<Arc<FileSystem>>,
    working_directory: PathBuf,
}

impl Root {
    pub(in crate::doctor) fn of_this_machine() -> Self {
        Self {
            image: None,
            working_directory: std::env::current_dir().unwrap_or_else(|_| "/".into()),
        }
    }

    pub(in crate::doctor) fn of_image(image: &Image) -> Self {
        Self {
            image: Some(
                image
                    .files
                    .clone()
                    .expect("a walk that only reads keeps the files"),
            ),
            working_directory: Path::new("/").join(&image.working_directory),
        }
    }

    pub(super) fn is_image(&self) -> bool {
        self.image.is_some()
    }

    pub(super) fn absolute(&self, path: &Path) -> PathBuf {
        self.working_directory.join(path).components().collect()
    }

    /// The path with no link or `..` in it, if it exists. Neither can lead out of an image.
    pub(super) fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let path = self.absolute(path);
        match &self.image {
            Some(files) => Some(Path::new("/").join(files.resolve(&path.to_string_lossy())?)),
            None => path.canonicalize().ok(),
        }
    }

    /// Like [`Self::resolve`], but the last name stays even if it is a link.
    pub(super) fn resolve_directory_of(&self, path: &Path) -> Option<PathBuf> {
        Some(self.resolve(path.parent()?)?.join(path.file_name()?))
    }

    /// The contents of a regular file.
    pub(in crate::doctor) fn read(&self, path: &Path) -> Option<Shared> {
        let path = self.absolute(path);
        match &self.image {
            Some(files) => files.read(&path.to_string_lossy()),
            None => Mapped::open(&path).ok().map(Shared::from),
        }
    }

    /// The names in a directory, sorted.
    pub(super) fn list(&self, directory: &Path) -> Vec<OsString> {
        let directory = self.absolute(directory);
        let mut names: Vec<OsString> = match &self.image {
            Some(files) => files
                .list(&directory.to_string_lossy())
                .into_iter()
                .map(OsString::from)
                .collect(),
            None => fs::read_dir(directory)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.file_name())
                .collect(),
        };
        names.sort();
        names
    }
}
