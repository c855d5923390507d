//! Finding out why an environment's CUDA code does not work, without running any of it.

mod entries;
mod faults;
mod findings;
mod owners;
mod packages;
mod report;
mod wording;

use crate::stubs::Stubs;
use std::path::{Path, PathBuf};

use cuship_base::{Error, invalid};
use cuship_inventory::{Depth, Input, Opened, Purpose, ReadOptions, Source, container_of, read};
use cuship_package::Container;

use crate::assessment::Assessment;
use crate::coverage::Answer;
use crate::loader::Machine;
use crate::loader::root::Root;
pub use report::Report;

/// Predicts which of the files under these paths would fail to load or to launch kernels on the
/// machine. It runs none of them. A container image brings its own libraries and loader settings.
pub fn examine(
    paths: &[PathBuf],
    machine: &Machine,
    options: &ReadOptions,
) -> Result<Report, Error> {
    let (mut report, mut here, mut images) = (Report::default(), Vec::new(), Vec::new());
    for path in paths {
        if !matches!(
            container_of(path),
            Container::File | Container::Directory | Container::Image
        ) {
            let advice = "doctor examines installed files; for a package, use `cuship compat` and `cuship check`";
            return Err(invalid(advice).at(path.display()));
        }
        let source = Source::open(path, Purpose::Installed, options)?;
        let inputs = read(
            &source,
            &Depth::MissingOn(machine.gpus.clone()),
            options,
            |_| Ok(()),
        )?;
        let inputs = inputs.into_iter().map(|(input, _)| input);
        let Opened::Image(image) = &source.opened else {
            here.extend(inputs);
            continue;
        };
        for (input, platform) in inputs.zip(&image.platforms) {
            let mut inside = Machine {
                system_cache: Machine::inside(&input).system_cache,
                ..machine.clone()
            };
            inside.set_loader_variables(&input.library_path, platform.variable("LD_PRELOAD"));
            examine_together(
                std::slice::from_ref(&input),
                &[],
                &Root::of_image(platform),
                &inside,
                &mut report,
            );
            images.push(input);
        }
    }
    if !here.is_empty() {
        examine_together(&here, paths, &Root::of_this_machine(), machine, &mut report);
    }
    here.append(&mut images);
    report.stubs = Stubs::check(&here, &options.images.trust);
    report.problems.extend_from_slice(&report.stubs.problems);
    if !report.problems.is_empty() {
        report.answer = Answer::Fails;
    }
    Ok(report)
}

/// For files that may be loaded together. `named` are the paths that the user gave.
fn examine_together(
    inputs: &[Input],
    named: &[PathBuf],
    root: &Root,
    machine: &Machine,
    report: &mut Report,
) {
    let mut linked = Vec::new();
    for input in inputs {
        report.errors.extend(input.errors());
        report.unread.extend_from_slice(&input.unread);
        for file in input.files.iter().filter(|file| !file.objects.is_empty()) {
            report.binaries += 1;

            let path = || {
                input
                    .on_disk(file)
                    .unwrap_or_else(|| Path::new("/").join(&input.entry(file.location).path))
            };
            linked.extend(file.format.is_linked().then(path));
        }
    }
    report.linked_files += linked.len();

    let at_first_use = entries::examine(root, named, &linked, machine, report);
    examine_gpus(inputs, machine, report);
    report.problems.extend(at_first_use);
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
