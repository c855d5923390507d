//! What every command shares: global flags and settings.

use crate::progress::Meter;
use cuship_image::{LayerCache, LayerCompression};
use cuship_registry::Trust;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use cuship_arch::{Driver, GpuSet};
use cuship_base::{first_few, plural};
use cuship_inventory::{Depth, Inventory, Patterns, ReadOptions, Unread};

use crate::settings::{Settings, Size};
use crate::{machine, render};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct GlobalArgs {
    /// Read settings from this file, not from the nearest cuship.toml or pyproject.toml
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Read no settings
    #[arg(long, global = true, conflicts_with = "config")]
    no_config: bool,
    /// How many threads to use [default: one for each core]
    #[arg(long, short = 'j', global = true, value_name = "N")]
    threads: Option<std::num::NonZeroU16>,
    /// Without a terminal, tell of the progress this often; 0 is never
    #[arg(
        long,
        global = true,
        value_name = "SECONDS",
        default_value_t = 30,
        hide_short_help = true
    )]
    progress_every: u16,
    /// Refuse an image that unpacks to more than this [default: 1GiB]
    #[arg(long, global = true, value_name = "SIZE", hide_short_help = true)]
    max_image_size: Option<Size>,
    /// Refuse a package that unpacks to more than this [default: 64GiB]
    #[arg(long, global = true, value_name = "SIZE", hide_short_help = true)]
    max_unpacked_size: Option<Size>,
    /// Refuse a package or tree with more files than this [default: 2000000]
    #[arg(long, global = true, value_name = "N", hide_short_help = true)]
    max_members: Option<u64>,
    /// Open no more than this many packages one inside another [default: 4]
    #[arg(long, global = true, value_name = "N", hide_short_help = true)]
    max_depth: Option<u8>,
    /// Refuse a layer that unpacks to more than this many times its size, after its first GiB [default: 100]
    #[arg(long, global = true, value_name = "N", hide_short_help = true)]
    max_expansion: Option<u64>,
    /// Leave a name mangled if it would be longer than this [default: 1MiB]
    #[arg(long, global = true, value_name = "SIZE", hide_short_help = true)]
    max_name_size: Option<Size>,
    /// Leave a name mangled if it nests deeper than this [default: 512]
    #[arg(long, global = true, value_name = "N", hide_short_help = true)]
    max_name_depth: Option<u16>,
    #[command(flatten)]
    images: ImageArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Container images")]
struct ImageArgs {
    /// Which of the images in an OCI layout or a tarball to take
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    tag: Option<String>,
    /// Take only these platforms of an image, such as linux/amd64 [default: all for Linux]
    #[arg(
        long,
        global = true,
        value_name = "LIST",
        value_delimiter = ',',
        hide_short_help = true
    )]
    platform: Vec<String>,
    /// Keep what is learnt of layers here, so that a later prune neither downloads nor reads those that it knows
    #[arg(long, global = true, value_name = "DIR", hide_short_help = true)]
    layer_cache: Option<PathBuf>,
    /// The size that the layer cache may take
    #[arg(
        long,
        global = true,
        value_name = "SIZE",
        default_value = "1GiB",
        hide_short_help = true
    )]
    layer_cache_size: Size,
    /// Compress the layers that are written with this [default: as they were, but never plain for a registry]
    #[arg(
        long,
        global = true,
        value_name = "CODEC",
        ignore_case = true,
        hide_short_help = true
    )]
    layer_compression: Option<LayerCodec>,
    /// Write the digest of the resulting image to this file
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    digest_file: Option<PathBuf>,
    /// Allow a registry that has no TLS
    #[arg(long, global = true, hide_short_help = true)]
    plain_http: bool,
    /// Let a registry's credentials go to its token service on this other host
    #[arg(long, global = true, value_name = "HOST", hide_short_help = true)]
    token_host: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LayerCodec {
    Gzip,
    Zstd,
    None,
}

/// The paths that a command reads.
#[derive(clap::Args)]
pub(crate) struct Inputs {
    /// Binaries, wheels, conda packages, tarballs, directories, or images such as docker://HOST/NAME:TAG
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub exclude: Exclude,
}

#[derive(clap::Args, Default)]
pub(crate) struct Exclude {
    /// Leave out the files or directories that match, besides those of the `exclude` setting
    #[arg(long = "exclude", value_name = "GLOB")]
    pub patterns: Vec<String>,
}

pub(crate) struct Context {
    pub settings: Settings,
    global: GlobalArgs,
    /// Enough to demangle the deepest name that is allowed.
    stack_size: usize,
}

impl Context {
    pub(crate) fn new(global: GlobalArgs, with_settings: bool) -> Result<Self> {
        let settings = if with_settings && !global.no_config {
            Settings::load(global.config.as_deref())?
        } else {
            Settings::default()
        };
        if let Some(Size(size)) = global.max_name_size.or(settings.max_name_size) {
            cuship_inventory::symbol::set_max_name_size(size as usize);
        }
        let depth = global
            .max_name_depth
            .or(settings.max_name_depth)
            .inspect(|&depth| cuship_inventory::symbol::set_max_name_depth(depth));
        let stack_size = (usize::from(depth.unwrap_or(0)) << 13).max(8 << 20);
        let threads = rayon::ThreadPoolBuilder::new().stack_size(stack_size);
        threads
            .num_threads(global.threads.map_or(0, |threads| threads.get().into()))
            .build_global()?;
        Ok(Self {
            settings,
            global,
            stack_size,
        })
    }

    pub(crate) fn with_deep_stack<T: Send>(
        &self,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new()
                .stack_size(self.stack_size)
                .spawn_scoped(scope, work)?;
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    pub(crate) fn options(&self, exclude: &Exclude) -> Result<ReadOptions> {
        let (flags, settings, mut options) = (&self.global, &self.settings, ReadOptions::default());
        options.exclude = Patterns::new(&[&settings.exclude.0[..], &exclude.patterns].concat())?;
        options.max_image_size = flags
            .max_image_size
            .or(settings.max_image_size)
            .map_or(options.max_image_size, |size| size.0);
        options.limits.unpacked_size = flags
            .max_unpacked_size
            .or(settings.max_unpacked_size)
            .map_or(options.limits.unpacked_size, |size| size.0);
        options.limits.members = flags
            .max_members
            .or(settings.max_members)
            .unwrap_or(options.limits.members);
        options.limits.depth = flags
            .max_depth
            .or(settings.max_depth)
            .unwrap_or(options.limits.depth);
        options.limits.expansion = flags
            .max_expansion
            .or(settings.max_expansion)
            .unwrap_or(options.limits.expansion);
        options.images.tag.clone_from(&flags.images.tag);
        options.images.platforms.clone_from(&flags.images.platform);
        options.images.trust = self.trust();
        options.images.compression = flags.images.layer_compression.map(|codec| match codec {
            LayerCodec::Gzip => LayerCompression::Gzip,
            LayerCodec::Zstd => LayerCompression::Zstd,
            LayerCodec::None => LayerCompression::None,
        });
        if let Some(directory) = &flags.images.layer_cache {
            let cache = LayerCache::open(directory, flags.images.layer_cache_size.0)
                .with_context(|| format!("--layer-cache {}", directory.display()))?;
            options.images.cache = Some(cache.into());
        }
        Ok(options)
    }

    /// Runs `work`, and tells of its progress.
    pub(crate) fn reading<T>(
        &self,
        exclude: &Exclude,
        work: impl FnOnce(&ReadOptions) -> T,
    ) -> Result<T> {
        let mut options = self.options(exclude)?;
        let meter = Arc::new(Meter::default());
        options.progress = meter.clone();
        let result = meter.show_during(self.global.progress_every, || work(&options));
        let typed = |pattern: &&str| exclude.patterns.iter().any(|list| list.contains(pattern));
        options
            .exclude
            .unused()
            .filter(typed)
            .for_each(|pattern| render::warning(format!("--exclude {pattern} matches no binary")));
        Ok(result)
    }

    /// Also says whether every file could be read. Those that could not are reported.
    pub(crate) fn inventory(
        &self,
        paths: &[PathBuf],
        exclude: &Exclude,
        depth: &Depth,
    ) -> Result<(Inventory, bool)> {
        let inventory =
            self.reading(exclude, |options| Inventory::read(paths, depth, options))??;
        let errors: Vec<_> = inventory
            .inputs
            .iter()
            .flat_map(|input| input.errors())
            .collect();
        errors.iter().for_each(render::error);
        Ok((inventory, errors.is_empty()))
    }

    /// The GPUs of the flag, or else of the settings.
    pub(crate) fn gpus(&self, flag: &[String]) -> Result<Option<GpuSet>> {
        let (list, origin) = if flag.is_empty() {
            (&self.settings.gpu.0[..], "the `gpu` setting")
        } else {
            (flag, "--gpu")
        };
        (!list.is_empty())
            .then(|| parse_gpus(list).context(origin))
            .transpose()
    }

    pub(crate) fn digest_file(&self) -> Option<&std::path::Path> {
        self.global.images.digest_file.as_deref()
    }

    pub(crate) fn trust(&self) -> Trust {
        let flags = &self.global.images;
        Trust {
            plain_http: flags.plain_http,
            token_hosts: flags.token_host.clone(),
        }
    }

    pub(crate) fn min_driver(&self, flag: Option<Driver>) -> Option<Driver> {
        flag.or(self.settings.min_driver.as_ref().map(|driver| driver.0))
    }
}

/// Warns of what was not read, and says whether the command may still succeed.
pub(crate) fn report_unread(unread: &[Unread], strict: bool) -> bool {
    const SHOWN: usize = 3;
    if unread.is_empty() {
        return true;
    }
    let named = unread
        .iter()
        .map(|file| format!("{} ({})", file.place, file.cause));
    let text = format!(
        "{} not read: {}",
        plural(unread.len(), "file"),
        first_few(named, SHOWN)
    );
    if strict {
        render::error(format!("{text}; --exclude passes over a file on purpose"));
    } else {
        render::warning(text);
    }
    !strict
}

/// As [`report_unread`], for a gate or a verdict. It vouches only for input that it read whole.
pub(crate) fn judge_reading(unread: &[Unread], binaries_examined: usize) -> Result<bool> {
    let is_complete = report_unread(unread, true);
    ensure!(
        binaries_examined > 0,
        "no binary was found, so nothing was examined"
    );
    Ok(is_complete)
}

/// Names what a gate read but could not judge, and says whether it may still pass.
pub(crate) fn report_not_judged(files: &[Unread]) -> bool {
    if !files.is_empty() {
        let named = files
            .iter()
            .map(|file| format!("{} ({})", file.place, file.cause));
        render::error(format!(
            "{} not judged: {}; --exclude passes over a file on purpose",
            plural(files.len(), "file"),
            first_few(named, 3)
        ));
    }
    files.is_empty()
}

/// What the inputs of an inventory left unread, and how many binaries were read.
pub(crate) fn reading_of(inventory: &Inventory) -> (Vec<Unread>, usize) {
    let (mut unread, mut binaries) = (Vec::new(), 0);
    for input in &inventory.inputs {
        unread.extend_from_slice(&input.unread);
        let files = input.files.iter();
        binaries += files
            .filter(|file| file.format != cuship_binary::Format::Other)
            .count();
    }
    (unread, binaries)
}

pub(crate) fn parse_gpus(list: &[String]) -> Result<GpuSet, cuship_arch::Error> {
    GpuSet::parse(&list.join(","), &machine::gpus)
}

/// The drivers of `--driver`, oldest first.
pub(crate) fn parse_drivers(lists: &[String], gpus: &GpuSet) -> Result<Vec<Driver>> {
    let mut drivers = std::collections::BTreeSet::new();
    for item in lists
        .iter()
        .flat_map(|list| list.split([',', ';']))
        .map(str::trim)
        .filter(|item| !item.is_empty())
    {
        // A Jetson's has words too, as in `JetPack 6.2`.
        let is_list = item
            .split_whitespace()
            .all(|word| word.starts_with(|letter: char| letter.is_ascii_digit()));
        for text in if is_list {
            item.split_whitespace().collect()
        } else {
            vec![item]
        } {
            drivers.insert(if text.eq_ignore_ascii_case("native") {
                machine::driver().map_err(anyhow::Error::msg)?
            } else {
                Driver::parse_for(text, gpus).context("--driver")?
            });
        }
    }
    ensure!(
        lists.is_empty() || !drivers.is_empty(),
        "--driver: the list names no driver"
    );
    Ok(drivers.into_iter().collect())
}
