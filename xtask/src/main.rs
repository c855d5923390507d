//! Development tasks. Everything that they download goes under `CUSHIP_DEV_DIR`.

#![allow(clippy::print_stdout, reason = "this is a command line")]

mod install;
mod symbols;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

#[derive(Parser)]
enum Task {
    /// Install the pinned toolkits, peers and Python tools; needs micromamba and python3
    Toolkits,
    /// Install them, and run the tests that need them
    Test,
    /// Fetch the real wheels and static libraries (about 12 GB on disk)
    Inputs,
    /// Fetch them, and run the tests that need them
    TestReal,
    /// Derive crates/cuship-core/data/symbols.txt from the CUDA releases
    Symbols,
}

fn dev_directory() -> PathBuf {
    let default = || std::env::home_dir().unwrap_or_default().join(".cache/cuship-dev");
    std::env::var_os("CUSHIP_DEV_DIR").map_or_else(default, PathBuf::from)
}

fn main() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?);
    match Task::parse() {
        Task::Toolkits => install::toolkits(&sh),
        Task::Test => {
            install::toolkits(&sh)?;
            Ok(cmd!(sh, "cargo test --workspace --test cuda -- --ignored").run()?)
        }
        Task::Inputs => install::inputs(&sh),
        Task::TestReal => {
            install::inputs(&sh)?;
            Ok(cmd!(sh, "cargo test --release --package cuship --test real -- --ignored --test-threads 1 --nocapture")
                .run()?)
        }
        Task::Symbols => symbols::derive(&sh),
    }
}
