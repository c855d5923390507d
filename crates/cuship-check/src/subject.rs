//! The evidence that rules judge by.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cuship_arch::{Driver, GpuSet, Sm};
use cuship_assess::Assessment;
use cuship_assess::coverage::Coverage;
use cuship_assess::optional::{Role, family_of};
use cuship_base::{Error, Fault};
use cuship_binary::{Binary, Format};
use cuship_fatbin::Unpacker;
use cuship_inventory::libraries::LoaderNeeds;
use cuship_inventory::{
    Depth, File, FileId, Input, PlacedFatbin, Purpose, ReadOptions, Seen, Source,
};
use cuship_package::Container;
use rayon::prelude::*;

use crate::host_symbols::{HostSymbols, kernels_by_name};
use crate::programs::{self, Program};
use crate::rules::unsafe_prefixes;
use crate::sources::lines_in;
use crate::{Config, Place};

/// One path that was named.
pub(crate) struct Package {
    pub input: Input,
    /// By the index of each binary, for each of its objects.
    hosts: BTreeMap<usize, Vec<HostSymbols>>,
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
    family: Option<String>,
}

pub(crate) struct Subject<'s> {
    pub packages: &'s [Package],
    pub binaries: Vec<Checked<'s>>,
    programs: Vec<Program>,
    /// One object of each group that nothing ties to the other groups.
    pub uncompared: Vec<Place>,
}

/// An object of a binary.
#[derive(Clone, Copy)]
pub(crate) struct CheckedObject<'s> {
    pub binary: &'s Checked<'s>,
    pub object: usize,
}

impl<'s> Subject<'s> {
    pub(crate) fn new(packages: &'s [Package], config: &Config) -> Self {
        let mut binaries = Vec::new();
        for (input, package) in packages.iter().enumerate() {
            for (&index, hosts) in &package.hosts {
                let file = &package.input.files[index];
                if file.format == Format::Other {
                    continue;
                }
                let path = package
                    .input
                    .on_disk(file)
                    .and_then(|path| path.canonicalize().ok());
                binaries.push(Checked {
                    id: FileId { input, file: index },
                    package,
                    file,
                    hosts,
                    coverage: Coverage::of(file),
                    path,
                    source: None,
                    is_intermediate: false,
                    family: None,
                });
            }
        }
        for binary in &mut binaries {
            let path = binary.full_path();
            let declared = config
                .alternatives
                .iter()
                .position(|patterns| patterns.matches(&path));
            let by_name = || {
                family_of(if binary.package.input.container == Container::File {
                    &path
                } else {
                    &binary.file.name
                })
            };
            binary.family = declared.map(|index| index.to_string()).or_else(by_name);
        }
        let (programs, uncompared) = programs::find(&mut binaries, config);
        Self {
            packages,
            binaries,
            programs,
            uncompared,
        }
    }

    pub(crate) fn alternatives_to(&self, binary: &Checked) -> impl Iterator<Item = &Checked<'s>> {
        self.products()
            .filter(move |other| other.is_alternative_to(binary))
    }

    /// Whether an alternative to a file does better on this GPU and driver.
    pub(crate) fn has_better_than(
        &self,
        binary: &Checked,
        gpu: Sm,
        driver: Option<Driver>,
    ) -> bool {
        let answer = |file: &Checked| file.coverage.on(gpu, driver).answer;
        self.alternatives_to(binary)
            .any(|other| !other.coverage.is_empty() && answer(other) < answer(binary))
    }

    /// The files that are shipped, or else the furthest that the build has come.
    pub(crate) fn products(&self) -> impl Iterator<Item = &Checked<'s>> {
        self.binaries
            .iter()
            .filter(|binary| !binary.is_intermediate)
    }

    pub(crate) fn device_products(&self) -> impl Iterator<Item = &Checked<'s>> {
        self.products().filter(|binary| !binary.coverage.is_empty())
    }

    /// What tells the files that a program depends on from optional ones and alternatives.
    pub(crate) fn roles(&self) -> Roles<'s> {
        static NO_NAMES: LazyLock<GpuSet> = LazyLock::new(GpuSet::default);
        let inputs = self.packages.iter().map(|package| &package.input);
        Roles {
            assessment: Assessment::new(inputs, &NO_NAMES, Input::place),
            known: HashMap::new(),
        }
    }

    /// The objects that are linked together, and those of the archives that they are linked with.
    pub(crate) fn programs(
        &self,
    ) -> impl Iterator<Item = (Vec<CheckedObject<'_>>, Vec<CheckedObject<'_>>)> {
        let parts = |indices: &[usize]| {
            let binaries = indices.iter().map(|&index| &self.binaries[index]);
            binaries
                .flat_map(|binary| {
                    (0..binary.hosts.len()).map(move |object| CheckedObject { binary, object })
                })
                .collect()
        };
        self.programs
            .iter()
            .map(move |program| (parts(&program.members), parts(&program.libraries)))
    }
}

/// The assessment, asked once for each GPU and driver.
pub(crate) struct Roles<'s> {
    assessment: Assessment<'s>,
    /// The files that are not [`Role::Main`].
    known: HashMap<(Sm, Option<Driver>), HashSet<FileId>>,
}

impl Roles<'_> {
    /// Whether a file is optional on this GPU, or has an alternative for it.
    pub(crate) fn excuse(&mut self, binary: &Checked, gpu: Sm, driver: Option<Driver>) -> bool {
        let excused = self.known.entry((gpu, driver)).or_insert_with(|| {
            let files = self
                .assessment
                .files
                .iter()
                .zip(self.assessment.on(gpu, driver).files);
            // An archive that is shipped beside a library is a product too.
            let excused =
                files.filter(|(_, (_, role))| matches!(role, Role::Optional | Role::Alternative));
            excused.map(|(device, _)| device.id).collect()
        });
        excused.contains(&binary.id)
    }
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
            Ok(seen
                .binary
                .objects
                .par_iter()
                .zip(&seen.file.objects)
                .map(host)
                .collect())
        };
        for (input, hosts) in cuship_inventory::read(&source, depth, options, hosts_of)? {
            let metadata = input
                .texts()
                .map(|(path, text)| (path.display().to_string(), text.to_vec()))
                .collect();
            packages.push(Package {
                input,
                hosts,
                metadata,
            });
        }
    }
    Ok(packages)
}
