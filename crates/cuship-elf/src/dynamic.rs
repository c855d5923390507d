//! What the dynamic loader reads: needed libraries, search paths and versioned symbols.

use std::collections::HashMap;

use crate::{
    Dyn, EM_AARCH64, Elf, Record, Rela, SHN_UNDEF, SHT_DYNAMIC, SHT_DYNSYM, SHT_GNU_VERDEF,
    SHT_GNU_VERNEED, SHT_GNU_VERSYM, SHT_RELA, STB_LOCAL, Symbol, string,
};

/// The section that marks a stub.
pub const STUB_SECTION: &str = ".cuship_stub";
/// The section with the ticket of a stub that can restore its library.
pub const TICKET_SECTION: &str = ".cuship_spare";

const DT_NULL: u64 = 0;
const DT_NEEDED: u64 = 1;
const DT_SONAME: u64 = 14;
const DT_RPATH: u64 = 15;
const DT_BIND_NOW: u64 = 24;
const DT_RUNPATH: u64 = 29;
const DT_FLAGS: u64 = 30;
const DT_FLAGS_1: u64 = 0x6fff_fffb;

const DF_BIND_NOW: u64 = 8;
const DF_STATIC_TLS: u64 = 0x10;
const DF_1_NOW: u64 = 1;
const DF_1_NODEFLIB: u64 = 0x800;

const R_X86_64_JUMP_SLOT: u32 = 7;
const R_AARCH64_JUMP_SLOT: u32 = 1026;

const VER_FLG_WEAK: u16 = 2;

/// This version index and the one below it mean that a symbol has no version.
const VER_NDX_GLOBAL: u16 = 1;
const VERSYM_HIDDEN: u16 = 0x8000;

// Offsets of the fields of `Elf64_Verdef` and `Elf64_Verdaux`.
const VD_NDX: usize = 4;
const VD_AUX: usize = 12;
const VD_NEXT: usize = 16;
const VDA_NAME: usize = 0;

// Offsets of the fields of `Elf64_Verneed` and `Elf64_Vernaux`.
const VN_FILE: usize = 4;
const VN_AUX: usize = 8;
const VN_NEXT: usize = 12;
const VNA_FLAGS: usize = 4;
const VNA_OTHER: usize = 6;
const VNA_NAME: usize = 8;
const VNA_NEXT: usize = 12;

/// The names in a dynamic section.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Dynamic {
    /// The name by which files that link to this one ask for it.
    pub soname: Option<String>,
    /// The libraries to load with it, in the order of the search for symbols.
    pub needed: Vec<String>,
    /// Directories between colons, searched before `LD_LIBRARY_PATH` unless there is a `runpath`.
    pub rpath: Option<String>,
    /// Directories between colons, searched after `LD_LIBRARY_PATH` for `needed` alone.
    pub runpath: Option<String>,
    /// Whether it was linked with `-z now`, so that no function is bound lazily.
    pub binds_now: bool,
    /// Whether its thread-local variables must lie in the small block that each thread starts with.
    pub has_static_tls: bool,
    /// Whether it was linked with `-z nodefaultlib`.
    pub skips_default_directories: bool,
}

/// A symbol that a linked file imports or exports.
#[derive(Debug, Clone, Copy)]
pub struct VersionedSymbol<'a> {
    /// As stored, so still mangled.
    pub name: &'a [u8],
    /// Such as `GLIBC_2.34`.
    pub version: Option<&'a [u8]>,
    /// For a versioned import, the library that must define it.
    pub library: Option<&'a [u8]>,
    /// The record in the dynamic symbol table.
    pub symbol: Symbol,
    /// Its position in that table.
    pub index: usize,
    /// Whether only a reference that names its version finds it: `name@V`, not `name@@V`.
    pub is_hidden: bool,
}

impl VersionedSymbol<'_> {
    /// Whether another file must define it.
    pub fn is_import(&self) -> bool {
        self.symbol.shndx == SHN_UNDEF
    }

    /// Whether it is a template's instance, an inline function, a vtable or the like, of which C++ puts
    /// a copy in every file that uses it.
    pub fn is_shared_by_cpp(&self) -> bool {
        const STB_GNU_UNIQUE: u8 = 10;
        self.name.starts_with(b"_Z")
            && matches!(self.symbol.binding(), crate::STB_WEAK | STB_GNU_UNIQUE)
    }
}

/// A version that a file defines or needs.
#[derive(Debug, Clone, Copy)]
pub struct SymbolVersion<'a> {
    pub name: &'a [u8],
    /// `None` if this file defines it.
    pub library: Option<&'a [u8]>,
    /// Whether the file loads without it.
    pub is_weak: bool,
}

/// When the loader looks a symbol up, unless it is told to bind everything at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lookup {
    /// No relocation names it.
    Never,
    AtFirstCall,
    AtLoad,
}

type Versions<'a> = HashMap<u16, SymbolVersion<'a>>;

impl<'a> Elf<'a> {
    /// Reads the dynamic section, found by its section header. Without one, all is empty.
    pub fn dynamic(&self) -> Dynamic {
        let mut dynamic = Dynamic::default();
        let Some(section) = self
            .sections
            .iter()
            .find(|section| section.kind == SHT_DYNAMIC)
        else {
            return dynamic;
        };
        let names = self.linked_contents(section);
        for (_, entry) in self
            .records::<Dyn>(section)
            .take_while(|(_, entry)| entry.tag != DT_NULL)
        {
            let text = || String::from_utf8_lossy(string(names, entry.value as u32)).into_owned();
            match entry.tag {
                DT_NEEDED => dynamic.needed.push(text()),
                DT_SONAME => dynamic.soname = Some(text()),
                DT_RPATH => dynamic.rpath = Some(text()),
                DT_RUNPATH => dynamic.runpath = Some(text()),
                DT_BIND_NOW => dynamic.binds_now = true,
                DT_FLAGS => {
                    dynamic.binds_now |= entry.value & DF_BIND_NOW != 0;
                    dynamic.has_static_tls = entry.value & DF_STATIC_TLS != 0;
                }
                DT_FLAGS_1 => {
                    dynamic.binds_now |= entry.value & DF_1_NOW != 0;
                    dynamic.skips_default_directories = entry.value & DF_1_NODEFLIB != 0;
                }
                _ => {}
            }
        }
        dynamic
    }

    /// If it is a stub from `cuship prune --usage`, the identity of the library that it replaced.
    pub fn stub_of(&self) -> Option<String> {
        let section = self.section_named(STUB_SECTION)?;
        Some(String::from_utf8_lossy(self.contents(section)).into_owned())
    }

    /// If it is a stub that can restore its library, what it knows of that.
    pub fn ticket(&self) -> Option<String> {
        let text = self.contents(self.section_named(TICKET_SECTION)?);
        Some(String::from_utf8_lossy(string(text, 0)).into_owned())
    }

    /// Whether a symbol that it defines is code, and not a variable.
    pub fn is_function(&self, symbol: &Symbol) -> bool {
        let is_in_code = || {
            self.sections
                .get(usize::from(symbol.shndx))
                .is_some_and(crate::Section::is_code)
        };
        matches!(symbol.kind(), crate::STT_FUNC | crate::STT_GNU_IFUNC)
            || (symbol.kind() == crate::STT_NOTYPE && is_in_code())
    }

    /// The dynamic symbols that are not local, in the order of their table.
    pub fn dynamic_symbols(&self) -> Vec<VersionedSymbol<'a>> {
        let (indices, _) = self.table_of(SHT_GNU_VERSYM);
        let versions = self.versions_by_index();
        let version_of = |symbol: usize| {
            let index = u16::at(indices, symbol * u16::SIZE)? & !VERSYM_HIDDEN;
            if index <= VER_NDX_GLOBAL {
                return None;
            }
            versions.get(&index)
        };

        let symbols = self.symbols(SHT_DYNSYM);
        let mut found = Vec::new();
        for entry in symbols.iter() {
            if entry.symbol.binding() == STB_LOCAL {
                continue;
            }
            let version = version_of(entry.index);
            found.push(VersionedSymbol {
                name: symbols.name(&entry),
                version: version.map(|version| version.name),
                library: version.and_then(|version| version.library),
                symbol: entry.symbol,
                index: entry.index,
                is_hidden: u16::at(indices, entry.index * u16::SIZE)
                    .is_some_and(|index| index & VERSYM_HIDDEN != 0),
            });
        }
        found
    }

    /// The versions that it defines and needs, in the order of their indices.
    pub fn symbol_versions(&self) -> Vec<SymbolVersion<'a>> {
        let mut versions: Vec<_> = self.versions_by_index().into_iter().collect();
        versions.sort_by_key(|(index, _)| *index);
        versions.into_iter().map(|(_, version)| version).collect()
    }

    /// For each index of the dynamic symbol table, when its relocations have it looked up.
    pub fn symbol_lookups(&self) -> Vec<Lookup> {
        let jump_slot = match self.header.machine {
            EM_AARCH64 => R_AARCH64_JUMP_SLOT,
            _ => R_X86_64_JUMP_SLOT,
        };
        let (symbols, _) = self.table_of(SHT_DYNSYM);
        let mut lookups = vec![Lookup::Never; symbols.len() / Symbol::SIZE];
        for section in &self.sections {
            if section.kind != SHT_RELA || !section.is_loaded() {
                continue;
            }
            for (_, relocation) in self.records::<Rela>(section) {
                match lookups.get_mut(relocation.symbol as usize) {
                    None | Some(Lookup::AtLoad) => {}
                    Some(lookup) if relocation.kind == jump_slot => *lookup = Lookup::AtFirstCall,
                    Some(lookup) => *lookup = Lookup::AtLoad,
                }
            }
        }
        lookups
    }

    fn versions_by_index(&self) -> Versions<'a> {
        let mut versions = Versions::new();
        self.read_defined_versions(&mut versions);
        self.read_needed_versions(&mut versions);
        versions
    }

    /// A section of this kind, and the strings that it refers to.
    fn table_of(&self, kind: u32) -> (&'a [u8], &'a [u8]) {
        let section = self.sections.iter().find(|section| section.kind == kind);
        section
            .map(|section| (self.contents(section), self.linked_contents(section)))
            .unwrap_or_default()
    }

    /// Stops at the first damaged record, and keeps what it has read by then.
    fn read_defined_versions(&self, versions: &mut Versions<'a>) -> Option<()> {
        let (table, names) = self.table_of(SHT_GNU_VERDEF);
        for verdef in chain(table, 0, VD_NEXT) {
            let verdaux = verdef + u32::at(table, verdef + VD_AUX)? as usize;
            let name = string(names, u32::at(table, verdaux + VDA_NAME)?);
            let index = u16::at(table, verdef + VD_NDX)?;
            versions.insert(
                index,
                SymbolVersion {
                    name,
                    library: None,
                    is_weak: false,
                },
            );
        }
        Some(())
    }

    /// Stops at the first damaged record, and keeps what it has read by then.
    fn read_needed_versions(&self, versions: &mut Versions<'a>) -> Option<()> {
        let (table, names) = self.table_of(SHT_GNU_VERNEED);
        for verneed in chain(table, 0, VN_NEXT) {
            let library = Some(string(names, u32::at(table, verneed + VN_FILE)?));
            let first_vernaux = verneed + u32::at(table, verneed + VN_AUX)? as usize;
            for vernaux in chain(table, first_vernaux, VNA_NEXT) {
                let name = string(names, u32::at(table, vernaux + VNA_NAME)?);
                let index = u16::at(table, vernaux + VNA_OTHER)?;
                let is_weak = u16::at(table, vernaux + VNA_FLAGS)? & VER_FLG_WEAK != 0;
                let earlier = versions.insert(
                    index,
                    SymbolVersion {
                        name,
                        library,
                        is_weak,
                    },
                );
                // A repeated index means that the chains loop.
                if earlier.is_some() {
                    return None;
                }
            }
        }
        Some(())
    }
}

/// The offsets of records that each hold, at `next_field`, the distance to the next.
fn chain(table: &[u8], first: usize, next_field: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(first), move |&at| {
        match u32::at(table, at + next_field)? {
            0 => None,
            step => Some(at + step as usize),
        }
    })
}
