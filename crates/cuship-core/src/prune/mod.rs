//! Dropping and recompressing images, and dropping what else a workload does not need.
//!
//! A [`Policy`] turns the inventory of each file into a plan. The file is written anew from that plan,
//! read back, and checked against it by the `cuship-verify` crate. Only then does it get its name.
//! The [crate's documentation](crate) has an example.

mod additions;
mod compress;
mod file;
mod file_report;
mod host;
mod note;
mod plan;
mod policy;
mod report;
mod survey;
mod usage;

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cuship_base::{Error, Fault};
use cuship_binary::{Binary, Format, is_strippable};
use cuship_package::{Container, Member, Stamp};

use crate::ReadOptions;
use crate::inventory::File;
use crate::libraries::is_nvidias;
use crate::precompile::Queue;
use crate::scan::{Done, Task, scan};
use crate::size::{zstd_download_saving, zstd_saving};
use plan::Plan;
use report::{Fate, Outcome};
use survey::Survey;
use usage::Candidate;

pub use compress::Compression;
pub use file_report::{Decision, FileReport, Loss, Stayed};
pub use note::Note;
pub use policy::{Caution, Policy, Reason};
pub use report::{Leftovers, Report, Shrunk};

pub use usage::Usage;

/// Prunes a file, package or directory into `destination`, which may be `path` itself. Without a
/// destination, nothing is written.
///
/// A file of a package or directory that fails stays as it is, and is listed in [`Report::errors`].
pub fn prune(
    path: &Path,
    destination: Option<&Path>,
    policy: &Policy,
    options: &ReadOptions,
) -> Result<Report, Error> {
    policy.compression.validate()?;
    if let Some(usage) = policy
        .usage
        .as_ref()
        .filter(|_| policy.caution != Caution::Force)
    {
        usage.validate()?;
    }
    let container = Container::of(path);
    let queue = policy
        .precompile
        .as_ref()
        .map(Queue::new)
        .transpose()
        .map_err(|error| Fault::from(error).at("TMPDIR"))?;
    let pruner = |is_writing, only_surveys| Pruner {
        queue: queue.as_ref(),
        policy,
        options,
        container,
        is_writing,
        only_surveys,
        notes_above: if container.is_package() {
            Vec::new()
        } else {
            Note::above(path)
        },
        survey: Mutex::default(),
    };
    let refused = |refusal: Fault| refusal.at(path.display());
    let mut stubs = Default::default();
    // A directory is written file by file, so it has to be judged first.
    let is_judged_first = container == Container::Directory && policy.may_be_refused();
    if destination.is_some() && (is_judged_first || queue.is_some()) {
        let surveyor = pruner(false, true);
        let quietly = ReadOptions {
            progress: None,
            ..options.clone()
        };
        let scanned = scan(path, None, &quietly, &surveyor)?;
        surveyor.judge(&scanned.texts).map_err(refused)?;
        stubs = std::mem::take(&mut surveyor.survey().stubs);
        queue
            .iter()
            .try_for_each(|queue| queue.compile_all(options))?;
    }
    let pruner = pruner(destination.is_some(), false);
    pruner.survey().stubs = stubs;
    let scanned = scan(path, destination, options, &pruner)?;
    let unserved = pruner.judge(&scanned.texts).map_err(refused)?;
    Ok(Report::new(path, destination, scanned, unserved))
}

struct Pruner<'p> {
    /// If PTX is to be compiled.
    queue: Option<&'p Queue<'p>>,
    policy: &'p Policy,
    options: &'p ReadOptions,
    container: Container,
    is_writing: bool,
    /// Whether to stop at each file's plan.
    only_surveys: bool,
    /// What earlier prunes of the directories around the input have left.
    notes_above: Vec<Note>,
    survey: Mutex<Survey>,
}

impl Pruner<'_> {
    fn survey(&self) -> MutexGuard<'_, Survey> {
        self.survey.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `texts` holds the notes inside the input.
    fn judge(&self, texts: &[(String, Vec<u8>)]) -> Result<Vec<cuship_arch::Sm>, Fault> {
        let inside = texts
            .iter()
            .filter_map(|(name, text)| Note::read(name, text));
        let notes: Vec<Note> = inside.chain(self.notes_above.iter().cloned()).collect();
        self.survey().judge(self.policy, &notes)
    }

    /// Whether the input is one binary, which cannot be removed.
    fn is_lone(&self) -> bool {
        matches!(self.container, Container::File | Container::Compressed)
    }

    fn strips(&self, binary: &Binary) -> bool {
        self.policy.strip && binary.format.is_linked()
    }

    /// Notes a library in the survey, and says whether it is to become a stub.
    fn is_unused(&self, usage: &Usage, library: &Candidate, member: &Member) -> bool {
        let is_unused = !library.is_stub && !usage.needs(library);
        let mut survey = self.survey();
        survey
            .libraries
            .insert((library.name.clone(), library.id.clone()));
        survey.stubs.extend(is_unused.then(|| member.name.clone()));
        is_unused
    }

    fn prune_device_code(
        &self,
        member: &Member,
        binary: &Binary,
        scratch: &Path,
    ) -> Result<Done<Outcome>, Fault> {
        let mut outcome = Outcome::unchanged(binary);
        if binary.fatbins().next().is_none() {
            return Ok((outcome, None));
        }
        let file = File::of_fatbins(member, binary, self.options);
        let plan = Plan::new(&file, self.policy);
        let survey = Survey::of(&plan, self.policy);
        self.survey().merge(survey);
        if self.only_surveys {
            self.queue
                .iter()
                .try_for_each(|queue| self.gather(queue, &plan, binary))?;
            return Ok((outcome, None));
        }
        if self.container == Container::File {
            self.judge(&[])?;
        }
        let is_useless =
            !self.is_lone() && !self.policy.keeps_everything() && plan.is_useless_loose_file();
        if is_useless && self.policy.drop_files {
            outcome.fate = Fate::Removed;
            return Ok((outcome, None));
        }
        if !(is_useless || self.policy.compression.is_active()) {
            let editable = plan
                .fatbins
                .iter()
                .filter(|fatbin| fatbin.placed.section.is_editable(file.format));
            let kept = editable
                .flat_map(|fatbin| fatbin.wanted_steps())
                .filter(|step| step.reason.keeps());
            let images: Vec<_> = kept.map(|step| step.image).collect();
            outcome.leftovers.compressible = images.iter().copied().map(zstd_saving).sum();
            outcome.leftovers.of_download[2] =
                zstd_download_saving(&file, images.into_iter()).unwrap_or(0);
        }
        let (report, staged) = self.carry_out(plan, binary, scratch)?;
        outcome.size_after = report.size_after;
        outcome.leftovers.loose_files = if is_useless { report.size_after } else { 0 };
        outcome.device = Some(report);
        Ok((outcome, staged))
    }
}

impl Task for Pruner<'_> {
    type Report = Outcome;

    fn run(
        &self,
        member: &Member,
        binary: &Binary,
        scratch: &Path,
    ) -> Result<Done<Outcome>, Fault> {
        let file_name = cuship_base::file_name(&member.name);
        let linked = binary.objects.first().filter(|_| binary.format.is_linked());
        let elf = linked.and_then(|object| object.elf());
        if let (Some(usage), Some(elf)) = (&self.policy.usage, &elf)
            && let Some(library) = Candidate::of(file_name, binary, elf)
            && self.is_unused(usage, &library, member)
        {
            if self.container == Container::File {
                self.judge(&[])?;
            }
            return self.replace_with_stub((usage, &library, file_name), (binary, elf), scratch);
        }
        let (mut outcome, staged) = self.prune_device_code(member, binary, scratch)?;
        if binary.format == Format::SharedLibrary
            && is_nvidias(file_name)
            && self.policy.usage.is_none()
        {
            outcome.leftovers.nvidia_libraries = outcome.size_after;
        }
        if self.strips(binary) && !self.only_surveys {
            return self.strip(binary, (outcome, staged), scratch);
        }
        if let Some(elf) = &elf {
            let symbols = elf
                .sections
                .iter()
                .filter(|section| is_strippable(&elf.name(section)));
            outcome.leftovers.symbols = symbols.map(|section| elf.file_size(section)).sum();
        }
        let left = &mut outcome.leftovers;
        let share = |bytes: u64| {
            (member.download_size.unwrap_or(0) as f64 * bytes as f64 / member.size.max(1) as f64)
                as u64
        };
        // Symbols deflate to about a fifth.
        (left.of_download[0], left.of_download[1]) = (
            share(left.symbols).min(left.symbols / 5),
            share(left.loose_files),
        );
        Ok((outcome, staged))
    }

    fn removes(&self, name: &str, outcome: Option<&Outcome>) -> bool {
        outcome.is_some_and(|outcome| outcome.fate == Fate::Removed)
            || (!self.is_lone() && self.policy.remove.matches(name))
    }

    fn rewrites(&self) -> bool {
        true
    }

    fn may_write(&self, texts: &[(String, Vec<u8>)]) -> bool {
        self.judge(texts).is_ok()
    }

    fn note(&self, old: Option<&[u8]>, changed: bool) -> Option<Vec<u8>> {
        Note::update(old, self.policy, &self.survey().stubs, changed)
    }

    fn stamp(&self) -> Stamp {
        note::stamp(self.policy)
    }
}
