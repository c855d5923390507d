//! Findings that one change would mend.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::finding::{Finding, Severity};

/// Wrong results come first, then failures, and then what is only fragile. Waste follows, by its bytes.
const BY_HARM: [&str; 11] = [
    "kernel-odr-mismatch",
    "conda-prefix",
    "broken-fatbin-pointer",
    "missing-gpu",
    "driver-too-old",
    "symbol-too-new",
    "undeclared-dependency",
    "cross-tu-launch",
    "exported-kernel",
    "no-forward-ptx",
    "size-budget",
];

/// The findings of one rule that have one fix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Cause {
    /// That of each finding.
    pub severity: Severity,
    /// Their [`Rule::name`](crate::Rule::name).
    pub rule: &'static str,
    /// Indices into [`Report::findings`](crate::Report::findings), the largest first.
    pub findings: Vec<usize>,
    /// How many files they are in.
    pub files: usize,
    /// About what the fix would save once installed.
    pub bytes: u64,
    /// The same, of a wheel's download.
    pub download_bytes: Option<u64>,
}

pub(crate) fn of(all: &[Finding]) -> Vec<Cause> {
    let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, finding) in all.iter().enumerate() {
        groups
            .entry((finding.severity, finding.rule, &finding.fix))
            .or_default()
            .push(index);
    }
    let mut causes = Vec::new();
    for ((severity, rule, _), mut findings) in groups {
        findings.sort_by_key(|&index| Reverse(all[index].bytes));
        let each = || findings.iter().map(|&index| &all[index]);
        let files: BTreeSet<_> = each()
            .map(|finding| (&finding.places[0].input, &finding.places[0].file))
            .collect();
        causes.push(Cause {
            severity,
            rule,
            files: files.len(),
            bytes: each().map(|finding| finding.bytes).sum(),
            download_bytes: each()
                .filter_map(|finding| finding.download_bytes)
                .reduce(|a, b| a + b),
            findings,
        });
    }
    causes.sort_by_key(|cause| {
        let harm = BY_HARM
            .iter()
            .position(|rule| *rule == cause.rule)
            .unwrap_or(BY_HARM.len());
        (
            cause.severity,
            harm,
            Reverse((cause.bytes, cause.findings.len())),
        )
    });
    causes
}
