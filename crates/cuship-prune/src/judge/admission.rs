//! Whether the plan for one path makes sense on its own.

use cuship_base::ErrorKind;
use cuship_package::Container;
use std::collections::BTreeSet;

use cuship_arch::Sm;
use cuship_base::{At, Result, invalid};
use cuship_inventory::Note;

use crate::draft::Survey;
use crate::plan::{Fate, Plan, Why};
use crate::policy::{Caution, Policy};

/// For the plans of one path: the requested GPUs that are left with nothing that runs, or else why it is refused.
pub(crate) fn admit(plans: &[Plan], policy: &Policy) -> Result<Vec<Sm>> {
    let (mut survey, mut libraries) = (Survey::default(), BTreeSet::new());
    for plan in plans {
        for planned in plan.notes.values() {
            let place = format!(
                "refused, since {} would be overwritten",
                planned.path.display()
            );
            planned
                .note
                .added_to(planned.old.as_deref())
                .within(place)?;
        }
        let mut helpers = plan
            .helpers
            .values()
            .filter(|_| plan.input.container == Container::Image);
        if let Some(version) = helpers.find_map(|helper| helper.unmet_need(plan.input)) {
            return Err(ErrorKind::WouldBreak.because(format!("refused, since the stubs' helper needs {version}, which this image lacks; name one that is built for an older glibc with --spare-helper, as the one in cuship's wheel is")));
        }
        for (_, file, draft) in plan.drafted() {
            if plan.step(file.location) != Fate::Remove.since(Why::Matches) {
                libraries.extend(
                    draft
                        .library
                        .iter()
                        .filter(|library| library.is_cudas)
                        .map(|library| (library.name.clone(), library.id.clone())),
                );
                draft
                    .device
                    .iter()
                    .filter(|_| policy.spares.is_some() || plan.stub(file.location).is_none())
                    .for_each(|device| survey.merge(&device.survey));
            }
        }
    }
    let usage = policy
        .usage
        .as_ref()
        .filter(|_| policy.caution != Caution::Force);
    if let Some(why) = usage.and_then(|usage| usage.mismatch(&libraries)) {
        return Err(invalid(format!(
            "refused, since the recording is of other files: {why} (--force uses it all the same)"
        )));
    }
    let notes = plans
        .iter()
        .flat_map(|plan| plan.input.pruned.iter().chain(&plan.input.notes_above));
    survey.judge(policy, &notes.cloned().collect::<Vec<Note>>())
}
