//! The store that a prune writes to, the helper that it leaves, and the stores that `restore` reads.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use cuship_base::{At, Error, Result, damaged, invalid, lock, unsafe_output};
use cuship_binary::{Binary, Cpu, Stripped};
use cuship_disk::{Mapped, Staged, paths};
use cuship_elf::Elf;
use cuship_inventory::linkage::key;
use cuship_inventory::{Input, Patterns};
use cuship_registry::Trust;
use cuship_spare::{Contents, HELPER_NAME, Place, RUNTIME_SECTION, Store, Ticket};

/// Where unused libraries go.
pub struct Spares {
    pub place: Place,
    /// Where stubs will look.
    pub sought_at: Place,
    pub(super) trust: Trust,
    helpers: Vec<Helper>,
    /// Not for a dry run.
    store: OnceLock<Store>,
}

/// The program that stubs run.
pub(crate) struct Helper {
    pub bytes: Vec<u8>,
    cpu: Cpu,
    hash: String,
}

pub(crate) fn is_helper(path: &Path) -> bool {
    path.file_stem().is_some_and(|stem| stem == HELPER_NAME) && path.extension().is_some()
}

impl Helper {
    fn read(path: &Path) -> Result<Self> {
        let data = Mapped::open(path)?;
        let elf = Elf::parse(&data).map_err(cuship_binary::Error::from)?;
        let mut bytes = data.to_vec();
        if let Stripped::Smaller(smaller) = cuship_binary::strip(&elf, Binary::read(&data)?.cpu())?
        {
            let staged = Staged::new_in(&std::env::temp_dir())?;
            smaller.write_to(staged.file())?;
            bytes = staged.map()?.to_vec();
        }
        let mut helper = Self {
            hash: Contents::of(&bytes).sha256,
            bytes,
            cpu: Cpu::Other,
        };
        let cpu = Binary::read(helper.runtime()?.data)?.cpu();
        helper.cpu = cpu;
        Ok(helper)
    }

    pub(super) fn runtime(&self) -> Result<Elf<'_>> {
        let carried = Elf::parse(&self.bytes)
            .ok()
            .and_then(|elf| Elf::parse(elf.contents(elf.section_named(RUNTIME_SECTION)?)).ok());
        carried.ok_or_else(|| damaged(format!("it is not a build of {HELPER_NAME}")))
    }

    /// Another build gets another name, and so does each `owner`, since two packages must not share a file.
    pub(crate) fn name_for(&self, owner: &Path) -> String {
        const DIGITS: usize = 12;
        let hash =
            Contents::of(&[self.hash.as_bytes(), owner.as_os_str().as_encoded_bytes()].concat())
                .sha256;
        format!("{HELPER_NAME}.{}", &hash[..DIGITS])
    }

    /// A version of glibc that it needs and that a container image lacks.
    pub(crate) fn unmet_need(&self, image: &Input) -> Option<String> {
        let libcs = image
            .files
            .iter()
            .filter(|file| file.cpu == self.cpu && file.soname.as_deref() == Some("libc.so.6"));
        let libcs: Vec<_> = libcs.filter_map(|file| file.symbols.as_deref()).collect();
        let versions = Elf::parse(&self.bytes).ok()?.symbol_versions();
        let mut needed = versions
            .iter()
            .filter(|version| version.library == Some(b"libc.so.6") && !version.is_weak);
        let unmet = needed.find(|version| {
            !libcs.is_empty() && !libcs.iter().any(|libc| libc.defines(key(version.name)))
        })?;
        Some(String::from_utf8_lossy(unmet.name).into_owned())
    }
}

impl Spares {
    /// Of several `helpers` for one processor, the first is taken.
    pub fn new(
        place: &str,
        sought_at: Option<&str>,
        helpers: &[PathBuf],
        trust: Trust,
    ) -> Result<Self, Error> {
        let parse = |text, flag: &str| Place::parse(text).at(flag.as_ref());
        let place = parse(place, "--spare")?;
        let sought_at = sought_at.map_or(Ok(place.clone()), |text| parse(text, "--spare-at"))?;
        if sought_at.holds_credentials() {
            return Err(invalid("a stub must not hold a user, a password or a query; give that URL in CUSHIP_SPARE at run time").at("--spare-at"));
        }
        let helpers = helpers
            .iter()
            .map(|path| Helper::read(path).at(path))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            place,
            sought_at,
            trust,
            helpers,
            store: OnceLock::new(),
        })
    }

    pub(crate) fn helper_for(&self, cpu: Cpu) -> Option<&Helper> {
        self.helpers.iter().find(|helper| helper.cpu == cpu)
    }

    /// Comes before the work, which may take long. `trees` are the inputs and the outputs.
    pub(crate) fn open<'t>(&self, trees: impl Iterator<Item = &'t PathBuf>) -> Result<(), Error> {
        let open = || {
            for tree in trees {
                if matches!(&self.place, Place::Directory(store) if paths::resolve(store)?.starts_with(paths::resolve(tree)?))
                {
                    return Err(unsafe_output(format!(
                        "the store would lie inside {}",
                        tree.display()
                    )));
                }
            }
            Store::open(&self.place, &self.trust, true)
        };
        let _ = self
            .store
            .set(open().map_err(|fault| fault.at(&self.place))?);
        Ok(())
    }

    pub(super) fn put(&self, library: &[u8], scratch: &Path) -> Result<Contents> {
        let put = |store: &Store| {
            store
                .put(library, scratch)
                .within(format!("cannot put it in {}", self.place))
        };
        self.store.get().map_or(Ok(Contents::of(&[])), put)
    }
}

/// Which stubs get their libraries back, and from where.
#[derive(Default)]
pub struct Restore {
    /// Otherwise each stub's own.
    place: Option<Place>,
    /// With none, all.
    pub only: Patterns,
    trust: Trust,
    stores: Mutex<BTreeMap<Place, Result<Arc<Store>>>>,
}

impl Restore {
    pub fn new(place: Option<&str>, only: Patterns, trust: Trust) -> Result<Self, Error> {
        Ok(Self {
            place: place.map(Place::parse).transpose().at("--spare".as_ref())?,
            only,
            trust,
            ..Self::default()
        })
    }

    /// The verified library.
    pub(crate) fn fetch(&self, ticket: &Ticket, scratch: &Path) -> Result<Staged> {
        let place = self.place.clone().map_or_else(|| Place::of(ticket), Ok)?;
        let store = lock(&self.stores)
            .entry(place.clone())
            .or_insert_with(|| Store::open(&place, &self.trust, false).map(Arc::new))
            .clone();
        let staged = Staged::new_in(scratch)?;
        store
            .and_then(|store| store.get(ticket, staged.file()))
            .within(format!("cannot fetch it from {place}"))?;
        Ok(staged)
    }
}
