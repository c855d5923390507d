//! Which libraries a recorded workload can do without.

use super::Library;
use cuship_base::At;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use cuship_base::{Error, first_few, invalid};
use cuship_inventory::libraries::{is_nvidias, major, original_stem};
use cuship_record::{Ending, Recording, Use};

/// Libraries that turn to another one only for some shapes of input.
const COMPANIONS: [(&str, &[&str]); 5] = [
    ("libcudnn", &["libcublas", "libnvrtc"]),
    ("libcublas", &["libnvrtc"]),
    ("libcufft", &["libnvJitLink", "libnvrtc"]),
    ("libcusolver", &["libcublas", "libcusparse"]),
    ("libcutensor", &["libcublas"]),
];

/// What the recordings of a workload add up to. `cuship record` makes them.
#[derive(Debug, Clone, Default)]
pub struct Usage {
    /// The identities under which each name was loaded.
    loaded: BTreeMap<String, BTreeSet<String>>,
    used_ids: BTreeSet<String>,
    /// The names of used files that were gone before they could be identified.
    used_names: BTreeSet<String>,
    /// Each used product of NVIDIA's, with its major version if that is known.
    used_products: BTreeSet<(String, Option<u16>)>,
    /// Why a recording is no guide, with its path.
    faults: Vec<(String, String)>,
    has_recording: bool,
    /// The files that are no recording and tell of no fetch.
    blank: Vec<PathBuf>,
}

/// What one of NVIDIA's libraries is a part of: `libcudnn` for `libcudnn_ops.so.9`.
fn product(name: &str) -> Option<String> {
    let stem = original_stem(name);
    let first = stem
        .split(['_', '-', '.'])
        .next()
        .filter(|_| is_nvidias(name))?;
    let base = if first == "libcublasLt" {
        "libcublas"
    } else {
        first
    };
    // NVRTC comes in two builds, and a program uses one of them.
    let build = if stem.ends_with(".alt") { ".alt" } else { "" };
    Some(format!("{base}{build}"))
}

impl Usage {
    /// Merges recordings, and logs of what stubs have fetched. A library is used if any of them used it.
    pub fn load(paths: &[PathBuf]) -> Result<Self, Error> {
        let mut usage = Self::default();
        for path in paths {
            let text = cuship_disk::read_text(path).at(path)?;
            let fetched: Vec<_> = cuship_spare::log::fetches(&text).collect();
            if fetched.is_empty() && text.trim_start().starts_with('{') {
                usage.add(
                    &path.display().to_string(),
                    Recording::parse(&text).at(path)?,
                );
            } else if fetched.is_empty() {
                usage.blank.push(path.clone());
            }
            for (name, id) in fetched {
                usage.add_used(name, Some(id));
            }
        }
        for (product, companions) in COMPANIONS {
            if usage.used_products.iter().any(|(used, _)| used == product) {
                usage
                    .used_products
                    .extend(companions.iter().map(|&name| (name.to_owned(), None)));
            }
        }
        Ok(usage)
    }

    fn add(&mut self, path: &str, recording: Recording) {
        let program = &recording.program;
        if recording.ending == Ending::Failed {
            self.faults.push((
                path.into(),
                format!("`{program}` failed or was killed while it was recorded"),
            ));
        } else if !recording.used_gpu {
            self.faults.push((
                path.into(),
                format!("`{program}` used no GPU while it was recorded"),
            ));
        }
        self.has_recording = true;
        self.faults.extend(
            recording
                .incomplete
                .iter()
                .map(|why| (path.into(), format!("it is incomplete: {why}"))),
        );
        for library in recording.libraries {
            if library.usage > Use::Loaded {
                self.add_used(&library.name, library.id.as_deref());
            }
            self.loaded
                .entry(library.name)
                .or_default()
                .extend(library.id);
        }
    }

    fn add_used(&mut self, name: &str, id: Option<&str>) {
        self.used_products
            .extend(product(name).map(|product| (product, major(name))));
        match id {
            Some(id) => self.used_ids.insert(id.to_owned()),
            None => self.used_names.insert(name.to_owned()),
        };
    }

    /// An error if a recording is incomplete, or is of a command that failed or used no GPU.
    pub(crate) fn validate(&self, has_store: bool) -> Result<(), Error> {
        // A log may well be of a run that fetched nothing. But without a store, a recording that is passed over costs a run.
        if let Some(path) = self.blank.first().filter(|_| !has_store) {
            let why = "it is not a recording from `cuship record`, nor a log that tells of a fetch";
            return Err(invalid(why)).at(path);
        }
        match self.faults.first() {
            Some((path, why)) => Err(invalid(format!(
                "refused, since {why} (--force uses it all the same)"
            ))
            .at(path)),
            None if !self.has_recording => Err(invalid(
                "none of these is a recording from `cuship record`, and a log of fetches only adds to a recording",
            )
            .at("--usage")),
            None => Ok(()),
        }
    }

    fn has_seen(&self, id: &str) -> bool {
        self.loaded.values().any(|ids| ids.contains(id))
    }

    pub(crate) fn was_loaded(&self, library: &Library) -> bool {
        self.has_seen(&library.id) || self.loaded.contains_key(&library.name)
    }

    pub(crate) fn was_used(&self, library: &Library) -> bool {
        self.used_ids.contains(&library.id) || self.used_names.contains(&library.name)
    }

    /// Whether another input to the same workload may well use it.
    pub(crate) fn is_part_of_used(&self, library: &Library) -> bool {
        product(&library.name).is_some_and(|product| {
            let ours = major(&library.name);
            self.used_products.iter().any(|(used, theirs)| {
                *used == product && ours.zip(*theirs).is_none_or(|(a, b)| a == b)
            })
        })
    }

    /// Why the recordings are not of an input with these libraries, given as names and identities.
    pub(crate) fn mismatch(&self, libraries: &BTreeSet<(String, String)>) -> Option<String> {
        let is_seen = |(_, id): &&(String, String)| self.has_seen(id);
        let seen: BTreeSet<&String> = libraries
            .iter()
            .filter(is_seen)
            .map(|(name, _)| name)
            .collect();
        let names = libraries.iter().map(|(name, _)| name);
        let was_identified =
            |name: &&String| self.loaded.get(*name).is_some_and(|ids| !ids.is_empty());
        let others: BTreeSet<&String> = names
            .filter(was_identified)
            .filter(|name| !seen.contains(name))
            .collect();
        if !others.is_empty() {
            return Some(format!(
                "it loaded another build of {}",
                first_few(others, 3)
            ));
        }
        (seen.is_empty() && !libraries.is_empty())
            .then(|| "it loaded none of the CUDA libraries here".into())
    }
}

#[cfg(test)]
mod tests {
    use super::product;

    #[test]
    fn parts_belong_to_their_product() {
        for (name, expected) in [
            ("libcudnn_engines_precompiled.so.9", Some("libcudnn")),
            ("libcublasLt-1a2b3c4d.so.12", Some("libcublas")),
            ("libnvrtc-builtins.so.13.0", Some("libnvrtc")),
            ("libnvrtc-builtins.alt.so.13.0", Some("libnvrtc.alt")),
            ("libcusparseLt.so.0", Some("libcusparseLt")),
            ("libtorch_cuda.so", None),
        ] {
            assert_eq!(product(name).as_deref(), expected);
        }
    }
}
