//! What a file needs that makes PTX itself, as XLA does. Whether a program ever has it do so cannot be told, so these are no sure problems.

use std::path::Path;

use super::compilers::release_in;
use super::python::top_in_site;
use super::scene::{Scene, path_of};
use crate::Diagnosis;
use crate::loader::mention::LIBDEVICE;
use crate::loader::object::file_name;
use crate::loader::search::Found;

pub(super) fn examine(scene: &Scene) -> Option<Diagnosis> {
    let mut installed = scene.loader.installed.iter();
    let user = installed.find(|found| found.object.reads_libdevice && scene.uses_cuda(found))?;
    without_libdevice(scene, user).or_else(|| older_assembler_first(scene, user))
}

fn without_libdevice(scene: &Scene, user: &Found) -> Option<Diagnosis> {
    let (root, in_toolkit) = (
        scene.loader.root,
        Path::new("nvvm/libdevice").join(LIBDEVICE),
    );
    let is_installed = scene.inputs.iter().any(|input| {
        let copies = input
            .files
            .iter()
            .filter(|file| file.name.ends_with(LIBDEVICE));
        copies.map(|file| path_of(root, input, file)).any(|path| {
            path.ends_with(&in_toolkit) || top_in_site(&path) == top_in_site(&user.path)
        })
    });
    // A variable may name a toolkit, by itself or in a flag.
    let variables = scene.machine.variables.values();
    let mut toolkits = variables
        .flat_map(|value| value.split([' ', '=']))
        .chain(["/usr/local/cuda"]);
    let is_in_toolkit = toolkits.any(|toolkit| {
        root.resolve(&Path::new(toolkit).join(&in_toolkit))
            .is_some()
    });
    (!is_installed && !is_in_toolkit).then(|| Diagnosis {
        cause: format!(
            "{} needs {} to compile kernels at run time, and no package or toolkit here has that",
            file_name(&user.path),
            in_toolkit.display()
        ),
        symptom: "libdevice not found, as soon as a kernel is compiled".into(),
        fix: "install the package of nvcc, or name a toolkit; XLA takes XLA_FLAGS=--xla_gpu_cuda_data_dir=DIR".into(),
    })
}

/// XLA writes PTX for the ptxas that was installed with it, and may run the one on `PATH` instead.
fn older_assembler_first(scene: &Scene, user: &Found) -> Option<Diagnosis> {
    let directories = std::env::split_paths(scene.machine.variables.get("PATH")?);
    let mut paths = directories.map(|directory| directory.join("ptxas"));
    let (first, path) = paths.find_map(|path| Some((release_in(scene, &path)?.version, path)))?;
    let installed = scene.loader.installed.iter().filter(|found| {
        file_name(&found.path) == "ptxas"
            && top_in_site(&found.path).is_some_and(|top| top.ends_with("nvidia"))
    });
    let own = installed
        .filter_map(|found| Some(release_in(scene, &found.path)?.version))
        .min()?;
    (first < own).then(|| Diagnosis {
        cause: format!(
            "{} of CUDA {first} is on PATH, and {} may run it instead of the ptxas of CUDA {own} that is installed here",
            path.display(),
            file_name(&user.path)
        ),
        symptom: "ptxas fails with `Unsupported .version`, as soon as a kernel is compiled".into(),
        fix: "take its directory off PATH".into(),
    })
}
