//! `cuship precompile`, beside nvcc's own cubins.

use crate::common::{Scratch, assert_has, list, text};

const PTXAS12: &str = "--ptxas $TOOLKITS/cuda-12.8/bin/ptxas";
const PTXAS13: &str = "--ptxas $TOOLKITS/cuda-13.0/bin/ptxas";
const ONLY_PTX: &str = "-gencode arch=compute_80,code=compute_80";

/// `lib.so` has two modules, each with PTX for sm_80 alone.
fn with_library() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        "$NVCC12 -shared -Xcompiler -fPIC {ONLY_PTX} fill.cu smooth.cu -o lib.so"
    ));
    scratch
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_cubins_are_those_that_nvcc_makes_of_the_same_ptx() {
    let scratch = Scratch::new();
    for (nvcc, ptxas) in [("$NVCC12", PTXAS12), ("$NVCC13", PTXAS13)] {
        for (from, to, flags) in [
            ("80", "90", ""),
            ("80", "90", "--fmad=false -maxrregcount=24 -Xptxas -O1"),
            ("90a", "90a", "-Xfatbin -compress-all"),
        ] {
            scratch.ok(&format!(
                "rm -rf ours theirs; mkdir ours theirs
                {nvcc} -c {flags} -gencode arch=compute_{from},code=compute_{from} smooth.cu -o ptx.o
                {nvcc} -c {flags} -gencode arch=compute_{from},code=sm_{to} smooth.cu -o theirs/a.o
                cuship precompile ptx.o --gpu H100 {ptxas} -o ours/a.o
                for side in ours theirs; do (cd $side; cuobjdump -xelf all a.o); done
                cmp ours/*.cubin theirs/*.cubin"
            ));
            assert_eq!(
                scratch.images("ours/a.o"),
                format!("compute_{from} sm_{to}")
            );
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_library_grows_loads_and_is_then_native() {
    let scratch = with_library();
    assert_has(
        &scratch.ok("cuship compat lib.so --gpu H100"),
        &["cuship precompile", "of PTX"],
    );
    assert_has(
        &scratch
            .run("cuship doctor lib.so --gpu H100 --driver 535")
            .out,
        &["cuship precompile"],
    );
    assert_has(
        &scratch.ok(&format!("cuship precompile lib.so --gpu H100 {PTXAS12} -n")),
        &["would compile"],
    );
    assert!(!scratch.path(".caches").exists());

    let summary = scratch.ok(&format!(
        "cuship precompile lib.so --gpu H100 {PTXAS12} -o fast.so"
    ));
    assert_has(
        &summary,
        &[
            "compiled for sm_90 with ptxas 12.8",
            "falls from 570 to 525",
        ],
    );
    assert_eq!(scratch.images("fast.so"), "compute_80 sm_90");
    scratch.ok("cuship compat fast.so --gpu H100 --driver 535; python3 -c 'import ctypes; ctypes.CDLL(\"./fast.so\")'");
    assert_has(
        &scratch.ok(&format!(
            "cuship precompile fast.so --gpu H100 {PTXAS12} --in-place"
        )),
        &["nothing to compile"],
    );

    scratch.ok(&format!("tar czf lib.tar.gz lib.so; cuship prune lib.tar.gz --gpu H100 --precompile {PTXAS12} -o both.tar.gz"));
    assert_eq!(scratch.images("both.tar.gz"), "sm_90");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_related_gpu_gets_a_cubin_from_its_own_ptx() {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        "$NVCC12 -fatbin {ONLY_PTX} -gencode arch=compute_89,code=compute_89 fill.cu -o a.fatbin
        cuship precompile a.fatbin --gpu A10 {PTXAS12} --in-place"
    ));
    assert_eq!(
        scratch.images("a.fatbin"),
        "compute_80 compute_89 sm_86 sm_89"
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_oldest_driver_rises_only_if_that_is_allowed() {
    let scratch = with_library();
    let command = format!("cuship precompile lib.so --gpu H100 {PTXAS13} -o fast.so");
    assert_has(
        &scratch.refused(&command),
        &["--min-driver 580", "nvidia-cuda-nvcc-cu12"],
    );
    assert_has(
        &scratch.ok(&format!("{command} {PTXAS12}")),
        &["ptxas 12.8"],
    );
    assert_has(
        &scratch.ok(&format!("{command} --min-driver 580")),
        &["rises from 570 to 580"],
    );
    scratch.exits(1, "cuship compat fast.so --gpu H100 --driver 570");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_cubin_needs_the_driver_of_its_own_release() {
    let scratch = with_library();
    scratch.ok(&format!(
        "cuship precompile lib.so --gpu A100 {PTXAS12} -o fast.so; patchelf --add-needed libcudart.so.11.0 fast.so"
    ));
    let compat = "cuship compat fast.so --gpu A100 --driver";
    assert_has(
        &scratch.exits(1, &format!("{compat} 470")).out,
        &["CUDA 12", "525"],
    );
    scratch.ok(&format!("{compat} 525"));
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn each_module_is_compiled_once_and_no_program_of_the_input_runs() {
    let scratch = with_library();
    scratch.write(
        "env/bin/ptxas",
        "#!/bin/sh\necho \"$*\" >> $LOG\nexec $TOOLKITS/cuda-12.8/bin/ptxas \"$@\"\n",
    );
    scratch.ok("chmod +x env/bin/ptxas; cp lib.so env/a.so; cp lib.so env/b.so; touch log");
    let run = |flags: &str| {
        scratch.run(&format!("rm -rf out; LOG=$PWD/log PATH=$PWD/env/bin:$PATH cuship precompile env --gpu H100 -o out {flags}"))
    };
    let compilations = || {
        scratch
            .run("grep -c arch log")
            .out
            .trim()
            .parse::<usize>()
            .unwrap()
    };
    run("--no-cache");
    assert_eq!(scratch.size("log"), 0);

    assert_eq!(run("--ptxas env/bin/ptxas").code, Some(0));
    let (first, result) = (compilations(), scratch.read("out/env/b.so"));
    assert_eq!(first, 2);
    run("--ptxas env/bin/ptxas");
    assert_eq!(compilations(), first);
    scratch.ok("for entry in .caches/cuship/precompile/v1/*; do echo damage >> $entry; done");
    run("--ptxas env/bin/ptxas");
    assert_eq!(
        (compilations(), scratch.read("out/env/b.so")),
        (2 * first, result)
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn what_cannot_be_compiled_keeps_its_ptx_and_says_why() {
    let scratch = Scratch::new();
    scratch.write(
        "bad.cu",
        "__global__ void bad() { asm(\"nonsense.u32;\"); }",
    );
    scratch.ok(&format!(
        "mkdir in; $NVCC12 -ptx -arch=compute_80 bad.cu; $TOOLKITS/cuda-12.8/bin/fatbinary --create=in/bad.fatbin -64 --image3=kind=ptx,sm=80,file=bad.ptx
        $NVCC12 -c {ONLY_PTX} fill.cu -o in/good.o; $NVCC12 -dc {ONLY_PTX} smooth.cu -o in/rdc.o"
    ));
    let command = format!("cuship precompile in --gpu H100 {PTXAS12} --in-place");
    assert_has(
        &scratch.exits(1, &command).out,
        &["left as PTX", "nonsense", "-rdc"],
    );
    assert_eq!(scratch.images("in/good.o"), "compute_80 sm_90");
    let report = scratch.json(&command);
    let left = list(&report["inputs"][0]["files"])
        .iter()
        .flat_map(|file| list(&file["left_as_ptx"]));
    assert_eq!(
        left.map(|left| text(&left["reason"])).collect::<Vec<_>>(),
        ["failed", "relocatable"]
    );
    scratch.ok(&format!("{command} --exclude bad.fatbin"));
    scratch.exits(1, &format!("{command} --exclude bad.fatbin --strict"));
}

/// xgboost 1.6.2 holds NCCL in this way.
#[test]
#[ignore = "needs `cargo xtask test`"]
fn rdc_code_is_linked_as_nvcc_would_link_it() {
    let scratch = Scratch::new();
    scratch.write(
        "caller.cu",
        "__device__ int twice(int);\n__global__ void caller(int* x) { *x = twice(*x); }",
    );
    scratch.write(
        "callee.cu",
        "__device__ int count;\n__device__ int twice(int x) { return 2 * x + count++; }",
    );
    let build = "$NVCC12 -shared -Xcompiler -fPIC -rdc=true";
    scratch.ok(&format!(
        "{build} -arch=sm_80 caller.cu callee.cu -o lib.so; {build} -gencode arch=compute_80,code=sm_90 caller.cu callee.cu -o theirs.so
        cuship prune lib.so --gpu H100 -o pruned.so; mkdir alone; cp $TOOLKITS/cuda-12.8/bin/ptxas alone"
    ));
    assert_has(
        &scratch.refused("cuship precompile lib.so --gpu H100 --ptxas alone/ptxas -o fast.so"),
        &["nvlink beside it", "cuda-nvcc-tools"],
    );

    // cuobjdump reads only the first section of device code, so the last cubin is cut out for it.
    let code = |library: &str| {
        scratch.ok(&format!(
        r#"python -c 'import sys; data = open("{library}", "rb").read(); sys.stdout.buffer.write(max(
            (data[at:] for at in range(len(data)) if data.startswith(b"\x7fELF", at) and data[at + 16:at + 20] == b"\2\0\xbe\0" and data[at + 48] == 90), key=len))' > linked.cubin
        cuobjdump -sass -fun _Z6callerPi linked.cubin | grep -o '\*/ .*;'"#))
    };
    for input in ["lib.so", "pruned.so"] {
        scratch.ok(&format!("cuship precompile {input} --gpu H100 {PTXAS12} --strict --compress none -o fast.so; python -c 'import ctypes; ctypes.CDLL(\"./fast.so\")'"));
        scratch.exits(1, &format!("cuship compat {input} --gpu H100 --strict"));
        scratch.ok("cuship compat fast.so --gpu H100 --strict");
        assert_eq!(code("fast.so"), code("theirs.so"));
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn much_ptx_that_stays_is_a_finding_and_the_cache_is_bounded() {
    let scratch = with_library();
    scratch.ok(&format!(
        "$NVCC12 -fatbin {ONLY_PTX} fill.cu -o a.fatbin
        echo '.section .rodata; .balign 8; .incbin \"a.fatbin\"' | cc -shared -x assembler - -o held.so"
    ));
    let command = format!("cuship precompile held.so --gpu H100 {PTXAS12} --in-place");
    scratch.ok(&command);
    assert_has(
        &scratch.exits(1, &format!("{command} --allow-ptx 100")).err,
        &["sm_90 would still compile"],
    );

    scratch.ok(&format!(
        "cuship precompile lib.so --gpu H100 {PTXAS12} --cache small --cache-size 1KiB --in-place"
    ));
    assert_eq!(
        (
            scratch.images("lib.so").as_str(),
            scratch.ok("ls small/v1").as_str()
        ),
        ("compute_80 sm_90", "")
    );
}
