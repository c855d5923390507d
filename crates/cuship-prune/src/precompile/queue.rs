//! Gathering modules, and compiling each distinct one once.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cuship_arch::{Driver, Target};
use cuship_base::{Error, Fault};
use cuship_fatbin::Entry;
use cuship_inventory::ReadOptions;
use sha2::{Digest, Sha256};

use super::cache::Cache;
use super::{Blocked, Obstacle, Precompile, Ptxas, arch_name, options};

/// How one module is to be compiled.
#[derive(Clone)]
pub(crate) struct Job {
    /// An index into [`Precompile::compilers`].
    pub compiler: usize,
    target: Target,
    options: Vec<String>,
}

impl Job {
    /// `allowed` is the newest driver that the cubin may need.
    pub(crate) fn new(
        entry: &Entry,
        is_relocatable: bool,
        target: Target,
        allowed: Driver,
        settings: &Precompile,
    ) -> Result<Self, Blocked> {
        if is_relocatable {
            return Err(Obstacle::Relocatable.since(options::RELOCATABLE_CODE));
        }
        if !entry.is_readable() {
            return Err(
                Obstacle::Unsupported.since("its PTX is stored in a way that cuship cannot read")
            );
        }
        Ok(Self {
            options: options::for_ptxas(&entry.options())?,
            compiler: Ptxas::choose(&settings.compilers, entry.version, target, allowed)?,
            target,
        })
    }
}

/// A module whose text waits in the spool.
struct Waiting {
    job: Job,
    offset: u64,
    length: usize,
}

#[derive(Default)]
struct State {
    waiting: HashMap<String, Waiting>,
    spool_size: u64,
    /// The compiler's message, by key.
    failures: HashMap<String, String>,
}

pub(crate) struct Queue<'s> {
    pub settings: &'s Precompile,
    cache: Cache,
    /// A nameless file, since all the PTX may not fit in memory.
    spool: File,
    state: Mutex<State>,
}

/// An entry's PTX ends at a NUL.
fn text_of(image: &[u8]) -> &[u8] {
    &image[..memchr::memchr(0, image).unwrap_or(image.len())]
}

impl<'s> Queue<'s> {
    pub(crate) fn new(settings: &'s Precompile) -> io::Result<Self> {
        Ok(Self {
            settings,
            cache: Cache::at(settings.cache.as_deref())?,
            spool: tempfile::tempfile()?,
            state: Mutex::default(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn key(&self, job: &Job, ptx: &[u8]) -> String {
        let banner = &self.settings.compilers[job.compiler].banner;
        let command = format!(
            "{banner}\0{}\0{}\0",
            arch_name(job.target),
            job.options.join(" ")
        );
        let hash = Sha256::new()
            .chain_update(command)
            .chain_update(ptx)
            .finalize();
        hash.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub(crate) fn add(&self, job: &Job, image: &[u8]) -> io::Result<()> {
        let ptx = text_of(image);
        let key = self.key(job, ptx);
        if self.cache.get(&key).is_some() {
            return Ok(());
        }
        let mut state = self.state();
        if !state.waiting.contains_key(&key) {
            let offset = state.spool_size;
            self.spool.write_all_at(ptx, offset)?;
            state.spool_size += ptx.len() as u64;
            state.waiting.insert(
                key,
                Waiting {
                    job: job.clone(),
                    offset,
                    length: ptx.len(),
                },
            );
        }
        Ok(())
    }

    /// The largest go first, so that none of them is left to run alone at the end.
    pub(crate) fn compile_all(&self, options: &ReadOptions) -> Result<(), Error> {
        let mut waiting: Vec<_> = self.state().waiting.drain().collect();
        if waiting.is_empty() {
            return Ok(());
        }
        let in_cache = |error| Fault::from(error).at(self.cache.directory().display());
        std::fs::create_dir_all(self.cache.directory()).map_err(in_cache)?;
        waiting.sort_by_key(|(_, module)| Reverse(module.length));

        let line = Mutex::new(waiting.iter());
        let next = || line.lock().ok()?.next();
        let results = rayon::broadcast(|_| {
            while let Some((key, module)) = next() {
                match self
                    .compile(module)
                    .map_err(|error| Fault::from(error).at("ptxas"))?
                {
                    Ok(cubin) => self.cache.put(key, &cubin).map_err(in_cache)?,
                    Err(message) => _ = self.state().failures.insert(key.clone(), message),
                }
                options.progress.advance(module.length as u64);
            }
            Ok(())
        });
        results.into_iter().collect()
    }

    fn compile(
        &self,
        Waiting {
            job,
            offset,
            length,
        }: &Waiting,
    ) -> io::Result<Result<Vec<u8>, String>> {
        let mut ptx = vec![0; *length];
        self.spool.read_exact_at(&mut ptx, *offset)?;
        self.settings.compilers[job.compiler].compile(&ptx, job.target, &job.options)
    }

    /// What became of a module that was added: its cubin with that one's hash.
    pub(crate) fn result(&self, job: &Job, image: &[u8]) -> Result<(Vec<u8>, u128), Blocked> {
        let key = self.key(job, text_of(image));
        self.cache.get(&key).ok_or_else(|| {
            let message = self.state().failures.get(&key).cloned();
            Obstacle::Failed.since(
                message.unwrap_or_else(|| "the input or the cache changed during the run".into()),
            )
        })
    }
}
