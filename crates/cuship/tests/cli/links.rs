//! `prune --link-duplicates`, and the advice of `size`.

use crate::common::{Scratch, list, text};

/// Three names of one library, as a wheel has them in place of links, and a copy elsewhere.
fn with_copies() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p env/{z,other,z-1.dist-info}; cc -shared fill.o -Wl,-soname,libz.so.4 -o env/z/libz.so.4
        for copy in z/libz.so z/libz.so.4.1 other/libz.so.4; do cp env/z/libz.so.4 env/$copy; echo $copy,, >> env/z-1.dist-info/RECORD; done
        head -c 9999 /dev/zero | tee env/z/z.h > env/z/z.bc");
    scratch
}

fn files_in(scratch: &Scratch, tree: &str) -> usize {
    scratch
        .ok(&format!(
            "find {tree} -name '*.so*' -printf '%i\\n' | sort -u"
        ))
        .lines()
        .count()
}

#[test]
fn copies_become_one_file_with_right_records() {
    let scratch = with_copies();
    scratch.ok("find env -type f | sort -r | tar cf env.tar -T -; $ROOT/fixtures/layout.sh image env.tar; cuship prune env/z/libz.so --gpu H100 -o expected.so
        for input in env env.tar image; do cuship prune $input --gpu H100 --link-duplicates -o out/$([ $input = image ] && echo image); done
        cuship prune env --gpu H100 --link-duplicates --in-place");
    let layers = crate::common::image::layers(&scratch, "out/image").join(" ");
    scratch.ok(&format!(
        "mkdir tar layer; tar xf out/env.tar -C tar; for layer in {layers}; do tar xf $layer -C layer; done"
    ));
    for tree in ["env", "out/env", "tar/env", "layer/env"] {
        assert_eq!(files_in(&scratch, tree), 1, "{tree}");
        let rows = scratch.ok(&format!(
            "cmp expected.so {tree}/other/libz.so.4; grep -c ,{} {tree}/*/RECORD",
            scratch.size("expected.so")
        ));
        assert_eq!(rows, "3\n", "{tree}");
    }
}

#[test]
fn copies_stay_apart_where_one_file_would_behave_otherwise() {
    for (difference, flags) in [
        ("chmod 700 env/other/libz.so.4", ""),
        ("", "--exclude other"),
        (
            "cp libsample.so env/z/ops.so; cp libsample.so env/other/ops.so; rm env/z/libz.so* env/other/libz*",
            "",
        ),
    ] {
        let scratch = with_copies();
        scratch.ok(&format!(
            "{difference}\ncuship prune env --link-duplicates {flags} --in-place"
        ));
        assert_eq!(files_in(&scratch, "env"), 2, "{difference}{flags}");
    }
    let scratch = Scratch::new();
    scratch.ok("for n in 1 2; do mkdir -p env/$n; echo \"int part = $n;\" | cc -shared -xc - -o env/$n/libpart.so; done
        cc -shared fill.o -Wl,--no-as-needed,-soname,libk.so,-rpath,'$ORIGIN' -Lenv/1 -lpart -o env/1/libk.so; cp env/1/libk.so env/2
        cuship prune env --link-duplicates --in-place");
    assert_eq!(files_in(&scratch, "env"), 4);
}

#[test]
fn every_command_that_size_advises_keeps_every_name() {
    let scratch = with_copies();
    scratch.ok("zip -qr env.zip env");
    let commands = |input: &str| -> Vec<String> {
        let report = scratch.json(&format!("cuship size {input}"));
        let advice = list(&report["savings"])
            .iter()
            .map(|saving| text(&saving["how"]).to_owned());
        advice
            .filter(|how| how.starts_with("cuship") && !how.starts_with("cuship size"))
            .collect()
    };
    assert!(commands("env").contains(&"cuship prune env --link-duplicates -o OUT/".into()));
    assert!(!commands("env.zip").concat().contains("--link-duplicates"));
    for command in commands("env") {
        let missing = scratch.ok(&format!("rm -rf OUT; {command} > /dev/null; find env | while read name; do [ -e OUT/$name ] || echo $name; done"));
        assert_eq!(missing, "", "{command}");
    }
}
