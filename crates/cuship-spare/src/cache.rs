//! The user's own copies of spares: a directory for each, named after its hash.
//!
//! A copy is hashed each time before it is loaded, so nothing that a kill or a power cut leaves can do harm.

use std::env;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cuship_disk::Mapped;
use cuship_disk::paths::FileId;
use rustix::fs::StatVfsMountFlags;

use crate::mirror;
use crate::store::Trouble;
use crate::ticket::Contents;
use crate::watchdog::Watchdog;

const LIBRARY: &str = "library";
const PARTIAL: &str = "partial";
/// Its time tells when the copy was last used.
const LOCK: &str = "lock";
/// A copy that was handed out less than this ago may not have been opened yet.
const GRACE: Duration = Duration::from_secs(60);
/// Until then a mirror stays, since a running program may still look for parts in it.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(90 * 24 * 3600);
const LOCK_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Cache {
    pub directory: PathBuf,
}

/// Those that this user can write to, best first. A read-only root leaves the last ones.
pub(crate) fn usable() -> impl Iterator<Item = Cache> {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .and_then(|value| std::path::absolute(value).ok())
    };
    let bases = match variable("CUSHIP_SPARE_CACHE") {
        Some(named) => vec![Some(named)],
        None => vec![
            variable("XDG_CACHE_HOME").or(variable("HOME").map(|home| home.join(".cache"))),
            Some(env::temp_dir()),
            Some("/dev/shm".into()),
        ],
    };
    bases
        .into_iter()
        .flatten()
        .filter_map(|base| Cache::within(&base))
}

impl Cache {
    /// Whoever could write to it could swap a library between its check and its use.
    fn within(base: &Path) -> Option<Self> {
        const WRITABLE_BY_OTHERS: u32 = 0o022;
        let user = rustix::process::geteuid().as_raw();
        let directory = base.join(format!("cuship-spare-{user}"));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory)
            .ok()?;
        let found = directory.symlink_metadata().ok()?;
        (found.is_dir() && found.uid() == user && found.mode() & WRITABLE_BY_OTHERS == 0)
            .then_some(Self { directory })
    }

    pub(crate) fn may_hold_code(&self) -> bool {
        rustix::fs::statvfs(&self.directory)
            .is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
    }

    /// A path from which `stub` can load its library. `fill` is called if there is no sound copy yet.
    pub(crate) fn provide(
        &self,
        library: &Contents,
        stub: &Path,
        limit: u64,
        watchdog: &Watchdog,
        fill: impl FnOnce(&File) -> Result<(), Trouble>,
    ) -> Result<PathBuf, Trouble> {
        let entry = self.directory.join(&library.sha256);
        let (copy, partial) = (entry.join(LIBRARY), entry.join(PARTIAL));
        let is_sound = || Mapped::open(&copy).is_ok_and(|bytes| Contents::of(&bytes) == *library);
        let _lock = loop {
            // Processes hash side by side, and only one that has to write keeps the others out.
            let shared =
                take_turn(&entry, File::try_lock_shared, watchdog).map_err(Trouble::Disk)?;
            if is_sound() {
                break shared;
            }
            let unsound = FileId::at(&copy);
            drop(shared);
            let alone = take_turn(&entry, File::try_lock, watchdog).map_err(Trouble::Disk)?;
            if FileId::at(&copy) == unsound {
                self.make_room(limit.saturating_sub(library.size));
                let filled = File::create(&partial)
                    .map_err(Trouble::Disk)
                    .and_then(|file| fill(&file));
                let named =
                    filled.and_then(|()| fs::rename(&partial, &copy).map_err(Trouble::Disk));
                named.inspect_err(|_| drop(fs::remove_file(&partial)))?;
                break alone;
            }
        };
        place_in_mirror(&copy, &entry, stub).map_err(Trouble::Disk)
    }

    /// Drops the copies that have not been used for longest. A program that has loaded one keeps it.
    fn make_room(&self, most_bytes: u64) {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            let age = entry
                .join(LOCK)
                .metadata()
                .ok()
                .and_then(|lock| lock.modified().ok()?.elapsed().ok());
            let size: u64 = [LIBRARY, PARTIAL]
                .iter()
                .filter_map(|name| entry.join(name).metadata().ok())
                .map(|file| file.len())
                .sum();
            entries.push((age.unwrap_or_default(), size, entry));
        }
        entries.sort();
        let mut total = 0;
        for (age, size, entry) in entries {
            total += size;
            let goes = age > FORGOTTEN_AFTER || (total > most_bytes && size > 0 && age > GRACE);
            let lock = goes
                .then(|| File::options().write(true).open(entry.join(LOCK)).ok())
                .flatten();
            let Some(_lock) = lock.filter(|lock| lock.try_lock().is_ok()) else {
                continue;
            };
            if age > FORGOTTEN_AFTER {
                let _ = fs::remove_dir_all(&entry);
                continue;
            }
            // The mirrors hold hard links to it.
            let files = walkdir::WalkDir::new(&entry)
                .into_iter()
                .flatten()
                .filter(|found| found.file_type().is_file());
            files
                .filter(|file| file.path() != entry.join(LOCK))
                .for_each(|file| drop(fs::remove_file(file.path())));
        }
    }
}

/// Waiting counts as progress while the holder of the lock is writing.
fn take_turn(
    entry: &Path,
    try_lock: fn(&File) -> Result<(), TryLockError>,
    watchdog: &Watchdog,
) -> io::Result<File> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(entry)?;
    let lock = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(entry.join(LOCK))?;
    let mut written = 0;
    loop {
        match try_lock(&lock) {
            Ok(()) => return lock.set_modified(SystemTime::now()).map(|()| lock),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL),
        }
        let size = entry.join(PARTIAL).metadata().map_or(0, |file| file.len());
        if size > std::mem::replace(&mut written, size) {
            watchdog.progress();
        }
    }
}

/// A hard link, so that a library that resolves its own path still finds itself in the mirror.
fn place_in_mirror(copy: &Path, entry: &Path, stub: &Path) -> io::Result<PathBuf> {
    let path = mirror::make(entry, stub, "")?;
    if FileId::at(&path) != FileId::at(copy) {
        let ((), link) =
            cuship_disk::partial::Partial::make(entry, |link| fs::hard_link(copy, link))?;
        link.rename(&path)?;
    }
    Ok(path)
}
