use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "duplicate-kernel",
    summary: "the linker does not merge device code, so each copy is compiled, stored and loaded",
    explanation: "\
Several units of one program hold the same kernel, with the same code. That happens when a header launches a template kernel.
The tiny `EmptyKernel` that CUB puts in every unit is not reported.

Instantiate the kernel in one source file, beside a host function that launches it, and let the header
declare only that function. Do not declare the kernel `extern template`: that is `cross-tu-launch`.
`cuship size --duplicates` ranks the copies by their bytes.
",
    unpacks: true,
    check,
};

fn check(subject: &Subject, _: &Config, findings: &mut Findings) {
    for (parts, _) in subject.programs() {
        let shares = parts
            .first()
            .and_then(|part| DownloadShares::of(part.binary.file));
        let (parts, units): (Vec<CheckedObject>, Vec<_>) = parts
            .iter()
            .flat_map(|&part| {
                part.fatbins()
                    .map(move |unit| (part, (part.binary.file, unit)))
            })
            .unzip();
        for copies in cuship_report::size::copies_in(&units)
            .into_iter()
            .filter(|copies| !copies.kernel.contains("EmptyKernel"))
        {
            let places: Vec<_> = copies
                .units
                .iter()
                .map(|&index| parts[index].place_of(&units[index].1, &copies.kernel))
                .collect();
            let problem = format!(
                "is also compiled in {}; one copy would save about {}",
                first_few(places[1..].iter().map(|place| place.beside(&places[0])), 2),
                human_bytes(copies.stored_saving)
            );
            findings
                .add(
                    Severity::Warning,
                    places,
                    Some(&copies.kernel),
                    problem,
                    "compile each in one unit, beside a host function that launches it",
                )
                .about_kernel()
                .saves(
                    copies.stored_saving,
                    shares
                        .as_ref()
                        .map(|shares| shares.of_device_code(copies.stored_saving)),
                );
        }
    }
}
