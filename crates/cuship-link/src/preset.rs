//! The `build-for-packaging` preset in `CMakePresets.json`.

use std::path::{Path, PathBuf};

use regex::Regex;
use serde::Serialize;
use serde_json::{Map, Value, json};

pub use crate::overrides::architecture_overrides;
use crate::{Error, ErrorKind, Linker, read_text};

// The versions of the presets format that brought these, with CMake 3.20 and 3.21.
const WITH_BUILD_PRESETS: u64 = 2;
const WITH_OPTIONAL_GENERATOR: u64 = 3;

const FIRST_CMAKE_WITH_LINKER_TYPE: (u32, u32) = (3, 29);

/// What to pass to `cmake --preset`.
pub const NAME: &str = "build-for-packaging";

/// A presets file with the preset in it, not yet written.
#[derive(Debug, Clone)]
pub struct Presets {
    /// The project's `CMakePresets.json`, with links resolved if it exists.
    pub path: PathBuf,
    /// The whole new file, with the indentation and line ends of the old one.
    pub text: String,
    /// Whether `cmake --build --preset` works with the file's version.
    pub has_build_preset: bool,
}

impl Presets {
    /// Adds the preset, or updates its variables, and keeps all else. `architectures` is a CMake list.
    pub fn with_preset(
        source_directory: &Path,
        linker: Linker,
        architectures: &str,
    ) -> Result<Self, Error> {
        let cmake = oldest_cmake(&read_text(&source_directory.join("CMakeLists.txt"))?);
        let path = source_directory.join("CMakePresets.json");
        let path = path.canonicalize().unwrap_or(path);
        let fail = |cause: String| ErrorKind::InvalidInput.at(&path, cause);
        let (old_text, mut root) = if path.exists() {
            let text = read_text(&path)?;
            let root: Value = serde_json::from_str(&text).map_err(|error| {
                ErrorKind::InvalidInput
                    .at(&path, error)
                    .context("not valid JSON")
            })?;
            (text, root)
        } else {
            (
                String::new(),
                json!({ "version": newest_format_for(cmake) }),
            )
        };
        let version = root["version"]
            .as_u64()
            .ok_or_else(|| fail("it has no \"version\" number".into()))?;

        let mut fresh = json!({ "name": NAME, "displayName": "Release build for packaging", "binaryDir": "${sourceDir}/build/packaging" });
        if version < WITH_OPTIONAL_GENERATOR {
            fresh["generator"] = "Unix Makefiles".into();
        }
        let variables = entry(&mut root, "configurePresets", fresh).and_then(|preset| {
            preset
                .as_object_mut()?
                .entry("cacheVariables")
                .or_insert(json!({}))
                .as_object_mut()
        });
        let variables = variables
            .ok_or_else(|| fail("\"configurePresets\" is not a list of presets".into()))?;
        variables.insert("CMAKE_BUILD_TYPE".into(), "Release".into());
        variables.insert("CMAKE_CUDA_ARCHITECTURES".into(), architectures.into());
        choose_linker(variables, linker, cmake);
        let has_build_preset = version >= WITH_BUILD_PRESETS;
        if has_build_preset {
            entry(
                &mut root,
                "buildPresets",
                json!({ "name": NAME, "configurePreset": NAME }),
            )
            .ok_or_else(|| fail("\"buildPresets\" is not a list of presets".into()))?;
        }
        let text = styled_like(&root, &old_text).map_err(|error| fail(error.to_string()))?;
        Ok(Self {
            path,
            text,
            has_build_preset,
        })
    }

    /// Replaces the file at [`Self::path`] atomically, or creates it.
    pub fn write(&self) -> Result<(), Error> {
        cuship_disk::Staged::write(&self.path, self.text.as_bytes())
            .map_err(|error| ErrorKind::Io.at(&self.path, error))
    }
}

/// The newest version of the presets format that this CMake reads, of those that matter here.
fn newest_format_for(cmake: (u32, u32)) -> u64 {
    if cmake >= (3, 21) {
        WITH_OPTIONAL_GENERATOR
    } else if cmake >= (3, 20) {
        WITH_BUILD_PRESETS
    } else {
        1
    }
}

/// Chooses the linker by `CMAKE_LINKER_TYPE` where CMake can, and otherwise by `-fuse-ld`.
fn choose_linker(variables: &mut Map<String, Value>, linker: Linker, cmake: (u32, u32)) {
    let by_type = cmake >= FIRST_CMAKE_WITH_LINKER_TYPE && linker != Linker::Wild;
    if by_type {
        let linker_type = linker.to_string().to_uppercase();
        variables.insert("CMAKE_LINKER_TYPE".into(), linker_type.into());
    } else {
        variables.shift_remove("CMAKE_LINKER_TYPE");
    }
    for kind in ["EXE", "SHARED", "MODULE"] {
        let name = format!("CMAKE_{kind}_LINKER_FLAGS");
        let old_flags = match variables.get(&name) {
            // A variable is a string, or an object with a type and a value.
            Some(variable) => variable
                .get("value")
                .unwrap_or(variable)
                .as_str()
                .unwrap_or_default(),
            None if by_type => continue,
            None => "$env{LDFLAGS}",
        };
        let mut flags: Vec<String> = old_flags.split(' ').map(str::to_owned).collect();
        flags.retain(|flag| !flag.starts_with("-fuse-ld="));
        if !by_type {
            flags.push(format!("-fuse-ld={linker}"));
        }
        variables.insert(name, flags.join(" ").into());
    }
}

/// The major and minor number in `cmake_minimum_required`; zeros if there is none.
fn oldest_cmake(project: &str) -> (u32, u32) {
    let required =
        Regex::new(r#"(?mi-u)^\s*cmake_minimum_required\s*\(\s*VERSION\s+"?(\d+)\.(\d+)"#)
            .expect("valid")
            .captures(project);
    required
        .and_then(|found| Some((found[1].parse().ok()?, found[2].parse().ok()?)))
        .unwrap_or_default()
}

/// Our preset in one of the file's lists, which is `fresh` unless it was there.
fn entry<'r>(root: &'r mut Value, list: &str, fresh: Value) -> Option<&'r mut Value> {
    let presets = root
        .as_object_mut()?
        .entry(list)
        .or_insert(json!([]))
        .as_array_mut()?;
    if presets.iter().all(|preset| preset["name"] != NAME) {
        presets.push(fresh);
    }
    presets.iter_mut().find(|preset| preset["name"] == NAME)
}

/// Keeps the indentation and line ends, so that the change reviews well.
fn styled_like(root: &Value, old: &str) -> serde_json::Result<String> {
    let indent = old
        .lines()
        .map(|line| &line[..line.len() - line.trim_start_matches([' ', '\t']).len()])
        .find(|indent| !indent.is_empty())
        .unwrap_or("  ");
    let mut bytes = Vec::new();
    root.serialize(&mut serde_json::Serializer::with_formatter(
        &mut bytes,
        serde_json::ser::PrettyFormatter::with_indent(indent.as_bytes()),
    ))?;
    let text = String::from_utf8_lossy(&bytes) + "\n";
    Ok(if old.contains("\r\n") {
        text.replace('\n', "\r\n")
    } else {
        text.into_owned()
    })
}
