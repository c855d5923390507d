//! What refers to the fatbins of a Windows file.

use cuship_elf::Record;
use iced_x86::{Decoder, DecoderOptions};
use object::{LittleEndian as LE, pe};

use super::image::Image;
use crate::model::{Role, Section};
use crate::pending::Hold;
use crate::{WRAPPER_MAGIC, WRAPPER_POINTER};

/// A word that the loader adjusts to where the file is loaded.
pub(super) struct Pointer {
    /// The address of the word.
    pub slot: usize,
    pub target: usize,
}

impl Pointer {
    pub(super) fn wrapper_version(&self, image: &Image) -> Option<u32> {
        let [magic, version] = <[u32; 2]>::at(
            image.data,
            image.offset_of(self.slot.checked_sub(WRAPPER_POINTER as usize)?)?,
        )?;
        (magic == WRAPPER_MAGIC).then_some(version)
    }
}

/// `None` if some relocation is not understood.
pub(super) fn pointers(image: &Image) -> Option<Vec<Pointer>> {
    // The kinds, in the top four bits of an entry.
    const PADDING: u16 = 0;
    const WHOLE_ADDRESS: u16 = 10;
    let base = image.optional_header().image_base.get(LE);
    let (mut blocks, mut pointers) = (
        image.bytes_at(image.table(pe::IMAGE_DIRECTORY_ENTRY_BASERELOC))?,
        Vec::new(),
    );
    while let Some([page, size]) = <[u32; 2]>::at(blocks, 0) {
        let (block, rest) = blocks.split_at_checked(size as usize)?;
        for entry in block
            .get(<[u32; 2]>::SIZE..)?
            .chunks_exact(u16::SIZE)
            .map(u16::read)
        {
            let slot = page as usize + usize::from(entry & 0xfff);
            match entry >> 12 {
                PADDING => {}
                WHOLE_ADDRESS => pointers.push(Pointer {
                    slot,
                    target: u64::at(image.data, image.offset_of(slot)?)?.wrapping_sub(base)
                        as usize,
                }),
                _ => return None,
            }
        }
        blocks = rest;
    }
    Some(pointers)
}

/// The pointers into a section if they are all that refers to it, and can follow. Otherwise, why it must stay.
pub(super) fn movable<'p>(
    image: &Image,
    section: &Section,
    all: &'p [Pointer],
) -> Result<Vec<&'p Pointer>, Hold> {
    let addresses = image.sections[section.index - 1].addresses.clone();
    let offset = |address: usize| section.offset + address - addresses.start;
    let is_resources = section.role() == Role::Resources;
    let is_end_shared = image
        .sections
        .iter()
        .any(|next| next.addresses.start == addresses.end);
    let reaches = |address: usize| {
        addresses.contains(&address) || (address == addresses.end && !is_end_shared)
    };
    let mut tables = (0..pe::IMAGE_NUMBEROF_DIRECTORY_ENTRIES)
        .filter(|&index| index != pe::IMAGE_DIRECTORY_ENTRY_SECURITY);
    if all.iter().any(|pointer| addresses.contains(&pointer.slot))
        || tables.any(|index| addresses.contains(&image.table(index).start))
    {
        return Err(Hold::UnsupportedLayout);
    }
    if is_resources && is_end_shared {
        return Err(Hold::UnprovenResources);
    }

    let exports = image
        .file
        .export_table()
        .map_err(|_| Hold::UnsupportedLayout)?;
    let mut exported = exports
        .iter()
        .flat_map(|table| table.addresses())
        .map(|address| address.get(LE) as usize);
    let is_in_header = |address: usize| {
        const HEADER_SIZE: usize = 16;
        section
            .fatbin_at(offset(address))
            .is_some_and(|index| offset(address) - section.fatbins[index].offset < HEADER_SIZE)
    };
    // Each is decoded from the start of its function, so a crafted file must not have many.
    const MOST_BY_CHANCE: usize = 500;
    let mut suspects = operands(image)
        .filter(|operand| {
            reaches(operand.target) && (operand.is_load || is_in_header(operand.target))
        })
        .enumerate();
    if exported.any(reaches)
        || suspects.any(|(count, operand)| {
            count >= MOST_BY_CHANCE || is_by_chance(image, &operand, reaches) != Some(true)
        })
    {
        return Err(Hold::UsedDirectly);
    }

    let inward: Vec<&Pointer> = all
        .iter()
        .filter(|pointer| reaches(pointer.target))
        .collect();
    let mut is_reached = vec![false; section.fatbins.len()];
    for pointer in &inward {
        let fatbin = section.fatbin_at(offset(pointer.target));
        if section
            .fatbin_with_inside_at(offset(pointer.target))
            .is_some()
        {
            return Err(Hold::PointedInto);
        }
        if !is_resources && (fatbin.is_none() || pointer.wrapper_version(image).is_none()) {
            return Err(Hold::UsedDirectly);
        }
        fatbin
            .into_iter()
            .for_each(|fatbin| is_reached[fatbin] = true);
    }
    if is_reached.contains(&false) {
        Err(Hold::NoWrapper)
    } else {
        Ok(inward)
    }
}

/// Four bytes of code, read as a distance from their end.
struct Operand {
    end: usize,
    target: usize,
    /// Whether they follow the opcode of a 64-bit `lea` or `mov`.
    is_load: bool,
}

/// Microsoft's compiler keeps tables among the code, so this looks at every place, and decodes nothing.
fn operands<'i>(image: &'i Image) -> impl Iterator<Item = Operand> + 'i {
    const IS_CODE: u32 = 0x2000_0000;
    let code = image.sections.iter().filter(|section| {
        u32::read(object::bytes_of(&section.header.characteristics)) & IS_CODE != 0
    });
    code.flat_map(|section| {
        let windows = image.data[section.stored.clone()]
            .windows(7)
            .zip(section.addresses.start + 7..);
        windows
            .filter(|(bytes, _)| bytes[2] & 0xc7 == 0x05)
            .map(|(bytes, end)| Operand {
                end,
                target: end.wrapping_add_signed(i32::read(&bytes[3..]) as isize),
                is_load: matches!(bytes[..2], [0x48..=0x4f, 0x8b | 0x8d]),
            })
    })
}

/// Whether the bytes belong to instructions that refer to nothing that `matters`.
/// `None` if the table of functions does not show where those start.
fn is_by_chance(image: &Image, operand: &Operand, matters: impl Fn(usize) -> bool) -> Option<bool> {
    const LONGEST_FUNCTION: usize = 1 << 20;
    let table = image.bytes_at(image.table(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION))?;
    let bytes = operand.end - i32::SIZE..operand.end;
    let function = table
        .chunks_exact(<[u32; 3]>::SIZE)
        .map(<[u32; 3]>::read)
        .map(|[start, end, _]| start as usize..end as usize)
        .find(|function| function.start <= bytes.start && bytes.end <= function.end)
        .filter(|function| function.len() <= LONGEST_FUNCTION)?;
    let code = image.bytes_at(function.clone())?;
    for instruction in Decoder::with_ip(64, code, function.start as u64, DecoderOptions::NONE) {
        if instruction.is_invalid() {
            return None;
        }
        if instruction.is_ip_rel_memory_operand()
            && matters(instruction.ip_rel_memory_address() as usize)
        {
            return Some(false);
        }
        if instruction.next_ip() as usize >= bytes.end {
            return Some(true);
        }
    }
    None
}
