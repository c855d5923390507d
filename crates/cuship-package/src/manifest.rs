//! The formats of lists of files and hashes: Python's RECORD and conda's paths.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use base64::Engine;
use cuship_base::{Result, damaged, hex};
use serde_json::{Value, json};
use sha2::Digest as _;

// The columns of a RECORD.
const PATH_COLUMN: usize = 0;
const SIZE_COLUMN: usize = 2;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Digest {
    sha256: [u8; 32],
    size: u64,
}

/// By the path as the list spells it. `None` stands for a file that is gone.
pub(crate) type Digests = BTreeMap<String, Option<Digest>>;

/// The files that are there, to be ticked off as a list turns out to have them.
fn present(digests: &Digests) -> BTreeMap<&str, Digest> {
    digests
        .iter()
        .filter_map(|(name, digest)| Some((name.as_str(), (*digest)?)))
        .collect()
}

fn is_gone(name: &Value, digests: &Digests) -> bool {
    name.as_str()
        .is_some_and(|name| matches!(digests.get(name), Some(None)))
}

impl Digest {
    pub(crate) fn of(contents: &[u8]) -> Self {
        Self {
            sha256: sha2::Sha256::digest(contents).into(),
            size: contents.len() as u64,
        }
    }

    fn hex(&self) -> String {
        hex(&self.sha256)
    }
}

/// The format of an installer's record.
///
/// conda also lists the RECORD files that it installs, so Python's records are updated first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    /// `NAME.dist-info/RECORD`
    Python,
    /// `conda-meta/NAME.json`
    Conda,
}

/// A file as a record lists it.
pub(crate) struct Listed {
    /// Relative to the [`base`] of the record.
    pub name: String,
    pub size: Option<u64>,
}

/// The directory that the names in the record at `path` are relative to.
pub(crate) fn base(path: &Path) -> &Path {
    path.parent()
        .and_then(Path::parent)
        .unwrap_or(Path::new(""))
}

impl Format {
    /// The format of the file at `path`, if that is where a record lies.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let directory = path.parent()?;
        if path.ends_with("RECORD") && directory.extension()? == "dist-info" {
            Some(Self::Python)
        } else if directory.ends_with("conda-meta") && path.extension()? == "json" {
            Some(Self::Conda)
        } else {
            None
        }
    }

    pub(crate) fn files(self, record: &[u8]) -> Result<Vec<Listed>> {
        let mut files = Vec::new();
        match self {
            Self::Python => {
                for row in record_rows(record)? {
                    files.push(Listed {
                        name: row[PATH_COLUMN].to_owned(),
                        size: row.get(SIZE_COLUMN).and_then(|size| size.parse().ok()),
                    });
                }
            }
            Self::Conda => {
                let document = parse_json(record, "conda's record")?;
                for entry in document["paths_data"]["paths"]
                    .as_array()
                    .into_iter()
                    .flatten()
                {
                    if let Some(name) = entry["_path"].as_str() {
                        let size = entry["size_in_bytes"].as_u64();
                        files.push(Listed {
                            name: name.to_owned(),
                            size,
                        });
                    }
                }
            }
        }
        Ok(files)
    }

    /// The record with these digests, whose files are added if it lacks them. `None` if it already
    /// says just that.
    pub(crate) fn update(self, record: &[u8], digests: &Digests) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Python => update_python(record, digests),
            Self::Conda => update_conda(record, digests),
        }
    }
}

fn record_rows(record: &[u8]) -> Result<Vec<csv::StringRecord>> {
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(record);
    let rows: Result<_, _> = reader.into_records().collect();
    rows.map_err(|error| damaged(format!("RECORD: {error}")))
}

fn record_row(name: &str, digest: &Digest) -> csv::StringRecord {
    let hash = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(digest.sha256);
    vec![
        name.to_owned(),
        format!("sha256={hash}"),
        digest.size.to_string(),
    ]
    .into()
}

fn update_python(record: &[u8], digests: &Digests) -> Result<Option<Vec<u8>>> {
    let old_rows = record_rows(record)?;
    let mut missing = present(digests);
    let mut rows = Vec::new();
    for old in &old_rows {
        let name = &old[PATH_COLUMN];
        missing.remove(name);
        match digests.get(name) {
            Some(Some(digest)) => rows.push(record_row(name, digest)),
            Some(None) => {}
            None => rows.push(old.clone()),
        }
    }
    rows.extend(
        missing
            .iter()
            .map(|(name, digest)| record_row(name, digest)),
    );
    if rows == old_rows {
        return Ok(None);
    }
    write_rows(&rows).map(Some)
}

/// A RECORD with each path as `renamed` gives it.
pub(crate) fn rename_python(record: &[u8], renamed: impl Fn(&str) -> String) -> Result<Vec<u8>> {
    let mut rows = record_rows(record)?;
    for row in &mut rows {
        let rest = row.iter().skip(1).map(str::to_owned);
        *row = std::iter::once(renamed(&row[PATH_COLUMN]))
            .chain(rest)
            .collect();
    }
    write_rows(&rows)
}

fn write_rows(rows: &[csv::StringRecord]) -> Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new()
        .flexible(true)
        .from_writer(Vec::new());
    for row in rows {
        writer.write_record(row).map_err(damaged)?;
    }
    writer.into_inner().map_err(damaged)
}

fn update_conda(record: &[u8], digests: &Digests) -> Result<Option<Vec<u8>>> {
    let old = parse_json(record, "conda's record")?;
    let mut document = old.clone();
    if let Some(Value::Array(paths)) = document.pointer_mut("/paths_data/paths") {
        update_conda_paths(paths, digests);
    }
    if let Some(Value::Array(files)) = document.get_mut("files") {
        let mut missing = present(digests);
        for name in files.iter().filter_map(Value::as_str) {
            missing.remove(name);
        }
        files.retain(|name| !is_gone(name, digests));
        files.extend(missing.into_keys().map(Value::from));
    }
    if document == old {
        return Ok(None);
    }
    Ok(Some(serde_json::to_vec_pretty(&document)?))
}

pub(crate) fn parse_json(text: &[u8], name: &str) -> Result<Value> {
    serde_json::from_slice(text).map_err(|error| damaged(format!("{name}: {error}")))
}

/// Sets the entries of these files in conda's `paths` list, and adds those that are missing.
pub(crate) fn update_conda_paths(paths: &mut Vec<Value>, digests: &Digests) {
    paths.retain(|entry| !is_gone(&entry["_path"], digests));
    let own_digest = |entry: &Value| digests.get(entry["_path"].as_str()?)?.as_ref();
    // The entry of a symbolic link repeats the hash of its target.
    let mut by_old_hash = HashMap::new();
    for entry in paths.iter() {
        if let (Some(hash), Some(digest)) = (entry.get("sha256"), own_digest(entry)) {
            by_old_hash.insert(hash.clone(), digest);
        }
    }
    let mut missing = present(digests);
    for entry in paths.iter_mut() {
        let mut digest = own_digest(entry);
        if digest.is_none() && entry["path_type"] == "softlink" {
            digest = by_old_hash.get(&entry["sha256"]).copied();
        }
        let Some(digest) = digest else { continue };
        missing.remove(entry["_path"].as_str().unwrap_or_default());
        entry["sha256"] = digest.hex().into();
        entry["size_in_bytes"] = digest.size.into();
        if let Some(installed) = entry.get_mut("sha256_in_prefix") {
            *installed = digest.hex().into();
        }
    }
    for (name, digest) in missing {
        paths.push(json!({
            "_path": name,
            "path_type": "hardlink",
            "sha256": digest.hex(),
            "size_in_bytes": digest.size,
        }));
    }
}
