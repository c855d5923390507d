//! Finds fatbins in ELF, ar and PE files, and writes those files around changed ones.
//!
//! [`Binary::read`] gives the objects, sections and fatbins of a file. [`Binary::rewrite`] describes
//! a new file as a [`Splice`] of the old one. The `cuship-verify` crate checks such a file once it is
//! written.
//!
//! ```
//! let data = include_bytes!("../../../fixtures/libsample.so");
//! let binary = cuship_binary::Binary::read(data)?;
//! assert_eq!(binary.fatbins().count(), 2);
//! # Ok::<(), cuship_binary::Error>(())
//! ```

mod amd;
mod archive;
mod host_lto;
mod layout;
mod linked;
mod model;
mod pending;
mod read;
mod recipe;
mod relocatable;
mod rewrite;
mod search;
mod splice;
mod strip;
mod stub;
mod windows;

use cuship_base::{ErrorKind, Fault};

pub use amd::AmdCode;
pub use archive::inline_thin_archive;
pub use model::{Binary, Cpu, FatbinId, Format, Object, Role, Section, is_relocatable_code};
pub use pending::Hold;
pub use read::may_hold_device_code;
pub use recipe::Recipe;
pub use rewrite::{Edits, Rewritten};
pub use splice::Splice;
pub use strip::{Stripped, is_strippable, strip};
pub use stub::{Need, Restoring, Stub, stub};

/// The magic number of the wrapper that nvcc puts in front of its pointer to a fatbin.
const WRAPPER_MAGIC: u32 = 0x4662_43b1;
/// How far that pointer is from the wrapper's start.
const WRAPPER_POINTER: u64 = 8;
/// A wrapper of this version also lists the inputs of a device link.
const LINKED_WRAPPER_VERSION: u32 = 2;

/// Why a file could not be read or rewritten.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The host's ELF structure is damaged or unsupported.
    #[error(transparent)]
    Elf(#[from] cuship_elf::Error),
    /// A fatbin or an image is damaged or unsupported.
    #[error(transparent)]
    Fatbin(#[from] cuship_fatbin::Error),
    /// A static archive is damaged.
    #[error("damaged archive at offset {offset:#x}: {problem}")]
    Archive {
        /// Where the member's header starts.
        offset: usize,
        /// What is wrong there.
        problem: String,
    },
    /// A PE or COFF file is damaged.
    #[error("damaged Windows file: {0}")]
    Windows(String),
    /// The file is sound, but cuship cannot do this to it.
    #[error("{0}")]
    Unsupported(String),

    /// Another error, with the part of the file that it arose in.
    #[error("{place}: {cause}")]
    Within {
        /// Such as `member scan.o` or `section .nv_fatbin`.
        place: String,
        /// The error there.
        cause: Box<Error>,
    },
}

impl Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Within { cause, .. } => cause.kind(),
            Self::Fatbin(cause) => match cause.kind() {
                cuship_fatbin::ErrorKind::Damaged => ErrorKind::Damaged,
                cuship_fatbin::ErrorKind::Unsupported => ErrorKind::Unsupported,
                cuship_fatbin::ErrorKind::LimitExceeded => ErrorKind::LimitExceeded,
            },
            Self::Unsupported(_) | Self::Elf(cuship_elf::Error::Unsupported) => {
                ErrorKind::Unsupported
            }
            Self::Elf(_) | Self::Archive { .. } | Self::Windows(_) => ErrorKind::Damaged,
        }
    }

    /// Adds the archive member or the section that an error arose in.
    pub fn within(self, what: &str, name: &str) -> Self {
        Self::Within {
            place: format!("{what} {name}"),
            cause: Box::new(self),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        error.kind().because(error)
    }
}
