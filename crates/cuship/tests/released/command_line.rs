//! Every command, flag and named value in the release's help.

use crate::common::{Scratch, assert_has};
use crate::expected;

#[test]
fn every_command_and_flag_takes_what_it_took() {
    let scratch = Scratch::new();
    let lines = expected("command-lines.txt");
    // Arguments are parsed in order, so `--help` answers only if all before it are good.
    let script: String = lines
        .iter()
        .map(|line| format!("{line} --help > /dev/null || echo '{line}'\n"))
        .collect();
    let run = scratch.exits(0, &script);
    assert_eq!(run.out, "", "these are refused:\n{}", run.err);
}

#[test]
fn help_does_not_hide_a_bad_argument() {
    let scratch = Scratch::new();
    for bad in [
        "absent",
        "prune --absent",
        "prune --level=high",
        "prune --keep-ptx=3",
        "prune --gpu",
    ] {
        scratch.refused(&format!("cuship {bad} --help"));
    }
}

/// nvprune's flags are not parsed in order, so these run.
#[test]
fn nvprune_takes_what_it_took() {
    let scratch = Scratch::new();
    scratch.write("options", "-arch sm_80");
    for flags in [
        "-arch sm_80 -o out.o -v",
        "--arch=sm_80 --output-file out.o --verbose",
        "-gencode arch=compute_80,code=sm_80 -o out.o",
        "--generate-code arch=compute_80,code=sm_80 -o out.o",
        "-optf options -o out.o",
        "--options-file options,options -o out.o",
    ] {
        scratch.ok(&format!("rm -f out.o; cuship nvprune {flags} smooth.o"));
        assert_eq!(scratch.images("out.o"), "sm_80", "{flags}");
    }
    scratch.ok("cuship nvprune --no-relocatable-elf -arch sm_80 smooth.o -o other.o");
    for flag in ["-h", "--help", "-V", "--version"] {
        assert_has(&scratch.ok(&format!("cuship nvprune {flag}")), &["nvprune"]);
    }
}
