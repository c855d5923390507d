//! Telling what a rewrite did.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use cuship_arch::Sm;
use cuship_arch::select::FUTURE_GPU;
use cuship_base::{first_few, human_bytes, plural};
use cuship_binary::{Cpu, Format as FileFormat};
use cuship_fatbin::Codec;
use cuship_inventory::gpus::{describe, describe_as, known_gpus};
use cuship_package::Container;
use cuship_prune::{FileReport, Policy, Report};

use super::{Outcome, prune_extras};
use crate::render::{self, Cell, Document, Format, Table};

pub(super) const LICENCE_NOTICE: &str = "NVIDIA's libraries were changed, and their licence may restrict passing on changed copies; --exclude leaves them alone";

pub(super) fn print(
    format: Format,
    done: &cuship_prune::Outcome,
    policy: &Policy,
    explain: bool,
) -> Result<()> {
    let reports = &done.inputs;
    warn(reports, policy);
    render::report(format, done, |document| {
        reports
            .iter()
            .for_each(|report| describe_input(document, report, policy, explain));
    })?;
    if reports
        .iter()
        .any(|report| report.output.is_some() && report.changes_nvidias_libraries())
    {
        render::note(LICENCE_NOTICE);
    }
    Ok(())
}

pub(super) fn change(before: u64, after: u64) -> String {
    format!(
        "{} -> {} ({:+.1}%)",
        human_bytes(before),
        human_bytes(after),
        100.0 * (after as f64 - before as f64) / before.max(1) as f64
    )
}

fn describe_input(document: &mut Document, report: &Report, policy: &Policy, explain: bool) {
    const LISTED_FILES: usize = 15;
    let mut changed: Vec<_> = report.files.iter().filter(|file| file.changed).collect();
    changed.sort_by_key(|file| file.size_after as i64 - file.size_before as i64);
    let is_unchanged = changed.is_empty() && report.size_before == report.size_after;
    let result = match (report.files.is_empty(), is_unchanged) {
        (true, true)
            if report.errors.is_empty()
                && report.plan.is_empty()
                && !policy.strip
                && !policy.link_duplicates
                && policy.restore.is_none()
                && policy.usage.is_none() =>
        {
            "no device code".into()
        }
        (_, true) => format!("unchanged at {}", human_bytes(report.size_before)),
        _ => change(report.size_before, report.size_after),
    };
    let installed = if report.container.is_package() && !is_unchanged {
        " installed"
    } else {
        ""
    };
    let destination = match &report.output {
        Some(output) if *output == report.path => String::new(),
        Some(output) => format!(", written to {output}"),
        None => ", nothing written".into(),
    };
    document.paragraph(format!("{}: {result}{installed}{destination}", report.path));
    if let (Some(before), Some(after), false) = (
        report.package_size_before,
        report.package_size_after,
        is_unchanged,
    ) {
        document.line(format!("  download: {}", change(before, after)));
    }
    report
        .digest
        .iter()
        .for_each(|digest| document.line(format!("  digest: {digest}")));
    describe_effects(document, report, policy);
    if policy.precompile.is_some() {
        super::precompile_summary::describe(document, report);
    }
    prune_extras::describe(document, report, explain);

    if report.container != Container::File && !changed.is_empty() {
        let mut table = Table::new(["FILE", "BEFORE", "AFTER"]);
        let (listed, rest) = changed.split_at(if explain {
            changed.len()
        } else {
            changed.len().min(LISTED_FILES)
        });
        listed.iter().for_each(|file| {
            table.row([
                Cell::name(&file.name),
                Cell::bytes(file.size_before),
                Cell::bytes(file.size_after),
            ])
        });
        if !rest.is_empty() {
            let sum = |size: fn(&FileReport) -> u64| {
                Cell::bytes(rest.iter().map(|file| size(file)).sum())
            };
            table.row([
                Cell::name(format!("[{} more]", rest.len())),
                sum(|file| file.size_before),
                sum(|file| file.size_after),
            ]);
        }
        document.table(table);
    }
    if explain && report.container != Container::File && !report.plan.is_empty() {
        let mut table = Table::new(["FATE", "WHY", "FILE"]);
        for planned in &report.plan {
            table.row([
                Cell::text(planned.fate),
                Cell::text(planned.reason),
                Cell::name(&planned.name),
            ]);
        }
        document.table(table);
    }
    for file in report.files.iter().filter(|_| explain) {
        if report.container != Container::File {
            document.heading(&file.name);
        }
        let mut table = Table::new(["IMAGE", "COUNT", "BEFORE", "AFTER", "FATE", "WHY"]);
        for decision in &file.decisions {
            let (after, fate) = if decision.kept {
                (Cell::bytes(decision.bytes_after), "stays")
            } else {
                (Cell::Empty, "goes")
            };
            table.row([
                Cell::text(decision.code),
                Cell::count(decision.images),
                Cell::bytes(decision.bytes_before),
                after,
                Cell::text(fate),
                Cell::text(decision.reason),
            ]);
        }
        document.table(table);
    }
}

fn describe_effects(document: &mut Document, report: &Report, policy: &Policy) {
    let files = &report.files;
    let lost: BTreeSet<_> = files
        .iter()
        .flat_map(|file| &file.lost)
        .map(|loss| loss.gpu)
        .collect();
    if files.iter().any(|file| file.changed) {
        document.line(format!("  GPUs lost: {}", short_list(&lost)));
    }
    for codec in files
        .iter()
        .filter_map(|file| file.codec)
        .collect::<BTreeSet<_>>()
    {
        let images = files
            .iter()
            .filter(|file| file.codec == Some(codec))
            .map(|file| file.recompressed)
            .sum();
        document.line(format!(
            "  now stored {}: {}",
            if codec == Codec::None {
                "raw".into()
            } else {
                format!("with {codec}")
            },
            plural(images, "image")
        ));
    }
    let stripped: usize = files.iter().map(|file| file.stripped_images).sum();
    if stripped > 0 {
        document.line(format!(
            "  now without debug and line information: {}",
            plural(stripped, "image")
        ));
    }

    let mut drivers: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in files {
        if let Some((before, after)) = file
            .driver_before
            .zip(file.driver_after)
            .filter(|(before, after)| before.driver != after.driver)
        {
            drivers
                .entry((before.driver, after))
                .or_default()
                .push(&file.name);
        }
    }
    for ((before, after), names) in drivers {
        let verb = if after.driver > before {
            "rises"
        } else {
            "falls"
        };
        document.line(format!(
            "  the oldest usable driver {verb} from {before} to {after} for {}",
            first_few(names, 3)
        ));
    }
    let mut stayed: BTreeMap<_, (u64, usize, BTreeSet<&str>)> = BTreeMap::new();
    for row in files.iter().flat_map(|file| &file.stayed) {
        let (bytes, fatbins, sections) = stayed.entry(row.reason).or_default();
        (*bytes, *fatbins) = (*bytes + row.bytes, *fatbins + row.fatbins);
        sections.insert(if row.section.is_empty() {
            "the file"
        } else {
            &row.section
        });
    }
    for (reason, (bytes, fatbins, sections)) in stayed {
        document.line(format!(
            "  had to stay: {} in {} of {}, since {reason}",
            human_bytes(bytes),
            plural(fatbins, "fatbin"),
            first_few(sections, 3)
        ));
    }
    let mut unserved: BTreeMap<_, Vec<_>> = BTreeMap::new();
    files
        .iter()
        .flat_map(|file| file.unserved.iter().map(move |gpu| (gpu, &file.name)))
        .for_each(|(gpu, name)| unserved.entry(*gpu).or_default().push(name));
    for (gpu, names) in unserved
        .into_iter()
        .filter(|_| report.container != Container::File)
    {
        document.line(format!(
            "  nothing for {} in: {}",
            describe_as(&policy.gpus, gpu),
            first_few(names, 5)
        ));
    }
    if report.hidden_bytes_dropped > 0 {
        document.line(format!(
            "  dropped from files that later layers hide: {}",
            human_bytes(report.hidden_bytes_dropped)
        ));
    }
    if !report.unopened.is_empty() {
        document.line(format!(
            "  left alone, since they cannot be rewritten: {}",
            first_few(&report.unopened, 3)
        ));
    }
}

/// Such as `sm_50 to sm_89, sm_100 and later`. Jetsons are named only if nothing else is lost.
fn short_list(gpus: &BTreeSet<Sm>) -> String {
    let common: Vec<Sm> = known_gpus(Cpu::X86_64).collect();
    let rows = common.chunk_by(|one, next| gpus.contains(one) == gpus.contains(next));
    let describe_row = |row: &[Sm]| match *row {
        [only] => describe(only),
        [first, .., FUTURE_GPU] => format!("{} and later", describe(first)),
        [first, second] => format!("{}, {}", describe(first), describe(second)),
        _ => format!("{} to {}", describe(row[0]), describe(row[row.len() - 1])),
    };
    let parts: Vec<String> = rows
        .filter(|row| gpus.contains(&row[0]))
        .map(describe_row)
        .collect();
    if gpus.is_empty() {
        "none".into()
    } else if parts.is_empty() {
        first_few(gpus.iter().map(|&gpu| describe(gpu)), 3)
    } else {
        first_few(parts, 3)
    }
}

/// Also warns of what was passed over, which with `strict` is a failure.
pub(super) fn outcome(done: &cuship_prune::Outcome, policy: &Policy, strict: bool) -> Outcome {
    Outcome::of(
        super::rewrite::report_passed_over(&done.inputs, strict) && done.errors.is_empty(),
        done.misses_oldest_driver(policy),
    )
}

/// The gravest come first.
pub(super) fn warn(reports: &[Report], policy: &Policy) {
    for report in reports.iter().filter(|report| !report.unserved.is_empty()) {
        let gpus = first_few(
            report
                .unserved
                .iter()
                .map(|&gpu| describe_as(&policy.gpus, gpu)),
            usize::MAX,
        );
        render::warning(format!("{} has no code for {gpus}", report.path));
    }
    for report in reports {
        for file in &report.files {
            let name = if report.container == Container::File {
                &report.path
            } else {
                &file.name
            };
            warn_of_file(name, file, policy);
        }
        report.warnings.iter().for_each(render::warning);
    }
}

fn warn_of_file(name: &str, file: &FileReport, policy: &Policy) {
    for loss in file
        .lost
        .iter()
        .filter(|loss| loss.requested && !policy.targets.is_empty())
    {
        let (gpu, count) = (describe(loss.gpu), loss.fatbins_before - loss.fatbins_after);
        render::warning(format!(
            "{name}: these targets strand {gpu} in {count} of {}; --gpu {} keeps what it loads",
            plural(loss.fatbins_before, "fatbin"),
            loss.gpu
        ));
    }
    if file.codec == Some(Codec::Zstd)
        && matches!(file.format, FileFormat::Object | FileFormat::Archive)
    {
        render::warning(format!(
            "{name}: an nvlink older than CUDA 12.4 cannot read zstd in objects and archives; recompress the linked file instead"
        ));
    }
    if let Some(shortfall) = file.driver_shortfall(policy) {
        render::warning(format!("{name} {shortfall}"));
    }
}
