//! What changed between two builds.

mod gpus;
mod resources;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::LazyLock;

use cuship_arch::{Driver, GpuSet, Sm};
use cuship_inventory::{File, Input, Inventory};
use rayon::prelude::*;
use regex::Regex;
use serde::Serialize;

use crate::size::{self, By, Query, Row};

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

/// A way in which a new build serves its users worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gate {
    /// A GPU has code in fewer fatbins than before, or in none.
    LostGpu,
    /// A GPU that had cubins must now compile PTX or LTO-IR first.
    NativeToJit,
    /// A GPU needs a newer driver than before.
    RaisedDriver,
    /// The whole grew by more than [`Promises::max_growth`].
    Growth,
    /// A kernel uses more registers.
    Registers,
    /// A kernel uses more stack, as when it starts to spill.
    Stack,
    /// A kernel uses more static shared memory.
    SharedMemory,
}

/// How much a build may grow.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Allowance {
    /// This many bytes.
    Bytes(u64),
    /// This many hundredths of its old size.
    Percent(f64),
}

/// What a new build is held to. By default, that is every GPU that the old one served.
#[derive(Debug, Clone, Default)]
pub struct Promises {
    /// The only GPUs that matter.
    pub gpus: Option<GpuSet>,
    /// GPUs that are given up on purpose.
    pub dropped: BTreeSet<Sm>,
    /// The oldest driver may rise as far as this.
    pub min_driver: Option<Driver>,
    /// Of the download if both builds are packages, and otherwise of the stored bytes.
    pub max_growth: Option<Allowance>,
    /// Whether to compare the registers, stack and shared memory of kernels, which must have been read.
    pub compares_kernels: bool,
}

impl Promises {
    fn covers(&self, gpu: Sm) -> bool {
        !self.dropped.contains(&gpu)
            && self
                .gpus
                .as_ref()
                .is_none_or(|gpus| gpus.all || gpus.named.contains(&gpu))
    }

    fn excess(&self, growth: &Growth) -> Option<Regression> {
        let (what, [old, new]) = growth
            .download
            .map_or(("stored size", growth.stored), |download| {
                ("download", download)
            });
        let allowed = match self.max_growth? {
            Allowance::Bytes(bytes) => bytes,
            Allowance::Percent(percent) => (old as f64 * percent / 100.0) as u64,
        };
        (new > old.saturating_add(allowed)).then(|| Regression {
            gate: Gate::Growth,
            file: "[all files]".into(),
            gpus: Vec::new(),
            detail: format!(
                "the {what} grew by {}, and may grow by {}",
                cuship_base::human_bytes(new - old),
                cuship_base::human_bytes(allowed)
            ),
            is_accepted: false,
        })
    }
}

impl Gate {
    /// The gates for GPUs and drivers, in the order of reports.
    pub const ALL: [Self; 3] = [Self::LostGpu, Self::NativeToJit, Self::RaisedDriver];
    /// The gates that need [`Promises::compares_kernels`].
    pub const FOR_KERNELS: &[Self] = &[Self::Registers, Self::Stack, Self::SharedMemory];
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LostGpu => "lost-gpu",
            Self::NativeToJit => "native-to-jit",
            Self::RaisedDriver => "raised-driver",
            Self::Growth => "growth",
            Self::Registers => "registers",
            Self::Stack => "stack",
            Self::SharedMemory => "shared-memory",
        })
    }
}

/// One way in which one file got worse, for all the GPUs that it affects alike.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Regression {
    /// The class of change, by which a caller decides whether to fail.
    pub gate: Gate,
    /// The file's name in both builds, or `[all files]` if only the whole shows the change.
    pub file: String,
    /// The GPUs that are served worse.
    pub gpus: Vec<Sm>,
    /// The change in words, with its figures.
    pub detail: String,
    #[serde(skip)]
    is_accepted: bool,
}

impl Report {
    /// Compares two builds, grouping bytes as `query` says. Files whose names differ only in
    /// versions and hashes count as one.
    pub fn new(old: &Inventory, new: &Inventory, query: &Query, promises: &Promises) -> Self {
        let names = Matcher::new(old, new);
        let [before, after] = [old, new]
            .map(|inventory| size::tally(inventory, query, |input, file| names.key(input, file)));
        let growth = Growth::between(before, after, &query.by, query.top);
        let mut found = gpus::regressions(old, new, &names, promises);
        found.extend(promises.excess(&growth));
        if promises.compares_kernels {
            found.extend(resources::regressions(old, new, &names, promises));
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

/// Gives one name to a file in both builds.
struct Matcher<'m> {
    /// The new name, if each build is a single file.
    single: Option<&'m str>,
    in_both: BTreeSet<&'m str>,
}

impl<'m> Matcher<'m> {
    fn new(old: &'m Inventory, new: &'m Inventory) -> Self {
        let names = |inventory: &'m Inventory| {
            inventory
                .inputs
                .iter()
                .flat_map(|input| &input.files)
                .map(|file| file.name.as_str())
                .collect::<BTreeSet<_>>()
        };
        let (old, new) = (names(old), names(new));
        let is_single = old.len() == 1 && new.len() == 1;
        Self {
            single: if is_single {
                new.first().copied()
            } else {
                None
            },
            in_both: &old & &new,
        }
    }

    fn key(&self, _: &Input, file: &File) -> String {
        match self.single {
            Some(name) => name.to_owned(),
            None if self.in_both.contains(file.name.as_str()) => file.name.clone(),
            None => without_versions(&file.name),
        }
    }
}

/// A path without versions, CUDA and Python tags, and the hashes that auditwheel adds. `sm90` stays.
pub fn without_versions(path: &str) -> String {
    static VERSION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\.so)(?:\.\d+)+$|-[0-9a-f]{8}\b|\d+(?:\.\d+)+[a-z0-9+]*|(cu|cuda|cpython-|cp|python)\d+")
            .expect("valid")
    });
    VERSION.replace_all(path, "$1$2*").replace(".so*", ".so")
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
