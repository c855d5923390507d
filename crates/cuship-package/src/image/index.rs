//! Going through the manifests of an image, and choosing among its platforms.

use std::collections::HashSet;

use cuship_base::{Result, damaged, unsupported};
use serde_json::Value;

use super::Walk;
use super::documents::{self, Descriptor, Index, Manifest, Platform};
use crate::Visitor;

/// Real images have one or two levels of indices, and some tens of manifests.
const DEEPEST_INDEX: usize = 4;
const MOST_MANIFESTS: usize = 1000;
/// The annotation with the digest of the manifest that an attestation is about.
const SUBJECT_KEY: &str = "vnd.docker.reference.digest";

/// A manifest or index as it was read.
pub(super) struct Node {
    descriptor: Descriptor,
    body: Body,
}

enum Body {
    Index(Index, Vec<Node>),
    /// The image of a platform that is to be read.
    Chosen(Box<Manifest>),
    /// It goes to the output as it is.
    Kept,
    /// The output goes without it.
    LeftOut,
}

impl Node {
    pub(super) fn chosen(&self) -> usize {
        match &self.body {
            Body::Index(_, children) => children.iter().map(Self::chosen).sum(),
            Body::Chosen(_) => 1,
            Body::Kept | Body::LeftOut => 0,
        }
    }
}

/// What has been met on the way.
#[derive(Default)]
struct Survey {
    manifests: usize,
    platforms: Vec<String>,
    /// The names in `--platform` that have matched.
    matched: HashSet<String>,
}

impl<V: Visitor> Walk<'_, V> {
    /// Reads all manifests before any layer, so that a fault in them shows at once.
    pub(super) fn choose(&self, root: &Descriptor) -> Result<Node> {
        let mut survey = Survey::default();
        let node = self.read_node(root, 0, &mut survey)?;
        let lacking = self
            .options
            .platforms
            .iter()
            .find(|name| !survey.matched.contains(*name));
        let wanted = match lacking {
            Some(name) => name,
            None if node.chosen() > 0 => return Ok(node),
            None => "Linux",
        };
        Err(unsupported(if survey.platforms.is_empty() {
            "it holds no container image".to_owned()
        } else {
            format!(
                "it has no image for {wanted}, only for {}",
                survey.platforms.join(", ")
            )
        }))
    }

    fn read_node(
        &self,
        descriptor: &Descriptor,
        depth: usize,
        survey: &mut Survey,
    ) -> Result<Node> {
        survey.manifests += 1;
        if depth > DEEPEST_INDEX || survey.manifests > MOST_MANIFESTS {
            return Err(damaged(
                "its indices nest too deeply, or list too many manifests",
            ));
        }
        let body = if depth > 0 && self.source.lacks(descriptor) {
            if let Some(platform) = descriptor
                .platform
                .as_ref()
                .filter(|platform| self.is_wanted(platform))
            {
                self.warn(&format!(
                    "its index lists {platform}, which it does not hold"
                ));
            }
            Body::LeftOut
        } else if descriptor.is_index() {
            let index: Index = self.source.document(descriptor, "index")?;
            let children = index
                .manifests
                .iter()
                .map(|child| self.read_node(child, depth + 1, survey));
            let children = children.collect::<Result<_>>()?;
            Body::Index(index, children)
        } else if descriptor.is_manifest() && !descriptor.annotations.contains_key(SUBJECT_KEY) {
            self.read_manifest(descriptor, survey)?
        } else {
            Body::Kept
        };
        Ok(Node {
            descriptor: descriptor.clone(),
            body,
        })
    }

    fn is_wanted(&self, platform: &Platform) -> bool {
        let named = &self.options.platforms;
        platform.os == "linux"
            && (named.is_empty() || named.iter().any(|name| platform.is_called(name)))
    }

    fn read_manifest(&self, descriptor: &Descriptor, survey: &mut Survey) -> Result<Body> {
        let manifest: Manifest = self.source.document(descriptor, "manifest")?;
        if manifest.schema_version != documents::SCHEMA_VERSION {
            return Err(unsupported(format!(
                "manifest {} has schema version {}",
                descriptor.digest, manifest.schema_version
            )));
        }
        if !manifest.config.is_image_config() {
            return Ok(Body::Kept);
        }
        let platform = match &descriptor.platform {
            Some(platform) => platform.clone(),
            None => Platform::of_config(
                &self
                    .source
                    .document::<Value>(&manifest.config, "configuration")?,
            ),
        };
        survey.platforms.push(platform.to_string());
        let named = &self.options.platforms;
        if self.is_wanted(&platform) {
            survey.matched.extend(
                named
                    .iter()
                    .filter(|name| platform.is_called(name))
                    .cloned(),
            );
            Ok(Body::Chosen(Box::new(manifest)))
        } else if named.is_empty() || self.route.in_place {
            Ok(Body::Kept)
        } else {
            Ok(Body::LeftOut)
        }
    }

    /// Visits the chosen images, and returns what takes the node's place in the output.
    pub(super) fn process(&mut self, node: Node, is_alone: bool) -> Result<Option<Descriptor>> {
        let Node {
            mut descriptor,
            body,
        } = node;
        if self.converts_to_oci && !matches!(body, Body::Kept) {
            descriptor.media_type = documents::oci_media_type(&descriptor.media_type);
        }
        Ok(Some(match body {
            Body::LeftOut => return Ok(None),
            Body::Kept => descriptor,
            Body::Chosen(old) => {
                let mut new = old.clone();
                self.platform(&mut new, is_alone)?;
                if self.converts_to_oci {
                    new.media_type = new.media_type.as_deref().map(documents::oci_media_type);
                    for part in new.layers.iter_mut().chain([&mut new.config]) {
                        part.media_type = documents::oci_media_type(&part.media_type);
                    }
                }
                if new == old {
                    descriptor
                } else {
                    self.supersede(&descriptor, &new)?
                }
            }
            Body::Index(old, children) => {
                let mut new = Index {
                    manifests: Vec::new(),
                    ..old.clone()
                };
                for child in children {
                    new.manifests.extend(self.process(child, is_alone)?);
                }
                self.drop_stale_attestations(&old, &mut new);
                if self.converts_to_oci {
                    new.media_type = new.media_type.as_deref().map(documents::oci_media_type);
                }
                if new == old {
                    descriptor
                } else {
                    self.supersede(&descriptor, &new)?
                }
            }
        }))
    }

    fn drop_stale_attestations(&self, old: &Index, new: &mut Index) {
        let digests = |index: &Index| {
            index
                .manifests
                .iter()
                .map(|entry| entry.digest.to_string())
                .collect::<HashSet<_>>()
        };
        let (before, after) = (digests(old), digests(new));
        let count = new.manifests.len();
        new.manifests.retain(|entry| {
            let subject = entry.annotations.get(SUBJECT_KEY).or(entry
                .annotations
                .get("com.amazon.soci.image-manifest-digest"));
            subject.is_none_or(|subject| after.contains(subject) || !before.contains(subject))
        });
        if new.manifests.len() < count && self.is_changed {
            self.warn("its attestations describe the old image, and were left out");
        }
    }

    fn supersede(
        &mut self,
        old: &Descriptor,
        document: &impl serde::Serialize,
    ) -> Result<Descriptor> {
        self.superseded.push(old.digest.clone());
        let mut new = self.store(old, document)?;
        new.annotations
            .retain(|key, _| !super::layer::is_for_lazy_pulls(key));
        Ok(new)
    }

    /// Keeps a new document for the output, and describes it as `old` described the one before.
    pub(super) fn store(
        &self,
        old: &Descriptor,
        document: &impl serde::Serialize,
    ) -> Result<Descriptor> {
        let text = serde_json::to_vec(document)?;
        self.source.add(&text)?;
        Ok(old.redirected(&text))
    }
}
