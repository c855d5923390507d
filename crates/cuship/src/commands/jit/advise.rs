//! `cuship jit advise`.

use anyhow::Result;
use cuship_base::{human_bytes, plural};
use cuship_inventory::Depth;
use cuship_report::jit::{self, Family, RUNTIME_BYTES};
use serde_json::json;

use super::Output;
use crate::commands::Outcome;
use crate::context::{Context, Inputs, judge_reading, reading_of};
use crate::render::{self, Cell, Document, Table};

#[derive(clap::Args)]
pub(crate) struct Advise {
    #[command(flatten)]
    inputs: Inputs,
    /// How many templates to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    #[command(flatten)]
    report: Output,
}

/// The templates of the inputs, and whether all could be read.
pub(super) fn families(inputs: &Inputs, context: &Context) -> Result<(Vec<Family>, bool)> {
    let (inventory, is_complete) =
        context.inventory(&inputs.paths, &inputs.exclude, &Depth::Kernels)?;
    let (unread, binaries) = reading_of(&inventory);
    Ok((
        jit::families(&inventory),
        judge_reading(&unread, binaries)? && is_complete,
    ))
}

impl Advise {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let (mut families, is_complete) = families(&self.inputs, context)?;
        let pays = families
            .first()
            .is_some_and(|best| best.cost().saving() > 0);
        families.truncate(self.top.max(1));
        let data = json!({ "pays": pays, "runtime_size": RUNTIME_BYTES, "templates": families });
        render::report(self.report.format, &data, |document| {
            self.describe(document, &families, pays)
        })?;
        Ok(Outcome::of(is_complete, false))
    }

    fn describe(&self, document: &mut Document, families: &[Family], pays: bool) {
        let Some(best) = families.first() else {
            return document
                .paragraph("The JIT would not pay: no kernel is an instantiation of a template.");
        };
        let mut table = Table::new([
            "TODAY",
            "FIRST CUT",
            "SPLIT",
            "SAVES",
            "KERNELS",
            "AXES",
            "TEMPLATE",
        ]);
        for family in families {
            let cost = family.cost();
            let axes: Vec<_> = family
                .axes
                .iter()
                .map(|axis| axis.values.len().to_string())
                .collect();
            let sizes = [cost.today, cost.first_cut, cost.split, cost.saving()]
                .map(|bytes| Cell::estimate(bytes, true));
            table.row(sizes.into_iter().chain([
                Cell::count(family.instantiations),
                Cell::text(axes.join("x")),
                Cell::name(&family.template),
            ]));
        }
        document.table(table);
        document.paragraph(format!(
            "Sizes are {}, and those with the JIT count its runtime, which a library needs once.",
            if best.download.is_some() {
                "of the download"
            } else {
                "on disk"
            }
        ));
        document.line("The first cut has a fragment for each kernel. The split has one for each value of each axis, and takes some rewriting.");
        if pays {
            document.paragraph(format!(
                "To move {} of {} to the JIT, start with:",
                plural(best.instantiations, "kernel"),
                best.file
            ));
            document.line(format!(
                "  cuship jit init {} --template {} --header HEADER",
                render::quoted(&self.inputs.paths),
                render::quoted(&[best.template.clone().into()])
            ));
        } else {
            document.paragraph(format!(
                "The JIT would not pay: no template is larger than its fragments and the runtime, which has {} installed.", human_bytes(RUNTIME_BYTES)
            ));
        }
    }
}
