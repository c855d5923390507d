//! What a stub shows the loader: the original's exports, imports and versions.

use std::ops::Range;

use cuship_elf::{self as elf, Dyn, Elf, Lookup, Symbol, VersionedSymbol};
use object::elf as abi;

use super::code::ENTRY_SIZE;
use super::entry;
use super::file::{self, File, Part};
use super::tables::{self, Strings, bytes_of};

const STB_GLOBAL: u8 = 1;
const UNVERSIONED: u16 = 1;
const VERSYM_HIDDEN: u16 = 0x8000;

pub(super) struct Export<'a> {
    pub original: VersionedSymbol<'a>,
    pub is_function: bool,
    /// Among the strings.
    pub name: Range<usize>,
    pub version: Option<usize>,
}

pub(super) struct Import<'a> {
    name: &'a [u8],
    symbol: Symbol,
    version: u16,
    pub lookup: Lookup,
}

pub(super) struct Interface<'a> {
    /// The stub's own come first.
    pub imports: Vec<Import<'a>>,
    pub exports: Vec<Export<'a>>,
    /// The addresses that the original takes.
    pub span: u64,
    defined: Vec<&'a [u8]>,
    /// `.gnu.version_d` and `.gnu.version_r`, and the number of libraries in the second.
    version_tables: ([Vec<u8>; 2], usize),
}

impl<'a> Interface<'a> {
    pub(super) fn of(
        original: &Elf<'a>,
        exports_copy: &dyn Fn(&[u8]) -> bool,
        own_imports: &[&'a str],
        strings: &mut Strings,
    ) -> Self {
        let (defined, needed): (Vec<_>, Vec<_>) = original
            .symbol_versions()
            .into_iter()
            .partition(|version| version.library.is_none());
        let defined: Vec<&[u8]> = defined.iter().map(|version| version.name).collect();
        let first_needed = defined.len().max(1) as u16 + 1;
        let undefined = |name: &[u8], kind: u8, strings: &mut Strings| Symbol {
            name: strings.add(name).start as u32,
            info: STB_GLOBAL << 4 | kind,
            other: 0,
            shndx: 0,
            value: 0,
            size: 0,
        };

        let (mut imports, mut exports, lookups) =
            (Vec::new(), Vec::new(), original.symbol_lookups());
        for name in own_imports.iter().map(|name| name.as_bytes()) {
            imports.push(Import {
                name,
                symbol: undefined(name, elf::STT_NOTYPE, strings),
                version: UNVERSIONED,
                lookup: Lookup::AtLoad,
            });
        }
        // A thread-local variable has no one address, so a stub can neither stand in for one nor take it.
        for symbol in original
            .dynamic_symbols()
            .into_iter()
            .filter(|symbol| symbol.symbol.kind() != elf::STT_TLS)
        {
            let (name, lookup) = (
                symbol.name,
                lookups.get(symbol.index).copied().unwrap_or(Lookup::Never),
            );
            let is_function = original.is_function(&symbol.symbol);
            if symbol.is_import()
                && lookup != Lookup::Never
                && symbol.symbol.binding() != elf::STB_WEAK
            {
                let position = needed.iter().position(|version| {
                    (Some(version.name), version.library) == (symbol.version, symbol.library)
                });
                let version =
                    position.map_or(UNVERSIONED, |position| first_needed + position as u16);
                imports.push(Import {
                    name,
                    symbol: undefined(name, symbol.symbol.kind(), strings),
                    version,
                    lookup,
                });
            } else if !symbol.is_import()
                && (!symbol.is_shared_by_cpp() || (is_function && exports_copy(name)))
            {
                let version = symbol
                    .version
                    .filter(|_| symbol.symbol.kind() == elf::STT_GNU_IFUNC)
                    .map(|version| strings.add(version).start);
                exports.push(Export {
                    name: strings.add(name),
                    version,
                    is_function,
                    original: symbol,
                });
            }
        }
        let (needs, libraries) = tables::version_needs(&needed, first_needed, strings);
        let ends = original
            .segments
            .iter()
            .filter(|segment| segment.kind == elf::PT_LOAD)
            .map(|segment| segment.vaddr + segment.memsz);
        Self {
            imports,
            exports,
            span: ends.max().unwrap_or(0),
            version_tables: (
                [tables::version_definitions(&defined, strings), needs],
                libraries,
            ),
            defined,
        }
    }

    /// Returns the dynamic entries that lead to them. `entries` is where the code of the first export is.
    pub(super) fn add_tables(&self, file: &mut File, entries: usize) -> Vec<Dyn> {
        let (mut symbols, mut versions) = (
            vec![Symbol {
                name: 0,
                info: 0,
                other: 0,
                shndx: 0,
                value: 0,
                size: 0,
            }],
            vec![0],
        );
        symbols.extend(self.imports.iter().map(|import| import.symbol));
        versions.extend(self.imports.iter().map(|import| import.version));
        symbols.extend(
            self.exports
                .iter()
                .enumerate()
                .map(|(index, export)| export.stand_in(entries + index * ENTRY_SIZE)),
        );
        versions.extend(
            self.exports
                .iter()
                .map(|export| self.version_of(&export.original)),
        );
        let names: Vec<&[u8]> = self
            .imports
            .iter()
            .map(|import| import.name)
            .chain(self.exports.iter().map(|export| export.original.name))
            .collect();

        let mut dynamic = vec![
            entry(abi::DT_SYMTAB, file.add(Part::Symbols, &bytes_of(&symbols))),
            entry(abi::DT_SYMENT, size_of::<Symbol>()),
            entry(
                abi::DT_HASH,
                file.add(Part::Hash, &tables::hash_table(&names)),
            ),
        ];
        let ([definitions, needs], libraries) = &self.version_tables;
        if !definitions.is_empty() || !needs.is_empty() {
            dynamic.push(entry(
                abi::DT_VERSYM,
                file.add(Part::VersionIndices, &bytes_of(&versions)),
            ));
        }
        if !definitions.is_empty() {
            let count = self.defined.len();
            dynamic.extend([
                entry(
                    abi::DT_VERDEF,
                    file.add(Part::Versions(count as u32), definitions),
                ),
                entry(abi::DT_VERDEFNUM, count),
            ]);
        }
        if !needs.is_empty() {
            dynamic.extend([
                entry(
                    abi::DT_VERNEED,
                    file.add(Part::NeededVersions(*libraries as u32), needs),
                ),
                entry(abi::DT_VERNEEDNUM, *libraries),
            ]);
        }
        dynamic
    }

    fn version_of(&self, symbol: &VersionedSymbol) -> u16 {
        // NVIDIA gives a version the name of the file, which is also the first one's.
        let position = self
            .defined
            .iter()
            .rposition(|name| Some(*name) == symbol.version);
        let index = position.map_or(UNVERSIONED, |position| position as u16 + 1);
        if symbol.is_hidden {
            index | VERSYM_HIDDEN
        } else {
            index
        }
    }
}

impl Export<'_> {
    fn stand_in(&self, entry: usize) -> Symbol {
        let (old, name) = (self.original.symbol, self.name.start as u32);
        // Such as the name of a version.
        if old.shndx == elf::SHN_ABS {
            return Symbol { name, ..old };
        }
        let kind = if self.is_function {
            elf::STT_FUNC
        } else {
            elf::STT_GNU_IFUNC
        };
        let binding = if old.binding() == elf::STB_WEAK {
            elf::STB_WEAK
        } else {
            STB_GLOBAL
        };
        Symbol {
            name,
            info: binding << 4 | kind,
            other: old.other,
            shndx: file::CODE_SECTION,
            value: entry as u64,
            size: ENTRY_SIZE as u64,
        }
    }
}
