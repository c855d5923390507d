//! `doctor` beside the real loader, on small libraries built with the C compiler.

use crate::common::{assert_has, environment::Environment};

const UNDEFINED: &str = "undefined symbol: newer";

#[test]
fn reads_the_variables_as_the_loader_does() {
    let environment = Environment::with_two_copies(
        "module $S/pkg/m.so newer env/lib/libdep.so -Wl,--enable-new-dtags,-rpath,'${ORIGIN}/../../..'",
    );
    environment.loads("LD_LIBRARY_PATH=");
    let report = environment.fails("LD_LIBRARY_PATH='/nowhere;old'", UNDEFINED);
    assert_has(
        &report,
        &["old/libdep.so shadows", "old from LD_LIBRARY_PATH"],
    );
    environment.fails("LD_LIBRARY_PATH='$ORIGIN/../../old'", UNDEFINED);
    assert_has(
        &environment.fails("LD_PRELOAD=old/libdep.so", UNDEFINED),
        &["from LD_PRELOAD"],
    );
    environment.loads("LD_PRELOAD=env/lib/libdep.so LD_LIBRARY_PATH=old");
    environment.run(0, "cp old/libdep.so .");
    environment.fails("LD_LIBRARY_PATH=/nowhere:", UNDEFINED);
}

#[test]
fn expands_lib_and_platform() {
    let environment = Environment::with_two_copies("module $S/pkg/m.so newer env/lib/libdep.so
        for d in at/{lib64,lib/$(uname -m)-linux-gnu}/{$(uname -m),haswell}; do mkdir -p $d; cp old/* $d; done");
    environment.fails("LD_LIBRARY_PATH='at/$LIB/${PLATFORM}:env/lib'", UNDEFINED);
}

#[test]
fn the_interpreters_rpath_beats_the_library_path() {
    let environment = Environment::with_two_copies("module $S/pkg/m.so newer env/lib/libdep.so");
    environment.fails("LD_LIBRARY_PATH=old", UNDEFINED);
    environment.run(
        0,
        "interpreter -Wl,--disable-new-dtags,-rpath,'$ORIGIN/../lib'",
    );
    environment.loads("LD_LIBRARY_PATH=old");
    environment.run(
        0,
        "interpreter -Wl,--enable-new-dtags,-rpath,'$ORIGIN/../lib'",
    );
    environment.fails("LD_LIBRARY_PATH=old", UNDEFINED);
}

#[test]
fn a_name_with_a_slash_is_not_searched_for() {
    let environment = Environment::with_two_copies(
        "lib env/lib/libdep.so 'int newer() { return 0; }' -Wl,-soname,'$ORIGIN/../../../libdep.so'; module $S/pkg/m.so newer env/lib/libdep.so",
    );
    environment.loads("LD_LIBRARY_PATH=old");
    environment.run(0, "cp old/libdep.so env/lib");
    environment.fails("", UNDEFINED);
}

#[test]
fn names_a_missing_symbol_version() {
    let environment = Environment::new(
        "for n in 1 2; do echo \"DEP_$n { global: *; };\" > map; lib $n/libdep.so 'int f() { return 0; }' -Wl,--version-script,map; done
        module $S/pkg/m.so f 2/libdep.so",
    );
    environment.loads("LD_LIBRARY_PATH=2");
    environment.fails("LD_LIBRARY_PATH=1", "version `DEP_2' not found");
}

#[test]
fn names_both_owners_of_an_overwritten_library() {
    let environment = Environment::new(
        r#"N=$S/nccl/libnccl.so.2
        record() { mkdir $S/$1.dist-info; echo "nccl/libnccl.so.2,sha256=$(printf "$(sha256sum $N | cut -c-64 | sed 's/../\\x&/g')" | base64 | tr +/ -_ | tr -d =),$(stat -c%s $N)" > $S/$1.dist-info/RECORD; }
        lib $N 'int ncclMemFree() { return 0; }'; record nvidia_nccl_cu12-2.21.5; cp $N new.so
        module $S/pkg/m.so ncclMemFree $N -Wl,-rpath,$S/nccl
        lib $N 'int ncclMemLess() { return 0; }'; record nvidia_nccl_cu11-2.14.3"#,
    );
    assert_has(
        &environment.fails("", "undefined symbol: ncclMemFree"),
        &[
            "nvidia-nccl-cu11 2.14.3 overwrote the copy of nvidia-nccl-cu12 2.21.5",
            "pip install --force-reinstall --no-deps nvidia-nccl-cu12==2.21.5",
        ],
    );
    environment.run(0, "cp new.so $S/nccl/libnccl.so.2");
    assert_has(
        &environment.loads(""),
        &["nvidia-nccl-cu12 2.21.5 overwrote"],
    );
    // Uninstalling one owner takes the file from the other.
    environment.run(0, "rm -r $S/nccl $S/*cu11*");
    assert_has(
        &environment.fails("", "libnccl.so.2: cannot open"),
        &[
            "has been deleted",
            "--force-reinstall --no-deps nvidia-nccl-cu12",
        ],
    );
}

#[test]
fn names_a_mismatch_of_cuda_versions_once() {
    let environment = Environment::new(
        "for name in libcublas.so.11 libcufft.so.10; do lib gone/$name 'int f() { return 0; }'; done
        module $S/pkg/m.so f gone/*; module $S/pkg/other.so f gone/*; lib $S/nvidia/libcublas.so.12 'int f;'",
    );
    let error = "libcublas.so.11: cannot open shared object file";
    assert_has(
        &environment.fails("", error),
        &[
            "built for CUDA 11",
            "is of CUDA 12",
            "pip install nvidia-cublas-cu11 nvidia-cufft-cu11",
        ],
    );
    environment.run(
        0,
        "mkdir env/conda-meta; echo {} > env/conda-meta/python.json",
    );
    assert_has(&environment.fails("", error), &["cudatoolkit=11"]);
}

#[test]
fn names_the_parts_that_a_renamed_library_opens() {
    let environment = Environment::new(
        r#"lib $S/pkg.libs/libcudnn-0123abcd.so.9.1.0 'const char *parts[] = {"libcudnn_ops.so", "libcudnn_cnn.so"}; int f() { return 0; }'
        module $S/pkg/m.so f $S/pkg.libs/* -Wl,-rpath,$S/pkg.libs
        for part in ops cnn; do for v in 9.1.0 9.5.0; do lib $v/libcudnn_$part.so.$v 'int g;'; ln -s libcudnn_$part.so.$v $v/libcudnn_$part.so.9; done; done"#,
    );
    assert_has(
        &environment.run(1, "cuship doctor env"),
        &["libcudnn_cnn.so.9, libcudnn_ops.so.9"],
    );
    assert_has(
        &environment.run(1, "LD_LIBRARY_PATH=9.5.0 cuship doctor env"),
        &["another release"],
    );
    environment.loads("LD_LIBRARY_PATH=9.1.0");
}

#[test]
fn what_is_absent_by_design_is_no_problem() {
    let environment = Environment::new(
        "for name in libmpi.so.40 libcudnn.so.8 libcudart.so.11.0; do lib gone/$name 'int f() { return 0; }'; done
        lib gone/libcuda.so.1 'int cuInit() { return 0; }'; module $S/pkg/launch.so cuInit gone/libcuda.so.1
        lib $S/base/libbase.so 'int base() { return 0; }'; module $S/pkg/m.so base $S/base/libbase.so
        printf 'CDLL(\"libbase.so\")\\nfrom . import m\\n' > $S/pkg/__init__.py
        lib $S/pkg/plugin.so 'int host(); int g() { return host(); }'
        module $S/pkg/bridge.so host
        lib $S/pkg/weak.so '__attribute__((weak)) int absent(); int PyInit_weak() { return absent(); }'
        cuda $S/pkg/libkernels.so; module $S/pkg/cluster.so f gone/libmpi.so.40; module $S/pkg/cudnn.so f gone/libcudnn.so.8
        lib $S/pkg/libops_cuda118.so 'int g;' gone/libcudart.so.11.0; lib $S/pkg/libops_cuda128.so 'int g;'",
    );
    environment.run(0, "env/bin/python $S/base/libbase.so $S/pkg/{m,weak}.so");
    assert_has(
        &environment.run(0, "cuship doctor env"),
        &["cluster.so (no libmpi.so.40)", "plugin.so (host)"],
    );
    // A module that its package imports is not optional.
    environment.run(
        1,
        "echo 'import pkg.cluster' >> $S/pkg/__init__.py; cuship doctor env",
    );
}

#[test]
fn a_lazily_bound_function_does_not_stop_a_program() {
    let environment = Environment::with_two_copies(
        "echo 'int newer(); int main(int n, char **v) { return n > 1 && newer(); }' > main.c
        for mode in lazy now; do cc main.c env/lib/libdep.so -Wl,-z,$mode,-rpath,$PWD/old -o $mode; done",
    );
    assert_has(
        &environment.run(0, "./lazy; cuship doctor lazy"),
        &["only if they are called"],
    );
    environment.run(127, "./now");
    assert_has(&environment.run(1, "cuship doctor now"), &[UNDEFINED]);
}

#[test]
fn a_damaged_copy_ends_the_search() {
    let environment = Environment::with_two_copies(
        "module $S/pkg/m.so newer env/lib/libdep.so; echo text > old/libdep.so",
    );
    environment.fails("LD_LIBRARY_PATH=old:env/lib", "file too short");
}
