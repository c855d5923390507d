//! The rewriters of objects, archives and linked files, and their verification.

#![no_main]

use cuship_arch::Sm;
use cuship_base::ErrorKind;
use cuship_fatbin::Codec;
use cuship_prune::Policy;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let input = cuship_fuzz::write("input", data);
    let output = input.with_file_name("output");
    let (mut shrink, mut grow) = (Policy::default(), Policy::default());
    shrink.gpus.named.insert(Sm(90));
    grow.compression.codec = Some(Codec::None);
    let strip = Policy {
        strip: true,
        strip_device: true,
        ..Policy::default()
    };
    for policy in [shrink, grow, strip] {
        match cuship_fuzz::prune(&input, &output, &policy).first() {
            None => assert!(cuship_binary::Binary::read(&std::fs::read(&output).unwrap()).is_ok()),
            // What the writer cannot rewrite soundly, it must leave alone.
            Some(error) => assert_ne!(error.kind, ErrorKind::Verification, "{error}"),
        }
    }
});
