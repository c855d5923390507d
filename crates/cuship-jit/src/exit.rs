//! Ending the links in the background before `exit` destroys the linker under them.

#![allow(unsafe_code, reason = "the standard library has no `atexit`")]

use std::sync::{Mutex, Once, Weak};

use crate::locked;

/// Work on other threads that must not outlive the program.
pub(crate) trait Stop: Send + Sync {
    fn stop(&self);
}

static STARTED: Mutex<Vec<Weak<dyn Stop>>> = Mutex::new(Vec::new());

extern "C" fn stop_all() {
    let started = std::mem::take(&mut *locked(&STARTED));
    started
        .iter()
        .filter_map(Weak::upgrade)
        .for_each(|background| background.stop());
}

struct StopAll;

impl Drop for StopAll {
    fn drop(&mut self) {
        stop_all();
    }
}

thread_local!(static AT_END_OF_THREAD: StopAll = const { StopAll });

pub(crate) fn stop_before(background: Weak<dyn Stop>) {
    static AT_EXIT: Once = Once::new();
    let mut started = locked(&STARTED);
    started.retain(|background| background.strong_count() > 0);
    started.push(background);

    // SAFETY: glibc runs the function before it unloads the library that holds it.
    AT_EXIT.call_once(|| _ = unsafe { libc::atexit(stop_all) });
    // The linker's own destructors are registered later, and so run earlier. Only those of the thread
    // that calls `exit` come before them all.
    // SAFETY: this system call has no arguments.
    if unsafe { libc::syscall(libc::SYS_gettid) } == i64::from(std::process::id()) {
        AT_END_OF_THREAD.with(|_| {});
    }
}
