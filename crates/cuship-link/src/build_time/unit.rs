//! One nvcc command of a build, and running it again outside the build.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::Timing;
use crate::build_tree::Entry;
use crate::command::Tool;
use crate::{arguments, timing};

const COMPILES: [&str; 4] = ["-c", "--compile", "-dc", "--device-c"];
const THREADS: [&str; 2] = ["-t", "--threads"];
/// nvcc puts the words of these variables before and after its arguments.
const FLAG_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];
/// These would write into the build, like those that `arguments::neutral` drops.
const DROPPED: [&str; 4] = [
    "-MMD",
    "-MP",
    "--generate-dependencies-with-compile",
    "--generate-nonsystem-dependencies-with-compile",
];
const DROPPED_WITH_VALUE: [&str; 14] = [
    "-MF",
    "-MT",
    "--dependency-output",
    "--dependency-target-name",
    "-keep-dir",
    "--keep-dir",
    "-odir",
    "--output-directory",
    "-time",
    "--time",
    "-fdevice-time-trace",
    "--fdevice-time-trace",
    "-o",
    "--output-file",
];

pub(super) struct Compilation {
    directory: PathBuf,
    environment: Vec<(String, String)>,
    nvcc: String,
    arguments: Vec<String>,
    source: PathBuf,
    pub object: PathBuf,
    pub has_threads: bool,
}

impl Compilation {
    /// The step of a command that compiles with nvcc, without any launcher such as ccache.
    pub(super) fn find(entry: &Entry) -> Option<Self> {
        let mut directory = entry.directory.clone();
        for step in entry
            .words()
            .split(|word| ["&&", "||", ";"].contains(&word.as_str()))
        {
            if let [cd, path] = step
                && cd == "cd"
            {
                directory.push(path);
            } else if let Some(compilation) = Self::parse(step, &directory, entry) {
                return Some(compilation);
            }
        }
        None
    }

    fn parse(words: &[String], directory: &Path, entry: &Entry) -> Option<Self> {
        let start = words
            .iter()
            .position(|word| Tool::of(word) == Some(Tool::Nvcc))?;
        let environment: Vec<(String, String)> = words[..start]
            .iter()
            .filter(|word| !word.starts_with('-'))
            .filter_map(|word| word.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let [before, after] = FLAG_VARIABLES.map(|name| words_of_variable(name, &environment));
        let all = arguments::expand(
            &[&before, &words[start + 1..], &after].concat(),
            directory,
            0,
        );
        let (mut arguments, mut object, mut has_threads) = (Vec::new(), None, false);
        let mut rest = all.iter();
        while let Some(word) = rest.next() {
            let (name, joined) = word
                .split_once('=')
                .map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
            let is_short_threads = word
                .strip_prefix("-t")
                .is_some_and(|count| count.parse::<u32>().is_ok());
            has_threads |= is_short_threads || THREADS.contains(&name);
            if DROPPED_WITH_VALUE.contains(&name) || THREADS.contains(&name) {
                let value = joined.or_else(|| rest.next().map(String::as_str))?;
                if ["-o", "--output-file"].contains(&name) {
                    object = Some(directory.join(value));
                }
            } else if word.starts_with("-X") && joined.is_none() {
                // The next word is for another tool.
                arguments.extend([word.clone()].into_iter().chain(rest.next().cloned()));
            } else if !(is_short_threads || DROPPED.contains(&name)) {
                arguments.push(word.clone());
            }
        }
        let object = object?;
        arguments
            .iter()
            .any(|word| COMPILES.contains(&word.as_str()))
            .then_some(Self {
                directory: directory.to_owned(),
                environment,
                nvcc: words[start].clone(),
                source: entry.directory.join(&entry.file),
                object: object.canonicalize().unwrap_or(object),
                arguments: arguments::neutral(&arguments),
                has_threads,
            })
    }

    /// Whether its object is there, and was made of the source as it now is.
    pub(super) fn is_built(&self) -> bool {
        time_between(&self.source, &self.object).is_some()
    }

    /// Most of its wall time in a Makefile build: nvcc writes the dependency file once it has
    /// preprocessed, and the object last.
    pub(super) fn seconds_by_dates(&self) -> Option<f64> {
        /// Less than nvcc takes for an empty file, so the two were copied or came from a cache.
        const LEAST: Duration = Duration::from_millis(100);
        let mut dependencies = self.object.clone().into_os_string();
        dependencies.push(".d");
        time_between(dependencies.as_ref(), &self.object)
            .filter(|time| *time >= LEAST)
            .map(|time| time.as_secs_f64())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.nvcc);
        command
            .current_dir(&self.directory)
            .envs(self.environment.iter().cloned())
            .stdin(Stdio::null());
        // Their words are among the arguments.
        for name in FLAG_VARIABLES {
            command.env_remove(name);
        }
        command
    }

    /// Compiles on one thread into the empty directory `scratch`. Fails with the compiler's first error.
    pub(super) fn replay(&self, scratch: &Path) -> Result<Timing, String> {
        let text = |error: std::io::Error| format!("cannot run {}: {error}", self.nvcc);
        let place = |name: &str| scratch.join(name);
        let help = self.command().arg("--help").output().map_err(text)?;
        let mut command = self.command();
        command
            .env("TMPDIR", scratch)
            .args(&self.arguments)
            .arg("-o")
            .arg(place("unit.o"))
            .arg("--time")
            .arg(place("phases.csv"));
        if String::from_utf8_lossy(&help.stdout).contains("--fdevice-time-trace") {
            command.arg("--fdevice-time-trace").arg(place("trace"));
        }
        command
            .stdout(Stdio::null())
            .stderr(File::create(place("log")).map_err(text)?);
        let measured = timing::measure(&mut command).map_err(text)?;
        if !measured.status.success() {
            let log = fs::read(place("log")).map_err(text)?;
            let log = String::from_utf8_lossy(&log);
            let error = log
                .lines()
                .find(|line| line.contains("error") || line.contains("fatal"));
            return Err(error.map_or_else(|| measured.status.to_string(), str::to_owned));
        }
        let phases = fs::read(place("phases.csv")).map_err(text)?;
        let mut timing = Timing::of_phases(&String::from_utf8_lossy(&phases), measured.cpu_seconds);
        timing.read_trace(&place("trace.json"));
        Ok(timing)
    }
}

/// `None` if one of the files is missing, or they were written in the other order.
fn time_between(earlier: &Path, later: &Path) -> Option<Duration> {
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    modified(later)?.duration_since(modified(earlier)?).ok()
}

/// From the command's own assignments, or else from cuship's environment.
fn words_of_variable(name: &str, assignments: &[(String, String)]) -> Vec<String> {
    let assigned = assignments.iter().rfind(|(assigned, _)| assigned == name);
    let value = assigned
        .map(|(_, value)| value.clone())
        .or_else(|| std::env::var(name).ok());
    value
        .and_then(|value| shlex::split(&value))
        .unwrap_or_default()
}
