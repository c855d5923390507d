use crate::common::{Scratch, assert_has, list};

#[test]
fn a_tree_is_pruned_by_rename_and_never_through_a_link() {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p env/lib outside; ln libsample.so env/lib/a.so; ln libsample.so env/lib/b.so; cp libsample.so outside/c.so
        cp libsample.so env/lib/excluded.so; ln -s ../../outside/c.so env/lib/c.so; ln -s ../outside env/more");
    let report = scratch.json("cuship prune env --gpu H100 --in-place --exclude 'excl*'");
    assert_eq!(list(&report["inputs"][0]["files"]).len(), 1);
    scratch.ok("for file in libsample.so outside/c.so env/lib/excluded.so; do cmp $file $ROOT/fixtures/libsample.so; done; test env/lib/a.so -ef env/lib/b.so");
    assert_eq!(scratch.images("env/lib/b.so"), "sm_90a");
    assert_has(
        &scratch.exits(1, "cuship compat env --gpu T4").out,
        &["was pruned for sm_90 (H100)", "reinstall"],
    );
}

#[test]
fn the_rest_of_a_tree_goes_on_past_a_bad_file() {
    let scratch = Scratch::new();
    scratch.ok(
        "mkdir env; cp libsample.so fill.fatbin env; head -c 50000 libsample.so > env/short.so",
    );
    let run = scratch.exits(2, "cuship prune env --gpu T4 -o out");
    assert_has(&run.err, &["env/short.so", "truncated"]);
    assert_has(&run.out, &["nothing for sm_75 (T4) in: fill.fatbin"]);
    assert_eq!(scratch.images("out/env/libsample.so"), "sm_75");
    scratch.ok("cmp env/short.so out/env/short.so");
}

#[test]
fn tarballs_keep_modes_and_links_and_are_reproducible() {
    let scratch = Scratch::new();
    scratch.ok("mkdir pkg; cp libsample.so pkg/a.so; chmod 710 pkg/a.so; ln pkg/a.so pkg/hard.so; ln -s a.so pkg/soft.so; tar czf pkg.tar.gz pkg
        cuship prune pkg.tar.gz --gpu T4 -o one.tar.gz -j1; cuship prune pkg.tar.gz --gpu T4 -o four.tar.gz -j4; cmp one.tar.gz four.tar.gz
        mkdir out; tar xzf one.tar.gz -C out; test -L out/pkg/soft.so; test out/pkg/a.so -ef out/pkg/hard.so");
    assert_eq!(scratch.ok("stat -c %a out/pkg/a.so"), "710\n");
    assert_eq!(scratch.images("out/pkg/a.so"), "sm_75");
}

#[test]
fn member_names_never_reach_the_disk() {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p work/deep; tar cPf work/deep/evil.tar --transform 's|smooth.o|../escaped.o|' --transform \"s|fill.o|$PWD/absolute.o|\" smooth.o fill.o");
    let before = scratch.ok("find . | sort");
    scratch.ok("cd work/deep; cuship prune evil.tar --gpu T4 --in-place; cuship size evil.tar");
    assert_eq!(scratch.ok("find . | sort"), before);
}

#[test]
fn a_write_that_is_cut_short_leaves_files_whole_for_a_second_run() {
    let scratch = Scratch::new();
    scratch.ok(
        "mkdir env; cp libsample.so smooth.o fill.o env; cuship prune env --gpu H100 -o expected",
    );
    // With the signal ignored the write fails, as on a full disk; otherwise the signal kills.
    for trap in ["trap '' XFSZ;", ""] {
        for kibibytes in [0, 8, 16, 24] {
            scratch.ok("cp libsample.so smooth.o fill.o env; rm -f env/*.json");
            assert_ne!(
                scratch
                    .run(&format!(
                        "{trap} ulimit -c 0 -f {kibibytes}; cuship prune env --gpu H100 --in-place"
                    ))
                    .code,
                Some(0)
            );
            scratch.ok("for file in libsample.so smooth.o fill.o; do cmp -s env/$file $file || cmp env/$file expected/env/$file; done");
            scratch.ok("cuship prune env --gpu H100 --in-place; diff -r env expected/env");
        }
    }
}

#[test]
fn limits_refuse_quickly_and_can_be_raised() {
    let scratch = Scratch::new();
    scratch.ok("tar czf pkg.tar.gz smooth.o fill.o");
    for (flag, low) in [
        ("--max-members", "1"),
        ("--max-unpacked-size", "1kB"),
        ("--max-image-size", "100"),
    ] {
        assert_has(
            &scratch.refused(&format!("cuship size pkg.tar.gz {flag} {low}")),
            &[flag],
        );
        scratch.ok(&format!("cuship size pkg.tar.gz {flag} 1000000"));
    }
}

#[test]
fn exclusions_match_however_they_are_spelled_and_add_up() {
    let scratch = Scratch::new();
    scratch.ok("install -D smooth.o -t up/env/nvidia; install -D fill.o -t up/env/ours; install -D fill.o -t up/env/vendored; echo 'exclude = \"vendored\"' > cuship.toml");
    for (pattern, left) in [
        ("nvidia", 1),
        ("$PWD/up/env/nvidia", 1),
        ("./up/env/nvidia/", 1),
        ("nvidia,ours", 0),
        ("env", 2),
        ("up/env", 0),
        ("p/env", 2),
    ] {
        assert_eq!(
            list(
                &scratch.json(&format!(
                    "cuship prune up/env --gpu T4 -n --exclude {pattern}"
                ))["inputs"][0]["files"]
            )
            .len(),
            left,
            "{pattern}"
        );
    }
    assert_has(
        &scratch
            .exits(0, "cuship prune $PWD/up/env --gpu T4 -n --exclude up")
            .err,
        &["--exclude up matches no binary"],
    );
}

#[test]
fn outputs_never_meet_their_inputs() {
    let scratch = Scratch::new();
    scratch.ok("install -D smooth.o -t p/p; install -D fill.o p/p/p/smooth.o; tar czf p.tar.gz p; cd p; cuship prune . --gpu T4 -o ../beside");
    for (arguments, cause) in [
        ("p/p -o .", "inside"),
        ("p -o p/out", "inside"),
        ("p.tar.gz -o out", "extension"),
        ("fill.o typo.o -o out/", "typo.o: No such file"),
    ] {
        assert_has(
            &scratch.refused(&format!("cuship prune --gpu T4 {arguments}")),
            &[cause],
        );
    }
    scratch.ok("cmp smooth.o p/p/smooth.o");
}

#[test]
fn a_gate_does_not_pass_on_packages_that_it_did_not_open() {
    assert_has(
        &Scratch::new().refused("mkdir dist; touch dist/k.whl; cuship compat dist --gpu V100"),
        &["dist/k.whl (it is empty)", "nothing was examined"],
    );
}

#[test]
fn a_file_that_tar_was_given_twice_is_pruned() {
    let scratch = Scratch::new();
    scratch.ok(
        "install -D smooth.o -t d; tar cf k.tar d d/smooth.o; cuship prune k.tar --gpu T4 --in-place; tar xf k.tar",
    );
    assert_eq!(scratch.images("d"), "sm_75");
}

#[test]
fn a_member_whose_size_is_in_a_pax_header_keeps_the_rest_of_it() {
    let scratch = Scratch::new();
    let name = "long".repeat(40) + ".o";
    scratch.ok(&format!(
        "cp smooth.o {name}; tar cf k.tar --format pax --owner 3000000 --pax-option size:=$(stat -c %s smooth.o) {name}
        cuship prune k.tar --gpu T4 --in-place; mkdir out; tar xf k.tar --no-same-owner -C out"
    ));
    assert_has(&scratch.ok("tar tvf k.tar --numeric-owner"), &["3000000/"]);
    assert_eq!(scratch.images(&format!("out/{name}")), "sm_75");
}

#[test]
fn a_zip_keeps_its_comments_and_extra_fields() {
    let scratch = Scratch::new();
    scratch.ok("printf 'of the library\\nof the source\\nof the whole\\n' | zip -qcz a.zip libsample.so main.c; cuship prune a.zip --gpu H100 -o b.zip; unzip -t b.zip");
    let describe = |name: &str| {
        scratch.ok(&format!(
            "python3 -c \"import zipfile; z = zipfile.ZipFile('{name}'); print(z.comment, [(i.comment, i.extra) for i in z.infolist()[:2]])\""
        ))
    };
    assert_has(
        &describe("a.zip"),
        &["of the whole", "of the library", "UT"],
    );
    assert_eq!(describe("b.zip"), describe("a.zip"));
    assert!(scratch.size("b.zip") < scratch.size("a.zip"));
}
