//! What the patterns of `--remove` and `--exclude` see, and what they mean.

use crate::common::{Scratch, assert_has, list, text};

/// A tree under directories whose names are also inside it.
const TREE: &str = "mkdir -p .cache/tests/latest; cd .cache/tests/latest
    mkdir -p env/{docs,app/{botocore/docs,test_utils,__pycache__,tests}}; cp ../../../libsample.so env/app
    touch env/{docs/a,app/{botocore/docs/b.py,test_a.py,test_utils/loader.py,__pycache__/c.pyc,tests/d.py}}
    (cd env; tar cf ../latest.tar *; zip -qr ../latest.zip *); $ROOT/fixtures/layout.sh latest latest.tar";

#[test]
fn remove_takes_what_git_would_ignore_in_every_kind_of_input() {
    let scratch = Scratch::new();
    scratch.ok(TREE);
    let patterns =
        "*cache* **/tests *test* /docs docs test_*.py /app/*.py /app/**/*.py tmp latest* env /*.py";
    for pattern in patterns.split(' ') {
        let ignored = scratch.ok(&format!(
            "git init -q --bare git; git --git-dir git --work-tree .cache/tests/latest/env ls-files -oi -x '{pattern}' | LC_ALL=C sort"
        ));
        for input in ["env", "latest.tar", "latest.zip", "latest"] {
            let report = scratch.json(&format!(
                "cuship prune $PWD/.cache/tests/latest/{input} --remove '{pattern}' -n"
            ));
            let removed = list(&report["inputs"][0]["removed"]).iter();
            let mut removed: Vec<_> = removed.map(|file| text(&file["name"])).collect();
            removed.sort_unstable();
            assert_eq!(
                removed,
                Vec::from_iter(ignored.lines()),
                "{pattern} in {input}"
            );
        }
    }
}

#[test]
fn exclude_does_not_see_the_name_of_the_input_or_what_lies_above() {
    let scratch = Scratch::new();
    scratch.ok(TREE);
    for input in [
        "env",
        "latest.tar",
        "latest.zip",
        "latest",
        "env/app/libsample.so",
    ] {
        let report = scratch.json(&format!(
            "cuship prune .cache/tests/latest/{input} --gpu H100 --exclude '*cache*,*test*' -n"
        ));
        assert_eq!(list(&report["inputs"][0]["files"]).len(), 1, "{input}");
    }
    assert_has(
        &scratch.refused("cuship prune .cache --remove '*,!*.so' -n"),
        &["`!` is not supported"],
    );
}

#[test]
fn a_link_to_what_is_removed_is_named() {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p env/share; cp fill.fatbin env; touch env/share/a.txt; ln -s share/a.txt env/latest");
    let warnings = |flags: &str| {
        scratch
            .exits(0, &format!("cuship prune env -n {flags}"))
            .err
    };
    crate::common::assert_has(
        &warnings("--remove '*.txt'"),
        &["lead to what is removed: env/latest"],
    );
    assert_eq!(warnings("--remove '*.txt' --remove latest"), "");
}
