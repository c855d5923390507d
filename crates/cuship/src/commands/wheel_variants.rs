//! `cuship prune --wheel-variants`.

use anyhow::{Context as _, Result, ensure};
use cuship_arch::GpuSet;
use cuship_inventory::Depth;
use cuship_package::{Variant, variant_index};
use cuship_prune::{Outcome, Policy, fit};

use super::rewrite::Destination;
use crate::context::{Context, Inputs};

/// Writes a fallback that keeps every GPU, then a variant for each major version among the policy's GPUs, and then their index.
pub(super) fn write(
    mut policy: Policy,
    destination: &Destination,
    inputs: &Inputs,
    context: &Context,
) -> Result<Outcome> {
    for path in &inputs.paths {
        ensure!(
            path.extension().is_some_and(|end| end == "whl"),
            "{}: --wheel-variants takes wheels; for a conda package, use --variant",
            path.display()
        );
    }
    let mut gpus = policy.gpus.named.clone();
    if gpus.is_empty() {
        gpus = fit::built_for(
            &context
                .inventory(&inputs.paths, &inputs.exclude, &Depth::Fatbins)?
                .0,
        );
    }
    let generations = fit::generations(gpus);
    ensure!(
        !generations.is_empty(),
        "these wheels have no cubins; name the GPUs of the variants with --gpu"
    );

    let destination = &destination.as_directory();
    policy.gpus = GpuSet::everything();
    let mut all = destination.run(None, inputs, &policy, context)?;
    let fallbacks: Vec<String> = all
        .inputs
        .iter()
        .filter_map(|report| report.output.clone())
        .collect();
    for &oldest in &generations {
        if !all.errors.is_empty() {
            break;
        }
        policy.gpus = fit::variant_group(oldest).collect();
        let done = destination.run(
            Some(Variant::for_installers(oldest.0)),
            inputs,
            &policy,
            context,
        )?;
        all.inputs.extend(done.inputs);
        all.errors.extend(done.errors);
        all.losses.extend(done.losses);
    }
    for wheel in fallbacks.iter().filter(|_| all.errors.is_empty()) {
        variant_index::add(
            wheel.as_ref(),
            &Vec::from_iter(generations.iter().map(|sm| sm.0)),
        )
        .context("cannot write the index of variants")?;
    }
    Ok(all)
}
