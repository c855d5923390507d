//! `cuship compat`.

use super::fleet;
use cuship_assess::Stubs;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use cuship_arch::GpuSet;
use cuship_arch::select::FUTURE_GPU;
use cuship_assess::compat::{self, FileReport, Report};
use cuship_assess::coverage::{Answer, Cause, Support, Verdict};
use cuship_assess::optional::Role;
use cuship_base::{first_few, plural};
use cuship_inventory::gpus::describe_as;
use cuship_inventory::{Depth, Unread};

use super::{Outcome, answer};
use crate::context::{self, Context, Inputs};
use crate::render::{self, Cell, Document, Format, Table, formats};

/// With its causes and notes, a table of this many rows fits a screen.
const MOST_ROWS: usize = 16;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 if the files fail, or may fail, on a GPU that you name.\n\nExamples:\n  cuship compat torch-*.whl\n  cuship compat .venv --gpu native\n  cuship compat libfoo.so --gpu 'RTX 5090' --driver 570"
)]
pub(crate) struct Args {
    /// The GPUs to judge: H100, "RTX 4090", sm_90, 9.0, native or all
    #[arg(long, value_name = "LIST")]
    gpu: Vec<String>,
    /// The drivers to judge, such as 535,580 or native [default: this machine's with --gpu native]
    #[arg(long, value_name = "LIST")]
    driver: Vec<String>,
    /// Also fail for partial support and for JIT
    #[arg(long)]
    strict: bool,
    /// List every file, even if they do not fit a screen
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    inputs: Inputs,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&["csv"]))]
    format: Format,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let gpus = context.gpus(&self.gpu)?;
        let names = gpus.clone().unwrap_or_default();
        let is_native = |text: &String| text.trim().eq_ignore_ascii_case("native");
        let by_default =
            (self.driver.is_empty() && self.gpu.iter().any(is_native)).then(|| "native".to_owned());
        let drivers = context::parse_drivers(
            &[self.driver.clone(), by_default.into_iter().collect()].concat(),
            &names,
        )?;
        let depth = Depth::MissingOn(names.named.iter().copied().collect());
        let (inventory, has_no_errors) =
            context.inventory(&self.inputs.paths, &self.inputs.exclude, &depth)?;
        let (unread, binaries) = context::reading_of(&inventory);
        let is_complete = context::judge_reading(&unread, binaries)? && has_no_errors;

        let report = Report::new(&inventory, gpus.as_ref(), &drivers)
            .with_stubs(Stubs::check(&inventory.inputs, &context.trust()));
        let view = View {
            report: &report,
            names: &names,
            lists_all: self.all || self.format == Format::Csv,
            is_csv: self.format == Format::Csv,
        };
        let data = Data {
            report: &report,
            unread: &unread,
        };
        render::report(self.format, &data, |document| {
            if drivers.len() > 1 {
                fleet::describe(document, &report, &names, &drivers)
            } else {
                view.describe(document)
            }
        })?;

        let is_less_than_native = self.strict && !report.is_native(gpus.is_some());
        Ok(Outcome::of(
            is_complete,
            !report.answer.is_fine() || is_less_than_native,
        ))
    }
}

#[derive(serde::Serialize)]
struct Data<'a> {
    #[serde(flatten)]
    report: &'a Report,
    unread: &'a [Unread],
}

struct View<'a> {
    report: &'a Report,
    names: &'a GpuSet,
    lists_all: bool,
    is_csv: bool,
}

fn verdict(support: &Support) -> String {
    match (support.answer, support.verdict) {
        (Answer::Uncertain, _) => "uncertain".into(),
        (_, Verdict::Jit) if support.ptx == 0 => "JIT (LTO-IR)".into(),
        (_, Verdict::Jit) => "JIT (PTX)".into(),
        (_, verdict) => verdict.to_string(),
    }
}

fn role(cell: &compat::Cell) -> Option<&'static str> {
    match cell.role {
        Role::Optional => Some("optional"),
        Role::Alternative => Some("alternative"),
        Role::LinkInput | Role::Unreached => Some("not loaded"),
        _ => None,
    }
}

impl View<'_> {
    fn describe(&self, document: &mut Document) {
        let report = self.report;
        let causes: Vec<_> = report
            .diagnosis
            .iter()
            .chain(&report.other_causes)
            .collect();
        answer::describe_causes(document, &causes);
        report
            .stubs
            .conditions()
            .into_iter()
            .for_each(|condition| document.paragraph(condition));
        if report.files.is_empty() {
            return document.paragraph(if report.stubs.stubs.is_empty() {
                "No CUDA device code."
            } else {
                "The stubs aside, there is no CUDA device code."
            });
        }
        if causes.is_empty() && !self.names.named.is_empty() && !self.names.all {
            document.paragraph(format!(
                "{} on {}.",
                if report.stubs.stubs.is_empty() {
                    "Runs"
                } else {
                    "The rest runs"
                },
                first_few(
                    report.gpus.iter().map(|&gpu| describe_as(self.names, gpu)),
                    8
                )
            ));
        }
        let has_row_for_each_gpu =
            self.is_csv || report.files.len() == 1 || (1..=2).contains(&report.gpus.len());
        let rows = report.files.len()
            * if has_row_for_each_gpu {
                report.gpus.len()
            } else {
                1
            };
        if rows > MOST_ROWS && report.files.len() > 1 && !self.lists_all {
            document.table(self.packages());
            document.paragraph("--all lists every file.");
        } else if has_row_for_each_gpu {
            document.table(self.details());
            self.describe_missing_kernels(document);
        } else {
            document.table(self.matrix());
            if report
                .files
                .iter()
                .flat_map(|file| &file.gpus)
                .any(|cell| cell.support.verdict == Verdict::Partial)
            {
                document.paragraph("A fraction means partial: that many fatbins have code. --gpu names the missing kernels.");
            }
        }
        if self.names.named.is_empty() || self.names.all {
            fleet::describe_failing_gpus(document, report, self.names);
        }
        let pruned = report.pruned.iter().map(|note| {
            format!(
                "{} was pruned for {note}",
                if note.directory.is_empty() {
                    "this"
                } else {
                    &note.directory
                }
            )
        });
        answer::describe_notes(
            document,
            report.notes.iter().cloned().chain(pruned).collect(),
        );
    }

    /// Only where few files are partial, since large libraries always are.
    fn describe_missing_kernels(&self, document: &mut Document) {
        const SHOWN: usize = 3;
        let cells = self
            .report
            .files
            .iter()
            .flat_map(|file| file.gpus.iter().map(move |cell| (file, cell)));
        let partial: Vec<_> = cells
            .filter(|(_, cell)| cell.support.served() > 0 && !cell.missing_kernels.is_empty())
            .collect();
        if partial.len() > 2 && !self.lists_all {
            return;
        }
        for (file, cell) in partial {
            let support = &cell.support;
            let harm = if support.answer == Answer::Fails {
                ""
            } else {
                ", which is harmless if their kernels are meant for other GPUs"
            };
            document.paragraph(format!(
                "{} of the {} in {} have no code for {}{harm}.",
                support.missing,
                plural(support.fatbins(), "fatbin"),
                file.short_path(),
                support.gpu
            ));
            let mut table = Table::new(["MISSING KERNEL"]);
            for kernel in cell.missing_kernels.iter().take(SHOWN) {
                table.row([Cell::name(kernel)]);
            }
            if cell.missing_kernels.len() > SHOWN {
                table.row([Cell::text(format!(
                    "and {} more, which --format json lists",
                    cell.missing_kernels.len() - SHOWN
                ))]);
            }
            document.table(table);
        }
    }

    fn details(&self) -> Table {
        let mut table = Table::new([
            "FILE",
            "GPU",
            "VERDICT",
            "FATBINS",
            "MISSING",
            "OLDEST DRIVER",
            "LOADS",
            "ROLE",
        ]);
        for file in &self.report.files {
            for cell in &file.gpus {
                let support = &cell.support;
                let driver = support
                    .oldest_driver()
                    .filter(|_| support.gpu != FUTURE_GPU);
                table.row([
                    Cell::name(if self.is_csv {
                        &file.path
                    } else {
                        file.short_path()
                    }),
                    Cell::text(describe_as(self.names, support.gpu)),
                    Cell::text(verdict(support)),
                    Cell::count(support.fatbins()),
                    Cell::count(support.missing + support.blocked),
                    driver.map_or(Cell::Empty, Cell::text),
                    Cell::text(first_few(support.loads.keys(), 4)),
                    role(cell).map_or(Cell::Empty, Cell::text),
                ]);
            }
        }
        table
    }

    /// A table with a column for each GPU between these.
    fn table_of_gpus(&self, before: &[&str], after: &[&str]) -> Table {
        let gpus = self.report.gpus.iter().map(|&gpu| {
            if gpu == FUTURE_GPU {
                "future".into()
            } else {
                gpu.to_string()
            }
        });
        let titles = |titles: &[&str]| titles.iter().map(ToString::to_string).collect::<Vec<_>>();
        Table::new([titles(before), gpus.collect(), titles(after)].concat())
    }

    fn matrix(&self) -> Table {
        let mut table = self.table_of_gpus(&["FILE"], &["OLDEST DRIVER"]);
        for file in &self.report.files {
            let cells = file
                .gpus
                .iter()
                .map(|cell| match (role(cell), cell.support.verdict) {
                    (Some(_), Verdict::Fails) => Cell::text("unused"),
                    _ if cell.support.answer == Answer::Uncertain => Cell::text("uncertain"),
                    (_, Verdict::Partial) => Cell::text(format!(
                        "{}/{}",
                        cell.support.served(),
                        cell.support.fatbins()
                    )),
                    (_, verdict) => Cell::text(verdict),
                });
            let needs = file.gpus.iter().filter_map(|cell| {
                cell.support
                    .needs
                    .iter()
                    .find(|need| !matches!(need.cause, Cause::Gpu(_)))
            });
            table.row(
                [Cell::name(file.short_path())]
                    .into_iter()
                    .chain(cells)
                    .chain(needs.min().map(Cell::text)),
            );
        }
        table
    }

    /// One row for each package, the worst first.
    fn packages(&self) -> Table {
        let mut packages: BTreeMap<&str, Vec<&FileReport>> = BTreeMap::new();
        for file in &self.report.files {
            packages.entry(&file.package).or_default().push(file);
        }
        let answers = |files: &[&FileReport]| -> Vec<Option<Answer>> {
            let on_gpu = |gpu: usize| {
                let cells = files.iter().map(|file| &file.gpus[gpu]);
                let main: Vec<_> = cells.filter(|cell| cell.role == Role::Main).collect();
                compat::answer_of_package(&main)
            };
            (0..self.report.gpus.len()).map(on_gpu).collect()
        };
        let mut rows: Vec<_> = packages
            .iter()
            .map(|(name, files)| (*name, files.len(), answers(files)))
            .collect();
        rows.sort_by_key(|(.., answers)| Reverse(answers.iter().copied().max()));
        let mut table = self.table_of_gpus(&["PACKAGE", "FILES"], &[]);
        for (name, files, answers) in rows.iter().take(MOST_ROWS) {
            let cells = answers.iter().map(|answer| match answer {
                Some(Answer::SlowFirstStart) => Cell::text("JIT"),
                Some(answer) => Cell::text(answer),
                None => Cell::text("unused"),
            });
            table.row(
                [Cell::name(name), Cell::count(*files)]
                    .into_iter()
                    .chain(cells),
            );
        }
        if rows.len() > MOST_ROWS {
            let files = rows[MOST_ROWS..].iter().map(|(_, files, _)| files).sum();
            table.row([
                Cell::name(format!("[{} more]", rows.len() - MOST_ROWS)),
                Cell::count(files),
            ]);
        }
        table
    }
}
