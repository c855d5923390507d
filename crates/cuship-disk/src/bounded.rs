//! A directory of files that can be made again, which runs side by side may share.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::{Staged, partial};

/// Each file appears whole or not at all, and its name is a hash.
#[derive(Debug)]
pub struct BoundedDirectory {
    path: PathBuf,
    most_bytes: u64,
}

impl BoundedDirectory {
    pub fn new(path: PathBuf, most_bytes: u64) -> Self {
        Self { path, most_bytes }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reading a file counts as a use.
    pub fn get(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.path.join(name);
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        fs::read(path).ok()
    }

    pub fn put(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.path)?;
        Staged::ordinary_in(&self.path)?
            .holding(contents)?
            .rename_to(&self.path.join(name))
    }

    /// Removes the files that were used longest ago, until the rest fit.
    pub fn trim(&self) {
        const SHORTEST_HASH: usize = 32;
        partial::sweep(&self.path);
        let describe = |entry: fs::DirEntry| {
            let (name, metadata) = (
                entry.file_name().into_string().ok()?,
                entry.metadata().ok()?,
            );
            let is_ours =
                name.len() >= SHORTEST_HASH && name.bytes().all(|byte| byte.is_ascii_hexdigit());
            is_ours.then_some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut files: Vec<_> = self
            .path
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(describe)
            .collect();
        files.sort();
        let mut total = 0;
        for (_, size, path) in files.into_iter().rev() {
            total += size;
            if total > self.most_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }
}
