//! Which linked files of an environment anything leads to.
//!
//! Toolkits bring whole applications along, such as profilers with their own copies of many libraries.
//! Nothing that the user runs loads those, so they have no say in a verdict.

use std::collections::BTreeSet;
use std::path::Path;

use cuship_inventory::{File, FileId, Input};
use cuship_package::Container;

use crate::loader::LoadGraph;
use crate::optional::short_name;

/// Whether an input holds all sorts of software, and not just what the user made or chose.
pub(crate) fn is_environment(input: &Input) -> bool {
    let is_marker = |file: &File| file.name == "pyvenv.cfg" || file.name.starts_with("conda-meta/");
    input.container == Container::Image || input.files.iter().any(is_marker)
}

/// Whether a shell, Python or a plug-in host could come upon it.
fn is_in_sight(input: &Input, file: &File) -> bool {
    /// As in `app/build/server`.
    const SHALLOW: usize = 3;
    let path = Path::new(&file.name);
    // Plug-ins lie one level deeper, and GROMACS has a `bin.AVX2_256`.
    let mut directories = path
        .iter()
        .rev()
        .skip(1)
        .take(2)
        .map(|name| name.to_string_lossy());
    let is_usual = directories.any(|name| {
        ["bin", "sbin", "lib"]
            .iter()
            .any(|start| name.starts_with(start))
    });
    let work = input
        .working_directory
        .strip_prefix("/")
        .unwrap_or(&input.working_directory);
    let is_at_work = work.parent().is_some() && path.starts_with(work);
    is_usual || is_at_work || path.iter().count() <= SHALLOW || short_name(&file.name) != file.name
}

pub(crate) fn unreached(inputs: &[&Input], graph: &LoadGraph) -> BTreeSet<FileId> {
    let (mut starts, mut apart) = (Vec::new(), BTreeSet::new());
    for (index, input) in inputs.iter().enumerate() {
        // If all CUDA code lies apart, then that is what the user came for.
        let has_code_in_sight = input
            .files
            .iter()
            .any(|file| file.fatbins().next().is_some() && is_in_sight(input, file));
        let has_code = input
            .files
            .iter()
            .any(|file| file.fatbins().next().is_some());
        let tells_apart = is_environment(input) && (has_code_in_sight || !has_code);
        for (file, found) in input
            .files
            .iter()
            .enumerate()
            .filter(|(_, file)| file.format.is_linked())
        {
            let id = FileId { input: index, file };
            if tells_apart && !is_in_sight(input, found) {
                apart.insert(id);
            } else {
                starts.push(id);
            }
        }
    }
    if !apart.is_empty() {
        apart = &apart - &graph.loaded_by(&starts);
    }
    apart
}
