//! Storing images with another codec, or without their debug information.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuship_base::Result;
use cuship_binary::Binary;
use cuship_disk::{Shared, Staged};
use cuship_fatbin::Codec;
use cuship_inventory::ReadOptions;

use super::images::ImagePlan;
use crate::compression::{Compression, Wish};
use crate::policy::Policy;

/// A nameless file to which several threads add new entries, since those may not fit in memory.
pub(super) struct Spool(Staged, AtomicUsize);

impl Spool {
    pub(super) fn new_in(scratch: &Path) -> Result<Self> {
        Ok(Self(Staged::new_in(scratch)?, 0.into()))
    }

    /// Returns where the bytes are.
    pub(super) fn add(&self, bytes: &[u8]) -> Result<std::ops::Range<usize>> {
        let start = self.1.fetch_add(bytes.len(), Ordering::Relaxed);
        self.0.file().write_all_at(bytes, start as u64)?;
        Ok(start..start + bytes.len())
    }

    pub(super) fn finish(self) -> Result<Shared> {
        Ok(self.0.map()?.into())
    }
}

/// Stores the kept images anew, if the policy asks for that, and notes in the plan where each now is.
pub(super) fn repack(
    plan: &mut ImagePlan,
    binary: &Binary,
    policy: &Policy,
    scratch: &Path,
    options: &ReadOptions,
) -> Result<Option<Shared>> {
    let compression = &policy.compression;
    if !compression.is_active() && !policy.strip_device {
        return Ok(None);
    }
    let floor = plan
        .coverage()
        .least_driver(policy.gpus_of_interest(plan.file.cpu));
    let codec = compression.codec_for(floor.map(|need| need.driver));
    let mut kept = Vec::new();
    for (index, fatbin) in plan.fatbins.iter().enumerate() {
        // Fatbins among other data will be held, so packing them tighter would be wasted.
        if binary.may_rewrite(fatbin.placed.id) || codec.is_some_and(|codec| codec != Codec::Zstd) {
            let reasons = fatbin.selection.reasons.iter().enumerate();
            kept.extend(
                reasons
                    .filter(|(_, reason)| reason.keeps())
                    .map(|(image, _)| (index, fatbin.placed.id, image)),
            );
        }
    }
    let (spool, level) = (
        Spool::new_in(scratch)?,
        compression.level.unwrap_or(Compression::DEFAULT_LEVEL),
    );
    let ranges = options.with_unpackers(&kept, |unpacker, &(_, id, image)| {
        let entry = &binary.section(id).fatbins[id.fatbin].entries[image];
        let wish = codec.map_or(Wish::No, |codec| compression.wish(entry, codec));
        if wish == Wish::No && !(policy.strip_device && entry.is_repackable()) {
            return Ok::<_, cuship_base::Fault>(None);
        }
        let locate = |error| binary.locate(id, error);
        let image = unpacker.unpack(entry).map_err(locate)?;
        let stripped = policy
            .strip_device
            .then(|| cuship_fatbin::strip(entry.code.kind, image))
            .flatten();
        if wish == Wish::No && stripped.is_none() {
            return Ok(None);
        }
        let codec = codec.filter(|_| wish != Wish::No).unwrap_or(entry.codec);
        let bytes = entry
            .repack(stripped.as_deref().unwrap_or(image), codec, level)
            .map_err(locate)?;
        options.progress.advance(entry.bytes.len() as u64);
        if wish != Wish::AtAnySize && bytes.len() >= entry.bytes.len() {
            return Ok(None);
        }
        Ok(Some((codec, spool.add(&bytes)?, stripped.is_some())))
    });
    for (&(fatbin, _, image), range) in kept.iter().zip(ranges) {
        if let Some((codec, range, is_stripped)) = range? {
            plan.fatbins[fatbin].repacked.insert(image, (codec, range));
            plan.fatbins[fatbin].stripped += usize::from(is_stripped);
        }
    }
    spool.finish().map(Some)
}
