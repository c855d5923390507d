//! `cuship record`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result};
use cuship_base::plural;
use cuship_package::Generated;
use cuship_record::{Ending, Recorder, Recording, Use};

use super::Outcome;
use crate::{child, render};

/// The statuses that a shell gives.
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

#[derive(clap::Args)]
#[command(
    after_help = "The command keeps its output, its signals and its exit status.\n\nExample:\n  cuship record -o usage.json -- python serve.py --self-test\n  cuship prune .venv --gpu H100 --usage usage.json --in-place"
)]
pub(crate) struct Args {
    /// Where to write the recording
    #[arg(long, short, value_name = "FILE", default_value = "usage.json")]
    output: PathBuf,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
    pub(crate) fn run(self) -> Result<Outcome> {
        let shown = || self.output.display().to_string();
        // A workload may take hours, so a bad path must show first.
        Generated::Recording
            .check(&self.output)
            .with_context(shown)?;
        let directory = std::path::absolute(&self.output)?.with_file_name("");
        tempfile::tempfile_in(directory).with_context(shown)?;

        let recorder = Recorder::new().context("cannot set up the recorder")?;
        let program = Path::new(&self.command[0]);
        let mut command = Command::new(program);
        command.args(&self.command[1..]);
        recorder.attach(&mut command);
        let status = match child::run(&mut command) {
            Ok(status) => status,
            Err(error) => {
                drop(recorder);
                render::error(format!("cannot run {}: {error}", program.display()));
                std::process::exit(if error.kind() == ErrorKind::NotFound {
                    NOT_FOUND
                } else {
                    CANNOT_RUN
                });
            }
        };
        let recording = recorder.finish(program, status, child::was_asked_to_stop())?;
        Generated::Recording
            .write(&self.output, recording.to_json()?.as_bytes())
            .with_context(shown)?;
        describe(&recording, &shown());
        child::end_like(status)
    }
}

fn describe(recording: &Recording, path: &str) {
    for why in &recording.incomplete {
        render::warning(format!(
            "the recording is incomplete, so prune will refuse it: {why}"
        ));
    }
    if recording.ending == Ending::Failed {
        render::warning(
            "the command failed or was killed, so prune will refuse this recording; if it fails only when recorded, see docs/workloads.md",
        );
    } else if !recording.used_gpu {
        render::warning("the command used no GPU, so prune will refuse this recording");
    }
    let used = recording
        .libraries
        .iter()
        .filter(|library| library.usage > Use::Loaded);
    render::note(format!(
        "{path}: {} loaded, {} used",
        plural(recording.libraries.len(), "linked file"),
        used.count()
    ));
}
