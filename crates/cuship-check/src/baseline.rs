//! The findings that a project had when it adopted `check`.

use std::collections::BTreeSet;
use std::path::Path;

use cuship_base::{At, Error, invalid};
use cuship_inventory::symbol;
use serde::{Deserialize, Serialize};

use crate::finding::Finding;

const VERSION: u32 = 1;

/// Known findings. They are matched across version numbers and per-build hashes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Baseline {
    baseline_version: u32,
    #[serde(default)]
    findings: BTreeSet<Known>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Known {
    rule: String,
    file: String,
    symbol: Option<String>,
}

impl Known {
    fn of(finding: &Finding) -> Self {
        let symbol = finding
            .symbol
            .as_ref()
            .map(|name| symbol::without_hashes(name).into_owned());
        Self {
            rule: finding.rule.to_owned(),
            file: cuship_report::diff::without_versions(&finding.places[0].file),
            symbol,
        }
    }
}

impl Baseline {
    /// A baseline that silences these findings, by their rule, file and symbol.
    pub fn of(findings: &[Finding]) -> Self {
        Self {
            baseline_version: VERSION,
            findings: findings.iter().map(Known::of).collect(),
        }
    }

    /// Reads what [`Self::save`] wrote, in this release or an earlier one.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let fail = |cause: String| invalid(cause).at(path.display());
        let baseline: Self = serde_json::from_str(&cuship_disk::read_text(path).at(path)?)
            .map_err(|error| {
                fail(format!(
                    "not a baseline that --write-baseline wrote: {error}"
                ))
            })?;
        if baseline.baseline_version > VERSION {
            Err(fail("this baseline needs a newer cuship".into()))
        } else {
            Ok(baseline)
        }
    }

    /// Writes sorted JSON, so that changes review well. The file is replaced atomically.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        let text = serde_json::to_string_pretty(self)
            .map_err(|error| invalid(error).at(path.display()))?
            + "\n";
        cuship_package::Generated::Baseline
            .write(path, text.as_bytes())
            .map_err(|error| invalid(error).at(path.display()))
    }

    pub(crate) fn holds(&self, finding: &Finding) -> bool {
        !self.findings.is_empty() && self.findings.contains(&Known::of(finding))
    }
}
