//! Conda packages. `NAME.conda` is a zip file of two tarballs: `pkg-NAME.tar.zst` with the files to
//! install, and `info-NAME.tar.zst` with what describes them.

use std::collections::BTreeSet;

use cuship_base::{Result, damaged};
use cuship_disk::Staged;
use serde_json::Value;

use crate::compression::Compression;
use crate::manifest::{self, Digest};
use crate::package::{Job, Processed, Visits};
use crate::records::Records;
use crate::tarball::{Replacements, Tar, replacements_of};
use crate::{NOTE_NAME, Visitor, zip};

pub(crate) const INDEX: &str = "info/index.json";
const PATHS: &str = "info/paths.json";
const FILES: &str = "info/files";
const TARBALL_SUFFIX: &str = ".tar.zst";

fn is_tarball(name: &[u8], prefix: &str) -> bool {
    name.starts_with(prefix.as_bytes()) && name.ends_with(TARBALL_SUFFIX.as_bytes())
}

/// Whether a zip file is a conda package.
pub(crate) fn is_conda(data: &[u8]) -> bool {
    // The two tarballs, and `metadata.json`.
    const ENTRIES: usize = 3;
    let names = zip::first_names(data, ENTRIES + 1);
    let has = |prefix| names.iter().any(|name| is_tarball(name, prefix));
    names.len() <= ENTRIES && has("pkg-") && has("info-")
}

/// One of the two tarballs.
struct Inner {
    /// Its place among the zip file's entries.
    index: usize,
    tar: Tar,
    /// Its name in the output. conda looks for it by the name of the package's file.
    new_name: String,
}

impl Inner {
    fn open<V: Visitor>(prefix: &str, entries: &[zip::Entry], job: &Job<V>) -> Result<Self> {
        let is_it = |entry: &zip::Entry| is_tarball(&entry.name, prefix);
        let Some(index) = entries.iter().position(is_it) else {
            return Err(damaged(format!(
                "not a conda package: it has no {prefix}*{TARBALL_SUFFIX}"
            )));
        };
        let entry = &entries[index];
        let packed = entry.unpack(job.scratch)?;
        let tar =
            Tar::open(&packed, Compression::Zstd, job).map_err(|error| entry.locate(error))?;
        let output = job.target.filter(|target| {
            let is_named_conda = target.path.extension().is_some_and(|end| end == "conda");
            job.prefix.is_empty() && !target.in_place && is_named_conda
        });
        let new_name = match output.and_then(|target| target.path.file_stem()) {
            Some(stem) => format!("{prefix}{}{TARBALL_SUFFIX}", stem.display()),
            None => entry.name(),
        };
        Ok(Self {
            index,
            tar,
            new_name,
        })
    }

    fn is_renamed(&self, entries: &[zip::Entry]) -> bool {
        entries[self.index].name() != self.new_name
    }

    fn write<V>(
        &self,
        entry: &zip::Entry,
        replacements: Replacements,
        removed: &BTreeSet<String>,
        writer: &mut zip::Writer,
        job: &Job<V>,
    ) -> Result<()> {
        let entry = entry.renamed(&self.new_name);
        if replacements.is_empty() && removed.is_empty() {
            return Ok(writer.copy(&entry)?);
        }
        let packed = self.tar.write(replacements, removed, job.scratch)?;
        Ok(writer.add(&entry, &packed.map()?, |_| {})?)
    }
}

pub(crate) fn process<V: Visitor>(data: &[u8], job: &Job<V>) -> Result<Processed<V::Report>> {
    let entries = zip::entries(data, job.budget)?;
    let payload = Inner::open("pkg-", &entries, job)?;
    let info = Inner::open("info-", &entries, job)?;
    let visits = payload.tar.visit(job)?;
    let info_visits = info.tar.visit(job)?;

    let is_renamed = payload.is_renamed(&entries) || info.is_renamed(&entries);
    let changed = visits.changed() || info_visits.changed() || (is_renamed && !visits.failed);
    let output = job.conclude(changed, visits.failed, || {
        let mut in_payload = replacements_of(&visits);
        let mut in_info = replacements_of(&info_visits);
        if visits.changed() {
            in_info.append(&mut update(
                &info.tar,
                &payload.tar,
                &visits,
                &mut in_payload,
                job,
            )?);
        }
        let staged = Staged::new_in(job.scratch)?;
        let mut writer = zip::Writer::new(staged.file());
        for (index, entry) in entries.iter().enumerate() {
            if index == payload.index {
                payload.write(
                    entry,
                    std::mem::take(&mut in_payload),
                    &visits.removed,
                    &mut writer,
                    job,
                )?;
            } else if index == info.index {
                info.write(
                    entry,
                    std::mem::take(&mut in_info),
                    &info_visits.removed,
                    &mut writer,
                    job,
                )?;
            } else {
                writer.copy(entry)?;
            }
        }
        writer.finish(&zip::comment(data))?;
        Ok(staged)
    })?;
    let mut members = visits.into_members();
    members.extend(info_visits.into_members());
    Ok(Processed { members, output })
}

/// Where the note of the package that `index` describes goes: among the installed files, since
/// `info/` does not reach an environment.
pub(crate) fn note_name(index: &Value) -> String {
    let package = match index["name"].as_str() {
        Some(name) if !name.contains('/') && !name.starts_with('.') => name,
        _ => "package",
    };
    format!("share/cuship/{package}/{NOTE_NAME}")
}

/// Adds the note and the updated records to the payload's `replacements`, and returns the files of
/// `info/` that must change.
pub(crate) fn update<V: Visitor>(
    info: &Tar,
    payload: &Tar,
    visits: &Visits<V::Report>,
    replacements: &mut Replacements,
    job: &Job<V>,
) -> Result<Replacements<'static>> {
    let mut digests = visits.digests();
    payload.update_records(&Records::among(visits), &mut digests, replacements, job)?;
    digests.retain(|name, _| !name.starts_with("info/"));
    let mut in_info = Replacements::new();

    let index = manifest::parse_json(info.read(INDEX).unwrap_or(b"{}"), INDEX)?;
    let note_name = note_name(&index);
    let old_note = payload.read(&note_name);
    let note = job.visitor.note(old_note, true);
    if let Some(files) = info.read(FILES) {
        let old = String::from_utf8_lossy(files);
        let mut lines: Vec<&str> = old
            .lines()
            .filter(|line| !line.is_empty() && !visits.removed.contains(*line))
            .collect();
        if note.is_some() && old_note.is_none() {
            lines.push(&note_name);
        }
        in_info.insert(FILES.into(), (lines.join("\n") + "\n").into_bytes().into());
    }
    if let Some(note) = note {
        digests.insert(note_name.clone(), Some(Digest::of(&note)));
        replacements.insert(note_name, note.into());
    }

    if let Some(text) = info.read(PATHS) {
        let mut document = manifest::parse_json(text, PATHS)?;
        let Some(Value::Array(paths)) = document.get_mut("paths") else {
            return Err(damaged(format!("{PATHS} has no list of paths")));
        };
        manifest::update_conda_paths(paths, &digests);
        in_info.insert(PATHS.into(), serde_json::to_vec_pretty(&document)?.into());
    }
    Ok(in_info)
}
