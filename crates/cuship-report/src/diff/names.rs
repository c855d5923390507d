//! Which file of the old build is which of the new.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use cuship_inventory::{File, Input, Inventory};
use regex::Regex;

/// Gives one name to a file in both builds.
pub(super) struct Matcher<'m> {
    /// The new name, if each build is a single file.
    pub single: Option<&'m str>,
    in_both: BTreeSet<&'m str>,
}

impl<'m> Matcher<'m> {
    pub(super) fn new(old: &'m Inventory, new: &'m Inventory) -> Self {
        let names = |inventory: &'m Inventory| {
            inventory
                .inputs
                .iter()
                .flat_map(|input| &input.files)
                .map(|file| file.name.as_str())
                .collect::<BTreeSet<_>>()
        };
        let (old, new) = (names(old), names(new));
        let is_single = old.len() == 1 && new.len() == 1;
        Self {
            single: if is_single {
                new.first().copied()
            } else {
                None
            },
            in_both: &old & &new,
        }
    }

    pub(super) fn key(&self, _: &Input, file: &File) -> String {
        match self.single {
            Some(name) => name.to_owned(),
            None if self.in_both.contains(file.name.as_str()) => file.name.clone(),
            None => without_versions(&file.name),
        }
    }
}

/// A path without versions, CUDA and Python tags, and the hashes that auditwheel adds. `sm90` stays.
pub fn without_versions(path: &str) -> String {
    static VERSION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\.so)(?:\.\d+)+$|-[0-9a-f]{8}\b|\d+(?:\.\d+)+[a-z0-9+]*|(cu|cuda|cpython-|cp|python)\d+")
            .expect("valid")
    });
    VERSION.replace_all(path, "$1$2*").replace(".so*", ".so")
}
