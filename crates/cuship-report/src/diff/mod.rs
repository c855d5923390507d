//! What changed between two builds.

mod gates;
mod gpus;
mod names;
mod resources;

use std::collections::BTreeMap;

use cuship_inventory::Inventory;
use rayon::prelude::*;
use serde::Serialize;

use crate::size::{self, By, Query, Row};
pub use gates::{Allowance, Gate, Promises, Regression};
use names::Matcher;
pub use names::without_versions;

/// How a new build differs from an old one, in the GPUs that it serves and in its bytes.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// Where users are served worse than before, sorted by gate.
    pub regressions: Vec<Regression>,
    /// The same, where that breaks no promise.
    pub accepted: Vec<Regression>,
    /// The total, with the groups that changed as its descendants, the largest change first.
    pub growth: Growth,
}

/// One group of bytes in both builds, old and then new.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Growth {
    /// The group's label, as in [`Row::name`].
    pub name: String,
    /// The bytes in the file, or in the installed package.
    pub stored: [u64; 2],
    /// Whether either side counts only some of a compressed image.
    pub stored_is_estimate: bool,
    /// The bytes once images are decompressed.
    pub unpacked: [u64; 2],
    /// The bytes in the package, if both builds are packages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub download: Option<[u64; 2]>,
    /// Whether either side counts only some of a compressed file or package.
    pub download_is_estimate: bool,
    /// How many distinct kernels the group has.
    pub kernels: [usize; 2],
    /// The groups of the next level that changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Growth>,
}

impl Report {
    pub fn fails(&self, promises: &Promises) -> bool {
        self.regressions
            .iter()
            .any(|found| found.gate == Gate::Growth || promises.gates.contains(&found.gate))
    }

    /// Compares two builds, grouping bytes as `query` says. Files whose names differ only in
    /// versions and hashes count as one.
    pub fn new(old: &Inventory, new: &Inventory, query: &Query, promises: &Promises) -> Self {
        let (names, query) = (
            Matcher::new(old, new),
            &Query {
                across_builds: true,
                ..query.clone()
            },
        );
        let [before, after] = [old, new]
            .map(|inventory| size::tally(inventory, query, |input, file| names.key(input, file)));
        let growth = Growth::between(before, after, &query.by, query.top);
        let mut found = gpus::regressions(old, new, &names, promises);
        found.extend(promises.excess(growth.stored, growth.download));
        if promises.compares_kernels() {
            let of_kernels = resources::regressions(old, new, &names, promises).into_iter();
            found.extend(of_kernels.filter(|regression| promises.gates.contains(&regression.gate)));
        }
        found.sort_by_key(|regression| regression.gate);
        let (accepted, regressions) = found
            .into_iter()
            .partition(|regression| regression.is_accepted);
        Self {
            regressions,
            accepted,
            growth,
        }
    }
}

impl Growth {
    /// The stored bytes that the new build adds; negative if it is smaller.
    pub fn change(&self) -> i64 {
        let [old, new] = self.stored;
        new as i64 - old as i64
    }

    fn between(old: Row, new: Row, by: &[By], top: Option<usize>) -> Self {
        // A row that one build lacks has no name on that side.
        let both_packages = [&old, &new]
            .iter()
            .all(|row| row.download.is_some() || row.name.is_empty());
        let mut growth = Self {
            name: if new.name.is_empty() {
                old.name
            } else {
                new.name
            },
            stored: [old.stored, new.stored],
            stored_is_estimate: old.stored_is_estimate || new.stored_is_estimate,
            unpacked: [old.unpacked, new.unpacked],
            download: (both_packages && old.download.or(new.download).is_some())
                .then(|| [old.download, new.download].map(Option::unwrap_or_default)),
            download_is_estimate: old.download_is_estimate || new.download_is_estimate,
            kernels: [old.kernels, new.kernels],
            children: Vec::new(),
        };
        let [level, below @ ..] = by else {
            return growth;
        };
        let mut pairs = changed_pairs(old.children, new.children);
        let folded = size::fold_away(&mut pairs, top);
        let child = |(old, new)| {
            let child = Self::between(old, new, below, top);
            Self {
                name: size::readable(*level, child.name),
                ..child
            }
        };
        growth.children = pairs.into_par_iter().map(child).collect();
        if !folded.is_empty() {
            let (old, new): (Vec<_>, Vec<_>) = folded.into_iter().unzip();
            let (old, new) = (Row::sum(&old, *level), Row::sum(&new, *level));
            growth.children.push(Self::between(old, new, &[], None));
        }
        growth
    }
}

/// The old and new row of each name that changed, the largest change first.
fn changed_pairs(old: Vec<Row>, new: Vec<Row>) -> Vec<(Row, Row)> {
    let mut by_name: BTreeMap<String, (Row, Row)> = BTreeMap::new();
    for row in old {
        let (old, _) = by_name.entry(row.name.clone()).or_default();
        *old = row;
    }
    for row in new {
        let (_, new) = by_name.entry(row.name.clone()).or_default();
        *new = row;
    }
    let mut pairs: Vec<_> = by_name
        .into_values()
        .filter(|(old, new)| !same(old, new))
        .collect();
    pairs.sort_by_key(|(old, new)| std::cmp::Reverse(old.stored.abs_diff(new.stored)));
    pairs
}

/// Whether nothing changed, at this level or below.
fn same(old: &Row, new: &Row) -> bool {
    fn by_name(row: &Row) -> BTreeMap<&str, &Row> {
        row.children
            .iter()
            .map(|child| (child.name.as_str(), child))
            .collect()
    }
    let sizes = |row: &Row| (row.stored, row.unpacked, row.download, row.children.len());
    sizes(old) == sizes(new)
        && by_name(old)
            .into_iter()
            .zip(by_name(new))
            .all(|((a, old), (b, new))| a == b && same(old, new))
}
