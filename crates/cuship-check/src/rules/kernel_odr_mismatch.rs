use std::collections::BTreeMap;

use cuship_arch::{Code, Kind};
use cuship_binary::Format;
use cuship_fatbin::Linkage;
use cuship_inventory::{PlacedFatbin, symbol};
use foldhash::HashMap;

use super::prelude::*;
use crate::finding::Place;
use crate::host_symbols::Stub;

pub(super) const RULE: Rule = Rule {
    name: "kernel-odr-mismatch",
    summary: "the linker keeps one host stub for all copies, so every unit runs whichever copy was registered for it",
    explanation: "\
Two units define one kernel with shared linkage, and their machine code or their targets differ. Only one
of the copies ever runs, with no error. The usual causes are two templates with one name, and a macro,
flag or architecture list that is set for one source file only.

Build the units alike, or give each copy its own name with `static` or an anonymous namespace. CUDA 13
gives template kernels local stubs, but a template or inline host function that launches one is still shared.
Then the same fault hides behind that launcher, which must become `static` too. That shows only in objects. In
a linked file the rule needs the symbol table, or the kernel must be exported.
",
    unpacks: true,
    check,
};

/// One unit's copy of a kernel.
struct Definition<'s> {
    object: CheckedObject<'s>,
    unit: PlacedFatbin<'s>,
    /// The digest of its code in each image.
    digests: BTreeMap<Code, u64>,
    kernel: &'s str,
    sharing: Sharing<'s>,
}

/// What the linker merges, so that only one copy of a kernel runs.
#[derive(Clone, Copy)]
enum Sharing<'s> {
    Stub,
    /// The weak functions that launch it.
    Launchers(&'s [String]),
    /// It has a local stub in a linked file, whose launchers do not show.
    Unknown,
}

type DefinitionsByKernel<'s> = HashMap<&'s str, Vec<Definition<'s>>>;

impl Definition<'_> {
    fn place(&self) -> Place {
        self.object.place_of(&self.unit, self.kernel)
    }
}

fn check(subject: &Subject, _: &Config, findings: &mut Findings) {
    for (objects, libraries) in subject.programs() {
        let mut kernels = DefinitionsByKernel::default();
        for object in objects.into_iter().chain(libraries) {
            let is_stripped =
                object.binary.file.format.is_linked() && !object.host().has_symbol_table;
            if is_stripped && object.fatbins().count() > 1 {
                findings.cannot_judge(
                    "a stripped file shows the linkage of its exported kernels only",
                    Some(object.binary.place()),
                );
            }
            let has_only_strangers = object.host().stubs.is_empty()
                && object.binary.file.format == Format::Object
                && !object.is_relocatable_code();
            let images = || object.fatbins().flat_map(|unit| &unit.fatbin.images);
            if has_only_strangers
                && images()
                    .flat_map(|image| image.kernels())
                    .any(|kernel| kernel.linkage == Linkage::Weak)
            {
                findings.cannot_judge(
                    "its host code has no stubs that cuship knows",
                    Some(object.place()),
                );
            }
            add_shared_definitions(object, &mut kernels);
        }
        for definitions in kernels.values() {
            compare(definitions, findings);
        }
    }
}

/// Reports the first two copies of a kernel that differ, and of which only one would run.
fn compare(definitions: &[Definition], findings: &mut Findings) {
    let (first, others) = (&definitions[0], &definitions[1..]);
    for other in others {
        let Some(problem) = difference(first, other) else {
            continue;
        };
        let (problem, fix) = match (first.sharing, other.sharing) {
            (Sharing::Stub, Sharing::Stub) => (
                problem,
                "build both units alike, or make each copy `static`",
            ),
            (Sharing::Launchers(ours), Sharing::Launchers(theirs)) => {
                let Some(launcher) = ours.iter().find(|name| theirs.contains(name)) else {
                    continue;
                };
                let launcher = symbol::template(launcher);
                (
                    format!("{problem}, and the linker keeps only one {launcher} to launch it"),
                    "build both units alike, or make the launcher `static`",
                )
            }
            (Sharing::Unknown, Sharing::Unknown) if symbol::is_template(first.kernel) => {
                return findings.cannot_judge(
                    "copies of a template kernel differ, and only the objects show whether they share a launcher; check the build directory",
                    Some(first.object.binary.place()),
                );
            }
            _ => continue,
        };
        findings
            .add(
                Severity::Error,
                vec![first.place(), other.place()],
                Some(first.kernel),
                problem,
                fix,
            )
            .about_kernel();
        return;
    }
}

/// Adds the kernels of `object` whose host code the linker may share between units.
fn add_shared_definitions<'s>(object: CheckedObject<'s>, kernels: &mut DefinitionsByKernel<'s>) {
    let file = object.binary.file;
    let stubs = &object.host().stubs;
    let is_linked = file.format.is_linked();
    // A link turns hidden symbols into local ones, but leaves only one of each.
    let is_shared = |stub: &Stub| stub.copies <= 1 && (stub.is_global || is_linked);
    let sharing_of = |kernel: u32| match stubs.get(&kernel)? {
        stub if is_shared(stub) => Some(Sharing::Stub),
        _ if is_linked => Some(Sharing::Unknown),
        _ => Some(Sharing::Launchers(
            object.host().weak_launchers.get(&kernel)?,
        )),
    };
    for unit in object.fatbins() {
        // The inputs of a device link are not what runs.
        if is_linked && unit.is_relocatable() {
            continue;
        }
        let mut digests_by_name: HashMap<u32, BTreeMap<Code, u64>> = HashMap::default();
        for image in &unit.fatbin.images {
            for kernel in image.kernels() {
                if stubs.contains_key(&kernel.name) {
                    let digests = digests_by_name.entry(kernel.name).or_default();
                    digests.insert(image.code, kernel.digest);
                }
            }
        }
        for (name, digests) in digests_by_name {
            if let Some(sharing) = sharing_of(name) {
                let kernel = &file.names[name as usize];
                kernels.entry(kernel).or_default().push(Definition {
                    object,
                    unit,
                    digests,
                    kernel,
                    sharing,
                });
            }
        }
    }
}

/// How two definitions differ, as the rest of a sentence that starts with the kernel's name.
fn difference(here: &Definition, there: &Definition) -> Option<String> {
    let other_unit = || there.place().beside(&here.place());
    for (code, digest) in &here.digests {
        // PTX says too much of its place in the unit for a difference to prove anything.
        if code.kind == Kind::Cubin && there.digests.get(code).is_some_and(|other| other != digest)
        {
            return Some(format!(
                "compiles to different {code} code here and in {}",
                other_unit()
            ));
        }
    }
    if here.digests.keys().eq(there.digests.keys()) {
        return None;
    }
    Some(format!(
        "is built for {} here, but for {} in {}",
        first_few(here.digests.keys(), 10),
        first_few(there.digests.keys(), 10),
        other_unit()
    ))
}
