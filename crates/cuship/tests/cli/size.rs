use serde_json::Value;

use crate::common::{Scratch, assert_has, children, list, text};

fn assert_adds_up(row: &Value, field: &str) {
    let children = children(row);
    if !children.is_empty() {
        assert_eq!(
            row[field],
            children
                .iter()
                .map(|child| child[field].as_u64().unwrap())
                .sum::<u64>(),
            "{}",
            row["name"]
        );
        children
            .iter()
            .for_each(|child| assert_adds_up(child, field));
    }
}

#[test]
fn every_grouping_adds_up_to_the_file() {
    let scratch = Scratch::new();
    scratch.ok("ar rcs lib.a smooth.o fill.o main.c; tar czf pkg.tar.gz libsample.so main.c");
    for by in [
        "arch,kind",
        "object,section,codec",
        "namespace,template,kernel",
        "part,source",
        "file,kernel,arch --top 2",
    ] {
        for file in [
            "libsample.so",
            "lib.a",
            "fill.fatbin",
            "fill.cubin",
            "main.c",
            "pkg.tar.gz",
        ] {
            let (total, field) = (
                &scratch.json(&format!("cuship size {file} --by {by}"))["total"],
                if file.ends_with("gz") {
                    "download"
                } else {
                    "stored"
                },
            );
            assert_eq!(total[field], scratch.size(file), "{file} by {by}");
            assert_adds_up(total, field);
        }
    }
}

#[test]
fn names_templates_kernels_and_sources() {
    let scratch = Scratch::new();
    let report =
        scratch.json("cuship size libsample.so --by template,kernel --kernel smooth --arch sm_80");
    let template = &report["total"]["children"][0];
    assert_eq!(
        (text(&template["name"]), &template["kernels"]),
        ("sample::smooth", &2.into())
    );
    let kernel = children(template)
        .iter()
        .find(|row| row["name"] == "sample::smooth<double, 8>(double*, int)")
        .unwrap();
    assert_eq!(kernel["resources"]["shared"], 2048);
    assert_has(
        &scratch.ok("cuship size libsample.so --by source"),
        &["smooth.cu", "fill.cu"],
    );
    assert_has(
        &scratch.ok("cuship size libsample.so"),
        &["sample::smooth", "cuship prune libsample.so --gpu sm_90"],
    );
}

/// NVIDIA/cuvs#1577
#[test]
fn duplicates_name_their_units() {
    let scratch = Scratch::new();
    assert_has(
        &scratch.ok("cuship size libsample.so --duplicates"),
        &[
            "sample::smooth<float, 8>",
            "smooth.cu, fill.cu",
            "host function",
        ],
    );
    assert_eq!(
        scratch.json("cuship size libsample.so --duplicates")["kernels"],
        1
    );
}

#[test]
fn names_from_an_input_stay_text() {
    let scratch = Scratch::new();
    scratch.write("pkg/=1|<script>\x1b[2J.o", scratch.read("fill.o"));
    scratch.write("pkg/other", "x");
    let shown = |format: &str| scratch.ok(&format!("cuship size pkg --by file --format {format}"));
    assert!(
        ["table", "csv", "markdown", "html"]
            .iter()
            .all(|format| !shown(format).contains('\x1b'))
    );
    assert_has(&shown("csv"), &["'=1|"]);
    assert_has(&shown("markdown"), &["1\\|\\<script\\>"]);
    assert_has(&shown("html"), &["=1|\\u003cscript>"]);
}

/// conda-forge/admin-requests#1687, vllm-project/vllm#19336 and vllm-project/vllm#19794
#[test]
fn diff_gates_on_regressions_across_version_numbers() {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p old/pkg-1.2 new/pkg-1.10; cp main.c old; cp main.c new; cp smooth.o old/pkg-1.2/libk.so.1.2; cuship size old --save old.json
        cuship prune smooth.o --arch '80;100-real;120-real' -o new/pkg-1.10/libk.so.1.10");
    for old in ["old", "old.json"] {
        let report = scratch.json(&format!("cuship diff {old} new --by file,arch"));
        let found: Vec<_> = list(&report["regressions"])
            .iter()
            .map(|found| format!("{} {}", text(&found["gate"]), found["gpus"]))
            .collect();
        assert_eq!(
            found,
            [
                r#"lost-gpu ["sm_75"]"#,
                r#"native-to-jit ["sm_90"]"#,
                r#"raised-driver ["sm_90"]"#
            ]
        );
        assert_eq!(children(&report["growth"]).len(), 1);
    }
    scratch.ok(
        "cuship diff old new; cuship diff new old --fail-on lost-gpu,native-to-jit,raised-driver",
    );
    assert_has(
        &scratch
            .exits(
                1,
                "cuship diff old new --fail-on lost-gpu --format markdown",
            )
            .out,
        &["| lost-gpu |", "sample::smooth"],
    );
}

#[test]
fn diff_judges_lost_gpus_file_by_file() {
    let scratch = Scratch::new();
    scratch.ok("mkdir old host emptied; cp libsample.so old/liba.so; cp libsample.so old/libb.so; cp old/liba.so host; cp old/liba.so emptied
        cc -shared -fPIC runtime_stub.c -o host/libb.so; cuship prune libsample.so --gpu V100 --force -o emptied/libb.so");
    for new in ["host", "emptied"] {
        let run = scratch.exits(1, &format!("cuship diff old {new} --fail-on lost-gpu"));
        assert_has(&run.out, &["libb.so", "no code is left"]);
    }
}
