//! Where the time of a CUDA build goes.
//!
//! A few units are compiled again, with nvcc's timers on. Each of the others is taken to divide its
//! time as the replayed unit that is most like it does.

mod estimate;
mod phases;
mod unit;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use cuship_binary::Binary;
use cuship_disk::ScratchDirectory;
use serde::Serialize;

use crate::build_tree::{self, Entry};
use crate::{BuildLog, Error, ErrorKind};
use unit::Compilation;

pub use phases::{Seconds, Timing};

/// One source file that nvcc compiled.
#[derive(Debug, Clone, Serialize)]
pub struct Unit {
    /// With links resolved.
    pub object: PathBuf,
    /// The wall time that `.ninja_log` has for it.
    pub logged_seconds: Option<f64>,
    /// Whether `timing` was measured, and is not an estimate.
    pub is_replayed: bool,
    /// Why its replay failed.
    pub failure: Option<String>,
    /// Whether the build gives it `--threads`.
    pub has_threads: bool,
    /// Empty if no replay worked.
    #[serde(flatten)]
    pub timing: Timing,
    /// In proportion to its time: the logged seconds, those that the dates of its files give, or else
    /// the size of its object.
    #[serde(skip)]
    weight: f64,
    /// The images that its object holds.
    #[serde(skip)]
    targets: BTreeSet<String>,
    /// The size of those images.
    #[serde(skip)]
    device_bytes: usize,
}

/// The CUDA units of a build.
#[derive(Debug, Clone, Serialize)]
pub struct Build {
    /// Those that are built, the slowest first.
    pub units: Vec<Unit>,
    /// The objects that are missing, or whose source has changed or gone since.
    pub unbuilt: Vec<PathBuf>,
    /// The wall time that `.ninja_log` has for nvcc's device links, which are not replayed.
    pub device_link_seconds: f64,
}

/// Replays some of a build's CUDA units, and estimates the others.
///
/// No replay starts that is expected to end after `budget` seconds, but there is always one. The
/// default is a third of the units' own time. `announce` hears of each before it starts.
pub fn measure(
    directory: &Path,
    budget: Option<f64>,
    announce: &dyn Fn(&Path),
) -> Result<Build, Error> {
    let root = directory
        .canonicalize()
        .map_err(|error| ErrorKind::Io.at(directory, error))?;
    let commands = build_tree::commands(&root)?;
    let mut compilations: Vec<_> = commands.iter().filter_map(Compilation::find).collect();
    compilations.sort_by(|a, b| a.object.cmp(&b.object));
    compilations.dedup_by(|a, b| a.object == b.object);
    let (compilations, unbuilt): (Vec<_>, Vec<_>) =
        compilations.into_iter().partition(Compilation::is_built);
    if compilations.is_empty() {
        return Err(ErrorKind::InvalidInput.at(
            directory,
            "no object of nvcc's is up to date here; build it first",
        ));
    }
    // A compiler cache or a failed build leaves times that say nothing, so the log counts only if it is whole.
    let log = BuildLog::read(&root).filter(|log| {
        compilations
            .iter()
            .all(|unit| log.seconds_for(&unit.object).is_some())
    });
    // Dates stand in for a log, and they too count only if every unit has them.
    let dated: Option<Vec<f64>> = match log {
        Some(_) => None,
        None => compilations
            .iter()
            .map(Compilation::seconds_by_dates)
            .collect(),
    };
    let mut pairs: Vec<(Unit, Compilation)> = compilations
        .into_iter()
        .enumerate()
        .map(|(index, unit)| {
            let dated_seconds = dated.as_ref().map(|seconds| seconds[index]);
            (Unit::of(&unit, log.as_ref(), dated_seconds), unit)
        })
        .collect();
    pairs.sort_by(|a, b| b.0.weight.total_cmp(&a.0.weight));
    let (mut units, compilations): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();

    let started = Instant::now();
    let total: f64 = units.iter().map(|unit| unit.weight).sum();
    for index in order(&units) {
        if let Some(rate) = estimate::seconds_per_weight(&units) {
            let left = budget.unwrap_or(total * rate / 3.0) - started.elapsed().as_secs_f64();
            if units[index].weight * rate > left {
                continue;
            }
        } else if units.iter().filter(|unit| unit.failure.is_some()).count() == MOST_FAILURES {
            break;
        }
        announce(&units[index].object);
        let scratch =
            ScratchDirectory::new().map_err(|error| ErrorKind::Io.at(directory, error))?;
        match compilations[index].replay(scratch.path()) {
            Ok(timing) => (units[index].timing, units[index].is_replayed) = (timing, true),
            Err(message) => units[index].failure = Some(message),
        }
    }
    estimate::complete(&mut units);
    units.sort_by(|a, b| b.timing.seconds.total_cmp(&a.timing.seconds));
    let unbuilt = unbuilt.into_iter().map(|unit| unit.object).collect();
    Ok(Build {
        units,
        unbuilt,
        device_link_seconds: log.map_or(0.0, |log| device_link_seconds(&commands, &log)),
    })
}

fn device_link_seconds(commands: &[Entry], log: &BuildLog) -> f64 {
    let is_device_link = |entry: &&Entry| {
        let words = entry.words();
        words
            .iter()
            .any(|word| word == "-dlink" || word == "--device-link")
    };
    // Each configuration of a multi-config build lists the device links of all.
    let outputs: BTreeSet<&Path> = commands
        .iter()
        .filter(is_device_link)
        .map(|entry| entry.output.as_path())
        .collect();
    // `sum` gives -0.0 for no links, which JSON would show.
    outputs
        .into_iter()
        .filter_map(|output| log.seconds_for(output))
        .fold(0.0, |sum, seconds| sum + seconds)
}

/// If this many replays fail before one works, the compiler is likely gone.
const MOST_FAILURES: usize = 3;

impl Unit {
    fn of(compilation: &Compilation, log: Option<&BuildLog>, dated_seconds: Option<f64>) -> Self {
        let data = cuship_disk::Mapped::open(&compilation.object).ok();
        let data = data.as_deref().unwrap_or_default();
        let (mut targets, mut device_bytes) = (BTreeSet::new(), 0);
        if let Ok(binary) = Binary::read(data) {
            for entry in binary.fatbins().flat_map(|(_, fatbin)| &fatbin.entries) {
                targets.insert(entry.code.to_string());
                device_bytes += entry.bytes.len();
            }
        }
        // As in a replay, PTX counts for the cubin that is made of it.
        for cubin in targets.clone() {
            if let Some(number) = cubin.strip_prefix("sm_") {
                targets.remove(&format!("compute_{number}"));
            }
        }
        let logged_seconds = log.and_then(|log| log.seconds_for(&compilation.object));
        Self {
            object: compilation.object.clone(),
            logged_seconds,
            is_replayed: false,
            failure: None,
            has_threads: compilation.has_threads,
            timing: Timing::default(),
            weight: logged_seconds
                .or(dated_seconds)
                .unwrap_or(data.len() as f64)
                .max(0.001),
            targets,
            device_bytes,
        }
    }
}

/// A unit of middling time comes first: it stands for the many small ones, and tells what the slow ones will cost.
fn order(units: &[Unit]) -> impl Iterator<Item = usize> + use<> {
    let middle = units.len() / 2;
    [middle]
        .into_iter()
        .chain((0..units.len()).filter(move |&index| index != middle))
}
