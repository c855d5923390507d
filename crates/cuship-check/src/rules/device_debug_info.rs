use std::collections::BTreeSet;

use super::prelude::*;
use crate::checked::source_on_disk;
use crate::finding::Place;

pub(super) const RULE: Rule = Rule {
    name: "device-debug-info",
    summary: "`strip` cannot remove it, and -G also turns the optimiser off",
    explanation: "\
Device code was compiled with `-G` or `-lineinfo`. Both make images much larger, and `-G` makes kernels many
times slower.

Leave both flags out of the builds that you ship, or run `cuship prune --strip-device`.
If you ship line information for profiling, ignore this rule.
",
    unpacks: true,
    check,
};

fn check(subject: &Subject, _: &Config, findings: &mut Findings) {
    for binary in subject.device_products() {
        let (mut units, mut bytes, mut unoptimised) = (BTreeSet::new(), 0, false);
        let mut source = None;
        for unit in binary.file.fatbins() {
            for image in &unit.fatbin.images {
                let Some(contents) = &image.contents else {
                    continue;
                };
                if !contents.has_line_info {
                    continue;
                }
                units.insert(unit.label());
                source = source.or_else(|| source_on_disk(&unit));
                bytes += image.share(contents.other.get(cuship_fatbin::Part::Debug));
                unoptimised |= contents.has_debug_info;
            }
        }
        if !units.is_empty() {
            let flag = if unoptimised { "-G" } else { "-lineinfo" };
            let problem = format!(
                "{flag} adds about {} to {}",
                human_bytes(bytes),
                first_few(units, 3)
            );
            findings
                .add(
                    Severity::Warning,
                    vec![Place {
                        source: binary.source.clone().or(source),
                        ..binary.place()
                    }],
                    None,
                    problem,
                    format!(
                        "compile without {flag}{}",
                        if unoptimised {
                            ""
                        } else {
                            ", or run `cuship prune --strip-device`"
                        }
                    ),
                )
                .saves(
                    bytes,
                    DownloadShares::of(binary.file).map(|shares| shares.of_device_code(bytes)),
                );
        }
    }
}
