//! A linter for built CUDA code. Each rule is one file under `rules/`.

mod baseline;
mod causes;
mod checked;
mod config;
mod finding;
mod host_symbols;
mod programs;
mod requirements;
mod rule;
mod rules;
mod sources;
mod subject;

use std::collections::BTreeMap;
use std::path::PathBuf;

use cuship_base::Error;
use cuship_inventory::{Depth, ReadOptions};
use rayon::prelude::*;
use serde::Serialize;

use finding::Findings;
use subject::Subject;

pub use baseline::Baseline;
pub use causes::Cause;
pub use config::{Allowance, BuildTree, Config, Target};
pub use finding::{Finding, Place, Severity};
pub use rule::Rule;
pub use rules::RULES;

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
    /// The files that a rule applies to, and cannot read.
    pub not_judged: Vec<cuship_inventory::Unread>,
}

/// The rules for device code judge files for Windows too. These two need to know what a DLL asks of CUDA's.
fn windows_files_not_judged(
    input: &cuship_inventory::Input,
    config: &Config,
) -> Vec<cuship_inventory::Unread> {
    let applies = |rule: &&str| {
        config.rules.contains(rule) && (*rule != "symbol-too-new" || config.min_cuda.is_some())
    };
    let rules: Vec<&str> = ["undeclared-dependency", "symbol-too-new"]
        .into_iter()
        .filter(applies)
        .collect();
    let needs_cuda = |file: &&cuship_inventory::File| {
        file.format == cuship_binary::Format::Windows
            && !rules.is_empty()
            && file
                .needed
                .iter()
                .any(|name| cuship_assess::doctor::is_nvidias_dll(name))
    };
    let cause = format!(
        "it links to CUDA's DLLs, which takes `cuship doctor`, and --ignore {}",
        rules.join(",")
    );
    input
        .files
        .iter()
        .filter(needs_cuda)
        .map(|file| cuship_inventory::Unread {
            place: input.place(file),
            cause: cause.clone(),
        })
        .collect()
}

/// Runs the configured rules over binaries, packages and directories, all judged together.
///
/// A path that cannot be opened is an error. A member that cannot be read goes into
/// [`Report::errors`], and the others are still checked.
pub fn check(paths: &[PathBuf], config: &Config, options: &ReadOptions) -> Result<Report, Error> {
    let rules: Vec<&Rule> = RULES
        .iter()
        .filter(|rule| config.rules.contains(&rule.name))
        .collect();
    let depth = if rules.iter().any(|rule| rule.unpacks) {
        Depth::Code
    } else {
        Depth::Headers
    };
    let packages = checked::read(paths, &depth, options)?;
    let subject = Subject::new(&packages, config);
    let run = |&rule: &&'static Rule| {
        let mut findings = Findings {
            rule: rule.name,
            why: rule.summary,
            found: Vec::new(),
            unjudged: BTreeMap::new(),
        };
        (rule.check)(&subject, config, &mut findings);
        findings
    };
    let (mut findings, mut unjudged) = (Vec::new(), Vec::new());
    for result in rules.par_iter().map(run).collect::<Vec<_>>() {
        findings.extend(result.found);
        let rule = result.rule;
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
            .filter(|_| rules.iter().any(compares))
            .map(ToString::to_string)
            .collect(),
        allowed: found - not_allowed,
        in_baseline: not_allowed - findings.len(),
        findings,
        unjudged,
        not_judged: packages
            .iter()
            .flat_map(|package| {
                package
                    .input
                    .amd_files()
                    .chain(windows_files_not_judged(&package.input, config))
            })
            .collect(),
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
