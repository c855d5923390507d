//! `cuship size --duplicates`.

use anyhow::Result;
use cuship_base::{first_few, plural};
use cuship_inventory::{Inventory, symbol};
use cuship_report::size::{self, Duplicate, Query};
use rayon::prelude::*;
use serde_json::json;

use super::{Args, has_many_files};
use crate::render::{self, Cell, Format, Table};

impl Args {
    pub(super) fn duplicates(&self, inventory: &Inventory, query: &Query) -> Result<()> {
        let mut found = size::duplicates(inventory);
        if let Some(text) = &query.kernel {
            let is_wanted = |found: &Duplicate| {
                found.kernel.contains(text) || symbol::demangle(&found.kernel).contains(text)
            };
            found = found.into_par_iter().filter(is_wanted).collect();
        }
        let count = found.len();
        let saving: u64 = found.iter().map(|found| found.stored_saving).sum();
        let download = found
            .iter()
            .filter_map(|found| found.download_saving)
            .reduce(|a, b| a + b);
        found.truncate(query.top.unwrap_or(count));
        found
            .par_iter_mut()
            .for_each(|found| found.kernel = symbol::demangle(&found.kernel));

        let data = json!({ "kernels": count, "stored_saving": saving, "duplicates": found });
        render::report(self.format, &data, |document| {
            if count == 0 && self.format != Format::Csv {
                document.paragraph("No kernel is held by more than one translation unit.");
                return;
            }
            document.table(self.duplicates_table(&found, inventory));
            document.paragraph(format!(
                "One copy each of {} would save about {}.",
                plural(count, "kernel"),
                render::saving(saving, download)
            ));
            document.line(
                "Compile each kernel in one unit, and let the others call a host function there \
                 that launches it.",
            );
        })
    }

    fn duplicates_table(&self, found: &[Duplicate], inventory: &Inventory) -> Table {
        let mut table = Table::new(["SAVING", "UNPACKED", "COPIES", "KERNEL", "FILE", "UNITS"]);
        table.wide = self.grouping.wide;
        let is_csv = self.format == Format::Csv;
        let shows_files = is_csv || has_many_files(inventory);
        let most_units = if is_csv || table.wide { usize::MAX } else { 2 };
        for duplicate in found {
            let file = if shows_files {
                Cell::name(&duplicate.file)
            } else {
                Cell::Empty
            };
            table.row([
                Cell::estimate(duplicate.stored_saving, true),
                Cell::bytes(duplicate.unpacked_saving),
                Cell::count(duplicate.units.len()),
                Cell::name(&duplicate.kernel),
                file,
                Cell::name(first_few(&duplicate.units, most_units)),
            ]);
        }
        table
    }
}
