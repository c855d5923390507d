//! One layer. It is unpacked into a single nameless file, and never under the names of its members.

use std::cell::Cell;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use cuship_base::{Fault, Progress, Result};
use cuship_disk::{Shared, Staged};
use cuship_package::Budget;
use cuship_package::format::compression::{Compression, Contents, Effort};
use cuship_package::format::tar::is_header;

use crate::documents::{Digest, Hasher};

pub(crate) const PIECE_SIZE: usize = 1 << 20;
const PIECES_IN_FLIGHT: usize = 4;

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

pub(crate) fn join<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Unpacks a stream within the limits. Other threads show each piece to `inspect` and write it,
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
        let (to_writer, inspected) = mpsc::sync_channel(PIECES_IN_FLIGHT);
        scope.spawn(move || {
            pieces.into_iter().try_for_each(|piece| {
                inspect(&piece);
                to_writer.send(piece)
            })
        });
        let writer = scope.spawn(|| {
            inspected
                .into_iter()
                .try_for_each(|piece| staged.file().write_all(&piece))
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

/// Shows each piece to `inspect` on its way to `out`.
struct Inspected<W, F> {
    out: W,
    inspect: F,
}

impl<W: Write, F: FnMut(&[u8])> Write for Inspected<W, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.out.write(&bytes[..bytes.len().min(PIECE_SIZE)])?;
        (self.inspect)(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// The digest of all that `write` sends to `out`.
fn digest_of<W: Write>(
    out: W,
    write: impl FnOnce(&mut Inspected<W, &mut (dyn FnMut(&[u8]) + Send)>) -> io::Result<()>,
) -> io::Result<Digest> {
    let mut hasher = Hasher::usual();
    write(&mut Inspected {
        out,
        inspect: &mut |piece| hasher.update(piece),
    })?;
    Ok(hasher.finish())
}

pub(crate) struct Packed {
    pub blob: Staged,
    pub digest: Digest,
    pub diff_id: Digest,
}

/// Compresses a layer as it is made, so that its plain form never takes up the disk.
pub(crate) fn pack(
    plain: Contents,
    compression: Compression,
    scratch: &Path,
    progress: &dyn Progress,
) -> Result<Packed> {
    let blob = Staged::ordinary_in(scratch)?;
    let inspect = |piece: &[u8]| progress.advance(piece.len() as u64);
    let counted: Contents = &|out| plain(&mut Inspected { out, inspect });
    let (digest, diff_id) = thread::scope(|scope| {
        let diff_id = scope.spawn(|| digest_of(io::sink(), |out| plain(out)));
        let digest = digest_of(blob.file(), |out| {
            compression.encode(counted, out, Effort::Quick)
        });
        (digest, join(diff_id))
    });
    Ok(Packed {
        digest: digest?,
        diff_id: diff_id?,
        blob,
    })
}
