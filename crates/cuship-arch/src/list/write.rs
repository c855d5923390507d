//! Writing a list as one line.

use std::collections::BTreeMap;

use super::ArchList;
use crate::{Kind, Target};

/// A list in one dialect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Written {
    /// Ready to pass to the build system, but not quoted for a shell.
    pub text: String,
    /// What the dialect could not express.
    pub warnings: Vec<String>,
}

/// Which images a list has for one target.
#[derive(Default)]
struct Wanted {
    cubin: bool,
    ptx: bool,
}

impl ArchList {
    /// `80-real;90`.
    pub fn to_cmake(&self) -> Written {
        let (targets, warnings) = self.by_target("CMake");
        let mut words = Vec::new();
        for (target, wanted) in targets {
            let suffix = match (wanted.cubin, wanted.ptx) {
                (true, false) => "-real",
                (false, true) => "-virtual",
                _ => "",
            };
            words.push(target.number() + suffix);
        }
        Written {
            text: words.join(";"),
            warnings,
        }
    }

    /// `8.0;9.0+PTX`.
    pub fn to_torch(&self) -> Written {
        let (targets, mut warnings) = self.by_target("PyTorch");
        let mut words = Vec::new();
        for (target, wanted) in targets {
            if wanted.ptx && !wanted.cubin {
                warnings.push(format!(
                    "PyTorch cannot ask for PTX alone, so it will also build a cubin for {target}"
                ));
            }
            let suffix = if wanted.ptx { "+PTX" } else { "" };
            words.push(target.dotted() + suffix);
        }
        Written {
            text: words.join(";"),
            warnings,
        }
    }

    /// One flag for each image, without brackets or quotes that a shell would interpret.
    pub fn to_nvcc(&self) -> Written {
        let flags: Vec<_> = self
            .items
            .iter()
            .map(|item| {
                format!(
                    "-gencode=arch=compute_{},code={}",
                    item.via.number(),
                    item.code
                )
            })
            .collect();
        Written {
            text: flags.join(" "),
            warnings: Vec::new(),
        }
    }

    /// The list as far as a dialect with one word for each target can say it, and what is lost.
    fn by_target(&self, dialect: &str) -> (BTreeMap<Target, Wanted>, Vec<String>) {
        let mut warnings = Vec::new();
        let mut targets: BTreeMap<Target, Wanted> = BTreeMap::new();
        for item in &self.items {
            let wanted = targets.entry(item.code.target).or_default();
            if item.code.kind == Kind::Ptx {
                wanted.ptx = true;
            } else {
                wanted.cubin = true;
            }
            if item.code.kind == Kind::LtoIr {
                warnings.push(format!(
                    "a {dialect} list cannot ask for {}, so it asks for a cubin",
                    item.code
                ));
            } else if item.via != item.code.target {
                warnings.push(format!(
                    "a {dialect} list cannot build {} through compute_{}, so it builds it directly",
                    item.code,
                    item.via.number()
                ));
            }
        }
        (targets, warnings)
    }
}
