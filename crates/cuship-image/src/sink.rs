//! Writing an image to any kind of store. Blobs go first, and what names the image goes last, so that
//! a run that fails or is killed leaves every name as it was.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cuship_base::{Fault, Progress, Result, lock};
use cuship_disk::attributes::{Attributes, Node, Transfer};
use cuship_disk::{Mapped, Staged, Warnings, edit_shared, partial, paths};
use cuship_package::Kind;
use cuship_package::format::compression::{Compression, Effort};
use cuship_registry::Repository;

use crate::documents::{
    self, Annotations, Descriptor, Digest, Index, Manifest, NAME_KEY, SavedImage, TAG_KEY,
};
use crate::location::{DOCKER_MANIFEST, LAYOUT_INDEX, LAYOUT_MARKER, Location, Store};
use crate::options::ImageOptions;
use crate::root::{Root, annotations_for, repo_tag};
use crate::source::Source;

const LAYOUT_VERSION: &[u8] = br#"{"imageLayoutVersion":"1.0.0"}"#;
const BUFFER_SIZE: usize = 1 << 20;

type NewLayers = HashMap<Digest, Staged>;

pub(crate) enum Sink {
    /// With the large layers that were made for it, which need only their names.
    Layout(PathBuf, Mutex<NewLayers>),
    Archive(PathBuf),
    Registry(Box<Repository>),
}

/// An image that is ready to be written.
pub(crate) struct Delivery<'d> {
    /// It has the new blobs too.
    pub source: &'d Source,
    pub old: &'d Root,
    pub new: Descriptor,
    /// Another name than the input's.
    pub tag: Option<&'d str>,
    pub in_place: bool,
    pub progress: &'d dyn Progress,
    pub warnings: &'d Warnings,
    /// The output, for messages.
    pub path: &'d Path,
}

/// All that a manifest or index leads to and then itself, each once.
fn reachable(
    source: &Source,
    top: &Descriptor,
    found: &mut Vec<Descriptor>,
    depth: usize,
) -> Result<()> {
    const DEEPEST: usize = 16;
    if found.iter().any(|known| known.digest == top.digest) || top.is_foreign() || depth > DEEPEST {
        return Ok(());
    }
    let mut children = Vec::new();
    if top.is_index() {
        children = source.document::<Index>(top, "index")?.manifests;
        children.retain(|child| !source.lacks(child));
    } else if top.is_manifest() {
        let manifest: Manifest = source.document(top, "manifest")?;
        children = manifest.layers;
        children.push(manifest.config);
    }
    for child in &children {
        reachable(source, child, found, depth + 1)?;
    }
    found.push(top.clone());
    Ok(())
}

impl Sink {
    /// Logs in at once, so that a wrong password costs no download.
    pub(crate) fn open(location: &Location, options: &ImageOptions) -> Result<Self> {
        Ok(match &location.store {
            Store::Layout(directory) => Self::Layout(directory.clone(), Mutex::default()),
            Store::Archive(path) => Self::Archive(path.clone()),
            Store::Registry(reference) => Self::Registry(Box::new(Repository::connect(
                reference,
                &options.trust,
                true,
            )?)),
        })
    }

    /// Where to make a layer, if not with the other nameless files. A file gets its group and its ACL from its first directory.
    pub(crate) fn place_for_layers(&self) -> Option<PathBuf> {
        let Self::Layout(directory, _) = self else {
            return None;
        };
        let mut places = ["blobs/sha256", "blobs"]
            .into_iter()
            .map(|name| directory.join(name));
        places.find(|place| place.is_dir())
    }

    /// Offers the file of a new layer, which a layout can take as it is.
    pub(crate) fn offer(&self, digest: &Digest, layer: Staged, size: u64) {
        /// A smaller one is soon copied, and so need not hold a file open.
        const LARGE: u64 = 16 << 20;
        if let Self::Layout(_, new_layers) = self
            && size >= LARGE
        {
            lock(new_layers).insert(digest.clone(), layer);
        }
    }

    pub(crate) fn has(&self, digest: &Digest) -> Result<bool> {
        match self {
            Self::Layout(directory, _) => Ok(has_blob(directory, digest)),
            Self::Archive(_) => Ok(false),
            Self::Registry(repository) => repository.has(digest.as_str()),
        }
    }

    pub(crate) fn write(&self, delivery: &Delivery) -> Result<()> {
        let mut blobs = Vec::new();
        reachable(delivery.source, &delivery.new, &mut blobs, 0)?;
        match self {
            Self::Layout(directory, new_layers) => {
                let is_new = !directory.exists();
                fs::create_dir_all(directory)?;
                // Runs take turns, since one may remove a blob that the other has just counted on. Some file systems have no locks.
                let turn = fs::File::open(directory)?;
                let _ = turn.lock();
                let result = delivery.write_layout(directory, &blobs, &mut lock(new_layers));
                if result.is_err() && is_new && !directory.join(LAYOUT_INDEX).exists() {
                    let _ = fs::remove_dir_all(directory);
                }
                result
            }
            Self::Archive(path) => delivery.write_archive(path, &blobs),
            Self::Registry(repository) => delivery.push(repository, &blobs),
        }
    }
}

fn has_blob(layout: &Path, digest: &Digest) -> bool {
    Mapped::open(&layout.join(digest.blob_name()))
        .is_ok_and(|present| digest.verify(&present).is_ok())
}

/// What tells the entries of a layout's index apart.
fn name_key(annotations: &Annotations) -> [Option<&String>; 2] {
    [TAG_KEY, NAME_KEY].map(|key| annotations.get(key))
}

impl Delivery<'_> {
    fn entries(&self) -> Vec<Descriptor> {
        let names = self
            .tag
            .filter(|_| !self.in_place)
            .map_or(self.old.names.clone(), |tag| vec![annotations_for(tag)]);
        names
            .into_iter()
            .map(|annotations| Descriptor {
                annotations,
                ..self.new.clone()
            })
            .collect()
    }

    fn push(&self, repository: &Repository, blobs: &[Descriptor]) -> Result<()> {
        let mut old = Vec::new();
        reachable(self.source, &self.old.descriptor, &mut old, 0)?;
        let failed =
            |blob: &Descriptor, fault: Fault| fault.within(format!("cannot push {}", blob.digest));
        let push = |blob: &&Descriptor| {
            let (digest, origin) = (
                blob.digest.as_str(),
                self.source
                    .repository()
                    .filter(|_| old.iter().any(|old| old.digest == blob.digest)),
            );
            if !repository.has(digest)?
                && !origin.is_some_and(|origin| repository.mounts(digest, origin))
            {
                repository.upload(digest, &self.source.blob(blob)?)?;
                self.progress.advance(blob.size);
            }
            Ok(())
        };
        let (manifests, parts): (Vec<_>, Vec<_>) = blobs
            .iter()
            .partition(|blob| blob.is_index() || blob.is_manifest());
        cuship_base::heaviest_first(
            &parts,
            |blob| blob.size,
            |blob| push(blob).map_err(|fault| failed(blob, fault)),
        )
        .into_iter()
        .collect::<Result<()>>()?;
        for blob in manifests {
            let name = (blob.digest != self.new.digest).then_some(blob.digest.as_str());
            repository
                .put_manifest(name, &blob.media_type, &self.source.blob(blob)?)
                .map_err(|fault| failed(blob, fault))?;
        }
        Ok(())
    }

    fn write_layout(
        &self,
        directory: &Path,
        blobs: &[Descriptor],
        new_layers: &mut NewLayers,
    ) -> Result<()> {
        partial::sweep(directory);
        if !directory.join(LAYOUT_MARKER).exists() {
            Staged::write(&directory.join(LAYOUT_MARKER), LAYOUT_VERSION)?;
        }
        for blob in blobs {
            let path = directory.join(blob.digest.blob_name());
            if has_blob(directory, &blob.digest) {
                continue;
            }
            fs::create_dir_all(paths::parent(&path))?;
            partial::sweep(paths::parent(&path));
            let staged = match new_layers.remove(&blob.digest) {
                Some(layer) => layer,
                None => {
                    Staged::ordinary_in(paths::parent(&path))?.holding(&self.source.blob(blob)?)?
                }
            };
            staged.rename_to(&path)?;
        }
        let (entries, mut listed) = (self.entries(), Vec::new());
        edit_shared(&directory.join(LAYOUT_INDEX), self.warnings, |old| {
            let mut index = match old {
                Some(text) => documents::parse(text, LAYOUT_INDEX)?,
                None => Index::of(Vec::new()),
            };
            index
                .manifests
                .retain(|old| !entries.iter().any(|new| self.replaces(new, old)));
            index.manifests.extend(entries.iter().cloned());
            listed.clone_from(&index.manifests);
            Ok(Some(serde_json::to_vec(&index)?))
        })?;
        if self.in_place {
            self.remove_unused_blobs(directory, &listed)?;
        }
        Ok(())
    }

    /// Whether a new entry of a layout's index takes the place of an old one.
    fn replaces(&self, new: &Descriptor, old: &Descriptor) -> bool {
        match (name_key(&new.annotations), name_key(&old.annotations)) {
            ([None, None], [None, None]) if self.in_place => {
                !self.old.has_neighbours || old.digest == self.old.descriptor.digest
            }
            ([None, None], [None, None]) => old.digest == new.digest,
            ([tag, Some(name)], [old_tag, Some(old_name)]) => tag == old_tag && name == old_name,
            ([tag, _], [old_tag, _]) => tag.is_some() && tag == old_tag,
        }
    }

    /// Only those that the replaced image had, and that no listed image has.
    fn remove_unused_blobs(&self, directory: &Path, listed: &[Descriptor]) -> Result<()> {
        let (mut used, mut old) = (Vec::new(), Vec::new());
        for entry in listed {
            if !(entry.is_index() || entry.is_manifest())
                || reachable(self.source, entry, &mut used, 0).is_err()
            {
                // There is no telling what this one needs.
                return Ok(());
            }
        }
        // An unpacked `docker save` tarball names them a second time.
        if directory.join(DOCKER_MANIFEST).exists() {
            return Ok(());
        }
        reachable(self.source, &self.old.descriptor, &mut old, 0)?;
        let used: HashSet<Digest> = used.into_iter().map(|blob| blob.digest).collect();
        for blob in old.iter().filter(|blob| !used.contains(&blob.digest)) {
            let _ = fs::remove_file(directory.join(blob.digest.blob_name()));
        }
        Ok(())
    }

    /// `docker load` takes one platform from here, if it cannot take them all from the index.
    fn docker_manifest(&self, blobs: &[Descriptor]) -> Result<Vec<SavedImage>> {
        let repo_tags = match self.tag.filter(|_| !self.in_place) {
            Some(tag) => repo_tag(&annotations_for(tag)).into_iter().collect(),
            None => self.old.repo_tags.clone(),
        };
        let warn = |message: String| self.warnings.add(self.path, message);
        let mut manifests: Vec<_> = blobs.iter().filter(|blob| blob.is_manifest()).collect();
        manifests.sort_by_key(|blob| {
            blob.platform
                .as_ref()
                .is_some_and(|platform| platform.architecture != "amd64")
        });
        let platforms = manifests
            .iter()
            .filter_map(|blob| blob.platform.as_ref())
            .filter(|platform| platform.os != "unknown")
            .count();
        for blob in manifests {
            let manifest: Manifest = self.source.document(blob, "manifest")?;
            if manifest.config.is_image_config()
                && blob
                    .platform
                    .as_ref()
                    .is_none_or(|platform| platform.os == "linux")
            {
                if let Some(platform) = blob.platform.as_ref().filter(|_| platforms > 1) {
                    warn(format!(
                        "it holds {platforms} platforms, of which Docker's older image store loads only {platform}; --platform chooses another"
                    ));
                }
                if repo_tags.is_empty() {
                    warn("`docker load` will give it no name; write docker-archive:FILE:NAME for one".into());
                }
                let layers = manifest
                    .layers
                    .iter()
                    .map(|layer| layer.digest.blob_name())
                    .collect();
                return Ok(vec![SavedImage {
                    config: manifest.config.digest.blob_name(),
                    repo_tags,
                    layers,
                }]);
            }
        }
        Ok(Vec::new())
    }

    /// Writes what `docker save` now does: a layout, with the older list of layers beside its index.
    fn write_archive(&self, path: &Path, blobs: &[Descriptor]) -> Result<()> {
        let directory = paths::parent(path);
        partial::sweep(directory);
        let mut staged = Staged::ordinary_in(directory)?;
        let mut builder = tar::Builder::new(BufWriter::with_capacity(BUFFER_SIZE, staged.file()));
        let mut append = |name: &str, contents: &[u8]| {
            let mut header = tar::Header::new_gnu();
            header.set_size(contents.len() as u64);
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            builder.append_data(&mut header, name, contents)
        };
        append(LAYOUT_MARKER, LAYOUT_VERSION)?;
        append(
            LAYOUT_INDEX,
            &serde_json::to_vec(&Index::of(self.entries()))?,
        )?;
        append(
            DOCKER_MANIFEST,
            &serde_json::to_vec(&self.docker_manifest(blobs)?)?,
        )?;
        for blob in blobs {
            append(&blob.digest.blob_name(), &self.source.blob(blob)?)?;
        }
        builder.into_inner()?.flush()?;

        let kind = if self.in_place {
            Kind::at(path)
        } else {
            Kind::by_name(path)
        };
        if let Some(Kind::Tarball(compression)) =
            kind.filter(|kind| *kind != Kind::Tarball(Compression::None))
        {
            let packed = Staged::ordinary_in(directory)?;
            let plain = staged.map()?;
            compression.encode(&|out| out.write_all(&plain), packed.file(), Effort::Quick)?;
            staged = packed;
        }
        if !self.in_place {
            return Ok(staged.rename_to(path)?);
        }
        let attributes = Attributes::of(Node::Named(path))?;
        Ok(staged.persist(
            &[path.to_owned()],
            &attributes,
            Transfer::InPlace,
            self.warnings,
        )?)
    }
}
