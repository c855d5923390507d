//! Tests on real wheels and static libraries. `cargo xtask test-real` fetches those and runs these.

#[path = "../common/mod.rs"]
mod common;
mod damage;
mod forms;
mod install;
mod outcomes;

use std::collections::BTreeMap;

use common::{Scratch, assert_has, children, text};

const TORCH: &str = "$INPUTS/unpacked/torch/lib/libtorch_cuda.so";
const CUVS: &str = "$INPUTS/unpacked/libcuvs/lib64/libcuvs.so";
const CUSPARSE: &str = "$INPUTS/unpacked/nvidia/cu13/lib/libcusparse.so.12";
const CURAND: &str = "$INPUTS/unpacked/nvidia/cu13/lib/libcurand.so.10";
const STATIC: &str = "$INPUTS/static/targets/x86_64-linux/lib";

/// Shows a figure that the docs quote.
#[allow(clippy::print_stdout, reason = "the figures are the point")]
fn report(what: &str, figure: impl std::fmt::Display) {
    println!("{what}: {figure}");
}

#[test]
#[ignore = "needs `cargo xtask test-real`"]
fn libraries_shrink_for_an_h100() {
    let scratch = Scratch::new();
    let nccl = "$INPUTS/unpacked/nvidia/nccl/lib/libnccl.so.2";
    for (arguments, most) in [
        (TORCH, 201.0),
        (CUVS, 101.0),
        (CUSPARSE, 42.0),
        (CURAND, 49.0),
        (&format!("{CURAND} --compress zstd"), 44.0),
        (nccl, 62.0),
    ] {
        scratch.ok(&format!("cuship prune {arguments} --gpu H100 -o out.so"));
        let size = scratch.size("out.so") as f64 / 1048576.0;
        report(arguments, format!("{size:.1} MiB"));
        assert!(size <= most);
    }
    scratch.ok(&format!("cuship prune {STATIC}/libcusparse_static.a --gpu H100 -o ours.a; nvprune -arch sm_90 {STATIC}/libcusparse_static.a -o theirs.a"));
    assert!(scratch.size("ours.a") <= scratch.size("theirs.a"));
    scratch.ok(&format!(
        "cuship prune {STATIC}/libcublas_static.a --gpu L4 -o l4.a"
    ));
    assert_eq!(
        scratch.ok("cuobjdump -lelf l4.a | grep -o 'sm_[0-9]*.cubin' | sort | uniq -c | tr -s ' '"),
        " 77 sm_80.cubin\n 118 sm_86.cubin\n"
    );
}

#[test]
#[ignore = "needs `cargo xtask test-real`"]
fn a_pytorch_environment_shrinks_still_loads_and_satisfies_doctor() {
    let scratch = Scratch::new();
    let size = scratch.ok("cuship prune $INPUTS/unpacked/{torch,nvidia} --gpu H100 -o site >&2; du -sm site | cut -f1");
    report("torch and nvidia, MiB", size.trim());
    assert!(size.trim().parse::<u32>().unwrap() <= 2450);
    scratch.ok("cd site/nvidia/cu13/lib; cp libcusparse.so.12 copy.so; strip copy.so; patchelf --set-rpath '$ORIGIN:/a/longer/path' copy.so
        python -c 'import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]' ./copy.so ./libcu{blas.so.13,rand.so.10,fft.so.12,solver.so.12} ../../nccl/lib/libnccl.so.2; rm copy.so");
    assert_has(&scratch.ok("cuship doctor $INPUTS/unpacked/{torch,nvidia} --gpu H100,A100,B200 --driver 580; cuship doctor site --gpu H100"), &["All looks fine"]);
    assert_has(
        &scratch.exits(1, "cuship doctor site --gpu A100").out,
        &["was pruned for sm_90"],
    );
    // PyTorch lists the T4, but this one library has nothing for it.
    let on_a_t4 = scratch
        .exits(1, "cuship doctor $INPUTS/unpacked/{torch,nvidia} --gpu T4")
        .out;
    assert_has(&on_a_t4, &["libtorch_cuda_linalg.so has no code for sm_75"]);
    let listing =
        scratch.ok("cuobjdump -lelf -lptx $INPUTS/unpacked/torch/lib/libtorch_cuda_linalg.so");
    assert!(listing.contains("sm_80") && !listing.contains("sm_7"));
}

#[test]
#[ignore = "needs `cargo xtask test-real`"]
fn pruned_wheels_unpack_and_install() {
    let scratch = Scratch::new();
    for name in ["torch", "libcuvs"] {
        report(name, scratch.ok(&format!("rm -rf out site; cuship prune $INPUTS/wheels/{name}* --gpu H100 -o out/ | head -2; wheel unpack out/*.whl -d site >&2")));
        for installer in [
            "pip install --no-compile --only-binary :all: --platform manylinux_2_28_x86_64",
            "uv pip install --no-cache",
        ] {
            scratch.ok(&format!("rm -rf site; {installer} --python-version 3.12 --no-deps --no-index --target site out/*.whl; cuship compat site --gpu H100"));
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask test-real`"]
fn wheels_for_windows_and_aarch64_are_pruned() {
    let scratch = Scratch::new();
    assert_has(&scratch.images("$INPUTS/windows/*.whl"), &["sm_90"]);
    scratch.ok("cuship prune $INPUTS/windows/*.whl --gpu H100 --drop-signatures -o out.whl");
    assert_eq!(scratch.images("out.whl"), "sm_90");
    scratch.write("load.c", "#include <dlfcn.h>\nint main(int n, char **v) { int x; return ((int (*)(int *))dlsym(dlopen(v[1], RTLD_NOW), \"curandGetVersion\"))(&x); }");
    let report = scratch.ok(" cuship prune $INPUTS/aarch64/*.whl --gpu GH200 -o arm.whl; unzip -q arm.whl; aarch64-linux-gnu-gcc load.c -o load
        qemu-aarch64 -p 65536 -L /usr/aarch64-linux-gnu ./load nvidia/cu13/lib/libcurand.so.10");
    // The first fatbin shares a page with constants, so the code might refer to it.
    assert_has(&report, &["had to stay: 18.3 KiB in 1 fatbin"]);
    assert_eq!(scratch.ok("find nvidia -size +48M"), "");
    // So each other architecture keeps its image in that fatbin, and no more.
    let size = scratch.json("cuship size nvidia --by arch --kind cubin,ptx --top 0");
    let images: Vec<_> = children(&size["total"])
        .iter()
        .map(|arch| format!("{}:{}", text(&arch["name"]), arch["images"]))
        .collect();
    assert_eq!(
        images.join(" "),
        "sm_90:11 sm_100:1 sm_103:1 sm_110:1 sm_120:1 sm_121:1 sm_75:1 sm_80:1 sm_86:1 sm_89:1"
    );
}

fn inventory(scratch: &Scratch, path: &str) -> cuship_inventory::File {
    let path = scratch.ok(&format!("printf %s {path}")).into();
    let read = cuship_inventory::Inventory::read(
        &[path],
        &cuship_inventory::Depth::Kernels,
        &Default::default(),
    );
    read.unwrap().inputs.remove(0).files.remove(0)
}

#[test]
#[ignore = "needs `cargo xtask test-real`"]
fn kernels_agree_with_cuobjdump() {
    let scratch = Scratch::new();
    for path in [CUSPARSE, CURAND, CUVS] {
        let (file, mut counts) = (inventory(&scratch, path), BTreeMap::<&str, i64>::new());
        let cubins = file
            .images()
            .filter(|image| image.code.kind == cuship_arch::Kind::Cubin);
        let ours = cubins
            .flat_map(|image| image.kernels())
            .map(|kernel| *counts.entry(file.name_of(kernel)).or_default() += 1)
            .count();
        // cuobjdump looks only in nvcc's sections, so fatbins among other data are cut out for it.
        let data =
            std::fs::read(scratch.ok(&format!("rm -rf cut; mkdir cut; printf %s {path}"))).unwrap();
        let binary = cuship_binary::Binary::read(&data).unwrap();
        for (_, fatbin) in binary.fatbins().filter(|(id, _)| !binary.may_rewrite(*id)) {
            scratch.write(&format!("cut/{}.fatbin", fatbin.offset), fatbin.bytes);
        }
        let listing = scratch.ok(&format!(
            "find {path} cut -type f -exec cuobjdump -symbols {{}} ';' | awk '/STO_ENTRY/ {{ print $NF }}'"
        ));
        listing
            .lines()
            .for_each(|name| *counts.entry(name).or_default() -= 1);
        report(path, format!("{ours} kernels with {} names", counts.len()));
        assert!(ours > 0 && counts.values().all(|&difference| difference == 0));
    }
}

#[test]
#[ignore = "needs `cargo xtask test-real`"]
fn kernel_names_demangle() {
    let scratch = Scratch::new();
    for path in [TORCH, CUVS] {
        let rows = scratch.json(&format!("cuship size {path} --by kernel"));
        let names: Vec<_> = children(&rows["total"])
            .iter()
            .filter(|row| row["kernels"] == 1)
            .map(|row| text(&row["name"]))
            .collect();
        let mangled = names.iter().filter(|name| name.starts_with("_Z")).count();
        report(
            path,
            format!("{mangled} of {} names stay mangled", names.len()),
        );
        assert!(mangled * 1000 <= names.len());
    }
}

#[test]
#[ignore = "needs `cargo xtask test-real`"]
fn the_worked_diff_holds() {
    let scratch = Scratch::new();
    let (_, transcript) = common::code_blocks("docs/maintainers.md")
        .into_iter()
        .find(|(language, _)| language == "console real")
        .unwrap();
    scratch.ok("ln -s $INPUTS/{older,wheels}/libcuvs* .");
    common::assert_transcript(&scratch, &transcript);
}
