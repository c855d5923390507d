//! `cuship recompress`.

use anyhow::Result;
use cuship_fatbin::Codec;
use cuship_prune::{Policy, Report};
use serde_json::json;

use super::rewrite::{Destination, Storage, report_passed_over};
use super::{Outcome, prune_summary};
use crate::context::{Context, Inputs};
use crate::render::{self, Cell, Format, Table, formats};

#[derive(clap::Args)]
#[command(
    after_help = "Without --compress, each file gets the best codec that does not raise its oldest usable driver.\n\nExamples:\n  cuship recompress libfoo.so --dry-run\n  cuship recompress libfoo.so --min-driver 535 --in-place"
)]
pub(crate) struct Args {
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    inputs: Inputs,
    /// Exit with 2 if a file that looks like a binary or a package was not read
    #[arg(long)]
    strict: bool,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&[]))]
    format: Format,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let mut policy = self.storage.policy(context);
        policy.compression.every_image = true;
        if self.destination.dry_run && policy.compression.codec.is_none() {
            return self.compare(policy, context);
        }
        let done = self.destination.run(None, &self.inputs, &policy, context)?;
        prune_summary::print(self.format, &done, &policy, false)?;
        Ok(prune_summary::outcome(&done, &policy, self.strict))
    }

    fn compare(&self, mut policy: Policy, context: &Context) -> Result<Outcome> {
        let min_driver = policy.compression.min_driver.take();
        let files = |reports: &[Report]| {
            reports
                .iter()
                .flat_map(|report| report.files.clone())
                .collect::<Vec<_>>()
        };
        let mut table = Table::new([
            "CODEC",
            "SIZE",
            "CHANGE",
            "DOWNLOAD",
            "OLDEST DRIVER",
            "NOTE",
        ]);
        let mut trials = Vec::new();
        for codec in [Codec::Zstd, Codec::Lz4, Codec::None] {
            policy.compression.codec = Some(codec);
            let cuship_prune::Outcome {
                inputs: reports,
                errors,
                ..
            } = self.destination.run(None, &self.inputs, &policy, context)?;
            if !errors.is_empty()
                || (trials.is_empty() && !report_passed_over(&reports, self.strict))
            {
                return Ok(Outcome::Failed);
            }
            let sizes = [
                reports.iter().map(|report| report.size_before).sum(),
                reports.iter().map(|report| report.size_after).sum(),
            ];
            let download = |size: fn(&Report) -> Option<u64>| {
                reports
                    .iter()
                    .map(size)
                    .sum::<Option<u64>>()
                    .map_or(Cell::Empty, Cell::bytes)
            };
            let need = |need: Option<_>| need.map_or(Cell::Empty, Cell::text);
            if trials.is_empty() {
                table.row([
                    Cell::text("as it is"),
                    Cell::bytes(sizes[0]),
                    Cell::Empty,
                    download(|report| report.package_size_before),
                    need(
                        files(&reports)
                            .iter()
                            .filter_map(|file| file.driver_before)
                            .max(),
                    ),
                ]);
            }
            let driver = files(&reports)
                .iter()
                .filter_map(|file| file.driver_after)
                .max();
            let too_new =
                min_driver.filter(|&oldest| driver.is_some_and(|need| need.driver > oldest));
            let note = too_new.map_or(Cell::Empty, |oldest| {
                Cell::text(format!("too new for driver {oldest}"))
            });
            table.row([
                Cell::text(codec),
                Cell::bytes(sizes[1]),
                Cell::change(sizes, false),
                download(|report| report.package_size_after),
                need(driver),
                note,
            ]);
            trials.push(json!({ "codec": codec, "size_before": sizes[0], "size_after": sizes[1], "oldest_driver": driver, "inputs": reports }));
        }
        render::report(self.format, &json!({ "codecs": trials }), |document| {
            document.table(table)
        })?;
        Ok(Outcome::Fine)
    }
}
