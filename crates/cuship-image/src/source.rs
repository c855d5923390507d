//! Fetching the blobs of an image, from any kind of store.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cuship_base::{At, Result, damaged, lock};
use cuship_disk::paths::normalize;
use cuship_disk::{Mapped, Shared, Staged};
use cuship_package::format::compression::Compression;
use cuship_package::format::tar::Tar;
use cuship_package::{Budget, EntryKind, Limits};
use cuship_registry::Repository;

use crate::documents::{self, Descriptor, Digest};
use crate::layer;
use crate::location::Store;
use crate::options::ImageOptions;

pub(crate) struct Source {
    origin: Origin,
    pub scratch: PathBuf,
    /// What needs no fetching: it was made here, or has been fetched and is needed again.
    known: Mutex<HashMap<Digest, Shared>>,
}

enum Origin {
    Layout(PathBuf),
    Archive(Tar),
    Registry(Box<Repository>),
}

impl Source {
    pub(crate) fn open(
        store: &Store,
        scratch: &Path,
        limits: Limits,
        options: &ImageOptions,
    ) -> Result<Self> {
        let origin = match store {
            Store::Layout(directory) => Origin::Layout(directory.clone()),
            Store::Archive(path) => {
                let (packed, budget) = (Shared::from(Mapped::open(path)?), Budget::new(limits, 0));
                let compression = layer::compression_of(&packed);
                let data = match compression {
                    Compression::None => packed,
                    _ => layer::spool(&packed[..], compression, &budget, scratch, |_| {}, |_| {})?,
                };
                Origin::Archive(Tar::of_unpacked(data, compression, &budget)?)
            }
            Store::Registry(reference) => {
                let repository = Repository::connect(reference, &options.trust, false)?;
                Origin::Registry(Box::new(repository))
            }
        };
        Ok(Self {
            origin,
            scratch: scratch.to_owned(),
            known: Mutex::default(),
        })
    }

    pub(crate) fn repository(&self) -> Option<&Repository> {
        match &self.origin {
            Origin::Registry(repository) => Some(repository),
            _ => None,
        }
    }

    /// A file of a layout or a tarball, if it has one of this name.
    pub(crate) fn file(&self, name: &str) -> Result<Option<Shared>> {
        match &self.origin {
            Origin::Layout(directory) => match Mapped::open(&directory.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                result => Ok(Some(result.within(name)?.into())),
            },
            Origin::Archive(tar) => self.member(tar, name),
            Origin::Registry(_) => Ok(None),
        }
    }

    /// `docker save` stores a layer that comes twice as a link.
    fn member(&self, tar: &Tar, name: &str) -> Result<Option<Shared>> {
        const MOST_LINKS: usize = 8;
        let mut path = normalize(name.as_ref());
        for _ in 0..MOST_LINKS {
            let Some(index) = tar.entries.iter().rposition(|entry| entry.path == path) else {
                return Ok(None);
            };
            let entry = &tar.entries[index];
            match &entry.link {
                _ if entry.entry_kind() == EntryKind::File => {
                    return tar.contents(index, &self.scratch).map(Some);
                }
                Some(target) if entry.kind.is_symlink() => {
                    path = normalize(&path.with_file_name("").join(target))
                }
                Some(target) => path = normalize(target),
                None => return Ok(None),
            }
        }
        Err(damaged(format!("{name} is a loop of links")))
    }

    /// `docker save` lists all platforms, and stores only those that were pulled.
    pub(crate) fn lacks(&self, descriptor: &Descriptor) -> bool {
        self.repository().is_none()
            && !lock(&self.known).contains_key(&descriptor.digest)
            && matches!(self.file(&descriptor.digest.blob_name()), Ok(None))
    }

    pub(crate) fn remember(&self, digest: &Digest, blob: Shared) {
        lock(&self.known).insert(digest.clone(), blob);
    }

    /// Takes in a document that was made here.
    pub(crate) fn add(&self, contents: &[u8]) -> Result<()> {
        let staged = Staged::new_in(&self.scratch)?;
        staged.file().write_all(contents)?;
        self.remember(&Digest::of(contents), staged.map()?.into());
        Ok(())
    }

    /// `None` for a blob that is on this machine.
    pub(crate) fn download(
        &self,
        descriptor: &Descriptor,
    ) -> Option<cuship_registry::Download<'_>> {
        let repository = self
            .repository()
            .filter(|_| !lock(&self.known).contains_key(&descriptor.digest))?;
        Some(repository.download(descriptor.digest.as_str(), descriptor.size))
    }

    /// A blob of the right size, whose digest the caller must check.
    pub(crate) fn unchecked_blob(&self, descriptor: &Descriptor) -> Result<Shared> {
        descriptor.check_blob_size()?;
        let known = lock(&self.known).get(&descriptor.digest).cloned();
        let blob = match (known, self.repository()) {
            (Some(blob), _) => blob,
            (None, Some(repository)) => {
                let (staged, digest) = (Staged::new_in(&self.scratch)?, descriptor.digest.as_str());
                if descriptor.is_index() || descriptor.is_manifest() {
                    staged
                        .file()
                        .write_all(&repository.manifest(Some(digest))?)?;
                } else {
                    io::copy(
                        &mut repository.download(digest, descriptor.size),
                        &mut staged.file(),
                    )?;
                }
                staged.map()?.into()
            }
            (None, None) => self
                .file(&descriptor.digest.blob_name())?
                .ok_or_else(|| damaged("it is missing"))?,
        };
        if blob.len() as u64 != descriptor.size {
            return Err(damaged(format!(
                "it has {} bytes, and should have {}",
                blob.len(),
                descriptor.size
            )));
        }
        Ok(blob)
    }

    /// A blob whose digest is right.
    pub(crate) fn blob(&self, descriptor: &Descriptor) -> Result<Shared> {
        let fetch = || -> Result<Shared> {
            let blob = self.unchecked_blob(descriptor)?;
            descriptor.digest.verify(&blob)?;
            Ok(blob)
        };
        fetch().within(format!("blob {}", descriptor.digest))
    }

    /// A manifest, an index or a configuration.
    pub(crate) fn document<T: serde::de::DeserializeOwned>(
        &self,
        descriptor: &Descriptor,
        what: &str,
    ) -> Result<T> {
        documents::check_document_size(descriptor.size)?;
        let text = self.blob(descriptor)?;
        self.remember(&descriptor.digest, text.clone());
        documents::parse(&text, &format!("{what} {}", descriptor.digest))
    }
}
