//! The evidence that rules judge by.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cuship_arch::{Driver, GpuSet, Sm};
use cuship_base::{Error, Fault};
use cuship_binary::{Binary, Format};
use cuship_fatbin::Unpacker;
use cuship_package::{Container, Member};
use rayon::prelude::*;

use super::host_symbols::{HostSymbols, kernels_by_name};
use super::programs::{self, Program};
use super::rules::unsafe_prefixes;
use super::sources::lines_in;
use super::{Config, Place};
use crate::ReadOptions;
use crate::assessment::{Assessment, without_variant};
use crate::compat::Role;
use crate::coverage::Coverage;
use crate::inventory::{Depth, File, Input, PlacedFatbin};
use crate::libraries::LoaderNeeds;
use crate::scan::{Done, Task, scan};

/// One path that was named.
pub(super) struct Package {
    pub input: Input,
    /// For each file, for each of its objects.
    hosts: Vec<Vec<HostSymbols>>,
    paths: Vec<Option<PathBuf>>,
    /// Its wheel or conda metadata, by name.
    pub metadata: Vec<(String, Vec<u8>)>,
}

/// A file that was read as a binary.
pub(super) struct Checked<'s> {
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

pub(super) struct Subject<'s> {
    pub packages: &'s [Package],
    pub binaries: Vec<Checked<'s>>,
    programs: Vec<Program>,
    /// One object of each group that nothing ties to the other groups.
    pub uncompared: Vec<Place>,
}

/// An object of a binary.
#[derive(Clone, Copy)]
pub(super) struct CheckedObject<'s> {
    pub binary: &'s Checked<'s>,
    pub object: usize,
}

impl<'s> Subject<'s> {
    pub(super) fn new(packages: &'s [Package], config: &Config) -> Self {
        let mut binaries = Vec::new();
        for package in packages {
            for (index, file) in package.input.files.iter().enumerate() {
                if file.format == Format::Other {
                    continue;
                }
                let hosts = &package.hosts[index];
                let path = package.paths[index]
                    .as_ref()
                    .and_then(|path| path.canonicalize().ok());
                binaries.push(Checked {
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
                without_variant(if binary.package.input.container == Container::File {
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

    pub(super) fn alternatives_to(&self, binary: &Checked) -> impl Iterator<Item = &Checked<'s>> {
        self.products()
            .filter(move |other| other.is_alternative_to(binary))
    }

    /// Whether an alternative to a file does better on this GPU and driver.
    pub(super) fn has_better_than(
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
    pub(super) fn products(&self) -> impl Iterator<Item = &Checked<'s>> {
        self.binaries
            .iter()
            .filter(|binary| !binary.is_intermediate)
    }

    pub(super) fn device_products(&self) -> impl Iterator<Item = &Checked<'s>> {
        self.products().filter(|binary| !binary.coverage.is_empty())
    }

    /// What tells the files that a program depends on from optional ones and alternatives.
    pub(super) fn roles(&self) -> Roles<'s> {
        static NO_NAMES: LazyLock<GpuSet> = LazyLock::new(GpuSet::default);
        let inputs = self.packages.iter().map(|package| &package.input);
        Roles {
            assessment: Assessment::new(inputs, &NO_NAMES, Input::place),
            known: HashMap::new(),
        }
    }

    /// The objects that are linked together, and those of the archives that they are linked with.
    pub(super) fn programs(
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
pub(super) struct Roles<'s> {
    assessment: Assessment<'s>,
    /// The files that are not [`Role::Main`], by their address.
    known: HashMap<(Sm, Option<Driver>), HashSet<usize>>,
}

impl Roles<'_> {
    /// Whether a file is optional on this GPU, or has an alternative for it.
    pub(super) fn excuse(&mut self, binary: &Checked, gpu: Sm, driver: Option<Driver>) -> bool {
        let address = |file: &File| std::ptr::from_ref(file).addr();
        let excused = self.known.entry((gpu, driver)).or_insert_with(|| {
            let files = self
                .assessment
                .files
                .iter()
                .zip(self.assessment.on(gpu, driver).files);
            // An archive that is shipped beside a library is a product too.
            let excused =
                files.filter(|(_, (_, role))| matches!(role, Role::Optional | Role::Alternative));
            excused.map(|(device, _)| address(device.file)).collect()
        });
        excused.contains(&address(binary.file))
    }
}

impl Package {
    pub(super) fn place(&self, file: &str) -> Place {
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
    pub(super) fn is_alternative_to(&self, other: &Checked) -> bool {
        self.family.is_some() && self.family == other.family && !std::ptr::eq(self.file, other.file)
    }

    /// The place of one of its kernels, with the line if the build names it.
    pub(super) fn place_of_kernel(&self, kernel: &str) -> Place {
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

    pub(super) fn place(&self) -> Place {
        Place {
            source: self.source.clone(),
            ..self.package.place(&self.file.name)
        }
    }

    /// What patterns in the settings are matched against.
    pub(super) fn full_path(&self) -> String {
        let input = &self.package.input;
        if input.container == Container::File {
            input.path.clone()
        } else {
            format!("{}/{}", input.path, self.file.name)
        }
    }

    pub(super) fn loader_needs(&self) -> Option<&LoaderNeeds> {
        if !self.file.format.is_linked() {
            return None;
        }
        Some(&self.hosts.first()?.loader_needs)
    }
}

impl<'s> CheckedObject<'s> {
    pub(super) fn host(self) -> &'s HostSymbols {
        &self.binary.hosts[self.object]
    }

    pub(super) fn fatbins(self) -> impl Iterator<Item = PlacedFatbin<'s>> {
        self.binary.file.fatbins_of(self.object)
    }

    pub(super) fn is_relocatable_code(self) -> bool {
        self.fatbins().any(|unit| unit.is_relocatable())
    }

    pub(super) fn place(self) -> Place {
        Place {
            unit: self.binary.file.objects[self.object].member.clone(),
            ..self.binary.place()
        }
    }

    pub(super) fn place_of(self, unit: &PlacedFatbin, kernel: &str) -> Place {
        let mut place = self.place();
        if self.binary.file.format.is_linked() {
            place.unit = Some(unit.label());
        }
        place.source = place.source.or_else(|| source_on_disk(unit));
        place.at(self.host().lines.get(kernel))
    }
}

/// The source file that a fatbin names, if that is to be found from the working directory.
pub(super) fn source_on_disk(unit: &PlacedFatbin) -> Option<String> {
    unit.fatbin
        .source
        .clone()
        .filter(|path| Path::new(path).is_file())
}

struct Reader<'r> {
    depth: &'r Depth,
    options: &'r ReadOptions,
    may_be_conda: bool,
}

impl Task for Reader<'_> {
    type Report = (File, Vec<HostSymbols>);

    fn run(&self, member: &Member, binary: &Binary, _: &Path) -> Result<Done<Self::Report>, Fault> {
        let file = File::read(member, binary, self.depth, self.options)?;
        let kernels = kernels_by_name(&file);
        let host = |(object, read)| HostSymbols {
            lines: lines_in(
                object,
                read,
                &mut Unpacker::new(self.options.max_image_size),
            ),
            unsafe_prefixes: if self.may_be_conda {
                unsafe_prefixes(object)
            } else {
                Vec::new()
            },
            ..HostSymbols::of(object, &kernels)
        };
        let hosts = binary
            .objects
            .par_iter()
            .zip(&file.objects)
            .map(host)
            .collect();
        Ok(((file, hosts), None))
    }

    fn wants_text(&self, name: &str) -> bool {
        ["info/index.json", "info/paths.json", "info/has_prefix"].contains(&name)
            || name
                .strip_suffix(".dist-info/METADATA")
                .is_some_and(|stem| !stem.contains('/'))
    }
}

pub(super) fn read(
    paths: &[PathBuf],
    depth: &Depth,
    options: &ReadOptions,
) -> Result<(Vec<Package>, Vec<Error>), Error> {
    let (mut packages, mut all_errors) = (Vec::new(), Vec::new());
    for path in paths {
        let may_be_conda = matches!(Container::of(path), Container::Conda | Container::Tarball);
        let mut scanned = scan(
            path,
            None,
            options,
            &Reader {
                depth,
                options,
                may_be_conda,
            },
        )?;
        all_errors.append(&mut scanned.errors);
        for (name, scanned) in scanned.by_platform(path) {
            let (mut scanned, hosts) = scanned.split_reports(|report| report);
            packages.push(Package {
                hosts: hosts.into_iter().map(Option::unwrap_or_default).collect(),
                paths: scanned
                    .members
                    .iter()
                    .map(|(member, _)| member.path.clone())
                    .collect(),
                metadata: std::mem::take(&mut scanned.texts),
                input: Input::of(name, scanned),
            });
        }
    }
    Ok((packages, all_errors))
}
