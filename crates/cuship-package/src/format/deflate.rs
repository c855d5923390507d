//! One deflate stream from many threads.
//!
//! Each chunk is compressed on its own, primed with the 32 KiB before it, and ends on a byte
//! boundary. Joined, they are an ordinary stream, the same for any number of threads.

use std::io::{self, Write};

use flate2::{Compress, Compression, FlushCompress};
use rayon::prelude::*;

const CHUNK: usize = 1 << 20;
const WINDOW: usize = 32 << 10;

#[derive(Clone, Copy)]
pub enum Effort {
    /// The usual level for every byte, since a package may have a size limit to meet.
    Usual,
    /// For the gigabytes of an image: a lower level, and none for what is compressed already, as most device code is.
    Quick,
}

/// Deflates what is written to it. Nothing is whole before [`Deflater::finish`].
pub(crate) struct Deflater<W> {
    out: W,
    effort: Effort,
    /// The end of the last batch, followed by the one that is being filled.
    input: Vec<u8>,
    batch_start: usize,
    /// The last batch, which is written while the next is compressed.
    output: Vec<Vec<u8>>,
}

impl<W: Write + Send> Deflater<W> {
    pub(crate) fn new(out: W, effort: Effort) -> Self {
        Self {
            out,
            effort,
            input: Vec::new(),
            batch_start: 0,
            output: Vec::new(),
        }
    }

    pub(crate) fn finish(mut self) -> io::Result<W> {
        self.compress_batch(true)?;
        for chunk in &self.output {
            self.out.write_all(chunk)?;
        }
        Ok(self.out)
    }

    fn room(&self) -> usize {
        let chunks = rayon::current_num_threads().clamp(4, 16) * 4;
        self.batch_start + chunks * CHUNK - self.input.len()
    }

    fn compress_batch(&mut self, is_last: bool) -> io::Result<()> {
        let (input, effort) = (&self.input, self.effort);
        let compress = |start: usize| {
            let end = input.len().min(start + CHUNK);
            let flush = if is_last && end == input.len() {
                FlushCompress::Finish
            } else {
                FlushCompress::Sync
            };
            let (before, chunk) = input[..end].split_at(start);
            let window = &before[start.saturating_sub(WINDOW)..];
            deflate(chunk, window, effort.level_for(chunk)?, flush)
        };
        let starts = (self.batch_start..input.len().max(1)).into_par_iter();
        let (written, compressed) = rayon::join(
            || {
                self.output
                    .iter()
                    .try_for_each(|chunk| self.out.write_all(chunk))
            },
            || {
                starts
                    .step_by(CHUNK)
                    .with_max_len(1)
                    .map(compress)
                    .collect()
            },
        );
        self.output = written.and(compressed)?;
        self.input.drain(..self.input.len().saturating_sub(WINDOW));
        self.batch_start = self.input.len();
        Ok(())
    }
}

impl<W: Write + Send> Write for Deflater<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A full batch waits for one more byte, since it may be the last.
        if self.room() == 0 && !bytes.is_empty() {
            self.compress_batch(false)?;
        }
        let taken = bytes.len().min(self.room());
        self.input.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    /// Does nothing, so that the stream depends on the bytes alone.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Effort {
    fn level_for(self, chunk: &[u8]) -> io::Result<Compression> {
        const QUICK: Compression = Compression::new(3);
        const SAMPLES: usize = 8;
        const SAMPLE_SIZE: usize = 8 << 10;
        if let Self::Usual = self {
            return Ok(Compression::default());
        }
        for part in chunk.chunks(CHUNK / SAMPLES) {
            let sample = &part[..part.len().min(SAMPLE_SIZE)];
            let packed = deflate(sample, &[], QUICK, FlushCompress::Finish)?;
            if packed.len() < sample.len() - sample.len() / 32 {
                return Ok(QUICK);
            }
        }
        Ok(Compression::none())
    }
}

fn deflate(
    chunk: &[u8],
    window: &[u8],
    level: Compression,
    flush: FlushCompress,
) -> io::Result<Vec<u8>> {
    let mut compress = Compress::new(level, false);
    if !window.is_empty() {
        compress.set_dictionary(window)?;
    }
    let mut out = Vec::with_capacity(chunk.len() + chunk.len() / 4 + 1024);
    compress.compress_vec(chunk, &mut out, flush)?;
    if compress.total_in() != chunk.len() as u64 || out.len() == out.capacity() {
        return Err(io::Error::other(
            "deflate needed more room than its worst case",
        ));
    }
    Ok(out)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use sha2::{Digest, Sha256};

    use super::*;

    fn deflated(data: &[u8], piece_size: usize, threads: usize) -> Vec<u8> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        pool.unwrap().install(|| {
            let mut deflater = Deflater::new(Vec::new(), Effort::Quick);
            for piece in data.chunks(piece_size) {
                deflater.write_all(piece).unwrap();
            }
            deflater.finish().unwrap()
        })
    }

    #[test]
    fn the_stream_depends_on_the_bytes_alone() {
        let noise = (0..2 * CHUNK as u32 / 32).flat_map(|seed| Sha256::digest(seed.to_le_bytes()));
        let mut data = b"kernel ".repeat(CHUNK / 4);
        data.extend(noise);
        data.extend(b"fatbin ".repeat(2 * CHUNK));
        // With four threads, a batch has 16 chunks.
        for length in [0, 1, CHUNK, 16 * CHUNK, 16 * CHUNK + 1] {
            let (data, mut back) = (&data[..length], Vec::new());
            let packed = deflated(data, usize::MAX, 4);
            assert!(packed == deflated(data, 4097, 5), "{length}");
            assert!(packed.len() < 2 * CHUNK + CHUNK / 4, "{length}");
            let mut reader = flate2::read::DeflateDecoder::new(&packed[..]);
            reader.read_to_end(&mut back).unwrap();
            assert!(back == data, "{length}");
        }
    }
}
