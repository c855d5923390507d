//! Going through the manifests of an image, and choosing among its platforms.

use std::collections::HashSet;

use cuship_base::{Result, damaged, unsupported};
use serde_json::Value;

use crate::documents::{self, Descriptor, Digest, Index, Machine, Manifest};
use crate::layer::is_for_lazy_pulls;
use crate::options::ImageOptions;
use crate::source::Source;

/// Real images have one or two levels of indices, and some tens of manifests.
const DEEPEST_INDEX: usize = 4;
const MOST_MANIFESTS: usize = 1000;
/// The annotation with the digest of the manifest that an attestation is about.
const SUBJECT_KEY: &str = "vnd.docker.reference.digest";

/// A manifest or index as it was read.
pub(crate) struct Node {
    descriptor: Descriptor,
    body: Body,
}

enum Body {
    Index(Index, Vec<Node>),
    /// The image of a platform that is read, by its index among those.
    Chosen(usize),
    /// It goes to the output as it is.
    Kept,
    /// The output goes without it.
    LeftOut,
}

/// Finds the platforms to read. All manifests are read before any layer, so that a fault in them shows at once.
pub(crate) struct Chooser<'c> {
    source: &'c Source,
    options: &'c ImageOptions,
    in_place: bool,
    manifests: usize,
    platforms: Vec<String>,
    /// The names in `--platform` that have matched.
    matched: HashSet<String>,
    pub chosen: Vec<Manifest>,
    pub warnings: Vec<String>,
}

impl<'c> Chooser<'c> {
    pub(crate) fn new(source: &'c Source, options: &'c ImageOptions, in_place: bool) -> Self {
        Self {
            source,
            options,
            in_place,
            manifests: 0,
            platforms: Vec::new(),
            matched: HashSet::new(),
            chosen: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub(crate) fn choose(&mut self, root: &Descriptor) -> Result<Node> {
        let node = self.read_node(root, 0)?;
        let lacking = self
            .options
            .platforms
            .iter()
            .find(|name| !self.matched.contains(*name));
        let wanted = match lacking {
            Some(name) => name,
            None if !self.chosen.is_empty() => return Ok(node),
            None => "Linux",
        };
        Err(unsupported(if self.platforms.is_empty() {
            "it holds no container image".to_owned()
        } else {
            format!(
                "it has no image for {wanted}, only for {}",
                self.platforms.join(", ")
            )
        }))
    }

    fn read_node(&mut self, descriptor: &Descriptor, depth: usize) -> Result<Node> {
        self.manifests += 1;
        if depth > DEEPEST_INDEX || self.manifests > MOST_MANIFESTS {
            return Err(damaged(
                "its indices nest too deeply, or list too many manifests",
            ));
        }
        let body = if depth > 0 && self.is_absent(descriptor)? {
            if let Some(platform) = descriptor
                .platform
                .as_ref()
                .filter(|platform| self.is_wanted(platform))
            {
                self.warnings.push(format!(
                    "its index lists {platform}, which it does not hold"
                ));
            }
            Body::LeftOut
        } else if descriptor.is_index() {
            let index: Index = self.source.document(descriptor, "index")?;
            let children = index
                .manifests
                .iter()
                .map(|child| self.read_node(child, depth + 1));
            let children = children.collect::<Result<_>>()?;
            Body::Index(index, children)
        } else if descriptor.is_manifest() && !descriptor.annotations.contains_key(SUBJECT_KEY) {
            self.read_manifest(descriptor)?
        } else {
            Body::Kept
        };
        Ok(Node {
            descriptor: descriptor.clone(),
            body,
        })
    }

    /// An export of one platform may list the others, with their manifests or without.
    fn is_absent(&self, descriptor: &Descriptor) -> Result<bool> {
        if self.source.lacks(descriptor) {
            return Ok(true);
        }
        if !descriptor.is_manifest() || self.source.repository().is_some() {
            return Ok(false);
        }
        let manifest: Manifest = self.source.document(descriptor, "manifest")?;
        Ok(self.source.lacks(&manifest.config)
            || (!manifest.layers.is_empty()
                && manifest
                    .layers
                    .iter()
                    .all(|layer| self.source.lacks(layer) && !layer.is_foreign())))
    }

    fn is_wanted(&self, platform: &Machine) -> bool {
        let named = &self.options.platforms;
        platform.os == "linux"
            && (named.is_empty() || named.iter().any(|name| platform.is_called(name)))
    }

    fn read_manifest(&mut self, descriptor: &Descriptor) -> Result<Body> {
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
            None => Machine::of_config(
                &self
                    .source
                    .document::<Value>(&manifest.config, "configuration")?,
            ),
        };
        self.platforms.push(platform.to_string());
        let named = &self.options.platforms;
        if self.is_wanted(&platform) {
            self.matched.extend(
                named
                    .iter()
                    .filter(|name| platform.is_called(name))
                    .cloned(),
            );
            self.chosen.push(manifest);
            Ok(Body::Chosen(self.chosen.len() - 1))
        } else if named.is_empty() || self.in_place {
            Ok(Body::Kept)
        } else {
            Ok(Body::LeftOut)
        }
    }
}

/// Makes the documents above the platforms' new manifests.
pub(crate) struct Rebuilder<'r> {
    pub source: &'r Source,
    /// The old and the new manifest of each platform that was read.
    pub manifests: Vec<(&'r Manifest, Manifest)>,
    pub converts_to_oci: bool,
    /// The manifests and indices that the output has new ones for.
    pub superseded: Vec<Digest>,
    pub drops_attestations: bool,
}

impl Rebuilder<'_> {
    /// What takes the node's place in the output.
    pub(crate) fn rebuild(&mut self, node: &Node) -> Result<Option<Descriptor>> {
        let converts = self.converts_to_oci && !matches!(node.body, Body::Kept);
        let convert = |media_type: &mut String| {
            if converts {
                *media_type = documents::oci_media_type(media_type);
            }
        };
        let mut descriptor = node.descriptor.clone();
        convert(&mut descriptor.media_type);
        let text = match &node.body {
            Body::LeftOut => return Ok(None),
            Body::Kept => None,
            Body::Chosen(index) => {
                let (old, new) = &mut self.manifests[*index];
                let parts = new.layers.iter_mut().chain([&mut new.config]);
                parts
                    .map(|part| &mut part.media_type)
                    .chain(&mut new.media_type)
                    .for_each(convert);
                (new != *old).then(|| serde_json::to_vec(new))
            }
            Body::Index(old, children) => {
                let mut new = Index {
                    manifests: Vec::new(),
                    ..old.clone()
                };
                for child in children {
                    new.manifests.extend(self.rebuild(child)?);
                }
                self.drops_attestations |= drop_stale_attestations(old, &mut new);
                new.media_type.iter_mut().for_each(convert);
                (new != *old).then(|| serde_json::to_vec(&new))
            }
        };
        if let Some(text) = text.transpose()? {
            self.source.add(&text)?;
            self.superseded.push(descriptor.digest.clone());
            descriptor = descriptor.redirected(&text);
            descriptor
                .annotations
                .retain(|key, _| !is_for_lazy_pulls(key));
        }
        Ok(Some(descriptor))
    }
}

/// Returns whether there were any.
fn drop_stale_attestations(old: &Index, new: &mut Index) -> bool {
    let digests = |index: &Index| -> HashSet<String> {
        index
            .manifests
            .iter()
            .map(|entry| entry.digest.to_string())
            .collect()
    };
    let (before, after, count) = (digests(old), digests(new), new.manifests.len());
    new.manifests.retain(|entry| {
        let subject = entry.annotations.get(SUBJECT_KEY).or(entry
            .annotations
            .get("com.amazon.soci.image-manifest-digest"));
        subject.is_none_or(|subject| after.contains(subject) || !before.contains(subject))
    });
    new.manifests.len() < count
}
