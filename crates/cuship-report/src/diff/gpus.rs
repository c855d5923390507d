//! The GPUs that a new build serves worse.

use std::collections::{BTreeMap, BTreeSet};

use cuship_arch::{Sm, Target, Variant};
use cuship_assess::coverage::{Answer, Coverage, Support};
use cuship_assess::optional::family_of;
use cuship_binary::Cpu;
use cuship_inventory::Inventory;

use super::gates::{Gate, Promises, Regression};
use super::names::Matcher;

/// Files of which a program loads one.
type Alternatives = Vec<Coverage>;

#[derive(Default)]
struct Build {
    /// What can be paired with the other build, by name.
    files: BTreeMap<String, Alternatives>,
    /// Each file once, beside its alternatives.
    families: BTreeMap<String, Alternatives>,
}

impl Build {
    fn of(inventory: &Inventory, names: &Matcher) -> Self {
        let mut build = Self::default();
        let mut sizes: BTreeMap<Option<String>, usize> = BTreeMap::new();
        for (_, file) in inventory.device_files() {
            *sizes.entry(family_of(&file.name)).or_default() += 1;
        }
        for (input, file) in inventory.device_files() {
            let (key, coverage) = (names.key(input, file), Coverage::of(file));
            let family = family_of(&file.name).filter(|_| names.single.is_none());
            // An alternative that comes or goes has no counterpart, and only the whole shows its effect.
            if family.is_none() || sizes[&family] == 1 || key == file.name {
                add_part(build.files.entry(key.clone()).or_default(), &coverage);
            }
            match family {
                Some(family) => build.families.entry(family).or_default().push(coverage),
                None => add_part(build.families.entry(key).or_default(), &coverage),
            }
        }
        build
    }
}

fn add_part(whole: &mut Alternatives, part: &Coverage) {
    match whole.first_mut() {
        Some(whole) => whole.merge(part),
        None => whole.push(part.clone()),
    }
}

/// What a GPU gets from these sets of alternatives, taking the best of each.
fn best_for<'c>(gpu: Sm, sets: impl IntoIterator<Item = &'c Alternatives>) -> Coverage {
    let mut whole = Coverage::new(Cpu::Other, None);
    let rank = |coverage: &&Coverage| {
        let support = coverage.on(gpu, None);
        (
            support.answer,
            support.oldest_driver().map(|need| need.driver),
        )
    };
    sets.into_iter()
        .filter_map(|set| set.iter().min_by_key(rank))
        .for_each(|best| whole.merge(best));
    whole
}

pub(super) fn regressions(
    old: &Inventory,
    new: &Inventory,
    names: &Matcher,
    promises: &Promises,
) -> Vec<Regression> {
    let (before, after) = (Build::of(old, names), Build::of(new, names));
    let mut found = Vec::new();
    let files = new
        .inputs
        .iter()
        .flat_map(|input| input.files.iter().map(move |file| (input, file)));
    let still_there: BTreeSet<String> = files
        .filter(|(_, file)| file.hidden_by.is_none())
        .map(|(input, file)| names.key(input, file))
        .collect();
    let no_code = vec![Coverage::new(Cpu::Other, None)];
    // One of several alternatives is judged with the others, below.
    let with_code: BTreeSet<String> = new
        .device_files()
        .map(|(input, file)| names.key(input, file))
        .collect();
    let is_paired = |name: &String| {
        after.files.contains_key(name) || (still_there.contains(name) && !with_code.contains(name))
    };
    for (name, old) in before.files.iter().filter(|(name, _)| is_paired(name)) {
        found.extend(compare(
            name,
            &[old],
            &[after.files.get(name).unwrap_or(&no_code)],
            promises,
        ));
    }

    // Files that come and go can change what the whole serves.
    let [old, new] = [&before, &after].map(|build| build.families.values().collect::<Vec<_>>());
    for mut regression in compare("[all files]", &old, &new, promises) {
        for known in &found {
            if known.gate == regression.gate {
                regression.gpus.retain(|gpu| !known.gpus.contains(gpu));
            }
        }
        if !regression.gpus.is_empty() {
            found.push(regression);
        }
    }
    found
}

fn compare(
    file: &str,
    old: &[&Alternatives],
    new: &[&Alternatives],
    promises: &Promises,
) -> Vec<Regression> {
    let mut found: BTreeMap<(Gate, String, bool), Vec<Sm>> = BTreeMap::new();
    let gpus: BTreeSet<Sm> = old
        .iter()
        .copied()
        .flatten()
        .flat_map(Coverage::on_known_gpus)
        .filter(|support| support.served() > 0)
        .map(|support| support.gpu)
        .collect();
    for gpu in gpus {
        let [old, new] = [old, new].map(|sets| best_for(gpu, sets.iter().copied()));
        let (before, after) = (old.on(gpu, None), new.on(gpu, None));
        let keeps_driver = after
            .oldest_driver()
            .is_some_and(|need| Some(need.driver) <= promises.min_driver);
        let lost_suffix = lost_suffix(&old, &new, gpu).filter(|_| after.native > 0);
        for (gate, detail) in worsenings(&before, &after).into_iter().chain(lost_suffix) {
            let is_accepted = !promises.covers(gpu) || (gate == Gate::RaisedDriver && keeps_driver);
            found
                .entry((gate, detail, is_accepted))
                .or_default()
                .push(gpu);
        }
    }
    let regression = |((gate, detail, is_accepted), gpus)| Regression {
        gate,
        file: file.to_owned(),
        gpus,
        detail,
        is_accepted,
    };
    found.into_iter().map(regression).collect()
}

/// Kernels that need a GPU's own features are compiled out without an `a` or an `f`.
fn lost_suffix(old: &Coverage, new: &Coverage, sm: Sm) -> Option<(Gate, String)> {
    let has_any = |coverage: &Coverage| {
        coverage.has_features_of(Target {
            sm,
            variant: Variant::Family,
        })
    };
    (has_any(old) && !has_any(new)).then(|| {
        (
            Gate::LostGpu,
            "code with an `a` or `f` suffix became plain".into(),
        )
    })
}

fn worsenings(old: &Support, new: &Support) -> Vec<(Gate, String)> {
    if new.served() == 0 {
        return vec![(Gate::LostGpu, "no code is left".into())];
    }
    if new.answer == Answer::Fails && old.answer != Answer::Fails {
        return vec![(
            Gate::LostGpu,
            format!(
                "code is left in only {} of {} fatbins",
                new.served(),
                new.fatbins()
            ),
        )];
    }
    let mut found = Vec::new();
    // Both counts must move, since a new fatbin for other GPUs takes nothing away.
    if new.missing > old.missing && new.served() < old.served() {
        found.push((
            Gate::LostGpu,
            format!(
                "fatbins without code went from {} to {}",
                old.missing, new.missing
            ),
        ));
    }
    let jit = |support: &Support| support.ptx + support.lto_ir;
    if jit(new) > jit(old) && new.native < old.native {
        found.push((
            Gate::NativeToJit,
            format!(
                "native fatbins went from {} to {}, and JIT ones from {} to {}",
                old.native,
                new.native,
                jit(old),
                jit(new)
            ),
        ));
    }
    if let (Some(before), Some(after)) = (old.oldest_driver(), new.oldest_driver())
        && after.driver > before.driver
        && old.gpu != cuship_arch::select::FUTURE_GPU
        && old.answer != Answer::Fails
    {
        found.push((
            Gate::RaisedDriver,
            format!("the oldest driver went from {} to {after}", before.driver),
        ));
    }
    found
}
