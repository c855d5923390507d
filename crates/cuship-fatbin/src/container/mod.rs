//! The fatbin container.
//!
//! A 16-byte header gives the size of the entries that follow it. Each entry is a header of varying
//! size and a padded payload, and refers to nothing outside itself, so dropping one is only a matter
//! of leaving it out and correcting that size. `docs/formats.md` lists every known field.

pub(crate) mod bare;
mod compiled;
mod concat;

use std::ops::Range;

use cuship_arch::select::Image;
use cuship_arch::{Code, Kind, Sm, Target, Variant, Version};
use cuship_elf::Record;

use crate::{Codec, Error, ErrorKind};

/// The first bytes of every fatbin.
pub const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();

pub(crate) const HEADER_SIZE: usize = 16;

const SUPPORTED_VERSION: u16 = 1;

// Offsets of the fields of a fatbin's header.
const VERSION_AND_HEADER_SIZE: usize = 4;
const ENTRIES_SIZE: usize = 8;

// Offsets of the fields of an entry's header.
const KIND: usize = 0;
const OWN_SIZE: usize = 4;
const PAYLOAD_SIZE: usize = 8;
const PACKED_SIZE: usize = 16;
const OPTIONS: usize = 20;
const MINOR_VERSION: usize = 24;
const MAJOR_VERSION: usize = 26;
const ARCHITECTURE: usize = 28;
const IDENTIFIER: usize = 32;
const FLAGS: usize = 40;
const UNPACKED_SIZE: usize = 56;

/// The shortest header that has the fields for compression.
const FULL_ENTRY_HEADER: usize = 64;

const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;
const KIND_LTO_IR: u16 = 8;

const PAYLOAD_ALIGNMENT: usize = 8;

// The bits of an entry's flags.
const LEGACY_COMPRESSION: u64 = 1 << 12;
const LZ4: u64 = 1 << 13;
const OTHER_COMPRESSION: u64 = 1 << 14;
const ZSTD: u64 = 1 << 15;
const OBFUSCATED: u64 = 1 << 16;
const SPECIFIC: u64 = 1 << 20;
const FAMILY: u64 = 1 << 21;

/// The images of one source file, or of one device link.
#[derive(Debug, Clone)]
pub struct Fatbin<'a> {
    /// Where it starts in the data that it was read from.
    pub offset: usize,
    /// Its header and all its entries.
    pub bytes: &'a [u8],
    /// In the order of the file.
    pub entries: Vec<Entry<'a>>,
}

/// One image with its header.
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    /// Where it starts in the data that it was read from.
    pub offset: usize,
    /// Header and payload. Images that [share an entry](Self::continues_entry) each get a stretch of
    /// it, in proportion to their sizes, which is of no use without the others.
    pub bytes: &'a [u8],
    /// What the image was compiled for, and into what.
    pub code: Code,
    /// The version of the PTX language, or of the cubin or LTO-IR format.
    pub version: Version,
    /// How the payload is compressed.
    pub codec: Codec,
    header: &'a [u8],
    payload: &'a [u8],
    storage: Storage<'a>,
}

/// How an image relates to the header and payload of its entry.
#[derive(Debug, Clone, Copy)]
enum Storage<'a> {
    /// They are its own.
    Alone,
    /// There is no header.
    Bare { unpacked: u64 },
    /// It is a stretch of the unpacked payload, and has a header of its own inside the entry's.
    Concatenated {
        header: &'a [u8],
        start: u64,
        size: u64,
        is_first: bool,
    },
}

impl<'a> Fatbin<'a> {
    /// Reads the fatbin at `offset`, which must end within `data`.
    pub fn parse(data: &'a [u8], offset: usize) -> Result<Self, Error> {
        let fail = |problem: String| Error::new(ErrorKind::Damaged, offset, problem);
        let tail = data.get(offset..).unwrap_or_default();
        if !tail.starts_with(&MAGIC) {
            return Err(fail(
                "expected a fatbin, but its magic number is missing".into(),
            ));
        }
        let (Some([version, header_size]), Some(size)) = (
            <[u16; 2]>::at(tail, VERSION_AND_HEADER_SIZE),
            u64::at(tail, ENTRIES_SIZE),
        ) else {
            return Err(fail("the fatbin's header is cut short".into()));
        };
        if version != SUPPORTED_VERSION || usize::from(header_size) != HEADER_SIZE {
            let problem = format!(
                "unsupported fatbin version {version} with a header of {header_size} bytes"
            );
            return Err(Error::new(ErrorKind::Unsupported, offset, problem));
        }
        let available = tail.len() - HEADER_SIZE;
        if size > available as u64 {
            return Err(fail(format!(
                "the fatbin declares {size} bytes, but only {available} follow: truncated or damaged"
            )));
        }
        let bytes = &tail[..HEADER_SIZE + size as usize];
        let mut entries = Vec::new();
        let mut at = HEADER_SIZE;
        while at < bytes.len() {
            let entry = Entry::parse(&bytes[at..], offset + at)?;
            at += entry.bytes.len();
            match concat::split(&entry) {
                Some(images) => entries.extend(images),
                None => entries.push(entry),
            }
        }
        entries.shrink_to_fit();
        Ok(Self {
            offset,
            bytes,
            entries,
        })
    }

    /// The header of a fatbin whose entries take `size` bytes.
    pub fn header(size: usize) -> Vec<u8> {
        [
            &MAGIC,
            [SUPPORTED_VERSION, HEADER_SIZE as u16].bytes(),
            (size as u64).bytes(),
        ]
        .concat()
    }

    /// The offset just past its last entry, in the data that it was read from.
    pub fn end(&self) -> usize {
        self.offset + self.bytes.len()
    }

    /// The entries as the selection rule sees them.
    pub fn images(&self) -> Vec<Image> {
        self.entries.iter().map(Entry::image).collect()
    }
}

/// What a header says of its image.
fn describe(header: &[u8]) -> (Code, Version) {
    let half_word = |field| u16::at(header, field).unwrap_or(0);
    let kind = match half_word(KIND) {
        KIND_PTX => Kind::Ptx,
        KIND_CUBIN => Kind::Cubin,
        KIND_LTO_IR => Kind::LtoIr,
        other => Kind::Other(other),
    };
    let flags = u64::at(header, FLAGS).unwrap_or(0);
    let variant = if flags & SPECIFIC != 0 {
        Variant::Specific
    } else if flags & FAMILY != 0 {
        Variant::Family
    } else {
        Variant::Plain
    };
    let sm = Sm(u32::at(header, ARCHITECTURE).unwrap_or(0));
    let version = if kind == Kind::TILE_IR {
        let [major, minor] = half_word(MAJOR_VERSION).to_be_bytes();
        Version(major.into(), minor.into())
    } else {
        Version(half_word(MAJOR_VERSION), half_word(MINOR_VERSION))
    };
    let target = Target { sm, variant };
    (Code { target, kind }, version)
}

impl<'a> Entry<'a> {
    fn parse(tail: &'a [u8], offset: usize) -> Result<Self, Error> {
        let fail = |problem: String| Error::new(ErrorKind::Damaged, offset, problem);
        let (Some(kind), Some(header_size), Some(payload_size)) = (
            u16::at(tail, KIND),
            u32::at(tail, OWN_SIZE),
            u64::at(tail, PAYLOAD_SIZE),
        ) else {
            return Err(fail("a fatbin entry's header is cut short".into()));
        };
        let shortest = match kind {
            KIND_PTX | KIND_CUBIN | KIND_LTO_IR => FLAGS + u64::SIZE,
            // Of another kind, only the sizes are needed, to step over it.
            _ => PAYLOAD_SIZE + u64::SIZE,
        };
        let header_size = header_size as usize;
        let size = header_size.saturating_add(payload_size as usize);
        if header_size < shortest || size > tail.len() {
            return Err(fail(format!(
                "a fatbin entry declares a header of {header_size} and a payload of {payload_size} bytes, where {} remain: damaged",
                tail.len()
            )));
        }
        let (header, payload) = tail[..size].split_at(header_size);
        let flags = u64::at(header, FLAGS).unwrap_or(0);
        let codec = match flags & (LEGACY_COMPRESSION | LZ4 | OTHER_COMPRESSION | ZSTD) {
            0 => Codec::None,
            LZ4 if header_size >= FULL_ENTRY_HEADER => Codec::Lz4,
            ZSTD if header_size >= FULL_ENTRY_HEADER => Codec::Zstd,
            _ => Codec::Unknown,
        };
        let (code, version) = describe(header);
        let entry = Self {
            offset,
            bytes: &tail[..size],
            code,
            version,
            codec,
            header,
            payload,
            storage: Storage::Alone,
        };
        if entry.is_readable() && entry.packed_size() > payload_size as usize {
            return Err(fail(format!(
                "a fatbin entry declares {} compressed bytes in a payload of {payload_size}: damaged",
                entry.packed_size()
            )));
        }
        Ok(entry)
    }

    /// The entry as the selection rule sees it.
    pub fn image(&self) -> Image {
        Image {
            code: self.code,
            version: self.version,
        }
    }

    /// Whether `nvcc --concat` compressed it as one with the image before it. Such images can only be
    /// kept or dropped together.
    pub fn continues_entry(&self) -> bool {
        matches!(
            self.storage,
            Storage::Concatenated {
                is_first: false,
                ..
            }
        )
    }

    /// The header that describes the image, as against its payload.
    fn own_header(&self) -> &'a [u8] {
        match self.storage {
            Storage::Concatenated { header, .. } => header,
            Storage::Alone | Storage::Bare { .. } => self.header,
        }
    }

    fn flags(&self) -> u64 {
        let flags = |header| u64::at(header, FLAGS).unwrap_or(0);
        flags(self.header) | flags(self.own_header())
    }

    fn packed_size(&self) -> usize {
        match (self.codec, u32::at(self.header, PACKED_SIZE)) {
            (Codec::Lz4 | Codec::Zstd, Some(declared)) => declared as usize,
            _ => self.payload.len(),
        }
    }

    /// The payload, without padding if it is compressed. Only for readable entries.
    pub(crate) fn packed(&self) -> &'a [u8] {
        &self.payload[..self.packed_size()]
    }

    /// The size that the whole payload unpacks to.
    pub(crate) fn unpacked_payload_size(&self) -> u64 {
        match (self.storage, u64::at(self.header, UNPACKED_SIZE)) {
            (Storage::Bare { unpacked }, _) => unpacked,
            (_, Some(declared)) if self.codec != Codec::None => declared,
            _ => self.payload.len() as u64,
        }
    }

    /// Where the image lies in the unpacked payload.
    pub(crate) fn range_in_payload(&self) -> Range<usize> {
        match self.storage {
            Storage::Concatenated { start, size, .. } => start as usize..(start + size) as usize,
            Storage::Alone | Storage::Bare { .. } => 0..self.unpacked_payload_size() as usize,
        }
    }

    /// The size of the image as its header declares it.
    pub fn unpacked_size(&self) -> u64 {
        self.range_in_payload().len() as u64
    }

    /// Whether this is a cubin or PTX that cuship can unpack.
    pub fn is_readable(&self) -> bool {
        matches!(self.code.kind, Kind::Cubin | Kind::Ptx)
            && self.codec != Codec::Unknown
            && self.flags() & OBFUSCATED == 0
    }

    /// Whether [`Self::repack`] can store this image with another codec.
    pub fn is_repackable(&self) -> bool {
        self.is_readable()
            && matches!(self.storage, Storage::Alone)
            && self.header.len() >= FULL_ENTRY_HEADER
    }

    /// The source file's name, where nvcc recorded one.
    pub fn identifier(&self) -> Option<String> {
        let [offset, length] = <[u32; 2]>::at(self.own_header(), IDENTIFIER)?;
        let text = self
            .own_header()
            .get(offset as usize..)?
            .get(..length as usize)?;
        let text = String::from_utf8_lossy(text)
            .trim_matches(['\0', ' '])
            .to_owned();
        (!text.is_empty()).then_some(text)
    }

    /// This entry with its unpacked `image` stored by `codec`; `level` is zstd's.
    pub fn repack(&self, image: &[u8], codec: Codec, level: i32) -> Result<Vec<u8>, Error> {
        let fail = |kind, problem: &dyn std::fmt::Display| {
            let problem = format!("cannot store {} as {codec}: {problem}", self.code);
            Error::new(kind, self.offset, problem)
        };
        if !self.is_repackable() {
            return Err(fail(
                ErrorKind::Unsupported,
                &"its format is not understood",
            ));
        }
        let packed = codec.pack(image, level).map_err(|error| match codec {
            Codec::Unknown => fail(ErrorKind::Unsupported, &error),
            // A compressor fails only on an image too large for it, or for the memory.
            _ => fail(ErrorKind::LimitExceeded, &error),
        })?;
        // The driver reads raw PTX up to a NUL.
        let needs_terminator =
            codec == Codec::None && self.code.kind == Kind::Ptx && image.last() != Some(&0);
        let padded =
            (packed.len() + usize::from(needs_terminator)).next_multiple_of(PAYLOAD_ALIGNMENT);
        let mut bytes = if codec == Codec::None {
            self.header_for(codec, padded, 0, 0)
        } else {
            let packed_size = u32::try_from(packed.len())
                .map_err(|error| fail(ErrorKind::LimitExceeded, &error))?;
            self.header_for(codec, padded, packed_size, image.len())
        };
        bytes.extend_from_slice(&packed);
        bytes.resize(self.header.len() + padded, 0);
        Ok(bytes)
    }

    fn header_for(&self, codec: Codec, padded: usize, packed: u32, unpacked: usize) -> Vec<u8> {
        let flag = match codec {
            Codec::Lz4 => LZ4,
            Codec::Zstd => ZSTD,
            _ => 0,
        };
        let mut header = self.header.to_vec();
        let mut set =
            |field: usize, bytes: &[u8]| header[field..field + bytes.len()].copy_from_slice(bytes);
        set(PAYLOAD_SIZE, (padded as u64).bytes());
        set(PACKED_SIZE, packed.bytes());
        set(FLAGS, (self.flags() & !(LZ4 | ZSTD) | flag).bytes());
        set(UNPACKED_SIZE, (unpacked as u64).bytes());
        header
    }
}
