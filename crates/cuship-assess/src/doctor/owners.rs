//! Which distributions installed each library, by Python's RECORD files and conda's `conda-meta`.

use super::metadata::{Metadata, normalized};
use cuship_arch::Version;
use cuship_inventory::libraries::Library;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cuship_base::hex;
use cuship_package::record::{Distribution, Installer, Listed, Record};
use foldhash::HashSet;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use crate::loader::root::Root;
use crate::loader::search::Found;

/// What one distribution says that it put at a path.
#[derive(Clone)]
pub(crate) struct Claim {
    pub name: String,
    pub version: String,
    pub is_conda: bool,
    size: Option<usize>,
    /// In hexadecimal; empty if the record has none.
    sha256: String,
}

impl Claim {
    pub(crate) fn describe(&self) -> String {
        format!("{} {}", self.name, self.version)
    }

    pub(crate) fn reinstall_command(&self) -> String {
        let Self { name, version, .. } = self;
        if self.is_conda {
            format!("conda install --force-reinstall {name}={version}")
        } else {
            format!("pip install --force-reinstall --no-deps {name}=={version}")
        }
    }
}

/// A file for which distributions list different contents.
pub(crate) struct Conflict<'o> {
    /// Those whose bytes are on disk; none if the file has changed since.
    pub on_disk: Vec<&'o Claim>,
    pub overwritten: Vec<&'o Claim>,
}

pub(crate) struct Owners {
    claims: BTreeMap<PathBuf, Vec<Claim>>,
    conda_prefixes: BTreeSet<PathBuf>,
    pub distributions: Vec<Metadata>,
}

/// The names of the files that matter.
type Wanted<'w> = HashSet<&'w OsStr>;

/// What a record says of the files with the wanted names. A damaged record claims nothing.
fn claims_of(root: &Root, record: &Record, wanted: &Wanted) -> Vec<(PathBuf, Claim)> {
    let Some(Ok(Distribution {
        name,
        version,
        files,
    })) = root.read(&record.path).map(|text| record.read(&text))
    else {
        return Vec::new();
    };
    let is_wanted = |file: &Listed| wanted.contains(OsStr::new(cuship_base::file_name(&file.name)));
    let claim = |file: Listed| {
        let claim = Claim {
            name: name.clone(),
            version: version.clone(),
            is_conda: record.installer() == Installer::Conda,
            size: file.size.map(|size| size as usize),
            sha256: file.sha256_in_prefix.or(file.sha256).unwrap_or_default(),
        };
        (record.path_of(&file.name), claim)
    };
    files.into_iter().filter(is_wanted).map(claim).collect()
}

impl Owners {
    /// Reads the records in every directory above an installed file.
    pub(crate) fn read(root: &Root, installed: &[Found]) -> Self {
        let records = root.records_above(installed.iter().map(|found| found.path.as_path()));
        let by = |installer| {
            records
                .iter()
                .filter(|record| record.installer() == installer)
                .collect::<Vec<_>>()
        };
        let (conda, mut python) = (by(Installer::Conda), by(Installer::Pip));
        let conda_prefixes = conda
            .iter()
            .map(|record| record.base().to_owned())
            .collect();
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
            .flat_map(|record| claims_of(root, record, &wanted))
            .collect();
        // A conda package that brings a RECORD is still one distribution.
        python.retain(|record| !listed.iter().any(|(path, _)| *path == record.path));
        listed.par_extend(
            python
                .par_iter()
                .flat_map(|record| claims_of(root, record, &wanted)),
        );

        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for (path, claim) in listed {
            let path = root.resolve_directory_of(&path).unwrap_or(path);
            claims.entry(path).or_default().push(claim);
        }
        let distributions = python
            .par_iter()
            .filter_map(|record| Metadata::read(root, record.path.parent()?))
            .collect();
        Self {
            claims,
            conda_prefixes,
            distributions,
        }
    }

    pub(crate) fn of(&self, root: &Root, found: &Found) -> &[Claim] {
        let as_opened = || self.claims.get(&root.resolve_directory_of(&found.path)?);
        self.claims
            .get(&found.object.path)
            .or_else(as_opened)
            .map_or(&[], Vec::as_slice)
    }

    fn metadata_of(&self, root: &Root, found: &Found) -> Option<&Metadata> {
        let name = normalized(&self.of(root, found).first()?.name);
        self.distributions
            .iter()
            .find(|distribution| distribution.name == name)
    }

    /// The soname of the release of `library` that a file's distribution asks for.
    pub(crate) fn required_soname(
        &self,
        root: &Root,
        found: &Found,
        library: &Library,
    ) -> Option<String> {
        self.metadata_of(root, found)?.required_soname(library)
    }

    /// The glibc that a file needs, and the older one that its wheel claims to need.
    pub(crate) fn broken_glibc_tag(
        &self,
        root: &Root,
        found: &Found,
    ) -> Option<(Version, Version)> {
        let (needed, promised) = (
            found.object.needed_glibc()?,
            self.metadata_of(root, found)?.oldest_glibc?,
        );
        (needed > promised).then_some((needed, promised))
    }

    /// Who installed a file of this name that is gone, as when a second owner was uninstalled.
    pub(crate) fn of_deleted(&self, root: &Root, name: &str) -> Option<&Claim> {
        let mut claims = self.claims.iter();
        let (_, claims) =
            claims.find(|(path, _)| path.ends_with(name) && root.resolve(path).is_none())?;
        claims.first()
    }

    pub(crate) fn is_in_conda_prefix(&self, path: &Path) -> bool {
        self.conda_prefixes
            .iter()
            .any(|prefix| path.starts_with(prefix))
    }

    /// Whether conda, and not pip, should bring what this file needs.
    pub(crate) fn prefers_conda(&self, root: &Root, found: &Found) -> bool {
        match self.of(root, found).first() {
            Some(claim) => claim.is_conda,
            None => self.is_in_conda_prefix(&found.path),
        }
    }

    pub(crate) fn conflict(&self, root: &Root, found: &Found) -> Option<Conflict<'_>> {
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
