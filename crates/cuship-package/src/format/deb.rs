//! Debian packages: an `ar` archive whose `data.tar` has the files to install. See deb(5).

use cuship_base::{Result, damaged};
use cuship_disk::Shared;

pub(crate) const MAGIC: &[u8] = b"!<arch>\ndebian-binary";
const AR_MAGIC_SIZE: usize = 8;
const HEADER_SIZE: usize = 60;
const SIZE_FIELD: std::ops::Range<usize> = 48..58;

/// The tarball of the files to install, still compressed.
pub(crate) fn payload(data: &Shared) -> Result<Shared> {
    data_tar(data).ok_or_else(|| damaged("not a Debian package, or a truncated or damaged one"))
}

fn data_tar(data: &Shared) -> Option<Shared> {
    let mut rest = data.get(AR_MAGIC_SIZE..)?;
    loop {
        let (header, after) = rest.split_at_checked(HEADER_SIZE)?;
        let size = str::from_utf8(&header[SIZE_FIELD]).ok()?;
        let size: usize = size.trim().parse().ok()?;
        if header.starts_with(b"data.tar") {
            let start = data.len() - after.len();
            return (size <= after.len()).then(|| data.slice(start..start + size));
        }
        rest = after.get(size.next_multiple_of(2)..)?;
    }
}
