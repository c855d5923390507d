//! Where the fatbins of a file are, and which entries each holds.
//!
//! cuobjdump lists a file's images without saying where one fatbin ends, and a GPU chooses within
//! each fatbin. So this walks the headers. It uses none of cuship's crates, whose faults it must not share.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result};
use object::read::archive::ArchiveFile;
use object::{
    Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable,
    RelocationTarget,
};

use super::choice::{Kind, Suffix, Target};

/// The magic number, version 1, and a header of 16 bytes.
const FATBIN_START: [u8; 8] = [0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0];
const FATBIN_HEADER_SIZE: usize = 16;
const FATBIN_ENTRIES_SIZE: usize = 8;

const ENTRY_HEADER_SIZE: usize = 4;
const ENTRY_PAYLOAD_SIZE: usize = 8;
const ENTRY_ARCHITECTURE: usize = 28;
/// The offset and the length of the name.
const ENTRY_SOURCE_NAME: Range<usize> = 32..40;
const ENTRY_FLAGS: usize = 40;
const SMALLEST_ENTRY_HEADER: usize = 48;
const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;
const FLAG_SPECIFIC: usize = 1 << 20;
const FLAG_FAMILY: usize = 1 << 21;

/// nvcc registers each fatbin through a wrapper in this section. Windows cuts its name to eight bytes.
const WRAPPER_SECTIONS: [&str; 2] = [".nvFatBinSegment", ".nvFatBi"];
const WRAPPER_MAGIC: u32 = 0x4662_43b1;
const WRAPPER_SIZE: usize = 24;
const WRAPPER_POINTER: usize = 8;

/// The sections that cuobjdump reads.
const NVCC_SECTIONS: [&str; 4] = [".nv_fatbin", "__nv_relfatbin", ".nv_fatb", "__nv_rel"];

/// A cubin or PTX in a fatbin.
pub(super) struct Entry<'data> {
    pub target: Target,
    /// Its header and its payload, which may be compressed.
    pub stored: &'data [u8],
}

impl Entry<'_> {
    /// A fatbin with only this entry, less the name of its source.
    pub(super) fn as_fatbin(&self) -> Vec<u8> {
        let size = (self.stored.len() as u64).to_le_bytes();
        let mut entry = self.stored.to_vec();
        entry[ENTRY_SOURCE_NAME].fill(0);
        [&FATBIN_START, &size, &entry[..]].concat()
    }
}

pub(super) struct Fatbin<'data> {
    pub offset: usize,
    /// The index of its section, if that is one of nvcc's.
    pub nvcc_section: Option<usize>,
    /// Whether an earlier section has the same name.
    pub repeats_section: bool,
    pub entries: Vec<Entry<'data>>,
}

/// A file, or a member of an archive.
pub(super) struct Member<'data> {
    pub name: String,
    /// In the order in which cuobjdump meets them.
    pub fatbins: Vec<Fatbin<'data>>,
    /// The offset that each wrapper points at, or `None` if that is outside this member.
    pub wrappers: Vec<Option<usize>>,
}

/// The members of an archive, or else the file as its only member.
pub(super) fn members(data: &[u8]) -> Result<Vec<Member<'_>>> {
    if !data.starts_with(&object::archive::MAGIC) {
        return Ok(vec![member(String::new(), data)?]);
    }
    let mut members = Vec::new();
    for found in ArchiveFile::parse(data)?.members() {
        let found = found?;
        let name = String::from_utf8_lossy(found.name()).into_owned();
        members.push(member(name, found.data(data)?)?);
    }
    Ok(members)
}

fn member(name: String, data: &[u8]) -> Result<Member<'_>> {
    let mut fatbins = scan(data);
    let mut wrappers = Vec::new();
    if !fatbins.is_empty() && (data.starts_with(&object::elf::ELFMAG) || data.starts_with(b"MZ")) {
        let host = object::File::parse(data)?;
        for section in host.sections() {
            let section_name = section.name()?;
            if WRAPPER_SECTIONS.contains(&section_name) {
                wrappers.extend(follow_wrappers(&host, &section)?);
            } else if NVCC_SECTIONS.contains(&section_name) {
                let range = file_range(&section);
                let first = host
                    .section_by_name(section_name)
                    .map(|first| first.index());
                for fatbin in &mut fatbins {
                    if range.contains(&fatbin.offset) {
                        fatbin.nvcc_section = Some(section.index().0);
                        fatbin.repeats_section = first != Some(section.index());
                    }
                }
            }
        }
    }
    fatbins.sort_by_key(|fatbin| (fatbin.nvcc_section, fatbin.offset));
    Ok(Member {
        name,
        fatbins,
        wrappers,
    })
}

fn file_range(section: &object::Section) -> Range<usize> {
    let (start, size) = section.file_range().unwrap_or_default();
    start as usize..(start + size) as usize
}

fn bytes_at<const N: usize>(data: &[u8], offset: usize) -> Option<[u8; N]> {
    data.get(offset..)?.first_chunk().copied()
}

fn u32_at(data: &[u8], offset: usize) -> Option<u32> {
    bytes_at(data, offset).map(u32::from_le_bytes)
}

fn u64_at(data: &[u8], offset: usize) -> Option<usize> {
    bytes_at(data, offset).map(|bytes| u64::from_le_bytes(bytes) as usize)
}

/// Every fatbin, in whatever section it lies.
fn scan(data: &[u8]) -> Vec<Fatbin<'_>> {
    let mut fatbins = Vec::new();
    let mut next = 0;
    while let Some(distance) = memchr::memmem::find(&data[next..], &FATBIN_START) {
        let offset = next + distance;
        next = offset + FATBIN_START.len();
        if let Some((entries, size)) = read_fatbin(&data[offset..]) {
            next = offset + size;
            fatbins.push(Fatbin {
                offset,
                nvcc_section: None,
                repeats_section: false,
                entries,
            });
        }
    }
    fatbins
}

/// The entries and the size of the fatbin that `data` starts with, unless it only looks like one.
fn read_fatbin(data: &[u8]) -> Option<(Vec<Entry<'_>>, usize)> {
    let size = u64_at(data, FATBIN_ENTRIES_SIZE)?.checked_add(FATBIN_HEADER_SIZE)?;
    let mut rest = data.get(FATBIN_HEADER_SIZE..size)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let header_size = u32_at(rest, ENTRY_HEADER_SIZE)? as usize;
        if header_size < SMALLEST_ENTRY_HEADER {
            return None;
        }
        let entry_size = header_size.checked_add(u64_at(rest, ENTRY_PAYLOAD_SIZE)?)?;
        let (stored, after) = rest.split_at_checked(entry_size)?;
        rest = after;
        let kind = match u16::from_le_bytes(bytes_at(stored, 0)?) {
            KIND_PTX => Kind::Ptx,
            KIND_CUBIN => Kind::Cubin,
            _ => continue,
        };
        let flags = u64_at(stored, ENTRY_FLAGS)?;
        let suffix = if flags & FLAG_SPECIFIC != 0 {
            Suffix::Specific
        } else if flags & FLAG_FAMILY != 0 {
            Suffix::Family
        } else {
            Suffix::None
        };
        let sm = u32_at(stored, ENTRY_ARCHITECTURE)?;
        let target = Target { kind, sm, suffix };
        entries.push(Entry { target, stored });
    }
    Some((entries, size))
}

fn follow_wrappers(host: &object::File, section: &object::Section) -> Result<Vec<Option<usize>>> {
    let relocated = match host.kind() {
        ObjectKind::Relocatable => linker_pointers(host, section)?,
        _ => loader_pointers(host, section)?,
    };
    let data = section.data()?;
    let mut offsets = Vec::new();
    let mut position = 0;
    while position + WRAPPER_SIZE <= data.len() {
        if u32_at(data, position) != Some(WRAPPER_MAGIC) {
            position += size_of::<u64>();
            continue;
        }
        let pointer = position + WRAPPER_POINTER;
        offsets.push(match relocated.get(&pointer) {
            Some(&offset) => offset,
            // With a fixed address or packed relocations, and on Windows, the pointer holds the address itself.
            None => u64_at(data, pointer).and_then(|address| file_offset(host, address as u64)),
        });
        position += WRAPPER_SIZE;
    }
    Ok(offsets)
}

/// By its position in a section, the offset in the file that a pointer leads to.
type Pointers = HashMap<usize, Option<usize>>;

fn linker_pointers(host: &object::File, section: &object::Section) -> Result<Pointers> {
    let mut pointers = Pointers::new();
    for (position, relocation) in section.relocations() {
        let RelocationTarget::Symbol(index) = relocation.target() else {
            continue;
        };
        let symbol = host.symbol_by_index(index)?;
        let mut offset = None;
        if let Some(home) = symbol.section_index() {
            let within = symbol.address().wrapping_add_signed(relocation.addend());
            offset = Some(file_range(&host.section_by_index(home)?).start + within as usize);
        }
        pointers.insert(position as usize, offset);
    }
    Ok(pointers)
}

fn loader_pointers(host: &object::File, section: &object::Section) -> Result<Pointers> {
    let addresses = section.address()..section.address() + section.size();
    let mut pointers = Pointers::new();
    for (place, relocation) in host.dynamic_relocations().into_iter().flatten() {
        if !addresses.contains(&place) || relocation.has_implicit_addend() {
            continue;
        }
        let mut base = 0;
        if let RelocationTarget::Symbol(index) = relocation.target() {
            let symbols = host.dynamic_symbol_table().context("no dynamic symbols")?;
            base = symbols.symbol_by_index(index)?.address();
        }
        let offset = file_offset(host, base.wrapping_add_signed(relocation.addend()));
        pointers.insert((place - addresses.start) as usize, offset);
    }
    Ok(pointers)
}

/// Goes by the segments, as the loader does.
fn file_offset(host: &object::File, address: u64) -> Option<usize> {
    host.segments().find_map(|segment| {
        let (start, size) = segment.file_range();
        let within = address.checked_sub(segment.address())?;
        (within < size).then_some((start + within) as usize)
    })
}
