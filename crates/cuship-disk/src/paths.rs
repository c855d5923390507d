//! Telling whether two paths mean the same thing, and whether one may be written.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use cuship_base::{Result, unsafe_output};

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

pub fn refuse_standard_output(output: &Path) -> Result<()> {
    if output == Path::new("-") {
        return Err(unsafe_output(
            "the output is verified before it is named, so it cannot go to standard output",
        ));
    }
    Ok(())
}

/// Checks that a file may be renamed to `output`: there is nothing, or a regular file.
pub fn check_replaceable(output: &Path) -> Result<()> {
    if output.exists() && !output.is_file() {
        return Err(unsafe_output("the output exists and is not a regular file"));
    }
    refuse_link(output)
}

/// To replace a link would lose it, and to follow it would change a file that was not named.
pub fn refuse_link(output: &Path) -> Result<()> {
    if is_link(output) {
        return Err(unsafe_output(
            "the output is a symbolic link; remove it, or name what it leads to",
        ));
    }
    Ok(())
}

pub fn check_directory_exists(output: &Path) -> Result<()> {
    let directory = parent(output);
    if !directory.is_dir() {
        let directory = directory.display();
        return Err(unsafe_output(format!(
            "the directory {directory} does not exist"
        )));
    }
    Ok(())
}
