//! Compression of images.

use std::borrow::Cow;
use std::collections::TryReserveError;
use std::{fmt, io};

use crate::{Entry, Error, ErrorKind};

/// One byte of LZ4 data lengthens a match by at most this many bytes.
const LZ4_GREATEST_RATIO: u64 = 255;

/// How an image is stored.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    /// Raw, which is nvcc's default for cubins.
    None,
    /// One LZ4 block, as `-compress-all` writes it.
    Lz4,
    /// One zstd frame, which needs [`Driver::ZSTD`](cuship_arch::Driver::ZSTD) or newer.
    Zstd,
    /// Compressed in a way that cuship cannot unpack.
    Unknown,
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
            Self::Unknown => "unknown",
        })
    }
}

impl Codec {
    pub(crate) fn pack(self, image: &[u8], level: i32) -> io::Result<Cow<'_, [u8]>> {
        const LZ4_MODE: lz4::block::CompressionMode =
            lz4::block::CompressionMode::HIGHCOMPRESSION(6);
        match self {
            Self::None => Ok(image.into()),
            Self::Lz4 => lz4::block::compress(image, Some(LZ4_MODE), false).map(Cow::Owned),
            Self::Zstd => zstd::bulk::compress(image, level).map(Cow::Owned),
            Self::Unknown => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

/// Unpacks images one after another into a buffer that it reuses.
pub struct Unpacker {
    limit: u64,
    buffer: Vec<u8>,
    /// Made on first use. Making one asks the processor what it can do, which is slow in a virtual machine.
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

impl Unpacker {
    /// Images that unpack to more than `limit` bytes are refused.
    pub fn new(limit: u64) -> Self {
        Self {
            limit,
            buffer: Vec::new(),
            zstd: None,
        }
    }

    /// The cubin or PTX of a [readable](Entry::is_readable) entry.
    pub fn unpack<'a>(&'a mut self, entry: &Entry<'a>) -> Result<&'a [u8], Error> {
        let fail = |kind, problem: String| {
            let problem = format!("cannot unpack the {} image: {problem}", entry.code);
            Error::new(kind, entry.offset, problem)
        };
        if !entry.is_readable() {
            let problem = "its format is not understood".into();
            return Err(fail(ErrorKind::Unsupported, problem));
        }
        let codec = entry.codec;
        let packed = entry.packed();
        if codec == Codec::None {
            return Ok(&packed[entry.range_in_payload()]);
        }
        let size = entry.unpacked_payload_size();
        if size > self.limit {
            let problem = format!(
                "it declares {size} bytes, over the limit of {} (--max-image-size raises it)",
                self.limit
            );
            return Err(fail(ErrorKind::LimitExceeded, problem));
        }
        // Checked first, so that a damaged size field costs no memory.
        if !could_unpack_to(size, codec, packed) {
            let problem =
                format!("the {codec} data does not match the declared {size} bytes: damaged");
            return Err(fail(ErrorKind::Damaged, problem));
        }
        let size = size as usize;
        self.make_room(codec, size)
            .map_err(|error| fail(ErrorKind::LimitExceeded, error.to_string()))?;
        let unpacked = if codec == Codec::Zstd {
            let zstd = self.zstd.get_or_insert_default();
            zstd.decompress_to_buffer(packed, &mut self.buffer)
        } else {
            let size = size.try_into().unwrap_or(i32::MAX);
            lz4::block::decompress_to_buffer(packed, Some(size), &mut self.buffer)
        };
        let problem = match unpacked {
            Ok(length) if length == size => return Ok(&self.buffer[entry.range_in_payload()]),
            Ok(length) => format!("it has {length} bytes, not the declared {size}: damaged"),
            Err(error) => format!("damaged {codec} data ({error})"),
        };
        Err(fail(ErrorKind::Damaged, problem))
    }

    /// zstd writes into spare capacity, while LZ4 needs bytes that are initialised.
    fn make_room(&mut self, codec: Codec, size: usize) -> Result<(), TryReserveError> {
        if codec == Codec::Zstd {
            self.buffer.clear();
            return self.buffer.try_reserve_exact(size);
        }
        let growth = size.saturating_sub(self.buffer.len());
        self.buffer.try_reserve_exact(growth)?;
        self.buffer.resize(size, 0);
        Ok(())
    }
}

fn could_unpack_to(size: u64, codec: Codec, packed: &[u8]) -> bool {
    if codec != Codec::Zstd {
        return size <= packed.len() as u64 * LZ4_GREATEST_RATIO;
    }
    match zstd::zstd_safe::get_frame_content_size(packed) {
        Ok(Some(size_in_frame)) => size_in_frame <= size,
        Ok(None) => true,
        Err(_) => false,
    }
}
