//! Why a fatbin or an image could not be read or written.

/// The classes of failure, which call for different remedies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// The data is cut short or contradicts itself.
    Damaged,
    /// The data may be sound, but its version, kind or codec is one that cuship does not know.
    Unsupported,
    /// An image is too large for the caller's limit, the format or the available memory.
    LimitExceeded,
}

/// A fatbin or image that could not be read or written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("offset {offset:#x}: {problem}")]
pub struct Error {
    /// Where the fatbin or entry starts, counted from the start of the data that was read.
    pub offset: usize,
    /// The message without the offset. Its wording may change; match on [`Self::kind`] instead.
    pub problem: String,
    kind: ErrorKind,
    elf_error: Option<Box<cuship_elf::Error>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, offset: usize, problem: String) -> Self {
        Self {
            offset,
            problem,
            kind,
            elf_error: None,
        }
    }

    pub(crate) fn in_cubin(offset: usize, problem: String, cause: cuship_elf::Error) -> Self {
        let kind = match cause {
            cuship_elf::Error::Unsupported => ErrorKind::Unsupported,
            _ => ErrorKind::Damaged,
        };
        Self {
            elf_error: Some(Box::new(cause)),
            ..Self::new(kind, offset, problem)
        }
    }

    /// The class of failure, for a caller that handles them differently.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The fault in a cubin's ELF structure, if that was the cause.
    ///
    /// The message already quotes it, so `source()` does not give it a second time.
    pub fn elf_error(&self) -> Option<&cuship_elf::Error> {
        self.elf_error.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Codec, Fatbin, MAGIC, Unpacker};

    fn fixture() -> Vec<u8> {
        std::fs::read(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../fixtures/fill.fatbin"
        ))
        .unwrap()
    }

    #[test]
    fn a_short_fatbin_is_damaged_and_a_newer_one_unsupported() {
        let mut data = fixture();
        let error = Fatbin::parse(&data[..data.len() / 2], 0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);

        data[MAGIC.len()] += 1;
        let error = Fatbin::parse(&data, 0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }

    #[test]
    fn a_sound_image_can_exceed_the_limit() {
        let data = fixture();
        let entry = Fatbin::parse(&data, 0).unwrap().entries[0];
        let repacked = entry.repack(&[0; 100], Codec::Zstd, 1).unwrap();
        let data = [Fatbin::header(repacked.len()), repacked].concat();
        let entry = Fatbin::parse(&data, 0).unwrap().entries[0];

        assert!(Unpacker::new(100).unpack(&entry).is_ok());
        let error = Unpacker::new(99).unpack(&entry).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
        assert_eq!(error.offset, entry.offset);
    }

    #[test]
    fn a_damaged_cubin_keeps_its_elf_error() {
        let error = Fatbin::around_cubin(b"\x7fELF").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(matches!(
            error.elf_error(),
            Some(cuship_elf::Error::Truncated { .. })
        ));
    }
}
