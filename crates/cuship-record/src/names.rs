//! The names that the auditor and its readers must agree on.

/// The C library's functions with which a constructor changes more than its own library, one on a line.
pub const EFFECTS: &str = include_str!("../auditor/effects.txt");

/// Whether a library is one that all others call from their constructors, whether or not they are in use.
pub fn is_runtime(name: &str) -> bool {
    include_str!("../auditor/runtimes.txt")
        .lines()
        .any(|start| name.starts_with(start))
}
