//! Storing images with another codec.

use std::collections::HashMap;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuship_arch::Driver;
use cuship_base::{Error, Fault, invalid};
use cuship_binary::{Binary, FatbinId};
use cuship_disk::Mapped;
use cuship_fatbin::{Codec, Entry};

use crate::ReadOptions;

/// How kept images are to be stored. By default, they stay as they are.
#[derive(Debug, Clone, Copy, Default)]
pub struct Compression {
    /// The codec for every image that can be repacked.
    pub codec: Option<Codec>,
    /// zstd's level.
    pub level: Option<i32>,
    /// The oldest driver that has to load the result.
    pub min_driver: Option<Driver>,
    /// Try every image anew, with the best codec that is allowed unless `codec` names one.
    pub every_image: bool,
}

impl Compression {
    const DEFAULT_LEVEL: i32 = 9;

    pub(super) fn validate(&self) -> Result<(), Error> {
        match self.min_driver {
            Some(driver) if self.codec == Some(Codec::Zstd) && self.forbids_zstd() => {
                Err(invalid(format!(
                    "zstd needs driver {}, but the oldest driver is to be {driver}",
                    Driver::ZSTD
                ))
                .at("--compress zstd"))
            }
            _ => Ok(()),
        }
    }

    fn forbids_zstd(&self) -> bool {
        self.min_driver.is_some_and(|driver| driver < Driver::ZSTD)
    }

    pub(super) fn is_active(&self) -> bool {
        self.codec.is_some() || self.every_image || self.forbids_zstd()
    }

    /// The codec for a file that already needs the driver `floor`.
    pub(super) fn codec_for(&self, floor: Option<Driver>) -> Codec {
        let zstd_is_free = self
            .min_driver
            .or(floor)
            .is_some_and(|driver| driver >= Driver::ZSTD);
        self.codec.unwrap_or(if zstd_is_free {
            Codec::Zstd
        } else {
            Codec::Lz4
        })
    }

    /// The codec and level for a new cubin: those that are asked for, or else the codec of its PTX.
    pub(super) fn for_cubin_of(&self, ptx: &Entry) -> (Codec, i32) {
        let inherited = if ptx.codec == Codec::Zstd && self.forbids_zstd() {
            Codec::Lz4
        } else {
            ptx.codec
        };
        (
            self.codec.unwrap_or(inherited),
            self.level.unwrap_or(Self::DEFAULT_LEVEL),
        )
    }

    /// Whether to store an entry with `codec`.
    fn wish(&self, entry: &Entry, codec: Codec) -> Wish {
        let if_smaller_when = |condition| if condition { Wish::IfSmaller } else { Wish::No };
        match (entry.codec, codec) {
            _ if !entry.is_repackable() => Wish::No,
            (Codec::None, Codec::None) => Wish::No,
            (_, Codec::None) => Wish::AtAnySize,
            (Codec::Zstd, Codec::Lz4) if self.codec.is_some() || self.forbids_zstd() => {
                Wish::AtAnySize
            }
            (Codec::Zstd, Codec::Lz4) => Wish::No,
            (old, new) if old == new => if_smaller_when(self.every_image || self.level.is_some()),
            _ => if_smaller_when(self.every_image || self.codec.is_some()),
        }
    }
}

#[derive(PartialEq)]
enum Wish {
    No,
    IfSmaller,
    AtAnySize,
}

/// Entries in their new form. They wait in a nameless file, since they may not fit in memory.
pub(super) struct Repacked {
    data: Mapped,
    ranges: HashMap<(FatbinId, usize), Range<usize>>,
}

impl Repacked {
    /// `entries` names each by its fatbin and its index there.
    pub(super) fn new(
        binary: &Binary,
        entries: &[(FatbinId, usize)],
        (compression, codec): (&Compression, Codec),
        scratch: &Path,
        options: &ReadOptions,
    ) -> Result<Self, Fault> {
        let (file, end) = (tempfile::tempfile_in(scratch)?, AtomicUsize::new(0));
        let level = compression.level.unwrap_or(Compression::DEFAULT_LEVEL);
        let results = crate::scan::with_unpackers(entries, options, |unpacker, &(id, index)| {
            let entry = &binary.section(id).fatbins[id.fatbin].entries[index];
            let wish = compression.wish(entry, codec);
            if wish == Wish::No {
                return Ok::<_, Fault>(None);
            }
            let repacked = unpacker
                .unpack(entry)
                .and_then(|image| entry.repack(image, codec, level));
            let bytes = repacked.map_err(|error| binary.locate(id, error))?;
            if wish == Wish::IfSmaller && bytes.len() >= entry.bytes.len() {
                return Ok(None);
            }
            let start = end.fetch_add(bytes.len(), Ordering::Relaxed);
            file.write_all_at(&bytes, start as u64)?;
            Ok(Some(((id, index), start..start + bytes.len())))
        });
        let ranges = results
            .into_iter()
            .filter_map(Result::transpose)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            data: Mapped::of(&file)?,
            ranges,
        })
    }

    /// Empty if the entry stays as it is.
    pub(super) fn get(&self, id: FatbinId, entry: usize) -> &[u8] {
        self.ranges
            .get(&(id, entry))
            .map_or(&[], |range| &self.data[range.clone()])
    }
}
