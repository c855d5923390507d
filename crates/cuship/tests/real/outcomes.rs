//! `doctor` and `compat` against what really happened to people: the cases of `outcomes.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::common::{Run, Scratch};
use crate::report;

/// The comment at the top of `outcomes.toml` explains the fields.
#[derive(Deserialize)]
struct Table {
    environments: BTreeMap<String, Environment>,
    cases: Vec<Case>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Environment {
    base: Option<String>,
    releases: Vec<String>,
    system: Vec<String>,
    machine: Option<String>,
    conda: Option<String>,
    inputs: Vec<String>,
}

#[derive(Deserialize)]
struct Case {
    environment: String,
    gpu: String,
    driver: String,
    answer: Answer,
    #[serde(default)]
    words: Vec<String>,
    source: String,
    #[serde(default)]
    seen: bool,
}

#[derive(Deserialize, Debug, Clone, Copy, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum Answer {
    Healthy,
    Fails,
    FailsToLoad,
    Slow,
    Uncertain,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Score {
    Right,
    WrongCause,
    FalseAllClear,
    FalseAlarm,
    /// `compat` and `doctor` gave different exit codes.
    Disagreement,
    Refused,
}

/// Downloads and unpacks a wheel unless that was done before, and returns its directory.
fn fetch(scratch: &Scratch, release: &str, machine: Option<&str>) -> String {
    let suffix = machine.map(|name| format!("-{name}")).unwrap_or_default();
    let directory = format!(
        "$INPUTS/outcomes/releases/{}{suffix}",
        release.replace("==", "-")
    );
    let machine = machine.unwrap_or("x86_64");
    scratch.ok(&format!(
        "test -d {directory} && exit; part={directory}.part; rm -rf $part
        python3 -m pip download --no-deps --only-binary :all: --python-version 3.10 --dest $part {release} \
            --platform={{manylinux2014,manylinux_2_{{17,24,27,28}}}}_{machine}
        unzip -q $part/*.whl -d $part; rm $part/*.whl; mv $part {directory}"
    ));
    directory
}

/// The same for a conda package, which may ask for a driver that this machine lacks.
fn fetch_conda(scratch: &Scratch, package: &str) -> String {
    let prefix = format!("$INPUTS/outcomes/releases/{}", package.replace('=', "-"));
    scratch.ok(&format!(
        "compgen -G \"{prefix}/conda-meta/*.json\" && exit; rm -rf {prefix}
        CONDA_OVERRIDE_CUDA=12.9 micromamba create --yes --override-channels -c conda-forge \
            --no-deps -p {prefix} {package} libstdcxx libgcc libgomp"
    ));
    prefix
}

/// An environment on disk, as words for the shell.
struct Installed {
    paths: String,
    library_path: String,
}

fn install(scratch: &Scratch, table: &Table, name: &str) -> Installed {
    let environment = &table.environments[name];
    let machine = environment.machine.as_deref();
    let inherited = environment
        .base
        .iter()
        .flat_map(|base| &table.environments[base].releases);
    let mut by_project = BTreeMap::new();
    for release in inherited.chain(&environment.releases) {
        by_project.insert(release.split_once("==").unwrap().0, release);
    }

    let mut paths = Vec::new();
    for input in &environment.inputs {
        paths.push(format!("$INPUTS/{input}"));
    }
    if let Some(package) = &environment.conda {
        paths.push(fetch_conda(scratch, package));
    }
    if !by_project.is_empty() {
        // Hard links, so that environments share their releases.
        let root = format!("$INPUTS/outcomes/environments/{name}");
        let site = format!("{root}/lib/python3.10/site-packages");
        scratch.ok(&format!("rm -rf {root}; mkdir -p {site}"));
        for release in by_project.values() {
            let directory = fetch(scratch, release, machine);
            scratch.ok(&format!("cp -alf {directory}/. {site}"));
        }
        paths.push(root);
    }

    let mut library_path = Vec::new();
    for release in &environment.system {
        let directory = fetch(scratch, release, machine);
        library_path.push(scratch.ok(&format!("printf %s {directory}/nvidia/*/lib")));
    }
    Installed {
        paths: paths.join(" "),
        library_path: library_path.join(":"),
    }
}

fn run(scratch: &Scratch, command: &str, installed: &Installed, case: &Case) -> Run {
    let Installed {
        paths,
        library_path,
    } = installed;
    let Case { gpu, driver, .. } = case;
    scratch.run(&format!(
        "LD_LIBRARY_PATH='{library_path}' \"${{CUSHIP:-cuship}}\" {command} {paths} --gpu '{gpu}' --driver '{driver}'"
    ))
}

/// The report's first paragraph, up to its fix, in lower case.
fn lead(output: &str) -> String {
    let lines = output
        .lines()
        .take_while(|line| !line.is_empty() && !line.starts_with("Fix:"));
    let words: Vec<_> = lines.flat_map(str::split_whitespace).collect();
    words.join(" ").to_lowercase()
}

fn score(case: &Case, doctor: &Run) -> Score {
    let passed = match doctor.code {
        Some(0) => true,
        Some(1) => false,
        _ => return Score::Refused,
    };
    let lead = lead(&doctor.out);
    let has_words = case.words.iter().all(|alternatives| {
        let alternatives = alternatives.to_lowercase();
        alternatives.split('|').any(|word| lead.contains(word))
    });
    match case.answer {
        Answer::Healthy if !passed || lead.starts_with("cause:") => Score::FalseAlarm,
        Answer::Fails | Answer::FailsToLoad if passed => Score::FalseAllClear,
        Answer::Slow | Answer::Uncertain if passed && !has_words => Score::FalseAllClear,
        _ if has_words => Score::Right,
        _ => Score::WrongCause,
    }
}

#[test]
#[ignore = "needs `cargo xtask test-real`"]
fn known_outcomes_get_the_right_verdict() {
    let scratch = Scratch::new();
    let table: Table = toml::from_str(include_str!("outcomes.toml")).unwrap();
    let mut environments = BTreeMap::new();
    let (mut right, mut unacceptable) = (0, Vec::new());
    for case in &table.cases {
        let installed = environments
            .entry(&case.environment)
            .or_insert_with(|| install(&scratch, &table, &case.environment));
        let doctor = run(&scratch, "doctor", installed, case);
        let mut score = score(case, &doctor);
        // `compat` does not look for libraries.
        if matches!(score, Score::Right | Score::WrongCause)
            && case.answer != Answer::FailsToLoad
            && run(&scratch, "compat", installed, case).code != doctor.code
        {
            score = Score::Disagreement;
        }

        let title = format!("{} on {}, {}", case.environment, case.gpu, case.driver);
        let age = if case.seen { "seen" } else { "new" };
        report(&title, format!("{:?}, {age}: {score:?}", case.answer));
        match score {
            Score::Right => right += 1,

            _ => unacceptable.push(format!(
                "{title}: {score:?}; see {}\n{}{}",
                case.source,
                lead(&doctor.out),
                doctor.err
            )),
        }
    }
    report("right", format!("{right} of {}", table.cases.len()));
    assert!(unacceptable.is_empty(), "{}", unacceptable.join("\n\n"));
}
