//! The program that a stub runs: `cuship-spare TICKET STUB DESCRIPTOR`.
//!
//! It prints the path to load, and a zero. Its standard input is an empty file in memory, which the stub
//! has as DESCRIPTOR. The library goes there if no directory can take it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cuship_base::{ErrorKind, Fault, Result, invalid, lock};

use crate::store::Trouble;
use crate::watchdog::Watchdog;
use crate::{Place, Store, Ticket, cache, log, mirror};

const USUAL_PATIENCE_SECONDS: u64 = 60;
const USUAL_CACHE_SIZE: u64 = 16 << 30;
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_secs(2);
const FAILED: u8 = 2;

pub fn main() -> ExitCode {
    let answer = |path: PathBuf| {
        Ok(io::stdout()
            .write_all(&[path.as_os_str().as_encoded_bytes(), b"\0"].concat())
            .and_then(|()| io::stdout().flush())?)
    };
    match run(&std::env::args_os().skip(1).collect::<Vec<_>>()).and_then(answer) {
        Ok(()) => ExitCode::SUCCESS,
        Err(fault) => {
            say(&format!("cuship: {fault}"));
            ExitCode::from(FAILED)
        }
    }
}

/// One line in one write, so that those of many processes do not mix.
fn say(text: &str) {
    let text: String = text
        .chars()
        .map(|letter| if letter.is_control() { ' ' } else { letter })
        .collect();
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

fn setting(name: &str, usual: u64, parse: fn(&str) -> Option<u64>) -> Result<u64> {
    match std::env::var(name) {
        Ok(text) if !text.trim().is_empty() => {
            parse(text.trim()).ok_or_else(|| invalid(format!("{name}={text} makes no sense")))
        }
        _ => Ok(usual),
    }
}

fn run(arguments: &[OsString]) -> Result<PathBuf> {
    let [ticket, stub, descriptor] = arguments else {
        return Err(invalid(
            "this program is run by the stubs that `cuship prune --spare` leaves",
        ));
    };
    let ticket = Ticket::parse(&ticket.to_string_lossy())?;
    let place = Place::of(&ticket)?;
    let limit = setting("CUSHIP_SPARE_CACHE_SIZE", USUAL_CACHE_SIZE, |text| {
        parse_size::parse_size(text).ok()
    })?;
    let patience = setting("CUSHIP_SPARE_TIMEOUT", USUAL_PATIENCE_SECONDS, |text| {
        text.parse().ok().filter(|&seconds| seconds > 0)
    })?;

    let (name, sought) = (ticket.name.clone(), place.to_string());
    let complaint = move |why: &str| {
        format!(
            "cannot fetch {name} from {sought}: {why}. Mend that store, or name a copy of it in CUSHIP_SPARE"
        )
    };
    let last_fault = Arc::new(Mutex::new("it did not answer".to_owned()));
    let give_up = {
        let (complaint, last_fault) = (complaint.clone(), last_fault.clone());
        move || {
            say(&format!(
                "cuship: {}",
                complaint(&format!("{}, for {patience} s", lock(&last_fault)))
            ));
            #[allow(clippy::exit, reason = "the main thread may be stuck in the kernel")]
            std::process::exit(FAILED.into())
        }
    };
    let fetch = Fetch {
        watchdog: Watchdog::start(Duration::from_secs(patience), give_up),
        last_fault,
        ticket,
        place,
    };
    fetch
        .provide(stub.as_ref(), &descriptor.to_string_lossy(), limit)
        .map_err(|trouble| match trouble {
            Trouble::Store(fault) => fault.kind.because(complaint(&fault.message)),
            Trouble::Disk(error) => Fault::from(error).within(format!(
                "there is no room for {}, even in memory; name a directory in CUSHIP_SPARE_CACHE",
                fetch.ticket.name
            )),
        })
}

struct Fetch {
    ticket: Ticket,
    place: Place,
    watchdog: Watchdog,
    last_fault: Arc<Mutex<String>>,
}

impl Fetch {
    fn provide(&self, stub: &Path, descriptor: &str, limit: u64) -> Result<PathBuf, Trouble> {
        for cache in cache::usable().filter(cache::Cache::may_hold_code) {
            match cache.provide(&self.ticket.library, stub, limit, &self.watchdog, |file| {
                self.fill(file)
            }) {
                Err(Trouble::Disk(error)) => say(&format!(
                    "cuship: {} cannot take {}: {error}",
                    cache.directory.display(),
                    self.ticket.name
                )),
                result => return result,
            }
        }
        self.fill(
            &io::stdin()
                .as_fd()
                .try_clone_to_owned()
                .map_err(Trouble::Disk)?
                .into(),
        )?;
        // The loader takes two equal paths for one library, and a program may close and reuse a number.
        let detours: String = self
            .ticket
            .library
            .sha256
            .bytes()
            .map(|digit| if digit % 2 == 0 { "./" } else { "/" })
            .collect();
        let in_memory = PathBuf::from(format!("/proc/self/fd/{detours}{descriptor}"));
        let mirrored = |cache: cache::Cache| {
            let path = mirror::make(&cache.directory, stub, &in_memory.to_string_lossy()).ok()?;
            mirror::unless_present(symlink(&in_memory, &path))
                .ok()
                .map(|()| path)
        };
        Ok(cache::usable().find_map(mirrored).unwrap_or(in_memory))
    }

    /// A server that cannot be reached is tried until the watchdog gives up.
    fn fill(&self, mut file: &File) -> Result<(), Trouble> {
        let start = Instant::now();
        let furthest = std::cell::Cell::new(0);
        loop {
            // Bytes that come a second time are no progress, or a server that always fails halfway would be tried forever.
            let progress = || {
                let size = file.metadata().map_or(0, |file| file.len());
                if size > furthest.get() {
                    furthest.set(size);
                    self.watchdog.progress();
                }
            };
            let store = Store::open(&self.place, &self.ticket.trust, false).map_err(Trouble::Store);
            match store.and_then(|store| store.transfer(&self.ticket, file, progress)) {
                Ok(()) => break,
                Err(Trouble::Store(fault))
                    if fault.kind == ErrorKind::Io
                        && !matches!(self.place, Place::Directory(_)) =>
                {
                    *lock(&self.last_fault) = fault.message;
                }
                Err(trouble) => return Err(trouble),
            }
            std::thread::sleep(PAUSE_BETWEEN_TRIES);
            file.set_len(0)
                .and_then(|()| file.rewind())
                .map_err(Trouble::Disk)?;
        }
        say(&log::line(&self.ticket, &self.place, start.elapsed()));
        Ok(())
    }
}
