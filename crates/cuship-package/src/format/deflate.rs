//! One deflate stream from many threads.
//!
//! Each chunk is compressed on its own, primed with the 32 KiB before it, and ends on a byte
//! boundary. Joined, they are an ordinary stream, the same for any number of threads.

use std::io::{self, Write};

use flate2::{Compress, Compression, FlushCompress};
use rayon::prelude::*;

const CHUNK: usize = 1 << 20;
const WINDOW: usize = 32 << 10;

/// Writes `data` deflated, and reports its progress through the input.
pub(crate) fn write(data: &[u8], out: &mut impl Write, advance: impl Fn(u64)) -> io::Result<()> {
    let starts: Vec<usize> = (0..data.len().max(1)).step_by(CHUNK).collect();
    for batch in starts.chunks(rayon::current_num_threads().clamp(4, 16) * 8) {
        let chunks: io::Result<Vec<Vec<u8>>> = batch
            .par_iter()
            .with_max_len(1)
            .map(|&start| chunk(data, start))
            .collect();
        chunks?.iter().try_for_each(|chunk| out.write_all(chunk))?;
        advance((data.len() - batch[0]).min(batch.len() * CHUNK) as u64);
    }
    Ok(())
}

fn chunk(data: &[u8], start: usize) -> io::Result<Vec<u8>> {
    let input = &data[start..data.len().min(start + CHUNK)];
    let mut compress = Compress::new(Compression::default(), false);
    if start > 0 {
        compress.set_dictionary(&data[start - WINDOW..start])?;
    }
    let flush = if start + CHUNK >= data.len() {
        FlushCompress::Finish
    } else {
        FlushCompress::Sync
    };
    let mut out = Vec::with_capacity(input.len() + input.len() / 4 + 1024);
    compress.compress_vec(input, &mut out, flush)?;
    if compress.total_in() != input.len() as u64 || out.len() == out.capacity() {
        return Err(io::Error::other(
            "deflate needed more room than its worst case",
        ));
    }
    Ok(out)
}
