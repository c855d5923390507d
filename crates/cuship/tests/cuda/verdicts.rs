//! What compat, doctor, check and prune say of libraries that nvcc built to be misjudged.

use crate::common::{Scratch, assert_has};

/// `object NAME FLAGS` compiles one kernel of that name, and `library OUT FILES` links objects.
const TOOLS: &str = r#"site=env/lib/python3.11/site-packages; mkdir -p $site/pkg
    nv() { $NVCC12 -Wno-deprecated-gpu-targets -Xcompiler -fPIC "$@"; }
    kernel() { echo "__global__ void $1(float* p) { *p = 1; } void run_$1(float* p) { $1<<<1, 1>>>(p); }" > $1.cu; }
    object() { kernel $1; nv -c $1.cu "${@:2}"; }
    library() { mkdir -p $(dirname $1); nv -shared --no-device-link "${@:2}" -o $1; }
    real() { for sm; do echo -gencode arch=compute_$sm,code=sm_$sm; done; }"#;

fn built(script: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(&format!("rm *.o; {TOOLS}\n{script}"));
    scratch
}

/// The first line of `compat` and of `doctor`, which must exit alike.
#[track_caller]
fn leads(scratch: &Scratch, code: i32, arguments: &str) -> [String; 2] {
    ["compat", "doctor"].map(|command| {
        let run = scratch.exits(code, &format!("cuship {command} {arguments}"));
        run.out.lines().next().unwrap().to_owned()
    })
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_side_library_does_not_excuse_the_main_one() {
    let scratch = built(
        "object main_op $(real 70); object side_op $(real 60 70); object sparse $(real 80); object helper -arch=sm_52
        library $site/pkg/lib/libmain.so main_op.o; library $site/pkg/lib/libside.so side_op.o
        library $site/unused/libsparse.so sparse.o helper.o",
    );
    for driver in ["550.163.01", "570"] {
        let arguments = format!("env --gpu 'NVIDIA GeForce GTX 1050' --driver {driver}");
        for lead in leads(&scratch, 1, &arguments) {
            assert_has(&lead, &["libmain.so has no code for sm_61", "GTX 1050"]);
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn one_bundled_fatbin_does_not_excuse_a_library() {
    let scratch = built(
        "for i in 1 2 3 4 5; do object own$i $(real 70); done; object bundled $(real 50 70)
        library $site/pkg/lib.so *.o",
    );
    for lead in leads(&scratch, 1, "env --gpu sm_52 --driver 570") {
        assert_has(&lead, &["no code for sm_52", "5 of 6 fatbins"]);
    }
    leads(&scratch, 0, "env --gpu V100 --driver 570");
    let findings = scratch.findings("env --gpu sm_52 --select missing-gpu");
    assert_has(&findings[0], &["error", "sm_52"]);
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn code_without_functions_never_counts() {
    let scratch = built(
        "kernel k; nv -shared -arch=sm_52 k.cu -o $site/pkg/lib.so
        echo 'int host() { return 1; }' > none.cu; nv -shared $(real 70) none.cu -o $site/pkg/libnone.so",
    );
    for lead in leads(&scratch, 0, "env --gpu 'RTX 3090' --driver 570") {
        assert_has(&lead, &["first start is slow", "RTX 3090", "1 of 1 fatbin"]);
    }
    let report = scratch.ok("cuship compat env --gpu 'RTX 3090'");
    assert!(!report.contains("no kernel image") && !report.contains("libnone"));
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_driver_links_rdc_code_from_its_ptx() {
    let scratch = built(
        "kernel k; nv -shared -rdc=true -arch=sm_80 k.cu -o lib.so
        nv -shared -rdc=true $(real 80) k.cu -o cubin-only.so",
    );
    assert_has(&scratch.ok("cuship compat lib.so --gpu H100"), &["JIT"]);
    scratch.exits(1, "cuship compat cubin-only.so --gpu H100");
    let findings = scratch.findings("lib.so --gpu H100 --select missing-gpu,no-forward-ptx");
    assert_eq!(findings.len(), 1, "{findings:?}");
    assert_has(&findings[0], &["warning", "gets only PTX"]);
    let pruned = scratch.exits(0, "cuship prune lib.so --gpu A100,H100 --strict -o out.so");
    assert_eq!(pruned.err, "");
    scratch.ok("cuship compat out.so --gpu A100,H100");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_slow_first_start_is_an_answer_of_its_own() {
    let scratch = built(
        "for i in 1 2 3; do object op$i -arch=sm_80; done; object comm $(real 80)
        library $site/pkg/lib.so *.o; library all-ptx.so op*.o",
    );
    for input in ["env", "all-ptx.so"] {
        let arguments = format!("{input} --gpu H100 --driver 570");
        for lead in leads(&scratch, 0, &arguments) {
            assert_has(&lead, &["first start is slow"]);
        }
        leads(&scratch, 1, &format!("{arguments} --strict"));
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_desktop_cubin_on_a_jetson_is_uncertain() {
    let scratch = built("object k $(real 80); library lib.so k.o");
    for name in ["Jetson Orin", "Orin (nvgpu)"] {
        let report = scratch.exits(1, &format!("cuship compat lib.so --gpu '{name}'"));
        assert_has(&report.out, &["uncertain", "build for sm_87"]);
    }
    // JetPack 6.2 has CUDA 12.6.
    let scratch = built("object k $(real 87); library lib.so k.o");
    scratch.ok("cuship compat lib.so --gpu Orin --driver 540.4.0");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn optional_modules_and_alternatives_raise_no_alarm() {
    let scratch = built(
        "object core $(real 80 90); object hopper $(real 90a); object old $(real 80); object late $(real 100)
        library $site/pkg/_core.abi3.so core.o; library $site/pkg/_fa3.abi3.so hopper.o; library $site/pkg/libexperts.so late.o
        library $site/ops/sm80/ops.so old.o; library $site/ops/sm100/ops.so late.o",
    );
    let [compat, doctor] = leads(&scratch, 0, "env --gpu L4 --driver 570");
    assert_has(&compat, &["Runs on", "L4"]);
    assert_has(&doctor, &["All looks fine"]);
    assert_has(
        &scratch.ok("cuship compat env --gpu L4"),
        &["optional", "alternative"],
    );
    leads(&scratch, 1, "env --gpu T4 --driver 570");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn drivers_have_a_first_and_a_last_gpu() {
    let scratch = built("object k $(real 70 90); library lib.so k.o");
    for lead in leads(&scratch, 1, "lib.so --gpu V100 --driver 590") {
        assert_has(&lead, &["580 is the last driver"]);
    }
    let on_535 = scratch.exits(
        1,
        "cuship compat libsample.so fill.cubin --gpu H100 --driver 535",
    );
    assert_has(&on_535.out, &["CUDA 13", "cuda-compat-13-0"]);
}

/// tensorflow/tensorflow#101746
#[test]
#[ignore = "needs `cargo xtask test`"]
fn ptx_for_one_gpu_serves_no_other_whatever_its_label() {
    let scratch = built(
        r#"kernel k; nv -fatbin $(real 60 70 80) -gencode arch=compute_90a,code=compute_90a k.cu -o k.fatbin
        perl -0777 -pi -e 's/(\x5a\0\0\0.{10})\x10/$1\0/s or die' k.fatbin
        echo '.section .rodata; .rept 5; .incbin "k.fatbin"; .endr' | as --noexecstack -o generated.o
        for i in {1..20}; do kernel op$i; done; cat op*.cu > all.cu; nv -c all.cu -arch=sm_80
        library $site/pkg/lib.so all.o generated.o"#,
    );
    for lead in leads(&scratch, 1, "env --gpu B200 --driver 580") {
        assert_has(&lead, &["no code for sm_100", "5 of 6 fatbins"]);
    }
    leads(&scratch, 0, "env --gpu H100 --driver 580");
}

/// ingowald/pynari#6
#[test]
#[ignore = "needs `cargo xtask test`"]
fn ptx_that_is_held_as_text_must_suit_the_driver() {
    let scratch = built(
        r#"object op $(real 80); nv -ptx op.cu -o op.ptx
        echo '.section .rodata; .incbin "op.ptx"' | as --noexecstack -o text.o
        library $site/pkg/lib.so op.o text.o"#,
    );
    let doctor = "cuship doctor env --gpu A100 --driver";
    assert_has(
        &scratch.exits(1, &format!("{doctor} 550")).out,
        &["lib.so holds PTX 8.7 as text, which needs driver 570"],
    );
    scratch.ok(&format!("{doctor} 570"));
}

/// OpenBMB/BMInf#29
#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_loose_fatbin_for_many_generations_is_not_optional() {
    let scratch = built(
        "object op $(real 60); library $site/other/lib.so op.o; nv -fatbin $(real 80) op.cu -o $site/pkg/gemm.fatbin",
    );
    leads(&scratch, 0, "env --gpu P100 --driver 570");
    scratch.ok(&format!(
        "{TOOLS}\nnv -fatbin $(real 61 70 80) op.cu -o $site/pkg/gemm.fatbin"
    ));
    for lead in leads(&scratch, 1, "env --gpu P100 --driver 570") {
        assert_has(&lead, &["gemm.fatbin has no code for sm_60"]);
    }
}

/// As PyTorch 2.3 does with cuSPARSELt.
#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_library_of_nvidias_may_lack_a_gpu_that_its_bundler_was_built_for() {
    let scratch = built(
        "object sparse $(real 80); for name in a b c; do object $name $(real 80 90); done
        library $site/pkg/libcusparseLt.so.0 sparse.o -Xlinker -soname=libcusparseLt.so.0
        library $site/pkg/libmain.so ?.o -L$site/pkg -Xlinker --no-as-needed,-l:libcusparseLt.so.0,-rpath,$PWD/$site/pkg",
    );
    leads(&scratch, 0, "env --gpu H100 --driver 570");
    leads(
        &scratch,
        1,
        "$PWD/env/*/*/*/pkg/libcusparseLt.so.0 --gpu H100 --driver 570",
    );
}
