//! From a request to a loaded kernel.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cuship_arch::{Sm, Version};

use crate::background::Background;
use crate::cache::Linked;
use crate::cuda::driver::Driver;
use crate::exit::Stop;
use crate::linking::Linking;
use crate::{Cache, Error, ErrorKind, Kernel, Pack, Request, locked};

/// How many kernels a library keeps loaded, beyond those that its users hold.
const LOADED_KERNELS: usize = 4096;

/// Its lock is held while its kernel is made, so only those who want that kernel wait.
type Cell = Arc<Mutex<Option<Kernel>>>;

/// The kernels of one pack. It can be shared between threads.
pub struct Library {
    linking: Arc<Linking>,
    background: Arc<Background>,
    /// Each with the tick of its last use.
    loaded: Mutex<HashMap<(Sm, Request), (Cell, u64)>>,
    clock: AtomicU64,
}

impl Library {
    /// Uses [`Cache::from_environment`].
    pub fn new(pack: Pack) -> Self {
        Self::with_cache(pack, Cache::from_environment())
    }

    /// Uses this cache on disk; with `None`, each process links its kernels anew.
    pub fn with_cache(pack: Pack, cache: Option<Cache>) -> Self {
        Self {
            linking: Arc::new(Linking {
                pack,
                cache,
                links: AtomicU64::new(0),
            }),
            background: Arc::default(),
            loaded: Mutex::default(),
            clock: AtomicU64::new(0),
        }
    }

    /// Its [index](Pack::index) says which requests are valid.
    pub fn pack(&self) -> &Pack {
        &self.linking.pack
    }

    /// How many times this library has run the linker.
    pub fn links(&self) -> u64 {
        self.linking.links.load(Ordering::Relaxed)
    }

    /// The kernel for the GPU of this thread's context. A thread without one gets the first GPU's
    /// primary context, as it would from the CUDA runtime.
    pub fn kernel(&self, request: &Request) -> Result<Kernel, Error> {
        let driver = Driver::get()?;
        let gpu = driver.current_gpu()?;
        let cell = self.cell(gpu, request);
        let mut kernel = locked(&cell);
        if let Some(kernel) = &*kernel {
            return Ok(kernel.clone());
        }
        let job = self.linking.job(request, gpu)?;
        let load = |linked: &Linked| Kernel::load(driver, &linked.cubin, job.entry);
        let made = match self.background.take(&job.key) {
            Some(linked) => load(&linked)?,
            None => {
                self.linking
                    .cached_or_linked(&job, Some(crate::driver_version()?.0), load)?
                    .0
            }
        };
        Ok(kernel.insert(made).clone())
    }

    /// Starts to link, on other threads, every combination that completes `partial`, and returns at
    /// once. [`Self::kernel`] then finds them ready, or waits for just the one that it needs.
    ///
    /// Without a `gpu`, they are for that of this thread's context. Links that have not begun are
    /// given up when the library is dropped, or the program ends.
    pub fn link_in_background(&self, partial: &Request, gpu: Option<Sm>) -> Result<(), Error> {
        let gpu = match gpu {
            Some(gpu) => gpu,
            None => Driver::get()?.current_gpu()?,
        };
        let requests = self
            .pack()
            .index()
            .first_combinations(partial, LOADED_KERNELS + 1)?;
        if requests.len() > LOADED_KERNELS {
            return Err(ErrorKind::Request.because(format!(
                "{partial} has more than {LOADED_KERNELS} combinations; give more of its parameters a value"
            )));
        }
        self.background.start(&self.linking, requests, gpu)
    }

    /// Waits for the links in the background, and gives the first of their failures. Call it before a `fork`.
    pub fn wait_for_links(&self) -> Result<(), Error> {
        self.background.wait()
    }

    /// Puts a kernel for `gpu` into the cache, which needs no GPU. Says whether it had to be linked.
    ///
    /// Nothing is removed to keep the cache within its bound.
    pub fn prelink(&self, request: &Request, gpu: Sm) -> Result<bool, Error> {
        let cache = self
            .linking
            .cache
            .as_ref()
            .ok_or_else(|| ErrorKind::Cache.because("there is no cache to fill"))?;
        let job = self.linking.job(request, gpu)?;
        std::fs::create_dir_all(cache.directory()).map_err(|error| cache.unwritable(&error))?;
        let ((), stored) = self.linking.cached_or_linked(&job, None, |linked| {
            Kernel::find_in(&linked.cubin, job.entry).map(drop)
        })?;
        match stored {
            None => Ok(false),
            Some(Ok(())) => Ok(true),
            Some(Err(error)) => Err(cache.unwritable(&error)),
        }
    }

    /// The nvJitLink that made the cached kernel for `gpu`. Only drivers for its major version, or a
    /// later one, load that.
    pub fn cached_by(&self, request: &Request, gpu: Sm) -> Option<Version> {
        Some(
            self.linking
                .cache
                .as_ref()?
                .read(&self.linking.job(request, gpu).ok()?.key)?
                .linker,
        )
    }

    fn cell(&self, gpu: Sm, request: &Request) -> Cell {
        let key = (gpu, request.clone());
        let now = self.clock.fetch_add(1, Ordering::Relaxed);
        let mut loaded = locked(&self.loaded);
        let (cell, last_used) = loaded.entry(key).or_default();
        *last_used = now;
        let cell = cell.clone();
        if loaded.len() > LOADED_KERNELS
            && let Some((oldest, _)) = loaded.iter().min_by_key(|(_, (_, last_used))| *last_used)
        {
            let oldest = oldest.clone();
            let removed = loaded.remove(&oldest);
            // Unloading may wait for the GPU, so it happens outside the lock.
            drop(loaded);
            drop(removed);
        }
        cell
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        self.background.stop();
    }
}
