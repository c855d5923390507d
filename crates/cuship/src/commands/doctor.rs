//! `cuship doctor`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use cuship_arch::Driver;
use cuship_assess::coverage::Answer;
use cuship_assess::doctor;
use cuship_base::{first_few, plural};
use serde_json::json;

use super::{Outcome, answer};
use crate::context::{self, Context, Exclude, parse_gpus};
use crate::machine;
use crate::render::{self, Document, Format, formats};

#[derive(clap::Args)]
#[command(after_help = "Nothing in the environment is run. Exits with 1 if it finds a problem.")]
pub(crate) struct Args {
    /// Environments, directories, files or container images [default: the active Python or conda environment]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Judge for these GPUs, not this machine's
    #[arg(long, value_name = "LIST")]
    gpu: Vec<String>,
    /// Judge for this driver, not this machine's
    #[arg(long, value_name = "N")]
    driver: Option<String>,
    /// Also fail for a slow first start
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    exclude: Exclude,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&[]))]
    format: Format,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let paths = if self.paths.is_empty() {
            machine::active_environment()
                .context("no Python or conda environment is active; name one")?
        } else {
            self.paths
        };
        let mut here = machine::loader_settings();
        let mut why_no_gpu = None;
        if self.gpu.is_empty() {
            match machine::gpus() {
                Ok(gpus) => here.gpu_names = gpus.into_iter().collect(),
                Err(why) => why_no_gpu = Some(format!("no GPU was judged, since {why}")),
            }
        } else {
            here.gpu_names = parse_gpus(&self.gpu).context("--gpu")?;
            ensure!(
                !here.gpu_names.all,
                "doctor judges one machine, so name its GPUs; `cuship compat` judges all"
            );
        }
        here.gpus = here.gpu_names.named.iter().copied().collect();
        here.driver = match &self.driver {
            Some(text) => Some(Driver::parse_for(text, &here.gpu_names).context("--driver")?),
            None => machine::driver().ok(),
        };
        let mut report = context.reading(&self.exclude, |options| {
            doctor::examine(&paths, &here, options)
        })??;
        report.errors.iter().for_each(render::error);
        let is_complete =
            context::judge_reading(&report.unread, report.binaries)? && report.errors.is_empty();
        report.notes.extend(why_no_gpu);

        let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        let mut data = json!(report);
        (data["paths"], data["gpus"], data["driver"]) =
            (json!(names), json!(here.gpus), json!(here.driver));
        render::report(self.format, &data, |document| {
            describe_answer(document, &report, &here);
            report
                .stubs
                .conditions()
                .into_iter()
                .for_each(|condition| document.paragraph(condition));
            document.paragraph(format!(
                "Examined {} in {}.",
                plural(report.linked_files, "linked file"),
                first_few(&names, 3)
            ));
            if !here.gpus.is_empty() {
                let gpus = first_few(here.gpus.iter().map(|&gpu| here.gpu_names.describe(gpu)), 8);
                let driver = self
                    .driver
                    .clone()
                    .or(here.driver.map(|driver| driver.to_string()));
                document.line(format!(
                    "GPUs: {gpus}; driver: {}.",
                    driver.as_deref().unwrap_or("unknown")
                ));
            }
            answer::describe_notes(document, report.notes.clone());
        })?;
        let is_slow = report.answer == Answer::SlowFirstStart;
        Ok(Outcome::of(
            is_complete,
            !report.answer.is_fine() || (self.strict && is_slow),
        ))
    }
}

fn describe_answer(
    document: &mut Document,
    report: &doctor::Report,
    machine: &cuship_assess::loader::Machine,
) {
    let causes: Vec<_> = report.problems.iter().chain(&report.cautions).collect();
    if !causes.is_empty() {
        answer::describe_causes(document, &causes);
    } else if !(report.unread.is_empty() && report.errors.is_empty()) {
        document.paragraph("What could be read looks fine, but some files could not be read.");
    } else if machine.gpus.is_empty() {
        document.paragraph("The libraries look fine, but no GPU was found here. If there should be one, mend that first; see the note.");
    } else {
        document.paragraph("All looks fine, as far as cuship can tell without running anything.");
    }
}
