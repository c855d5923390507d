//! Choosing new addresses for the contents of each fatbin section.
//!
//! A fatbin is *pinned* if a fixed reference may mean it, or if no pointer shows how it is reached. It
//! then keeps its address and its bytes. The others form *runs*, which close up towards the pinned ones.
//! A run between two pinned fatbins leaves a *gap*, and the section is split there:
//!
//! ```text
//! before   [ a...... b...... PINNED c...... d...... PINNED e...... ]
//! after                [ a b PINNED c d ]         [ PINNED e ]
//! ```
//!
//! A run that has outgrown its place is *appended*: it goes to a new segment above all others.

use std::cmp::Reverse;
use std::ops::Range;

use cuship_elf::{self as elf, Elf};

use super::references::{self, References};
use super::{obstacles, overlap};
use crate::layout::{self, Packed};
use crate::model::Role;
use crate::pending::Pending;
use crate::{Hold, Object, Section};

/// A stretch of a section that moves as one.
pub(super) struct Run<'a> {
    pub old: Range<u64>,
    /// Where it starts now. An appended run gets its address later.
    pub address: u64,
    pub is_appended: bool,
    /// The index of the section header that describes it now, which is also settled later.
    pub section: usize,
    pub packed: Packed<'a>,
}

impl Run<'_> {
    pub(super) fn len(&self) -> u64 {
        self.packed.bytes.len() as u64
    }
}

/// The runs of one section, which cover it in order.
pub(super) struct Placement<'a> {
    /// The index in the section table.
    pub section: usize,
    /// The addresses that mean something of this section.
    pub reach: Range<u64>,
    /// What everything in it must move by a multiple of.
    pub alignment: u64,
    pub runs: Vec<Run<'a>>,
}

/// Places every section that still has edits, each with at most `most_gaps` gaps of at least a `page`.
pub(super) fn plan<'a>(
    object: &Object<'a>,
    elf: &Elf<'a>,
    references: &References,
    (most_gaps, page): (usize, u64),
    pending: &mut Pending<'a>,
) -> Vec<Placement<'a>> {
    let mut placements = Vec::new();
    for index in pending.touched_sections().collect::<Vec<_>>() {
        let section = &object.sections[index];
        let header = &elf.sections[section.index];
        let planner = Planner {
            elf,
            section,
            header,
            reach: references::reach(elf, header),
            index,
        };
        if let Some(why) = planner.obstacle(references) {
            pending.hold_section(index, why);
            continue;
        }
        let pinned = planner.pin(references, pending);
        let most_gaps = if section.role() == Role::Resources {
            0
        } else {
            most_gaps
        };
        let runs = planner.runs(&pinned, most_gaps, page, pending);
        if pending.touches(index) {
            let alignment = layout::alignment(section, header) as u64;
            placements.push(Placement {
                section: section.index,
                reach: planner.reach,
                alignment,
                runs,
            });
        }
    }
    placements
}

struct Planner<'p, 'a> {
    elf: &'p Elf<'a>,
    section: &'p Section<'a>,
    header: &'p elf::Section,
    reach: Range<u64>,
    /// The section's index among the object's sections with fatbins.
    index: usize,
}

impl<'a> Planner<'_, 'a> {
    fn address(&self, offset: usize) -> u64 {
        self.header.addr + (offset - self.section.offset) as u64
    }

    /// Addresses outside the section count as its nearer end.
    fn offset(&self, address: u64) -> usize {
        self.section.offset
            + address
                .saturating_sub(self.header.addr)
                .min(self.header.size) as usize
    }

    fn fixed<'r>(&self, references: &'r References) -> impl Iterator<Item = &'r Range<u64>> {
        references
            .fixed
            .iter()
            .filter(|reference| overlap(reference, &self.reach))
    }

    /// Why the whole section must stay.
    fn obstacle(&self, references: &References) -> Option<Hold> {
        let addresses = self.header.addresses();
        let is_aligned = |address: u64| address.is_multiple_of(layout::FATBIN_ALIGNMENT as u64);
        let has_odd_lengths = self.section.role() == Role::Fatbins
            && !self
                .section
                .fatbins
                .iter()
                .all(|fatbin| is_aligned(self.address(fatbin.end())));
        if !obstacles::is_plainly_mapped(self.elf, self.header)
            || references
                .relocated
                .iter()
                .any(|slot| addresses.contains(slot))
            || !is_aligned(addresses.start)
            || has_odd_lengths
        {
            return Some(Hold::UnsupportedLayout);
        }
        if self.section.role() != Role::Resources {
            return None;
        }
        // A resource's end is the next one's start, so every such pointer must be known.
        let has_fixed_inside = self
            .fixed(references)
            .any(|reference| reference.end > addresses.start + 1);
        let is_end_shared = !self.reach.contains(&addresses.end);
        (has_fixed_inside || is_end_shared || self.elf.header.kind == elf::ET_EXEC)
            .then_some(Hold::UnprovenResources)
    }

    /// Holds the fatbins that must stay exactly as they are, and says for each fatbin whether it must.
    fn pin(&self, references: &References, pending: &mut Pending<'a>) -> Vec<bool> {
        let section = self.section;
        let mut pinned = vec![false; section.fatbins.len()];
        let mut pin = |fatbins: Range<usize>, why| {
            pinned[fatbins.clone()].fill(true);
            pending.hold(self.index, fatbins, why);
        };
        let mut edges = Vec::new();
        for reference in self.fixed(references) {
            let (first, last) = (self.offset(reference.start), self.offset(reference.end - 1));
            let is_inside = section.fatbin_with_inside_at(first).is_some();
            pin(
                section.fatbins_touched(first, last),
                if is_inside {
                    Hold::PointedInto
                } else {
                    Hold::UsedDirectly
                },
            );
            if !is_inside && self.reach.contains(&reference.start) {
                edges.push(first);
            }
        }
        // Two references to the edges of fatbins may be the two ends of a walk.
        if let (Some(&first), Some(&last)) = (edges.iter().min(), edges.iter().max()) {
            pin(section.fatbins_touched(first, last), Hold::BetweenFixed);
        }
        let symbols = [elf::SHT_SYMTAB, elf::SHT_DYNSYM]
            .into_iter()
            .flat_map(|kind| self.elf.symbols(kind).iter());
        for entry in symbols.filter(|entry| entry.section == Some(section.index)) {
            for address in [
                entry.symbol.value,
                entry.symbol.value.saturating_add(entry.symbol.size),
            ] {
                if let Some(fatbin) = section.fatbin_with_inside_at(self.offset(address)) {
                    pin(fatbin..fatbin + 1, Hold::PointedInto);
                }
            }
        }

        let mut is_reached = vec![false; section.fatbins.len()];
        for pointer in references
            .pointers
            .iter()
            .filter(|pointer| self.reach.contains(&pointer.target))
        {
            if let Some(fatbin) = section.fatbin_at(self.offset(pointer.target)) {
                is_reached[fatbin] = true;
            }
        }
        for fatbin in (0..is_reached.len()).filter(|&fatbin| !is_reached[fatbin]) {
            pin(fatbin..fatbin + 1, Hold::NoWrapper);
        }
        pinned
    }

    fn runs(
        &self,
        pinned: &[bool],
        most_gaps: usize,
        page: u64,
        pending: &mut Pending<'a>,
    ) -> Vec<Run<'a>> {
        let mut stretches: Vec<Range<usize>> = Vec::new();
        for alike in pinned.chunk_by(|one, next| one == next) {
            let start = stretches.last().map_or(0, |last| last.end);
            stretches.push(start..start + alike.len());
        }
        let mut runs: Vec<Run> = stretches
            .iter()
            .map(|fatbins| self.run(fatbins, pending))
            .collect();

        let freed =
            |run: &Run| run.old.end - run.old.start - if run.is_appended { 0 } else { run.len() };
        let mut inner: Vec<usize> = (1..runs.len().saturating_sub(1))
            .filter(|&run| freed(&runs[run]) != 0)
            .collect();
        inner.sort_by_key(|&run| Reverse(freed(&runs[run])));
        for (rank, run) in inner.into_iter().enumerate() {
            let is_worth_a_gap = runs[run].is_appended || freed(&runs[run]) >= page;
            if rank >= most_gaps || !is_worth_a_gap {
                pending.hold(self.index, stretches[run].clone(), Hold::BetweenFixed);
                runs[run] = self.run(&stretches[run], pending);
            }
        }
        if runs.len() > 1 {
            if self.section.role() == Role::Resources && runs.iter().any(|run| run.is_appended) {
                pending.hold_section(self.index, Hold::NoRoom);
            }
            if !runs[0].is_appended {
                runs[0].address = runs[0].old.end - runs[0].len();
            }
        }
        runs
    }

    /// Packs these fatbins, each with the data in front of it. The run keeps its address if it still fits there.
    fn run(&self, fatbins: &Range<usize>, pending: &Pending<'a>) -> Run<'a> {
        let section = self.section;
        let start = if fatbins.start == 0 {
            section.offset
        } else {
            section.fatbins[fatbins.start - 1].end()
        };
        let end = if fatbins.end == section.fatbins.len() {
            section.end()
        } else {
            section.fatbins[fatbins.end - 1].end()
        };
        let edits = section.fatbins[fatbins.clone()]
            .iter()
            .zip(&pending.section(self.index)[fatbins.clone()]);
        let packed = layout::pack(
            self.elf.data,
            start..end,
            edits,
            layout::alignment(section, self.header),
        );
        Run {
            old: self.address(start)..self.address(end),
            address: self.address(start),
            is_appended: packed.bytes.len() > end - start,
            section: section.index,
            packed,
        }
    }
}
