//! From a finished library to kernels that are linked at run time.

use crate::common::{Scratch, assert_has, list};

#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_first_cut_makes_the_kernels_that_the_library_has() {
    let scratch = Scratch::new();
    scratch.write("src/scan.cuh", "namespace ns { enum Metric { L2, Dot }; template <class A, class B> struct Pair { A a; B b; };
        template <class T, Metric M, int Threads, int Items> __global__ void scan(T* in, int* out) {
            for (int i = 0; i < Items; ++i) out[i * Threads + threadIdx.x] = sizeof in[i] + M; } }");
    scratch.write("src/lib.cu", "#include \"scan.cuh\"\nusing namespace ns;\n#define BOTH(...) (void*)scan<__VA_ARGS__, 128, 2>, (void*)scan<__VA_ARGS__, 64, 8>
        void* kernels[] = {BOTH(float, L2), BOTH(float, Dot), BOTH(Pair<char, unsigned int>, L2)};");
    scratch.ok("$NVCC12 -shared -Xcompiler -fPIC -arch=sm_80 src/lib.cu -o lib.so");
    let advice = scratch.json("cuship jit advise lib.so");
    let best = &advice["templates"][0];
    assert_eq!(
        (&best["template"], &best["instantiations"]),
        (&"ns::scan".into(), &6.into())
    );
    assert_eq!(
        list(&best["axes"])
            .iter()
            .map(|axis| list(&axis["values"]).len())
            .collect::<Vec<_>>(),
        [2, 2, 2]
    );

    let init = "cuship jit init lib.so --template scan -I src";
    scratch.ok(&format!(
        "{init}; cuship jit build jit/fragments.toml --nvcc $NVCC12 -o scan.pack
        CUDA_HOME=$TOOLKITS/cuda-12.8 cuship jit prelink scan.pack --gpu A100"
    ));
    assert_has(&scratch.refused(init), &["exists"]);
    let kernels = |files: &str| {
        scratch.ok(&format!("for file in {files}; do cuobjdump -symbols $file; done | grep -o '_ZN2ns4scan.*' | sort -u"))
    };
    scratch.ok("for entry in jit-cache/*; do tail -c +49 $entry > $entry.cubin; done");
    assert_eq!(kernels("jit-cache/*.cubin"), kernels("lib.so"));
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn links_in_the_background_pass_over_what_is_excluded() {
    let scratch = Scratch::new();
    scratch.install();
    scratch.write(
        "kernel.cu",
        "__device__ int f();\n__global__ void k(int* x) { *x = f() + A; }",
    );
    scratch.write(
        "slot.cu",
        "static_assert(B != 3 || C != 2);\n__device__ int f() { return B * 10 + C; }",
    );
    scratch.write("m.toml", "[kernels.k]\nsource = 'kernel.cu'\nslots = ['f']\nmatrix.a = [1, 2]\nexclude = [{ a = 2, b = [1, 2] }]
        [fragments.f]\nsource = 'slot.cu'\nmatrix.b = [1, 2, 3]\nmatrix.c = [1, 2]\nexclude = [{ b = 3, c = 2 }]");
    let built = scratch.json("cuship jit build m.toml --nvcc $NVCC12 -o m.pack");
    assert_eq!(
        (&built["fragments"], &built["combinations"]),
        (&7.into(), &6.into())
    );

    scratch.write(
        "use.cpp",
        r#"#include <cuship/jit.hpp>
        #include <iostream>
        #include <unistd.h>
        using namespace cuship::jit;
        int main(int count, char** argv) try {
            auto* library = new Library(Library::from_file("m.pack"));
            library->link_in_background(Request("k"), 90);
            if (count > 1) return usleep(std::stoi(argv[1])), 0;
            library->wait_for_links();
            std::cout << library->link_count() << " links\n";
            library->prelink(Request("k").with("a", "2").with("b", "1").with("c", "1"), 90);
        } catch (const Error& error) { std::cout << error.what(); }"#,
    );
    scratch.ok(
        "c++ -std=c++17 -Iprefix/include use.cpp prefix/lib/libcuship_jit.a -ldl -lpthread -o use",
    );
    let run = |script: &str| scratch.ok(&format!("export CUDA_HOME=$TOOLKITS/cuda-12.8; {script}"));
    assert_has(
        &run("CUSHIP_NVJITLINK=/absent ./use"),
        &["nvJitLink 12.8 or newer was not found"],
    );
    assert_eq!(run("./use"), "6 links\nthe pack leaves out k a=2 b=1 c=1");
    assert_has(&run("./use"), &["0 links"]);
    // A program may end at any point of a link.
    run("for pause in $(seq 0 10000 200000); do CUSHIP_JIT_CACHE= ./use $pause; done");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_first_cut_keeps_old_gpus_special_instructions_and_empty_packs() {
    let scratch = Scratch::new();
    scratch.write(
        "k.cuh",
        r#"template <class T, class... Rest> __global__ void k(T* x, Rest...) {
        #ifdef __CUDA_ARCH_FEAT_SM90_ALL
        asm volatile("wgmma.fence.sync.aligned;");
        #endif
        *x = 1; }"#,
    );
    scratch.write(
        "k.cu",
        "#include \"k.cuh\"\nauto *a = &k<int>; auto *b = &k<float, int>;",
    );
    for (target, gpu) in [("60", "P100"), ("90a", "H100")] {
        scratch.ok(&format!(
            "$NVCC12 -w -c k.cu -gencode arch=compute_{target},code=sm_{target} -o k.o
            cuship jit init k.o --template k --header k.cuh -I . -o {gpu}; grep 'arch = \"{target}\"' {gpu}/fragments.toml
            cuship jit build {gpu}/fragments.toml --nvcc $NVCC12 -o k.pack; CUDA_HOME=$TOOLKITS/cuda-12.8 cuship jit prelink k.pack --gpu {gpu}"
        ));
    }
}
