//! Rewriting a shared library or an executable.
//!
//! Code in a linked file reaches its data by distance, so no address outside the fatbin sections can
//! change. What can change is which addresses the file supplies bytes for:
//!
//! ```text
//! before   one PT_LOAD    [ .rodata | .nv_fatbin .................. | .eh_frame ]
//! after    two PT_LOADs   [ .rodata | .nv_fatbin ]    not mapped    [ .eh_frame ]
//! ```
//!
//! - [`obstacles`] turns away files whose layout leaves room for doubt.
//! - [`references`] finds what refers to each fatbin, with [`pointers`], [`x86_64`] and [`aarch64`].
//! - [`placement`] closes the fatbins up, around those that must keep their address.
//! - [`arrangement`] makes the new section and program headers, with [`holes`] and [`headroom`].
//! - [`patch`] brings pointers, symbols and dynamic entries along.
//! - [`assemble`] puts the bytes together.

mod aarch64;
mod arrangement;
mod assemble;
mod headroom;
mod holes;
mod movable;
mod obstacles;
mod patch;
mod placement;
pub(crate) mod pointers;
mod references;
mod x86_64;

use std::ops::Range;

use cuship_elf::{self as elf, Elf};

use crate::pending::Pending;
use crate::{Cpu, Error, Hold, Object, Splice};
use arrangement::Arrangement;
pub(crate) use obstacles::{are_disjoint, goes_by_offset, has_appended_data, segment_table};
use references::References;

/// Each gap inside a section costs a program header, and all of those should fit in the first page.
const MOST_GAPS: usize = 24;

/// `None` if every edit had to be held.
pub(crate) fn rewrite<'a>(
    object: &Object<'a>,
    elf: &Elf<'a>,
    pending: &mut Pending<'a>,
) -> Result<Option<Splice<'a>>, Error> {
    if let Some(why) = obstacles::of_file(object.cpu, elf) {
        pending.hold_all(why);
        return Ok(None);
    }
    let page = page_size(object.cpu, elf);
    let references = References::find(object, elf, pending);
    for most_gaps in [MOST_GAPS, 0] {
        let placements = placement::plan(object, elf, &references, (most_gaps, page), pending);
        if pending.is_empty() {
            return Ok(None);
        }
        if let Some(arrangement) = Arrangement::new(elf, page, placements, &references) {
            let patches = patch::references(&arrangement, &references.pointers)?;
            return assemble::file(arrangement, patches).map(Some);
        }
    }
    pending.hold_all(Hold::NoRoom);
    Ok(None)
}

/// The largest page size that the file has to load with.
pub(crate) fn page_size(cpu: Cpu, elf: &Elf) -> u64 {
    const SMALLEST: u64 = 4096;
    const LARGEST_ON_AARCH64: u64 = 65536;
    if cpu != Cpu::Aarch64 {
        return SMALLEST;
    }
    let declared = loads(elf).map(|segment| segment.align).max().unwrap_or(0);
    declared
        .clamp(SMALLEST, LARGEST_ON_AARCH64)
        .next_power_of_two()
}

fn loads<'e>(elf: &'e Elf) -> impl Iterator<Item = &'e elf::Segment> {
    elf.segments
        .iter()
        .filter(|segment| segment.kind == elf::PT_LOAD)
}

/// Whether two ranges have anything in common.
fn overlap<T: Ord + Copy>(one: &Range<T>, other: &Range<T>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

/// Whether a fatbin is loaded at this address.
fn is_fatbin_at(elf: &Elf, address: u64) -> bool {
    let magic = cuship_fatbin::MAGIC;
    elf.loaded_range(address, magic.len() as u64)
        .is_some_and(|range| elf.data[range] == magic)
}
