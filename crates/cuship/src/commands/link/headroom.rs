//! `cuship link headroom`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cuship_base::{first_few, human_bytes};
use cuship_link::headroom::{Headroom, LIMIT, LINKER_SCRIPT};
use serde_json::json;

use super::name_in;
use crate::commands::Outcome;
use crate::render::{self, Cell, Document, Format, Table, formats};

/// Past this, the report offers the linker script.
const WORRYING_SPAN: u64 = LIMIT / 2;

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if a link is over the limit.")]
pub(crate) struct Args {
    /// Linked files, build directories, or the objects and archives of one link
    #[arg(value_name = "PATH", required_unless_present = "script")]
    paths: Vec<PathBuf>,
    /// Write a linker script that puts device code last
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&[]))]
    format: Format,
}

fn of_build(directory: &Path) -> Result<Vec<(String, Headroom)>> {
    let mut rows = Vec::new();
    for link in cuship_link::links(directory)?
        .iter()
        .filter(|link| !link.is_archive())
    {
        // A link that overflowed has left no output.
        let measured = if link.output().is_file() {
            Headroom::of_linked(link.output())?
        } else {
            None
        };
        let headroom = match measured {
            Some(headroom) => headroom,
            None if link.inputs().is_empty() => continue,
            None => Headroom::of_inputs(&link.inputs())?,
        };
        rows.push((name_in(directory, link.output()), headroom));
    }
    ensure!(
        !rows.is_empty(),
        "{}: nothing has been compiled for a link yet; build it first",
        directory.display()
    );
    Ok(rows)
}

impl Args {
    pub(super) fn run(self) -> Result<Outcome> {
        let (mut rows, mut inputs) = (Vec::new(), Vec::new());
        for path in &self.paths {
            if path.is_dir() {
                rows.extend(of_build(path)?);
            } else if let Some(headroom) = Headroom::of_linked(path)? {
                rows.push((path.display().to_string(), headroom));
            } else {
                inputs.push(path.clone());
            }
        }
        if !inputs.is_empty() {
            rows.push((
                format!(
                    "a link of {}",
                    first_few(inputs.iter().map(|path| path.display()), 2)
                ),
                Headroom::of_inputs(&inputs)?,
            ));
        }
        if let Some(path) = &self.script {
            ensure!(
                !self.paths.contains(path),
                "--script {} would replace an input",
                path.display()
            );
            cuship_package::Generated::LinkerScript
                .write(path, LINKER_SCRIPT.as_bytes())
                .with_context(|| path.display().to_string())?;
        }
        rows.sort_by_key(|(_, headroom)| std::cmp::Reverse(headroom.span));
        let mut links = Vec::new();
        for (name, headroom) in &rows {
            links.push(json!({
                "name": name,
                "span": headroom.span,
                "device_code": headroom.device_code,
                "is_upper_bound": headroom.is_upper_bound,
                "overflows": headroom.overflows(),
            }));
        }
        let data = json!({ "limit": LIMIT, "links": links });
        render::report(self.format, &data, |document| {
            let worst = rows.first().map(|(_, headroom)| headroom);
            if let Some(worst) = worst {
                document.table(table(&rows));
                advise(document, worst);
            }
            if let Some(path) = &self.script {
                let path = render::quoted(std::slice::from_ref(path));
                document.line(format!("Link with -Wl,-T,{path} and GNU ld or lld."));
            } else if worst.is_some_and(|worst| worst.span > WORRYING_SPAN) {
                document.line("--script FILE writes a linker script that puts it there.");
            }
        })?;
        let overflows = rows.iter().any(|(_, headroom)| headroom.overflows());
        Ok(Outcome::of(true, overflows))
    }
}

fn table(rows: &[(String, Headroom)]) -> Table {
    let mut table = Table::new(["SPAN", "OF 2 GIB", "HEADROOM", "DEVICE CODE", "LINK"]);
    for (name, headroom) in rows {
        let caveat = if headroom.is_upper_bound {
            " (at most)"
        } else {
            ""
        };
        table.row([
            Cell::bytes(headroom.span),
            Cell::percent(headroom.span, LIMIT),
            Cell::change([headroom.span, LIMIT], false),
            Cell::bytes(headroom.device_code),
            Cell::name(format!("{name}{caveat}")),
        ]);
    }
    table
}

fn advise(document: &mut Document, worst: &Headroom) {
    let verdict = if !worst.overflows() {
        "Every link fits."
    } else if worst.is_upper_bound {
        "The largest will fail with \"relocation truncated to fit\" if it takes most of its \
         archives' members."
    } else {
        "The largest will fail with \"relocation truncated to fit\" in GNU ld. \
         lld may escape that by its order of sections."
    };
    document.paragraph(verdict);
    if worst.span > WORRYING_SPAN {
        let span = human_bytes(worst.span - worst.device_code);
        document.line(format!("With device code last, its span would be {span}."));
    }
}
