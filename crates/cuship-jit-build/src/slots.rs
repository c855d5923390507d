//! Proving at build time that no slot is left unfilled.

use std::path::Path;
use std::time::Instant;

use cuship_jit::Parameters;
use rayon::prelude::*;

use crate::comparison::Trial;
use crate::manifest::{Kernel, Manifest, is_within};
use crate::nvcc::Object;
use crate::{Error, ErrorKind, Nvcc};

/// Variants that fill `slots` and agree with `chosen`, the least used first. `None` if all are left out.
fn fill(
    manifest: &Manifest,
    kernel: &Kernel,
    slots: &[String],
    chosen: &Parameters,
    uses: &[usize],
) -> Option<Vec<usize>> {
    if kernel.excluded.iter().any(|rule| is_within(rule, chosen)) {
        return None;
    }
    let [slot, rest @ ..] = slots else {
        return Some(Vec::new());
    };
    let fits = |&index: &usize| {
        let variant = &manifest.variants[index];
        variant.slot == *slot
            && variant
                .parameters
                .iter()
                .all(|(name, value)| chosen.get(name).is_none_or(|other| other == value))
    };
    let mut fitting: Vec<usize> = (0..uses.len()).filter(fits).collect();
    fitting.sort_by_key(|&index| uses[index]);
    fitting.into_iter().find_map(|index| {
        let chosen = chosen
            .clone()
            .into_iter()
            .chain(manifest.variants[index].parameters.clone())
            .collect();
        Some([vec![index], fill(manifest, kernel, rest, &chosen, uses)?].concat())
    })
}

/// Combinations, as indices of variants, that together use every fragment that a kernel can use.
fn covering(manifest: &Manifest, kernel: &Kernel) -> Vec<Vec<usize>> {
    let mut uses = vec![0; manifest.variants.len()];
    let mut combinations = Vec::new();
    for (index, variant) in manifest.variants.iter().enumerate() {
        if uses[index] == 0
            && kernel.slots.contains(&variant.slot)
            && let Some(combination) =
                fill(manifest, kernel, &kernel.slots, &variant.parameters, &uses)
        {
            combination.iter().for_each(|&used| uses[used] += 1);
            combinations.push(combination);
        }
    }
    combinations
}

fn listed_kernels(cubin: &[u8]) -> String {
    let symbols = cuship_fatbin::cubin::function_symbols(cubin);
    if symbols.is_empty() {
        "none".into()
    } else {
        symbols.join(", ")
    }
}

/// Only a link shows whether the fragments define what the kernel calls.
pub(crate) fn check_by_linking(
    manifest: &Manifest,
    objects: &[Object],
    nvcc: &Nvcc,
    work: &Path,
) -> Result<Vec<Trial>, Error> {
    let mut trials = Vec::new();
    for kernel in &manifest.kernels {
        let combinations = covering(manifest, kernel);
        if combinations.is_empty() {
            let problem = format!("every combination of `{}` is excluded", kernel.slots[0]);
            return Err(Error::new(
                ErrorKind::Manifest,
                manifest.path.display(),
                problem,
            ));
        }
        trials.extend(
            combinations
                .into_iter()
                .map(|combination| (kernel, combination)),
        );
    }
    let check = |(kernel, combination): &(&Kernel, Vec<usize>)| {
        let mut inputs = Vec::new();
        let mut labels = Vec::new();
        for &index in combination {
            inputs.push(&objects[index]);
            labels.push(manifest.variants[index].label());
        }
        let (fragments, entry) = (labels.join(", "), &kernel.entry);
        let started = Instant::now();
        let problem = match nvcc.link(manifest, &inputs, work) {
            Ok(cubin) if cuship_fatbin::cubin::kernel_symbol(&cubin, entry).is_some() => {
                return Ok(Trial {
                    kernel: kernel.slots[0].clone(),
                    cubin,
                    seconds: started.elapsed().as_secs_f64(),
                });
            }
            Ok(cubin) => format!(
                "the link of {fragments} must hold exactly one kernel `{entry}`, and holds {}. \
                 An entry is a name without template arguments; its kernel must not be `static`, and a template needs one explicit instantiation",
                listed_kernels(&cubin)
            ),
            Err(log) => format!(
                "{fragments} do not link; if a function is unresolved, its slot is left unfilled:\n{log}"
            ),
        };
        Err(Error::new(
            ErrorKind::Link,
            manifest.path.display(),
            problem,
        ))
    };
    // Collected in order, so that the error reported does not depend on the threads.
    let results: Vec<_> = trials.par_iter().with_max_len(1).map(check).collect();
    results.into_iter().collect()
}
