//! `cuship fit`, and what `size`, `check` and `diff` say of wheels.

use crate::common::{Scratch, assert_has, list, text};

const WHEEL: &str = "a-1-py3-none-any.whl";

/// Its library has symbols and LZ4, and runs on driver 525.
fn with_wheel() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        "mkdir -p w/a w/a-1.dist-info; cc -g3 -shared smooth.o runtime_stub.c -o w/a/libk.so; cd w
        echo a/libk.so,, > a-1.dist-info/RECORD; zip -qr ../{WHEEL} ."
    ));
    scratch
}

fn steps(report: &serde_json::Value) -> Vec<&str> {
    list(&report["inputs"][0]["steps"])
        .iter()
        .map(|taken| text(&taken["step"]))
        .collect()
}

#[test]
fn loses_no_gpu_or_driver_and_prints_the_size_of_the_file() {
    let scratch = with_wheel();
    let report = scratch.json(&format!("cuship fit {WHEEL} -o out/"));
    // So small a file deflates as well with its other images, and the steps that drop those gain nothing.
    assert_eq!(steps(&report), ["strip-host"]);
    assert_eq!(
        report["inputs"][0]["download_after"],
        scratch.size(&format!("out/{WHEEL}"))
    );
    scratch.ok(&format!("unzip -tq out/{WHEEL}; cuship diff {WHEEL} out/{WHEEL} --fail-on lost-gpu,native-to-jit,raised-driver"));

    let after_first = &report["inputs"][0]["steps"][0]["download"];
    assert_eq!(
        steps(&scratch.json(&format!(
            "cuship fit {WHEEL} --size {after_first} --in-place"
        ))),
        ["strip-host"]
    );
    assert_eq!(*after_first, scratch.size(WHEEL));
}

#[test]
fn a_package_that_does_not_fit_is_not_written_and_gets_choices() {
    let scratch = with_wheel();
    let smallest = scratch.json(&format!("cuship fit {WHEEL} -n"))["inputs"][0]["download_after"]
        .as_u64()
        .unwrap();
    let command = format!("cuship fit {WHEEL} --size {} -o out/", smallest - 2000);
    assert_has(
        &scratch.exits(1, &command).out,
        &[
            "nothing was written",
            "drop the GPUs before",
            "split it into 5 variants",
            "sample::smooth",
        ],
    );
    assert!(!scratch.path("out").exists());

    let report = scratch.json(&command);
    let choice = list(&report["inputs"][0]["choices"])
        .iter()
        .find(|choice| text(&choice["what"]).starts_with("drop"))
        .unwrap();
    scratch.ok(&format!(
        "cuship fit {WHEEL} --in-place; cuship prune {WHEEL} {} --in-place",
        text(&choice["flags"])
    ));
    assert!(choice["is_enough"] == true && scratch.size(WHEEL) <= smallest - 2000);
    assert_has(&scratch.refused("cuship fit libsample.so -n"), &["wheels"]);
}

#[test]
fn size_advises_with_what_its_commands_really_save() {
    let scratch = with_wheel();
    let report = scratch.json(&format!("cuship size {WHEEL}"));
    let measured: Vec<_> = list(&report["savings"])
        .iter()
        .filter(|saving| saving["download_is_measured"] == true)
        .collect();
    assert!(
        measured
            .iter()
            .any(|saving| text(&saving["how"]).contains("--level 19"))
    );
    for saving in measured {
        scratch.ok(text(&saving["how"]));
        let saved = scratch
            .size(WHEEL)
            .saturating_sub(scratch.size(&format!("OUT/{WHEEL}")));
        assert_eq!(saving["download_bytes"], saved, "{saving}");
    }
}

#[test]
fn gates_do_not_pass_what_they_did_not_judge() {
    let scratch = Scratch::new();
    scratch.ok(r#"echo '__attribute__((section(".hip_fatbin"))) char code[4096] = "x";' | cc -shared -xc - -o amd.so
        $ROOT/fixtures/windows/build.sh; echo 'int f() { return 0; }' | x86_64-w64-mingw32-gcc -shared -xc - -o cublas64_12.dll
        echo 'int f(); int g() { return f(); }' | x86_64-w64-mingw32-gcc -shared -xc - -xnone cublas64_12.dll -o user.dll"#);
    for command in [
        "check amd.so",
        "diff amd.so amd.so --fail-on lost-gpu",
        "check user.dll",
    ] {
        assert_has(
            &scratch.refused(&format!("cuship {command}")),
            &["not judged"],
        );
    }
    scratch.ok("cuship check user.dll --ignore undeclared-dependency");
    assert_has(
        &scratch.exits(1, "cuship check k.dll --gpu V100").out,
        &["missing-gpu"],
    );
    scratch.exits(1, "cuship prune k.dll --gpu H100 -o small.dll; cuship diff k.dll small.dll --fail-on lost-gpu");
}
