//! Every reference to what has moved must have followed it, and no other may find its target disturbed.

use std::ops::Range;

use object::elf;

use super::code;
use super::loader::{self, Pointer, WORD, is_in, word_at};
use super::moves::Moves;
use crate::Result;
use crate::comparison::Comparison;
use crate::elf::{Elf, Section, WRAPPER_MAGIC, WRAPPER_POINTER};
use crate::pieces::{Piece, Pieces};

pub(super) fn stored_pointers(old: &Elf, moves: &Moves) -> Result<Vec<Pointer>> {
    let watched = moves.watched();
    let vacated: Vec<_> = moves.vacated_sections().map(Section::addresses).collect();
    let mut pointers = Vec::new();
    let mut stale_slot = None;
    loader::each_relocation(old, |relocation| {
        if is_in(&vacated, relocation.slot) {
            stale_slot = Some(relocation.slot);
        }
        if let Some(target) = relocation.target.filter(|&target| is_in(&watched, target)) {
            pointers.push(Pointer {
                slot: relocation.slot,
                target,
                field: relocation.field,
            });
        }
    })?;
    if let Some(slot) = stale_slot {
        reject!("the loader would write to address {slot:#x}, in a section that changed or moved");
    }
    let is_fixed = old.header.e_type == elf::ET_EXEC;
    if is_fixed {
        // aarch64 keeps constants among its instructions.
        let with_code = old.header.e_machine == elf::EM_AARCH64;
        for section in data_sections(old).filter(|section| with_code || !section.is_code()) {
            for (slot, bytes) in
                (section.sh_addr..).zip(old.contents(section).windows(WORD as usize))
            {
                let target = crate::u64_at(bytes, 0).unwrap_or(0);
                // An unaligned word counts only if it leads to a fatbin's start.
                let is_start = || {
                    old.loaded_from(target)
                        .is_some_and(|(_, bytes)| bytes.starts_with(&crate::fatbin::MAGIC))
                };
                if is_in(&watched, target) && (slot % WORD == 0 || is_start()) {
                    pointers.push(Pointer {
                        slot,
                        target,
                        field: Some(slot),
                    });
                }
            }
        }
    }
    for pointer in &mut pointers {
        let may_follow = moves.pieces_at(pointer.target).is_some_and(|pieces| {
            if pieces.holds_resources {
                !is_fixed
            } else {
                is_wrapper(old, pointer, pieces)
            }
        });
        if !may_follow {
            pointer.field = None;
        }
    }
    Ok(pointers)
}

fn is_wrapper(old: &Elf, pointer: &Pointer, pieces: &Pieces) -> bool {
    let magic = word_at(old, pointer.slot.wrapping_sub(WRAPPER_POINTER)).map(|word| word as u32);
    let piece = pieces
        .index_at(pointer.target)
        .map(|index| &pieces.all[index]);
    magic == Some(WRAPPER_MAGIC)
        && piece.is_some_and(|piece| piece.plan.is_some() && piece.old_fatbin == pointer.target)
}

/// The loaded sections with the program's own contents.
fn data_sections<'a>(file: &'a Elf) -> impl Iterator<Item = &'a Section> {
    const NOT_THE_PROGRAMS: [&[u8]; 6] = [
        b".nv_fatbin",
        b"__nv_relfatbin",
        b".cask_resource",
        b".eh_frame",
        b".eh_frame_hdr",
        b".gcc_except_table",
    ];
    file.sections.iter().filter(|section| {
        section.is_loaded()
            && section.sh_type == elf::SHT_PROGBITS
            && !NOT_THE_PROGRAMS.contains(&file.name(section))
    })
}

/// The aligned words of `N` bytes in a section, with their addresses.
fn aligned_words<const N: usize>(
    file: &Elf,
    section: &Section,
) -> impl Iterator<Item = (u64, [u8; N])> {
    let first = section.sh_addr.next_multiple_of(N as u64);
    let bytes = file
        .contents(section)
        .get((first - section.sh_addr) as usize..)
        .unwrap_or_default();
    (first..)
        .step_by(N)
        .zip(bytes.as_chunks().0.iter().copied())
}

pub(super) fn verify(moves: &Moves, pointers: &[Pointer], comparison: &mut Comparison) -> Result {
    let (old, watched) = (moves.old, moves.watched());
    // Each with what makes it, and its own address.
    let mut fixed: Vec<(&str, u64, u64)> =
        vec![("the entry point", old.header.e_entry, old.header.e_entry)];
    for pointer in pointers {
        match pointer.field {
            Some(field) => verify_pointer(moves, pointer, field, comparison)?,
            None => fixed.push(("the pointer", pointer.slot, pointer.target)),
        }
    }
    for (address, target) in code::references(old, &watched) {
        fixed.push(("the instruction", address, target));
    }
    for (address, target) in stored_distances(moves)? {
        fixed.push(("the distance", address, target));
    }
    for exported in exported_ranges(old) {
        fixed.push(("the exported symbol", exported.start, exported.start));
        if moves
            .changed
            .iter()
            .any(|(_, pieces)| disturbs(pieces, &exported))
        {
            reject!(
                "the exported symbol at address {:#x} covers a fatbin that changed or moved",
                exported.start
            );
        }
    }
    fixed.retain(|(.., target)| is_in(&watched, *target));

    for &(what, address, target) in &fixed {
        let is_disturbed = match moves.pieces_at(target) {
            Some(pieces) => pieces.touched_by(target).iter().any(Piece::is_disturbed),
            None => true,
        };
        if is_disturbed {
            reject!("{what} at address {address:#x} refers to {target:#x}, which changed or moved");
        }
    }
    for (_, pieces) in &moves.changed {
        // Two references to the edges of fatbins may be the two ends of a walk.
        let edges = || {
            fixed
                .iter()
                .map(|(.., target)| *target)
                .filter(|&target| is_edge(pieces, target))
        };
        if let (Some(start), Some(end)) = (edges().min(), edges().max())
            && disturbs(pieces, &(start..end))
        {
            reject!(
                "the program may walk from address {start:#x} to {end:#x}, over fatbins that changed or moved"
            );
        }
    }
    Ok(())
}

fn is_edge(pieces: &Pieces, address: u64) -> bool {
    pieces
        .index_at(address)
        .is_some_and(|index| address <= pieces.all[index].old_fatbin)
}

fn disturbs(pieces: &Pieces, range: &Range<u64>) -> bool {
    let first = pieces
        .all
        .partition_point(|piece| piece.old.end <= range.start);
    let mut overlapping = pieces.all[first..]
        .iter()
        .take_while(|piece| piece.old.start < range.end);
    !range.is_empty() && overlapping.any(Piece::is_disturbed)
}

fn verify_pointer(
    moves: &Moves,
    pointer: &Pointer,
    field: u64,
    comparison: &mut Comparison,
) -> Result {
    let expected = moves
        .pieces_at(pointer.target)
        .and_then(|pieces| pieces.translate(pointer.target));
    // GNU ld repeats a relocation's addend in the slot.
    let repeated = word_at(moves.old, pointer.slot) == Some(pointer.target);
    for address in [field].into_iter().chain(repeated.then_some(pointer.slot)) {
        if expected.is_none() || word_at(moves.new, address) != expected {
            reject!("the pointer at address {:#x} lost its target", pointer.slot);
        }
        if let Some(offset) = moves.old.offset_of(address, WORD) {
            comparison.exempt(offset, WORD as usize);
        }
    }
    Ok(())
}

fn exported_ranges(old: &Elf) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    for table in
        (0..old.sections.len()).filter(|&index| old.sections[index].sh_type == elf::SHT_DYNSYM)
    {
        for symbol in old.symbols(table) {
            if symbol.section.is_some()
                && !matches!(symbol.st_info.st_type(), elf::STT_TLS | elf::STT_SECTION)
            {
                ranges.push(symbol.st_value..symbol.st_value.saturating_add(symbol.st_size));
            }
        }
    }
    ranges
}

/// Words of data that hold their own distance to a fatbin, as `.long fatbin - .` does.
///
/// Nothing marks such a word, so only sections in which a match is unlikely to be chance are searched.
fn stored_distances(moves: &Moves) -> Result<Vec<(u64, u64)>> {
    const MOST_COMPARISONS: u64 = 1 << 26;
    let mut found = Vec::new();
    for (_, pieces) in &moves.changed {
        let fatbins = &pieces.all[..pieces.all.len() - 1];
        for section in data_sections(moves.old).filter(|section| !section.is_code()) {
            let words = section.sh_size / size_of::<i32>() as u64;
            if words.saturating_mul(fatbins.len() as u64) > MOST_COMPARISONS {
                continue;
            }
            for (address, bytes) in aligned_words(moves.old, section) {
                let target = address.wrapping_add_signed(i32::from_le_bytes(bytes).into());
                if fatbins
                    .binary_search_by_key(&target, |piece| piece.old_fatbin)
                    .is_ok()
                {
                    found.push((address, target));
                }
            }
        }
    }
    if !found.is_empty() {
        // What the loader overwrites is a pointer, whatever it looks like.
        loader::each_relocation(moves.old, |relocation| {
            found.retain(|(address, _)| *address != relocation.slot)
        })?;
    }
    Ok(found)
}
