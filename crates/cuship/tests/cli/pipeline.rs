//! Images that are pruned day after day, and the layouts and tarballs of other tools.

use crate::common::image::{blob_path, document, layers, manifest, with_image};
use crate::common::{Scratch, assert_has, text};

fn digests(scratch: &Scratch, layout: &str) -> Vec<String> {
    layers(scratch, layout)
        .iter()
        .map(|path| path.rsplit('/').next().unwrap().to_owned())
        .collect()
}

/// `next` is `image` with one more layer, which holds these files.
fn add_top(scratch: &Scratch, files: &str) {
    scratch.ok(&format!(
        "rm -rf next; tar czf 5.tar.gz {files}; $ROOT/fixtures/layout.sh next {{1,2,3,4,5}}.tar.gz"
    ));
}

#[test]
fn a_change_at_the_top_changes_no_other_layer() {
    let scratch = with_image();
    add_top(&scratch, "fill.o");
    scratch.ok("cuship prune image --gpu H100 -o one; cuship prune next --gpu H100 -o two");
    let (one, two) = (digests(&scratch, "one"), digests(&scratch, "two"));
    assert_eq!((&one[..4], &one[4]), (&two[..4], &two[5]));
    let owners = scratch.ok(&format!(
        "tar tvf {} --numeric-owner | grep site",
        layers(&scratch, "one")[4]
    ));
    assert!(
        owners.lines().all(|line| line.contains(" 7/8 ")),
        "{owners}"
    );
}

#[test]
fn a_known_layer_is_not_read_and_gives_the_same_image() {
    for flags in [
        "--gpu H100",
        "--gpu A100 --strip --link-duplicates --compress zstd --remove motd",
    ] {
        let scratch = with_image();
        add_top(&scratch, "fill.o");
        let prune = |rest: &str| {
            let mut report =
                scratch.json(&format!("cuship prune {flags} {rest}"))["inputs"][0].take();
            report["output"].take();
            report
        };
        let expected = prune("next -o plain");
        prune("image --layer-cache cache -o out");
        // Without its result at the destination, a layer is read after all.
        assert_eq!(prune("next --layer-cache cache -o fresh"), expected);
        scratch.ok(&format!("rm {}", layers(&scratch, "next")[..4].join(" ")));
        assert_eq!(prune("next --layer-cache cache -o out"), expected);
        assert_has(
            &scratch.refused("cuship prune next --gpu T4 --layer-cache cache -o out"),
            &["missing"],
        );
    }
}

#[test]
fn the_cache_follows_the_plan_and_survives_damage_and_company() {
    let scratch = with_image();
    scratch.ok("cuship prune image --gpu H100 --layer-cache cache -o out; mkdir -p top/site/k; touch top/site/k/.wh.libsame.so top/site/k/.wh.libk.so; cp fill.o top");
    add_top(&scratch, "-C top .");
    scratch.ok("cuship prune next --gpu H100 -o plain; cuship prune next --gpu H100 --layer-cache cache -o out
        for entry in cache/v1/*; do printf 1234 | dd of=$entry bs=1 seek=20 conv=notrunc; done
        echo a b c d | xargs -n1 -P4 cuship prune next --gpu H100 --layer-cache cache -o");
    for layout in ["out", "a", "b", "c", "d"] {
        assert_eq!(manifest(&scratch, layout), manifest(&scratch, "plain"));
    }
    scratch.ok("cuship prune next --gpu H100 --layer-cache cache --layer-cache-size 1000 -o out; test $(cat cache/v1/* | wc -c) -le 1000");
}

#[test]
fn tells_the_digest_and_compresses_as_asked() {
    let scratch = with_image();
    let summary = scratch
        .ok("cuship prune image --gpu H100 --layer-compression zstd --digest-file digest -o out");
    let digest = scratch.ok("cat digest");
    assert_eq!(
        document(&scratch, "out/index.json")["manifests"][0]["digest"],
        digest
    );
    assert_has(&summary, &[&digest]);
    assert!(text(&manifest(&scratch, "out")["layers"][1]["mediaType"]).ends_with("+zstd"));
    scratch.ok(&format!("zstd -t < {}", layers(&scratch, "out")[1]));
    assert_has(
        &scratch.refused("cuship prune image --gpu H100 --digest-file fill.cu -o out"),
        &["holds something else"],
    );
}

#[test]
fn a_run_beside_another_keeps_its_blobs() {
    let scratch = with_image();
    // While the layout is held, one run waits to add a tag that needs a layer, and the other to remove that layer.
    scratch.ok("cp -r image original; exec 3< image; flock 3
        cuship prune oci:image:1 --remove motd -o oci:image:slim 3<&- & one=$!; cuship prune oci:image:1 --gpu H100 --in-place 3<&- & other=$!
        timeout 60 sh -c \"until [ \\$(grep -cE -e '-> FLOCK.* ($one|$other) ' /proc/locks) = 2 ]; do sleep 0.05; done\"
        flock -u 3; wait $one; wait $other; cuship size oci:image:slim; cuship size oci:image:1");
}

#[test]
fn names_that_are_not_text_stay_apart() {
    let scratch = Scratch::new();
    scratch.ok(r"for name in $'caf\xe8' $'caf\xe9'; do install -D libsample.so root/$name/l.so; done; tar cf l.tar -C root .; $ROOT/fixtures/layout.sh image l.tar
        for _ in 1 2; do cuship prune image --gpu H100 --layer-cache cache -o out; done");
    assert_eq!(
        scratch.ok(&format!(
            "tar tvf {} | grep -a l.so | grep -ac ' 37...'",
            layers(&scratch, "out")[0]
        )),
        "2\n"
    );
}

/// Puts a document into the layout `image`, and returns its descriptor.
fn store(scratch: &Scratch, kind: &str, contents: &serde_json::Value) -> serde_json::Value {
    scratch.write("blob", contents.to_string());
    let hash = scratch
        .ok("hash=$(sha256sum blob | cut -c-64); cp blob image/blobs/sha256/$hash; printf $hash");
    serde_json::json!({ "mediaType": format!("application/vnd.oci.image.{kind}.v1+json"), "digest": format!("sha256:{hash}"), "size": scratch.size("blob") })
}

#[test]
fn takes_what_other_tools_leave_in_a_layout() {
    let scratch = with_image();
    let mut own = manifest(&scratch, "image");
    let mut config = document(&scratch, &blob_path("image", &own["config"]));
    config["moby.buildkit.cache.v0"] = "e30=".into();
    own["config"] = store(&scratch, "config", &config);
    let mut absent = own.clone();
    absent["config"]["digest"] = format!("sha256:{}", "0".repeat(64)).into();
    let platforms =
        [("arm64", &own), ("amd64", &own), ("s390x", &absent)].map(|(cpu, manifest)| {
            let mut entry = store(&scratch, "manifest", manifest);
            entry["platform"] = serde_json::json!({ "os": "linux", "architecture": cpu });
            entry
        });
    let mut top = store(
        &scratch,
        "index",
        &serde_json::json!({ "schemaVersion": 2, "manifests": platforms }),
    );
    top["artifactType"] = "application/vnd.oci.image.config.v1+json".into();
    scratch.write(
        "image/index.json",
        serde_json::json!({ "schemaVersion": 2, "manifests": [top] }).to_string(),
    );

    let run = scratch.exits(0, "cuship prune image --gpu H100 -o docker-archive:out.tar:app; tar xOf out.tar manifest.json");
    assert_has(&run.err, &["linux/s390x, which it does not hold"]);
    assert_has(&run.out, &["app:latest"]);
    assert!(!scratch.ok("strings out.tar").contains("moby.buildkit"));
    assert_has(
        &scratch
            .exits(0, "cuship prune image --remove nothing -o other.tar")
            .err,
        &["no name"],
    );
}

#[test]
fn other_kinds_of_place_are_refused() {
    let scratch = with_image();
    for (place, advice) in [
        ("docker-daemon:app:1", "docker load"),
        ("containers-storage:app", "podman"),
        ("dir:copy", "skopeo"),
        ("docker:app", "docker://"),
    ] {
        assert_has(
            &scratch.refused(&format!("cuship prune image --gpu H100 -o {place}")),
            &[advice],
        );
        assert!(!scratch.path(place).exists());
    }
}

#[test]
fn a_large_layer_gets_the_access_rules_of_the_other_blobs() {
    let scratch = with_image();
    scratch.ok("head -c 17M /dev/urandom > weights; cp libsample.so libmore.so");
    add_top(&scratch, "weights libmore.so");
    scratch.ok("setfacl -d -m u:1234:r next/blobs/sha256; cuship prune oci:next:1 --gpu H100 -o oci:next:2");
    let shared =
        "for blob in $(find next/blobs -size +16M); do getfacl $blob; done | grep -c user:1234";
    assert_eq!(scratch.ok(shared), "1\n");
}
