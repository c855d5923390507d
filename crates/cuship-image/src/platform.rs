//! The image of one platform: a manifest, its configuration and its layers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use cuship_base::{At, Progress, Result, damaged, heaviest_first};
use cuship_disk::Shared;
use cuship_package::format::compression::Compression;
use cuship_package::{Budget, Changes, Entry, Form, Limits, NOTE_NAME, Volume};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::documents::{self, Descriptor, Digest, Machine, Manifest};
use crate::layer;
use crate::merged::Files;
use crate::source::Source;

pub struct Platform {
    /// Such as `linux/amd64`.
    pub name: String,
    /// What unpacking it has used of the limits.
    pub budget: Budget,
    pub(crate) manifest: Manifest,
    config: Value,
    files: Files,
    scratch: PathBuf,
}

/// One layer of an image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// Of its download.
    pub digest: String,
    /// Of its download, in bytes.
    pub size: u64,
    /// The step of the build that made it, if the history says.
    pub created_by: String,
}

/// What a rewrite adds to the configuration.
#[derive(Debug, Clone, Default)]
pub struct Stamp {
    /// A line for its history.
    pub command: String,
    /// Labels, by key.
    pub labels: Vec<(String, String)>,
}

/// How changed layers are written.
pub(crate) struct Repacking<'r> {
    pub source: &'r Source,
    pub is_for_registry: bool,
    pub stamp: &'r Stamp,
    pub progress: &'r dyn Progress,
    pub warn: &'r dyn Fn(&str),
}

impl Platform {
    /// Unpacks its layers. With `keeps_blobs`, those that were downloaded are kept for the output.
    pub(crate) fn open(
        manifest: Manifest,
        source: &Source,
        limits: Limits,
        keeps_blobs: bool,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let config: Value = source.document(&manifest.config, "configuration")?;
        if !config.is_object() || !(config["config"].is_object() || config["config"].is_null()) {
            return Err(damaged(format!(
                "configuration {} is malformed",
                manifest.config.digest
            )));
        }
        let (budget, diff_ids) = (
            Budget::new(limits, 0),
            documents::diff_ids(&config, manifest.layers.len())?,
        );
        let passes = if source.repository().is_some() { 2 } else { 1 };
        for layer in &manifest.layers {
            layer.check_blob_size()?;
            progress.expect(passes * layer.size);
        }
        let unpack = |descriptor: &Descriptor, diff_id: &Digest| -> Result<_> {
            limits.check_unpacked_size(descriptor.size)?;
            let advance = |bytes| progress.advance(bytes);
            let blob = source.unchecked_blob(descriptor, advance)?;
            let tar = layer::unpack(
                &blob,
                descriptor,
                diff_id,
                &budget,
                &source.scratch,
                advance,
            )?;
            if keeps_blobs {
                source.remember(&descriptor.digest, blob);
            }
            Ok(tar)
        };
        let numbered: Vec<_> = manifest.layers.iter().enumerate().collect();
        let layers = heaviest_first(
            &numbered,
            |(_, layer)| layer.size,
            |&(index, layer)| {
                unpack(layer, &diff_ids[index]).within(format!(
                    "layer {} ({})",
                    index + 1,
                    layer.digest
                ))
            },
        );
        let files = Files::merge(layers.into_iter().collect::<Result<_>>()?, &manifest.layers)?;
        Ok(Self {
            name: Machine::of_config(&config).to_string(),
            budget,
            manifest,
            config,
            files,
            scratch: source.scratch.clone(),
        })
    }

    /// The lowest first.
    pub fn layers(&self) -> Vec<Layer> {
        describe_layers(&self.manifest.layers, &self.config)
    }

    /// The environment variables that a container gets.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let entries = self.config["config"]["Env"]
            .as_array()
            .into_iter()
            .flatten();
        let pairs = entries.filter_map(|entry| entry.as_str()?.split_once('='));
        pairs
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }

    /// Where a container starts.
    pub fn working_directory(&self) -> &str {
        self.config["config"]["WorkingDir"]
            .as_str()
            .unwrap_or_default()
    }

    /// Writes the layers that change, and returns the manifest of the result.
    pub(crate) fn rewritten(&self, mut changes: Changes, how: &Repacking) -> Result<Manifest> {
        let (mut manifest, mut config) = (self.manifest.clone(), self.config.clone());
        if changes.edits.is_empty() {
            return Ok(manifest);
        }
        cuship_package::record::refresh(self, &mut changes)?
            .iter()
            .for_each(|warning| (how.warn)(warning));
        let (edits, nothing) = (self.files.edits_by_layer(&changes), BTreeMap::new());
        let is_dockers = manifest.media_type.as_deref() == Some(documents::DOCKER_MANIFEST);
        let mut had_lazy_index = false;
        for (&index, of_layer) in &edits {
            let (tar, descriptor) = (&self.files.layers[index], &mut manifest.layers[index]);
            let added = if edits.keys().next_back() == Some(&index) {
                &changes.added
            } else {
                &nothing
            };
            let plain = tar.write_plain(of_layer, added, &self.scratch)?;
            let compression = match tar.compression {
                Compression::Zstd => Compression::Zstd,
                Compression::None if !how.is_for_registry => Compression::None,
                _ => Compression::Gzip,
            };
            how.progress.expect(plain.file().metadata()?.len());
            let (blob, diff_id) = layer::pack(&plain, compression, &self.scratch, |bytes| {
                how.progress.advance(bytes)
            })?;
            *descriptor = descriptor.redirected(&blob);
            descriptor.media_type = documents::layer_media_type(compression, is_dockers);
            had_lazy_index |= descriptor
                .annotations
                .keys()
                .any(|key| layer::is_for_lazy_pulls(key));
            descriptor
                .annotations
                .retain(|key, _| !layer::is_for_lazy_pulls(key));
            how.source.remember(&descriptor.digest, blob);
            config["rootfs"]["diff_ids"][index] = json!(diff_id);
        }
        if let Some(Value::Object(annotations)) = manifest.other.get_mut("annotations") {
            had_lazy_index |= annotations.keys().any(|key| layer::is_for_lazy_pulls(key));
            annotations.retain(|key, _| !layer::is_for_lazy_pulls(key));
        }
        if had_lazy_index {
            (how.warn)(LAZY_PULL_WARNING);
        }
        stamp(&mut config, how.stamp);
        let text = serde_json::to_vec(&config)?;
        how.source.add(&text)?;
        manifest.config = manifest.config.redirected(&text);
        Ok(manifest)
    }
}

impl Volume for Platform {
    fn entries(&self) -> &Arc<[Entry]> {
        &self.files.entries
    }

    fn form(&self) -> Form {
        Form {
            note: Some(NOTE_NAME.into()),
            ..Form::default()
        }
    }

    fn read(&self, index: usize) -> Result<Shared> {
        self.files.read(index, &self.scratch)
    }

    fn link_attributes(&self, index: usize) -> Option<String> {
        self.files.link_attributes(index)
    }

    /// A link that leads nowhere is usual: the driver's libraries are mounted when a container starts.
    fn link_fault(&self, index: usize) -> Option<&'static str> {
        self.files.is_loop(index).then_some("it is a loop of links")
    }
}

const LAZY_PULL_WARNING: &str = "its index for lazy pulls (eStargz, zstd:chunked or SOCI) no longer holds, and was left out; convert the output again";

fn describe_layers(layers: &[Descriptor], config: &Value) -> Vec<Layer> {
    let history = config["history"].as_array().into_iter().flatten();
    let mut steps = history.filter(|step| step["empty_layer"] != true);
    let describe = |layer: &Descriptor| Layer {
        digest: layer.digest.to_string(),
        size: layer.size,
        created_by: steps
            .next()
            .and_then(|step| step["created_by"].as_str())
            .unwrap_or_default()
            .to_owned(),
    };
    layers.iter().map(describe).collect()
}

/// The new step takes the image's own time, so that the same input gives the same bytes.
fn stamp(config: &mut Value, stamp: &Stamp) {
    for (key, value) in &stamp.labels {
        let labels = &mut config["config"]["Labels"];
        if !labels.is_object() {
            *labels = json!({});
        }
        labels[key] = json!(value);
    }
    let mut step = json!({ "created_by": stamp.command, "empty_layer": true });
    if let Some(created) = config.get("created") {
        step["created"] = created.clone();
    }
    // A history must have a step for each layer, or none at all.
    if let Some(Value::Array(history)) = config.get_mut("history")
        && !history.is_empty()
    {
        history.push(step);
    }
}
