//! Why a pack could not be built.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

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
    /// Never changed once it is made, so a panic cannot leave it half updated.
    underlying: Option<Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, place: impl ToString, cause: impl ToString) -> Self {
        Self {
            place: place.to_string(),
            cause: cause.to_string(),
            kind,
            underlying: None,
        }
    }

    pub(crate) fn io(place: &std::path::Path, error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, place.display(), &error).wrapping(error)
    }

    pub(crate) fn wrapping(
        mut self,
        error: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        self.underlying = Some(Arc::new(AssertUnwindSafe(Box::new(error))));
        self
    }

    /// The class of failure, for a caller that handles them differently.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The error that this one wraps, if there is one, such as a [`std::io::Error`].
    ///
    /// The message already quotes it, so `source()` does not give it a second time.
    pub fn get_ref(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        Some(&*self.underlying.as_ref()?.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Manifest;

    #[test]
    fn an_error_has_its_kind_place_and_underlying_error() {
        let directory = tempfile::tempdir().unwrap();
        let error = Manifest::read(&directory.path().join("absent.toml")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Io);
        assert!(error.get_ref().unwrap().is::<std::io::Error>());

        let error = Manifest::parse("a.toml".as_ref(), "version = 1\nunknown = 2").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Manifest);
        assert_eq!(error.place, "a.toml:2");
        assert!(error.get_ref().unwrap().is::<toml::de::Error>());
    }
}
