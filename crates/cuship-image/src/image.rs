//! One image, from its place to that of its output.

use cuship_base::{At, Error, Progress, unsafe_output};
use cuship_disk::Warnings;
use cuship_package::{Changes, Limits};

use crate::documents::Digest;
use crate::index::{Chooser, Node, Rebuilder};
use crate::location::{Route, Store};
use crate::options::ImageOptions;
use crate::platform::{Platform, Repacking, Stamp};
use crate::root::Root;
use crate::sink::{Delivery, Sink};
use crate::source::Source;

pub struct Image {
    /// Those that were chosen, unpacked.
    pub platforms: Vec<Platform>,
    pub warnings: Warnings,
    route: Route,
    source: Source,
    sink: Option<Sink>,
    root: Root,
    top: Node,
}

impl Image {
    pub fn open(
        route: Route,
        limits: Limits,
        options: &ImageOptions,
        progress: &dyn Progress,
    ) -> Result<Self, Error> {
        let input = route.input_path.as_path();
        let sink = route
            .output
            .as_ref()
            .map(|location| Sink::open(location, options));
        let sink = sink.transpose().at(&route.output_path)?;
        let source =
            Source::open(&route.input.store, &route.scratch(), limits, options).at(input)?;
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
                &source,
                limits,
                sink.is_some() && !can_mount,
                progress,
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
            sink,
            root,
            top,
        })
    }

    /// Where its nameless files go.
    pub fn scratch(&self) -> &std::path::Path {
        &self.source.scratch
    }

    /// Writes the output with the `changes` to each platform, and returns the size of their layers.
    pub fn write(
        &self,
        changes: Vec<Changes>,
        stamp: &Stamp,
        progress: &dyn Progress,
    ) -> Result<u64, Error> {
        let (route, source) = (&self.route, &self.source);
        let warn = |message: &str| self.warnings.add(&route.input_path, message.to_owned());
        let is_for_registry = matches!(self.sink, Some(Sink::Registry(_)));
        let how = Repacking {
            source,
            is_for_registry,
            stamp,
            progress,
            warn: &warn,
        };
        let is_changed = changes.iter().any(|changes| !changes.edits.is_empty());
        let mut manifests = Vec::new();
        for (platform, changes) in self.platforms.iter().zip(changes) {
            manifests.push((
                &platform.manifest,
                platform.rewritten(changes, &how).at(&route.input_path)?,
            ));
        }
        let size = manifests
            .iter()
            .flat_map(|(_, new)| &new.layers)
            .map(|layer| layer.size)
            .sum();
        let mut rebuilder = Rebuilder {
            source,
            manifests,
            converts_to_oci: !is_for_registry && !route.in_place,
            superseded: Vec::new(),
            drops_attestations: false,
        };
        let new = rebuilder.rebuild(&self.top).at(&route.input_path)?;
        let Some((sink, new)) = self
            .sink
            .as_ref()
            .zip(new)
            .filter(|_| is_changed || !route.in_place)
        else {
            return Ok(size);
        };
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
        };
        sink.write(&delivery).at(&route.output_path)?;
        Ok(size)
    }

    fn is_signed(&self, digest: &Digest) -> bool {
        let repository = self.source.repository();
        repository.map_or(self.root.has_attachments, |repository| {
            repository.has_attachments(digest.as_str())
        })
    }
}
