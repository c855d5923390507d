//! Why a build tree, a link or a preset could not be read or written.

use std::path::Path;

/// The classes of failure, which call for different remedies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// The directory was made by neither Ninja nor CMake.
    NotABuildDirectory,
    /// `ninja` is missing or failed, or its answer could not be understood.
    Ninja,
    /// A binary or a JSON file is damaged, or is not of the expected form.
    InvalidInput,
}

/// Something that could not be done, and where.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    /// The path of the file or directory at fault.
    pub place: String,
    /// The message without the place. Its wording may change; match on [`Self::kind`] instead.
    pub cause: String,
    kind: ErrorKind,
}

impl ErrorKind {
    /// An error of this kind, caused by another error or described by a text.
    pub(crate) fn at(self, place: &Path, cause: impl ToString) -> Error {
        Error {
            place: place.display().to_string(),
            cause: cause.to_string(),
            kind: self,
        }
    }
}

impl Error {
    /// Says what was being done, in front of the cause.
    pub(crate) fn context(mut self, action: &str) -> Self {
        self.cause = format!("{action}: {}", self.cause);
        self
    }

    /// The class of failure, for a caller that handles them differently.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::headroom::Headroom;

    #[test]
    fn an_error_has_its_kind_and_place() {
        let directory = tempfile::tempdir().unwrap();
        let error = crate::links(directory.path()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotABuildDirectory);

        let library = directory.path().join("libscan.so");
        let error = Headroom::of_linked(&library).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Io);
        assert_eq!(Path::new(&error.place), library);

        std::fs::write(&library, b"\x7fELF").unwrap();
        let error = Headroom::of_linked(&library).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}
