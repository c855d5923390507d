//! The file system as the examined programs see it. Every access to a file goes through here.

use std::path::{Path, PathBuf};

use cuship_disk::{Mapped, Shared};
use cuship_inventory::{File, Input, Location};
use cuship_package::record::{Record, on_disk};
use cuship_package::{EntryKind, View, Volume, follow_links};
use foldhash::HashMap;

use super::object::{Object, Unusable};

pub(crate) struct Root<'r> {
    files: Files<'r>,
    working_directory: PathBuf,
}

enum Files<'r> {
    Machine,
    /// A container image or a package.
    Volume(&'r dyn Volume, View<'r>),
    /// The linked files and the links of one input, by paths that have no leading `/`.
    Inventory(HashMap<PathBuf, Node<'r>>),
}

enum Node<'r> {
    /// With its index among the input's files.
    Linked(usize, &'r File),
    Link(&'r Path),
}

impl<'r> Root<'r> {
    pub(crate) fn of_this_machine() -> Self {
        Self {
            files: Files::Machine,
            working_directory: std::env::current_dir().unwrap_or_else(|_| "/".into()),
        }
    }

    pub(crate) fn of_volume(volume: &'r dyn Volume, working_directory: &Path) -> Self {
        Self {
            files: Files::Volume(volume, View::of(volume.entries())),
            working_directory: Path::new("/").join(working_directory),
        }
    }

    /// What the inventory knows of an input, without the entries that are gone.
    pub(crate) fn of_inventory(input: &'r Input, is_gone: impl Fn(Location) -> bool) -> Self {
        let (top, mut nodes) = (
            input.root.strip_prefix("/").unwrap_or(&input.root),
            HashMap::default(),
        );
        let mut insert = |location: Location, node: &dyn Fn() -> Node<'r>| {
            for path in input.paths_of(location).filter(|_| !is_gone(location)) {
                nodes.insert(top.join(path.strip_prefix("/").unwrap_or(&path)), node());
            }
        };
        for (location, entry) in input.entries() {
            if let EntryKind::Link(target) = &entry.kind {
                insert(location, &|| Node::Link(target));
            }
        }
        for (index, file) in input
            .files
            .iter()
            .enumerate()
            .filter(|(_, file)| file.format.is_linked())
        {
            insert(file.location, &|| Node::Linked(index, file));
        }
        Self {
            files: Files::Inventory(nodes),
            working_directory: "/".into(),
        }
    }

    pub(crate) fn absolute(&self, path: &Path) -> PathBuf {
        self.working_directory.join(path).components().collect()
    }

    /// The path with no link or `..` in it, if it exists. Neither can lead out of an image.
    pub(crate) fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let path = self.absolute(path);
        let inside = match &self.files {
            Files::Machine => return path.canonicalize().ok(),
            _ if path.parent().is_none() => return Some(path),
            Files::Volume(_, view) => view.resolve(&path)?.0,
            Files::Inventory(nodes) => {
                let link_at = |path: &Path| match nodes.get(path)? {
                    Node::Link(target) => Some(*target),
                    Node::Linked(..) => None,
                };
                follow_links(&path, link_at)
                    .ok()
                    .filter(|path| nodes.contains_key(path))?
            }
        };
        Some(Path::new("/").join(inside))
    }

    /// Like [`Self::resolve`], but the last name stays even if it is a link.
    pub(crate) fn resolve_directory_of(&self, path: &Path) -> Option<PathBuf> {
        Some(self.resolve(path.parent()?)?.join(path.file_name()?))
    }

    /// The contents of a regular file. An inventory has none.
    pub(crate) fn read(&self, path: &Path) -> Option<Shared> {
        let path = self.absolute(path);
        match &self.files {
            Files::Machine => Mapped::open(&path).ok().map(Shared::from),
            Files::Volume(volume, view) => volume.read(view.resolve(&path)?.1).ok(),
            Files::Inventory(_) => None,
        }
    }

    pub(crate) fn object(&self, resolved: &Path) -> Result<Object, Unusable> {
        match self.linked_file(resolved) {
            Some((_, file)) => Ok(Object::of_file(file, resolved)),
            None => Object::parse(&self.read(resolved).ok_or(Unusable::PassedOver)?, resolved),
        }
    }

    /// The file of an inventory, with its index.
    pub(crate) fn linked_file(&self, resolved: &Path) -> Option<(usize, &'r File)> {
        match &self.files {
            Files::Inventory(nodes) => match nodes.get(resolved.strip_prefix("/").ok()?)? {
                Node::Linked(index, file) => Some((*index, file)),
                Node::Link(_) => None,
            },
            _ => None,
        }
    }

    /// Each name and link that leads to a linked file of an inventory, in order.
    pub(crate) fn ways_to_linked_files(&self) -> Vec<PathBuf> {
        let Files::Inventory(nodes) = &self.files else {
            return Vec::new();
        };
        let mut paths: Vec<PathBuf> = nodes.keys().map(|path| Path::new("/").join(path)).collect();
        paths.retain(|path| self.resolve(path).is_some());
        paths.sort();
        paths
    }

    /// The installers' records that may list these files.
    pub(crate) fn records_above<'f>(&self, files: impl Iterator<Item = &'f Path>) -> Vec<Record> {
        let Files::Volume(volume, _) = &self.files else {
            return on_disk::records_above(files, None, false);
        };
        let visible = volume
            .entries()
            .iter()
            .filter(|entry| entry.hidden_by.is_none());
        visible
            .filter_map(|entry| Record::at(&Path::new("/").join(&entry.path)))
            .collect()
    }
}
