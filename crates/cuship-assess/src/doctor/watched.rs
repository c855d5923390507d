//! Explains what a command was seen to do.

use std::path::{Path, PathBuf};

use cuship_base::first_few;
use cuship_inventory::libraries::stem;
use cuship_inventory::symbol::demangle;
use cuship_record::{CudaError, FailedSearch, Watch};

use super::Report;
use super::faults::is_drivers;
use super::packages::{Installer, cuda_major, install_advice};
use super::scene::{Scene, is_for_cuda};
use crate::coverage::Answer;
use crate::loader::object::file_name;
use crate::optional::Role;
use crate::{Assessment, Diagnosis};

/// The driver's errors that mean a broken environment, each with its text and the usual way out.
const ERRORS: [(i32, &str, &str); 14] = [
    (2, "out of memory", "free the GPU's memory, or ask for less"),
    (
        34,
        "CUDA driver is a stub library",
        "take the `stubs` directory off LD_LIBRARY_PATH",
    ),
    (
        46,
        "CUDA-capable device(s) is/are busy or unavailable",
        "end the process that has the GPU to itself",
    ),
    (
        100,
        "no CUDA-capable device is detected",
        "check CUDA_VISIBLE_DEVICES, and that a container was started with a GPU",
    ),
    (
        200,
        "device kernel image is invalid",
        "update the driver, or use a build for an older CUDA",
    ),
    (
        209,
        crate::assessment::NO_KERNEL_IMAGE,
        "use a build for this GPU",
    ),
    (
        218,
        "a PTX JIT compilation failed",
        "use a build with cubins for this GPU",
    ),
    (
        221,
        "PTX JIT compiler library not found",
        "install the whole driver, with libnvidia-ptxjitcompiler",
    ),
    (
        222,
        "the provided PTX was compiled with an unsupported toolchain",
        "update the driver, or use a compiler that is no newer than it",
    ),
    (
        223,
        "PTX JIT compilation was disabled",
        "unset CUDA_DISABLE_PTX_JIT, or run `cuship precompile`",
    ),
    (
        700,
        "an illegal memory access was encountered",
        "run the command under compute-sanitizer, since this is a fault in a kernel",
    ),
    (
        802,
        "system not yet initialized",
        "start nvidia-fabricmanager, in the driver's own version",
    ),
    (
        803,
        "system has unsupported display driver / cuda driver combination",
        "remove the other libcuda, such as cuda-compat's, or reboot after a driver update",
    ),
    (
        804,
        "forward compatibility was attempted on non supported HW",
        "remove cuda-compat, which does not serve this GPU",
    ),
];

/// The files that the loader itself complained of.
pub(super) fn culprits(watch: &Watch) -> Vec<PathBuf> {
    let in_message = |message: &str| {
        let named = message
            .rsplit_once("(required by ")
            .map_or(message.split(": ").next(), |(_, user)| {
                user.strip_suffix(')')
            })?;
        let mut loaded = watch.loaded.iter().map(|copy| &copy.path);
        Path::new(named).canonicalize().ok().or_else(|| {
            loaded
                .find(|path| file_name(path).starts_with(named))
                .cloned()
        })
    };
    let last = watch.loader_errors.iter().filter(|error| error.was_last);
    last.filter_map(|error| in_message(&error.message))
        .chain(watch.unstarted.clone())
        .collect()
}

/// `predicted` are the problems that the files show by themselves. They count only if the run bears them out.
pub(super) fn explain(
    watch: &Watch,
    scene: &Scene,
    assessment: &Assessment,
    predicted: Report,
    report: &mut Report,
) {
    let went_wrong = !watch.succeeded || !watch.used_gpu;
    let mut passed_over = Vec::new();
    for search in &watch.failed_searches {
        let is_loaded = watch
            .loaded
            .iter()
            .any(|copy| stem(file_name(&copy.path)) == stem(cuship_base::file_name(&search.name)));
        let matters = (search.was_last && !watch.succeeded)
            || (went_wrong && is_for_cuda(cuship_base::file_name(&search.name)) && !is_loaded);
        if matters {
            report.problems.push(describe_search(search, scene));
        } else if !is_loaded {
            passed_over.push(search.name.clone());
        }
    }
    report.problems.dedup_by(|one, other| one.fix == other.fix);
    for error in watch
        .loader_errors
        .iter()
        .filter(|error| !error.message.contains("cannot open shared object"))
    {
        if watch.succeeded || !error.was_last {
            passed_over.push(error.message.clone());
            continue;
        }
        let mut explained = predicted
            .problems
            .iter()
            .filter(|problem| shares_symptom(problem, &error.message));
        report.problems.push(explained.next().map_or_else(
            || Diagnosis {
                cause: format!("a library failed to load: {}", error.message),
                symptom: error.message.clone(),
                fix: "reinstall the package that it belongs to".into(),
            },
            |problem| Diagnosis {
                symptom: error.message.clone(),
                ..problem.clone()
            },
        ));
    }
    report.problems.extend(
        watch
            .cuda_errors
            .iter()
            .find_map(|error| describe_cuda_error(error, watch, scene, assessment)),
    );
    if report.problems.is_empty() && went_wrong {
        // The CUDA runtime and the loader also give up by themselves, with no call that could be watched.
        let is_about_loaded = |problem: &Diagnosis| {
            watch
                .loaded
                .iter()
                .any(|copy| problem.cause.contains(file_name(&copy.path)))
        };
        report
            .problems
            .extend(predicted.problems.into_iter().filter(is_about_loaded));
    }
    if report.problems.is_empty() && !watch.succeeded {
        report.problems.push(Diagnosis {
            cause: "the command failed, but no load and no call to CUDA's driver explains why".into(),
            symptom: watch.ending.clone(),
            fix: "read the command's own message; `cuship doctor` without a command looks at all that is installed".into(),
        });
    }
    report
        .notes
        .extend((!watch.used_gpu).then(|| "the command did not use a GPU".to_owned()));
    report.notes.extend((!passed_over.is_empty()).then(|| {
        format!(
            "the command went on after these loads failed: {}",
            first_few(passed_over, 4)
        )
    }));
    let outside = watch.loaded.iter().filter(|copy| {
        copy.is_from_library_path
            && is_for_cuda(file_name(&copy.path))
            && !is_drivers(file_name(&copy.path))
    });
    let outside: Vec<_> = outside.map(|copy| copy.path.display()).collect();
    report.notes.extend((!outside.is_empty()).then(|| {
        format!(
            "these copies won through LD_LIBRARY_PATH: {}",
            first_few(outside, 3)
        )
    }));
    report.unexamined.extend(watch.gaps.clone());
    report.answer = if report.problems.is_empty() {
        Answer::Runs
    } else {
        Answer::Fails
    };
}

/// The loader names the first symbol that it misses, which need not be the one that was predicted.
fn shares_symptom(problem: &Diagnosis, message: &str) -> bool {
    [
        "undefined symbol",
        "version `",
        "executable stack",
        "file too short",
        "invalid ELF header",
    ]
    .iter()
    .any(|kind| problem.symptom.contains(kind) && message.contains(kind))
}

fn describe_search(search: &FailedSearch, scene: &Scene) -> Diagnosis {
    let FailedSearch {
        name,
        user,
        directories,
        ..
    } = search;
    let mut installed = scene.loader.installed.iter();
    let copy = installed
        .find(|found| found.object.name() == name || file_name(&found.path) == name)
        .and_then(|found| found.path.parent());
    let installer = Installer::of(&scene.owners, scene.owners.is_in_conda_prefix(user));
    let fix = match (
        copy,
        install_advice([name.as_str()], cuda_major([name.as_str()]), installer),
    ) {
        (Some(directory), _) => format!("add {} to LD_LIBRARY_PATH", directory.display()),
        _ if is_drivers(name) => {
            "install NVIDIA's driver, or start the container with a GPU".into()
        }
        (None, Some(advice)) => {
            format!("put it on LD_LIBRARY_PATH; to get it, {advice}")
        }
        (None, None) => format!("install the package that provides {name}"),
    };
    let places = if directories.is_empty() {
        "does not exist".into()
    } else {
        format!("was sought in {}", first_few(directories, 12))
    };
    Diagnosis {
        cause: format!("{} failed to load {name}, which {places}", user.display()),
        symptom: format!("{name}: cannot open shared object file"),
        fix,
    }
}

/// `None` for an error that healthy programs meet too, as when they load the code for every GPU.
fn describe_cuda_error(
    error: &CudaError,
    watch: &Watch,
    scene: &Scene,
    assessment: &Assessment,
) -> Option<Diagnosis> {
    const ABOUT_AN_IMAGE: std::ops::Range<i32> = 200..300;
    const OUT_OF_MEMORY: i32 = 2;
    /// The driver could not compile PTX at all, whatever the file holds.
    const NO_JIT: [i32; 2] = [221, 223];
    let &(code, text, usual_fix) = ERRORS.iter().find(|(code, ..)| *code == error.code)?;
    let is_culprit = |device: &crate::DeviceFile| {
        device
            .input
            .on_disk(device.file)
            .and_then(|path| path.canonicalize().ok())
            == error.file
    };
    let culprit = assessment
        .files
        .iter()
        .position(|device| error.file.is_some() && is_culprit(device));
    let gpu = scene
        .machine
        .gpus
        .first()
        .filter(|_| ABOUT_AN_IMAGE.contains(&code));
    let judged = culprit.zip(gpu).map(|(index, &gpu)| {
        assessment.explain(index, gpu, scene.machine.drivers.first().copied())
    });
    let is_fatal = judged
        .as_ref()
        .is_some_and(|(answer, role, _)| *answer == Answer::Fails && *role == Role::Main);
    let may_be_harmless = ABOUT_AN_IMAGE.contains(&code) || code == OUT_OF_MEMORY;
    if may_be_harmless && !is_fatal && (watch.succeeded || !error.was_last) {
        return None;
    }
    let kernel = error.kernel.as_ref().map_or(String::new(), |kernel| {
        format!(" for the kernel {}", demangle(kernel))
    });
    let file = error
        .file
        .as_ref()
        .map_or(String::new(), |file| format!(" in {}", file.display()));
    let mut cause = format!("{} failed{kernel}{file}, with error {code}", error.function);
    let mut fix = usual_fix.to_owned();
    if let Some((_, _, Some(why))) = judged.filter(|_| !NO_JIT.contains(&code)) {
        cause += &format!(": {}", why.cause);
        fix = why.fix;
    } else if !ABOUT_AN_IMAGE.contains(&code)
        && let Some(driver) = watch
            .loaded
            .iter()
            .find(|copy| stem(file_name(&copy.path)) == "libcuda")
    {
        cause += &format!(", using {}", driver.path.display());
    }
    Some(Diagnosis {
        cause,
        symptom: text.into(),
        fix,
    })
}
