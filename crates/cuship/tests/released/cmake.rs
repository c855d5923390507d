//! The CMake functions, their arguments and the imported targets.

use crate::common::{Scratch, assert_has};

/// CMake takes an unknown keyword for one more value, so each is known by its effect on the build.
#[test]
#[ignore = "needs `cargo xtask test`"]
fn every_function_takes_its_released_arguments() {
    let scratch = Scratch::new();
    scratch.install();
    let configured = scratch.ok(
        "cp -r $ROOT/crates/cuship/tests/released/cmake/* $ROOT/fixtures/formats/manifest-1/* .
        ar rc libk.a smooth.o; cmake -B build -G Ninja -DCMAKE_PREFIX_PATH=$PWD/prefix",
    );
    assert_has(
        &configured,
        &[
            "named: 80-real;90\n",
            "from the variable: 75;86\n",
            "static_pack.pack, runtimes: cuship::jit_static, cuship::jit.",
        ],
    );
    assert_has(
        &scratch.ok("ninja -C build -t commands"),
        &[
            "--gpu A100,H100 --keep-ptx",
            "--gpu T4,L4 --keep-ptx --compress lz4",
            "--nvcc-option=-DFIRST --nvcc-option=-DSECOND",
            "manifest-1.toml",
            "-fuse-ld=gold",
        ],
    );
    assert_has(
        &scratch.ok("cat build/CTestTestfile.cmake"),
        &[
            "cuship-check",
            "named-check",
            r#"libk.so" "--ignore" "redundant-ptx""#,
        ],
    );
    assert_has(
        &scratch.ok("cat $(find build -name static_pack.h)"),
        &["static_pack[]", "static_pack_size"],
    );
}
