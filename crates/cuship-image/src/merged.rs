//! The file system that a container sees: each layer laid over those before it.
//!
//! An entry replaces what had its name. `.wh.NAME` deletes `NAME` from the layers below, and
//! `.wh..wh..opq` all that they have in its directory. Links are followed inside the image only.

use crate::member::{Attributes, Member};
use crate::stored::StoredLayer;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cuship_base::{Result, damaged};
use cuship_disk::Shared;
use cuship_package::{Changes, Edit, Entry, EntryKind, follow_links};

const WHITEOUT_PREFIX: &str = ".wh.";
const OPAQUE_MARKER: &str = ".wh..wh..opq";

/// One entry of one layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    layer: usize,
    index: usize,
}

#[derive(Clone)]
struct Node {
    kind: EntryKind,
    /// For a file, the entry that holds its contents, which all its hard links share.
    contents: Option<Place>,
    /// The entry with its owner and mode. A directory may only be implied.
    described_by: Option<Place>,
    /// The last layer that made it or wrote in it.
    layer: usize,
}

/// What an entry made, whether or not that is still there.
struct Made {
    by: Place,
    path: PathBuf,
    node: Node,
    /// Whether something else would come to light without it.
    covers: bool,
}

/// The layers that have been laid so far.
#[derive(Default)]
struct Overlay {
    /// By paths that have no leading `/`.
    nodes: BTreeMap<PathBuf, Node>,
    made: Vec<Made>,
    /// For each file that has lost a name, the last layer that took one.
    hidden_by: HashMap<Place, usize>,
}

/// What becomes of one entry of a layer.
#[derive(Debug)]
pub(crate) enum LayerEdit {
    /// It gets the new contents of the merged entry with this index.
    Replace(usize),
    Empty,
    /// It becomes a hard link to the layer's entry with this index.
    Link(usize),
    Drop,
    /// A whiteout of this name takes its place.
    Supplant(PathBuf),
}

pub(crate) struct Files {
    pub layers: Vec<StoredLayer>,
    /// What a container sees, and then the files that later layers hide, which are still downloaded.
    pub entries: Arc<[Entry]>,
    /// Of each entry that is a file.
    contents: Vec<Option<Place>>,
    overlay: Overlay,
}

impl Files {
    pub(crate) fn merge(layers: Vec<StoredLayer>) -> Result<Self> {
        let mut overlay = Overlay::default();
        for (layer, stored) in layers.iter().enumerate() {
            for (index, entry) in stored.knowledge.members.iter().enumerate() {
                let place =
                    || format!("layer {}: {:.200}", layer + 1, entry.path.to_string_lossy());
                overlay
                    .lay(entry, Place { layer, index })
                    .map_err(|fault| fault.within(place()))?;
            }
        }
        let unpacked: Vec<u64> = layers
            .iter()
            .map(|stored| {
                stored
                    .knowledge
                    .members
                    .iter()
                    .map(|member| member.size)
                    .sum()
            })
            .collect();
        let describe = |path: &Path, node: &Node| {
            let mut entry = Entry {
                path: path.to_owned(),
                kind: node.kind.clone(),
                ..Entry::default()
            };
            if let Some(Place { layer, index }) = node.contents {
                entry.size = layers[layer].knowledge.members[index].size;
                // A layer is compressed as a whole.
                let share = u128::from(layers[layer].descriptor.size) * u128::from(entry.size)
                    / u128::from(unpacked[layer].max(1));
                (entry.download_size, entry.layer) = (Some(share as u64), Some(layer));
            }
            entry
        };
        let (mut entries, mut contents, mut indices) =
            (Vec::<Entry>::new(), Vec::new(), HashMap::new());
        for (path, node) in &overlay.nodes {
            let index = node.contents.map_or(entries.len(), |place| {
                *indices.entry(place).or_insert(entries.len())
            });
            if let Some(first) = entries.get_mut(index) {
                first.aliases.push(path.clone());
            } else {
                entries.push(describe(path, node));
                contents.push(node.contents);
            }
        }
        for made in &overlay.made {
            if made.node.contents == Some(made.by) && !indices.contains_key(&made.by) {
                entries.push(Entry {
                    hidden_by: overlay.hidden_by.get(&made.by).copied(),
                    ..describe(&made.path, &made.node)
                });
                contents.push(Some(made.by));
            }
        }
        Ok(Self {
            layers,
            entries: entries.into(),
            contents,
            overlay,
        })
    }

    pub(crate) fn read(&self, index: usize, scratch: &Path) -> Result<Shared> {
        let place = self.contents[index].ok_or_else(|| damaged("it is not a regular file"))?;
        self.layers[place.layer]
            .tar()?
            .contents(place.index, scratch)
    }

    /// The layer that holds a file, and the file's index there.
    pub(crate) fn home_of(&self, index: usize) -> Option<(&StoredLayer, usize)> {
        self.contents[index].map(|place| (&self.layers[place.layer], place.index))
    }

    /// The owner and mode that a container sees at a path, unless no layer states them.
    pub(crate) fn attributes_at(&self, path: &Path) -> Option<Attributes> {
        let Place { layer, index } = self.overlay.nodes.get(path)?.described_by?;
        Some(self.layers[layer].knowledge.members[index].attributes)
    }

    /// A hard link cannot lead into another layer, since each is unpacked on its own.
    pub(crate) fn link_attributes(&self, index: usize) -> Option<String> {
        let Place { layer, index } = self.contents[index]?;
        let stored = &self.layers[layer];
        let attributes = stored
            .recall(index, "attributes")
            .or_else(|| stored.tar().ok()?.link_attributes(index))?;
        stored.memorize(index, "attributes", &|| Some(attributes.clone()));
        Some(format!("{layer} {attributes}"))
    }

    pub(crate) fn is_loop(&self, index: usize) -> bool {
        self.overlay.follow(&self.entries[index].path).is_err()
    }

    /// For each layer that changes, the edits by the index of its entry.
    pub(crate) fn edits_by_layer(
        &self,
        changes: &Changes,
    ) -> BTreeMap<usize, BTreeMap<usize, LayerEdit>> {
        let mut edits = BTreeMap::<_, BTreeMap<_, _>>::new();
        let mut set = |place: Place, edit| {
            _ = edits
                .entry(place.layer)
                .or_default()
                .insert(place.index, edit)
        };
        let (mut removed_files, mut removed_paths) = (HashSet::new(), HashSet::new());
        let mut linked = HashMap::new();
        for (&index, edit) in &changes.edits {
            let entry = &self.entries[index];
            match (edit, self.contents[index]) {
                (Edit::Replace(_) | Edit::Known(_), Some(place)) => {
                    set(place, LayerEdit::Replace(index))
                }
                (&Edit::Link(original), Some(place)) => {
                    linked.extend(self.contents[original].map(|target| (place, target)))
                }
                // A hidden file keeps its entry, since that may hide another or be the target of a hard link.
                (Edit::Remove, Some(place)) if entry.hidden_by.is_some() => {
                    set(place, LayerEdit::Empty)
                }
                (_, place) => {
                    removed_files.extend(place);
                    removed_paths.extend(entry.paths());
                }
            }
        }
        // Every entry that ever named a removed file goes, so that no hard link is left without its target.
        for made in &self.overlay.made {
            if let Some(target) = made
                .node
                .contents
                .and_then(|place| linked.get(&place))
                .filter(|target| target.layer == made.by.layer)
            {
                set(made.by, LayerEdit::Link(target.index));
            }
            let goes = match made.node.contents {
                Some(place) => removed_files.contains(&place),
                None => {
                    removed_paths.contains(made.path.as_path())
                        && !(made.covers && made.node.kind == EntryKind::Directory)
                }
            };
            if goes && made.covers {
                let mut whiteout = OsString::from(WHITEOUT_PREFIX);
                whiteout.push(made.path.file_name().unwrap_or_default());
                set(
                    made.by,
                    LayerEdit::Supplant(made.path.with_file_name(whiteout)),
                );
            } else if goes {
                set(made.by, LayerEdit::Drop);
            }
        }
        edits
    }
}

impl Overlay {
    fn lay(&mut self, entry: &Member, by: Place) -> Result<()> {
        let Some((directory, name)) = entry
            .path
            .parent()
            .zip(entry.path.file_name())
            .filter(|_| entry.kind.is_some())
        else {
            return Ok(());
        };
        let directory = self.follow(directory)?;
        self.enter(&directory, by.layer);
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT_PREFIX.as_bytes()) {
            if name == OPAQUE_MARKER {
                self.remove(&directory, by.layer, by.layer);
            } else if !hidden.is_empty() {
                self.remove(
                    &directory.join(OsStr::from_bytes(hidden)),
                    by.layer,
                    by.layer,
                );
            }
            return Ok(());
        }
        let (path, node) = (directory.join(name), self.node_of(entry, by)?);
        let covers = self.nodes.get(&path).is_some_and(|old| {
            old.kind != EntryKind::Directory || node.kind != EntryKind::Directory
        });
        if covers {
            self.remove(&path, usize::MAX, by.layer);
        }
        self.nodes.insert(path.clone(), node.clone());
        self.made.push(Made {
            by,
            path,
            node,
            covers,
        });
        Ok(())
    }

    fn node_of(&self, entry: &Member, by: Place) -> Result<Node> {
        let Some(target) = &entry.hard_link else {
            let kind = entry.kind.clone().unwrap_or_default();
            return Ok(Node {
                contents: (kind == EntryKind::File).then_some(by),
                described_by: Some(by),
                kind,
                layer: by.layer,
            });
        };
        let directory = self.follow(target.parent().unwrap_or(target))?;
        match self
            .nodes
            .get(&directory.join(target.file_name().unwrap_or_default()))
        {
            Some(node) if node.kind != EntryKind::Directory => Ok(Node {
                layer: by.layer,
                ..node.clone()
            }),
            _ => Err(damaged(format!(
                "it is a hard link to {:.200}, and no such file comes before it",
                target.to_string_lossy()
            ))),
        }
    }

    /// Makes the directories that an entry implies, and notes that this layer has written in them.
    fn enter(&mut self, directory: &Path, layer: usize) {
        for directory in directory
            .ancestors()
            .take_while(|path| path.file_name().is_some())
        {
            match self.nodes.get_mut(directory) {
                Some(node) if node.kind == EntryKind::Directory && node.layer == layer => return,
                Some(node) if node.kind == EntryKind::Directory => node.layer = layer,
                _ => {
                    let node = Node {
                        kind: EntryKind::Directory,
                        contents: None,
                        described_by: None,
                        layer,
                    };
                    let covered = self.nodes.insert(directory.to_owned(), node);
                    self.hidden_by
                        .extend(covered.and_then(|old| Some((old.contents?, layer))));
                }
            }
        }
    }

    /// Has layer `by` remove what the layers before `older_than` made at `top` and below it.
    fn remove(&mut self, top: &Path, older_than: usize, by: usize) {
        let from_top = self
            .nodes
            .range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        let old = from_top
            .take_while(|(path, _)| path.starts_with(top))
            .filter(|(_, node)| node.layer < older_than);
        for path in old.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            let contents = self.nodes.remove(&path).and_then(|node| node.contents);
            self.hidden_by.extend(contents.map(|place| (place, by)));
        }
    }

    fn follow(&self, path: &Path) -> Result<PathBuf> {
        follow_links(path, |path| match &self.nodes.get(path)?.kind {
            EntryKind::Link(target) => Some(target),
            _ => None,
        })
    }
}
