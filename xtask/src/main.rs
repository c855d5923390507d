//! Development tasks. Everything that they download goes under `CUSHIP_DEV_DIR`.

#![allow(clippy::print_stdout, reason = "this is a command line")]

mod bench;
mod bench_build_time;
mod bench_image;
mod corpus;
mod install;
mod race;
mod scale;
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
    /// Fetch them, and time cuship beside its peers
    Bench {
        /// Run only the benchmarks whose name holds this text
        #[arg(default_value = "")]
        filter: String,
    },
    /// Prune public packages, and compare each with its original; CUSHIP may name the program
    Corpus {
        /// Take only the packages whose line in xtask/data/corpus.txt holds this text; `environment` takes the whole environments
        #[arg(default_value = "")]
        filter: String,
    },
    /// Time generated inputs of the usual size and of ten times that
    Scale,
    /// Run each fuzz target; needs cargo-fuzz
    Fuzz {
        #[arg(default_value_t = 600)]
        seconds: u32,
        /// Run only these targets
        targets: Vec<String>,
    },
    /// Derive crates/cuship-inventory/data/symbols.txt from the CUDA releases
    Symbols,
}

fn dev_directory() -> PathBuf {
    let default = || {
        std::env::home_dir()
            .unwrap_or_default()
            .join(".cache/cuship-dev")
    };
    std::env::var_os("CUSHIP_DEV_DIR").map_or_else(default, PathBuf::from)
}

fn main() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("..")
            .canonicalize()?,
    );
    match Task::parse() {
        Task::Toolkits => install::toolkits(&sh),
        Task::Test => {
            install::toolkits(&sh)?;
            Ok(cmd!(
                sh,
                "cargo test --workspace --test cli --test cuda --test released -- --ignored"
            )
            .run()?)
        }
        Task::Inputs => install::inputs(&sh),
        Task::TestReal => {
            install::inputs(&sh)?;
            Ok(cmd!(sh, "cargo test --release --package cuship --test real -- --ignored --test-threads 1 --nocapture")
                .run()?)
        }
        Task::Bench { filter } => {
            install::inputs(&sh)?;
            bench::run(&sh, &filter)
        }
        Task::Corpus { filter } => corpus::run(&sh, &filter),
        Task::Scale => scale::run(&sh),
        Task::Fuzz { seconds, targets } => fuzz(&sh, seconds, targets),
        Task::Symbols => symbols::derive(&sh),
    }
}

fn fuzz(sh: &Shell, seconds: u32, mut targets: Vec<String>) -> Result<()> {
    if targets.is_empty() {
        targets = cmd!(sh, "cargo fuzz list")
            .read()?
            .lines()
            .map(str::to_owned)
            .collect();
    }
    // Debug assertions turn overflows into crashes. The parsers have no `unsafe` for a sanitizer to watch.
    let (build, time) = (
        ["--sanitizer=none", "--debug-assertions"],
        format!("-max_total_time={seconds}"),
    );
    for target in targets {
        let corpus = format!("fuzz/corpus/{target}");
        cmd!(sh, "bash fuzz/seed.sh {target} {corpus}").run()?;
        cmd!(
            sh,
            "cargo fuzz run {build...} {target} {corpus} -- {time} -timeout=5 -rss_limit_mb=2048"
        )
        .run()?;
    }
    Ok(())
}
