//! The new section and program headers.

use std::ops::Range;

use cuship_elf::{self as elf, Elf, Section, Segment};

use super::headroom::{self, Headroom};
use super::holes::{self, Hole};
use super::placement::Placement;
use super::references::References;
use super::{loads, movable};

const WORD_ALIGNMENT: u64 = 8;

/// Where everything will be. File offsets are still those of the input, with no hole cut out.
pub(super) struct Arrangement<'e, 'a> {
    pub elf: &'e Elf<'a>,
    pub page: u64,
    pub placements: Vec<Placement<'a>>,
    pub sections: Vec<Section>,
    /// Without the segment for what is appended.
    pub segments: Vec<Segment>,
    pub holes: Vec<Hole>,
    pub room: Headroom,
    /// The addresses of the segment for what has outgrown its place.
    pub appended: Range<u64>,
}

impl<'e, 'a> Arrangement<'e, 'a> {
    /// `None` if there is no room for the program headers.
    pub(super) fn new(
        elf: &'e Elf<'a>,
        page: u64,
        placements: Vec<Placement<'a>>,
        references: &References,
    ) -> Option<Self> {
        let free = holes::first_free_page(&elf.segments, page);
        let mut arrangement = Self {
            elf,
            page,
            placements: Vec::new(),
            sections: elf.sections.clone(),
            segments: Vec::new(),
            holes: Vec::new(),
            room: Headroom::default(),
            appended: free..free,
        };
        for placement in placements {
            arrangement.add(placement);
        }
        arrangement.holes = holes::merge(arrangement.holes, &elf.segments);
        arrangement.make_room(references)?;
        Some(arrangement)
    }

    /// Gives each unbroken row of runs a section header, and collects the addresses that are left over.
    fn add(&mut self, mut placement: Placement<'a>) {
        let old = self.elf.sections[placement.section];
        let offset_of = |address: u64| old.offset + (address - old.addr);
        let (staying, appended): (Vec<_>, Vec<_>) =
            placement.runs.iter_mut().partition(|run| !run.is_appended);

        let mut free_from = old.addr;
        let mut add_hole = |addresses: Range<u64>| {
            self.holes.push(Hole {
                offset: offset_of(addresses.start) as usize,
                addresses,
            })
        };
        for run in &staying {
            add_hole(free_from..run.address);
            free_from = run.address + run.len();
        }
        add_hole(free_from..old.addresses().end);

        let mut current: Option<usize> = None;
        for run in staying.into_iter().chain(appended) {
            let mut header = Section { size: 0, ..old };
            if run.is_appended {
                run.address = self.appended.end
                    + run.old.start.wrapping_sub(self.appended.end) % placement.alignment;
                self.appended.end = run.address + run.len();
                header.flags &= !elf::SHF_WRITE;
            } else {
                header.offset = offset_of(run.address);
            }
            header.addr = run.address;
            if !header.addr.is_multiple_of(header.addralign.max(1)) {
                header.addralign = WORD_ALIGNMENT;
            }
            run.section = match current {
                Some(index) if self.continues(index, run.address) => index,
                Some(_) => {
                    self.sections.push(header);
                    self.sections.len() - 1
                }
                None => {
                    self.sections[placement.section] = header;
                    placement.section
                }
            };
            self.sections[run.section].size += run.len();
            current = Some(run.section);
        }
        self.placements.push(placement);
    }

    /// Whether something at `address` directly follows a section, in the same segment.
    fn continues(&self, section: usize, address: u64) -> bool {
        self.sections[section].addresses().end == address && address != self.appended.start
    }

    fn split_segments(&self) -> Vec<Segment> {
        holes::split(
            &self.elf.segments,
            self.holes.iter().filter(|hole| hole.len() >= self.page),
        )
    }

    fn segment_count(&self) -> usize {
        self.split_segments().len() + usize::from(!self.appended.is_empty())
    }

    /// Splits the segments, and gets whatever is in the way of their longer table out of it.
    fn make_room(&mut self, references: &References) -> Option<()> {
        let before = (
            self.holes.clone(),
            self.sections.clone(),
            self.appended.clone(),
        );
        let needed = self.segment_count();
        // The moved tables may need a segment of their own.
        for count in [needed, needed + 1] {
            (self.holes, self.sections, self.appended) = before.clone();
            self.room = headroom::plan(self.elf, count, references)?;
            self.place_moved_tables()?;
            if self.segment_count() <= count {
                self.segments = self.split_segments();
                self.shift_notes();
                return self.add_guard();
            }
        }
        None
    }

    fn place_moved_tables(&mut self) -> Option<()> {
        let padded = |section: &Section| section.size.next_multiple_of(WORD_ALIGNMENT);
        let size: u64 = self
            .room
            .moved
            .iter()
            .map(|&index| padded(&self.sections[index]))
            .sum();
        if size == 0 {
            return Some(());
        }
        let moves_strings = self
            .room
            .moved
            .iter()
            .any(|&index| self.sections[index].kind == elf::SHT_STRTAB);
        let near_the_start = if moves_strings {
            self.take_before_first_cut(size)
        } else {
            None
        };
        let (mut address, mut offset) = near_the_start
            .or_else(|| self.take_from_end_of_hole(size))
            .or_else(|| self.take_appended(size))?;
        for &index in &self.room.moved {
            let section = &mut self.sections[index];
            (section.addr, section.offset) = (address, offset);
            section.addralign = section.addralign.min(WORD_ALIGNMENT);
            address += padded(section);
            offset += padded(section);
        }
        Some(())
    }

    /// Space whose address is as far from its offset as the first segment's is. Before glibc 2.31,
    /// `ldconfig` takes that for granted of `.dynstr`.
    fn take_before_first_cut(&mut self, size: u64) -> Option<(u64, u64)> {
        let first = loads(self.elf).next()?;
        let hole = self.holes.iter_mut().find(|hole| hole.len() >= self.page)?;
        let (address, offset) = (hole.addresses.start, hole.offset as u64);
        let keeps_distance = address.wrapping_sub(offset) == first.vaddr.wrapping_sub(first.offset);
        if !keeps_distance || hole.len() < size || !address.is_multiple_of(WORD_ALIGNMENT) {
            return None;
        }
        hole.addresses.start += size;
        hole.offset += size as usize;
        Some((address, offset))
    }

    /// This leaves the hole's fatbins last in their segment, so that a later prune needs no further program header.
    fn take_from_end_of_hole(&mut self, size: u64) -> Option<(u64, u64)> {
        let is_inner = |hole: &Hole| {
            loads(self.elf).any(|load| load.loads(hole.addresses.start, hole.len() + 1))
        };
        let roomy = self
            .holes
            .iter_mut()
            .filter(|hole| is_inner(hole) && hole.len() >= size + WORD_ALIGNMENT);
        let hole = roomy.max_by_key(|hole| hole.len())?;
        hole.addresses.end = (hole.addresses.end - size) / WORD_ALIGNMENT * WORD_ALIGNMENT;
        Some((hole.addresses.end, hole.offset as u64 + hole.len()))
    }

    fn take_appended(&mut self, size: u64) -> Option<(u64, u64)> {
        if self.appended.is_empty() {
            return None;
        }
        let address = self.appended.end.next_multiple_of(WORD_ALIGNMENT);
        self.appended.end = address + size;
        Some((address, 0))
    }

    fn shift_notes(&mut self) {
        let shift = self.room.shift;
        for &index in &self.room.shifted {
            self.sections[index].addr += shift;
            self.sections[index].offset += shift;
        }
        for segment in &mut self.segments {
            if self.room.shifts(self.elf, segment) {
                segment.offset += shift;
                segment.vaddr += shift;
                segment.paddr = segment.paddr.wrapping_add(shift);
            }
        }
    }

    fn add_guard(&mut self) -> Option<()> {
        let Some(offset) = self.room.guard else {
            return Some(());
        };
        let named = self.elf.sections[self.placements.first()?.section];
        let prefix = self
            .elf
            .name_bytes(&named)
            .strip_suffix(movable::GUARD.as_bytes())?;
        let load = loads(self.elf)
            .find(|load| (load.offset..load.offset + load.filesz).contains(&offset))?;
        self.sections.push(Section {
            name: named.name + prefix.len() as u32,
            addr: load.vaddr + (offset - load.offset),
            offset,
            size: movable::GUARD_SIZE,
            flags: elf::SHF_ALLOC,
            addralign: 1,
            ..named
        });
        Some(())
    }
}
