//! The records inside a package or an image: a package's own, and those of a packed environment.

use cuship_base::Result;
use cuship_disk::Shared;

use super::formats::{Record, is_of_wheel, rename_python};
use crate::view::View;
use crate::volume::{Changes, Edit, EntryKind, Volume};

/// Adds to `changes` each record that they put out of date. Returns a message for each that is
/// damaged, which is no error: installers' own tests ship such records.
pub fn refresh(volume: &dyn Volume, changes: &mut Changes) -> Result<Vec<String>> {
    let (entries, mut warnings) = (volume.entries(), Vec::new());
    let files = entries.iter().enumerate().filter(|(index, entry)| {
        entry.kind == EntryKind::File
            && entry.hidden_by.is_none()
            && !changes.edits.contains_key(index)
    });
    let mut records: Vec<_> = files
        .filter_map(|(index, entry)| Some((Record::at(&entry.path)?, index)))
        .collect();
    records.sort();
    let view = View::of(entries);
    for (record, index) in records {
        let text = volume.read(index)?;
        let is_packages_own = volume
            .form()
            .note
            .is_some_and(|note| note.parent() == record.path.parent());
        match refreshed(&record, is_packages_own, &text, &view, changes) {
            Ok(None) => {}
            Ok(Some(text)) => _ = changes.edits.insert(index, Edit::Replace(text.into())),
            Err(fault) => warnings.push(format!(
                "member {} was not updated: {fault}",
                record.path.display()
            )),
        }
    }
    Ok(warnings)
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
        let edit = view.named(&record.path_of(&file.name)).and_then(|index| {
            match changes.edits.get(&index) {
                Some(Edit::Link(original)) => changes.edits.get(original),
                edit => edit,
            }
        });
        match edit {
            Some(Edit::Replace(contents)) => stale.push((file.name, Some(contents.clone()))),
            Some(Edit::Remove) => stale.push((file.name, None)),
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
