//! Timing shell commands against each other.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xshell::{Shell, TempDir, cmd};

use crate::dev_directory;

/// Runs commands in a scratch directory, with a release build of cuship and the peers on the `PATH`.
pub(crate) struct Track {
    pub scratch: TempDir,
    environment: Vec<(&'static str, PathBuf)>,
}

pub(crate) struct Lap {
    pub median_seconds: f64,
    /// The most anonymous memory seen, in MiB. Mapped files do not count, since the kernel can drop them.
    pub memory: u64,
}

impl Track {
    pub(crate) fn new(sh: &Shell) -> Result<Self> {
        cmd!(
            sh,
            "cargo build --release --package cuship --bins --example unpack"
        )
        .run()?;
        let (toolkits, inputs) = (
            dev_directory().join("toolkits"),
            dev_directory().join("inputs"),
        );
        let ours = [
            sh.current_dir().join("target/release"),
            toolkits.join("peers/bin"),
            toolkits.join("python/bin"),
        ];
        let path = std::env::join_paths(
            ours.into_iter()
                .chain(std::env::split_paths(&sh.var("PATH")?)),
        )?;
        let environment = vec![
            ("PATH", path.into()),
            ("WHEELS", inputs.join("wheels")),
            ("SITE", inputs.join("unpacked")),
            ("STATIC", inputs.join("static/targets/x86_64-linux/lib")),
            ("TOOLKITS", toolkits),
            ("ROOT", sh.current_dir()),
        ];
        Ok(Self {
            scratch: sh.create_temp_dir()?,
            environment,
        })
    }

    fn bash(&self, script: &str) -> Command {
        let mut bash = Command::new("bash");
        bash.args(["-ec", script])
            .current_dir(self.scratch.path())
            .envs(self.environment.iter().cloned());
        bash
    }

    pub(crate) fn output(&self, script: &str) -> Result<String> {
        let output = self.bash(script).output()?;
        ensure!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// The user and system time of a command, with that of its children.
    pub(crate) fn cpu_seconds(&self, command: &str) -> Result<f64> {
        let times = self.output(&format!(
            "TIMEFORMAT='%U %S'; {{ time {{ {command}; }} >&3 2>&3; }} 3>&2 2>&1"
        ))?;
        times
            .split_whitespace()
            .map(|seconds| Ok(seconds.parse::<f64>()?))
            .sum()
    }

    /// A warm-up that samples memory, and then `runs` turns each. `out` is removed before every run.
    pub(crate) fn race<const N: usize>(&self, scripts: [&str; N], runs: usize) -> Result<[Lap; N]> {
        let mut laps = scripts.map(|_| (Vec::new(), 0));
        let errors = self.scratch.path().join("errors");
        for run in 0..=runs {
            for (script, (times, memory)) in scripts.iter().zip(&mut laps) {
                self.output("rm -rf out")?;
                let start = Instant::now();
                // bash replaces itself with the last command of a script, so this is that command's process.
                let mut child = self
                    .bash(script)
                    .stdout(Stdio::null())
                    .stderr(std::fs::File::create(&errors)?)
                    .spawn()?;
                while run == 0 && child.try_wait()?.is_none() {
                    *memory = anonymous_memory(child.id()).unwrap_or(0).max(*memory);
                    std::thread::sleep(Duration::from_millis(1));
                }
                ensure!(
                    matches!(child.wait()?.code(), Some(0 | 1)),
                    "{script} failed: {}",
                    std::fs::read_to_string(&errors)?
                );
                times.extend((run > 0).then(|| start.elapsed().as_secs_f64()));
            }
        }
        Ok(laps.map(|(mut times, memory)| {
            times.sort_by(f64::total_cmp);
            Lap {
                median_seconds: times[times.len() / 2],
                memory,
            }
        }))
    }
}

fn anonymous_memory(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(
        status
            .split_once("RssAnon:")?
            .1
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()?
            .div_ceil(1024),
    )
}
