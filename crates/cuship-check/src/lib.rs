//! A linter for built CUDA code. Each rule is one file under `rules/`.

mod baseline;
mod causes;
mod host_symbols;
mod programs;
mod requirements;
mod rules;
mod sources;
mod subject;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use cuship_arch::{Driver, GpuSet, Version};
use cuship_base::{Error, invalid};
use cuship_inventory::{Depth, Patterns, ReadOptions, symbol};
use rayon::prelude::*;
use serde::Serialize;

use subject::Subject;

pub use baseline::Baseline;
pub use causes::Cause;
pub use programs::{BuildTree, Target};
pub use rules::RULES;

/// One kind of fault.
pub struct Rule {
    /// In lower case with dashes, as flags and settings spell it.
    pub name: &'static str,
    /// Why it hurts, in one line.
    pub summary: &'static str,
    /// What it finds and how to mend that, in Markdown.
    pub explanation: &'static str,
    /// Whether it looks inside images.
    unpacks: bool,
    check: fn(&Subject, &Config, &mut Findings),
}

impl Rule {
    /// Finds a rule whatever the case, taking `_` for `-`. The error lists the valid names.
    pub fn named(name: &str) -> Result<&'static Self, Error> {
        let name = name.trim().to_lowercase().replace('_', "-");
        if let Some(rule) = RULES.iter().find(|rule| rule.name == name) {
            return Ok(rule);
        }
        let known = cuship_base::first_few(RULES.iter().map(|rule| rule.name), usize::MAX);
        Err(invalid(format!("not a rule; the rules are {known}")).at(format!("`{name}`")))
    }
}

/// What a project promises, and what it puts up with.
#[derive(Default)]
pub struct Config {
    /// The rules to run. The default runs none; [`RULES`] has them all.
    pub rules: Vec<&'static Rule>,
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
fn by_path<T: Copy>(values: &[(Patterns, T)], path: &str) -> Option<T> {
    values
        .iter()
        .find(|(paths, _)| paths.matches(path))
        .map(|(_, value)| *value)
}

impl Config {
    /// The GPUs that the file at `path` must serve.
    fn promised_gpus(&self, path: &str) -> Option<&GpuSet> {
        self.special_gpus(path).or(self.gpus.as_ref())
    }

    /// What `gpus_by_path` says of the file at `path`.
    fn special_gpus(&self, path: &str) -> Option<&GpuSet> {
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
    pub rules: Vec<&'static Rule>,
    /// One of the finding's inputs, files, units or sources must match.
    pub paths: Option<Patterns>,
    /// Text in the readable or the mangled name, where `*` stands for anything.
    pub kernels: Vec<String>,
}

impl Allowance {
    fn covers(&self, finding: &Finding) -> bool {
        self.covers_rule(finding) && self.covers_place(finding) && self.covers_kernel(finding)
    }

    fn covers_rule(&self, finding: &Finding) -> bool {
        self.rules.is_empty() || self.rules.iter().any(|rule| rule.name == finding.rule)
    }

    fn covers_place(&self, finding: &Finding) -> bool {
        let Some(patterns) = &self.paths else {
            return true;
        };
        let mut paths = finding.places.iter().flat_map(Place::paths);
        paths.any(|path| patterns.matches(path))
    }

    fn covers_kernel(&self, finding: &Finding) -> bool {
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
fn contains_pattern(mut text: &str, pattern: &str) -> bool {
    for piece in pattern.split('*') {
        match text.split_once(piece) {
            Some((_, after)) => text = after,
            None => return false,
        }
    }
    true
}

/// How much a finding matters. Errors sort before warnings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The code fails or misbehaves for some user, or breaks a promise in the settings.
    Error,
    /// The code works, but is wasteful or fragile.
    Warning,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
        })
    }
}

/// A file, or a translation unit in one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    /// The path that was named.
    pub input: String,
    /// The path inside it, or its own name.
    pub file: String,
    /// A member of an archive, or the source of a fatbin in a linked file.
    pub unit: Option<String>,
    /// The source file or header, as the build names it.
    pub source: Option<String>,
    /// The line in that, from 1.
    pub line: Option<u32>,
}

impl Place {
    fn at(self, line: Option<&(String, u32)>) -> Self {
        match line {
            Some((source, line)) => Self {
                source: Some(source.clone()),
                line: Some(*line),
                ..self
            },
            None => self,
        }
    }

    /// Its name in a sentence about `other`, without repeating the file that both are in.
    fn beside(&self, other: &Self) -> String {
        let is_same_file = self.input == other.input && self.file == other.file;
        match &self.unit {
            Some(unit) if is_same_file => unit.clone(),
            _ => self.to_string(),
        }
    }

    fn paths(&self) -> impl Iterator<Item = &String> {
        [&self.input, &self.file]
            .into_iter()
            .chain(&self.unit)
            .chain(&self.source)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_input = std::path::Path::new(&self.input).ends_with(&self.file);
        f.write_str(if is_input { &self.input } else { &self.file })?;
        if let Some(unit) = &self.unit {
            write!(f, "({unit})")?;
        }
        match (&self.source, self.line) {
            (Some(source), Some(line)) => write!(f, " (from {source}:{line})"),
            (Some(source), None) if self.unit.as_ref() != Some(source) => {
                write!(f, " (from {source})")
            }
            _ => Ok(()),
        }
    }
}

/// One fault that a rule found, with its remedy.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// A rule may give either, depending on the evidence.
    pub severity: Severity,
    /// The [`Rule::name`] of the rule that found it.
    pub rule: &'static str,
    /// Never empty. The first is the one to mend.
    pub places: Vec<Place>,
    /// The mangled kernel, or the symbol, library or GPU that it is about.
    pub symbol: Option<String>,
    /// What is wrong with the symbol, or with the first place if there is none.
    pub problem: String,
    /// The rule's [`Rule::summary`].
    pub why: &'static str,
    /// What to change, as an instruction.
    pub fix: String,
    /// About what mending it would save once installed.
    pub bytes: u64,
    /// The same, of a wheel's download.
    pub download_bytes: Option<u64>,
    #[serde(skip)]
    is_about_kernel: bool,
}

impl Finding {
    fn about_kernel(&mut self) -> &mut Self {
        self.is_about_kernel = true;
        self
    }

    fn saves(&mut self, bytes: u64, download_bytes: Option<u64>) {
        (self.bytes, self.download_bytes) = (bytes, download_bytes);
    }

    /// One sentence: the demangled symbol, if there is one, and then the problem.
    pub fn message(&self) -> String {
        match &self.symbol {
            Some(name) => format!("{} {}", symbol::demangle(name), self.problem),
            None => self.problem.clone(),
        }
    }
}

/// A rule that had no evidence to judge by.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Unjudged {
    /// Its [`Rule::name`].
    pub rule: &'static str,
    /// What was lacking, and how to supply it.
    pub reason: String,
    /// The files concerned; empty if a setting was lacking.
    pub files: Vec<String>,
}

/// The result of [`check`]. It is complete only if `errors` is empty.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// Errors first.
    pub findings: Vec<Finding>,
    /// The findings by what would mend them, the most harmful first.
    pub causes: Vec<Cause>,
    /// One object of each group that was not compared with the others, since no link ties them.
    pub uncompared: Vec<String>,
    /// Where the absence of a finding proves nothing.
    pub unjudged: Vec<Unjudged>,
    /// How many binaries were examined.
    pub binaries: usize,
    /// How many findings [`Config::allowed`] has silenced.
    pub allowed: usize,
    /// How many of the rest [`Config::baseline`] has silenced.
    pub in_baseline: usize,
    /// The files that could not be read.
    pub errors: Vec<Error>,
    /// What looks like a binary or a package, and was passed over.
    pub unread: Vec<cuship_inventory::Unread>,
}

/// What one rule has found.
struct Findings {
    rule: &'static Rule,
    found: Vec<Finding>,
    unjudged: BTreeMap<String, BTreeSet<String>>,
}

impl Findings {
    fn add(
        &mut self,
        severity: Severity,
        places: Vec<Place>,
        symbol: Option<&str>,
        problem: String,
        fix: impl Into<String>,
    ) -> &mut Finding {
        let (rule, why) = (self.rule.name, self.rule.summary);
        self.found.push(Finding {
            severity,
            rule,
            places,
            symbol: symbol.map(str::to_owned),
            problem,
            why,
            fix: fix.into(),
            bytes: 0,
            download_bytes: None,
            is_about_kernel: false,
        });
        let last = self.found.len() - 1;
        &mut self.found[last]
    }

    fn cannot_judge(&mut self, reason: impl Into<String>, place: Option<Place>) {
        self.unjudged
            .entry(reason.into())
            .or_default()
            .extend(place.map(|place| place.to_string()));
    }
}

/// Runs the configured rules over binaries, packages and directories, all judged together.
///
/// A path that cannot be opened is an error. A member that cannot be read goes into
/// [`Report::errors`], and the others are still checked.
pub fn check(paths: &[PathBuf], config: &Config, options: &ReadOptions) -> Result<Report, Error> {
    let depth = if config.rules.iter().any(|rule| rule.unpacks) {
        Depth::Code
    } else {
        Depth::Headers
    };
    let packages = subject::read(paths, &depth, options)?;
    let subject = Subject::new(&packages, config);
    let run = |&rule: &&'static Rule| {
        let mut findings = Findings {
            rule,
            found: Vec::new(),
            unjudged: BTreeMap::new(),
        };
        (rule.check)(&subject, config, &mut findings);
        findings
    };
    let (mut findings, mut unjudged) = (Vec::new(), Vec::new());
    for result in config.rules.par_iter().map(run).collect::<Vec<_>>() {
        findings.extend(result.found);
        let rule = result.rule.name;
        unjudged.extend(result.unjudged.into_iter().map(|(reason, files)| Unjudged {
            rule,
            reason,
            files: files.into_iter().collect(),
        }));
    }
    // Objects that several targets share are judged with each.
    findings.sort_by(|a, b| {
        (a.severity, a.rule, &a.places[0].file)
            .cmp(&(b.severity, b.rule, &b.places[0].file))
            .then_with(|| a.cmp(b))
    });
    findings.dedup();
    let found = findings.len();
    let is_allowed = |finding: &Finding| {
        config
            .allowed
            .iter()
            .any(|allowance| allowance.covers(finding))
    };
    let mut findings: Vec<_> = findings
        .into_par_iter()
        .filter(|finding| !is_allowed(finding))
        .collect();
    let not_allowed = findings.len();
    findings.retain(|finding| !config.baseline.holds(finding));
    let mut sources = sources::Sources::default();
    findings
        .iter_mut()
        .for_each(|finding| sources.locate(finding));
    let compares = |rule: &&Rule| {
        ["cross-tu-launch", "kernel-odr-mismatch", "duplicate-kernel"].contains(&rule.name)
    };
    Ok(Report {
        causes: causes::of(&findings),
        uncompared: subject
            .uncompared
            .iter()
            .filter(|_| config.rules.iter().any(compares))
            .map(ToString::to_string)
            .collect(),
        allowed: found - not_allowed,
        in_baseline: not_allowed - findings.len(),
        findings,
        unjudged,
        binaries: subject.binaries.len(),
        errors: packages
            .iter()
            .flat_map(|package| package.input.errors())
            .collect(),
        unread: packages
            .iter()
            .flat_map(|package| package.input.unread.clone())
            .collect(),
    })
}
