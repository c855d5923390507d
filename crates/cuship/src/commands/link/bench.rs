//! `cuship link bench`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cuship_base::{first_few, human_bytes};
use cuship_inventory::Patterns;
use cuship_link::bench::{Bench, Trial, bench};
use cuship_link::{BuildLog, Linker};
use serde::Serialize;
use serde_json::json;

use super::name_in;
use crate::commands::Outcome;
use crate::render::{self, Cell, Document, Format, Table, formats};

#[derive(clap::Args)]
#[command(
    after_help = "The build must be complete. Its link commands are run, and nothing is written into it."
)]
pub(crate) struct Args {
    /// A Ninja build, or a Makefile build made by CMake
    build_dir: PathBuf,
    /// Replay only the links whose output matches
    #[arg(long, value_name = "GLOB")]
    target: Vec<String>,
    /// The linkers to try [default: those of bfd, gold, lld, mold and wild that are installed]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    linker: Vec<Linker>,
    /// How many timed runs follow the warm-up
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&[]))]
    format: Format,
}

#[derive(Serialize)]
struct Replayed {
    output: String,
    /// What `.ninja_log` has for it.
    logged_seconds: Option<f64>,
    #[serde(flatten)]
    bench: Bench,
}

impl Args {
    pub(super) fn run(self) -> Result<Outcome> {
        let (patterns, directory) = (Patterns::new(&self.target)?, &self.build_dir);
        let mut links = cuship_link::links(directory)?;
        links.retain(|link| !link.is_archive());
        ensure!(
            !links.is_empty(),
            "{}: the build links no program or shared library",
            directory.display()
        );
        let names = first_few(
            links.iter().map(|link| name_in(directory, link.output())),
            8,
        );
        links.retain(|link| {
            self.target.is_empty() || patterns.matches(name_in(directory, link.output()))
        });
        ensure!(!links.is_empty(), "--target matches none of {names}");
        links.retain(|link| link.output().is_file());
        ensure!(
            !links.is_empty(),
            "{}: nothing has been linked yet; build it first",
            directory.display()
        );

        let (installed, absent): (Vec<_>, Vec<_>) = Linker::ALL
            .into_iter()
            .partition(|linker| linker.locate().is_some());
        let (linkers, absent) = if self.linker.is_empty() {
            (installed, absent)
        } else {
            (self.linker, Vec::new())
        };
        let bar = indicatif::ProgressBar::new(
            (links.len() * linkers.len() * (usize::from(self.runs) + 1)) as u64,
        );
        let log = BuildLog::read(directory);
        let mut results = Vec::new();
        for link in &links {
            let logged_seconds = log.as_ref().and_then(|log| log.seconds_for(link.output()));
            results.push(Replayed {
                output: name_in(directory, link.output()),
                logged_seconds,
                bench: bench(link, &linkers, self.runs.into(), &|| bar.inc(1))?,
            });
        }
        bar.finish_and_clear();

        let best = best(&results, &linkers);
        let slowest = log
            .as_ref()
            .map(|log| log.cuda_units().into_iter().take(5).collect::<Vec<_>>())
            .unwrap_or_default();
        let total = log.as_ref().map(BuildLog::total_seconds);
        let data = json!({
            "links": results,
            "not_installed": absent,
            "fastest": best.map(|(linker, saved)| json!({ "linker": linker, "seconds_saved": saved })),
            "build_seconds": total,
            "slowest_cuda_units": slowest.iter().map(|(object, seconds)| json!({ "object": object, "seconds": seconds })).collect::<Vec<_>>(),
        });
        render::report(self.format, &data, |document| {
            for replayed in &results {
                describe(document, replayed);
            }
            advise(document, &results, best, total);
            if !absent.is_empty() {
                document.line(format!("Not installed: {}.", first_few(&absent, 5)));
            }
            if let Some(total) = total
                && !slowest.is_empty()
            {
                let mut table = Table::new(["TIME", "SHARE", "SLOWEST CUDA UNITS"]);
                for (object, time) in &slowest {
                    table.row([
                        seconds(*time),
                        Cell::percent((time * 1e3) as u64, (total * 1e3) as u64),
                        Cell::name(object),
                    ]);
                }
                document.table(table);
            }
        })?;
        let complete = results
            .iter()
            .all(|replayed| replayed.bench.reference.is_some());
        if !complete {
            render::error("a link failed with every linker");
        }
        Ok(Outcome::of(complete, false))
    }
}

fn seconds(value: f64) -> Cell {
    Cell::number(format!("{value:.3} s"), value)
}

/// The linker that saves most over all links, among those that made every one alike.
fn best(results: &[Replayed], linkers: &[Linker]) -> Option<(Linker, f64)> {
    let saved = |index: usize| {
        let mut seconds = 0.0;
        for replayed in results {
            let trial = &replayed.bench.trials[index];
            if !trial.disagreements.is_empty() {
                return None;
            }
            seconds += trial.median_seconds? * (trial.speed_up? - 1.0);
        }
        Some(seconds)
    };
    linkers
        .iter()
        .enumerate()
        .filter_map(|(index, &linker)| Some((linker, saved(index)?)))
        .max_by(|a, b| a.1.total_cmp(&b.1))
}

fn describe(document: &mut Document, Replayed { output, bench, .. }: &Replayed) {
    document.heading(output);
    let mut table = Table::new([
        "LINKER", "MEDIAN", "RANGE", "SPEED-UP", "MEMORY", "SIZE", "NOTES",
    ]);
    for trial in &bench.trials {
        let least = trial.seconds.iter().copied().reduce(f64::min);
        let most = trial.seconds.iter().copied().reduce(f64::max);
        let range = least.zip(most);
        let numbers = [
            trial.median_seconds.map(seconds),
            range.map(|(least, most)| {
                Cell::number(format!("{least:.3} to {most:.3}"), most - least)
            }),
            trial
                .speed_up
                .map(|ratio| Cell::number(format!("{ratio:.2}x"), ratio)),
            trial.peak_memory.map(Cell::bytes),
            trial.size.map(Cell::bytes),
        ];
        let mut row = vec![Cell::text(trial.linker)];
        row.extend(numbers.map(|cell| cell.unwrap_or(Cell::Empty)));
        row.push(Cell::text(notes(trial, bench.reference)));
        table.row(row);
    }
    document.table(table);
}

fn notes(trial: &Trial, reference: Option<Linker>) -> String {
    let mut notes = Vec::new();
    if reference == Some(trial.linker) {
        notes.push("the reference".to_owned());
    }
    if let Some(reason) = &trial.failure {
        notes.push(format!("failed: {reason}"));
    }
    notes.extend_from_slice(&trial.disagreements);
    for (section, change) in &trial.sections {
        let sign = if *change < 0 { "-" } else { "+" };
        notes.push(format!(
            "{section} {sign}{}",
            human_bytes(change.unsigned_abs())
        ));
    }
    notes.join("; ")
}

/// Whether anyone would notice, in a full build or after each edit.
pub(crate) fn matters(saved: f64, build_seconds: Option<f64>) -> bool {
    saved >= 5.0 || (saved >= 1.0 && build_seconds.is_none_or(|total| saved >= total / 50.0))
}

fn advise(
    document: &mut Document,
    results: &[Replayed],
    best: Option<(Linker, f64)>,
    total: Option<f64>,
) {
    match best {
        Some((linker, saved)) if saved > 0.0 && !matters(saved, total) => document.paragraph(format!(
            "{linker} would save only {saved:.2} s, which is not worth a change; `cuship build-time` shows where the time goes."
        )),
        Some((linker, saved)) if saved > 0.0 => document.paragraph(format!(
            "{linker} would save {saved:.2} s of linking; `cuship link preset SOURCE_DIR --linker {linker}` adopts it."
        )),
        _ => document.paragraph("No other linker makes the same outputs faster."),
    }
    let linking: f64 = results
        .iter()
        .filter_map(|replayed| replayed.logged_seconds)
        .sum();
    match total.filter(|&total| total > 0.0) {
        Some(total) => document.line(format!(
            "These links are {:.1}% of a full build: {linking:.1} s of {total:.1} s of work.",
            100.0 * linking / total
        )),
        None => document.line("There is no .ninja_log, so their share of the build is unknown."),
    }
}
