//! Giving up on a store that has gone silent, whatever call the helper is stuck in.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cuship_base::lock;

#[derive(Clone)]
pub(crate) struct Watchdog(Arc<Mutex<Instant>>);

impl Watchdog {
    /// `give_up` is called on another thread once there has been no progress for `patience`.
    pub(crate) fn start(patience: Duration, give_up: impl FnOnce() + Send + 'static) -> Self {
        let watchdog = Self(Arc::new(Mutex::new(Instant::now())));
        let last_progress = watchdog.0.clone();
        let time_left = move || patience.checked_sub(lock(&last_progress).elapsed());
        std::thread::spawn(move || {
            while let Some(left) = time_left() {
                std::thread::sleep(left);
            }
            give_up();
        });
        watchdog
    }

    pub(crate) fn progress(&self) {
        *lock(&self.0) = Instant::now();
    }
}
