//! Running a command as if cuship did not stand between it and the caller.

#![allow(
    unsafe_code,
    reason = "the standard library can neither catch nor send signals"
)]

use std::ffi::{c_int, c_void};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::{AtomicI32, Ordering};

use crate::signals;

const PASSED_ON: [c_int; 6] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
];

/// The id of the child while it runs.
static CHILD: AtomicI32 = AtomicI32::new(0);
/// A signal that came when there was no child.
static PENDING: AtomicI32 = AtomicI32::new(0);

static WAS_ASKED_TO_STOP: AtomicBool = AtomicBool::new(false);

/// Whether a signal has come with which people stop a program.
pub(crate) fn was_asked_to_stop() -> bool {
    WAS_ASKED_TO_STOP.load(Ordering::SeqCst)
}

/// Waits for the command, and passes on the signals that are sent to cuship meanwhile. The program
/// must have one thread.
pub(crate) fn run(command: &mut Command) -> io::Result<ExitStatus> {
    PASSED_ON
        .into_iter()
        .for_each(|signal| signals::catch(signal, pass_on));
    // SAFETY: the closure does nothing. It makes the child start by `execvp`, which takes a script
    // without a `#!` as a shell does.
    unsafe { command.pre_exec(|| Ok(())) };
    let mut child = command.spawn()?;
    CHILD.store(child.id().cast_signed(), Ordering::SeqCst);
    send(PENDING.load(Ordering::SeqCst));
    let status = child.wait();
    CHILD.store(0, Ordering::SeqCst);
    status
}

fn send(signal: c_int) {
    match CHILD.load(Ordering::SeqCst) {
        0 => PENDING.store(signal, Ordering::SeqCst),
        // SAFETY: `kill` takes no pointers, and is safe in a handler. Signal 0 does nothing.
        child => _ = unsafe { libc::kill(child, signal) },
    }
}

extern "C" fn pass_on(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`.
    let is_from_terminal = unsafe { (*info).si_code } == libc::SI_KERNEL;
    WAS_ASKED_TO_STOP.fetch_or(
        [libc::SIGHUP, libc::SIGINT, libc::SIGTERM].contains(&signal),
        Ordering::SeqCst,
    );
    // A key reaches the child by itself, and many servers take a second Ctrl-C as an order to abort.
    if !(is_from_terminal && [libc::SIGINT, libc::SIGQUIT].contains(&signal)) {
        send(signal);
    }
}

/// Exits with the same status, or dies of the same signal.
#[allow(clippy::exit, reason = "the status is the child's, not one of ours")]
pub(crate) fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        let no_core = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the limit outlives the call. Our core file would replace the child's.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core) };
        signals::die_of(signal);
    }
    std::process::exit(status.code().unwrap_or(crate::EXIT_FAILED.into()))
}
