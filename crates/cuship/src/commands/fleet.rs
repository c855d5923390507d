//! `compat`'s answer for many GPUs and drivers at once.

use cuship_arch::select::FUTURE_GPU;
use cuship_arch::{Driver, GpuSet};
use cuship_assess::Diagnosis;
use cuship_assess::compat::Report;
use cuship_assess::coverage::Answer;
use cuship_inventory::gpus::describe_as;

use crate::render::{Cell, Document, Table};

/// A table of GPUs by drivers. Each cell that does not simply run has the number of its cause.
pub(super) fn describe(
    document: &mut Document,
    report: &Report,
    names: &GpuSet,
    drivers: &[Driver],
) {
    let mut table =
        Table::new(std::iter::once("GPU".to_owned()).chain(drivers.iter().map(Driver::to_string)));
    let mut causes: Vec<&Diagnosis> = Vec::new();
    for &gpu in report.gpus.iter().filter(|&&gpu| gpu != FUTURE_GPU) {
        let mut row = vec![Cell::text(describe_as(names, gpu))];
        for machine in report.machines.iter().filter(|machine| machine.gpu == gpu) {
            row.push(Cell::text(match &machine.diagnosis {
                Some(diagnosis) => {
                    causes.extend((!causes.contains(&diagnosis)).then_some(diagnosis));
                    let number = causes
                        .iter()
                        .take_while(|other| **other != diagnosis)
                        .count()
                        + 1;
                    format!("{} ({number})", machine.answer)
                }
                None => machine.answer.to_string(),
            }));
        }
        table.row(row);
    }
    document.table(table);
    for (index, Diagnosis { cause, fix, .. }) in causes.into_iter().enumerate() {
        document.line(format!("({}) {cause}. Fix: {fix}.", index + 1));
    }
    for problem in &report.stubs.problems {
        document.paragraph(format!(
            "On all of them, {}. Fix: {}.",
            problem.cause, problem.fix
        ));
    }
    report
        .stubs
        .conditions()
        .into_iter()
        .for_each(|condition| document.paragraph(condition));
}

/// Says why each column of a table of files by GPUs fails, unless the one file's row says it all.
pub(super) fn describe_failing_gpus(document: &mut Document, report: &Report, names: &GpuSet) {
    let failing = report
        .machines
        .iter()
        .filter(|machine| machine.answer == Answer::Fails && machine.gpu != FUTURE_GPU);
    let causes = failing.filter_map(|machine| Some((machine.gpu, machine.diagnosis.as_ref()?)));
    for (gpu, diagnosis) in causes.filter(|_| report.files.len() > 1) {
        document.line(format!(
            "Fails on {}: {}.",
            describe_as(names, gpu),
            diagnosis.cause
        ));
    }
}
