//! `cuship jit list`.

use std::path::PathBuf;

use anyhow::Result;
use cuship_base::{first_few, human_bytes};
use cuship_jit::{Index, Pack};
use serde_json::{Value, json};

use super::Output;
use crate::render::{self, Cell, Table};

#[derive(clap::Args)]
pub(crate) struct List {
    /// A pack that `jit build` wrote
    pack: PathBuf,
    #[command(flatten)]
    report: Output,
}

impl List {
    pub(super) fn run(self) -> Result<()> {
        let pack = Pack::open(&self.pack)?;
        let index = pack.index();
        let (kernel_table, kernel_data) = kernels(index);
        let (fragment_table, fragment_data) = fragments(&pack);
        let data = json!({
            "target": index.target,
            "toolkit": index.toolkit,
            "link_options": index.link_options,
            "kernels": kernel_data,
            "fragments": fragment_data,
        });
        render::report(self.report.format, &data, |document| {
            document.paragraph(format!(
                "{} of LTO-IR for {}, from CUDA {}",
                human_bytes(pack.as_bytes().len() as u64),
                index.target,
                index.toolkit
            ));
            document.table(kernel_table);
            document.table(fragment_table);
        })
    }
}

fn kernels(index: &Index) -> (Table, Vec<Value>) {
    let mut table = Table::new(["KERNEL", "ENTRY", "COMBINATIONS", "SLOTS"]);
    let mut data = Vec::new();
    for (name, spec) in &index.kernels {
        let parameters = index.values(spec);
        let combinations = index.combination_count(spec) as usize;
        // The first slot is the kernel's own.
        let other_slots = spec.slots.iter().skip(1);
        table.row([
            Cell::text(name),
            Cell::text(&spec.entry),
            Cell::count(combinations),
            Cell::text(first_few(other_slots, usize::MAX)),
        ]);
        data.push(json!({
            "name": name,
            "entry": spec.entry,
            "slots": spec.slots,
            "parameters": parameters,
            "excluded": spec.excluded,
            "combinations": combinations,
        }));
    }
    (table, data)
}

fn fragments(pack: &Pack) -> (Table, Vec<Value>) {
    let mut table = Table::new(["SIZE", "FRAGMENT"]);
    let mut data = Vec::new();
    for (name, slot) in &pack.index().slots {
        for fragment in &slot.fragments {
            let range = pack.range_of(fragment);
            table.row([
                Cell::bytes(range.len() as u64),
                Cell::name(fragment.label(name)),
            ]);
            data.push(json!({
                "slot": name,
                "parameters": fragment.parameters,
                "offset": range.start,
                "size": range.len(),
            }));
        }
    }
    (table, data)
}
