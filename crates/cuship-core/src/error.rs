//! What could not be done, where, and why.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use serde::Serialize;

use crate::prune::Refusal;

/// Why one file failed, before its place is added.
pub(crate) type Fault = Box<dyn std::error::Error + Send + Sync>;

/// Something that could not be done, and where.
#[derive(Debug, Clone, Serialize)]
pub struct Error {
    /// A path, followed by the member for a package.
    pub place: String,
    /// What went wrong there, for people.
    pub cause: String,
    kind: ErrorKind,
    // The source is only ever read, so a panic cannot leave it half changed.
    #[serde(skip)]
    source: Option<Arc<AssertUnwindSafe<Fault>>>,
}

/// What went wrong, for programs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorKind {
    /// The system could not read or write a file.
    Io,
    /// An input is truncated, or is not what it claims to be.
    Damaged,
    /// An input is sound, but cuship cannot do this to it.
    Unsupported,
    /// An input is larger than [`crate::ReadOptions`] allow.
    LimitExceeded,
    /// An option, a pattern or a stored file makes no sense.
    InvalidRequest,
    /// Writing there could destroy an input or another file.
    UnsafeOutput,
    /// A prune would leave a requested GPU with no kernel.
    NoKernelLeft,
    /// The output was not what was planned, and was discarded. This is a fault in cuship.
    Verification,
}

impl Error {
    /// What went wrong, for programs.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// An [`ErrorKind::InvalidRequest`].
    pub(crate) fn new(place: impl ToString, cause: impl ToString) -> Self {
        Self::of_kind(ErrorKind::InvalidRequest, place, cause)
    }

    pub(crate) fn of_kind(kind: ErrorKind, place: impl ToString, cause: impl ToString) -> Self {
        Self {
            place: place.to_string(),
            cause: cause.to_string(),
            kind,
            source: None,
        }
    }

    /// Gives another error its place, and keeps it as the source.
    pub(crate) fn at(place: impl ToString, fault: impl Into<Fault>) -> Self {
        let fault = fault.into();
        Self {
            place: place.to_string(),
            cause: fault.to_string(),
            kind: kind_of(&*fault),
            source: Some(Arc::new(AssertUnwindSafe(fault))),
        }
    }
}

fn kind_of(error: &(dyn std::error::Error + 'static)) -> ErrorKind {
    use cuship_binary::Error as Binary;
    if let Some(error) = error.downcast_ref::<Binary>() {
        return match error {
            Binary::Within { cause, .. } => kind_of(&**cause),
            Binary::Fatbin(cause) => kind_of(cause),
            Binary::Verification(_) => ErrorKind::Verification,
            Binary::Unsupported(_) | Binary::Elf(cuship_elf::Error::Unsupported) => {
                ErrorKind::Unsupported
            }
            _ => ErrorKind::Damaged,
        };
    }
    if let Some(error) = error.downcast_ref::<cuship_fatbin::Error>() {
        return match error.kind() {
            cuship_fatbin::ErrorKind::Unsupported => ErrorKind::Unsupported,
            cuship_fatbin::ErrorKind::LimitExceeded => ErrorKind::LimitExceeded,
            _ => ErrorKind::Damaged,
        };
    }
    if let Some(refusal) = error.downcast_ref::<Refusal>() {
        match refusal {
            Refusal::NoKernelLeft(_) => ErrorKind::NoKernelLeft,
            Refusal::OtherFiles(_) => ErrorKind::InvalidRequest,
        }
    } else if error.is::<std::io::Error>() {
        ErrorKind::Io
    } else {
        ErrorKind::Damaged
    }
}

impl From<cuship_package::Error> for Error {
    fn from(error: cuship_package::Error) -> Self {
        use cuship_package::ErrorKind as Package;
        let kind = match error.kind() {
            Package::Damaged => ErrorKind::Damaged,
            Package::Unsupported => ErrorKind::Unsupported,
            Package::LimitExceeded => ErrorKind::LimitExceeded,
            Package::UnsafeOutput => ErrorKind::UnsafeOutput,
            _ => ErrorKind::Io,
        };
        Self {
            kind,
            ..Self::at(error.place, error.cause)
        }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.place, self.cause)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.source.as_ref()?.0)
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (&self.place, &self.cause, self.kind) == (&other.place, &other.cause, other.kind)
    }
}

impl Eq for Error {}
