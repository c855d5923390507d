//! Zip files. Fields are named as in PKWARE's APPNOTE.

mod write;

use std::io::Read;
use std::path::Path;

use cuship_base::{Fault, Result, damaged, unsupported};
use cuship_disk::{Shared, Staged};

use crate::limits::Budget;

pub(crate) use write::Writer;

// Compression methods.
const STORED: u16 = 0;
const DEFLATED: u16 = 8;
const BZIP2: u16 = 12;
const ZSTD: u16 = 93;

// General purpose flags.
const ENCRYPTED: u16 = 1;
const UTF8_NAME: u16 = 1 << 11;

// The offsets in a central directory header of the fields that rawzip does not give as stored.
const VERSION_MADE_BY_OFFSET: usize = 4;
const FLAGS_OFFSET: usize = 8;
const MODIFIED_TIME_OFFSET: usize = 12;
const MODIFIED_DATE_OFFSET: usize = 14;
const LENGTHS_OFFSET: usize = 28;
const INTERNAL_ATTRIBUTES_OFFSET: usize = 36;
const CENTRAL_HEADER_SIZE: usize = 46;
const LOCAL_LENGTHS_OFFSET: usize = 26;
const LOCAL_HEADER_SIZE: usize = 30;

/// A file, link or directory as it is stored.
#[derive(Clone)]
pub(crate) struct Entry {
    pub name: Vec<u8>,
    pub size: u64,
    pub stored: Shared,
    pub kind: Kind,
    method: u16,
    flags: u16,
    version_made_by: u16,
    modified_time: u16,
    modified_date: u16,
    crc: u32,
    internal_attributes: u16,
    external_attributes: u32,
    /// The extra fields of the local and of the central header.
    extra: [Vec<u8>; 2],
    comment: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Directory,
    Link,
}

pub(crate) struct Archive {
    pub entries: Vec<Entry>,
    pub comment: Vec<u8>,
}

/// The fields of a header that follow its name, whose lengths are the 16-bit numbers at `lengths`.
fn fields_after_name<const COUNT: usize>(
    header: &[u8],
    lengths: usize,
    size: usize,
) -> Option<[&[u8]; COUNT]> {
    let mut lengths = header
        .get(lengths..size)?
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| usize::from(u16::from_le_bytes(bytes)));
    let mut rest = header.get(size + lengths.next()?..)?;
    let mut fields = [&[][..]; COUNT];
    for field in &mut fields {
        (*field, rest) = rest.split_at_checked(lengths.next()?)?;
    }
    Some(fields)
}

impl Archive {
    pub(crate) fn read(data: &Shared, budget: &Budget) -> Result<Self> {
        let unreadable = |error: rawzip::Error| {
            damaged(format!(
                "not a zip file, or a truncated or damaged one: {error}"
            ))
        };
        let archive = rawzip::ZipArchive::from_slice(&data[..]).map_err(unreadable)?;
        let mut entries = Vec::new();
        let mut stored_size = 0;
        let mut headers = archive.entries();
        while let Some(header) = headers.next_entry().map_err(unreadable)? {
            let local = archive.get_entry(header.wayfinder()).map_err(unreadable)?;
            let (start, end) = local.compressed_data_range();
            let raw = &data[header.central_directory_offset() as usize..];
            let u16_at = |offset: usize| u16::from_le_bytes([raw[offset], raw[offset + 1]]);
            let local_header = data
                .get(header.local_header_offset() as usize..)
                .unwrap_or_default();
            let (Some([local_extra]), Some([extra, comment])) = (
                fields_after_name(local_header, LOCAL_LENGTHS_OFFSET, LOCAL_HEADER_SIZE),
                fields_after_name(raw, LENGTHS_OFFSET, CENTRAL_HEADER_SIZE),
            ) else {
                return Err(damaged("a header of the zip file is truncated"));
            };
            let entry = Entry {
                name: header.file_path().as_ref().to_vec(),
                size: header.uncompressed_size_hint(),
                stored: data.slice(start as usize..end as usize),
                kind: if header.is_dir() {
                    Kind::Directory
                } else if header.mode().is_symlink() {
                    Kind::Link
                } else {
                    Kind::File
                },
                method: header.compression_method().as_u16(),
                flags: u16_at(FLAGS_OFFSET),
                version_made_by: u16_at(VERSION_MADE_BY_OFFSET),
                modified_time: u16_at(MODIFIED_TIME_OFFSET),
                modified_date: u16_at(MODIFIED_DATE_OFFSET),
                crc: header.crc32(),
                internal_attributes: u16_at(INTERNAL_ATTRIBUTES_OFFSET),
                external_attributes: header.external_attributes(),
                extra: [local_extra.to_vec(), extra.to_vec()],
                comment: comment.to_vec(),
            };
            if entry.flags & ENCRYPTED != 0 {
                return Err(entry.locate(unsupported("it is encrypted")));
            }
            stored_size += entry.stored.len();
            if stored_size > data.len() {
                return Err(entry.locate(damaged("it overlaps other members")));
            }
            budget.add_members(1)?;
            budget.add_unpacked(entry.size)?;
            entries.push(entry);
        }
        Ok(Self {
            entries,
            comment: archive.comment().as_bytes().to_vec(),
        })
    }
}

/// The names of up to `count` entries from the start, as far as they can be read.
pub(crate) fn first_names(data: &[u8], count: usize) -> Vec<Vec<u8>> {
    let mut names = Vec::new();
    if let Ok(archive) = rawzip::ZipArchive::from_slice(data) {
        let mut headers = archive.entries();
        while names.len() < count
            && let Ok(Some(header)) = headers.next_entry()
        {
            names.push(header.file_path().as_ref().to_vec());
        }
    }
    names
}

impl Entry {
    /// Says in `error` which member it is about.
    pub(crate) fn locate(&self, error: Fault) -> Fault {
        error.within(format!("member {}", String::from_utf8_lossy(&self.name)))
    }

    fn reader(&self) -> Result<Box<dyn Read + '_>> {
        let stored = &self.stored[..];
        Ok(match self.method {
            STORED => Box::new(stored),
            DEFLATED => Box::new(flate2::bufread::DeflateDecoder::new(stored)),
            BZIP2 => Box::new(bzip2::bufread::BzDecoder::new(stored)),
            ZSTD => Box::new(zstd::Decoder::with_buffer(stored)?),
            other => {
                let problem = format!("zip compression method {other} is not supported");
                return Err(unsupported(problem));
            }
        })
    }

    /// Up to `size` bytes from the start of the contents.
    pub(crate) fn head(&self, size: usize) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        let read = self
            .reader()
            .and_then(|reader| Ok(reader.take(size as u64).read_to_end(&mut head)?));
        read.map_err(|error| self.locate(error))?;
        Ok(head)
    }

    /// The contents, checked against their size and checksum.
    pub(crate) fn unpack(&self, scratch: &Path) -> Result<Shared> {
        let limit = self.size.saturating_add(1);
        let spooled = self
            .reader()
            .and_then(|reader| Ok(Staged::spool(reader, limit, scratch)?));
        let contents = spooled.map_err(|error| self.locate(error))?;
        if contents.len() as u64 != self.size || crc32fast::hash(&contents) != self.crc {
            return Err(self.locate(damaged("its size or checksum is wrong: damaged")));
        }
        Ok(contents.into())
    }

    /// An entry with the time and mode of this one, and another name. Extra fields may repeat the old name.
    pub(crate) fn renamed(&self, name: Vec<u8>) -> Self {
        Self {
            flags: if name.is_ascii() { 0 } else { UTF8_NAME },
            name,
            extra: Default::default(),
            comment: Vec::new(),
            ..self.clone()
        }
    }

    /// A compressed file with this name and mode, and the time of this entry.
    pub(crate) fn as_new_file(&self, name: Vec<u8>, mode: u32) -> Self {
        /// Made on Unix, by version 2.0 of the format.
        const MADE_BY: u16 = 0x0314;
        const REGULAR_FILE: u32 = 0o100_000;
        Self {
            version_made_by: MADE_BY,
            external_attributes: (REGULAR_FILE | mode) << 16,
            method: DEFLATED,
            ..self.renamed(name)
        }
    }
}
