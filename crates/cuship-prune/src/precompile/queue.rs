//! Gathering modules and device links, and doing each distinct one once.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cuship_arch::{Kind, Target};
use cuship_base::{Error, Fault};
use cuship_fatbin::Entry;
use cuship_inventory::ReadOptions;
use sha2::{Digest, Sha256};

use super::cache::Cache;
use super::{Blocked, Obstacle, Precompile, arch_name, options};

/// How one cubin is made: of one PTX module, or by a device link of several inputs.
#[derive(Clone)]
pub(crate) struct Job {
    /// An index into [`Precompile::compilers`].
    pub compiler: usize,
    target: Target,
    /// For each input, its options for ptxas, or `None` if it is a cubin already.
    inputs: Vec<Option<Vec<String>>>,
    links: bool,
}

impl Job {
    pub(crate) fn new(
        inputs: &[&Entry],
        links: bool,
        target: Target,
        compiler: usize,
    ) -> Result<Self, Blocked> {
        let options_of = |entry: &&Entry| {
            if !entry.is_readable() {
                return Err(Obstacle::Unsupported
                    .since("its PTX is stored in a way that cuship cannot read"));
            }
            (entry.code.kind == Kind::Ptx)
                .then(|| options::for_ptxas(&entry.options(), links))
                .transpose()
        };
        Ok(Self {
            compiler,
            target,
            inputs: inputs.iter().map(options_of).collect::<Result<_, _>>()?,
            links,
        })
    }
}

/// A run of ptxas or nvlink.
struct Waiting {
    compiler: usize,
    target: Target,
    work: Work,
}

enum Work {
    /// The text waits in the spool.
    Compile {
        options: Vec<String>,
        offset: u64,
        length: usize,
    },
    /// The keys of the inputs.
    Link(Vec<String>),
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
            cache: Cache::at(settings.cache.as_deref(), settings.cache_size)?,
            spool: tempfile::tempfile()?,
            state: Mutex::default(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn key(&self, job: &Job, options: &str, input: &[u8]) -> String {
        let banner = &self.settings.compilers[job.compiler].banner;
        let command = format!("{banner}\0{}\0{options}\0", arch_name(job.target));
        let hash = Sha256::new()
            .chain_update(command)
            .chain_update(input)
            .finalize();
        hash.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// The key of the cubin for a job's input with this index.
    pub(crate) fn input_key(&self, job: &Job, index: usize, image: &[u8]) -> String {
        match &job.inputs[index] {
            Some(options) => self.key(job, &options.join(" "), text_of(image)),
            None => self.key(job, "\0cubin", image),
        }
    }

    /// The key of a job's result, from those of its inputs.
    fn result_key(&self, job: &Job, inputs: &[String]) -> String {
        if job.links {
            self.key(job, "\0link", inputs.concat().as_bytes())
        } else {
            inputs.concat()
        }
    }

    /// Queues an input of a job, and gives its key.
    pub(crate) fn add_input(&self, job: &Job, index: usize, image: &[u8]) -> io::Result<String> {
        let key = self.input_key(job, index, image);
        match &job.inputs[index] {
            _ if self.cache.get(&key).is_some() => {}
            None => self.cache.put(&key, image)?,
            Some(options) => {
                let (ptx, mut state) = (text_of(image), self.state());
                if !state.waiting.contains_key(&key) {
                    let offset = state.spool_size;
                    self.spool.write_all_at(ptx, offset)?;
                    state.spool_size += ptx.len() as u64;
                    let work = Work::Compile {
                        options: options.clone(),
                        offset,
                        length: ptx.len(),
                    };
                    state.waiting.insert(
                        key.clone(),
                        Waiting {
                            compiler: job.compiler,
                            target: job.target,
                            work,
                        },
                    );
                }
            }
        }
        Ok(key)
    }

    /// Queues the link of a job, if it has one.
    pub(crate) fn add_link(&self, job: &Job, inputs: Vec<String>) {
        let key = self.result_key(job, &inputs);
        if job.links && self.cache.get(&key).is_none() {
            let work = Work::Link(inputs);
            self.state().waiting.insert(
                key,
                Waiting {
                    compiler: job.compiler,
                    target: job.target,
                    work,
                },
            );
        }
    }

    pub(crate) fn compile_all(&self, options: &ReadOptions) -> Result<(), Error> {
        let waiting = std::mem::take(&mut self.state().waiting);
        let (links, mut modules): (Vec<_>, Vec<_>) = waiting
            .into_iter()
            .partition(|(_, waiting)| matches!(waiting.work, Work::Link(_)));
        // The largest go first, so that none of them is left to run alone at the end.
        modules.sort_by_key(|(_, module)| Reverse(module.work.ptx_bytes()));
        self.run_all(&modules, options)?;
        self.run_all(&links, options)
    }

    fn run_all(&self, waiting: &[(String, Waiting)], options: &ReadOptions) -> Result<(), Error> {
        let in_cache = |error| Fault::from(error).at(self.cache.directory().display());
        let line = Mutex::new(waiting.iter());
        let next = || line.lock().ok()?.next();
        let results = rayon::broadcast(|_| {
            while let Some((key, waiting)) = next() {
                match self
                    .run(waiting)
                    .map_err(|error| Fault::from(error).at("ptxas"))?
                {
                    Ok(cubin) => self.cache.put(key, &cubin).map_err(in_cache)?,
                    Err(message) => _ = self.state().failures.insert(key.clone(), message),
                }
                options.progress.advance(waiting.work.ptx_bytes() as u64);
            }
            Ok(())
        });
        results.into_iter().collect()
    }

    fn run(&self, waiting: &Waiting) -> io::Result<Result<Vec<u8>, String>> {
        let ptxas = &self.settings.compilers[waiting.compiler];
        match &waiting.work {
            Work::Compile {
                options,
                offset,
                length,
            } => {
                let mut ptx = vec![0; *length];
                self.spool.read_exact_at(&mut ptx, *offset)?;
                ptxas.compile(&ptx, waiting.target, options)
            }
            Work::Link(inputs) => match inputs
                .iter()
                .map(|key| Ok(self.cubin(key)?.0))
                .collect::<Result<Vec<_>, _>>()
            {
                Ok(cubins) => ptxas.link(&cubins, waiting.target),
                Err(message) => Ok(Err(message)),
            },
        }
    }

    fn cubin(&self, key: &str) -> Result<(Vec<u8>, u128), String> {
        self.cache.get(key).ok_or_else(|| {
            let message = self.state().failures.get(key).cloned();
            message.unwrap_or_else(|| "the input or the cache changed during the run".into())
        })
    }

    /// What became of a job whose inputs have these keys: its cubin with that one's hash.
    pub(crate) fn result(&self, job: &Job, inputs: &[String]) -> Result<(Vec<u8>, u128), Blocked> {
        self.cubin(&self.result_key(job, inputs))
            .map_err(|message| Obstacle::Failed.since(message))
    }
}

impl Work {
    fn ptx_bytes(&self) -> usize {
        match self {
            Self::Compile { length, .. } => *length,
            Self::Link(_) => 0,
        }
    }
}
