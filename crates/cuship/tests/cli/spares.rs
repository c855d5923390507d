//! Stubs that restore their libraries from a store.

use crate::common::spare::{ACTIONS, pruned, recorded};
use crate::common::{Scratch, assert_has, image, list, text};

const PROGRAM: &str = "out/env/bin/program";

fn fetches(log: &str) -> usize {
    log.matches("cuship: fetched liblarge.so.1").count()
}

#[test]
fn a_program_cannot_tell_whichever_use_comes_first() {
    for binding in ["-Wl,-z,lazy", "-Wl,-z,now -no-pie"] {
        let scratch = recorded(binding);
        let report =
            scratch.json("cuship prune env --usage usage.json --spare store --strip -o out");
        let stubs = list(&report["inputs"][0]["stubs"]);
        assert_eq!(
            stubs
                .iter()
                .map(|stub| text(&stub["name"]))
                .collect::<Vec<_>>(),
            [
                "lib/liblarge.so.1",
                "lib/libplugin.so",
                "lib/parts/libpart.so"
            ]
        );
        assert_eq!(
            stubs[0]["size_after"],
            scratch.size("out/env/lib/liblarge.so.1")
        );
        // The recorded workload does not depend on the store.
        assert_eq!(
            scratch
                .exits(0, &format!("CUSHIP_SPARE=nowhere {PROGRAM}"))
                .err,
            ""
        );
        for action in ACTIONS.split(' ').chain([ACTIONS]) {
            let expected = scratch.ok(&format!("env/bin/program {action}"));
            assert!(!expected.is_empty());
            assert_eq!(
                scratch.ok(&format!("timeout 60 {PROGRAM} {action}")),
                expected,
                "{binding} {action}"
            );
        }
    }
}

#[test]
fn many_processes_and_threads_fetch_once() {
    let scratch = pruned();
    let run = scratch.exits(0, &format!("seq 32 | xargs -P32 -I{{}} {PROGRAM} threads"));
    assert_eq!(
        (run.out.matches("32").count(), fetches(&run.err)),
        (32, 1),
        "{}",
        run.err
    );
    assert_eq!(
        scratch
            .exits(0, &format!("rm -r store; {PROGRAM} threads"))
            .err,
        ""
    );
}

#[test]
fn only_the_very_bytes_are_loaded() {
    let scratch = pruned();
    for (damage, cause) in [
        (
            "for blob in copy/*; do truncate -s -9 $blob; done",
            "damaged",
        ),
        (
            "for blob in copy/*; do zstd -qfo $blob < env/lib/libhost.so; done",
            "other bytes",
        ),
        ("rm copy/*", "it has no"),
        ("rm -r copy", "no such directory"),
    ] {
        scratch.ok(&format!("rm -rf copy; cp -r store copy; {damage}"));
        assert_has(
            &scratch
                .exits(127, &format!("CUSHIP_SPARE=copy {PROGRAM} variadic"))
                .err,
            &["liblarge.so.1", "/copy", cause, "CUSHIP_SPARE"],
        );
        for command in ["compat --gpu H100", "doctor"] {
            assert_has(
                &scratch
                    .exits(1, &format!("CUSHIP_SPARE=copy cuship {command} out"))
                    .out,
                &["the store", "/copy"],
            );
        }
        assert_has(
            &scratch.refused("cuship restore out --spare copy"),
            &[cause],
        );
    }
    // A damaged copy in the cache is fetched again.
    let run = scratch.exits(
        0,
        &format!("{PROGRAM} variadic; echo junk >> $(ls .caches/*/*/library); {PROGRAM} variadic"),
    );
    assert_eq!((run.out.as_str(), fetches(&run.err)), ("8\n8\n", 2));
}

#[test]
fn a_kill_during_a_fetch_leaves_nothing_that_is_used() {
    let scratch = pruned();
    // The store's files become pipes, at which the helper waits.
    scratch.ok("cp -r store slow; for blob in slow/*; do rm $blob; mkfifo $blob; done");
    scratch.ok(&format!("CUSHIP_SPARE=slow setsid {PROGRAM} variadic & timeout 60 sh -c 'until ls .caches/*/*/partial; do sleep 0.02; done'; kill -9 -$!"));
    assert_has(
        &scratch
            .exits(
                127,
                &format!("CUSHIP_SPARE=slow CUSHIP_SPARE_TIMEOUT=1 {PROGRAM} variadic"),
            )
            .err,
        &["did not answer, for 1 s"],
    );
    assert_eq!(
        scratch.ok(&format!(
            "{PROGRAM} variadic; ls .caches/*/*/partial || true"
        )),
        "8\n"
    );
}

#[test]
fn a_full_disk_and_a_read_only_root_leave_memory() {
    let scratch = pruned();
    let expected = scratch.ok("env/bin/program registers origin");
    scratch.ok(&format!("{PROGRAM} registers origin; for entry in .caches/*/*; do rm $entry/library; ln -s /dev/full $entry/partial; done"));
    let run = scratch.exits(
        0,
        &format!("CUSHIP_SPARE_CACHE=.caches {PROGRAM} registers origin"),
    );
    assert_eq!(run.out, expected);
    assert_has(&run.err, &["No space left"]);
    assert_eq!(
        scratch.ok(&format!(
            "CUSHIP_SPARE_CACHE=/proc/none {PROGRAM} variadic plugin"
        )),
        "8\n42\n"
    );
}

#[test]
fn the_cache_is_private_and_bounded() {
    let scratch = pruned();
    scratch.ok(&format!("mkdir -p shared/cuship-spare-$(id -u); chmod 777 shared/*; CUSHIP_SPARE_CACHE=shared {PROGRAM} variadic; rmdir shared/*"));
    let copies = || scratch.ok("find .caches -type f -size +1M -printf '%i\\n' | sort -u | wc -l");
    scratch.ok(&format!("{PROGRAM} origin"));
    assert_eq!(copies(), "2\n");
    scratch.ok(&format!(
        "touch -d '1 hour ago' .caches/*/*/lock; CUSHIP_SPARE_CACHE_SIZE=3MiB {PROGRAM} plugin"
    ));
    assert_eq!(copies(), "1\n");
    assert_eq!(scratch.ok(&format!("{PROGRAM} origin")), "7\n");
}

#[test]
fn a_file_that_is_no_recording_is_passed_over_only_with_a_store() {
    let scratch = pruned();
    for text in ["", "Epoch 1: loss 0.3"] {
        scratch.write("other", text);
        let prune = "cuship prune env --usage usage.json --usage other -n";
        assert_has(&scratch.refused(prune), &["other", "not a recording"]);
        scratch.ok(&format!("{prune} --spare new"));
    }
}

#[test]
fn a_log_of_fetches_adds_to_a_recording() {
    let scratch = pruned();
    scratch.ok(&format!(
        "{PROGRAM} variadic 2>&1 | sed 's/^/12:00 pod-1 /' > log"
    ));
    let report = scratch.json("cuship prune env --usage usage.json --usage log --spare new -n");
    assert_eq!(list(&report["inputs"][0]["stubs"]).len(), 2);
    assert!(!scratch.path("new").exists());
    assert_has(
        &scratch.refused("cuship prune env --usage log --spare new -n"),
        &["only adds to a recording"],
    );
}

#[test]
fn restore_puts_libraries_back_for_good() {
    let scratch = pruned();
    assert_has(
        &scratch.ok("cuship compat out --gpu H100"),
        &["depends on the store", "3 stubs"],
    );
    assert_eq!(
        scratch.json("cuship doctor out")["stores"][0]["is_checked"],
        true
    );
    scratch.ok(&format!("cuship restore out/env --only 'liblarge*'; cmp {{,out/}}env/lib/liblarge.so.1; {PROGRAM} origin"));
    scratch.ok("mv store moved; cuship restore out/env --spare moved; diff -r -x cuship-pruned.json env out/env; ! grep stubs out/env/*.json");
}

#[test]
fn a_stub_without_its_helper_says_so() {
    let scratch = pruned();
    scratch.ok("rm out/env/lib/cuship-spare.*");
    assert_has(
        &scratch.exits(127, &format!("{PROGRAM} variadic")).err,
        &["liblarge.so.1", "its helper"],
    );
    assert_has(
        &scratch.exits(1, "cuship doctor out").out,
        &["the helper is missing"],
    );
}

#[test]
fn packages_and_images_carry_the_helper() {
    let scratch = recorded("");
    scratch.write("e-1.dist-info/RECORD", "env/lib/liblarge.so.1,,\n");
    scratch.ok("zip -qr e-1-py3-none-any.whl env e-1.dist-info; tar cf env.tar env; $ROOT/fixtures/layout.sh image env.tar
        for input in *.whl env.tar image; do cuship prune $input --usage usage.json --spare store --in-place; cuship compat $input --gpu H100; done
        unzip -q *.whl -d wheel; mkdir tarball layers; tar xf env.tar -C tarball; grep cuship-spare wheel/*/RECORD");
    for layer in image::layers(&scratch, "image") {
        scratch.ok(&format!("tar xf {layer} -C layers"));
    }
    assert_eq!(scratch.ok("for top in wheel tarball layers; do $top/env/bin/program origin; done; ls store | wc -l"), "7\n7\n7\n3\n");
    scratch.ok("cuship restore *.whl; unzip -q *.whl -d whole; diff -r env whole/env; ! grep cuship-spare whole/*/RECORD");
}

#[test]
fn a_store_that_would_be_lost_or_leak_is_refused() {
    let scratch = recorded("");
    for (flags, cause) in [
        ("--spare env/store", "inside"),
        ("--spare main.c", "main.c"),
        ("--spare https://localhost/a", "--spare-at"),
        (
            "--spare store --spare-at https://me:sesame@localhost/a",
            "password",
        ),
        (
            "--spare store --spare-helper libsample.so",
            "not a build of cuship-spare",
        ),
    ] {
        let message = scratch.refused(&format!(
            "cuship prune env --usage usage.json --in-place {flags}"
        ));
        assert_has(&message, &[cause]);
        assert!(!message.contains("sesame") && scratch.size("env/lib/liblarge.so.1") > 1 << 20);
    }
}

/// The reason why `libx.so`, which is built from `source`, stays beside a `user` of it.
fn obstacle(source: &str, user: &str) -> String {
    let scratch = Scratch::new();
    scratch.write("x.cpp", format!("char ballast[2 << 20] = {{1}};\n{source}"));
    scratch.write("user.cpp", user);
    scratch.write("usage.json", r#"{"usage_version":1,"program":"x","ending":"succeeded","used_gpu":true,"incomplete":[],"libraries":[]}"#);
    scratch.ok("mkdir env; c++ -shared -fPIC x.cpp -o env/libx.so; c++ -shared -fPIC user.cpp -Wl,--no-as-needed -Lenv -lx -o env/user.so");
    let report =
        scratch.json("cuship prune env --usage usage.json --spare store -n --exclude user.so");
    list(&report["inputs"][0]["not_stubbed"])
        .iter()
        .map(|library| text(&library["reason"]))
        .collect()
}

#[test]
fn what_a_stub_cannot_stand_in_for_stays() {
    for (source, user, reason) in [
        (
            "int f() { return 1; }",
            "int f(); auto g() { return f; }",
            "",
        ),
        (
            "int count;",
            "extern int count; int g() { return count; }",
            "data-is-imported",
        ),
        (
            "int f() { return 1; } auto own() { return f; }",
            "int f(); auto g() { return f; }",
            "address-is-compared",
        ),
        (
            "int g(); int f() { return g(); }",
            "int g() { return 1; }",
            "borrows-symbols",
        ),
        (
            "[[gnu::tls_model(\"initial-exec\")]] __thread char t[9000]; char *f() { return t; }",
            "",
            "cannot-load-late",
        ),
    ] {
        assert_eq!(obstacle(source, user), reason, "{source}");
    }
}

/// pyarrow's `_flight` and libarrow_flight both define a type's name.
#[test]
fn a_library_stays_if_its_variable_stands_in_for_that_of_another() {
    let scratch = Scratch::new();
    scratch.ok(r#"mkdir env; cd env; shared() { cc -shared -fPIC -xc - -xnone -Wl,--no-as-needed,-rpath,'$ORIGIN' "$@"; }
        echo 'int both = 7, *own = &both;' | shared -o libsmall.so
        echo 'char ballast[2 << 20] = {1}; int both = 7;' | shared -o large.so -L. -lsmall
        cd ..; cuship record -- true"#);
    let report =
        scratch.json("cuship prune env --usage usage.json --force --spare store --in-place");
    assert_eq!(
        report["inputs"][0]["not_stubbed"][0]["reason"],
        "data-is-imported"
    );
    scratch.ok("LD_PRELOAD=env/large.so /bin/true");
}

#[test]
fn a_failed_restore_and_a_second_prune_leave_the_one_helper() {
    let scratch = crate::common::spare::pruned();
    let failed = scratch
        .exits(2, "cuship restore out/env --spare nowhere")
        .out;
    assert!(!failed.contains("removed"), "{failed}");
    scratch.ok("mkdir -p out/env/lib/deep/er; echo 'char ballast[2 << 20] = {1};' | cc -shared -xc - -o out/env/lib/deep/er/libnew.so
        cuship prune out/env --usage usage.json --force --spare store --in-place; readelf -S out/env/lib/deep/er/libnew.so | grep -q cuship_spare");
    assert_eq!(scratch.ok("find out -name 'cuship-spare*' | wc -l"), "1\n");
    assert_has(
        &scratch
            .exits(0, "LD_PRELOAD=out/env/lib/deep/er/libnew.so /bin/true")
            .err,
        &["fetched libnew.so"],
    );
}
