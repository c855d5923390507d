//! Which identical files could be one file with several names, without the loader seeing a difference.

use std::collections::{BTreeMap, BTreeSet};

use cuship_binary::Format;
use cuship_inventory::{FileId, Input};

use crate::loader::LoadGraph;
use crate::optional::is_module;

/// Sets of indices into the input's files.
///
/// A hard link has its own `$ORIGIN`, but a process maps a file only once, under the first of its
/// names. So the copies must load the same bytes, and must not be meant to lie in one process twice. A
/// soname shows that: the loader already takes any library that has it for any other.
pub fn interchangeable(input: &Input) -> Vec<Vec<usize>> {
    let graph = LoadGraph::new(&[input], |_, _| false);
    let mut sets = BTreeMap::<_, Vec<usize>>::new();
    for (index, file) in input.files.iter().enumerate() {
        let may_load_twice =
            file.format == Format::SharedLibrary && (file.soname.is_none() || is_module(file));
        if let Some(identity) = file
            .digest
            .as_ref()
            .zip(file.link_attributes)
            .filter(|_| !may_load_twice)
        {
            let loaded = graph.loaded_by(&[FileId {
                input: 0,
                file: index,
            }]);
            let loaded: BTreeSet<_> = loaded
                .iter()
                .map(|id| &input.files[id.file].digest)
                .collect();
            sets.entry((file.location.listing, identity, loaded))
                .or_default()
                .push(index);
        }
    }
    sets.into_values().filter(|set| set.len() > 1).collect()
}
