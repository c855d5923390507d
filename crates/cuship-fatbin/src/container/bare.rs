//! Cubins and PTX with no fatbin around them, each presented as a fatbin without headers.

use std::io::Read;

use cuship_arch::{Code, Kind, Target, Version};
use cuship_elf::{EM_CUDA, Elf, Header, Record};

use super::{Entry, Fatbin, Storage};
use crate::{Codec, Error, ErrorKind, cubin, ptx};

/// ELF's magic number, for 64 bits and little-endian.
pub(crate) const CUBIN_MAGIC: &[u8] = b"\x7fELF\x02\x01";
pub(crate) const ZSTD_MAGIC: &[u8] = &0xFD2F_B528_u32.to_le_bytes();

impl<'a> Fatbin<'a> {
    /// Presents a bare cubin as a fatbin without headers.
    pub fn around_cubin(data: &'a [u8]) -> Result<Self, Error> {
        let target =
            cubin::target(data).map_err(|error| Error::in_cubin(0, error.to_string(), error))?;
        Ok(Entry::bare(data, 0, target, Kind::Cubin).into_fatbin())
    }

    /// Presents PTX text as a fatbin without headers. `None` if `data` is something else.
    pub fn around_ptx(data: &'a [u8]) -> Result<Option<Self>, Error> {
        let Some((version, target)) = ptx::version_and_target(data) else {
            if ptx::names_its_compiler(data) {
                let problem = "the PTX lacks its .version or .target: truncated or damaged";
                return Err(Error::new(ErrorKind::Damaged, 0, problem.into()));
            }
            return Ok(None);
        };
        let entry = Entry {
            version,
            ..Entry::bare(data, 0, target, Kind::Ptx)
        };
        Ok(Some(entry.into_fatbin()))
    }

    /// Whether it stands for one cubin or PTX that has no fatbin around it.
    pub fn is_bare(&self) -> bool {
        let first = self.entries.first();
        first.is_some_and(|entry| matches!(entry.storage, Storage::Bare { .. }))
    }
}

impl<'a> Entry<'a> {
    fn bare(bytes: &'a [u8], offset: usize, target: Target, kind: Kind) -> Self {
        Self {
            offset,
            bytes,
            code: Code { target, kind },
            version: Version::default(),
            codec: Codec::None,
            header: &[],
            payload: bytes,
            storage: Storage::Bare {
                unpacked: bytes.len() as u64,
            },
        }
    }

    fn into_fatbin(self) -> Fatbin<'a> {
        Fatbin {
            offset: self.offset,
            bytes: self.bytes,
            entries: vec![self],
        }
    }
}

/// The cubin that starts at `offset` and is followed by other data.
pub(crate) fn cubin_at(data: &[u8], offset: usize) -> Option<Fatbin<'_>> {
    let tail = &data[offset..];
    let header = cubin_header(tail)?;
    let elf = Elf::parse(tail).ok()?;
    let mut size = end_of_tables(&header) as usize;
    for section in &elf.sections {
        size = size.max(elf.file_range(section).end);
    }
    let bytes = tail.get(..size)?;
    let target = cubin::target(bytes).ok()?;
    Some(Entry::bare(bytes, offset, target, Kind::Cubin).into_fatbin())
}

/// The zstd frame at `offset`, if it holds a cubin. Only its first block is unpacked.
pub(crate) fn framed_cubin_at(data: &[u8], offset: usize) -> Option<Fatbin<'_>> {
    const LARGEST_BLOCK: usize = 128 << 10;
    const ROOM_FOR_HEADERS: usize = 32;
    let tail = &data[offset..];
    let first_block = &tail[..tail.len().min(LARGEST_BLOCK + ROOM_FOR_HEADERS)];
    let mut decoder = zstd::Decoder::with_buffer(first_block).ok()?;
    let mut head = [0; Header::SIZE];
    decoder.read_exact(&mut head).ok()?;
    let header = cubin_header(&head)?;
    let mut start = Vec::new();
    // The input is cut, so this may fail; what was unpacked until then is kept.
    let _ = decoder
        .take((LARGEST_BLOCK - Header::SIZE) as u64)
        .read_to_end(&mut start);
    let target = cubin::target_from_start(&header, &start);

    let frame = tail.get(..zstd::zstd_safe::find_frame_compressed_size(tail).ok()?)?;
    let stated_size = zstd::zstd_safe::get_frame_content_size(frame).ok()?;
    let entry = Entry {
        codec: Codec::Zstd,
        storage: Storage::Bare {
            unpacked: stated_size.unwrap_or(end_of_tables(&header)),
        },
        ..Entry::bare(frame, offset, target, Kind::Cubin)
    };
    Some(entry.into_fatbin())
}

fn cubin_header(data: &[u8]) -> Option<Header> {
    let header = Header::at(data, 0)?;
    (data.starts_with(CUBIN_MAGIC) && header.machine == EM_CUDA && header.shoff != 0)
        .then_some(header)
}

/// ptxas ends a cubin with its tables of sections and segments.
fn end_of_tables(header: &Header) -> u64 {
    let end = |offset: u64, count: u16, size: u16| {
        offset.saturating_add(u64::from(count) * u64::from(size))
    };
    let sections = end(header.shoff, header.shnum, header.shentsize);
    let segments = end(header.phoff, header.phnum, header.phentsize);
    sections.max(segments).max(Header::SIZE as u64)
}
