use cuship_inventory::libraries::{self, Addition, Library, OLDEST_RELEASE};

use super::prelude::*;
use crate::config::by_path;

pub(super) const RULE: Rule = Rule {
    name: "symbol-too-new",
    summary: "with the oldest promised CUDA, the file fails to load with \"undefined symbol\"",
    explanation: "\
A linked file imports a symbol from libcudart, libnvJitLink, libnvrtc or libcuda that the release in
`--min-cuda` or the `min-cuda` setting lacks, such as `cudaLibraryGetKernel` before 12.8. Embedded LTO-IR counts
too, since nvJitLink must be as new as the nvcc that wrote it. Releases before 12.0 are judged as 12.0.

There are three ways out: link the CUDA runtime statically, call the driver API through `cuGetProcAddress`, or
promise a newer CUDA.
",
    unpacks: false,
    check,
};

fn check(subject: &Subject, config: &Config, findings: &mut Findings) {
    match config.min_cuda {
        None => findings.cannot_judge(
            "no CUDA release is promised; give --min-cuda or set `min-cuda`",
            None,
        ),
        Some(oldest) if oldest < OLDEST_RELEASE => {
            findings.cannot_judge(
                format!("symbols that came before {OLDEST_RELEASE} are not in the table"),
                None,
            );
        }
        Some(_) => {}
    }
    for binary in subject.products() {
        let special = by_path(&config.min_cuda_by_path, &binary.full_path());
        let Some(oldest) = special.or(config.min_cuda) else {
            continue;
        };
        let found = too_new(binary, oldest);
        let loads_there = |other: &Checked| {
            too_new(other, oldest).is_empty() && other.file.cuda_major == Some(oldest.0)
        };
        if found.is_empty()
            || (special.is_none() && subject.alternatives_to(binary).any(loads_there))
        {
            continue;
        }
        for (name, addition) in found {
            let way_out = match addition.library {
                _ if name.contains(".so.") => &format!("build with CUDA {}", oldest.0),
                _ if name.starts_with("LTO-IR") => "build the LTO-IR with the oldest CUDA",
                "libcudart" => "link cudart statically, use the driver API",
                "libcuda" => "look it up with cuGetProcAddress",
                _ => "load the library with dlopen, link it statically",
            };
            findings.add(
                Severity::Error,
                vec![binary.place()],
                Some(&name),
                format!(
                    "needs {} from CUDA {}, but {oldest} is promised",
                    addition.library, addition.since
                ),
                format!("{way_out}, or promise CUDA {}", addition.since),
            );
        }
    }
}

/// The libraries, symbols and LTO-IR of a file that the release `oldest` lacks.
fn too_new(binary: &Checked, oldest: cuship_arch::Version) -> Vec<(String, Addition)> {
    let mut found = Vec::new();
    // A library whose major version is too new is reported once, and not for each symbol.
    let mut wrong_major = Vec::new();
    for soname in &binary.file.needed {
        if let Some(library) = Library::of(soname)
            && library.follows_cuda()
            && let Some(major) = libraries::major(soname)
            && major > oldest.0
        {
            wrong_major.push(library.name);
            let since = cuship_arch::Version(major, 0);
            found.push((
                soname.clone(),
                Addition {
                    library: library.name,
                    lacking: oldest,
                    since,
                },
            ));
        }
    }
    let lto_ir = binary
        .file
        .newest_lto_ir()
        .and_then(|version| Some((format!("LTO-IR {version}"), Addition::of_lto_ir(version)?)));
    let symbols = binary
        .loader_needs()
        .into_iter()
        .flat_map(|needs| needs.additions());
    let symbols = symbols.filter(|(_, addition)| !wrong_major.contains(&addition.library));
    let uses = symbols
        .map(|(name, addition)| (name.to_owned(), addition))
        .chain(lto_ir);
    found.extend(uses.filter(|(_, addition)| oldest <= addition.lacking));
    found
}
