//! Bounds-checked reading of 64-bit little-endian ELF files, which is what both CUDA hosts and
//! cubins use.
//!
//! Records are plain copies. A rewriter edits one and writes its bytes back, and a file may lie at
//! any alignment inside an archive.
//!
//! ```
//! let data = std::fs::read(std::env::current_exe()?)?;
//! let elf = cuship_elf::Elf::parse(&data)?;
//! let text = elf.section_named(".text").ok_or("no code")?;
//! assert!(text.is_code());
//! println!("{} bytes of code, needs {:?}", text.size, elf.dynamic().needed);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod dynamic;
mod records;

use std::borrow::Cow;
use std::ops::Range;

pub use dynamic::{Dynamic, Lookup, STUB_SECTION, SymbolVersion, TICKET_SECTION, VersionedSymbol};
pub use records::*;

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("cuship runs on 64-bit little-endian machines, as CUDA does");

/// Leaves room to add sizes and alignments to any address without overflow.
const ADDRESS_LIMIT: u64 = 1 << 62;

// The section types that relocatable cubins give to GPU memory, which takes no room in the file.
const SHT_CUDA_GLOBAL: u32 = 0x7000_0007;
const SHT_CUDA_LOCAL: u32 = 0x7000_0009;
const SHT_CUDA_SHARED: u32 = 0x7000_000a;
const SHT_CUDA_RESERVED_SHARED: u32 = 0x7000_0015;

/// Why a file could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It is 32-bit, big-endian or not ELF at all.
    #[error("only 64-bit little-endian ELF files are supported")]
    Unsupported,
    /// A header, table or section is said to lie beyond the end of the data.
    #[error(
        "{what} at offset {offset:#x} ({size} bytes) runs past the end of the data ({available} bytes): truncated or damaged"
    )]
    Truncated {
        /// The part in words, such as `section 3`.
        what: String,
        /// Where the file says that it starts.
        offset: u64,
        /// How long the file says that it is.
        size: u64,
        /// The length of the data.
        available: usize,
    },
    /// A field has a value that no linker writes; the text says which.
    #[error("damaged ELF file: {0}")]
    Damaged(String),
}

/// Whether `data` starts with ELF's magic number, whatever its class and byte order.
pub fn is_elf(data: &[u8]) -> bool {
    data.starts_with(b"\x7fELF")
}

/// An ELF file whose sections and segments are known to lie inside its data.
#[derive(Debug, Clone)]
pub struct Elf<'a> {
    /// The whole file, from which every offset counts.
    pub data: &'a [u8],
    /// A copy: changing it does not change `data`.
    pub header: Header,
    /// By index, so the first is the null section. Empty if there is no section table.
    pub sections: Vec<Section>,
    /// The program headers, in the order of the file. An object file has none.
    pub segments: Vec<Segment>,
    section_names: &'a [u8],
}

impl<'a> Elf<'a> {
    /// Copies the headers, and checks that all they describe lies inside `data`.
    pub fn parse(data: &'a [u8]) -> Result<Self, Error> {
        let header: Header = Record::read(slice(data, "the ELF header", 0, Header::SIZE as u64)?);
        if !header.ident.starts_with(b"\x7fELF\x02\x01") {
            return Err(Error::Unsupported);
        }
        let mut sections = Vec::new();
        if header.shoff != 0 {
            let read = |count| {
                table::<Section>(
                    data,
                    "the section table",
                    header.shoff,
                    count,
                    header.shentsize,
                )
            };
            let count = match header.shnum {
                // With `SHN_LORESERVE` sections or more, the count is in the first section header.
                0 => read(1)?[0].size,
                count => count.into(),
            };
            sections = read(count)?;
            // Nothing reads the null section, and patchelf fills that of some Go programs with nonsense.
            if let Some(first) = sections.first_mut().filter(|first| first.kind != 0) {
                *first = Section::read(&[0; Section::SIZE]);
            }
        }
        let segments = table(
            data,
            "the program header table",
            header.phoff,
            header.phnum.into(),
            header.phentsize,
        )?;
        let mut elf = Self {
            data,
            header,
            sections,
            segments,
            section_names: &[],
        };
        elf.check_ranges()?;
        let names = match (header.shstrndx, elf.sections.first()) {
            (SHN_XINDEX, Some(first)) => first.link as usize,
            (index, _) => index.into(),
        };
        if !elf.sections.is_empty() {
            let names = elf.sections.get(names).ok_or_else(|| {
                Error::Damaged(format!(
                    "the section names are in section {names}, which does not exist"
                ))
            })?;
            elf.section_names = elf.contents(names);
        }
        Ok(elf)
    }

    fn check_ranges(&self) -> Result<(), Error> {
        let check =
            |what: &str, index: usize, offset: u64, in_file: u64, address: u64, in_memory: u64| {
                if offset.max(address).max(in_memory) >= ADDRESS_LIMIT {
                    return Err(Error::Damaged(format!(
                        "{what} {index} has an impossible address or size"
                    )));
                }
                if in_file != 0 && offset.saturating_add(in_file) > self.data.len() as u64 {
                    slice(self.data, &format!("{what} {index}"), offset, in_file)?;
                }
                Ok(())
            };
        for (index, section) in self.sections.iter().enumerate().skip(1) {
            check(
                "section",
                index,
                section.offset,
                self.file_size(section),
                section.addr,
                section.size,
            )?;
        }
        for (index, segment) in self.segments.iter().enumerate() {
            check(
                "segment",
                index,
                segment.offset,
                segment.filesz,
                segment.vaddr,
                segment.memsz,
            )?;
        }
        Ok(())
    }

    /// The bytes that a section takes in the file.
    pub fn file_size(&self, section: &Section) -> u64 {
        let device_memory = self.header.machine == EM_CUDA
            && matches!(
                section.kind,
                SHT_CUDA_GLOBAL | SHT_CUDA_LOCAL | SHT_CUDA_SHARED | SHT_CUDA_RESERVED_SHARED
            );
        if matches!(section.kind, SHT_NULL | SHT_NOBITS) || device_memory {
            0
        } else {
            section.size
        }
    }

    /// Where a section lies in [`Self::data`]; empty for one such as `.bss`.
    pub fn file_range(&self, section: &Section) -> Range<usize> {
        let start = section.offset as usize;
        start..start.saturating_add(self.file_size(section) as usize)
    }

    /// A section's bytes as stored, without decompression or relocation.
    pub fn contents(&self, section: &Section) -> &'a [u8] {
        self.data.get(self.file_range(section)).unwrap_or_default()
    }

    /// A section's name for display: bytes that are not UTF-8 are replaced.
    pub fn name(&self, section: &Section) -> Cow<'a, str> {
        String::from_utf8_lossy(self.name_bytes(section))
    }

    /// A section's exact name; empty if it lies outside the table of names.
    pub fn name_bytes(&self, section: &Section) -> &'a [u8] {
        string(self.section_names, section.name)
    }

    /// The first section of that name. An object file may have several.
    pub fn section_named(&self, name: &str) -> Option<&Section> {
        self.sections
            .iter()
            .find(|section| string(self.section_names, section.name) == name.as_bytes())
    }

    /// The records of a table section, each with its offset in the file.
    pub fn records<T: Record>(
        &self,
        section: &Section,
    ) -> impl Iterator<Item = (usize, T)> + use<'a, T> {
        let start = section.offset as usize;
        self.contents(section)
            .chunks_exact(T::SIZE)
            .enumerate()
            .map(move |(index, bytes)| (start + index * T::SIZE, T::read(bytes)))
    }

    /// The table of this kind, `SHT_SYMTAB` or `SHT_DYNSYM`; an empty one if there is none.
    pub fn symbols(&self, kind: u32) -> Symbols<'a> {
        self.sections
            .iter()
            .position(|section| section.kind == kind)
            .map(|index| self.symbols_in(index))
            .unwrap_or_default()
    }

    /// The symbol table in the section with this index.
    pub fn symbols_in(&self, index: usize) -> Symbols<'a> {
        let Some(table) = self.sections.get(index) else {
            return Symbols::default();
        };
        let extended = self
            .sections
            .iter()
            .find(|section| section.kind == SHT_SYMTAB_SHNDX && section.link as usize == index);
        Symbols {
            offset: table.offset as usize,
            table: self.contents(table),
            names: self.linked_contents(table),
            extended_indices: extended
                .map(|section| self.contents(section))
                .unwrap_or_default(),
        }
    }

    fn linked_contents(&self, section: &Section) -> &'a [u8] {
        self.sections
            .get(section.link as usize)
            .map(|linked| self.contents(linked))
            .unwrap_or_default()
    }

    /// Where the loader finds `size` bytes at `address` in the file.
    pub fn loaded_range(&self, address: u64, size: u64) -> Option<Range<usize>> {
        let segment = self
            .segments
            .iter()
            .find(|segment| segment.loads(address, size))?;
        let start = (segment.offset + (address - segment.vaddr)) as usize;
        let end = start + size as usize;
        (end <= self.data.len()).then_some(start..end)
    }

    /// The 64-bit word that the loader maps at `address`, with its offset in the file.
    pub fn loaded_word(&self, address: u64) -> Option<(usize, u64)> {
        self.loaded_range(address, 8)
            .map(|range| (range.start, u64::read(&self.data[range])))
    }
}

/// A symbol table with its names.
#[derive(Debug, Clone, Copy, Default)]
pub struct Symbols<'a> {
    offset: usize,
    table: &'a [u8],
    names: &'a [u8],
    extended_indices: &'a [u8],
}

/// A symbol, and where it is.
#[derive(Debug, Clone, Copy)]
pub struct SymbolEntry {
    /// Its position in the table, by which relocations refer to it.
    pub index: usize,
    /// The offset of the record in the file.
    pub offset: usize,
    /// A copy of the record.
    pub symbol: Symbol,
    /// The index of the section that defines it.
    pub section: Option<usize>,
}

impl<'a> Symbols<'a> {
    /// `None` past the end of the table. Resolves `SHN_XINDEX` to the real section.
    pub fn get(&self, index: usize) -> Option<SymbolEntry> {
        let symbol = Symbol::at(self.table, index.checked_mul(Symbol::SIZE)?)?;
        let section = match symbol.shndx {
            SHN_XINDEX => u32::at(self.extended_indices, index * 4).map(|section| section as usize),
            SHN_UNDEF | SHN_LORESERVE.. => None,
            section => Some(section.into()),
        };
        Some(SymbolEntry {
            index,
            offset: self.offset + index * Symbol::SIZE,
            symbol,
            section,
        })
    }

    /// Every entry in order, starting with the null symbol.
    pub fn iter(self) -> impl Iterator<Item = SymbolEntry> + use<'a> {
        (0..).map_while(move |index| self.get(index))
    }

    /// The name as stored, so still mangled; empty if it has none.
    pub fn name(&self, entry: &SymbolEntry) -> &'a [u8] {
        string(self.names, entry.symbol.name)
    }
}

/// The NUL-terminated string at `offset`; empty if that is outside the table.
fn string(table: &[u8], offset: u32) -> &[u8] {
    let tail = table.get(offset as usize..).unwrap_or_default();
    &tail[..memchr::memchr(0, tail).unwrap_or(tail.len())]
}

fn slice<'a>(data: &'a [u8], what: &str, offset: u64, size: u64) -> Result<&'a [u8], Error> {
    let tail = data.get(offset as usize..);
    let bytes = tail.and_then(|tail| tail.get(..size as usize));
    bytes.ok_or_else(|| Error::Truncated {
        what: what.to_owned(),
        offset,
        size,
        available: data.len(),
    })
}

fn table<T: Record>(
    data: &[u8],
    what: &str,
    offset: u64,
    count: u64,
    entry_size: u16,
) -> Result<Vec<T>, Error> {
    if count == 0 {
        return Ok(Vec::new());
    }
    if usize::from(entry_size) != T::SIZE {
        return Err(Error::Damaged(format!(
            "{what} has entries of {entry_size} bytes, not {}",
            T::SIZE
        )));
    }
    let bytes = slice(data, what, offset, count.saturating_mul(T::SIZE as u64))?;
    Ok(bytes.chunks_exact(T::SIZE).map(T::read).collect())
}
