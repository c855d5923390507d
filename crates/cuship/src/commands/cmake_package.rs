//! `cuship cmake-package`, for installations that bring only the program.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cuship_disk::Staged;

use super::Outcome;
use crate::render;

macro_rules! embedded {
    ($to:literal, $from:literal: $($name:literal),*) => {
        [$((concat!($to, $name), include_str!(concat!("../../", $from, $name)))),*]
    };
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to put share/cmake/cuship and include/cuship [default: above this program's bin, where CMake looks]
    prefix: Option<PathBuf>,
}

impl Args {
    pub(super) fn run(self) -> Result<Outcome> {
        let own_prefix = || Some(std::env::current_exe().ok()?.parent()?.parent()?.to_owned());
        let prefix = self.prefix.or_else(own_prefix).context("name the prefix")?;
        let package = embedded!("share/cmake/cuship/", "cmake/": "cuship-config.cmake", "cuship-config-version.cmake", "cuship-targets.cmake", "cuship-architectures.cmake", "cuship-overrides.cmake", "cuship-build.cmake", "cuship-prune.cmake", "cuship-jit.cmake");
        for (name, text) in package
            .into_iter()
            .chain(embedded!("include/cuship/", "include/cuship/": "jit.h", "jit.hpp"))
        {
            let path = prefix.join(name);
            std::fs::create_dir_all(path.with_file_name(""))
                .and_then(|()| Staged::write(&path, text.as_bytes()))
                .with_context(|| path.display().to_string())?;
        }
        render::print(&format!(
            "{}\n",
            prefix.join("share/cmake/cuship").display()
        ))?;
        Ok(Outcome::Fine)
    }
}
