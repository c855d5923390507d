//! Making one flat [`Input`] of what was found in its volumes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use cuship_base::{Result, damaged};
use cuship_image::Platform;
use cuship_package::record::{Distribution, Record};
use cuship_package::seal::{self, Seal};
use cuship_package::{Container, Entry, EntryKind, Form, NOTE_NAME, View};

use crate::file::{File, Location};
use crate::input::{Input, Listing, Trouble, Unread};
use crate::note::Note;
use crate::source::{Opened, Purpose, Source};

/// What an entry turned out to be.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) enum Found<T> {
    Plain,
    Text(Vec<u8>),
    #[serde(skip)]
    Record(Box<(Record, Distribution)>),
    /// With what the caller derived from it, if it was asked.
    Binary(Box<File>, Option<Box<Result<T>>>),
    Package(Box<Listed<T>>),
    Hidden {
        holds_code: bool,
    },
    Trouble(Trouble),
}

/// A volume, with what was found for each entry.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Listed<T> {
    pub entries: Arc<[Entry]>,
    pub form: Form,
    pub found: Vec<Found<T>>,
}

impl<T> Found<T> {
    pub(crate) fn unread(cause: &str) -> Self {
        Self::Trouble(Trouble::Unread(damaged(cause)))
    }

    pub(crate) fn holds_code(&self) -> bool {
        match self {
            Self::Binary(file, _) => file.fatbins().next().is_some(),
            Self::Package(listed) => listed.found.iter().any(Self::holds_code),
            Self::Hidden { holds_code } => *holds_code,
            _ => false,
        }
    }

    /// Whether another run would find the same. A failure may be the machine's, and the links inside a package are not saved.
    pub(crate) fn is_lasting(&self) -> bool {
        match self {
            Self::Trouble(Trouble::Failed(_)) => false,
            Self::Binary(_, Some(derived)) => derived.is_ok(),
            Self::Package(listed) => listed.found.iter().all(|found| {
                found.is_lasting()
                    && !matches!(found, Self::Binary(file, _) if file.link_attributes.is_some())
            }),
            _ => true,
        }
    }

    pub(crate) fn note_link_attributes(
        &mut self,
        volume: &dyn cuship_package::Volume,
        index: usize,
    ) {
        if let Self::Binary(file, _) = self
            && file.digest.is_some()
        {
            file.link_attributes = volume
                .link_attributes(index)
                .map(|text| xxhash_rust::xxh3::xxh3_64(text.as_bytes()));
        }
    }

    pub(crate) fn is_ordinary(&self) -> bool {
        matches!(
            self,
            Self::Plain | Self::Text(_) | Self::Hidden { holds_code: false }
        )
    }
}

pub(crate) fn assemble<T>(
    source: &Source,
    platform: Option<&Platform>,
    top: Listed<T>,
) -> (Input, BTreeMap<usize, T>) {
    let mut input = Input {
        path: source.path.display().to_string(),
        container: source.container,
        root: "/".into(),
        ..Input::default()
    };
    match (&source.opened, platform) {
        (Opened::Tree(tree), _) => {
            input.size = top
                .entries
                .iter()
                .filter(|entry| entry.kind == EntryKind::File)
                .map(|entry| entry.size)
                .sum();
            input.unlisted.clone_from(&tree.errors);
            input.notes_above = Note::above(&source.path);
            if source.container == Container::Directory {
                input.root = source.path.canonicalize().unwrap_or(input.root);
            }
        }
        (Opened::Image(image), Some(platform)) => {
            input.layers = platform.layers();
            input.size = input.layers.iter().map(|layer| layer.size).sum();
            input.variables = platform.variables();
            input.working_directory = platform.working_directory().into();
            if image.platforms.len() > 1 {
                input.path += &format!(" ({})", platform.name);
            }
        }
        _ => input.size = source.path.metadata().map_or(0, |metadata| metadata.len()),
    }
    let mut assembly = Assembly {
        input,
        derived: BTreeMap::new(),
        rewrites: source.purpose.rewrites(),
    };
    assembly.add(top, None, PathBuf::new());
    let Assembly {
        mut input, derived, ..
    } = assembly;
    for listing in input
        .listings
        .iter_mut()
        .filter(|_| source.purpose.rewrites())
    {
        listing.seals = seal::among(&listing.entries, &listing.texts, listing.form.signature);
    }
    let replaces_a_file =
        source.purpose == Purpose::Rewrite(Some(source.path.clone())) && source.path.is_file();
    if let Some(path) = replaces_a_file
        .then(|| seal::beside(&source.path))
        .flatten()
    {
        let top = &mut input.listings[0];
        top.seals.extend((0..top.entries.len()).map(|sealed| Seal {
            sealed,
            path: path.clone(),
            entry: None,
        }));
    }
    for (location, trouble) in &input.troubles {
        if let Trouble::Unread(fault) = trouble {
            input.unread.push(Unread {
                place: input.place_of(*location),
                cause: fault.to_string(),
            });
        }
    }
    (input, derived)
}

struct Assembly<T> {
    input: Input,
    derived: BTreeMap<usize, T>,
    rewrites: bool,
}

impl<T> Assembly<T> {
    /// Puts the members of each package in its place, so that no byte is listed twice.
    fn add(
        &mut self,
        Listed {
            entries,
            form,
            found,
        }: Listed<T>,
        holder: Option<Location>,
        prefix: PathBuf,
    ) {
        let (listing, mut owners) = (self.input.listings.len(), owners(&entries, &found));
        self.input.listings.push(Listing {
            holder,
            prefix: prefix.clone(),
            entries: entries.clone(),
            form,
            ..Listing::default()
        });
        for (index, (entry, found)) in entries.iter().zip(found).enumerate() {
            let (location, path) = (
                Location {
                    listing,
                    entry: index,
                },
                prefix.join(&entry.path),
            );
            let (mut file, mut trouble) = (
                File {
                    size: entry.size,
                    ..File::default()
                },
                None,
            );
            match found {
                Found::Plain | Found::Record(_) | Found::Hidden { holds_code: false } => {}
                Found::Hidden { holds_code: true } => {
                    self.input.listings[listing].hidden_code.push(index)
                }
                Found::Trouble(found) => trouble = Some(found),
                Found::Text(text) => {
                    match path.ends_with(NOTE_NAME).then(|| Note::read(&path, &text)) {
                        Some(Ok(note)) if !note.prunes.is_empty() => self.input.pruned.push(note),
                        Some(Err(fault)) => trouble = Some(Trouble::Unread(fault)),
                        _ => {}
                    }
                    self.input.listings[listing].texts.insert(index, text);
                }
                Found::Binary(binary, derived) => {
                    file = *binary;
                    match derived.map(|derived| *derived) {
                        Some(Ok(derived)) => {
                            _ = self.derived.insert(self.input.files.len(), derived)
                        }
                        Some(Err(fault)) => trouble = Some(Trouble::Failed(fault)),
                        None => {
                            trouble =
                                (entry.is_elsewhere && self.rewrites).then_some(Trouble::ReadOnly)
                        }
                    }
                }
                Found::Package(inside) => {
                    let first = self.input.files.len();
                    self.add(*inside, Some(location), path);
                    share_download(entry, &mut self.input.files[first..]);
                    continue;
                }
            }
            self.input
                .troubles
                .extend(trouble.map(|trouble| (location, trouble)));
            if entry.kind == EntryKind::File {
                self.input.files.push(File {
                    name: path.to_string_lossy().into_owned(),
                    location,
                    download_size: entry.download_size,
                    package: owners.remove(&index),
                    layer: entry.layer,
                    hidden_by: entry.hidden_by,
                    ..file
                });
            }
        }
    }
}

/// The name of the distribution that installed each entry, by the first record that lists it.
fn owners<T>(entries: &[Entry], found: &[Found<T>]) -> BTreeMap<usize, String> {
    let (view, mut owners) = (
        std::cell::LazyCell::new(|| View::of(entries)),
        BTreeMap::new(),
    );
    for found in found {
        if let Found::Record(listed) = found
            && let (record, distribution) = &**listed
            && !distribution.name.is_empty()
        {
            for index in distribution
                .files
                .iter()
                .filter_map(|file| view.named(&record.path_of(&file.name)))
            {
                owners
                    .entry(index)
                    .or_insert_with(|| distribution.name.clone());
            }
        }
    }
    owners
}

/// Divides what a package adds to a download among its members, which also lie in its layer.
fn share_download(package: &Entry, members: &mut [File]) {
    let weight = |file: &File| u128::from(file.download_size.unwrap_or(file.size));
    let mut weight_left: u128 = members.iter().map(weight).sum();
    let mut bytes_left = package.download_size.unwrap_or(0);
    for file in members {
        let share = (u128::from(bytes_left) * weight(file) / weight_left.max(1)) as u64;
        weight_left -= weight(file);
        bytes_left -= share;
        (file.download_size, file.layer) = (package.download_size.map(|_| share), package.layer);
    }
}
