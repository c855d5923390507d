//! Binaries with the same bytes.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use cuship_base::file_name;
use cuship_inventory::{File, Inventory};

/// Of each set of identical binaries, all but one, by name.
#[derive(Default)]
pub(super) struct IdenticalCopies<'a> {
    copies: BTreeSet<&'a str>,
    /// Those that lie beside the one that has the soname, and that no file asks for. A wheel cannot
    /// hold symbolic links, so it holds such copies.
    spare: BTreeSet<&'a str>,
}

impl<'a> IdenticalCopies<'a> {
    pub(super) fn of(inventory: &'a Inventory) -> Self {
        let files = || inventory.inputs.iter().flat_map(|input| &input.files);
        let needed: BTreeSet<&str> = files()
            .flat_map(|file| &file.needed)
            .map(String::as_str)
            .collect();
        let mut sets: HashMap<&String, Vec<&File>> = HashMap::new();
        for file in files() {
            if let Some(digest) = &file.digest {
                sets.entry(digest).or_default().push(file);
            }
        }
        let mut found = Self::default();
        let has_soname = |file: &File| file.soname.as_deref() == Some(file_name(&file.name));
        let directory = |file: &'a File| Path::new(&file.name).parent();
        for mut set in sets.into_values() {
            set.sort_by_key(|file| !has_soname(file));
            for copy in &set[1..] {
                found.copies.insert(&copy.name);
                let is_beside = set
                    .iter()
                    .any(|file| has_soname(file) && directory(file) == directory(copy));
                // Other letters would need escapes, in a pattern or in a shell.
                let is_plain = copy
                    .name
                    .chars()
                    .all(|letter| letter.is_alphanumeric() || "/._-+".contains(letter));
                if is_beside
                    && is_plain
                    && !has_soname(copy)
                    && !needed.contains(file_name(&copy.name))
                {
                    found.spare.insert(&copy.name);
                }
            }
        }
        found
    }

    pub(super) fn is_copy(&self, file: &File) -> bool {
        self.copies.contains(&*file.name)
    }

    pub(super) fn is_spare(&self, file: &File) -> bool {
        self.spare.contains(&*file.name)
    }

    pub(super) fn spare_names(&self) -> Vec<&str> {
        self.spare.iter().copied().collect()
    }
}
