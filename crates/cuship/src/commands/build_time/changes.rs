//! What each change to a build would save.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use cuship_arch::{ArchList, Code, Kind};
use cuship_base::plural;
use cuship_check::Config;
use cuship_inventory::{File, Patterns, ReadOptions};
use cuship_link::BuildLog;
use cuship_link::build_time::Unit;

use super::costs::{Cost, Costs};
use crate::commands::check::build_tree;
use crate::commands::link::matters;
use crate::context::{Context, Exclude};

fn estimate(name: String, seconds: f64, bytes: Option<u64>) -> Cost {
    Cost {
        name,
        seconds,
        is_estimate: true,
        bytes,
    }
}

/// The largest saving of time first.
pub(super) fn of(
    directory: &Path,
    units: &[Unit],
    costs: &Costs,
    context: &Context,
) -> Result<Vec<Cost>> {
    let mut changes = dropped_architectures(units, &costs.by_architecture);
    changes.extend(older_ptx(costs));
    changes.extend(duplicates(directory, units, context)?);
    changes.extend(linker(directory));
    changes.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    changes.extend(threads(&units[0]));
    Ok(changes)
}

/// Each architecture alone, and those that share a PTX together. Some other must be left.
fn dropped_architectures(units: &[Unit], rows: &[Cost]) -> Vec<Cost> {
    let mut cubins_of: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
    for (ptx, cubins) in units.iter().flat_map(|unit| &unit.timing.cubins_of) {
        cubins_of.entry(ptx).or_default().extend(cubins);
    }
    let change = |row: &Cost| {
        let cubins = cubins_of.get(&row.name).cloned().unwrap_or_default();
        let (gone, left): (Vec<&Cost>, Vec<&Cost>) = rows
            .iter()
            .partition(|other| other.name == row.name || cubins.contains(&other.name));
        let name = if cubins.is_empty() {
            format!("drop {}", row.name)
        } else {
            let cubins: Vec<&str> = cubins.into_iter().map(String::as_str).collect();
            format!("drop {} and its cubins ({})", row.name, cubins.join(", "))
        };
        let seconds = gone.iter().map(|row| row.seconds).sum();
        let bytes = gone.iter().map(|row| row.bytes.unwrap_or(0)).sum();
        (!left.is_empty()).then(|| estimate(name, seconds, Some(bytes)))
    };
    rows.iter().filter_map(change).collect()
}

/// The PTX that `cuship arch --ptx newest` would leave out, where it has a cubin beside it. The cubins
/// are made of that PTX, so leaving it out saves no time.
fn older_ptx(costs: &Costs) -> Option<Cost> {
    let of_file = |file: &File| {
        let list: ArchList = file.images().map(|image| image.code).collect();
        let (before, after) = (list.codes(), list.with_newest_ptx().0.codes());
        let has_cubin = |code: Code| {
            before.contains(&Code {
                kind: Kind::Cubin,
                ..code
            })
        };
        file.images()
            .filter(|image| !after.contains(&image.code) && has_cubin(image.code))
            .map(|image| image.stored)
            .sum::<u64>()
    };
    let bytes: u64 = costs
        .inventory
        .inputs
        .iter()
        .flat_map(|input| &input.files)
        .map(of_file)
        .sum();
    (bytes > 0).then(|| {
        estimate(
            "keep PTX for the newest architecture only".into(),
            0.0,
            Some(bytes),
        )
    })
}

fn duplicates(directory: &Path, units: &[Unit], context: &Context) -> Result<Option<Cost>> {
    let config = Config {
        rules: vec!["duplicate-kernel"],
        build_trees: vec![build_tree(directory)?],
        ..Config::default()
    };
    let report = context.reading(&Exclude::default(), |options| {
        // What cuship's CMake functions put there is not the project's to mend.
        let exclude = Patterns::new(
            &[
                &context.settings.exclude.0[..],
                &["cuship-generated".into()],
            ]
            .concat(),
        )?;
        let options = ReadOptions {
            exclude,
            ..options.clone()
        };
        anyhow::Ok(cuship_check::check(
            &[directory.to_owned()],
            &config,
            &options,
        )?)
    })??;
    let (mut seconds, mut bytes) = (0.0, 0);
    for finding in &report.findings {
        let each = units
            .iter()
            .find_map(|unit| unit.timing.by_function.get(finding.symbol.as_ref()?));
        seconds += each.unwrap_or(&0.0) * (finding.places.len() - 1) as f64;
        bytes += finding.bytes;
    }
    let kernels = plural(report.findings.len(), "duplicated kernel");
    Ok((bytes > 0).then(|| {
        estimate(
            format!("compile {kernels} once (at least; `cuship check` lists them)"),
            seconds,
            Some(bytes),
        )
    }))
}

fn linker(directory: &Path) -> Option<Cost> {
    let (log, links) = (
        BuildLog::read(directory)?,
        cuship_link::links(directory).ok()?,
    );
    let seconds: f64 = links
        .iter()
        .filter(|link| !link.is_archive())
        .filter_map(|link| log.seconds_for(link.output()))
        .sum();
    matters(seconds, Some(log.total_seconds())).then(|| {
        estimate(
            "use another linker (at most; `cuship link bench` measures it)".into(),
            seconds,
            None,
        )
    })
}

fn threads(slowest: &Unit) -> Option<Cost> {
    let (before, after) = (
        slowest.timing.seconds,
        slowest.timing.seconds_with_threads(),
    );
    (!slowest.has_threads && slowest.timing.by_architecture.len() > 1).then(|| {
        estimate(format!("pass --threads 0: with idle cores, the slowest unit takes {after:.1} s, not {before:.1} s"), 0.0, None)
    })
}
