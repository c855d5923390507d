//! `cuship precompile`, and what `prune --precompile` shares with it.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use cuship_arch::GpuSet;
use cuship_base::human_bytes;
use cuship_prune::Report;
use cuship_prune::precompile::{Obstacle, Precompile, Ptxas};

use super::rewrite::{Destination, Storage};
use super::{Outcome, prune_summary};
use crate::compilers;
use crate::context::{Context, Inputs};
use crate::render::{self, Format, formats};
use crate::settings::Size;

#[derive(clap::Args)]
#[command(
    after_help = "Needs a ptxas, and no GPU. Exits with 1 if a module did not compile, or much PTX is left.\n\nExamples:\n  cuship precompile .venv --gpu H100 --in-place\n  cuship precompile libfoo.so --gpu B200 --min-driver 580 -o fast.so"
)]
pub(crate) struct Args {
    /// Add cubins for these GPUs: H100, "RTX 4090", sm_90, 9.0 or native
    #[arg(long, value_name = "LIST")]
    gpu: Vec<String>,
    #[command(flatten)]
    compiling: Compiling,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    inputs: Inputs,
    /// Exit with 1 if any PTX is left to the driver, and with 2 if a file was not read
    #[arg(long)]
    strict: bool,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&[]))]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct Compiling {
    /// Choose among these compilers, not those of the PATH, toolkits, conda and wheels
    #[arg(long, value_name = "PATH")]
    ptxas: Vec<PathBuf>,
    /// Keep compiled cubins here [default: ~/.cache/cuship/precompile]
    #[arg(long, value_name = "DIR", conflicts_with = "no_cache")]
    cache: Option<PathBuf>,
    /// Keep no cubins for later runs
    #[arg(long)]
    no_cache: bool,
    /// The size that the cache may take
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "4GiB",
        hide_short_help = true
    )]
    cache_size: Size,
    /// Exit with 1 if a GPU would still compile more PTX than this
    #[arg(long, value_name = "SIZE", default_value = "1MiB")]
    allow_ptx: Size,
}

impl Compiling {
    pub(super) fn settings(&self, gpus: &GpuSet, inputs: &[PathBuf]) -> Result<Precompile> {
        ensure!(
            !gpus.all && !gpus.named.is_empty(),
            "name each GPU to compile for, as in --gpu A100,H100"
        );
        let mut settings = Precompile::default();
        settings.gpus.clone_from(&gpus.named);
        settings.cache_size = self.cache_size.0;
        settings.compilers = self
            .ptxas
            .iter()
            .map(|path| Ptxas::at(path))
            .collect::<Result<_, _>>()?;
        if self.ptxas.is_empty() {
            let outside = compilers::installed()
                .into_iter()
                .filter(|path| !compilers::lies_in(path, inputs));
            settings.compilers = outside.filter_map(|path| Ptxas::at(&path).ok()).collect();
        }
        let caches = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        let usual = caches
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .map(|path| path.join("cuship/precompile"));
        settings.cache = self.cache.clone().or(usual).filter(|_| !self.no_cache);
        Ok(settings)
    }

    /// Tells of the modules that did not compile, and says what they mean for the exit status.
    pub(super) fn outcome(&self, reports: &[Report], inputs: &[PathBuf], strict: bool) -> Outcome {
        let files = || reports.iter().flat_map(|report| &report.files);
        let left = || files().flat_map(|file| &file.left_as_ptx);
        let mut lacking: Vec<_> = left()
            .filter(|left| left.reason == Obstacle::NoCompiler)
            .map(|left| &left.message)
            .collect();
        lacking.sort();
        lacking.dedup();
        let is_complete = lacking.is_empty() || files().any(|file| !file.precompiled.is_empty());
        if !is_complete {
            lacking.iter().for_each(render::error);
        }
        let inside = || {
            compilers::installed()
                .into_iter()
                .find(|path| compilers::lies_in(path, inputs))
        };
        if let Some(path) = (!lacking.is_empty() && self.ptxas.is_empty())
            .then(inside)
            .flatten()
        {
            render::note(format!(
                "{} lies in the input, so it runs only if --ptxas names it",
                path.display()
            ));
        }
        // Code that is not linked yet is in no program's first start.
        let mut by_gpu: BTreeMap<_, u64> = BTreeMap::new();
        for left in left().filter(|left| left.reason != Obstacle::Relocatable) {
            *by_gpu.entry(left.gpu).or_default() += left.ptx_bytes;
        }
        by_gpu.retain(|_, bytes| *bytes > self.allow_ptx.0);
        for (gpu, &bytes) in &by_gpu {
            render::warning(format!(
                "{gpu} would still compile {} of PTX, which is more than --allow-ptx {}",
                human_bytes(bytes),
                human_bytes(self.allow_ptx.0)
            ));
        }
        Outcome::of(
            is_complete,
            !by_gpu.is_empty() || left().any(|left| strict || left.reason.is_fault()),
        )
    }
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let gpus = context
            .gpus(&self.gpu)?
            .context("say what to compile for, with --gpu (such as --gpu H100)")?;
        let mut policy = self.storage.policy(context);
        policy.precompile = Some(self.compiling.settings(&gpus, &self.inputs.paths)?);
        let done = self.destination.run(None, &self.inputs, &policy, context)?;
        prune_summary::print(self.format, &done, &policy, false)?;
        let compiled = self
            .compiling
            .outcome(&done.inputs, &self.inputs.paths, self.strict);
        Ok(prune_summary::outcome(&done, &policy, self.strict).max(compiled))
    }
}
