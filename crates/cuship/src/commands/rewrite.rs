//! What `prune` and `recompress` share: where output goes, and how images are stored.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use cuship_arch::Driver;
use cuship_core::ReadOptions;
use cuship_core::prune::{self, Compression, Policy, Report};
use cuship_disk::ScratchDirectory;
use cuship_fatbin::Codec;
use cuship_package::{Container, Route, Routes, Variant};

use crate::context::{Context, Inputs, report_unread};
use crate::render;

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub(crate) struct Destination {
    /// The output file or image; for several inputs or a directory, the directory to put them in
    #[arg(long, short, value_name = "OUT", conflicts_with = "in_place")]
    output: Option<PathBuf>,
    /// Replace each file, by rename
    #[arg(long)]
    in_place: bool,
    /// Write nothing, and say what would happen
    #[arg(long, short = 'n')]
    pub dry_run: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CodecName {
    Zstd,
    Lz4,
    #[value(alias = "raw")]
    None,
}

#[derive(clap::Args)]
pub(crate) struct Storage {
    /// Store the images with this codec; zstd needs driver 550
    #[arg(long, value_name = "CODEC", ignore_case = true)]
    compress: Option<CodecName>,
    /// zstd's level, from 1 to 22 [default: 9]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..=22))]
    level: Option<i32>,
    /// The oldest driver that has to load the result; below 550, zstd becomes LZ4
    #[arg(long, value_name = "N")]
    min_driver: Option<Driver>,
}

impl Storage {
    pub(super) fn compression(&self, context: &Context) -> Compression {
        let mut compression = Compression::default();
        compression.codec = self.compress.map(|name| match name {
            CodecName::Zstd => Codec::Zstd,
            CodecName::Lz4 => Codec::Lz4,
            CodecName::None => Codec::None,
        });
        compression.level = self.level;
        // A codec on the command line wins over a driver in the settings.
        compression.min_driver = if self.compress.is_some() {
            self.min_driver
        } else {
            context.min_driver(self.min_driver)
        };
        compression
    }
}

impl Destination {
    /// Each input with the place of its output. Keep them until all is written.
    fn routes(&self, inputs: &[PathBuf], renames: bool) -> Result<Routes, cuship_base::Error> {
        let destination = match &self.output {
            _ if self.dry_run => cuship_package::Destination::Nowhere,
            // A variant gets a name of its own, so it may go beside its original.
            Some(output) if renames => return Ok(Routes::into_directory(inputs, output)?),
            Some(output) => cuship_package::Destination::Output(output.clone()),
            None => cuship_package::Destination::InPlace,
        };
        Ok(destination.routes(inputs)?)
    }

    /// Rewrites every input, going on past those that fail. Those are reported, and returned.
    pub(super) fn run(
        &self,
        inputs: &Inputs,
        policy: &Policy,
        context: &Context,
    ) -> Result<(Vec<Report>, Vec<cuship_base::Error>)> {
        self.run_as(None, inputs, policy, context)
    }

    /// As [`Self::run`], and makes a `variant` of each package.
    pub(super) fn run_as(
        &self,
        variant: Option<&Variant>,
        inputs: &Inputs,
        policy: &Policy,
        context: &Context,
    ) -> Result<(Vec<Report>, Vec<cuship_base::Error>)> {
        let routes = self.routes(&inputs.paths, variant.is_some())?;
        let results = context.reading(&inputs.exclude, |options| {
            let rewrite = |route: &Route| match (&route.output, variant) {
                (Some(output), Some(variant)) => {
                    write_variant(&route.input, output, variant, policy, options)
                }
                (None, _) if policy.precompile.is_none() && has_download(&route.input) => {
                    rehearse(&route.input, policy, options)
                }
                (output, _) => Ok(prune::prune(
                    &route.input,
                    output.as_deref(),
                    policy,
                    options,
                )),
            };
            routes.iter().map(rewrite).collect::<Result<Vec<_>>>()
        })??;
        let (mut reports, mut errors) = (Vec::new(), Vec::new());
        for result in results {
            match result {
                Ok(report) => {
                    errors.extend(report.errors.iter().cloned());
                    reports.push(report);
                }
                Err(error) => errors.push(error),
            }
        }
        errors.dedup();
        errors.iter().for_each(render::error);
        Ok((reports, errors))
    }
}

type Pruned = Result<Report, cuship_base::Error>;

fn has_download(input: &Path) -> bool {
    matches!(
        Container::of(input),
        Container::Zip | Container::Conda | Container::Tarball
    )
}

/// Only writing a package tells the size of its download, so a dry run writes one and throws it away.
fn rehearse(input: &Path, policy: &Policy, options: &ReadOptions) -> Result<Pruned> {
    let scratch = ScratchDirectory::new()?;
    let output = scratch.path().join(input.file_name().unwrap_or_default());
    Ok(
        prune::prune(input, Some(&output), policy, options).map(|mut report| {
            report.output = None;
            report
        }),
    )
}

fn write_variant(
    input: &Path,
    directory: &Path,
    variant: &Variant,
    policy: &Policy,
    options: &ReadOptions,
) -> Result<Pruned> {
    let scratch =
        ScratchDirectory::within(directory).with_context(|| directory.display().to_string())?;
    let pruned = scratch.path().join(input.file_name().unwrap_or_default());
    Ok(
        prune::prune(input, Some(&pruned), policy, options).and_then(|mut report| {
            // A package that was only partly pruned must not go out under the label.
            if report.output.take().is_some() && report.errors.is_empty() {
                let path = variant.write(&pruned, directory, options.limits)?;
                report.package_size_after = path.metadata().ok().map(|file| file.len());
                report.output = Some(path.display().to_string());
            }
            Ok(report)
        }),
    )
}

/// Warns of what a rewrite passed over, and says whether it may still succeed.
pub(super) fn report_passed_over(reports: &[Report], strict: bool) -> bool {
    let mut unread = Vec::new();
    for report in reports {
        unread.extend_from_slice(&report.unread);
        // Otherwise only the summary names them.
        if strict {
            unread.extend(report.unopened.iter().map(|place| cuship_core::Unread {
                place: place.clone(),
                cause: "it cannot be rewritten".into(),
            }));
        }
    }
    report_unread(&unread, strict)
}
