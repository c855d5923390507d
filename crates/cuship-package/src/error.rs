//! Errors, each with a place and a kind.
//!
//! Inside the crate an error travels as an [`io::Error`], since it has to pass through readers and
//! writers. Those of our own making carry their kind along, and get their place at the end.

use std::io;
use std::path::Path;

/// A path that could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    /// The path, as the caller spelled it.
    pub place: String,
    /// What went wrong there. It is also the error's source.
    #[source]
    pub cause: io::Error,
}

/// Why a path could not be read or written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The system refused or failed: a missing file, no permission, a full disk.
    Io,
    /// The input is truncated or malformed.
    Damaged,
    /// The input may be sound, but is in a form that cannot be read.
    Unsupported,
    /// The input asks for more than the [`Limits`](crate::Limits) allow.
    LimitExceeded,
    /// Writing there would destroy something, or give a file a misleading name.
    UnsafeOutput,
}

impl Error {
    /// Why it failed, for a caller that treats some failures apart.
    pub fn kind(&self) -> ErrorKind {
        kind_of(&self.cause)
    }
}

/// An error of our own making.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Problem {
    kind: ErrorKind,
    message: String,
}

pub(crate) fn kind_of(error: &io::Error) -> ErrorKind {
    let inner = error.get_ref();
    if let Some(problem) = inner.and_then(|inner| inner.downcast_ref::<Problem>()) {
        problem.kind
    } else if error.raw_os_error().is_some() || error.kind() == io::ErrorKind::WriteZero {
        ErrorKind::Io
    } else {
        // What comes neither from us nor from the system comes from a decoder.
        ErrorKind::Damaged
    }
}

fn problem(kind: ErrorKind, message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, Problem { kind, message })
}

pub(crate) fn changed_while_read() -> io::Error {
    let message = "it changed while it was being read";
    problem(ErrorKind::Io, message.into())
}

pub(crate) fn damaged(message: impl Into<String>) -> io::Error {
    problem(ErrorKind::Damaged, message.into())
}

pub(crate) fn unsupported(message: impl Into<String>) -> io::Error {
    problem(ErrorKind::Unsupported, message.into())
}

pub(crate) fn limit_exceeded(message: impl Into<String>) -> io::Error {
    problem(ErrorKind::LimitExceeded, message.into())
}

pub(crate) fn unsafe_output(message: impl Into<String>) -> io::Error {
    problem(ErrorKind::UnsafeOutput, message.into())
}

pub(crate) fn from_registry(error: cuship_registry::Error) -> io::Error {
    match error {
        cuship_registry::Error::Refused(message) => problem(ErrorKind::Io, message),
        cuship_registry::Error::Damaged(message) => damaged(message),
        cuship_registry::Error::Io(error) => error,
    }
}

/// Puts `context` before the message, and keeps the kind.
pub(crate) fn in_context(context: &str, error: io::Error) -> io::Error {
    let problem = Problem {
        kind: kind_of(&error),
        message: format!("{context}: {error}"),
    };
    io::Error::new(error.kind(), problem)
}

/// Names the place of an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error {
            place: path.display().to_string(),
            cause,
        })
    }
}
