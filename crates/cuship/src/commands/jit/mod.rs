//! `cuship jit`, with a file for each of its commands.

mod advise;
mod build;
mod cache;
mod init;
mod list;
mod prelink;

use anyhow::Result;

use super::Outcome;
use crate::context::Context;
use crate::render::{Format, formats};

use advise::Advise;
use build::Build;
use cache::ShowCache;
use init::Init;
use list::List;
use prelink::Prelink;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Rank the kernel templates of a library by what the JIT would save
    Advise(Advise),
    /// Write a manifest and a first fragment for one of those templates
    Init(Init),
    /// Compile the fragments of a manifest into a pack
    Build(Build),
    /// List the kernels and fragments of a pack
    List(List),
    /// Fill a cache for named GPUs, so that nothing is linked at run time
    Prelink(Prelink),
    /// Show or clear the cache of linked kernels
    Cache(ShowCache),
}

#[derive(clap::Args)]
pub(crate) struct Output {
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&[]))]
    format: Format,
}

impl Command {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        match self {
            Self::Advise(args) => return args.run(context),
            Self::Init(args) => return args.run(context),
            Self::Build(args) => args.run()?,
            Self::List(args) => args.run()?,
            Self::Prelink(args) => args.run(context)?,
            Self::Cache(args) => args.run()?,
        }
        Ok(Outcome::Fine)
    }
}
