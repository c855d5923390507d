use std::collections::BTreeSet;

use cuship_assess::optional::is_module;
use cuship_binary::Format;
use cuship_inventory::File;
use foldhash::HashMap;

use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "exported-kernel",
    summary: "the loader may bind a launch to another library's stub, and then the wrong kernel runs, or none",
    explanation: "\
A shared library exports the host stub of a kernel. If another library in the process exports the same
name, the loader gives both of them one stub. A library with its own static CUDA runtime then launches a
stub that the runtime has never heard of. This is a warning. It is an error where two libraries that are checked
together export it, may be loaded together, and have different code or runtimes. Alternatives never are, and
Python keeps its modules apart.

With nvcc 12.8 or later, compile with `--device-entity-has-hidden-visibility=true`, which CUDA 13 does by
default. With any compiler, mark the kernel `__attribute__((visibility(\"hidden\")))`. Neither hides the rest
of the library's API, as `-fvisibility=hidden` would.
",
    unpacks: true,
    check,
};

fn check(subject: &Subject, _: &Config, findings: &mut Findings) {
    let mut exporters: HashMap<&str, Vec<&Checked>> = HashMap::default();
    for library in subject
        .binaries
        .iter()
        .filter(|binary| binary.file.format == Format::SharedLibrary)
    {
        for (&kernel, stub) in &library.hosts[0].stubs {
            if stub.is_exported {
                let name = &library.file.names[kernel as usize];
                exporters.entry(name).or_default().push(library);
            }
        }
    }
    let mut digests = HashMap::default();
    for (kernel, libraries) in exporters {
        let mut code = |library: &Checked| {
            let all = digests
                .entry(library.id)
                .or_insert_with(|| digests_of(library.file));
            all.get(kernel).copied()
        };
        let mut clash = None;
        for (index, &first) in libraries.iter().enumerate() {
            let is_harmful = |other: &&&Checked| {
                may_meet(first, other)
                    && !(share_runtime(first, other) && code(first) == code(other))
            };
            let others: Vec<_> = libraries[index + 1..]
                .iter()
                .filter(is_harmful)
                .map(|other| other.place())
                .collect();
            if !others.is_empty() {
                clash = Some((first, others));
                break;
            }
        }
        let mut report = |severity, places, problem| {
            let fix = "give kernels hidden visibility, as --device-entity-has-hidden-visibility=true does from nvcc 12.8";
            findings
                .add(severity, places, Some(kernel), problem, fix)
                .about_kernel();
        };
        if let Some((first, others)) = clash {
            let problem = format!("is exported here and by {}", first_few(&others, 2));
            report(
                Severity::Error,
                [vec![first.place_of_kernel(kernel)], others].concat(),
                problem,
            );
            continue;
        }
        for (index, library) in libraries.iter().enumerate() {
            let is_copy =
                |other: &&Checked| is_same(library, other) && !library.is_alternative_to(other);
            if !libraries[..index].iter().any(is_copy) {
                report(
                    Severity::Warning,
                    vec![library.place_of_kernel(kernel)],
                    "is exported".into(),
                );
            }
        }
    }
}

/// One number for all the cubins of each kernel.
fn digests_of(file: &File) -> HashMap<String, u64> {
    let mut sums: HashMap<u32, BTreeSet<u64>> = HashMap::default();
    for kernel in file.images().flat_map(|image| image.kernels()) {
        sums.entry(kernel.name).or_default().insert(kernel.digest);
    }
    let named = |(name, all): (u32, BTreeSet<u64>)| {
        (
            file.names[name as usize].clone(),
            all.into_iter().fold(0, u64::wrapping_add),
        )
    };
    sums.into_iter().map(named).collect()
}

/// Wheels hold copies in place of links, and one soname is loaded only once.
fn is_same(one: &Checked, other: &Checked) -> bool {
    (one.file.soname.is_some() && one.file.soname == other.file.soname)
        || (one.path.is_some() && one.path == other.path)
}

/// Whether the loader may bind one library to the other's symbols.
fn may_meet(one: &Checked, other: &Checked) -> bool {
    let (a, b) = (one.file, other.file);
    let needs = |user: &File, library: &File| {
        user.needed.iter().any(|name| {
            Some(name) == library.soname.as_ref() || name == cuship_base::file_name(&library.name)
        })
    };
    let is_private = |file: &File| is_module(file) && file.name.ends_with(".so");
    !is_same(one, other)
        && !one.is_alternative_to(other)
        && (needs(a, b) || needs(b, a) || !(is_private(a) || is_private(b)))
}

fn share_runtime(one: &Checked, other: &Checked) -> bool {
    let mut runtimes = one
        .file
        .needed
        .iter()
        .filter(|name| name.starts_with("libcudart"));
    runtimes.any(|runtime| other.file.needed.contains(runtime))
}
