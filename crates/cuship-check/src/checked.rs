//! The binaries that are checked, as they were read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cuship_assess::coverage::Coverage;
use cuship_base::Error;
use cuship_fatbin::Unpacker;
use cuship_inventory::libraries::LoaderNeeds;
use cuship_inventory::{
    Depth, File, FileId, Input, PlacedFatbin, Purpose, ReadOptions, Seen, Source,
};
use cuship_package::Container;
use rayon::prelude::*;

use crate::finding::Place;
use crate::host_symbols::{HostSymbols, kernels_by_name, unsafe_prefixes};
use crate::sources::lines_in;

/// One path that was named.
pub(crate) struct Package {
    pub input: Input,
    /// By the index of each binary, for each of its objects.
    pub hosts: BTreeMap<usize, Vec<HostSymbols>>,
    /// Its wheel or conda metadata, by name.
    pub metadata: Vec<(String, Vec<u8>)>,
}

/// A file that was read as a binary.
pub(crate) struct Checked<'s> {
    pub id: FileId,
    pub package: &'s Package,
    pub file: &'s File,
    pub hosts: &'s [HostSymbols],
    pub coverage: Coverage,
    /// Resolved, unless it is in a package.
    pub path: Option<PathBuf>,
    pub source: Option<String>,
    /// Whether it is only a step towards another file here.
    pub is_intermediate: bool,
    /// What it has in common with its alternatives, of which a program loads only one.
    pub family: Option<String>,
}

/// An object of a binary.
#[derive(Clone, Copy)]
pub(crate) struct CheckedObject<'s> {
    pub binary: &'s Checked<'s>,
    pub object: usize,
}

impl Package {
    pub(crate) fn place(&self, file: &str) -> Place {
        Place {
            input: self.input.path.clone(),
            file: file.to_owned(),
            unit: None,
            source: None,
            line: None,
        }
    }
}

impl Checked<'_> {
    pub(crate) fn is_alternative_to(&self, other: &Checked) -> bool {
        self.family.is_some() && self.family == other.family && self.id != other.id
    }

    /// The place of one of its kernels, with the line if the build names it.
    pub(crate) fn place_of_kernel(&self, kernel: &str) -> Place {
        let holds = |unit: &PlacedFatbin| {
            let kernels = unit
                .fatbin
                .images
                .first()
                .into_iter()
                .flat_map(|image| image.kernels());
            kernels
                .map(|function| self.file.name_of(function))
                .any(|name| name == kernel)
        };
        let mut place = self.place();
        if !self.hosts[0].lines.contains_key(kernel) {
            let mut units = self.file.fatbins().filter(|unit| {
                unit.fatbin
                    .source
                    .as_ref()
                    .is_some_and(|path| Path::new(path).is_file())
            });
            place.source = units.find(holds).and_then(|unit| source_on_disk(&unit));
        }
        place.at(self.hosts[0].lines.get(kernel))
    }

    pub(crate) fn place(&self) -> Place {
        Place {
            source: self.source.clone(),
            ..self.package.place(&self.file.name)
        }
    }

    /// What patterns in the settings are matched against.
    pub(crate) fn full_path(&self) -> String {
        let input = &self.package.input;
        if input.container == Container::File {
            input.path.clone()
        } else {
            format!("{}/{}", input.path, self.file.name)
        }
    }

    pub(crate) fn loader_needs(&self) -> Option<&LoaderNeeds> {
        if !self.file.format.is_linked() {
            return None;
        }
        Some(&self.hosts.first()?.loader_needs)
    }
}

impl<'s> CheckedObject<'s> {
    pub(crate) fn host(self) -> &'s HostSymbols {
        &self.binary.hosts[self.object]
    }

    pub(crate) fn fatbins(self) -> impl Iterator<Item = PlacedFatbin<'s>> {
        self.binary.file.fatbins_of(self.object)
    }

    pub(crate) fn is_relocatable_code(self) -> bool {
        self.fatbins().any(|unit| unit.is_relocatable())
    }

    pub(crate) fn place(self) -> Place {
        Place {
            unit: self.binary.file.objects[self.object].member.clone(),
            ..self.binary.place()
        }
    }

    pub(crate) fn place_of(self, unit: &PlacedFatbin, kernel: &str) -> Place {
        let mut place = self.place();
        if self.binary.file.format.is_linked() {
            place.unit = Some(unit.label());
        }
        place.source = place.source.or_else(|| source_on_disk(unit));
        place.at(self.host().lines.get(kernel))
    }
}

/// The source file that a fatbin names, if that is to be found from the working directory.
pub(crate) fn source_on_disk(unit: &PlacedFatbin) -> Option<String> {
    unit.fatbin
        .source
        .clone()
        .filter(|path| Path::new(path).is_file())
}

/// One for each object of a file. A check names no purpose in the layer cache, so these are never stored.
#[derive(serde::Serialize, serde::Deserialize)]
struct Hosts {
    #[serde(skip)]
    objects: Vec<HostSymbols>,
}

pub(crate) fn read(
    paths: &[PathBuf],
    depth: &Depth,
    options: &ReadOptions,
) -> Result<Vec<Package>, Error> {
    let mut packages = Vec::new();
    for path in paths {
        let source = Source::open(path, Purpose::Report, options)?;
        let may_be_conda = matches!(source.container, Container::Conda | Container::Tarball);
        let hosts_of = |seen: &Seen| {
            let kernels = kernels_by_name(seen.file);
            let host = |(object, read)| HostSymbols {
                lines: lines_in(object, read, &mut Unpacker::new(options.max_image_size)),
                unsafe_prefixes: if may_be_conda {
                    unsafe_prefixes(object)
                } else {
                    Vec::new()
                },
                ..HostSymbols::of(object, &kernels)
            };
            Ok(Hosts {
                objects: seen
                    .binary
                    .objects
                    .par_iter()
                    .zip(&seen.file.objects)
                    .map(host)
                    .collect(),
            })
        };
        for (input, hosts) in cuship_inventory::read(&source, depth, options, hosts_of)? {
            let metadata = input
                .texts()
                .map(|(path, text)| (path.display().to_string(), text.to_vec()))
                .collect();
            packages.push(Package {
                input,
                hosts: hosts
                    .into_iter()
                    .map(|(file, hosts)| (file, hosts.objects))
                    .collect(),
                metadata,
            });
        }
    }
    Ok(packages)
}
