//! Reading and updating each format of record.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cuship_base::{Result, damaged, heaviest_first, hex};
use cuship_disk::Shared;
use md5::Md5;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

pub(super) const DPKG_DIRECTORY: &str = "var/lib/dpkg/info";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Installer {
    Pip,
    Conda,
    Dpkg,
}

/// In the order in which to update them, since conda also lists the RECORD files that it installs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Format {
    /// `NAME.dist-info/RECORD`
    Python,
    /// `conda-meta/NAME.json`
    CondaMeta,
    /// `info/paths.json`, in a conda package.
    CondaPaths,
    /// `info/files`, with a name on each line.
    CondaFiles,
    /// `NAME.list`, with a name on each line.
    DpkgList,
    /// `NAME.md5sums`, as `md5sum` prints them.
    DpkgSums,
}

/// A file that lists installed files. Records sort in the order in which to update them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    format: Format,
    /// A RECORD may list those of the packages that it vendors, which lie deeper.
    depth: std::cmp::Reverse<usize>,
    pub path: PathBuf,
}

/// What a record says.
pub struct Distribution {
    pub name: String,
    pub version: String,
    pub files: Vec<Listed>,
}

#[derive(Default, Deserialize)]
pub struct Listed {
    /// As the record spells it; see [`Record::path_of`].
    #[serde(rename = "_path")]
    pub name: String,
    #[serde(rename = "size_in_bytes")]
    pub size: Option<u64>,
    /// In hexadecimal.
    pub sha256: Option<String>,
    /// conda's hash of the file once its prefix is patched in.
    pub sha256_in_prefix: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CondaDocument {
    name: String,
    version: String,
    files: Vec<String>,
    paths: Vec<Listed>,
    paths_data: Option<Box<CondaDocument>>,
}

struct Digest {
    hash: Vec<u8>,
    size: u64,
}

/// By the name that the record has for each file. `None` stands for one that is gone.
type Digests<'n> = BTreeMap<&'n str, Option<Digest>>;

/// Whether this is the RECORD at the top of a wheel.
pub(crate) fn is_of_wheel(path: &Path) -> bool {
    Record::at(path)
        .is_some_and(|record| record.format == Format::Python && record.base() == Path::new(""))
}

/// Where the note of a conda package goes: among the installed files, since `info/` is not installed.
pub(crate) fn conda_note_directory(description: &Value) -> PathBuf {
    let name = description["name"]
        .as_str()
        .filter(|name| !name.contains('/') && !name.starts_with('.'));
    Path::new("share/cuship").join(name.unwrap_or("package"))
}

pub(crate) fn parse_json(text: &[u8], name: &str) -> Result<Value> {
    serde_json::from_slice(text).map_err(|error| damaged(format!("{name}: {error}")))
}

impl Record {
    /// `None` unless a record would lie at `path`.
    pub fn at(path: &Path) -> Option<Self> {
        let (directory, name) = (path.parent()?, path.file_name()?.to_str()?);
        let format = match name.rsplit('.').next()? {
            "RECORD" if name == "RECORD" && directory.extension()? == "dist-info" => Format::Python,
            "json" if directory.ends_with("conda-meta") => Format::CondaMeta,
            "json" if path == Path::new("info/paths.json") => Format::CondaPaths,
            "files" if path == Path::new("info/files") => Format::CondaFiles,
            "list" if directory.ends_with(DPKG_DIRECTORY) => Format::DpkgList,
            "md5sums" if directory.ends_with(DPKG_DIRECTORY) => Format::DpkgSums,
            _ => return None,
        };
        Some(Self {
            format,
            depth: std::cmp::Reverse(path.iter().count()),
            path: path.to_owned(),
        })
    }

    pub fn installer(&self) -> Installer {
        match self.format {
            Format::Python => Installer::Pip,
            Format::CondaMeta | Format::CondaPaths | Format::CondaFiles => Installer::Conda,
            Format::DpkgList | Format::DpkgSums => Installer::Dpkg,
        }
    }

    /// The directory that its names start from.
    pub fn base(&self) -> &Path {
        let levels = if self.installer() == Installer::Dpkg {
            Path::new(DPKG_DIRECTORY).iter().count()
        } else {
            1
        };
        self.path
            .ancestors()
            .nth(levels + 1)
            .unwrap_or(Path::new(""))
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        let name = if self.installer() == Installer::Dpkg {
            name.trim_start_matches('/')
        } else {
            name
        };
        cuship_disk::paths::normalize(&self.base().join(name))
    }

    /// Whether it is a conda package's list of all that the package holds.
    pub(super) fn lists_whole_package(&self) -> bool {
        matches!(self.format, Format::CondaPaths | Format::CondaFiles)
    }

    /// For the formats that have one file on each line.
    fn name_on<'l>(&self, line: &'l str) -> &'l str {
        match line.split_once("  ") {
            Some((_, name)) if self.format == Format::DpkgSums => name,
            _ => line,
        }
    }

    pub fn read(&self, text: &[u8]) -> Result<Distribution> {
        let named = |name: &str| Listed {
            name: name.to_owned(),
            ..Listed::default()
        };
        let stem = |path: Option<&Path>| {
            path.and_then(Path::file_stem)
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let (name, version, files) = match self.format {
            Format::Python => {
                let listed = |row: &csv::StringRecord| {
                    let hash = row.get(1).and_then(|hash| {
                        URL_SAFE_NO_PAD.decode(hash.strip_prefix("sha256=")?).ok()
                    });
                    Listed {
                        size: row.get(2).and_then(|size| size.parse().ok()),
                        sha256: hash.map(|hash| hex(&hash)),
                        ..named(&row[0])
                    }
                };
                let release = stem(self.path.parent());
                let (name, version) = release.split_once('-').unwrap_or((&release, ""));
                (
                    name.replace('_', "-"),
                    version.to_owned(),
                    rows(text)?.iter().map(listed).collect(),
                )
            }
            Format::CondaMeta | Format::CondaPaths => {
                let document: CondaDocument = serde_json::from_slice(text)
                    .map_err(|error| damaged(format!("conda's record: {error}")))?;
                let mut files = document
                    .paths_data
                    .map_or(document.paths, |data| data.paths);
                if files.is_empty() {
                    files.extend(document.files.iter().map(|name| named(name)));
                }
                (document.name, document.version, files)
            }
            Format::CondaFiles | Format::DpkgList | Format::DpkgSums => {
                let name = stem(
                    Some(&self.path)
                        .filter(|_| self.installer() == Installer::Dpkg)
                        .map(PathBuf::as_path),
                );
                let files = String::from_utf8_lossy(text)
                    .lines()
                    .map(|line| named(self.name_on(line)))
                    .collect();
                (
                    name.split(':').next().unwrap_or_default().to_owned(),
                    String::new(),
                    files,
                )
            }
        };
        Ok(Distribution {
            name,
            version,
            files,
        })
    }

    /// The record with the `stale` files described anew, or `None` if it already says just that. Those
    /// that it lacks are added. `read` gives the contents of one, or `None` if it is gone.
    pub(super) fn update<T: Sync>(
        &self,
        text: &[u8],
        stale: &[(String, T)],
        read: impl Fn(&T) -> Result<Option<Shared>> + Sync,
    ) -> Result<Option<Vec<u8>>> {
        let digest = |contents: Shared| {
            let hash = match self.format {
                Format::Python | Format::CondaMeta | Format::CondaPaths => {
                    Sha256::digest(&contents).to_vec()
                }
                Format::DpkgSums => Md5::digest(&contents).to_vec(),
                Format::CondaFiles | Format::DpkgList => Vec::new(),
            };
            Digest {
                hash,
                size: contents.len() as u64,
            }
        };
        let size = |(_, file): &(String, T)| {
            read(file)
                .ok()
                .flatten()
                .map_or(0, |contents| contents.len() as u64)
        };
        let digests = heaviest_first(stale, size, |(_, file)| {
            read(file).map(|contents| contents.map(digest))
        });
        let digests = stale
            .iter()
            .zip(digests)
            .map(|((name, _), digest)| Ok((name.as_str(), digest?)));
        let digests = digests.collect::<Result<Digests>>()?;
        match self.format {
            Format::Python => update_python(text, &digests),
            Format::CondaMeta | Format::CondaPaths => update_conda(text, &digests),
            Format::CondaFiles | Format::DpkgList | Format::DpkgSums => {
                let text = str::from_utf8(text).map_err(damaged)?;
                let lines = updated(
                    text.lines().map(str::to_owned).collect(),
                    |line| self.name_on(line),
                    &digests,
                    |name, digest| match self.format {
                        Format::DpkgSums => format!("{}  {name}", hex(&digest.hash)),
                        _ => name.to_owned(),
                    },
                );
                Ok(lines.map(|lines| {
                    lines
                        .iter()
                        .flat_map(|line| [line, "\n"])
                        .collect::<String>()
                        .into()
                }))
            }
        }
    }
}

/// The rows of a list with those of `digests` made anew by `row`, dropped or added. `None` if none changes.
fn updated<R: Clone + PartialEq>(
    old: Vec<R>,
    name_of: impl Fn(&R) -> &str,
    digests: &Digests,
    row: impl Fn(&str, &Digest) -> R,
) -> Option<Vec<R>> {
    let mut missing: BTreeMap<&str, _> = digests
        .iter()
        .map(|(name, digest)| (*name, digest))
        .collect();
    let mut new = Vec::new();
    for old in &old {
        let name = name_of(old);
        missing.remove(name);
        match digests.get(name) {
            Some(digest) => new.extend(digest.as_ref().map(|digest| row(name, digest))),
            None => new.push(old.clone()),
        }
    }
    new.extend(
        missing
            .into_iter()
            .filter_map(|(name, digest)| Some(row(name, digest.as_ref()?))),
    );
    (new != old).then_some(new)
}

fn rows(record: &[u8]) -> Result<Vec<csv::StringRecord>> {
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(record);
    let rows: Result<_, _> = reader.into_records().collect();
    rows.map_err(|error| damaged(format!("RECORD: {error}")))
}

fn write_rows(rows: Vec<csv::StringRecord>) -> Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new()
        .flexible(true)
        .from_writer(Vec::new());
    rows.iter()
        .try_for_each(|row| writer.write_record(row))
        .map_err(damaged)?;
    writer.into_inner().map_err(damaged)
}

fn update_python(record: &[u8], digests: &Digests) -> Result<Option<Vec<u8>>> {
    let row = |name: &str, digest: &Digest| {
        let hash = format!("sha256={}", URL_SAFE_NO_PAD.encode(&digest.hash));
        vec![name.to_owned(), hash, digest.size.to_string()].into()
    };
    updated(rows(record)?, |row| &row[0], digests, row)
        .map(write_rows)
        .transpose()
}

/// A RECORD with another path wherever `new_name` gives one.
pub(super) fn rename_python(
    record: &[u8],
    new_name: impl Fn(&Path) -> Option<PathBuf>,
) -> Result<Vec<u8>> {
    let mut rows = rows(record)?;
    for row in &mut rows {
        if let Some(name) = new_name(row[0].as_ref()) {
            *row = std::iter::once(&*name.to_string_lossy())
                .chain(row.iter().skip(1))
                .collect();
        }
    }
    write_rows(rows)
}

fn update_conda(record: &[u8], digests: &Digests) -> Result<Option<Vec<u8>>> {
    let old = parse_json(record, "conda's record")?;
    let mut document = old.clone();
    for list in ["/paths", "/paths_data/paths"] {
        if let Some(Value::Array(paths)) = document.pointer_mut(list) {
            update_conda_paths(paths, digests);
        }
    }
    if let Some(Value::Array(files)) = document.get_mut("files")
        && let Some(new) = updated(
            files.clone(),
            |name| name.as_str().unwrap_or_default(),
            digests,
            |name, _| name.into(),
        )
    {
        *files = new;
    }
    Ok((document != old)
        .then(|| serde_json::to_vec_pretty(&document))
        .transpose()?)
}

fn update_conda_paths(paths: &mut Vec<Value>, digests: &Digests) {
    fn name_of(entry: &Value) -> &str {
        entry["_path"].as_str().unwrap_or_default()
    }
    let old: HashMap<&str, &Value> = paths.iter().map(|entry| (name_of(entry), entry)).collect();
    let describe = |mut entry: Value, digest: &Digest| {
        entry["sha256"] = hex(&digest.hash).into();
        entry["size_in_bytes"] = digest.size.into();
        if let Some(installed) = entry.get_mut("sha256_in_prefix") {
            *installed = hex(&digest.hash).into();
        }
        entry
    };
    let row = |name: &str, digest: &Digest| {
        let entry = old
            .get(name)
            .map_or(json!({ "_path": name, "path_type": "hardlink" }), |&old| {
                old.clone()
            });
        describe(entry, digest)
    };
    let Some(mut new) = updated(paths.clone(), name_of, digests, row) else {
        return;
    };
    // The entry of a symbolic link repeats the hash of its target.
    let by_old_hash: HashMap<&Value, &Digest> = digests
        .iter()
        .filter_map(|(name, digest)| Some((old.get(name)?.get("sha256")?, digest.as_ref()?)))
        .collect();
    for link in new
        .iter_mut()
        .filter(|entry| entry["path_type"] == "softlink")
    {
        if let Some(digest) = by_old_hash.get(&link["sha256"]) {
            *link = describe(link.take(), digest);
        }
    }
    *paths = new;
}
