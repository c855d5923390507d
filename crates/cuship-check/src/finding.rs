//! What a rule reports.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use cuship_inventory::symbol;
use serde::Serialize;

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
    pub(crate) fn at(self, line: Option<&(String, u32)>) -> Self {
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
    pub(crate) fn beside(&self, other: &Self) -> String {
        let is_same_file = self.input == other.input && self.file == other.file;
        match &self.unit {
            Some(unit) if is_same_file => unit.clone(),
            _ => self.to_string(),
        }
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &String> {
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
    /// The name of the rule that found it.
    pub rule: &'static str,
    /// Never empty. The first is the one to mend.
    pub places: Vec<Place>,
    /// The mangled kernel, or the symbol, library or GPU that it is about.
    pub symbol: Option<String>,
    /// What is wrong with the symbol, or with the first place if there is none.
    pub problem: String,
    /// The rule's summary.
    pub why: &'static str,
    /// What to change, as an instruction.
    pub fix: String,
    /// About what mending it would save once installed.
    pub bytes: u64,
    /// The same, of a wheel's download.
    pub download_bytes: Option<u64>,
    #[serde(skip)]
    pub(crate) is_about_kernel: bool,
}

impl Finding {
    pub(crate) fn about_kernel(&mut self) -> &mut Self {
        self.is_about_kernel = true;
        self
    }

    pub(crate) fn saves(&mut self, bytes: u64, download_bytes: Option<u64>) {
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

/// What one rule has found.
pub(crate) struct Findings {
    pub(crate) rule: &'static str,
    pub(crate) why: &'static str,
    pub(crate) found: Vec<Finding>,
    pub(crate) unjudged: BTreeMap<String, BTreeSet<String>>,
}

impl Findings {
    pub(crate) fn add(
        &mut self,
        severity: Severity,
        places: Vec<Place>,
        symbol: Option<&str>,
        problem: String,
        fix: impl Into<String>,
    ) -> &mut Finding {
        let (rule, why) = (self.rule, self.why);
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

    pub(crate) fn cannot_judge(&mut self, reason: impl Into<String>, place: Option<Place>) {
        self.unjudged
            .entry(reason.into())
            .or_default()
            .extend(place.map(|place| place.to_string()));
    }
}
