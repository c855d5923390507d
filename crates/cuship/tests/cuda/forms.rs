//! What real compilers make, besides a plain fatbin.

use crate::common::{Scratch, assert_has, children, text};

const NEWEST: &str = "PATH=$TOOLKITS/nvcc-13.5/nvidia/cu13/bin:$PATH";

#[test]
#[ignore = "needs `cargo xtask test`"]
fn concatenated_images_are_read_and_stay_or_go_together() {
    let scratch = Scratch::new();
    let targets = "-gencode arch=compute_80,code=[sm_80,compute_80] \
        -gencode arch=compute_86,code=sm_86 -gencode arch=compute_90a,code=[sm_90a,compute_90a] \
        -gencode arch=compute_100f,code=sm_100f -gencode arch=compute_120,code=sm_120";
    for flags in ["", "-lineinfo -Xptxas -O2 --compress-mode=speed"] {
        scratch.ok(&format!(
            "{NEWEST}; nvcc -Xcompiler -fPIC {targets} {flags} -c fill.cu -o apart.o
            nvcc -Xcompiler -fPIC {targets} {flags} --concat -c fill.cu -o joined.o
            cc -shared joined.o -o joined.so"
        ));
        assert_eq!(scratch.images("joined.o"), scratch.images("apart.o"));
        let kernels = |file: &str| {
            let report = scratch.json(&format!("cuship size {file} --by kernel --kernel fill"));
            (
                report["total"]["images"].clone(),
                report["total"]["unpacked"].clone(),
            )
        };
        assert_eq!(kernels("joined.o"), kernels("apart.o"));
        let report = scratch.json("cuship size joined.o --by arch");
        assert_eq!(report["total"]["stored"], scratch.size("joined.o"));
        scratch.ok("cuship compat joined.so --gpu A100,L4,H100,B200 --strict");
        scratch.exits(1, "cuship compat joined.so --gpu T4");

        for (file, gpu, kept) in [
            ("joined.o", "L4", "sm_80 sm_86 sm_90a"),
            ("joined.so", "B200", "sm_100f sm_120"),
        ] {
            let plan = scratch.ok(&format!(
                "cuship prune {file} --gpu {gpu} --compress zstd --explain -o out"
            ));
            assert_has(&plan, &["--concat joined it"]);
            assert_eq!(scratch.images("out"), kept);
            let extracted = scratch.ok(&format!(
                "{NEWEST}; rm -rf x; mkdir x; cd x; cuobjdump -xelf all -xptx all ../out >&2; ls"
            ));
            assert_eq!(extracted.lines().count(), kept.split(' ').count());
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn tile_ir_is_named_serves_later_gpus_and_stays() {
    let scratch = Scratch::new();
    scratch.write(
        "tile.cu",
        "__tile_global__ void set(float* p) { p[0] = 1; }",
    );
    scratch.ok(&format!(
        "{NEWEST}; nvcc -std=c++20 -enable-tile -arch=sm_90 -c tile.cu"
    ));
    scratch.ok("cuship compat tile.o --gpu H100,B200");
    scratch.exits(1, "cuship compat tile.o --gpu T4");
    scratch.ok("cuship prune tile.o --gpu B200 -o out.o");
    let report = scratch.json("cuship size out.o --by kind");
    let kinds = children(&report["total"]);
    assert!(kinds.iter().any(|row| text(&row["name"]) == "tile-ir"));
    let listed = scratch.ok(&format!("{NEWEST}; cuobjdump out.o"));
    assert_has(&listed, &["tile ir code"]);
    assert!(!listed.contains("elf code"));
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn loose_ptx_and_amd_code_objects_are_known_by_content() {
    let scratch = Scratch::new();
    scratch.write("k.ll", "define void @by_llvm() { ret void }");
    scratch.ok("mkdir tree; $NVCC13 -arch=sm_90a -ptx fill.cu -o tree/a
        llc -mtriple=nvptx64 -mcpu=sm_70 k.ll -o tree/b");
    assert_eq!(scratch.images("tree"), "compute_70 compute_90a");
    assert_has(
        &scratch.ok("cuship size tree --by kernel"),
        &["fill(", "by_llvm"],
    );

    scratch.ok("llc -mtriple=amdgcn-amd-amdhsa -mcpu=gfx90a -filetype=obj k.ll -o k.hsaco");
    let report = scratch.json("cuship size k.hsaco --by kind");
    let row = &report["total"]["children"][0];
    assert_eq!(text(&row["name"]), "[AMD device code]");
    assert_eq!(row["stored"], scratch.size("k.hsaco"));
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn an_object_whose_fatbin_is_hidden_by_flto_is_refused() {
    let scratch = Scratch::new();
    scratch.write("k.ll", "declare void @__cudaRegisterFatBinary()");
    scratch.ok(
        "$NVCC13 -Xcompiler -flto -c fill.cu -o whole.o; ar rc whole.a whole.o
        $NVCC13 -Xcompiler -flto -rdc=true -c fill.cu -o rdc.o; llvm-as k.ll -o llvm.o",
    );
    for file in ["whole.o", "whole.a", "rdc.o", "llvm.o"] {
        assert_has(
            &scratch.refused(&format!("cuship compat {file}")),
            &["-flto"],
        );
    }
    scratch.ok("echo 'int host;' | cc -flto -xc -c - -o host.o; cuship size host.o");
    scratch.ok("$NVCC13 -Xcompiler -flto,-ffat-lto-objects -arch=sm_90a -c fill.cu -o fat.o");
    assert_has(&scratch.images("fat.o"), &["sm_90a"]);
}
