//! Members of a tar file that are stored without their holes: GNU's old form, and its pax forms
//! 0.0, 0.1 and 1.0. See "Storing Sparse Files" in GNU tar's manual.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use cuship_disk::{Mapped, Staged};

pub(crate) const PAX_PREFIX: &str = "GNU.sparse.";

/// The size of a header, and what contents are padded to.
pub(crate) const BLOCK_SIZE: usize = 512;
/// Keys and values.
pub(crate) type PaxRecords = Vec<(String, Vec<u8>)>;

pub(crate) struct Sparse {
    /// With the holes.
    pub size: u64,
    /// Where each piece belongs in the member, and where it lies in the tar file.
    pieces: Vec<(u64, Range<usize>)>,
}

/// The value of the record `GNU.sparse.KEY`.
pub(crate) fn pax_value<'r>(records: &'r PaxRecords, key: &str) -> Option<&'r [u8]> {
    let mut found = records
        .iter()
        .filter(|(name, _)| name.strip_prefix(PAX_PREFIX) == Some(key));
    found.next().map(|(_, value)| value.as_slice())
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

impl Sparse {
    /// The member whose header ends at `start`, and where its stored bytes lie. `None` if damaged.
    pub(crate) fn gnu(
        header: &tar::Header,
        data: &[u8],
        mut start: usize,
    ) -> Option<(Self, Range<usize>)> {
        let gnu = header.as_gnu()?;
        let mut map = Vec::new();
        let mut add = |pieces: &[tar::GnuSparseHeader]| {
            for piece in pieces.iter().filter(|piece| !piece.is_empty()) {
                map.extend([piece.offset().ok()?, piece.length().ok()?]);
            }
            Some(())
        };
        add(&gnu.sparse)?;
        let mut is_extended = gnu.is_extended();
        while is_extended {
            let mut extension = tar::GnuExtSparseHeader::new();
            let block = data.get(start..start + BLOCK_SIZE)?;
            extension.as_mut_bytes().copy_from_slice(block);
            add(extension.sparse())?;
            is_extended = extension.is_extended();
            start += BLOCK_SIZE;
        }
        let stored = start..start.checked_add(header.entry_size().ok()? as usize)?;
        data.get(stored.clone())?;
        let sparse = Self::new(gnu.real_size().ok()?, &map, stored.clone())?;
        Some((sparse, stored))
    }

    /// The member with these records, whose stored bytes are `stored`. `None` if damaged.
    pub(crate) fn pax(records: &PaxRecords, data: &[u8], mut stored: Range<usize>) -> Option<Self> {
        let size = pax_value(records, "realsize").or_else(|| pax_value(records, "size"))?;
        let mut map = Vec::new();
        if pax_value(records, "major") == Some(b"1") {
            // The map comes before the pieces, one number on each line.
            let mut lines = data[stored.clone()].split(|&byte| byte == b'\n');
            let count = lines.next()?;
            let mut map_size = count.len() + 1;
            for _ in 0..number(count)?.checked_mul(2)? {
                let line = lines.next()?;
                map.push(number(line)?);
                map_size += line.len() + 1;
            }
            stored.start += map_size.next_multiple_of(BLOCK_SIZE);
        } else if let Some(list) = pax_value(records, "map") {
            for digits in list.split(|&byte| byte == b',') {
                map.push(number(digits)?);
            }
        } else {
            for (key, value) in records {
                if let Some("offset" | "numbytes") = key.strip_prefix(PAX_PREFIX) {
                    map.push(number(value)?);
                }
            }
        }
        Self::new(number(size)?, &map, stored)
    }

    /// `map` has the offset and the length of each piece in turn.
    fn new(size: u64, map: &[u64], stored: Range<usize>) -> Option<Self> {
        let mut pieces = Vec::new();
        let mut start = stored.start;
        for &[offset, length] in map.as_chunks().0 {
            let end = start.checked_add(length as usize)?;
            if end > stored.end || offset.checked_add(length)? > size {
                return None;
            }
            pieces.push((offset, start..end));
            start = end;
        }
        Some(Self { size, pieces })
    }

    pub(crate) fn expand(&self, data: &[u8], scratch: &Path) -> io::Result<Mapped> {
        let staged = Staged::new_in(scratch)?;
        staged.file().set_len(self.size)?;
        for (offset, stored) in &self.pieces {
            staged.file().write_all_at(&data[stored.clone()], *offset)?;
        }
        staged.map()
    }
}
