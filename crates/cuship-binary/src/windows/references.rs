//! What refers to the fatbins of a Windows file.

use cuship_elf::Record;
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
    if exported.any(reaches)
        || operands(image)
            .any(|(address, is_sure)| reaches(address) && (is_sure || is_in_header(address)))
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

/// Every address that four bytes of code would mean as a distance from their end, and whether they follow
/// the opcode of a 64-bit `lea` or `mov`. Microsoft's compiler keeps tables among the code, so that others are often chance.
fn operands<'i>(image: &'i Image) -> impl Iterator<Item = (usize, bool)> + 'i {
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
            .map(|(bytes, end)| {
                (
                    end.wrapping_add_signed(i32::read(&bytes[3..]) as isize),
                    matches!(bytes[..2], [0x48..=0x4f, 0x8b | 0x8d]),
                )
            })
    })
}
