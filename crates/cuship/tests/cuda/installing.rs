//! The wheel, the conda recipe and the GitHub Action.

use crate::common::{Scratch, assert_has};

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_scikit_build_project_gets_a_pruned_wheel_from_ours() {
    let scratch = Scratch::new();
    // Without optimisation, which would take ten minutes.
    scratch.ok("here=$PWD; cd $ROOT; export XDG_CACHE_HOME=$ROOT/target/wheel/cache CARGO_PROFILE_DEV_DEBUG=false
        maturin build --config 'profile.dev.package.\"*\".opt-level=0' --zig --compatibility manylinux_2_28 --offline --strip --target-dir target/wheel --out $here/ours");
    scratch.ok("python -m venv env; env/bin/pip install -q --no-index ours/*manylinux_2_28*.whl");
    assert_has(
        &scratch.ok("env/bin/python -m cuship --version"),
        &["cuship "],
    );
    let runtime =
        scratch.ok("readelf -dV $(env/bin/python -c 'import cuship; print(cuship.jit_library())')");
    assert_has(&runtime, &["soname: [libcuship_jit.so]"]);
    assert!(
        (29..50).all(|minor| !runtime.contains(&format!("GLIBC_2.{minor}"))),
        "{runtime}"
    );
    scratch.ok("$ROOT/fixtures/workload/build.sh; env/bin/cuship record -- env/workload; grep -q called usage.json");
    let auditor = scratch.ok("objdump -d $(ls -t $ROOT/target/wheel/*/debug/build/cuship-record-*/out/auditor.so | head -1)");
    assert!(auditor.contains("syscall") && !auditor.contains("%xmm"));

    scratch.ok("cp -r $ROOT/examples/jit-setuptools 'with a pack'; export CUDA_HOME=$TOOLKITS/cuda-12.8
        env/bin/pip install -q --no-index --find-links ours --find-links $TOOLKITS/backends './with a pack'
        env/bin/python -c 'import powers; powers.warm_up(90)'");
    assert_eq!(scratch.json("cuship jit cache")["entries"], 2);
    assert_eq!(
        scratch.ok("nm -Dj --defined-only env/lib/*/site-packages/powers*.so"),
        "PyInit_powers\n"
    );
    assert_eq!(
        scratch
            .ok("nm -gj --defined-only env/lib/libcuship_jit.a | grep -vc '^cuship_jit_' || true"),
        "0\n"
    );

    // The PATH has no cuship, so it can come only from the build's requirements.
    scratch.ok("cp -r $ROOT/examples/python-package source
        PATH=/usr/bin:/bin CUDACXX=$NVCC12 env/bin/pip wheel -q --no-index --find-links ours --find-links $TOOLKITS/backends -w built ./source");
    assert_eq!(
        scratch.images("built/twice-*.whl"),
        "compute_90 sm_80 sm_90"
    );
    scratch.ok("cd source; cuship check ../built/*.whl; export PATH=$TOOLKITS/patchelf/bin:$PATH
        python -c 'import tomllib; print(*tomllib.load(open(\"pyproject.toml\", \"rb\"))[\"tool\"][\"cibuildwheel\"][\"linux\"][\"repair-wheel-command\"], sep=\"\\n\")' |
            sed \"s|{dest_dir}|repaired|g; s|{wheel}|$(echo ../built/*.whl)|\" | bash -e; ls repaired/*manylinux*.whl");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_action_and_the_recipe_pass_their_linters() {
    let scratch = Scratch::new();
    scratch.ok("git init -q; install -D $ROOT/action.yml -t tools/cuship; install -D $ROOT/examples/workflow.yml -t .github/workflows; $TOOLKITS/linters/bin/actionlint");
    let wrong = scratch.exits(
        1,
        "sed -i s/options:/flags:/ .github/workflows/*; $TOOLKITS/linters/bin/actionlint",
    );
    assert_has(&wrong.out, &["\"flags\" is not defined"]);
    let step = scratch.exits(1, "export PATHS='libsample.so fill.o' OPTIONS='--gpu V100'; sed -n '/cuship check/s/^ *run: //p' $ROOT/action.yml | bash");
    assert_has(&step.out, &["::error file="]);
    assert_has(&scratch.ok("$TOOLKITS/linters/bin/rattler-build build --render-only --recipe $ROOT/packaging/conda"), &["cuship"]);
}
