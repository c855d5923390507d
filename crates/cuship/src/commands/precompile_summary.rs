//! What a summary says of the PTX that was compiled, and of what was left.

use std::collections::BTreeMap;

use cuship_base::{first_few, human_bytes, plural};
use cuship_prune::Report;
use cuship_prune::precompile::LeftAsPtx;

use crate::render::Document;

pub(super) fn describe(document: &mut Document, report: &Report) {
    const SHOWN: usize = 8;
    let mut compiled: BTreeMap<_, (usize, u64)> = BTreeMap::new();
    let mut left: BTreeMap<_, Vec<(&str, &LeftAsPtx)>> = BTreeMap::new();
    for file in &report.files {
        for row in &file.precompiled {
            let (modules, bytes) = compiled.entry((&row.target, row.ptxas)).or_default();
            (*modules, *bytes) = (*modules + row.modules, *bytes + row.ptx_bytes);
        }
        for row in &file.left_as_ptx {
            left.entry((row.reason, &row.message))
                .or_default()
                .push((&file.name, row));
        }
    }
    if compiled.is_empty() && left.is_empty() {
        document.line("  nothing to compile: these GPUs load no PTX from it");
    }
    let verb = if report.output.is_some() {
        "compiled"
    } else {
        "would compile"
    };
    for ((target, release), (modules, bytes)) in compiled {
        let (modules, bytes) = (plural(modules, "module"), human_bytes(bytes));
        document.line(format!(
            "  {verb} for {target} with ptxas {release}: {modules}, {bytes} of PTX"
        ));
    }
    for ((_, message), rows) in left.iter().take(SHOWN) {
        let bytes = human_bytes(rows.iter().map(|(_, row)| row.ptx_bytes).sum());
        let names = first_few(
            rows.iter()
                .map(|(file, row)| format!("{} of {file}", row.module)),
            1,
        );
        document.line(format!("  left as PTX: {bytes} in {names}: {message}"));
    }
    if left.len() > SHOWN {
        document.line(format!(
            "  --format json has {}",
            plural(left.len() - SHOWN, "more reason")
        ));
    }
}
