//! The file format of a pack: a header, a JSON index, and one fatbin for each fragment.
//!
//! This crate checks a pack and finds the fragments in it. It loads no CUDA library, so a tool that
//! only inspects files can use it. What the index says about linking is left to `cuship-jit`.
//!
//! ```
//! use cuship_pack::{Pack, Writer};
//!
//! let mut writer = Writer::default();
//! let offset = writer.add_fatbin(b"bytes");
//! let bytes = writer.finish(&serde_json::json!({
//!     "kernels": {},
//!     "slots": { "metric": { "fragments": [
//!         { "parameters": { "name": "l2" }, "offset": offset, "size": 5 },
//!     ] } },
//! }))?;
//!
//! let pack = Pack::parse(&bytes)?;
//! let fragment = &pack.fragments()[0];
//! assert_eq!(fragment.label(), "metric[name=l2]");
//! assert_eq!(&bytes[fragment.range.clone()], b"bytes");
//! # Ok::<(), cuship_pack::Error>(())
//! ```

mod header;
mod read;
mod write;

pub use header::{MAGIC, digest};
pub use read::{Fragment, Pack, label};
pub use write::Writer;

/// The reasons for which a pack is refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The data does not start with a pack's header.
    NotAPack,
    /// A later release wrote it, in a format that this one does not know.
    Unsupported,
    /// The checksum is wrong, or the index is malformed or does not match the rest.
    Damaged,
}

/// Why a pack could not be read or written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    fn bad_index(cause: impl std::fmt::Display) -> Self {
        let message = format!("the pack's index is damaged: {cause}");
        Self::new(ErrorKind::Damaged, message)
    }

    /// The class of failure, for a caller that handles them differently.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pack_of_four_bytes(declared_size: u64, kernel_slot: &str) -> Vec<u8> {
        let mut writer = Writer::default();
        let offset = writer.add_fatbin(b"code");
        let fragment = json!({ "parameters": {}, "offset": offset, "size": declared_size });
        let index = json!({
            "kernels": { "scan": { "slots": [kernel_slot] } },
            "slots": { "scan": { "fragments": [fragment] } },
        });
        writer.finish(&index).unwrap()
    }

    fn refusal(bytes: &[u8]) -> Option<ErrorKind> {
        Pack::parse(bytes).err().map(|error| error.kind())
    }

    #[test]
    fn each_fault_has_its_kind() {
        let sound = pack_of_four_bytes(4, "scan");
        assert_eq!(refusal(&sound), None);
        assert_eq!(refusal(&sound[..20]), Some(ErrorKind::NotAPack));
        assert_eq!(refusal(&sound[..sound.len() - 1]), Some(ErrorKind::Damaged));

        let mut newer = sound;
        newer[MAGIC.len()] += 1;
        assert_eq!(refusal(&newer), Some(ErrorKind::Unsupported));
    }

    #[test]
    fn the_index_may_name_only_what_the_pack_holds() {
        for (size, slot) in [(9, "scan"), (u64::MAX, "scan"), (4, "absent")] {
            let bytes = pack_of_four_bytes(size, slot);
            assert_eq!(refusal(&bytes), Some(ErrorKind::Damaged), "{size} {slot}");
        }
    }
}
