//! Work on several members at once.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The threads that have been started here and are still at work.
static HELPERS: AtomicUsize = AtomicUsize::new(0);

/// A place among [`HELPERS`]. Without a bound, each level of packages would multiply the threads.
struct Helper;

impl Helper {
    fn hire() -> Option<Self> {
        let earlier = HELPERS.fetch_add(1, Ordering::Relaxed);
        let helper = Self;
        (earlier < 2 * rayon::current_num_threads()).then_some(helper)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        HELPERS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Maps `items` on all threads, the heaviest first so that none is left to run alone at the end.
///
/// These are plain threads: a rayon worker that waits inside one large item would take up another,
/// and hold the first back.
pub fn heaviest_first<T: Sync, R: Send>(
    items: &[T],
    weight: impl Fn(&T) -> u64,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let mut order: Vec<usize> = (0..items.len()).collect();
    order.sort_by_cached_key(|&index| Reverse(weight(&items[index])));
    let next = AtomicUsize::new(0);
    let worker = || {
        let mut done = Vec::new();
        while let Some(&index) = order.get(next.fetch_add(1, Ordering::Relaxed)) {
            done.push((index, work(&items[index])));
        }
        done
    };
    let mut results = Vec::with_capacity(items.len());
    std::thread::scope(|scope| {
        let count = rayon::current_num_threads().min(items.len());
        let mut threads = Vec::new();
        for helper in (1..count).map_while(|_| Helper::hire()) {
            threads.push(scope.spawn(move || {
                let _helper = helper;
                worker()
            }));
        }
        results.extend(worker());
        for thread in threads {
            match thread.join() {
                Ok(done) => results.extend(done),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Locks a mutex whose contents stay sound when a thread panics.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Hears of work as it is done, in bytes.
pub trait Progress: Send + Sync {
    fn advance(&self, _bytes: u64) {}
}

/// For work that nobody watches.
impl Progress for () {}
