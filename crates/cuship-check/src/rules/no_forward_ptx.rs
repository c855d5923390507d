use cuship_arch::select::FUTURE_GPU;
use cuship_binary::Format;

use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "no-forward-ptx",
    summary: "the next generation of GPUs will fail with \"no kernel image is available\"",
    explanation: "\
A file has no PTX or LTO-IR that a future GPU could use. PTX for an `a` or `f` target does not count, since
it serves one GPU or one family. Files that `gpu-by-path` gives to particular GPUs are not reported, nor are
files without functions.

Add PTX for the newest plain architecture: `120` or `120-virtual` in CMake, `12.0+PTX` for PyTorch.
",
    unpacks: true,
    check,
};

fn check(subject: &Subject, config: &Config, findings: &mut Findings) {
    for binary in subject
        .device_products()
        .filter(|binary| binary.file.format != Format::Cubin && !binary.file.names.is_empty())
    {
        if config.special_gpus(&binary.full_path()).is_none()
            && binary.coverage.on(FUTURE_GPU, None).served() == 0
        {
            let codes = binary.coverage.codes();
            let fix = "add PTX for the newest plain architecture, as in 120-virtual or 12.0+PTX";
            findings.add(
                Severity::Warning,
                vec![binary.place()],
                None,
                format!(
                    "nothing serves future GPUs; it holds {}",
                    first_few(codes, 12)
                ),
                fix,
            );
        }
    }
}
