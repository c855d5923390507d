//! What could not be done, where, and why.

use std::fmt::Display;
use std::io;
use std::path::Path;

use serde::Serialize;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// What went wrong, for programs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorKind {
    /// The system could not read or write a file.
    Io,
    /// A server or a store does not have what was asked for.
    NotFound,
    /// An input is truncated, or is not what it claims to be.
    Damaged,
    /// An input may be sound, but cuship cannot do this to it.
    Unsupported,
    /// An input asks for more than the limits allow.
    LimitExceeded,
    /// An option, a pattern or a stored file makes no sense.
    InvalidRequest,
    /// Writing there would destroy something, or give a file a misleading name.
    UnsafeOutput,
    /// A prune would leave a requested GPU with no kernel.
    NoKernelLeft,
    /// Something that loads and runs today would not do so after a prune.
    WouldBreak,
    /// The output was not what was planned, and was discarded. This is a fault in cuship.
    Verification,
}

/// What went wrong, before its place is known.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{message}")]
pub struct Fault {
    pub kind: ErrorKind,
    pub message: String,
}

/// Something that could not be done, and where.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    /// A path as the user spelled it, followed by the member for a package.
    pub place: String,
    pub cause: String,
    pub kind: ErrorKind,
}

impl ErrorKind {
    pub fn because(self, message: impl Display) -> Fault {
        Fault {
            kind: self,
            message: message.to_string(),
        }
    }
}

pub fn damaged(message: impl Display) -> Fault {
    ErrorKind::Damaged.because(message)
}

pub fn unsupported(message: impl Display) -> Fault {
    ErrorKind::Unsupported.because(message)
}

pub fn invalid(message: impl Display) -> Fault {
    ErrorKind::InvalidRequest.because(message)
}

pub fn unsafe_output(message: impl Display) -> Fault {
    ErrorKind::UnsafeOutput.because(message)
}

impl Fault {
    /// Puts `context` before the message.
    pub fn within(self, context: impl Display) -> Self {
        self.kind.because(format!("{context}: {self}"))
    }

    pub fn at(self, place: impl Display) -> Error {
        Error {
            place: place.to_string(),
            cause: self.message,
            kind: self.kind,
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{InvalidData, InvalidInput, Other, UnexpectedEof, Unsupported};
        if let Some(fault) = error
            .get_ref()
            .and_then(|cause| cause.downcast_ref::<Self>())
        {
            // A reader of ours has passed it through a library.
            return fault.clone();
        }
        let kind = match error.kind() {
            _ if error.raw_os_error().is_some() => ErrorKind::Io,
            Unsupported => ErrorKind::Unsupported,
            // These are what decoders report.
            InvalidData | InvalidInput | UnexpectedEof | Other => ErrorKind::Damaged,
            _ => ErrorKind::Io,
        };
        kind.because(error)
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        damaged(error)
    }
}

/// Says of a failure where it arose.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
    fn within(self, context: impl Display) -> Result<T>;
}

impl<T, E: Into<Fault>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|fault| fault.into().at(path.display()))
    }

    fn within(self, context: impl Display) -> Result<T> {
        self.map_err(|fault| fault.into().within(context))
    }
}

/// Turns a panic into a fault, so that one odd file cannot leave a tree half rewritten.
pub fn contain_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    result.unwrap_or_else(|_| {
        Err(damaged(
            "cuship met a fault of its own; please report it with this file",
        ))
    })
}
