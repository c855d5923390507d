//! What makes a file one that a program can do without.
//!
//! Nothing in a binary says that it is optional. A file that cannot work is excused only on evidence
//! that its authors knew. This module names the kinds of evidence, for GPUs and for libraries alike.

use std::sync::LazyLock;

use cuship_base::file_name;
use cuship_binary::Format;
use cuship_inventory::File;
use regex::Regex;
use serde::Serialize;

/// What a file is to the program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Nothing suggests that the program can do without it.
    Main,
    /// It is meant for other GPUs or libraries, and the files around it work without it.
    Optional,
    /// It has a twin for another GPU or CUDA version that does better.
    Alternative,
    /// An object or an archive beside linked files, which no program loads.
    LinkInput,
    /// It lies apart from the programs and packages of an environment, and none of those loads it.
    Unreached,
}

/// Python imports these one by one, and can go on if one fails.
pub fn is_module(file: &File) -> bool {
    let name = file_name(&file.name);
    file.format == Format::SharedLibrary
        && (!name.starts_with("lib") || name.contains(".cpython-") || name.contains(".abi3."))
}

/// What alternatives have in common: a path without the GPU or the CUDA version that it names, as in `sm90/ops.so` or `libops_cuda124.so`.
pub fn family_of(path: &str) -> Option<String> {
    static VARIANT: LazyLock<Regex> = LazyLock::new(|| {
        let numbered = r"(sm|cc|cuda|cu|compute|arch)[_-]?v?\d+(\.\d+)?[af]?";
        let named = "maxwell|pascal|volta|turing|ampere|hopper|blackwell";
        Regex::new(&format!("{numbered}|{named}")).expect("valid")
    });
    let path = short_name(path).to_ascii_lowercase();
    VARIANT
        .is_match(&path)
        .then(|| VARIANT.replace_all(&path, "*").into_owned())
}

const SITE_DIRECTORIES: [&str; 2] = ["site-packages/", "dist-packages/"];

/// A path without all that leads up to a Python environment's packages.
pub(crate) fn short_name(path: &str) -> &str {
    let inside = SITE_DIRECTORIES
        .iter()
        .find_map(|site| Some(path.rsplit_once(site)?.1));
    inside.unwrap_or(path)
}
