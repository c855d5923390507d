//! Holds today's program to what its releases promised. What is added since passes; what is removed
//! or changed fails.
//!
//! The files in `expected` list the released command lines and JSON fields, and `c/cuship` has the
//! released header. A release adds its new lines to them.

#[path = "../common/mod.rs"]
mod common;

mod c_abi;
mod cmake;
mod command_line;
mod formats;
mod reports;

/// The lines of a file in `expected`.
fn expected(name: &str) -> Vec<String> {
    let directory = common::repository().join("crates/cuship/tests/released/expected");
    let text = std::fs::read_to_string(directory.join(name)).unwrap();
    assert!(!text.trim().is_empty(), "{name} expects nothing");
    text.lines().map(str::to_owned).collect()
}
