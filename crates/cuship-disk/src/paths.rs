//! Telling whether two paths mean the same thing.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// What all hard links to one file share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        }
    }

    /// That of the file to which `path` leads, if there is one.
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }
}

/// The directory that holds `path`, which is `.` for a bare name.
pub fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}

/// Whether the last component is a symbolic link, even if a `/` follows it.
pub fn is_link(path: &Path) -> bool {
    path.components().as_path().is_symlink()
}

/// Resolves `.` and `..` by name alone, as the installers do.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => _ = normal.pop(),
            _ => normal.push(component),
        }
    }
    normal
}

/// The absolute path, with links and `..` resolved as far as it exists.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        resolved.push(component);
        resolved = resolved
            .canonicalize()
            .unwrap_or_else(|_| normalize(&resolved));
    }
    Ok(resolved)
}

/// The one spelling of a name in a directory. A link in the last component is not followed.
pub fn entry(path: &Path) -> io::Result<PathBuf> {
    let Some(name) = path.file_name() else {
        return resolve(path);
    };
    let directory = parent(path)
        .canonicalize()
        .or_else(|_| resolve(parent(path)))?;
    Ok(directory.join(name))
}
