//! Writing a tar file again. Untouched entries keep their very bytes.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use cuship_disk::Shared;

use super::read::{Tar, TarEntry};
use super::sparse::{self, BLOCK_SIZE};
use crate::volume::EntryKind;

/// What becomes of one entry.
#[derive(Clone)]
pub enum TarEdit {
    /// It gets these contents.
    Replace(Shared),
    /// It becomes a hard link to the entry with this index.
    Link(usize),
    Drop,
    /// An empty file of this name takes its place.
    Supplant(PathBuf),
}

/// The header of an ordinary file with the owner, mode and time of another entry.
fn plain_header(like: &tar::Header) -> io::Result<tar::Header> {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(like.mode()?);
    header.set_uid(like.uid()?);
    header.set_gid(like.gid()?);
    header.set_mtime(like.mtime()?);
    if let (Ok(Some(user)), Ok(Some(group))) = (like.username(), like.groupname()) {
        header.set_username(user)?;
        header.set_groupname(group)?;
    }
    Ok(header)
}

impl Tar {
    /// Writes it uncompressed, with `edits` by the index of the entry, and `added` at its end.
    pub fn write_plain(
        &self,
        edits: &BTreeMap<usize, TarEdit>,
        added: &BTreeMap<PathBuf, Shared>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut builder = tar::Builder::new(out);
        // A hard link must come after its target.
        let mut order: Vec<usize> = (0..self.entries.len()).collect();
        order.sort_by_key(|&index| match edits.get(&index) {
            Some(&TarEdit::Link(target)) => (index.max(target), true),
            _ => (index, false),
        });
        for index in order {
            let entry = &self.entries[index];
            match edits.get(&index) {
                None => {
                    let bytes = &self.data[entry.whole.clone()];
                    builder.get_mut().write_all(bytes)?;
                    // Some tools leave the last entry without its padding.
                    let padding = bytes.len().next_multiple_of(BLOCK_SIZE) - bytes.len();
                    builder.get_mut().write_all(&[0; BLOCK_SIZE][..padding])?;
                }
                Some(TarEdit::Replace(contents)) => {
                    self.append_replaced(&mut builder, entry, contents)?
                }
                Some(TarEdit::Supplant(name)) => self.append_new(&mut builder, name, &[])?,
                Some(&TarEdit::Link(target)) => {
                    let target = &self.entries[target];
                    let mut header = plain_header(self.header(target))?;
                    header.set_entry_type(tar::EntryType::Link);
                    header.set_size(0);
                    builder.append_link(&mut header, &entry.path, &target.path)?;
                }
                Some(TarEdit::Drop) => {}
            }
        }
        for (name, contents) in added {
            self.append_new(&mut builder, name, contents)?;
        }
        builder.finish()
    }

    /// All but the contents that an entry would share with a hard link to it.
    pub fn link_attributes(&self, index: usize) -> Option<String> {
        let entry = &self.entries[index];
        let is_its_own = |key: &str| ["path", "size"].contains(&key) || key.ends_with("time");
        let extended: Vec<_> = entry
            .pax
            .iter()
            .filter(|(key, _)| !is_its_own(key))
            .collect();
        let header = self.header(entry);
        let owner = (
            header.uid().ok()?,
            header.gid().ok()?,
            header.username_bytes(),
            header.groupname_bytes(),
        );
        // The writer of links takes no path that leads up or from the root.
        let is_plain = entry
            .path
            .components()
            .all(|name| matches!(name, Component::Normal(_)));
        is_plain.then(|| format!("{:?}", (header.mode().ok(), owner, extended)))
    }

    pub fn header(&self, entry: &TarEntry) -> &tar::Header {
        tar::Header::from_byte_slice(&self.data[entry.header_at..entry.header_at + BLOCK_SIZE])
    }

    fn append_replaced(
        &self,
        builder: &mut tar::Builder<impl Write>,
        entry: &TarEntry,
        contents: &[u8],
    ) -> io::Result<()> {
        let is_sparse = entry.sparse.is_some();
        let mut header = if is_sparse {
            plain_header(self.header(entry))?
        } else {
            self.header(entry).clone()
        };
        header.set_size(contents.len() as u64);
        header.set_cksum();
        if is_sparse || entry.pax.iter().any(|(key, _)| key == "size") {
            // These describe the old contents. The path of a sparse member is a made-up one.
            let is_stale = |key: &str| {
                key == "size" || key.starts_with(sparse::PAX_PREFIX) || (is_sparse && key == "path")
            };
            let records = entry.pax.iter().filter(|(key, _)| !is_stale(key));
            builder.append_pax_extensions(
                records
                    .clone()
                    .map(|(key, value)| (key.as_str(), value.as_slice())),
            )?;
            if records.clone().any(|(key, _)| key == "path") {
                return builder.append(&header, contents);
            }
            return builder.append_data(&mut header, &entry.path, contents);
        }
        let extension_headers = entry.whole.start..entry.contents.start - BLOCK_SIZE;
        builder.get_mut().write_all(&self.data[extension_headers])?;
        builder.append(&header, contents)
    }

    fn append_new(
        &self,
        builder: &mut tar::Builder<impl Write>,
        name: &Path,
        contents: &[u8],
    ) -> io::Result<()> {
        // Not the present time, so that the same input gives the same bytes.
        let modified = self
            .entries
            .iter()
            .find(|entry| entry.entry_kind() == EntryKind::File)
            .and_then(|first| self.header(first).mtime().ok());
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        header.set_mode(crate::volume::mode_for(contents));
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(modified.unwrap_or(0));
        builder.append_data(&mut header, name, contents)
    }
}
