//! `prune --strip`, `--drop-files` and `--remove`, and the savings that offer them.

use crate::common::{Scratch, assert_has, list, text};

const BUILD: &str = "CC='cc -g' $ROOT/fixtures/workload/build.sh";

#[test]
fn stripped_files_run_and_are_as_small_as_those_of_gnu_strip() {
    for patch in ["", "patchelf --add-rpath /a/rather/long/path env/*"] {
        let scratch = Scratch::new();
        scratch.ok(&format!("{BUILD}; {patch}"));
        let planned = scratch.json("cuship prune env --strip --dry-run");
        let done = scratch.json("cuship prune env --strip -o out");
        assert_eq!(
            planned["inputs"][0]["size_after"],
            done["inputs"][0]["size_after"]
        );
        let actions = "fft data plugin thread";
        assert_eq!(
            scratch.ok(&format!("out/env/workload {actions}")),
            scratch.ok(&format!("env/workload {actions}"))
        );
        let sections = scratch.exits(0, "readelf -SW out/env/workload");
        assert!(!sections.out.contains(".debug_") && !sections.out.contains(".symtab"));
        assert_eq!(sections.err, "");
        assert_has(
            &scratch.ok("cuship prune out --strip --in-place"),
            &["unchanged"],
        );
        scratch.ok("strip -o gnu.so env/libcufft.so.1");
        assert!(
            scratch.size("out/env/libcufft.so.1") <= scratch.size("gnu.so") * 101 / 100,
            "{patch}"
        );
    }
}

#[test]
fn pruning_and_stripping_at_once_is_one_after_the_other() {
    let scratch = Scratch::new();
    scratch.ok("cc -g -shared fill.o smooth.o -o lib.so; cuship prune lib.so --gpu H100 --strip -o both.so
        cuship prune lib.so --gpu H100 -o steps.so; cuship prune steps.so --strip --in-place; cmp both.so steps.so");
    let planned = scratch.json("cuship prune lib.so --gpu H100 --strip --dry-run");
    assert_eq!(planned["inputs"][0]["size_after"], scratch.size("both.so"));
}

#[test]
fn the_verifier_rejects_a_stripped_file_or_a_stub_that_is_wrong() {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        "{BUILD}; cuship record -- env/workload; cuship prune env --strip --usage usage.json -o out"
    ));
    let pair = |name: &str| {
        (
            scratch.read(&format!("env/{name}")),
            scratch.read(&format!("out/env/{name}")),
        )
    };
    let damage = |bytes: &[u8], name: &[u8]| {
        let mut bytes = bytes.to_vec();
        let start = bytes
            .windows(name.len())
            .position(|window| window == name)
            .unwrap();
        bytes[start] ^= 1;
        bytes
    };
    let (original, stripped) = pair("libcublas.so.1");
    assert!(cuship_verify::verify_stripped(&original, &stripped).is_ok());
    for name in [&b"blas_mix"[..], b"ran\0", b".text"] {
        assert!(cuship_verify::verify_stripped(&original, &damage(&stripped, name)).is_err());
    }
    let (original, stub) = pair("libcufft.so.1");
    assert!(cuship_verify::verify_stub(&original, &stub, &|_| false).is_ok());
    for name in [&b"fft_table"[..], b"fft_weak"] {
        assert!(cuship_verify::verify_stub(&original, &damage(&stub, name), &|_| false).is_err());
    }
}

/// A wheel `a-1-py3-none-any.whl` with files of every kind that can go.
fn with_wheel() -> Scratch {
    let scratch = Scratch::new();
    scratch.write(
        "w/a-1.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: a\nVersion: 1\n",
    );
    scratch.write(
        "w/a-1.dist-info/WHEEL",
        "Wheel-Version: 1.0\nTag: py3-none-any\n",
    );
    scratch.write("w/a/include/a.h", "// A header.\n".repeat(999));
    scratch.write(
        "w/a/new.ptx",
        ".version 8.7\n.target sm_120\n.address_size 64\n.visible .entry k() { ret; }\n",
    );
    scratch.write(
        "w/a/old.ptx",
        ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry k() { ret; }\n",
    );
    scratch
        .ok("cp fill.cubin libsample.so w/a; ar rc w/a/libfill.a fill.o; python3 -m wheel pack w");
    scratch
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn removed_files_leave_the_record_of_a_wheel_and_of_an_installation() {
    let scratch = with_wheel();
    let flags = "--gpu sm_75 --force --drop-files --remove '*.a' --remove include --remove nothing";
    let run = scratch.exits(0, &format!("cuship prune a-1-*.whl {flags} -o out/"));
    assert_has(&run.out, &["removed:", "4 files"]);
    assert_has(&run.err, &["--remove nothing matches nothing"]);
    scratch.ok(&format!("python3 -m wheel unpack out/*.whl -d new; python3 -m wheel unpack a-1-*.whl -d old; cuship prune old {flags} --in-place"));
    for tree in ["new", "old"] {
        assert_eq!(
            scratch.ok(&format!("ls {tree}/a-1/a")),
            "libsample.so\nold.ptx\n"
        );
        assert_eq!(
            scratch.ok(&format!("grep -c ^a/ {tree}/a-1/*/RECORD")),
            "2\n"
        );
    }
    assert_has(
        &scratch.refused("cuship prune old --drop-files --strip -n"),
        &["--gpu"],
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn each_exact_saving_is_what_its_command_saves() {
    let scratch = with_wheel();
    let report = scratch.json("cuship size a-1-py3-none-any.whl");
    let removals: Vec<_> = list(&report["savings"])
        .iter()
        .filter(|saving| text(&saving["how"]).contains("--remove"))
        .collect();
    assert_eq!(removals.len(), 2);
    for saving in removals {
        let pattern = if text(&saving["how"]).contains("*.a") {
            "*.a"
        } else {
            "*.h"
        };
        let done =
            &scratch.json(&format!("cuship prune *.whl --remove '{pattern}' -n"))["inputs"][0];
        assert_eq!(
            saving["bytes"],
            done["size_before"].as_u64().unwrap() - done["size_after"].as_u64().unwrap()
        );
        assert_eq!(saving["packages"][0]["package"], "a");
        assert!(saving["download_bytes"].as_u64() < saving["bytes"].as_u64());
    }
}

#[test]
fn a_pattern_for_a_directory_inside_spares_an_input_of_that_name() {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p lib/lib; cp libsample.so lib; cp fill.o lib/lib; cuship prune lib --remove lib --in-place");
    assert_eq!(scratch.ok("ls lib"), "libsample.so\n");
}

/// patchelf overwrites the null section of some Go programs.
#[test]
fn nonsense_in_the_null_section_is_passed_over() {
    let scratch = Scratch::new();
    scratch.ok(BUILD);
    let mut bytes = scratch.read("env/workload");
    let table = u64::from_le_bytes(bytes[40..48].try_into().unwrap()) as usize;
    bytes[table + 4] = 6;
    bytes[table + 24..table + 28].copy_from_slice(&0x94_0018_u32.to_le_bytes());
    bytes[table + 32] = 0xd0;
    scratch.write("env/workload", bytes);
    scratch.ok("cuship prune env --strip --in-place; env/workload");
}

#[test]
fn a_segment_of_only_zeros_may_point_among_the_symbols() {
    let scratch = Scratch::new();
    scratch.write(
        "main.c",
        "char zeros[64] __attribute__((aligned(4096))); int main() { return zeros[9]; }",
    );
    scratch.ok("cc -g3 main.c -o main -Wl,--section-start=.bss=0x400000");
    let mut bytes = scratch.read("main");
    let headers = (0..usize::from(bytes[56])).map(|index| 64 + 56 * index);
    let mut loads = headers.filter(|&at| bytes[at..at + 4] == [1, 0, 0, 0]);
    let at = loads.find(|&at| bytes[at + 32..at + 40] == [0; 8]).unwrap();
    let last_page = bytes.len() as u64 & !0xfff;
    bytes[at + 8..at + 16].copy_from_slice(&last_page.to_le_bytes());
    scratch.write("main", bytes);
    scratch.ok("./main; cuship prune main --strip -o small; ./small");
    assert!(scratch.size("small") < scratch.size("main"));
}
