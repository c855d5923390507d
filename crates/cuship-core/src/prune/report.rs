//! What a prune did, or would do.

use std::path::Path;

use cuship_arch::Sm;
use cuship_base::{Error, file_name};
use cuship_binary::{Binary, Hold};
use cuship_package::{Container, Member};
use serde::Serialize;

use super::FileReport;
use crate::libraries::is_nvidias;
use crate::scan::{Scanned, place};

/// The result for one path.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// As it was given.
    pub path: String,
    /// `None` if nothing was written.
    pub output: Option<String>,
    /// What kind of input it is.
    pub container: Container,
    /// For a package, these are the sizes once it is installed.
    pub size_before: u64,
    /// See `size_before`.
    pub size_after: u64,
    /// For a package, the size of its download.
    pub package_size_before: Option<u64>,
    /// `None` also if nothing was written.
    pub package_size_after: Option<u64>,
    /// The files that hold device code.
    pub files: Vec<FileReport>,
    /// The libraries that became stubs.
    pub stubs: Vec<Shrunk>,
    /// The files that lost their symbols, with their sizes after any pruning.
    pub stripped: Vec<Shrunk>,
    /// The files that were removed.
    pub removed: Vec<Shrunk>,
    /// What other flags could still save.
    pub leftovers: Leftovers,
    /// The bytes that went from the files of a container image that a later layer hides.
    pub hidden_bytes_dropped: u64,
    /// The requested GPUs for which it is left with no kernel.
    pub unserved: Vec<Sm>,
    /// What could not be kept, such as the owner of a file.
    pub warnings: Vec<String>,
    /// What lies inside the path and must not be rewritten: a package of a kind that is only read,
    /// a layer of a container image, or a link to a library elsewhere.
    pub unopened: Vec<String>,
    /// What looks like a binary or a package, and could not be read.
    pub unread: Vec<crate::Unread>,
    /// The files that stayed as they were because of a fault.
    pub errors: Vec<Error>,
}

/// A file that became smaller, or went.
#[derive(Debug, Clone, Serialize)]
pub struct Shrunk {
    /// Its path inside the input.
    pub name: String,
    /// In bytes.
    pub size_before: u64,
    /// 0 if it was removed.
    pub size_after: u64,
}

/// Bytes that are still in the output.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Leftovers {
    /// Host symbols and debug information.
    pub symbols: u64,
    /// Loose files of device code that no kept GPU can load.
    pub loose_files: u64,
    /// About what storing the images with zstd would save.
    pub compressible: u64,
    /// NVIDIA's shared libraries, of which a workload uses only some.
    pub nvidia_libraries: u64,
    /// About what the first three take of a wheel's download, in their order.
    pub of_download: [u64; 3],
}

impl std::ops::AddAssign for Leftovers {
    fn add_assign(&mut self, other: Self) {
        self.symbols += other.symbols;
        self.loose_files += other.loose_files;
        self.compressible += other.compressible;
        self.nvidia_libraries += other.nvidia_libraries;
        for (ours, theirs) in self.of_download.iter_mut().zip(other.of_download) {
            *ours += theirs;
        }
    }
}

/// What became of one binary.
pub(super) struct Outcome {
    pub fate: Fate,
    pub size_before: u64,
    pub size_after: u64,
    /// If it holds device code and stays.
    pub device: Option<FileReport>,
    /// The bytes that stripping took.
    pub stripped: u64,
    pub not_stripped: Option<Hold>,
    pub leftovers: Leftovers,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Stays,
    Stub,
    Removed,
}

impl Outcome {
    pub(super) fn unchanged(binary: &Binary) -> Self {
        let size = binary.data.len() as u64;
        Self {
            fate: Fate::Stays,
            size_before: size,
            size_after: size,
            device: None,
            stripped: 0,
            not_stripped: None,
            leftovers: Leftovers::default(),
        }
    }
}

impl Report {
    pub(super) fn new(
        path: &Path,
        destination: Option<&Path>,
        scanned: Scanned<Outcome>,
        unserved: Vec<Sm>,
    ) -> Self {
        let container = scanned.container;
        // A package in which every change failed is not written.
        let is_written = scanned.new_size.is_some() || container == Container::Directory;
        let mut report = Self {
            path: path.display().to_string(),
            output: destination
                .filter(|_| is_written)
                .map(|path| path.display().to_string()),
            container,
            size_before: 0,
            size_after: 0,
            package_size_before: container.is_package().then_some(scanned.size),
            package_size_after: scanned.new_size.filter(|_| container.is_package()),
            files: Vec::new(),
            stubs: Vec::new(),
            stripped: Vec::new(),
            removed: Vec::new(),
            leftovers: Leftovers::default(),
            hidden_bytes_dropped: 0,
            unserved,
            unopened: scanned.unopened,
            unread: scanned.unread,
            warnings: scanned.warnings,
            errors: scanned.errors,
        };
        for (member, outcome) in scanned.members {
            report.add(&member, outcome);
        }
        report
    }

    /// Whether one of NVIDIA's libraries was pruned or stripped.
    pub fn changes_nvidias_libraries(&self) -> bool {
        self.files
            .iter()
            .any(|file| file.changed && file.is_from_nvidia())
            || self
                .stripped
                .iter()
                .any(|file| is_nvidias(file_name(&file.name)))
    }

    fn add(&mut self, member: &Member, outcome: Option<Outcome>) {
        let shrunk = |size_before, size_after| Shrunk {
            name: member.name.clone(),
            size_before,
            size_after,
        };
        // A thin archive counts with its members, so an outcome knows the size best.
        let (before, after) = outcome.as_ref().map_or((member.size, member.size), |file| {
            (file.size_before, file.size_after)
        });
        self.size_before += before;
        if member.is_removed {
            match member.hidden_by {
                Some(_) => self.hidden_bytes_dropped += member.size,
                None => self.removed.push(shrunk(before, 0)),
            }
            return;
        }
        self.size_after += after;
        let Some(outcome) = outcome else { return };
        if outcome.fate == Fate::Stub {
            self.stubs.push(shrunk(before, after));
        }
        if outcome.stripped > 0 {
            self.stripped.push(shrunk(after + outcome.stripped, after));
        }
        if let Some(why) = outcome.not_stripped {
            let place = place(&self.path, self.container, &member.name);
            self.warnings
                .push(format!("{place} keeps its symbols, since {why}"));
        }
        self.leftovers += outcome.leftovers;
        self.files.extend(outcome.device);
    }
}
