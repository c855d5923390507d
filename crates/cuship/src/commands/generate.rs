//! `cuship completions` and `cuship man`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::Outcome;
use crate::{Cli, render};

#[derive(clap::Args)]
pub(crate) struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub(super) fn run(self) -> Result<Outcome> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "cuship", &mut script);
        render::print(&String::from_utf8(script)?)?;
        Ok(Outcome::Fine)
    }
}

#[derive(clap::Args)]
pub(crate) struct Man {
    /// Such as ~/.local/share/man/man1
    directory: PathBuf,
}

impl Man {
    pub(super) fn run(self) -> Result<Outcome> {
        let written = std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.directory));
        written.with_context(|| self.directory.display().to_string())?;
        Ok(Outcome::Fine)
    }
}
