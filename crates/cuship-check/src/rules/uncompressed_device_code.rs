use cuship_binary::Format;
use cuship_fatbin::Codec;
use cuship_inventory::Image;
use cuship_inventory::estimates::zstd_saving;

use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "uncompressed-device-code",
    summary: "it takes several times the space that it needs once installed",
    explanation: "\
Cubins or PTX that hold functions are stored raw, which is what nvcc does with cubins unless told otherwise.

Compile with `-Xfatbin -compress-all`, or from CUDA 12.8 with `--compress-mode=size`, which needs driver 550.
With `-rdc`, the device link makes the cubins, so it needs the flag too.
For a finished file, `cuship recompress --dry-run` measures each codec.
",
    unpacks: true,
    check,
};

fn check(subject: &Subject, _: &Config, findings: &mut Findings) {
    // nvcc leaves an image raw if compression would gain nothing.
    const SMALLEST: u64 = 1024;
    for binary in subject
        .device_products()
        .filter(|binary| binary.file.format != Format::Cubin)
    {
        let is_raw = |image: &&Image| {
            image.codec == Codec::None && image.stored >= SMALLEST && !image.functions().is_empty()
        };
        let raw: Vec<&Image> = binary.file.images().filter(is_raw).collect();
        let (count, bytes) = (raw.len(), raw.iter().map(|image| image.stored).sum());
        if count > 0 {
            let problem = format!(
                "it stores {} raw, in {}",
                human_bytes(bytes),
                plural(count, "image")
            );
            findings.add(
                Severity::Warning,
                vec![binary.place()],
                None,
                problem,
                "pass -Xfatbin -compress-all when compiling, and with -rdc to the device link too, or run `cuship recompress`",
            ).saves(raw.iter().copied().map(zstd_saving).sum(), None);
        }
    }
}
