//! Container images: OCI layouts, `docker save` tarballs, and images in registries.
//!
//! ```text
//! source ── root ── index ── platform ── layers ── merged view ── visits
//!                                                                   │
//!                        sink ── new manifests ── new layers ── edits
//! ```
//!
//! A visitor sees the files that a container would. What it changes is written back into the layer
//! that holds each file, and the other layers keep their digests.

mod contents;
mod documents;
mod hidden;
mod index;
mod layer;
mod location;
mod merged;
mod platform;
mod root;
mod sink;
mod source;

use std::path::Path;
use std::sync::Arc;

use cuship_base::{At, Error, Result, unsafe_output};
use cuship_disk::{Warnings, paths};
use serde::{Deserialize, Serialize};

use crate::destination::Target;
use crate::nested::Skips;
use crate::{Container, Limits, Member, Visitor, Walked};
use documents::Digest;
use location::Store;
use root::Root;
use sink::{Delivery, Sink};
use source::Source;

pub(crate) use location::{Location, Route};
pub use merged::FileSystem;

/// How a container image is chosen and reached.
#[derive(Debug, Clone, Default)]
pub struct ImageOptions {
    /// Which of the images in a layout or tarball to take: a tag, a whole name or a digest.
    pub tag: Option<String>,
    /// Such as `linux/amd64`. With none, every Linux platform is taken.
    pub platforms: Vec<String>,
    /// Whether a registry may be reached without TLS.
    pub plain_http: bool,
    /// Hosts outside a registry's own domain that may be given its credentials, to issue tokens.
    pub token_hosts: Vec<String>,
}

impl ImageOptions {
    fn trust(&self) -> cuship_registry::Trust<'_> {
        cuship_registry::Trust {
            plain_http: self.plain_http,
            token_hosts: &self.token_hosts,
        }
    }
}

/// One platform of an image.
#[derive(Debug, Clone)]
pub struct Image {
    /// Such as `linux/amd64`.
    pub platform: String,
    /// What the names of its members start with. Empty if no other platform was read.
    pub prefix: String,
    /// How many of the walk's members are its own.
    pub members: usize,
    /// The lowest first.
    pub layers: Vec<Layer>,
    /// `NAME=VALUE`, as a container gets them.
    pub environment: Vec<String>,
    /// Where a container starts.
    pub working_directory: String,
    /// What a container sees. A rewrite does not keep it.
    pub files: Option<Arc<FileSystem>>,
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

/// One walk through an image.
struct Walk<'w, V: Visitor> {
    route: &'w Route,
    options: &'w ImageOptions,
    limits: Limits,
    source: &'w Source<'w>,
    target: Option<&'w Target>,
    scratch: &'w Path,
    visitor: &'w V,
    warnings: &'w Warnings,
    skips: &'w Skips,
    is_for_registry: bool,
    converts_to_oci: bool,
    /// Whether downloaded layers will have to be uploaded or stored.
    keeps_blobs: bool,

    members: Vec<(Member, Option<V::Report>)>,
    images: Vec<Image>,
    new_size: u64,
    is_changed: bool,
    has_failures: bool,
    /// The manifests and indices that the output has new ones for.
    superseded: Vec<Digest>,
}

impl<V: Visitor> Walk<'_, V> {
    fn warn(&self, message: &str) {
        self.warnings
            .add(&self.route.input_path, message.to_owned());
    }

    fn warn_of_signatures(&self, root: &Root) {
        let is_signed = |digest: &Digest| match self.source.repository() {
            Some(repository) => repository.has_attachments(digest.as_str()),
            None => root.has_attachments,
        };
        if self.superseded.iter().any(is_signed) {
            self.warn("the signatures and attestations that are attached to it do not hold for the output; sign that anew");
        }
    }
}

pub(crate) fn walk<V: Visitor>(
    route: &Route,
    limits: Limits,
    options: &ImageOptions,
    visitor: &V,
) -> Result<Walked<V::Report>, Error> {
    let (input, output) = (route.input_path.as_path(), route.output_path.as_path());
    let local_output = route
        .output
        .as_ref()
        .and_then(|location| location.store.path());
    let scratch = match local_output {
        Some(path) if path.is_dir() => path.to_owned(),
        Some(path) => paths::parent(path).to_owned(),
        None => std::env::temp_dir(),
    };
    let sink = route
        .output
        .as_ref()
        .map(|location| Sink::open(location, options))
        .transpose()
        .at(output)?;
    let source = Source::open(&route.input.store, &scratch, limits, options).at(input)?;
    let root = Root::find(
        &source,
        route.input.tag.as_deref().or(options.tag.as_deref()),
    )
    .at(input)?;
    refuse_to_lose_neighbours(route, &root).at(input)?;

    let can_mount = matches!((&sink, source.repository()), (Some(Sink::Registry(to)), Some(from)) if to.is_beside(from));
    let target = sink.as_ref().map(|_| Target {
        path: output.to_owned(),
        in_place: route.in_place,
    });
    let mut walk = Walk {
        route,
        options,
        limits,
        source: &source,
        target: target.as_ref(),
        scratch: &scratch,
        visitor,
        warnings: &Warnings::default(),
        skips: &Skips::default(),
        is_for_registry: matches!(sink, Some(Sink::Registry(_))),
        converts_to_oci: local_output.is_some() && !route.in_place,
        keeps_blobs: sink.is_some() && !can_mount,
        members: Vec::new(),
        images: Vec::new(),
        new_size: 0,
        is_changed: false,
        has_failures: false,
        superseded: Vec::new(),
    };
    let top = walk.choose(&root.descriptor).at(input)?;
    let is_alone = top.chosen() == 1;
    let new = walk.process(top, is_alone).at(input)?;

    let is_worth_writing = walk.is_changed || !walk.has_failures;
    let mut new_size = None;
    if let (Some(sink), Some(new)) = (sink, new)
        && is_worth_writing
        && visitor.may_write()
    {
        if walk.is_changed || !route.in_place {
            walk.warn_of_signatures(&root);
            let tag = route
                .output
                .as_ref()
                .and_then(|location| location.tag.as_deref());
            let delivery = Delivery {
                source: &source,
                old: &root,
                new,
                tag,
                in_place: route.in_place,
                visitor,
                warnings: walk.warnings,
            };
            sink.write(&delivery).at(output)?;
        }
        new_size = Some(walk.new_size);
    }
    Ok(Walked {
        container: Container::Image,
        size: walk
            .images
            .iter()
            .flat_map(|image| &image.layers)
            .map(|layer| layer.size)
            .sum(),
        new_size,
        members: walk.members,
        errors: Vec::new(),
        warnings: walk.warnings.lines(),
        skipped: walk.skips.sorted(),
        images: walk.images,
    })
}

fn refuse_to_lose_neighbours(route: &Route, root: &Root) -> Result<()> {
    if route.in_place && root.has_neighbours && matches!(route.input.store, Store::Archive(_)) {
        return Err(unsafe_output(
            "--in-place would lose the other images in this tarball; use -o",
        ));
    }
    Ok(())
}
