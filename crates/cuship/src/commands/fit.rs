//! `cuship fit`.

use anyhow::Result;
use cuship_arch::Driver;
use cuship_base::human_bytes;
use cuship_inventory::Depth;
use cuship_prune::fit::{self, Fitted, Goal};
use cuship_report::size::{self, By, Query, Row};
use serde_json::json;

use super::rewrite::Destination;
use super::{Outcome, prune_summary};
use crate::context::{Context, Inputs, report_unread};
use crate::render::{self, Cell, Document, Format, Table, formats};
use crate::settings::Size;

#[derive(clap::Args)]
#[command(
    after_help = "No GPU is lost, and no driver unless --min-driver allows it. If a package does not fit, it is not written, and the exit status is 1.\n\nExamples:\n  cuship fit dist/*.whl --dry-run\n  cuship fit dist/*.whl --size 100MiB --min-driver 550 -o small/"
)]
pub(crate) struct Args {
    /// Stop when the download is no larger than this, such as 100MiB [default: take every step]
    #[arg(long, value_name = "SIZE")]
    size: Option<Size>,
    /// The oldest driver that has to load the result; from 550 on, zstd may be used
    #[arg(long, value_name = "N")]
    min_driver: Option<Driver>,
    /// Also rewrite signed files for Windows, which lose their signatures
    #[arg(long)]
    drop_signatures: bool,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    inputs: Inputs,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&[]))]
    format: Format,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let goal = Goal {
            size: self.size.map(|size| size.0),
            min_driver: context.min_driver(self.min_driver),
            drop_signatures: self.drop_signatures,
        };
        let all = context.reading(&self.inputs.exclude, |options| {
            fit::fit(
                &self.inputs.paths,
                &self.destination.place(None),
                goal,
                options,
            )
        })??;
        let (mut templates, mut data) = (Vec::new(), json!({ "size": goal.size, "inputs": all }));
        for (index, fitted) in all.iter().enumerate() {
            fitted.warnings.iter().for_each(render::warning);
            report_unread(&fitted.unread, false);
            templates.push(if fitted.fits {
                Vec::new()
            } else {
                self.heaviest_templates(fitted, context)?
            });
            data["inputs"][index]["templates"] = json!(templates[index]);
        }
        render::report(self.format, &data, |document| {
            all.iter()
                .zip(&templates)
                .for_each(|(fitted, templates)| describe(document, fitted, templates, goal));
        })?;
        if all
            .iter()
            .any(|fitted| fitted.output.is_some() && fitted.changes_nvidias_libraries)
        {
            render::note(prune_summary::LICENCE_NOTICE);
        }
        Ok(Outcome::of(true, all.iter().any(|fitted| !fitted.fits)))
    }

    fn heaviest_templates(&self, fitted: &Fitted, context: &Context) -> Result<Vec<Row>> {
        let (inventory, _) = context.inventory(
            &[fitted.path.clone().into()],
            &self.inputs.exclude,
            &Depth::Kernels,
        )?;
        let rows = size::group(
            &inventory,
            &Query {
                by: vec![By::Template],
                ..Query::default()
            },
        )
        .children;
        Ok(rows
            .into_iter()
            .filter(|row| row.kernels > 0)
            .take(5)
            .collect())
    }
}

fn describe(document: &mut Document, fitted: &Fitted, templates: &[Row], goal: Goal) {
    let ending = match (&fitted.output, goal.size) {
        (Some(output), _) => format!("written to {output}"),
        (None, Some(size)) if !fitted.fits => format!(
            "which is over {}, so nothing was written",
            human_bytes(size)
        ),
        (None, _) => "nothing written".into(),
    };
    document.paragraph(format!(
        "{}: {} to download, {ending}",
        fitted.path,
        prune_summary::change(fitted.download_before, fitted.download_after)
    ));
    if !fitted.steps.is_empty() {
        let mut table = Table::new(["DOWNLOAD", "INSTALLED", "STEP", "GIVES UP"]);
        table.row([
            Cell::bytes(fitted.download_before),
            Cell::bytes(fitted.installed_before),
            Cell::text("as it is"),
            Cell::Empty,
        ]);
        for taken in &fitted.steps {
            table.row([
                Cell::bytes(taken.download),
                Cell::bytes(taken.installed),
                Cell::text(taken.step.what()),
                Cell::text(&taken.gives_up),
            ]);
        }
        document.table(table);
    }
    if !fitted.choices.is_empty() {
        let mut table = Table::new(["DOWNLOAD", "ENOUGH", "IF YOU ALSO", "HOW"]);
        for choice in &fitted.choices {
            let how = if choice.is_for_prune {
                format!("fit without --size, then prune {}", choice.flags)
            } else {
                format!("add {}", choice.flags)
            };
            table.row([
                Cell::bytes(choice.download),
                Cell::text(if choice.is_enough { "yes" } else { "no" }),
                Cell::text(&choice.what),
                Cell::text(how),
            ]);
        }
        document.table(table);
    }
    if !templates.is_empty() {
        let mut table = Table::new(["DOWNLOAD TODAY", "KERNELS", "OR BUILD FEWER OF"]);
        for row in templates {
            table.row([
                Cell::estimate(row.download.unwrap_or(row.stored), true),
                Cell::count(row.kernels),
                Cell::name(&row.name),
            ]);
        }
        document.table(table);
    }
}
