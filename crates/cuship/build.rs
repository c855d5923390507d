//! With the `wheel` feature, lays out in `OUT_DIR` what the wheel carries beside the program.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn copy_files(from: &Path, to: &Path, wanted: impl Fn(&str) -> bool) -> io::Result<()> {
    fs::create_dir_all(to)?;
    let mut entries = from
        .read_dir()?
        .flatten()
        .filter(|entry| wanted(&entry.file_name().to_string_lossy()));
    entries.try_for_each(|entry| fs::copy(entry.path(), to.join(entry.file_name())).map(drop))
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if !cfg!(feature = "wheel") {
        return Ok(());
    }
    for input in [
        "cmake",
        "../cuship-jit",
        "../cuship-arch",
        "../cuship-fatbin",
        "../cuship-elf",
        "../cuship-pack",
    ] {
        println!("cargo::rerun-if-changed={input}");
    }
    let variable = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .ok_or(io::ErrorKind::NotFound)
    };
    let (out, target) = (variable("OUT_DIR")?, variable("TARGET")?);
    // Cargo gives a build script no access to a dependency's C libraries, so they are built apart.
    let mut cargo = Command::new(variable("CARGO")?);
    cargo
        .args(["build", "--release", "--package", "cuship-jit", "--target"])
        .arg(&target)
        .arg("--target-dir")
        .arg(out.join("jit"));
    if !cargo.status()?.success() {
        return Err(io::Error::other("the JIT libraries failed to build"));
    }
    copy_files(
        &out.join("jit").join(target).join("release"),
        &out.join("lib"),
        |name| ["libcuship_jit.a", "libcuship_jit.so"].contains(&name),
    )?;
    let archive = out.join("lib/libcuship_jit.a");
    if !Command::new("sh")
        .arg("../cuship-jit/seal.sh")
        .args([&archive, &archive])
        .status()?
        .success()
    {
        return Err(io::Error::other(
            "libcuship_jit.a could not be sealed; that needs GNU binutils for the target",
        ));
    }
    copy_files(
        "include/cuship".as_ref(),
        &out.join("include/cuship"),
        |_| true,
    )?;
    copy_files("cmake".as_ref(), &out.join("share/cmake/cuship"), |_| true)
}
