//! Faults in what was installed, which no loader would complain of.

use std::collections::{BTreeMap, BTreeSet};

use cuship_inventory::libraries::is_nvidias;

use super::Report;
use super::cpu_only::{self, NO_GPU};
use super::metadata::{Metadata, Requirement, normalized};
use super::scene::Scene;
use crate::Diagnosis;
use crate::loader::object::file_name;
use crate::loader::search::Found;

/// Returns the problems that show once everything has loaded.
pub(crate) fn examine(scene: &Scene, report: &mut Report) -> Vec<Diagnosis> {
    let owners = |found| scene.owners.of(scene.loader.root, found).iter();
    let users = scene
        .loader
        .installed
        .iter()
        .filter(|found| scene.uses_cuda(found) || is_nvidias(file_name(&found.path)));
    let cuda_packages: BTreeMap<String, String> = users
        .flat_map(owners)
        .map(|claim| (normalized(&claim.name), claim.version.clone()))
        .collect();
    let mut problems = overwritten_builds(scene, &cuda_packages);
    if problems.is_empty() && !scene.machine.gpus.is_empty() && scene.named.is_empty() {
        problems.extend(cpu_only::examine(scene, &cuda_packages, report));
    }
    // Whoever names only some packages of an environment does not ask about the others.
    let mut files = scene.inputs.iter().flat_map(|input| &input.files);
    let has_all = files.any(|file| file.name.contains(".dist-info/"));
    let distributions = scene.owners.distributions.iter();
    for distribution in distributions.filter(|one| has_all || cuda_packages.contains_key(&one.name))
    {
        problems.extend(unmet_requirements(
            scene,
            distribution,
            &cuda_packages,
            report,
        ));
    }
    report.packages.extend(cuda_packages);
    problems
}

/// Two distributions that share a package, as `onnxruntime` and `onnxruntime-gpu` do.
fn overwritten_builds(scene: &Scene, cuda_packages: &BTreeMap<String, String>) -> Vec<Diagnosis> {
    let is_for_cuda = |name: &str| cuda_packages.contains_key(&normalized(name));
    let problem = |found: &Found| {
        let conflict = scene.owners.conflict(scene.loader.root, found)?;
        let cpu = conflict
            .on_disk
            .first()
            .filter(|claim| !is_for_cuda(&claim.name))?;
        let gpu = conflict
            .overwritten
            .iter()
            .find(|claim| is_for_cuda(&claim.name))?;
        let remove = if cpu.is_conda {
            "conda remove"
        } else {
            "pip uninstall"
        };
        Some(Diagnosis {
            cause: format!(
                "{}, a build for the CPU, overwrote {} of {}, so the GPU is never used",
                cpu.describe(),
                file_name(&found.path),
                gpu.describe()
            ),
            symptom: NO_GPU.into(),
            fix: format!(
                "run `{remove} {}`, and then `{}`",
                cpu.name,
                gpu.reinstall_command()
            ),
        })
    };
    let mut seen = BTreeSet::new();
    scene
        .loader
        .installed
        .iter()
        .filter_map(problem)
        .filter(|problem| seen.insert(problem.fix.clone()))
        .collect()
}

fn unmet_requirements(
    scene: &Scene,
    user: &Metadata,
    cuda_packages: &BTreeMap<String, String>,
    report: &mut Report,
) -> Vec<Diagnosis> {
    let mut problems = Vec::new();
    for Metadata { name, version, .. } in scene
        .owners
        .distributions
        .iter()
        .filter(|other| cuda_packages.contains_key(&other.name))
    {
        // Nothing says which extras were asked for. One that is named after CUDA is taken to be.
        let applies = |requirement: &&Requirement| {
            let extra = requirement
                .marker
                .split_once("extra")
                .map(|(_, extra)| extra);
            requirement.name == *name
                && extra.is_none_or(|extra| extra.contains("cu") || extra.contains("gpu"))
        };
        let requirements: Vec<&Requirement> = user.requirements.iter().filter(applies).collect();
        let Some(Requirement { versions, .. }) = requirements.first().filter(|_| {
            !requirements
                .iter()
                .any(|one| one.versions.contains(version))
        }) else {
            continue;
        };
        let cause = format!(
            "{} {} asks for {name}{versions}, and {version} is installed",
            user.name, user.version
        );
        // NVIDIA's libraries stay compatible within a major version, and people upgrade them on purpose.
        let is_upgrade = versions.iter().all(|bound| {
            bound.contains(version)
                || (bound.version() < version
                    && bound.version().release()[0] == version.release()[0])
        });
        if name.starts_with("nvidia-") && is_upgrade {
            report.notes.push(cause);
        } else {
            // To meet this requirement must not break another.
            let holds_it_back = |other: &&Metadata| {
                let mut own = other
                    .requirements
                    .iter()
                    .filter(|one| one.name == *name && !one.marker.contains("extra"));
                own.any(|one| {
                    one.versions.contains(version)
                        && one
                            .versions
                            .iter()
                            .any(|bound| bound.operator().to_string() == "==")
                })
            };
            let fix = match scene.owners.distributions.iter().find(holds_it_back) {
                Some(other) => format!(
                    "install releases of {} and {} that agree on {name}, or give each an environment of its own",
                    user.name, other.name
                ),
                None => format!(
                    "run `pip install '{name}{versions}'`, or install the release of {} that goes with {name} {version}",
                    user.name
                ),
            };
            problems.push(Diagnosis {
                cause,
                symptom: "a complaint about a version, an undefined symbol or a missing operator, at import or at first use".into(),
                fix,
            });
        }
    }
    problems
}
