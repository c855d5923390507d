//! Groups faults by their cause, so that a report fits a screen.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cuship_inventory::libraries::Library;

use super::faults::{Fault, Kind};
use super::owners::{Claim, Owners};
use super::packages::cuda_major;
use super::scene::Scene;
use crate::loader::object::file_name;
use crate::loader::search::{Found, Loader, Process, Via};

/// How many names of a list are shown.
pub(crate) const SHOWN: usize = 3;

/// In the order in which a program meets them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Search,
    Versions,
    Symbols,
    Use,
    Later,
}

/// Faults with the same cause are one problem.
#[derive(PartialEq, Eq)]
pub(crate) enum Cause {
    /// The libraries of this major version of CUDA are absent.
    NoCuda(Option<u16>),
    NoLibrary(String),
    NoParts(PathBuf),
    /// A file, or a directory that should not be searched.
    Place(PathBuf),
}

pub(crate) struct Problem<'f> {
    pub cause: Cause,
    pub stage: Stage,
    /// The first is the one that is described.
    pub faults: Vec<&'f Fault>,
    pub likely_cuda: Option<u16>,
    /// Whether a program that does without some feature would not meet it.
    pub is_for_one_feature: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    Shadowed,
    Overwritten,
    StrayParts,
    Lazy,
    PlugIn,
    OffPath,
    Optional,
    ExecutableStack,
    NewGlibc,
    Opaque,
}

impl Topic {
    pub(crate) fn introduction(self) -> &'static str {
        match self {
            Self::Shadowed => "a copy from outside wins, but has every symbol that is needed",
            Self::Overwritten => "two distributions own the same library, and no symbol is missing",
            Self::StrayParts => {
                "parts come from another installation, and must be of the same release"
            }
            Self::Lazy => "functions that nothing defines fail only if they are called",
            Self::PlugIn => "taken for plug-ins, whose host must define a symbol",
            Self::OffPath => "these load only with a library's directory on LD_LIBRARY_PATH",
            Self::ExecutableStack => {
                "these ask for an executable stack, and so fail to load from glibc 2.41"
            }
            Self::NewGlibc => "these need a newer glibc than their wheel's tag says",
            Self::Optional => "taken for optional, and cannot load here",
            Self::Opaque => "not judged, for lack of section headers",
        }
    }
}

pub(crate) struct Findings<'f> {
    pub loader: &'f Loader<'f>,
    pub owners: &'f Owners,
    /// The major version of CUDA to advise, where no soname tells it.
    built_with: Option<u16>,
    pub problems: Vec<Problem<'f>>,
    /// For each topic, a detail about each subject.
    pub notes: BTreeMap<Topic, BTreeMap<String, String>>,
}

pub(crate) fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

impl<'f> Findings<'f> {
    pub(crate) fn new(scene: &'f Scene<'f>) -> Self {
        Self {
            loader: &scene.loader,
            owners: &scene.owners,
            built_with: scene.cuda_major(),
            problems: Vec::new(),
            notes: BTreeMap::new(),
        }
    }

    pub(crate) fn add_problem(
        &mut self,
        fault: &'f Fault,
        process: &Process,
        is_for_one_feature: bool,
    ) {
        let needs = process.files.iter().flat_map(|file| &file.needs);
        let installed = self
            .loader
            .installed
            .iter()
            .map(|found| found.object.name());
        let own_needs = fault.user.object.dynamic.needed.iter().map(String::as_str);
        let likely_cuda = cuda_major(
            own_needs
                .chain(needs.map(|need| need.name.as_str()))
                .chain(installed),
        )
        .or(self.built_with);
        let place = |found: &Found| match found.via {
            Via::LibraryPath => Cause::Place(directory_of(&found.path).to_owned()),
            _ => Cause::Place(found.object.path.clone()),
        };
        let (stage, cause) = match &fault.kind {
            Kind::NoLibrary { name } if Library::of(name).is_some() => {
                (Stage::Search, Cause::NoCuda(likely_cuda))
            }
            Kind::NoLibrary { name } => {
                let package = self.owners.of(self.loader.root, &fault.user).first();
                (
                    Stage::Search,
                    Cause::NoLibrary(package.map_or(name.clone(), Claim::describe)),
                )
            }
            Kind::OffPath { library } => (
                Stage::Search,
                Cause::Place(directory_of(&library.path).to_owned()),
            ),
            Kind::Damaged { path } => (Stage::Search, Cause::Place(path.clone())),
            Kind::ExecutableStack { .. } => {
                (Stage::Search, Cause::Place(fault.user.object.path.clone()))
            }
            Kind::NoVersion { library, .. } => (Stage::Versions, place(library)),
            Kind::NoSymbol { library, .. } => (
                Stage::Symbols,
                place(library.as_ref().unwrap_or(&fault.user)),
            ),
            Kind::Stub { library } => (Stage::Use, place(library)),
            Kind::NoPart { .. } => (Stage::Use, Cause::NoParts(fault.user.object.path.clone())),
            Kind::WrongPart { part, .. } | Kind::StrayPart { part } => (
                Stage::Use,
                Cause::Place(directory_of(&part.path).to_owned()),
            ),
            Kind::Shadowed { library, .. } => (Stage::Later, place(library)),
        };
        let mut same = self
            .problems
            .iter_mut()
            .find(|problem| problem.cause == cause);
        if let Some(problem) = &mut same {
            problem.is_for_one_feature &= is_for_one_feature;
        }
        match same {
            Some(problem) if stage < problem.stage => {
                problem.stage = stage;
                problem.faults.insert(0, fault);
            }
            Some(problem) => problem.faults.push(fault),
            None => self.problems.push(Problem {
                cause,
                stage,
                faults: vec![fault],
                likely_cuda,
                is_for_one_feature,
            }),
        }
    }

    pub(crate) fn add_note(&mut self, fault: &Fault, entry: &Found) {
        let (topic, detail) = match &fault.kind {
            Kind::NoSymbol {
                symbol,
                library: None,
                ..
            } if !entry.object.is_program => (Topic::PlugIn, symbol.clone()),
            Kind::NoSymbol {
                symbol,
                is_lazy: true,
                ..
            } => (Topic::Lazy, symbol.clone()),
            Kind::OffPath { library } => (Topic::OffPath, library.object.name().to_owned()),
            Kind::StrayPart { part } => {
                let detail = format!("from {}", self.show(directory_of(&part.path)));
                return self.note(Topic::StrayParts, file_name(&fault.user.path), detail);
            }
            Kind::NoLibrary { name } => (Topic::Optional, format!("no {name}")),
            Kind::NoSymbol { symbol, .. } => (Topic::Optional, format!("no {symbol}")),
            Kind::ExecutableStack { .. } => {
                return self.note(
                    Topic::ExecutableStack,
                    file_name(&fault.user.path),
                    self.show(directory_of(&fault.user.path)),
                );
            }
            // Whatever else is wrong with an optional file, its missing library comes first.
            _ => return,
        };
        self.note(topic, file_name(&entry.path), detail);
    }

    pub(crate) fn note(&mut self, topic: Topic, subject: &str, detail: String) {
        self.notes
            .entry(topic)
            .or_default()
            .entry(subject.to_owned())
            .or_insert(detail);
    }

    /// A path without the `..` that a search path left in it.
    pub(crate) fn show(&self, path: &Path) -> String {
        let resolved = self.loader.root.resolve_directory_of(path);
        resolved.as_deref().unwrap_or(path).display().to_string()
    }
}
