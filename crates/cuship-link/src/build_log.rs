//! How long each step of a Ninja build took.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The latest run of each step in `.ninja_log`.
#[derive(Debug, Clone)]
pub struct BuildLog {
    directory: PathBuf,
    /// By the path of the output: from the directory if it lies there, and with links resolved.
    steps: BTreeMap<String, Step>,
}

/// One run of a command. Its outputs each have a line in the log, equal in all of these.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    start_milliseconds: u64,
    end_milliseconds: u64,
    command_hash: String,
}

impl Step {
    /// Gives the output too. `None` for a line that is no step, such as the header.
    fn parse(line: &str) -> Option<(String, Self)> {
        let fields: Vec<_> = line.split('\t').collect();
        let [start, end, _modified, output, hash] = fields[..] else {
            return None;
        };
        let step = Self {
            start_milliseconds: start.parse().ok()?,
            end_milliseconds: end.parse().ok()?,
            command_hash: hash.to_owned(),
        };
        Some((output.to_owned(), step))
    }

    fn seconds(&self) -> f64 {
        self.end_milliseconds
            .saturating_sub(self.start_milliseconds) as f64
            / 1000.0
    }
}

impl BuildLog {
    /// `None` if the directory has no log.
    pub fn read(directory: &Path) -> Option<Self> {
        let text = crate::read_text(&directory.join(".ninja_log")).ok()?;
        let mut log = Self {
            directory: directory.canonicalize().ok()?,
            steps: BTreeMap::new(),
        };
        for (output, step) in text.lines().filter_map(Step::parse) {
            log.steps.insert(log.name_of(output.as_ref()), step);
        }
        (!log.steps.is_empty()).then_some(log)
    }

    /// Build systems spell an output as they like: absolute, relative, or through a link.
    fn name_of(&self, output: &Path) -> String {
        let full = self.directory.join(output);
        let resolved = full.canonicalize().unwrap_or(full);
        resolved
            .strip_prefix(&self.directory)
            .unwrap_or(&resolved)
            .to_string_lossy()
            .into_owned()
    }

    /// The time of all steps, one after another. A step with several outputs counts once.
    pub fn total_seconds(&self) -> f64 {
        let distinct: BTreeSet<&Step> = self.steps.values().collect();
        distinct.into_iter().map(Step::seconds).sum()
    }

    /// How long it last took to make `output`; `None` if the log has no such step.
    pub fn seconds_for(&self, output: &Path) -> Option<f64> {
        self.steps.get(&self.name_of(output)).map(Step::seconds)
    }

    /// Each object that CMake, Meson or PyTorch names as a CUDA unit's, with the seconds that it took to compile, the slowest first.
    pub fn cuda_units(&self) -> Vec<(&str, f64)> {
        let mut units: Vec<_> = self
            .steps
            .iter()
            .filter(|(output, _)| output.ends_with(".cu.o") || output.ends_with(".cuda.o"))
            .map(|(output, step)| (output.as_str(), step.seconds()))
            .collect();
        units.sort_by(|a, b| b.1.total_cmp(&a.1));
        units
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_found_however_the_log_spells_it() {
        let top = tempfile::tempdir().unwrap();
        let (build, link) = (top.path().join("build"), top.path().join("link"));
        std::fs::create_dir(&build).unwrap();
        std::os::unix::fs::symlink(&build, &link).unwrap();
        let object = build.join("scan.cuda.o");
        std::fs::write(&object, "").unwrap();
        for spelling in [
            object.clone(),
            link.join("scan.cuda.o"),
            "./scan.cuda.o".into(),
            "../build/scan.cuda.o".into(),
        ] {
            let text = format!(
                "# ninja log v5\n0\t9000\t1\tscan.cuda.o\ta\n0\t2000\t2\t{}\tb\n",
                spelling.display()
            );
            std::fs::write(build.join(".ninja_log"), text).unwrap();
            let log = BuildLog::read(&link).unwrap();
            assert_eq!(log.seconds_for(&object), Some(2.0));
            assert_eq!(log.cuda_units(), [("scan.cuda.o", 2.0)]);
        }
    }
}
