//! RPM packages: a lead, two headers, and a compressed cpio archive of the files to install.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use cuship_base::{At, Result, damaged, unsupported};
use cuship_disk::Shared;

use crate::format::compression::Compression;
use crate::limits::Budget;
use crate::volume;

pub(crate) const MAGIC: &[u8] = b"\xed\xab\xee\xdb";
const LEAD_SIZE: usize = 96;
const HEADER_MAGIC: &[u8] = b"\x8e\xad\xe8\x01";
/// The size of a header's start, and of each entry of its index.
const RECORD_SIZE: usize = 16;
const SIGNATURE_ALIGNMENT: usize = 8;

// cpio's "new ASCII" format: a magic number, and thirteen fields of hexadecimal digits.
const CPIO_MAGICS: [&[u8]; 2] = [b"070701", b"070702"];
const CPIO_MAGIC_SIZE: usize = 6;
const CPIO_HEADER_SIZE: usize = 110;
const CPIO_ALIGNMENT: usize = 4;
const FIELD_SIZE: usize = 8;
const C_INO: usize = 0;
const C_MODE: usize = 1;
const C_NLINK: usize = 4;
const C_FILESIZE: usize = 6;
const C_NAMESIZE: usize = 11;
const S_IFMT: usize = 0o170000;
const S_IFREG: usize = 0o100000;
const TRAILER: &str = "TRAILER!!!";

struct Entry {
    name: PathBuf,
    inode: usize,
    links: usize,
    is_file: bool,
    contents: std::ops::Range<usize>,
    /// Where the next entry starts.
    end: usize,
}

/// The regular files, and the contents of each.
pub(crate) fn unpack(
    data: &[u8],
    budget: &Budget,
    scratch: &Path,
) -> Result<(Vec<volume::Entry>, Vec<Shared>)> {
    let packed = payload(data)
        .ok_or_else(|| damaged("not an RPM package, or a truncated or damaged one"))?;
    let cpio = Compression::by_magic(packed)
        .unpack(packed, budget, scratch)
        .within("cannot unpack the payload")?;
    if !is_cpio(&cpio) {
        return Err(unsupported(
            "this form of RPM payload is not supported; unpack it with rpm2archive",
        ));
    }
    let (mut members, mut contents) = (Vec::new(), Vec::new());
    // Of several hard links, only the last has the contents.
    let mut earlier_names: HashMap<usize, Vec<PathBuf>> = HashMap::new();
    let mut position = 0;
    loop {
        let entry = entry_at(&cpio, position)
            .ok_or_else(|| damaged("the payload is truncated or damaged"))?;
        if entry.name == Path::new(TRAILER) {
            return Ok((members, contents));
        }
        position = entry.end;
        budget.add_members(1)?;
        if !entry.is_file {
            continue;
        }
        if entry.links > 1 && entry.contents.is_empty() {
            let names = earlier_names.entry(entry.inode).or_default();
            names.push(entry.name);
            continue;
        }
        members.push(volume::Entry {
            path: entry.name,
            size: entry.contents.len() as u64,
            aliases: earlier_names.remove(&entry.inode).unwrap_or_default(),
            ..Default::default()
        });
        contents.push(cpio.slice(entry.contents));
    }
}

fn payload(data: &[u8]) -> Option<&[u8]> {
    let signature = data.get(LEAD_SIZE..)?;
    let header = signature.get(header_size(signature)?.next_multiple_of(SIGNATURE_ALIGNMENT)..)?;
    header.get(header_size(header)?..)
}

fn header_size(header: &[u8]) -> Option<usize> {
    let ([_magic, _reserved, entries, data_size], _) = header.get(..RECORD_SIZE)?.as_chunks()
    else {
        return None;
    };
    let index_size = u32::from_be_bytes(*entries) as usize * RECORD_SIZE;
    let size = RECORD_SIZE + index_size + u32::from_be_bytes(*data_size) as usize;
    header.starts_with(HEADER_MAGIC).then_some(size)
}

fn is_cpio(data: &[u8]) -> bool {
    CPIO_MAGICS.iter().any(|magic| data.starts_with(magic))
}

fn entry_at(cpio: &[u8], start: usize) -> Option<Entry> {
    let name_start = start + CPIO_HEADER_SIZE;
    let header = cpio
        .get(start..name_start)
        .filter(|header| is_cpio(header))?;
    let field = |index: usize| {
        let digits = &header[CPIO_MAGIC_SIZE + index * FIELD_SIZE..][..FIELD_SIZE];
        usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let name_end = name_start + field(C_NAMESIZE)?;
    let name = String::from_utf8_lossy(cpio.get(name_start..name_end)?);
    let contents_start = name_end.next_multiple_of(CPIO_ALIGNMENT);
    let contents_end = contents_start + field(C_FILESIZE)?;
    Some(Entry {
        name: name.trim_start_matches("./").trim_end_matches('\0').into(),
        inode: field(C_INO)?,
        links: field(C_NLINK)?,
        is_file: field(C_MODE)? & S_IFMT == S_IFREG,
        contents: (contents_end <= cpio.len()).then_some(contents_start..contents_end)?,
        end: contents_end.next_multiple_of(CPIO_ALIGNMENT),
    })
}
