//! One module for each command.

mod answer;
mod arch;
mod build_time;
mod check;
mod cmake_package;
mod compat;
mod diff;
mod doctor;
mod fit;
mod fleet;
mod generate;
mod jit;
mod link;
mod nvprune;
mod precompile;
mod precompile_summary;
mod prune;
mod prune_extras;
mod prune_summary;
mod recompress;
mod record;
mod restore;
mod rewrite;
mod size;
mod wheel_variants;

use anyhow::Result;

use crate::context::Context;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Drop the device code that your GPUs would never load
    Prune(prune::Args),
    /// Make a package as small as it can be with no GPU lost, or small enough for a limit
    Fit(fit::Args),
    /// Run a command, and note which libraries it uses, for `prune --usage`
    Record(record::Args),
    /// Put the libraries back that `prune --spare` replaced with stubs
    Restore(restore::Args),
    /// Compile PTX into cubins, so that first starts are fast
    Precompile(precompile::Args),
    /// Store device code with another codec
    Recompress(recompress::Args),
    /// Explain a file's bytes by architecture, template, kernel and more
    Size(size::Args),
    /// Compare two builds: growth, lost GPUs and raised drivers
    Diff(diff::Args),
    /// Read and convert architecture lists
    Arch(arch::Args),
    /// Say on which GPUs and drivers files will run
    Compat(compat::Args),
    /// Lint built CUDA code for ODR violations and packaging faults
    Check(check::Args),
    /// Find out why an environment's CUDA code does not work here
    Doctor(doctor::Args),
    /// Show where the time of a CUDA build goes, and what would save it
    BuildTime(build_time::Args),
    /// Compare linkers, write a CMake preset, or measure the room under the 2 GiB limit
    #[command(subcommand)]
    Link(link::Command),
    /// Build, list and prelink packs of LTO fragments
    #[command(subcommand)]
    Jit(jit::Command),
    /// Prune with nvprune's flags
    Nvprune(nvprune::Args),
    /// Write the CMake package and the JIT headers under a prefix
    CmakePackage(cmake_package::Args),
    /// Print a completion script for a shell
    Completions(generate::Completions),
    /// Write the man pages
    Man(generate::Man),
}

/// How a command ended, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    Fine,
    Findings,
    /// The cause has been reported.
    Failed,
}

impl Outcome {
    fn of(complete: bool, findings: bool) -> Self {
        match (complete, findings) {
            (false, _) => Self::Failed,
            (_, true) => Self::Findings,
            _ => Self::Fine,
        }
    }
}

impl Command {
    pub(crate) fn reads_settings(&self) -> bool {
        !matches!(
            self,
            Self::Nvprune(_)
                | Self::Arch(_)
                | Self::Completions(_)
                | Self::Man(_)
                | Self::CmakePackage(_)
        )
    }

    pub(crate) fn run(self, context: &Context) -> Result<Outcome> {
        match self {
            Self::Prune(args) => args.run(context),
            Self::Fit(args) => args.run(context),
            Self::Record(args) => args.run(),
            Self::Restore(args) => args.run(context),
            Self::Precompile(args) => args.run(context),
            Self::Recompress(args) => args.run(context),
            Self::Size(args) => args.run(context),
            Self::Diff(args) => args.run(context),
            Self::Arch(args) => args.run(),
            Self::Compat(args) => args.run(context),
            Self::Check(args) => args.run(context),
            Self::Doctor(args) => args.run(context),
            Self::BuildTime(args) => args.run(context),
            Self::Link(command) => command.run(context),
            Self::Jit(command) => command.run(context),
            Self::CmakePackage(args) => args.run(),
            Self::Nvprune(args) => args.run(context),
            Self::Completions(args) => args.run(),
            Self::Man(args) => args.run(),
        }
    }
}
