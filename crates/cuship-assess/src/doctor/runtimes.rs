//! What a file takes from the toolkit that built it, which must suit the driver and the builds that a package chooses from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use cuship_arch::{Driver, Toolkit, Version};
use cuship_inventory::libraries::{Addition, is_nvidias, major, original_stem};
use cuship_inventory::parts::whole_version;
use regex::Regex;

use super::scene::{Scene, Target};
use crate::Diagnosis;
use crate::loader::object::file_name;
use crate::loader::search::{Found, Loaded, Process};
use crate::optional::family_of;

pub(super) const OLD_DRIVER: &str = "CUDA driver version is insufficient for CUDA runtime version";

fn oldest_driver(targets: &[Target]) -> Option<Driver> {
    targets.iter().filter_map(|(_, driver)| *driver).min()
}

/// The runtime that a file uses, by as much of its release as the driver has to match.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Runtime {
    driver: Driver,
    release: String,
}

impl Runtime {
    /// `None` where the assessment judges that, by the file's device code.
    fn of(scene: &Scene, file: &Loaded) -> Option<Self> {
        /// Before it, each minor release needed the driver that came with it.
        const FIRST_COMPATIBLE: Version = Version(11, 0);
        let object = &file.found.object;
        let mut names = file.needs.iter().map(|need| need.name.as_str());
        let shared = names.find(|name| original_stem(name) == "libcudart");
        let spelled = shared.and_then(|name| name.split_once(".so.")?.1.parse().ok());
        if let Some(version) = spelled.filter(|&version| version < FIRST_COMPATIBLE) {
            return Some(Self {
                driver: Toolkit::find(version).ok()?.driver,
                release: version.to_string(),
            });
        }
        let cuda = object.static_runtime.or_else(|| major(shared?))?;
        (!is_nvidias(object.name()) && !scene.has_device_code(&file.found)).then(|| Self {
            driver: Driver::for_cuda_major(cuda),
            release: cuda.to_string(),
        })
    }
}

pub(super) fn too_new<'p>(
    scene: &Scene,
    processes: impl Iterator<Item = &'p Process>,
    targets: &[Target],
) -> Option<Diagnosis> {
    let driver = oldest_driver(targets)?;
    // Of builds that differ only in their version of CUDA, the package picks one that suits.
    let mut families = BTreeMap::<String, BTreeMap<Runtime, &Found>>::new();
    for file in processes.flat_map(|process| &process.files) {
        if let Some(runtime) = Runtime::of(scene, file) {
            let path = file.found.path.to_string_lossy();
            let family = families.entry(family_of(&path).unwrap_or(path.into()));
            family.or_default().insert(runtime, &file.found);
        }
    }
    let mut oldest = families
        .into_values()
        .filter_map(|mut builds| builds.pop_first());
    let (
        Runtime {
            driver: needed,
            release,
        },
        user,
    ) = oldest.find(|(runtime, _)| driver < runtime.driver)?;
    let package = scene
        .package_of(user)
        .map_or(String::new(), |name| format!(" of {name}"));
    Some(Diagnosis {
        cause: format!(
            "{}{package} uses the runtime of CUDA {release}, which needs driver {needed}, not {driver}",
            file_name(&user.path)
        ),
        symptom: OLD_DRIVER.into(),
        fix: newer_driver_or_older_build(needed, driver),
    })
}

/// For processes that are sure to start. One that links to the driver itself needs each function that it names.
pub(super) fn function_too_new<'p>(
    processes: impl Iterator<Item = &'p Process>,
    targets: &[Target],
) -> Option<Diagnosis> {
    let driver = oldest_driver(targets)?;
    let mut imports = processes.flat_map(|process| {
        let binds_at_once = process.files[process.entry].found.object.is_python_module;
        process.files.iter().flat_map(move |file| {
            let imports = file.found.object.imports.iter();
            let bound = imports.filter(move |import| binds_at_once || !import.is_lazy);
            bound.map(move |import| (file, &import.name))
        })
    });
    imports.find_map(|(file, name)| {
        let addition =
            Addition::of_symbol(name).filter(|addition| addition.library == "libcuda")?;
        let needed = Driver::with_cuda(addition.since);
        (driver < needed && driver.toolkit().version <= addition.lacking).then(|| Diagnosis {
            cause: format!(
                "{} needs the driver's {name}, which came with driver {needed}, not {driver}",
                file_name(&file.found.path)
            ),
            symptom: format!("undefined symbol: {name}"),
            fix: newer_driver_or_older_build(needed, driver),
        })
    })
}

fn newer_driver_or_older_build(needed: Driver, driver: Driver) -> String {
    format!(
        "update the driver to {needed} or newer, or use a build with CUDA {} or older",
        driver.toolkit().version
    )
}

/// PTX in a fatbin is judged by the assessment. A file that holds it as text hands it to the driver itself.
pub(super) fn ptx_too_new<'p>(
    processes: impl Iterator<Item = &'p Process>,
    targets: &[Target],
) -> Option<Diagnosis> {
    let driver = oldest_driver(targets)?;
    let (version, file) = processes
        .flat_map(|process| &process.files)
        .filter_map(|file| Some((file.found.object.ptx_as_text?, file)))
        .find(|(version, _)| driver < Driver::for_ptx(*version))?;
    let needed = Driver::for_ptx(version);
    Some(Diagnosis {
        cause: format!(
            "{} holds PTX {version} as text, which needs driver {needed}, not {driver}",
            file_name(&file.found.path)
        ),
        symptom: "Unsupported .version, or CUDA_ERROR_UNSUPPORTED_PTX_VERSION (222)".into(),
        fix: newer_driver_or_older_build(needed, driver),
    })
}

/// The release of the runtime, if just one is installed.
fn installed_release(scene: &Scene) -> Option<Version> {
    let release = |found: &Found| {
        let by_name = whole_version(file_name(&found.object.path));
        let by_owner = scene
            .owners
            .of(scene.loader.root, found)
            .first()
            .filter(|claim| claim.name.contains("runtime"));
        let mut numbers = by_owner
            .map(|claim| &*claim.version)
            .or(by_name)?
            .split('.');
        Some(Version(
            numbers.next()?.parse().ok()?,
            numbers.next()?.parse().ok()?,
        ))
    };
    let runtimes = scene
        .loader
        .installed
        .iter()
        .filter(|found| original_stem(found.object.name()) == "libcudart");
    let releases: BTreeSet<Version> = runtimes.filter_map(release).collect();
    releases.first().copied().filter(|_| releases.len() == 1)
}

/// A package with a library for each minor release, as in `libops_cuda121.so`, loads the one for the installed runtime.
pub(super) fn without_a_build(scene: &Scene) -> Option<Diagnosis> {
    /// With fewer, it is more likely one build for each major version.
    const SEVERAL: usize = 4;
    static RELEASE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"cu(?:da)?_?(1\d)(\d)\D").expect("valid"));
    let mut builds = BTreeMap::<String, BTreeSet<Version>>::new();
    for found in &scene.loader.installed {
        if let Some(parts) = RELEASE.captures(file_name(&found.path))
            && let Some(package) = scene.package_of(found)
        {
            builds
                .entry(package)
                .or_default()
                .insert(Version(parts[1].parse().ok()?, parts[2].parse().ok()?));
        }
    }
    let installed = installed_release(scene)?;
    let (package, releases) = builds
        .iter()
        .find(|(_, releases)| releases.len() >= SEVERAL && !releases.contains(&installed))?;
    let listed: Vec<String> = releases.iter().map(Version::to_string).collect();
    Some(Diagnosis {
        cause: format!(
            "{package} has no library for CUDA {installed}, which is installed; it has one each for {}",
            listed.join(", ")
        ),
        symptom: "it does not find its binary for CUDA, and fails or runs on the CPU".into(),
        fix: format!(
            "install a release of {package} that has one, or a build of the other packages for one of those"
        ),
    })
}
