//! What is read, by what it is known, and what happens to the rest.

use crate::common::{Scratch, assert_has, children, list, text};

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";

/// With `a.whl`, which holds the sample library.
fn with_wheel() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p a a-1.dist-info; cp libsample.so a; echo 'a/libsample.so,sha256=x,1' > a-1.dist-info/RECORD
        python3 -m zipfile -c a.whl a a-1.dist-info");
    scratch
}

fn file_names(scratch: &Scratch, path: &str) -> Vec<String> {
    let report = scratch.json(&format!("cuship size {path} --by file"));
    let rows = children(&report["total"]).iter();
    let mut names: Vec<String> = rows.map(|row| text(&row["name"]).into()).collect();
    names.sort();
    names
}

#[test]
fn packages_are_known_by_their_contents() {
    let scratch = with_wheel();
    scratch.ok("for name in a.whl.1 bare a.jar a.nupkg zip.tar.gz; do cp a.whl $name; done
        tar cf plain a; tar cf v7 --format=v7 a; tar czf x.tgz a; cp x.tgz gzip.tar.xz; gzip -k libsample.so
        cp x.tgz padded.tgz; head -c 5000 /dev/zero >> padded.tgz; cp libsample.so library.whl");
    let all = scratch.images("libsample.so");
    let names = "a.whl.1 bare a.jar a.nupkg zip.tar.gz plain v7 gzip.tar.xz padded.tgz libsample.so.gz library.whl";
    for name in names.split(' ') {
        assert_eq!(scratch.images(name), all, "{name}");
    }
    scratch.ok("cuship prune x.tgz --gpu T4 -o o.tar.gz; gzip -t o.tar.gz; cuship prune a.whl.1 --gpu T4 -o y.whl");
    scratch.exits(1, "cuship diff bare y.whl --fail-on lost-gpu");
    scratch.refused("cuship prune bare --gpu T4 -o y.tar");
    let refusal = scratch.refused("cuship prune libsample.so.gz --gpu T4 --in-place");
    assert_has(&refusal, &["read but not rewritten"]);
}

#[test]
fn sparse_members_are_read_and_rewritten() {
    let scratch = Scratch::new();
    // Enough pieces for GNU's form to need an extension header.
    scratch.ok("mkdir p; cp libsample.so p/a.so; echo last > p/z
        for n in 1 2 3 4 5 6 7; do truncate -s +64K p/a.so; echo $n >> p/a.so; done; cp --sparse=always p/a.so p/b.so");
    let all = scratch.images("libsample.so");
    scratch.ok("cuship prune p/a.so --gpu T4 -o expected.so");
    for form in [
        "--format=gnu",
        "--sparse-version=0.0",
        "--sparse-version=0.1",
        "--sparse-version=1.0",
    ] {
        let pax = if form.contains("gnu") {
            ""
        } else {
            "--format=pax"
        };
        scratch.ok(&format!("tar cSf p.tar {pax} {form} p"));
        assert!(scratch.size("p.tar") < scratch.size("p/a.so"), "{form}");
        assert_eq!(scratch.images("p.tar"), all, "{form}");
        scratch.ok("cuship prune p.tar --gpu T4 --in-place --exclude b.so; rm -rf out; mkdir out; tar xf p.tar -C out
            cmp out/p/a.so expected.so; cmp out/p/b.so p/b.so; cmp out/p/z p/z");
    }
}

#[test]
fn inner_packages_are_opened_and_counted_once() {
    let scratch = with_wheel();
    scratch.ok(
        "mkdir dist; tar czf inner.tgz a.whl; python3 -m zipfile -c dist/outer.zip inner.tgz
        echo data > d.npy; python3 -m zipfile -c dist/d.npz d.npy; gzip < d.npy > dist/d.gz",
    );
    let inner = "outer.zip/inner.tgz/a.whl";
    let names = file_names(&scratch, "dist").join(" ");
    assert_eq!(
        names,
        format!("d.gz d.npz {inner}/a-1.dist-info/RECORD {inner}/a/libsample.so")
    );
    let total = &scratch.json("cuship size dist/outer.zip --by file")["total"];
    assert_eq!(total["download"], scratch.size("dist/outer.zip"));
    assert_eq!(
        total["stored"],
        scratch.size("libsample.so") + scratch.size("a-1.dist-info/RECORD")
    );

    let too_deep = scratch.refused("cuship size dist --max-depth 2 --strict");
    assert_has(&too_deep, &[inner, "--max-depth"]);
    let too_many = scratch.refused("cuship size dist/outer.zip --max-members 5");
    assert_has(&too_many, &["--max-members"]);
    let limit = scratch.size("libsample.so") + 1000;
    scratch.ok(&format!("cuship size a.whl --max-unpacked-size {limit}"));
    scratch.refused(&format!(
        "cuship size inner.tgz --max-unpacked-size {limit}"
    ));
}

#[test]
fn an_inner_wheel_is_pruned_as_it_would_be_alone() {
    let scratch = with_wheel();
    scratch.ok("mkdir dist; cp a.whl dist; tar czf dist/all.tgz a.whl; cuship prune a.whl --gpu T4 -o alone.whl
        cuship prune dist --gpu T4 -o out; cmp out/dist/a.whl alone.whl; tar xOf out/dist/all.tgz a.whl | cmp - alone.whl
        cuship prune dist --gpu T4 --in-place; diff -r dist out/dist");
    assert_eq!(scratch.ok("ls dist"), "a.whl\nall.tgz\n");
}

#[test]
fn packages_named_after_their_hash_are_read_and_never_rewritten() {
    let scratch = Scratch::new();
    scratch.ok("touch .wh.libold.so; tar czf layer libsample.so .wh.libold.so; mkdir -p blobs/sha256
        mv layer blobs/sha256/$(sha256sum layer | cut -c-64); tar cf image.tar main.c blobs; cuship size image.tar --strict");
    assert_eq!(scratch.images("image.tar"), scratch.images("libsample.so"));
    let summary = scratch.ok("cuship prune image.tar --gpu T4 -o out.tar; cmp image.tar out.tar");
    assert_has(&summary, &["blobs/sha256/"]);
    scratch.refused("cuship prune image.tar --gpu T4 --dry-run --strict");
}

#[test]
fn reading_follows_an_environments_links() {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p env/{bin,lib} cache/pkg; cp libsample.so cache/a.so; cp fill.o cache/pkg; touch env/pyvenv.cfg; cd env
        ln -s ../../cache/a.so lib/a.so; ln -s a.so lib/b.so; ln -s ../../cache/pkg lib/pkg; ln -s . ../cache/pkg/loop
        ln -s lib lib64; ln -s .. up; ln -s /usr/lib system; ln -s ../../smooth.o bin/python; ln -s gone lib/notes.txt");
    assert_eq!(
        file_names(&scratch, "env --strict"),
        ["lib/a.so", "lib/pkg/fill.o", "pyvenv.cfg"]
    );
    let summary = scratch.ok("cuship prune env --gpu T4 --in-place; cmp cache/a.so libsample.so");
    assert_has(&summary, &["env/lib/a.so"]);
    let dangling = scratch.refused("ln -s gone env/lib/libgone.so.1; cuship check env --strict");
    assert_has(&dangling, &["libgone.so.1", "leads nowhere"]);
}

#[test]
fn what_cannot_be_read_is_named() {
    let scratch = with_wheel();
    scratch.write("bad/lfs.so", LFS_POINTER);
    scratch.write("bad/lfs.whl", LFS_POINTER);
    scratch.write("bad/page.a", "<html>Not found</html>");
    scratch.write("bad/x.tar.lz4", b"\x04\x22\x4d\x18....");
    scratch.ok("touch bad/empty.so.1 bad/empty.tar; head -c 3000 a.whl > bad/short; head -c 100 libsample.so > bad/cut
        gzip < libsample.so > whole.gz; head -c 3000 whole.gz > bad/libx.so.gz; cp libsample.so bad");
    let cases = [
        ("lfs.so", "Git LFS"),
        ("lfs.whl", "Git LFS"),
        ("page.a", "no known format"),
        ("x.tar.lz4", "LZ4"),
        ("empty.so.1", "empty"),
        ("empty.tar", "empty"),
        ("short", "truncated"),
        ("cut", "truncated"),
        ("libx.so.gz", "cannot unpack"),
    ];
    for (name, cause) in cases {
        assert_has(
            &scratch.refused(&format!("cuship size bad/{name}")),
            &[name, cause],
        );
    }
    for (status, command) in [
        (0, "size bad"),
        (0, "prune bad --gpu T4 -n"),
        (0, "recompress bad -n --compress lz4"),
        (2, "diff a.whl bad"),
        (2, "check bad --select size-budget"),
        (2, "compat bad"),
        (2, "doctor bad --gpu H100"),
    ] {
        let run = scratch.exits(status, &format!("cuship {command} --format json"));
        assert_has(&run.err, &["files not read", "bad/cut"]);
        assert_has(&run.out, &["\"unread\"", "bad/lfs.so", "bad/cut"]);
        // doctor opens no package.
        assert_eq!(
            run.out.contains("bad/x.tar.lz4") && run.out.contains("bad/short"),
            !command.starts_with("doctor")
        );
        scratch.refused(&format!("cuship {command} --strict"));
    }
    scratch.ok("cuship compat bad --exclude 'lfs.*,page.a,x.*,empty.*,short,cut,*.gz'");
    let report = scratch.json("cuship size bad");
    assert_eq!(list(&report["unread"]).len(), cases.len());
}

#[test]
fn ordinary_files_are_no_error_but_pass_no_gate() {
    let scratch = Scratch::new();
    scratch.write("env/libc.so", "/* GNU ld script */\nGROUP ( libc.so.6 )\n");
    scratch.write("env/ld.so.8", ".\\\" A manual page\n.TH ld.so 8\n");
    scratch.write("env/ld.so.conf", "include x\n");
    scratch.write("env/table.lz4", b"\x04\x22\x4d\x18....");
    scratch.ok("gzip -k env/ld.so.8; head -c 12 env/ld.so.8.gz > env/cut.json.gz; mkdir empty");
    let run = scratch.exits(0, "cuship size env env/libc.so env/ld.so.8.gz --strict");
    assert_eq!(run.err, "");
    for gate in [
        "check env",
        "check empty",
        "check env/libc.so",
        "diff env empty",
    ] {
        assert_has(&scratch.refused(&format!("cuship {gate}")), &["no binary"]);
    }
}

#[test]
fn bare_lto_ir_is_an_ordinary_file() {
    let scratch = Scratch::new();
    scratch.write("pkg/ltoir.fatbin", b"\xedCN\x7f and more");
    let report = scratch.json("cp libsample.so pkg; cuship size pkg --strict");
    assert!(list(&report["unread"]).is_empty());
}

#[test]
fn a_plain_tarball_is_read_with_no_copy() {
    let scratch = Scratch::new();
    scratch.ok("head -c 2M /dev/zero > padding; tar cf a.tar padding libsample.so");
    assert_has(
        &scratch.ok("ulimit -f 1000; cuship size a.tar --by file"),
        &["libsample.so"],
    );
}
