//! Libraries that are missing, too old, or shadowed by another copy.
//!
//! Each file that nothing else needs is an *entry*: something runs it or opens it by its path.
//! The loader works out the process that results, and `faults` what would fail in it. Healthy
//! environments are full of entries that cannot load and that nobody opens, so this module decides
//! which faults matter. `findings` groups them by cause, and `wording` describes each cause.

use std::path::{Path, PathBuf};

use cuship_inventory::libraries::{Library, stem};
use foldhash::{HashMap, HashSet};

use super::faults::{Fault, Finder, Kind, SHORTEST_WORD};
use super::findings::Findings;
use super::owners::Owners;
use super::report::Report;
use crate::assessment::Diagnosis;
use crate::loader::Machine;
use crate::loader::object::file_name;
use crate::loader::root::Root;
use crate::loader::search::{Answer, Found, Loader, Process, Via};
use crate::optional::{Role, family_of};

struct Entry {
    found: Found,
    process: Process,
    faults: Vec<Fault>,
    /// The user gave its own path.
    is_named: bool,
}

/// `linked` are the libraries and programs under `paths`, as the walk named them. Returns the
/// problems that come after those of the GPU, since they show only when a library is first used.
pub(crate) fn examine(
    root: &Root,
    paths: &[PathBuf],
    linked: &[PathBuf],
    machine: &Machine,
    report: &mut Report,
) -> Vec<Diagnosis> {
    let loader = Loader::new(root, linked, machine);
    let owners = Owners::read(root, &loader.installed);
    let entries = entries(&loader, paths);

    let mut working = Working::default();
    for entry in entries.iter().filter(|entry| entry.has_its_libraries()) {
        working
            .families
            .extend(family_of(&entry.found.path.to_string_lossy()));
        if entry.found.object.is_python_module {
            working
                .packages
                .extend(package_of(&entry.found, &owners, root));
        }
    }
    let mut findings = Findings::new(&loader, &owners);
    for entry in &entries {
        let role = entry.role(&working, &owners, root);
        for fault in &entry.faults {
            if entry.is_harmed_by(fault, role) {
                findings.add_problem(fault, &entry.process);
            } else {
                findings.add_note(fault, &entry.found);
            }
        }
    }
    findings.write_to(report)
}

fn entries(loader: &Loader, paths: &[PathBuf]) -> Vec<Entry> {
    let mut interpreters = HashMap::default();
    let mut processes = Vec::new();
    for found in &loader.installed {
        let directory = python_directory(&found.path).filter(|_| !found.object.is_program);
        let interpreter = directory.and_then(|directory| {
            let start = || Some(loader.start(&interpreter_of(directory, loader)?));
            interpreters.entry(directory).or_insert_with(start).as_ref()
        });
        processes.push(match interpreter {
            Some(interpreter) => loader.open_in(interpreter, found),
            None => loader.start(found),
        });
    }

    // A library is judged as its users load it, since it may count on their RPATH and their symbols.
    // Going from the largest process down leaves one entry for libraries that need each other.
    let mut candidates: Vec<_> = loader.installed.iter().zip(processes).collect();
    candidates.sort_by_key(|(_, process)| std::cmp::Reverse(process.files.len()));
    let named: HashSet<_> = paths
        .iter()
        .filter_map(|path| loader.root.resolve(path))
        .collect();
    let (mut finder, mut covered, mut entries) =
        (Finder::new(loader), HashSet::default(), Vec::new());
    for (found, process) in candidates {
        let (object, is_named) = (&found.object, named.contains(&found.object.path));
        if (covered.contains(&object.path) && !is_named && !object.is_python_module)
            || is_for_another_system(&process)
        {
            continue;
        }
        let entry = Entry {
            found: found.clone(),
            faults: finder.faults(&process),
            process,
            is_named,
        };
        // An entry that lacks a library may be excused, which must not excuse what it loads.
        if entry.has_its_libraries() {
            let loaded = entry.process.files.iter().skip(entry.process.entry);
            covered.extend(loaded.map(|file| file.found.object.path.clone()));
        }
        entries.push(entry);
    }
    entries
}

/// Whether it is built for another processor or C library than the machine has.
fn is_for_another_system(process: &Process) -> bool {
    let mut needs = process.files[process.entry].needs.iter();
    needs.any(|need| need.name.starts_with("libc.") && matches!(need.answer, Answer::Missing))
}

fn is_compiler_runtime(soname: &str) -> bool {
    ["libstdc++", "libgcc_s"].contains(&stem(soname))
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

/// The distribution that installed a file, or else its top directory in `site-packages`.
fn package_of(found: &Found, owners: &Owners, root: &Root) -> Option<String> {
    if let Some(claim) = owners.of(root, found).first() {
        return Some(claim.name.clone());
    }
    let is_site =
        |directory: &Path| ["site-packages", "dist-packages"].contains(&file_name(directory));
    let top = found
        .path
        .ancestors()
        .find(|path| path.parent().is_some_and(is_site))?;
    Some(top.display().to_string())
}

/// What has at least one entry that finds all its libraries.
#[derive(Default)]
struct Working {
    /// Counting Python modules only.
    packages: HashSet<String>,
    families: HashSet<String>,
}

impl Entry {
    fn missing_libraries(&self) -> impl Iterator<Item = &str> {
        self.faults.iter().filter_map(|fault| match &fault.kind {
            Kind::NoLibrary { name } => Some(name.as_str()),
            _ => None,
        })
    }

    fn has_its_libraries(&self) -> bool {
        self.missing_libraries().next().is_none()
    }

    fn brings_libraries(&self) -> bool {
        let mut libraries = self.process.files.iter().skip(self.process.entry + 1);
        libraries.any(|file| {
            file.found.via != Via::System && !is_compiler_runtime(file.found.object.name())
        })
    }

    fn role(&self, working: &Working, owners: &Owners, root: &Root) -> Role {
        let (path, object) = (&self.found.path, &self.found.object);
        let is_in_environment = python_directory(path).is_some()
            || owners.is_in_conda_prefix(path)
            || !owners.of(root, &self.found).is_empty();
        // An image holds a whole system, whose programs are not all meant to be run.
        let is_in_environment = is_in_environment || root.is_image();
        let is_alternative = !self.has_its_libraries()
            && family_of(&path.to_string_lossy())
                .is_some_and(|family| working.families.contains(&family));
        if self.is_named || (object.is_program && !is_in_environment && !is_alternative) {
            return Role::Main;
        }
        if self.has_its_libraries() {
            return Role::Main;
        }
        // A module that is named after a library is a binding, which its package imports only on request.
        let name = file_name(path).to_lowercase();
        let is_bound = |library: &str| {
            let word = stem(library).trim_start_matches("lib").to_lowercase();
            word.len() >= SHORTEST_WORD && name.contains(&word)
        };
        let is_binding = !name.starts_with("lib") && self.missing_libraries().any(is_bound);
        if is_alternative {
            return Role::Alternative;
        }
        if is_binding {
            return Role::Optional;
        }
        let package = package_of(&self.found, owners, root);
        if object.is_python_module
            && package.is_some_and(|package| !working.packages.contains(&package))
        {
            return Role::Main;
        }
        // A back end for MPI, InfiniBand or TensorRT, say.
        if self
            .missing_libraries()
            .any(|name| Library::of(name).is_none())
        {
            return Role::Optional;
        }
        Role::Main
    }

    fn is_harmed_by(&self, fault: &Fault, role: Role) -> bool {
        if role != Role::Main {
            return false;
        }
        let object = &self.found.object;
        match &fault.kind {
            Kind::NoSymbol {
                is_lazy, library, ..
            } => {
                // Both `import` and ctypes ask for every function to be bound at once.
                let is_opened_by_python = object.is_python_module
                    || (!object.is_program && python_directory(&self.found.path).is_some());
                let is_cudas = library
                    .as_ref()
                    .is_some_and(|found| Library::of(found.object.name()).is_some());
                // A module that links only to the system's libraries counts on someone else's, as a plug-in does.
                let is_self_contained = object.is_program
                    || (object.is_python_module && (self.is_named || self.brings_libraries()));
                let may_be_plug_in = library.is_none() && !is_self_contained;
                !may_be_plug_in && (!is_lazy || is_opened_by_python || is_cudas)
            }
            // A script may set the path before it starts the program.
            Kind::OffPath { .. } => self.is_named,
            Kind::StrayPart { .. } => false,
            Kind::NoLibrary { .. }
            | Kind::Damaged { .. }
            | Kind::Stub { .. }
            | Kind::NoVersion { .. }
            | Kind::NoPart { .. }
            | Kind::WrongPart { .. }
            | Kind::Shadowed { .. } => true,
        }
    }
}
