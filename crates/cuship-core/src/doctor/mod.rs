//! Finding out why an environment's CUDA code does not work, without running any of it.

mod image;
mod libraries;
mod machine;

use std::path::{Path, PathBuf};

use cuship_base::{Error, Fault, invalid};
use cuship_binary::Binary;
use cuship_package::{Container, Member};
use serde::Serialize;

use crate::assessment::{Assessment, stub_note};
use crate::compat::Diagnosis;
use crate::coverage::Answer;
use crate::inventory::{Depth, File, Input};
use crate::scan::{Done, Scanned, Task, scan};
use crate::{ReadOptions, Unread};
use libraries::Root;

pub(crate) use libraries::copies_in;
pub use machine::Machine;

/// What would go wrong with an environment on a machine.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    /// The worst for any of the GPUs.
    pub answer: Answer,
    /// The one that a program would meet first comes first.
    pub problems: Vec<Diagnosis>,
    /// Why the first start is slow, or why it is uncertain whether the environment runs.
    pub cautions: Vec<Diagnosis>,
    /// What is unusual, but not known to do harm.
    pub notes: Vec<String>,
    /// The libraries that `cuship prune --usage` replaced with stubs.
    pub stubs: Vec<String>,
    /// How many libraries and programs were examined.
    pub linked_files: usize,
    /// How many binaries of any kind were read.
    pub binaries: usize,
    /// What looks like a binary, but could not be examined.
    pub unread: Vec<Unread>,
    /// The files that could not be read.
    pub errors: Vec<Error>,
}

struct Reader<'r> {
    depth: Depth,
    options: &'r ReadOptions,
}

impl Task for Reader<'_> {
    type Report = File;

    fn run(&self, member: &Member, binary: &Binary, _: &Path) -> Result<Done<File>, Fault> {
        Ok((File::read(member, binary, &self.depth, self.options)?, None))
    }

    /// A package that lies in an environment is not installed there.
    fn opens_nested(&self) -> bool {
        false
    }
}

/// Predicts which of the files under these paths would fail to load or to launch kernels on the
/// machine. It runs none of them. A container image brings its own libraries and loader settings.
pub fn examine(
    paths: &[PathBuf],
    machine: &Machine,
    options: &ReadOptions,
) -> Result<Report, Error> {
    let reader = Reader {
        depth: Depth::MissingOn(machine.gpus.clone()),
        options,
    };
    let (mut report, mut here) = (Report::default(), Environment::default());
    for path in paths {
        let container = Container::of(path);
        if container.is_package() && container != Container::Image {
            return Err(invalid("doctor examines installed files; for a package, use `cuship compat` and `cuship check`").at(path.display()));
        }
        let mut scanned = scan(path, None, options, &reader)?;
        report.errors.append(&mut scanned.errors);
        report.unread.extend_from_slice(&scanned.unread);
        if container != Container::Image {
            here.paths.push(path.clone());
            here.add(path.display().to_string(), scanned);
            continue;
        }
        for (name, scanned) in scanned.by_platform(path) {
            let (root, machine) = image::setting(&scanned.images[0], machine);
            let mut inside = Environment::default();
            inside.add(name, scanned);
            inside.examine(&root, &machine, &mut report);
        }
    }
    if !here.paths.is_empty() {
        here.examine(&Root::of_this_machine(), machine, &mut report);
    }
    if !report.problems.is_empty() {
        report.answer = Answer::Fails;
    }
    Ok(report)
}

/// Files that may be loaded together.
#[derive(Default)]
struct Environment {
    /// Those that the user named on this machine.
    paths: Vec<PathBuf>,
    inputs: Vec<Input>,
    linked: Vec<PathBuf>,
}

impl Environment {
    fn add(&mut self, name: String, scanned: Scanned<File>) {
        for (member, file) in &scanned.members {
            if file.as_ref().is_some_and(|file| file.format.is_linked()) {
                self.linked.push(
                    member
                        .path
                        .clone()
                        .unwrap_or_else(|| Path::new("/").join(&member.name)),
                );
            }
        }
        self.inputs.push(Input::of(name, scanned));
    }

    fn examine(&self, root: &Root, machine: &Machine, report: &mut Report) {
        let files = self.inputs.iter().flat_map(|input| &input.files);
        report.stubs.extend(
            files
                .clone()
                .filter(|file| file.is_stub)
                .map(|file| file.name.clone()),
        );
        // With a GPU, the assessment says it.
        report
            .notes
            .extend(stub_note(files.clone()).filter(|_| machine.gpus.is_empty()));
        report.binaries += files.filter(|file| !file.objects.is_empty()).count();
        report.linked_files += self.linked.len();
        let at_first_use = libraries::examine(root, &self.paths, &self.linked, machine, report);
        examine_gpus(&self.inputs, machine, report);
        report.problems.extend(at_first_use);
    }
}

/// Device code is loaded after the libraries, so its faults come after theirs.
fn examine_gpus(inputs: &[Input], machine: &Machine, report: &mut Report) {
    let assessment = Assessment::new(inputs, &machine.gpu_names, Input::place);
    for &gpu in &machine.gpus {
        let judgement = assessment.on(gpu, machine.driver);
        report.answer = report.answer.max(judgement.answer);
        let list = if judgement.answer == Answer::Fails {
            &mut report.problems
        } else {
            &mut report.cautions
        };
        list.extend(judgement.causes);
        report.problems.splice(0..0, judgement.machine_fault);
        report.notes.extend(judgement.notes);
    }
}
