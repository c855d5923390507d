//! Giving a wheel or a conda package a name of its own, so that it can be published beside its original.

use std::path::{Path, PathBuf};

use cuship_base::{Result, damaged};
use serde_json::Value;

use crate::format::conda;
use crate::record::{is_of_wheel, parse_json};
use crate::volume::{Volume, read_path};

const ENDINGS: [&str; 3] = [".whl", ".conda", ".tar.bz2"];

/// What tells a variant from its original.
#[derive(Debug, Clone)]
pub struct Variant {
    /// Lower-case letters and digits, with dots between.
    label: String,
    /// A conda version specification for `__cuda_arch`.
    cuda_arch: Option<String>,
    /// For a variant that installers choose by themselves: the oldest GPU that it serves, such as 80.
    chosen_for: Option<u32>,
    /// The file names of the packages that get the label together.
    siblings: Vec<String>,
}

/// What makes a package a variant.
pub struct Relabelling {
    pub file_name: String,
    /// The file that describes the package, with its new contents.
    pub description: (PathBuf, Vec<u8>),
    /// Directories, each with its new name.
    pub renamed: Vec<(PathBuf, PathBuf)>,
}

impl Variant {
    /// `None` unless the label is letters and digits, with single dots, dashes or underscores between.
    pub fn new(label: &str, cuda_arch: Option<String>) -> Option<Self> {
        let label = label
            .trim_start_matches('+')
            .to_ascii_lowercase()
            .replace(['-', '_'], ".");
        let is_word =
            |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
        label.split('.').all(is_word).then(|| Self {
            label: label.clone(),
            cuda_arch,
            chosen_for: None,
            siblings: Vec::new(),
        })
    }

    /// A variant of PEP 825, for this GPU and the later ones of its major version.
    pub fn for_installers(sm: u32) -> Self {
        Self {
            label: format!("sm{sm}"),
            cuda_arch: None,
            chosen_for: Some(sm),
            siblings: Vec::new(),
        }
    }

    /// Where one of these packages asks for another, its variant is to ask for the other's.
    pub fn among(self, paths: &[PathBuf]) -> Self {
        Self {
            siblings: paths
                .iter()
                .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
                .collect(),
            ..self
        }
    }

    /// A line of METADATA, with any exact pin on a sibling moved to that one's variant.
    fn repinned(&self, line: &str) -> Option<String> {
        let plain = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
        let requirement = line.strip_prefix("Requires-Dist:")?.split(';').next()?;
        let name = requirement
            .trim_start()
            .split(|letter: char| !letter.is_alphanumeric() && !"-_.".contains(letter))
            .next()?;
        let pin = requirement
            .split_once("==")?
            .1
            .trim_start_matches(['=', ' '])
            .split([',', ')', ' ', '\r', '\n'])
            .next()?;
        let version =
            self.siblings.iter().find_map(
                |file| match file.split('-').collect::<Vec<_>>()[..] {
                    [other, version, ..]
                        if plain(other) == plain(name)
                            && (version == pin || version.split('+').next() == Some(pin)) =>
                    {
                        Some(version)
                    }
                    _ => None,
                },
            )?;
        let (before, after) = line.split_once("==")?;
        Some(format!(
            "{before}=={}",
            after.replacen(pin, &self.local_version(version), 1)
        ))
    }

    /// A conda dependency, with the build of any sibling narrowed to its variant.
    fn rebuilt(&self, dependency: &str) -> Option<String> {
        let (name, rest) = dependency.split_at(
            dependency
                .find([' ', '=', '<', '>', '!', '~'])
                .unwrap_or(dependency.len()),
        );
        self.siblings
            .iter()
            .find(|file| file.rsplitn(3, '-').nth(2) == Some(name))?;
        let (version, build) = match rest.trim().split_once(' ').or(rest
            .strip_prefix('=')
            .and_then(|rest| rest.trim_start_matches('=').split_once('=')))
        {
            Some(both) => both,
            None => (if rest.is_empty() { "*" } else { rest.trim() }, "*"),
        };
        Some(format!(
            "{name} {version} {}_{}",
            build.trim(),
            self.label.replace('.', "_")
        ))
    }

    /// Whether a file of this name can have a variant.
    pub fn suits(path: &Path) -> bool {
        path.is_file()
            && ENDINGS
                .iter()
                .any(|ending| path.to_string_lossy().ends_with(ending))
    }

    /// For the package in the file at `path`, which [suits](Self::suits).
    pub fn relabel(&self, path: &Path, package: &dyn Volume) -> Result<Relabelling> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let relabelling = match ENDINGS.into_iter().find(|ending| name.ends_with(ending)) {
            Some(".whl") | None => self.of_wheel(&name, package)?,
            Some(ending) => self.of_conda(ending, package)?,
        };
        if relabelling.file_name.contains('/') {
            return Err(damaged("its name, version or build holds a slash"));
        }
        Ok(relabelling)
    }

    fn local_version(&self, version: &str) -> String {
        let separator = if version.contains('+') { '.' } else { '+' };
        format!("{version}{separator}{}", self.label)
    }

    fn of_wheel(&self, name: &str, wheel: &dyn Volume) -> Result<Relabelling> {
        let mut fields: Vec<String> = name.split('-').map(str::to_owned).collect();
        let record = wheel
            .entries()
            .iter()
            .find(|entry| is_of_wheel(&entry.path));
        let path = record
            .map(|record| record.path.with_file_name("METADATA"))
            .unwrap_or_default();
        let stem = path
            .parent()
            .and_then(|directory| directory.file_stem()?.to_str());
        let (Some(stem), Some(version), Some(metadata)) =
            (stem, fields.get_mut(1), read_path(wheel, &path)?)
        else {
            return Err(damaged(
                "it lacks the name, the RECORD or the METADATA of a wheel",
            ));
        };
        if let Some(sm) = self.chosen_for {
            let file_name = format!("{}-{}.whl", name.trim_end_matches(".whl"), self.label);
            let text = serde_json::to_vec_pretty(&crate::variant_index::with(None, &[sm])?)?;
            return Ok(Relabelling {
                file_name,
                description: (path.with_file_name("variant.json"), text),
                renamed: Vec::new(),
            });
        }
        *version = self.local_version(version);
        let text =
            str::from_utf8(&metadata).map_err(|error| damaged(format!("METADATA: {error}")))?;
        let line = text
            .lines()
            .find(|line| line.starts_with("Version:"))
            .ok_or_else(|| damaged("METADATA has no version"))?;
        let text = text.replacen(
            &format!("\n{line}"),
            &format!("\n{}", self.local_version(line.trim_end())),
            1,
        );
        let text: String = text
            .split_inclusive('\n')
            .map(|line| self.repinned(line).unwrap_or_else(|| line.to_owned()))
            .collect();
        let rename = |ending| {
            (
                format!("{stem}.{ending}").into(),
                format!("{}.{ending}", self.local_version(stem)).into(),
            )
        };
        Ok(Relabelling {
            file_name: fields.join("-"),
            renamed: ["dist-info", "data"].map(rename).into(),
            description: (path, text.into_bytes()),
        })
    }

    fn of_conda(&self, ending: &str, package: &dyn Volume) -> Result<Relabelling> {
        let text = read_path(package, conda::INDEX)?
            .ok_or_else(|| damaged("it is not a conda package"))?;
        let mut index = parse_json(&text, conda::INDEX)?;
        let [Some(name), Some(version), Some(build)] =
            ["name", "version", "build"].map(|key| index[key].as_str())
        else {
            return Err(damaged(format!(
                "{} lacks a name, a version or a build",
                conda::INDEX
            )));
        };
        let build = format!("{build}_{}", self.label.replace('.', "_"));
        let file_name = format!("{name}-{version}-{build}{ending}");
        index["build"] = build.into();
        for key in ["depends", "constrains"] {
            for dependency in index
                .get_mut(key)
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                if let Some(narrowed) = dependency.as_str().and_then(|text| self.rebuilt(text)) {
                    *dependency = narrowed.into();
                }
            }
        }
        // A constraint binds only installers that know the GPU. A dependency would stop all the others.
        if let Some(bound) = &self.cuda_arch {
            let mut constraints = index["constrains"].as_array().cloned().unwrap_or_default();
            constraints.push(Value::from(format!("__cuda_arch {bound}")));
            index["constrains"] = constraints.into();
        }
        Ok(Relabelling {
            file_name,
            description: (conda::INDEX.into(), serde_json::to_vec_pretty(&index)?),
            renamed: Vec::new(),
        })
    }
}
