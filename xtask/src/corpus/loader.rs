//! Loads a library in a fresh process.
//!
//! A package is fetched without its dependencies. Those that the toolkits do not supply are replaced
//! by the tests' stand-in for the CUDA runtime, which reads every fatbin that is registered with it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Output;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use super::packages::Processor;

const SOURCE: &str = r#"
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
  if (dlopen(argv[argc - 1], RTLD_LAZY)) return 0;
  fputs(dlerror(), stderr);
  return 1;
}
"#;

const FIND_LIBPYTHON: &str =
    "import sysconfig; print('{LIBDIR}/{INSTSONAME}'.format_map(sysconfig.get_config_vars()))";

const TOOLKITS: [&str; 3] = ["cuda-12.8", "cuda-13.0", "cublas-12.8"];

const PROGRAM: &str = "load";
const STAND_IN: &str = "stand-in.so";
const PATIENCE_SECONDS: &str = "120";

pub(super) struct Loader {
    /// Has a directory for each processor, with the program, the stand-in and links to that.
    directory: PathBuf,
}

/// A tree whose `files` supply what its libraries need.
pub(super) struct Tree<'a> {
    pub processor: Processor,
    pub root: &'a Path,
    pub files: &'a [PathBuf],
}

impl Loader {
    pub(super) fn build(sh: &Shell, directory: &Path) -> Result<Self> {
        let source = directory.join("load.c");
        sh.write_file(&source, SOURCE)?;
        for (processor, compiler, flags) in [
            (Processor::X86_64, "cc", libpython_flag(sh)?),
            (Processor::Aarch64, "aarch64-linux-gnu-gcc", None),
        ] {
            let home = sh.create_dir(directory.join(processor.name()))?;
            cmd!(
                sh,
                "{compiler} {source} {flags...} -ldl -o {home}/{PROGRAM}"
            )
            .read()?;
            cmd!(
                sh,
                "{compiler} -O2 -shared -fPIC fixtures/src/runtime_stub.c -o {home}/{STAND_IN}"
            )
            .read()?;
        }
        let home = sh.create_dir(directory.join(Processor::Windows.name()))?;
        cmd!(
            sh,
            "x86_64-w64-mingw32-gcc fixtures/windows/load.c -o {home}/{PROGRAM}.exe"
        )
        .read()?;
        cmd!(sh, "wine --version").read()?;
        // Without this, a missing emulator would pass for libraries that do not load.
        cmd!(sh, "qemu-aarch64 --version").read()?;
        Ok(Self {
            directory: directory.to_owned(),
        })
    }

    /// Whether an original loads, once the stand-in has taken the place of each library that is missing.
    pub(super) fn can_load(&self, sh: &Shell, tree: &Tree, library: &Path) -> Result<bool> {
        loop {
            let run = self.run(sh, tree, library)?;
            let complaint = String::from_utf8_lossy(&run.stderr);
            let last_line = complaint.lines().last().unwrap_or_default();
            let Some((missing, _)) = last_line.split_once(": cannot open shared object file")
            else {
                return Ok(run.status.success());
            };
            let link = self.directory.join(tree.processor.name()).join(missing);
            if missing.contains('/') || link.exists() {
                return Ok(false);
            }
            std::os::unix::fs::symlink(STAND_IN, link)?;
        }
    }

    pub(super) fn expect_to_load(&self, sh: &Shell, tree: &Tree, library: &Path) -> Result<()> {
        let run = self.run(sh, tree, library)?;
        let complaint = String::from_utf8_lossy(&run.stderr);
        ensure!(
            run.status.success(),
            "dlopen ended with {}: {}",
            run.status,
            complaint.trim()
        );
        Ok(())
    }

    fn run(&self, sh: &Shell, tree: &Tree, library: &Path) -> Result<Output> {
        let libraries = tree.files.iter().filter(|file| is_library(file));
        let homes: BTreeSet<_> = libraries.filter_map(|file| file.parent()).collect();
        let mut search: Vec<_> = homes.iter().map(|home| tree.root.join(home)).collect();
        let mut command = cmd!(sh, "timeout {PATIENCE_SECONDS}");
        match tree.processor {
            Processor::X86_64 => {
                let toolkits = crate::dev_directory().join("toolkits");
                search.extend(TOOLKITS.map(|toolkit| toolkits.join(toolkit).join("lib")));
            }
            Processor::Windows => {
                let (home, path) = (
                    self.directory.join(tree.processor.name()),
                    std::env::join_paths(search)?
                        .to_string_lossy()
                        .replace(':', ";"),
                );
                let wine = command.arg("wine").args([
                    home.join(PROGRAM).with_extension("exe"),
                    tree.root.join(library),
                ]);
                return Ok(wine
                    .env("WINEPREFIX", home)
                    .env("WINEPATH", path)
                    .env("WINEDEBUG", "-all")
                    .ignore_status()
                    .output()?);
            }
            Processor::Aarch64 => {
                command = command.args(["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]);
            }
        }
        let home = self.directory.join(tree.processor.name());
        search.push(home.clone());
        Ok(command
            .args([home.join(PROGRAM), tree.root.join(library)])
            .env("LD_LIBRARY_PATH", std::env::join_paths(search)?)
            .ignore_status()
            .output()?)
    }
}

/// With libpython in the process, extension modules load too.
fn libpython_flag(sh: &Shell) -> Result<Option<String>> {
    let libpython = cmd!(sh, "python3 -c {FIND_LIBPYTHON}").read()?;
    if !libpython.contains(".so") || !sh.path_exists(&libpython) {
        return Ok(None);
    }
    let home = Path::new(&libpython).with_file_name("");
    Ok(Some(format!(
        "-Wl,--no-as-needed,{libpython},-rpath,{}",
        home.display()
    )))
}

pub(super) fn is_library(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    [".so", ".dll", ".pyd"]
        .iter()
        .any(|end| name.ends_with(end))
        || name.contains(".so.")
}
