//! Linked cubins on disk. Any fault here is only a miss.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cuship_arch::Version;

use crate::{Digest, Error, ErrorKind, digest};

/// The magic number, and the version of the format.
const SIGNATURE: &[u8; 12] = b"CUSHIPJC\x01\0\0\0";
// Offsets of the further fields of an entry's header.
const LINKER_MAJOR: usize = 12;
const LINKER_MINOR: usize = 14;
const CHECKSUM: usize = 16;
const HEADER_SIZE: usize = 48;

/// A key is a digest in hexadecimal.
const KEY_LENGTH: usize = 2 * size_of::<Digest>();
const ENTRY: &str = "entry";

/// A directory of linked kernels, which threads, processes and machines may share.
#[derive(Debug, Clone)]
pub struct Cache {
    directory: PathBuf,
    max_size: u64,
}

/// The file of one kernel that was linked for one kind of GPU.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CacheEntry {
    /// Named by a hash of all that went into the link.
    pub path: PathBuf,
    /// The bytes of the file, which count towards [`Cache::max_size`].
    pub size: u64,
    /// The file's modification time, which each hit renews if the cache is writable.
    pub last_used: SystemTime,
}

/// A cubin, and the version of the nvJitLink that made it.
#[derive(Clone)]
pub(crate) struct Linked {
    pub linker: Version,
    pub cubin: Vec<u8>,
}

/// The right to link one key.
pub(crate) struct Claim(
    #[expect(dead_code, reason = "closing the file unlocks it")] File,
    PathBuf,
);

impl Drop for Claim {
    fn drop(&mut self) {
        // Whoever still waits on the old file finds the entry when their turn comes.
        let _ = fs::remove_file(&self.1);
    }
}

impl Cache {
    /// A cache of up to 1 GiB. The directory is made when it is first written to.
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self {
            directory: directory.into(),
            max_size: 1 << 30,
        }
    }

    /// The cache in `CUSHIP_JIT_CACHE`, or else in the user's cache directory. `None` if that
    /// variable is empty, or there is no home. `CUSHIP_JIT_CACHE_SIZE` gives its bound in bytes.
    pub fn from_environment() -> Option<Self> {
        let set = |name| {
            std::env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let directory = match std::env::var_os("CUSHIP_JIT_CACHE") {
            Some(_) => set("CUSHIP_JIT_CACHE")?,
            None => set("XDG_CACHE_HOME")
                .or(set("HOME").map(|home| home.join(".cache")))?
                .join("cuship/jit"),
        };
        let cache = Self::at(directory);
        let max_size = std::env::var("CUSHIP_JIT_CACHE_SIZE")
            .ok()
            .and_then(|size| size.trim().parse().ok())
            .unwrap_or(cache.max_size);
        Some(cache.with_max_size(max_size))
    }

    /// Past this many bytes, the entries that were used longest ago are removed.
    #[must_use]
    pub fn with_max_size(self, max_size: u64) -> Self {
        Self { max_size, ..self }
    }

    /// Where the entries are kept. It may not exist yet.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The bound in bytes; see [`Self::with_max_size`].
    pub fn max_size(&self) -> u64 {
        self.max_size
    }

    /// The most recently used first.
    pub fn entries(&self) -> Vec<CacheEntry> {
        let mut entries = self.files(&[ENTRY]);
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_used));
        entries
    }

    /// Removes every entry, and nothing else.
    pub fn clear(&self) -> Result<(), Error> {
        for entry in self.entries() {
            fs::remove_file(entry.path).map_err(|error| self.unwritable(&error))?;
        }
        Ok(())
    }

    pub(crate) fn unwritable(&self, error: &io::Error) -> Error {
        ErrorKind::Cache.because(format!(
            "cannot write to {}: {error}",
            self.directory.display()
        ))
    }

    /// The files that have a key for a name, since the directory may hold others.
    fn files(&self, extensions: &[&str]) -> Vec<CacheEntry> {
        let entry = |found: fs::DirEntry| {
            let name = found.file_name().into_string().ok()?;
            let (key, extension) = (name.split_once('.')?.0, name.rsplit_once('.')?.1);
            let is_ours = key.len() == KEY_LENGTH
                && key.bytes().all(|byte| byte.is_ascii_hexdigit())
                && extensions.contains(&extension);
            let metadata = found.metadata().ok()?;
            if !is_ours || !metadata.is_file() {
                return None;
            }
            Some(CacheEntry {
                path: found.path(),
                size: metadata.len(),
                last_used: metadata.modified().ok()?,
            })
        };
        match fs::read_dir(&self.directory) {
            Ok(listing) => listing.flatten().filter_map(entry).collect(),
            Err(_) => Vec::new(),
        }
    }

    fn path(&self, key: &Digest, extension: &str) -> PathBuf {
        let name: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
        self.directory.join(name).with_extension(extension)
    }

    pub(crate) fn read(&self, key: &Digest) -> Option<Linked> {
        let path = self.path(key, ENTRY);
        let mut bytes = fs::read(&path).ok()?;
        if bytes.len() <= HEADER_SIZE || !bytes.starts_with(SIGNATURE) {
            return None;
        }
        let cubin = bytes.split_off(HEADER_SIZE);
        let (header, checksum) = bytes.split_at(CHECKSUM);
        if checksum != digest([key, header, &cubin]) {
            return None;
        }
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        let number = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
        Some(Linked {
            linker: Version(number(LINKER_MAJOR), number(LINKER_MINOR)),
            cubin,
        })
    }

    /// Waits while another thread or process links this key. `None` if the cache is not writable,
    /// or if the other seems to hang.
    pub(crate) fn claim(&self, key: &Digest) -> Option<Claim> {
        const PAUSE: Duration = Duration::from_millis(5);
        const PATIENCE: Duration = Duration::from_secs(120);
        fs::create_dir_all(&self.directory).ok()?;
        let path = self.path(key, "lock");
        let file = File::options().create(true).append(true).open(&path).ok()?;
        for _ in 0..PATIENCE.as_millis() / PAUSE.as_millis() {
            match file.try_lock() {
                Ok(()) => return Some(Claim(file, path)),
                Err(fs::TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
                Err(_) => break,
            }
        }
        None
    }

    pub(crate) fn write(&self, key: &Digest, Linked { linker, cubin }: &Linked) -> io::Result<()> {
        let header = [
            &SIGNATURE[..],
            &linker.0.to_le_bytes(),
            &linker.1.to_le_bytes(),
        ]
        .concat();
        let prefix = self.path(key, "x");
        let mut builder = tempfile::Builder::new();
        // A cache that root filled in an image must be readable by its users.
        builder
            .prefix(prefix.file_name().unwrap_or_default())
            .suffix(".partial")
            .permissions(fs::Permissions::from_mode(0o644));
        let mut file = builder.tempfile_in(&self.directory)?;
        file.write_all(&[&header, &digest([key, &header[..], cubin])[..], cubin].concat())?;
        file.persist(self.path(key, ENTRY))?;
        Ok(())
    }

    /// Removes what is over the bound, and what killed processes left long ago.
    pub(crate) fn trim(&self) {
        const ABANDONED: Duration = Duration::from_secs(3600);
        let mut total = 0;
        for entry in self.entries() {
            total += entry.size;
            if total > self.max_size {
                let _ = fs::remove_file(entry.path);
            }
        }
        for file in self.files(&["lock", "partial"]) {
            if file.last_used.elapsed().is_ok_and(|age| age > ABANDONED) {
                let _ = fs::remove_file(file.path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn linked() -> Linked {
        Linked {
            linker: Version(12, 8),
            cubin: vec![7; 100],
        }
    }

    /// pytorch/pytorch#186346
    #[test]
    fn any_damage_is_a_miss() {
        let directory = tempfile::tempdir().unwrap();
        let (cache, key) = (Cache::at(directory.path()), [1; 32]);
        cache.write(&key, &linked()).unwrap();
        assert_eq!(
            cache.read(&key).map(|found| (found.linker, found.cubin)),
            Some((Version(12, 8), vec![7; 100]))
        );
        let whole = fs::read(cache.path(&key, ENTRY)).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&whole[..at], &flipped] {
                fs::write(cache.path(&key, ENTRY), damaged).unwrap();
                assert!(cache.read(&key).is_none());
            }
        }
        fs::write(cache.path(&[2; 32], ENTRY), whole).unwrap();
        assert!(cache.read(&[2; 32]).is_none());
    }

    #[test]
    fn trimming_keeps_the_recently_used_and_foreign_files() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache::at(directory.path()).with_max_size(300);
        fs::write(directory.path().join("notes.entry"), [0; 1000]).unwrap();
        for number in 1..=3 {
            cache.write(&[number; 32], &linked()).unwrap();
            File::open(cache.path(&[number; 32], ENTRY))
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(number.into()))
                .unwrap();
        }
        cache.read(&[1; 32]).unwrap();
        cache.trim();
        assert_eq!(
            [1, 2, 3].map(|number| cache.read(&[number; 32]).is_some()),
            [true, false, true]
        );
        cache.clear().unwrap();
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_claim_does_not_hold_up_other_keys() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache::at(directory.path());
        let first = cache.claim(&[1; 32]).unwrap();
        assert!(cache.claim(&[2; 32]).is_some());
        assert!(File::open(&first.1).unwrap().try_lock().is_err());
    }
}
