//! Environments in which a build for the CPU stands where one for CUDA should.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use cuship_binary::Format;
use cuship_inventory::libraries::is_nvidias;
use cuship_inventory::{File, Input};
use cuship_package::Container;
use regex::bytes::Regex;

use super::metadata::Metadata;
use super::python::top_in_site;
use super::scene::{Scene, path_of};
use super::{Report, windows};
use crate::Diagnosis;
use crate::loader::object::file_name;
use crate::loader::search::Found;

pub(super) const NO_GPU: &str =
    "the program finds no GPU, and runs on the CPU or says that it was built without CUDA";

const INSTALL_FOR_CUDA: &str = "install the build for CUDA, which often has another package name, an extra or an index of its own";

pub(super) fn examine(
    scene: &Scene,
    cuda_packages: &BTreeMap<String, String>,
    report: &mut Report,
) -> Option<Diagnosis> {
    let distributions = &scene.owners.distributions;
    let marked = distributions
        .iter()
        .find(|distribution| distribution.version.to_string().contains("+cpu"));
    let alone = |name| {
        format!(
            "nothing here can use a GPU: {name} is a CPU-only build, and no other package uses CUDA"
        )
    };
    let cause = match marked {
        Some(cpu @ Metadata { name, version, .. })
            if own_files(scene).any(|(_, file)| has_device_code(file)) =>
        {
            let requires = |user: &Metadata, other: &Metadata| {
                user.requirements
                    .iter()
                    .any(|one| one.name == other.name && one.marker.is_empty())
            };
            let Some(partner) = distributions.iter().find(|other| {
                cuda_packages.contains_key(&other.name)
                    && (requires(cpu, other) || requires(other, cpu))
            }) else {
                report
                    .notes
                    .push(format!("{name} {version} is a build for the CPU alone"));
                return None;
            };
            format!(
                "{name} {version} is a CPU-only build, though {} {}, which goes with it, is for CUDA",
                partner.name, partner.version
            )
        }
        Some(Metadata { name, version, .. }) => alone(format!("{name} {version}")),
        None => alone(unmarked(scene)?),
    };
    Some(Diagnosis {
        cause,
        symptom: NO_GPU.into(),
        fix: INSTALL_FOR_CUDA.into(),
    })
}

/// An index may take no `+cpu` in a version, but the package's own code still has it. Beside others for CUDA, that may be on purpose.
pub(super) fn marked_in_code<'s>(scene: &'s Scene) -> impl Iterator<Item = Diagnosis> + 's {
    let has_cuda = own_files(scene).any(|(_, file)| has_device_code(file));
    let versions = scene.python.own_versions();
    let marked = versions.filter(move |(_, version)| has_cuda && version.contains("+cpu"));
    marked.map(|(name, version)| Diagnosis {
        cause: format!(
            "{name} {version} is a CPU-only build, though other packages here are for CUDA"
        ),
        symptom: "it refuses data that is on a GPU, or runs on the CPU".into(),
        fix: format!("if it is to use the GPU, {INSTALL_FOR_CUDA}"),
    })
}

fn is_nvidias_file(file: &File) -> bool {
    let name = cuship_base::file_name(&file.name);
    is_nvidias(name) || (file.format == Format::Windows && windows::is_nvidias_dll(name))
}

/// The binaries that are not NVIDIA's libraries, which do nothing by themselves.
fn own_files<'s>(scene: &Scene<'s>) -> impl Iterator<Item = (&'s Input, &'s File)> {
    let files = scene
        .inputs
        .iter()
        .flat_map(|input| input.files.iter().map(move |file| (input, file)));
    files.filter(|(_, file)| (file.is_stub || !file.objects.is_empty()) && !is_nvidias_file(file))
}

fn has_device_code(file: &File) -> bool {
    file.is_stub || file.amd_bytes > 0 || file.fatbins().next().is_some()
}

/// Whether a file that shows no other sign of CUDA looks for the driver when it runs, as compilers of kernels do.
fn opens_the_driver(scene: &Scene, found: &Found) -> bool {
    let mentions = |data: &[u8]| memchr::memmem::find(data, b"libcuda.so").is_some();
    found.object.imports("dlopen")
        && scene
            .loader
            .root
            .read(&found.object.path)
            .is_some_and(|data| mentions(&data))
}

/// The package to blame, if nothing uses CUDA.
fn unmarked(scene: &Scene) -> Option<String> {
    /// A build that was made without CUDA still has this many messages and names about it.
    const MANY: usize = 20;
    static GPU: LazyLock<Regex> = LazyLock::new(|| Regex::new("CUDA|GPU").expect("valid"));

    // A few files of no package say nothing of an environment.
    let is_scattered = scene.owners.distributions.is_empty()
        && scene
            .inputs
            .iter()
            .all(|input| input.container == Container::File);
    let links_to_cuda = |file: &File| {
        file.format == Format::Windows && file.needed.iter().any(|name| windows::is_for_cuda(name))
    };
    let opens_the_dll = |input, file: &File| {
        let read = || {
            scene
                .loader
                .root
                .read(&path_of(scene.loader.root, input, file))
        };
        file.format == Format::Windows
            && read().is_some_and(|data| memchr::memmem::find(&data, b"nvcuda.dll").is_some())
    };
    let mut installed = scene
        .loader
        .installed
        .iter()
        .filter(|found| !is_nvidias(file_name(&found.path)));
    if is_scattered
        || own_files(scene).any(|(_, file)| has_device_code(file) || links_to_cuda(file))
        || own_files(scene).any(|(input, file)| opens_the_dll(input, file))
        || installed.any(|found| scene.uses_cuda(found) || opens_the_driver(scene, found))
    {
        return None;
    }

    let weigh = |(input, file)| {
        let path = path_of(scene.loader.root, input, file);
        let words = scene
            .loader
            .root
            .read(&path)
            .map_or(0, |data| GPU.find_iter(&data).count());
        (words, file, path)
    };
    let (words, file, path) = own_files(scene)
        .map(weigh)
        .max_by_key(|(words, file, _)| (*words, file.size))?;
    let mut files = scene.inputs.iter().flat_map(|input| &input.files);
    let is_toolkit = words < MANY && files.any(is_nvidias_file);
    let is_elsewhere = |source: &Path| top_in_site(source) != top_in_site(&path);
    let brings_a_compiler = scene
        .loader
        .installed
        .iter()
        .any(|found| file_name(&found.path).starts_with("ptxas") && !is_elsewhere(&found.path));
    if is_toolkit
        || brings_a_compiler
        || scene
            .python
            .loaders_of("libcuda.so", is_elsewhere)
            .next()
            .is_some()
    {
        return None;
    }
    Some(
        file.package
            .clone()
            .unwrap_or_else(|| crate::optional::short_name(&file.name).to_owned()),
    )
}
