//! The evidence that rules judge by.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use cuship_arch::{Driver, GpuSet, Sm};
use cuship_assess::Assessment;
use cuship_assess::coverage::Coverage;
use cuship_assess::optional::{Role, family_of};
use cuship_binary::Format;
use cuship_inventory::{FileId, Input};
use cuship_package::Container;

use crate::checked::{Checked, CheckedObject, Package};
use crate::config::Config;
use crate::finding::Place;
use crate::programs::{self, Program};

pub(crate) struct Subject<'s> {
    pub packages: &'s [Package],
    pub binaries: Vec<Checked<'s>>,
    programs: Vec<Program>,
    /// One object of each group that nothing ties to the other groups.
    pub uncompared: Vec<Place>,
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
            let excused = files.filter(|(_, (_, role))| {
                matches!(role, Role::Optional | Role::Alternative | Role::Unreached)
            });
            excused.map(|(device, _)| device.id).collect()
        });
        excused.contains(&binary.id)
    }
}
