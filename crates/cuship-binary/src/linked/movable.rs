//! The sections at a file's start that may be shifted or moved.

use cuship_elf::{self as elf, Elf, Section};
use object::elf as abi;

/// In an executable at a fixed address, patchelf takes everything up to the first section of data for
/// its own, and would put `.dynamic` in the read-only space that moved tables leave. A tiny section
/// in front of that space stops it. Its name is the end of one that the file already has.
pub(super) const GUARD: &str = "fatbin";
pub(super) const GUARD_SIZE: u64 = 8;

/// The loader's tables, each with the tag of the dynamic entry that holds its address.
pub(super) const TABLES: [(u32, abi::DynamicTag); 7] = [
    (elf::SHT_HASH, abi::DT_HASH),
    (elf::SHT_STRTAB, abi::DT_STRTAB),
    (elf::SHT_DYNSYM, abi::DT_SYMTAB),
    (elf::SHT_GNU_HASH, abi::DT_GNU_HASH),
    (elf::SHT_GNU_VERSYM, abi::DT_VERSYM),
    (elf::SHT_GNU_VERDEF, abi::DT_VERDEF),
    (elf::SHT_GNU_VERNEED, abi::DT_VERNEED),
];

pub(super) fn dynamic_tag(section: &Section) -> Option<u64> {
    let (_, tag) = TABLES.iter().find(|(kind, _)| *kind == section.kind)?;
    Some(tag.0 as u64)
}

pub(super) fn is_shifted_kind(elf: &Elf, section: &Section) -> bool {
    section.kind == elf::SHT_NOTE || [".interp", GUARD].contains(&&*elf.name(section))
}

/// Whether a section is of a kind that may be shifted or moved.
pub(super) fn may_move(elf: &Elf, section: &Section) -> bool {
    section.is_loaded() && (is_shifted_kind(elf, section) || dynamic_tag(section).is_some())
}
