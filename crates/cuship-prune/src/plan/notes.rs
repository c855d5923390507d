//! What the output is to say of the prune.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cuship_arch::Sm;
use cuship_assess::Assessment;
use cuship_assess::optional::Role;
use cuship_image::Stamp;
use cuship_inventory::{FileId, Note, Prune};
use cuship_package::record::on_disk::note_directory_for;
use cuship_package::{Container, NOTE_NAME};

use super::step::{Fate, Why};
use super::whole::{Plan, PlannedNote};
use crate::policy::Policy;

/// Gives a note to each tree, package and image that loses GPUs or gets stubs.
pub(crate) fn add_notes(plans: &mut [Plan], before: &Assessment, policy: &Policy) {
    let mut optional: BTreeMap<FileId, BTreeSet<Sm>> = BTreeMap::new();
    for gpu in policy.requested() {
        for (device, (_, role)) in before.files.iter().zip(before.on(gpu, None).files) {
            if role == Role::Optional && device.file.format.is_linked() {
                optional.entry(device.id).or_default().insert(gpu);
            }
        }
    }
    for (input, plan) in plans.iter_mut().enumerate() {
        let optional = optional.iter().filter(|(id, _)| id.input == input);
        for listing in 0..plan.input.listings.len() {
            let planned = plan.note_for(
                listing,
                policy,
                optional.clone().map(|(id, gpus)| (id.file, gpus)),
            );
            plan.notes.extend(planned.map(|planned| (listing, planned)));
        }
    }
}

impl Plan<'_> {
    fn note_for<'o>(
        &self,
        listing: usize,
        policy: &Policy,
        optional: impl Iterator<Item = (usize, &'o BTreeSet<Sm>)>,
    ) -> Option<PlannedNote> {
        let (input, listed) = (self.input, &self.input.listings[listing]);
        let stubs: Vec<_> = self
            .changes_in(listing)
            .filter(|(_, step)| step.fate == Fate::Stub)
            .collect();
        let restored: Vec<_> = self
            .changes_in(listing)
            .filter(|(_, step)| step.why == Why::Restored)
            .collect();
        // A package has its own note, so a directory of packages needs none.
        let is_directory = listing == 0 && input.container == Container::Directory;
        let mut changes = self
            .changes_in(listing)
            .filter(|(at, _)| input.entry(*at).hidden_by.is_none() && !self.is_only_linked(*at));
        if (policy.keeps_everything() && stubs.is_empty() && restored.is_empty())
            || !changes.any(|(_, step)| step.why != Why::MembersChange || !is_directory)
        {
            return None;
        }
        let (path, old) = if input.container == Container::File && self.in_place {
            let path = note_directory_for(Path::new(&input.path))?.join(NOTE_NAME);
            (path.clone(), std::fs::read(path).ok())
        } else {
            let path = listed.form.note.clone()?;
            let old = listed
                .texts
                .iter()
                .find(|(entry, _)| listed.entries[**entry].path == path);
            (path, old.map(|(_, text)| text.clone()))
        };
        let directory = Note::directory_of(&listed.prefix.join(&path));
        let inside = |name: &str| name.strip_prefix(&directory).unwrap_or(name).to_owned();
        let prune = Prune {
            gpus: policy.gpus.named.iter().copied().collect(),
            all_gpus: policy.gpus.all,
            targets: policy.targets.iter().map(ToString::to_string).collect(),
            keep_ptx: policy.keep_ptx,
        };
        let own = optional
            .map(|(file, gpus)| (&input.files[file], gpus))
            .filter(|(file, _)| file.location.listing == listing);
        let note = Note {
            prunes: Vec::from_iter((!policy.keeps_everything()).then_some(prune)),
            stubs: stubs
                .iter()
                .map(|(at, _)| inside(&input.name_of(*at)))
                .collect(),
            restored: restored
                .iter()
                .map(|(at, _)| inside(&input.name_of(*at)))
                .collect(),
            optional: own
                .map(|(file, gpus)| (inside(&file.name), gpus.clone()))
                .collect(),
            directory,
        };
        Some(PlannedNote { path, note, old })
    }
}

/// What a container image is to say of a prune.
pub(crate) fn stamp(policy: &Policy) -> Stamp {
    let mut gpus: Vec<String> = policy.gpus.named.iter().map(ToString::to_string).collect();
    gpus.extend(policy.gpus.all.then(|| "all".to_owned()));
    let targets: Vec<String> = policy.targets.iter().map(ToString::to_string).collect();
    let command = if policy.compression.every_image {
        "cuship recompress"
    } else if policy.restore.is_some() {
        "cuship restore"
    } else {
        "cuship prune"
    };
    let mut stamp = Stamp {
        command: command.into(),
        labels: Vec::new(),
    };
    if let Some(settings) = policy
        .precompile
        .as_ref()
        .filter(|_| policy.keeps_everything())
    {
        let gpus: Vec<String> = settings.gpus.iter().map(ToString::to_string).collect();
        stamp.command = format!("cuship precompile --gpu {}", gpus.join(","));
    }
    for (flag, list) in [("--gpu", gpus), ("--arch", targets)]
        .into_iter()
        .filter(|(_, list)| !list.is_empty())
    {
        stamp.command += &format!(" {flag} {}", list.join(","));
        stamp.labels = vec![("cuship.gpus".into(), list.join(","))];
    }
    let flags = [
        (policy.keep_ptx, " --keep-ptx"),
        (
            policy.precompile.is_some() && !policy.keeps_everything(),
            " --precompile",
        ),
        (policy.strip, " --strip"),
        (policy.strip_device, " --strip-device"),
        (policy.drop_files, " --drop-files"),
        (policy.link_duplicates, " --link-duplicates"),
        (policy.usage.is_some(), " --usage"),
        (policy.spares.is_some(), " --spare"),
    ];
    stamp
        .command
        .extend(flags.iter().filter(|flag| flag.0).map(|flag| flag.1));
    if let Some(codec) = policy.compression.codec {
        stamp.command += &format!(" --compress {codec}");
    }
    stamp
}
