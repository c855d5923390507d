//! Which of the unused libraries a stub can stand in for, given all the files around them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cuship_assess::loader::LoadGraph;
use cuship_elf::{Elf, STB_WEAK};
use cuship_inventory::linkage::{Key, Reference, Symbols, key};
use cuship_inventory::{FileId, Input};
use foldhash::{HashMap, HashSet};

use super::library::{
    Library, Obstacle, cannot_load_late, may_call_out_on_load, may_register_silently,
};
use super::{PlannedStub, Usage};
use crate::draft::Draft;
use crate::policy::Policy;

/// For the unused libraries of one input, by the index of their file.
pub(crate) type Choices = BTreeMap<usize, Result<PlannedStub, Obstacle>>;

pub(crate) fn choose(
    inputs: &[&(Input, BTreeMap<usize, Draft>)],
    graph: &LoadGraph,
    policy: &Policy,
) -> Vec<Choices> {
    let Some(usage) = &policy.usage else {
        return inputs.iter().map(|_| Choices::new()).collect();
    };
    let mut surroundings = Surroundings {
        graph,
        usage,
        policy,
        symbols: BTreeMap::new(),
        references: HashMap::default(),
    };
    for (input, (listed, _)) in inputs.iter().enumerate() {
        for (file, symbols) in listed
            .files
            .iter()
            .enumerate()
            .filter_map(|(index, file)| Some((index, file.symbols.as_deref()?)))
        {
            surroundings.symbols.insert(FileId { input, file }, symbols);
            for reference in &symbols.references {
                surroundings
                    .references
                    .entry(reference.name)
                    .or_default()
                    .push((FileId { input, file }, *reference));
            }
        }
    }
    let imported = surroundings
        .references
        .iter()
        .filter(|(_, all)| all.iter().any(|(_, reference)| reference.is_import));
    let imported: Arc<HashSet<Key>> = Arc::new(imported.map(|(name, _)| *name).collect());

    let of_input = |(input, (listed, drafts)): (usize, &&(Input, BTreeMap<usize, Draft>))| {
        let choice = |(&index, draft): (&usize, &Draft)| {
            let (library, original, file) = (
                draft.library.as_ref()?,
                draft.unused.as_ref()?,
                &listed.files[index],
            );
            let (elf, id) = (Elf::parse(original).ok()?, FileId { input, file: index });
            let obstacle = match &policy.spares {
                Some(spares) if spares.helper_for(file.cpu).is_none() => Some(Obstacle::NoHelper),
                _ => surroundings.obstacle(id, library, &elf, file.fatbins().next().is_some()),
            };
            let stub =
                PlannedStub::new(file, library, imported.clone(), !usage.was_loaded(library));
            Some((index, obstacle.map_or(Ok(stub), Err)))
        };
        drafts.iter().filter_map(choice).collect()
    };
    inputs.iter().enumerate().map(of_input).collect()
}

struct Surroundings<'s> {
    graph: &'s LoadGraph,
    usage: &'s Usage,
    policy: &'s Policy,
    symbols: BTreeMap<FileId, &'s Symbols>,
    references: HashMap<Key, Vec<(FileId, Reference)>>,
}

impl Surroundings<'_> {
    fn obstacle(
        &self,
        id: FileId,
        library: &Library,
        elf: &Elf,
        has_kernels: bool,
    ) -> Option<Obstacle> {
        let (restores, was_loaded) = (self.policy.spares.is_some(), self.usage.was_loaded(library));
        // One that was never loaded is restored as soon as it is, so its constructors run when they did.
        if (was_loaded || !restores)
            && (may_register_silently(elf)
                || (!was_loaded && may_call_out_on_load(elf, &library.name)))
        {
            return Some(Obstacle::LoadHasEffects);
        }
        let users: BTreeSet<FileId> = self
            .graph
            .edges()
            .filter(|(_, edge)| edge.library == id)
            .map(|(user, _)| user)
            .collect();
        let needed = self.graph.loaded_by(&[id]);
        let mut neighbours = self.graph.loaded_by(&Vec::from_iter(users.iter().copied()));
        neighbours.extend(users.iter().chain(&needed));
        for export in elf
            .dynamic_symbols()
            .iter()
            .filter(|symbol| !symbol.is_import() && symbol.symbol.shndx != cuship_elf::SHN_ABS)
        {
            let references = self
                .references
                .get(&key(export.name))
                .map_or(&[][..], Vec::as_slice);
            // A file with a definition of its own is bound to this one only if they are loaded together.
            let is_bound = |(user, reference): &&(FileId, Reference)| {
                *user != id
                    && !reference.is_call
                    && (reference.is_import
                        || (neighbours.contains(user) && !export.is_shared_by_cpp()))
            };
            // Many files have a copy of a shared C++ symbol, and one that does not load this library takes another.
            let has_other_source = |user: &FileId| {
                export.is_shared_by_cpp()
                    && self
                        .graph
                        .loaded_by(&[*user])
                        .iter()
                        .all(|&loaded| loaded != id)
            };
            // A stub has a shared C++ symbol if anything imports it, and then comes before the libraries that it needs.
            let takes_over = references.iter().any(|(_, reference)| reference.is_import)
                && !elf.is_function(&export.symbol)
                && references
                    .iter()
                    .any(|(user, _)| *user != id && needed.contains(user));
            if !takes_over
                && references
                    .iter()
                    .filter(is_bound)
                    .all(|(user, _)| has_other_source(user))
            {
                continue;
            }
            if !elf.is_function(&export.symbol) {
                return Some(Obstacle::DataIsImported);
            }
            // The runtime knows a kernel by the address of its host function.
            let may_be_kernel = has_kernels && export.name.starts_with(b"_Z");
            if restores
                && (may_be_kernel
                    || references
                        .iter()
                        .any(|(user, reference)| *user == id && !reference.is_call))
            {
                return Some(Obstacle::AddressIsCompared);
            }
        }
        if restores && cannot_load_late(elf) {
            return Some(Obstacle::CannotLoadLate);
        }
        (restores && self.borrows_symbols(&needed, &neighbours, elf))
            .then_some(Obstacle::BorrowsSymbols)
    }

    /// A library sees all that its user loads. Restored, it is loaded on its own, and sees only what it names.
    fn borrows_symbols(
        &self,
        own: &BTreeSet<FileId>,
        others: &BTreeSet<FileId>,
        elf: &Elf,
    ) -> bool {
        let defines = |files: &BTreeSet<FileId>, name: Key| {
            files.iter().any(|file| {
                self.symbols
                    .get(file)
                    .is_some_and(|symbols| symbols.defines(name))
            })
        };
        let symbols = elf.dynamic_symbols();
        let mut imports = symbols.iter().filter(|symbol| {
            symbol.is_import() && symbol.version.is_none() && symbol.symbol.binding() != STB_WEAK
        });
        imports.any(|import| defines(others, key(import.name)) && !defines(own, key(import.name)))
    }
}
