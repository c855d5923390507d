//! Reading the table that the auditor has filled. `auditor/table.h` lays it out.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

const ROW_SIZE: usize = 4096;
const MOST_ROWS: u32 = 16383;
/// With the header, which takes as much as a row.
pub(crate) const SIZE: u64 = (MOST_ROWS as u64 + 1) * ROW_SIZE as u64;
/// The bytes before a row's path.
const FIELDS_SIZE: usize = 16;
/// Where the header says that failures are to be noted, and not calls.
pub(crate) const IS_WATCHING: u64 = 8;

pub(crate) struct Table {
    pub has_old_loader: bool,
    pub lost_something: bool,
    pub driver_started: bool,
    pub driver_failed: bool,
    pub rows: Vec<Row>,
}

pub(crate) struct Row {
    pub path: PathBuf,
    pub is_loaded: bool,
    pub is_called: bool,
    pub calls_out: bool,
    pub is_unseen_program: bool,
    pub is_runtime: bool,
    pub is_driver: bool,
    pub is_started: bool,
    /// 0 for a file. `auditor/loads.h` numbers the kinds of event.
    pub event: u8,
    pub is_from_library_path: bool,
    pub has_started: bool,
    pub later_events: u8,
}

impl Table {
    pub(crate) fn read(file: &File) -> io::Result<Self> {
        let mut header = [0; IS_WATCHING as usize];
        file.read_exact_at(&mut header, 0)?;
        let [
            count @ ..,
            has_old_loader,
            lost_something,
            driver_started,
            driver_failed,
        ] = header;
        let mut rows = vec![0; u32::from_le_bytes(count).min(MOST_ROWS) as usize * ROW_SIZE];
        file.read_exact_at(&mut rows, ROW_SIZE as u64)?;
        Ok(Self {
            has_old_loader: has_old_loader != 0,
            lost_something: lost_something != 0,
            driver_started: driver_started != 0,
            driver_failed: driver_failed != 0,
            rows: rows.chunks(ROW_SIZE).filter_map(Row::read).collect(),
        })
    }
}

impl Row {
    fn read(bytes: &[u8]) -> Option<Self> {
        let (flags, path) = bytes.split_first_chunk::<FIELDS_SIZE>()?;
        let [
            is_loaded,
            is_called,
            calls_out,
            is_unseen_program,
            is_runtime,
            is_driver,
            is_ready,
            is_started,
            _,
            is_from_library_path,
            has_started,
            ..,
        ] = flags.map(|flag| flag != 0);
        is_ready.then_some(Self {
            path: OsStr::from_bytes(path.split(|&byte| byte == 0).next()?).into(),
            is_loaded,
            is_called,
            calls_out,
            is_unseen_program,
            is_runtime,
            is_driver,
            is_started,
            event: flags[8],
            is_from_library_path,
            has_started,
            later_events: flags[11],
        })
    }
}
