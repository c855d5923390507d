use cuship_arch::select::FUTURE_GPU;
use cuship_arch::{Code, Kind, Target};
use cuship_assess::coverage::{Answer, Verdict};
use cuship_inventory::gpus::{describe, describe_as, known_gpus};

use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "missing-gpu",
    summary: "users of a promised GPU get \"no kernel image is available\", or a slow first run",
    explanation: "\
A file does not run on a GPU that `--gpu` or the `gpu` setting promises, as `compat` judges it, or lacks a
tenth of its kernels there, with no others built for that GPU in their place. That is an error.
It is a warning if the GPU gets mostly PTX, or cubins that it may not take. Of a few missing kernels,
an optional module or an alternative, the rule says that it did not judge them. `all` leaves out the GPUs
that the file's CUDA major version had dropped.

A GPU that is promised with a suffix, as in `12.0a`, must have code with that suffix in some file of each
input, and in each file that `gpu-by-path` names. An `a` also keeps a promise of `f`.

Check that the list reaches the compiler whole: an unquoted CMake list is cut at its first semicolon. Name the
GPUs of a module that is not meant for all of them:

```toml
[check.gpu-by-path]
\"*_sm90.so\" = \"H100\"
```
",
    unpacks: true,
    check,
};

/// Libraries build a few kernels for one GPU's features alone. This many are no such exception.
const LARGE_SHARE: f64 = 0.1;

fn check(subject: &Subject, config: &Config, findings: &mut Findings) {
    let mut roles = subject.roles();
    for binary in subject
        .device_products()
        .filter(|binary| binary.file.may_have_functions())
    {
        let Some(promised) = config.promised_gpus(&binary.full_path()) else {
            findings.cannot_judge("no GPUs are promised; give --gpu or set `gpu`", None);
            continue;
        };
        promised
            .suffixed()
            .for_each(|target| check_suffix(subject, config, binary, target, findings));
        let mut gpus = promised.named.clone();
        if promised.all {
            let is_expected = |gpu: &_| *gpu != FUTURE_GPU && binary.coverage.is_contemporary(*gpu);
            gpus.extend(known_gpus(binary.file.cpu).filter(is_expected));
        }
        for gpu in gpus {
            let support = binary.coverage.on(gpu, None);
            let (held, name) = (
                binary.coverage.describe_images(),
                describe_as(promised, gpu),
            );
            let lacking = binary.coverage.share_lacking(gpu);
            let is_named_for_it = config.special_gpus(&binary.full_path()).is_some();
            if (support.answer != Answer::Runs || lacking >= LARGE_SHARE)
                && !is_named_for_it
                && (roles.excuse(binary, gpu, None) || subject.has_better_than(binary, gpu, None))
            {
                findings.cannot_judge(
                    format!("it seems to be for other GPUs than {name}; `gpu-by-path` can say so"),
                    Some(binary.place()),
                );
                continue;
            }
            let (severity, problem) = match support.verdict {
                Verdict::Fails if support.served() == 0 => (
                    Severity::Error,
                    format!("has no code in a file that holds {held}"),
                ),
                Verdict::Fails => (
                    Severity::Error,
                    format!(
                        "has code in only {} of {} fatbins",
                        support.served(),
                        support.fatbins()
                    ),
                ),
                _ if lacking >= LARGE_SHARE => (
                    Severity::Error,
                    format!("has no code for {:.0}% of the kernels", lacking * 100.0),
                ),
                _ if support.answer == Answer::Uncertain => (
                    Severity::Warning,
                    format!("may not take the cubins of a file that holds {held}"),
                ),
                _ if support.answer == Answer::SlowFirstStart && support.ptx > 0 => (
                    Severity::Warning,
                    format!("gets only PTX from a file that holds {held}"),
                ),
                Verdict::Partial => {
                    findings.cannot_judge(
                        format!(
                            "only some fatbins lack {name}; `cuship compat --gpu {gpu}` names their kernels"
                        ),
                        Some(binary.place()),
                    );
                    continue;
                }
                _ => continue,
            };
            findings.add(
                severity,
                vec![binary.place()],
                // A baseline matches by this, so it does not depend on the spelling.
                Some(&describe(gpu)),
                problem,
                format!(
                    "add {} to the architectures, or list the file in `gpu-by-path`",
                    gpu.0
                ),
            );
        }
    }
}

fn check_suffix(
    subject: &Subject,
    config: &Config,
    binary: &Checked,
    target: Target,
    findings: &mut Findings,
) {
    if binary.coverage.has_features_of(target) || binary.coverage.on(target.sm, None).served() == 0
    {
        return;
    }
    let name = Code {
        target,
        kind: Kind::Cubin,
    }
    .to_string();
    let mut beside = subject
        .device_products()
        .filter(|other| other.id.input == binary.id.input);
    if config.special_gpus(&binary.full_path()).is_none()
        && beside.any(|other| other.coverage.has_features_of(target))
    {
        let reason = format!("only other files have {name} code; `gpu-by-path` can demand it here");
        return findings.cannot_judge(reason, Some(binary.place()));
    }
    findings.add(
        Severity::Error,
        vec![binary.place()],
        Some(&name),
        format!(
            "is promised, but the file holds only {}",
            binary.coverage.describe_images()
        ),
        format!(
            "add {} to the architectures, and see that the build keeps the suffix",
            name.trim_start_matches("sm_")
        ),
    );
}
