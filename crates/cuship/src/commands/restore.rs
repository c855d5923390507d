//! `cuship restore`.

use std::path::PathBuf;

use anyhow::Result;
use cuship_inventory::Patterns;
use cuship_prune::{Policy, Restore};

use super::rewrite::Destination;
use super::{Outcome, prune_summary};
use crate::context::{Context, Inputs};
use crate::render::{self, Format, formats};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cuship restore .venv\n  cuship restore .venv --only 'libcufft*' --spare /mnt/spare"
)]
pub(crate) struct Args {
    /// The store to read [default: CUSHIP_SPARE, or else the one that each stub names]
    #[arg(long, value_name = "PLACE")]
    spare: Option<String>,
    /// Restore only the stubs that match
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    /// Write the result here, and leave the input as it is
    #[arg(long, short, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&[]))]
    format: Format,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let only = Patterns::new(&self.only)?;
        let policy = Policy {
            restore: Some(Restore::new(
                self.spare.as_deref(),
                only.clone(),
                context.trust(),
            )?),
            ..Policy::default()
        };
        let done =
            Destination::in_place_unless(self.output).run(None, &self.inputs, &policy, context)?;
        prune_summary::print(self.format, &done, &policy, false)?;
        only.unused().for_each(|pattern| {
            render::warning(format!("--only {pattern} matches no stub that has a store"))
        });
        if self.only.is_empty()
            && done.errors.is_empty()
            && done.inputs.iter().all(|report| report.restored.is_empty())
        {
            render::warning("there is no stub that has a store");
        }
        Ok(prune_summary::outcome(&done, &policy, false))
    }
}
