//! Which symbols a linked file defines, and which it refers to.

use std::hash::BuildHasher;

use cuship_elf::{Elf, Lookup, STB_WEAK};

/// Stands for a symbol's name. An environment has millions of long ones.
pub type Key = u64;

pub fn key(name: &[u8]) -> Key {
    foldhash::quality::FixedState::default().hash_one(name)
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Symbols {
    /// Sorted.
    defined: Vec<Key>,
    pub references: Vec<Reference>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Reference {
    pub name: Key,
    /// Whether another file must define it. Otherwise one may.
    pub is_import: bool,
    /// Whether it is only ever called, and its address is not taken.
    pub is_call: bool,
}

impl Symbols {
    pub(crate) fn of(elf: &Elf, is_program: bool) -> Self {
        let (mut symbols, lookups) = (Self::default(), elf.symbol_lookups());
        for symbol in elf.dynamic_symbols() {
            let (name, lookup) = (
                key(symbol.name),
                lookups.get(symbol.index).copied().unwrap_or(Lookup::Never),
            );
            symbols
                .defined
                .extend((!symbol.is_import()).then_some(name));
            if lookup != Lookup::Never {
                // A program has its own copy of a library's variable, which the loader fills.
                let is_copied = is_program && symbol.symbol.binding() != STB_WEAK;
                symbols.references.push(Reference {
                    name,
                    is_import: symbol.is_import() || is_copied,
                    is_call: lookup == Lookup::AtFirstCall,
                });
            }
        }
        symbols.defined.sort_unstable();
        symbols
    }

    pub fn defines(&self, name: Key) -> bool {
        self.defined.binary_search(&name).is_ok()
    }
}
