//! The kernels that ask more of the GPU than they did.

use std::borrow::Cow;
use std::collections::BTreeMap;

use cuship_arch::{Code, select};
use cuship_fatbin::Resources;
use cuship_inventory::gpus::known_gpus;
use cuship_inventory::{Inventory, symbol};

use super::gates::{Gate, Promises, Regression};
use super::names::Matcher;

type Amounts = [u32; 3];

const GATES: [(Gate, &str); 3] = [
    (Gate::Registers, "registers"),
    (Gate::Stack, "bytes of stack"),
    (Gate::SharedMemory, "bytes of shared memory"),
];

/// The most that any copy asks for, by file, kernel and target.
fn amounts<'i>(
    inventory: &'i Inventory,
    names: &Matcher,
) -> BTreeMap<String, BTreeMap<(Cow<'i, str>, Code), Amounts>> {
    let mut files: BTreeMap<_, BTreeMap<_, Amounts>> = BTreeMap::new();
    for (input, file) in inventory.device_files() {
        let kernels = files.entry(names.key(input, file)).or_default();
        for image in file.images() {
            for kernel in image.kernels() {
                let Some(Resources {
                    registers,
                    stack,
                    shared,
                    ..
                }) = kernel.resources
                else {
                    continue;
                };
                let most = kernels
                    .entry((symbol::across_builds(file.name_of(kernel)), image.code))
                    .or_default();
                *most = [
                    most[0].max(registers),
                    most[1].max(stack),
                    most[2].max(shared),
                ];
            }
        }
    }
    files
}

/// One for each kernel and gate, with the target where it grew most.
pub(super) fn regressions(
    old: &Inventory,
    new: &Inventory,
    names: &Matcher,
    promises: &Promises,
) -> Vec<Regression> {
    let (before, mut found) = (amounts(old, names), Vec::new());
    let is_promised = |code| {
        known_gpus(cuship_binary::Cpu::Other)
            .any(|gpu| promises.covers(gpu) && select::usable(code, gpu))
    };
    for (file, kernels) in amounts(new, names) {
        let mut worst = BTreeMap::new();
        for (key, after) in &kernels {
            let Some(before) = before.get(&file).and_then(|kernels| kernels.get(key)) else {
                continue;
            };
            for gate in
                (0..GATES.len()).filter(|&gate| after[gate] > before[gate] && is_promised(key.1))
            {
                let rise = (after[gate] - before[gate], before[gate], key.1);
                worst
                    .entry((gate, &key.0))
                    .and_modify(|most| *most = rise.max(*most))
                    .or_insert(rise);
            }
        }
        let mut worst: Vec<_> = worst.into_iter().collect();
        worst.sort_by_key(|&(_, rise)| std::cmp::Reverse(rise));
        found.extend(
            worst
                .into_iter()
                .map(|((gate, kernel), (rise, before, code))| Regression {
                    gate: GATES[gate].0,
                    file: file.clone(),
                    gpus: vec![code.target.sm],
                    detail: format!(
                        "{before} to {} {} in {}",
                        before + rise,
                        GATES[gate].1,
                        symbol::demangle(kernel)
                    ),
                    is_accepted: false,
                }),
        );
    }
    found
}
