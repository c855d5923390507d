//! Where files are to run: the GPUs, the driver, and what steers the dynamic loader.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::path::{Path, PathBuf};

use cuship_arch::{Driver, Sm};
use cuship_inventory::Input;

/// Where the environment is to run.
#[derive(Debug, Clone, Default)]
pub struct Machine {
    /// The compute capability of each installed GPU.
    pub gpus: Vec<Sm>,
    /// What the user calls them.
    pub gpu_names: cuship_arch::GpuSet,
    /// The branch of each driver that it may have, oldest first. With none, any is taken to do.
    pub drivers: Vec<Driver>,
    /// `LD_LIBRARY_PATH`.
    pub library_path: Vec<PathBuf>,
    /// The files that `ldconfig -p` lists.
    pub system_cache: Vec<PathBuf>,
    /// `LD_PRELOAD`: paths, or names to search for.
    pub preload: Vec<String>,
    /// All environment variables.
    pub variables: BTreeMap<String, String>,
}

// The format of `/etc/ld.so.cache` since glibc 2.2. Until 2.32, an older table comes before it.
const CACHE_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const CACHE_HEADER_SIZE: usize = 48;
const CACHE_ENTRY_SIZE: usize = 24;
/// Where an entry has the offset of its path.
const PATH_FIELD: usize = 8;

impl Machine {
    /// With only the loader's settings that an input brings itself, as a container image does.
    pub(crate) fn inside(input: &Input) -> Self {
        let cache = input
            .texts()
            .find(|(path, _)| *path == Path::new("etc/ld.so.cache"));
        let mut machine = Self {
            system_cache: cache
                .and_then(|(_, cache)| cached_paths(cache))
                .unwrap_or_default(),
            ..Self::default()
        };
        machine.set_variables(input.variables.clone());
        machine
    }

    pub fn set_variables(&mut self, variables: BTreeMap<String, String>) {
        let value = |name| variables.get(name).map_or("", String::as_str);
        let (library_path, preload) = (value("LD_LIBRARY_PATH"), value("LD_PRELOAD"));
        // An empty entry means the working directory, but an empty variable means nothing.
        let directories = library_path
            .split([':', ';'])
            .filter(|_| !library_path.is_empty());
        self.library_path = directories.map(PathBuf::from).collect();
        let names = preload.split([':', ' ']).filter(|name| !name.is_empty());
        self.preload = names.map(str::to_owned).collect();
        self.variables = variables;
    }
}

fn cached_paths(file: &[u8]) -> Option<Vec<PathBuf>> {
    let cache = &file[memchr::memmem::find(file, CACHE_MAGIC)?..];
    let number_at =
        |offset: usize| Some(u32::from_le_bytes(*cache.get(offset..)?.first_chunk()?) as usize);
    let path = |index: usize| {
        let offset = number_at(CACHE_HEADER_SIZE + index * CACHE_ENTRY_SIZE + PATH_FIELD)?;
        Some(
            CStr::from_bytes_until_nul(cache.get(offset..)?)
                .ok()?
                .to_string_lossy()
                .into_owned()
                .into(),
        )
    };
    (0..number_at(CACHE_MAGIC.len())?).map(path).collect()
}
