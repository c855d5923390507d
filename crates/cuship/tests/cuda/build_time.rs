//! `cuship build-time`. Times vary, so these look only at what is reported, and at bytes.

use crate::common::{Scratch, assert_has, list, text};

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_build_is_explained_and_left_as_it_was() {
    let scratch = Scratch::new();
    let shared = "template <class T> __global__ void wave(T* p) { *p = sin(*p); }\n";
    for unit in ["a", "b", "c"] {
        scratch.write(
            &format!("{unit}.cu"),
            format!("{shared}void {unit}(double* p) {{ wave<<<1, 1>>>(p); }}"),
        );
    }
    scratch.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.25)\nproject(k CUDA)\nadd_library(k SHARED a.cu b.cu c.cu)");
    assert_has(
        &scratch.refused("cuship build-time ."),
        &["compile_commands.json"],
    );
    for generator in ["Ninja", "Unix Makefiles"] {
        scratch.ok(&format!("rm -rf build; CUDACXX=$NVCC12 cmake -B build -G '{generator}' -DCMAKE_CUDA_ARCHITECTURES='80;90' -DCMAKE_EXPORT_COMPILE_COMMANDS=ON"));
        assert_has(
            &scratch.refused("cuship build-time build"),
            &["build it first"],
        );
        let listing = "find build -type f -printf '%p %s %T@\\n' | sort";
        let before = scratch.ok(&format!("cmake --build build --parallel 2 >&2; {listing}"));
        let report = scratch.json("cuship build-time build --budget 0");
        assert_eq!(scratch.ok(listing), before);

        assert_eq!(
            list(&report["units"])
                .iter()
                .filter(|unit| unit["is_replayed"] == true)
                .count(),
            1
        );
        let names = |rows| {
            list(rows)
                .iter()
                .map(|row| text(&row["name"]))
                .collect::<Vec<_>>()
                .join("; ")
        };
        assert_has(
            &names(&report["costs"]["by_phase"]),
            &["cicc", "ptxas", "host compiler"],
        );
        assert_has(&names(&report["costs"]["by_template"]), &["wave"]);
        assert_has(
            &names(&report["changes"]),
            &[
                "drop sm_80",
                "drop sm_90",
                "newest architecture only",
                "1 duplicated kernel",
                "--threads",
            ],
        );
        let bytes = |rows| {
            list(rows)
                .iter()
                .filter_map(|row| row["bytes"].as_u64())
                .sum::<u64>()
        };
        assert_eq!(
            bytes(&report["costs"]["by_architecture"]),
            bytes(&report["costs"]["by_unit"])
        );
    }
    let partly = scratch.exits(
        0,
        "touch a.cu; rm build/CMakeFiles/k.dir/b.cu.o; cuship build-time build",
    );
    assert_has(&partly.err, &["leave out 2 of 3", "a.cu.o"]);
    assert_has(
        &scratch.refused(
            "printf '\\n#error gone' >> c.cu; touch build/CMakeFiles/k.dir/c.cu.o; cuship build-time build",
        ),
        &["replay failed", "gone"],
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn flags_from_files_and_variables_do_not_reach_the_build() {
    let scratch = Scratch::new();
    scratch.write(
        "options.rsp",
        "--keep -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90",
    );
    scratch.write("build.ninja", "rule nvcc\n  command = NVCC_APPEND_FLAGS='--threads 2' nvcc -optf options.rsp -Xcompiler -save-temps=cwd -c $in -o $out\nbuild unit.o: nvcc fill.cu\n");
    let listing = "find . -type f -printf '%p %s %T@\\n' | sort";
    let before = scratch.ok(&format!(
        "sed -i \"s|nvcc -optf|$NVCC12 -optf|\" build.ninja; ninja >&2; {listing}"
    ));
    let report = scratch.ok("cuship build-time .");
    assert_eq!(scratch.ok(listing), before);
    assert_has(&report, &["drop sm_80"]);
    assert!(!report.contains("--threads"), "{report}");
}

/// Builds `sources`, each a copy of one small kernel, into `build`.
fn build(scratch: &Scratch, sources: &[&str], options: &str) {
    for name in sources {
        scratch.write(
            &format!("{name}.cu"),
            format!("__global__ void {name}(float* p) {{ *p = 1; }}"),
        );
    }
    scratch.write(
        "CMakeLists.txt",
        format!(
            "cmake_minimum_required(VERSION 3.25)\nproject(k CUDA)\nadd_library(k SHARED {}.cu)",
            sources.join(".cu ")
        ),
    );
    scratch.ok(&format!(
        "CUDACXX=$NVCC12 cmake -B build -DCMAKE_EXPORT_COMPILE_COMMANDS=ON {options}; cmake --build build"
    ));
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn ptx_without_a_cubin_and_shared_ptx_can_be_dropped() {
    let scratch = Scratch::new();
    build(
        &scratch,
        &["one"],
        "-G Ninja -DCMAKE_CUDA_ARCHITECTURES='75-virtual;90' -DCMAKE_CUDA_FLAGS='-gencode arch=compute_80,code=sm_80 -gencode arch=compute_80,code=sm_86'",
    );
    let report = scratch.ok("cuship build-time build");
    assert_has(
        &report,
        &[
            "drop compute_75",
            "drop compute_80 and its cubins (sm_80, sm_86)",
            "drop sm_86",
        ],
    );
    // Following that advice would leave a T4 with nothing.
    assert!(!report.contains("newest architecture only"), "{report}");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn an_lto_build_names_its_device_links_and_architectures() {
    let scratch = Scratch::new();
    build(
        &scratch,
        &["one"],
        "-G Ninja -DCMAKE_CUDA_ARCHITECTURES='80;90' -DCMAKE_CUDA_SEPARABLE_COMPILATION=ON -DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON",
    );
    let report = scratch.json("cuship build-time build");
    assert!(report["device_link_seconds"].as_f64() > Some(0.0));
    let drop = list(&report["changes"])
        .iter()
        .find(|change| change["name"] == "drop compute_80");
    assert!(drop.unwrap()["bytes"].as_u64() > Some(0), "{report}");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_makefile_build_is_weighed_by_the_dates_of_its_files() {
    let scratch = Scratch::new();
    build(
        &scratch,
        &["quick", "usual", "slow"],
        "-G 'Unix Makefiles' -DCMAKE_CUDA_ARCHITECTURES=80",
    );
    for (name, seconds) in [("quick", 1), ("usual", 10), ("slow", 100)] {
        scratch.ok(&format!(
            "cd build/CMakeFiles/k.dir; touch -r {name}.cu.o -d '-{seconds} seconds' {name}.cu.o.d"
        ));
    }
    let report = scratch.json("cuship build-time build --budget 0");
    let units = list(&report["units"]);
    assert_has(text(&units[0]["object"]), &["slow"]);
    let seconds = |index: usize| units[index]["seconds"].as_f64().unwrap();
    assert_eq!((seconds(0) / seconds(2)).round(), 100.0);
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn wrong_places_are_named_and_a_signal_leaves_nothing_behind() {
    let scratch = Scratch::new();
    // In a replay, this nvcc ends cuship once it has left a temporary file.
    scratch.write("nvcc", "#!/bin/sh\ncase \"$*\" in *--time*) mktemp; kill $PPID; exec sleep 5;; esac\nexec $NVCC12 \"$@\"\n");
    scratch.write(
        "build.ninja",
        "rule nvcc\n  command = ./nvcc -c $in -o $out\nbuild unit.o: nvcc fill.cu\n",
    );
    scratch.ok("chmod +x nvcc; mkdir temporary; ninja");
    assert_has(
        &scratch.refused("cuship build-time build.ninja"),
        &["name the build's directory"],
    );
    assert_has(
        &scratch.refused("TMPDIR=$PWD/absent cuship build-time ."),
        &["TMPDIR", "absent"],
    );
    let run = scratch.run("TMPDIR=$PWD/temporary exec cuship build-time .");
    assert_eq!(run.code, None, "{}", run.err);
    assert_eq!(scratch.ok("ls -A temporary"), "");
}
