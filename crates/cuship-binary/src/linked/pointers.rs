//! The addresses that a linked file stores in its data.

use std::mem::offset_of;
use std::ops::Range;

use cuship_elf::{self as elf, Elf, Record, Rela};
use object::elf as abi;

use crate::model::Role;
use crate::{Cpu, Object, WRAPPER_MAGIC, WRAPPER_POINTER};

/// The section of nvcc's wrappers: a magic number and a version, a pointer to a fatbin, and one more word.
const WRAPPERS: &str = ".nvFatBinSegment";
const WORD: u64 = 8;

impl Object<'_> {
    /// The addresses that the wrappers of a linked file point at, where no fatbin is loaded.
    pub fn broken_fatbin_pointers(&self) -> Vec<u64> {
        let Some(elf) = self.elf() else {
            return Vec::new();
        };
        let targets = self
            .wrappers(&elf)
            .into_iter()
            .map(|pointer| pointer.target);
        targets
            .filter(|&target| !super::is_fatbin_at(&elf, target))
            .collect()
    }

    /// The offsets of the fatbins of a linked file that a device link made from its `-rdc` code.
    pub fn device_links(&self) -> Vec<usize> {
        let has_inputs = self
            .sections
            .iter()
            .any(crate::Section::is_relocatable_code);
        let Some(elf) = has_inputs.then(|| self.elf()).flatten() else {
            return has_inputs
                .then(|| self.windows_device_links())
                .flatten()
                .unwrap_or_default();
        };
        let offset = |pointer: Pointer| {
            let (_, magic_and_version) = elf.loaded_word(pointer.slot - WRAPPER_POINTER)?;
            let start = elf.loaded_range(pointer.target, 1)?.start;
            (magic_and_version >> u32::BITS == u64::from(crate::LINKED_WRAPPER_VERSION))
                .then_some(start)
        };
        self.wrappers(&elf).into_iter().filter_map(offset).collect()
    }

    /// The pointers in the wrappers of a linked file.
    fn wrappers(&self, elf: &Elf) -> Vec<Pointer> {
        let is_supported = self.format.is_linked() && self.cpu != Cpu::Other;
        let Some(section) = elf.section_named(WRAPPERS).filter(|_| is_supported) else {
            return Vec::new();
        };
        let mut pointers = Vec::new();
        let mut add = |pointer: Pointer| pointers.push(pointer);
        let is_wanted =
            |slot, target| ![0, u64::MAX].contains(&target) && section.addresses().contains(&slot);
        each_relocated(self.cpu, elf, &is_wanted, &mut add);
        if elf.header.kind == elf::ET_EXEC {
            each_plain_word(elf, section, &is_wanted, &mut add);
        }
        pointers.retain(|pointer| pointer.is_in_wrapper(elf));
        pointers
    }
}

/// A word that holds an address once the file is loaded.
#[derive(Debug, Clone)]
pub(crate) struct Pointer {
    /// The address of the word.
    pub slot: u64,
    pub target: u64,
    /// The addresses of the fields that hold `target`. Empty if it comes from a symbol.
    pub fields: Vec<u64>,
}

impl Pointer {
    pub(super) fn is_in_wrapper(&self, elf: &Elf) -> bool {
        let word = elf.loaded_word(self.slot.wrapping_sub(WRAPPER_POINTER));
        word.is_some_and(|(_, word)| word as u32 == WRAPPER_MAGIC)
    }
}

/// The pointers that lead into these ranges of addresses, and the relocations that write into them.
pub(crate) fn find(cpu: Cpu, elf: &Elf, ranges: &[Range<u64>]) -> Vec<Pointer> {
    let is_watched = |address| ranges.iter().any(|range| range.contains(&address));
    let mut pointers = Vec::new();
    let mut add = |pointer| pointers.push(pointer);
    each_relocated(
        cpu,
        elf,
        &|slot, target| is_watched(slot) || is_watched(target),
        &mut add,
    );
    // An executable at a fixed address needs no relocations, so any word may be a pointer.
    if elf.header.kind == elf::ET_EXEC {
        let highest = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        // aarch64 keeps constants among its instructions.
        for section in
            program_sections(elf).filter(|section| cpu == Cpu::Aarch64 || !section.is_code())
        {
            each_plain_word(elf, section, &|_, target| is_watched(target), &mut add);
            // Between the aligned words, far too many numbers lead inside a fatbin by chance.
            for (slot, bytes) in (section.addr..).zip(elf.contents(section).windows(u64::SIZE)) {
                let target = u64::read(bytes);
                if target <= highest
                    && slot % WORD != 0
                    && is_watched(target)
                    && super::is_fatbin_at(elf, target)
                {
                    add(Pointer {
                        slot,
                        target,
                        fields: vec![slot],
                    });
                }
            }
        }
    }
    pointers
}

/// Whether the loader writes a pointer at this address.
pub(super) fn is_relocated(cpu: Cpu, elf: &Elf, address: u64) -> bool {
    let mut found = false;
    each_relocated(cpu, elf, &|slot, _| slot == address, &mut |_| found = true);
    found
}

/// The loaded sections with the program's own code and data.
pub(super) fn program_sections<'e>(elf: &'e Elf) -> impl Iterator<Item = &'e elf::Section> {
    const UNWIND_TABLES: [&str; 3] = [".eh_frame", ".eh_frame_hdr", ".gcc_except_table"];
    elf.sections.iter().filter(|section| {
        let name = elf.name(section);
        section.is_loaded()
            && section.kind == elf::SHT_PROGBITS
            && Role::of(&name) == Role::Data
            && !UNWIND_TABLES.contains(&&*name)
    })
}

/// The address that a symbol of a linked file stands for, if the file defines it.
pub(super) fn address_of(entry: &elf::SymbolEntry) -> Option<u64> {
    let is_address = entry.section.is_some() && entry.symbol.kind() != abi::STT_TLS.0;
    is_address.then_some(entry.symbol.value)
}

/// A relocation that leads outside the file has the target `u64::MAX`.
fn each_relocated(
    cpu: Cpu,
    elf: &Elf,
    is_wanted: &impl Fn(u64, u64) -> bool,
    found: &mut impl FnMut(Pointer),
) {
    let relative = if cpu == Cpu::Aarch64 {
        abi::R_AARCH64_RELATIVE
    } else {
        abi::R_X86_64_RELATIVE
    };
    let symbols = elf.symbols(elf::SHT_DYNSYM);
    let stored = |slot| elf.loaded_word(slot).map(|(_, word)| word);
    for section in elf.sections.iter().filter(|section| section.is_loaded()) {
        if section.kind == elf::SHT_RELR {
            each_relr_slot(elf.records(section).map(|(_, word)| word), |slot| {
                let target = stored(slot).unwrap_or(u64::MAX);
                if is_wanted(slot, target) {
                    found(Pointer {
                        slot,
                        target,
                        fields: vec![slot],
                    });
                }
            });
        }
        if section.kind != elf::SHT_RELA {
            continue;
        }
        for (record, rela) in elf.records::<Rela>(section) {
            let (slot, is_relative) = (rela.offset, rela.kind == relative.0);
            let base = if is_relative {
                Some(0)
            } else {
                symbols
                    .get(rela.symbol as usize)
                    .as_ref()
                    .and_then(address_of)
            };
            let target = base.map_or(u64::MAX, |base| base.wrapping_add_signed(rela.addend));
            if !is_wanted(slot, target) {
                continue;
            }
            let mut fields = Vec::new();
            if is_relative {
                fields.push(
                    section.addr + (record + offset_of!(Rela, addend)) as u64 - section.offset,
                );
                // GNU ld also stores the addend in the slot; lld leaves that zero.
                if stored(slot) == Some(target) {
                    fields.push(slot);
                }
            }
            found(Pointer {
                slot,
                target,
                fields,
            });
        }
    }
}

/// RELR lists an even address, then bitmaps for the 63 words that follow.
fn each_relr_slot(words: impl Iterator<Item = u64>, mut found: impl FnMut(u64)) {
    const SLOTS_IN_BITMAP: u64 = 63;
    let mut next = 0_u64;
    for word in words {
        if word & 1 == 0 {
            found(word);
            next = word.wrapping_add(WORD);
            continue;
        }
        for index in (0..SLOTS_IN_BITMAP).filter(|index| word >> (index + 1) & 1 == 1) {
            found(next.wrapping_add(index * WORD));
        }
        next = next.wrapping_add(SLOTS_IN_BITMAP * WORD);
    }
}

fn each_plain_word(
    elf: &Elf,
    section: &elf::Section,
    is_wanted: &impl Fn(u64, u64) -> bool,
    found: &mut impl FnMut(Pointer),
) {
    for (slot, target) in aligned_words::<u64>(elf, section) {
        if is_wanted(slot, target) {
            found(Pointer {
                slot,
                target,
                fields: vec![slot],
            });
        }
    }
}

/// The aligned words of a section, with their addresses.
pub(super) fn aligned_words<T: Record>(
    elf: &Elf,
    section: &elf::Section,
) -> impl Iterator<Item = (u64, T)> {
    let first = section.addr.next_multiple_of(T::SIZE as u64);
    let bytes = elf
        .contents(section)
        .get((first - section.addr) as usize..)
        .unwrap_or_default();
    (first..)
        .step_by(T::SIZE)
        .zip(bytes.chunks_exact(T::SIZE).map(T::read))
}
