//! Libraries that are missing, too old, or shadowed by another copy.
//!
//! An *entry* is a file that no other links to: something runs it, imports it or opens it by its path.
//! The loader works out the process that results, and `faults` what would fail in it. This module
//! decides which faults matter. `findings` groups them by cause, and `wording` describes each cause.

use std::path::{Path, PathBuf};

use cuship_inventory::libraries::{is_nvidias, original_stem};
use foldhash::{HashMap, HashSet};

use super::faults::{Fault, Finder, Kind};
use super::findings::Findings;
use super::python::top_in_site;
use super::scene::{Scene, Target, is_for_cuda, is_in_toolkit};
use super::{Report, compilers, runtimes};
use crate::Diagnosis;
use crate::loader::object::file_name;
use crate::loader::search::{Answer, Found, Loader, Process, Via};
use crate::reach::is_environment;

struct Entry {
    found: Found,
    process: Process,
    faults: Vec<Fault>,
    package: Option<String>,
    uses_cuda: bool,
    has_device_code: bool,
    /// Whether it has kernels or loads a file that has, other than NVIDIA's libraries.
    reaches_kernels: bool,
}

/// Returns the problems that come after those of the GPU, since they show only when a library is first used.
pub(crate) fn examine(scene: &Scene, targets: &[Target], report: &mut Report) -> Vec<Diagnosis> {
    let mut entries = entries(scene);
    drop_preloaded(scene, &mut entries);
    // NVIDIA's libraries do nothing by themselves. They are judged alone only if nothing is there to use them.
    let is_nvidias = |entry: &Entry| {
        is_nvidias(file_name(&entry.found.path)) && !scene.named.contains(&entry.found.object.path)
    };
    if entries
        .iter()
        .any(|entry| entry.uses_cuda && !is_nvidias(entry))
    {
        entries.retain(|entry| !is_nvidias(entry));
    }
    let has_environment = scene.inputs.iter().any(is_environment);
    let (mut findings, mut at_first_use) = (Findings::new(scene), Vec::new());
    for entry in &entries {
        let is_start = !entry.faults.is_empty() && entry.is_start(scene, has_environment);
        let is_excused = !is_start && entry.is_excused(&entries);
        let is_for_one_feature = !is_start && entry.is_for_one_feature(&entries);
        for fault in &entry.faults {
            if !is_excused && entry.is_harmed_by(fault, is_start, scene) {
                findings.add_problem(fault, &entry.process, is_for_one_feature);
            } else {
                findings.add_note(fault, &entry.found);
            }
        }
    }
    let (of_parts, of_features) = findings.write_to(report);
    at_first_use.extend(of_parts);
    let processes = || {
        entries
            .iter()
            .filter(|entry| !entry.is_excused(&entries))
            .map(|entry| &entry.process)
    };
    let starts = entries
        .iter()
        .filter(|entry| entry.uses_cuda && entry.is_start(scene, has_environment))
        .map(|entry| &entry.process);
    report
        .problems
        .extend(runtimes::function_too_new(starts, targets));
    at_first_use.extend(runtimes::too_new(scene, processes(), targets));
    at_first_use.extend(runtimes::ptx_too_new(processes(), targets));
    at_first_use.extend(runtimes::without_a_build(scene));
    at_first_use.extend(compilers::examine(scene, processes(), targets, report));
    at_first_use.extend(of_features);
    at_first_use
}

fn entries(scene: &Scene) -> Vec<Entry> {
    let (loader, mut interpreters, mut candidates) =
        (&scene.loader, HashMap::default(), Vec::new());
    for found in &loader.installed {
        let directory = python_directory(&found.path).filter(|_| !found.object.is_program);
        let interpreter = directory.and_then(|directory| {
            let start = || Some(loader.start(&interpreter_of(directory, loader)?));
            interpreters.entry(directory).or_insert_with(start).as_ref()
        });
        let process = interpreter.map_or_else(
            || loader.start(found),
            |interpreter| loader.open_in(interpreter, found),
        );
        candidates.push((found, process));
    }
    // A library is judged as its users load it, since it may count on their RPATH and their symbols.
    // Going from the largest process down leaves one entry for libraries that need each other.
    candidates.sort_by_key(|(_, process)| std::cmp::Reverse(process.files.len()));
    let (mut finder, mut covered, mut entries) =
        (Finder::new(scene), HashSet::default(), Vec::new());
    for (found, process) in candidates {
        let object = &found.object;
        let is_own_entry = !covered.contains(&object.path)
            || scene.named.contains(&object.path)
            || object.is_python_module;
        if !is_own_entry || is_for_another_system(&process) {
            continue;
        }
        let loaded = || {
            process
                .files
                .iter()
                .skip(process.entry)
                .map(|file| &file.found)
        };
        let (faults, uses_cuda) = (
            finder.faults(&process),
            loaded().any(|found| scene.uses_cuda(found)),
        );
        // An entry that lacks a library may be excused, which must not excuse what it loads.
        if !faults
            .iter()
            .any(|fault| matches!(fault.kind, Kind::NoLibrary { .. }))
        {
            covered.extend(loaded().map(|found| found.object.path.clone()));
        }
        entries.push(Entry {
            found: found.clone(),
            faults,
            package: scene.package_of(found),
            uses_cuda,
            has_device_code: scene.has_device_code(found),
            reaches_kernels: loaded()
                .any(|found| scene.has_device_code(found) && !is_nvidias(found.object.name())),
            process,
        });
    }
    entries
}

/// A library that is on no search path is there all the same if something has loaded it before.
fn drop_preloaded(scene: &Scene, entries: &mut [Entry]) {
    // What an entry reaches by a run path. To import its package first brings that along.
    let mut reached = HashSet::<PathBuf>::default();
    for entry in entries
        .iter()
        .filter(|entry| !is_nvidias(file_name(&entry.found.path)))
    {
        let files = entry.process.files.iter().map(|file| &file.found);
        reached.extend(
            files
                .filter(|found| matches!(found.via, Via::Rpath | Via::Runpath))
                .map(|found| found.object.path.clone()),
        );
    }
    for Entry { found, faults, .. } in entries
        .iter_mut()
        .filter(|entry| !entry.found.object.is_program)
    {
        faults.retain(|Fault { user, kind }| {
            let library = match kind {
                Kind::OffPath { library } => library,
                // A library that is opened on request finds the copy that is loaded already.
                Kind::Shadowed { rival, .. } => {
                    return found.object.is_python_module || !reached.contains(&rival.object.path);
                }
                _ => return true,
            };
            let name = original_stem(library.object.name()).trim_start_matches("lib");
            let Some(top) = top_in_site(&library.path) else {
                return false;
            };
            // Code may also load every library in the directory of a package.
            let words = [
                name,
                &format!("\"{}", file_name(top)),
                &format!("'{}", file_name(top)),
            ];
            let is_preloaded = reached.contains(&library.object.path)
                || is_nvidias(file_name(&found.path))
                || [&library.path, &user.path, &found.path]
                    .iter()
                    .any(|near| scene.python.loads(near, &words))
                || (top_in_site(&user.path) == Some(top)
                    && scene.python.loads_own(&library.path, name));
            !is_preloaded
        });
    }
}

/// Whether it is built for another processor or C library than the machine has.
fn is_for_another_system(process: &Process) -> bool {
    let mut needs = process.files[process.entry].needs.iter();
    needs.any(|need| need.name.starts_with("libc.") && matches!(need.answer, Answer::Missing))
}

/// The `lib/python3.12` above a file.
fn python_directory(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|directory| {
        let is_in_lib = directory
            .parent()
            .is_some_and(|parent| file_name(parent).starts_with("lib"));
        is_in_lib && file_name(directory).starts_with("python")
    })
}

fn interpreter_of(python_directory: &Path, loader: &Loader) -> Option<Found> {
    let bin = python_directory.parent()?.parent()?.join("bin");
    [file_name(python_directory), "python3", "python"]
        .iter()
        .find_map(|name| {
            let path = bin.join(name);
            Some(Found {
                object: loader.open(&path).ok()?,
                path,
                via: Via::Path,
            })
        })
}

impl Entry {
    fn missing_libraries(&self) -> impl Iterator<Item = &str> {
        self.faults.iter().filter_map(|fault| match &fault.kind {
            Kind::NoLibrary { name } => Some(name.as_str()),
            _ => None,
        })
    }

    /// Whether the user's program is sure to load it.
    fn is_start(&self, scene: &Scene, has_environment: bool) -> bool {
        let Found { path, object, .. } = &self.found;
        let is_in_package = top_in_site(path).is_some() || scene.python.package_of(path).is_some();
        if scene.named.contains(&object.path) {
            true
        } else if object.is_program {
            !is_in_package && (self.uses_cuda || !has_environment)
        } else {
            // Python's own modules are imported only on request.
            object.is_python_module
                && (is_in_package || !has_environment)
                && scene.python.is_imported(path)
        }
    }

    /// For an entry that is loaded on request: whether its package gets to the GPU through another module.
    fn is_for_one_feature(&self, all: &[Self]) -> bool {
        let serves = |other: &Self| {
            other.package == self.package
                && other.found.object.is_python_module
                && other.uses_cuda
                && other.faults.is_empty()
        };
        !self.faults.is_empty() && self.found.object.is_python_module && all.iter().any(serves)
    }

    /// For an entry that is loaded on request: whether there is evidence that its package does without it.
    fn is_excused(&self, all: &[Self]) -> bool {
        if self.faults.is_empty() {
            return false;
        }
        let others = || {
            all.iter().filter(|other| {
                other.package == self.package && other.found.path != self.found.path
            })
        };
        let works = |other: &Self| other.faults.iter().all(|fault| !fault.kind.stops_loading());
        // One build for each version of something, from which the package picks.
        let family = |entry: &Self| {
            entry
                .found
                .path
                .to_string_lossy()
                .replace(|letter: char| letter.is_ascii_digit(), "")
        };
        let own_family = family(self);
        let mut twins = others().filter(|other| family(other) == own_family);
        if self.missing_libraries().next().is_none() {
            return twins.next().is_some();
        }
        // A back end for MPI or InfiniBand, say, unless no other kernels are left.
        let is_only_way = self.has_device_code
            && !all
                .iter()
                .any(|other| other.reaches_kernels && works(other));
        let needs_other_software = !self.missing_libraries().all(is_for_cuda);
        let lacks_only_add_ons = !self.missing_libraries().any(is_in_toolkit);
        let is_an_add_on =
            lacks_only_add_ons && others().any(|other| other.uses_cuda && works(other));
        twins.any(works) || (!is_only_way && (needs_other_software || is_an_add_on))
    }

    fn is_harmed_by(&self, fault: &Fault, is_start: bool, scene: &Scene) -> bool {
        let object = &self.found.object;
        match &fault.kind {
            Kind::NoSymbol {
                is_lazy,
                library,
                rival,
                ..
            } => {
                // Both `import` and ctypes ask for every function to be bound at once.
                let is_opened_by_python = object.is_python_module
                    || (!object.is_program && python_directory(&self.found.path).is_some());
                let is_cudas = library
                    .as_ref()
                    .is_some_and(|found| is_nvidias(found.object.name()));
                // A plug-in gets symbols from whoever loads it.
                let may_be_plug_in = library.is_none()
                    && !(is_start && (object.is_program || object.is_python_module));
                !may_be_plug_in && (!is_lazy || is_opened_by_python || is_cudas || rival.is_some())
            }
            // A script may set the path before it starts a program.
            Kind::OffPath { .. } => {
                if object.is_program {
                    scene.named.contains(&object.path)
                } else {
                    is_start || self.uses_cuda
                }
            }
            Kind::ExecutableStack { is_refused } => *is_refused,
            Kind::StrayPart { .. } => false,
            _ => true,
        }
    }
}
