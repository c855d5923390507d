//! `cuship diff`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use cuship_arch::Driver;
use cuship_base::{first_few, human_bytes};
use cuship_inventory::Depth;
use cuship_inventory::gpus::describe;
use cuship_report::diff::{Allowance, Gate, Growth, Promises, Report};
use cuship_report::size::By;

use super::Outcome;
use super::size::grouping::{Grouping, name_headers, named_rows};
use crate::context::{Context, Exclude, judge_reading, parse_gpus, reading_of};
use crate::render::{self, Cell, Document, Format, Table, formats};
use crate::settings::Size;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cuship diff old.whl new.whl --format markdown\n  cuship diff release.json dist/new.whl --fail-on lost-gpu,raised-driver"
)]
pub(crate) struct Args {
    /// Anything that `cuship size` reads, or an inventory that it saved
    old: PathBuf,
    /// The same, for the newer build
    new: PathBuf,
    /// Exit with 1 on any of lost-gpu, native-to-jit, raised-driver, registers, stack and shared-memory
    #[arg(long, value_name = "GATES", value_delimiter = ',', value_parser = gate)]
    fail_on: Vec<Gate>,
    /// Exit with 1 if it grew by more than this, such as 5% or 10MB; of packages, the download counts
    #[arg(long, value_name = "SIZE", value_parser = allowance)]
    max_growth: Option<Allowance>,
    /// The GPUs that are promised; changes to others pass
    #[arg(long, value_name = "LIST")]
    gpu: Vec<String>,
    /// GPUs that are dropped on purpose
    #[arg(long, value_name = "LIST")]
    accept_drop: Vec<String>,
    /// The oldest driver that is promised; a rise up to it passes
    #[arg(long, value_name = "N")]
    min_driver: Option<Driver>,
    #[command(flatten)]
    grouping: Grouping,
    #[command(flatten)]
    exclude: Exclude,
    /// Changes nothing: a file that was not read always means exit 2
    #[arg(long)]
    strict: bool,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&["csv"]))]
    format: Format,
}

#[derive(serde::Serialize)]
struct WithUnread<'r> {
    #[serde(flatten)]
    report: &'r Report,
    unread: &'r [cuship_inventory::Unread],
    not_judged: &'r [cuship_inventory::Unread],
}

fn gate(text: &str) -> Result<Gate, String> {
    let gates = || Gate::ALL.iter().chain(Gate::FOR_KERNELS).copied();
    let named = gates().find(|gate| gate.to_string().eq_ignore_ascii_case(text.trim()));
    named.ok_or_else(|| {
        format!(
            "not one of {}; for growth, use --max-growth",
            first_few(gates(), usize::MAX)
        )
    })
}

fn allowance(text: &str) -> Result<Allowance, String> {
    let allowance = match text.trim().strip_suffix('%') {
        Some(number) => number
            .trim()
            .parse()
            .ok()
            .filter(|percent| *percent >= 0.0)
            .map(Allowance::Percent),
        None => text.parse().ok().map(|Size(bytes)| Allowance::Bytes(bytes)),
    };
    allowance.ok_or_else(|| "not a size such as 10MB, or a share such as 5%".into())
}

impl Args {
    fn promises(&self, context: &Context) -> Result<Promises> {
        let mut promises = Promises {
            gpus: context.gpus(&self.gpu)?,
            min_driver: context.min_driver(self.min_driver),
            max_growth: self.max_growth,
            ..Promises::default()
        };
        promises.gates.clone_from(&self.fail_on);
        if !self.accept_drop.is_empty() {
            promises.dropped = parse_gpus(&self.accept_drop)
                .context("--accept-drop")?
                .named;
        }
        Ok(promises)
    }

    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let overview =
            self.grouping.by.is_empty() && !matches!(self.format, Format::Json | Format::Csv);
        let query =
            self.grouping
                .query(&[By::Template], if overview { 10 } else { 20 }, self.format)?;
        let promises = self.promises(context)?;
        let depth = if promises.compares_kernels() {
            Depth::Kernels
        } else {
            query.depth()
        };
        let read =
            |path: &PathBuf| context.inventory(std::slice::from_ref(path), &self.exclude, &depth);
        let ((old, old_complete), (new, new_complete)) = (read(&self.old)?, read(&self.new)?);
        let ((mut unread, in_old), (unread_in_new, in_new)) = (reading_of(&old), reading_of(&new));
        unread.extend(unread_in_new);
        let not_judged: Vec<_> = [&old, &new]
            .into_iter()
            .flat_map(|build| &build.inputs)
            .flat_map(|input| input.amd_files())
            .collect();
        let is_complete = crate::context::report_not_judged(&not_judged)
            & judge_reading(&unread, in_old + in_new)?
            && old_complete
            && new_complete;
        let report = Report::new(&old, &new, &query, &promises);
        let mut tables = Vec::new();
        if overview {
            let growth_by = |by: By, top: usize| {
                let query = self.grouping.query(&[by], top, self.format)?;
                anyhow::Ok(Report::new(&old, &new, &query, &Promises::default()).growth)
            };
            // A single file's row would only repeat the total.
            let files = growth_by(By::File, 5)?;
            if files.children.len() > 1 {
                tables.push(self.table(&[By::File], &files));
            }
            let targets = growth_by(By::Arch, 10)?;
            if !targets.children.is_empty() {
                tables.push(self.table(&[By::Arch], &targets));
            }
        }
        if self.format == Format::Csv || !report.growth.children.is_empty() {
            tables.push(self.table(&query.by, &report.growth));
        }
        let data = WithUnread {
            report: &report,
            unread: &unread,
            not_judged: &not_judged,
        };
        render::report(self.format, &data, |document| {
            if self.format != Format::Csv {
                summarize(document, &report);
            }
            for table in tables {
                document.table(table);
            }
        })?;
        Ok(Outcome::of(is_complete, report.fails(&promises)))
    }

    fn table(&self, by: &[By], total: &Growth) -> Table {
        let flat = self.format == Format::Csv;
        let numbers = [
            "CHANGE",
            "OLD",
            "NEW",
            "UNPACKED",
            "DOWNLOAD",
            "OLD KERNELS",
            "NEW KERNELS",
        ];
        let mut table = Table::new(
            numbers
                .map(String::from)
                .into_iter()
                .chain(name_headers(by, flat)),
        );
        table.wide = self.grouping.wide;
        for (row, names) in named_rows(total, flat) {
            let [old, new] = row
                .stored
                .map(|bytes| Cell::estimate(bytes, row.stored_is_estimate));
            let download = row.download.map_or(Cell::Empty, |download| {
                Cell::change(download, row.download_is_estimate)
            });
            let sizes = [
                Cell::change(row.stored, row.stored_is_estimate),
                old,
                new,
                Cell::change(row.unpacked, false),
                download,
            ];
            table.row(
                sizes
                    .into_iter()
                    .chain(row.kernels.map(Cell::count))
                    .chain(names),
            );
        }
        table
    }
}

fn summarize(document: &mut Document, report: &Report) {
    const KERNELS_SHOWN: usize = 10;
    let line = |title: &str, [old, new]: [u64; 2]| {
        format!(
            "{title}: {} to {} ({}{})",
            human_bytes(old),
            human_bytes(new),
            if new < old { "-" } else { "+" },
            human_bytes(old.abs_diff(new))
        )
    };
    document.paragraph(line("Stored", report.growth.stored));
    if let Some(download) = report.growth.download {
        document.line(line("Download", download));
    }
    let accepted: BTreeSet<_> = report
        .accepted
        .iter()
        .flat_map(|found| &found.gpus)
        .collect();
    if !accepted.is_empty() {
        let gpus = first_few(accepted.iter().map(|&&gpu| describe(gpu)), 6);
        document.line(format!("Served worse, which breaks no promise: {gpus}."));
    }
    if report.regressions.is_empty() && !accepted.is_empty() {
        return;
    }
    if report.regressions.is_empty() {
        return document
            .line("No GPU is lost, no native code became JIT, and no newer driver is needed.");
    }
    let mut table = Table::new(["REGRESSION", "FILE", "GPUS", "DETAIL"]);
    let shown = report
        .regressions
        .chunk_by(|a, b| a.gate == b.gate)
        .flat_map(|same| {
            same.iter()
                .take(if Gate::FOR_KERNELS.contains(&same[0].gate) {
                    KERNELS_SHOWN
                } else {
                    usize::MAX
                })
        });
    for regression in shown.clone() {
        let gpus = first_few(regression.gpus.iter().map(|&gpu| describe(gpu)), 4);
        table.row([
            Cell::text(regression.gate),
            Cell::name(&regression.file),
            Cell::text(gpus),
            Cell::text(&regression.detail),
        ]);
    }
    document.table(table);
    let left_out = report.regressions.len() - shown.count();
    if left_out > 0 {
        document.paragraph(format!("--format json has {left_out} more."));
    }
}
