//! The compression around a tar file or a single file.

use std::io::{self, BufRead, BufWriter, Read, Write};
use std::path::Path;

use cuship_base::Result;
use cuship_disk::{Shared, Staged};
use flate2::CrcWriter;
use flate2::bufread::GzDecoder;

use crate::format::deflate::Deflater;
pub use crate::format::deflate::Effort;
use crate::limits::Budget;
use crate::volume::HEAD_SIZE;

/// The magic number, deflate, no flags, no time, no extra flags, and Unix (RFC 1952).
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3];
const XZ_PRESET: u32 = 6;
const ZSTD_LEVEL: i32 = 12;
/// Higher levels need more memory on each thread than the prune of a whole image should take.
const QUICK_ZSTD_LEVEL: i32 = 9;
/// What `zstd --long=31` needs, and the most that the format's own library reads.
const ZSTD_WINDOW_LOG: u32 = 31;
/// Each thread of xz or zstd takes memory of its own.
const MOST_THREADS: usize = 8;
const BUFFER_SIZE: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Compression {
    None,
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

impl Compression {
    pub fn by_magic(head: &[u8]) -> Self {
        match head {
            [0x1f, 0x8b, 8, ..] => Self::Gzip,
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Self::Bzip2,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            // A frame, or one to skip, with which pzstd starts.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            _ => Self::None,
        }
    }

    /// The first bytes of what `data` unpacks to, unless it is damaged.
    pub fn head(self, data: &[u8]) -> Option<Vec<u8>> {
        let mut head = Vec::with_capacity(HEAD_SIZE);
        let mut reader = self.decode(data).ok()?.take(HEAD_SIZE as u64);
        reader.read_to_end(&mut head).ok()?;
        Some(head)
    }

    /// Unpacks `packed` into a nameless file in `scratch`, within the limits.
    pub fn unpack(self, packed: &[u8], budget: &Budget, scratch: &Path) -> Result<Shared> {
        let data = Staged::spool(
            self.decode(packed)?,
            budget.unpacked_left().saturating_add(1),
            scratch,
        )?;
        budget.add_unpacked(data.len() as u64)?;
        Ok(data.into())
    }

    pub fn decode(self, data: &[u8]) -> io::Result<Box<dyn Read + '_>> {
        match self {
            Self::Gzip => Ok(Box::new(PaddedGzip(GzDecoder::new(data)))),
            _ => self.decode_stream(data),
        }
    }

    pub fn decode_stream<'s>(self, stream: impl BufRead + 's) -> io::Result<Box<dyn Read + 's>> {
        Ok(match self {
            Self::None => Box::new(stream),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stream)),
            Self::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(stream)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(stream)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
        })
    }

    /// Compresses all that `contents` writes.
    pub fn encode(
        self,
        contents: Contents,
        mut out: impl Write + Send,
        effort: Effort,
    ) -> io::Result<()> {
        let threads = rayon::current_num_threads().min(MOST_THREADS) as u32;
        match self {
            Self::None => {
                let mut out = BufWriter::with_capacity(BUFFER_SIZE, out);
                contents(&mut out).and_then(|()| out.flush())
            }
            Self::Gzip => {
                out.write_all(&GZIP_HEADER)?;
                let mut encoder = CrcWriter::new(Deflater::new(out, effort));
                contents(&mut encoder)?;
                // gzip stores the size modulo 4 GiB.
                let trailer = [encoder.crc().sum(), encoder.crc().amount()].map(u32::to_le_bytes);
                encoder
                    .into_inner()
                    .finish()?
                    .write_all(trailer.as_flattened())
            }
            // On one thread, since some readers stop after the first of several bzip2 streams.
            Self::Bzip2 => {
                let mut encoder = bzip2::write::BzEncoder::new(out, bzip2::Compression::best());
                contents(&mut encoder).and_then(|()| encoder.try_finish())
            }
            Self::Xz => {
                let stream = liblzma::stream::MtStreamBuilder::new()
                    .preset(XZ_PRESET)
                    .threads(threads)
                    .check(liblzma::stream::Check::Crc64)
                    .encoder()?;
                let mut encoder = liblzma::write::XzEncoder::new_stream(out, stream);
                contents(&mut encoder).and_then(|()| encoder.try_finish())
            }
            Self::Zstd => {
                let level = match effort {
                    Effort::Usual => ZSTD_LEVEL,
                    Effort::Quick => QUICK_ZSTD_LEVEL,
                };
                let mut encoder = zstd::Encoder::new(out, level)?;
                encoder.multithread(threads)?;
                encoder.include_checksum(true)?;
                contents(&mut encoder).and_then(|()| encoder.do_finish())
            }
        }
    }
}

/// Writes the same bytes each time that it is called, so that they need not be stored.
pub type Contents<'c> = &'c (dyn Fn(&mut dyn Write) -> io::Result<()> + Sync);

/// Reads gzip streams one after another, and like gzip ignores zeros after the last.
struct PaddedGzip<'d>(GzDecoder<&'d [u8]>);

impl Read for PaddedGzip<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.0.read(buffer)?;
            let rest = *self.0.get_ref();
            if count > 0 || buffer.is_empty() || rest.iter().all(|&byte| byte == 0) {
                return Ok(count);
            }
            self.0 = GzDecoder::new(rest);
        }
    }
}
