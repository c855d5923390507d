//! Output that gets its name only when it is whole.
//!
//! Where the file system allows, a staged file has no name at all (`O_TMPFILE`), so that nothing
//! is left of it however the program ends. Once whole, it is linked to a temporary name and renamed.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cuship_base::Result;
use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;

use crate::attributes::{Attributes, Node, Transfer};
use crate::mapped::{Mapped, OpenFile};
use crate::partial::Partial;
use crate::paths::{FileId, parent};
use crate::warnings::Warnings;

/// The mode of a file that will take on the permissions of another.
const PRIVATE: u32 = 0o600;
/// The mode of any new file, before the umask.
const ORDINARY: u32 = 0o666;
/// The unit of `st_blocks`.
const BLOCK_SIZE: u64 = 512;
const SPOOL_BUFFER_SIZE: usize = 1 << 20;
/// A nameless file can be linked only by way of this directory.
const DESCRIPTORS: &str = "/proc/self/fd";

static CAN_LINK_NAMELESS: LazyLock<bool> = LazyLock::new(|| Path::new(DESCRIPTORS).is_dir());

/// A temporary file that is removed unless it is persisted.
///
/// It is locked while it lives, which lets a later run tell it from one that a kill left behind.
#[derive(Debug)]
pub struct Staged {
    /// Only where a file cannot be nameless.
    name: Option<Partial>,
    file: File,
}

impl Staged {
    /// Makes an empty one in `directory`, which must be on the file system of its final place.
    pub fn new_in(directory: &Path) -> io::Result<Self> {
        Self::with_mode(directory, PRIVATE)
    }

    fn with_mode(directory: &Path, mode: u32) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).mode(mode);
        let mut nameless = options.clone();
        nameless.custom_flags(OFlags::TMPFILE.bits() as i32);
        let (file, name) = if *CAN_LINK_NAMELESS && let Ok(file) = nameless.open(directory) {
            (file, None)
        } else {
            options.create_new(true);
            let (file, name) = Partial::make(directory, |path| options.open(path))?;
            (file, Some(name))
        };
        // Some network file systems cannot lock; there, nothing is taken for abandoned either.
        let _ = file.try_lock();
        Ok(Self { name, file })
    }

    /// Copies up to `limit` bytes of a stream into a nameless file in `scratch`.
    pub fn spool(stream: impl Read, limit: u64, scratch: &Path) -> io::Result<Mapped> {
        let staged = Self::new_in(scratch)?;
        let mut reader = BufReader::with_capacity(SPOOL_BUFFER_SIZE, stream.take(limit));
        io::copy(&mut reader, &mut staged.file())?;
        staged.map()
    }

    /// The file, open for reading and writing.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// What has been written so far.
    pub fn map(&self) -> io::Result<Mapped> {
        Mapped::of(&self.file)
    }

    /// Gives `destination` these contents at once. A file that was there passes on its owner,
    /// permissions and extended attributes.
    pub fn write(destination: &Path, contents: &[u8]) -> io::Result<()> {
        match destination.metadata() {
            Ok(existing) if existing.is_file() => {
                replace(destination, contents, &Warnings::default())
            }
            Ok(_) => Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "the output exists and is not a regular file",
            )),
            Err(_) => {
                let mut staged = Self::ordinary_in(parent(destination))?.holding(contents)?;
                staged.name_beside(destination)?.rename(destination)
            }
        }
    }

    /// An empty one that will be a file of its own, with the permissions that any new file gets.
    pub fn ordinary_in(directory: &Path) -> io::Result<Self> {
        Self::with_mode(directory, ORDINARY)
    }

    /// Gives it its name, once it is safely on the disk.
    pub fn rename_to(mut self, destination: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        self.name_beside(destination)?.rename(destination)
    }

    /// Adds bytes at its end.
    pub fn holding(self, contents: &[u8]) -> io::Result<Self> {
        self.file().write_all(contents)?;
        Ok(self)
    }

    /// A copy of `source` that has the same holes.
    pub fn copy_of(source: &OpenFile, directory: &Path) -> io::Result<Self> {
        let staged = Self::new_in(directory)?;
        let (mut from, mut to) = (&source.file, &staged.file);
        let size = source.metadata.len();
        if source.metadata.blocks() * BLOCK_SIZE >= size {
            from.rewind()?;
            io::copy(&mut from, &mut to)?;
            return Ok(staged);
        }
        let mut position = 0;
        while position < size {
            let start = match rustix::fs::seek(from, rustix::fs::SeekFrom::Data(position)) {
                Ok(start) => start,
                // The rest is a hole.
                Err(Errno::NXIO) => break,
                // This file system does not tell where its holes are.
                Err(_) => position,
            };
            let end = rustix::fs::seek(from, rustix::fs::SeekFrom::Hole(start)).unwrap_or(size);
            from.seek(SeekFrom::Start(start))?;
            to.seek(SeekFrom::Start(start))?;
            io::copy(&mut from.take(end.saturating_sub(start)), &mut to)?;
            position = end;
        }
        to.set_len(size)?;
        Ok(staged)
    }

    /// Gives it the attributes of `original`, and then each of `names`, as hard links.
    pub fn persist(
        mut self,
        names: &[PathBuf],
        original: &Attributes,
        transfer: Transfer,
        warnings: &Warnings,
    ) -> io::Result<()> {
        let first = &names[0];
        let losses = original.apply(Node::Open(&self.file), transfer)?;
        if transfer == Transfer::InPlace {
            // Otherwise a power cut could leave an empty file in place of the only copy.
            self.file.sync_all()?;
        }
        // All links are made before any rename, so that a directory that we may not write to
        // leaves the file as it was under every name.
        let mut links = Vec::new();
        for name in &names[1..] {
            let at_name = |error: io::Error| {
                io::Error::new(
                    error.kind(),
                    format!("its hard link {}: {error}", name.display()),
                )
            };
            links.push((self.link_beside(name).map_err(at_name)?, name));
        }
        self.name_beside(first)?.rename(first)?;
        losses
            .into_iter()
            .for_each(|loss| warnings.add(first, loss));
        links
            .into_iter()
            .try_for_each(|(link, name)| link.rename(name))
    }

    /// Takes its temporary name, or makes one.
    fn name_beside(&mut self, destination: &Path) -> io::Result<Partial> {
        match self.name.take() {
            Some(name) => Ok(name),
            None => self.link_beside(destination),
        }
    }

    fn link_beside(&self, destination: &Path) -> io::Result<Partial> {
        let link = |path: &Path| match &self.name {
            Some(name) => fs::hard_link(name.path(), path),
            None => {
                let source = format!("{DESCRIPTORS}/{}", self.file.as_raw_fd());
                Ok(rustix::fs::linkat(
                    CWD,
                    source,
                    CWD,
                    path,
                    AtFlags::SYMLINK_FOLLOW,
                )?)
            }
        };
        let ((), partial) = Partial::make(parent(destination), link)?;
        Ok(partial)
    }
}

/// Gives an existing file new contents.
fn replace(path: &Path, contents: &[u8], warnings: &Warnings) -> io::Result<()> {
    let original = Attributes::of(Node::Named(&path.canonicalize()?))?;
    let staged = Staged::new_in(parent(path))?.holding(contents)?;
    staged.persist(&[path.to_owned()], &original, Transfer::InPlace, warnings)
}

/// Edits a small file that other runs may be editing too, so that no edit is lost.
///
/// `edit` gets the present contents, if the file exists, and returns the new ones or `None` to
/// leave it alone. It is called again if another run creates the file first.
pub fn edit_shared(
    path: &Path,
    warnings: &Warnings,
    mut edit: impl FnMut(Option<&[u8]>) -> Result<Option<Vec<u8>>>,
) -> Result<()> {
    loop {
        if path.symlink_metadata().is_err() {
            let Some(new) = edit(None)? else {
                return Ok(());
            };
            fs::create_dir_all(parent(path))?;
            let mut staged = Staged::ordinary_in(parent(path))?.holding(&new)?;
            match staged.name_beside(path)?.rename_to_new(path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
                result => return Ok(result?),
            }
        }
        let input = OpenFile::open(path)?;
        // Where locks do not work, a run that is alone is still right.
        let _ = input.file.lock();
        if FileId::at(path) != Some(FileId::of(&input.metadata)) {
            // The run that held the lock has replaced the file.
            continue;
        }
        let mut old = Vec::new();
        (&input.file).read_to_end(&mut old)?;
        return match edit(Some(&old))? {
            Some(new) if new != old => Ok(replace(path, &new, warnings)?),
            _ => Ok(()),
        };
    }
}
