//! `cuship prune`.

use cuship_prune::Spares;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use cuship_inventory::Patterns;
use cuship_package::Variant;
use cuship_prune::{Caution, Policy, Usage};

use super::precompile::Compiling;
use super::rewrite::{Destination, Storage};
use super::{Outcome, prune_summary};
use crate::context::{Context, Inputs};
use crate::render::{self, Format, formats};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cuship prune libtorch_cuda.so --gpu H100 -o small.so\n  cuship prune .venv --gpu L4,H100 --in-place\n  cuship prune .venv --gpu H100 --strip --usage usage.json --spare /srv/spare --in-place\n  cuship prune dist/*.whl --gpu all --dry-run --explain"
)]
pub(crate) struct Args {
    /// Keep what these GPUs would load: H100, "RTX 4090", sm_90, 9.0, native or all
    #[arg(long, value_name = "LIST")]
    gpu: Vec<String>,
    /// Keep exactly these targets, in any form that `cuship arch` reads
    #[arg(
        long,
        value_name = "LIST",
        conflicts_with = "gpu",
        allow_hyphen_values = true
    )]
    arch: Vec<String>,
    /// Also keep the newest PTX, for future GPUs
    #[arg(long)]
    keep_ptx: bool,
    /// Drop host symbols and debug information from libraries and programs
    #[arg(long)]
    strip: bool,
    /// Drop debug and line information from cubins and PTX
    #[arg(long)]
    strip_device: bool,
    /// Remove the loose cubin, fatbin and PTX files that no kept GPU can load
    #[arg(long)]
    drop_files: bool,
    /// Store identical binaries once, as hard links; a zip file has none
    #[arg(long)]
    link_duplicates: bool,
    /// Remove the files and directories that match
    #[arg(long, value_name = "GLOB")]
    remove: Vec<String>,
    /// Replace the libraries that this recording did not use with stubs; see `cuship record`. A log of fetches adds to it
    #[arg(long, value_name = "FILE")]
    usage: Vec<PathBuf>,
    /// Keep those libraries in this directory or at docker://HOST/NAME, from where their stubs restore them
    #[arg(long, value_name = "PLACE", requires = "usage")]
    spare: Option<String>,
    /// Where the stubs are to look, if that is another path, repository or an https:// folder
    #[arg(long, value_name = "PLACE", requires = "spare")]
    spare_at: Option<String>,
    /// A build of cuship-spare for another processor or an older glibc [default: the one beside cuship]
    #[arg(long, value_name = "FILE", requires = "spare", hide_short_help = true)]
    spare_helper: Vec<PathBuf>,
    /// Prune even if something would stop working, and name each loss
    #[arg(long)]
    force: bool,
    /// Refuse unless the result runs on every requested GPU, and exit with 2 if a file was not read
    #[arg(long, conflicts_with = "force")]
    strict: bool,
    /// Label each wheel or conda package, so that it can be published beside its original; -o is a directory
    #[arg(long, value_name = "LABEL", conflicts_with = "in_place")]
    variant: Option<String>,
    /// Write a wheel for each generation of GPUs, a fallback and an index, among which installers choose by themselves; -o is a directory
    #[arg(long, conflicts_with_all = ["in_place", "variant", "arch", "precompile"])]
    wheel_variants: bool,
    /// First compile the PTX that the GPUs would load, as `cuship precompile` does
    #[arg(long, conflicts_with = "arch")]
    precompile: bool,
    #[command(flatten)]
    compiling: Compiling,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    inputs: Inputs,
    /// Say what goes, what stays and why
    #[arg(long)]
    explain: bool,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&[]))]
    format: Format,
}

impl Args {
    fn policy(&self, context: &Context) -> Result<Policy> {
        let mut policy = self.storage.policy(context);
        if self.arch.is_empty() {
            let has_other_work = self.strip
                || self.wheel_variants
                || self.strip_device
                || self.link_duplicates
                || !self.remove.is_empty()
                || !self.usage.is_empty();
            match context.gpus(&self.gpu)? {
                Some(gpus) => {
                    if self.gpu.is_empty() {
                        let (list, file) = (
                            context.settings.gpu.0.join(", "),
                            context.settings.path.display(),
                        );
                        render::note(format!(
                            "keeping only the code for {list}, as `gpu` in {file} says; --no-config ignores that file"
                        ));
                    }
                    policy.gpus = gpus;
                }
                None if has_other_work && !self.drop_files => {}
                None => bail!("say what to keep, with --gpu (such as --gpu H100) or --arch"),
            }
        } else {
            policy.targets = super::arch::parse_list(&self.arch.join(" "))
                .context("--arch")?
                .codes();
        }
        policy.keep_ptx = self.keep_ptx || context.settings.keep_ptx;
        if self.force {
            policy.caution = Caution::Force;
        } else if self.strict {
            policy.caution = Caution::Strict;
        }

        anyhow::ensure!(
            policy.compression.level.is_none()
                || policy.compression.codec.is_some()
                || self.strip_device,
            "--level needs --compress zstd"
        );
        policy.strip = self.strip;
        policy.strip_device = self.strip_device;
        policy.link_duplicates = self.link_duplicates;
        policy.drop_files = self.drop_files;
        policy.remove = Patterns::new(&self.remove)?;
        if !self.usage.is_empty() {
            policy.usage = Some(Usage::load(&self.usage)?);
        }
        if let Some(place) = &self.spare {
            let installed = std::env::current_exe()?.with_file_name(cuship_spare::HELPER_NAME);
            let helpers: Vec<_> = self
                .spare_helper
                .iter()
                .cloned()
                .chain((self.spare_helper.is_empty() || installed.exists()).then_some(installed))
                .collect();
            policy.spares = Some(Spares::new(
                place,
                self.spare_at.as_deref(),
                &helpers,
                context.trust(),
            )?);
        }
        if self.precompile {
            policy.precompile = Some(self.compiling.settings(&policy.gpus, &self.inputs.paths)?);
        }
        Ok(policy)
    }

    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let policy = self.policy(context)?;
        if self.wheel_variants {
            let done =
                super::wheel_variants::write(policy, &self.destination, &self.inputs, context)?;
            let policy = self.storage.policy(context);
            prune_summary::print(self.format, &done, &policy, self.explain)?;
            return Ok(prune_summary::outcome(&done, &policy, self.strict));
        }
        let variant = self
            .variant
            .as_ref()
            .map(|label| {
                Variant::new(label, policy.cuda_arch_bound())
                    .map(|variant| variant.among(&self.inputs.paths))
                    .context("--variant takes letters and digits with dots between, such as sm90")
            })
            .transpose()?;
        let done = self
            .destination
            .run(variant.clone(), &self.inputs, &policy, context)?;
        let (reports, errors) = (&done.inputs, &done.errors);
        if variant.is_some()
            && reports
                .iter()
                .any(|report| report.output.is_some() && report.path.ends_with(".whl"))
        {
            render::note(
                "PyPI refuses local versions, and pip prefers one to the original wherever it sees both; see docs/maintainers.md",
            );
        }
        for pattern in policy.remove.unused().filter(|_| errors.is_empty()) {
            render::warning(format!("--remove {pattern} matches nothing"));
        }
        let lone_file = reports
            .iter()
            .map(|report| report.files.len())
            .sum::<usize>()
            == 1;
        prune_summary::print(
            self.format,
            &done,
            &policy,
            self.explain || (self.destination.dry_run && lone_file),
        )?;
        let compiled = self
            .compiling
            .outcome(reports, &self.inputs.paths, self.strict);
        Ok(prune_summary::outcome(&done, &policy, self.strict).max(compiled))
    }
}
