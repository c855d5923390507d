//! A DLL or a program for Windows, before and after. The offsets of fields are those of Microsoft's "PE Format".

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, MemorySize, Mnemonic, Register};
use rayon::prelude::*;

use crate::comparison::Comparison;
use crate::elf::{WRAPPER_MAGIC, WRAPPER_POINTER};
use crate::pieces::Pieces;
use crate::{Fault, Job, Result, bytes_at, fatbin, u32_at, u64_at};

// From the signature `PE`.
const SECTION_COUNT: usize = 6;
const SYMBOL_TABLE: usize = 12;
const OPTIONAL_HEADER_SIZE: usize = 20;
const OPTIONAL_HEADER: usize = 24;
const IMAGE_BASE: usize = 48;
const SECTION_ALIGNMENT: usize = 56;
const FILE_ALIGNMENT: usize = 60;
const IMAGE_SIZE: usize = 80;
const CHECKSUM: usize = 88;
const TABLE_COUNT: usize = 132;
// The tables, by their numbers.
const EXPORTS: usize = 0;
const FUNCTIONS: usize = 3;
const SIGNATURE: usize = 4;
const RELOCATIONS: usize = 5;
const DEBUG: usize = 6;
const SECTION_SIZE: usize = 40;

struct Section {
    name: [u8; 8],
    addresses: Range<usize>,
    stored: Range<usize>,
    /// The rest of its header.
    flags: [u8; 16],
}

struct Pe<'a> {
    data: &'a [u8],
    start: usize,
    section_table: Range<usize>,
    sections: Vec<Section>,
}

impl<'a> Pe<'a> {
    fn parse(data: &'a [u8]) -> Option<Self> {
        let start = u32_at(data, 60)? as usize;
        let half = |field| {
            bytes_at(data, start + field).map(|bytes| usize::from(u16::from_le_bytes(bytes)))
        };
        let first = start + OPTIONAL_HEADER + half(OPTIONAL_HEADER_SIZE)?;
        let section_table = first..first + half(SECTION_COUNT)? * SECTION_SIZE;
        let section = |header: &[u8]| {
            let range = |size| {
                let start = u32_at(header, size + 4)? as usize;
                Some(start..start + u32_at(header, size)? as usize)
            };
            Some(Section {
                name: bytes_at(header, 0)?,
                addresses: range(8)?,
                stored: range(16).filter(|stored| stored.end <= data.len())?,
                flags: bytes_at(header, 24)?,
            })
        };
        let sections = data
            .get(section_table.clone())?
            .chunks(SECTION_SIZE)
            .map(section)
            .collect::<Option<_>>()?;
        Some(Self {
            data,
            start,
            section_table,
            sections,
        })
    }

    fn number(&self, offset: usize) -> usize {
        u32_at(self.data, offset).unwrap_or(0) as usize
    }

    fn field(&self, field: usize) -> usize {
        self.number(self.start + field)
    }

    fn place_of_table(&self, number: usize) -> usize {
        self.start + TABLE_COUNT + 4 + 8 * number
    }

    fn table(&self, number: usize) -> Range<usize> {
        let place = self.place_of_table(number);
        if number < self.field(TABLE_COUNT) {
            self.number(place)..self.number(place) + self.number(place + 4)
        } else {
            0..0
        }
    }

    /// Where the file has these addresses. Empty if it does not have them all.
    fn stored(&self, addresses: Range<usize>) -> Range<usize> {
        let within = |section: &Section| {
            let start =
                section.stored.start + addresses.start.checked_sub(section.addresses.start)?;
            Some(start..start + addresses.len()).filter(|range| {
                range.end <= section.stored.end && addresses.end <= section.addresses.end
            })
        };
        self.sections.iter().find_map(within).unwrap_or_default()
    }

    /// The offset of the word at `slot`, and the address that it holds.
    fn pointer(&self, slot: usize) -> Option<(usize, u64)> {
        let offset = self.stored(slot..slot + 8).next()?;
        Some((
            offset,
            u64_at(self.data, offset)?.wrapping_sub(u64_at(self.data, self.start + IMAGE_BASE)?),
        ))
    }

    fn relocated_slots(&self) -> Result<Vec<usize>> {
        let (mut table, mut slots) = (self.stored(self.table(RELOCATIONS)), Vec::new());
        while table.len() >= 8 {
            let (page, size) = (self.number(table.start), self.number(table.start + 4));
            if size < 8 || size > table.len() {
                reject!("its relocations are damaged");
            }
            for &[low, high] in self.data[table.start + 8..table.start + size].as_chunks().0 {
                match high >> 4 {
                    0 => {}
                    10 => slots.push(page + usize::from(u16::from_le_bytes([low, high & 15]))),
                    kind => reject!("it has a relocation of kind {kind}"),
                }
            }
            table.start += size;
        }
        Ok(slots)
    }

    /// What its functions and exports refer to, where that cannot be patched.
    fn fixed_references(&self) -> Vec<u64> {
        let is_in_header = |address: usize| {
            let starts = address.saturating_sub(15)..=address;
            starts
                .filter(|start| start.is_multiple_of(8))
                .any(|start| self.data[self.stored(start..start + 8)] == fatbin::MAGIC)
        };
        let decode = |entry: usize| {
            let addresses = self.number(entry)..self.number(entry + 4);
            let decoder = Decoder::with_ip(
                64,
                &self.data[self.stored(addresses.clone())],
                addresses.start as u64,
                DecoderOptions::NONE,
            );
            // Tables among the code decode to anything, but seldom to these.
            let is_sure = |instruction: &iced_x86::Instruction| {
                let takes_a_word = instruction.op0_register() >= Register::RAX
                    && instruction.op0_register() <= Register::R15
                    && (instruction.mnemonic() == Mnemonic::Lea
                        || (instruction.mnemonic() == Mnemonic::Mov
                            && instruction.memory_size() == MemorySize::UInt64));
                instruction.memory_base() == Register::RIP
                    && (takes_a_word
                        || is_in_header(instruction.memory_displacement64() as u32 as usize))
            };
            decoder
                .into_iter()
                .filter(is_sure)
                .map(|instruction| instruction.memory_displacement64())
                .collect::<Vec<_>>()
        };
        let mut found: Vec<u64> = self
            .stored(self.table(FUNCTIONS))
            .into_par_iter()
            .step_by(12)
            .flat_map_iter(decode)
            .collect();
        if let Some(exports) = self.stored(self.table(EXPORTS)).next() {
            let (count, first) = (self.number(exports + 20), self.number(exports + 28));
            found.extend(
                self.stored(first..first + 4 * count)
                    .step_by(4)
                    .map(|entry| self.number(entry) as u64),
            );
        }
        found.extend(
            (0..16)
                .filter(|&number| number != SIGNATURE)
                .map(|number| self.table(number).start as u64),
        );
        found
    }

    fn checksum(&self) -> usize {
        let words = self.data.par_chunks(1 << 20).map(|chunk| {
            chunk
                .chunks(2)
                .map(|word| usize::from(word[0]) + 256 * usize::from(*word.get(1).unwrap_or(&0)))
                .sum::<usize>()
        });
        let sum =
            words.sum::<usize>() - self.field(CHECKSUM) % 65536 - self.field(CHECKSUM) / 65536;
        ((sum + 65534) % 65535 + 1 + self.data.len()) % (1 << 32)
    }
}

pub(crate) fn verify(job: Job) -> Result {
    let (old, new) = Pe::parse(job.old)
        .zip(Pe::parse(job.new))
        .ok_or_else(|| Fault("its headers are damaged".into()))?;
    let mut comparison = Comparison::new(job);
    check_headers(&old, &new, &mut comparison)?;
    let (slots, fixed) = (old.relocated_slots()?, old.fixed_references());
    let (mut appended, mut unexplained) = (
        new.sections[old.sections.len()..].iter(),
        job.fatbins.iter().filter(|plan| plan.changes()).count(),
    );
    for (before, mut after) in old.sections.iter().zip(&new.sections) {
        let changes = job
            .fatbins_in(&before.stored)
            .iter()
            .filter(|plan| plan.changes())
            .count();
        if before.addresses != after.addresses || before.flags != after.flags {
            reject!("section {} moved in memory", before.name.escape_ascii());
        }
        if changes > 0 && after.stored.is_empty() {
            after = appended.next().unwrap_or(after);
        }
        if before.name != after.name
            || before.flags != after.flags
            || (changes == 0 && before.stored.len() != after.stored.len())
        {
            reject!(
                "the header of section {} changed",
                before.name.escape_ascii()
            );
        }
        if changes == 0 {
            comparison.expect_copy(before.stored.clone(), after.stored.start, "a section");
        } else {
            let pieces = compare_fatbins(before, after, &mut comparison)?;
            check_references(&old, &new, &pieces, (&slots, &fixed), &mut comparison)?;
            unexplained = unexplained.saturating_sub(changes);
        }
    }
    if unexplained > 0 || appended.next().is_some() {
        reject!("its sections are not those that the plan leads to");
    }
    comparison.finish()
}

fn check_headers(old: &Pe, new: &Pe, comparison: &mut Comparison) -> Result {
    let (mut address, mut offset) = (
        old.sections
            .first()
            .map_or(0, |first| first.addresses.start),
        new.section_table.end,
    );
    let (in_memory, in_file) = (
        old.field(SECTION_ALIGNMENT).max(1),
        old.field(FILE_ALIGNMENT).max(1),
    );
    for section in &new.sections {
        let is_stored_well = section.stored.is_empty()
            || (section.stored.start >= offset
                && (section.stored.start | section.stored.end).is_multiple_of(in_file));
        if section.addresses.start != address || !is_stored_well {
            reject!(
                "Windows would not map section {}",
                section.name.escape_ascii()
            );
        }
        (address, offset) = (
            section.addresses.end.next_multiple_of(in_memory),
            offset.max(section.stored.end),
        );
    }
    let is_sum_right = new.field(CHECKSUM)
        == if old.field(CHECKSUM) == 0 {
            0
        } else {
            new.checksum()
        };
    if new.sections.len() < old.sections.len()
        || new.field(IMAGE_SIZE) != address
        || !is_sum_right
        || !new.table(SIGNATURE).is_empty()
    {
        reject!("its size, checksum or signature does not fit its contents");
    }
    comparison.expect_copy(0..old.section_table.start, 0, "the headers");
    comparison.checked(old.section_table.clone(), new.section_table.clone());
    comparison.checked(old.table(SIGNATURE), 0..0);
    for (field, size) in [(SECTION_COUNT, 2), (IMAGE_SIZE, 4), (CHECKSUM, 4)] {
        comparison.exempt(old.start + field, size);
    }
    comparison.exempt(old.place_of_table(SIGNATURE), 8);

    // These fields hold offsets in the file, and must lead to what they led to.
    let debug = old
        .stored(old.table(DEBUG))
        .step_by(28)
        .zip(new.stored(new.table(DEBUG)).step_by(28));
    let debug = debug.map(|(before, after)| (before + 24, after + 24, old.number(before + 16)));
    let symbols = old.start + SYMBOL_TABLE;
    for (before, after, size) in debug
        .chain([(symbols, symbols, 18 * old.number(symbols + 4) + 4)])
        .filter(|(before, ..)| old.number(*before) != 0)
    {
        comparison.exempt(before, 4);
        comparison.expect_copy(
            old.number(before)..old.number(before) + size,
            new.number(after),
            "debug information",
        );
    }
    Ok(())
}

fn compare_fatbins<'a>(
    before: &Section,
    after: &Section,
    comparison: &mut Comparison<'a>,
) -> Result<Pieces<'a>> {
    let (job, loaded) = (comparison.job, |section: &Section| {
        section.stored.start
            ..section.stored.start + section.stored.len().min(section.addresses.len())
    });
    if ![b".nv_fatb", b"__nv_rel", b".cask_re"].contains(&&before.name) {
        reject!(
            "a fatbin among the data of section {} changed",
            before.name.escape_ascii()
        );
    }
    let mut pieces = Pieces::of_range(
        job,
        loaded(before),
        before.addresses.start as u64,
        fatbin::ALIGNMENT,
    )?;
    pieces.holds_resources = before.name == *b".cask_re";
    let (start, bytes, mut done) = (after.addresses.start as u64, &job.new[loaded(after)], 0);
    for index in 0..pieces.all.len() {
        pieces.place(
            index,
            start + done,
            bytes.get(done as usize..).unwrap_or_default(),
        )?;
        done = pieces.all[index].new.end - start;
    }
    pieces.compare(comparison, |address, size| {
        (address - start + size <= bytes.len() as u64)
            .then(|| after.stored.start + (address - start) as usize)
    })?;
    Ok(pieces)
}

fn check_references(
    old: &Pe,
    new: &Pe,
    pieces: &Pieces,
    (slots, fixed): (&[usize], &[u64]),
    comparison: &mut Comparison,
) -> Result {
    let range = pieces.old_range();
    let is_end_shared = old
        .sections
        .iter()
        .any(|next| next.addresses.start as u64 == range.end);
    let is_inside = |address: u64| {
        range.contains(&address)
            || (address == range.end && (pieces.holds_resources || !is_end_shared))
    };
    if let Some(address) = fixed.iter().find(|&&address| is_inside(address)) {
        reject!("code or an export refers to {address:#x}, and cannot follow it");
    }
    for &slot in slots {
        if range.contains(&(slot as u64)) {
            reject!("the loader writes to {slot:#x}, among the fatbins");
        }
        let Some((offset, target)) = old.pointer(slot).filter(|(_, target)| is_inside(*target))
        else {
            continue;
        };
        let is_wrapped = offset
            .checked_sub(WRAPPER_POINTER as usize)
            .and_then(|start| u32_at(old.data, start))
            == Some(WRAPPER_MAGIC);
        if !(is_wrapped || pieces.holds_resources)
            || pieces
                .translate(target)
                .is_none_or(|moved| Some(moved) != new.pointer(slot).map(|(_, target)| target))
        {
            reject!("the pointer at {slot:#x} no longer leads to what it did");
        }
        comparison.exempt(offset, 8);
    }
    Ok(())
}
