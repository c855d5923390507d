//! The command line: arguments, settings, progress and rendering.

mod child;
mod commands;
mod compilers;
mod context;
mod machine;
mod progress;
mod render;
mod settings;
mod signals;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Parser;

use commands::{Command, Outcome};
use context::{Context, GlobalArgs};

const EXIT_FINDINGS: u8 = 1;
const EXIT_FAILED: u8 = 2;

/// Shrinks CUDA libraries and wheels, explains their bytes, and says where they will run.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "Exit status: 0 fine, 1 a finding or a failed gate, 2 could not do it."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: GlobalArgs,
}

fn run(mut cli: Cli) -> Result<Outcome> {
    // It passes signals on, and reads no settings.
    if let Command::Record(args) = cli.command {
        return args.run();
    }
    if let Command::Doctor(args) = &mut cli.command {
        args.watch()?;
    }
    signals::install().context("cannot prepare for signals")?;
    let context = Context::new(cli.global, cli.command.reads_settings())?;
    context.with_deep_stack(|| cli.command.run(&context))
}

fn main() -> ExitCode {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments
        .first()
        .and_then(|program| Path::new(program).file_stem())
        .is_some_and(|name| name == "nvprune")
    {
        arguments.insert(1, "nvprune".into());
    }
    match run(Cli::parse_from(arguments)) {
        Ok(Outcome::Fine) => ExitCode::SUCCESS,
        Ok(Outcome::Findings) => ExitCode::from(EXIT_FINDINGS),
        Ok(Outcome::Failed) => ExitCode::from(EXIT_FAILED),
        Err(error) => {
            render::error(describe(&error));
            ExitCode::from(EXIT_FAILED)
        }
    }
}

/// An error with its causes. Our libraries' errors already quote their sources.
fn describe(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.ends_with(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
