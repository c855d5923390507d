use crate::common::{Scratch, assert_has, children, list, text};

fn codecs(scratch: &Scratch, path: &str) -> Vec<String> {
    let report = scratch.json(&format!("cuship size {path} --by codec --kind cubin,ptx"));
    children(&report["total"])
        .iter()
        .map(|row| text(&row["name"]).to_owned())
        .collect()
}

#[test]
fn the_oldest_driver_rises_only_when_allowed() {
    let scratch = Scratch::new();
    scratch.ok("cc -shared smooth.o -o lib.so");
    assert!(
        !scratch
            .ok("cuship recompress lib.so -o out.so")
            .contains("rises")
    );
    assert_eq!(codecs(&scratch, "out.so"), ["lz4"]);
    for permission in ["--min-driver 550", "--compress zstd"] {
        assert_has(
            &scratch.ok(&format!("cuship recompress lib.so {permission} -o out.so")),
            &["rises from 525 to 550 (zstd)"],
        );
        assert_eq!(codecs(&scratch, "out.so"), ["zstd"]);
    }
    assert_has(
        &scratch.refused("cuship recompress lib.so --compress zstd --min-driver 535 -n"),
        &["needs driver 550"],
    );
}

/// ollama/ollama#16449
#[test]
fn zstd_is_named_and_repaired_for_driver_535() {
    let scratch = Scratch::new();
    scratch
        .ok("cc -shared fill.o -o libfill.so; cc main.c runtime_stub.c smooth.o -L. -lfill -o app");
    let verdict = scratch
        .exits(1, "cuship compat libfill.so --gpu A100 --driver 535.104.05")
        .out;
    assert_has(
        &verdict,
        &[
            "zstd",
            "device kernel image is invalid",
            "recompress PATH --min-driver 535",
        ],
    );
    let (size, images) = (
        scratch.size("libfill.so"),
        "LD_LIBRARY_PATH=. ./app | cut -d' ' -f1",
    );
    let before = scratch.ok(images);
    scratch.ok("cuship recompress libfill.so --min-driver 535 --in-place; cuship compat libfill.so --gpu A100 --driver 535 --strict");
    assert!(scratch.size("libfill.so") > size);
    assert_eq!(scratch.ok(images), before);
}

/// microsoft/onnxruntime#26282
#[test]
fn a_dry_run_measures_every_codec() {
    let scratch = Scratch::new();
    let report = scratch.json("cuship recompress libsample.so --dry-run");
    assert_eq!(list(&report["codecs"]).len(), 3);
    for trial in list(&report["codecs"]) {
        scratch.ok(&format!(
            "cuship recompress libsample.so --compress {} -o out.so",
            text(&trial["codec"])
        ));
        assert_eq!(trial["size_after"], scratch.size("out.so"));
    }
}

/// pytorch/pytorch#157791
#[test]
fn objects_come_with_a_warning() {
    assert_has(
        &Scratch::new()
            .exits(
                0,
                "cuship prune smooth.o --gpu H100 --compress zstd -o out.o",
            )
            .err,
        &["nvlink"],
    );
}
