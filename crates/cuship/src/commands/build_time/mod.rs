//! `cuship build-time`.

mod changes;
mod costs;

use std::path::PathBuf;

use anyhow::Result;
use cuship_base::plural;
use cuship_link::build_time::{Build, Unit, measure};
use indicatif::ProgressBar;
use serde_json::json;

use super::Outcome;
use super::link::name_in;
use crate::context::Context;
use crate::render::{self, Cell, Document, Format, Table, formats};
use costs::{Cost, Costs};

#[derive(clap::Args)]
#[command(
    after_help = "Run it on a finished build. Some of its nvcc commands are run again, and nothing is written into it.\nTimes are CPU times. A ~ marks an estimate."
)]
pub(crate) struct Args {
    /// A Ninja build, or a directory with compile_commands.json
    build_dir: PathBuf,
    /// How long to spend on replays, such as 90s or 10m [default: a third of the CUDA units' time]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    budget: Option<f64>,
    /// How many units and templates to list; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 8)]
    top: usize,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&[]))]
    format: Format,
}

fn duration(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[number.len()..].to_lowercase().as_str() {
        "" | "s" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let count = number
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|count| *count >= 0.0);
    count
        .zip(unit)
        .map(|(count, unit)| count * unit)
        .ok_or("not a time such as 90s, 10m or 1h")
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let directory = &self.build_dir;
        let spinner = ProgressBar::new_spinner();
        let announce = |object: &std::path::Path| {
            spinner.set_message(render::printable(&format!(
                "compiling {}",
                name_in(directory, object)
            )))
        };
        let build = measure(directory, self.budget, &announce);
        spinner.finish_and_clear();
        let Build {
            units,
            unbuilt,
            device_link_seconds,
            ..
        } = build?;
        if let Some(first) = unbuilt.first() {
            render::warning(format!(
                "the figures leave out {} of {} CUDA units, whose objects are missing or out of date; the first is {}",
                unbuilt.len(),
                unbuilt.len() + units.len(),
                name_in(directory, first)
            ));
        }
        let failures = || {
            units
                .iter()
                .filter_map(|unit| Some((unit, unit.failure.as_ref()?)))
        };
        for (unit, message) in failures() {
            render::error(format!(
                "{}: its replay failed: {message}",
                name_in(directory, &unit.object)
            ));
        }
        if !units.iter().any(|unit| unit.is_replayed) {
            return Ok(Outcome::Failed);
        }
        let costs = Costs::of(directory, &units, context)?;
        let changes = changes::of(directory, &units, &costs, context)?;
        let data = json!({
            "units": units,
            "unbuilt": unbuilt,
            "device_link_seconds": device_link_seconds,
            "costs": costs,
            "changes": changes,
        });
        render::report(self.format, &data, |document| {
            self.describe(document, &units, &costs, device_link_seconds);
            if !changes.is_empty() {
                document.table(table("IF YOU", &changes, costs.seconds));
            }
        })?;
        Ok(Outcome::of(failures().next().is_none(), false))
    }

    fn describe(
        &self,
        document: &mut Document,
        units: &[Unit],
        costs: &Costs,
        device_link_seconds: f64,
    ) {
        let replayed: Vec<_> = units.iter().filter(|unit| unit.is_replayed).collect();
        document.paragraph(format!(
            "About {:.0} s of CPU time go to {}. That rests on {}, which took {:.0} s.",
            costs.seconds,
            plural(units.len(), "CUDA unit"),
            plural(replayed.len(), "replay"),
            replayed.iter().map(|unit| unit.timing.seconds).sum::<f64>()
        ));
        if units
            .iter()
            .any(|unit| unit.logged_seconds.is_none() && !unit.is_replayed)
        {
            document.line("No .ninja_log has their times, so the estimates are rough. A larger --budget replays more units.");
        }
        if device_link_seconds > 0.0 {
            document.line(format!(
                "Device links took another {device_link_seconds:.1} s, which the tables leave out."
            ));
        }
        let top = |rows: &[Cost]| match self.top {
            0 => rows.len(),
            top => rows.len().min(top),
        };
        document.table(table(
            "UNIT",
            &costs.by_unit[..top(&costs.by_unit)],
            costs.seconds,
        ));
        document.table(table("PHASE", &costs.by_phase, costs.seconds));
        document.table(table("ARCHITECTURE", &costs.by_architecture, costs.seconds));
        if costs.by_template.is_empty() {
            document.paragraph(
                "Times by template need nvcc 12.8 or later, and a replayed unit with kernels that are not left to LTO.",
            );
        } else {
            document.table(table(
                "TEMPLATE, IN THE REPLAYED UNITS",
                &costs.by_template[..top(&costs.by_template)],
                costs.seconds,
            ));
        }
    }
}

fn table(title: &str, rows: &[Cost], total: f64) -> Table {
    let mut table = Table::new(["TIME", "SHARE", "DEVICE CODE", title]);
    for row in rows {
        let mark = if row.is_estimate { "~" } else { "" };
        let (time, share) = if row.seconds > 0.0 {
            (
                Cell::number(format!("{mark}{:.1} s", row.seconds), row.seconds),
                Cell::percent((row.seconds * 1e3) as u64, (total * 1e3) as u64),
            )
        } else {
            (Cell::Empty, Cell::Empty)
        };
        table.row([
            time,
            share,
            row.bytes.map_or(Cell::Empty, Cell::bytes),
            Cell::text(&row.name),
        ]);
    }
    table
}
