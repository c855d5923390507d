//! Where files will run, and if not, why.

use crate::stubs::Stubs;
use std::collections::BTreeSet;

use cuship_arch::select::{self, FUTURE_GPU};
use cuship_arch::{Driver, Gpu, GpuSet, Kind, Sm};
use cuship_inventory::gpus::known_gpus;
use cuship_inventory::{File, Inventory, Note, symbol};
use serde::Serialize;

use crate::assessment::{Assessment, DeviceFile, Diagnosis};
use crate::coverage::{Answer, Support, Verdict};
use crate::optional::{Role, short_name};

/// Files against GPUs.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// The GPUs that were judged, oldest first.
    pub gpus: Vec<Sm>,
    /// The oldest driver that they were judged with. Without one, any that is new enough is assumed.
    pub driver: Option<Driver>,
    /// The worst answer for a GPU that was named. With none named, the best for any GPU.
    pub answer: Answer,
    /// The first cause of that answer, unless it is [`Answer::Runs`].
    pub diagnosis: Option<Diagnosis>,
    /// Its other causes, one for each package and kind of trouble.
    pub other_causes: Vec<Diagnosis>,
    /// What is unusual, but not known to do harm.
    pub notes: Vec<String>,
    /// The files with CUDA code.
    pub files: Vec<FileReport>,
    /// The records of earlier prunes.
    pub pruned: Vec<Note>,
    #[serde(flatten)]
    pub stubs: Stubs,
    /// The answer for all the files, on each GPU with each driver.
    pub machines: Vec<MachineReport>,
}

/// All the files on one GPU with one driver.
#[derive(Debug, Clone, Serialize)]
pub struct MachineReport {
    pub gpu: Sm,
    pub driver: Option<Driver>,
    pub answer: Answer,
    /// The first cause of that answer, unless it is [`Answer::Runs`].
    pub diagnosis: Option<Diagnosis>,
}

/// One file against every GPU.
#[derive(Debug, Clone, Serialize)]
pub struct FileReport {
    /// The shortest name that tells it from the other files.
    pub path: String,
    /// The Python package that it is in, or else its input.
    pub package: String,
    /// In the order of [`Report::gpus`].
    pub gpus: Vec<Cell>,
}

/// One file on one GPU.
#[derive(Debug, Clone, Serialize)]
pub struct Cell {
    /// What the GPU gets from the file.
    #[serde(flatten)]
    pub support: Support,
    /// Whether that matters to the answer for all the files.
    pub role: Role,
    /// The kernels of the fatbins that have nothing for the GPU, as far as they were unpacked.
    pub missing_kernels: Vec<String>,
}

impl Report {
    /// Without `gpus`, shows today's GPUs and whichever others the files were built for.
    pub fn new(inventory: &Inventory, gpus: Option<&GpuSet>, drivers: &[Driver]) -> Self {
        let driver = drivers.first().copied();
        let names = gpus.cloned().unwrap_or_default();
        let assessment = Assessment::new(&inventory.inputs, &names, |input, file| {
            inventory.label(input, file)
        });
        let columns = columns(&assessment.files, gpus);
        let cases = std::iter::once(driver).chain(drivers.iter().skip(1).copied().map(Some));
        let cases: Vec<_> = cases
            .flat_map(|driver| columns.iter().map(move |&gpu| (gpu, driver)))
            .collect();
        let judgements: Vec<_> = cases
            .iter()
            .map(|&(gpu, driver)| assessment.on(gpu, driver))
            .collect();
        let machine = |(&(gpu, driver), judgement): (_, &crate::Judgement)| MachineReport {
            gpu,
            driver,
            answer: judgement.answer,
            diagnosis: judgement
                .machine_fault
                .as_ref()
                .or(judgement.causes.first())
                .cloned(),
        };
        let machines = cases.iter().zip(&judgements).map(machine).collect();

        let file_report = |(index, device): (usize, &DeviceFile)| {
            let cell = |(support, role): &(Support, Role)| Cell {
                missing_kernels: if support.missing > 0 {
                    missing_kernels(device.file, support.gpu)
                } else {
                    Vec::new()
                },
                support: support.clone(),
                role: *role,
            };
            FileReport {
                path: device.label.clone(),
                package: device.package.clone(),
                gpus: judgements[..columns.len()]
                    .iter()
                    .map(|judgement| cell(&judgement.files[index]))
                    .collect(),
            }
        };
        let files = assessment
            .files
            .iter()
            .enumerate()
            .map(file_report)
            .collect();

        // Of equals, the first is taken.
        let decisive = match gpus {
            Some(_) => judgements
                .into_iter()
                .rev()
                .max_by_key(|judgement| judgement.answer),
            None => judgements
                .into_iter()
                .min_by_key(|judgement| judgement.answer),
        };
        let answer = decisive
            .as_ref()
            .map_or(Answer::Runs, |judgement| judgement.answer);
        let (mut causes, mut notes) = (Vec::new(), Vec::new());
        if let Some(judgement) = decisive.filter(|_| gpus.is_some() || answer == Answer::Fails) {
            causes.extend(judgement.machine_fault.into_iter().chain(judgement.causes));
            notes = judgement.notes;
        }
        let mut causes = causes.into_iter();
        Self {
            gpus: columns,
            driver,
            answer,
            diagnosis: causes.next(),
            other_causes: causes.collect(),
            notes,
            files,
            pruned: inventory
                .inputs
                .iter()
                .flat_map(|input| input.pruned.clone())
                .collect(),
            stubs: Stubs::default(),
            machines,
        }
    }

    /// Adds what the inputs' stubs depend on.
    pub fn with_stubs(mut self, stubs: Stubs) -> Self {
        for problem in &stubs.problems {
            self.answer = Answer::Fails;
            match self.diagnosis {
                None => self.diagnosis = Some(problem.clone()),
                Some(_) => self.other_causes.push(problem.clone()),
            }
        }
        Self { stubs, ..self }
    }

    /// Whether each file that the program depends on has machine code for every GPU, or else each file for some GPU.
    pub fn is_native(&self, on_every_gpu: bool) -> bool {
        let is_native = |cell: &Cell| cell.support.verdict == Verdict::Native;
        self.files.iter().all(|file| {
            let mut cells = file.gpus.iter();
            if on_every_gpu {
                cells.all(|cell| cell.role != Role::Main || is_native(cell))
            } else {
                cells.any(is_native)
            }
        })
    }
}

impl FileReport {
    /// Its path without all that leads up to a Python environment's packages.
    pub fn short_path(&self) -> &str {
        short_name(&self.path)
    }
}

/// The GPUs to judge.
fn columns(files: &[DeviceFile], gpus: Option<&GpuSet>) -> Vec<Sm> {
    const OLDEST_CURRENT: Sm = Sm(70);
    let mut columns: BTreeSet<Sm> = gpus.iter().flat_map(|gpus| gpus.named.clone()).collect();
    if gpus.is_some_and(|gpus| !gpus.all) {
        return columns.into_iter().collect();
    }
    let is_current = |sm: Sm| {
        sm >= OLDEST_CURRENT
            && Gpu::find(sm).is_some_and(|gpu| !gpu.tegra && !gpu.products.is_empty())
    };
    for DeviceFile { file, coverage, .. } in files {
        let cubins = coverage
            .codes()
            .into_iter()
            .filter(|code| code.kind == Kind::Cubin);
        let built: BTreeSet<Sm> = cubins.map(|code| code.target.sm).collect();
        for sm in known_gpus(file.cpu) {
            let is_expected = if gpus.is_some() {
                coverage.is_contemporary(sm)
            } else {
                is_current(sm)
            };
            if is_expected || built.contains(&sm) || sm == FUTURE_GPU {
                columns.insert(sm);
            }
        }
        columns.extend(built.into_iter().filter(|&sm| Gpu::find(sm).is_none()));
    }
    columns.into_iter().collect()
}

fn missing_kernels(file: &File, gpu: Sm) -> Vec<String> {
    let (mut missing, mut present) = (BTreeSet::new(), BTreeSet::new());
    for placed in file.loaded_fatbins() {
        let images = &placed.fatbin.images;
        let names = images
            .iter()
            .flat_map(|image| image.kernels())
            .map(|kernel| file.name_of(kernel));
        if images.iter().any(|image| select::usable(image.code, gpu)) {
            present.extend(names);
        } else {
            missing.extend(names);
        }
    }
    missing
        .difference(&present)
        .map(|name| symbol::demangle(name))
        .collect()
}

/// The worst answer of these files. A few fatbins of PTX among many others slow nothing down.
pub fn answer_of_package(cells: &[&Cell]) -> Option<Answer> {
    const ONE_IN: usize = 20;
    let worst = cells.iter().map(|cell| cell.support.answer).max()?;
    let (mut slow, mut all) = (0, 0);
    for cell in cells {
        all += cell.support.fatbins();
        if cell.support.answer == Answer::SlowFirstStart {
            slow += cell.support.fatbins();
        }
    }
    let is_negligible = worst == Answer::SlowFirstStart && slow * ONE_IN < all;
    Some(if is_negligible { Answer::Runs } else { worst })
}
