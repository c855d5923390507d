//! What `prune` and `recompress` share: where output goes, and how images are stored.

use anyhow::Context as _;
use std::path::PathBuf;

use anyhow::Result;
use cuship_arch::Driver;
use cuship_fatbin::Codec;
use cuship_package::Variant;
use cuship_prune::Caution;
use cuship_prune::{Compression, Policy, Report, prune};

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
    /// Also rewrite signed files for Windows, which lose their signatures
    #[arg(long)]
    drop_signatures: bool,
}

impl Storage {
    /// One that keeps everything.
    pub(super) fn policy(&self, context: &Context) -> Policy {
        Policy {
            compression: self.compression(context),
            drop_signatures: self.drop_signatures,
            ..Policy::default()
        }
    }

    fn compression(&self, context: &Context) -> Compression {
        Compression {
            codec: self.compress.map(|name| match name {
                CodecName::Zstd => Codec::Zstd,
                CodecName::Lz4 => Codec::Lz4,
                CodecName::None => Codec::None,
            }),
            level: self.level,

            // A codec on the command line wins over a driver in the settings.
            min_driver: if self.compress.is_some() {
                self.min_driver
            } else {
                context.min_driver(self.min_driver)
            },
            ..Compression::default()
        }
    }
}

impl Destination {
    pub(super) fn in_place_unless(output: Option<PathBuf>) -> Self {
        Self {
            in_place: output.is_none(),
            output,
            dry_run: false,
        }
    }

    pub(super) fn as_directory(&self) -> Self {
        Self {
            output: self.output.as_ref().map(|output| output.join("")),
            ..*self
        }
    }

    pub(super) fn place(&self, variant: Option<Variant>) -> cuship_prune::Destination {
        match (self.output.clone(), variant) {
            _ if self.dry_run => cuship_prune::Destination::Nowhere,
            (Some(directory), Some(variant)) => {
                cuship_prune::Destination::Variants(directory, variant)
            }
            (Some(output), None) => cuship_prune::Destination::Output(output),
            (None, _) => cuship_prune::Destination::InPlace,
        }
    }

    /// Rewrites every input, going on past those that fail. Those are reported too.
    pub(super) fn run(
        &self,
        variant: Option<Variant>,
        inputs: &Inputs,
        policy: &Policy,
        context: &Context,
    ) -> Result<cuship_prune::Outcome> {
        let destination = self.place(variant);
        let digest_file = context.digest_file().filter(|_| !self.dry_run);
        digest_file
            .iter()
            .try_for_each(|file| check_digest_file(file, inputs))?;
        let done = context.reading(&inputs.exclude, |options| {
            prune(&inputs.paths, &destination, policy, options)
        })??;
        done.errors.iter().for_each(render::error);
        if let Some((file, digest)) =
            digest_file.zip(done.inputs.iter().find_map(|report| report.digest.as_ref()))
        {
            cuship_disk::Staged::write(file, digest.as_bytes())
                .with_context(|| format!("--digest-file {}", file.display()))?;
        }
        if policy.caution == Caution::Force {
            done.losses
                .iter()
                .for_each(|loss| render::warning(format!("forced: {loss}")));
        } else if !done.losses.is_empty() {
            render::note(
                "nothing was written; --exclude spares a file, and `prune --force` accepts these losses",
            );
        }
        Ok(done)
    }
}

/// Warns of what a rewrite passed over, and says whether it may still succeed.
pub(super) fn report_passed_over(reports: &[Report], strict: bool) -> bool {
    let mut unread = Vec::new();
    for report in reports {
        unread.extend_from_slice(&report.unread);
        // Otherwise only the summary names them.
        if strict {
            unread.extend(
                report
                    .unopened
                    .iter()
                    .map(|place| cuship_inventory::Unread {
                        place: place.clone(),
                        cause: "it cannot be rewritten".into(),
                    }),
            );
        }
    }
    report_unread(&unread, strict)
}

/// Before the work, which may take long.
fn check_digest_file(file: &std::path::Path, inputs: &Inputs) -> Result<()> {
    use cuship_disk::paths::{check_directory_exists, check_replaceable};
    let place = || format!("--digest-file {}", file.display());
    anyhow::ensure!(
        matches!(&inputs.paths[..], [path] if cuship_image::is_image(path)),
        "{}: only one image has a digest",
        place()
    );
    check_directory_exists(file)
        .and_then(|()| check_replaceable(file))
        .with_context(place)?;
    let old = std::fs::read(file).unwrap_or_default();
    anyhow::ensure!(
        old.is_empty() || old.starts_with(b"sha256:"),
        "{}: the file exists, and holds something else",
        place()
    );
    Ok(())
}
