//! The JSON from which an installer chooses among the variants of a wheel. PEP 825 has it in each wheel, and beside them all.

use std::path::Path;

use cuship_base::{Result, damaged};
use cuship_disk::{Warnings, edit_shared};
use serde_json::{Value, json};

/// `old`, if there is one, with a variant for each of these GPUs.
pub(crate) fn with(old: Option<&[u8]>, gpus: &[u32]) -> Result<Value> {
    let mut index = old.map(serde_json::from_slice).transpose()?.unwrap_or_else(|| json!({
        "$schema": "https://variants-schema.wheelnext.dev/peps/850/v0.2.0.json",
        "default-priorities": { "namespace": ["nvidia"] },
        "providers": { "nvidia": { "requires": ["nvidia-variant-provider"], "plugin-api": "nvidia_variant_provider.plugin:NvidiaVariantPlugin" } },
        "variants": {},
    }));
    let variants = index
        .get_mut("variants")
        .and_then(Value::as_object_mut)
        .ok_or_else(|| damaged("it lists no variants"))?;
    variants.extend(gpus.iter().map(|sm| {
        (
            format!("sm{sm}"),
            json!({ "nvidia": { "sm_arch": [format!("{sm}_real")] } }),
        )
    }));
    Ok(index)
}

/// Lists the variants for these GPUs in the index beside `wheel`, which the wheels for other platforms share.
pub fn add(wheel: &Path, gpus: &[u32]) -> Result<()> {
    let name = wheel.file_name().unwrap_or_default().to_string_lossy();
    let release: Vec<&str> = name.split('-').take(2).collect();
    let path = wheel.with_file_name(format!("{}-variants.json", release.join("-")));
    edit_shared(&path, &Warnings::default(), |old| {
        Ok(Some(serde_json::to_vec_pretty(&with(old, gpus)?)?))
    })
    .map_err(|fault| fault.within(path.display()))
}
