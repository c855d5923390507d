//! A store of spares. Each is one zstd frame, named after its hash, so many environments can share a store.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use cuship_base::{At, ErrorKind, Fault, Result, damaged, hex, invalid};
use cuship_disk::{Mapped, Shared, Staged};
use cuship_registry::{Repository, Trust, Web};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::ticket::{Contents, Ticket};

/// Most spares are never fetched, so the time of a prune counts for more than their size.
const ZSTD_LEVEL: i32 = 3;
const PIECE_SIZE: u64 = 1 << 20;
const PIECES_IN_FLIGHT: usize = 4;
const REGISTRY_PREFIX: &str = "docker://";
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Directory(PathBuf),
    /// `HOST/NAME`
    Registry(String),
    /// The URL of a folder, which can only be read.
    Web(String),
}

impl Place {
    pub fn parse(text: &str) -> Result<Self> {
        match text.split_once("://") {
            None if text.is_empty() => Err(invalid("the place is empty")),
            None => Ok(Self::Directory(std::path::absolute(text)?)),
            Some(("docker", name))
                if name.contains('@')
                    || name
                        .split_once('/')
                        .is_some_and(|(_, path)| path.contains(':')) =>
            {
                Err(invalid(
                    "name a repository, without a user, a password, a tag or a digest",
                ))
            }
            Some(("docker", name)) => Ok(Self::Registry(name.trim_end_matches('/').to_owned())),
            Some(("https" | "http", _)) => Ok(Self::Web(text.to_owned())),
            Some(_) => Err(invalid(
                "a store is a directory, docker://HOST/NAME or an https:// folder",
            )),
        }
    }

    /// The place that CUSHIP_SPARE names, or else the one in the ticket.
    pub fn of(ticket: &Ticket) -> Result<Self> {
        match std::env::var("CUSHIP_SPARE") {
            Ok(text) if !text.is_empty() => Self::parse(&text).within("CUSHIP_SPARE"),
            _ => Self::parse(&ticket.place),
        }
    }

    /// Whether it has parts that may be secret, and so are never shown or stored.
    pub fn holds_credentials(&self) -> bool {
        matches!(self, Self::Web(url) if *url != self.to_string())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => path.display().fmt(f),
            Self::Registry(name) => write!(f, "{REGISTRY_PREFIX}{name}"),
            Self::Web(url) => {
                let (scheme, rest) = url
                    .split('?')
                    .next()
                    .and_then(|url| url.split_once("://"))
                    .unwrap_or_default();
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                write!(
                    f,
                    "{scheme}://{}{path}",
                    authority.rsplit('@').next().unwrap_or_default()
                )
            }
        }
    }
}

pub enum Store {
    Directory(PathBuf),
    Registry(Box<Repository>),
    Web(Box<Web>),
}

/// Which end of a transfer failed.
pub(crate) enum Trouble {
    Store(Fault),
    Disk(io::Error),
}

fn file_name(blob: &Contents) -> String {
    format!("{}.zst", blob.sha256)
}

fn digest(blob: &Contents) -> String {
    format!("sha256:{}", blob.sha256)
}

impl Store {
    /// With `will_write`, it makes a missing directory, and tries the right to write.
    pub fn open(place: &Place, trust: &Trust, will_write: bool) -> Result<Self> {
        match place {
            Place::Directory(path) if will_write => {
                fs::create_dir_all(path)?;
                Staged::new_in(path)?;
                cuship_disk::partial::sweep(path);
                Ok(Self::Directory(path.clone()))
            }
            Place::Directory(path) if !path.is_dir() => {
                Err(ErrorKind::NotFound.because("there is no such directory"))
            }
            Place::Directory(path) => Ok(Self::Directory(path.clone())),
            Place::Registry(name) => Ok(Self::Registry(
                Repository::connect(name, trust, will_write)?.into(),
            )),
            Place::Web(_) if will_write => Err(unwritable()),
            Place::Web(url) => Ok(Self::Web(Web::at(url)?.into())),
        }
    }

    /// Returns once the library is safely there.
    pub fn put(&self, library: &[u8], scratch: &Path) -> Result<Contents> {
        let staged = Staged::ordinary_in(if let Self::Directory(path) = self {
            path
        } else {
            scratch
        })?;
        zstd::stream::copy_encode(library, staged.file(), ZSTD_LEVEL)?;
        let bytes = Shared::from(staged.map()?);
        let blob = Contents::of(&bytes);
        match self {
            Self::Directory(directory) => {
                let path = directory.join(file_name(&blob));
                if !Mapped::open(&path).is_ok_and(|present| present[..] == bytes[..]) {
                    staged.rename_to(&path)?;
                    File::open(directory)?.sync_all()?;
                }
            }
            Self::Registry(repository) => push(repository, &blob, &bytes)?,
            Self::Web(_) => return Err(unwritable()),
        }
        Ok(blob)
    }

    /// A directory's copy is checked against its hash. A server is only asked.
    pub fn has(&self, blob: &Contents) -> Result<bool> {
        match self {
            Self::Directory(directory) => match Mapped::open(&directory.join(file_name(blob))) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
                bytes => Ok(Contents::of(&bytes?) == *blob),
            },
            Self::Registry(repository) => repository.has(&digest(blob)),
            Self::Web(web) => web.has(&file_name(blob)),
        }
    }

    fn read(&self, blob: &Contents) -> Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Directory(directory) => match File::open(directory.join(file_name(blob))) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return Err(
                        ErrorKind::NotFound.because(format!("it has no {}", file_name(blob)))
                    );
                }
                file => Box::new(file?),
            },
            Self::Registry(repository) => Box::new(repository.download(&digest(blob), blob.size)),
            Self::Web(web) => Box::new(web.download(&file_name(blob), blob.size)),
        })
    }

    /// Writes a library to `out`, which holds the very bytes that were taken out only if this succeeds.
    pub fn get(&self, ticket: &Ticket, out: &File) -> Result<()> {
        self.transfer(ticket, out, || {})
            .map_err(|trouble| match trouble {
                Trouble::Store(fault) => fault,
                Trouble::Disk(error) => error.into(),
            })
    }

    pub(crate) fn transfer(
        &self,
        ticket: &Ticket,
        mut out: &File,
        progress: impl Fn(),
    ) -> Result<(), Trouble> {
        let unreadable = |error: io::Error| match Fault::from(error) {
            fault if fault.kind == ErrorKind::Damaged => {
                Trouble::Store(fault.within("its copy is damaged"))
            }
            fault => Trouble::Store(fault),
        };
        let decoder = zstd::Decoder::new(self.read(&ticket.blob).map_err(Trouble::Store)?)
            .map_err(unreadable)?;
        let mut library = decoder.take(ticket.library.size.saturating_add(1));
        let sha256 = std::thread::scope(|scope| {
            let (sender, pieces) = std::sync::mpsc::sync_channel::<Vec<u8>>(PIECES_IN_FLIGHT);
            let hashing = scope.spawn(|| {
                pieces
                    .into_iter()
                    .fold(Sha256::new(), Sha256::chain_update)
                    .finalize()
            });
            loop {
                let mut piece = Vec::with_capacity(PIECE_SIZE as usize);
                if library
                    .by_ref()
                    .take(PIECE_SIZE)
                    .read_to_end(&mut piece)
                    .map_err(unreadable)?
                    == 0
                {
                    break;
                }
                out.write_all(&piece).map_err(Trouble::Disk)?;
                let _ = sender.send(piece);
                progress();
            }
            drop(sender);
            Ok(hashing.join().unwrap_or_default())
        })?;
        if hex(&sha256) != ticket.library.sha256 {
            return Err(Trouble::Store(damaged(
                "its copy holds other bytes than the ones that were taken out",
            )));
        }
        Ok(())
    }
}

fn unwritable() -> Fault {
    invalid(
        "a web folder cannot be written; write to a directory, publish that, and name its URL with --spare-at",
    )
}

/// A registry collects the blobs that no tagged manifest names, so each spare gets one.
fn push(repository: &Repository, blob: &Contents, bytes: &Shared) -> Result<()> {
    let no_settings = Shared::from(b"{}".to_vec());
    let config = Contents::of(&no_settings);
    for (contents, bytes) in [(&config, &no_settings), (blob, bytes)] {
        if !repository.has(&digest(contents))? {
            repository.upload(&digest(contents), bytes)?;
        }
    }
    let describe = |kind: &str, contents: &Contents| json!({ "mediaType": kind, "digest": digest(contents), "size": contents.size });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": describe("application/vnd.cuship.spare.v1+json", &config),
        "layers": [describe("application/zstd", blob)],
    });
    let tag = format!("spare-{}", blob.sha256);
    // A registry whose tags cannot be moved refuses even the same manifest again.
    if repository.manifest(Some(&tag)).is_ok() {
        return Ok(());
    }
    repository.put_manifest(Some(&tag), MANIFEST_TYPE, &serde_json::to_vec(&manifest)?)
}
