use crate::common::{Scratch, assert_has};

const PACK: &str = "$ROOT/fixtures/formats/pack-1.pack";

#[test]
fn prelink_says_what_is_wrong_or_missing() {
    let scratch = Scratch::new();
    for (flags, parts) in [
        (
            "--gpu H100",
            &[
                "nvJitLink 12.8 or newer",
                "pip install 'nvidia-nvjitlink-cu12>=12.8,<13'",
            ][..],
        ),
        ("--gpu V100", &["built for sm_75"]),
        (
            "--gpu H100 --only activation=tanh",
            &["`tanh`", "relu, square"],
        ),
        ("--gpu H100 --kernel scan", &["`scan`", "activate"]),
    ] {
        assert_has(
            &scratch.refused(&format!(
                "CUSHIP_NVJITLINK=/absent cuship jit prelink {PACK} {flags}"
            )),
            parts,
        );
    }
}

#[test]
fn a_manifest_is_judged_before_anything_is_compiled() {
    let scratch = Scratch::new();
    let kernel = "[kernels.k]\nsource = 'fill.cu'\nslots = ['load']\nmatrix.type = ['a', 'b']\n";
    for (rest, problem) in [
        ("", "`load` of `k` is left unfilled"),
        (
            "[fragments.load]\nsource = 'fill.cu'\nmatrix.type = ['a']",
            "left unfilled for type=b",
        ),
        ("[fragments.load]\nsource = 'absent.cu'", "absent.cu"),
        (
            "exclude = [{ type = 'c' }]\n[fragments.load]\nsource = 'fill.cu'",
            "excludes type=c",
        ),
        ("[fragments.load]\nsorce = 'fill.cu'", "m.toml:6"),
    ] {
        scratch.write("m.toml", format!("{kernel}{rest}"));
        assert_has(
            &scratch.refused("cuship jit build m.toml -o m.pack"),
            &[problem],
        );
    }
}

#[test]
fn the_c_abi_reports_errors_and_links_no_cuda() {
    let scratch = Scratch::new();
    scratch.install();
    scratch.write(
        "use.c",
        r#"#include <cuship/jit.h>
        #include <stdio.h>
        static void show(int status) { printf("%d %s\n", status, status ? cuship_jit_last_error() : ""); }
        int main(int argc, char **argv) {
          cuship_jit_library *library;
          cuship_jit_choice choice = {CUSHIP_JIT_PARAMETER, "colour", "red"};
          show(cuship_jit_open_bytes("no pack", 7, NULL, &library));
          show(cuship_jit_prelink(library, "activate", NULL, 0, 90));
          show(cuship_jit_open_file(argv[argc - 1], NULL, &library));
          show(cuship_jit_prelink(library, "activate", &choice, 1, 90));
          show(cuship_jit_prelink(library, "activate", NULL, 0, 90));
          show(cuship_jit_launch_kernel(NULL, NULL, NULL, 0));
          cuship_jit_close(library);
        }"#,
    );
    for library in [
        "-Lprefix/lib -lcuship_jit",
        "prefix/lib/libcuship_jit.a -lm -ldl -lpthread",
    ] {
        let output = scratch.ok(&format!(
            "cc -std=c99 -Wall -Werror -Iprefix/include use.c {library} -o use; LD_LIBRARY_PATH=prefix/lib ./use {PACK}"
        ));
        assert_has(
            &output,
            &[
                "1 not a pack",
                "2 the library is null",
                "0 \n",
                "no parameter `colour`",
                "needs a value for `activation`",
                "2 the kernel is null",
            ],
        );
    }
    assert!(
        !scratch
            .ok("readelf -d prefix/lib/libcuship_jit.so | grep NEEDED")
            .to_lowercase()
            .contains("cuda")
    );
}

#[test]
fn the_sealed_runtime_defines_only_its_c_abi() {
    let scratch = Scratch::new();
    scratch.install();
    scratch.ok("sh $ROOT/crates/cuship-jit/seal.sh prefix/lib/libcuship_jit.a sealed.a");
    assert_eq!(
        scratch.ok("nm -gj --defined-only sealed.a | sort"),
        scratch.ok("grep -o 'cuship_jit_[a-z_]*(' prefix/include/cuship/jit.h | tr -d '(' | sort")
    );
    scratch.ok("cp -r $ROOT/fixtures/formats/{pack-1.pack,cache-1} .
        cc -Iprefix/include $ROOT/crates/cuship/tests/released/c/use.c sealed.a -lm -ldl -lpthread -o use
        CUSHIP_NVJITLINK=/absent CUSHIP_NVRTC=/absent ./use pack-1.pack cache-1");
}

#[test]
fn advice_says_when_the_jit_would_not_pay() {
    let scratch = Scratch::new();
    assert_has(
        &scratch.ok("cuship jit advise libsample.so"),
        &["would not pay"],
    );
    assert_eq!(
        scratch.json("cuship jit advise libsample.so")["pays"],
        false
    );
    assert_has(
        &scratch.refused("cuship jit init libsample.so --template absent"),
        &["no kernel template `absent`"],
    );
}
