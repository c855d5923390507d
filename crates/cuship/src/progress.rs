//! Telling that work goes on. How much is left shows only as it is found, so this counts what is done.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use cuship_base::{Progress, human_bytes};
use indicatif::ProgressBar;

#[derive(Default)]
pub(crate) struct Meter(AtomicU64);

impl Progress for Meter {
    fn advance(&self, bytes: u64) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }
}

impl Meter {
    /// On a terminal it is one line that changes. Elsewhere it is a new line every few `seconds`.
    pub(crate) fn show_during<T>(&self, seconds: u16, work: impl FnOnce() -> T) -> T {
        let (spinner, start) = (ProgressBar::new_spinner(), Instant::now());
        let pause = if spinner.is_hidden() {
            Duration::from_secs(seconds.into())
        } else {
            Duration::from_millis(200)
        };
        if pause.is_zero() {
            return work();
        }
        let (at_work, end) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while end.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                    let text = format!(
                        "{} read or written in {} s",
                        human_bytes(self.0.load(Ordering::Relaxed)),
                        start.elapsed().as_secs()
                    );
                    if spinner.is_hidden() {
                        let _ = writeln!(std::io::stderr(), "progress: {text}");
                    } else {
                        spinner.set_message(text);
                        spinner.tick();
                    }
                }
                spinner.finish_and_clear();
            });
            let _at_work = at_work;
            work()
        })
    }
}
