//! Prunes public packages, and holds each result against its original with readers that are not ours.

mod choice;
mod environments;
mod fatbins;
mod images;
mod loader;
mod packages;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{dev_directory, install};
use images::{Load, Reader};
use loader::{Loader, Tree, is_library};
use packages::Package;

/// Each with its compute capability.
const GPUS: [(&str, u32); 4] = [("T4", 75), ("L4", 89), ("H100", 90), ("B200", 100)];

/// cuship's exit status when it could not do its job.
const EXIT_REFUSED: i32 = 2;
/// What cuship says when it refuses a prune that leaves the GPU with nothing.
const NOTHING_LEFT: &str = "would be left for";

/// The name of a package's tree, before and after a prune.
const TREE: &str = "package";

pub(crate) fn run(sh: &Shell, filter: &str) -> Result<()> {
    let packages = packages::matching(filter)?;
    let environments = environments::matching(filter);
    ensure!(
        !packages.is_empty() || !environments.is_empty(),
        "no package or environment matches `{filter}`"
    );
    install::toolkits(sh)?;
    sh.create_dir(dev_directory().join("corpus"))?;
    let cuship = program(sh)?;
    let mut failures = Vec::new();
    if !packages.is_empty() {
        failures.extend(try_packages(sh, &cuship, &packages)?);
    }
    if !environments.is_empty() {
        failures.extend(environments::run(&cuship, &environments));
    }
    ensure!(
        failures.is_empty(),
        "the corpus failed:\n{}",
        failures.join("\n")
    );
    Ok(())
}

/// Prints a row for each package, and returns the mismatches.
fn try_packages(sh: &Shell, cuship: &Path, packages: &[Package]) -> Result<Vec<String>> {
    let toolkits = dev_directory().join("toolkits");
    // A directory of its own, so that two runs can share the machine.
    let directory = tempfile::tempdir_in(dev_directory().join("corpus"))?;
    let reader = |toolkit: &str| Reader {
        cuobjdump: toolkits.join(toolkit).join("bin/cuobjdump"),
        scratch: directory.path().join("images"),
    };
    let corpus = Corpus {
        new_reader: reader("peers"),
        old_reader: reader("cuobjdump-12.2"),
        sh,
        cuship: cuship.to_owned(),
        loader: Loader::build(sh, directory.path())?,
        scratch: directory.path().join("scratch"),
    };

    let gpus = GPUS.map(|(name, _)| name).join(" | ");
    println!(
        "| package | CUDA | processor | MiB | {gpus} | images compared | libraries loaded | mismatches |"
    );
    println!("|---|---|---|{}", "--:|".repeat(GPUS.len() + 4));
    let mut failures = Vec::new();
    for package in packages {
        let (title, processor) = (package.title(), package.processor.name());
        let problems = match corpus.try_package(package) {
            Ok(row) => {
                println!(
                    "| {title} | {} | {processor} | {} | {} | {} | {} | {} |",
                    package.cuda,
                    row.size,
                    row.pruned_sizes.join(" | "),
                    row.images_compared,
                    row.libraries_loaded,
                    row.mismatches.len()
                );
                row.mismatches
            }
            Err(error) => vec![format!("not compared: {error:#}")],
        };
        for problem in problems {
            failures.push(format!("{title} on {processor}: {problem}"));
        }
        sh.remove_path(&corpus.scratch)?;
    }
    Ok(failures)
}

/// The program that `CUSHIP` names, or else a release build.
fn program(sh: &Shell) -> Result<PathBuf> {
    if let Some(named) = std::env::var_os("CUSHIP") {
        return std::fs::canonicalize(named).context("CUSHIP does not name a file");
    }
    cmd!(sh, "cargo build --release --package cuship").run()?;
    Ok(sh.current_dir().join("target/release/cuship"))
}

struct Corpus<'a> {
    sh: &'a Shell,
    cuship: PathBuf,
    new_reader: Reader,
    old_reader: Reader,
    loader: Loader,
    /// Emptied after each package.
    scratch: PathBuf,
}

/// A package as it was published.
struct Original<'a> {
    package: &'a Package,
    root: PathBuf,
    /// Every file, relative to the root.
    files: Vec<PathBuf>,
    binaries: Vec<Binary<'a>>,
}

/// A file with fatbins.
struct Binary<'a> {
    path: PathBuf,
    /// The one that could read the original.
    reader: &'a Reader,
    /// In the order of [`GPUS`].
    loads: Vec<Load>,
    /// Whether it is a library that dlopen takes here.
    opens: bool,
}

#[derive(Default)]
struct Row {
    size: String,
    pruned_sizes: Vec<String>,
    images_compared: usize,
    libraries_loaded: usize,
    mismatches: Vec<String>,
}

impl Corpus<'_> {
    fn try_package(&self, package: &Package) -> Result<Row> {
        let original = self.read_original(package)?;
        let mut row = Row {
            size: mebibytes(&original.root)?,
            ..Row::default()
        };
        let (sh, cuship, root) = (self.sh, &self.cuship, &original.root);
        let out = self.scratch.join("out");
        for (gpu_index, (gpu, _)) in GPUS.into_iter().enumerate() {
            sh.remove_path(&out)?;
            let run = cmd!(
                sh,
                "{cuship} --no-config prune {root} --gpu {gpu} --drop-signatures -o {out}"
            )
            .ignore_status()
            .output()?;
            if run.status.success() {
                let pruned = out.join(TREE);
                row.pruned_sizes.push(mebibytes(&pruned)?);
                self.compare(&original, &pruned, gpu_index, &mut row);
                continue;
            }
            let complaint = String::from_utf8_lossy(&run.stderr);
            let had_kernels = |binary: &Binary| binary.loads[gpu_index].has_kernels();
            let rightly_refused = run.status.code() == Some(EXIT_REFUSED)
                && complaint.contains(NOTHING_LEFT)
                && !original.binaries.iter().any(had_kernels);
            if rightly_refused {
                row.pruned_sizes.push("no kernels".into());
            } else {
                row.pruned_sizes.push("failed".into());
                row.mismatches
                    .push(format!("{gpu}: {}: {}", run.status, complaint.trim()));
            }
        }
        Ok(row)
    }

    fn read_original<'a>(&'a self, package: &'a Package) -> Result<Original<'a>> {
        let root = self.scratch.join(TREE);
        package.fetch(self.sh, &self.scratch, &root)?;
        let files = files(&root)?;
        let tree = Tree {
            processor: package.processor,
            root: &root,
            files: &files,
        };
        let mut binaries = Vec::new();
        for path in &files {
            let read = |reader: &'a Reader| {
                let loads = reader.loads(self.sh, &root.join(path), &GPUS.map(|(_, sm)| sm))?;
                anyhow::Ok((reader, loads))
            };
            let (reader, loads) = read(&self.new_reader)
                .or_else(|first| read(&self.old_reader).context(first))
                .with_context(|| path.display().to_string())?;
            let Some(loads) = loads else { continue };
            binaries.push(Binary {
                path: path.clone(),
                reader,
                loads,
                opens: is_library(path) && self.loader.can_load(self.sh, &tree, path)?,
            });
        }
        let mut loads = binaries.iter().flat_map(|binary| &binary.loads);
        ensure!(
            loads.any(|load| load.image_count() > 0),
            "it has no device code for any of the GPUs"
        );
        Ok(Original {
            package,
            root,
            files,
            binaries,
        })
    }

    fn compare(&self, original: &Original, pruned: &Path, gpu_index: usize, row: &mut Row) {
        let (gpu, sm) = GPUS[gpu_index];
        let tree = Tree {
            processor: original.package.processor,
            root: pruned,
            files: &original.files,
        };
        let mut note = |path: &Path, outcome: Result<()>| {
            if let Err(error) = outcome {
                row.mismatches
                    .push(format!("{gpu}: {}: {error:#}", path.display()));
            }
        };
        for path in &original.files {
            let Some(binary) = original.binaries.iter().find(|binary| binary.path == *path) else {
                note(path, self.expect_copy(original, pruned, path));
                continue;
            };
            let before = &binary.loads[gpu_index];
            note(
                path,
                self.expect_load(binary.reader, before, &pruned.join(path), sm),
            );
            row.images_compared += before.image_count();
            if binary.opens {
                let outcome = self.loader.expect_to_load(self.sh, &tree, path);
                row.libraries_loaded += usize::from(outcome.is_ok());
                note(path, outcome);
            }
        }
    }

    fn expect_load(&self, reader: &Reader, before: &Load, file: &Path, gpu: u32) -> Result<()> {
        let after = reader
            .loads(self.sh, file, &[gpu])?
            .context("no fatbin is left")?;
        before.expect_same(&after[0])
    }

    /// A file without device code stays as it is, unless it lists the package's files.
    fn expect_copy(&self, original: &Original, pruned: &Path, path: &Path) -> Result<()> {
        let before = self.sh.read_binary_file(original.root.join(path))?;
        let after = self.sh.read_binary_file(pruned.join(path))?;
        let is_manifest = path.ends_with("RECORD") || path.ends_with("info/paths.json");
        ensure!(
            is_manifest || before == after,
            "it has no device code, and changed"
        );
        Ok(())
    }
}

/// The regular files of a tree, relative to its root.
fn files(root: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(root).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.path().strip_prefix(root)?.to_owned());
        }
    }
    Ok(files)
}

fn mebibytes(root: &Path) -> Result<String> {
    const MEBIBYTE: f64 = 1024.0 * 1024.0;
    let mut total = 0;
    for file in files(root)? {
        total += root.join(file).metadata()?.len();
    }
    Ok(format!("{:.2}", total as f64 / MEBIBYTE))
}
