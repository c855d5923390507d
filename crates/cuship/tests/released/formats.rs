//! Each stored format at version 1 opens, and nothing in it is passed over.

use cuship_jit_build::Manifest;
use serde_json::{Value, json};

use crate::common::{Scratch, assert_has, list, repository};

fn with_formats() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("cp -r $ROOT/fixtures/formats/* .");
    scratch
}

fn read_json(scratch: &Scratch, name: &str) -> Value {
    serde_json::from_slice(&scratch.read(name)).unwrap()
}

/// Today's value may have more fields than the released one, and no other difference.
#[track_caller]
fn assert_holds(today: &Value, released: &Value, path: &str) {
    match (today, released) {
        (Value::Object(_), Value::Object(members)) => {
            for (name, member) in members {
                assert_holds(&today[name], member, &format!("{path}.{name}"));
            }
        }
        (Value::Array(ours), Value::Array(items)) if ours.len() == items.len() => {
            for (index, item) in items.iter().enumerate() {
                assert_holds(&ours[index], item, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(today, released, "at {path}"),
    }
}

#[test]
fn settings_open() {
    let scratch = with_formats();
    scratch.ok(
        "cp settings-1.toml cuship.toml; mkdir -p tree/third_party many; touch many/{1..11}
        for name in big volta allowed tree/third_party/other; do cp libsample.so $name.so; done
        cuship prune smooth.o -o out.o",
    );
    assert_eq!(scratch.images("out.o"), "compute_90 sm_80 sm_90a");
    assert_eq!(
        scratch.json("cuship size tree smooth.o --by kind")["total"]["images"],
        9
    );
    assert_has(&scratch.refused("cuship size many"), &["--max-members"]);

    let found = |file: &str, rule: &str| {
        let report = scratch.json(&format!("cuship check {file} --all"));
        let findings = list(&report["findings"]).iter();
        findings.filter(|finding| finding["rule"] == rule).count()
    };
    for (file, rule, count) in [
        ("big.so", "size-budget", 1),
        ("volta.so", "size-budget", 0),
        ("volta.so", "missing-gpu", 1),
        ("big.so", "missing-gpu", 0),
        ("big.so", "driver-too-old", 1),
        ("big.so", "redundant-ptx", 0),
        ("big.so", "exported-kernel", 3),
        ("allowed.so", "exported-kernel", 1),
        ("libsample.so", "exported-kernel", 0),
    ] {
        assert_eq!(found(file, rule), count, "{rule} in {file}");
    }
}

#[test]
fn manifests_open() {
    let path = repository().join("fixtures/formats/manifest-1/manifest-1.toml");
    assert_eq!(Manifest::read(&path).unwrap().variant_count(), 5);
}

/// Its sources compile only with every option and directory that it names.
#[test]
#[ignore = "needs `cargo xtask test`"]
fn manifests_build() {
    let scratch = with_formats();
    scratch.ok("cuship jit build manifest-1/manifest-1.toml -o k.pack --nvcc $NVCC12");
    let kernel = json!({
        "name": "scale",
        "entry": "scale_values",
        "parameters": { "sign": ["minus", "plus"], "size": ["2", "4"], "stride": ["1"] },
    });
    assert_holds(
        &scratch.json("cuship jit list k.pack"),
        &json!({ "target": "sm_80", "link_options": ["-lineinfo"], "kernels": [kernel] }),
        "$",
    );
}

#[test]
fn inventories_open() {
    let scratch = with_formats();
    for name in ["inventory-1.json", "inventory-1-wheel.json"] {
        scratch.ok(&format!(
            "rm -f again.json; cuship size {name} --save again.json"
        ));
        let (again, released) = (read_json(&scratch, "again.json"), read_json(&scratch, name));
        assert_holds(&again["inputs"], &released["inputs"], name);
    }
    let report = scratch.json("cuship size inventory-1.json --by template");
    assert_eq!(report["total"]["kernels"], 2);
    scratch.write("newer.json", r#"{"inventory_version": 999, "inputs": 0}"#);
    assert_has(
        &scratch.refused("cuship size newer.json"),
        &["newer cuship"],
    );
}

#[test]
fn baselines_open() {
    let scratch = with_formats();
    let known = read_json(&scratch, "baseline-1.json");
    let rules: Vec<_> = list(&known["findings"])
        .iter()
        .map(|finding| finding["rule"].as_str().unwrap())
        .collect();
    let check = format!("libsample.so --all --select {}", rules.join(","));
    assert!(scratch.findings(&check).len() >= rules.len());
    let left = scratch.findings(&format!("{check} --baseline baseline-1.json"));
    assert!(left.is_empty(), "{left:#?}");
}

#[test]
fn notes_open() {
    let scratch = with_formats();
    let released = &read_json(&scratch, "note-1.json")["prunes"];
    scratch.ok("mkdir tree; cp libsample.so tree; cp note-1.json tree/cuship-pruned.json");
    let report = scratch.json("cuship compat tree");
    assert_holds(&report["pruned"][0]["prunes"], released, "prunes");

    scratch.ok("cuship prune tree --gpu H100 --in-place");
    let note = read_json(&scratch, "tree/cuship-pruned.json");
    let (newest, earlier) = list(&note["prunes"]).split_last().unwrap();
    assert_holds(&earlier.into(), released, "prunes");
    assert_eq!(newest["gpus"], json!(["sm_90"]));
}

#[test]
fn packs_open() {
    let scratch = with_formats();
    assert_holds(
        &scratch.json("cuship jit list pack-1.pack"),
        &read_json(&scratch, "pack-1.json"),
        "$",
    );
    assert_has(
        &scratch.ok("cuship size pack-1.pack --by source,kind"),
        &["activation[activation=relu]", "lto-ir"],
    );
    assert_has(
        &scratch.refused("head -c -8 pack-1.pack > short.pack; cuship jit list short.pack"),
        &["short.pack", "checksum"],
    );
}

/// Without nvJitLink, only an entry that is found under its key and passes its checksum will do.
#[test]
fn cache_entries_open() {
    let scratch = with_formats();
    let prelink = "CUSHIP_NVJITLINK=/absent cuship jit prelink pack-1.pack --gpu H100 --cache-dir";
    assert_holds(
        &scratch.json(&format!("{prelink} cache-1")),
        &json!({ "kernels": 2, "linked": 0 }),
        "$",
    );
    assert_has(
        &scratch.refused(&format!("{prelink} empty")),
        &["nvJitLink"],
    );
}

/// The recording is of `fixtures/workload`, whose libraries differ with the compiler, so only its names still match.
#[test]
fn recordings_open() {
    let scratch = with_formats();
    let recording = cuship_record::Recording::parse(
        &String::from_utf8(scratch.read("recording-1.json")).unwrap(),
    )
    .unwrap();
    let again = serde_json::from_str(&recording.to_json().unwrap()).unwrap();
    assert_holds(&again, &read_json(&scratch, "recording-1.json"), "$");
    scratch.ok(
        "$ROOT/fixtures/workload/build.sh; cuship prune env --usage recording-1.json --force -n",
    );
}

#[test]
fn stubs_open() {
    let scratch = with_formats();
    scratch.ok("mkdir env; cp libsample.so env; cp stub-1.so env/libcufft.so.1; cp stub-1-restoring.so env/liblarge.so");
    assert_has(
        &scratch
            .run("CUSHIP_SPARE=store-1 cuship compat env --gpu H100")
            .out,
        &["libcufft.so.1", "store"],
    );
    scratch.ok("cuship restore env --spare store-1; cmp stub-1.so env/libcufft.so.1");
    assert_has(&scratch.ok("nm -D env/liblarge.so"), &["D ballast"]);
}

/// This ptxas tells its version and compiles nothing, so only the cached cubin will do.
#[test]
fn precompiled_cubins_open() {
    let scratch = with_formats();
    scratch.write(
        "ptxas",
        "#!/bin/sh\n[ $1 = --version ] && cat $ROOT/fixtures/formats/precompiled-1/banner.txt\n",
    );
    scratch.ok("chmod +x ptxas; cuship precompile precompiled-1/ptx.fatbin --gpu H100 --ptxas ./ptxas --cache precompiled-1 -o out.fatbin");
    assert_eq!(scratch.images("out.fatbin"), "compute_80 sm_90");
}
