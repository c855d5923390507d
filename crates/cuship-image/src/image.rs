//! One image, from its place to that of its output.

use crate::fetch::Fetcher;
use crate::rewrite::{Rewriter, Stamp};
use cuship_base::{At, Error, Progress, unsafe_output};
use cuship_disk::Shared;
use cuship_disk::Warnings;
use cuship_package::{Changes, Limits};
use std::sync::Arc;

use crate::documents::Digest;
use crate::index::{Chooser, Node, Rebuilder};
use crate::location::{Route, Store};
use crate::options::ImageOptions;
use crate::platform::Platform;
use crate::root::Root;
use crate::sink::{Delivery, Sink};
use crate::source::Source;

pub struct Image {
    /// Those that were chosen, unpacked.
    pub platforms: Vec<Platform>,
    pub warnings: Warnings,
    route: Route,
    source: Arc<Source>,
    options: ImageOptions,
    sink: Option<Sink>,
    root: Root,
    top: Node,
}

pub struct WrittenImage {
    /// Of its layers.
    pub size: u64,
    /// Of its manifest or index.
    pub digest: String,
}

impl Image {
    pub fn open(
        route: Route,
        limits: Limits,
        options: &ImageOptions,
        progress: &Arc<dyn Progress>,
    ) -> Result<Self, Error> {
        let input = route.input_path.as_path();
        let sink = route
            .output
            .as_ref()
            .map(|location| Sink::open(location, options));
        let sink = sink.transpose().at(&route.output_path)?;
        let source = Arc::new(
            Source::open(&route.input.store, &route.scratch(), limits, options).at(input)?,
        );
        let root = Root::find(
            &source,
            route.input.tag.as_deref().or(options.tag.as_deref()),
        )
        .at(input)?;
        if route.in_place && root.has_neighbours && matches!(route.input.store, Store::Archive(_)) {
            return Err(unsafe_output(
                "--in-place would lose the other images in this tarball; use -o",
            ))
            .at(input);
        }
        let mut chooser = Chooser::new(&source, options, route.in_place);
        let (top, warnings) = (
            chooser.choose(&root.descriptor).at(input)?,
            Warnings::default(),
        );
        chooser
            .warnings
            .into_iter()
            .for_each(|warning| warnings.add(input, warning));

        let can_mount = matches!((&sink, source.repository()), (Some(Sink::Registry(to)), Some(from)) if to.is_beside(from));
        let open = |manifest| {
            Platform::open(
                manifest,
                Fetcher {
                    source: source.clone(),
                    budget: cuship_package::Budget::new(limits, 0),
                    cache: options.cache.clone(),
                    progress: progress.clone(),
                    keeps_blobs: sink.is_some() && !can_mount,
                },
            )
        };
        let platforms = chooser
            .chosen
            .into_iter()
            .map(open)
            .collect::<Result<_, _>>()
            .at(input)?;
        Ok(Self {
            platforms,
            warnings,
            route,
            source,
            options: options.clone(),
            sink,
            root,
            top,
        })
    }

    /// Where its nameless files go.
    pub fn scratch(&self) -> &std::path::Path {
        &self.source.scratch
    }

    /// Writes the output with the `changes` to each platform. `make` gives the contents of a platform's entries whose
    /// edit is only known, in case they are needed.
    pub fn write(
        &self,
        changes: Vec<Changes>,
        make: &(impl Fn(usize, &[usize]) -> cuship_base::Result<Vec<Shared>> + Sync),
        stamp: &Stamp,
        progress: &dyn Progress,
    ) -> Result<WrittenImage, Error> {
        let (route, source, options) = (&self.route, &*self.source, &self.options);
        let sink = self.sink.as_ref().expect("it was opened with an output");
        let warn = |message: &str| self.warnings.add(&route.input_path, message.to_owned());
        let is_changed = changes.iter().any(|changes| !changes.edits.is_empty());
        let mut manifests = Vec::new();
        for (index, (platform, changes)) in self.platforms.iter().zip(changes).enumerate() {
            if route.in_place && !is_changed {
                manifests.push((&platform.manifest, platform.manifest.clone()));
                continue;
            }
            let rewriter = Rewriter {
                platform,
                source,
                sink,
                options,
                make: &|entries| make(index, entries),
                progress,
                warn: &warn,
            };
            manifests.push((
                &platform.manifest,
                rewriter.run(changes, stamp).at(&route.input_path)?,
            ));
        }
        // Docker's own format has no name for zstd.
        let needs_oci = options.compression == Some(crate::LayerCompression::Zstd);
        let size = manifests
            .iter()
            .flat_map(|(_, new)| &new.layers)
            .map(|layer| layer.size)
            .sum();
        let mut rebuilder = Rebuilder {
            source,
            manifests,
            converts_to_oci: needs_oci || !(matches!(sink, Sink::Registry(_)) || route.in_place),
            superseded: Vec::new(),
            drops_attestations: false,
        };
        let new = rebuilder.rebuild(&self.top).at(&route.input_path)?;
        let Some(new) = new.filter(|_| is_changed || !route.in_place) else {
            return Ok(WrittenImage {
                size,
                digest: self.root.descriptor.digest.to_string(),
            });
        };
        let digest = new.digest.to_string();
        if rebuilder.drops_attestations && is_changed {
            warn("its attestations describe the old image, and were left out");
        }
        if rebuilder
            .superseded
            .iter()
            .any(|digest| self.is_signed(digest))
        {
            warn(
                "the signatures and attestations that are attached to it do not hold for the output; sign that anew",
            );
        }
        let tag = route
            .output
            .as_ref()
            .and_then(|location| location.tag.as_deref());
        let delivery = Delivery {
            source,
            old: &self.root,
            new,
            tag,
            in_place: route.in_place,
            progress,
            warnings: &self.warnings,
            path: &route.output_path,
        };
        sink.write(&delivery).at(&route.output_path)?;
        Ok(WrittenImage { size, digest })
    }

    fn is_signed(&self, digest: &Digest) -> bool {
        let repository = self.source.repository();
        repository.map_or(self.root.has_attachments, |repository| {
            repository.has_attachments(digest.as_str())
        })
    }
}
