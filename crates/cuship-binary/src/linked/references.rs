//! Everything that may refer to a fatbin that is to change, or to a table that may have to move.
//!
//! Only two kinds of reference are understood well enough to be patched: the pointer in nvcc's wrapper,
//! and the pointers to the start and end of a CASK resource. Any other is *fixed*. Whoever holds it may
//! know the length of its target, or read any part of it, so the target must stay exactly as it is.

use std::ops::Range;

use cuship_elf::{self as elf, Elf, Record};
use rayon::prelude::*;

use super::pointers::{self, Pointer};
use super::{aarch64, movable, overlap, x86_64};
use crate::model::Role;
use crate::pending::Pending;
use crate::{Cpu, Object, Section};

pub(super) struct References {
    /// The pointers that can follow their target.
    pub pointers: Vec<Pointer>,
    /// Ranges that each hold an address which a fixed reference may mean.
    pub fixed: Vec<Range<u64>>,
    /// The words in watched sections that the loader writes to.
    pub relocated: Vec<u64>,
}

impl References {
    pub(super) fn find(object: &Object, elf: &Elf, pending: &Pending) -> Self {
        let touched: Vec<&Section> = pending
            .touched_sections()
            .map(|index| &object.sections[index])
            .collect();
        let mut watched: Vec<_> = touched
            .iter()
            .map(|section| reach(elf, &elf.sections[section.index]))
            .collect();
        let tables = elf
            .sections
            .iter()
            .filter(|section| movable::may_move(elf, section));
        watched.extend(tables.map(elf::Section::addresses));
        let is_watched = |address| watched.iter().any(|range| range.contains(&address));

        let mut found = Self {
            pointers: Vec::new(),
            fixed: in_code(object.cpu, elf, &watched),
            relocated: Vec::new(),
        };
        for pointer in pointers::find(object.cpu, elf, &watched) {
            if is_watched(pointer.slot) {
                found.relocated.push(pointer.slot);
            }
            if can_follow(elf, &touched, &pointer) {
                found.pointers.push(pointer);
            } else if is_watched(pointer.target) {
                found.fixed.push(pointer.target..pointer.target + 1);
            }
        }
        for entry in elf.symbols(elf::SHT_DYNSYM).iter() {
            if let Some(address) =
                pointers::address_of(&entry).filter(|_| entry.symbol.kind() != elf::STT_SECTION)
            {
                found
                    .fixed
                    .push(address..address.saturating_add(entry.symbol.size.max(1)));
            }
        }
        for section in &touched {
            found
                .fixed
                .extend(stored_distances(object.cpu, elf, section));
        }
        found
            .fixed
            .push(elf.header.entry..elf.header.entry.saturating_add(1));
        found
            .fixed
            .retain(|reference| watched.iter().any(|range| overlap(range, reference)));
        found
    }

    /// Whether anything refers to these addresses, or writes to them.
    pub(super) fn pin(&self, addresses: &Range<u64>) -> bool {
        self.fixed
            .iter()
            .any(|reference| overlap(reference, addresses))
            || self.relocated.iter().any(|slot| addresses.contains(slot))
    }
}

/// The addresses that mean something of this section. Its end is one if nothing else begins there, or
/// if a symbol of the section shows that the program has a name for it.
pub(super) fn reach(elf: &Elf, section: &elf::Section) -> Range<u64> {
    const NEVER_REFERRED_TO: [&str; 3] = [".eh_frame", ".eh_frame_hdr", ".stapsdt.base"];
    let end = section.addresses().end;
    let begins_there = |next: &elf::Section| {
        next.is_loaded()
            && next.addr == end
            && next.size != 0
            && !NEVER_REFERRED_TO.contains(&&*elf.name(next))
    };
    let names_the_end = |entry: elf::SymbolEntry| {
        entry.symbol.value == end
            && entry.section.and_then(|index| elf.sections.get(index)) == Some(section)
    };
    // A pointer to the end of a resource would be patched, so there it must be beyond doubt.
    let is_named = || {
        Role::of(&elf.name(section)) == Role::Fatbins
            && elf.symbols(elf::SHT_SYMTAB).iter().any(names_the_end)
    };
    section.addr..end + u64::from(!elf.sections.iter().any(begins_there) || is_named())
}

fn can_follow(elf: &Elf, touched: &[&Section], pointer: &Pointer) -> bool {
    let is_home =
        |section: &&&Section| reach(elf, &elf.sections[section.index]).contains(&pointer.target);
    let Some(section) = touched
        .iter()
        .find(is_home)
        .filter(|_| !pointer.fields.is_empty())
    else {
        return false;
    };
    let offset = section.offset + (pointer.target - elf.sections[section.index].addr) as usize;
    let fatbin_start = section
        .fatbin_at(offset)
        .map(|index| section.fatbins[index].offset);
    match section.role() {
        Role::Resources => {
            elf.header.kind != elf::ET_EXEC && fatbin_start.is_none_or(|start| start == offset)
        }
        _ => fatbin_start == Some(offset) && pointer.is_in_wrapper(elf),
    }
}

/// The addresses that instructions compute for themselves.
fn in_code(cpu: Cpu, elf: &Elf, watched: &[Range<u64>]) -> Vec<Range<u64>> {
    const CHUNK: usize = 1 << 20;
    let mut chunks = Vec::new();
    let tables = tables_in_code(elf);
    for section in elf.sections.iter().filter(|section| section.is_code()) {
        for Range { start, end } in between_tables(elf, section, &tables) {
            let starts = (start..end).step_by(CHUNK);
            chunks.extend(starts.map(|start| (section, start..end.min(start + CHUNK))));
        }
    }
    let got = x86_64::global_offset_table(elf);
    let search = |(section, chunk): (&elf::Section, Range<usize>)| match cpu {
        Cpu::Aarch64 => aarch64::references(elf, section, chunk, watched),
        _ => x86_64::references(elf, got, section, chunk, watched),
    };
    chunks.into_par_iter().flat_map_iter(search).collect()
}

/// The addresses in code that a symbol declares to be data, in ascending order.
///
/// OpenSSL keeps 148 KiB of constants there, which decode to references all over a large fatbin section.
fn tables_in_code(elf: &Elf) -> Vec<Range<u64>> {
    /// An instruction that starts in front of a table may reach this far into it.
    const MARGIN: u64 = 16;
    let mut tables = Vec::new();
    for entry in elf.symbols(elf::SHT_SYMTAB).iter() {
        let symbol = entry.symbol;
        if symbol.kind() != elf::STT_OBJECT || symbol.size <= MARGIN {
            continue;
        }
        let Some(home) = entry.section.and_then(|index| elf.sections.get(index)) else {
            continue;
        };
        let (home_addresses, end) = (home.addresses(), symbol.value.saturating_add(symbol.size));
        if home.is_code() && home_addresses.contains(&symbol.value) && end <= home_addresses.end {
            tables.push(symbol.value.saturating_add(MARGIN)..end);
        }
    }
    tables.sort_by_key(|table| table.start);
    tables
}

/// The offsets in a section of code that no table covers.
fn between_tables(elf: &Elf, section: &elf::Section, tables: &[Range<u64>]) -> Vec<Range<usize>> {
    let size = elf.contents(section).len();
    let offset = |address: u64| size.min(address.saturating_sub(section.addr) as usize);
    let (mut stretches, mut start) = (Vec::new(), 0);
    for table in tables {
        stretches.push(start..offset(table.start));
        start = start.max(offset(table.end));
    }
    stretches.push(start..size);
    stretches
}

/// The fatbins whose distance is stored in a word of data, as by `.long fatbin - .`.
///
/// Nothing marks such a word, so only sections in which a match is unlikely to be chance are searched.
fn stored_distances(cpu: Cpu, elf: &Elf, fatbins: &Section) -> Vec<Range<u64>> {
    const MOST_COMPARISONS: usize = 1 << 26;
    let base = elf.sections[fatbins.index].addr;
    let starts: Vec<u64> = fatbins
        .fatbins
        .iter()
        .map(|fatbin| base + (fatbin.offset - fatbins.offset) as u64)
        .collect();
    let mut found = Vec::new();
    for section in pointers::program_sections(elf).filter(|section| !section.is_code()) {
        if (section.size as usize / i32::SIZE).saturating_mul(starts.len()) > MOST_COMPARISONS {
            continue;
        }
        for (address, distance) in pointers::aligned_words::<i32>(elf, section) {
            let target = address.wrapping_add_signed(distance.into());
            if starts.binary_search(&target).is_ok() && !pointers::is_relocated(cpu, elf, address) {
                found.push(target..target + 1);
            }
        }
    }
    found
}
