//! What doctor is told about the machine.

use std::path::PathBuf;

use cuship_arch::{Driver, Sm};

/// Where the environment is to run.
#[derive(Debug, Clone, Default)]
pub struct Machine {
    /// The compute capability of each installed GPU.
    pub gpus: Vec<Sm>,
    /// What the user calls them.
    pub gpu_names: cuship_arch::GpuSet,
    /// The installed driver's branch, if there is one.
    pub driver: Option<Driver>,
    /// `LD_LIBRARY_PATH`.
    pub library_path: Vec<PathBuf>,
    /// The files that `ldconfig -p` lists.
    pub system_cache: Vec<PathBuf>,
    /// `LD_PRELOAD`: paths, or names to search for.
    pub preload: Vec<String>,
}

impl Machine {
    /// Takes the values of `LD_LIBRARY_PATH` and `LD_PRELOAD`.
    pub fn set_loader_variables(&mut self, library_path: &str, preload: &str) {
        // An empty entry means the working directory, but an empty variable means nothing.
        let directories = library_path
            .split([':', ';'])
            .filter(|_| !library_path.is_empty());
        self.library_path = directories.map(PathBuf::from).collect();
        let names = preload.split([':', ' ']).filter(|name| !name.is_empty());
        self.preload = names.map(str::to_owned).collect();
    }
}
