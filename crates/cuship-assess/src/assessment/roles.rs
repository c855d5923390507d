//! Telling the files that a program depends on from those that it picks or skips by GPU.

use std::collections::{HashMap, HashSet};

use cuship_arch::{Code, Kind, Sm, Variant};
use cuship_binary::Format;
use cuship_inventory::FileId;
use cuship_inventory::libraries::is_nvidias;
use cuship_package::Container;

use super::device_file::DeviceFile;
use crate::coverage::{Answer, Support};
use crate::optional::{Role, is_module};

pub(super) fn assign<'a>(files: &[DeviceFile<'a>], supports: &[Support]) -> Vec<Role> {
    let running: Vec<&DeviceFile> = files
        .iter()
        .zip(supports)
        .filter(|(_, support)| support.answer != Answer::Fails)
        .map(|(file, _)| file)
        .collect();
    let running_packages: HashSet<&str> =
        running.iter().map(|file| file.package.as_str()).collect();
    let has_linked = files.iter().any(|file| file.file.format.is_linked());

    // Of twins, the program picks the best.
    let family = |file: &DeviceFile<'a>| Some((file.package.clone(), file.family.clone()?));
    let mut best_twin: HashMap<_, Answer> = HashMap::new();
    for (file, support) in files.iter().zip(supports) {
        if let Some(family) = family(file) {
            let best = best_twin.entry(family).or_insert(support.answer);
            *best = support.answer.min(*best);
        }
    }

    // The running files that need each file. They were built for this GPU, and so know to do without it.
    let mut users: HashMap<FileId, Vec<&DeviceFile>> = HashMap::new();
    for &user in &running {
        for &needed in &user.loads {
            users.entry(needed).or_default().push(user);
        }
    }

    let role = |(device, support): (&DeviceFile<'a>, &Support)| {
        let DeviceFile {
            input,
            file,
            package,
            ..
        } = device;
        let was_pruned = || {
            input
                .pruned
                .iter()
                .any(|note| note.explains_lack_of(support.gpu, file))
        };
        if support.answer == Answer::Runs || input.container == Container::File {
            return Role::Main;
        }
        if device.is_unreached {
            return Role::Unreached;
        }
        if has_linked && matches!(file.format, Format::Object | Format::Archive) {
            return Role::LinkInput;
        }
        if family(device).is_some_and(|family| best_twin[&family] < support.answer) {
            return Role::Alternative;
        }
        if support.answer == Answer::Fails && device.noted_optional.contains(&support.gpu) {
            return Role::Optional;
        }
        if !file.format.is_linked()
            && !matches!(
                file.format,
                Format::Object | Format::Archive | Format::Pack | Format::Windows
            )
        {
            // A loose cubin, fatbin or PTX file is one of a set, from which the program takes what fits.
            let is_one_of_many = running_packages.contains(package.as_str())
                || (!device.coverage.is_meant_for_all()
                    && running.iter().any(|other| other.file.format.is_linked()));
            return if is_one_of_many && support.answer == Answer::Fails {
                Role::Optional
            } else {
                Role::Main
            };
        }
        let weights = &support.weights;
        if support.answer != Answer::Fails || weights.blocked_cubins > 0 || was_pruned() {
            return Role::Main;
        }
        let is_most = |kernels: u64| kernels * 2 > weights.missing + weights.blocked_jit;
        // Whoever built a package for this GPU also chose the copy of NVIDIA's library that it bundles.
        let is_bundled_by = |user: &DeviceFile| {
            is_nvidias(cuship_base::file_name(&file.name))
                && !is_nvidias(cuship_base::file_name(&user.file.name))
                && user.package == *package
                && user.file.size > file.size
                && user
                    .coverage
                    .codes()
                    .iter()
                    .any(|code| code.kind == Kind::Cubin && code.target.sm == support.gpu)
        };
        let is_skipped_by = |user: &&DeviceFile| {
            (is_most(weights.left_out) && user.file.size > file.size)
                || (is_most(weights.needs_features) && user.package != *package)
                || is_bundled_by(user)
        };
        let is_optional = match users.get(&device.id) {
            Some(users) => users.iter().any(is_skipped_by),
            None => {
                is_most(weights.needs_features)
                    && is_loaded_by_choice(device, support)
                    && running_packages.contains(package.as_str())
            }
        };
        if is_optional {
            Role::Optional
        } else {
            Role::Main
        }
    };
    files.iter().zip(supports).map(role).collect()
}

/// A module, or else a library that no module needs. That must serve only particular GPUs or the latest
/// few generations, or have some cubins for this one, which shows that its authors had it in mind.
fn is_loaded_by_choice(device: &DeviceFile, support: &Support) -> bool {
    const HOPPER: Sm = Sm(90);
    let is_tied = |code: &Code| code.target.variant != Variant::Plain || code.target.sm >= HOPPER;
    let is_deliberate = support.native > 0 || device.coverage.codes().iter().all(is_tied);
    is_module(device.file) || (!device.is_imported && is_deliberate)
}
