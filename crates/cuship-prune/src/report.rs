//! What a prune did, or would do.

use crate::stubs::Obstacle;
use cuship_arch::Sm;
use cuship_base::{Error, file_name};
use cuship_inventory::libraries::is_nvidias;
use cuship_inventory::{Opened, Source, Trouble, Unread};
use cuship_package::Container;
use serde::Serialize;

use crate::apply::Applied;
use crate::draft::{FileReport, Leftovers};
use crate::plan::{Fate, Plan, Why};
use crate::policy::Policy;

/// The result for all paths.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Outcome {
    pub inputs: Vec<Report>,
    /// Those of the reports too.
    pub errors: Vec<Error>,
    /// What works in the inputs and not in the outputs. Unless the policy forces them, nothing is written.
    pub losses: Vec<Error>,
}

/// What becomes of one file, link or directory.
#[derive(Debug, Clone, Serialize)]
pub struct Planned {
    /// Its path inside the input.
    pub name: String,
    pub fate: Fate,
    pub reason: Why,
}

/// The result for one path.
#[derive(Debug, Clone, Default, Serialize)]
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
    /// For an image that was written, the digest of its manifest or index.
    pub digest: Option<String>,
    /// Every entry that changes, or that stays for a reason. All others stay as they are.
    pub plan: Vec<Planned>,
    /// The files that hold device code.
    pub files: Vec<FileReport>,
    /// The libraries that became stubs.
    pub stubs: Vec<Shrunk>,
    /// The unused libraries that no stub could stand in for.
    pub not_stubbed: Vec<NotStubbed>,
    /// The stubs that became libraries again.
    pub restored: Vec<Shrunk>,
    /// The files that are new: the helpers of stubs.
    pub added: Vec<Shrunk>,
    /// The files that lost their symbols, with their sizes after any pruning.
    pub stripped: Vec<Shrunk>,
    /// The files that were removed.
    pub removed: Vec<Shrunk>,
    /// The files that became hard links to identical ones.
    pub linked: Vec<Shrunk>,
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
    pub unread: Vec<Unread>,
    /// The files that stayed as they were because of a fault.
    pub errors: Vec<Error>,
}

#[derive(Debug, Clone, Serialize)]
pub struct NotStubbed {
    pub name: String,
    pub size: u64,
    pub reason: Obstacle,
}

/// A file whose size changed.
#[derive(Debug, Clone, Serialize)]
pub struct Shrunk {
    /// Its path inside the input.
    pub name: String,
    /// In bytes.
    pub size_before: u64,
    /// 0 if it was removed.
    pub size_after: u64,
}

impl Outcome {
    pub(crate) fn add(&mut self, report: Report) {
        self.errors.extend_from_slice(&report.errors);
        self.inputs.push(report);
    }

    pub(crate) fn refused(mut self) -> Self {
        self.errors.extend(self.losses.iter().map(|loss| Error {
            cause: format!("refused, since {}", loss.cause),
            ..loss.clone()
        }));
        self
    }

    /// `--min-driver` is a gate, which fails if the result needs a newer driver.
    pub fn misses_oldest_driver(&self, policy: &Policy) -> bool {
        let mut files = self.inputs.iter().flat_map(|report| &report.files);
        files.any(|file| file.driver_shortfall(policy).is_some())
    }
}

impl Report {
    pub(crate) fn new(
        source: &Source,
        plans: &[Plan],
        unserved: Vec<Sm>,
        applied: Applied,
    ) -> Self {
        let is_package = source.container.is_package();
        let mut report = Self {
            path: source.path.display().to_string(),
            output: applied.output.map(|path| path.display().to_string()),
            container: source.container,
            package_size_before: is_package.then(|| plans.iter().map(|plan| plan.input.size).sum()),
            package_size_after: applied.package_size.filter(|_| is_package),
            unserved,
            warnings: applied.warnings,
            digest: applied.digest,
            ..Self::default()
        };
        for (index, plan) in plans.iter().enumerate() {
            let prefix = match &source.opened {
                Opened::Image(image) if plans.len() > 1 => {
                    image.platforms[index].name.replace('/', "-") + "/"
                }
                _ => String::new(),
            };
            report.add_steps(plan, &prefix);
            report.add_files(plan, &prefix);
        }
        report.errors.extend(applied.errors);
        report
    }

    /// Whether one of NVIDIA's libraries was pruned or stripped.
    pub fn changes_nvidias_libraries(&self) -> bool {
        self.plan.iter().any(|file| {
            let name = file_name(&file.name);
            file.fate == Fate::Rewrite
                && file.reason != Why::Restored
                && (is_nvidias(name)
                    || (name.ends_with(".dll") && cuship_assess::doctor::is_nvidias_dll(name)))
        })
    }

    fn add_steps(&mut self, plan: &Plan, prefix: &str) {
        let input = plan.input;
        for (at, step) in plan.steps().filter(|(_, step)| step.why != Why::Untouched) {
            let names = input
                .paths_of(at)
                .map(|path| format!("{prefix}{}", path.display()));
            self.plan.extend(names.map(|name| Planned {
                name,
                fate: step.fate,
                reason: step.why,
            }));
            if step.why == Why::HardLinked {
                self.warnings
                    .push(format!("{} stays, since {}", input.place_of(at), step.why));
            }
        }
        self.warnings.extend_from_slice(&plan.warnings);
        self.errors.extend_from_slice(&input.unlisted);
        for (at, trouble) in input
            .troubles
            .iter()
            .filter(|(at, _)| plan.step(*at).fate != Fate::Remove)
        {
            let place = input.place_of(*at);
            match trouble {
                Trouble::Unread(fault) => self.unread.push(Unread {
                    place,
                    cause: fault.to_string(),
                }),
                Trouble::ReadOnly => self.unopened.push(place),
                Trouble::Failed(fault) => self.errors.push(fault.clone().at(place)),
            }
        }
        self.errors.extend(
            plan.failures
                .iter()
                .map(|(at, fault)| fault.clone().at(input.place_of(*at))),
        );
    }

    fn add_files(&mut self, plan: &Plan, prefix: &str) {
        for ((listing, path), helper) in &plan.helpers {
            let (name, size_after) = (
                format!(
                    "{prefix}{}",
                    plan.input.listings[*listing].prefix.join(path).display()
                ),
                helper.bytes.len() as u64,
            );
            self.size_after += size_after;
            self.added.push(Shrunk {
                name,
                size_before: 0,
                size_after,
            });
        }
        for file in plan
            .input
            .files
            .iter()
            .filter(|file| !plan.input.entry(file.location).is_elsewhere)
        {
            let (step, name) = (plan.step(file.location), || {
                format!("{prefix}{}", file.name)
            });
            let shrunk = |size_before, size_after| Shrunk {
                name: name(),
                size_before,
                size_after,
            };
            let is_drafted =
                matches!(step.fate, Fate::Rewrite | Fate::Stub) || step.why == Why::Untouched;
            let draft = plan.draft(file.location).filter(|_| is_drafted);
            let size_after = plan
                .stub(file.location)
                .map(|stub| stub.size)
                .or(draft.map(|draft| draft.size_after))
                .unwrap_or(file.size);
            self.size_before += file.size;
            match step.fate {
                Fate::Remove if file.hidden_by.is_some() => self.hidden_bytes_dropped += file.size,
                Fate::Remove => self.removed.push(shrunk(file.size, 0)),
                Fate::Link => self.linked.push(shrunk(file.size, 0)),
                Fate::Keep | Fate::Rewrite | Fate::Stub => self.size_after += size_after,
            }
            let Some(draft) = draft else { continue };
            if step.fate == Fate::Stub {
                self.stubs.push(shrunk(file.size, size_after));
                continue;
            }
            if let Some(&Err(reason)) = plan.stubs.get(&file.location) {
                self.not_stubbed.push(NotStubbed {
                    name: name(),
                    size: size_after,
                    reason,
                });
            }
            self.restored
                .extend(draft.restored.iter().map(|_| shrunk(file.size, size_after)));
            self.stripped.extend(
                (draft.stripped > 0).then(|| shrunk(size_after + draft.stripped, size_after)),
            );
            let not_stripped =
                |why| format!("{} keeps its symbols, since {why}", plan.input.place(file));
            self.warnings.extend(draft.not_stripped.map(not_stripped));
            if draft
                .device
                .iter()
                .flat_map(|device| &device.report.stayed)
                .any(|row| row.reason == cuship_binary::Hold::Signed)
            {
                self.warnings.push(format!("{} is signed, and stays as it is; --drop-signatures rewrites it without its signature", plan.input.place(file)));
            }
            self.leftovers += draft.leftovers;
            self.files
                .extend(draft.device.iter().map(|device| FileReport {
                    name: name(),
                    ..device.report.clone()
                }));
        }
    }
}
