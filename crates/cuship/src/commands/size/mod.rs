//! `cuship size`.

mod copies;
mod duplicates;
pub(super) mod grouping;
mod hidden;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cuship_assess::compat;
use cuship_base::{first_few, human_bytes, plural};
use cuship_inventory::{Depth, Inventory};
use cuship_package::Container;
use cuship_report::size::{self, By, Row, Saving};
use serde_json::json;

use super::Outcome;
use crate::context::{Context, Inputs, reading_of, report_unread};
use crate::render::{self, Cell, Document, Format, Table, formats, html};
use grouping::{Grouping, name_headers, named_rows};

#[derive(clap::Args)]
#[command(
    after_help = "A ~ marks an estimate. A saved inventory can stand in for any PATH.\n\nExamples:\n  cuship size torch-*.whl\n  cuship size libfoo.so --by template,arch --top 5\n  cuship size libfoo.so --format html > size.html"
)]
pub(crate) struct Args {
    #[command(flatten)]
    grouping: Grouping,
    /// Rank the kernels that several translation units hold
    #[arg(long, conflicts_with_all = ["by", "arch", "kind", "file"])]
    duplicates: bool,
    /// Also save the whole inventory as a .json file, for a later `cuship diff`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
    /// Exit with 2 if a file that looks like a binary or a package was not read
    #[arg(long)]
    strict: bool,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&["csv", "html"]))]
    format: Format,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        ensure!(
            !(self.duplicates && self.format == Format::Html),
            "--duplicates has no HTML form"
        );
        if let Some(path) = &self.save {
            ensure!(
                path.extension()
                    .is_some_and(|extension| extension == "json"),
                "--save {}: the name must end in .json, which is how it is known again",
                path.display()
            );
        }
        let query = self.grouping.query(&[By::Template], 20, self.format)?;
        let offers_savings = self.format == Format::Html
            || (self.grouping.by.is_empty() && self.format != Format::Csv);
        let depth = if self.duplicates || offers_savings {
            Depth::Code
        } else if self.save.is_some() {
            Depth::Kernels
        } else {
            query.depth()
        };
        let (mut inventory, complete) =
            context.inventory(&self.inputs.paths, &self.inputs.exclude, &depth)?;
        for input in inventory
            .inputs
            .iter_mut()
            .filter(|input| input.copies.is_empty() && depth.is_whole())
        {
            input.copies = cuship_assess::copies_in(input);
        }
        let (unread, _) = reading_of(&inventory);
        let complete = report_unread(&unread, self.strict) && complete;
        if let Some(path) = &self.save {
            inventory.save(path)?;
        }
        match self.format {
            Format::Html => self.page(&inventory, context)?,
            _ if self.duplicates => self.duplicates(&inventory, &query)?,
            _ if self.grouping.by.is_empty() && self.format != Format::Csv => {
                self.overview(&inventory, context)?
            }
            _ => {
                let total = size::group(&inventory, &query);
                render::report(
                    self.format,
                    &json!({ "by": query.by, "total": total, "unread": unread }),
                    |document| document.table(self.table(&query.by, &total, true)),
                )?;
            }
        }
        Ok(Outcome::of(complete, false))
    }

    fn savings(&self, inventory: &Inventory, context: &Context) -> Result<Vec<Saving>> {
        let mut savings = size::savings(inventory, &render::quoted(&self.inputs.paths));
        size::measure(
            &mut savings,
            inventory,
            &context.options(&self.inputs.exclude)?,
        );
        Ok(savings)
    }

    fn page(&self, inventory: &Inventory, context: &Context) -> Result<()> {
        const ROWS_OF_EACH_LEVEL: usize = 200;
        let mut levels = vec![By::Namespace, By::Template, By::Kernel];
        if has_many_files(inventory) {
            levels.insert(0, By::File);
        }
        let query = self
            .grouping
            .query(&levels, ROWS_OF_EACH_LEVEL, self.format)?;
        let names = inventory.inputs.iter().map(|input| {
            let path = input.path.trim_end_matches('/');
            path.rsplit('/').next().unwrap_or_default()
        });
        render::print(&html::page(
            &first_few(names, 3),
            &query.by,
            &size::group(inventory, &query),
            &compat::Report::new(inventory, None, &[]),
            &size::group(
                inventory,
                &size::Query {
                    by: vec![By::Arch],
                    ..query.clone()
                },
            ),
            &self.savings(inventory, context)?,
        ))
    }

    fn overview(&self, inventory: &Inventory, context: &Context) -> Result<()> {
        let group = |by: By, top: usize| {
            let query = self.grouping.query(&[by], top, Format::Table)?;
            anyhow::Ok(size::group(inventory, &query))
        };
        let files = group(By::File, 4)?;
        let is_image = inventory
            .inputs
            .iter()
            .any(|input| input.container == Container::Image);
        let layers = is_image.then(|| group(By::Layer, 8)).transpose()?;
        let packages = Some(group(By::Package, 6)?).filter(|total| total.children.len() > 2);
        let copies: Vec<_> = inventory
            .inputs
            .iter()
            .flat_map(|input| &input.copies)
            .collect();
        let targets = group(By::Arch, 8)?;
        let templates = group(By::Template, 8)?;
        let savings = self.savings(inventory, context)?;
        let data = json!({
            "by_file": files,
            "by_layer": layers,
            "by_package": packages,
            "hidden": hidden::list(inventory),
            "copies": copies,
            "by_arch": targets,
            "by_template": templates,
            "savings": savings,
            "unread": reading_of(inventory).0,
        });
        render::report(self.format, &data, |document: &mut Document| {
            let download = files
                .download
                .map(|bytes| format!(", {} to download", human_bytes(bytes)))
                .unwrap_or_default();
            let code = format!(
                "{} in {}",
                plural(targets.kernels, "kernel"),
                plural(targets.images, "image")
            );
            document.paragraph(format!(
                "{} stored, {} unpacked{download}; {code}",
                human_bytes(files.stored),
                human_bytes(files.unpacked)
            ));
            for (by, total) in [(By::Layer, &layers), (By::Package, &packages)] {
                if let Some(total) = total {
                    document.table(self.table(&[by], total, false));
                }
            }
            if has_many_files(inventory) {
                document.table(self.table(&[By::File], &files, false));
            }
            document.table(self.table(&[By::Arch], &targets, false));
            if templates.kernels > 0 {
                document.table(self.table(&[By::Template], &templates, false));
            }
            hidden::describe(document, inventory);
            copies::describe(document, &copies);
            if !savings.is_empty() {
                document.table(savings_table(&savings));
            }
            let is_package = |input: &cuship_inventory::Input| {
                input.container.is_package()
                    && input.container.can_be_rewritten()
                    && input.container != Container::Image
            };
            if inventory.inputs.iter().all(is_package) && targets.images > 0 {
                document.paragraph(format!("`cuship fit {} --dry-run` measures the download after each step that loses no GPU.", render::quoted(&self.inputs.paths)));
            }
        })
    }

    fn table(&self, by: &[By], total: &Row, with_total: bool) -> Table {
        let flat = self.format == Format::Csv;
        let mut headers = vec![
            "STORED",
            "SHARE",
            "UNPACKED",
            "DOWNLOAD",
            "IMAGES",
            "KERNELS",
            "REGISTERS",
            "SHARED",
            "STACK",
        ];
        if flat {
            // CSV has bare numbers, without the mark of an estimate.
            headers.extend(["STORED_IS_ESTIMATE", "DOWNLOAD_IS_ESTIMATE"]);
        }
        let headers = headers.into_iter().map(String::from);
        let mut table = Table::new(headers.chain(name_headers(by, flat)));
        table.wide = self.grouping.wide;

        let mut rows = named_rows(total, flat);
        if with_total && !flat {
            rows.push((total, vec![Cell::name("total")]));
        }
        // A list of kernels needs no column that says 1 in every row.
        let counts_kernels = flat || by != [By::Kernel];
        for (row, names) in rows {
            let mut cells = numbers(row, total, counts_kernels);
            if flat {
                cells.push(Cell::text(row.stored_is_estimate));
                cells.push(Cell::text(row.download_is_estimate));
            }
            cells.extend(names);
            table.row(cells);
        }
        table
    }
}

fn savings_table(savings: &[Saving]) -> Table {
    let mut table = Table::new(["SAVING", "DOWNLOAD", "IF YOU", "MOSTLY IN", "HOW"]);
    for saving in savings {
        let packages = saving
            .packages
            .iter()
            .map(|share| format!("{} {}", share.package, human_bytes(share.bytes)));
        table.row([
            Cell::estimate(saving.bytes, saving.is_estimate),
            saving.download_bytes.map_or(Cell::Empty, |bytes| {
                Cell::estimate(bytes, !saving.download_is_measured)
            }),
            Cell::text(&saving.what),
            match saving.packages.len() {
                0 => Cell::Empty,
                _ => Cell::text(packages.take(2).collect::<Vec<_>>().join(", ")),
            },
            Cell::text(&saving.how),
        ]);
    }
    table
}

fn numbers(row: &Row, total: &Row, counts_kernels: bool) -> Vec<Cell> {
    let download = match row.download {
        Some(bytes) => Cell::estimate(bytes, row.download_is_estimate),
        None => Cell::Empty,
    };
    let mut cells = vec![
        Cell::estimate(row.stored, row.stored_is_estimate),
        Cell::percent(row.stored, total.stored),
        Cell::bytes(row.unpacked),
        download,
        Cell::count(row.images),
        if counts_kernels {
            Cell::count(row.kernels)
        } else {
            Cell::Empty
        },
    ];
    cells.extend(match row.resources {
        Some(used) => [used.registers, used.shared, used.stack].map(|n| Cell::count(n as usize)),
        None => [Cell::Empty, Cell::Empty, Cell::Empty],
    });
    cells
}

fn has_many_files(inventory: &Inventory) -> bool {
    let counts = inventory.inputs.iter().map(|input| input.files.len());
    counts.sum::<usize>() > 1
}
