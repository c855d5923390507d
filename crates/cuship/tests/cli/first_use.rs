//! What doctor says of the libraries and data that a program looks for only when it runs.

use crate::common::assert_has;
use crate::common::environment::Environment;

const DOCTOR: &str = "cuship doctor env --gpu A100 --driver 580";

/// talmolab/sleap#1644
#[test]
fn a_name_that_is_put_together_is_that_of_the_toolkit_of_the_device_code() {
    let environment = Environment::new(
        r#"cuda $S/pkg/libkernels.so; lib system/libcublas.so.11 'int f;'
        lib $S/pkg/libframework.so 'void *dlopen(), *dlsym(); void *start(char *name) { return dlsym(dlopen(name, 2), "cublasCreate_v2"); }'"#,
    );
    let doctor = format!("LD_LIBRARY_PATH=$PWD/system {DOCTOR}");
    assert_has(
        &environment.run(1, &doctor),
        &[
            "needs libcublas.so.12",
            "the libcublas.so.11 here is of CUDA 11",
        ],
    );
    environment.run(0, &format!("lib system/libcublas.so.12 'int f;'; {doctor}"));
}

/// deepinsight/insightface#1824
#[test]
fn a_library_is_needed_for_its_symbols_even_if_its_name_was_struck_out() {
    let environment = Environment::new(
        "echo 'libcublas.so.12 { global: *; };' > versions
        lib system/libcublas.so.12 'int cublasCreate_v2() { return 0; }' -Wl,--version-script=versions
        lib $S/pkg/libprovider.so 'int cublasCreate_v2(); int f() { return cublasCreate_v2(); }' system/*
        patchelf --remove-needed libcublas.so.12 $S/pkg/libprovider.so; cuda $S/pkg/libkernels.so",
    );
    assert_has(&environment.run(1, DOCTOR), &["needs libcublas.so.12"]);
    environment.run(0, &format!("LD_LIBRARY_PATH=$PWD/system {DOCTOR}"));
}

/// tensorflow/tensorflow#58681
#[test]
fn a_compiler_without_its_math_functions_is_no_all_clear() {
    let environment = Environment::new(
        r#"cuda $S/pkg/libcompiler.so 'void *dlopen(); void *start() { return dlopen("libdevice.10.bc", 2); }'
        mkdir -p toolkit/nvvm/libdevice; touch toolkit/nvvm/libdevice/libdevice.10.bc"#,
    );
    // A machine with a toolkit has them.
    let is_installed = std::path::Path::new("/usr/local/cuda/nvvm/libdevice").exists();
    let says_so = |script: &str| environment.run(0, script).contains("libdevice not found");
    assert_eq!(
        says_so(&format!("env -u CUDA_HOME -u CUDA_PATH {DOCTOR}")),
        !is_installed
    );
    assert!(!says_so(&format!(
        "XLA_FLAGS=--xla_gpu_cuda_data_dir=$PWD/toolkit {DOCTOR}"
    )));
    assert!(!says_so(&format!("cp -r toolkit $S/nvidia; {DOCTOR}")));
}

/// meta-pytorch/torchcodec#1437
#[test]
fn a_build_for_the_cpu_is_named_by_the_version_in_its_code() {
    let environment = Environment::new(
        "cuda $S/framework/libcore.so; lib $S/codec/libcodec.so 'int f;'; distribution codec 0.12.0 '' codec/libcodec.so",
    );
    let doctor = |version: &str| {
        environment.run(
            0,
            &format!("echo \"__version__ = '{version}'\" > $S/codec/version.py; {DOCTOR}"),
        )
    };
    assert_has(
        &doctor("0.12.0+cpu"),
        &["codec 0.12.0+cpu is a CPU-only build"],
    );
    assert_has(&doctor("0.12.0"), &["All looks fine"]);
}

/// m-bain/whisperX#954
#[test]
fn advice_does_not_take_away_what_another_package_needs() {
    let environment = Environment::new(
        r#"lib $S/pkg/libspeech.so 'void *dlopen(); void *start() { return dlopen("libcudnn.so.8", 2); }'
        lib $S/nvidia/cudnn/lib/libcudnn.so.9 'int f;'; distribution nvidia_cudnn_cu12 9.1 '' nvidia/cudnn/lib/libcudnn.so.9
        cuda $S/framework/libcore.so; distribution framework 1 'Requires-Dist: nvidia-cudnn-cu12==9.1' framework/libcore.so
        distribution plugin 1 'Requires-Dist: nvidia-cudnn-cu12>=9.8'"#,
    );
    assert_has(
        &environment.run(1, DOCTOR),
        &[
            "--target DIR 'nvidia-cudnn-cu12==8.*'",
            "releases of plugin and framework that agree on nvidia-cudnn-cu12",
        ],
    );
}

/// jax-ml/jax#25718
#[test]
fn an_older_assembler_on_the_path_is_named() {
    let environment = Environment::new(
        r#"cuda $S/pkg/libcompiler.so 'void *dlopen(); void *start() { return dlopen("libdevice.10.bc", 2); }'; touch $S/pkg/libdevice.10.bc
        for release in 12.1 12.6; do mkdir $release; echo "char text[] = \"Cuda compilation tools, release $release\"; int main() {}" | cc -xc - -o $release/ptxas; done
        mkdir $S/nvidia; cp 12.6/ptxas $S/nvidia"#,
    );
    let with = |release: &str| environment.run(0, &format!("PATH=$PWD/{release}:$PATH {DOCTOR}"));
    assert_has(&with("12.1"), &["12.1/ptxas of CUDA 12.1 is on PATH"]);
    assert_has(&with("12.6"), &["All looks fine"]);
}

#[test]
fn an_outside_copy_shadows_nothing_that_a_module_has_loaded() {
    let environment = Environment::new(
        r#"lib old/libcudart.so.12 'int cudaFree;'; lib $S/nvidia/lib/libcudart.so.12 'int cudaFree; int cudaLater() { return 0; }'
        cuda $S/pkg/libplugin.so '' $S/nvidia/lib/libcudart.so.12"#,
    );
    let doctor = format!("LD_LIBRARY_PATH=$PWD/old {DOCTOR}");
    assert_has(&environment.run(1, &doctor), &["shadows"]);
    let module =
        "module $S/pkg/m.so cudaLater $S/nvidia/lib/* -Wl,--disable-new-dtags,-rpath,$S/nvidia/lib";
    environment.run(0, &format!("{module}; {doctor}"));
}
