//! Writing the changes to one platform back into its layers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cuship_base::{Progress, Result, heaviest_first};
use cuship_disk::Shared;
use cuship_package::format::compression::{Compression, Contents};
use cuship_package::format::tar::TarEdit;
use cuship_package::record::Listing;
use cuship_package::{Changes, Edit, NOTE_NAME, View, Volume};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use crate::documents::{self, Descriptor, Digest, Manifest};
use crate::merged::LayerEdit;
use crate::options::ImageOptions;
use crate::platform::Platform;
use crate::sink::Sink;
use crate::source::Source;
use crate::{layer, own_layer};

const LAZY_PULL_WARNING: &str = "its index for lazy pulls (eStargz, zstd:chunked or SOCI) no longer holds, and was left out; convert the output again";
/// BuildKit's inline cache, which says which step made which of the old layers.
const INLINE_CACHE_KEY: &str = "moby.buildkit.cache.v0";

/// What a rewrite adds to the configuration.
#[derive(Debug, Clone, Default)]
pub struct Stamp {
    /// A line for its history.
    pub command: String,
    /// Labels, by key.
    pub labels: Vec<(String, String)>,
}

/// Makes the contents of entries whose edit is [`Edit::Known`].
pub(crate) type Make<'m> = &'m (dyn Fn(&[usize]) -> Result<Vec<Shared>> + Sync);

pub(crate) struct Rewriter<'r> {
    pub platform: &'r Platform,
    pub source: &'r Source,
    pub sink: &'r Sink,
    pub options: &'r ImageOptions,
    pub make: Make<'r>,
    pub progress: &'r dyn Progress,
    pub warn: &'r (dyn Fn(&str) + Sync),
}

/// A layer of the output, which is at its destination or known to the source.
#[derive(Serialize, Deserialize)]
struct Written {
    digest: Digest,
    size: u64,
    diff_id: Digest,
    compression: Compression,
}

type LayerEdits = BTreeMap<usize, LayerEdit>;

/// The hashes of the new contents, by the index of the merged entry.
fn hashes(changes: &Changes) -> BTreeMap<usize, u128> {
    let hash = |(&index, edit): (&usize, &Edit)| match edit {
        Edit::Replace(contents) => Some((index, xxh3_128(contents))),
        Edit::Known(hash) => Some((index, *hash)),
        Edit::Link(_) | Edit::Remove => None,
    };
    changes.edits.iter().filter_map(hash).collect()
}

impl Rewriter<'_> {
    /// Returns the manifest of the result.
    pub(crate) fn run(&self, mut changes: Changes, stamp: &Stamp) -> Result<Manifest> {
        let (mut manifest, mut config) =
            (self.platform.manifest.clone(), self.platform.config.clone());
        let is_changed = !changes.edits.is_empty();
        let hashes = if self.options.cache.is_some() {
            hashes(&changes)
        } else {
            BTreeMap::new()
        };
        let own_files = if is_changed {
            self.own_files(&mut changes, &hashes)?
        } else {
            BTreeMap::new()
        };
        let layers = &self.platform.files.layers;
        let mut edits = self.platform.files.edits_by_layer(&changes);
        for (index, stored) in layers.iter().enumerate() {
            let is_plain = stored.knowledge.compression == Compression::None;
            if is_plain && self.compression_for(Compression::None) != Compression::None {
                edits.entry(index).or_default();
            }
        }
        if edits.is_empty() {
            return Ok(manifest);
        }

        let is_dockers = manifest.media_type.as_deref() == Some(documents::DOCKER_MANIFEST);
        let edits = Vec::from_iter(edits);
        let written = heaviest_first(
            &edits,
            |(index, _)| layers[*index].descriptor.size,
            |(index, edits)| self.layer(*index, edits, &changes, &hashes),
        );
        let mut had_lazy_index = false;
        for ((index, _), written) in edits.iter().zip(written) {
            let (written, descriptor) = (written?, &mut manifest.layers[*index]);
            *descriptor = descriptor.redirected_to(written.digest, written.size);
            descriptor.media_type = documents::layer_media_type(written.compression, is_dockers);
            had_lazy_index |= descriptor
                .annotations
                .keys()
                .any(|key| layer::is_for_lazy_pulls(key));
            descriptor
                .annotations
                .retain(|key, _| !layer::is_for_lazy_pulls(key));
            config["rootfs"]["diff_ids"][index] = json!(written.diff_id);
        }
        if let Some(Value::Object(annotations)) = manifest.other.get_mut("annotations") {
            had_lazy_index |= annotations.keys().any(|key| layer::is_for_lazy_pulls(key));
            annotations.retain(|key, _| !layer::is_for_lazy_pulls(key));
        }
        if had_lazy_index {
            (self.warn)(LAZY_PULL_WARNING);
        }
        if !own_files.is_empty() {
            let plain = own_layer::of(&own_files, &self.platform.files)?;
            let written = self.write(
                &|out| out.write_all(&plain),
                self.compression_for(Compression::Gzip),
            )?;
            manifest.layers.push(Descriptor::new(
                &documents::layer_media_type(written.compression, is_dockers),
                written.digest,
                written.size as usize,
            ));
            config["rootfs"]["diff_ids"]
                .as_array_mut()
                .into_iter()
                .for_each(|ids| ids.push(json!(written.diff_id)));
        }
        if is_changed {
            add_step(&mut config, stamp, !own_files.is_empty());
            let text = serde_json::to_vec(&config)?;
            self.source.add(&text)?;
            manifest.config = manifest.config.redirected(&text);
        }
        Ok(manifest)
    }

    fn compression_for(&self, old: Compression) -> Compression {
        self.options.compression.unwrap_or(match old {
            Compression::Zstd => old,
            Compression::None if !matches!(self.sink, Sink::Registry(_)) => old,
            _ => Compression::Gzip,
        })
    }

    /// Takes what goes in the last layer out of the changes, and adds the records that they put out of date.
    fn own_files(
        &self,
        changes: &mut Changes,
        hashes: &BTreeMap<usize, u128>,
    ) -> Result<BTreeMap<PathBuf, Shared>> {
        let (platform, mut files) = (self.platform, std::mem::take(&mut changes.added));
        let entries = platform.entries();
        let note = changes
            .edits
            .keys()
            .copied()
            .find(|&index| entries[index].path == Path::new(NOTE_NAME));
        if let Some(Edit::Replace(text)) = note.and_then(|index| changes.edits.remove(&index)) {
            files.insert(NOTE_NAME.into(), text);
        }
        let (view, mut warnings) = (View::of(entries), Vec::new());
        for listing in Listing::all(platform, changes) {
            let listed = listing.changed_entries(platform, &view, changes)?;
            let news: Vec<_> = listed
                .iter()
                .map(|index| (&entries[*index].path, hashes.get(index)))
                .collect();
            let topic = format!("record after {}", xxh3_128(format!("{news:?}").as_bytes()));
            let mut text = platform
                .recall(listing.index, &topic)
                .map(String::into_bytes);
            if text.is_none() && !listed.is_empty() {
                self.make_known(BTreeSet::from_iter(listed), changes)?;
                text = listing.refreshed(platform, &view, changes, &mut warnings)?;
                platform.memorize(listing.index, &topic, &|| {
                    String::from_utf8(text.clone()?).ok()
                });
            }
            if let Some(text) = text.map(Shared::from) {
                files.extend(
                    entries[listing.index]
                        .paths()
                        .map(|path| (path.to_owned(), text.clone())),
                );
            }
        }
        warnings.iter().for_each(|warning| (self.warn)(warning));
        Ok(files)
    }

    fn make_known(&self, entries: BTreeSet<usize>, changes: &mut Changes) -> Result<()> {
        let known: Vec<usize> = entries
            .into_iter()
            .filter(|index| matches!(changes.edits[index], Edit::Known(_)))
            .collect();
        let made = (self.make)(&known)?;
        changes
            .edits
            .extend(known.into_iter().zip(made.into_iter().map(Edit::Replace)));
        Ok(())
    }

    /// The result depends on the layer and its edits alone, and so they are its key in the cache.
    fn layer(
        &self,
        index: usize,
        edits: &LayerEdits,
        changes: &Changes,
        hashes: &BTreeMap<usize, u128>,
    ) -> Result<Written> {
        let stored = &self.platform.files.layers[index];
        let compression = self.compression_for(stored.knowledge.compression);
        let describe = |(place, edit): (&usize, &LayerEdit)| match edit {
            LayerEdit::Replace(entry) => format!("{place} {:?}", hashes.get(entry)),
            edit => format!("{place} {edit:?}"),
        };
        let key = format!(
            "result of {} as {compression:?} with {:?}",
            stored.diff_id,
            Vec::from_iter(edits.iter().map(describe))
        );
        let cache = self.options.cache.as_ref();
        if let Some(known) = cache.and_then(|cache| cache.get::<Written>(&key))
            && self.sink.has(&known.digest)?
        {
            return Ok(known);
        }

        let is_known = |edit: &LayerEdit| match edit {
            LayerEdit::Replace(entry) if matches!(changes.edits[entry], Edit::Known(_)) => {
                Some(*entry)
            }
            _ => None,
        };
        let mut made =
            (self.make)(&Vec::from_iter(edits.values().filter_map(is_known)))?.into_iter();
        let for_tar = |(&place, edit): (&usize, &LayerEdit)| {
            (
                place,
                match edit {
                    LayerEdit::Replace(entry) => TarEdit::Replace(match &changes.edits[entry] {
                        Edit::Replace(contents) => contents.clone(),
                        _ => made.next().expect("one was made for each"),
                    }),
                    LayerEdit::Empty => TarEdit::Replace(Vec::new().into()),
                    LayerEdit::Link(target) => TarEdit::Link(*target),
                    LayerEdit::Drop => TarEdit::Drop,
                    LayerEdit::Supplant(name) => TarEdit::Supplant(name.clone()),
                },
            )
        };
        let (tar, edits) = (
            stored.tar()?,
            BTreeMap::from_iter(edits.iter().map(for_tar)),
        );
        let plain: Contents = &|out| match edits.is_empty() {
            true => out.write_all(&tar.bytes()),
            false => tar.write_plain(&edits, &BTreeMap::new(), out),
        };
        let written = self.write(plain, compression)?;
        cache.inspect(|cache| cache.put(&key, &written));
        Ok(written)
    }

    /// A registry gets the layer at once, while others are still being compressed.
    fn write(&self, plain: Contents, compression: Compression) -> Result<Written> {
        let place = self.sink.place_for_layers();
        let packed = layer::pack(
            plain,
            compression,
            place.as_ref().unwrap_or(&self.platform.scratch),
            self.progress,
        )?;
        let blob = Shared::from(packed.blob.map()?);
        let written = Written {
            digest: packed.digest,
            size: blob.len() as u64,
            diff_id: packed.diff_id,
            compression,
        };
        match self.sink {
            Sink::Registry(_) if self.sink.has(&written.digest)? => {}
            Sink::Registry(repository) => repository
                .upload(written.digest.as_str(), &blob)
                .map_err(|fault| fault.within(format!("cannot push {}", written.digest)))?,
            Sink::Layout(..) | Sink::Archive(_) => self.source.remember(&written.digest, blob),
        }
        self.sink.offer(&written.digest, packed.blob, written.size);
        Ok(written)
    }
}

/// The new step takes the image's own time, so that the same input gives the same bytes.
fn add_step(config: &mut Value, stamp: &Stamp, has_layer: bool) {
    config
        .as_object_mut()
        .map(|fields| fields.shift_remove(INLINE_CACHE_KEY));
    for (key, value) in &stamp.labels {
        let labels = &mut config["config"]["Labels"];
        if !labels.is_object() {
            *labels = json!({});
        }
        labels[key] = json!(value);
    }
    let mut step = json!({ "created_by": stamp.command });
    if !has_layer {
        step["empty_layer"] = true.into();
    }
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
