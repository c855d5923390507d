//! Giving a wheel or a conda package a name of its own, so that it can be published beside its original.

use std::path::{Path, PathBuf};

use cuship_base::{At, Error, Result, damaged};
use cuship_disk::{Mapped, Staged};
use serde_json::Value;

use crate::compression::Compression;
use crate::kind::Kind;
use crate::limits::Budget;
use crate::manifest::{self, Digest, Format};
use crate::tarball::Tar;
use crate::{Limits, conda, zip};

/// What tells a variant from its original.
#[derive(Debug, Clone)]
pub struct Variant {
    /// Lower-case letters and digits, with dots between.
    label: String,
    /// A conda version specification for `__cuda_arch`.
    cuda_arch: Option<String>,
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
        })
    }

    /// Whether a file of this name can have a variant.
    pub fn suits(path: &Path) -> bool {
        let name = path.to_string_lossy();
        path.is_file()
            && [".whl", ".conda", ".tar.bz2"]
                .iter()
                .any(|ending| name.ends_with(ending))
    }

    /// Writes the variant of `package` into `directory`, and returns its path.
    pub fn write(
        &self,
        package: &Path,
        directory: &Path,
        limits: Limits,
    ) -> Result<PathBuf, Error> {
        let name = package.file_name().unwrap_or_default().to_string_lossy();
        let write = || {
            let (data, budget) = (Mapped::open(package)?, Budget::new(limits, 0));
            let (new_name, staged) = match Kind::of(&name, &data) {
                Some(Kind::Zip) => {
                    self.of_wheel(&name, &zip::entries(&data, &budget)?, directory)?
                }
                Some(Kind::Conda) => {
                    self.of_conda(&zip::entries(&data, &budget)?, &budget, directory)?
                }
                Some(Kind::Tarball(compression)) => {
                    let (stem, staged) = self.of_info(&data, compression, &budget, directory)?;
                    (format!("{stem}.tar.bz2"), staged)
                }
                _ => return Err(damaged("it is neither a wheel nor a conda package")),
            };
            if new_name.contains('/') {
                return Err(damaged("its name, version or build holds a slash"));
            }
            let path = directory.join(new_name);
            staged
                .file()
                .set_permissions(package.metadata()?.permissions())?;
            staged.rename_to(&path)?;
            Ok(path)
        };
        write().at(Path::new(&*name))
    }

    fn local_version(&self, version: &str) -> String {
        format!(
            "{version}{}{}",
            if version.contains('+') { '.' } else { '+' },
            self.label
        )
    }

    fn of_wheel(
        &self,
        name: &str,
        entries: &[zip::Entry],
        scratch: &Path,
    ) -> Result<(String, Staged)> {
        let mut fields: Vec<String> = name.split('-').map(str::to_owned).collect();
        let top = |entry: &zip::Entry| {
            Some(
                entry
                    .name()
                    .strip_suffix(".dist-info/METADATA")
                    .filter(|stem| !stem.contains('/'))?
                    .to_owned(),
            )
        };
        let (Some(stem), Some(version)) = (entries.iter().find_map(top), fields.get_mut(1)) else {
            return Err(damaged("it lacks the name or the METADATA of a wheel"));
        };
        *version = self.local_version(version);
        let new_stem = self.local_version(&stem);
        let renamed = |name: &str| {
            let rest = name
                .strip_prefix(&stem)
                .filter(|rest| rest.starts_with(".dist-info/") || rest.starts_with(".data/"));
            rest.map_or(name.to_owned(), |rest| format!("{new_stem}{rest}"))
        };
        let [metadata_name, record_name] =
            ["METADATA", "RECORD"].map(|file| format!("{stem}.dist-info/{file}"));
        let read = |name: &str| {
            let entry = entries.iter().find(|entry| entry.name() == name);
            entry
                .ok_or_else(|| damaged(format!("it has no {name}")))?
                .unpack(scratch)
        };
        let metadata = self.with_local_version(&read(&metadata_name)?)?;
        let is_signature = |name: &str| {
            name.strip_prefix(&record_name)
                .is_some_and(|rest| [".jws", ".p7s"].contains(&rest))
        };
        let record = manifest::rename_python(&read(&record_name)?, renamed)?;
        let changed = [(renamed(&metadata_name), Some(Digest::of(&metadata)))].into();
        let record = Format::Python.update(&record, &changed)?.unwrap_or(record);

        let staged = Staged::new_in(scratch)?;
        let mut writer = zip::Writer::new(staged.file());
        for entry in entries.iter().filter(|entry| !is_signature(&entry.name())) {
            let (old, new) = (entry.name(), renamed(&entry.name()));
            match &old {
                _ if old == metadata_name => writer.add(&entry.renamed(&new), &metadata, |_| {})?,
                _ if old == record_name => writer.add(&entry.renamed(&new), &record, |_| {})?,
                _ if old == new => writer.copy(entry)?,
                _ => writer.copy(&entry.renamed(&new))?,
            }
        }
        writer.finish(&[])?;
        Ok((fields.join("-"), staged))
    }

    fn with_local_version(&self, metadata: &[u8]) -> Result<Vec<u8>> {
        let text =
            str::from_utf8(metadata).map_err(|error| damaged(format!("METADATA: {error}")))?;
        let Some(line) = text.lines().find(|line| line.starts_with("Version:")) else {
            return Err(damaged("METADATA has no version"));
        };
        let new_line = self.local_version(line.trim_end());
        Ok(text
            .replacen(&format!("\n{line}"), &format!("\n{new_line}"), 1)
            .into_bytes())
    }

    fn of_conda(
        &self,
        entries: &[zip::Entry],
        budget: &Budget,
        scratch: &Path,
    ) -> Result<(String, Staged)> {
        let info = entries
            .iter()
            .find(|entry| entry.name.starts_with(b"info-"));
        let info = info
            .ok_or_else(|| damaged("it has no info tarball"))?
            .unpack(scratch)?;
        let (stem, info) = self.of_info(&info, Compression::Zstd, budget, scratch)?;
        let staged = Staged::new_in(scratch)?;
        let mut writer = zip::Writer::new(staged.file());
        for entry in entries {
            match entry.name().split_once('-') {
                Some(("info", _)) => writer.add(
                    &entry.renamed(&format!("info-{stem}.tar.zst")),
                    &info.map()?,
                    |_| {},
                )?,
                Some(("pkg", _)) => writer.copy(&entry.renamed(&format!("pkg-{stem}.tar.zst")))?,
                _ => writer.copy(entry)?,
            }
        }
        writer.finish(&[])?;
        Ok((format!("{stem}.conda"), staged))
    }

    /// Rewrites the tarball that holds `info/index.json`. Also returns `NAME-VERSION-BUILD`.
    fn of_info(
        &self,
        packed: &[u8],
        compression: Compression,
        budget: &Budget,
        scratch: &Path,
    ) -> Result<(String, Staged)> {
        let data = Staged::spool(compression.decode(packed)?, budget.unpacked_left(), scratch)?;
        let tar = Tar::of_unpacked(data.into(), compression, budget)?;
        let text = tar
            .read(conda::INDEX)
            .ok_or_else(|| damaged("it is not a conda package"))?;
        let mut index = manifest::parse_json(text, conda::INDEX)?;
        let [Some(name), Some(version), Some(build)] =
            ["name", "version", "build"].map(|key| index[key].as_str())
        else {
            return Err(damaged(format!(
                "{} lacks a name, a version or a build",
                conda::INDEX
            )));
        };
        let build = format!("{build}_{}", self.label.replace('.', "_"));
        let stem = format!("{name}-{version}-{build}");
        index["build"] = build.into();
        // A constraint binds only installers that know the GPU. A dependency would stop all the others.
        if let Some(bound) = &self.cuda_arch {
            let mut constraints = index["constrains"].as_array().cloned().unwrap_or_default();
            constraints.push(Value::from(format!("__cuda_arch {bound}")));
            index["constrains"] = constraints.into();
        }
        let replacements = [(
            conda::INDEX.to_owned(),
            serde_json::to_vec_pretty(&index)?.into(),
        )]
        .into();
        Ok((stem, tar.write(replacements, &Default::default(), scratch)?))
    }
}
