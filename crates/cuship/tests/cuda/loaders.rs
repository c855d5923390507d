use crate::common::{Scratch, assert_has, only_images};

/// Prunes `file` in several ways, and expects `run` to print the images that are left each time.
fn survives(scratch: &Scratch, file: &str, run: &str, strip: &str, what: &str) {
    let (original, size) = (scratch.ok(run), scratch.size(file));
    let names = |output: &str| {
        output
            .lines()
            .map(|line| line.split(' ').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let identity = format!(
        "readelf -nW {file} | grep 'Build ID'; readelf -x .gnu_debuglink {file}; readelf -sW {file} | awk '{{print $8}}'"
    );
    scratch.ok(&format!(
        "{} --add-gnu-debuglink=main.c {file}; cp {file} original",
        strip.replace("strip", "objcopy")
    ));
    let before = scratch.ok(&identity);
    scratch.ok(&format!(
        "cuship prune {file} --gpu T4,H100 --in-place; cp {file} pruned"
    ));
    assert!(scratch.size(file) < size - 60_000, "{what}");
    assert_eq!(scratch.ok(&identity), before, "{what}");
    // What is left for a T4 fills less than a page of 64 KiB, so dropping it would save nothing.
    let after_second_prune = if what.contains("65536") {
        &["sm_75", "sm_90a"][..]
    } else {
        &["sm_90a"]
    };
    for (step, kept) in [
        ("true", &["sm_75", "sm_90a"][..]),
        (strip, &["sm_75", "sm_90a"]),
        (
            "patchelf --set-rpath /a/long/path/that/needs/more/room:/and/another",
            &["sm_75", "sm_90a"],
        ),
        ("cuship prune --gpu H100 --in-place", after_second_prune),
    ] {
        assert_eq!(
            scratch
                .exits(0, &format!("cp pruned {file}; {step} {file}"))
                .err,
            "",
            "{what}: {step}"
        );
        assert_eq!(
            scratch.run(run).out,
            only_images(&original, kept),
            "{what}: {step}"
        );
    }
    scratch.ok(&format!(
        "cp original {file}; cuship recompress {file} --compress none --in-place; cp {file} grown"
    ));
    assert!(scratch.size(file) > size, "{what}");
    for step in [
        "true",
        strip,
        "cuship recompress --compress zstd --in-place",
    ] {
        assert_eq!(
            scratch
                .exits(0, &format!("cp grown {file}; {step} {file}"))
                .err,
            "",
            "{what}, grown: {step}"
        );
        assert_eq!(
            names(&scratch.run(run).out),
            names(&original),
            "{what}, grown: {step}"
        );
    }
}

fn every_kind_survives(scratch: &Scratch, cc: &str, runner: &str, strip: &str) {
    let cc = format!("{cc} -Wl,--build-id");
    scratch
        .ok(&format!("{cc} -shared smooth.o fill.o -o libk.so; {cc} -rdynamic main.c runtime_stub.c -L. -lk -o user"));
    survives(
        scratch,
        "libk.so",
        &format!("LD_LIBRARY_PATH=. {runner} ./user"),
        strip,
        &format!("{cc} -shared"),
    );
    for kind in ["-pie", "-no-pie"] {
        scratch.ok(&format!(
            "{cc} {kind} main.c runtime_stub.c smooth.o fill.o -o app"
        ));
        survives(
            scratch,
            "app",
            &format!("{runner} ./app"),
            strip,
            &format!("{cc} {kind}"),
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn output_of_every_linker_loads() {
    for linker in [
        "bfd",
        "gold",
        "lld",
        "mold",
        "bfd -Wl,-z,pack-relative-relocs",
        "bfd -Wl,-z,noseparate-code,-z,max-page-size=0x200000",
    ] {
        every_kind_survives(
            &Scratch::new(),
            &format!("cc -fuse-ld={linker}"),
            "",
            "strip",
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn aarch64_loads_with_64_kib_pages() {
    let scratch = Scratch::new();
    scratch.ok("for unit in smooth fill; do $NVCC12 -ccbin aarch64-linux-gnu-g++ -target-dir x86_64-linux -Xcompiler -fPIC,-fno-exceptions \
        --no-compress -Wno-deprecated-gpu-targets -arch=all-major -gencode arch=compute_75,code=sm_75 -gencode arch=compute_90a,code=sm_90a -c $unit.cu; done");
    for linker in ["bfd", "gold"] {
        let cc = format!("aarch64-linux-gnu-gcc -fuse-ld={linker} -Wl,-z,max-page-size=65536");
        scratch.ok("cuship recompress smooth.o fill.o --compress none --in-place; cuship recompress fill.o --compress lz4 --in-place");
        every_kind_survives(
            &scratch,
            &cc,
            "qemu-aarch64 -p 65536 -L /usr/aarch64-linux-gnu",
            "aarch64-linux-gnu-strip",
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn bsd_archives_link() {
    let scratch = Scratch::new();
    let original = scratch.ok(
        "llvm-ar --format=bsd rcs lib.a smooth.o fill.o; cc -fuse-ld=lld main.c runtime_stub.c lib.a -o app; ./app",
    );
    let pruned = scratch
        .ok("cuship prune lib.a --gpu T4 --in-place >&2; cc -fuse-ld=lld main.c runtime_stub.c lib.a -o app; ./app");
    assert_eq!(pruned, only_images(&original, &["sm_75"]));
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn relocatable_code_links_through_nvlink() {
    let scratch = Scratch::new();
    scratch.write("callee.cu", "__device__ int twice(int x) { return 2 * x; }");
    scratch.write(
        "caller.cu",
        "__device__ int twice(int); __global__ void k(int* p) { *p = twice(*p); } int main() { k<<<1, 1>>>(0); }",
    );
    for nvcc in ["$NVCC12", "$NVCC13"] {
        let link = format!(
            "{nvcc} -gencode arch=compute_90,code=sm_90 caller.o lib.a -o app; cuobjdump -xelf all app >&2; cat app*.cubin | cksum"
        );
        let flags =
            "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=[sm_90,compute_90]";
        let original = scratch.ok(&format!(
            "{nvcc} -dc {flags} callee.cu caller.cu; ar rcs lib.a callee.o; {link}"
        ));
        scratch.ok("cuship prune caller.o lib.a --gpu H100 --in-place");
        assert_eq!(scratch.images("lib.a"), "sm_90");
        assert_eq!(scratch.ok(&link), original);
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn windows_objects_and_fatbins_without_wrappers_are_read_and_stay() {
    let scratch = Scratch::new();
    scratch.write(
        "k.s",
        ".section .nv_fatb,\"dr\"\n.p2align 3\n.incbin \"fill.fatbin\"\n",
    );
    scratch
        .ok("llvm-mc -triple x86_64-windows-msvc -filetype obj k.s -o k.obj; lld-link /dll /noentry k.obj /out:k.dll");
    for file in ["k.obj", "k.dll"] {
        assert_eq!(scratch.images(file), scratch.images("fill.fatbin"));
        assert_has(
            &scratch.ok(&format!(
                "cuship prune {file} --gpu A100 -o out; cmp {file} out"
            )),
            &["had to stay"],
        );
    }
}
