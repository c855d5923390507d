//! Getting a layer's blob, and unpacking it as it comes.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread;

use cuship_base::{Fault, Progress, Result, damaged, unsupported};
use cuship_disk::{Shared, Staged};
use cuship_package::Budget;
use cuship_package::format::compression::Compression;
use cuship_package::format::tar::Tar;

use crate::cache::LayerCache;
use crate::documents::{Descriptor, Digest};
use crate::layer::{PIECE_SIZE, compression_of, join, spool};
use crate::source::Source;

/// What the layers of one platform are fetched with.
pub(crate) struct Fetcher {
    pub source: Arc<Source>,
    pub budget: Budget,
    pub cache: Option<Arc<LayerCache>>,
    pub progress: Arc<dyn Progress>,
    /// Whether the output will need the blobs of unchanged layers.
    pub keeps_blobs: bool,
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
