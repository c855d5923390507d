//! Which symbolic links of a tree lead to more of it.

use std::path::{Path, PathBuf};

use cuship_disk::paths::parent;

/// What lies here belongs to the machine, and not to an environment that points at it.
const SYSTEM: [&str; 11] = [
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/proc", "/sys", "/dev", "/boot",
];

pub(super) enum Link {
    /// It leads nowhere, to the system, or to a directory around the link or the tree.
    Outward,
    /// It leads to this file or directory, which counts as part of the tree.
    Inward(PathBuf),
}

impl Link {
    /// `root` must be canonical.
    pub(super) fn at(link: &Path, root: &Path) -> Self {
        let (Ok(target), Ok(directory)) = (link.canonicalize(), parent(link).canonicalize()) else {
            return Self::Outward;
        };
        let encloses = root.starts_with(&target) || directory.starts_with(&target);
        let enters_system = SYSTEM
            .iter()
            .any(|system| target.starts_with(system) && !root.starts_with(system));
        // A virtual environment's programs that are links are the interpreter that it was made from.
        let is_interpreter =
            directory.ends_with("bin") && directory.with_file_name("pyvenv.cfg").is_file();
        if encloses || enters_system || is_interpreter {
            Self::Outward
        } else {
            Self::Inward(target)
        }
    }
}
