//! What loads and runs in the inputs, and would not in the outputs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cuship_assess::coverage::Answer;
use cuship_assess::loader::Edge;
use cuship_assess::optional::Role;
use cuship_assess::{Assessment, Effects};
use cuship_base::{Error, ErrorKind, first_few, plural};
use cuship_inventory::gpus::describe_as;
use cuship_inventory::{File, FileId, Input};

use crate::plan::{Fate, Plan};
use crate::policy::{Caution, Policy};

/// `before` is of the inputs of all `plans`, in their order.
pub(crate) fn losses(plans: &[Plan], before: &Assessment, policy: &Policy) -> Vec<Error> {
    let effects = effects_of(plans);
    let after = Assessment::after(
        &effects,
        plans.iter().map(|plan| plan.input),
        &policy.gpus,
        Input::place,
    );
    let comparison = Comparison {
        plans,
        before,
        after,
        policy,
    };
    let losses = comparison
        .libraries()
        .chain(comparison.gpus())
        .chain(plans.iter().flat_map(Plan::broken_seals));
    losses
        .map(|(place, what)| ErrorKind::WouldBreak.because(what).at(place))
        .collect()
}

fn effects_of(plans: &[Plan]) -> Effects {
    let mut effects = Effects::default();
    for (input, plan) in plans.iter().enumerate() {
        let removed = plan.steps().filter(|(_, step)| step.fate == Fate::Remove);
        effects.removed.extend(removed.map(|(at, _)| (input, at)));
        effects.notes.extend(
            plan.notes
                .values()
                .map(|planned| (input, planned.note.clone())),
        );
        for (file, device) in plan.changed_device_code() {
            effects
                .coverage
                .insert(FileId { input, file }, device.coverage.clone());
        }
    }
    effects
}

struct Comparison<'c> {
    plans: &'c [Plan<'c>],
    before: &'c Assessment<'c>,
    after: Assessment<'c>,
    policy: &'c Policy,
}

/// A place, and what would be wrong there.
type Loss = (String, String);

impl Comparison<'_> {
    fn file(&self, id: FileId) -> &File {
        &self.plans[id.input].input.files[id.file]
    }

    fn place(&self, id: FileId) -> String {
        self.plans[id.input].input.place(self.file(id))
    }

    /// Each file that stays must get the same bytes for each name that it asks for, and as surely.
    fn libraries(&self) -> impl Iterator<Item = Loss> {
        let stands_in = |new: &Edge, old: &Edge| {
            let digest = &self.file(old.library).digest;
            let is_same = new.library == old.library
                || (digest.is_some() && *digest == self.file(new.library).digest);
            new.name == old.name && new.reach >= old.reach && is_same
        };
        let mut users = BTreeMap::<_, BTreeSet<&str>>::new();
        for (user, old) in self.before.graph.edges() {
            let stays = self.plans[user.input].step(self.file(user).location).fate != Fate::Remove;
            if stays
                && !self
                    .after
                    .graph
                    .edges_of(user)
                    .any(|new| stands_in(new, old))
            {
                users
                    .entry((old.library, &old.name))
                    .or_default()
                    .insert(&self.file(user).name);
            }
        }
        users.into_iter().map(|((library, name), users)| {
            (
                self.place(library),
                format!("{} would no longer find it as {name}", first_few(users, 3)),
            )
        })
    }

    fn gpus(&self) -> Vec<Loss> {
        let mut losses = BTreeMap::new();
        for gpu in self.policy.requested() {
            let name = describe_as(&self.policy.gpus, gpu);
            let judged = self
                .before
                .files
                .iter()
                .zip(self.before.on(gpu, None).files);
            let before: HashMap<FileId, _> =
                judged.map(|(device, cell)| (device.id, cell)).collect();
            for (device, (support, role)) in
                self.after.files.iter().zip(self.after.on(gpu, None).files)
            {
                let Some((old, old_role)) = before.get(&device.id) else {
                    continue;
                };
                let is_fatal = role == Role::Main && support.answer == Answer::Fails;
                let stranded = old.served().saturating_sub(support.served());
                // Targets that are named one by one give up the rest on purpose, and the report says what that strands.
                let what = if stranded > 0 && self.policy.targets.is_empty() {
                    format!(
                        "{name} would lose its code in {stranded} of {}",
                        plural(old.served(), "fatbin")
                    )
                } else if is_fatal && *old_role == Role::Alternative {
                    format!(
                        "it does not run on {name}, and its alternative that does would be gone"
                    )
                } else if is_fatal && self.policy.caution == Caution::Strict {
                    format!(
                        "it would not run on {name}, which --strict asks of every file that is not optional"
                    )
                } else {
                    continue;
                };
                losses.insert((device.id, gpu), (self.place(device.id), what));
            }
        }
        losses.into_values().collect()
    }
}
