//! Dropping the symbol table and the debug information of a linked file.
//!
//! What is loaded keeps its bytes and its order. Whole pages that nothing loads leave from between it,
//! since `patchelf` puts segments behind the symbols. The other sections that stay follow at the end.

use std::mem::offset_of;
use std::ops::Range;

use cuship_elf::{self as elf, Elf, Header, Record, Section, Segment, Symbol};

use crate::linked::{goes_by_offset, has_appended_data, page_size, segment_table};
use crate::splice::{Patches, Shifts};
use crate::{Cpu, Error, Hold, Splice};

/// What stripping a file gives.
pub enum Stripped<'a> {
    /// It has nothing to drop.
    Unchanged,
    /// It has, but must stay as it is.
    Held(Hold),
    /// The new file.
    Smaller(Splice<'a>),
}

/// Whether a section of this name is symbols or debug information.
pub fn is_strippable(name: &str) -> bool {
    [
        ".symtab",
        ".strtab",
        ".symtab_shndx",
        ".gdb_index",
        ".stab",
        ".stabstr",
    ]
    .contains(&name)
        || name.starts_with(".debug_")
        || name.starts_with(".zdebug_")
}

/// `elf` is a shared library or an executable for `cpu`.
pub fn strip<'a>(elf: &Elf<'a>, cpu: Cpu) -> Result<Stripped<'a>, Error> {
    // A file of debug information alone has no code, and nothing would be left of it.
    let is_debug_file = elf
        .sections
        .iter()
        .any(|section| section.is_code() && section.kind == elf::SHT_NOBITS);
    let goes = sections_to_drop(elf);
    if is_debug_file || !goes.contains(&true) {
        return Ok(Stripped::Unchanged);
    }
    if has_appended_data(elf) {
        return Ok(Stripped::Held(Hold::AppendedData));
    }
    let Some(numbers) = renumber(elf, &goes).filter(|_| cpu != Cpu::Other) else {
        return Ok(Stripped::Held(Hold::UnsupportedLayout));
    };

    let page = page_size(cpu, elf);
    let (mut patches, mut cuts) = (Patches::new(elf.data), Shifts::default());
    let gaps = unloaded_ranges(elf);
    for gap in &gaps {
        let left = if gap.end == elf.data.len() {
            0
        } else {
            size_left(elf, gap, page)
        };
        let mut zeros = Splice::default();
        zeros.push_zeros(left);
        patches.replace(gap.clone(), zeros)?;
        cuts.resize(gap.start + left..gap.end, 0);
    }
    for entry in elf.symbols(elf::SHT_DYNSYM).iter() {
        if let Some(Some(number)) = entry.section.and_then(|section| numbers.get(section)) {
            patches.set(entry.offset + offset_of!(Symbol, shndx), number.bytes())?;
        }
    }
    let segments: Vec<Segment> = elf
        .segments
        .iter()
        .map(|segment| moved(segment, &cuts, page))
        .collect();
    for (index, segment) in segments.iter().enumerate() {
        patches.set(
            segment_table(elf).start + index * Segment::SIZE,
            segment.bytes(),
        )?;
    }

    let loaded_size = cuts.map(elf.data.len());
    let (mut tail, sections) = unloaded_sections(elf, &numbers, &cuts, loaded_size);
    let table_start = (loaded_size + tail.len()).next_multiple_of(align_of::<Section>());
    tail.push_zeros(table_start - loaded_size - tail.len());
    sections
        .iter()
        .for_each(|section| tail.push(section.bytes().to_vec()));
    let header = Header {
        phoff: cuts.map(elf.header.phoff as usize) as u64,
        shoff: table_start as u64,
        shnum: sections.len() as u16,
        shstrndx: numbers[usize::from(elf.header.shstrndx)].unwrap_or_default(),
        ..elf.header
    };
    patches.set(0, header.bytes())?;
    let mut file = patches.finish()?;
    file.append(tail);
    Ok(if file.len() < elf.data.len() {
        Stripped::Smaller(file)
    } else {
        Stripped::Unchanged
    })
}

fn sections_to_drop(elf: &Elf) -> Vec<bool> {
    let goes = |(index, section): (usize, &Section)| {
        // Relocations that are not loaded come from `--emit-relocs`, and need the symbol table.
        let is_wanted = is_strippable(&elf.name(section))
            || matches!(section.kind, elf::SHT_RELA | elf::SHT_REL);
        is_wanted && !section.is_loaded() && index != usize::from(elf.header.shstrndx)
    };
    elf.sections.iter().enumerate().map(goes).collect()
}

/// The new index of each section. `None` if the file is too odd for that.
fn renumber(elf: &Elf, goes: &[bool]) -> Option<Vec<Option<u16>>> {
    let names = elf.sections.get(usize::from(elf.header.shstrndx))?;
    let needs_dropped = |(section, &is_dropped): (&Section, &bool)| {
        // The relocations of a static program name the symbol table, though they use no symbol.
        !is_dropped
            && section.kind != elf::SHT_RELA
            && goes.get(section.link as usize) == Some(&true)
    };
    if elf.header.shnum == 0
        || elf.header.shstrndx == 0
        || names.is_loaded()
        || elf.segments.is_empty()
        || elf.sections.iter().zip(goes).any(needs_dropped)
    {
        return None;
    }
    let mut numbers = 0..elf.header.shnum;
    Some(
        goes.iter()
            .map(|&goes| if goes { None } else { numbers.next() })
            .collect(),
    )
}

/// The parts of the file that no header, segment or loaded section covers.
fn unloaded_ranges(elf: &Elf) -> Vec<Range<usize>> {
    let segments = elf
        .segments
        .iter()
        .filter(|segment| goes_by_offset(elf, segment));
    let sections = elf.sections.iter().filter(|section| section.is_loaded());
    let mut kept: Vec<Range<usize>> = (segments
        .map(|segment| segment.offset as usize..(segment.offset + segment.filesz) as usize))
    .chain(sections.map(|section| elf.file_range(section)))
    .chain([0..Header::SIZE, segment_table(elf)])
    .filter(|range| !range.is_empty())
    .collect();
    kept.sort_by_key(|range| range.start);
    kept.push(elf.data.len()..elf.data.len());
    let (mut gaps, mut end) = (Vec::new(), 0);
    for range in kept {
        if range.start > end {
            gaps.push(end..range.start);
        }
        end = end.max(range.end);
    }
    gaps
}

/// How much has to stay of a gap between loaded parts.
fn size_left(elf: &Elf, gap: &Range<usize>, page: u64) -> usize {
    let holds_sections = elf
        .sections
        .iter()
        .any(|section| !section.is_loaded() && gap.contains(&(section.offset as usize)));
    // Linux before 5.18 takes the offset of a program's headers for their address.
    let is_program = elf.header.kind == elf::ET_EXEC
        || elf
            .segments
            .iter()
            .any(|segment| segment.kind == elf::PT_INTERP);
    if !holds_sections || (is_program && gap.start < elf.header.phoff as usize) {
        gap.len()
    } else {
        gap.len() % page as usize
    }
}

fn moved(old: &Segment, cuts: &Shifts, page: u64) -> Segment {
    let mut offset = cuts.map(old.offset as usize) as u64;
    // One of only zeros may point into what was cut. Its place in a page must still be that of its address.
    if old.kind == elf::PT_LOAD && old.filesz == 0 && !(old.offset - offset).is_multiple_of(page) {
        offset = old.offset % page;
    }
    let keeps_alignment =
        old.kind != elf::PT_LOAD || (old.offset - offset).is_multiple_of(old.align.max(1));
    Segment {
        offset,
        align: if keeps_alignment { old.align } else { page },
        ..*old
    }
}

/// The bytes of the sections that stay without being loaded, to be put at `start`, and the new section table.
fn unloaded_sections<'a>(
    elf: &Elf<'a>,
    numbers: &[Option<u16>],
    cuts: &Shifts,
    start: usize,
) -> (Splice<'a>, Vec<Section>) {
    const SHF_INFO_LINK: u64 = 0x40;
    const LARGEST_ALIGNMENT: u64 = 4096;
    let number_of = |index: u32| {
        numbers
            .get(index as usize)
            .copied()
            .flatten()
            .map_or(0, u32::from)
    };
    let kept = || {
        elf.sections
            .iter()
            .enumerate()
            .filter(|(index, _)| numbers[*index].is_some())
    };
    let (mut names, mut name_offsets) = (Vec::new(), Vec::new());
    for (_, section) in kept() {
        name_offsets.push(names.len() as u32);
        names.extend_from_slice(elf.name_bytes(section));
        names.push(0);
    }
    let (mut tail, mut table) = (Splice::default(), Vec::new());
    for ((index, old), name) in kept().zip(name_offsets) {
        let mut section = Section {
            name,
            link: number_of(old.link),
            offset: cuts.map(old.offset as usize) as u64,
            ..*old
        };
        if old.flags & SHF_INFO_LINK != 0 || old.kind == elf::SHT_RELA {
            section.info = number_of(old.info);
        }
        if !old.is_loaded() && old.kind != elf::SHT_NULL {
            let offset = (start + tail.len())
                .next_multiple_of(old.addralign.clamp(1, LARGEST_ALIGNMENT) as usize);
            tail.push_zeros(offset - start - tail.len());
            section.offset = offset as u64;
            if index == usize::from(elf.header.shstrndx) {
                section.size = names.len() as u64;
                tail.push(std::mem::take(&mut names));
            } else {
                tail.push(elf.contents(old));
            }
        }
        table.push(section);
    }
    (tail, table)
}
