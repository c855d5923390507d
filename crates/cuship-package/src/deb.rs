//! Debian packages: an `ar` archive whose `data.tar` has the files to install. See deb(5).

use cuship_base::{Result, damaged};

use crate::Visitor;
use crate::compression::Compression;
use crate::package::{Job, Output, Processed};
use crate::tarball::Tar;

pub(crate) const MAGIC: &[u8] = b"!<arch>\ndebian-binary";
const AR_MAGIC_SIZE: usize = 8;
const HEADER_SIZE: usize = 60;
const SIZE_FIELD: std::ops::Range<usize> = 48..58;

pub(crate) fn process<V: Visitor>(data: &[u8], job: &Job<V>) -> Result<Processed<V::Report>> {
    let packed = data_tar(data)
        .ok_or_else(|| damaged("not a Debian package, or a truncated or damaged one"))?;
    let tar = Tar::open(packed, Compression::by_magic(packed), job)?;
    Ok(Processed {
        members: tar.visit(job)?.into_members(),
        output: Output::Withheld,
    })
}

fn data_tar(data: &[u8]) -> Option<&[u8]> {
    let mut rest = data.get(AR_MAGIC_SIZE..)?;
    loop {
        let (header, after) = rest.split_at_checked(HEADER_SIZE)?;
        let size = str::from_utf8(&header[SIZE_FIELD]).ok()?;
        let size: usize = size.trim().parse().ok()?;
        if header.starts_with(b"data.tar") {
            return after.get(..size);
        }
        rest = after.get(size.next_multiple_of(2)..)?;
    }
}
