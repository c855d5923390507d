//! Rewriting an object file.
//!
//! Nothing in an object has an address yet, and every reference is a symbol or a relocation. So a
//! fatbin can move freely, as long as those follow. It may change only if nvcc's wrapper is all that
//! refers to it, since any other user may know its length.

use cuship_elf::{self as elf, Elf, Record, Rela, SymbolEntry};
use object::elf as abi;

use crate::linked::are_disjoint;
use crate::model::Role;
use crate::pending::Pending;
use crate::splice::{Patches, Shifts};
use crate::{Cpu, Error, Hold, Object, Section, Splice, WRAPPER_MAGIC, WRAPPER_POINTER, layout};

/// Everything in an object that refers to one section.
struct References {
    symbols: Vec<SymbolEntry>,
    relocations: Vec<Relocation>,
}

struct Relocation {
    /// The offset of its record in the file.
    record: usize,
    rela: Rela,
    symbol_value: usize,
    /// The offset in the section that is meant.
    target: usize,
    user: User,
}

#[derive(PartialEq)]
enum User {
    Wrapper,
    Code,
    Data,
    /// Debug information, which no program reads.
    NotLoaded,
}

impl References {
    /// `None` if some reference cannot be understood, or a relocation applies to the section itself.
    fn find(elf: &Elf, cpu: Cpu, section: &Section) -> Option<Self> {
        let table = elf.symbols(elf::SHT_SYMTAB);
        let symbols: Vec<_> = table
            .iter()
            .filter(|entry| entry.section == Some(section.index))
            .collect();
        let ends_outside = |entry: &SymbolEntry| {
            entry.symbol.value.saturating_add(entry.symbol.size) > section.size as u64
        };
        if symbols.iter().any(ends_outside) {
            return None;
        }
        let mut relocations = Vec::new();
        for header in &elf.sections {
            // These keep their addends where we do not look.
            if matches!(abi::SectionType(header.kind), abi::SHT_REL | abi::SHT_CREL) {
                return None;
            }
            if header.kind != elf::SHT_RELA {
                continue;
            }
            let relocated = elf
                .sections
                .get(header.info as usize)
                .filter(|_| header.info as usize != section.index)?;
            for (record, rela) in elf.records::<Rela>(header) {
                let Ok(position) =
                    symbols.binary_search_by_key(&(rela.symbol as usize), |entry| entry.index)
                else {
                    continue;
                };
                let symbol_value = symbols[position].symbol.value as usize;
                let distance =
                    rela.addend
                        .checked_add(bias(cpu, rela.kind, relocated.is_code())?)?;
                let target = symbol_value
                    .checked_add_signed(distance as isize)
                    .filter(|&target| target <= section.size)?;
                relocations.push(Relocation {
                    record,
                    rela,
                    symbol_value,
                    target,
                    user: User::of(elf, relocated, &rela),
                });
            }
        }
        Some(Self {
            symbols,
            relocations,
        })
    }

    /// Holds the fatbins of the section with this `index` that must stay as they are.
    fn hold(&self, section: &Section, index: usize, pending: &mut Pending) {
        /// An x86-64 instruction may end this much later than its operand, and counts from its end.
        const LONGEST_IMMEDIATE: usize = 4;
        let symbol_bounds = self
            .symbols
            .iter()
            .flat_map(|entry| [entry.symbol.value, entry.symbol.value + entry.symbol.size]);
        let targets = self.relocations.iter().map(|relocation| relocation.target);
        for offset in symbol_bounds.map(|bound| bound as usize).chain(targets) {
            if let Some(fatbin) = section.fatbin_with_inside_at(section.offset + offset) {
                pending.hold(index, fatbin..fatbin + 1, Hold::PointedInto);
            }
        }
        if section.role() == Role::Resources {
            return;
        }

        let mut used = Vec::new();
        // Another object can refer to a global symbol in any way at all.
        for entry in self
            .symbols
            .iter()
            .filter(|entry| entry.symbol.binding() != elf::STB_LOCAL)
        {
            used.extend(
                [entry.symbol.value, entry.symbol.value + entry.symbol.size]
                    .map(|bound| bound as usize),
            );
        }
        let mut is_wrapped = vec![false; section.fatbins.len()];
        for Relocation { target, user, .. } in &self.relocations {
            match (user, section.fatbin_at(section.offset + target)) {
                (User::Wrapper, Some(fatbin))
                    if section.fatbins[fatbin].offset == section.offset + target =>
                {
                    is_wrapped[fatbin] = true
                }
                (User::NotLoaded, _) => {}
                (User::Code, _) => used.extend([*target, target + LONGEST_IMMEDIATE]),
                _ => used.push(*target),
            }
        }
        // All between two uses is held too, since they may be the two ends of a walk.
        if let (Some(first), Some(last)) = (used.iter().min(), used.iter().max()) {
            pending.hold(
                index,
                section.fatbins_touched(section.offset + first, section.offset + last),
                Hold::UsedDirectly,
            );
        }
        for fatbin in (0..is_wrapped.len()).filter(|&fatbin| !is_wrapped[fatbin]) {
            pending.hold(index, fatbin..fatbin + 1, Hold::NoWrapper);
        }
    }

    /// Moves symbols and addends along with what they refer to.
    fn follow(&self, shifts: &Shifts, patches: &mut Patches) -> Result<(), Error> {
        for SymbolEntry { offset, symbol, .. } in &self.symbols {
            let [value, end] = [symbol.value, symbol.value + symbol.size]
                .map(|bound| shifts.map(bound as usize) as u64);
            patches.set(
                *offset,
                elf::Symbol {
                    value,
                    size: end - value,
                    ..*symbol
                }
                .bytes(),
            )?;
        }
        let moved_by = |offset: usize| shifts.map(offset) as i64 - offset as i64;
        for Relocation {
            record,
            rela,
            symbol_value,
            target,
            ..
        } in &self.relocations
        {
            let addend = rela.addend + moved_by(*target) - moved_by(*symbol_value);
            patches.set(*record, Rela { addend, ..*rela }.bytes())?;
        }
        Ok(())
    }
}

impl User {
    fn of(elf: &Elf, relocated: &elf::Section, rela: &Rela) -> Self {
        let magic = u32::at(
            elf.contents(relocated),
            rela.offset.wrapping_sub(WRAPPER_POINTER) as usize,
        );
        if !relocated.is_loaded() {
            Self::NotLoaded
        } else if relocated.is_code() {
            Self::Code
        } else if magic == Some(WRAPPER_MAGIC) {
            Self::Wrapper
        } else {
            Self::Data
        }
    }
}

/// What to add to symbol plus addend to get the address that a relocation means.
fn bias(cpu: Cpu, kind: u32, in_code: bool) -> Option<i64> {
    match (cpu, abi::RelocationType(kind)) {
        // These count from the end of their 4-byte field.
        (
            Cpu::X86_64,
            abi::R_X86_64_PC32
            | abi::R_X86_64_GOTPCREL
            | abi::R_X86_64_GOTPCRELX
            | abi::R_X86_64_REX_GOTPCRELX,
        ) if in_code => Some(4),
        (
            Cpu::X86_64,
            abi::R_X86_64_64
            | abi::R_X86_64_PC32
            | abi::R_X86_64_32
            | abi::R_X86_64_32S
            | abi::R_X86_64_PC64
            | abi::R_X86_64_GOTOFF64
            | abi::R_X86_64_GOT64,
        )
        | (Cpu::Aarch64, _) => Some(0),
        _ => None,
    }
}

/// `None` if every edit had to be held.
pub(crate) fn rewrite<'a>(
    object: &Object<'a>,
    mut elf: Elf<'a>,
    pending: &mut Pending<'a>,
) -> Result<Option<Splice<'a>>, Error> {
    let section_table = elf.header.shoff as usize
        ..elf.header.shoff as usize + elf.sections.len() * elf::Section::SIZE;
    let contents = elf.sections.iter().map(|section| elf.file_range(section));
    if !elf.segments.is_empty()
        || !are_disjoint(
            contents
                .chain([0..elf::Header::SIZE, section_table.clone()])
                .collect(),
        )
    {
        pending.hold_all(Hold::UnsupportedLayout);
    }
    let mut patches = Patches::new(object.data);
    let mut resized = Vec::new();
    for index in pending.touched_sections().collect::<Vec<_>>() {
        let section = &object.sections[index];
        let Some(references) = References::find(&elf, object.cpu, section) else {
            pending.hold_section(index, Hold::UnsupportedLayout);
            continue;
        };
        references.hold(section, index, pending);
        let range = section.offset..section.end();
        let alignment = layout::alignment(section, &elf.sections[section.index]);
        let packed = layout::pack(
            object.data,
            range.clone(),
            section.fatbins.iter().zip(pending.section(index)),
            alignment,
        );
        references.follow(&packed.shifts, &mut patches)?;
        resized.push((section, packed.bytes.len()));
        patches.replace(range, packed.bytes)?;
    }
    if pending.is_empty() {
        return Ok(None);
    }

    resized.sort_by_key(|(section, _)| section.offset);
    let mut shifts = Shifts::default();
    for (section, size) in resized {
        shifts.resize(section.offset..section.end(), size);
        elf.sections[section.index].size = size as u64;
    }
    let mut table = Vec::with_capacity(section_table.len());
    for header in &mut elf.sections {
        header.offset = shifts.map(header.offset as usize) as u64;
        table.extend_from_slice(header.bytes());
    }
    let shoff = shifts.map(section_table.start) as u64;
    patches.replace(section_table, table.into())?;
    patches.set(
        0,
        elf::Header {
            shoff,
            ..elf.header
        }
        .bytes(),
    )?;
    Ok(Some(patches.finish()?))
}
