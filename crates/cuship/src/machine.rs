//! This machine's GPUs, driver, loader settings and active environment.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use cuship_arch::{Driver, Sm};
use cuship_assess::loader::Machine;

pub(crate) fn gpus() -> Result<Vec<Sm>, String> {
    cuship_jit::installed_gpus().map_err(|error| error.to_string())
}

pub(crate) fn driver() -> Result<Driver, String> {
    cuship_jit::driver_version()
        .map(Driver::with_cuda)
        .map_err(|error| error.to_string())
}

/// The activated environment, else the project's, else the packages of the `python3` on the path.
pub(crate) fn active_environment() -> Option<Vec<PathBuf>> {
    let activated = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(env::var_os)
        .map(PathBuf::from);
    if let Some(prefix) = activated
        .chain([".venv".into()])
        .find(|prefix| prefix.is_dir())
    {
        // conda's base environment also holds the other environments and the package cache.
        return Some(vec![if prefix.join("condabin").is_dir() {
            prefix.join("lib")
        } else {
            prefix
        }]);
    }
    let path = env::var_os("PATH")?;
    let prefixes = env::split_paths(&path)
        .filter(|directory| directory.join("python3").is_file())
        .filter_map(|bin| Some(bin.parent()?.to_owned()));
    prefixes
        .map(|prefix| {
            [
                packages_under(&prefix),
                packages_under(&prefix.join("local")),
            ]
            .concat()
        })
        .find(|found| !found.is_empty())
}

pub(crate) fn packages_under(prefix: &Path) -> Vec<PathBuf> {
    let versions = prefix
        .join("lib")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("python"));
    versions
        .flat_map(|entry| ["site-packages", "dist-packages"].map(|name| entry.path().join(name)))
        .filter(|path| path.is_dir())
        .collect()
}

fn system_cache() -> Vec<PathBuf> {
    let listing = Command::new("/sbin/ldconfig")
        .arg("-p")
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    String::from_utf8_lossy(&listing)
        .lines()
        .filter_map(|line| Some(line.split_once(" => ")?.1.into()))
        .collect()
}

/// What steers the dynamic loader here. GPUs and drivers are left for the caller to fill in.
pub(crate) fn loader_settings() -> Machine {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let mut machine = Machine {
        system_cache: system_cache(),
        ..Machine::default()
    };
    machine.set_variables(
        env::vars_os()
            .map(|(name, value)| (text(name), text(value)))
            .collect(),
    );
    machine
}
