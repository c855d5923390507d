//! Writing a tar file again. Untouched entries keep their very bytes.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use cuship_disk::{Shared, Staged};

use super::read::{Tar, TarEntry};
use super::sparse::{self, BLOCK_SIZE};
use crate::volume::EntryKind;

const NEW_MEMBER_MODE: u32 = 0o644;
const BUFFER_SIZE: usize = 1 << 20;

/// What becomes of one entry.
pub enum TarEdit {
    /// It gets these contents.
    Replace(Shared),
    Drop,
    /// An empty file of this name takes its place.
    Supplant(PathBuf),
}

/// The header of an ordinary file with the owner, mode and time of a sparse one.
fn dense_header(sparse: &tar::Header) -> io::Result<tar::Header> {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(sparse.mode()?);
    header.set_uid(sparse.uid()?);
    header.set_gid(sparse.gid()?);
    header.set_mtime(sparse.mtime()?);
    if let (Ok(Some(user)), Ok(Some(group))) = (sparse.username(), sparse.groupname()) {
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
        scratch: &Path,
    ) -> io::Result<Staged> {
        let plain = Staged::new_in(scratch)?;
        let mut builder = tar::Builder::new(BufWriter::with_capacity(BUFFER_SIZE, plain.file()));
        for (index, entry) in self.entries.iter().enumerate() {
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
                Some(TarEdit::Drop) => {}
            }
        }
        for (name, contents) in added {
            self.append_new(&mut builder, name, contents)?;
        }
        builder.into_inner()?.flush()?;
        Ok(plain)
    }

    fn header(&self, entry: &TarEntry) -> &tar::Header {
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
            dense_header(self.header(entry))?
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
        header.set_mode(NEW_MEMBER_MODE);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(modified.unwrap_or(0));
        builder.append_data(&mut header, name, contents)
    }
}
