//! Finding out why an environment's CUDA code does not work, from its files or from a run of it.

mod abi;
mod compilers;
mod cpu_only;
mod entries;
mod faults;
mod findings;
mod installation;
mod metadata;
mod own_compiler;
mod owners;
mod packages;
mod python;
mod report;
mod runtimes;
mod scene;
mod watched;
mod windows;
mod wording;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cuship_base::{Error, invalid};
use cuship_binary::Format;
use cuship_inventory::{Depth, Input, Opened, Purpose, ReadOptions, Source, read};
use cuship_package::Container;
use cuship_record::Watch;

use crate::coverage::Answer;
use crate::loader::Machine;
use crate::loader::root::Root;
use crate::{Assessment, Stubs};
pub use report::Report;
use scene::Scene;
pub use windows::is_nvidias_dll;

fn read_inputs(
    source: &Source,
    machine: &Machine,
    options: &ReadOptions,
) -> Result<Vec<Input>, Error> {
    let inputs = read(
        source,
        &Depth::MissingOn(machine.gpus.clone()),
        options,
        |_| Ok(()),
    )?;
    Ok(inputs.into_iter().map(|(input, _)| input).collect())
}

/// Predicts which of the files under these paths would fail to load or to launch kernels on the
/// machine. It runs none of them. A container image brings its own libraries and loader settings.
pub fn examine(
    paths: &[PathBuf],
    machine: &Machine,
    options: &ReadOptions,
) -> Result<Report, Error> {
    let (mut report, mut here, mut apart) = (Report::default(), Vec::new(), Vec::new());
    for path in paths {
        let source = Source::open(path, Purpose::Installed, options)?;
        let inputs = read_inputs(&source, machine, options)?;
        match &source.opened {
            Opened::Image(image) => {
                for (input, platform) in inputs.iter().zip(&image.platforms) {
                    let mut inside = Machine {
                        system_cache: Machine::inside(input).system_cache,
                        ..machine.clone()
                    };
                    inside.set_variables(input.variables.clone());
                    let root = Root::of_volume(platform, &input.working_directory);
                    examine_together(
                        std::slice::from_ref(input),
                        &[],
                        &root,
                        &inside,
                        &mut report,
                    );
                }
                apart.extend(inputs);
            }
            Opened::Package(_, Some(package)) if source.container != Container::File => {
                // Linux's loader depends on the machine and on the other packages, and Windows's hardly does.
                if inputs[0].files.iter().any(|file| file.format.is_linked())
                    || !inputs[0]
                        .files
                        .iter()
                        .any(|file| file.format == Format::Windows)
                {
                    let advice = "doctor examines installed files; for a package for Linux, use `cuship compat` and `cuship check`";
                    return Err(invalid(advice).at(path.display()));
                }
                examine_together(
                    &inputs,
                    &[],
                    &Root::of_volume(package, Path::new("")),
                    machine,
                    &mut report,
                );
                apart.extend(inputs);
            }
            _ => here.extend(inputs),
        }
    }
    if !here.is_empty() {
        let files: Vec<PathBuf> = paths
            .iter()
            .filter(|path| path.is_file())
            .cloned()
            .collect();
        examine_together(
            &here,
            &files,
            &Root::of_this_machine(),
            machine,
            &mut report,
        );
    }
    here.append(&mut apart);
    report.stubs = Stubs::check(&here, &options.images.trust);
    report.problems.extend_from_slice(&report.stubs.problems);
    if !report.problems.is_empty() {
        report.answer = Answer::Fails;
    }
    Ok(report)
}

/// Explains a run. `paths` are searched for the libraries that it missed.
pub fn explain(
    watch: &Watch,
    paths: &[PathBuf],
    machine: &Machine,
    options: &ReadOptions,
) -> Result<Report, Error> {
    let culprits = watched::culprits(watch);
    let mut seen: BTreeSet<PathBuf> = watch
        .loaded
        .iter()
        .map(|copy| copy.path.clone())
        .chain(culprits.clone())
        .filter(|path| path.is_file())
        .collect();
    let loaded = seen.len();
    // The packages around a file that failed may hold what it lacks.
    let users = culprits
        .iter()
        .chain(watch.failed_searches.iter().map(|search| &search.user))
        .filter(|_| !(watch.succeeded && watch.used_gpu));
    let sites = users.filter_map(|path| Some(python::top_in_site(path)?.parent()?.to_owned()));
    let directories: BTreeSet<PathBuf> = sites
        .chain(paths.iter().filter_map(|path| path.canonicalize().ok()))
        .collect();
    seen.retain(|path| {
        !directories
            .iter()
            .any(|directory| path.starts_with(directory))
    });
    let mut inputs = Vec::new();
    for path in directories.iter().chain(&seen) {
        inputs.extend(read_inputs(
            &Source::open(path, Purpose::Installed, options)?,
            machine,
            options,
        )?);
    }
    // The command may have set its own search path.
    let mut machine = machine.clone();
    let by_variable = watch.loaded.iter().filter(|copy| copy.is_from_library_path);
    machine.library_path.splice(
        0..0,
        by_variable.filter_map(|copy| Some(copy.path.parent()?.to_owned())),
    );

    let root = Root::of_this_machine();
    let assessment = Assessment::new(&inputs, &machine.gpu_names, Input::place);
    let scene = Scene::new(&inputs, &BTreeSet::new(), &culprits, &root, &machine);
    let mut predicted = Report::default();
    predict(&scene, &assessment, &mut predicted);
    let mut report = Report {
        linked_files: loaded,
        binaries: loaded,
        packages: predicted.packages.clone(),
        ..Report::default()
    };
    let was_loaded = |path: PathBuf| watch.loaded.iter().any(|copy| copy.path == path);
    report.device_files = assessment
        .files
        .iter()
        .filter(|device| device.input.on_disk(device.file).is_some_and(was_loaded))
        .count();
    watched::explain(watch, &scene, &assessment, predicted, &mut report);
    Ok(report)
}

/// For files that may be loaded together. `named` are the files that the user gave.
fn examine_together(
    inputs: &[Input],
    named: &[PathBuf],
    root: &Root,
    machine: &Machine,
    report: &mut Report,
) {
    for input in inputs {
        report.errors.extend(input.errors());
        report.unread.extend_from_slice(&input.unread);
        report.binaries += input
            .files
            .iter()
            .filter(|file| !file.objects.is_empty())
            .count();
        report.linked_files += input
            .files
            .iter()
            .filter(|file| file.format.is_linked())
            .count();
    }
    let assessment = Assessment::new(inputs, &machine.gpu_names, Input::place);
    report.unreached_files += assessment.unreached.len();
    report.device_files += assessment.files.len();
    predict(
        &Scene::new(inputs, &assessment.unreached, named, root, machine),
        &assessment,
        report,
    );
}

/// Problems come in the order in which a program meets them: libraries, device code, and first uses.
fn predict(scene: &Scene, assessment: &Assessment, report: &mut Report) {
    let drivers = &scene.machine.drivers;
    let oldest = drivers.iter().min().copied();
    let targets: Vec<_> = scene
        .machine
        .gpus
        .iter()
        .map(|&gpu| (gpu, assessment.bundled_driver(gpu, oldest).or(oldest)))
        .collect();
    let mut at_first_use = entries::examine(scene, &targets, report);
    windows::examine(scene, report);
    let of_installation = installation::examine(scene, report);
    for &gpu in &scene.machine.gpus {
        for driver in drivers
            .iter()
            .copied()
            .map(Some)
            .chain(drivers.is_empty().then_some(None))
        {
            let judgement = assessment.on(gpu, driver);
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
    // One update of the driver mends every runtime.
    if report
        .problems
        .iter()
        .any(|problem| problem.symptom.starts_with(runtimes::OLD_DRIVER))
    {
        at_first_use.retain(|problem| problem.symptom != runtimes::OLD_DRIVER);
    }
    report
        .problems
        .extend(of_installation.into_iter().chain(at_first_use));
    report.cautions.extend(cpu_only::marked_in_code(scene));
    report.cautions.extend(own_compiler::examine(scene));
    for list in [&mut report.problems, &mut report.cautions] {
        let mut seen = BTreeSet::new();
        list.retain(|diagnosis| seen.insert(diagnosis.cause.clone()));
    }
    let mut seen = BTreeSet::new();
    report.notes.retain(|note| seen.insert(note.clone()));
}
