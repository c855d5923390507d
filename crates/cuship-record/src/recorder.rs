//! Setting a command up to be recorded, and gathering what it did.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use cuship_disk::Mapped;
use cuship_elf::{Elf, PT_INTERP};
use rayon::prelude::*;
use tempfile::TempDir;

use crate::table::{self, Row, Table};
use crate::unseen::{Loaded, assumed_used};
use crate::{Ending, Library, Recording, Use, identity};

const AUDITOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/auditor.so"));
const PLACEHOLDER: &[u8] = b"@TABLE_PATH@";

/// An auditor and its table, in a temporary directory.
pub struct Recorder {
    _directory: TempDir,
    auditor: PathBuf,
    table: File,
}

impl Recorder {
    /// For programs of this machine.
    pub fn new() -> io::Result<Self> {
        Self::with_auditor(AUDITOR)
    }

    /// With another build of `auditor/auditor.c`, such as one for an emulated processor.
    pub fn with_auditor(auditor: &[u8]) -> io::Result<Self> {
        /// glibc passes over a longer path in `LD_AUDIT` without a word.
        const LONGEST_PATH: usize = 250;
        let directory = tempfile::tempdir_in(std::env::temp_dir().canonicalize()?)?;
        let table_path = directory.path().join("cuship-record");
        let path = table_path.as_os_str().as_bytes();
        if path.len() > LONGEST_PATH || path.contains(&b':') {
            return Err(io::Error::other(
                "TMPDIR is too long for LD_AUDIT, or holds a colon",
            ));
        }
        let table = File::create_new(&table_path)?;
        table.set_len(table::SIZE)?;
        let mut bytes = auditor.to_vec();
        let start = memchr::memmem::find(auditor, PLACEHOLDER).ok_or(io::ErrorKind::InvalidData)?;
        bytes[start..][..path.len()].copy_from_slice(path);
        let auditor = table_path.with_extension("so");
        fs::write(&auditor, bytes)?;
        Ok(Self {
            _directory: directory,
            auditor,
            table,
        })
    }

    /// Adds the auditor to the command's `LD_AUDIT`.
    pub fn attach(&self, command: &mut Command) {
        let mut list = OsString::from(&self.auditor);
        if let Some(others) = std::env::var_os("LD_AUDIT") {
            list.push(":");
            list.push(others);
        }
        command.env("LD_AUDIT", list);
        // With an auditor, glibc sizes static thread-local storage before it knows the libraries.
        let mut tunables = OsString::from("glibc.rtld.optional_static_tls=131072");
        if let Some(others) = std::env::var_os("GLIBC_TUNABLES") {
            tunables.push(":");
            tunables.push(others);
        }
        command.env("GLIBC_TUNABLES", tunables);
    }

    /// To be called once the command has ended.
    pub fn finish(self, program: String, status: ExitStatus) -> io::Result<Recording> {
        let has_ended = self.wait_for_children();
        let table = Table::read(&self.table)?;
        let mut recording = Recording::empty(program, Ending::of(status));
        let called_driver = table.rows.iter().any(|row| row.is_driver && row.is_called);
        recording.used_gpu = table.driver_started || (called_driver && !table.driver_failed);
        recording.libraries = libraries(&table);
        let gaps = [
            (
                table.rows.is_empty(),
                "no process loaded the recorder: the command is static, set-user-ID or not for glibc, or TMPDIR forbids running code",
            ),
            (
                !has_ended,
                "some of its processes were still running when it ended",
            ),
            (table.lost_something, "the recorder ran out of room"),
        ];
        recording
            .incomplete
            .extend(gaps.iter().filter(|gap| gap.0).map(|gap| gap.1.to_owned()));
        for row in table
            .rows
            .iter()
            .filter(|row| row.is_unseen_program && may_load_libraries(&row.path))
        {
            recording.incomplete.push(format!(
                "{} was started with an environment that lacks LD_AUDIT",
                file_name(&row.path)
            ));
        }
        recording.incomplete.sort();
        recording.incomplete.dedup();
        Ok(recording)
    }

    /// Helpers, such as those of Python's multiprocessing, end a moment after their parent.
    fn wait_for_children(&self) -> bool {
        const PAUSE: Duration = Duration::from_millis(20);
        const ATTEMPTS: usize = 100;
        for _ in 0..ATTEMPTS {
            if !matches!(self.table.try_lock(), Err(fs::TryLockError::WouldBlock)) {
                let _ = self.table.unlock();
                return true;
            }
            std::thread::sleep(PAUSE);
        }
        false
    }
}

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// A search of the `PATH` tries programs that do not exist.
fn may_load_libraries(program: &Path) -> bool {
    // Python runs it without an environment. It is static, but some systems wrap it in a script.
    if program.ends_with("ldconfig") {
        return false;
    }
    let Ok(data) = Mapped::open(program) else {
        return !program.is_absolute() || program.exists();
    };
    let is_static = |elf: Elf| {
        elf.segments.iter().all(|segment| segment.kind != PT_INTERP)
            && elf.dynamic().soname.is_none()
    };
    !Elf::parse(&data).is_ok_and(is_static)
}

fn libraries(table: &Table) -> Vec<Library> {
    let rows: Vec<&Row> = table.rows.iter().filter(|row| row.is_loaded).collect();
    let data: Vec<_> = rows
        .iter()
        .map(|row| Mapped::open(&row.path).ok())
        .collect();
    let elves: Vec<_> = data
        .iter()
        .map(|data| Elf::parse(data.as_ref()?).ok())
        .collect();
    let files: Vec<_> = (elves.par_iter().zip(&rows))
        .map(|(elf, row)| Loaded::new(elf.as_ref(), row.is_runtime))
        .collect();
    let assumed = assumed_used(&files, table.has_old_loader);
    let describe = |index: usize| {
        let (row, elf) = (rows[index], elves[index].as_ref());
        let usage = if row.is_called {
            Use::Called
        } else if row.calls_out {
            Use::CallsOut
        } else if assumed[index] || files[index].symbols.is_empty() {
            Use::Assumed
        } else {
            Use::Loaded
        };
        Library {
            name: elf
                .and_then(|elf| elf.dynamic().soname)
                .unwrap_or_else(|| file_name(&row.path)),
            id: elf.map(identity),
            usage,
        }
    };
    let indices = (0..rows.len())
        .into_par_iter()
        .filter(|&index| !rows[index].is_runtime);
    let mut libraries: Vec<Library> = indices.map(describe).collect();
    // Of several copies, the most used speaks for all.
    libraries.sort_by(|a, b| (&a.name, &a.id, b.usage).cmp(&(&b.name, &b.id, a.usage)));
    libraries.dedup_by(|a, b| (&a.name, &a.id) == (&b.name, &b.id));
    libraries
}
