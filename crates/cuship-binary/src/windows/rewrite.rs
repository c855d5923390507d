//! Rewriting a DLL or a program for Windows.
//!
//! A section's fatbins close up towards its start, and the file then supplies fewer of its bytes. Its
//! addresses stay, and the loader fills the rest with zeros. Contents that have outgrown their addresses
//! go to a new section above all others.

use cuship_elf::Record;
use object::{LittleEndian as LE, pe};

use super::image::Image;
use super::references;
use super::shape::{end_of_sections, has_appended_data, has_blank_padding, is_as_linked, symbols};
use crate::model::{Cpu, Object};
use crate::pending::{Hold, Pending};
use crate::splice::{Patches, Shifts, Splice};
use crate::{Error, layout};

/// For a section whose contents have moved. Tools look for them by the old name.
const VACATED: [u8; 8] = *b".vacated";
const HEADER_SIZE: usize = size_of::<pe::ImageSectionHeader>();

struct Writer<'w, 'a> {
    image: &'w Image<'a>,
    patches: Patches<'a>,
    headers: Vec<pe::ImageSectionHeader>,
    /// Where the file's offsets end up.
    shifts: Shifts,
    /// The contents of the new sections.
    appended: Vec<Splice<'a>>,
    /// The first address that no section has.
    top: usize,
}

/// `None` if every edit had to be held.
pub(crate) fn rewrite<'a>(
    object: &Object<'a>,
    pending: &mut Pending<'a>,
) -> Result<Option<Splice<'a>>, Error> {
    let image =
        Image::parse(object.data).filter(|image| object.cpu == Cpu::X86_64 && is_as_linked(image));
    let Some((image, pointers)) = image
        .as_ref()
        .and_then(|image| Some((image, references::pointers(image)?)))
    else {
        pending.hold_all(Hold::UnsupportedLayout);
        return Ok(None);
    };
    if has_appended_data(image) {
        pending.hold_all(Hold::AppendedData);
    }

    let mut writer = Writer {
        image,
        patches: Patches::new(object.data),
        headers: image
            .sections
            .iter()
            .map(|section| section.header)
            .collect(),
        shifts: Shifts::default(),
        appended: Vec::new(),
        top: image.optional_header().size_of_image.get(LE) as usize,
    };
    for index in pending.touched_sections().collect::<Vec<_>>() {
        let section = &object.sections[index];
        let edits = section.fatbins.iter().zip(pending.section(index));
        let packed = layout::pack(
            object.data,
            section.offset..section.end(),
            edits,
            layout::FATBIN_ALIGNMENT,
        );
        let old = &image.sections[section.index - 1];
        let has_room =
            packed.bytes.len() <= old.addresses.len() || writer.can_append(packed.bytes.len());
        match references::movable(image, section, &pointers) {
            Err(why) => pending.hold_section(index, why),
            Ok(_) if !has_blank_padding(image, old) => {
                pending.hold_section(index, Hold::UnsupportedLayout)
            }
            Ok(_) if !has_room => pending.hold_section(index, Hold::NoRoom),
            Ok(pointers) => {
                let start = writer.place(section.index - 1, packed.bytes)?;
                for pointer in pointers {
                    let target = start + packed.shifts.map(pointer.target - old.addresses.start);
                    let value = image
                        .optional_header()
                        .image_base
                        .get(LE)
                        .wrapping_add(target as u64);
                    writer.patches.set(
                        image.offset_of(pointer.slot).unwrap_or_default(),
                        value.bytes(),
                    )?;
                }
            }
        }
    }
    (!pending.is_empty()).then(|| writer.finish()).transpose()
}

impl<'a> Writer<'_, 'a> {
    fn can_append(&self, size: usize) -> bool {
        let end = self.image.section_table().start + self.headers.len() * HEADER_SIZE;
        let headers = self
            .image
            .data
            .get(..self.image.optional_header().size_of_headers.get(LE) as usize)
            .unwrap_or_default();
        headers.get(end..end + HEADER_SIZE) == Some(&[0; HEADER_SIZE])
            && self.top + size < i32::MAX as usize
    }

    /// Gives a section new contents, and returns their address.
    fn place(&mut self, index: usize, mut contents: Splice<'a>) -> Result<usize, Error> {
        let (old, size, optional) = (
            &self.image.sections[index],
            contents.len(),
            self.image.optional_header(),
        );
        contents.push_zeros(size.next_multiple_of(optional.file_alignment.get(LE) as usize) - size);
        self.headers[index]
            .size_of_raw_data
            .set(LE, contents.len() as u32);
        let mut start = old.addresses.start;
        if size > old.addresses.len() {
            start = self.top;
            self.top = (start + size).next_multiple_of(optional.section_alignment.get(LE) as usize);
            let mut header = self.headers[index];
            header.virtual_address.set(LE, start as u32);
            header.virtual_size.set(LE, size as u32);
            self.headers.push(header);
            self.headers[index].name = VACATED;
            self.headers[index].size_of_raw_data.set(LE, 0);
            self.appended.push(std::mem::take(&mut contents));
        }
        self.shifts.resize(old.stored.clone(), contents.len());
        self.patches.replace(old.stored.clone(), contents)?;
        Ok(start)
    }

    /// Brings every offset into the file along.
    fn finish(mut self) -> Result<Splice<'a>, Error> {
        let (image, table_start) = (self.image, self.image.section_table().start);
        let (file_header, optional) = (
            &image.file.nt_headers().file_header,
            image.optional_header(),
        );
        let mut end = self.shifts.map(end_of_sections(image));
        for (index, header) in self.headers.iter_mut().enumerate() {
            let size = header.size_of_raw_data.get(LE) as usize;
            let start = match image.sections.get(index) {
                Some(_) if size == 0 => 0,
                Some(old) => self.shifts.map(old.stored.start),
                None => {
                    end += size;
                    end - size
                }
            };
            header.pointer_to_raw_data.set(LE, start as u32);
        }
        self.patches
            .set(table_start, object::bytes_of_slice(&self.headers))?;
        self.patches.set(
            image.place_of(&file_header.number_of_sections),
            (self.headers.len() as u16).bytes(),
        )?;
        let mut fields = vec![
            (image.place_of(&optional.size_of_image), self.top),
            (image.place_of(&optional.check_sum), 0),
        ];
        fields.extend(
            symbols(image).map(|_| (image.place_of(&file_header.pointer_to_symbol_table), end)),
        );
        let debug = image
            .bytes_at(image.table(pe::IMAGE_DIRECTORY_ENTRY_DEBUG))
            .unwrap_or_default();
        for entry in
            object::slice_from_all_bytes::<pe::ImageDebugDirectory>(debug).unwrap_or_default()
        {
            fields.push((
                image.place_of(&entry.pointer_to_raw_data),
                self.shifts.map(entry.pointer_to_raw_data.get(LE) as usize),
            ));
        }
        if let Some(signature) = image
            .file
            .data_directory(pe::IMAGE_DIRECTORY_ENTRY_SECURITY)
        {
            fields.extend([
                (image.place_of(&signature.virtual_address), 0),
                (image.place_of(&signature.size), 0),
            ]);
        }
        for (place, value) in fields {
            self.patches.set(place, (value as u32).bytes())?;
        }

        let mut file = self.patches.take(0..end_of_sections(image))?;
        self.appended
            .into_iter()
            .for_each(|contents| file.append(contents));
        file.push(&image.data[symbols(image).unwrap_or_default()]);
        if optional.check_sum.get(LE) == 0 {
            return Ok(file);
        }
        let sum = checksum(&file).bytes().to_vec();
        Ok(file.overlay(vec![(image.place_of(&optional.check_sum), sum.into())])?)
    }
}

/// The 16-bit words added with their carries, and then the length.
fn checksum(file: &Splice) -> u32 {
    let (mut sum, mut position) = (0_u64, 0);
    for piece in file.pieces() {
        let (odd, rest) = piece.split_at(position % 2);
        let (words, last) = rest.as_chunks::<2>();
        sum += words
            .iter()
            .map(|word| u64::from(u16::from_le_bytes(*word)))
            .sum::<u64>();
        sum += odd.first().map_or(0, |&byte| u64::from(byte) << 8)
            + last.first().map_or(0, |&byte| u64::from(byte));
        position += piece.len();
    }
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    (sum + position as u64) as u32
}
