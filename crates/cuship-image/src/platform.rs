//! The image of one platform: a manifest, its configuration and its layers.

use crate::fetch::Fetcher;
use crate::stored::StoredLayer;
use base64::prelude::*;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use cuship_base::{Result, damaged, heaviest_first};
use cuship_disk::Shared;
use cuship_package::{Budget, Entry, Form, NOTE_NAME, Volume};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::documents::{self, Descriptor, Machine, Manifest};
use crate::merged::Files;

pub struct Platform {
    /// Such as `linux/amd64`.
    pub name: String,
    /// What unpacking it has used of the limits.
    pub budget: Budget,
    pub(crate) manifest: Manifest,
    pub(crate) config: Value,
    pub(crate) files: Files,
    pub(crate) scratch: PathBuf,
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

impl Platform {
    /// Lists its layers, and unpacks those that the cache does not know.
    pub(crate) fn open(manifest: Manifest, fetcher: Fetcher) -> Result<Self> {
        let config: Value = fetcher.source.document(&manifest.config, "configuration")?;
        if !config.is_object() || !(config["config"].is_object() || config["config"].is_null()) {
            return Err(damaged(format!(
                "configuration {} is malformed",
                manifest.config.digest
            )));
        }
        let (fetcher, diff_ids) = (
            Arc::new(fetcher),
            documents::diff_ids(&config, manifest.layers.len())?,
        );
        let numbered: Vec<_> = manifest.layers.iter().enumerate().collect();
        let layers = heaviest_first(
            &numbered,
            |(_, layer)| layer.size,
            |&(index, layer)| StoredLayer::open(index + 1, layer, &diff_ids[index], &fetcher),
        );
        let files = Files::merge(layers.into_iter().collect::<Result<_>>()?)?;
        Ok(Self {
            name: Machine::of_config(&config).to_string(),
            budget: fetcher.budget.fork(),
            manifest,
            config,
            files,
            scratch: fetcher.source.scratch.clone(),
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

    fn read_text(&self, index: usize) -> Result<Shared> {
        if let Some(text) = self
            .recall(index, "text")
            .and_then(|text| BASE64_STANDARD.decode(text).ok())
        {
            return Ok(text.into());
        }
        let text = self.read(index)?;
        self.memorize(index, "text", &|| Some(BASE64_STANDARD.encode(&text[..])));
        Ok(text)
    }

    fn recall(&self, index: usize, topic: &str) -> Option<String> {
        self.files
            .home_of(index)
            .and_then(|(layer, index)| layer.recall(index, topic))
    }

    fn memorize(&self, index: usize, topic: &str, text: &dyn Fn() -> Option<String>) {
        self.files
            .home_of(index)
            .inspect(|(layer, index)| layer.memorize(*index, topic, text));
    }

    fn link_attributes(&self, index: usize) -> Option<String> {
        self.files.link_attributes(index)
    }

    /// A link that leads nowhere is usual: the driver's libraries are mounted when a container starts.
    fn link_fault(&self, index: usize) -> Option<&'static str> {
        self.files.is_loop(index).then_some("it is a loop of links")
    }
}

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
