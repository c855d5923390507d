//! Container images in layouts and tarballs.

use crate::common::image::{blob_path, document, layers, manifest, with_image};
use crate::common::{Scratch, assert_has, list, text};

#[test]
fn only_the_layers_that_change_get_new_digests() {
    let scratch = with_image();
    let summary = scratch.ok("cuship prune image --gpu H100 -o out");
    assert_has(&summary, &["download:", "later layers hide: 152.6 KiB"]);
    let (old, new) = (layers(&scratch, "image"), layers(&scratch, "out"));
    let is_same = |index: usize| old[index].replace("image/", "out/") == new[index];
    assert_eq!([0, 1, 2, 3].map(is_same), [true, false, true, true]);
    assert_eq!(
        scratch.ok(&format!("tar tf {}", new[4])),
        "cuship-pruned.json\nsite\nsite/k-1.dist-info\nsite/k-1.dist-info/RECORD\n"
    );

    let config = blob_path("out", &manifest(&scratch, "out")["config"]);
    let config = document(&scratch, &config);
    assert_eq!(config["config"]["Labels"]["cuship.gpus"], "sm_90");
    for (layer, id) in new.iter().zip(list(&config["rootfs"]["diff_ids"])) {
        let hash = scratch.ok(&format!("gzip -dc {layer} | sha256sum"));
        assert_eq!(text(id), format!("sha256:{}", &hash[..64]));
    }
    scratch.ok("cuship prune image --gpu H100 -o again -j 1; diff -r out again");
}

#[test]
fn a_rewritten_layer_keeps_all_but_the_sizes() {
    let scratch = with_image();
    scratch.ok(
        "cuship prune image --gpu H100 -o out; cuship prune libsample.so --gpu H100 -o alone.so",
    );
    let new = layers(&scratch, "out");
    let listing = |layer: &str| scratch.ok(&format!("tar tvf {layer} | awk '{{$3 = 0; print}}'"));
    assert_eq!(listing(&new[1]), listing("2.tar.gz"));
    scratch.ok(&format!(
        r#"mkdir root; tar xf {} -C root; tar xf {} -C root; cmp root/site/k/libsame.so alone.so; test ! -s root/site/old/libold.so
        test $(grep -c ",$(stat -c %s alone.so)\b" root/site/k-1.dist-info/RECORD) = 2"#,
        new[1], new[4]
    ));
}

#[test]
fn reports_see_the_merged_files() {
    let scratch = with_image();
    scratch.ok(
        "mkdir -p 5/site/k; touch 5/site/k/.wh..wh..opq; cp fill.o 5/site/k; tar cf 5.tar -C 5 site
        $ROOT/fixtures/layout.sh opaque {1,2,3,4}.tar.gz 5.tar",
    );
    assert_eq!(scratch.images("image"), scratch.images("libsample.so"));
    assert_eq!(scratch.images("opaque"), scratch.images("fill.o"));
    assert_has(
        &scratch.ok("cuship size image"),
        &["ADD 2.tar.gz", "site/old/libold.so"],
    );
    assert_has(
        &scratch.ok("cuship size image --by package --format csv"),
        &[",k\n"],
    );
    scratch.ok("cuship compat image --gpu H100; cuship diff image image; cuship recompress image -o packed");
}

#[test]
fn every_kind_of_place_holds_the_same_image() {
    let scratch = with_image();
    scratch.ok("cuship prune image --gpu H100 -o plain; cuship prune image --gpu H100 -o a.tar
        cuship prune a.tar --gpu H100 -o b/; tar czf c.tgz -C image .; cuship prune c.tgz --gpu H100 -o c/
        cuship prune image --gpu H100 --in-place");
    for layout in ["b", "c", "image"] {
        assert_eq!(manifest(&scratch, layout), manifest(&scratch, "plain"));
    }
    assert_eq!(
        scratch.ok("ls image/blobs/*"),
        scratch.ok("ls plain/blobs/*")
    );
}

#[test]
fn one_of_several_tags_has_to_be_chosen() {
    let scratch = with_image();
    scratch.ok("cuship prune image --gpu H100 -o oci:image:small");
    assert_has(&scratch.refused("cuship size image"), &["--tag", "small"]);
    assert_eq!(
        scratch.images("image --tag 1"),
        scratch.images("libsample.so")
    );
    assert_ne!(
        scratch.images("oci:image:small"),
        scratch.images("libsample.so")
    );
    let message = scratch.refused("cuship size oci:image:1 --platform linux/arm64");
    assert_has(&message, &["linux/amd64"]);
}

#[test]
fn doctor_takes_the_images_own_environment() {
    let scratch = Scratch::new();
    scratch.ok(r#"mkdir -p root/{app,opt/k}; echo 'int f() { return 1; }' > f.c; echo 'int f(); int g() { return f(); }' > g.c
        cc -shared -nostdlib f.c -Wl,-soname,libcublas.so.12 -o root/opt/k/libcublas.so.12; ln -s /opt/k root/opt/link
        cc -nostdlib -e g g.c root/opt/k/libcublas.so.12 -o root/app/app; tar cf root.tar -C root .
        $ROOT/fixtures/layout.sh lost root.tar; ENVIRONMENT='"LD_LIBRARY_PATH=/opt/link"' $ROOT/fixtures/layout.sh found root.tar"#);
    let doctor = "LD_LIBRARY_PATH=$PWD/root/opt/k cuship doctor --gpu H100 --driver 580";
    assert!(!scratch.ok(&format!("{doctor} found")).contains("libcublas"));
    assert_has(
        &scratch.run(&format!("{doctor} lost")).out,
        &["libcublas.so.12"],
    );
}

#[test]
fn a_damaged_image_is_refused_and_nothing_is_written() {
    let scratch = with_image();
    let layer = layers(&scratch, "image")[1].replace("image/", "bad/");
    for (damage, cause) in [
        ("echo '{' > bad/index.json".to_owned(), "malformed"),
        ("sed -i 's,sha256:,sha256:../../,' bad/index.json".into(), "digest"),
        (format!("rm {layer}"), "sha256"),
        (format!("truncate -s 500 {layer}"), "500 bytes"),
        (format!("printf 1234 | dd of={layer} bs=1 seek=4 conv=notrunc"), "digest is wrong"),
        (
            "ln -s b a; ln -s a b; tar cf l.tar a b; tar rf l.tar --transform 's,^,a/,' fill.o; $ROOT/fixtures/layout.sh bad l.tar".into(),
            "loop of links",
        ),
    ] {
        scratch.ok(&format!("rm -rf bad; cp -r image bad; {damage}"));
        assert_has(&scratch.refused("cuship prune bad --gpu H100 -o out"), &[cause]);
        assert!(!scratch.path("out").exists(), "{damage}");
    }
}

#[test]
fn a_decompression_bomb_is_refused() {
    let scratch = Scratch::new();
    scratch.ok("truncate -s 1200M zeros; tar c zeros | zstd -1 > bomb.tar.zst; $ROOT/fixtures/layout.sh bomb bomb.tar.zst");
    assert_has(&scratch.refused("cuship size bomb"), &["--max-expansion"]);
}
