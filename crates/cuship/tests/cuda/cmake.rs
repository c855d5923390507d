use crate::common::{Scratch, assert_has};

/// arrayfire/arrayfire#3234
#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_library_example_builds_with_every_cmake_and_generator() {
    let scratch = Scratch::new();
    scratch.install();
    scratch.ok("cp -r $ROOT/examples/cmake-library source");
    for cmake in ["", "$TOOLKITS/cmake/bin:"] {
        for generator in ["Ninja", "Unix Makefiles"] {
            let run = |script: &str| {
                scratch.ok(&format!(
                    "export PATH={cmake}$PWD/prefix/bin:$PATH CUDACXX=$TOOLKITS/cublas-12.8/bin/nvcc; {script}"
                ))
            };
            assert_has(
                &run(&format!(
                    "rm -rf build; cmake -S source -B build -G '{generator}' -DCMAKE_BUILD_TYPE=Release"
                )),
                &["80-real;90", "linking with lld"],
            );
            let build = || run("cmake --build build --parallel 2");
            assert_has(
                &build(),
                &[
                    "Pruning libcublas_static.a",
                    "Pruning libcublasLt_static.a",
                    "Building the fragments",
                ],
            );
            assert_has(
                &run(
                    "readelf -p .comment build/libgram.so; ctest --test-dir build --output-on-failure",
                ),
                &["LLD", "100% tests passed"],
            );
            // cuBLASLt also holds bare cubins for every GPU, which have to stay.
            let has = |target: &str| {
                run("cuobjdump -lelf build/libgram.so").contains(&format!("{target}.cubin"))
            };
            assert!(has("sm_80") && has("sm_90") && !has("sm_70") && !has("sm_100"));

            let times = "find build -type f \\( -name '*.[ao]' -o -name '*.so' -o -name '*.pack' \\) -printf '%p %T@\\n' | sort";
            let before = run(times);
            build();
            assert_eq!(run(times), before, "{cmake}{generator}");

            // Compressing cuBLAS takes minutes in a debug build, so only the first build does it.
            run("sed -i 's/ COMPRESS zstd//' source/CMakeLists.txt");
            assert_has(
                &run(
                    "cmake -B build -S source -DCMAKE_CUDA_ARCHITECTURES=70 -DGRAM_GPUS=V100 >&2; echo >> source/activation.cu; cmake --build build --parallel 2",
                ),
                &["Pruning libcublas_static.a", "Building the fragments"],
            );
            assert!(has("sm_70") && !has("sm_90"));
            run(
                "cmake --install build --prefix installed; cuship check installed --select broken-fatbin-pointer",
            );
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_jit_example_builds_with_both_toolkits() {
    let scratch = Scratch::new();
    scratch.install();
    for nvcc in ["$NVCC12", "$NVCC13"] {
        scratch.ok(&format!("rm -rf build; CUDACXX={nvcc} cmake -S $ROOT/examples/jit-distance -B build -G Ninja -DCMAKE_PREFIX_PATH=$PWD/prefix; ninja -C build"));
        assert_eq!(scratch.images("build/jit_distance"), "lto_75");
        assert!(
            !scratch
                .ok("readelf -d build/jit_distance | grep NEEDED")
                .contains("nvJitLink")
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_target_keeps_the_gpus_that_only_its_older_ptx_serves() {
    let scratch = Scratch::new();
    scratch.install();
    scratch.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.24)\nproject(k CUDA)\nfind_package(cuship REQUIRED)\nadd_library(k SHARED fill.cu smooth.cu)\ntarget_compile_options(k PRIVATE --no-compress)\ncuship_prune_target(k)");
    scratch.ok("CUDACXX=$NVCC12 cmake -B build -G Ninja -DCMAKE_PREFIX_PATH=$PWD/prefix -DCMAKE_CUDA_ARCHITECTURES='60;70;90'; ninja -C build");
    assert_eq!(
        scratch.images("build/libk.so"),
        "compute_70 compute_90 sm_60 sm_70 sm_90"
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_project_of_many_parts_builds_and_is_consumed() {
    let scratch = Scratch::new();
    scratch.install();
    for (cmake, generator) in [
        ("", "Ninja Multi-Config"),
        ("", "Unix Makefiles"),
        ("$TOOLKITS/cmake/bin:", "Ninja Multi-Config"),
    ] {
        let run = |script: &str| {
            scratch.exits(
                0,
                &format!("export PATH={cmake}$PWD/prefix/bin:$PATH CUDACXX=$NVCC12; {script}"),
            )
        };
        let configured = run(&format!(
            "rm -rf build installed user; cmake -S $ROOT/fixtures/project -B build -G '{generator}' -DCMAKE_BUILD_TYPE=Release"
        ));
        let warnings = configured
            .err
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        assert_has(
            &warnings,
            &["but the project builds fetched_kernels for 75;80;90"],
        );
        assert!(!warnings.contains("builds parts"), "{warnings}");
        let build = "cmake --build build --config Release --parallel 2";
        run(&format!(
            "{build}; ctest --test-dir build -C Release --output-on-failure; cmake --install build --config Release --prefix installed"
        ));
        assert_eq!(
            scratch.images("installed/lib/libfetched_kernels.so"),
            "sm_90"
        );
        assert!(!scratch.images("installed/lib/libparts.a").contains("sm_80"));
        let again = run(build).out;
        assert!(
            !again.contains("Pruning") && !again.contains("Linking"),
            "{again}"
        );
        run(
            "cmake -S $ROOT/fixtures/project/consumer -B user -G Ninja -DCMAKE_PREFIX_PATH=$PWD/installed; ninja -C user; user/consumer",
        );
        if generator != "Unix Makefiles" {
            let links = run("cuship link headroom build; cuship link bench build --runs 1 --linker lld,bfd --target own").out;
            assert_has(&links, &["Release/own"]);
            assert!(
                !links.contains("Debug") && !links.contains("adopts it"),
                "{links}"
            );
        }
    }
    let preset = scratch.exits(0, "cuship link preset $ROOT/fixtures/project --dry-run");
    assert_has(
        &preset.err,
        &["sets its own architectures", "fetched/CMakeLists.txt:6"],
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn targets_of_another_directory_follow_each_change_of_the_prune() {
    let scratch = Scratch::new();
    scratch.install();
    scratch.ok("mkdir sub; $NVCC12 -c fill.cu -o sub/kernels.o -Xcompiler -fPIC --no-compress -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90; touch empty.cpp");
    scratch.write("sub/CMakeLists.txt", "add_library(inner STATIC kernels.o ../empty.cpp)\nadd_library(linked SHARED kernels.o ../empty.cpp)");
    scratch.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.24)\nproject(k CXX)\nfind_package(cuship REQUIRED)\nadd_subdirectory(sub)
        if(KEPT)\ncuship_prune_target(inner GPUS ${KEPT})\ncuship_prune_target(linked GPUS ${KEPT})\nendif()
        add_library(user SHARED empty.cpp)\ntarget_link_libraries(user PRIVATE $<BUILD_INTERFACE:$<LINK_LIBRARY:WHOLE_ARCHIVE,inner>>)");
    for (gpus, images) in [("H100", "sm_90"), ("A100", "sm_80"), ("", "sm_80 sm_90")] {
        scratch.ok(&format!("cmake -B 'the build' -G Ninja -DCMAKE_PREFIX_PATH=$PWD/prefix -DKEPT={gpus}; ninja -C 'the build' user; ninja -C 'the build'"));
        for file in ["sub/libinner.a", "sub/liblinked.so", "libuser.so"] {
            assert_eq!(
                scratch.images(&format!("'the build'/{file}")),
                images,
                "{file}"
            );
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_pack_goes_only_into_the_libraries_that_link_it() {
    let scratch = Scratch::new();
    scratch.install();
    scratch.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.24)\nproject(k CXX)\nfind_package(cuship REQUIRED)
        cuship_add_jit_pack(pack MANIFEST $ENV{ROOT}/examples/jit-python/fragments.toml)
        add_library(unrelated STATIC empty.cpp)
        add_library(wrapped STATIC empty.cpp)\ntarget_link_libraries(wrapped PRIVATE $<BUILD_INTERFACE:pack>)
        add_library(plain SHARED empty.cpp)\ntarget_link_libraries(plain pack)
        install(TARGETS unrelated wrapped plain EXPORT all)\ninstall(EXPORT all DESTINATION share)");
    scratch.ok("touch empty.cpp; export PATH=$(dirname $NVCC12):$PATH; cmake -B build -G Ninja -DCMAKE_PREFIX_PATH=$PWD/prefix; ninja -C build unrelated wrapped");
    assert_eq!(scratch.ok("ar t build/libunrelated.a"), "empty.cpp.o\n");
    assert_has(&scratch.ok("ar t build/libwrapped.a"), &["pack.cpp.o"]);
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn overrides_are_reported_wherever_the_project_makes_them() {
    let scratch = Scratch::new();
    scratch.install();
    scratch.ok("mkdir sub; cp fill.cu own.cu");
    scratch.write("sub/CMakeLists.txt", "set(CMAKE_CUDA_FLAGS_RELEASE -arch=sm_75)\nset(CMAKE_SHARED_LINKER_FLAGS -fuse-ld=gold)\nadd_library(by_directory SHARED ../fill.cu)");
    scratch.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.24)\nproject(k CUDA)\nfind_package(cuship REQUIRED)
        cuship_set_architectures(80)\ncuship_use_linker()\nadd_subdirectory(sub)\nadd_library(obedient SHARED fill.cu)
        add_library(flags INTERFACE)\ntarget_compile_options(flags INTERFACE -arch sm_75)\ntarget_link_libraries(flags INTERFACE -fuse-ld=gold)
        add_library(by_library SHARED fill.cu)\ntarget_link_libraries(by_library PRIVATE flags)
        add_library(by_source SHARED own.cu)\nset_source_files_properties(own.cu PROPERTIES COMPILE_OPTIONS -arch=sm_75)");
    let configured = scratch.exits(0, "CUDACXX=$NVCC12 cmake -B build -G Ninja -DCMAKE_PREFIX_PATH=$PWD/prefix -DCMAKE_BUILD_TYPE=Release");
    let warnings = configured
        .err
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert_has(
        &warnings,
        &[
            "give by_directory",
            "give by_library",
            "give by_source",
            "linker for by_directory",
            "linker for by_library",
        ],
    );
    assert!(!warnings.contains("obedient"), "{warnings}");
}

/// What a configuration warns of, on one line.
fn warnings(scratch: &Scratch, project: &str) -> String {
    scratch.write(
        "CMakeLists.txt",
        format!("cmake_minimum_required(VERSION 3.24)\n{project}"),
    );
    let run = scratch.exits(0, "rm -rf build; export CUDACXX=$NVCC12 CUDA_NVCC_EXECUTABLE=$NVCC12; cmake -B build -G Ninja -DCMAKE_PREFIX_PATH=$PWD/prefix -DCUDA_TOOLKIT_ROOT_DIR=$TOOLKITS/cuda-12.8/targets/x86_64-linux");
    run.err.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_call_that_has_no_effect_says_so() {
    let scratch = Scratch::new();
    scratch.install();
    scratch.ok("ar rcs libsample.a smooth.o");
    let calls = "find_package(cuship REQUIRED)\ncuship_set_architectures(80 90a)\ncuship_use_linker()\ncuship_add_check()
        cuship_prune_library(pruned ${CMAKE_SOURCE_DIR}/libsample.a)";
    assert_has(
        &warnings(&scratch, &format!("project(k CXX)\n{calls}")),
        &[
            "set_architectures has no effect",
            "use_linker has no effect",
            "enable_testing()",
            "no target links pruned",
        ],
    );
    let whole = "add_library(k SHARED fill.cu)\ntarget_link_libraries(k pruned)\nenable_testing()";
    let said = warnings(&scratch, &format!("project(k CUDA)\n{calls}\n{whole}"));
    assert!(!said.contains("cuship"), "{said}");
    scratch.ok("ninja -C build CMakeFiles/k.dir/fill.cu.o");
    assert_eq!(
        scratch.images("build/CMakeFiles/k.dir/fill.cu.o"),
        "compute_80 sm_80 sm_90a"
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_library_is_pruned_once_for_all_that_its_users_are_built_for() {
    let scratch = Scratch::new();
    scratch.install();
    scratch.ok("$NVCC12 -c smooth.cu -Xcompiler -fPIC -o theirs.o $(cuship arch '7.0 7.5 8.0 9.0 10.0' --to nvcc --toolkit none); ar rcs libtheirs.a theirs.o; ln -s libtheirs.a libalias.a");
    let prunes = "find_package(cuship REQUIRED)
        cuship_prune_library(one ${CMAKE_SOURCE_DIR}/libtheirs.a)\ncuship_prune_library(other ${CMAKE_SOURCE_DIR}/libalias.a)";
    let links = "target_link_libraries(a one)\ntarget_link_libraries(b other)";
    for (language, list, targets, expected) in [
        ("CXX", "70-real", "find_package(CUDA REQUIRED)\nlist(APPEND CUDA_NVCC_FLAGS -gencode arch=compute_80,code=sm_80)
            cuda_add_library(a SHARED fill.cu)\ncuda_add_library(b SHARED fill.cu OPTIONS -gencode=arch=compute_90,code=sm_90)", "sm_80 sm_90"),
        ("CUDA", "70-real", "add_library(a SHARED fill.cu)\nset_target_properties(a PROPERTIES CUDA_ARCHITECTURES 90-real)
            add_library(b SHARED fill.cu)\ntarget_compile_options(b PRIVATE \"SHELL:-gencode arch=compute_80,code=sm_100\")", "sm_100 sm_70 sm_75 sm_90"),
        ("CUDA", "80", "add_library(a SHARED fill.cu)\nadd_library(b SHARED fill.cu)", "sm_100 sm_80 sm_90"),
    ] {
        warnings(&scratch, &format!("project(k {language})\nset(CMAKE_CUDA_ARCHITECTURES {list})\n{prunes}\n{targets}\n{links}"));
        assert_eq!(scratch.ok("ninja -C build").matches("Pruning").count(), 1);
        assert_eq!(scratch.images("build/cuship-generated/*/libtheirs.a"), expected);
    }
}
