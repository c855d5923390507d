//! `cuship jit prelink`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use cuship_arch::{Code, Driver, GpuSet, Kind, Sm, Toolkit, select};
use cuship_base::{first_few, human_bytes, plural};
use cuship_jit::{Index, Library, Pack, Request};
use indicatif::ProgressBar;
use rayon::prelude::*;
use serde_json::json;

use super::Output;
use super::cache::CacheDirectory;
use crate::context::Context;
use crate::render;

#[derive(clap::Args)]
pub(crate) struct Prelink {
    /// A pack that `jit build` wrote
    pack: PathBuf,
    /// The GPUs to link for: H100, "RTX 4090", sm_90, 9.0, native or all
    #[arg(long, value_name = "LIST")]
    gpu: Vec<String>,
    /// Link only this kernel
    #[arg(long, value_name = "NAME")]
    kernel: Vec<String>,
    /// Link only the combinations with these values, such as type=f32,metric=l2; may be repeated
    #[arg(long, value_name = "VALUES")]
    only: Vec<String>,
    #[command(flatten)]
    cache: CacheDirectory,
    #[command(flatten)]
    report: Output,
}

impl Prelink {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let pack = Pack::open(&self.pack)?;
        let cache = self.cache.open()?;
        let wanted = context
            .gpus(&self.gpu)?
            .context("say which GPUs to link for, with --gpu")?;
        let gpus = gpus_to_link_for(wanted, pack.index());
        let requests = self.requests(pack.index())?;
        let mut jobs = Vec::new();
        for &gpu in &gpus {
            jobs.extend(requests.iter().map(|request| (request, gpu)));
        }

        let library = Library::with_cache(pack, Some(cache.clone()));
        let bar = ProgressBar::new(jobs.len() as u64);
        let result = jobs
            .par_iter()
            .with_max_len(1)
            .try_for_each(|(request, gpu)| library.prelink(request, *gpu).map(|_| bar.inc(1)));
        bar.finish_and_clear();
        result?;
        let linkers = jobs
            .iter()
            .filter_map(|(request, gpu)| Some((library.cached_by(request, *gpu)?, *gpu)));
        let toolkit = library.pack().index().toolkit;
        let newer: BTreeSet<_> = linkers.filter(|(linker, _)| linker.0 > toolkit.0).collect();
        if let Some((linker, _)) = newer.last() {
            render::warning(format!(
                "nvJitLink {linker} linked the kernels for {}, so they load only on driver {} or newer; an nvJitLink {} that knows the GPU would serve older drivers too",
                first_few(newer.iter().map(|(_, gpu)| gpu), 6),
                Driver::for_cuda_major(linker.0),
                toolkit.0
            ));
        }

        let size: u64 = cache.entries().iter().map(|entry| entry.size).sum();
        if size > cache.max_size() {
            render::warning(format!(
                "the cache is over its bound of {}; raise CUSHIP_JIT_CACHE_SIZE where it is used",
                human_bytes(cache.max_size())
            ));
        }
        let directory = cache.directory().display().to_string();
        let data = json!({
            "directory": directory,
            "kernels": jobs.len(),
            "linked": library.links(),
            "size": size,
        });
        render::report(self.report.format, &data, |document| {
            document.paragraph(format!(
                "{directory}: {} for {}; {} linked, {} in all",
                plural(requests.len(), "kernel"),
                first_few(&gpus, 12),
                library.links(),
                human_bytes(size)
            ));
        })
    }

    /// Every combination that `--kernel` and `--only` allow, each once.
    fn requests(&self, index: &Index) -> Result<Vec<Request>> {
        let mut requests = Vec::new();
        if self.only.is_empty() {
            requests = self.requests_with(&BTreeMap::new(), index)?;
        }
        for values in &self.only {
            requests.extend(self.requests_with(&parse_values(values)?, index)?);
        }
        requests.sort_by_cached_key(Request::to_string);
        requests.dedup();
        Ok(requests)
    }

    fn requests_with(&self, values: &BTreeMap<&str, &str>, index: &Index) -> Result<Vec<Request>> {
        let were_named = !self.kernel.is_empty();
        let kernels: Vec<&String> = if were_named {
            self.kernel.iter().collect()
        } else {
            index.kernels.keys().collect()
        };
        let mut requests = Vec::new();
        let mut refusals = Vec::new();
        for &kernel in &kernels {
            let mut partial = Request::new(kernel);
            for (&name, &value) in values {
                partial = partial.with(name, value);
            }
            match index.combinations(&partial) {
                Ok(combinations) => requests.extend(combinations),
                Err(refusal) => refusals.push(refusal),
            }
        }
        // Values need not suit every kernel of a pack, unless the kernels were named.
        let all_refused = refusals.len() == kernels.len();
        match refusals.into_iter().next() {
            Some(refusal) if were_named || all_refused => Err(refusal.into()),
            _ => Ok(requests),
        }
    }
}

/// Reads one `--only`, such as `type=f32,metric=l2`.
fn parse_values(text: &str) -> Result<BTreeMap<&str, &str>> {
    let mut values = BTreeMap::new();
    for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
        let (name, value) = pair
            .split_once('=')
            .with_context(|| format!("--only {pair}: expected NAME=VALUE"))?;
        let earlier = values.insert(name.trim(), value.trim());
        ensure!(
            earlier.is_none(),
            "--only {text} gives a parameter twice; repeat --only instead"
        );
    }
    Ok(values)
}

/// `all` means the GPUs that the pack's CUDA release knows, and that can run its target.
fn gpus_to_link_for(wanted: GpuSet, index: &Index) -> BTreeSet<Sm> {
    let mut gpus = wanted.named;
    if wanted.all {
        let toolkit = Toolkit::find(index.toolkit).unwrap_or(Toolkit::newest());
        let code = Code {
            target: index.target,
            kind: Kind::LtoIr,
        };
        gpus.extend(toolkit.sms.iter().filter(|&&gpu| select::usable(code, gpu)));
    }
    gpus
}
