//! Which distributions installed each library, by Python's RECORD files and conda's `conda-meta`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cuship_base::hex;
use foldhash::HashSet;
use rayon::prelude::*;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::loader::Found;
use super::object::file_name;
use super::root::Root;

/// What one distribution says that it put at a path.
#[derive(Clone)]
pub(super) struct Claim {
    pub name: String,
    pub version: String,
    pub is_conda: bool,
    size: Option<usize>,
    /// In hexadecimal; empty if the record has none.
    sha256: String,
}

impl Claim {
    pub(super) fn describe(&self) -> String {
        format!("{} {}", self.name, self.version)
    }

    pub(super) fn reinstall_command(&self) -> String {
        let Self { name, version, .. } = self;
        if self.is_conda {
            format!("conda install --force-reinstall {name}={version}")
        } else {
            format!("pip install --force-reinstall --no-deps {name}=={version}")
        }
    }
}

/// A file for which distributions list different contents.
pub(super) struct Conflict<'o> {
    /// Those whose bytes are on disk; none if the file has changed since.
    pub on_disk: Vec<&'o Claim>,
    pub overwritten: Vec<&'o Claim>,
}

pub(super) struct Owners {
    claims: BTreeMap<PathBuf, Vec<Claim>>,
    conda_prefixes: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct CondaRecord {
    name: String,
    version: String,
    paths_data: CondaPaths,
}

#[derive(Deserialize)]
struct CondaPaths {
    paths: Vec<CondaPath>,
}

#[derive(Deserialize)]
struct CondaPath {
    #[serde(rename = "_path")]
    path: PathBuf,
    sha256: Option<String>,
    sha256_in_prefix: Option<String>,
    size_in_bytes: Option<usize>,
}

/// The names of the files that matter.
type Wanted<'w> = HashSet<&'w OsStr>;

fn conda_claims(root: &Root, record: &Path, wanted: &Wanted) -> Option<Vec<(PathBuf, Claim)>> {
    let prefix = record.parent()?.parent()?;
    let CondaRecord {
        name,
        version,
        paths_data,
    } = serde_json::from_slice(&root.read(record)?).ok()?;
    let mut claims = Vec::new();
    for entry in paths_data.paths {
        if entry
            .path
            .file_name()
            .is_some_and(|name| wanted.contains(name))
        {
            let sha256 = entry.sha256_in_prefix.or(entry.sha256).unwrap_or_default();
            let claim = Claim {
                name: name.clone(),
                version: version.clone(),
                is_conda: true,
                size: entry.size_in_bytes,
                sha256,
            };
            claims.push((prefix.join(entry.path), claim));
        }
    }
    Some(claims)
}

fn python_claims(root: &Root, record: &Path, wanted: &Wanted) -> Option<Vec<(PathBuf, Claim)>> {
    let directory = record.parent()?;
    let (name, version) = file_name(directory)
        .strip_suffix(".dist-info")?
        .rsplit_once('-')?;
    let data = root.read(record)?;
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(&data[..]);
    let mut claims = Vec::new();
    for (path, hash, size) in reader
        .into_deserialize::<(PathBuf, String, Option<usize>)>()
        .flatten()
    {
        if path.file_name().is_some_and(|name| wanted.contains(name)) {
            let digest = hash
                .strip_prefix("sha256=")
                .and_then(|digest| URL_SAFE_NO_PAD.decode(digest).ok());
            let sha256 = hex(&digest.unwrap_or_default());
            let claim = Claim {
                name: name.replace('_', "-"),
                version: version.to_owned(),
                is_conda: false,
                size,
                sha256,
            };
            claims.push((directory.parent()?.join(path), claim));
        }
    }
    Some(claims)
}

impl Owners {
    /// Reads the records in every directory above an installed file. A damaged record claims nothing.
    pub(super) fn read(root: &Root, installed: &[Found]) -> Self {
        let directories: BTreeSet<_> = installed
            .iter()
            .flat_map(|found| found.path.ancestors().skip(1))
            .collect();
        let (mut conda, mut python, mut conda_prefixes) = (Vec::new(), Vec::new(), Vec::new());
        for directory in directories {
            for path in root.list(directory).iter().map(|name| directory.join(name)) {
                if path.ends_with("conda-meta") {
                    conda.extend(root.list(&path).iter().map(|name| path.join(name)));
                    conda_prefixes.push(directory.to_owned());
                } else if file_name(&path).ends_with(".dist-info") {
                    python.push(path.join("RECORD"));
                }
            }
        }
        let mut wanted: Wanted = installed
            .iter()
            .filter_map(|found| found.path.file_name())
            .collect();
        for object in installed.iter().map(|found| &found.object) {
            wanted.extend(object.dynamic.needed.iter().map(OsStr::new));
        }
        wanted.insert("RECORD".as_ref());
        let mut listed: Vec<_> = conda
            .par_iter()
            .filter_map(|record| conda_claims(root, record, &wanted))
            .flatten()
            .collect();
        // A conda package that brings a RECORD is still one distribution.
        python.retain(|record| !listed.iter().any(|(path, _)| path == record));
        listed.par_extend(
            python
                .par_iter()
                .filter_map(|record| python_claims(root, record, &wanted))
                .flatten(),
        );

        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for (path, claim) in listed {
            let path = root.resolve_directory_of(&path).unwrap_or(path);
            claims.entry(path).or_default().push(claim);
        }
        Self {
            claims,
            conda_prefixes,
        }
    }

    pub(super) fn of(&self, root: &Root, found: &Found) -> &[Claim] {
        let as_opened = || self.claims.get(&root.resolve_directory_of(&found.path)?);
        self.claims
            .get(&found.object.path)
            .or_else(as_opened)
            .map_or(&[], Vec::as_slice)
    }

    /// Who installed a file of this name that is gone, as when a second owner was uninstalled.
    pub(super) fn of_deleted(&self, root: &Root, name: &str) -> Option<&Claim> {
        let mut claims = self.claims.iter();
        let (_, claims) =
            claims.find(|(path, _)| path.ends_with(name) && root.resolve(path).is_none())?;
        claims.first()
    }

    pub(super) fn is_in_conda_prefix(&self, path: &Path) -> bool {
        self.conda_prefixes
            .iter()
            .any(|prefix| path.starts_with(prefix))
    }

    /// Whether conda, and not pip, should bring what this file needs.
    pub(super) fn prefers_conda(&self, root: &Root, found: &Found) -> bool {
        match self.of(root, found).first() {
            Some(claim) => claim.is_conda,
            None => self.is_in_conda_prefix(&found.path),
        }
    }

    pub(super) fn conflict(&self, root: &Root, found: &Found) -> Option<Conflict<'_>> {
        let claims = self.of(root, found);
        let is_unknown = claims.iter().any(|claim| claim.sha256.is_empty());
        if is_unknown || claims.iter().all(|claim| claim.sha256 == claims[0].sha256) {
            return None;
        }
        let (mut on_disk, mut overwritten): (Vec<_>, Vec<_>) = claims
            .iter()
            .partition(|claim| claim.size.is_none_or(|size| size == found.object.size));
        // Sizes nearly always tell, and hashing a large library takes a second.
        if on_disk.len() > 1 {
            let sha256 = hex(&Sha256::digest(&root.read(&found.path)?[..]));
            overwritten.extend(on_disk.extract_if(.., |claim| claim.sha256 != sha256));
        }
        Some(Conflict {
            on_disk,
            overwritten,
        })
    }
}
