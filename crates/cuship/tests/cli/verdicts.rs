//! The ways in which environments fail that no loader would complain of, and those that only seem to.

use crate::common::environment::Environment;
use crate::common::{assert_has, list};

const DOCTOR: &str = "cuship doctor env --gpu A100 --driver 580";

#[test]
fn an_environment_that_cannot_use_a_gpu_is_no_all_clear() {
    let environment = Environment::new(
        "lib $S/torch/libtorch_cpu.so 'int f;'; distribution torch 2.0.0+cpu '' torch/libtorch_cpu.so",
    );
    assert_has(
        &environment.run(1, DOCTOR),
        &["torch 2.0.0+cpu is a CPU-only build"],
    );
    environment.run(0, &format!("cuda $S/other/libk.so; {DOCTOR}"));
    environment.run(2, "mkdir empty; cuship doctor empty --gpu A100");
}

#[test]
fn names_the_cpu_build_that_overwrote_the_gpu_one() {
    let environment = Environment::new(
        "cuda $S/engine/libcuda_backend.so; lib $S/engine/core.so 'int PyInit_core, gpu;'
        distribution engine_gpu 1.0 '' engine/{core,libcuda_backend}.so",
    );
    environment.run(0, DOCTOR);
    let report = environment.run(1, &format!("lib $S/engine/core.so 'int PyInit_core;'; distribution engine 1.0 '' engine/core.so; {DOCTOR}"));
    assert_has(
        &report,
        &[
            "a build for the CPU, overwrote core.so",
            "--no-deps engine-gpu==1.0",
        ],
    );
}

#[test]
fn a_compiler_must_know_the_gpu_and_suit_the_driver() {
    let environment = Environment::new(
        "mkdir -p $S/triton; cuda $S/pkg/libk.so
        for release in 12.4 13.0; do echo \"char text[] = \\\"Cuda compilation tools, release $release\\\"; int main() {}\" | cc -xc - -o ptxas-$release; done
        cp ptxas-12.4 $S/triton/ptxas",
    );
    environment.run(0, DOCTOR);
    let on_blackwell = "cuship doctor env --gpu 'RTX 5090' --driver 580";
    assert_has(
        &environment.run(1, on_blackwell),
        &[
            "ptxas of CUDA 12.4, which does not know",
            "TRITON_PTXAS_PATH",
        ],
    );
    environment.run(
        0,
        &format!("TRITON_PTXAS_PATH=$PWD/ptxas-13.0 {on_blackwell}"),
    );

    let environment = Environment::new(
        "lib env/lib/libnvrtc.so.12.8.93 'int nvrtcGetPTX() { return 0; }' -Wl,-soname,libnvrtc.so.12; ln -s libnvrtc.so.12.8.93 env/lib/libnvrtc.so.12
        lib env/lib/libnvrtc-builtins.so.12.8 'int b;'; module $S/pkg/m.so nvrtcGetPTX env/lib/libnvrtc.so.12 -Wl,-rpath,$PWD/env/lib",
    );
    environment.run(0, DOCTOR);
    assert_has(
        &environment.run(1, "cuship doctor env --gpu A100 --driver 550"),
        &["NVRTC of CUDA 12.8", "needs driver 570"],
    );
    environment.run(
        0,
        "echo 'nvrtc.getCUBIN(program)' > $S/pkg/compiler.py; cuship doctor env --gpu A100 --driver 550",
    );
}

#[test]
fn a_library_that_is_only_looked_up_is_not_always_needed() {
    let environment = Environment::new(
        r#"lib $S/pkg/m.so 'void *dlopen(); char *name = "cublasCreate_v2"; void *f() { return dlopen(name, 2); }'
        distribution pkg 1.0 'Requires-Dist: nvidia-cublas-cu12; extra == "cu12"' pkg/m.so"#,
    );
    assert_has(&environment.run(1, DOCTOR), &["needs libcublas.so.12"]);
    environment.run(
        0,
        &format!("echo 'Requires-Dist: cuda-toolkit[cublas]==13.*; extra == \"cu13\"' >> $S/pkg-*/METADATA; {DOCTOR}"),
    );
    environment.run(
        0,
        &format!(r#"lib $S/pkg/m.so 'void *dlopen(); char *names[] = {{"libnvrtc.so.12", "cudnnCreate"}}; void *f() {{ return dlopen(*names, 2); }}'; {DOCTOR}"#),
    );
}

#[test]
fn follows_a_cuda_library_that_is_opened_by_name() {
    let environment = Environment::new(
        r#"lib $S/pkg/libframework.so 'void *dlopen(); void *start() { return dlopen("libcudnn.so.8", 2); }'"#,
    );
    assert_has(
        &environment.run(1, DOCTOR),
        &["libcudnn.so.8", "nvidia-cudnn-cu12==8.*"],
    );
    let report = environment.run(
        1,
        &format!("lib $S/nvidia/cudnn/lib/libcudnn.so.8 'int f;'; {DOCTOR}"),
    );
    assert_has(&report, &["nvidia/cudnn/lib to LD_LIBRARY_PATH"]);
    environment.run(0, &format!("LD_LIBRARY_PATH=$S/nvidia/cudnn/lib {DOCTOR}"));
}

#[test]
fn a_library_in_a_wheel_counts_only_if_something_leads_to_it() {
    let environment = Environment::new(
        "lib $S/nvidia/cufft/lib/libcufft.so.11 'int f() { return 0; }'; module $S/pkg/m.so f $S/nvidia/cufft/lib/*
        echo 'from . import m' > $S/pkg/__init__.py",
    );
    assert_has(
        &environment.fails("", "libcufft.so.11: cannot open"),
        &["nvidia/cufft/lib to LD_LIBRARY_PATH"],
    );
    environment.loads("LD_LIBRARY_PATH=$S/nvidia/cufft/lib");
    environment.run(
        0,
        "sed -i '1i ctypes.CDLL(find(\"libcufft.so.11\"))' $S/pkg/__init__.py; cuship doctor env",
    );
    environment.run(
        0,
        "sed -i s/libcufft.so.11/list.json/ $S/pkg/__init__.py; echo '[\"libcufft.so.11\"]' > $S/pkg/list.json; cuship doctor env",
    );
}

#[test]
fn names_a_requirement_that_is_not_met() {
    let environment = Environment::new(
        r#"lib $S/nvidia/libcudnn.so.9 'int f() { return 0; }'; module $S/pkg/m.so f $S/nvidia/* -Wl,-rpath,$S/nvidia
        distribution nvidia_cudnn_cu12 9.0.0.312 '' nvidia/libcudnn.so.9
        distribution pkg 1.0 'Requires-Dist: nvidia-cudnn-cu12<10.0,>=9.1 ; extra == "with-cuda"' pkg/m.so"#,
    );
    assert_has(
        &environment.run(1, DOCTOR),
        &[
            "pkg 1.0 asks for nvidia-cudnn-cu12",
            "9.0.0.312 is installed",
        ],
    );
    environment.run(0, "cuship doctor $S/nvidia");
    environment.run(
        0,
        &format!("sed -i s/9.0.0.312/9.5.0/ $S/nvidia*/METADATA; {DOCTOR}"),
    );
}

#[test]
fn an_executable_stack_fails_from_glibc_2_41() {
    let environment = Environment::new(
        "for minor in 36 41; do echo \"GLIBC_2.$minor { global: *; };\" > map; lib $minor/libc.so.6 'int f() { return 0; }' -nostdlib -Wl,--version-script,map; done
        rm env/bin/python; module $S/pkg/m.so f -nostdlib -Wl,-z,execstack 36/libc.so.6; sed -i s/GLIBC_2.36/GLIBC_2.41/g $S/pkg/m.so",
    );
    assert_has(
        &environment.run(
            1,
            "patchelf --set-rpath $PWD/41 $S/pkg/m.so; cuship doctor env",
        ),
        &["cannot enable executable stack", "noexecstack"],
    );
    let older = "module $S/pkg/m.so f -nostdlib -Wl,-z,execstack,-rpath,$PWD/36 36/libc.so.6; cuship doctor env";
    assert_has(
        &environment.run(0, older),
        &["fail to load from glibc 2.41"],
    );
}

#[test]
fn names_the_other_string_abi() {
    let environment = Environment::new(
        r#"mkdir -p $S/pkg; H=$'#include <string>\nnamespace c10 { void fail(std::string); }'
        echo "$H void c10::fail(std::string) {}" | c++ -shared -fPIC -xc++ - -D_GLIBCXX_USE_CXX11_ABI=0 -Wl,-soname,libc10.so -o $S/pkg/libc10.so
        echo "$H extern \"C\" void PyInit_m() { c10::fail(\"\"); }" | c++ -shared -fPIC -xc++ - -xnone -Wl,--no-as-needed,-rpath,$S/pkg $S/pkg/libc10.so -o $S/pkg/m.so"#,
    );
    assert_has(
        &environment.fails("", "undefined symbol: _ZN3c104fail"),
        &["old C++ string ABI", "cxx11abiFALSE"],
    );
}

#[test]
fn what_nothing_reaches_has_no_say() {
    let environment = Environment::new(
        "touch env/pyvenv.cfg; cuda env/lib/libsim.so; P=env/nsight/host/linux/plugins
        lib gone/libcudart.so.10.2 'int f;'; cuda $P/libview.so '' gone/*; cuship prune $P/libview.so --arch sm_90a --in-place",
    );
    assert_has(
        &environment.run(0, DOCTOR),
        &["All looks fine", "1 file that nothing loads"],
    );
    environment.run(0, "cuship compat env --gpu A100");
    environment.run(
        1,
        "cuship doctor env/nsight/host/linux/plugins/libview.so --gpu A100",
    );
}

#[test]
fn add_ons_for_other_releases_are_no_alarm() {
    let environment = Environment::new(
        "cuda $S/pkg/libcore.so 'int at_new() { return 0; } int at_same() { return 0; }'; touch $S/pkg/__init__.py
        for pair in 28:old 29:new; do lib $S/pkg/libaddon_torch${pair%:*}.so \"int at_${pair#*:}(), at_same(); int g() { return at_${pair#*:}() + at_same(); }\" $S/pkg/libcore.so -Wl,-rpath,$S/pkg; done",
    );
    assert_has(
        &environment.run(0, DOCTOR),
        &["All looks fine", "libaddon_torch28.so"],
    );
}

#[test]
fn an_image_says_which_driver_it_needs_and_may_bring_one() {
    let environment = Environment::new(
        r#"cuda one/usr/lib/libk.so '' -nostdlib; tar cf one.tar -C one .
        lib two/usr/local/cuda/compat/libcuda.so.580.65.06 'int f;' -nostdlib; tar cf two.tar -C two .
        ENVIRONMENT='"NVIDIA_REQUIRE_CUDA=cuda>=13.0 brand=tesla,driver>=535,driver<536"' $ROOT/fixtures/layout.sh image one.tar two.tar
        $ROOT/fixtures/layout.sh plain one.tar"#,
    );
    assert_has(
        &environment.run(1, "cuship compat image --gpu 'RTX 4090' --driver 570"),
        &["the container does not start", "cuda>=13.0"],
    );
    environment.run(0, "cuship compat image --gpu 'RTX 4090' --driver 580");
    environment.run(1, "cuship compat plain --gpu A100 --driver 535");
    assert_has(
        &environment.run(0, "cuship compat image --gpu A100 --driver 535"),
        &["cuda-compat brings driver 580"],
    );
}

#[test]
fn follows_the_imports_of_windows_modules() {
    let environment = Environment::new(
        r#"rm -r env; W=env/Lib/site-packages; mkdir -p $W/{pkg,nvidia/bin}; echo 'from . import m' > $W/pkg/__init__.py
        echo 'int f() { return 0; }' | x86_64-w64-mingw32-gcc -shared -xc - -o cublas64_12.dll
        echo 'int f(); int PyInit_m() { return f(); }' | x86_64-w64-mingw32-gcc -shared -xc - -xnone cublas64_12.dll -o $W/pkg/m.pyd"#,
    );
    assert_has(
        &environment.run(1, "cuship doctor env"),
        &["m.pyd needs cublas64_12.dll", "nvidia-cublas-cu12"],
    );
    assert_has(
        &environment.run(
            1,
            "cp cublas64_12.dll env/Lib/*/nvidia/bin; cuship doctor env",
        ),
        &["os.add_dll_directory", "nvidia/bin"],
    );
    assert_has(
        &environment.run(0, "cp cublas64_12.dll env/Lib/*/pkg; cuship doctor env"),
        &["Examined 3 linked files"],
    );
    // As delvewheel and `pip install --target` leave it.
    environment.run(
        0,
        "mv env/Lib/site-packages target; mkdir target/pkg.libs; mv target/pkg/*.dll target/pkg.libs
        echo 'os.add_dll_directory(libs)' >> target/pkg/__init__.py; cuship doctor target",
    );
}

#[test]
fn every_failing_cell_of_a_fleet_has_its_cause() {
    let environment = Environment::new("");
    let command = "cuship compat libsample.so --gpu V100,A100 --driver 535,580";
    assert_has(
        &environment.run(1, command),
        &[
            "fails (1)",
            "fails (2)",
            "runs",
            "(1) libsample.so has no code for",
            "zstd",
        ],
    );
    let report = environment.0.json(command);
    assert_eq!(list(&report["machines"]).len(), 4);
    for machine in list(&report["machines"]) {
        assert_eq!(
            machine["answer"] == "runs",
            machine["diagnosis"].is_null(),
            "{machine}"
        );
    }
}

#[test]
fn a_bug_report_names_no_user() {
    let environment = Environment::new(
        "lib gone/libcublas.so.12 'int f() { return 0; }'; module home/ada/ada-env/m.so f gone/*",
    );
    let report = environment.run(
        1,
        "HOME=$PWD/home/ada USER=ada cuship doctor $PWD/home/ada/ada-env --format markdown",
    );
    assert_has(&report, &["libcublas.so.12", "cuship"]);
    assert!(!report.contains("ada"), "{report}");
}

#[test]
fn a_library_that_is_opened_by_name_is_judged_with_all_that_it_needs() {
    let environment = Environment::new(
        r#"lib old/libnvJitLink.so.12 'int older;'; lib $S/nvidia/libnvJitLink.so.12 'int newer() { return 0; }'
        lib $S/nvidia/libcusparse.so.12 'int newer(); int f() { return newer(); }' $S/nvidia/libnvJit* -Wl,--enable-new-dtags,-rpath,$S/nvidia
        cuda $S/pkg/m.so 'void *dlopen(); char *name = "cusparseCreate"; void *PyInit_m(char *path) { return dlopen(path, 2); }' -Wl,-rpath,$S/nvidia"#,
    );
    environment.run(0, DOCTOR);
    let report = environment.run(1, &format!("LD_LIBRARY_PATH=old {DOCTOR}"));
    assert_has(
        &report,
        &["old/libnvJitLink.so.12", "undefined symbol: newer"],
    );
}

#[test]
fn packages_without_an_interpreter_have_libm_and_load_their_own_libraries() {
    let environment = Environment::new(
        r#"rm env/bin/python; lib $S/pkg/libops.so 'double sqrt(double); double f(double x) { return sqrt(x); }'; module $S/pkg/m.so f $S/pkg/libops.so
        echo 'def load(name): ctypes.CDLL(here / name)' > $S/pkg/tools.py; printf 'load("libops.so")\nfrom . import m\n' > $S/pkg/__init__.py"#,
    );
    let report = environment.run(0, "cuship doctor env");
    assert!(!report.contains("sqrt"), "{report}");
}

#[test]
fn a_runtime_without_device_code_must_suit_the_driver() {
    let environment = Environment::new(
        r#"lib $S/pkg/m.so 'void *dlopen(); char *words[] = {"CUDA driver version is insufficient for CUDA runtime version", "cuMemDiscardBatchAsync"}; void *PyInit_m() { return dlopen("", 2); }'"#,
    );
    environment.run(0, DOCTOR);
    assert_has(
        &environment.run(1, "cuship doctor env --gpu A100 --driver 570"),
        &["runtime of CUDA 13, which needs driver 580"],
    );
}

#[test]
fn a_package_with_a_build_for_each_release_needs_one_for_the_installed() {
    let environment = Environment::new(
        "for release in 118 120 121 122; do cuda $S/pkg/libops_cuda$release.so; done; lib $S/nvidia/libcudart.so.12 'int f;'
        distribution nvidia_cuda_runtime_cu12 12.4.127 '' nvidia/libcudart.so.12",
    );
    assert_has(
        &environment.run(1, DOCTOR),
        &["pkg has no library for CUDA 12.4"],
    );
    environment.run(0, &format!("cuda $S/pkg/libops_cuda124.so; {DOCTOR}"));
}

#[test]
fn the_ptx_of_nvvm_must_suit_the_driver() {
    let environment = Environment::new(
        r#"lib env/lib/libnvvm.so.4 'char text[] = "Cuda compilation tools, release 12.8";'; mkdir -p $S/pkg
        echo 'ctypes.CDLL(path).nvvmCompileProgram' > $S/pkg/nvvm.py"#,
    );
    environment.run(0, DOCTOR);
    assert_has(
        &environment.run(1, "cuship doctor env --gpu A100 --driver 550"),
        &["pkg compiles kernels with the NVVM of CUDA 12.8"],
    );
}

#[test]
fn blames_the_package_that_was_built_without_cuda() {
    let environment = Environment::new(
        r#"lib $S/large/libmath.so 'char table[1 << 20] = {1};'; lib $S/nvidia/libcublas.so.12 'int f;'
        lib $S/trees/libtrees.so "char text[] = \"$(printf 'no GPU %.0s' {1..30})\";"; distribution trees 1.0 '' trees/libtrees.so"#,
    );
    assert_has(
        &environment.run(1, DOCTOR),
        &["trees", "is a CPU-only build"],
    );
    // A package that opens the driver, or brings ptxas, makes its own kernels.
    environment.run(
        0,
        &format!("echo 'CDLL(\"libcuda.so.1\")' > $S/large/driver.py; {DOCTOR}"),
    );
    environment.run(
        0,
        &format!("rm $S/large/driver.py; cp /bin/true $S/trees/ptxas; {DOCTOR}"),
    );

    let environment = Environment::new(
        "lib $S/core/libcore.so 'int f;'; distribution core 2.0+cpu '' core/libcore.so
        cuda $S/vision/libops.so; distribution vision 1.0 'Requires-Dist: core' vision/libops.so",
    );
    assert_has(
        &environment.run(1, DOCTOR),
        &["core 2.0+cpu is a CPU-only build, though vision 1.0"],
    );
}

/// sgl-project/sglang#8432, googlecolab/colabtools#1685
#[test]
fn the_driver_must_have_each_function_and_suit_an_old_runtime() {
    let environment = Environment::new(
        "lib driver/libcuda.so.1 'int cuGreenCtxDestroy() { return 0; }'; module $S/pkg/m.so cuGreenCtxDestroy driver/*
        echo 'from . import m' > $S/pkg/__init__.py",
    );
    let doctor = "cuship doctor env --gpu T4 --driver";
    assert_has(
        &environment.run(1, &format!("{doctor} 535")),
        &["cuGreenCtxDestroy, which came with driver 550"],
    );
    environment.run(0, &format!("{doctor} 550"));

    let old = "lib $S/pkg/libcudart.so.10.2 'int f() { return 0; }'; module $S/pkg/m.so f $S/pkg/libcudart* -Wl,-rpath,$S/pkg";
    assert_has(
        &environment.run(1, &format!("{old}; {doctor} 418")),
        &["CUDA 10.2, which needs driver 440"],
    );
    environment.run(0, &format!("{doctor} 440"));
}

/// apache/mxnet#20218
#[test]
fn the_only_library_with_kernels_is_not_optional() {
    let environment =
        Environment::new("lib gone/libblas.so 'int f;'; cuda $S/pkg/libcore.so '' gone/*");
    assert_has(&environment.run(1, DOCTOR), &["needs libblas.so"]);
    // To find the GPU is not to use it.
    let finder = "lib $S/pkg/libcudart.so.12 'int f;'; lib $S/pkg/libfinder.so '' $S/pkg/libcudart* -Wl,-rpath,$S/pkg";
    environment.run(1, &format!("{finder}; {DOCTOR}"));
    environment.run(0, &format!("cuda $S/pkg/libother.so; {DOCTOR}"));
}

#[test]
fn an_old_nvrtc_opens_its_part_without_a_version() {
    let environment = Environment::new(
        r#"lib $S/pkg/libnvrtc.so.10.2 'const char part[] = "libnvrtc-builtins.so"; int f() { return 0; }' -Wl,-rpath,$S/pkg
        module $S/pkg/m.so f $S/pkg/libnvrtc.so.* -Wl,-rpath,$S/pkg"#,
    );
    let doctor = "cuship doctor env --gpu T4 --driver 535";
    assert_has(&environment.run(1, doctor), &["libnvrtc-builtins.so"]);
    environment.run(
        0,
        &format!("lib $S/pkg/libnvrtc-builtins.so 'int g;'; {doctor}"),
    );
}

#[test]
fn a_dll_that_opens_the_driver_is_no_cpu_build_and_its_plug_ins_find_it() {
    let environment = Environment::new(
        r#"rm -r env; W=env/Lib/site-packages/pkg; mkdir -p $W/plugins; echo 'from . import m' > $W/__init__.py
        dll() { echo "$2" | x86_64-w64-mingw32-gcc -shared -xc - -xnone "${@:3}" -o $W/$1; }
        dll core.dll 'char *driver = "nvcuda.dll"; int f() { return 0; }'
        for user in m.pyd plugins/a.dll; do dll $user 'int f(); int g() { return f(); }' $W/core.dll; done"#,
    );
    assert!(!environment.run(0, DOCTOR).contains("cannot load"));
}

#[test]
fn follows_a_cuda_dll_that_is_opened_by_name() {
    let environment = Environment::new(
        r#"rm -r env; W=env/Lib/site-packages/pkg; mkdir -p $W
        echo 'int f;' | x86_64-w64-mingw32-gcc -shared -xc - -o cublas64_12.dll
        echo 'char *names[] = {"", "cublas64_11.dll"};' | x86_64-w64-mingw32-gcc -shared -xc - -o $W/engine.dll"#,
    );
    assert_has(
        &environment.run(1, "cuship doctor env"),
        &["must be on the PATH"],
    );
    assert_has(
        &environment.run(1, "cp cublas64_12.dll env/Lib/*/pkg; cuship doctor env"),
        &["engine.dll opens cublas64_11.dll, and only cublas64_12.dll"],
    );
    environment.run(
        0,
        "mv env/Lib/site-packages/pkg/cublas64_1{2,1}.dll; cuship doctor env",
    );
}

#[test]
fn what_every_kernel_needs_comes_before_what_one_feature_does() {
    let environment = Environment::new(
        r#"lib env/lib/libnvrtc.so.12.6.77 'int f;' -Wl,-soname,libnvrtc.so.12; ln -s libnvrtc.so.12.6.77 env/lib/libnvrtc.so.12
        lib env/lib/libnvrtc-builtins.so.12.6 'int b;'; lib env/lib/libcudart.so.12 'int f() { return 0; }'; lib gone/libcufft.so.11 'int f() { return 0; }'
        lib $S/pkg/rtc.so 'char *name = "libnvrtc.so.12"; int PyInit_rtc;' env/lib/libcudart.so.12 -Wl,-rpath,$PWD/env/lib
        module $S/pkg/fft.so f gone/*; echo 'from . import rtc' > $S/pkg/__init__.py"#,
    );
    let report = environment.run(1, "cuship doctor env --gpu 'RTX 5090' --driver 580");
    let (first, rest) = report.split_once("Also").unwrap();
    assert_has(first, &["NVRTC of CUDA 12.6, which does not know"]);
    assert_has(rest, &["libcufft.so.11"]);
    let unknown = environment.run(1, "cuship compat fill.o --gpu H100 --driver 450");
    assert!(!unknown.contains("in 0 of"), "{unknown}");
}
