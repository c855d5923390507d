//! What went wrong in a command, as the auditor saw it.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use serde::{Serialize, Serializer};

use crate::table::{Row, Table};

// The kinds of event, each with the lines of its text.
/// Who asked, the name, and each path that was tried.
const SEARCH: u8 = 1;
/// An empty one, and the message.
const LOADER_ERROR: u8 = 2;
/// The function, the error's number, the file and the kernel.
const CUDA_ERROR: u8 = 3;

/// Python loads a few modules to print a traceback.
const LOADS_WHILE_FAILING: u8 = 3;

#[derive(Debug, Clone, Serialize)]
pub struct Watch {
    pub succeeded: bool,
    /// Such as `exit status: 1`.
    pub ending: String,
    /// Whether CUDA's driver started.
    pub used_gpu: bool,
    pub loaded: Vec<LoadedCopy>,
    pub failed_searches: Vec<FailedSearch>,
    /// What `dlerror` said.
    pub loader_errors: Vec<LoaderError>,
    pub cuda_errors: Vec<CudaError>,
    /// The program, if the loader gave up on it.
    #[serde(skip)]
    pub unstarted: Option<PathBuf>,
    /// Why the command may have done more than was seen.
    pub gaps: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct LoadedCopy {
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    pub is_from_library_path: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FailedSearch {
    pub name: String,
    #[serde(serialize_with = "as_text")]
    pub user: PathBuf,
    /// Where it was sought, in order.
    pub directories: Vec<String>,
    /// Whether its process loaded hardly anything afterwards.
    pub was_last: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct LoaderError {
    pub message: String,
    pub was_last: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct CudaError {
    pub function: String,
    pub code: i32,
    /// The file that holds the code in question.
    pub file: Option<PathBuf>,
    /// Mangled.
    pub kernel: Option<String>,
    /// Whether its process met no other error afterwards.
    pub was_last: bool,
}

fn as_text<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Watch {
    pub(crate) fn new(
        table: &Table,
        status: ExitStatus,
        program: Option<PathBuf>,
        gaps: Vec<String>,
    ) -> Self {
        let files = || table.rows.iter().filter(|row| row.is_loaded);
        let mut watch = Self {
            succeeded: status.success(),
            ending: status
                .signal()
                .map_or(status.to_string(), |_| format!("killed by {status}")),
            used_gpu: table.driver_started,
            loaded: files()
                .map(|row| LoadedCopy {
                    path: row.path.clone(),
                    is_from_library_path: row.is_from_library_path,
                })
                .collect(),
            failed_searches: Vec::new(),
            loader_errors: Vec::new(),
            cuda_errors: Vec::new(),
            unstarted: {
                let is_program = |row: &&Row| row.is_started || Some(&row.path) == program.as_ref();
                files()
                    .filter(is_program)
                    .find(|row| !row.has_started)
                    .map(|row| row.path.clone())
            },
            gaps,
        };
        table.rows.iter().for_each(|row| _ = watch.add_event(row));
        watch
    }

    fn add_event(&mut self, row: &Row) -> Option<()> {
        let text = row.path.to_string_lossy();
        let (first, rest) = text.split_once('\n')?;
        let (mut lines, was_last) = (rest.split('\n'), row.later_events <= LOADS_WHILE_FAILING);
        match row.event {
            SEARCH => {
                let (name, mut directories) = (lines.next()?, Vec::new());
                // The loader also ends a search without a load if it finds a file that it has, or a damaged one.
                if Path::new(rest.rsplit('\n').next()?).is_absolute()
                    && Path::new(rest.rsplit('\n').next()?).exists()
                {
                    return None;
                }
                for (directory, _) in lines.filter_map(|path| path.rsplit_once('/')) {
                    let directory = Path::new(directory)
                        .canonicalize()
                        .map_or(directory.to_owned(), |real| real.display().to_string());
                    directories.extend((!directories.contains(&directory)).then_some(directory));
                }
                let search = FailedSearch {
                    name: name.to_owned(),
                    user: first.into(),
                    directories,
                    was_last,
                };
                self.failed_searches
                    .extend((!self.failed_searches.contains(&search)).then_some(search));
            }
            LOADER_ERROR => self.loader_errors.push(LoaderError {
                message: rest.to_owned(),
                was_last,
            }),
            CUDA_ERROR => {
                let code = lines.next()?.parse().ok()?;
                let mut next = || {
                    lines
                        .next()
                        .filter(|line| !line.is_empty())
                        .map(str::to_owned)
                };
                let (file, kernel) = (next().map(PathBuf::from), next());
                self.cuda_errors.push(CudaError {
                    function: first.to_owned(),
                    code,
                    file,
                    kernel,
                    was_last: row.later_events == 0,
                });
            }
            _ => {}
        }
        Some(())
    }
}
