//! Seconds beside bytes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cuship_arch::{Code, Kind};
use cuship_inventory::{Depth, File, Inventory, symbol};
use cuship_link::build_time::{Seconds, Timing, Unit};
use cuship_report::size::{self, By, Query};
use serde::Serialize;

use crate::commands::link::name_in;
use crate::context::{Context, Exclude};

/// What something costs, or what a change would save.
#[derive(Serialize)]
pub(super) struct Cost {
    pub name: String,
    pub seconds: f64,
    pub is_estimate: bool,
    /// Of device code, as the objects store it.
    pub bytes: Option<u64>,
}

/// Each list has the slowest first.
#[derive(Serialize)]
pub(super) struct Costs {
    pub seconds: f64,
    pub by_unit: Vec<Cost>,
    pub by_phase: Vec<Cost>,
    pub by_architecture: Vec<Cost>,
    pub by_template: Vec<Cost>,
    #[serde(skip)]
    pub inventory: Inventory,
}

pub(super) fn total(
    units: &[Unit],
    part: fn(&Timing) -> &Seconds,
    key: impl Fn(&str) -> String,
) -> Seconds {
    let mut sums = Seconds::new();
    for (name, seconds) in units.iter().flat_map(|unit| part(&unit.timing)) {
        *sums.entry(key(name)).or_default() += seconds;
    }
    sums
}

fn ranked(seconds: Seconds, is_estimate: bool, bytes: &BTreeMap<String, u64>) -> Vec<Cost> {
    let cost = |(name, seconds)| Cost {
        bytes: bytes.get(&name).copied(),
        name,
        seconds,
        is_estimate,
    };
    let mut costs: Vec<Cost> = seconds.into_iter().map(cost).collect();
    costs.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    costs
}

impl Costs {
    pub(super) fn of(directory: &Path, units: &[Unit], context: &Context) -> Result<Self> {
        let read = |units: &mut dyn Iterator<Item = &Unit>, depth| {
            let objects: Vec<PathBuf> = units.map(|unit| unit.object.clone()).collect();
            anyhow::Ok(context.inventory(&objects, &Exclude::default(), &depth)?.0)
        };
        let inventory = read(&mut units.iter(), Depth::Headers)?;
        let query = Query {
            by: vec![By::Template],
            ..Query::default()
        };
        let templates = size::group(
            &read(
                &mut units.iter().filter(|unit| unit.is_replayed),
                Depth::Kernels,
            )?,
            &query,
        );
        let template_bytes: BTreeMap<_, _> = templates
            .children
            .into_iter()
            .map(|row| (row.name, row.stored))
            .collect();
        let mut template_seconds = total(units, |timing| &timing.by_function, symbol::template);
        // The rest were inlined into these.
        template_seconds.retain(|name, _| template_bytes.contains_key(name));

        let by_architecture = total(units, |timing| &timing.by_architecture, str::to_owned);
        let mut architecture_bytes = BTreeMap::new();
        for image in inventory
            .inputs
            .iter()
            .flat_map(|input| &input.files)
            .flat_map(File::images)
        {
            // PTX may count for its cubin, and nvcc times LTO-IR under the name of PTX.
            let Code { target, kind } = image.code;
            if let Some(name) = [kind, Kind::Cubin, Kind::Ptx]
                .into_iter()
                .map(|kind| Code { target, kind }.to_string())
                .find(|name| by_architecture.contains_key(name))
            {
                *architecture_bytes.entry(name).or_default() += image.stored;
            }
        }
        let unit_cost = |(unit, input): (&Unit, &cuship_inventory::Input)| Cost {
            name: name_in(directory, &unit.object),
            seconds: unit.timing.seconds,
            is_estimate: !unit.is_replayed,
            bytes: Some(
                input
                    .files
                    .iter()
                    .flat_map(File::images)
                    .map(|image| image.stored)
                    .sum(),
            ),
        };
        let is_estimate = units.iter().any(|unit| !unit.is_replayed);
        Ok(Self {
            seconds: units.iter().map(|unit| unit.timing.seconds).sum(),
            by_unit: units.iter().zip(&inventory.inputs).map(unit_cost).collect(),
            by_phase: ranked(
                total(units, |timing| &timing.by_phase, str::to_owned),
                is_estimate,
                &BTreeMap::new(),
            ),
            by_architecture: ranked(by_architecture, is_estimate, &architecture_bytes),
            by_template: ranked(template_seconds, false, &template_bytes),
            inventory,
        })
    }
}
