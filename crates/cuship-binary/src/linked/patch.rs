//! Bringing pointers, symbols and dynamic entries along with what they name.

use cuship_elf::{self as elf, Dyn, Record, Symbol};

use super::arrangement::Arrangement;
use super::placement::{Placement, Run};
use super::pointers::Pointer;
use super::{movable, obstacles};
use crate::Error;
use crate::splice::Patches;

pub(super) fn references<'a>(
    arrangement: &Arrangement<'_, 'a>,
    pointers: &[Pointer],
) -> Result<Patches<'a>, Error> {
    let elf = arrangement.elf;
    let mut patches = Patches::new(elf.data);
    for pointer in pointers {
        let Some(placement) = arrangement
            .placements
            .iter()
            .find(|placement| placement.reach.contains(&pointer.target))
        else {
            continue;
        };
        let target = placement.run_from(pointer.target).follow(pointer.target);
        for (offset, _) in pointer
            .fields
            .iter()
            .filter_map(|&field| elf.loaded_word(field))
        {
            patches.set(offset, target.bytes())?;
        }
    }
    let is_symbol_table =
        |&index: &usize| [elf::SHT_DYNSYM, elf::SHT_SYMTAB].contains(&elf.sections[index].kind);
    for entry in (0..elf.sections.len())
        .filter(is_symbol_table)
        .flat_map(|index| elf.symbols_in(index).iter())
    {
        if let Some(section) = entry
            .section
            .filter(|&section| section < elf.sections.len())
        {
            patches.set(
                entry.offset,
                followed_symbol(arrangement, entry.symbol, section).bytes(),
            )?;
        }
    }
    for (offset, entry) in obstacles::dynamic_entries(elf) {
        for &index in &arrangement.room.moved {
            let old = &elf.sections[index];
            if movable::dynamic_tag(old) == Some(entry.tag) && old.addr == entry.value {
                patches.set(
                    offset,
                    Dyn {
                        value: arrangement.sections[index].addr,
                        ..entry
                    }
                    .bytes(),
                )?;
            }
        }
    }
    Ok(patches)
}

fn followed_symbol(arrangement: &Arrangement, symbol: Symbol, section: usize) -> Symbol {
    let old = arrangement.elf.sections[section].addresses();
    // Linkers file symbols such as `__ehdr_start` under a section that does not contain them.
    if !(old.start..=old.end).contains(&symbol.value) {
        return symbol;
    }
    let placement = arrangement
        .placements
        .iter()
        .find(|placement| placement.section == section);
    let Some(placement) = placement.filter(|_| symbol.kind() != elf::STT_SECTION) else {
        return Symbol {
            value: arrangement.sections[section].addr + (symbol.value - old.start),
            ..symbol
        };
    };
    let run = placement.run_from(symbol.value);
    let (value, old_end) = (
        run.follow(symbol.value),
        symbol.value.saturating_add(symbol.size),
    );
    let end_run = placement.run_up_to(old_end);
    let is_whole = symbol.size != 0 && old_end <= old.end && end_run.section == run.section;
    Symbol {
        value,
        size: if is_whole {
            end_run.follow(old_end) - value
        } else {
            0
        },
        shndx: run.section as u16,
        ..symbol
    }
}

impl<'a> Placement<'a> {
    /// The run that holds an address. The section's end is in the last one.
    fn run_from(&self, address: u64) -> &Run<'a> {
        let passed = self.runs.partition_point(|run| run.old.end <= address);
        &self.runs[passed.min(self.runs.len() - 1)]
    }

    /// The run that holds the byte before an address.
    fn run_up_to(&self, address: u64) -> &Run<'a> {
        self.run_from(address.saturating_sub(1))
    }
}

impl Run<'_> {
    fn follow(&self, address: u64) -> u64 {
        self.address + self.packed.shifts.map((address - self.old.start) as usize) as u64
    }
}
