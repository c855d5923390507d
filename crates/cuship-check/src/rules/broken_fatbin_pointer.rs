use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "broken-fatbin-pointer",
    summary: "the CUDA runtime reads other bytes as device code, and crashes or fails at the first launch",
    explanation: "\
A wrapper in `.nvFatBinSegment` points at an address where no fatbin is loaded. A tool that ran after the link
has moved or removed `.nv_fatbin` without knowing of those pointers. patchelf does that when the section lies
right after the program headers.

Go back to the file as it was linked. Set the run path at link time, so that nothing has to patch it.
",
    unpacks: false,
    check,
};

fn check(subject: &Subject, _: &Config, findings: &mut Findings) {
    for binary in &subject.binaries {
        if let Some(broken @ [first, ..]) =
            binary.hosts.first().map(|host| &host.broken_pointers[..])
        {
            let problem = format!(
                "no fatbin is at the target of {}, such as {first:#x}",
                plural(broken.len(), "fatbin pointer")
            );
            findings.add(
                Severity::Error,
                vec![binary.place()],
                None,
                problem,
                "relink it, and leave out the tool that moved or removed .nv_fatbin",
            );
        }
    }
}
