//! The rewriters of objects, archives and linked files, and their verification.

#![no_main]

use cuship_arch::Sm;
use cuship_base::ErrorKind;
use cuship_core::prune::{Policy, prune};
use cuship_fatbin::Codec;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let input = cuship_fuzz::write("input", data);
    let output = input.with_file_name("output");
    let (mut shrink, mut grow) = (Policy::default(), Policy::default());
    shrink.gpus.named.insert(Sm(90));
    grow.compression.codec = Some(Codec::None);
    for policy in [shrink, grow] {
        match prune(&input, Some(&output), &policy, &cuship_fuzz::options()) {
            Ok(_) => assert!(cuship_binary::Binary::read(&std::fs::read(&output).unwrap()).is_ok()),
            // What the writer cannot rewrite soundly, it must leave alone.
            Err(error) => assert_ne!(error.kind(), ErrorKind::Verification, "{error}"),
        }
    }
});
