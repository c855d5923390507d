//! The readers and writers of wheels, conda packages and tarballs, and their metadata.

#![no_main]

use cuship_prune::Policy;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&kind, data)) = data.split_first() else {
        return;
    };
    let name = ["input.whl", "input.conda", "input.tar", "input.tar.gz"][usize::from(kind % 4)];
    let input = cuship_fuzz::write(name, data);
    let (output, mut policy) = (
        input.with_file_name(name.replace("input", "output")),
        Policy::default(),
    );
    policy.gpus.named.insert(cuship_arch::Sm(80));
    cuship_fuzz::prune(&input, &output, &policy);
    cuship_fuzz::read(input);
});
