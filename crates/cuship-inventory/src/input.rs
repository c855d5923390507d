//! Inputs, and the entries that they are made of.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cuship_base::{Error, Fault};
use cuship_image::Layer;
use cuship_package::seal::Seal;
use cuship_package::{Container, Entry, Form};
use serde::{Deserialize, Serialize};

use crate::file::{File, Location};
use crate::note::Note;

/// Everything under some paths.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// In the order that they were named.
    pub inputs: Vec<Input>,
}

/// One path that was named.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Input {
    /// As it was given.
    pub path: String,
    /// What kind of input it is.
    pub container: Container,
    /// The size of the file or package, or of a tree's files with hard links counted once.
    pub size: u64,
    /// Every regular file, with device code or without.
    pub files: Vec<File>,
    /// The records of earlier prunes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pruned: Vec<Note>,
    /// What looks like a binary or a package, and could not be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<Unread>,
    /// The layers of a container image, the lowest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
    /// The CUDA libraries that it holds more than once.  `size` fills this in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<Copies>,
    /// Its top, and then each package in it that holds binaries.
    #[serde(skip)]
    pub listings: Vec<Listing>,
    #[serde(skip)]
    pub troubles: Vec<(Location, Trouble)>,
    /// The parts of a directory that could not be listed.
    #[serde(skip)]
    pub unlisted: Vec<Error>,
    /// The notes in the directories that hold it.
    #[serde(skip)]
    pub notes_above: Vec<Note>,
    /// Where its top is for a program that runs in it.
    #[serde(skip)]
    pub root: PathBuf,
    /// The environment variables of a container image. They may hold secrets, and are never saved.
    #[serde(skip)]
    pub variables: BTreeMap<String, String>,
    /// Where a container starts.
    #[serde(skip)]
    pub working_directory: PathBuf,
}

/// The copies of one major version of one CUDA library.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copies {
    /// Such as `libcublas.so.12`.
    pub library: String,
    /// Those that load come first.
    pub files: Vec<LibraryCopy>,
}

/// One of several copies of a library.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LibraryCopy {
    /// Its path inside the input.
    pub name: String,
    /// In bytes.
    pub size: u64,
    /// The files for which the dynamic loader picks this copy.
    pub loaded_by: Vec<String>,
    /// Whether it is the one that a program with no search path of its own gets.
    pub is_default: bool,
}

/// Something in a tree or package that looks like a binary or a package, and could not be read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unread {
    /// Where it is.
    pub place: String,
    /// Why it was not read.
    pub cause: String,
}

/// The entries of an input's top, or of one package inside it.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    /// The entry that is this package. The top has none.
    pub holder: Option<Location>,
    /// What leads from the top of the input to its entries.
    pub prefix: PathBuf,
    pub entries: Arc<[Entry]>,
    pub form: Form,
    /// The contents of its notes and metadata, by entry.
    pub texts: BTreeMap<usize, Vec<u8>>,
    /// The entries that a later layer hides and that hold device code. Known when rewriting.
    pub hidden_code: Vec<usize>,
    /// The checksums and signatures of its entries. Known when rewriting.
    pub seals: Vec<Seal>,
}

/// Why an entry that looks worth reading was not read.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub enum Trouble {
    /// It is not what it seems, and nothing shows that it holds device code.
    Unread(Fault),
    /// It must not be rewritten: a package of a kind that is only read, a layer, or a file elsewhere.
    ReadOnly,
    Failed(Fault),
}

/// A file among several inputs, by their indices.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    pub input: usize,
    pub file: usize,
}

impl Inventory {
    /// The files that hold fatbins.
    pub fn device_files(&self) -> impl Iterator<Item = (&Input, &File)> {
        self.inputs.iter().flat_map(|input| {
            input
                .files
                .iter()
                .filter(|file| file.fatbins().next().is_some())
                .map(move |file| (input, file))
        })
    }

    /// The shortest name that tells a file from the others here.
    pub fn label(&self, input: &Input, file: &File) -> String {
        let name = if self.inputs.len() == 1 {
            file.name.clone()
        } else {
            input.place(file)
        };
        match file.hidden_by {
            Some(layer) => format!("{name} [hidden by layer {}]", layer.saturating_add(1)),
            None => name,
        }
    }
}

impl Input {
    pub fn entry(&self, location: Location) -> &Entry {
        &self.listings[location.listing].entries[location.entry]
    }

    /// Each package comes before its own entries.
    pub fn entries(&self) -> impl Iterator<Item = (Location, &Entry)> {
        self.listings
            .iter()
            .enumerate()
            .flat_map(|(listing, listed)| {
                let entries = listed.entries.iter().enumerate();
                entries.map(move |(entry, found)| (Location { listing, entry }, found))
            })
    }

    /// The names of an entry from the top of the input, through any packages.
    pub fn paths_of(&self, location: Location) -> impl Iterator<Item = PathBuf> {
        let prefix = &self.listings[location.listing].prefix;
        self.entry(location).paths().map(|path| prefix.join(path))
    }

    /// The first of those, for reports.
    pub fn name_of(&self, location: Location) -> String {
        self.paths_of(location)
            .next()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    /// Where an entry is, for messages.
    pub fn place_of(&self, location: Location) -> String {
        match (self.container, self.name_of(location)) {
            (Container::File, _) => self.path.clone(),
            (Container::Directory, name) => Path::new(&self.path).join(name).display().to_string(),
            (_, name) => format!("{}: {name}", self.path),
        }
    }

    pub fn place(&self, file: &File) -> String {
        self.place_of(file.location)
    }

    /// Where a file is on this machine, unless it is in a package.
    pub fn on_disk(&self, file: &File) -> Option<PathBuf> {
        match self.container {
            Container::File => Some(self.path.clone().into()),
            Container::Directory if file.location.listing == 0 => {
                Some(Path::new(&self.path).join(&self.entry(file.location).path))
            }
            _ => None,
        }
    }

    /// The notes and metadata at its top.
    pub fn texts(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        let top = &self.listings[0];
        top.texts
            .iter()
            .map(|(&entry, text)| (top.entries[entry].path.as_path(), text.as_slice()))
    }

    /// The files with code for AMD's GPUs, of which cuship knows only the size.
    pub fn amd_files(&self) -> impl Iterator<Item = Unread> {
        let files = self.files.iter().filter(|file| file.amd_bytes > 0);
        let place = |file: &File| {
            if self.container == Container::File {
                self.path.clone()
            } else {
                format!("{}: {}", self.path, file.name)
            }
        };
        files.map(move |file| Unread {
            place: place(file),
            cause: "its device code is for AMD's GPUs".into(),
        })
    }

    /// What could not be listed, and the files that could not be read.
    pub fn errors(&self) -> impl Iterator<Item = Error> {
        let failed = self
            .troubles
            .iter()
            .filter_map(|(location, trouble)| match trouble {
                Trouble::Failed(fault) => Some(fault.clone().at(self.place_of(*location))),
                Trouble::Unread(_) | Trouble::ReadOnly => None,
            });
        self.unlisted.iter().cloned().chain(failed)
    }
}
