//! The image of one platform: a manifest, its configuration and its layers.

use std::sync::Arc;

use cuship_base::{Result, damaged, heaviest_first};
use serde_json::{Value, json};

use super::contents::Contents;
use super::documents::{self, Descriptor, Digest, Manifest, Platform};
use super::merged::FileSystem;
use super::{Image, Layer, Walk, layer};
use crate::compression::Compression;
use crate::limits::Budget;
use crate::package::Job;
use crate::tarball::Tar;
use crate::{Stamp, Visitor};

impl<V: Visitor> Walk<'_, V> {
    /// Visits its files, and makes `manifest` describe the result. `is_alone` says that no other
    /// platform is read.
    pub(super) fn platform(&mut self, manifest: &mut Manifest, is_alone: bool) -> Result<()> {
        let mut config: Value = self.source.document(&manifest.config, "configuration")?;
        if !config.is_object() || !(config["config"].is_object() || config["config"].is_null()) {
            return Err(damaged(format!(
                "configuration {} is malformed",
                manifest.config.digest
            )));
        }
        let platform = Platform::of_config(&config).to_string();
        let prefix = if is_alone {
            String::new()
        } else {
            format!("{}/", platform.replace('/', "-"))
        };
        let budget = Budget::new(self.limits, 0);
        let job = Job {
            path: &self.route.input_path,
            target: self.target,
            scratch: self.scratch,
            budget: &budget,
            visitor: self.visitor,
            warnings: self.warnings,
            skips: self.skips,
            prefix: &prefix,
            depth: 1,
        };
        let diff_ids = documents::diff_ids(&config, manifest.layers.len())?;
        let (layers, compressions) = self
            .unpack(&manifest.layers, &diff_ids, &budget)?
            .into_iter()
            .unzip::<_, _, _, Vec<_>>();
        let files = FileSystem::merge(layers)?;
        let contents = Contents::visit(&files, &manifest.layers, &job)?;
        let described = describe_layers(&manifest.layers, &config);

        self.has_failures |= contents.visits.failed;
        if self.target.is_some() && (!is_alone || self.visitor.may_write()) {
            let edits = contents.edits(&job)?;
            for (&index, edits) in &edits {
                let plain =
                    files.layers[index].write_plain(&edits.by_entry, &edits.added, self.scratch)?;
                let is_dockers = manifest.media_type.as_deref() == Some(documents::DOCKER_MANIFEST);
                let diff_id = self.replace_layer(
                    &mut manifest.layers[index],
                    &plain,
                    compressions[index],
                    is_dockers,
                )?;
                config["rootfs"]["diff_ids"][index] = json!(diff_id);
            }
            if !edits.is_empty() {
                self.is_changed = true;
                stamp(&mut config, self.visitor.stamp());
                manifest.config = self.store(&manifest.config, &config)?;
                self.forget_lazy_index(manifest);
            }
        }
        self.new_size += manifest.layers.iter().map(|layer| layer.size).sum::<u64>();

        let members = contents.into_members();
        let strings = |list: &Value| {
            list.as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .map(str::to_owned)
                .collect()
        };
        self.images.push(Image {
            platform,
            members: members.len(),
            layers: described,
            environment: strings(&config["config"]["Env"]),
            working_directory: config["config"]["WorkingDir"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            files: (!job.rewrites()).then(|| Arc::new(files)),
            prefix: prefix.clone(),
        });
        self.members.extend(
            members
                .into_iter()
                .map(|(member, report)| (member.under(&prefix), report)),
        );
        Ok(())
    }

    fn unpack(
        &self,
        layers: &[Descriptor],
        diff_ids: &[Digest],
        budget: &Budget,
    ) -> Result<Vec<(Tar, Compression)>> {
        let (source, visitor, scratch, keeps_blobs) =
            (self.source, self.visitor, self.scratch, self.keeps_blobs);
        let passes = if source.repository().is_some() { 2 } else { 1 };
        for layer in layers {
            layer.check_blob_size()?;
            visitor.expect(passes * layer.size);
        }
        let unpack = |descriptor: &Descriptor, diff_id: &Digest| {
            budget.limits.check_unpacked_size(descriptor.size)?;
            let blob = source.unchecked_blob(descriptor, |bytes| visitor.advance(bytes))?;
            let tar = layer::unpack(&blob, descriptor, diff_id, budget, scratch, |bytes| {
                visitor.advance(bytes)
            })?;
            let compression = layer::compression_of(&blob);
            if keeps_blobs {
                source.remember(&descriptor.digest, blob);
            }
            Ok((tar, compression))
        };
        let numbered: Vec<_> = layers.iter().zip(diff_ids).enumerate().collect();
        let results = heaviest_first(
            &numbered,
            |(_, (layer, _))| layer.size,
            |&(index, (layer, diff_id))| {
                unpack(layer, diff_id).map_err(|error: cuship_base::Fault| {
                    error.within(format!("layer {} ({})", index + 1, layer.digest))
                })
            },
        );
        results.into_iter().collect()
    }

    /// Returns the new diff id.
    fn replace_layer(
        &self,
        descriptor: &mut Descriptor,
        plain: &cuship_disk::Staged,
        was: Compression,
        is_dockers: bool,
    ) -> Result<Digest> {
        let compression = match was {
            Compression::Zstd => Compression::Zstd,
            Compression::None if !self.is_for_registry => Compression::None,
            _ => Compression::Gzip,
        };
        self.visitor.expect(plain.file().metadata()?.len());
        let (blob, diff_id) = layer::pack(plain, compression, self.scratch, |bytes| {
            self.visitor.advance(bytes)
        })?;
        *descriptor = descriptor.redirected(&blob);
        descriptor.media_type = documents::layer_media_type(compression, is_dockers);
        if descriptor
            .annotations
            .keys()
            .any(|key| layer::is_for_lazy_pulls(key))
        {
            descriptor
                .annotations
                .retain(|key, _| !layer::is_for_lazy_pulls(key));
            self.warn(LAZY_PULL_WARNING);
        }
        self.source.remember(&descriptor.digest, blob);
        Ok(diff_id)
    }

    fn forget_lazy_index(&self, manifest: &mut Manifest) {
        if let Some(Value::Object(annotations)) = manifest.other.get_mut("annotations")
            && annotations.keys().any(|key| layer::is_for_lazy_pulls(key))
        {
            annotations.retain(|key, _| !layer::is_for_lazy_pulls(key));
            self.warn(LAZY_PULL_WARNING);
        }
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
fn stamp(config: &mut Value, stamp: Stamp) {
    for (key, value) in stamp.labels {
        let labels = &mut config["config"]["Labels"];
        if !labels.is_object() {
            *labels = json!({});
        }
        labels[key] = value.into();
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
