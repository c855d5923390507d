//! Whether a Windows file is laid out as linkers do it. Only then may its sections be moved one by one.

use std::ops::Range;

use cuship_elf::Record;
use object::{LittleEndian as LE, pe};

use super::image::{Image, Section};

pub(super) fn is_as_linked(image: &Image) -> bool {
    is_orderly_in_file(image)
        && is_orderly_in_memory(image)
        && has_symbols_last(image)
        && has_sound_debug_records(image)
}

pub(super) fn end_of_sections(image: &Image) -> usize {
    let ends = image.sections.iter().map(|section| section.stored.end);
    ends.max().unwrap_or(0)
}

fn is_orderly_in_file(image: &Image) -> bool {
    let header = image.optional_header();
    let alignment = header.file_alignment.get(LE) as usize;
    let end_of_headers = header.size_of_headers.get(LE) as usize;
    let stored: Vec<_> = image
        .sections
        .iter()
        .map(|section| &section.stored)
        .filter(|stored| !stored.is_empty())
        .collect();
    (512..=65536).contains(&alignment)
        && alignment.is_power_of_two()
        && image.section_table().end <= end_of_headers
        && stored.windows(2).all(|pair| pair[0].end <= pair[1].start)
        && stored.iter().all(|stored| {
            (stored.start | stored.end).is_multiple_of(alignment) && stored.start >= end_of_headers
        })
}

/// Windows loads a file only if each section starts where the one before it ends, and the last ends with the image.
fn is_orderly_in_memory(image: &Image) -> bool {
    const PAGE: usize = 4096;
    let header = image.optional_header();
    let alignment = header.section_alignment.get(LE) as usize;
    let starts = image.sections.iter().map(|section| section.addresses.start);
    let end = |section: &Section| section.addresses.end.next_multiple_of(alignment);
    alignment >= PAGE
        && alignment.is_power_of_two()
        && starts
            .skip(1)
            .chain([header.size_of_image.get(LE) as usize])
            .eq(image.sections.iter().map(end))
}

/// Whether the file has only zeros between the end of a section's contents and its next boundary. A rewrite pads anew.
pub(super) fn has_blank_padding(image: &Image, section: &Section) -> bool {
    let mut padding = image.data[section.stored.clone()]
        .iter()
        .skip(section.addresses.len());
    padding.all(|&byte| byte == 0)
}

/// The table of symbols that MinGW leaves, with its strings.
pub(super) fn symbols(image: &Image) -> Option<Range<usize>> {
    let header = &image.file.nt_headers().file_header;
    let start =
        Some(header.pointer_to_symbol_table.get(LE) as usize).filter(|&start| start != 0)?;
    let strings = start + header.number_of_symbols.get(LE) as usize * pe::IMAGE_SIZEOF_SYMBOL;
    // The length of the strings counts its own four bytes.
    let length = u32::at(image.data, strings).filter(|&length| length as usize >= u32::SIZE)?;
    Some(start..strings + length as usize).filter(|symbols| symbols.end <= image.data.len())
}

fn has_symbols_last(image: &Image) -> bool {
    image
        .file
        .nt_headers()
        .file_header
        .pointer_to_symbol_table
        .get(LE)
        == 0
        || symbols(image).is_some_and(|symbols| symbols.start == end_of_sections(image))
}

pub(super) fn has_appended_data(image: &Image) -> bool {
    let signature = image.signature();
    let end = if signature.is_empty() {
        image.data.len()
    } else {
        signature.start
    };
    let known = symbols(image).map_or(end_of_sections(image), |symbols| symbols.end);
    (!signature.is_empty() && signature.end != image.data.len())
        || image
            .data
            .get(known..end)
            .is_none_or(|rest| rest.iter().any(|&byte| byte != 0))
}

/// Whether each debug record lies beside their table in its section, as linkers put them. No rewrite touches it there.
fn has_sound_debug_records(image: &Image) -> bool {
    let addresses = image.table(pe::IMAGE_DIRECTORY_ENTRY_DEBUG);
    let table = image.offset_of(addresses.start).unwrap_or_default();
    let is_beside = |record: &pe::ImageDebugDirectory| {
        let start = record.pointer_to_raw_data.get(LE) as usize;
        let end = start + record.size_of_data.get(LE) as usize;
        let mut sections = image.sections.iter().map(|section| &section.stored);
        let is_in_section = sections
            .any(|stored| stored.contains(&table) && stored.start <= start && end <= stored.end);
        start == 0 || (is_in_section && (end <= table || table + addresses.len() <= start))
    };
    image
        .bytes_at(addresses.clone())
        .and_then(|table| object::slice_from_all_bytes(table).ok())
        .is_some_and(|records| records.iter().all(is_beside))
}
