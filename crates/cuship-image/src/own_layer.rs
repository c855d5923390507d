//! The small last layer, with the note, the helper of stubs, and the records that a prune brings up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use cuship_disk::Shared;

use crate::member::Attributes;
use crate::merged::Files;

/// Each file and each directory above one keeps its owner and mode, since a layer replaces those too.
pub(crate) fn of(files: &BTreeMap<PathBuf, Shared>, below: &Files) -> io::Result<Vec<u8>> {
    let paths: BTreeSet<&Path> = files
        .keys()
        .flat_map(|path| path.ancestors())
        .filter(|path| path.file_name().is_some())
        .collect();
    let mut builder = tar::Builder::new(Vec::new());
    for path in paths {
        let (contents, mut header) = (files.get(path), tar::Header::new_gnu());
        let usual_mode = contents.map_or(0o755, |contents| cuship_package::mode_for(contents));
        let attributes = below
            .attributes_at(path)
            .unwrap_or(Attributes::roots(usual_mode));
        header.set_entry_type(if contents.is_some() {
            tar::EntryType::Regular
        } else {
            tar::EntryType::Directory
        });
        header.set_size(contents.map_or(0, |contents| contents.len() as u64));
        header.set_mode(attributes.mode);
        header.set_uid(attributes.user);
        header.set_gid(attributes.group);
        // Any later step of a build touches directories, which must not give this layer another digest.
        header.set_mtime(if contents.is_some() {
            attributes.modified
        } else {
            0
        });
        builder.append_data(
            &mut header,
            path,
            contents.map_or(&[][..], |contents| &contents[..]),
        )?;
    }
    builder.into_inner()
}
