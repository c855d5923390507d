//! Laying a stub's parts out as an ELF file: one segment for the code and the tables, and one for what is written to.

use super::Body;
use crate::Error;
use cuship_elf::Elf;
use cuship_elf::{self as elf, Dyn, Header, Record, Section, Segment, Symbol};

use super::tables::{Strings, bytes_of};

/// The first two parts have to be added in this order.
const STRINGS_SECTION: u32 = 1;
pub(super) const CODE_SECTION: u16 = 2;

const SEGMENTS: usize = 4;
const HEADERS_SIZE: usize = Header::SIZE + SEGMENTS * Segment::SIZE;
const ALIGNMENT: usize = 16;
/// The largest on any host.
const PAGE: usize = 65536;
/// The writable segment starts with the three words that the loader fills in any file that binds functions
/// lazily, and one that nothing reads.
const UNREAD_WORD: usize = 24;
const VARIABLES: usize = 32;

pub(super) enum Part {
    Strings,
    Code,
    Symbols,
    Hash,
    VersionIndices,
    /// With their number.
    Versions(u32),
    NeededVersions(u32),
    Relocations,
    CallRelocations,
    Constants,
    Ticket,
    Variables,
    Dynamic,
    Identity,
    SectionNames,
}

pub(super) struct File {
    /// The address of the writable segment. Code refers to that before its own size is known.
    pub writable: usize,
    bytes: Vec<u8>,
    sections: Vec<Section>,
    names: Strings,
}

impl File {
    /// The code and the tables may take up to `room` bytes.
    pub(super) fn new(room: usize) -> Self {
        Self {
            writable: room.next_multiple_of(PAGE),
            bytes: vec![0; HEADERS_SIZE],
            sections: vec![Section::read(&[0; Section::SIZE])],
            names: Strings::new(),
        }
    }

    pub(super) fn unread_word(&self) -> usize {
        self.writable + UNREAD_WORD
    }

    pub(super) fn variables(&self) -> usize {
        self.writable + VARIABLES
    }

    pub(super) fn next_offset(&self) -> usize {
        self.bytes.len().next_multiple_of(ALIGNMENT)
    }

    /// Returns its offset, which for all that is not written to is also its address.
    pub(super) fn add(&mut self, part: Part, contents: &[u8]) -> usize {
        let (loaded, writable) = (elf::SHF_ALLOC, elf::SHF_ALLOC | elf::SHF_WRITE);
        let symbols = self
            .sections
            .iter()
            .position(|section| section.kind == elf::SHT_DYNSYM)
            .unwrap_or(0) as u32;
        let (name, kind, flags, link, info, entsize) = match part {
            Part::Strings => (".dynstr", elf::SHT_STRTAB, loaded, 0, 0, 0),
            Part::Code => (
                ".text",
                elf::SHT_PROGBITS,
                loaded | elf::SHF_EXECINSTR,
                0,
                0,
                0,
            ),
            Part::Constants => (".rodata", elf::SHT_PROGBITS, loaded, 0, 0, 0),
            Part::Ticket => (elf::TICKET_SECTION, elf::SHT_PROGBITS, loaded, 0, 0, 0),
            Part::Symbols => (
                ".dynsym",
                elf::SHT_DYNSYM,
                loaded,
                STRINGS_SECTION,
                1,
                Symbol::SIZE,
            ),
            Part::Hash => (".hash", elf::SHT_HASH, loaded, symbols, 0, u32::SIZE),
            Part::VersionIndices => (
                ".gnu.version",
                elf::SHT_GNU_VERSYM,
                loaded,
                symbols,
                0,
                u16::SIZE,
            ),
            Part::Versions(count) => (
                ".gnu.version_d",
                elf::SHT_GNU_VERDEF,
                loaded,
                STRINGS_SECTION,
                count,
                0,
            ),
            Part::NeededVersions(count) => (
                ".gnu.version_r",
                elf::SHT_GNU_VERNEED,
                loaded,
                STRINGS_SECTION,
                count,
                0,
            ),
            Part::Relocations => (
                ".rela.dyn",
                elf::SHT_RELA,
                loaded,
                symbols,
                0,
                elf::Rela::SIZE,
            ),
            Part::CallRelocations => (
                ".rela.plt",
                elf::SHT_RELA,
                loaded,
                symbols,
                0,
                elf::Rela::SIZE,
            ),
            Part::Variables => (".data", elf::SHT_PROGBITS, writable, 0, 0, 0),
            Part::Dynamic => (
                ".dynamic",
                elf::SHT_DYNAMIC,
                writable,
                STRINGS_SECTION,
                0,
                Dyn::SIZE,
            ),
            Part::Identity => (elf::STUB_SECTION, elf::SHT_PROGBITS, 0, 0, 0, 0),
            Part::SectionNames => (".shstrtab", elf::SHT_STRTAB, 0, 0, 0, 0),
        };
        let name = self.names.add(name.as_bytes()).start as u32;
        let offset = self.next_offset();
        self.bytes.resize(offset, 0);
        self.bytes
            .extend_from_slice(if matches!(part, Part::SectionNames) {
                &self.names.0
            } else {
                contents
            });
        self.sections.push(Section {
            name,
            kind,
            flags,
            addr: if flags == 0 { 0 } else { offset as u64 },
            offset: offset as u64,
            size: (self.bytes.len() - offset) as u64,
            link,
            info,
            addralign: ALIGNMENT as u64,
            entsize: entsize as u64,
        });
        offset
    }

    pub(super) fn finish(
        mut self,
        original: &Elf,
        dynamic: &[u8],
        body: &Body,
        identity: &str,
    ) -> Result<Vec<u8>, Error> {
        const EI_OSABI: usize = 7;
        /// Tools know indirect functions only in such a file.
        const ELFOSABI_GNU: u8 = 3;
        let constant = self.next_offset();
        let first_written = self.writable;
        if constant > first_written {
            return Err(Error::Unsupported(
                "its stub would be larger than planned".into(),
            ));
        }
        let start = constant.next_multiple_of(page_of(original));
        self.bytes.resize(start, 0);
        self.add(
            Part::Variables,
            &[&[0; VARIABLES], &body.variables[..], &vec![0; body.zeros]].concat(),
        );
        let dynamic_start = self.add(Part::Dynamic, dynamic);
        let address = |offset: usize| offset - start + first_written;
        self.sections
            .iter_mut()
            .rev()
            .take(2)
            .for_each(|section| section.addr = address(section.offset as usize) as u64);
        let end = self.bytes.len();
        self.add(Part::Identity, identity.as_bytes());
        self.add(Part::SectionNames, &[]);

        let segment = |kind, flags, offset: usize, vaddr: usize, size: usize, align: usize| {
            let [offset, vaddr, size, align] =
                [offset, vaddr, size, align].map(|number| number as u64);
            Segment {
                kind,
                flags,
                offset,
                vaddr,
                paddr: vaddr,
                filesz: size,
                memsz: size,
                align,
            }
        };
        let writable = elf::PF_R | elf::PF_W;
        // Newer releases of glibc refuse a library that asks for an executable stack.
        let stack = original
            .segments
            .iter()
            .find(|segment| segment.kind == elf::PT_GNU_STACK)
            .map_or(writable, |stack| stack.flags);
        let segments: [Segment; SEGMENTS] = [
            segment(
                elf::PT_LOAD,
                elf::PF_R | elf::PF_X,
                0,
                0,
                constant,
                page_of(original),
            ),
            segment(
                elf::PT_LOAD,
                writable,
                start,
                first_written,
                end - start,
                page_of(original),
            ),
            segment(
                elf::PT_DYNAMIC,
                writable,
                dynamic_start,
                address(dynamic_start),
                dynamic.len(),
                ALIGNMENT,
            ),
            segment(elf::PT_GNU_STACK, stack, 0, 0, 0, ALIGNMENT),
        ];
        let mut header = Header {
            entry: 0,
            phoff: Header::SIZE as u64,
            phnum: SEGMENTS as u16,
            shoff: self.next_offset() as u64,
            shnum: self.sections.len() as u16,
            shstrndx: self.sections.len() as u16 - 1,
            ..original.header
        };
        header.ident[EI_OSABI] = ELFOSABI_GNU;
        self.bytes[..HEADERS_SIZE]
            .copy_from_slice(&[header.bytes(), &bytes_of(&segments)].concat());
        self.bytes.resize(self.next_offset(), 0);
        self.bytes.extend(bytes_of(&self.sections));
        Ok(self.bytes)
    }
}

fn page_of(original: &Elf) -> usize {
    if original.header.machine == elf::EM_X86_64 {
        4096
    } else {
        PAGE
    }
}
