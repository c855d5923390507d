//! Asking a Ninja or Makefile build for its commands.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;

use crate::{Error, ErrorKind, Link, read_text};

/// An entry of a compilation database.
#[derive(Deserialize)]
pub(crate) struct Entry {
    pub directory: PathBuf,
    pub file: PathBuf,
    #[serde(default)]
    command: String,
    #[serde(default)]
    arguments: Vec<String>,
    #[serde(default)]
    pub output: PathBuf,
}

impl Entry {
    pub(crate) fn words(&self) -> Vec<String> {
        if self.arguments.is_empty() {
            shlex::split(&self.command).unwrap_or_default()
        } else {
            self.arguments.clone()
        }
    }
}

/// Whether `directory` is the top of a Ninja or CMake build, which [`links`] can read.
pub fn is_build_directory(directory: &Path) -> bool {
    ["build.ninja", "CMakeCache.txt"]
        .iter()
        .any(|name| directory.join(name).is_file())
}

/// Every link and archive step, sorted by output.
pub fn links(directory: &Path) -> Result<Vec<Link>, Error> {
    let root = directory
        .canonicalize()
        .map_err(|error| ErrorKind::Io.at(directory, error))?;
    let mut links = Vec::new();
    if root.join("build.ninja").is_file() {
        for entry in ninja_commands(&root)? {
            links.extend(Link::find(&entry.command, &entry.directory));
        }
    } else if is_build_directory(&root) {
        let scripts = walkdir::WalkDir::new(&root)
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_name() == "link.txt");
        for script in scripts.map(|entry| entry.path().to_owned()) {
            // It lies in DIRECTORY/CMakeFiles/TARGET.dir, and runs in DIRECTORY.
            let place = script.ancestors().nth(3).unwrap_or(&root);
            for line in read_text(&script)?.lines() {
                links.extend(Link::find(line, place));
            }
        }
    } else {
        return Err(ErrorKind::NotABuildDirectory.at(
            directory,
            "not a build directory: it has neither build.ninja nor CMakeCache.txt",
        ));
    }
    links.sort_by(|a, b| a.output().cmp(b.output()));
    links.dedup();
    Ok(links)
}

/// Of a build with several configurations, the commands of those that were built.
fn ninja_commands(root: &Path) -> Result<Vec<Entry>, Error> {
    let listing = root
        .read_dir()
        .map_err(|error| ErrorKind::Io.at(root, error))?;
    let names = listing
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    let mut built = Vec::new();
    for file in names.filter(|name| name.starts_with("build-") && name.ends_with(".ninja")) {
        let entries = commands_in(root, &file)?;
        // Each file also has the device links of the other configurations.
        let configuration = &file["build-".len()..file.len() - ".ninja".len()];
        let is_built = |entry: &Entry| {
            entry.output.iter().any(|part| part == configuration)
                && entry.output.extension() == Some("o".as_ref())
                && root.join(&entry.output).is_file()
        };
        if entries.iter().any(is_built) {
            built.extend(entries);
        }
    }
    if built.is_empty() {
        commands_in(root, "build.ninja")
    } else {
        Ok(built)
    }
}

/// Ninja's commands, or else those of `compile_commands.json`.
pub(crate) fn commands(root: &Path) -> Result<Vec<Entry>, Error> {
    let database = root.join("compile_commands.json");
    if root.join("build.ninja").is_file() {
        ninja_commands(root)
    } else if database.is_file() {
        read_database(&database)
    } else if !root.is_dir() {
        Err(ErrorKind::NotABuildDirectory.at(root, "it is a file; name the build's directory"))
    } else {
        let cause = "it has neither build.ninja nor compile_commands.json, which CMake writes with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON";
        Err(ErrorKind::NotABuildDirectory.at(root, cause))
    }
}

fn read_database(path: &Path) -> Result<Vec<Entry>, Error> {
    serde_json::from_str(&read_text(path)?).map_err(|error| ErrorKind::InvalidInput.at(path, error))
}

/// The commands of `ninja -t commands`, but with the response files that ninja deletes after use.
fn commands_in(root: &Path, file: &str) -> Result<Vec<Entry>, Error> {
    let output = Command::new("ninja")
        .args(["-f", file, "-t", "compdb", "-x"])
        .current_dir(root)
        .output();
    let output =
        output.map_err(|error| ErrorKind::Ninja.at(root, error).context("cannot run ninja"))?;
    if !output.status.success() {
        return Err(ErrorKind::Ninja.at(root, String::from_utf8_lossy(&output.stderr).trim()));
    }
    serde_json::from_str(&String::from_utf8_lossy(&output.stdout)).map_err(|error| {
        ErrorKind::Ninja
            .at(root, error)
            .context("cannot read ninja's commands")
    })
}

/// Source files by their objects, from `compile_commands.json` if there is one.
pub fn sources(directory: &Path) -> Result<HashMap<PathBuf, PathBuf>, Error> {
    let path = directory.join("compile_commands.json");
    if !path.is_file() {
        return Ok(HashMap::new());
    }
    let entries = read_database(&path)?;
    let pair = |entry: Entry| {
        let words = entry.words();
        let object = words.iter().skip_while(|word| *word != "-o").nth(1)?;
        Some((
            entry.directory.join(object).canonicalize().ok()?,
            entry.directory.join(entry.file),
        ))
    };
    Ok(entries.into_iter().filter_map(pair).collect())
}
