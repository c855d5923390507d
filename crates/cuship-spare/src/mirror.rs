//! Making a library in the cache look as if it lay where its stub does.
//!
//! A library finds its parts by `$ORIGIN` or by its own path, as in `$ORIGIN/../../nvidia/lib`. So it is
//! loaded from a copy of the directories that lead to its stub, in which all else is a link to the original.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use crate::ticket::Contents;

const PREFIX: &str = "cuship-mirror-";
/// A directory as full as this is a place like `/tmp`, and no part of an environment.
const MOST_LINKS: usize = 10_000;
const KEY_DIGITS: usize = 16;

/// Returns the place for the library, at which there may be one from before. `purpose` tells mirrors apart.
pub(crate) fn make(within: &Path, stub: &Path, purpose: &str) -> io::Result<PathBuf> {
    let directory = cuship_disk::paths::parent(stub).canonicalize()?;
    // Another restored library may have opened the stub through its own mirror.
    let names: Vec<_> = directory.iter().skip(1).chain(stub.file_name()).collect();
    let outer = names
        .iter()
        .rposition(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()));
    let names = &names[outer.map_or(0, |outer| outer + 1)..];

    let key = Contents::of(format!("{names:?}{purpose}").as_bytes()).sha256;
    let (mut real, mut mirrored) = (
        PathBuf::from("/"),
        within.join(format!("{PREFIX}{}", &key[..KEY_DIGITS])),
    );
    for name in names {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&mirrored)?;
        let others = fs::read_dir(&real)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_name() != *name);
        for entry in others.take(MOST_LINKS) {
            unless_present(symlink(entry.path(), mirrored.join(entry.file_name())))?;
        }
        real.push(name);
        mirrored.push(name);
    }
    Ok(mirrored)
}

pub(crate) fn unless_present(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|error| {
        if error.kind() == io::ErrorKind::AlreadyExists {
            Ok(())
        } else {
            Err(error)
        }
    })
}
