//! Cubins by what they were compiled from. Each file is a cubin and then its hash.

use std::io;
use std::path::Path;

use cuship_disk::{BoundedDirectory, ScratchDirectory};
use xxhash_rust::xxh3::xxh3_128;

/// A directory for each version of the format.
const FORMAT: &str = "v1";

pub(super) struct Cache {
    files: BoundedDirectory,
    _temporary: Option<ScratchDirectory>,
}

impl Cache {
    /// Without a `root`, the cubins last as long as this does.
    pub(super) fn at(root: Option<&Path>, most_bytes: u64) -> io::Result<Self> {
        let (directory, temporary) = match root {
            Some(root) => (root.join(FORMAT), None),
            None => {
                let temporary = ScratchDirectory::new()?;
                (temporary.path().into(), Some(temporary))
            }
        };
        Ok(Self {
            files: BoundedDirectory::new(directory, most_bytes),
            _temporary: temporary,
        })
    }

    pub(super) fn directory(&self) -> &Path {
        self.files.path()
    }

    /// A cubin with its hash. A damaged one counts as missing.
    pub(super) fn get(&self, key: &str) -> Option<(Vec<u8>, u128)> {
        let mut bytes = self.files.get(key)?;
        let digest = u128::from_le_bytes(*bytes.last_chunk()?);
        bytes.truncate(bytes.len() - size_of::<u128>());
        (xxh3_128(&bytes) == digest).then_some((bytes, digest))
    }

    pub(super) fn put(&self, key: &str, cubin: &[u8]) -> io::Result<()> {
        self.files
            .put(key, &[cubin, &xxh3_128(cubin).to_le_bytes()].concat())
    }
}

impl Drop for Cache {
    /// A run needs all its cubins until it ends, whatever the bound.
    fn drop(&mut self) {
        self.files.trim();
    }
}
