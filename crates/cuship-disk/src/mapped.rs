//! Files as byte slices.

#![allow(
    unsafe_code,
    reason = "inputs reach gigabytes, and only their headers are read"
)]

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cuship_base::lock;

/// The length and path of each mapped file that has a name, by its address.
static NAMED: Mutex<BTreeMap<usize, (usize, PathBuf)>> = Mutex::new(BTreeMap::new());

/// The contents of a file, paged in as they are read.
///
/// If another program shortens the file meanwhile, reading the lost part raises `SIGBUS`.
#[derive(Debug)]
pub struct Mapped(memmap2::Mmap);

impl Mapped {
    /// Maps the regular file at `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        OpenFile::open(path)?.map()
    }

    /// Maps a file that is open for reading.
    pub fn of(file: &File) -> io::Result<Self> {
        // SAFETY: cuship never writes to a mapped range: it replaces files by rename. If another
        // program does, `OpenFile::check_unchanged` or SIGBUS stops us before any output has its name.
        unsafe { memmap2::Mmap::map(file) }.map(Self)
    }

    fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        /// To unmap this much takes long enough to be worth a second thread.
        const LARGE: usize = 256 << 20;
        lock(&NAMED).remove(&self.address());
        if self.0.len() >= LARGE {
            let (half, advice) = (self.0.len() / 2, memmap2::UncheckedAdvice::DontNeed);
            // SAFETY: nothing borrows the mapping any more, and its pages stay in the file.
            let release = |start| unsafe { self.0.unchecked_advise_range(advice, start, half) };
            std::thread::scope(|scope| {
                let _ = std::thread::Builder::new().spawn_scoped(scope, || release(0));
                let _ = release(half);
            });
        }
    }
}

impl std::ops::Deref for Mapped {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// The file that is mapped at `address`, so that a program can name it after a `SIGBUS`.
pub fn path_mapped_at(address: usize) -> Option<PathBuf> {
    let named = lock(&NAMED);
    let (start, (length, path)) = named.range(..=address).next_back()?;
    (address - start < *length).then(|| path.clone())
}

/// A regular file, open for reading.
pub struct OpenFile<'p> {
    pub path: &'p Path,
    pub file: File,
    /// As it was when the file was opened.
    pub metadata: Metadata,
}

impl<'p> OpenFile<'p> {
    pub fn open(path: &'p Path) -> io::Result<Self> {
        // Asked first, since opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "not a regular file",
            ));
        }
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        Ok(Self {
            path,
            file,
            metadata,
        })
    }

    pub fn map(&self) -> io::Result<Mapped> {
        let mapped = Mapped::of(&self.file)?;
        lock(&NAMED).insert(mapped.address(), (mapped.len(), self.path.to_owned()));
        Ok(mapped)
    }

    pub fn check_unchanged(&self) -> io::Result<()> {
        check_unchanged(&self.metadata, &self.file.metadata()?)
    }
}

/// Fails if a file was written to or replaced in between: what was read may then be a mixture.
pub fn check_unchanged(then: &Metadata, now: &Metadata) -> io::Result<()> {
    if (now.ino(), now.len(), now.modified()?) != (then.ino(), then.len(), then.modified()?) {
        return Err(io::Error::new(
            io::ErrorKind::ResourceBusy,
            "it changed while it was being read",
        ));
    }
    Ok(())
}

/// Reads a text file, in the encoding that its byte order mark names or else as UTF-8.
pub fn read_text(path: &Path) -> io::Result<String> {
    let bytes = std::fs::read(path)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "not UTF-8 text; save it with that encoding",
        ));
    }
    Ok(text.into_owned())
}

/// A part of a mapped file or of a buffer, which it keeps alive.
#[derive(Clone)]
pub struct Shared {
    whole: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
}

impl Shared {
    pub fn slice(&self, range: Range<usize>) -> Self {
        let start = self.range.start;
        Self {
            whole: self.whole.clone(),
            range: start + range.start..start + range.end,
        }
    }
}

impl From<Mapped> for Shared {
    fn from(mapped: Mapped) -> Self {
        Self {
            range: 0..mapped.len(),
            whole: Arc::new(mapped),
        }
    }
}

impl From<Vec<u8>> for Shared {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            range: 0..bytes.len(),
            whole: Arc::new(bytes),
        }
    }
}

impl std::ops::Deref for Shared {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.whole).as_ref()[self.range.clone()]
    }
}

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
