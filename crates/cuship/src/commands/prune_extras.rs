//! Telling of stubs, stripped and removed files, and what could go next.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cuship_base::{first_few, human_bytes, plural};
use cuship_prune::{Report, Shrunk};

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
    if let Some(advice) =
        next_saving(report).filter(|_| report.restored.is_empty() && report.errors.is_empty())
    {
        document.line(format!("  next: {advice}"));
    }
}

/// The largest saving that is left, if it is worth a line.
fn next_saving(report: &Report) -> Option<String> {
    const SMALLEST: u64 = 1 << 20;
    let left = report.leftovers;
    let is_large = |bytes: u64| bytes >= SMALLEST.max(report.size_after / 50);
    let offers = [
        (
            left.symbols,
            left.of_download.symbols,
            "--strip would save",
            "",
        ),
        (
            left.loose_files,
            left.of_download.loose_files,
            "--drop-files would save",
            "",
        ),
        (
            left.compressible,
            left.of_download.compressible,
            "--compress zstd would save about",
            ", and needs driver 550",
        ),
    ];
    let (bytes, download, how, caveat) = offers.into_iter().max()?;
    if is_large(bytes) {
        return Some(format!(
            "{how} {}{caveat}",
            render::saving(bytes, Some(download).filter(|&bytes| bytes > 0))
        ));
    }
    let is_environment = report.files.len() > 1 && report.package_size_before.is_none();
    (is_environment && is_large(left.nvidia_libraries)).then(|| {
        format!(
            "NVIDIA's libraries take {}; `cuship record`, --usage and --spare cut those that a workload does not use",
            human_bytes(left.nvidia_libraries)
        )
    })
}
