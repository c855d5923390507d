//! What earlier runs have learnt of layers, and what they made of them. It holds no layer, so it stays small.

use std::io;
use std::path::Path;

use cuship_disk::{BoundedDirectory, Mapped};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest as _, Sha256};

/// A directory for each version of the format. Each file is JSON in a zstd frame with a checksum.
const FORMAT: &str = "v1";

#[derive(Debug)]
pub struct LayerCache {
    directory: BoundedDirectory,
    /// Part of every key, since another build of cuship may write other bytes.
    program: u128,
}

impl LayerCache {
    pub fn open(directory: &Path, most_bytes: u64) -> io::Result<Self> {
        std::fs::create_dir_all(directory.join(FORMAT))?;
        let program = xxhash_rust::xxh3::xxh3_128(&Mapped::open(&std::env::current_exe()?)?);
        Ok(Self {
            directory: BoundedDirectory::new(directory.join(FORMAT), most_bytes),
            program,
        })
    }

    fn name(&self, key: &str) -> String {
        cuship_base::hex(&Sha256::digest(format!("{} {key}", self.program)))
    }

    /// A damaged entry counts as missing.
    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_slice(&zstd::decode_all(&self.directory.get(&self.name(key))?[..]).ok()?)
            .ok()
    }

    /// What cannot be kept is only worked out again.
    pub(crate) fn put(&self, key: &str, value: &impl Serialize) {
        let pack = || {
            let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
            compressor.include_checksum(true)?;
            self.directory.put(
                &self.name(key),
                &compressor.compress(&serde_json::to_vec(value)?)?,
            )
        };
        let _: io::Result<()> = pack();
    }
}

impl Drop for LayerCache {
    fn drop(&mut self) {
        self.directory.trim();
    }
}
