//! What has moved, and where to.

use std::ops::Range;

use object::elf;

use super::loader::{Pointer, word_at};
use crate::elf::{Elf, Section};
use crate::pieces::{self, Pieces};
use crate::{Job, Result};

/// A tiny section that the writer may add, to keep patchelf out of vacated space.
pub(super) const FENCE: &[u8] = b"fatbin";

pub(super) struct Moves<'a> {
    pub old: &'a Elf<'a>,
    pub new: &'a Elf<'a>,
    /// The sections whose fatbins change, by index.
    pub changed: Vec<(usize, Pieces<'a>)>,
    /// The indices of the notes and loader tables that have another address.
    pub tables: Vec<usize>,
    /// The ends of the changed sections, where a reference may mean that end.
    owned_ends: Vec<u64>,
}

impl<'a> Moves<'a> {
    /// The fatbins are still to be placed.
    pub(super) fn find(job: Job<'a>, old: &'a Elf<'a>, new: &'a Elf<'a>) -> Result<Self> {
        if new.sections.len() < old.sections.len() {
            reject!("sections are missing");
        }
        let changed = pieces::changed_sections(job, old, |section| section.sh_addr)?;
        let mut tables = Vec::new();
        for (index, (before, after)) in old.sections.iter().zip(&new.sections).enumerate() {
            if before.sh_addr == after.sh_addr
                || changed.iter().any(|(section, _)| *section == index)
            {
                continue;
            }
            if !is_found_through_headers(old, before) {
                reject!("section {} moved", old.name(before).escape_ascii());
            }
            tables.push(index);
        }
        let owned = changed
            .iter()
            .filter(|(index, pieces)| owns_its_end(old, *index, pieces));
        let owned_ends = owned.map(|(_, pieces)| pieces.old_range().end).collect();
        Ok(Self {
            old,
            new,
            changed,
            tables,
            owned_ends,
        })
    }

    /// A fatbin is wherever its pointer leads now. Without a pointer that can be patched, it cannot have moved.
    pub(super) fn place_fatbins(&mut self, pointers: &[Pointer]) -> Result {
        let bytes_from = |address| {
            self.new
                .loaded_from(address)
                .map_or(&[][..], |(_, bytes)| bytes)
        };
        for (_, pieces) in &mut self.changed {
            let mut starts = vec![None; pieces.all.len()];
            for pointer in pointers {
                if let Some(index) = pieces.index_at(pointer.target)
                    && pointer.target == pieces.all[index].old_fatbin
                    && let Some(field) = pointer.field
                    && let Some(now) = word_at(self.new, field)
                {
                    starts[index] = Some(now.wrapping_sub(pieces.all[index].lead()));
                }
            }
            let last = pieces.all.len() - 1;
            for (index, &start) in starts[..last].iter().enumerate() {
                let old_start = pieces.all[index].old.start;
                let new_start = start.unwrap_or(old_start);
                pieces.place(index, new_start, bytes_from(new_start))?;
                if start.is_none() && pieces.all[index].is_disturbed() {
                    reject!(
                        "the fatbin at address {old_start:#x} changed, though no wrapper shows how it is used"
                    );
                }
            }
            pieces.place(last, pieces.all[last - 1].new.end, &[])?;
        }
        Ok(())
    }

    /// The old headers of the sections that changed or moved.
    pub(super) fn vacated_sections(&self) -> impl Iterator<Item = &'a Section> {
        self.indices().map(|index| &self.old.sections[index])
    }

    /// The new headers of the sections that changed, moved or were added.
    pub(super) fn arrived_sections(&self) -> impl Iterator<Item = &'a Section> {
        let added = self.old.sections.len()..self.new.sections.len();
        self.indices()
            .chain(added)
            .map(|index| &self.new.sections[index])
    }

    fn indices(&self) -> impl Iterator<Item = usize> {
        self.changed
            .iter()
            .map(|(index, _)| *index)
            .chain(self.tables.iter().copied())
    }

    /// The addresses at which a reference may mean something that changed or moved.
    pub(super) fn watched(&self) -> Vec<Range<u64>> {
        let mut watched: Vec<_> = self
            .tables
            .iter()
            .map(|&index| self.old.sections[index].addresses())
            .collect();
        for (_, pieces) in &self.changed {
            let range = pieces.old_range();
            watched.push(range.start..range.end + u64::from(self.owned_ends.contains(&range.end)));
        }
        watched
    }

    /// The changed section that a watched address is in, or else at the end of.
    pub(super) fn pieces_at(&self, address: u64) -> Option<&Pieces<'a>> {
        let all = || self.changed.iter().map(|(_, pieces)| pieces);
        let inside = all().find(|pieces| pieces.old_range().contains(&address));
        inside.or_else(|| {
            all().find(|pieces| {
                pieces.old_range().end == address && self.owned_ends.contains(&address)
            })
        })
    }

    /// Where an address in a note or a loader table is now. Any other stays as it is.
    pub(super) fn follow_tables(&self, address: u64) -> u64 {
        for &index in &self.tables {
            let before = &self.old.sections[index];
            if before.addresses().contains(&address) {
                return self.new.sections[index].sh_addr + (address - before.sh_addr);
            }
        }
        address
    }
}

/// Whether a section is of a kind that the loader finds through a program header or a dynamic entry.
fn is_found_through_headers(file: &Elf, section: &Section) -> bool {
    let is_table = matches!(
        section.sh_type,
        elf::SHT_NOTE
            | elf::SHT_HASH
            | elf::SHT_GNU_HASH
            | elf::SHT_DYNSYM
            | elf::SHT_STRTAB
            | elf::SHT_GNU_VERSYM
            | elf::SHT_GNU_VERDEF
            | elf::SHT_GNU_VERNEED
    );
    section.is_loaded() && (is_table || [b".interp", FENCE].contains(&file.name(section)))
}

/// Whether nothing else begins where a section ends, or one of its symbols names that end.
fn owns_its_end(file: &Elf, index: usize, pieces: &Pieces) -> bool {
    const NEVER_REFERRED_TO: [&[u8]; 3] = [b".eh_frame", b".eh_frame_hdr", b".stapsdt.base"];
    let end = pieces.old_range().end;
    let is_shared = file.sections.iter().any(|next| {
        next.is_loaded()
            && next.sh_addr == end
            && next.sh_size != 0
            && !NEVER_REFERRED_TO.contains(&file.name(next))
    });
    let table = file
        .sections
        .iter()
        .position(|section| section.sh_type == elf::SHT_SYMTAB);
    let names_the_end = |table| {
        file.symbols(table)
            .iter()
            .any(|symbol| symbol.section == Some(index) && symbol.st_value == end)
    };
    !is_shared || (!pieces.holds_resources && table.is_some_and(names_the_end))
}
