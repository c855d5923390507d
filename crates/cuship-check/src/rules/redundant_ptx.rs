use std::collections::BTreeSet;

use cuship_arch::{GpuSet, Kind};
use cuship_prune::Policy;

use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "redundant-ptx",
    summary: "it takes space, and every GPU that could use it prefers a cubin or newer PTX",
    explanation: "\
A fatbin holds PTX that is not its newest, and that no GPU would load. In CMake, a plain `80` asks for both
a cubin and PTX, so `80;90` ships PTX for 80 that nothing uses.

Write `80-real;90`, which `cuship arch LIST --ptx newest --to cmake` works out. For a finished file,
`cuship prune --gpu all` removes it.
",
    unpacks: false,
    check,
};

fn check(subject: &Subject, _: &Config, findings: &mut Findings) {
    let policy = Policy {
        gpus: GpuSet::everything(),
        ..Policy::default()
    };
    for binary in subject.device_products() {
        let (mut codes, mut bytes, mut pieces) = (BTreeSet::new(), 0, Vec::new());
        for (unit, selection) in policy.select_in(binary.file) {
            let ptx = || {
                unit.fatbin
                    .images
                    .iter()
                    .zip(&selection.reasons)
                    .filter(|(image, _)| image.code.kind == Kind::Ptx)
            };
            let newest = ptx().map(|(image, _)| image.code.target.sm).max();
            for (image, _) in ptx()
                .filter(|(image, reason)| !reason.keeps() && Some(image.code.target.sm) < newest)
            {
                codes.insert(image.code);
                bytes += image.stored;
                pieces.push(image.piece());
            }
        }
        if !codes.is_empty() {
            let problem = format!(
                "no GPU would load {} of PTX for {}",
                human_bytes(bytes),
                first_few(codes, 10)
            );
            findings
                .add(
                    Severity::Warning,
                    vec![binary.place()],
                    None,
                    problem,
                    "mark those architectures `-real`, or run `cuship prune --gpu all`",
                )
                .saves(
                    bytes,
                    DownloadShares::of(binary.file).map(|shares| shares.sum(&pieces)),
                );
        }
    }
}
