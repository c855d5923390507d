//! What the dynamic loader reads. It knows nothing of sections, and neither does this.

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, DynamicTag, Sym64};
use std::ops::Range;

use crate::elf::{self as records, Elf, R_ADDEND, RELA_SIZE, SYMBOL_SIZE};
use crate::{Result, u64_at};

pub(super) const WORD: u64 = 8;

pub(super) struct DynamicEntry {
    /// The offset of its value in the file.
    pub value_offset: usize,
    pub tag: DynamicTag,
    pub value: u64,
}

pub(super) fn dynamic_entries(file: &Elf) -> Vec<DynamicEntry> {
    let segment = file
        .segments
        .iter()
        .find(|segment| segment.p_type == elf::PT_DYNAMIC);
    let Some((start, bytes)) = segment.and_then(|segment| file.loaded_from(segment.p_vaddr)) else {
        return Vec::new();
    };
    let mut entries = Vec::new();
    for (index, raw) in records::records::<Dyn64<LE>>(bytes).iter().enumerate() {
        let tag = raw.d_tag.get(LE);
        if tag == elf::DT_NULL {
            break;
        }
        entries.push(DynamicEntry {
            value_offset: start
                + index * size_of::<Dyn64<LE>>()
                + std::mem::offset_of!(Dyn64<LE>, d_val),
            tag,
            value: raw.d_val.get(LE),
        });
    }
    entries
}

/// The value of the last entry with this tag, which is the one that counts.
pub(super) fn dynamic_value(entries: &[DynamicEntry], tag: DynamicTag) -> Option<u64> {
    entries
        .iter()
        .rfind(|entry| entry.tag == tag)
        .map(|entry| entry.value)
}

/// A word that the loader fills in.
pub(super) struct Relocation {
    /// The word's address.
    pub slot: u64,
    /// The address in this file that it will hold, if any.
    pub target: Option<u64>,
    /// The address of the field that holds `target` and nothing else, if there is one.
    pub field: Option<u64>,
}

pub(super) fn each_relocation(file: &Elf, mut found: impl FnMut(Relocation)) -> Result {
    let entries = dynamic_entries(file);
    let value = |tag| dynamic_value(&entries, tag);
    let foreign = [
        elf::DT_REL,
        elf::DT_ANDROID_REL,
        elf::DT_ANDROID_RELA,
        elf::DT_ANDROID_RELR,
    ];
    if foreign.into_iter().any(|tag| value(tag).is_some()) {
        reject!("it has relocations of a kind that cannot be checked");
    }
    let table = |start, size| {
        let (address, size) = (value(start).unwrap_or(0), value(size).unwrap_or(0));
        match file.offset_of(address, size) {
            Some(offset) => Ok((address, &file.data[offset..offset + size as usize])),
            None if size == 0 => Ok((address, &[][..])),
            None => reject!("the relocations at {address:#x} are not loaded"),
        }
    };
    let symbols = value(elf::DT_SYMTAB).and_then(|address| file.loaded_from(address));
    let symbols = symbols.map_or(&[][..], |(_, bytes)| bytes);
    let relative = if file.header.e_machine == elf::EM_AARCH64 {
        elf::R_AARCH64_RELATIVE
    } else {
        elf::R_X86_64_RELATIVE
    };

    for (address, bytes) in [
        table(elf::DT_RELA, elf::DT_RELASZ)?,
        table(elf::DT_JMPREL, elf::DT_PLTRELSZ)?,
    ] {
        for (index, rela) in records::relocations(bytes).enumerate() {
            let is_relative = rela.r_type == relative;
            let base = if is_relative {
                Some(0)
            } else {
                defined_address(symbols, rela.r_sym)
            };
            found(Relocation {
                slot: rela.r_offset,
                target: base.map(|base| base.wrapping_add_signed(rela.r_addend)),
                field: is_relative.then(|| address + (index * RELA_SIZE + R_ADDEND) as u64),
            });
        }
    }
    for slot in packed_slots(table(elf::DT_RELR, elf::DT_RELRSZ)?.1) {
        found(Relocation {
            slot,
            target: word_at(file, slot),
            field: Some(slot),
        });
    }
    Ok(())
}

/// The address of a dynamic symbol that this file defines.
fn defined_address(table: &[u8], index: usize) -> Option<u64> {
    let raw = records::records::<Sym64<LE>>(table.get(index * SYMBOL_SIZE..)?).first()?;
    let symbol = records::symbol(raw, None);
    (symbol.section.is_some() && symbol.st_info.st_type() != elf::STT_TLS)
        .then_some(symbol.st_value)
}

/// In RELR, an even word is a slot's address, and an odd one is a bitmap of the slots that follow.
fn packed_slots(table: &[u8]) -> Vec<u64> {
    let mut slots = Vec::new();
    let mut next = 0_u64;
    for word in table
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| u64::from_le_bytes(bytes))
    {
        if word % 2 == 0 {
            slots.push(word);
            next = word.wrapping_add(WORD);
            continue;
        }
        for bit in 1..u64::BITS {
            if word & (1 << bit) != 0 {
                slots.push(next);
            }
            next = next.wrapping_add(WORD);
        }
    }
    slots
}

/// The word that the file supplies for this address.
pub(super) fn word_at(file: &Elf, address: u64) -> Option<u64> {
    u64_at(file.loaded_from(address)?.1, 0)
}

/// A word of the input that holds a watched address once it is loaded.
pub(super) struct Pointer {
    /// The word's address.
    pub slot: u64,
    pub target: u64,
    /// The address of the field that may be patched. `None` if the pointer's users may know more of the
    /// target than where it starts, or if it may only look like a pointer.
    pub field: Option<u64>,
}

pub(super) fn is_in(ranges: &[Range<u64>], address: u64) -> bool {
    ranges.iter().any(|range| range.contains(&address))
}
