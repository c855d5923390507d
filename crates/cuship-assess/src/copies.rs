//! CUDA libraries that are installed more than once, and which copy loads.

use std::collections::{BTreeMap, BTreeSet};

use cuship_inventory::libraries::{is_nvidias, major, original_stem};
use cuship_inventory::{Copies, File, Input, LibraryCopy};
use cuship_package::Container;

use crate::loader::root::Root;
use crate::loader::search::{Loader, is_stub};
use crate::loader::{LoadGraph, Machine};

/// The soname that a CUDA library had before auditwheel put a hash into it.
fn library_of(file: &File) -> Option<String> {
    let soname = file
        .soname
        .as_deref()
        .filter(|_| !is_stub(file.name.as_ref()))?;
    let name = original_stem(soname);
    is_nvidias(name).then(|| format!("{name}.so.{}", major(soname).unwrap_or_default()))
}

/// For an image or a directory. The machine's own libraries and settings play no part.
pub fn copies_in(input: &Input) -> Vec<Copies> {
    let mut groups: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (index, file) in input.files.iter().enumerate() {
        if let Some(library) = library_of(file) {
            groups.entry(library).or_default().push(index);
        }
    }
    groups.retain(|_, files| files.len() > 1);
    if groups.is_empty() || !matches!(input.container, Container::Directory | Container::Image) {
        return Vec::new();
    }
    let graph = LoadGraph::new(&[input], |_, _| false);
    let mut users: BTreeMap<usize, BTreeSet<String>> = BTreeMap::new();
    for (user, edge) in graph.edges() {
        // Of several copies that could serve, there is no telling which does.
        if graph
            .edges_of(user)
            .filter(|other| other.name == edge.name)
            .count()
            == 1
        {
            users
                .entry(edge.library.file)
                .or_default()
                .insert(input.files[user.file].name.clone());
        }
    }
    let (root, machine) = (Root::of_inventory(input, |_| false), Machine::inside(input));
    let loader = Loader::new(&root, &[], &machine);
    let describe = |(library, files): (String, Vec<usize>)| {
        let default = loader.default_copy(&library, input.files[files[0]].cpu);
        let default = default.and_then(|path| Some(root.linked_file(&path)?.0));
        let describe = |index: usize| LibraryCopy {
            name: input.files[index].name.clone(),
            size: input.files[index].size,
            loaded_by: users.remove(&index).into_iter().flatten().collect(),
            is_default: default == Some(index),
        };
        let mut files: Vec<LibraryCopy> = files.into_iter().map(describe).collect();
        files.sort_by_key(|copy| (copy.loaded_by.is_empty(), !copy.is_default));
        Copies { library, files }
    };
    groups.into_iter().map(describe).collect()
}
