use cuship_arch::Version;
use cuship_inventory::libraries::{self, Addition, Library, LoaderNeeds};

use super::prelude::*;
use crate::requirements::Requirements;

pub(super) const RULE: Rule = Rule {
    name: "undeclared-dependency",
    summary: "the installer may leave the library out, or choose one that is too old, and the import fails",
    explanation: "\
A file in a wheel or conda package needs a CUDA library that the package neither holds nor requires. Or it needs
a newer libcudart, libnvJitLink or libnvrtc than the requirement allows, by its symbols or its LTO-IR. A
requirement under an extra counts. A package that requires or links PyTorch gets its libraries from there, and is not
judged.

Add the requirement with its lower bound, such as `nvidia-nvjitlink>=13.1,<14`.
",
    unpacks: false,
    check,
};

/// A library or program, with what it asks of the loader.
type Linked<'s> = (&'s Checked<'s>, &'s LoaderNeeds);

fn check(subject: &Subject, _: &Config, findings: &mut Findings) {
    for (input, package) in subject.packages.iter().enumerate() {
        let linked: Vec<Linked> = subject
            .binaries
            .iter()
            .filter(|binary| binary.id.input == input)
            .filter_map(|binary| Some((binary, binary.loader_needs()?)))
            .collect();
        let Some(requirements) = Requirements::of(&package.metadata) else {
            let mut needed = linked.iter().flat_map(|(_, needs)| &needs.dynamic.needed);
            if needed.any(|soname| Library::of(soname).is_some()) {
                findings.cannot_judge(
                    "it is not one wheel or conda package, so it has no requirements",
                    Some(package.place(&package.input.path)),
                );
            }
            continue;
        };
        let is_pytorchs =
            |name: &String| name.starts_with("libtorch") || name.starts_with("libc10");
        let mut needed = linked.iter().flat_map(|(_, needs)| &needs.dynamic.needed);
        let has_pytorch = requirements.includes_pytorch()
            || needed.any(|name| is_pytorchs(name) && !is_bundled(name, &linked));
        for &(binary, needs) in &linked {
            for soname in &needs.dynamic.needed {
                if let Some(library) = Library::of(soname)
                    && !is_bundled(soname, &linked)
                {
                    check_library(
                        (binary, needs),
                        soname,
                        library,
                        (&requirements, has_pytorch),
                        findings,
                    );
                }
            }
        }
    }
}

fn is_bundled(soname: &str, linked: &[Linked]) -> bool {
    linked.iter().any(|(binary, needs)| {
        let file_name = binary.file.name.rsplit('/').next();
        file_name == Some(soname) || needs.dynamic.soname.as_deref() == Some(soname)
    })
}

/// The symbol or LTO-IR that calls for the latest release of `library`.
fn newest_use<'s>((binary, needs): Linked<'s>, library: &Library) -> Option<(&'s str, Addition)> {
    let lto_ir = binary.file.newest_lto_ir().and_then(Addition::of_lto_ir);
    needs
        .additions()
        .chain(lto_ir.map(|addition| ("its LTO-IR", addition)))
        .filter(|(_, addition)| addition.library == library.name)
        .max_by_key(|(_, addition)| addition.since)
}

fn check_library(
    linked: Linked,
    soname: &str,
    library: &Library,
    (requirements, has_pytorch): (&Requirements, bool),
    findings: &mut Findings,
) {
    let (binary, _) = linked;
    let newest = newest_use(linked, library);
    let soname_major = if library.follows_cuda() {
        libraries::major(soname)
    } else {
        None
    };
    let first_with_soname = soname_major.map(|major| Version(major, 0));

    let problem = match requirements.lower_bound(library) {
        None if has_pytorch => {
            return findings.cannot_judge(
                "it needs PyTorch, which brings CUDA's libraries",
                Some(binary.place()),
            );
        }
        None => "is needed, but the package does not require it".to_owned(),
        Some(bound) => {
            let allowed = bound.max(first_with_soname.unwrap_or_default());
            match newest {
                Some((cause, addition)) if allowed <= addition.lacking => format!(
                    "must be {} or newer for {cause}, but the package allows {allowed}",
                    addition.since
                ),
                _ => return,
            }
        }
    };
    let oldest_that_works = newest
        .map(|(_, addition)| addition.since)
        .max(first_with_soname);
    let cuda_major = binary.file.cuda_major.or(soname_major);
    let wanted = requirements.spell(library, cuda_major, oldest_that_works);
    findings.add(
        Severity::Error,
        vec![binary.place()],
        Some(soname),
        problem,
        format!("require {wanted}"),
    );
}
