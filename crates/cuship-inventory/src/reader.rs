//! Going through the files of an input, and those of the packages in it.

use serde::{Serialize, de::DeserializeOwned};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cuship_base::{At, Error, ErrorKind, Result, contain_panic, heaviest_first};
use cuship_binary::{Binary, Format};
use cuship_disk::Shared;
use cuship_package::record::Record;
use cuship_package::seal;
use cuship_package::{Budget, Container, Entry, EntryKind, Kind, NOTE_NAME, Package, Volume};

use crate::assemble::{Found, Listed, assemble};
use crate::file::File;
use crate::impostor;
use crate::input::{Input, Inventory, Trouble};
use crate::options::{Depth, ReadOptions};
use crate::patterns::Patterns;
use crate::source::{Opened, Purpose, Source, container_of};

/// A binary while it is in memory.
pub struct Seen<'s> {
    pub file: &'s File,
    pub binary: &'s Binary<'s>,
    pub data: &'s Shared,
    /// Whether it is in a package that lies in the input.
    pub is_nested: bool,
    /// Where nameless files go.
    pub scratch: &'s Path,
}

/// An input, and what the caller has derived from its binaries, by their index in [`Input::files`].
pub(crate) type Derived<T> = (Input, BTreeMap<usize, T>);

impl Inventory {
    /// Reads binaries, packages, directories, images and saved inventories.
    pub fn read(paths: &[PathBuf], depth: &Depth, options: &ReadOptions) -> Result<Self, Error> {
        let mut inputs = Vec::new();
        for path in paths {
            let is_json = path
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
            if is_json && container_of(path) != Container::Image {
                inputs.extend(Self::load(path)?.inputs);
            } else {
                let source = Source::open(path, Purpose::Report, options)?;
                inputs.extend(
                    read(&source, depth, options, |_| Ok(()))?
                        .into_iter()
                        .map(|(input, _)| input),
                );
            }
        }
        Ok(Self { inputs })
    }
}

/// The inventory of a source: one input, or one for each platform of an image.
///
/// `derive` sees each binary that is not excluded, so that none has to be parsed a second time. A file
/// that fails is a [`Trouble`] of its input, unless it is all that the input holds.
pub fn read<T: Send + Serialize + DeserializeOwned>(
    source: &Source,
    depth: &Depth,
    options: &ReadOptions,
    derive: impl Fn(&Seen) -> Result<T> + Sync,
) -> Result<Vec<Derived<T>>, Error> {
    let path = &source.path;
    let reader = Reader {
        source,
        depth,
        options,
        exclude: options.exclude.with_paths_through(path)?,
        derive: &derive,
    };
    let top = |budget| Within {
        prefix: Path::new(""),
        packages: 1,
        budget: Some(budget),
        scratch: None,
        is_hidden: false,
    };
    let mut inputs = Vec::new();
    match &source.opened {
        Opened::Tree(tree) => {
            let listed = reader.list(
                tree,
                Within {
                    packages: 0,
                    budget: None,
                    ..top(&source.budget)
                },
            );
            inputs.push(assemble(source, None, listed.at(path)?));
        }
        Opened::Package(file, package) => {
            let budget = source.budget.fork();
            let listed = reader.list(
                package.as_ref().expect("it is read before it is released"),
                top(&budget),
            );
            file.check_unchanged(0).at(path)?;
            inputs.push(assemble(source, None, listed.at(path)?));
        }
        Opened::Image(image) => {
            for platform in &image.platforms {
                let listed = reader.list(
                    platform,
                    Within {
                        budget: Some(&platform.budget.fork()),
                        ..top(&source.budget)
                    },
                );
                inputs.push(assemble(source, Some(platform), listed.at(path)?));
            }
        }
    }
    let (input, _) = &inputs[0];
    match input
        .troubles
        .first()
        .filter(|_| matches!(source.container, Container::File | Container::Compressed))
    {
        Some((location, Trouble::Failed(fault) | Trouble::Unread(fault))) => {
            Err(fault.clone().at(input.place_of(*location)))
        }
        _ => Ok(inputs),
    }
}

struct Reader<'r, T> {
    source: &'r Source,
    depth: &'r Depth,
    options: &'r ReadOptions,
    exclude: Patterns,
    derive: &'r (dyn Fn(&Seen) -> Result<T> + Sync),
}

/// What lies around a volume.
#[derive(Clone, Copy)]
struct Within<'w> {
    /// What leads from the top of the input to it.
    prefix: &'w Path,
    /// How many packages lie around its entries.
    packages: usize,
    /// That of the outermost of those.
    budget: Option<&'w Budget>,
    /// `None` at the top.
    scratch: Option<&'w Path>,
    /// Whether it is in a file that a later layer hides.
    is_hidden: bool,
}

/// Whether a member says something that a command needs: a note, or at the top a package's metadata
/// or the loader's cache.
fn is_text(path: &Path, is_at_top: bool) -> bool {
    const AT_TOP: [&str; 4] = [
        "info/index.json",
        "info/paths.json",
        "info/has_prefix",
        "etc/ld.so.cache",
    ];
    let is_metadata = || {
        path.ends_with("METADATA")
            && path.iter().count() == 2
            && path
                .parent()
                .and_then(Path::extension)
                .is_some_and(|end| end == "dist-info")
    };
    path.ends_with(NOTE_NAME)
        || (is_at_top && (is_metadata() || AT_TOP.iter().any(|name| path.as_os_str() == *name)))
}

fn may_be_binary(path: &Path, head: &[u8]) -> bool {
    cuship_binary::may_hold_device_code(head)
        || impostor::cause(&path.to_string_lossy(), head).is_some()
}

/// Whether a file is named after its hash, as the layers of a container image are.
fn is_content_addressed(path: &Path) -> bool {
    /// The hexadecimal digits of a SHA-256 hash.
    const DIGEST_LENGTH: usize = 64;
    let name = path.to_string_lossy();
    let name = name.strip_suffix("/layer.tar").unwrap_or(&name);
    let stem = name
        .rsplit(['/', ':'])
        .next()
        .and_then(|name| name.split('.').next());
    stem.is_some_and(|stem| {
        stem.len() >= DIGEST_LENGTH && stem.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

impl<T: Send + Serialize + DeserializeOwned> Reader<'_, T> {
    fn list(&self, volume: &dyn Volume, within: Within) -> Result<Listed<T>> {
        let (entries, progress) = (volume.entries(), &self.options.progress);

        let indices: Vec<usize> = (0..entries.len()).collect();
        let found = heaviest_first(
            &indices,
            |&index| entries[index].size,
            |&index| {
                let is_hidden = within.is_hidden || entries[index].hidden_by.is_some();
                let found = self.examine(
                    volume,
                    index,
                    Within {
                        is_hidden,
                        ..within
                    },
                );
                progress.advance(entries[index].size);
                match found {
                    // No container reads these files, so one that is damaged is worth no word.
                    found if is_hidden => Ok(Found::Hidden {
                        holds_code: found.is_ok_and(|found| found.holds_code()),
                    }),
                    // The rest of a directory can still be read, but a package fails as a whole.
                    Err(fault) if within.packages == 0 => {
                        Ok(Found::Trouble(Trouble::Failed(fault)))
                    }
                    found => found,
                }
            },
        );
        Ok(Listed {
            entries: entries.clone(),
            form: volume.form(),
            found: found.into_iter().collect::<Result<_>>()?,
        })
    }

    fn examine(&self, volume: &dyn Volume, index: usize, within: Within) -> Result<Found<T>> {
        const LONGEST_TEXT: usize = 64 << 20;
        let entry = &volume.entries()[index];
        let (rewrites, is_lone) = (
            self.source.purpose.rewrites(),
            self.source.container == Container::File,
        );

        if entry.kind != EntryKind::File {
            let matters = matches!(entry.kind, EntryKind::Link(_))
                && !rewrites
                && (may_be_binary(&entry.path, &[]) || self.may_be_package(entry, &[]));
            let fault = matters
                .then(|| volume.link_fault(index))
                .flatten()
                .filter(|_| !self.is_excluded(entry, within));
            return Ok(fault.map_or(Found::Plain, Found::unread));
        }
        if within.is_hidden && !rewrites {
            return Ok(Found::Plain);
        }
        let is_at_top = within.scratch.is_none();
        if (is_text(&entry.path, is_at_top) || (rewrites && seal::is_list(&entry.path))) && !is_lone
        {
            let text = volume.read_text(index)?;
            return Ok(Found::Text(text[..text.len().min(LONGEST_TEXT)].to_vec()));
        }
        if let Some(record) = Record::at(&entry.path).filter(|_| is_at_top) {
            let distribution = volume.read_text(index).and_then(|text| record.read(&text));
            return Ok(distribution.map_or(Found::Plain, |distribution| {
                Found::Record((record, distribution).into())
            }));
        }

        let Some(purpose) = self
            .options
            .purpose_in_cache
            .as_ref()
            .filter(|_| entry.layer.is_some())
        else {
            return self.look_inside(volume, index, within);
        };
        // All that the result depends on besides the file's bytes.
        let context = (
            purpose,
            within.is_hidden,
            self.is_excluded(entry, within),
            entry.paths().collect::<Vec<_>>(),
        );
        let topic = format!(
            "{:032x}",
            xxhash_rust::xxh3::xxh3_128(format!("{context:?}").as_bytes())
        );
        let mut found = match volume
            .recall(index, &topic)
            .and_then(|text| serde_json::from_str(&text).ok())
        {
            Some(found) => found,
            None => {
                let found = self.look_inside(volume, index, within)?;
                volume.memorize(index, &topic, &|| {
                    found
                        .is_lasting()
                        .then(|| serde_json::to_string(&found).ok())?
                });
                found
            }
        };
        found.note_link_attributes(volume, index);
        Ok(found)
    }

    fn is_excluded(&self, entry: &Entry, within: Within) -> bool {
        entry
            .paths()
            .any(|path| self.exclude.matches(within.prefix.join(path)))
    }

    fn may_be_package(&self, entry: &Entry, head: &[u8]) -> bool {
        self.source.purpose != Purpose::Installed
            && self.source.container != Container::File
            && Kind::may_be(&entry.path, head)
    }

    fn look_inside(&self, volume: &dyn Volume, index: usize, within: Within) -> Result<Found<T>> {
        let entry = &volume.entries()[index];
        let (rewrites, is_lone) = (
            self.source.purpose.rewrites(),
            self.source.container == Container::File,
        );
        let head = match volume.head(index) {
            Err(_) if self.is_excluded(entry, within) => return Ok(Found::Plain),
            head => head?,
        };
        let is_binary = is_lone || may_be_binary(&entry.path, &head);
        if !is_binary && !self.may_be_package(entry, &head) {
            return Ok(Found::Plain);
        }
        if self.is_excluded(entry, within) {
            // A rewrite leaves it alone, but must not take away what it needs.
            let data = (rewrites && cuship_elf::is_elf(&head))
                .then(|| volume.read(index).ok())
                .flatten();
            let file = data.and_then(|data| {
                Some(File::of_linkage(
                    &Binary::read(&data).ok()?,
                    &entry.path,
                    self.options,
                ))
            });
            return Ok(file.map_or(Found::Plain, |file| Found::Binary(file.into(), None)));
        }
        let data = volume.read(index)?;
        let scratch = within
            .scratch
            .map_or_else(|| self.source.scratch(index), Path::to_owned);
        let found = match Kind::of(&entry.path, &data).filter(|_| self.may_be_package(entry, &head))
        {
            Some(kind) => {
                let own_budget = Budget::new(self.options.limits, volume.entries().len());
                let budget = within.budget.or(Some(&own_budget));
                self.open(
                    kind,
                    entry,
                    data,
                    Within {
                        budget,
                        scratch: Some(&scratch),
                        ..within
                    },
                )
            }
            None if is_binary => {
                let mut found = self.read_binary(entry, &data, &scratch, within);
                found.note_link_attributes(volume, index);
                Ok(found)
            }
            None => Ok(Found::Plain),
        };
        volume.check_unchanged(index)?;
        found
    }

    fn open(&self, kind: Kind, entry: &Entry, data: Shared, within: Within) -> Result<Found<T>> {
        // Most compressed files are data, which their first bytes or else their names give away.
        if kind
            .peek(&entry.path, &data)
            .is_some_and(|(name, head)| !may_be_binary(name, &head) && !Kind::may_be(name, &head))
        {
            return Ok(Found::Plain);
        }
        let prefix = &within.prefix.join(&entry.path);
        let is_read_only =
            kind.read_only_name().is_some() || entry.is_elsewhere || is_content_addressed(prefix);
        if is_read_only && self.source.purpose.rewrites() && !within.is_hidden {
            return Ok(Found::Trouble(Trouble::ReadOnly));
        }
        let (Some(budget), Some(scratch)) = (within.budget, within.scratch) else {
            unreachable!("a package in the input has both");
        };
        if let Err(fault) = budget.limits.check_depth(within.packages + 1) {
            return Ok(Found::Trouble(Trouble::Unread(fault)));
        }
        let package = Package::open(kind, &entry.path, data, budget, scratch);
        match package.and_then(|package| {
            self.list(
                &package,
                Within {
                    prefix,
                    packages: within.packages + 1,
                    ..within
                },
            )
        }) {
            // A package without binaries is one ordinary file.
            Ok(listed) if listed.found.iter().all(Found::is_ordinary) => Ok(Found::Plain),
            Ok(listed) => Ok(Found::Package(listed.into())),
            // The limits are those of the outermost package, which fails as a whole.
            Err(fault)
                if fault.kind == ErrorKind::Io
                    || (fault.kind == ErrorKind::LimitExceeded && within.packages > 0) =>
            {
                Err(fault)
            }
            Err(fault) => Ok(Found::Trouble(Trouble::Unread(fault))),
        }
    }

    fn read_binary(
        &self,
        entry: &Entry,
        data: &Shared,
        scratch: &Path,
        within: Within,
    ) -> Found<T> {
        let read = || {
            let binary = match Binary::read(data) {
                Ok(binary) => binary,
                // Test suites ship broken binaries on purpose.
                Err(error) if memchr::memmem::find(data, &cuship_fatbin::MAGIC).is_none() => {
                    return Ok(Found::Trouble(Trouble::Unread(error.into())));
                }
                Err(error) => return Err(error.into()),
            };
            if let Some(cause) = impostor::cause(&entry.path.to_string_lossy(), data)
                .filter(|_| binary.format == Format::Other)
            {
                return Ok(Found::unread(cause));
            }
            let mut file = File::read(
                &binary,
                &within.prefix.join(&entry.path),
                self.depth,
                self.options,
            )?;
            file.download_size = entry.download_size;
            if (self.depth.is_whole() || self.options.tells_copies)
                && self.source.container != Container::File
            {
                file.digest = Some(format!("{:032x}", xxhash_rust::xxh3::xxh3_128(data)));
            }
            let seen = Seen {
                file: &file,
                binary: &binary,
                data,
                is_nested: within.scratch.is_some(),
                scratch,
            };
            let derives =
                !(within.is_hidden || (entry.is_elsewhere && self.source.purpose.rewrites()));
            let derived = derives.then(|| (self.derive)(&seen).into());
            Ok(Found::Binary(file.into(), derived))
        };
        contain_panic(read).unwrap_or_else(|fault| Found::Trouble(Trouble::Failed(fault)))
    }
}
