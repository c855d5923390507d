//! Why a pack could not be built.

/// The step that failed, which tells what must be mended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// The manifest could not be read, or the work directory could not be used.
    Io,
    /// The manifest is malformed or too new, names a missing source, or leaves a slot unfilled.
    Manifest,
    /// nvcc did not compile a fragment. The cause has its log.
    Compile,
    /// The fragments of a kernel do not link, or do not define it.
    Link,
    /// The compiled fragments could not be put into a pack.
    Pack,
}

/// Something that could not be built, and where.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    /// A manifest, perhaps with `:LINE`, a source file or a directory.
    pub place: String,
    /// The message without the place. Its wording may change; match on [`Self::kind`] instead.
    pub cause: String,
    kind: ErrorKind,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, place: impl ToString, cause: impl ToString) -> Self {
        Self {
            place: place.to_string(),
            cause: cause.to_string(),
            kind,
        }
    }

    pub(crate) fn io(place: &std::path::Path, error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, place.display(), error)
    }

    /// The class of failure, for a caller that handles them differently.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Manifest;

    #[test]
    fn an_error_has_its_kind_and_place() {
        let directory = tempfile::tempdir().unwrap();
        let error = Manifest::read(&directory.path().join("absent.toml")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Io);

        let error = Manifest::parse("a.toml".as_ref(), "version = 1\nunknown = 2").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Manifest);
        assert_eq!(error.place, "a.toml:2");
    }
}
