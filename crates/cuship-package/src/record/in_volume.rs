//! The records inside a package or an image: a package's own, and those of a packed environment.

use cuship_base::Result;
use cuship_disk::Shared;

use super::formats::{Record, is_of_wheel, rename_python};
use crate::view::View;
use crate::volume::{Changes, Edit, EntryKind, Volume};

/// Adds to `changes` each record that they put out of date. Returns a message for each that is
/// damaged, which is no error: installers' own tests ship such records.
pub fn refresh(volume: &dyn Volume, changes: &mut Changes) -> Result<Vec<String>> {
    let (view, mut warnings) = (View::of(volume.entries()), Vec::new());
    for listing in Listing::all(volume, changes) {
        if let Some(text) = listing.refreshed(volume, &view, changes, &mut warnings)? {
            changes
                .edits
                .insert(listing.index, Edit::Replace(text.into()));
        }
    }
    Ok(warnings)
}

/// A record, and where it is among the entries.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Listing {
    record: Record,
    pub index: usize,
}

impl Listing {
    /// Those that the changes leave in place.
    pub fn all(volume: &dyn Volume, changes: &Changes) -> Vec<Self> {
        let files = volume
            .entries()
            .iter()
            .enumerate()
            .filter(|(index, entry)| {
                entry.kind == EntryKind::File
                    && entry.hidden_by.is_none()
                    && !changes.edits.contains_key(index)
            });
        let mut all: Vec<_> = files
            .filter_map(|(index, entry)| {
                Some(Self {
                    record: Record::at(&entry.path)?,
                    index,
                })
            })
            .collect();
        all.sort();
        all
    }

    /// The entries whose edits it has to tell of.
    pub fn changed_entries(
        &self,
        volume: &dyn Volume,
        view: &View,
        changes: &Changes,
    ) -> Result<Vec<usize>> {
        let files = self
            .record
            .read(&volume.read_text(self.index)?)
            .map_or(Vec::new(), |distribution| distribution.files);
        Ok(files
            .iter()
            .filter_map(|file| edit_of(view.named(&self.record.path_of(&file.name))?, changes))
            .map(|(index, _)| index)
            .collect())
    }

    /// Its new text, unless that is the old one.
    pub fn refreshed(
        &self,
        volume: &dyn Volume,
        view: &View,
        changes: &Changes,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Vec<u8>>> {
        let is_packages_own = volume
            .form()
            .note
            .is_some_and(|note| note.parent() == self.record.path.parent());
        let text = refreshed(
            &self.record,
            is_packages_own,
            &volume.read_text(self.index)?,
            view,
            changes,
        );
        Ok(text
            .map_err(|fault| {
                warnings.push(format!(
                    "member {} was not updated: {fault}",
                    self.record.path.display()
                ))
            })
            .ok()
            .flatten())
    }
}

/// For an entry that becomes a link, that of its original.
fn edit_of(index: usize, changes: &Changes) -> Option<(usize, &Edit)> {
    match changes.edits.get(&index)? {
        &Edit::Link(original) => Some((original, changes.edits.get(&original)?)),
        edit => Some((index, edit)),
    }
}

fn refreshed(
    record: &Record,
    is_packages_own: bool,
    text: &[u8],
    view: &View,
    changes: &Changes,
) -> Result<Option<Vec<u8>>> {
    let mut stale: Vec<(String, Option<Shared>)> = Vec::new();
    for file in record.read(text)?.files {
        let edit = view
            .named(&record.path_of(&file.name))
            .and_then(|index| Some(edit_of(index, changes)?.1));
        match edit {
            Some(Edit::Replace(contents)) => stale.push((file.name, Some(contents.clone()))),
            Some(Edit::Remove) => stale.push((file.name, None)),
            Some(Edit::Known(_)) => {
                unreachable!("the image has made the contents that its records need")
            }
            None | Some(Edit::Link(_)) => {}
        }
    }
    for (path, contents) in changes
        .added
        .iter()
        .filter(|_| is_packages_own || record.lists_whole_package())
    {
        stale.push((path.to_string_lossy().into_owned(), Some(contents.clone())));
    }
    let updated = record.update(text, &stale, |contents| Ok(contents.clone()))?;
    if changes.renamed.is_empty() || !is_of_wheel(&record.path) {
        return Ok(updated);
    }
    rename_python(updated.as_deref().unwrap_or(text), |path| {
        changes.new_name(path)
    })
    .map(Some)
}
