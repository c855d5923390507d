//! Replaying a link with each linker.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use cuship_disk::ScratchDirectory;
use serde::Serialize;

use crate::command::Tool;
use crate::output::Output;
use crate::timing::{self, Measured};
use crate::{Error, ErrorKind, Link, Linker};

/// How each linker did on one link.
#[derive(Debug, Clone, Serialize)]
pub struct Bench {
    /// What the others are compared with: the linker that the build uses, if that works.
    pub reference: Option<Linker>,
    /// One for each linker, in the order in which they were given.
    pub trials: Vec<Trial>,
}

/// One linker's measurements. The comparisons are with [`Bench::reference`].
#[derive(Debug, Clone, Serialize)]
pub struct Trial {
    /// The linker that the compiler was told to run.
    pub linker: Linker,
    /// Why it could not link. If this is set, nothing was measured.
    pub failure: Option<String>,
    /// The wall time of each timed run, in their order.
    pub seconds: Vec<f64>,
    /// `None` if it failed, or no run was timed.
    pub median_seconds: Option<f64>,
    /// The reference's median over this one's, so above 1 is faster.
    pub speed_up: Option<f64>,
    /// The resident bytes of the largest process in the warm-up.
    pub peak_memory: Option<u64>,
    /// The bytes of its output.
    pub size: Option<u64>,
    /// The sections whose size differs most from the reference's, with the difference.
    pub sections: Vec<(String, i64)>,
    /// How its exports, needed libraries and device code differ from the reference's.
    pub disagreements: Vec<String>,
}

/// What was seen of a linker that works.
struct Measurements {
    peak_memory: u64,
    output: Output,
    seconds: Vec<f64>,
}

/// One linker's way of running the link.
struct Replay<'r> {
    link: &'r Link,
    linker: Linker,
    scratch: &'r Path,
}

/// Links once with each linker to warm the caches, and then `runs` times in turn. Calls `advance`
/// after each link, and writes only in the temporary directory.
pub fn bench(
    link: &Link,
    linkers: &[Linker],
    runs: usize,
    advance: &dyn Fn(),
) -> Result<Bench, Error> {
    let scratch =
        ScratchDirectory::new().map_err(|error| ErrorKind::Io.at(&std::env::temp_dir(), error))?;
    let replays: Vec<_> = linkers
        .iter()
        .map(|&linker| Replay {
            link,
            linker,
            scratch: scratch.path(),
        })
        .collect();
    let mut results = Vec::new();
    for replay in &replays {
        results.push(replay.warm_up());
        advance();
    }
    for _ in 0..runs {
        for (replay, result) in replays.iter().zip(&mut results) {
            if let Ok(measurements) = result {
                match replay.run(false) {
                    Ok(measured) => measurements.seconds.push(measured.seconds),
                    Err(failure) => *result = Err(failure),
                }
            }
            advance();
        }
    }

    let current = Output::read(link.output()).ok().map(|output| output.linker);
    let working: Vec<&Measurements> = results.iter().flatten().collect();
    let reference = working
        .iter()
        .find(|measurements| Some(measurements.output.linker) == current)
        .or(working.first());
    let mut trials = Vec::new();
    for (&linker, result) in linkers.iter().zip(&results) {
        trials.push(match result {
            Ok(ours) => Trial::measured(ours, reference.unwrap_or(&ours)),
            Err(failure) => Trial::failed(linker, failure),
        });
    }
    Ok(Bench {
        reference: reference.map(|measurements| measurements.output.linker),
        trials,
    })
}

impl Trial {
    fn measured(ours: &Measurements, reference: &Measurements) -> Self {
        let median_seconds = median(&ours.seconds);
        let speed_up = match (median(&reference.seconds), median_seconds) {
            (Some(theirs), Some(ours)) => Some(theirs / ours),
            _ => None,
        };
        Self {
            linker: ours.output.linker,
            failure: None,
            seconds: ours.seconds.clone(),
            median_seconds,
            speed_up,
            peak_memory: Some(ours.peak_memory),
            size: Some(ours.output.size),
            sections: explain_size(&ours.output, &reference.output),
            disagreements: ours.output.disagreements(&reference.output),
        }
    }

    fn failed(linker: Linker, failure: &str) -> Self {
        Self {
            linker,
            failure: Some(failure.to_owned()),
            seconds: Vec::new(),
            median_seconds: None,
            speed_up: None,
            peak_memory: None,
            size: None,
            sections: Vec::new(),
            disagreements: Vec::new(),
        }
    }
}

fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some((sorted.get(sorted.len() / 2)? + sorted[(sorted.len() - 1) / 2]) / 2.0)
}

fn explain_size(ours: &Output, theirs: &Output) -> Vec<(String, i64)> {
    const MOST_SECTIONS: usize = 3;
    let negligible = theirs.size / 1000;
    let mut changes = ours.sections.clone();
    for (name, size) in &theirs.sections {
        *changes.entry(name.clone()).or_default() -= size;
    }
    let mut changes: Vec<_> = changes
        .into_iter()
        .filter(|(_, change)| change.unsigned_abs() > negligible)
        .collect();
    changes.sort_by_key(|(_, change)| std::cmp::Reverse(change.abs()));
    changes.truncate(MOST_SECTIONS);
    changes
}

impl Replay<'_> {
    /// Also checks that the linker asked for made the output.
    fn warm_up(&self) -> Result<Measurements, String> {
        let measured = self.run(true)?;
        let output = Output::read(&self.scratch.join("output"))?;
        if output.linker != self.linker {
            return Err(format!(
                "the output does not bear its mark, so the compiler seems to have run {}",
                output.linker
            ));
        }
        Ok(Measurements {
            peak_memory: measured.peak_memory,
            output,
            seconds: Vec::new(),
        })
    }

    fn arguments(&self, in_one_process: bool) -> std::io::Result<Vec<String>> {
        let choice = if self.linker == Linker::Wild {
            // Few compilers know its name, but all take a directory that holds an `ld`.
            let _ = std::os::unix::fs::symlink(
                self.linker.locate().unwrap_or_default(),
                self.scratch.join("ld"),
            );
            format!("-B{}", self.scratch.display())
        } else {
            format!("-fuse-ld={}", self.linker)
        };
        let is_nvcc = self.link.tool == Tool::Nvcc;
        let mut arguments = vec![if is_nvcc {
            format!("-Xcompiler={choice}")
        } else {
            choice
        }];
        arguments.extend(self.link.neutral_arguments());
        // These two do their work in a child that nobody waits for, whose memory would not be counted.
        if in_one_process && matches!(self.linker, Linker::Mold | Linker::Wild) {
            arguments.extend(["-Xlinker".into(), "--no-fork".into()]);
        }
        arguments.extend([
            "-o".into(),
            self.scratch.join("output").display().to_string(),
        ]);
        const LONGEST_COMMAND: usize = 100_000;
        if arguments.iter().map(String::len).sum::<usize>() < LONGEST_COMMAND {
            return Ok(arguments);
        }
        let file = self.scratch.join("arguments");
        let mut text = String::new();
        for word in arguments {
            let escaped = word.replace('\\', "\\\\").replace('"', "\\\"");
            text += &format!("\"{escaped}\"\n");
        }
        fs::write(&file, text)?;
        let flag = if is_nvcc { "--options-file=" } else { "@" };
        Ok(vec![format!("{flag}{}", file.display())])
    }

    fn run(&self, in_one_process: bool) -> Result<Measured, String> {
        let log = self.scratch.join("log");
        let attempt = || {
            let _ = fs::remove_file(self.scratch.join("output"));
            // A file, since a pipe would stay open until a linker's background child ends.
            let messages = File::create(&log)?;
            let mut command = Command::new(&self.link.program);
            command
                .args(self.arguments(in_one_process)?)
                .current_dir(&self.link.directory)
                .envs(self.link.environment.iter().cloned())
                .env("TMPDIR", self.scratch);
            timing::measure(
                command
                    .stdin(Stdio::null())
                    .stdout(messages.try_clone()?)
                    .stderr(messages),
            )
        };
        let measured =
            attempt().map_err(|error| format!("cannot run {}: {error}", self.link.program))?;
        if measured.status.success() {
            return Ok(measured);
        }
        let messages = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
        let reason = messages.lines().find(|line| {
            !line.contains("warning") && !line.trim_end().ends_with(':') && !line.trim().is_empty()
        });
        Err(reason.map_or_else(|| measured.status.to_string(), str::to_owned))
    }
}
