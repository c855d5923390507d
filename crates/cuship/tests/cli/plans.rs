//! What a plan does with data files, notes, records and names.

use crate::common::{Scratch, assert_has, list, text};

#[test]
fn a_data_file_is_one_file_and_gets_no_note() {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p app model/data; cp libsample.so model/data; echo weights > model/data/0.h; echo header > app/a.h
        zip -qr app/model.pt2 model; zip -q app/model.pt model/data/0.h; cp app/model.pt app/m.npz; cp app/model.pt before
        cuship prune app --gpu H100 --remove '*.h' --in-place; cmp before app/model.pt; cmp before app/m.npz; test ! -e app/a.h");
    assert_eq!(
        scratch.ok("unzip -Z1 app/model.pt2 | sort"),
        scratch.ok("find model -type d -printf '%p/\\n' -o -print | sort")
    );
    assert_eq!(scratch.images("app/model.pt2"), "sm_90a");
}

#[test]
fn a_second_run_completes_a_removal_that_was_killed() {
    for call in 1..=2 {
        let scratch = Scratch::new();
        scratch.write(
            "e/p-1.dist-info/RECORD",
            "p/a.h,sha256=x,0\np/b.h,sha256=x,0\np/c.py,sha256=x,0\n",
        );
        scratch.write("kill.c", "#include <signal.h>\n#include <fcntl.h>\n#include <unistd.h>\nint calls;
            int unlink(const char *path) { if (++calls == CALL) raise(SIGKILL); return unlinkat(AT_FDCWD, path, 0); }");
        scratch.ok(&format!("mkdir e/p; touch e/p/{{a.h,b.h,c.py}}; cc -shared -fPIC -DCALL={call} kill.c -o kill.so"));
        scratch.exits(
            137,
            "LD_PRELOAD=./kill.so cuship prune e --remove '*.h' --in-place; exit",
        );
        scratch.ok("cuship prune e --remove '*.h' --in-place");
        assert_eq!(
            scratch.ok("ls e/p; cut -d, -f1 e/*/RECORD"),
            "c.py\np/c.py\n"
        );
    }
}

#[test]
fn a_variant_does_not_overwrite_another_input() {
    let scratch = Scratch::new();
    scratch.write("a-1.dist-info/METADATA", "Name: a\nVersion: 1\n");
    scratch.write("a-1.dist-info/RECORD", "libsample.so,,\n");
    scratch.ok("zip -qr a-1-py3-none-any.whl libsample.so a-1.dist-info; mkdir out; cp a-1-*.whl out/a-1+sm90-py3-none-any.whl");
    assert_has(
        &scratch.refused("cuship prune a-1-*.whl out/*.whl --gpu H100 --variant sm90 -o out"),
        &["input"],
    );
    scratch.ok("cmp a-1-*.whl out/a-1+sm90-py3-none-any.whl");
}

#[test]
fn a_note_from_a_newer_release_is_not_overwritten() {
    let scratch = Scratch::new();
    scratch.write("env/cuship-pruned.json", r#"{"note_version": 2}"#);
    scratch.ok("cp libsample.so env; cp -r env before; tar cf env.tar env");
    for arguments in ["env --in-place", "env -o out", "env.tar -o out.tar"] {
        assert_has(
            &scratch.refused(&format!("cuship prune --gpu H100 {arguments}")),
            &["version 2 needs a newer cuship"],
        );
    }
    scratch.ok("diff -r env before; test ! -e out -a ! -e out.tar");
}

#[test]
fn dpkgs_sums_hold_afterwards_in_a_tree_and_in_an_image() {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p root/{usr/lib,var/lib/dpkg/info}; cp libsample.so fill.o root/usr/lib; echo text > root/usr/lib/a.h
        (cd root; md5sum usr/lib/* > var/lib/dpkg/info/k:amd64.md5sums); tar cf root.tar -C root .; $ROOT/fixtures/layout.sh image root.tar
        cuship prune root/usr/lib --gpu H100 --remove '*.h' --in-place; cuship prune image --gpu H100 --remove '*.h' -o small");
    let layers = crate::common::image::layers(&scratch, "small").join(" ");
    scratch.ok(&format!(
        "mkdir unpacked; for layer in {layers}; do tar xf $layer -C unpacked; done"
    ));
    for root in ["root", "unpacked"] {
        assert_eq!(
            scratch.ok(&format!("cd {root}; md5sum -c var/lib/dpkg/info/*")),
            "usr/lib/fill.o: OK\nusr/lib/libsample.so: OK\n"
        );
    }
}

#[test]
fn a_tarball_takes_small_and_large_replacements_together() {
    let scratch = Scratch::new();
    scratch.ok("mkdir k out; echo 'char big[9000000] = {1};' | cc -shared fill.o -xc - -o k/libbig.so; cp fill.o smooth.o k; tar cf k.tar k
        cuship prune k.tar --gpu H100 --in-place; tar xf k.tar -C out; cuship prune k --gpu H100 --in-place; diff -r k out/k");
    assert_eq!(scratch.images("out"), "sm_90a");
}

#[test]
fn errors_have_kinds() {
    let scratch = Scratch::new();
    scratch.ok("head -c 100000 libsample.so > cut.so; gzip -k libsample.so; tar cf two.tar *.o");
    for (arguments, kind) in [
        ("cut.so", "damaged"),
        ("libsample.so.gz", "unsupported"),
        ("two.tar --max-members 1", "limit-exceeded"),
    ] {
        let run = scratch.exits(
            2,
            &format!("cuship prune {arguments} --gpu H100 -n --format json"),
        );
        let report: serde_json::Value = serde_json::from_str(&run.out).expect(&run.err);
        assert_eq!(
            text(&list(&report["errors"])[0]["kind"]),
            kind,
            "{arguments}"
        );
    }
}
