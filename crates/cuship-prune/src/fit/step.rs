//! The ways to make a package smaller without losing a GPU or a driver.

use cuship_arch::{Driver, GpuSet};

use crate::{Aim, Compression, Policy};

/// Higher levels take twice as long, and gain under a hundredth.
const LEVEL: i32 = 19;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    DropUnloadable,
    Zstd,
    StripDevice,
    StripHost,
    StoreRaw,
}

impl Step {
    /// From the harmless to the costly.
    pub(super) const ALL: [Self; 5] = [
        Self::DropUnloadable,
        Self::Zstd,
        Self::StripDevice,
        Self::StripHost,
        Self::StoreRaw,
    ];

    pub fn what(self) -> &'static str {
        match self {
            Self::DropUnloadable => "drop images that no GPU would load",
            Self::Zstd => "compress with zstd",
            Self::StripDevice => "drop device debug and line info",
            Self::StripHost => "drop host symbols and debug info",
            Self::StoreRaw => "store images without LZ4",
        }
    }

    pub fn gives_up(self) -> &'static str {
        match self {
            Self::DropUnloadable | Self::Zstd => "nothing",
            Self::StripDevice => "source lines in GPU profilers",
            Self::StripHost => "private names in stack traces",
            Self::StoreRaw => "disk space once it is installed",
        }
    }

    /// The command and the flags that take this step alone, if a driver that has zstd is allowed.
    pub fn command(self) -> (&'static str, String) {
        match self {
            Self::DropUnloadable => ("prune", "--gpu all".into()),
            Self::Zstd => ("recompress", format!("--compress zstd --level {LEVEL}")),
            Self::StripDevice => ("prune", "--strip-device".into()),
            Self::StripHost => ("prune", "--strip".into()),
            Self::StoreRaw => ("recompress", "--compress none".into()),
        }
    }

    /// `min_driver` lets a file need a newer driver than it does.
    pub fn policy(self, min_driver: Option<Driver>) -> Policy {
        // An older one would be an order to undo zstd.
        let min_driver = min_driver.filter(|&driver| driver >= Driver::ZSTD);
        let compression = Compression {
            level: Some(LEVEL),
            min_driver,
            ..Compression::default()
        };
        let recompress = |aim| Policy {
            compression: Compression {
                aim,
                every_image: true,
                ..compression
            },
            ..Policy::default()
        };
        match self {
            Self::DropUnloadable => Policy {
                gpus: GpuSet::everything(),
                ..Policy::default()
            },
            Self::Zstd => recompress(Aim::OnlyZstd),
            Self::StripDevice => Policy {
                strip_device: true,
                compression,
                ..Policy::default()
            },
            Self::StripHost => Policy {
                strip: true,
                ..Policy::default()
            },
            Self::StoreRaw => recompress(Aim::OnlyRaw),
        }
    }
}
