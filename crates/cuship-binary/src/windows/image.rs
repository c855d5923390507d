//! The headers of a linked 64-bit file for Windows, which its format calls an image.
//!
//! Addresses here count from where the file is loaded.

use std::ops::Range;

use object::read::pe::{ImageNtHeaders, PeFile64};
use object::{LittleEndian as LE, pe};

pub(super) struct Image<'a> {
    pub data: &'a [u8],
    pub file: PeFile64<'a>,
    pub sections: Vec<Section>,
}

#[derive(Clone)]
pub(super) struct Section {
    pub header: pe::ImageSectionHeader,
    /// The loader fills what the file does not supply with zeros.
    pub addresses: Range<usize>,
    pub stored: Range<usize>,
}

impl<'a> Image<'a> {
    /// `None` for an object, and for a file whose sections do not lie inside it.
    pub(super) fn parse(data: &'a [u8]) -> Option<Self> {
        let file = PeFile64::parse(data).ok()?;
        let range = |start: u32, size: u32| start as usize..start as usize + size as usize;
        let section = |header: &pe::ImageSectionHeader| Section {
            header: *header,
            addresses: range(header.virtual_address.get(LE), header.virtual_size.get(LE)),
            stored: range(
                header.pointer_to_raw_data.get(LE),
                header.size_of_raw_data.get(LE),
            ),
        };
        let sections: Vec<Section> = file.section_table().iter().map(section).collect();
        sections
            .iter()
            .all(|section| section.stored.end <= data.len())
            .then_some(Self {
                data,
                file,
                sections,
            })
    }

    pub(super) fn optional_header(&self) -> &'a pe::ImageOptionalHeader64 {
        self.file.nt_headers().optional_header()
    }

    /// Where a header, or a field of one, lies in the file.
    pub(super) fn place_of<T>(&self, field: &T) -> usize {
        std::ptr::from_ref(field).addr() - self.data.as_ptr().addr()
    }

    /// Where the headers of the sections lie in the file.
    pub(super) fn section_table(&self) -> Range<usize> {
        let headers = self.file.section_table().iter().as_slice();
        let start = headers.first().map_or(0, |first| self.place_of(first));
        start..start + size_of_val(headers)
    }

    pub(super) fn offset_of(&self, address: usize) -> Option<usize> {
        let section = self
            .sections
            .iter()
            .find(|section| section.addresses.contains(&address))?;
        Some(section.stored.start + address - section.addresses.start)
            .filter(|offset| section.stored.contains(offset))
    }

    /// The addresses of one of the tables that the loader reads.
    pub(super) fn table(&self, index: usize) -> Range<usize> {
        let (start, size) = self
            .file
            .data_directory(index)
            .map_or((0, 0), |directory| directory.address_range());
        start as usize..start as usize + size as usize
    }

    /// Alone among the tables, it has offsets in the file and no addresses.
    pub(super) fn signature(&self) -> Range<usize> {
        self.table(pe::IMAGE_DIRECTORY_ENTRY_SECURITY)
    }

    pub(super) fn bytes_at(&self, addresses: Range<usize>) -> Option<&'a [u8]> {
        if addresses.is_empty() {
            return Some(&[]);
        }
        self.data
            .get(self.offset_of(addresses.start)?..)?
            .get(..addresses.len())
    }
}
