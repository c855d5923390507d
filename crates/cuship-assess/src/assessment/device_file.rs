//! The files that an assessment is about.

use std::collections::{BTreeSet, HashMap, HashSet};

use cuship_arch::Sm;
use cuship_inventory::{File, FileId, Input, Location, Note};

use super::packages::Packages;
use crate::coverage::Coverage;
use crate::loader::LoadGraph;
use crate::optional::{family_of, is_module};

/// A file with CUDA code.
pub struct DeviceFile<'a> {
    pub id: FileId,
    pub input: &'a Input,
    pub file: &'a File,
    pub coverage: Coverage,
    /// Its name in messages.
    pub label: String,
    /// The name of the package that it is installed with.
    pub package: String,
    /// What it has in common with its alternatives.
    pub(super) family: Option<String>,
    /// All that is loaded with it.
    pub(super) loads: BTreeSet<FileId>,
    /// Whether it is a Python extension module, or one of those loads it.
    pub(super) is_imported: bool,
    pub(super) is_unreached: bool,
    /// The GPUs on which it was optional before a prune.
    pub(super) noted_optional: BTreeSet<Sm>,
}

/// How inputs would differ once a plan is carried out.
#[derive(Default)]
pub struct Effects {
    /// The entries that go, each with the index of its input.
    pub removed: HashSet<(usize, Location)>,
    /// What is left of the device code of the files that change.
    pub coverage: HashMap<FileId, Coverage>,
    /// The new notes, each with the index of its input.
    pub notes: Vec<(usize, Note)>,
}

pub(super) fn list<'a>(
    inputs: &[&'a Input],
    effects: &Effects,
    graph: &LoadGraph,
    unreached: &BTreeSet<FileId>,
    label: impl Fn(&Input, &File) -> String,
) -> Vec<DeviceFile<'a>> {
    let binaries = |input: usize| {
        let files = inputs[input].files.iter().enumerate();
        let present = files.filter(move |(_, file)| {
            !file.objects.is_empty() && !effects.removed.contains(&(input, file.location))
        });
        present.map(move |(index, file)| (FileId { input, file: index }, file))
    };
    let modules: Vec<FileId> = (0..inputs.len())
        .flat_map(binaries)
        .filter(|(_, file)| is_module(file))
        .map(|(id, _)| id)
        .collect();
    let mut imported = graph.loaded_by(&modules);
    imported.extend(modules);

    let mut files = Vec::new();
    for (index, &input) in inputs.iter().enumerate() {
        let packages = Packages::of(input);
        let planned = effects
            .notes
            .iter()
            .filter(|(owner, _)| *owner == index)
            .map(|(_, note)| note);
        let notes = input.pruned.iter().chain(&input.notes_above).chain(planned);
        for (id, file) in binaries(index) {
            let coverage = effects
                .coverage
                .get(&id)
                .cloned()
                .unwrap_or_else(|| Coverage::of(file));
            if !coverage.is_empty() {
                files.push(DeviceFile {
                    id,
                    input,
                    file,
                    coverage,
                    label: label(input, file),
                    package: packages.name_of(file),
                    family: family_of(&file.name),
                    loads: graph.loaded_by(&[id]),
                    is_imported: imported.contains(&id),
                    is_unreached: unreached.contains(&id),
                    noted_optional: notes
                        .clone()
                        .flat_map(|note| note.optional_on(file))
                        .collect(),
                });
            }
        }
    }
    files
}
