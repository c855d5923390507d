//! Whether some inputs run on a GPU and a driver. compat, doctor, check and the judge of a plan all
//! ask here, and differ only in what they do with the answer.
//!
//! [`crate::coverage`] weighs each file. [`roles`] tells which of the files that fail would ever be
//! used, and [`diagnose`] puts the rest into words.

mod container;
mod device_file;
mod diagnose;
mod packages;
mod roles;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::BTreeSet;

use cuship_arch::{Driver, GpuSet, Kind, Sm, select};
use cuship_base::{file_name, first_few, human_bytes, plural};
use cuship_binary::Format;
use cuship_inventory::libraries::is_nvidias;
use cuship_inventory::{File, FileId, Input};
use cuship_package::Container;
use rayon::prelude::*;

use crate::coverage::{Answer, Support};
use crate::loader::LoadGraph;
use crate::optional::{Role, short_name};
use diagnose::Stage;

pub use device_file::{DeviceFile, Effects};
pub use diagnose::Diagnosis;
pub(crate) use diagnose::NO_KERNEL_IMAGE;
pub use packages::Packages;

const LARGE_PTX: u64 = 1 << 20;

pub struct Assessment<'a> {
    inputs: Vec<&'a Input>,
    pub files: Vec<DeviceFile<'a>>,
    /// The user's own names for the GPUs.
    names: &'a GpuSet,
    pub graph: LoadGraph,
    /// The linked files that nothing leads to.
    pub(crate) unreached: BTreeSet<FileId>,
}

/// How the inputs fare on one GPU.
pub struct Judgement {
    pub answer: Answer,
    /// In the order of [`Assessment::files`].
    pub files: Vec<(Support, Role)>,
    /// Why the machine cannot run any CUDA code.
    pub machine_fault: Option<Diagnosis>,
    /// Why the answer is what it is. What the user would meet first comes first.
    pub causes: Vec<Diagnosis>,
    /// What is unusual, but not known to do harm.
    pub notes: Vec<String>,
}

impl<'a> Assessment<'a> {
    pub fn new(
        inputs: impl IntoIterator<Item = &'a Input>,
        names: &'a GpuSet,
        label: impl Fn(&Input, &File) -> String,
    ) -> Self {
        Self::after(&Effects::default(), inputs, names, label)
    }

    /// Of the inputs as a plan would leave them.
    pub fn after(
        effects: &Effects,
        inputs: impl IntoIterator<Item = &'a Input>,
        names: &'a GpuSet,
        label: impl Fn(&Input, &File) -> String,
    ) -> Self {
        let inputs: Vec<&Input> = inputs.into_iter().collect();
        let graph = LoadGraph::new(&inputs, |input, location| {
            effects.removed.contains(&(input, location))
        });
        let unreached = crate::reach::unreached(&inputs, &graph);
        Self {
            files: device_file::list(&inputs, effects, &graph, &unreached, label),
            unreached,
            inputs,
            names,
            graph,
        }
    }

    /// The driver that an image brings, if it counts in place of the machine's.
    pub(crate) fn bundled_driver(&self, gpu: Sm, driver: Option<Driver>) -> Option<Driver> {
        let host = diagnose::Case {
            gpu,
            driver,
            names: self.names,
        };
        self.inputs
            .iter()
            .filter_map(|input| host.bundled_driver(input))
            .max()
    }

    /// Without a `driver`, one that is new enough is assumed.
    pub fn on(&self, gpu: Sm, driver: Option<Driver>) -> Judgement {
        let host = diagnose::Case {
            gpu,
            driver,
            names: self.names,
        };
        let bundled = self.bundled_driver(gpu, driver);
        let driver = bundled.or(driver);
        let supports: Vec<Support> = self
            .files
            .par_iter()
            .map(|file| file.coverage.on(gpu, driver))
            .collect();
        let roles = roles::assign(&self.files, &supports);
        let main = |answer| {
            let is_wanted =
                |&index: &usize| roles[index] == Role::Main && supports[index].answer == answer;
            (0..supports.len())
                .filter(is_wanted)
                .collect::<Vec<usize>>()
        };
        let mut slow = main(Answer::SlowFirstStart);
        slow.retain(|&index| {
            let DeviceFile { input, file, .. } = &self.files[index];
            // A small PTX file is a sample or is there to be compiled, and NVIDIA's LTO-IR is for linking into others' kernels.
            let is_material = (file.format == Format::Ptx && file.size < LARGE_PTX)
                || (supports[index].weights.ptx == 0
                    && supports[index].weights.lto_ir > 0
                    && is_nvidias(file_name(&file.name)));
            !is_material || input.container == Container::File
        });
        let (answer, mut culprits) = [Answer::Fails, Answer::Uncertain]
            .into_iter()
            .map(|answer| (answer, main(answer)))
            .find(|(_, files)| !files.is_empty())
            .unwrap_or_else(|| {
                if is_noticeably_slow(&slow, &supports) {
                    (Answer::SlowFirstStart, slow)
                } else {
                    (Answer::Runs, Vec::new())
                }
            });

        let case = diagnose::Case {
            gpu,
            driver,
            names: self.names,
        };
        // A file that has code for the GPU, and fails only since the driver does not know that GPU, is not to blame.
        let is_unknown = driver
            .zip(Driver::for_gpu(gpu))
            .is_some_and(|(has, needs)| has < needs)
            && host.machine_fault().is_some();
        culprits.retain(|&index| {
            !is_unknown
                || supports[index].missing > 0
                || case.stage(&supports[index]) != Stage::Choose
        });
        let mut judgement = Judgement {
            answer,
            machine_fault: host.machine_fault().or_else(|| {
                self.inputs
                    .iter()
                    .find_map(|input| host.container_fault(input))
            }),
            causes: self.causes(culprits, &supports, &case),
            notes: self.notes(&supports, &roles, &case),
            files: supports.into_iter().zip(roles).collect(),
        };
        judgement.notes.extend(bundled.map(|driver| {
            format!("cuda-compat brings driver {driver}, which counts in place of the machine's")
        }));
        let stubs = || {
            self.inputs
                .iter()
                .flat_map(|input| &input.files)
                .filter(|file| file.is_stub)
        };
        if self.files.is_empty()
            && stubs().next().is_some()
            && stubs().all(|file| file.ticket.is_none())
        {
            judgement.answer = Answer::Fails;
            judgement.causes.push(Diagnosis {
                cause:
                    "no CUDA code is left, since `cuship prune --usage` replaced it all with stubs"
                        .into(),
                symptom: "cuship: ... is a stub".into(),
                fix: "reinstall the original, and prune it with a recording that uses it".into(),
            });
        } else if self.files.is_empty()
            && let Some(note) = self
                .inputs
                .iter()
                .flat_map(|input| &input.pruned)
                .find(|note| !note.stubs.is_empty() && !note.kept(gpu))
        {
            judgement.answer = Answer::Fails;
            judgement.causes.push(Diagnosis {
                cause: format!("the libraries that its stubs restore were pruned for {note}"),
                symptom: diagnose::NO_KERNEL_IMAGE.into(),
                fix: "reinstall the original, and prune it again with this GPU in the list".into(),
            });
        } else {
            self.add_amd_code(&mut judgement, &case);
        }
        if judgement.machine_fault.is_some() {
            judgement.answer = Answer::Fails;
        }
        judgement
    }

    /// How one of [`Self::files`] fares, and what it lacks, even if that does no harm to most programs.
    pub(crate) fn explain(
        &self,
        index: usize,
        gpu: Sm,
        driver: Option<Driver>,
    ) -> (Answer, Role, Option<Diagnosis>) {
        let (support, role) = self.on(gpu, driver).files.swap_remove(index);
        let (device, case) = (
            &self.files[index],
            diagnose::Case {
                gpu,
                driver,
                names: self.names,
            },
        );
        let (answer, lacks_something) = (support.answer, support.missing + support.blocked > 0);
        let failing = Support {
            answer: Answer::Fails,
            ..support
        };
        (
            answer,
            role,
            lacks_something
                .then(|| case.diagnose(device, &failing, ptx_at_stake(device.file, gpu))),
        )
    }

    /// One diagnosis for each package and kind of trouble.
    fn causes(
        &self,
        mut culprits: Vec<usize>,
        supports: &[Support],
        case: &diagnose::Case,
    ) -> Vec<Diagnosis> {
        /// A file of less than this share of a library's size is not what the user came for.
        const ONE_IN: u64 = 10;
        let mut all: Vec<&DeviceFile> = culprits.iter().map(|&index| &self.files[index]).collect();
        if all.iter().any(|device| device.is_imported) {
            all.retain(|device| device.is_imported);
        }
        all.retain(|device| !device.loads.is_empty());
        let stage = |index: usize| case.stage(&supports[index]);
        culprits.sort_by_cached_key(|&index| {
            let DeviceFile {
                id,
                file,
                is_imported,
                ..
            } = &self.files[index];
            let is_brought_along = all
                .iter()
                .any(|user| user.loads.contains(id) && user.file.size * ONE_IN >= file.size);
            (
                stage(index),
                !is_imported,
                is_brought_along,
                Reverse(file.size),
            )
        });
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut places: BTreeMap<(Stage, &str), usize> = BTreeMap::new();
        for index in culprits {
            // One update of the driver mends every package.
            let package = if stage(index) == Stage::Start {
                ""
            } else {
                &self.files[index].package
            };
            let place = *places
                .entry((stage(index), package))
                .or_insert(groups.len());
            if place == groups.len() {
                groups.push(Vec::new());
            }
            groups[place].push(index);
        }
        let diagnose = |group: Vec<usize>| {
            let ptx_bytes = group
                .iter()
                .map(|&index| ptx_at_stake(self.files[index].file, case.gpu))
                .sum();
            let mut diagnosis =
                case.diagnose(&self.files[group[0]], &supports[group[0]], ptx_bytes);
            if group.len() > 1 {
                diagnosis.cause += &format!(
                    "; the same goes for {}",
                    plural(group.len() - 1, "more file")
                );
            }
            diagnosis
        };
        groups.into_iter().map(diagnose).collect()
    }

    fn notes(&self, supports: &[Support], roles: &[Role], case: &diagnose::Case) -> Vec<String> {
        let mut notes = Vec::new();
        for (role, why) in [
            (Role::Optional, "are for other GPUs, and optional"),
            (Role::Alternative, "have an alternative that runs"),
            (Role::Unreached, "nothing in the environment loads them"),
        ] {
            let is_excused =
                |&index: &usize| roles[index] == role && supports[index].answer == Answer::Fails;
            let names: Vec<&str> = (0..roles.len())
                .filter(is_excused)
                .map(|index| short_name(&self.files[index].label))
                .collect();
            if !names.is_empty() {
                notes.push(format!(
                    "these do not run on {}, but {why}: {}",
                    case.gpu_name(),
                    first_few(names, 3)
                ));
            }
        }
        notes
    }

    /// AMD's code is a failure only where there is nothing else.
    fn add_amd_code(&self, judgement: &mut Judgement, case: &diagnose::Case) {
        let files = self.inputs.iter().flat_map(|input| &input.files);
        let Some(largest) = files
            .clone()
            .filter(|file| file.amd_bytes > 0)
            .max_by_key(|file| file.amd_bytes)
        else {
            return;
        };
        let bytes = human_bytes(files.map(|file| file.amd_bytes).sum());
        let what = format!(
            "{bytes} of device code for AMD's GPUs, as in {}",
            short_name(&largest.name)
        );
        if self.files.is_empty() {
            judgement.answer = Answer::Fails;
            judgement.causes.push(case.amd_only(&what));
        } else {
            judgement.notes.push(format!("there is also {what}"));
        }
    }
}

/// A few kernels compile in no time, unless they are much of what there is.
fn is_noticeably_slow(slow: &[usize], supports: &[Support]) -> bool {
    const MANY_KERNELS: u64 = 200;
    const ONE_IN: u64 = 20;
    let compiled: u64 = slow
        .iter()
        .map(|&index| supports[index].weights.ptx + supports[index].weights.lto_ir)
        .sum();
    let all: u64 = supports.iter().map(|support| support.weights.total()).sum();
    let is_relinked = slow
        .iter()
        .any(|&index| supports[index].weights.relinked_bytes > 0);
    is_relinked || (compiled > 0 && (compiled >= MANY_KERNELS || compiled * ONE_IN >= all))
}

/// The unpacked bytes of PTX that `cuship precompile` could compile for a GPU.
fn ptx_at_stake(file: &File, gpu: Sm) -> u64 {
    let fatbins = file.loaded_fatbins().filter(|placed| {
        placed.section.is_editable(file.format)
            && !placed.is_relocatable()
            && !placed.fatbin.is_bare
    });
    let sizes = fatbins.filter_map(|placed| {
        let image = &placed.fatbin.images[select::chosen(&placed.fatbin.selectable(), gpu)?];
        (image.code.kind == Kind::Ptx).then_some(image.unpacked)
    });
    sizes.sum()
}
