use crate::common::{Scratch, assert_has};

#[test]
#[ignore = "needs `cargo xtask test`"]
fn every_combination_of_the_example_links_with_both_toolkits() {
    let scratch = Scratch::new();
    for version in ["12.8", "13.0"] {
        let toolkit = format!(
            "export CUDA_HOME=$TOOLKITS/cuda-{version} CUDACXX=$TOOLKITS/cuda-{version}/bin/nvcc;"
        );
        scratch.ok(&format!("{toolkit} cuship jit build $ROOT/examples/jit-distance/fragments.toml -o {version}.pack"));
        let report = scratch.json(&format!(
            "{toolkit} cuship jit prelink {version}.pack --gpu H100"
        ));
        assert_eq!(
            (&report["kernels"], &report["linked"]),
            (&72.into(), &72.into())
        );
        assert_eq!(
            scratch.json(&format!(
                "CUSHIP_NVJITLINK=/absent cuship jit prelink {version}.pack --gpu H100"
            ))["linked"],
            0
        );
    }
    // A pack from CUDA 12 also links with CUDA 13, but not the other way round.
    scratch.ok("CUDA_HOME=$TOOLKITS/cuda-13.0 cuship jit prelink 12.8.pack --gpu B200 --only type=f16,metric=l2");
    let too_old = "CUSHIP_NVJITLINK=$TOOLKITS/cuda-12.8/lib/libnvJitLink.so.12 cuship jit prelink 13.0.pack --gpu B200";
    assert_has(
        &scratch.refused(too_old),
        &["13.0 or newer", "is 12.8", "pip install"],
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn builds_are_incremental_and_reproducible() {
    let scratch = Scratch::new();
    scratch.ok("mkdir one 'another one'; for copy in one another*; do cp $ROOT/examples/cmake-library/{activ*,fragments.toml} \"$copy\"
        echo '#include \"extra.h\"' >> \"$copy/activation.cu\"; touch \"$copy/extra.h\"; done");
    let compiled = |directory: &str| {
        scratch.json(&format!(
            "cuship jit build '{directory}/fragments.toml' -o '{directory}/k.pack' --nvcc $NVCC12"
        ))["compiled"]
            .clone()
    };
    assert_eq!(
        [compiled("one"), compiled("one"), compiled("another one")],
        [3, 0, 3]
    );
    scratch.ok("cmp one/k.pack 'another one/k.pack'; echo '// changed' > one/extra.h");
    assert_eq!(compiled("one"), 2);

    let build = "cuship jit build one/fragments.toml -o one/k.pack --nvcc $NVCC13";
    assert_has(
        &scratch.refused(&format!("echo 'oops' > one/extra.h; {build}")),
        &["one/extra.h", "activation=relu"],
    );
    assert_has(
        &scratch.refused(&format!("echo > one/activation.cu; {build}")),
        &["left unfilled", "_Z10activationf"],
    );
    scratch.ok("cmp one/k.pack 'another one/k.pack'");
}

/// NVIDIA/cudf#5469 and pytorch/pytorch#186346
#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_cache_tells_gpus_apart_links_once_and_heals() {
    let scratch = Scratch::new();
    let prelink =
        "CUDA_HOME=$TOOLKITS/cuda-12.8 cuship jit prelink $ROOT/fixtures/formats/pack-1.pack";
    let raced = scratch.ok(&format!("for process in 1 2 3 4 5 6 7 8; do {prelink} --gpu T4,A100 --format json & done | awk '/linked/ {{ sum += $2 }} END {{ print sum }}'"));
    assert_eq!(raced, "4\n");
    assert_eq!(scratch.ok("for entry in jit-cache/*; do tail -c +49 $entry > $entry.cubin; cuobjdump -sass $entry.cubin | grep -o 'code for sm_.*'; done | sort | uniq -c | tr -s ' '"), " 2 code for sm_75\n 2 code for sm_80\n");
    scratch.ok("truncate -s 200 $(ls jit-cache/*.entry | head -1)");
    assert_eq!(
        scratch.json(&format!("{prelink} --gpu T4,A100"))["linked"],
        1
    );
    assert_eq!(scratch.json("cuship jit cache --clear")["entries"], 0);
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn user_source_is_compiled_and_failures_carry_their_log() {
    let scratch = Scratch::new();
    scratch.install();
    scratch.write("use.cpp", r#"#include <cuship/jit.hpp>
        #include <iostream>
        int main(int, char** argv) try {
          auto library = cuship::jit::Library::from_file(argv[1]);
          library.prelink(cuship::jit::Request("activate").with_source("activation", argv[2]).with_compile_option("-DTWO=2"), 90);
          std::cout << library.link_count();
        } catch (const cuship::jit::Error& error) { std::cout << error.status() << error.what(); }"#);
    // The libraries are laid out as pip would.
    scratch.ok("c++ -std=c++17 -Iprefix/include use.cpp prefix/lib/libcuship_jit.a -ldl -lpthread -o use; site=env/lib/python3.12/site-packages/nvidia
        install -D $TOOLKITS/cuda-12.8/lib/libnvJitLink.so.12 -t $site/nvjitlink/lib; install -D $TOOLKITS/cuda-12.8/lib/libnvrtc{.so.12,-builtins.so.12.8} -t $site/cuda_nvrtc/lib");
    let link = |source: &str| {
        scratch
            .ok(&format!("VIRTUAL_ENV=$PWD/env ./use $ROOT/fixtures/formats/pack-1.pack '__device__ float {source}'"))
    };
    assert_eq!(
        ["TWO * x", "TWO * x", "x"]
            .map(|body| link(&format!("activation(float x) {{ return {body}; }}"))),
        ["1", "0", "1"]
    );
    assert_has(
        &link("activation(float x) { return y; }"),
        &["4NVRTC", "activation.cu", "\"y\" is undefined"],
    );
    assert_has(
        &link("other(float x) { return x; }"),
        &["5nvJitLink 12.8", "_Z10activationf"],
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_prelink_takes_the_oldest_linker_that_knows_the_gpu() {
    let scratch = Scratch::new();
    let built = scratch
        .ok("cuship jit build $ROOT/examples/jit-python/fragments.toml --nvcc $NVCC12 -o a.pack");
    assert_has(
        &built,
        &[
            "Precompiling its 4 combinations",
            "are smaller for no real list of GPUs",
            "builds faster",
        ],
    );
    let prelink = |toolkits: &str, gpu: &str| {
        scratch.exits(0, &format!("PATH={toolkits}:$PATH cuship jit prelink a.pack --only type=float32,function=sine --gpu {gpu}"))
    };
    let (old, new) = ("$TOOLKITS/cuda-12.8/bin", "$TOOLKITS/cuda-13.0/bin");
    assert_has(&prelink(new, "H100").err, &["nvJitLink 13.0", "driver 580"]);
    // The entry that 12.x drivers reject is linked again, and only the B300 needs CUDA 13.
    let both = prelink(&format!("{old}:{new}"), "H100,B300");
    assert_has(&both.out, &["2 linked"]);
    assert_has(&both.err, &["kernels for sm_103, so"]);
    assert_has(&prelink(old, "H100").out, &["0 linked"]);
}
