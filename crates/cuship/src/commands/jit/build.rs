//! `cuship jit build`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use cuship_base::{human_bytes, plural};
use cuship_jit_build::{Manifest, Nvcc};
use cuship_package::Generated;
use cuship_report::jit::RUNTIME_BYTES;
use indicatif::ProgressBar;
use serde_json::json;

use super::Output;
use crate::render;

#[derive(clap::Args)]
pub(crate) struct Build {
    /// The TOML file that names the kernels and fragments
    manifest: PathBuf,
    /// The pack to write
    #[arg(long, short, value_name = "PACK")]
    output: PathBuf,
    /// The compiler [default: CUDACXX, or the nvcc at hand]
    #[arg(long, value_name = "PATH")]
    nvcc: Option<PathBuf>,
    /// A further option for nvcc; paths in it must be absolute
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    nvcc_option: Vec<String>,
    /// Where to keep compiled fragments between builds [default: PACK.build]
    #[arg(long, value_name = "DIR")]
    build_dir: Option<PathBuf>,
    /// Write a Make rule that lists the sources and headers
    #[arg(long, value_name = "FILE")]
    depfile: Option<PathBuf>,
    #[command(flatten)]
    report: Output,
}

impl Build {
    pub(super) fn run(self) -> Result<()> {
        let manifest = Manifest::read(&self.manifest)?;
        let nvcc = self.find_nvcc()?;
        if let Some(path) = &self.depfile {
            Generated::Depfile
                .check(path)
                .with_context(|| path.display().to_string())?;
        }
        let count = manifest.variant_count();
        let bar = ProgressBar::new(count as u64);
        let built =
            cuship_jit_build::build(&manifest, &nvcc, &self.work_directory(), &|| bar.inc(1));
        bar.finish_and_clear();
        let built = built?;
        built.warnings.iter().for_each(render::warning);

        let mut inputs = built.dependencies.iter().chain([&self.manifest]);
        ensure!(
            !inputs.any(|input| is_same_file(input, &self.output)),
            "the output {} is one of the inputs",
            self.output.display()
        );
        Generated::FragmentPack
            .write(&self.output, built.pack.as_bytes())
            .with_context(|| self.output.display().to_string())?;
        if let Some(path) = &self.depfile {
            let rule = make_rule(&self.output, &built.dependencies);
            Generated::Depfile
                .write(path, rule.as_bytes())
                .with_context(|| path.display().to_string())?;
        }

        let size = built.pack.as_bytes().len() as u64;
        let other = built.precompiled;
        let data = json!({
            "fragments": count,
            "compiled": built.compiled,
            "size": size,
            "runtime_size": RUNTIME_BYTES,
            "seconds": other.pack_seconds,
            "combinations": other.combinations,
            "precompiled_size_per_gpu": other.bytes_per_gpu,
            "precompiled_seconds_per_gpu": other.seconds_per_gpu,
        });
        render::report(self.report.format, &data, |document| {
            document.paragraph(format!(
                "{}: {} in {}; {} compiled",
                self.output.display(),
                human_bytes(size),
                plural(count, "fragment"),
                built.compiled
            ));
            document.line(format!(
                "Precompiling its {} would take about {} for each GPU, so the pack and the runtime's {} are smaller {}.",
                plural(other.combinations as usize, "combination"),
                human_bytes(other.bytes_per_gpu),
                human_bytes(RUNTIME_BYTES), break_even((size + RUNTIME_BYTES) as f64, other.bytes_per_gpu as f64)
            ));
            if let Some((ours, theirs)) = other.pack_seconds.zip(other.seconds_per_gpu) {
                document.line(format!(
                    "It would take about {theirs:.1} s for each GPU, against the pack's {ours:.1} s, so the pack builds faster {}.",
                    break_even(ours, theirs)
                ));
            }
        })
    }

    fn find_nvcc(&self) -> Result<Nvcc> {
        let mut nvcc = match &self.nvcc {
            Some(path) => Nvcc::at(path)
                .with_context(|| format!("{} is not an nvcc that runs", path.display()))?,
            None => {
                Nvcc::find().context("nvcc was not found; put it on the PATH, or give --nvcc")?
            }
        };
        ensure!(
            nvcc.version.0 >= 12,
            "fragments need CUDA 12 or newer, but {} is {}",
            nvcc.path.display(),
            nvcc.version
        );
        nvcc.options = self.nvcc_option.clone();
        Ok(nvcc)
    }

    fn work_directory(&self) -> PathBuf {
        if let Some(directory) = &self.build_dir {
            return directory.clone();
        }
        let mut name = self.output.clone().into_os_string();
        name.push(".build");
        name.into()
    }
}

/// How many GPUs it takes for a pack to cost less than precompiling.
fn break_even(pack: f64, per_gpu: f64) -> String {
    const MOST_GPUS: f64 = 12.0;
    match (pack / per_gpu).floor() + 1.0 {
        ..=1.0 => "even for one".into(),
        count @ ..=MOST_GPUS => format!("only for {count} GPUs or more"),
        _ => "for no real list of GPUs".into(),
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    match (one.canonicalize(), other.canonicalize()) {
        (Ok(one), Ok(other)) => one == other,
        _ => false,
    }
}

fn make_rule(target: &Path, prerequisites: &BTreeSet<PathBuf>) -> String {
    let escape = |path: &Path| {
        path.to_string_lossy()
            .replace(' ', "\\ ")
            .replace('#', "\\#")
            .replace('$', "$$")
    };
    let mut rule = escape(target) + ":";
    for file in prerequisites {
        rule += &format!(" \\\n  {}", escape(file));
    }
    rule + "\n"
}
