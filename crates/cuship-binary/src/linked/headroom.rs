//! Making room for a longer program header table.
//!
//! The table must stay where it is, at the file's start: `strip` and `patchelf` break a file whose
//! table is elsewhere. The notes after it must stay in the first page, since that page is how a core
//! dump records the build id. So the notes are *shifted* up a little, and the loader's tables that are
//! then in the way, which only `.dynamic` points at, are *moved* to the space that the prune has freed.

use std::ops::Range;

use cuship_elf::{self as elf, Elf, Record, Section, Segment};

use super::movable::{GUARD, GUARD_SIZE, TABLES, dynamic_tag, is_shifted_kind, may_move};
use super::obstacles::{bytes_of, dynamic_entries, goes_by_offset, section_table};
use super::references::References;
use super::{loads, overlap};

/// The sections to get out of the way, by their index in the section table.
#[derive(Debug, Default)]
pub(super) struct Headroom {
    pub shifted: Vec<usize>,
    /// How far they are shifted.
    pub shift: u64,
    pub moved: Vec<usize>,
    /// The offset for a new [`GUARD`] section.
    pub guard: Option<u64>,
}

/// Whether the only dynamic entry that leads to a table in this section is the one for its start.
fn dynamic_entries_can_follow(elf: &Elf, section: &Section) -> bool {
    dynamic_entries(elf).iter().all(|(_, entry)| {
        let names_a_table = TABLES.iter().any(|(_, tag)| tag.0 as u64 == entry.tag);
        let is_its_own = dynamic_tag(section) == Some(entry.tag) && entry.value == section.addr;
        is_its_own || !(names_a_table && section.addresses().contains(&entry.value))
    })
}

/// `None` if something that must stay is in the way of a table with `count` entries.
pub(super) fn plan(elf: &Elf, count: usize, references: &References) -> Option<Headroom> {
    /// patchelf looks for obstacles to its own headers only until it meets a moved section.
    const ROOM_FOR_PATCHELF: u64 = 8 * Segment::SIZE as u64;
    const NOTE_ALIGNMENT: u64 = 16;

    let mut room = Headroom::default();
    if count <= elf.segments.len() {
        return Some(room);
    }
    let start = elf.header.phoff;
    let table_end = start + (count * Segment::SIZE) as u64;
    let follows = |&index: &usize| {
        elf.file_size(&elf.sections[index]) != 0 && elf.sections[index].offset >= start
    };
    let mut following: Vec<usize> = (0..elf.sections.len()).filter(follows).collect();
    following.sort_by_key(|&index| elf.sections[index].offset);

    let mut needed = table_end;
    let wants_guard = elf.header.kind == elf::ET_EXEC && elf.section_named(GUARD).is_none();
    for index in following {
        let section = &elf.sections[index];
        let is_note = is_shifted_kind(elf, section);
        if wants_guard && room.guard.is_none() && !is_note && section.offset < needed {
            room.guard = Some(needed);
            needed += GUARD_SIZE;
        }
        let is_in_the_way = section.offset < needed;
        let is_in_patchelfs_way =
            !room.moved.is_empty() && section.offset < table_end + ROOM_FOR_PATCHELF;
        let can_go = may_move(elf, section)
            && !references.pin(&section.addresses())
            && dynamic_entries_can_follow(elf, section);
        if can_go && is_note && is_in_the_way {
            if room.shifted.is_empty() {
                room.shift = (needed - section.offset).next_multiple_of(NOTE_ALIGNMENT);
            }
            let new_offset = section.offset + room.shift;
            if new_offset < needed
                || !(section.addr + room.shift).is_multiple_of(section.addralign.max(1))
            {
                return None;
            }
            room.shifted.push(index);
            needed = new_offset + section.size;
        } else if can_go && !is_note && (is_in_the_way || is_in_patchelfs_way) {
            room.moved.push(index);
        } else if is_in_the_way {
            return None;
        } else {
            break;
        }
    }
    let taken = start as usize..needed as usize;
    let stays_mapped = |load: &Segment| load.offset <= start && taken.end <= bytes_of(load).end;
    let fits = loads(elf).any(stays_mapped) && !overlap(&taken, &section_table(elf));
    (fits && room.keeps_segments_whole(elf, &taken)).then_some(room)
}

impl Headroom {
    /// Whether this program header describes something that is shifted.
    pub(super) fn shifts(&self, elf: &Elf, segment: &Segment) -> bool {
        is_content(segment) && holds(elf, &self.shifted, segment.vaddr)
    }

    /// Whether each program header, such as a `PT_NOTE`, can follow all that it describes. `taken` is
    /// what the longer table and the shifted sections will cover.
    fn keeps_segments_whole(&self, elf: &Elf, taken: &Range<usize>) -> bool {
        let moved = || {
            self.moved
                .iter()
                .map(|&index| elf.file_range(&elf.sections[index]))
        };
        elf.segments
            .iter()
            .filter(|segment| is_content(segment))
            .all(|segment| {
                let (first, last, bytes) = (
                    segment.vaddr,
                    segment.vaddr + segment.filesz - 1,
                    bytes_of(segment),
                );
                if goes_by_offset(elf, segment) {
                    return !overlap(&bytes, taken)
                        && !moved().any(|table| overlap(&table, &bytes));
                }
                holds(elf, &self.shifted, first) == holds(elf, &self.shifted, last)
                    && !holds(elf, &self.moved, first)
                    && !holds(elf, &self.moved, last)
            })
    }
}

/// Whether a program header describes some contents, and not a mapping or the headers themselves.
fn is_content(segment: &Segment) -> bool {
    segment.filesz != 0 && !matches!(segment.kind, elf::PT_LOAD | elf::PT_PHDR)
}

fn holds(elf: &Elf, sections: &[usize], address: u64) -> bool {
    sections
        .iter()
        .any(|&index| elf.sections[index].addresses().contains(&address))
}
