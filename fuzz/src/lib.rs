//! What the fuzz targets share.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cuship_assess::compat;
use cuship_base::Error;
use cuship_inventory::{Depth, Inventory, ReadOptions};
use cuship_prune::{Destination, Policy};
use cuship_report::diff;
use cuship_report::size::{self, By, Query};

static SCRATCH: LazyLock<tempfile::TempDir> =
    LazyLock::new(|| tempfile::tempdir().expect("a temporary directory"));

pub fn write(name: &str, data: &[u8]) -> PathBuf {
    let path = SCRATCH.path().join(name);
    std::fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| std::fs::write(&path, data))
        .expect("room to write");
    path
}

/// Limits in proportion to the fuzzer's inputs.
pub fn options() -> ReadOptions {
    let mut options = ReadOptions::default();
    (options.max_image_size, options.limits.unpacked_size) = (16 << 20, 16 << 20);
    options
}

/// What went wrong, if anything.
pub fn prune(input: &Path, output: &Path, policy: &Policy) -> Vec<Error> {
    let destination = Destination::Output(output.to_owned());
    cuship_prune::prune(&[input.to_owned()], &destination, policy, &options())
        .map_or_else(|error| vec![error], |outcome| outcome.errors)
}

pub fn examine(path: PathBuf) {
    let mut machine = cuship_assess::loader::Machine::default();
    machine.gpus.push(cuship_arch::Sm(90));
    let _ = cuship_assess::doctor::examine(&[path], &machine, &options());
}

/// Runs every reading command.
pub fn read(path: PathBuf) {
    let (paths, mut config, mut query) =
        ([path], cuship_check::Config::default(), Query::default());
    (config.rules, config.min_cuda) = (
        cuship_check::RULES.iter().map(|rule| rule.name).collect(),
        "12.2".parse().ok(),
    );
    let _ = cuship_check::check(&paths, &config, &options());
    let Ok(inventory) = Inventory::read(&paths, &Depth::Kernels, &options()) else {
        return;
    };
    query.by = vec![By::Object, By::Arch, By::Template, By::Kernel];
    let files = inventory.inputs.iter().flat_map(|input| &input.files);
    assert_eq!(
        size::group(&inventory, &query).stored,
        files.map(|file| file.size).sum::<u64>()
    );
    size::savings(&inventory, "");
    compat::Report::new(&inventory, None, &[]);
    for family in cuship_report::jit::families(&inventory) {
        let _ = cuship_report::jit::FirstCut::new(&family, "k.cuh", &[]);
    }
    assert!(
        diff::Report::new(&inventory, &inventory, &query, &Default::default())
            .regressions
            .is_empty()
    );
}
