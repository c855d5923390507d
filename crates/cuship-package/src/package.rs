//! A package of any format: one file that holds others.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cuship_base::{At, Progress, Result, damaged, unsupported};
use cuship_disk::{Shared, Staged};

use crate::format::compression::Compression;
use crate::format::conda::{self, Conda};
use crate::format::tar::{Tar, Tarball};
use crate::format::wheel::Zip;
use crate::format::{deb, rpm};
use crate::kind::{Kind, inner_name, placeholder_cause};
use crate::limits::Budget;
use crate::volume::{Changes, Entry, EntryKind, Form, NOTE_NAME, Volume, find, head_of};
use crate::{record, seal};

pub struct Package {
    entries: Arc<[Entry]>,
    contents: Contents,
    form: Form,
}

enum Contents {
    Zip(Zip),
    Conda(Box<Conda>),
    Tarball(Tarball),
    /// The contents of each entry, for a format that is never written.
    Unpacked(Vec<Shared>),
}

impl Package {
    /// Lists the package in `data`, whose file is called `name`. What has to be unpacked for that goes
    /// to nameless files in `scratch`.
    pub fn open(
        kind: Kind,
        name: &Path,
        data: Shared,
        budget: &Budget,
        scratch: &Path,
    ) -> Result<Self> {
        if let Some(cause) = placeholder_cause(&data) {
            return Err(damaged(cause));
        }
        let tarball = |packed: &Shared, compression| -> Result<_> {
            let (entries, tarball) =
                Tarball::of(Tar::open(packed, compression, budget, scratch)?, scratch);
            Ok((entries, Contents::Tarball(tarball)))
        };
        let (entries, contents) = match kind {
            Kind::Zip => Zip::open(data, budget, scratch)
                .map(|(entries, zip)| (entries, Contents::Zip(zip)))?,
            Kind::Conda => Conda::open(data, budget, scratch)
                .map(|(entries, conda)| (entries, Contents::Conda(conda.into())))?,
            Kind::Tarball(compression) => tarball(&data, compression)?,
            Kind::Deb => deb::payload(&data)
                .and_then(|packed| tarball(&packed, Compression::by_magic(&packed)))?,
            Kind::Rpm => rpm::unpack(&data, budget, scratch)
                .map(|(entries, contents)| (entries, Contents::Unpacked(contents)))?,
            Kind::Compressed(compression) => {
                let contents = compression
                    .unpack(&data, budget, scratch)
                    .within("cannot unpack it")?;
                return Ok(Self::of_one(
                    inner_name(name),
                    contents,
                    Some(data.len() as u64),
                ));
            }
            Kind::ForeignArchive(format) | Kind::ForeignCompression(format) => {
                return Err(unsupported(format!(
                    "the {format} format is not supported; unpack it first"
                )));
            }
        };
        let mut package = Self {
            entries: entries.into(),
            contents,
            form: Form::default(),
        };
        package.form.note = package.place_of_note(name)?;
        package.form.is_data = package.form.note.is_none();
        package.form.signature = package
            .entries
            .iter()
            .position(|entry| kind == Kind::Zip && seal::signs_zip(&entry.path));
        Ok(package)
    }

    /// One file that was unpacked from another.
    pub fn of_one(path: &Path, contents: Shared, download_size: Option<u64>) -> Self {
        let entry = Entry {
            path: path.to_owned(),
            size: contents.len() as u64,
            download_size,
            ..Entry::default()
        };
        Self {
            entries: [entry].into(),
            contents: Contents::Unpacked(vec![contents]),
            form: Form::default(),
        }
    }

    /// A wheel, a conda package and a plain archive each have a place for a note. A file whose name
    /// tells of another purpose, such as `model.pt2`, has none: its reader may refuse a stranger.
    fn place_of_note(&self, name: &Path) -> Result<Option<PathBuf>> {
        if let Some(index) = find(&self.entries, conda::INDEX.as_ref()) {
            let index = record::parse_json(&self.read(index)?, conda::INDEX)?;
            return Ok(Some(record::conda_note_directory(&index).join(NOTE_NAME)));
        }
        let files = || {
            self.entries
                .iter()
                .filter(|entry| entry.kind == EntryKind::File)
                .map(|entry| &entry.path)
        };
        let is_zip = matches!(self.contents, Contents::Zip(_));
        // A zipped environment has several RECORDs at its top, and none speaks for the whole.
        let mut records = files().filter(|path| is_zip && record::is_of_wheel(path));
        let is_named_wheel = name
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("whl"));
        if let Some(record) = records
            .next()
            .filter(|_| is_named_wheel || records.next().is_none())
        {
            return Ok(Some(record.with_file_name(NOTE_NAME)));
        }
        // A second download of `x.zip` is called `x.zip.1`.
        let names_a_purpose = name
            .extension()
            .is_some_and(|end| end.as_encoded_bytes().iter().any(u8::is_ascii_alphabetic));
        if names_a_purpose && Kind::by_name(name).is_none() {
            return Ok(None);
        }
        // A tarball that unpacks into one directory must go on doing so.
        let top = files()
            .next()
            .and_then(|path| path.iter().next())
            .filter(|top| {
                !is_zip
                    && *top != "/"
                    && *top != ".."
                    && files().all(|path| path.starts_with(top) && path != Path::new(top))
            });
        Ok(Some(Path::new(top.unwrap_or_default()).join(NOTE_NAME)))
    }

    /// Whether it must be written anew to serve under another file name.
    pub fn depends_on_name(&self, name: &Path) -> bool {
        matches!(&self.contents, Contents::Conda(conda) if !conda.fits(name))
    }

    /// The package with these changes and with its records up to date, as a file that will get the `name`.
    /// Also returns a message for each record that could not be updated.
    pub fn write(
        &self,
        mut changes: Changes,
        name: Option<&Path>,
        scratch: &Path,
        progress: &dyn Progress,
    ) -> Result<(Staged, Vec<String>)> {
        let warnings = record::refresh(self, &mut changes)?;
        let staged = match &self.contents {
            Contents::Zip(zip) => zip.write(&self.entries, &changes, scratch, progress)?,
            Contents::Conda(conda) => conda.write(&self.entries, &changes, name, scratch)?,
            Contents::Tarball(tarball) => {
                tarball.write(&self.entries, 0, &changes.edits, &changes.added, scratch)?
            }
            Contents::Unpacked(_) => return Err(unsupported("it can be read but not rewritten")),
        };
        Ok((staged, warnings))
    }
}

impl Volume for Package {
    fn entries(&self) -> &Arc<[Entry]> {
        &self.entries
    }

    fn form(&self) -> Form {
        self.form.clone()
    }

    fn read(&self, index: usize) -> Result<Shared> {
        match &self.contents {
            Contents::Zip(zip) => zip.read(index),
            Contents::Conda(conda) => conda.read(index),
            Contents::Tarball(tarball) => tarball.read(index),
            Contents::Unpacked(contents) => Ok(contents[index].clone()),
        }
    }

    /// conda lists each file with a hash of its own, and not all of its clients unpack hard links.
    fn link_attributes(&self, index: usize) -> Option<String> {
        match &self.contents {
            Contents::Tarball(tarball) if find(&self.entries, conda::INDEX.as_ref()).is_none() => {
                tarball.link_attributes(index)
            }
            _ => None,
        }
    }

    fn head(&self, index: usize) -> Result<Vec<u8>> {
        match &self.contents {
            Contents::Zip(zip) => zip.head(index),
            _ => Ok(head_of(&self.read(index)?).to_vec()),
        }
    }
}
