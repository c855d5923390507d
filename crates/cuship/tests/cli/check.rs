use crate::common::{Scratch, assert_has, list};

#[test]
fn findings_can_be_allowed_by_rule_path_and_kernel() {
    let scratch = Scratch::new();
    let count = || {
        scratch
            .findings("libsample.so --select exported-kernel,redundant-ptx")
            .len()
    };
    assert_eq!(count(), 4);
    for (allow, left) in [
        ("rule = 'exported-kernel'", 1),
        ("path = 'libs*.so'", 0),
        ("path = 'other.so'", 4),
        ("kernel = 'sample::smooth<*, 8>'", 2),
        ("rule = 'redundant-ptx'\nkernel = 'fill'", 4),
    ] {
        scratch.write("cuship.toml", format!("[[check.allow]]\n{allow}"));
        assert_eq!(count(), left, "{allow}");
    }
    assert_has(
        &scratch.refused("cuship check libsample.so --ignore redundant-ptz"),
        &["`redundant-ptz`", "redundant-ptx"],
    );
}

#[test]
fn a_baseline_lets_only_new_findings_fail() {
    let scratch = Scratch::new();
    scratch.ok("cp libsample.so libsample.so.1; cp libsample.so libsample.so.2; cuship check libsample.so.1 --write-baseline known.json");
    for baseline in ["known.json", "$ROOT/fixtures/formats/baseline-1.json"] {
        assert_has(
            &scratch.ok(&format!(
                "cuship check libsample.so.2 --baseline {baseline}"
            )),
            &["0 errors and 0 warnings", "in the baseline"],
        );
    }
    assert_eq!(
        scratch
            .findings("libsample.so.2 --baseline known.json --gpu V100")
            .len(),
        1
    );
}

#[test]
fn machines_can_read_the_findings() {
    let scratch = Scratch::new();
    scratch.ok("cp smooth.o 'a b,c%.o'");
    let output = |format: &str| {
        scratch
            .exits(
                1,
                &format!("cuship check a*.o --select redundant-ptx --format {format}"),
            )
            .out
    };
    assert!(
        output("github").starts_with("::warning file=a b%2Cc%25.o,title=cuship redundant-ptx::")
    );
    let sarif: serde_json::Value = serde_json::from_str(&output("sarif")).unwrap();
    let [result] = list(&sarif["runs"][0]["results"]) else {
        panic!("{sarif}")
    };
    assert_eq!(
        result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
        "a%20b%2Cc%25.o"
    );
}

#[test]
fn a_rule_without_evidence_says_so() {
    let report = Scratch::new()
        .ok("strip libsample.so; cuship check libsample.so --select cross-tu-launch,missing-gpu,symbol-too-new");
    assert_has(
        &report,
        &[
            "not judged",
            "check its build directory",
            "--gpu",
            "--min-cuda",
        ],
    );
}

#[test]
fn the_manual_has_each_rules_own_text() {
    let scratch = Scratch::new();
    assert!(
        scratch
            .ok("cat $ROOT/docs/rules.md")
            .ends_with(&scratch.ok("cuship check --explain all"))
    );
}

#[test]
fn a_promised_gpu_that_lacks_a_quarter_of_the_kernels_fails() {
    let scratch = Scratch::new();
    for (kept, promised) in [("A100", "H100"), ("H100", "A100")] {
        scratch.ok(&format!("cuship prune fill.o --gpu {kept} -o narrow.o; rm -f lib.a; ar qc lib.a fill.o fill.o fill.o narrow.o"));
        let findings = scratch.findings(&format!("lib.a --select missing-gpu --gpu {promised}"));
        assert_has(&findings.concat(), &["error", "25% of the kernels"]);
        scratch.ok(&format!(
            "cuship check lib.a --select missing-gpu --gpu {kept}"
        ));
    }
}
