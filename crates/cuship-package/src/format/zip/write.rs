//! Writing zip files.
//!
//! Headers are written here because no library both takes a stream that we compressed and puts its
//! sizes in the local header. Package indexes and streaming installers want them there.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;

use cuship_disk::Shared;

use super::{DEFLATED, Entry, STORED, UTF8_NAME};
use crate::format::deflate::{Deflater, Effort};

const PROGRESS_STEP: usize = 1 << 20;
const LOCAL_HEADER_SIGNATURE: u32 = 0x0403_4b50;
const CENTRAL_HEADER_SIGNATURE: u32 = 0x0201_4b50;
const END_SIGNATURE: u32 = 0x0605_4b50;
const ZIP64_END_SIGNATURE: u32 = 0x0606_4b50;
const ZIP64_LOCATOR_SIGNATURE: u32 = 0x0706_4b50;

/// Version 2.0 of the format, which brought deflate.
const VERSION_DEFLATE: u16 = 20;
const VERSION_ZIP64: u16 = 45;
const ZIP64_EXTRA_ID: u16 = 1;
/// The size of the zip64 end record, after its signature and this field.
const ZIP64_END_SIZE: u64 = 44;
/// Archives are never split, so all is on the first of one disks.
const FIRST_DISK: u16 = 0;
const DISK_COUNT: u32 = 1;

/// A 32-bit field with this value stands for one in a zip64 record.
const OVERFLOW: u64 = u32::MAX as u64;
const COUNT_OVERFLOW: u64 = u16::MAX as u64;
/// Contents from this size on might reach [`OVERFLOW`], since deflate can add a little.
const NEARLY_OVERFLOW: u64 = OVERFLOW - OVERFLOW / 16;

const BUFFER_SIZE: usize = 1 << 20;

/// Little-endian fields, one after the other.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    /// The value, or the mark that it is in a zip64 record.
    fn u32_or_overflow(self, value: u64) -> Self {
        self.u32(value.min(OVERFLOW) as u32)
    }
}

/// What the two headers of an entry say.
struct Header<'h> {
    entry: &'h Entry,
    compressed_size: u64,
    /// Where the local header is.
    offset: u64,
    /// Whether the sizes go in the zip64 extra field.
    has_wide_sizes: bool,
}

impl Header<'_> {
    fn local(&self) -> Vec<u8> {
        let extra = extra_fields(&self.wide_sizes(), &self.entry.extra[0]);
        let fields = Fields::default()
            .u32(LOCAL_HEADER_SIGNATURE)
            .bytes(&self.common_fields())
            .u16(extra.len() as u16)
            .bytes(&self.entry.name)
            .bytes(&extra);
        fields.0
    }

    fn central(&self) -> Vec<u8> {
        let mut wide = self.wide_sizes();
        if self.offset >= OVERFLOW {
            wide.push(self.offset);
        }
        let extra = extra_fields(&wide, &self.entry.extra[1]);
        let fields = Fields::default()
            .u32(CENTRAL_HEADER_SIGNATURE)
            .u16(self.entry.version_made_by)
            .bytes(&self.common_fields())
            .u16(extra.len() as u16)
            .u16(self.entry.comment.len() as u16)
            .u16(FIRST_DISK)
            .u16(self.entry.internal_attributes)
            .u32(self.entry.external_attributes)
            .u32_or_overflow(self.offset)
            .bytes(&self.entry.name)
            .bytes(&extra)
            .bytes(&self.entry.comment);
        fields.0
    }

    fn wide_sizes(&self) -> Vec<u64> {
        if self.has_wide_sizes {
            vec![self.entry.size, self.compressed_size]
        } else {
            Vec::new()
        }
    }

    /// From the version needed to extract to the length of the name.
    fn common_fields(&self) -> Vec<u8> {
        let entry = self.entry;
        let needs_zip64 = self.has_wide_sizes || self.offset >= OVERFLOW;
        let (compressed_size, size) = if self.has_wide_sizes {
            (OVERFLOW, OVERFLOW)
        } else {
            (self.compressed_size, entry.size)
        };
        let fields = Fields::default()
            .u16(if needs_zip64 {
                VERSION_ZIP64
            } else {
                VERSION_DEFLATE
            })
            .u16(entry.flags & UTF8_NAME)
            .u16(entry.method)
            .u16(entry.modified_time)
            .u16(entry.modified_date)
            .u32(entry.crc)
            .u32_or_overflow(compressed_size)
            .u32_or_overflow(size)
            .u16(entry.name.len() as u16);
        fields.0
    }
}

/// A zip64 field with the `wide` values, and all but the zip64 field of the `old` ones.
fn extra_fields(wide: &[u64], mut old: &[u8]) -> Vec<u8> {
    let mut fields = Fields::default();
    if !wide.is_empty() {
        fields = fields.u16(ZIP64_EXTRA_ID).u16(size_of_val(wide) as u16);
        fields = wide.iter().fold(fields, |fields, &value| fields.u64(value));
    }
    while let [id_low, id_high, low, high, ..] = *old
        && let Some((field, rest)) = old
            .split_at_checked(size_of::<[u16; 2]>() + usize::from(u16::from_le_bytes([low, high])))
    {
        let fits = fields.0.len() + old.len() <= u16::MAX.into();
        if fits && u16::from_le_bytes([id_low, id_high]) != ZIP64_EXTRA_ID {
            fields = fields.bytes(field);
        }
        old = rest;
    }
    // Some tools pad the fields with loose bytes.
    fields.bytes(old).0
}

pub(crate) struct Writer<'f> {
    out: BufWriter<&'f File>,
    central_directory: Vec<u8>,
    count: u64,
    /// Where the next entry starts.
    offset: u64,
}

impl<'f> Writer<'f> {
    pub(crate) fn new(file: &'f File) -> Self {
        Self {
            out: BufWriter::with_capacity(BUFFER_SIZE, file),
            central_directory: Vec::new(),
            count: 0,
            offset: 0,
        }
    }

    /// Copies an entry without unpacking it.
    pub(crate) fn copy(&mut self, entry: &Entry) -> io::Result<()> {
        let compressed_size = entry.stored.len() as u64;
        let header = Header {
            entry,
            compressed_size,
            offset: self.offset,
            has_wide_sizes: entry.size.max(compressed_size) >= OVERFLOW,
        };
        let local = header.local();
        self.out.write_all(&local)?;
        self.out.write_all(&entry.stored)?;
        self.list(&header, local.len());
        Ok(())
    }

    /// Writes an entry with the name, time and mode of `like`, and reports its progress.
    pub(crate) fn add(
        &mut self,
        like: &Entry,
        contents: &Shared,
        advance: impl Fn(u64),
    ) -> io::Result<()> {
        let mut entry = Entry {
            size: contents.len() as u64,
            crc: crc32fast::hash(contents),
            stored: contents.clone(),
            ..like.clone()
        };
        if entry.method == STORED {
            advance(entry.size);
            return self.copy(&entry);
        }
        entry.method = DEFLATED;
        // The header is written twice, since only deflate can tell the compressed size.
        let mut header = Header {
            entry: &entry,
            compressed_size: 0,
            offset: self.offset,
            has_wide_sizes: entry.size >= NEARLY_OVERFLOW,
        };
        let draft = header.local();
        self.out.write_all(&draft)?;
        let mut deflater = Deflater::new(&mut self.out, Effort::Usual);
        for piece in contents.chunks(PROGRESS_STEP) {
            deflater.write_all(piece)?;
            advance(piece.len() as u64);
        }
        deflater.finish()?.flush()?;
        header.compressed_size = self.out.stream_position()? - header.offset - draft.len() as u64;
        self.out
            .get_ref()
            .write_all_at(&header.local(), header.offset)?;
        self.list(&header, draft.len());
        Ok(())
    }

    /// Adds an entry that was just written to the central directory.
    fn list(&mut self, header: &Header, local_header_size: usize) {
        self.central_directory.extend(header.central());
        self.count += 1;
        self.offset += local_header_size as u64 + header.compressed_size;
    }

    pub(crate) fn finish(mut self, comment: &[u8]) -> io::Result<()> {
        let directory_size = self.central_directory.len() as u64;
        let directory_offset = self.offset;
        self.out.write_all(&self.central_directory)?;
        // Each end record counts the entries twice: on this disk, and in all.
        if self.count >= COUNT_OVERFLOW || directory_size.max(directory_offset) >= OVERFLOW {
            let end = Fields::default()
                .u32(ZIP64_END_SIGNATURE)
                .u64(ZIP64_END_SIZE)
                .u16(VERSION_ZIP64)
                .u16(VERSION_ZIP64)
                .u32(FIRST_DISK.into())
                .u32(FIRST_DISK.into())
                .u64(self.count)
                .u64(self.count)
                .u64(directory_size)
                .u64(directory_offset);
            let locator = Fields::default()
                .u32(ZIP64_LOCATOR_SIGNATURE)
                .u32(FIRST_DISK.into())
                .u64(directory_offset + directory_size)
                .u32(DISK_COUNT);
            self.out.write_all(&end.0)?;
            self.out.write_all(&locator.0)?;
        }
        let count = self.count.min(COUNT_OVERFLOW) as u16;
        let end = Fields::default()
            .u32(END_SIGNATURE)
            .u16(FIRST_DISK)
            .u16(FIRST_DISK)
            .u16(count)
            .u16(count)
            .u32_or_overflow(directory_size)
            .u32_or_overflow(directory_offset)
            .u16(comment.len() as u16)
            .bytes(comment);
        self.out.write_all(&end.0)?;
        self.out.flush()
    }
}
