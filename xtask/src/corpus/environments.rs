//! Prunes whole environments, follows the advice of `size`, and holds what is left against the original.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{dev_directory, install};

/// A name, the GPU to prune for, and the pins.
type Environment = (&'static str, &'static str, &'static str);

const ENVIRONMENTS: [Environment; 5] = [
    ("conda", "H100", CONDA),
    ("jax", "H100", "jax[cuda13]==0.10.2"),
    ("pytorch", "H100", "torch==2.11.0"),
    ("rapids", "H100", "cudf-cu13==26.10.2 cuml-cu13==26.10.0"),
    // It has optional modules with no code for an L4.
    ("vllm", "L4", "vllm==0.36.0"),
];
const CONDA: &str = "python=3.12 cuda-version=13.0 cupy=14.0.1";

/// The answers of `compat`, best first.
const ANSWERS: [&str; 4] = ["runs", "slow-first-start", "uncertain", "fails"];
const IMPORTS: &str = include_str!("../../data/imports.py");

pub(super) fn matching(filter: &str) -> Vec<Environment> {
    let matches = |(name, ..): &Environment| format!("environment {name}").contains(filter);
    ENVIRONMENTS.into_iter().filter(matches).collect()
}

/// Prints a row for each environment, and returns the mismatches.
pub(super) fn run(cuship: &Path, environments: &[Environment]) -> Vec<String> {
    println!(
        "| environment | GPU | MiB | pruned | advised | imports compared | compat before | compat after | result |"
    );
    println!("|---|---|--:|--:|--:|--:|---|---|---|");
    let mut failures = Vec::new();
    for &environment @ (name, gpu, _) in environments {
        let (cells, problems) = compare(cuship, environment).unwrap_or_else(|error| {
            (
                ["-"; 6].join(" | "),
                vec![format!("not compared: {error:#}")],
            )
        });
        let result = if problems.is_empty() { "ok" } else { "failed" };
        println!("| {name} | {gpu} | {cells} | {result} |");
        failures.extend(problems.iter().map(|problem| format!("{name}: {problem}")));
    }
    failures
}

/// The cells of a row, and the mismatches.
fn compare(cuship: &Path, environment @ (_, gpu, _): Environment) -> Result<(String, Vec<String>)> {
    let sh = &Shell::new()?;
    let scratch = tempfile::tempdir_in(dev_directory().join("corpus"))?;
    sh.change_dir(scratch.path());
    let (original, baseline) = prepare(sh, environment)?;
    // The advice names the program `cuship`, and leaves it to the shell to find.
    std::os::unix::fs::symlink(cuship, scratch.path().join("cuship"))?;
    sh.set_var(
        "PATH",
        format!("{}:{}", scratch.path().display(), sh.var("PATH")?),
    );

    let copy = scratch.path().join("env");
    let prune_a_copy = || {
        sh.remove_path(&copy)?;
        succeed(cmd!(sh, "cp -al {original} {copy}"))?;
        succeed(cmd!(
            sh,
            "{cuship} prune {copy} --gpu {gpu} --strip --in-place"
        ))
    };
    let compat = |root: &Path| {
        let run = cmd!(sh, "{cuship} compat {root} --gpu {gpu} --format json").ignore_status();
        let report: Value = serde_json::from_str(&run.read()?).context("compat printed no JSON")?;
        let rank = ANSWERS
            .iter()
            .position(|answer| report["answer"] == *answer);
        rank.context("compat gave no known answer")
    };
    let before = compat(&original)?;
    let check = |step: &str| {
        let (found, after) = (observe(sh, &copy, Some(&original))?, compat(&copy)?);
        let mut changes = Vec::new();
        for (label, these, those) in [("was", &baseline, &found), ("is now", &found, &baseline)] {
            let changed = these
                .lines()
                .filter(|line| !those.lines().any(|other| other == *line));
            changes.extend(changed.map(|line| format!("after {step}: {label} `{line}`")));
        }
        if after > before {
            changes.push(format!("after {step}: compat says {}", ANSWERS[after]));
        }
        anyhow::Ok((after, changes))
    };

    prune_a_copy()?;
    let pruned = mebibytes(sh, &copy)?;
    let mut problems = follow_advice(sh, cuship, &copy)?;
    let sizes = [mebibytes(sh, &original)?, pruned, mebibytes(sh, &copy)?].join(" | ");
    let (after, changes) = check("the advice")?;
    // Imports are slow, so the prune alone is checked only to tell which step did the harm.
    if !changes.is_empty() {
        prune_a_copy()?;
        problems.extend(check("the prune alone")?.1);
    }
    problems.extend(changes);
    let imports = baseline
        .lines()
        .filter(|line| line.starts_with("import "))
        .count();
    let cells = format!(
        "{sizes} | {imports} | {} | {}",
        ANSWERS[before], ANSWERS[after]
    );
    Ok((cells, problems))
}

/// Installs and observes an environment, once. Returns its root and what was observed.
fn prepare(sh: &Shell, (name, _, pins): Environment) -> Result<(PathBuf, String)> {
    let directory = dev_directory()
        .canonicalize()?
        .join("environments")
        .join(name);
    let (root, baseline) = (directory.join("env"), directory.join("baseline.txt"));
    install::once(sh, &directory, pins, |words| {
        if pins == CONDA {
            let _driver = sh.push_env("CONDA_OVERRIDE_CUDA", "13.0");
            let _cache = sh.push_env("CONDA_PKGS_DIRS", sh.current_dir().join("downloads"));
            return install::conda(sh, &root, pins);
        }
        let uv = uv();
        cmd!(sh, "python3 -m venv --without-pip {root}").run()?;
        // Bytecode, as pip would leave it, makes every round of imports several times faster.
        Ok(cmd!(
            sh,
            "{uv} pip install --quiet --no-cache --compile-bytecode --python {root} {words...}"
        )
        .run()?)
    })?;
    if !baseline.exists() {
        sh.write_file(&baseline, observe(sh, &root, None)?)?;
    }
    Ok((root, sh.read_file(baseline)?))
}

/// A line for each finding of `pip check`, and for each import. None may load from `original`.
fn observe(sh: &Shell, root: &Path, original: Option<&Path>) -> Result<String> {
    let uv = uv();
    let check = cmd!(sh, "{uv} pip check --no-cache --python {root}").ignore_status();
    let mut lines = String::new();
    for line in check.read_stderr()?.lines() {
        // These two hold the environment's path and a time.
        if !line.starts_with("Using Python") && !line.starts_with("Checked") {
            lines += &format!("pip check: {line}\n");
        }
    }
    Ok(lines
        + &cmd!(sh, "{root}/bin/python -I -B - {original...}")
            .stdin(IMPORTS)
            .read()?)
}

/// Runs each command that `size` offers on the result of the last. Returns those that failed.
fn follow_advice(sh: &Shell, cuship: &Path, copy: &Path) -> Result<Vec<String>> {
    let report: Value =
        serde_json::from_str(&cmd!(sh, "{cuship} size {copy} --format json").read()?)?;
    let savings = report["savings"]
        .as_array()
        .context("size has no savings")?;
    let advice = savings.iter().filter_map(|saving| saving["how"].as_str());
    let (result, mut failures) = (sh.current_dir().join("OUT/env"), Vec::new());
    for how in advice.filter(|how| how.starts_with("cuship ")) {
        match succeed(cmd!(sh, "sh -c {how}")) {
            Ok(()) if result.exists() => {
                sh.remove_path(copy)?;
                std::fs::rename(&result, copy)?;
            }
            Ok(()) if how.contains(" -o ") => failures.push(format!("`{how}` wrote no OUT/env")),
            Ok(()) => {}
            Err(error) => failures.push(error.to_string()),
        }
        sh.remove_path("OUT")?;
    }
    Ok(failures)
}

/// Runs a command, and shows its complaints only if it fails.
fn succeed(command: xshell::Cmd) -> Result<()> {
    let text = command.to_string();
    let run = command.ignore_status().output()?;
    let complaint = String::from_utf8_lossy(&run.stderr);
    ensure!(
        run.status.success(),
        "`{text}`: {}: {}",
        run.status,
        complaint.trim()
    );
    Ok(())
}

/// Unlike a sum of files, it counts hard links once.
fn mebibytes(sh: &Shell, root: &Path) -> Result<String> {
    let line = cmd!(sh, "du --summarize --apparent-size -m {root}").read()?;
    Ok(line.chars().take_while(char::is_ascii_digit).collect())
}

fn uv() -> PathBuf {
    dev_directory().join("toolkits/python/bin/uv")
}
