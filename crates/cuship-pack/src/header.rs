//! The header and its checksum. `docs/formats.md` has the layout.

use std::ops::Range;

use sha2::{Digest, Sha256};

use crate::{Error, ErrorKind};

/// The first bytes of every pack.
pub const MAGIC: &[u8; 8] = b"CUSHIPJP";

const CURRENT_VERSION: u32 = 1;

// The fields that follow the magic number.
const VERSION: Range<usize> = 8..12;
const INDEX_SIZE: Range<usize> = 12..16;
const CHECKSUM: Range<usize> = 16..48;

pub(crate) const SIZE: usize = CHECKSUM.end;

/// Checks the header of a whole pack, and gives the range that it declares for the index.
pub(crate) fn verify(pack: &[u8]) -> Result<Range<usize>, Error> {
    if !pack.starts_with(MAGIC) || pack.len() < SIZE {
        let message = "not a pack that `cuship jit build` wrote";
        return Err(Error::new(ErrorKind::NotAPack, message));
    }
    let version = read_u32(&pack[VERSION]);
    if version > CURRENT_VERSION {
        let message = format!("the pack has format version {version}, which needs a newer cuship");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    if pack[CHECKSUM] != checksum(pack) {
        let message = "the pack's checksum is wrong: truncated or damaged";
        return Err(Error::new(ErrorKind::Damaged, message));
    }
    Ok(SIZE..SIZE + read_u32(&pack[INDEX_SIZE]) as usize)
}

/// Fills in the first [`SIZE`] bytes of a pack that is otherwise complete.
pub(crate) fn fill_in(pack: &mut [u8], index_size: u32) {
    pack[..MAGIC.len()].copy_from_slice(MAGIC);
    pack[VERSION].copy_from_slice(&CURRENT_VERSION.to_le_bytes());
    pack[INDEX_SIZE].copy_from_slice(&index_size.to_le_bytes());
    let checksum = checksum(pack);
    pack[CHECKSUM].copy_from_slice(&checksum);
}

fn read_u32(field: &[u8]) -> u32 {
    u32::from_le_bytes(field.try_into().expect("the field has four bytes"))
}

fn checksum(pack: &[u8]) -> [u8; 32] {
    digest([&pack[..CHECKSUM.start], &pack[CHECKSUM.end..]])
}

/// The SHA-256 checksum of packs, which the JIT's cache files share.
///
/// Each part's length goes in too, so that parts cannot run into each other.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> [u8; 32] {
    let mut hash = Sha256::new();
    for part in parts {
        let part = part.as_ref();
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}
