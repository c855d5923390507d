//! Finding the entries of a tar file.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{Cursor, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cuship_base::{ErrorKind, Fault, Result, damaged};
use cuship_disk::Shared;

use super::sparse::{self, BLOCK_SIZE, PaxRecords, Sparse};
use crate::format::compression::Compression;
use crate::limits::Budget;
use crate::volume::EntryKind;

const CHECKSUM_FIELD: Range<usize> = 148..156;

pub struct TarEntry {
    /// Without a leading `./`.
    pub path: PathBuf,
    pub kind: tar::EntryType,
    /// What a hard or symbolic link leads to.
    pub link: Option<PathBuf>,
    /// Where its own header starts.
    pub(super) header_at: usize,
    /// From the first extension header to the end of the padding.
    pub(super) whole: Range<usize>,
    pub(super) contents: Range<usize>,
    pub(super) pax: PaxRecords,
    pub(super) sparse: Option<Sparse>,
    /// Whether it is no hard link, and no later entry takes its name.
    pub(super) is_extracted: bool,
    /// The hard links to it.
    pub(super) aliases: Vec<PathBuf>,
}

impl TarEntry {
    /// For one that is no hard link.
    pub fn entry_kind(&self) -> EntryKind {
        // The oldest tar files mark a directory by its name alone.
        let is_named_directory = self.path.as_os_str().as_bytes().ends_with(b"/");
        match &self.link {
            _ if self.kind.is_dir() || (is_file(self.kind) && is_named_directory) => {
                EntryKind::Directory
            }
            _ if is_file(self.kind) => EntryKind::File,
            Some(target) if self.kind.is_symlink() => EntryKind::Link(target.clone()),
            _ => EntryKind::Special,
        }
    }

    pub fn size(&self) -> u64 {
        match &self.sparse {
            Some(sparse) => sparse.size,
            None => self.contents.len() as u64,
        }
    }
}

/// An unpacked tar file.
pub struct Tar {
    pub(super) data: Shared,
    /// What the data came out of.
    pub compression: Compression,
    pub entries: Vec<TarEntry>,
}

/// Whether `data` starts with a tar header. The oldest form has no magic number, only a checksum.
pub fn is_header(data: &[u8]) -> bool {
    let Some(block) = data.get(..BLOCK_SIZE) else {
        return false;
    };
    let field = &block[CHECKSUM_FIELD];
    if !field.iter().all(|byte| b"01234567 \0".contains(byte)) {
        return false;
    }
    let sum = |bytes: &[u8]| bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>();
    let expected = sum(block) - sum(field) + field.len() as u32 * u32::from(b' ');
    tar::Header::from_byte_slice(block).cksum().ok() == Some(expected)
}

fn cannot_unpack(error: Fault) -> Fault {
    if error.kind == ErrorKind::LimitExceeded {
        return error;
    }
    error.within("cannot unpack the tar file")
}

fn clean_name(mut name: &[u8]) -> PathBuf {
    while let Some(rest) = name.strip_prefix(b"./") {
        name = rest;
    }
    OsStr::from_bytes(name).into()
}

fn pax_records(entry: &mut tar::Entry<impl Read>) -> Result<PaxRecords> {
    let mut records = PaxRecords::new();
    if is_file(entry.header().entry_type()) {
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            if let Ok(key) = record.key() {
                records.push((key.to_owned(), record.value_bytes().to_vec()));
            }
        }
    }
    Ok(records)
}

fn is_file(kind: tar::EntryType) -> bool {
    kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse()
}

/// Where the stored bytes of an entry lie, and its holes if it has any. `None` if it is damaged.
fn locate(
    entry: &tar::Entry<impl Read>,
    pax: &PaxRecords,
    data: &[u8],
) -> Option<(Range<usize>, Option<Sparse>)> {
    if entry.header().entry_type().is_gnu_sparse() {
        let start = entry.raw_header_position() as usize + BLOCK_SIZE;
        let (sparse, stored) = Sparse::gnu(entry.header(), data, start)?;
        return Some((stored, Some(sparse)));
    }
    let start = entry.raw_file_position() as usize;
    let stored = start..start.checked_add(entry.size() as usize)?;
    data.get(stored.clone())?;
    if !pax
        .iter()
        .any(|(key, _)| key.starts_with(sparse::PAX_PREFIX))
    {
        return Some((stored, None));
    }
    let sparse = Sparse::pax(pax, data, stored.clone())?;
    Some((stored, Some(sparse)))
}

fn read_entries(data: &[u8], budget: &Budget) -> Result<Vec<TarEntry>> {
    let mut entries: Vec<TarEntry> = Vec::new();
    let mut by_name: HashMap<PathBuf, usize> = HashMap::new();
    for entry in tar::Archive::new(Cursor::new(data)).entries_with_seek()? {
        let mut entry = entry.map_err(|error| cannot_unpack(error.into()))?;
        let pax = pax_records(&mut entry)?;
        let name = clean_name(sparse::pax_value(&pax, "name").unwrap_or(&entry.path_bytes()));
        let kind = entry.header().entry_type();
        let Some((contents, sparse)) = locate(&entry, &pax, data) else {
            return Err(damaged(format!(
                "member {} is truncated or damaged",
                name.display()
            )));
        };
        if let Some(sparse) = &sparse {
            budget.add_unpacked(sparse.size)?;
        }

        let link = entry.link_name_bytes().map(|target| clean_name(&target));
        let linked_to = match &link {
            Some(target) if kind.is_hard_link() => by_name.get(target).copied(),
            _ => None,
        };
        // tar stores a file that it is given twice as a link to itself.
        let is_repeat = linked_to.is_some_and(|target| entries[target].path == name);
        if !is_repeat {
            // Of two entries with one name, the later is what gets extracted.
            if let Some(earlier) = by_name.insert(name.clone(), linked_to.unwrap_or(entries.len()))
            {
                let earlier = &mut entries[earlier];
                earlier.is_extracted &= earlier.path != name;
                earlier.aliases.retain(|alias| *alias != name);
            }
            if let Some(target) = linked_to {
                entries[target].aliases.push(name.clone());
            }
        }

        let whole_start = entries.last().map_or(0, |last| last.whole.end);
        let whole_end = contents.end.next_multiple_of(BLOCK_SIZE).min(data.len());
        entries.push(TarEntry {
            path: name,
            kind,
            link,
            header_at: entry.raw_header_position() as usize,
            whole: whole_start..whole_end,
            contents,
            pax,
            sparse,
            is_extracted: !kind.is_hard_link() && !kind.is_pax_global_extensions(),
            aliases: Vec::new(),
        });
        budget.add_members(1)?;
    }
    Ok(entries)
}

impl Tar {
    pub fn open(
        packed: &Shared,
        compression: Compression,
        budget: &Budget,
        scratch: &Path,
    ) -> Result<Self> {
        let data = match compression {
            Compression::None => budget
                .add_unpacked(packed.len() as u64)
                .map(|()| packed.clone()),
            _ => compression.unpack(packed, budget, scratch),
        };
        let data = data.map_err(cannot_unpack)?;
        Self::of_unpacked(data, compression, budget)
    }

    pub fn of_unpacked(data: Shared, compression: Compression, budget: &Budget) -> Result<Self> {
        let entries = read_entries(&data, budget)?;
        Ok(Self {
            data,
            compression,
            entries,
        })
    }

    pub fn bytes(&self) -> Shared {
        self.data.clone()
    }

    /// The contents of the entry with this index, with its holes.
    pub fn contents(&self, index: usize, scratch: &Path) -> Result<Shared> {
        let entry = &self.entries[index];
        match &entry.sparse {
            None => Ok(self.data.slice(entry.contents.clone())),
            Some(sparse) => Ok(sparse.expand(&self.data, scratch)?.into()),
        }
    }
}
