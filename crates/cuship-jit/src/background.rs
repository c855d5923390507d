//! Links on threads of their own. They call only the linker, so they need no CUDA context.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use cuship_arch::Sm;

use crate::cache::Linked;
use crate::linking::Linking;
use crate::{Digest, Error, ErrorKind, Kernel, Request, exit, locked};

/// Each link may take some hundred MiB.
const MOST_THREADS: usize = 8;
/// What a program's main thread has, and so what the linker expects.
const STACK_SIZE: usize = 8 << 20;

/// Whoever fills it first decides who links. It holds the cubin only if the cache does not.
type Cell = Arc<OnceLock<Option<Linked>>>;

#[derive(Default)]
pub(crate) struct Background {
    state: Mutex<State>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// The child of a `fork` has none of the threads.
    process: OnceLock<u32>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(Request, Sm, Cell)>,
    cells: HashMap<Digest, Cell>,
    workers: usize,
    failure: Option<Error>,
}

impl Background {
    fn is_in_this_process(&self) -> bool {
        self.process.get() == Some(&std::process::id())
    }

    pub(crate) fn start(
        self: &Arc<Self>,
        linking: &Arc<Linking>,
        requests: Vec<Request>,
        gpu: Sm,
    ) -> Result<(), Error> {
        if self.process.set(std::process::id()).is_ok() {
            exit::stop_before(Arc::<Self>::downgrade(self));
        } else if !self.is_in_this_process() {
            return Ok(());
        }
        let keys = requests
            .iter()
            .map(|request| Ok(linking.job(request, gpu)?.key));
        let keys = keys.collect::<Result<Vec<_>, Error>>()?;

        let mut threads = locked(&self.threads);
        let mut state = locked(&self.state);
        for (request, key) in requests.into_iter().zip(keys) {
            let cell = state.cells.entry(key).or_default().clone();
            state.waiting.push_back((request, gpu, cell));
        }
        // The program has work of its own for the other cores.
        let wanted = thread::available_parallelism()
            .map_or(1, |cores| cores.get() / 2)
            .clamp(1, MOST_THREADS);
        threads.retain(|thread| !thread.is_finished());
        while state.workers < wanted.min(state.waiting.len()) {
            let (background, linking) = (self.clone(), linking.clone());
            let builder = thread::Builder::new()
                .name("cuship-jit".into())
                .stack_size(STACK_SIZE);
            let thread = builder.spawn(move || background.work(&linking));
            threads.push(thread.map_err(|error| {
                ErrorKind::Internal.because(format!("cannot start a thread: {error}"))
            })?);
            state.workers += 1;
        }
        Ok(())
    }

    fn work(&self, linking: &Linking) {
        let next = || {
            let mut state = locked(&self.state);
            let next = state.waiting.pop_front();
            state.workers -= usize::from(next.is_none());
            next
        };
        while let Some((request, gpu, cell)) = next() {
            cell.get_or_init(|| {
                link(linking, &request, gpu).unwrap_or_else(|error| {
                    locked(&self.state).failure.get_or_insert(error);
                    None
                })
            });
        }
    }

    /// Waits if this link is under way, and calls it off if it has not begun.
    pub(crate) fn take(&self, key: &Digest) -> Option<Linked> {
        if !self.is_in_this_process() {
            return None;
        }
        let cell = locked(&self.state).cells.remove(key)?;
        cell.get_or_init(|| None).clone()
    }

    pub(crate) fn wait(&self) -> Result<(), Error> {
        if !self.is_in_this_process() {
            return Ok(());
        }
        for thread in locked(&self.threads).drain(..) {
            thread
                .join()
                .map_err(|_| ErrorKind::Internal.because("an internal error in cuship-jit"))?;
        }
        locked(&self.state).failure.take().map_or(Ok(()), Err)
    }
}

/// The cubin, unless the cache has it now.
fn link(linking: &Linking, request: &Request, gpu: Sm) -> Result<Option<Linked>, Error> {
    let job = linking.job(request, gpu)?;
    let driver_major = crate::driver_version().ok().map(|version| version.0);
    let check = |linked: &Linked| Kernel::find_in(&linked.cubin, job.entry).map(|_| linked.clone());
    let (linked, stored) = linking.cached_or_linked(&job, driver_major, check)?;
    let is_cached = linking.cache.is_some() && !matches!(stored, Some(Err(_)));
    Ok((!is_cached).then_some(linked))
}

impl exit::Stop for Background {
    /// Gives up the links that have not begun, and waits for the others.
    fn stop(&self) {
        if self.is_in_this_process() {
            locked(&self.state).waiting.clear();
            let _ = self.wait();
        }
    }
}
