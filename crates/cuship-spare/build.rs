//! Compiles the code that every restoring stub carries, so that users need no compiler.

use std::path::PathBuf;
use std::process::Command;

fn run(command: &mut Command) {
    assert!(
        command.status().is_ok_and(|status| status.success()),
        "the stubs' runtime failed to build"
    );
}

fn main() {
    println!("cargo::rerun-if-changed=runtime");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let (compiler, object) = (cc::Build::new().get_compiler(), out.join("runtime.o"));
    // In two steps, since with `-nostdlib` zig also leaves out the C library's headers.
    let is_for_link =
        |flag: &&str| ["-shared", "-nostdlib", "-s"].contains(flag) || flag.starts_with("-Wl,");
    let (link_flags, flags): (Vec<_>, Vec<_>) = include_str!("runtime/flags.txt")
        .split_whitespace()
        .partition(is_for_link);
    run(compiler
        .to_command()
        .args(flags)
        .args(["-c", "runtime/runtime.c", "-o"])
        .arg(&object));
    run(compiler
        .to_command()
        .args(link_flags)
        .arg(&object)
        .arg("-o")
        .arg(out.join("runtime.so")));
}
