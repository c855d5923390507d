//! The tables through which the loader finds a stub's symbols.

use cuship_elf::SymbolVersion;
use std::collections::BTreeMap;
use std::ops::Range;

use cuship_elf::Record;

/// `.dynstr`.
pub(super) struct Strings(pub Vec<u8>);

impl Strings {
    pub(super) fn new() -> Self {
        Self(vec![0])
    }

    pub(super) fn add(&mut self, text: &[u8]) -> Range<usize> {
        let start = self.0.len();
        self.0.extend_from_slice(text);
        self.0.push(0);
        start..start + text.len()
    }
}

pub(super) fn bytes_of<T: Record>(records: &[T]) -> Vec<u8> {
    records.iter().flat_map(Record::bytes).copied().collect()
}

/// `.hash` for the null symbol and these.
pub(super) fn hash_table(names: &[&[u8]]) -> Vec<u8> {
    let (mut buckets, mut chains) = (vec![0; names.len() | 1], vec![0]);
    for name in names {
        let bucket = object::elf::hash(name) as usize % buckets.len();
        chains.push(buckets[bucket]);
        buckets[bucket] = chains.len() as u32 - 1;
    }
    bytes_of(
        &[
            &[buckets.len() as u32, chains.len() as u32],
            &buckets[..],
            &chains,
        ]
        .concat(),
    )
}

/// `.gnu.version_d`. The first version is the file's own name.
pub(super) fn version_definitions(versions: &[&[u8]], strings: &mut Strings) -> Vec<u8> {
    const VERDEF_SIZE: u32 = 20;
    const VERDAUX_SIZE: u32 = 8;
    const VER_DEF_CURRENT: u16 = 1;
    let mut table = Vec::new();
    for (index, name) in versions.iter().enumerate() {
        let (is_base, names) = (u16::from(index == 0), 1);
        let next = if index + 1 == versions.len() {
            0
        } else {
            VERDEF_SIZE + VERDAUX_SIZE
        };
        table.extend(bytes_of(&[
            VER_DEF_CURRENT,
            is_base,
            index as u16 + 1,
            names,
        ]));
        table.extend(bytes_of(&[object::elf::hash(name), VERDEF_SIZE, next]));
        table.extend(bytes_of(&[strings.add(name).start as u32, 0]));
    }
    table
}

/// `.gnu.version_r`, with the number of its libraries. The versions get their indices from `first` on.
pub(super) fn version_needs(
    versions: &[SymbolVersion],
    first: u16,
    strings: &mut Strings,
) -> (Vec<u8>, usize) {
    /// Of both `Elf64_Verneed` and `Elf64_Vernaux`.
    const RECORD_SIZE: u32 = 16;
    const VER_NEED_CURRENT: u16 = 1;
    const VER_FLG_WEAK: u16 = 2;
    let mut libraries = BTreeMap::<_, Vec<_>>::new();
    for (position, version) in versions.iter().enumerate() {
        libraries
            .entry(version.library.unwrap_or_default())
            .or_default()
            .push((first.wrapping_add(position as u16), version));
    }
    let mut table = Vec::new();
    for (position, (library, versions)) in libraries.iter().enumerate() {
        let next = if position + 1 == libraries.len() {
            0
        } else {
            RECORD_SIZE * (versions.len() as u32 + 1)
        };
        table.extend(bytes_of(&[VER_NEED_CURRENT, versions.len() as u16]));
        table.extend(bytes_of(&[
            strings.add(library).start as u32,
            RECORD_SIZE,
            next,
        ]));
        for (position, (index, version)) in versions.iter().enumerate() {
            let next = if position + 1 == versions.len() {
                0
            } else {
                RECORD_SIZE
            };
            table.extend(bytes_of(&[object::elf::hash(version.name)]));
            table.extend(bytes_of(&[
                if version.is_weak { VER_FLG_WEAK } else { 0 },
                *index,
            ]));
            table.extend(bytes_of(&[strings.add(version.name).start as u32, next]));
        }
    }
    (table, libraries.len())
}
