//! `cuship jit cache`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use cuship_base::{human_bytes, plural};
use cuship_jit::Cache;
use serde_json::json;

use super::Output;
use crate::render;

#[derive(clap::Args)]
pub(crate) struct CacheDirectory {
    /// The cache [default: CUSHIP_JIT_CACHE, or cuship/jit in the user's cache directory]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct ShowCache {
    /// Remove every entry
    #[arg(long)]
    clear: bool,
    #[command(flatten)]
    cache: CacheDirectory,
    #[command(flatten)]
    report: Output,
}

impl CacheDirectory {
    pub(super) fn open(&self) -> Result<Cache> {
        match &self.cache_dir {
            Some(directory) => Ok(Cache::at(directory)),
            None => {
                Cache::from_environment().context("there is no default cache; give --cache-dir")
            }
        }
    }
}

impl ShowCache {
    pub(super) fn run(self) -> Result<()> {
        let cache = self.cache.open()?;
        if self.clear {
            cache.clear()?;
        }
        let entries = cache.entries();
        let size: u64 = entries.iter().map(|entry| entry.size).sum();
        let directory = cache.directory().display().to_string();
        let data = json!({
            "directory": directory,
            "entries": entries.len(),
            "size": size,
            "max_size": cache.max_size(),
        });
        render::report(self.report.format, &data, |document| {
            document.paragraph(format!(
                "{directory}: {}, {} of at most {}",
                plural(entries.len(), "kernel"),
                human_bytes(size),
                human_bytes(cache.max_size())
            ));
        })
    }
}
