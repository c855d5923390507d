//! What the fuzz targets share.

use std::path::PathBuf;
use std::sync::LazyLock;

use cuship_core::inventory::{Depth, Inventory};
use cuship_core::size::{By, Query};
use cuship_core::{ReadOptions, check, compat, diff, size};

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

/// Runs every reading command.
pub fn read(path: PathBuf) {
    let (paths, mut config, mut query) = ([path], check::Config::default(), Query::default());
    (config.rules, config.min_cuda) = (check::RULES.iter().collect(), "12.2".parse().ok());
    let _ = check::check(&paths, &config, &options());
    let Ok((inventory, _)) = Inventory::read(&paths, &Depth::Kernels, &options()) else {
        return;
    };
    query.by = vec![By::Object, By::Arch, By::Template, By::Kernel];
    let files = inventory.inputs.iter().flat_map(|input| &input.files);
    assert_eq!(
        size::group(&inventory, &query).stored,
        files.map(|file| file.size).sum::<u64>()
    );
    size::savings(&inventory, "");
    compat::Report::new(&inventory, None, None);
    assert!(
        diff::Report::new(&inventory, &inventory, &query, &Default::default())
            .regressions
            .is_empty()
    );
}
