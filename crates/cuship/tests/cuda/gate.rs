//! `check` and `diff` on the builds and packages of other people's projects.

use crate::common::{Scratch, assert_has, list};

/// clang wants the layout of NVIDIA's own installer.
const CLANG: &str = "mkdir -p cuda; ln -sfn $TOOLKITS/cuda-12.8/{bin,nvvm,targets/x86_64-linux/{include,lib}} cuda
    C=\"$TOOLKITS/clang/bin/clang++ --cuda-path=cuda -isystem $TOOLKITS/clang/targets/x86_64-linux/include --cuda-gpu-arch=sm_80 -fPIC -w\"";

/// `a.cu` and `b.cu` launch one header's kernel through one header's launcher.
fn with_sources() -> Scratch {
    let scratch = Scratch::new();
    scratch.write(
        "k.cuh",
        "#ifndef LINKAGE\n#define LINKAGE\n#endif\nnamespace ns2 {\ntemplate <class T> __global__ void k(T* p) { *p = VALUE; }
        template <class T> LINKAGE __attribute__((noinline)) void launch(T* p) { k<<<1, 1>>>(p); }\n}\n",
    );
    for unit in ["a", "b"] {
        scratch.write(
            &format!("{unit}.cu"),
            format!("#include \"k.cuh\"\nvoid {unit}(int* p) {{ ns2::launch(p); }}\n"),
        );
    }
    scratch
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_rules_work_on_the_output_of_clang() {
    let scratch = with_sources();
    let build = |value: u32| {
        scratch.ok(&format!("{CLANG}; $C -c a.cu -DVALUE=1; $C -c b.cu -DVALUE={value}; c++ -shared a.o b.o -o libk.so"))
    };
    let found = |arguments: &str| scratch.findings(arguments).join("\n");
    build(2);
    for files in ["a.o b.o", "libk.so"] {
        assert_has(
            &found(&format!("{files} --select kernel-odr-mismatch")),
            &["error: ns2::k<int>(int*) compiles to different"],
        );
        assert_eq!(found(&format!("{files} --select duplicate-kernel")), "");
    }
    build(1);
    assert_eq!(found("a.o b.o --select kernel-odr-mismatch"), "");
    assert_has(
        &found("libk.so --select duplicate-kernel,exported-kernel"),
        &["is also compiled in", "is exported"],
    );

    scratch.write(
        "owner.cu",
        "__global__ HIDDEN void k(int* p) { *p = 1; } void api() {}",
    );
    scratch.write(
        "caller.cu",
        "__global__ void k(int*); void go() { k<<<1, 1>>>(0); }",
    );
    scratch.ok(&format!("{CLANG}; $C -c owner.cu caller.cu '-DHIDDEN=__attribute__((visibility(\"hidden\")))'; c++ -shared owner.o -o libk.so"));
    assert_has(
        &found("owner.o caller.o --select cross-tu-launch"),
        &["warning: k(int*) is launched here"],
    );
    assert_eq!(found("libk.so --select exported-kernel"), "");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_weak_launcher_hides_a_mismatch_under_cuda_13() {
    let scratch = with_sources();
    let select = "--select kernel-odr-mismatch,duplicate-kernel";
    for level in ["-O0", "-O3"] {
        let build = |flags: &str| {
            scratch.ok(&format!("N='{level} -Xcompiler -fPIC -c {flags}'; $NVCC13 $N a.cu -DVALUE=1; $NVCC13 $N b.cu -DVALUE=2; c++ -shared a.o b.o -o libk.so"));
            scratch.findings(&format!("a.o b.o {select}"))
        };
        let found = build("");
        assert_eq!(found.len(), 1, "{level}: {found:?}");
        assert_has(&found[0], &["error:", "keeps only one ns2::launch"]);
        assert_has(
            &scratch.ok(&format!("cuship check libk.so {select}")),
            &["not judged", "share a launcher"],
        );
        assert_has(
            &scratch.ok("cuship size libk.so --duplicates"),
            &["No kernel"],
        );
        assert_eq!(build("-DLINKAGE=static"), [""; 0]);
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn objects_that_link_together_are_found_in_every_build_folder() {
    let scratch = with_sources();
    scratch.ok(
        "for unit in 1a 2b; do $NVCC12 -Xcompiler -fPIC -c ${unit#?}.cu -DVALUE=${unit%?}; done",
    );
    let lay_out = |first: &str, second: &str| {
        scratch.ok(&format!(
            "rm -rf tree; install -D a.o tree/{first}/a.o; install -D b.o tree/{second}/b.o"
        ));
    };
    let check = "cuship check tree --select kernel-odr-mismatch";
    for folder in [
        "build/temp.linux-x86_64-cpython-312",
        "libk.so.p",
        "bazel-out/k8-opt/bin/_objs/k",
        "target/release/build/k-12ab/out",
    ] {
        lay_out(&format!("{folder}/one"), &format!("{folder}/two"));
        scratch.exits(1, check);
    }
    lay_out("one", "two");
    assert_has(
        &scratch.ok(check),
        &["2 groups of objects were not compared", "--linked-together"],
    );
    scratch.exits(1, &format!("{check} --linked-together 'one,two'"));
    // A stripped library still shows which objects went into it.
    scratch.ok("c++ -shared -s -Wl,--exclude-libs,ALL a.o b.o -o tree/libk.so");
    assert_has(&scratch.exits(1, check).out, &["one/a.o"]);

    // Two extensions of one setuptools project are two programs.
    lay_out("temp.linux/one", "temp.linux/two");
    assert!(
        !scratch
            .ok(&format!(
                "c++ -shared a.o -o tree/a.so; c++ -shared b.o -o tree/b.so; {check}"
            ))
            .contains("not compared")
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn alternatives_do_not_clash_and_have_floors_of_their_own() {
    let scratch = with_sources();
    scratch.ok("mkdir p; N='-Xcompiler -fPIC -shared -cudart shared -arch=sm_80 -DVALUE=1 -static-global-template-stub=false -device-entity-has-hidden-visibility=false a.cu'
        $NVCC12 $N --no-compress -o p/libk_cu12.so; $NVCC13 $N -o p/libk_cu13.so");
    let check = "p --gpu A100 --min-driver 535 --min-cuda 12.2 --select exported-kernel,driver-too-old,symbol-too-new";
    let errors = || {
        scratch
            .findings(check)
            .iter()
            .filter(|finding| finding.starts_with("error"))
            .count()
    };
    assert_eq!(errors(), 0);
    scratch.ok("mv p/libk_cu12.so p/libold.so; mv p/libk_cu13.so p/libnew.so");
    assert_eq!(errors(), 3);
    scratch.write(
        "cuship.toml",
        "[check]\nalternatives = [['libold.so', 'libnew.so']]",
    );
    assert_eq!(errors(), 0);
    scratch.write("cuship.toml", "[check]\nmin-driver-by-path = { 'libnew.so' = 580 }\nmin-cuda-by-path = { 'libnew.so' = '13.0' }");
    assert_eq!(errors(), 1);
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn one_cause_is_one_finding_at_its_line() {
    let scratch = with_sources();
    scratch.ok("mkdir p; for name in x y z; do $NVCC12 -Xcompiler -fPIC -shared -cudart none -lineinfo -DVALUE=1 a.cu b.cu -o p/$name.so; done");
    let output = |arguments: &str| {
        scratch
            .exits(1, &format!("cuship check p --select {arguments}"))
            .out
    };
    assert_has(
        &output("device-debug-info"),
        &["3 times in 3 files", "0 errors and 1 warning"],
    );
    assert_eq!(scratch.findings("p --select device-debug-info").len(), 3);
    let annotations = output("device-debug-info,duplicate-kernel --format github");
    assert_eq!(annotations.lines().count(), 2, "{annotations}");
    assert_has(
        &annotations,
        &[
            "file=a.cu,title",
            "file=k.cuh,line=5,",
            "and 2 more like it",
        ],
    );
    assert_has(
        &output("duplicate-kernel --format sarif"),
        &["\"startLine\": 5"],
    );

    // Without line information, the build names the source, and that its header.
    scratch.ok("mkdir build; for unit in a b; do $NVCC12 -c -DVALUE=1 $unit.cu -o build/$unit.o; done
        echo '[{\"directory\": \"'$PWD'\", \"file\": \"a.cu\", \"output\": \"build/a.o\", \"command\": \"nvcc -c a.cu -o build/a.o\"}]' > build/compile_commands.json");
    assert_has(
        &scratch
            .exits(
                1,
                "cuship check build --select duplicate-kernel --format github",
            )
            .out,
        &["file=k.cuh,line=5,"],
    );
}

/// vllm-project/vllm#37725
#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_promised_suffix_must_be_there() {
    let scratch = with_sources();
    scratch.ok("for arch in 120 120a; do $NVCC13 -c -DVALUE=1 -gencode arch=compute_$arch,code=sm_$arch a.cu -o $arch.o; done");
    assert_has(
        &scratch.findings("120.o --select missing-gpu --gpu 12.0a")[0],
        &["error: sm_120a is promised"],
    );
    scratch.ok("cuship check 120a.o --select missing-gpu --gpu 12.0a,12.0f; cuship check 120.o --select missing-gpu --gpu 12.0");
    assert_has(
        &scratch
            .exits(1, "cuship diff 120a.o 120.o --fail-on lost-gpu")
            .out,
        &["became plain"],
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn diff_heeds_promises_and_gates_on_growth_and_resources() {
    let scratch = Scratch::new();
    scratch.write("k.cu", "__global__ void k(int* p) { __shared__ int s[N]; volatile int t[N]; s[*p] = t[p[1]] = p[2]; __syncthreads(); *p = s[p[3]] + t[p[4]]; }");
    scratch.ok("$NVCC12 -c -DN=8 -gencode arch=compute_70,code=[sm_70,sm_90] k.cu -o old.o; $NVCC12 -c -DN=64 -gencode arch=compute_70,code=sm_90 k.cu -o new.o");
    let diff = |code: i32, flags: &str| {
        scratch
            .exits(code, &format!("cuship diff old.o new.o {flags}"))
            .out
    };
    diff(1, "--fail-on lost-gpu");
    assert_has(
        &diff(0, "--fail-on lost-gpu --gpu H100"),
        &["breaks no promise", "sm_70"],
    );
    diff(1, "--fail-on lost-gpu --gpu V100,H100");
    diff(0, "--fail-on lost-gpu --gpu V100,H100 --accept-drop V100");
    assert_has(
        &diff(1, "--fail-on stack"),
        &["32 to 256 bytes of stack in k(int*)"],
    );
    diff(1, "--fail-on shared-memory");
    diff(0, "--max-growth 0");
    assert_has(
        &scratch
            .exits(1, "cuship diff new.o old.o --max-growth 1%")
            .out,
        &["grew by"],
    );
    scratch.ok("cuship diff new.o old.o --max-growth 1MB --fail-on stack,shared-memory");
}

/// NVIDIA/cudf#18251
#[test]
fn a_conda_prefix_before_other_data_is_reported() {
    let scratch = Scratch::new();
    let prefix = &format!("/build/_h_env{}", "_placehold".repeat(30))[..255];
    scratch.write(
        "p/info/index.json",
        r#"{"name": "p", "version": "1", "build": "0"}"#,
    );
    let findings = |length: usize, listed: &str| {
        scratch.write("p/info/has_prefix", format!("{prefix} binary {listed}\n"));
        scratch.write("p.c", format!("const struct {{ char path[{length}], table[3]; }} s = {{\"{prefix}/a.h\", {{1, 2, 0}}}};"));
        scratch.ok("cc -shared p.c -o p/libp.so; tar -C p -cjf p-1-0.tar.bz2 info libp.so");
        scratch.findings("p-1-0.tar.bz2 --select conda-prefix")
    };
    assert_has(
        &findings(259, "libp.so")[0],
        &["warning: installing it rewrites"],
    );
    assert_eq!(findings(260, "libp.so"), [""; 0]);
    assert_eq!(findings(259, "other"), [""; 0]);
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn compress_all_must_reach_the_device_link() {
    let scratch = with_sources();
    let build = |link_flags: &str| {
        scratch.ok(&format!("N='-arch=sm_80 -Xcompiler -fPIC'; $NVCC12 $N -dc -Xfatbin -compress-all -DVALUE=1 a.cu; $NVCC12 $N -shared {link_flags} a.o -o libk.so"));
        scratch.json("cuship check libk.so --select uncompressed-device-code")
    };
    assert_has(
        &build("")["findings"][0]["fix"].to_string(),
        &["device link"],
    );
    assert!(list(&build("-Xfatbin -compress-all")["findings"]).is_empty());
    scratch.ok("python3 -c 'import ctypes; ctypes.CDLL(\"./libk.so\")._Z1aPi'");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_mismatch_between_static_libraries_is_found() {
    let scratch = with_sources();
    scratch.write("build.ninja", "rule run\n  command = $line\nbuild liba.a: run a.o\n  line = ar csrDT liba.a a.o\nbuild libb.a: run b.o\n  line = ar qc libb.a b.o
build libk.so: run liba.a libb.a\n  line = c++ -shared -Wl,-u,_Z1aPi,-u,$$ALSO liba.a libb.a -o libk.so\n");
    scratch.ok("rm *.o *.so; for unit in 1a 2b; do $NVCC12 -Xcompiler -fPIC -c ${unit#?}.cu -DVALUE=${unit%?}; done; ALSO=_Z1bPi ninja");
    let check = |code: i32, paths: &str| {
        scratch.exits(
            code,
            &format!("cuship check {paths} --select kernel-odr-mismatch"),
        )
    };
    check(1, ".");
    check(1, "liba.a libb.a");
    // The link takes only one of them.
    scratch.ok("rm libk.so; ALSO=nothing ninja");
    check(0, ".");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn diff_does_not_charge_a_new_alternative_to_all() {
    let scratch = with_sources();
    scratch.ok("mkdir old new; $NVCC12 -shared -Xcompiler -fPIC -arch=sm_70 -DVALUE=1 a.cu -o old/libk_cu12.so; cp old/* new; cp old/libk_cu12.so old/libk_cu11.so
        $NVCC13 -shared -Xcompiler -fPIC -arch=sm_80 -DVALUE=1 a.cu -o new/libk_cu13.so");
    let diff = "cuship diff old new --gpu V100 --fail-on lost-gpu,raised-driver";
    scratch.ok(diff);
    scratch.exits(1, &format!("rm new/libk_cu12.so; {diff}"));
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_cub_kernel_is_matched_across_lists_of_architectures() {
    let scratch = Scratch::new();
    scratch.write("k.cu", "#include <cub/util_type.cuh>
        template <class T> __global__ void k(T, int *data) { volatile int stack[STACK]; stack[*data] = 1; *data = stack[data[1]]; }
        template __global__ void k(cub::NullType, int *);");
    scratch.ok("mkdir old new; $NVCC12 -fatbin -arch=sm_80 -DSTACK=4 k.cu -o old/k.fatbin
        $NVCC12 -fatbin -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 -DSTACK=256 k.cu -o new/k.fatbin");
    assert_has(
        &scratch
            .exits(1, "cuship diff old/k.fatbin new/k.fatbin --fail-on stack")
            .out,
        &["16 to 1024 bytes of stack"],
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_gpu_that_does_not_exist_yet_raises_no_driver() {
    let scratch = Scratch::new();
    scratch.ok("mkdir old new; flags='-fatbin --no-compress -gencode arch=compute_120,code=[sm_120,compute_120]'
        $NVCC12 $flags fill.cu -o old/k.fatbin; $NVCC12 $flags fill.cu -o new/k.fatbin
        perl -0777 -pi -e 's/\\x07\\0\\x08\\0(?=x\\0\\0\\0)/\\0\\0\\x09\\0/' new/k.fatbin; ! cmp -s old/k.fatbin new/k.fatbin");
    scratch.ok("cuship diff old/k.fatbin new/k.fatbin --fail-on raised-driver");
}
