//! The rules. A new one is a file here and a name in this list.

use cuship_base::{Error, invalid};

use crate::rule::Rule;

/// What the rules have in common.
mod prelude {
    pub(super) use crate::checked::{Checked, CheckedObject};
    pub(super) use crate::config::Config;
    pub(super) use crate::finding::{Findings, Severity};
    pub(super) use crate::rule::Rule;
    pub(super) use crate::subject::Subject;
    pub(super) use cuship_base::{first_few, human_bytes, plural};
    pub(super) use cuship_inventory::estimates::DownloadShares;
}

mod broken_fatbin_pointer;
mod conda_prefix;
mod cross_tu_launch;
mod device_debug_info;
mod driver_too_old;
mod duplicate_kernel;
mod exported_kernel;
mod kernel_odr_mismatch;
mod missing_gpu;
mod no_forward_ptx;
mod redundant_ptx;
mod size_budget;
mod symbol_too_new;
mod uncompressed_device_code;
mod undeclared_dependency;

/// Every rule, in the order in which `cuship check --explain all` describes them.
pub static RULES: &[Rule] = &[
    cross_tu_launch::RULE,
    kernel_odr_mismatch::RULE,
    duplicate_kernel::RULE,
    exported_kernel::RULE,
    redundant_ptx::RULE,
    no_forward_ptx::RULE,
    uncompressed_device_code::RULE,
    device_debug_info::RULE,
    missing_gpu::RULE,
    driver_too_old::RULE,
    size_budget::RULE,
    symbol_too_new::RULE,
    undeclared_dependency::RULE,
    broken_fatbin_pointer::RULE,
    conda_prefix::RULE,
];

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
