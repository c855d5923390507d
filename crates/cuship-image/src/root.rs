//! Which of the images in a store is meant, and what it is called.

use std::collections::BTreeSet;

use cuship_base::{Result, damaged, unsupported};
use cuship_package::format::compression::Compression;
use serde_json::{Map, Value};

use crate::documents::{
    self, Annotations, Descriptor, Digest, Index, Manifest, NAME_KEY, SavedImage, TAG_KEY,
};
use crate::layer::compression_of;
use crate::location::{DOCKER_MANIFEST, LAYOUT_INDEX};
use crate::source::Source;

/// The manifest or index at the top of an image.
pub(crate) struct Root {
    pub descriptor: Descriptor,
    /// The annotations of each entry that leads to it from the index of a layout.
    pub names: Vec<Annotations>,
    /// What `docker load` is to call it.
    pub repo_tags: Vec<String>,
    /// Whether the store holds other images too.
    pub has_neighbours: bool,
    /// Whether the store holds signatures or attestations for it.
    pub has_attachments: bool,
}

/// The annotations for a tag, or for a whole name such as `app:1`.
pub(crate) fn annotations_for(name: &str) -> Annotations {
    let full_name = cuship_registry::full_name(name)
        .ok()
        .filter(|_| name.contains([':', '/']));
    match full_name {
        Some(full_name) => {
            let tag = full_name.rsplit(':').next().unwrap_or(name).to_owned();
            [(NAME_KEY.into(), full_name), (TAG_KEY.into(), tag)].into()
        }
        None => [(TAG_KEY.into(), name.into())].into(),
    }
}

/// The name for `docker load`, if the annotations have more than a tag.
pub(crate) fn repo_tag(annotations: &Annotations) -> Option<String> {
    let in_full = annotations.get(TAG_KEY).filter(|name| name.contains(':'));
    annotations.get(NAME_KEY).or(in_full).cloned()
}

fn is_called(entry: &Descriptor, wanted: &str) -> bool {
    let full_name = cuship_registry::full_name(wanted).ok();
    let mut names = [TAG_KEY, NAME_KEY]
        .into_iter()
        .filter_map(|key| entry.annotations.get(key));
    entry.digest.as_str() == wanted
        || names.any(|name| name == wanted || Some(name) == full_name.as_ref())
}

fn name_of(entry: &Descriptor) -> String {
    let name = entry
        .annotations
        .get(NAME_KEY)
        .or(entry.annotations.get(TAG_KEY));
    name.cloned().unwrap_or_else(|| entry.digest.to_string())
}

/// Whether an entry of a layout is a signature or the like, and no image.
fn is_attachment(entry: &Descriptor) -> bool {
    let annotation = |key: &str| entry.annotations.get(key).map_or("", String::as_str);
    annotation(TAG_KEY).starts_with("sha256-")
        || [
            "dev.cosignproject.cosign/sigs",
            "dev.cosignproject.cosign/atts",
        ]
        .contains(&annotation("kind"))
        || !annotation("io.containerd.manifest.subject").is_empty()
        // crane gives an image the type of its configuration.
|| entry.other.get("artifactType").and_then(Value::as_str).is_some_and(|kind| documents::oci_media_type(kind) != documents::OCI_CONFIG)
}

impl Root {
    pub(crate) fn find(source: &Source, tag: Option<&str>) -> Result<Self> {
        if let Some(repository) = source.repository() {
            let text = repository.manifest(None)?;
            let descriptor = Descriptor::new(
                &documents::media_type_of(&text)?,
                Digest::of(&text),
                text.len(),
            );
            source.add(&text)?;
            let name = repository.name();
            return Ok(Self {
                descriptor,
                names: vec![name.as_deref().map(annotations_for).unwrap_or_default()],
                repo_tags: name.into_iter().collect(),
                has_neighbours: false,
                has_attachments: false,
            });
        }
        let saved: Vec<SavedImage> = match source.file(DOCKER_MANIFEST)? {
            Some(text) => documents::parse(&text, DOCKER_MANIFEST)?,
            None => Vec::new(),
        };
        let mut entries = match source.file(LAYOUT_INDEX)? {
            Some(text) => documents::parse::<Index>(&text, LAYOUT_INDEX)?.manifests,
            None => Vec::new(),
        };
        if entries.is_empty() {
            for image in &saved {
                entries.extend(entries_for_saved(image, source)?);
            }
        }
        let mut root = Self::choose(entries, tag, source)?;
        // As they were spelled, and not in full.
        for name in saved.into_iter().flat_map(|image| image.repo_tags) {
            let full_name = cuship_registry::full_name(&name).ok();
            if let Some(tag) = root
                .repo_tags
                .iter_mut()
                .find(|tag| Some(&**tag) == full_name.as_ref())
            {
                *tag = name;
            }
        }
        Ok(root)
    }

    fn choose(entries: Vec<Descriptor>, tag: Option<&str>, source: &Source) -> Result<Self> {
        let (attachments, images): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_attachment);
        let all_names = || {
            images
                .iter()
                .map(name_of)
                .take(20)
                .collect::<Vec<_>>()
                .join(", ")
        };
        let mut chosen: Vec<Descriptor> = images
            .iter()
            .filter(|entry| tag.is_none_or(|tag| is_called(entry, tag)))
            .cloned()
            .collect();
        let Some(first) = chosen.first().cloned() else {
            return Err(match tag {
                Some(tag) if !images.is_empty() => {
                    unsupported(format!("it has no tag {tag}, only {}", all_names()))
                }
                _ => damaged(format!(
                    "it has no {LAYOUT_INDEX} or {DOCKER_MANIFEST} that lists an image"
                )),
            });
        };
        let has_neighbours = chosen.len() < images.len();
        if chosen.iter().any(|entry| entry.digest != first.digest) {
            // Some tools list the platforms of one image here, with no index between.
            let platforms: BTreeSet<_> = chosen
                .iter()
                .filter_map(|entry| Some(entry.platform.as_ref()?.to_string()))
                .collect();
            let has_one_tag = chosen
                .iter()
                .all(|entry| entry.annotations.get(TAG_KEY) == first.annotations.get(TAG_KEY));
            if platforms.len() < chosen.len() || !has_one_tag {
                return Err(unsupported(format!(
                    "it holds several images; choose one with --tag: {}",
                    all_names()
                )));
            }
            let index = serde_json::to_vec(&Index::of(chosen))?;
            source.add(&index)?;
            let descriptor = Descriptor::new(documents::OCI_INDEX, Digest::of(&index), index.len());
            chosen = vec![Descriptor {
                annotations: first.annotations,
                ..descriptor
            }];
        }
        Ok(Self {
            descriptor: chosen[0].clone(),
            repo_tags: chosen
                .iter()
                .filter_map(|entry| repo_tag(&entry.annotations))
                .collect(),
            names: chosen.into_iter().map(|entry| entry.annotations).collect(),
            has_neighbours,
            has_attachments: !attachments.is_empty(),
        })
    }
}

/// Makes the manifest that the older `docker save` does not write, and an entry for each of its names.
fn entries_for_saved(image: &SavedImage, source: &Source) -> Result<Vec<Descriptor>> {
    let file = |name: &str| {
        let inside = !name.starts_with('/') && !name.split('/').any(|part| part == "..");
        let found = if inside { source.file(name)? } else { None };
        found.ok_or_else(|| damaged(format!("{DOCKER_MANIFEST} names {name}, which is missing")))
    };
    let text = file(&image.config)?;
    let config: Value = documents::parse(&text, &image.config)?;
    let config_digest = Digest::of(&text);
    let named = image
        .config
        .rsplit(['/', ':'])
        .next()
        .unwrap_or_default()
        .trim_end_matches(".json");
    if Digest::try_from(format!("sha256:{named}")).is_ok_and(|named| named != config_digest) {
        return Err(damaged(format!(
            "{}: its digest is wrong: the contents give {config_digest}",
            image.config
        )));
    }
    let mut layers = Vec::new();
    for (name, diff_id) in image
        .layers
        .iter()
        .zip(documents::diff_ids(&config, image.layers.len())?)
    {
        let blob = file(name)?;
        let compression = compression_of(&blob);
        let digest = if compression == Compression::None {
            diff_id
        } else {
            Digest::of(&blob)
        };
        layers.push(Descriptor::new(
            &documents::layer_media_type(compression, false),
            digest.clone(),
            blob.len(),
        ));
        source.remember(&digest, blob);
    }
    let manifest = serde_json::to_vec(&Manifest {
        schema_version: documents::SCHEMA_VERSION,
        media_type: Some(documents::OCI_MANIFEST.into()),
        config: Descriptor::new(documents::OCI_CONFIG, config_digest.clone(), text.len()),
        layers,
        other: Map::new(),
    })?;
    source.remember(&config_digest, text);
    source.add(&manifest)?;
    let entry = Descriptor::new(
        documents::OCI_MANIFEST,
        Digest::of(&manifest),
        manifest.len(),
    );
    if image.repo_tags.is_empty() {
        return Ok(vec![entry]);
    }
    let named = |name: &String| Descriptor {
        annotations: annotations_for(name),
        ..entry.clone()
    };
    Ok(image.repo_tags.iter().map(named).collect())
}
