//! Cubins by what they were compiled from. Each file is a cubin and then its hash.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cuship_disk::ScratchDirectory;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_128;

/// A directory for each version of the format.
const FORMAT: &str = "v1";

pub(super) struct Cache {
    directory: PathBuf,
    _temporary: Option<ScratchDirectory>,
}

impl Cache {
    /// Without a `root`, the cubins last as long as this does.
    pub(super) fn at(root: Option<&Path>) -> io::Result<Self> {
        if let Some(root) = root {
            return Ok(Self {
                directory: root.join(FORMAT),
                _temporary: None,
            });
        }
        let temporary = ScratchDirectory::new()?;
        Ok(Self {
            directory: temporary.path().into(),
            _temporary: Some(temporary),
        })
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    /// A cubin with its hash. A damaged one counts as missing.
    pub(super) fn get(&self, key: &str) -> Option<(Vec<u8>, u128)> {
        let mut bytes = std::fs::read(self.directory.join(key)).ok()?;
        let digest = u128::from_le_bytes(*bytes.last_chunk()?);
        bytes.truncate(bytes.len() - size_of::<u128>());
        (xxh3_128(&bytes) == digest).then_some((bytes, digest))
    }

    pub(super) fn put(&self, key: &str, cubin: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.directory)?;
        file.write_all(cubin)?;
        file.write_all(&xxh3_128(cubin).to_le_bytes())?;
        file.persist(self.directory.join(key))?;
        Ok(())
    }
}
