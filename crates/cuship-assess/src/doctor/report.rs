//! What doctor found.

use crate::stubs::Stubs;
use cuship_base::Error;
use cuship_inventory::Unread;
use serde::Serialize;

use crate::assessment::Diagnosis;
use crate::coverage::Answer;

/// What would go wrong with an environment on a machine.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    /// The worst for any of the GPUs.
    pub answer: Answer,
    /// The one that a program would meet first comes first.
    pub problems: Vec<Diagnosis>,
    /// Why the first start is slow, why it is uncertain whether the environment runs, or what fails if a program uses it.
    pub cautions: Vec<Diagnosis>,
    /// What is unusual, but not known to do harm.
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub stubs: Stubs,
    /// How many libraries and programs were examined.
    pub linked_files: usize,
    /// How many of those nothing leads to, so that they were not judged.
    pub unreached_files: usize,
    /// How many files hold CUDA code.
    pub device_files: usize,
    /// What the verdict does not cover.
    pub unexamined: Vec<String>,
    /// The version of each distribution that uses CUDA.
    pub packages: std::collections::BTreeMap<String, String>,
    /// How many binaries of any kind were read.
    pub binaries: usize,
    /// What looks like a binary, but could not be examined.
    pub unread: Vec<Unread>,
    /// The files that could not be read.
    pub errors: Vec<Error>,
}
