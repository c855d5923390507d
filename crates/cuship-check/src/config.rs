//! What a project promises, and what it puts up with.

use std::collections::HashMap;
use std::path::PathBuf;

use cuship_arch::{Driver, GpuSet, Version};
use cuship_inventory::{Patterns, symbol};

use crate::baseline::Baseline;
use crate::finding::{Finding, Place};

/// What a project promises, and what it puts up with.
#[derive(Default)]
pub struct Config {
    /// The names of the rules to run.
    pub rules: Vec<&'static str>,
    /// The GPUs that every file must have code for.
    pub gpus: Option<GpuSet>,
    /// Modules that are meant for other GPUs than `gpus`.
    pub gpus_by_path: Vec<(Patterns, GpuSet)>,
    /// The oldest driver that the files must run on.
    pub min_driver: Option<Driver>,
    /// The oldest CUDA release whose libraries the files must load with.
    pub min_cuda: Option<Version>,
    /// Path patterns, with the largest size of what they match.
    pub size_budgets: Vec<(Patterns, u64)>,
    /// Findings that are intended, and are left out of the report.
    pub allowed: Vec<Allowance>,
    /// Findings that were there before, and are left out of the report.
    pub baseline: Baseline,
    /// Tells which objects are linked together. Without it, their directories decide.
    pub build_trees: Vec<BuildTree>,
    /// Each matches objects that are linked together.
    pub linked_together: Vec<Patterns>,
    /// Each matches files of which a program loads only one.
    pub alternatives: Vec<Patterns>,
    /// Files with another oldest driver than `min_driver`.
    pub min_driver_by_path: Vec<(Patterns, Driver)>,
    /// Files with another oldest CUDA release than `min_cuda`.
    pub min_cuda_by_path: Vec<(Patterns, Version)>,
}

/// The value of the first pattern that matches.
pub(crate) fn by_path<T: Copy>(values: &[(Patterns, T)], path: &str) -> Option<T> {
    values
        .iter()
        .find(|(paths, _)| paths.matches(path))
        .map(|(_, value)| *value)
}

impl Config {
    /// The GPUs that the file at `path` must serve.
    pub(crate) fn promised_gpus(&self, path: &str) -> Option<&GpuSet> {
        self.special_gpus(path).or(self.gpus.as_ref())
    }

    /// What `gpus_by_path` says of the file at `path`.
    pub(crate) fn special_gpus(&self, path: &str) -> Option<&GpuSet> {
        let (_, gpus) = self
            .gpus_by_path
            .iter()
            .find(|(paths, _)| paths.matches(path))?;
        Some(gpus)
    }
}

/// Silences the findings that meet all of its conditions. An empty condition is always met.
#[derive(Default)]
pub struct Allowance {
    /// The finding must come from one of these.
    pub rules: Vec<&'static str>,
    /// One of the finding's inputs, files, units or sources must match.
    pub paths: Option<Patterns>,
    /// Text in the readable or the mangled name, where `*` stands for anything.
    pub kernels: Vec<String>,
}

impl Allowance {
    pub(crate) fn covers(&self, finding: &Finding) -> bool {
        self.covers_rule(finding) && self.covers_place(finding) && self.covers_kernel(finding)
    }

    pub(crate) fn covers_rule(&self, finding: &Finding) -> bool {
        self.rules.is_empty() || self.rules.contains(&finding.rule)
    }

    pub(crate) fn covers_place(&self, finding: &Finding) -> bool {
        let Some(patterns) = &self.paths else {
            return true;
        };
        let mut paths = finding.places.iter().flat_map(Place::paths);
        paths.any(|path| patterns.matches(path))
    }

    pub(crate) fn covers_kernel(&self, finding: &Finding) -> bool {
        if self.kernels.is_empty() {
            return true;
        }
        let Some(name) = &finding.symbol else {
            return false;
        };
        self.kernels.iter().any(|pattern| {
            contains_pattern(name, pattern) || contains_pattern(&symbol::demangle(name), pattern)
        })
    }
}

/// Whether `text` has the pieces between the pattern's stars, in their order.
pub(crate) fn contains_pattern(mut text: &str, pattern: &str) -> bool {
    for piece in pattern.split('*') {
        match text.split_once(piece) {
            Some((_, after)) => text = after,
            None => return false,
        }
    }
    true
}

/// What a build system says of its directory. Paths are absolute, with links resolved.
#[derive(Debug, Clone, Default)]
pub struct BuildTree {
    /// Every link and archive step of the build.
    pub targets: Vec<Target>,
    /// Source files by their objects.
    pub sources: HashMap<PathBuf, PathBuf>,
}

/// A library or program, with the objects and archives that it is made of.
#[derive(Debug, Clone)]
pub struct Target {
    /// The file that the step writes.
    pub output: PathBuf,
    /// The objects and archives that it reads.
    pub inputs: Vec<PathBuf>,
}
