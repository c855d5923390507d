//! Which linked files of some inputs load which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cuship_binary::Format;
use cuship_inventory::{FileId, Input, Location};
use cuship_package::Container;
use foldhash::HashMap;

use super::machine::Machine;
use super::object::file_name;
use super::root::Root;
use super::search::{Loader, is_for_linking};

/// How surely a file gets a library, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The library has the soname that is asked for, and so serves if something has loaded it before.
    BySoname,
    /// It has the name that is asked for, and so serves if its directory is put on the path.
    ByName,
    /// The loader finds it by itself.
    OnSearchPath,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    /// What the file asks for.
    pub name: String,
    pub library: FileId,
    pub reach: Reach,
    /// Whether the file opens it when it is first used, and does not link to it.
    pub is_opened_later: bool,
}

/// Where the loader would not find a library, a program may load it by its path beforehand, as Python
/// packages do. The graph then has an edge to every copy that could serve.
#[derive(Default)]
pub struct LoadGraph {
    edges: BTreeMap<FileId, BTreeSet<Edge>>,
}

impl LoadGraph {
    /// `is_gone` tells the entries to leave out, given the index of their input.
    pub fn new(inputs: &[&Input], is_gone: impl Fn(usize, Location) -> bool) -> Self {
        // An image is a world of its own. All other inputs may be used together.
        let world = |input: usize| (inputs[input].container == Container::Image).then_some(input);
        let mut candidates = HashMap::<_, BTreeMap<FileId, Reach>>::default();
        let (mut graph, mut unfound) = (Self::default(), Vec::new());
        for (input, listed) in inputs.iter().enumerate() {
            let (root, machine) = (
                Root::of_inventory(listed, |location| is_gone(input, location)),
                Machine::inside(listed),
            );
            let loader = Loader::new(&root, &[], &machine);
            let id_at = |path: &Path| {
                root.linked_file(path)
                    .map(|(file, _)| FileId { input, file })
            };
            for path in root.ways_to_linked_files() {
                let Some((file, object)) = loader
                    .open(&path)
                    .ok()
                    .and_then(|object| Some((root.linked_file(&object.path)?.0, object)))
                else {
                    continue;
                };
                let id = FileId { input, file };
                for (name, reach) in [
                    (object.name(), Reach::BySoname),
                    (file_name(&path), Reach::ByName),
                ] {
                    if !is_for_linking(&path) {
                        let key = (world(input), object.machine, name.to_owned());
                        let best = candidates
                            .entry(key)
                            .or_default()
                            .entry(id)
                            .or_insert(reach);
                        *best = reach.max(*best);
                    }
                }
                // A link to it may give it another `$ORIGIN`, but is then not how it is meant to be loaded.
                if path != object.path {
                    continue;
                }
                let file = &listed.files[file];
                let needed = file.needed.iter().map(|name| (name, false));
                for (name, is_opened_later) in
                    needed.chain(file.opens.iter().map(|name| (name, true)))
                {
                    let edge = |library, reach| Edge {
                        name: name.clone(),
                        library,
                        reach,
                        is_opened_later,
                    };
                    match loader
                        .on_search_path(name, &object)
                        .and_then(|path| id_at(&path))
                    {
                        Some(library) => {
                            _ = graph
                                .edges
                                .entry(id)
                                .or_default()
                                .insert(edge(library, Reach::OnSearchPath))
                        }
                        None => unfound.push((id, object.machine, edge(id, Reach::BySoname))),
                    }
                }
            }
        }
        for (user, machine, edge) in unfound {
            let copies = candidates
                .get(&(world(user.input), machine, edge.name.clone()))
                .into_iter()
                .flatten();
            let edges = copies.map(|(&library, &reach)| Edge {
                library,
                reach,
                ..edge.clone()
            });
            graph.edges.entry(user).or_default().extend(edges);
        }
        graph.add_dlls(inputs, is_gone);
        graph
    }

    /// Windows looks beside the file that needs a DLL, and wherever the program has told it to.
    fn add_dlls(&mut self, inputs: &[&Input], is_gone: impl Fn(usize, Location) -> bool) {
        let mut by_name = HashMap::<_, Vec<(FileId, &Path)>>::default();
        let key = |input: usize, name: &str| {
            (
                (inputs[input].container == Container::Image).then_some(input),
                name.to_lowercase(),
            )
        };
        for (input, listed) in inputs.iter().enumerate() {
            for (index, file) in listed.files.iter().enumerate() {
                if file.format == Format::Windows
                    && file.hidden_by.is_none()
                    && !is_gone(input, file.location)
                {
                    let path = Path::new(&file.name);
                    by_name
                        .entry(key(input, file_name(path)))
                        .or_default()
                        .push((FileId { input, file: index }, path));
                }
            }
        }
        for &(user, path) in by_name.values().flatten() {
            for name in &inputs[user.input].files[user.file].needed {
                let copies = by_name
                    .get(&key(user.input, name))
                    .map_or(&[][..], Vec::as_slice);
                let beside = copies
                    .iter()
                    .find(|(id, copy)| id.input == user.input && copy.parent() == path.parent());
                let (found, reach) = beside.map_or((copies, Reach::ByName), |copy| {
                    (std::slice::from_ref(copy), Reach::OnSearchPath)
                });
                for &(library, _) in found {
                    self.edges.entry(user).or_default().insert(Edge {
                        name: name.clone(),
                        library,
                        reach,
                        is_opened_later: false,
                    });
                }
            }
        }
    }

    pub fn edges_of(&self, user: FileId) -> impl Iterator<Item = &Edge> {
        self.edges.get(&user).into_iter().flatten()
    }

    /// Each edge, with the file that it starts from.
    pub fn edges(&self) -> impl Iterator<Item = (FileId, &Edge)> {
        self.edges
            .iter()
            .flat_map(|(&user, edges)| edges.iter().map(move |edge| (user, edge)))
    }

    /// All that is loaded with these files, directly or not.
    pub fn loaded_by(&self, users: &[FileId]) -> BTreeSet<FileId> {
        let (mut found, mut waiting) = (BTreeSet::new(), users.to_vec());
        while let Some(user) = waiting.pop() {
            let linked = self.edges_of(user).filter(|edge| !edge.is_opened_later);
            waiting.extend(
                linked
                    .map(|edge| edge.library)
                    .filter(|&library| found.insert(library)),
            );
        }
        found
    }
}
