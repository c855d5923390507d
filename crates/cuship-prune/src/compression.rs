//! How kept images are to be stored.

use cuship_arch::Driver;
use cuship_base::{Error, invalid};
use cuship_fatbin::{Codec, Entry};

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
    pub aim: Aim,
}

/// What to do where no codec is named.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Aim {
    /// zstd where that raises no driver, and LZ4 elsewhere.
    #[default]
    SmallFiles,
    /// The same zstd, and no change elsewhere.
    OnlyZstd,
    /// No compression where zstd would raise the driver, since a package compresses raw images better than LZ4 ones.
    OnlyRaw,
}

impl Compression {
    pub(crate) const DEFAULT_LEVEL: i32 = 9;

    pub(crate) fn validate(&self) -> Result<(), Error> {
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

    pub(crate) fn is_active(&self) -> bool {
        self.codec.is_some() || self.every_image || self.forbids_zstd()
    }

    /// The codec for a file that already needs the driver `floor`. `None` if each image keeps its own.
    pub(crate) fn codec_for(&self, floor: Option<Driver>) -> Option<Codec> {
        let zstd_is_free = self
            .min_driver
            .or(floor)
            .is_some_and(|driver| driver >= Driver::ZSTD);
        let best = match (self.aim, zstd_is_free) {
            (Aim::SmallFiles | Aim::OnlyZstd, true) => Some(Codec::Zstd),
            (Aim::SmallFiles, false) => Some(Codec::Lz4),
            (Aim::OnlyRaw, false) => Some(Codec::None),
            (Aim::OnlyZstd, false) | (Aim::OnlyRaw, true) => None,
        };
        self.codec.or(best).filter(|_| self.is_active())
    }

    /// The codec and level for a new cubin: those that are asked for, or else the codec of its PTX.
    pub(crate) fn for_cubin_of(&self, ptx: &Entry) -> (Codec, i32) {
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
    pub(crate) fn wish(&self, entry: &Entry, codec: Codec) -> Wish {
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
pub(crate) enum Wish {
    No,
    IfSmaller,
    AtAnySize,
}
