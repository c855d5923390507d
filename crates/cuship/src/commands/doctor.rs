//! `cuship doctor`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use cuship_assess::coverage::Answer;
use cuship_assess::doctor::{self, Report};
use cuship_assess::loader::Machine;
use cuship_base::{first_few, plural};
use cuship_record::{Recorder, Watch};
use serde_json::json;

use super::{Outcome, answer};
use crate::context::{self, Context, Exclude, parse_gpus};
use crate::render::{self, Cell, Document, Format, Table, formats};
use crate::{child, machine};

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 if it finds a problem. Without a COMMAND, nothing in the environment is run.\n\nExamples:\n  cuship doctor\n  cuship doctor -- python train.py\n  cuship doctor .venv --gpu L4,H100 --driver 550,580"
)]
pub(crate) struct Args {
    /// Environments, directories, files, container images or wheels for Windows [default: the active Python or conda environment]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Judge for these GPUs, not this machine's
    #[arg(long, value_name = "LIST")]
    gpu: Vec<String>,
    /// Judge for these drivers, not this machine's
    #[arg(long, value_name = "LIST")]
    driver: Vec<String>,
    /// Also fail for a slow first start
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    exclude: Exclude,
    /// How to print the report; markdown is for bug reports, and leaves out user names
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&[]))]
    format: Format,
    /// Run this command, and explain what went wrong in it
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[arg(skip)]
    watch: Option<Watch>,
}

impl Args {
    /// Runs the command, if there is one. The program must still have one thread.
    pub(crate) fn watch(&mut self) -> Result<()> {
        let Some((program, arguments)) = self.command.split_first() else {
            return Ok(());
        };
        let recorder = Recorder::watching().context("cannot set up the recorder")?;
        let mut command = Command::new(program);
        recorder.attach(command.args(arguments));
        if self.format != Format::Table {
            // Whoever reads such a report must get nothing else.
            command.stdout(std::io::stderr());
        }
        let status = child::run(&mut command)
            .with_context(|| format!("cannot run {}", program.display()))?;
        self.watch = Some(recorder.finish_watching(Path::new(program), status)?);
        Ok(())
    }

    /// This machine, but for what the flags say of it. Also tells why no GPU was found.
    fn machine(&self) -> Result<(Machine, Option<String>)> {
        let (mut here, mut why_no_gpu) = (machine::loader_settings(), None);
        if self.gpu.is_empty() {
            match machine::gpus() {
                Ok(gpus) => here.gpu_names = gpus.into_iter().collect(),
                Err(why) => why_no_gpu = Some(format!("no GPU was judged, since {why}")),
            }
        } else {
            here.gpu_names = parse_gpus(&self.gpu).context("--gpu")?;
            ensure!(
                !here.gpu_names.all,
                "doctor judges the machines that you have, so name their GPUs; `cuship compat` judges all"
            );
        }
        here.gpus = here.gpu_names.named.iter().copied().collect();
        here.drivers = context::parse_drivers(&self.driver, &here.gpu_names)?;
        if here.drivers.is_empty() {
            here.drivers.extend(machine::driver().ok());
        }
        Ok((here, why_no_gpu))
    }

    pub(super) fn run(mut self, context: &Context) -> Result<Outcome> {
        if self.paths.is_empty() && self.watch.is_none() {
            self.paths = machine::active_environment()
                .context("no Python or conda environment is active; name one")?;
        }
        let (here, why_no_gpu) = self.machine()?;
        let mut report = context.reading(&self.exclude, |options| match &self.watch {
            Some(watch) => doctor::explain(watch, &self.paths, &here, options),
            None => doctor::examine(&self.paths, &here, options),
        })??;
        report.errors.iter().for_each(render::error);
        let is_complete =
            context::judge_reading(&report.unread, report.binaries)? && report.errors.is_empty();
        report.notes.extend(why_no_gpu);
        let names: Vec<_> = self
            .paths
            .iter()
            .map(|path| path.to_string_lossy())
            .collect();
        let mut data = json!(report);
        (data["paths"], data["gpus"]) = (json!(names), json!(here.gpus));
        (data["driver"], data["drivers"]) = (json!(here.drivers.first()), json!(here.drivers));
        if let Some(watch) = &self.watch {
            data["command"] = json!(watch);
        }
        render::report(self.format, &data, |document| {
            self.describe(document, &report, &here);
            if self.format == Format::Markdown {
                describe_setup(document, &report);
                document.redact();
            }
        })?;
        let is_slow = report.answer == Answer::SlowFirstStart;
        Ok(Outcome::of(
            is_complete,
            !report.answer.is_fine() || (self.strict && is_slow),
        ))
    }

    fn describe(&self, document: &mut Document, report: &Report, machine: &Machine) {
        let causes: Vec<_> = report.problems.iter().chain(&report.cautions).collect();
        if !causes.is_empty() {
            answer::describe_causes(document, &causes);
        } else if !(report.unread.is_empty() && report.errors.is_empty()) {
            document.paragraph("What could be read looks fine, but some files could not be read.");
        } else if self.watch.is_some() {
            document.paragraph(
                "The command succeeded, and no load or call to CUDA's driver did it harm.",
            );
        } else if machine.gpus.is_empty() {
            document.paragraph("The libraries look fine, but no GPU was found here. If there should be one, mend that first; see the note.");
        } else {
            document
                .paragraph("All looks fine, as far as cuship can tell without running anything.");
        }
        report
            .stubs
            .conditions()
            .into_iter()
            .for_each(|condition| document.paragraph(condition));

        let (place, unseen) = match self.watch {
            Some(_) => (
                "that the command loaded".to_owned(),
                "what this run did not use",
            ),
            None => (
                format!(
                    "in {}",
                    first_few(self.paths.iter().map(|path| path.display()), 3)
                ),
                "what only a run shows; try `cuship doctor -- COMMAND`",
            ),
        };
        let unreached = (report.unreached_files > 0).then(|| {
            format!(
                "{} that nothing loads",
                plural(report.unreached_files, "file")
            )
        });
        let unexamined: Vec<String> = unreached
            .into_iter()
            .chain(report.unexamined.iter().take(3).cloned())
            .chain([unseen.to_owned()])
            .collect();
        let examined = plural(report.linked_files - report.unreached_files, "linked file");
        document.paragraph(format!(
            "Examined {examined} {place}, and the CUDA code in {}. Not examined: {}.",
            plural(report.device_files, "file"),
            unexamined.join("; ")
        ));
        if !machine.gpus.is_empty() {
            let gpus = first_few(
                machine
                    .gpus
                    .iter()
                    .map(|&gpu| machine.gpu_names.describe(gpu)),
                8,
            );
            let drivers = if self.driver.is_empty() {
                first_few(&machine.drivers, 1)
            } else {
                self.driver.join(", ")
            };
            document.line(format!(
                "GPUs: {gpus}; driver: {}.",
                if drivers.is_empty() {
                    "unknown"
                } else {
                    &drivers
                }
            ));
        }
        answer::describe_notes(document, report.notes.clone());
    }
}

/// What the reader of a bug report would ask next.
fn describe_setup(document: &mut Document, report: &Report) {
    let mut table = Table::new(["PACKAGE", "VERSION"]);
    let own = ("cuship".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    for (name, version) in report.packages.clone().into_iter().chain([own]) {
        table.row([Cell::name(name), Cell::text(version)]);
    }
    document.table(table);
}
