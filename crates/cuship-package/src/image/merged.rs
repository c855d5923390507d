//! The file system that a container sees: each layer laid over those before it.
//!
//! An entry replaces what had its name. `.wh.NAME` deletes `NAME` from the layers below, and
//! `.wh..wh..opq` all that they have in its directory. Links are followed inside the image only.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Bound;

use cuship_base::{At, Result, damaged};
use cuship_disk::Shared;

use crate::tarball::{Entry, Tar};

pub(super) const WHITEOUT_PREFIX: &str = ".wh.";
const OPAQUE_MARKER: &str = ".wh..wh..opq";
/// As many links as Linux follows in one path, and the longest path that it takes.
const MOST_LINKS: usize = 40;
const LONGEST_PATH: usize = 4096;

/// One entry of one layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct EntryId {
    pub layer: usize,
    pub index: usize,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Kind {
    Directory,
    /// With the entry that holds its contents, which all its hard links share.
    File(EntryId),
    Link(String),
    Special,
}

struct Node {
    kind: Kind,
    /// The last layer that made it or wrote in it.
    layer: usize,
}

/// What an entry made, whether or not that is still there.
pub(super) struct Placed {
    pub entry: EntryId,
    pub path: String,
    pub kind: Kind,
    /// Whether something else would come to light without it.
    pub covers: bool,
}

/// The files of an image, by paths that have no leading `/`.
pub struct FileSystem {
    pub(super) layers: Vec<Tar>,
    nodes: BTreeMap<String, Node>,
    pub(super) placed: Vec<Placed>,
    /// For each file that has lost a name, the last layer that took one.
    pub(super) hidden_by: HashMap<EntryId, usize>,
}

impl fmt::Debug for FileSystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FileSystem of {} layers", self.layers.len())
    }
}

fn join(directory: &str, name: &str) -> String {
    if directory.is_empty() {
        name.to_owned()
    } else {
        format!("{directory}/{name}")
    }
}

/// The directory and the last name.
pub(super) fn split(path: &str) -> (&str, &str) {
    let path = path.trim_end_matches('/');
    path.rsplit_once('/').unwrap_or(("", path))
}

impl FileSystem {
    pub(super) fn merge(layers: Vec<Tar>) -> Result<Self> {
        let mut merged = Self {
            layers: Vec::new(),
            nodes: BTreeMap::new(),
            placed: Vec::new(),
            hidden_by: HashMap::new(),
        };
        for (layer, tar) in layers.iter().enumerate() {
            for (index, entry) in tar.entries.iter().enumerate() {
                let place = || format!("layer {}: {:.200}", layer + 1, entry.name);
                merged
                    .apply(entry, EntryId { layer, index })
                    .within(place())?;
            }
        }
        Ok(Self { layers, ..merged })
    }

    fn apply(&mut self, entry: &Entry, id: EntryId) -> Result<()> {
        let (directory, name) = split(&entry.name);
        if ["", ".", ".."].contains(&name) || entry.kind.is_pax_global_extensions() {
            return Ok(());
        }
        let directory = self.follow(directory)?;
        self.enter(&directory, id.layer);
        if name == OPAQUE_MARKER {
            self.remove_below(&directory, id.layer, id.layer);
            return Ok(());
        }
        if let Some(hidden) = name.strip_prefix(WHITEOUT_PREFIX) {
            if !hidden.is_empty() {
                let path = join(&directory, hidden);
                self.remove_below(&path, id.layer, id.layer);
                self.remove(&path, id.layer, id.layer);
            }
            return Ok(());
        }

        let (path, kind) = (join(&directory, name), self.kind_of(entry, id)?);
        let covers = self
            .nodes
            .get(&path)
            .is_some_and(|old| old.kind != Kind::Directory || kind != Kind::Directory);
        if covers {
            self.remove_below(&path, usize::MAX, id.layer);
            self.remove(&path, usize::MAX, id.layer);
        }
        self.nodes.insert(
            path.clone(),
            Node {
                kind: kind.clone(),
                layer: id.layer,
            },
        );
        self.placed.push(Placed {
            entry: id,
            path,
            kind,
            covers,
        });
        Ok(())
    }

    fn kind_of(&self, entry: &Entry, id: EntryId) -> Result<Kind> {
        let target = entry.link.as_deref().unwrap_or_default();
        if entry.kind.is_hard_link() {
            let (directory, name) = split(target);
            return match self.nodes.get(&join(&self.follow(directory)?, name)) {
                Some(node) if node.kind != Kind::Directory => Ok(node.kind.clone()),
                _ => Err(damaged(format!(
                    "it is a hard link to {target:.200}, and no such file comes before it"
                ))),
            };
        }
        // The oldest tar files mark a directory by its name alone.
        Ok(
            if entry.kind.is_dir() || (entry.is_file() && entry.name.ends_with('/')) {
                Kind::Directory
            } else if entry.is_file() {
                Kind::File(id)
            } else if entry.kind.is_symlink() {
                Kind::Link(target.to_owned())
            } else {
                Kind::Special
            },
        )
    }

    /// Makes the directories that an entry implies, and notes that this layer has written in them.
    fn enter(&mut self, mut directory: &str, layer: usize) {
        while !directory.is_empty() {
            match self.nodes.get_mut(directory) {
                Some(node) if node.kind == Kind::Directory && node.layer == layer => return,
                Some(node) if node.kind == Kind::Directory => node.layer = layer,
                _ => {
                    self.remove(directory, usize::MAX, layer);
                    self.nodes.insert(
                        directory.to_owned(),
                        Node {
                            kind: Kind::Directory,
                            layer,
                        },
                    );
                }
            }
            directory = split(directory).0;
        }
    }

    /// Has layer `by` remove a node, if a layer before `older_than` made it.
    fn remove(&mut self, path: &str, older_than: usize, by: usize) {
        if self
            .nodes
            .get(path)
            .is_some_and(|node| node.layer < older_than)
            && let Some(Node {
                kind: Kind::File(file),
                ..
            }) = self.nodes.remove(path)
        {
            self.hidden_by.insert(file, by);
        }
    }

    fn remove_below(&mut self, directory: &str, older_than: usize, by: usize) {
        let paths: Vec<String> = self.below(directory).map(str::to_owned).collect();
        for path in paths {
            self.remove(&path, older_than, by);
        }
    }

    fn below(&self, directory: &str) -> impl Iterator<Item = &str> {
        let prefix = join(directory, "");
        let after = self
            .nodes
            .range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        after
            .map(|(path, _)| path.as_str())
            .take_while(move |path| path.starts_with(&prefix))
    }

    /// The path with no link or `..` in it, whether or not it exists. Neither leads above the root.
    fn follow(&self, path: &str) -> Result<String> {
        let mut resolved = String::new();
        let mut rest: Vec<&str> = path.rsplit('/').collect();
        let mut links = 0;
        while let Some(name) = rest.pop() {
            match name {
                "" | "." => {}
                ".." => resolved.truncate(split(&resolved).0.len()),
                _ => {
                    let next = join(&resolved, name);
                    let Some(Node {
                        kind: Kind::Link(target),
                        ..
                    }) = self.nodes.get(&next)
                    else {
                        if next.len() > LONGEST_PATH {
                            return Err(damaged("its path is too long for any file system"));
                        }
                        resolved = next;
                        continue;
                    };
                    links += 1;
                    if links > MOST_LINKS || target.len() > LONGEST_PATH {
                        return Err(damaged("its path leads through a loop of links"));
                    }
                    if target.starts_with('/') {
                        resolved.clear();
                    }
                    rest.extend(target.rsplit('/'));
                }
            }
        }
        Ok(resolved)
    }

    pub(super) fn entry(&self, id: EntryId) -> (&Tar, &Entry) {
        let tar = &self.layers[id.layer];
        (tar, &tar.entries[id.index])
    }

    pub(super) fn visible(&self) -> impl Iterator<Item = (&str, &Kind)> {
        self.nodes
            .iter()
            .map(|(path, node)| (path.as_str(), &node.kind))
    }

    pub(super) fn is_loop(&self, path: &str) -> bool {
        self.follow(path).is_err()
    }

    pub(super) fn file_at(&self, path: &str) -> Option<EntryId> {
        match self.nodes.get(path)?.kind {
            Kind::File(file) => Some(file),
            _ => None,
        }
    }

    /// The path with no link or `..` in it, if it exists.
    pub fn resolve(&self, path: &str) -> Option<String> {
        self.follow(path)
            .ok()
            .filter(|path| path.is_empty() || self.nodes.contains_key(path))
    }

    /// The contents of a regular file.
    pub fn read(&self, path: &str) -> Option<Shared> {
        let (tar, entry) = self.entry(self.file_at(&self.resolve(path)?)?);
        tar.expand(entry, &std::env::temp_dir()).ok()
    }

    /// The names in a directory, sorted.
    pub fn list(&self, directory: &str) -> Vec<String> {
        let Some(directory) = self.resolve(directory) else {
            return Vec::new();
        };
        let inside = self
            .below(&directory)
            .map(split)
            .filter(|(parent, _)| *parent == directory);
        inside.map(|(_, name)| name.to_owned()).collect()
    }
}
