//! Files that are made from nothing, and written where the user says.
//!
//! In `--write-baseline a.whl b.whl` the name of the baseline was forgotten, and the first input has
//! taken its place. So such a file replaces only an empty file or another of its own kind.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use cuship_base::{Result, unsafe_output};
use cuship_disk::Staged;
use cuship_disk::paths::check_replaceable;

use crate::kind::Kind;

/// How much of an existing file is read to tell its kind.
const HEAD_SIZE: u64 = 4096;

/// A kind of file that cuship generates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Generated {
    /// The findings that `check` is to pass over.
    Baseline,
    /// What `size --save` writes.
    Inventory,
    /// What `jit build` writes.
    FragmentPack,
    /// One rule for make.
    Depfile,
    /// A script that moves sections, and leaves the rest to the linker.
    LinkerScript,
    /// What `record` writes.
    Recording,
}

impl Generated {
    /// Gives `path` these contents at once, unless that would destroy a file of another kind.
    pub fn write(self, path: &Path, contents: &[u8]) -> Result<()> {
        self.check(path)?;
        Ok(Staged::write(path, contents)?)
    }

    /// Whether [`Self::write`] would refuse `path`.
    pub fn check(self, path: &Path) -> Result<()> {
        let name = self.name();
        check_replaceable(path)?;
        if Kind::at(path).is_some() {
            return Err(unsafe_output(format!(
                "that is the name of a package; name another file for the {name}"
            )));
        }
        if !path.exists() {
            return Ok(());
        }
        let mut head = Vec::new();
        File::open(path)?.take(HEAD_SIZE).read_to_end(&mut head)?;
        if !head.is_empty() && !self.begins_with(&head) {
            return Err(unsafe_output(format!(
                "it exists and is no {name}; name another file, or remove this one first"
            )));
        }
        Ok(())
    }

    fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Inventory => "inventory",
            Self::FragmentPack => "fragment pack",
            Self::Depfile => "depfile",
            Self::Recording => "recording",
            Self::LinkerScript => "linker script of cuship's",
        }
    }

    /// Looks no closer than it must, since a damaged file is a good reason to write a new one.
    fn begins_with(self, head: &[u8]) -> bool {
        let (text, _, _) = encoding_rs::UTF_8.decode(head);
        let is_text = !text.contains('\0');
        let is_json = is_text && text.trim_start().starts_with('{');
        match self {
            Self::Baseline => is_json && text.contains("\"baseline_version\""),
            Self::Inventory => is_json && text.contains("\"inventory_version\""),
            Self::Recording => is_json && text.contains("\"usage_version\""),
            Self::FragmentPack => head.starts_with(b"CUSHIPJP"),
            Self::Depfile => is_text && !is_json && is_one_rule(&text),
            Self::LinkerScript => {
                is_text && text.contains(".nv_fatbin") && text.contains("INSERT AFTER")
            }
        }
    }
}

fn is_one_rule(text: &str) -> bool {
    let joined = text.replace("\\\n", " ");
    let rule = joined.trim_end();
    !rule.contains('\n') && (rule.contains(": ") || rule.ends_with(':'))
}
