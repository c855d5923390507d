//! What a recording says, and its file.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// What one command did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recording {
    pub(crate) usage_version: u32,
    /// Without its arguments, which may hold secrets.
    pub program: String,
    /// How it ended.
    pub ending: Ending,
    /// Whether it called CUDA's driver, and that did not fail to start.
    pub used_gpu: bool,
    /// Why it may have used more than was seen.
    pub incomplete: Vec<String>,
    /// All that it loaded, but for the C and C++ runtimes.
    pub libraries: Vec<Library>,
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// With status 0.
    Succeeded,
    /// By a signal with which people stop a server.
    Stopped,
    /// In any other way.
    Failed,
}

/// A linked file that was loaded.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Library {
    /// Its soname, or else the name of its file.
    pub name: String,
    /// See [`identity`](crate::identity). `None` if the file was gone by the end.
    pub id: Option<String>,
    /// What became of it.
    #[serde(rename = "use")]
    pub usage: Use,
}

/// What became of a library, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Use {
    /// Only its constructors ran.
    Loaded,
    /// A reference that cannot be watched leads to it, or from it to another library.
    Assumed,
    /// It called another library, as a plug-in does to register itself.
    CallsOut,
    /// Another library called it.
    Called,
}

impl Ending {
    pub(crate) fn of(status: ExitStatus, was_stopped: bool) -> Self {
        /// SIGHUP, SIGINT and SIGTERM.
        const STOPS: [i32; 3] = [1, 2, 15];
        /// The kernel sends it too, when memory runs out.
        const SIGKILL: i32 = 9;
        /// A shell whose child died of a signal exits with this plus its number.
        const SIGNAL_STATUS_BASE: i32 = 128;
        let signal = status
            .signal()
            .or(status.code().map(|code| code - SIGNAL_STATUS_BASE));
        if status.success() {
            Self::Succeeded
        } else if signal
            .is_some_and(|signal| STOPS.contains(&signal) || (signal == SIGKILL && was_stopped))
        {
            Self::Stopped
        } else {
            Self::Failed
        }
    }
}

impl Recording {
    pub(crate) fn empty(program: String, ending: Ending) -> Self {
        Self {
            usage_version: VERSION,
            program,
            ending,
            used_gpu: false,
            incomplete: Vec::new(),
            libraries: Vec::new(),
        }
    }

    /// Reads what [`Self::to_json`] gave.
    pub fn parse(text: &str) -> cuship_base::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            usage_version: u32,
        }

        let damaged =
            |error| cuship_base::damaged(format!("not a recording from `cuship record`: {error}"));
        let Versioned { usage_version } = serde_json::from_str(text).map_err(damaged)?;
        if usage_version > VERSION {
            return Err(cuship_base::unsupported(format!(
                "a recording of version {usage_version} needs a newer cuship"
            )));
        }
        serde_json::from_str(text).map_err(damaged)
    }

    /// The contents of its file.
    pub fn to_json(&self) -> io::Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}
