//! Finding entries by path, as a program that runs among them would.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use cuship_base::{Result, damaged};

use crate::volume::{Entry, EntryKind};

/// As many links as Linux follows in one path, and the longest path that it takes.
const MOST_LINKS: usize = 40;
const LONGEST_PATH: usize = 4096;

/// The path with no link, `..` or leading `/` in it, whether or not it exists. Nothing leads above the
/// top. `link_at` tells what the link at a path says, if there is one.
pub fn follow_links<'p>(
    path: &'p Path,
    link_at: impl Fn(&Path) -> Option<&'p Path>,
) -> Result<PathBuf> {
    let (mut resolved, mut links) = (PathBuf::new(), 0);
    let mut rest: Vec<Component> = path.components().rev().collect();
    while let Some(component) = rest.pop() {
        match component {
            Component::Normal(name) => resolved.push(name),
            Component::ParentDir => _ = resolved.pop(),
            Component::RootDir => resolved.clear(),
            Component::CurDir | Component::Prefix(_) => {}
        }
        if resolved.as_os_str().len() > LONGEST_PATH {
            return Err(damaged("its path is too long for any file system"));
        }
        if let Some(target) = link_at(&resolved) {
            links += 1;
            if links > MOST_LINKS || target.as_os_str().len() > LONGEST_PATH {
                return Err(damaged("its path leads through a loop of links"));
            }
            resolved.pop();
            rest.extend(target.components().rev());
        }
    }
    Ok(resolved)
}

/// The entries that a program would see, by each of their names.
pub struct View<'e> {
    entries: &'e [Entry],
    by_path: HashMap<&'e Path, usize>,
}

impl<'e> View<'e> {
    pub fn of(entries: &'e [Entry]) -> Self {
        let visible = entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| entry.hidden_by.is_none());
        let names = visible.flat_map(|(index, entry)| {
            entry
                .paths()
                .map(move |path| (path.strip_prefix("/").unwrap_or(path), index))
        });
        Self {
            entries,
            by_path: names.collect(),
        }
    }

    fn follow(&self, path: &Path) -> Option<PathBuf> {
        let link_at = |path: &Path| match &self.entries[*self.by_path.get(path)?].kind {
            EntryKind::Link(target) => Some(target.as_path()),
            _ => None,
        };
        follow_links(path, link_at).ok()
    }

    /// The entry that a path leads to, with its path once links are followed.
    pub fn resolve(&self, path: &Path) -> Option<(PathBuf, usize)> {
        let path = self.follow(path)?;
        let index = *self.by_path.get(path.as_path())?;
        Some((path, index))
    }

    /// The entry that a path names, which may be a link. Those before its last name are followed.
    pub fn named(&self, path: &Path) -> Option<usize> {
        let followed = || {
            self.by_path.get(
                self.follow(path.parent()?)?
                    .join(path.file_name()?)
                    .as_path(),
            )
        };
        self.by_path.get(path).or_else(followed).copied()
    }
}
