//! Setting a command up to be recorded, and gathering what it did.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use cuship_disk::Mapped;
use cuship_elf::Elf;
use rayon::prelude::*;

use crate::table::{self, Row, Table};
use crate::unseen::{Loaded, assumed_used};
use crate::{Ending, Library, Recording, Use, identity};

const AUDITOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/auditor.so"));

/// An auditor and its table. Both are files in memory, which no cleaning of a directory can take away.
pub struct Recorder {
    _auditor_file: File,
    auditor: PathBuf,
    table: File,
}

/// With the path by which other processes can open it.
fn file_in_memory() -> io::Result<(File, PathBuf)> {
    let file = File::from(rustix::fs::memfd_create(
        "cuship-record",
        rustix::fs::MemfdFlags::CLOEXEC,
    )?);
    let path = fs::canonicalize("/proc/self")?.join(format!("fd/{}", file.as_raw_fd()));
    Ok((file, path))
}

impl Recorder {
    /// For programs of this machine.
    pub fn new() -> io::Result<Self> {
        Self::with_auditor(AUDITOR)
    }

    /// One that notes what fails, and not what is used. See [`Self::finish_watching`].
    pub fn watching() -> io::Result<Self> {
        let recorder = Self::new()?;
        std::os::unix::fs::FileExt::write_all_at(&recorder.table, &[1], table::IS_WATCHING)?;
        Ok(recorder)
    }

    /// To be called once the command has ended.
    pub fn finish_watching(self, program: &Path, status: ExitStatus) -> io::Result<crate::Watch> {
        let has_ended = self.wait_for_children();
        let table = Table::read(&self.table)?;
        Ok(crate::Watch::new(
            &table,
            status,
            locate(program),
            gaps(&table, program, has_ended),
        ))
    }

    /// With another build of `auditor/auditor.c`, such as one for an emulated processor.
    pub fn with_auditor(code: &[u8]) -> io::Result<Self> {
        let ((table, table_path), (mut file, auditor)) = (file_in_memory()?, file_in_memory()?);
        table.set_len(table::SIZE)?;
        let mut bytes = code.to_vec();
        for (placeholder, path) in [("@TABLE_PATH@", &table_path), ("@AUDITOR_PATH@", &auditor)] {
            let (start, path) = (
                memchr::memmem::find(code, placeholder.as_bytes())
                    .ok_or(io::ErrorKind::InvalidData)?,
                path.as_os_str().as_bytes(),
            );
            bytes[start..][..placeholder.len()].fill(0);
            bytes[start..][..path.len()].copy_from_slice(path);
        }
        file.write_all(&bytes)?;
        Ok(Self {
            _auditor_file: file,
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
        // The auditor adds as much to the stacks of threads.
        let mut tunables = OsString::from("glibc.rtld.optional_static_tls=131072");
        if let Some(others) = std::env::var_os("GLIBC_TUNABLES") {
            tunables.push(":");
            tunables.push(others);
        }
        command.env("GLIBC_TUNABLES", tunables);
    }

    /// To be called once the command has ended. `was_stopped` tells whether someone had asked it to.
    pub fn finish(
        self,
        program: &Path,
        status: ExitStatus,
        was_stopped: bool,
    ) -> io::Result<Recording> {
        let has_ended = self.wait_for_children();
        let table = Table::read(&self.table)?;
        let mut recording = Recording::empty(file_name(program), Ending::of(status, was_stopped));
        let called_driver = table.rows.iter().any(|row| row.is_driver && row.is_called);
        recording.used_gpu = table.driver_started || (called_driver && !table.driver_failed);
        recording.libraries = libraries(&table);
        recording.incomplete = gaps(&table, program, has_ended);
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

/// The real path of a program, as a shell would find it.
fn locate(program: &Path) -> Option<PathBuf> {
    let is_bare = program.parent() == Some(Path::new(""));
    let directories = if is_bare {
        std::env::split_paths(&std::env::var_os("PATH")?).collect()
    } else {
        vec![PathBuf::new()]
    };
    directories
        .iter()
        .find_map(|directory| directory.join(program).canonicalize().ok())
}

/// A script's interpreter speaks for it.
fn is_compiled(program: &Path) -> bool {
    !is_harmless(program) && Mapped::open(program).is_ok_and(|data| cuship_elf::is_elf(&data))
}

/// Python asks this static program for the paths of libraries, with no environment. It starts no other.
fn is_harmless(program: &Path) -> bool {
    file_name(program).starts_with("ldconfig")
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

/// Why a command may have done more than the table shows.
fn gaps(table: &Table, program: &Path, has_ended: bool) -> Vec<String> {
    let mut found = Vec::new();
    let gaps = [
        (
            !has_ended,
            "some of its processes were still running when it ended",
        ),
        (
            table.lost_something,
            "the recorder ran out of room, as it does under `ulimit -v`",
        ),
    ];
    found.extend(gaps.iter().filter(|gap| gap.0).map(|gap| gap.1.to_owned()));

    let is_known = |path: &Path| {
        table
            .rows
            .iter()
            .any(|row| row.is_loaded && row.path == path)
    };
    let started = table
        .rows
        .iter()
        .filter(|row| row.is_started)
        .map(|row| row.path.as_path())
        .chain([program]);
    for path in started
        .filter_map(locate)
        .filter(|path| !is_known(path) && is_compiled(path))
    {
        found.push(format!(
            "{} cannot be recorded: it is static, set-user-ID or not for this glibc",
            file_name(&path)
        ));
    }
    // A search of the `PATH` tries programs that do not exist.
    for row in table.rows.iter().filter(|row| {
        row.is_unseen_program
            && !is_harmless(&row.path)
            && (row.path.is_relative() || row.path.exists())
    }) {
        found.push(format!(
            "{} was started without LD_AUDIT, or as another user",
            file_name(&row.path)
        ));
    }
    found.sort();
    found.dedup();
    found
}
