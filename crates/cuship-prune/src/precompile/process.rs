//! Running a compiler that does not outlive cuship.

#![allow(
    unsafe_code,
    reason = "only the child itself can ask to die with its parent"
)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

pub(super) fn output(command: &mut Command) -> io::Result<Output> {
    let parent = getpid();
    let die_with_parent = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // It may have died before that.
        if getppid() == Some(parent) {
            Ok(())
        } else {
            Err(io::ErrorKind::Interrupted.into())
        }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(die_with_parent) }
        .stdin(Stdio::null())
        .output()
}
