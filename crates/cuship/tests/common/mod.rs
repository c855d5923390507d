//! Runs the real program, and real tools, in scratch directories.

#![allow(dead_code, reason = "each test executable uses its own part of this")]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub(crate) mod environment;
pub(crate) mod handmade;
pub(crate) mod image;
pub(crate) mod spare;

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .canonicalize()
        .unwrap()
}

/// Where `cargo xtask` installs toolkits and real inputs.
pub(crate) fn dev_directory() -> PathBuf {
    std::env::var_os("CUSHIP_DEV_DIR").map_or_else(
        || std::env::home_dir().unwrap().join(".cache/cuship-dev"),
        PathBuf::from,
    )
}

pub(crate) struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub(crate) struct Run {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Scratch {
    /// A directory with a copy of the fixtures and their sources.
    pub(crate) fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        scratch.ok("cp $ROOT/fixtures/src/* $ROOT/fixtures/*.{o,so,fatbin,cubin} .");
        scratch
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn size(&self, name: &str) -> u64 {
        self.path(name).metadata().unwrap().len()
    }

    /// Runs a bash script with `cuship`, the peers and the Python tools on its `PATH`.
    pub(crate) fn run(&self, script: &str) -> Run {
        let (dev, program) = (dev_directory(), Path::new(env!("CARGO_BIN_EXE_cuship")));
        let toolkits = dev.join("toolkits");
        let ours = [
            program.parent().unwrap().to_owned(),
            toolkits.join("peers/bin"),
            toolkits.join("python/bin"),
        ];
        let path = std::env::join_paths(
            ours.into_iter()
                .chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())),
        )
        .unwrap();
        let mut bash = Command::new("bash");
        bash.args(["-eo", "pipefail", "-c", script])
            .current_dir(self.0.path())
            .env("PATH", path)
            .env("ROOT", repository());
        bash.env("TOOLKITS", &toolkits)
            .env("INPUTS", dev.join("inputs"))
            .env("CUSHIP_JIT_CACHE", self.path("jit-cache"))
            .env("XDG_CACHE_HOME", self.path(".caches"));
        bash.env("NVCC12", toolkits.join("cuda-12.8/bin/nvcc"))
            .env("NVCC13", toolkits.join("cuda-13.0/bin/nvcc"));
        let output = ["LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"]
            .iter()
            .fold(&mut bash, Command::env_remove)
            .output()
            .unwrap();
        let [out, err] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Run {
            code: output.status.code(),
            out,
            err,
        }
    }

    #[track_caller]
    pub(crate) fn exits(&self, code: i32, script: &str) -> Run {
        let run = self.run(script);
        assert_eq!(run.code, Some(code), "{script}\n{}{}", run.out, run.err);
        run
    }

    #[track_caller]
    pub(crate) fn ok(&self, script: &str) -> String {
        self.exits(0, script).out
    }

    /// The error message of a command that could not do its job.
    #[track_caller]
    pub(crate) fn refused(&self, script: &str) -> String {
        self.exits(2, script).err
    }

    /// The JSON report of a command, whatever its findings.
    #[track_caller]
    pub(crate) fn json(&self, command: &str) -> Value {
        let run = self.run(&format!("{command} --format json"));
        assert!(matches!(run.code, Some(0 | 1)), "{command}\n{}", run.err);
        serde_json::from_str(&run.out).unwrap()
    }

    /// The findings of `cuship check`, as `severity: message`.
    #[track_caller]
    pub(crate) fn findings(&self, arguments: &str) -> Vec<String> {
        let report = self.json(&format!("cuship check {arguments}"));
        list(&report["findings"])
            .iter()
            .map(|finding| {
                format!(
                    "{}: {}",
                    text(&finding["severity"]),
                    text(&finding["message"])
                )
            })
            .collect()
    }

    /// Installs cuship in `prefix`, with the JIT libraries that cargo built for these tests.
    pub(crate) fn install(&self) {
        self.ok("built=$(dirname $(which cuship)); install -D $built/cuship{,-spare} -t prefix/bin; install -D $built/deps/libcuship_jit.{a,so} -t prefix/lib; prefix/bin/cuship cmake-package");
    }

    /// The kinds of images in a file, such as `compute_90 sm_90a`.
    #[track_caller]
    pub(crate) fn images(&self, path: &str) -> String {
        let report = self.json(&format!("cuship size {path} --by kind,arch"));
        let mut found = BTreeSet::new();
        for kind in children(&report["total"]) {
            let prefix = match text(&kind["name"]) {
                "ptx" => "compute_",
                "lto-ir" => "lto_",
                _ => "sm_",
            };
            found.extend(
                children(kind)
                    .iter()
                    .map(|target| text(&target["name"]).replace("sm_", prefix)),
            );
        }
        found.into_iter().collect::<Vec<_>>().join(" ")
    }
}

#[track_caller]
pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().expect("the field is there, and a list")
}

/// The rows below a row of `size` or `diff`, which has the field only if there are any.
pub(crate) fn children(row: &Value) -> &[Value] {
    assert!(row["name"].is_string(), "{row} is no row");
    row.get("children").map_or(&[], list)
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    parts
        .iter()
        .for_each(|part| assert!(text.contains(part), "`{part}` is missing from:\n{text}"));
}

/// What `runtime_stub.c` would print, given its `original` output, with only these images left.
pub(crate) fn only_images(original: &str, kept: &[&str]) -> String {
    let stays = |line: &&str| {
        line.split_once(' ')
            .is_none_or(|(image, _)| kept.contains(&image))
    };
    original
        .lines()
        .filter(stays)
        .map(|line| format!("{line}\n"))
        .collect()
}

/// The fenced blocks of a page of the manual, each with its language.
pub(crate) fn code_blocks(page: &str) -> Vec<(String, String)> {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    let blocks = text
        .split("```")
        .skip(1)
        .step_by(2)
        .map(|block| block.split_once('\n').unwrap());
    blocks
        .map(|(language, body)| (language.to_owned(), body.to_owned()))
        .collect()
}

/// Runs each `$ command`, and expects the text that follows it. `...` stands for anything.
#[track_caller]
pub(crate) fn assert_transcript(scratch: &Scratch, transcript: &str) {
    for (command, expected) in format!("\n{transcript}")
        .split("\n$ ")
        .skip(1)
        .map(|step| step.split_once('\n').unwrap())
    {
        let output = scratch.run(command).out;
        let rest = expected
            .split("...")
            .try_fold(output.as_str(), |rest, part| {
                Some(rest.split_once(part.trim())?.1)
            });
        assert!(rest.is_some(), "{command} printed:\n{output}");
    }
}
