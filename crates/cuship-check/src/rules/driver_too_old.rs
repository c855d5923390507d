use cuship_arch::select::FUTURE_GPU;
use cuship_arch::{Driver, Sm};
use cuship_assess::coverage::{Cause, Verdict};
use cuship_inventory::gpus::known_gpus;

use super::prelude::*;
use crate::config::by_path;

pub(super) const RULE: Rule = Rule {
    name: "driver-too-old",
    summary: "users of the promised driver get an error that does not name the cause",
    explanation: "\
A file fails on the driver that `--min-driver` or the `min-driver` setting promises, on a promised GPU that the
driver knows. The cause is the CUDA major version, zstd, or PTX that is newer than the driver.

For zstd, run `cuship recompress --min-driver N`. For PTX, add a cubin for the GPU. Otherwise build with an
older CUDA, or promise a newer driver. A file is excused if an alternative to it runs, and
`min-driver-by-path` gives files a promise of their own.
",
    unpacks: false,
    check,
};

fn check(subject: &Subject, config: &Config, findings: &mut Findings) {
    let mut roles = subject.roles();
    if config.min_driver.is_none() {
        findings.cannot_judge(
            "no driver is promised; give --min-driver or set `min-driver`",
            None,
        );
    }
    for binary in subject.device_products() {
        let special = by_path(&config.min_driver_by_path, &binary.full_path());
        let Some(driver) = special.or(config.min_driver) else {
            continue;
        };
        let gpus: Vec<Sm> = match config.promised_gpus(&binary.full_path()) {
            Some(promised) if !promised.all => promised.named.iter().copied().collect(),
            _ => known_gpus(binary.file.cpu)
                .filter(|&gpu| gpu != FUTURE_GPU)
                .collect(),
        };
        let supports = gpus
            .into_iter()
            .filter(|&gpu| Driver::for_gpu(gpu).is_some_and(|first| first <= driver))
            .map(|gpu| binary.coverage.on(gpu, Some(driver)));
        let failing: Vec<_> = supports
            .filter(|support| support.verdict == Verdict::Fails && support.blocked > 0)
            .filter(|support| {
                special.is_some()
                    || !(roles.excuse(binary, support.gpu, Some(driver))
                        || subject.has_better_than(binary, support.gpu, Some(driver)))
            })
            .collect();
        // PTX that few kernels depend on is not what stands in the way.
        let least = binary
            .coverage
            .least_driver(failing.iter().map(|support| support.gpu));
        let most = || {
            failing
                .iter()
                .filter_map(|support| support.oldest_driver())
                .max()
        };
        let Some(need) = least.filter(|need| need.driver > driver).or_else(most) else {
            continue;
        };
        let fix = match need.cause {
            Cause::Zstd => {
                format!(
                    "run `cuship recompress --min-driver {driver}`, or compile with --compress-mode=speed"
                )
            }
            Cause::Ptx(_) => {
                "add cubins for those GPUs, in the build or with `cuship precompile`".to_owned()
            }
            _ => format!(
                "build with CUDA {}, or promise driver {}",
                driver.toolkit().version.0,
                need.driver
            ),
        };
        let problem = format!(
            "it needs driver {need}, not {driver}, on {}",
            first_few(failing.iter().map(|support| support.gpu), 6)
        );
        findings.add(Severity::Error, vec![binary.place()], None, problem, fix);
    }
}
