//! Telling of stubs, stripped and removed files, and what could go next.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cuship_base::{first_few, human_bytes, plural};
use cuship_prune::{NextSaving, Report, Shrunk, Way};

use crate::render::{self, Document};

pub(super) fn describe(document: &mut Document, report: &Report, explain: bool) {
    let saved = |file: &Shrunk| file.size_before.abs_diff(file.size_after);
    for (what, files, shown) in [
        (
            "replaced with stubs",
            &report.stubs,
            if report.added.is_empty() {
                usize::MAX
            } else {
                6
            },
        ),
        ("restored", &report.restored, 6),
        ("added", &report.added, 1),
        ("stripped", &report.stripped, 2),
        ("linked to identical files", &report.linked, 2),
        ("removed", &report.removed, 2),
    ] {
        let mut files: Vec<&Shrunk> = files.iter().collect();
        files.sort_by_key(|file| Reverse(saved(file)));
        if !files.is_empty() {
            let names = files.iter().filter_map(|file| {
                if explain {
                    Some(&*file.name)
                } else {
                    file.name.rsplit('/').next()
                }
            });
            document.line(format!(
                "  {what}: {} {} {} ({})",
                human_bytes(files.iter().map(|file| saved(file)).sum()),
                if files[0].size_after > files[0].size_before {
                    "in"
                } else {
                    "from"
                },
                plural(files.len(), "file"),
                first_few(names, if explain { usize::MAX } else { shown })
            ));
        }
    }
    let mut kept = BTreeMap::<_, Vec<_>>::new();
    report
        .not_stubbed
        .iter()
        .for_each(|library| kept.entry(library.reason).or_default().push(library));
    for (reason, mut libraries) in kept {
        libraries.sort_by_key(|library| Reverse(library.size));
        let names = first_few(
            libraries
                .iter()
                .map(|library| cuship_base::file_name(&library.name)),
            if explain { usize::MAX } else { 2 },
        );
        document.line(format!(
            "  unused, but kept: {} in {names}, since {reason}",
            human_bytes(libraries.iter().map(|library| library.size).sum())
        ));
    }
    if let Some(saving) = NextSaving::after(report) {
        document.line(format!("  next: {}", advice(saving)));
    }
}

fn advice(saving: NextSaving) -> String {
    let NextSaving {
        way,
        bytes,
        download,
    } = saving;
    let amount = render::saving(bytes, download);
    match way {
        Way::Strip => format!("--strip would save {amount}"),
        Way::DropFiles => format!("--drop-files would save {amount}"),
        Way::Zstd => format!("--compress zstd would save about {amount}, and needs driver 550"),
        Way::Record => format!(
            "NVIDIA's libraries take {amount}; `cuship record`, --usage and --spare cut those that a workload does not use"
        ),
    }
}
