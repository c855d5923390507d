//! Ending cleanly on a signal.
//!
//! Ctrl-C, `SIGTERM` and `SIGHUP` remove unfinished output, end the compilers at work, and then end the program as they
//! otherwise would. `SIGBUS`, which means that a mapped file has lost the part being read, becomes
//! an ordinary error. A handler may do very little, so it only passes the signal on to a thread.

#![allow(
    unsafe_code,
    reason = "only a handler of our own is told the address of a fault"
)]

use std::ffi::{c_int, c_void};
use std::io::{self, PipeReader, Read};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};

use crate::{EXIT_FAILED, render};

const SIGNALS: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGBUS];
/// What a shell adds to the number of the signal that ended a program.
const SIGNAL_STATUS_BASE: c_int = 128;

/// Where the handler writes the number of each signal.
static PIPE: AtomicI32 = AtomicI32::new(-1);
/// The address that could not be read, or 0.
static FAULT: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn install() -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    std::thread::Builder::new().spawn(|| watch(reader))?;
    PIPE.store(writer.into_raw_fd(), Ordering::SeqCst);
    SIGNALS
        .into_iter()
        .for_each(|signal| catch(signal, pass_on));
    Ok(())
}

/// `handler` must call only functions that are safe in a handler.
pub(crate) fn catch(
    signal: c_int,
    handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void),
) {
    // SAFETY: zeroes are a valid `sigaction`, and `handler` has the type that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        // nohup and background jobs ask for a signal to be ignored.
        if action.sa_sigaction != libc::SIG_IGN {
            action.sa_sigaction = handler as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

extern "C" fn pass_on(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    let number = signal as u8;
    // SAFETY: the kernel passes a valid `info`, which for this code holds an address. `write`
    // reads the one byte of `number`.
    unsafe {
        let is_fault = signal == libc::SIGBUS && (*info).si_code == libc::BUS_ADRERR;
        if is_fault {
            FAULT.store((*info).si_addr().addr(), Ordering::SeqCst);
        }
        libc::write(PIPE.load(Ordering::SeqCst), (&raw const number).cast(), 1);
        if is_fault {
            // To return would repeat the read that failed.
            loop {
                libc::pause();
            }
        }
    }
}

fn watch(mut pipe: PipeReader) {
    let mut number = [0];
    if pipe.read_exact(&mut number).is_err() {
        return;
    }
    cuship_disk::abandon_output();
    kill_descendants("self");
    match FAULT.load(Ordering::SeqCst) {
        0 => die_of(number[0].into()),
        address => {
            let place = match cuship_disk::path_mapped_at(address) {
                Some(path) => path.display().to_string(),
                None => "a file".to_owned(),
            };
            render::error(format!(
                "{place}: it shrank while it was being read, or its disk failed"
            ));
            exit_now(EXIT_FAILED.into());
        }
    }
}

/// A compiler may have started programs of its own.
fn kill_descendants(process: &str) {
    for thread in std::fs::read_dir(format!("/proc/{process}/task"))
        .into_iter()
        .flatten()
        .flatten()
    {
        let children = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        for child in children.split_whitespace() {
            let Ok(id) = child.parse() else { continue };
            // SAFETY: `kill` takes no pointers. A process that is stopped starts no further ones.
            let send = |signal| unsafe { libc::kill(id, signal) };
            send(libc::SIGSTOP);
            kill_descendants(child);
            send(libc::SIGKILL);
        }
    }
}

/// A shell stops a script only if its child died of the signal itself.
pub(crate) fn die_of(signal: c_int) {
    // SAFETY: these take no pointers, and the default action runs none of our code.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    // The first process of a container survives that.
    exit_now(SIGNAL_STATUS_BASE + signal);
}

/// Exits without running destructors under the threads that are still at work.
fn exit_now(status: c_int) {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
