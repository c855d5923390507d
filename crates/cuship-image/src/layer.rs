//! One layer. It is unpacked into a single nameless file, and never under the names of its members.

use crate::stored::Fetcher;
use std::cell::Cell;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use cuship_base::{Fault, Result, damaged, unsupported};
use cuship_disk::{Shared, Staged};
use cuship_package::Budget;
use cuship_package::format::compression::Compression;
use cuship_package::format::tar::{Tar, is_header};

use crate::documents::{Descriptor, Digest};

const PIECE_SIZE: usize = 1 << 20;
const PIECES_IN_FLIGHT: usize = 4;
/// Higher levels need more memory on each thread than a whole run should take.
const ZSTD_LEVEL: i32 = 9;

/// How the annotations start that tell where the files of a layer lie, so that it can be pulled lazily.
const LAZY_PULL_KEYS: [&str; 6] = [
    "containerd.io/snapshot/",
    "io.containers.estargz.",
    "io.containers.zstd-chunked.",
    "io.github.containers.zstd-chunked.",
    "com.amazon.soci.",
    "containerd.io/uncompressed",
];

pub(crate) fn is_for_lazy_pulls(annotation: &str) -> bool {
    LAZY_PULL_KEYS
        .iter()
        .any(|prefix| annotation.starts_with(prefix))
}

/// By its contents, as container tools go, since media types are often wrong.
pub(crate) fn compression_of(blob: &[u8]) -> Compression {
    if is_header(blob) {
        Compression::None
    } else {
        Compression::by_magic(blob)
    }
}

/// Counts what is taken from a stream.
struct Counted<'c, R> {
    rest: R,
    taken: &'c Cell<u64>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.rest.read(buffer)?;
        self.taken.set(self.taken.get() + count as u64);
        Ok(count)
    }
}

fn join<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Unpacks a stream within the limits. A second thread writes each piece and shows it to `inspect`,
/// since unpacking is the one step that cannot be spread over cores.
pub(crate) fn spool(
    packed: impl Read,
    compression: Compression,
    budget: &Budget,
    scratch: &Path,
    mut inspect: impl FnMut(&[u8]) + Send,
    advance: impl Fn(u64),
) -> Result<Shared> {
    let (staged, taken) = (Staged::new_in(scratch)?, Cell::new(0));
    let counted = BufReader::with_capacity(
        PIECE_SIZE / 16,
        Counted {
            rest: packed,
            taken: &taken,
        },
    );
    let mut stream = compression.decode_stream(counted)?;
    thread::scope(|scope| {
        let (sender, pieces) = mpsc::sync_channel::<Vec<u8>>(PIECES_IN_FLIGHT);
        let writer = scope.spawn(|| {
            pieces.into_iter().try_for_each(|piece| {
                inspect(&piece);
                staged.file().write_all(&piece)
            })
        });
        let (mut reported, mut unpacked) = (0, 0);
        loop {
            let mut piece = Vec::with_capacity(PIECE_SIZE);
            let count = stream
                .by_ref()
                .take(PIECE_SIZE as u64)
                .read_to_end(&mut piece)? as u64;
            unpacked += count;
            budget.add_unpacked(count)?;
            budget.limits.check_expansion(taken.get(), unpacked)?;
            advance(taken.get() - std::mem::replace(&mut reported, taken.get()));
            if count == 0 || sender.send(piece).is_err() {
                break;
            }
        }
        drop(sender);
        Ok::<_, Fault>(join(writer)?)
    })?;
    Ok(staged.map()?.into())
}

/// Unpacks a layer, and checks both of its digests.
pub(crate) fn unpack(descriptor: &Descriptor, diff_id: &Digest, fetcher: &Fetcher) -> Result<Tar> {
    if !descriptor.media_type.contains(".tar") || descriptor.media_type.ends_with("+encrypted") {
        return Err(unsupported(format!(
            "its media type {} is not supported",
            descriptor.media_type
        )));
    }
    descriptor.check_blob_size()?;
    let Fetcher {
        source,
        budget,
        progress,
        ..
    } = fetcher;
    budget.limits.check_unpacked_size(descriptor.size)?;
    let mut hasher = diff_id.hasher();
    let mut unpack = |packed: &mut dyn Read, compression| {
        spool(
            packed,
            compression,
            budget,
            &source.scratch,
            |piece| hasher.update(piece),
            |bytes| progress.advance(bytes),
        )
    };
    let (blob, compression, data) = match source.download(descriptor) {
        Some(download) => {
            let kept = fetcher
                .keeps_blobs
                .then(|| Staged::new_in(&source.scratch))
                .transpose()?;
            let (compression, data) =
                while_downloading(download, descriptor, kept.as_ref(), unpack)?;
            (
                kept.map(|kept| kept.map()).transpose()?.map(Shared::from),
                compression,
                data,
            )
        }
        None => {
            let blob = source.unchecked_blob(descriptor)?;
            let compression = compression_of(&blob);
            let data = thread::scope(|scope| {
                let check = scope.spawn(|| descriptor.digest.verify(&blob));
                let data = if compression == Compression::None {
                    Ok(blob.clone())
                } else {
                    unpack(&mut &blob[..], compression)
                };
                // First, since it explains any other failure.
                join(check).and(data)
            })?;
            if compression == Compression::None && descriptor.digest != *diff_id {
                hasher.update(&data);
            }
            (Some(blob), compression, data)
        }
    };
    let found = hasher.finish();
    if found != *diff_id && (compression != Compression::None || descriptor.digest != *diff_id) {
        return Err(damaged(format!(
            "it unpacks to {found}, and the configuration's diff id is {diff_id}"
        )));
    }
    if let Some(blob) = blob.filter(|_| fetcher.keeps_blobs) {
        source.remember(&descriptor.digest, blob);
    }
    Tar::of_unpacked(data, compression, budget)
}

/// Unpacks a blob as it comes, while a second thread hashes it and writes it to `kept`.
fn while_downloading(
    mut download: impl Read + Send,
    descriptor: &Descriptor,
    kept: Option<&Staged>,
    mut unpack: impl FnMut(&mut dyn Read, Compression) -> Result<Shared>,
) -> Result<(Compression, Shared)> {
    let (mut from_pipe, mut to_pipe) = io::pipe()?;
    thread::scope(|scope| {
        let fetch = scope.spawn(move || {
            let mut hasher = descriptor.digest.hasher();
            loop {
                let mut piece = Vec::with_capacity(PIECE_SIZE);
                if download
                    .by_ref()
                    .take(PIECE_SIZE as u64)
                    .read_to_end(&mut piece)?
                    == 0
                {
                    return descriptor.digest.expect(hasher);
                }
                hasher.update(&piece);
                kept.iter()
                    .try_for_each(|kept| kept.file().write_all(&piece))?;
                to_pipe.write_all(&piece)?;
            }
        });
        let mut start = Vec::new();
        let unpacked = from_pipe
            .by_ref()
            .take(PIECE_SIZE as u64)
            .read_to_end(&mut start)
            .map_err(Fault::from)
            .and_then(|_| {
                let compression = compression_of(&start);
                Ok((
                    compression,
                    unpack(&mut start.as_slice().chain(&mut from_pipe), compression)?,
                ))
            });
        // If unpacking has failed, the digest may still tell why.
        let _ = io::copy(&mut from_pipe, &mut io::sink());
        join(fetch).and(unpacked)
    })
}

/// Compresses a layer, and returns it with its diff id.
pub(crate) fn pack(
    plain: Shared,
    compression: Compression,
    scratch: &Path,
    advance: impl Fn(u64),
) -> Result<(Shared, Digest)> {
    if compression == Compression::None {
        let diff_id = Digest::of(&plain);
        advance(plain.len() as u64);
        return Ok((plain, diff_id));
    }
    let packed = Staged::new_in(scratch)?;
    let diff_id = thread::scope(|scope| {
        let hashing = scope.spawn(|| Digest::of(&plain));
        compression.encode_with(&plain, packed.file(), ZSTD_LEVEL, advance)?;
        Ok::<_, Fault>(join(hashing))
    })?;
    Ok((packed.map()?.into(), diff_id))
}
