//! What would go wrong in one process.

use std::path::PathBuf;
use std::sync::Arc;

use cuship_arch::Version;
use cuship_inventory::libraries::{Addition, Library, original_stem, stem};
use cuship_inventory::parts::whole_version;
use foldhash::HashMap;

use super::abi::has_in_other_abi;
use super::scene::Scene;
use crate::loader::Machine;
use crate::loader::mention::Mention;
use crate::loader::object::{Import, Object, file_name};
use crate::loader::search::{Answer, Found, Loader, Need, Process, Via, is_stub};

/// Names that share fewer letters may do so by chance.
const SHORTEST_WORD: usize = 3;

#[derive(Clone)]
pub(crate) struct Fault {
    /// The file that asks for something.
    pub user: Found,
    pub kind: Kind,
}

#[derive(Clone)]
pub(crate) enum Kind {
    NoLibrary {
        name: String,
    },
    /// It is in the environment, but the loader does not look there.
    OffPath {
        library: Found,
    },
    Damaged {
        path: PathBuf,
    },
    Stub {
        library: Found,
    },
    /// `rival` is a copy that has what `library` lacks, and that lost to it.
    NoVersion {
        version: String,
        library: Found,
        rival: Option<Found>,
    },
    /// `library` is the one that should define it, if that can be told.
    NoSymbol {
        symbol: String,
        is_lazy: bool,
        library: Option<Found>,
        rival: Option<Found>,
    },
    NoPart {
        name: String,
        product: &'static str,
    },
    /// The part is of another release than the library that opens it.
    WrongPart {
        part: Found,
        rival: Option<Found>,
    },
    /// The part is of another installation, whose release cannot be told.
    StrayPart {
        part: Found,
    },
    /// The user itself wants one, which `dlopen` refuses from glibc 2.41.
    ExecutableStack {
        is_refused: bool,
    },
    /// A CUDA library from outside wins over the environment's, and has all that is linked to.
    Shadowed {
        library: Found,
        rival: Found,
    },
}

impl Kind {
    pub(crate) fn stops_loading(&self) -> bool {
        match self {
            Self::NoSymbol { library, .. } => library.is_some(),
            Self::ExecutableStack { is_refused } => *is_refused,
            Self::NoLibrary { .. } | Self::Damaged { .. } | Self::NoVersion { .. } => true,
            _ => false,
        }
    }
}

/// Whether the driver installs it, so that it is absent wherever there is no GPU.
pub(crate) fn is_drivers(name: &str) -> bool {
    let stem = stem(name);
    ["libcuda", "libcudadebugger", "libnvcuvid", "libnvoptix"].contains(&stem)
        || stem.starts_with("libnvidia-")
}

fn is_drivers_symbol(name: &str) -> bool {
    let is_driver_api = name
        .strip_prefix("cu")
        .is_some_and(|rest| rest.starts_with(char::is_uppercase));
    is_driver_api
        || ["nvml", "cuvid", "NvEnc"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

fn is_pythons_symbol(name: &str) -> bool {
    name.trim_start_matches('_').starts_with("Py")
}

/// What the symbols of one library tend to share: a C++ name's outermost namespace, or a C name's first word.
fn family(symbol: &str) -> Option<&str> {
    if let Some(mangled) = symbol.strip_prefix("_Z") {
        let nested = mangled.trim_start_matches(['T', 'V', 'I', 'N', 'K']);
        let name = nested.trim_start_matches(|c: char| c.is_ascii_digit());
        return name.get(..nested[..nested.len() - name.len()].parse().ok()?);
    }
    let word = symbol
        .trim_start_matches('_')
        .split(|c: char| !c.is_ascii_lowercase())
        .next()?;
    (word.len() >= SHORTEST_WORD).then_some(word)
}

pub(crate) struct Finder<'f> {
    scene: &'f Scene<'f>,
    /// For a file followed by the libraries that it names, the imports that none of those defines.
    /// Most processes of an environment share their large libraries, which are thus searched once.
    left_over: HashMap<Vec<*const Object>, Vec<usize>>,
}

impl<'f> Finder<'f> {
    pub(crate) fn new(scene: &'f Scene<'f>) -> Self {
        Self {
            scene,
            left_over: HashMap::default(),
        }
    }

    pub(crate) fn faults(&mut self, process: &Process) -> Vec<Fault> {
        let needs = process.files.iter().flat_map(|file| &file.needs);
        let mut absent = needs
            .filter(|need| need.part_of.is_none() && !matches!(need.answer, Answer::Loaded(_)));
        let lacks_driver = absent.clone().any(|need| is_drivers(&need.name));
        // Any symbol may be in a library that is not there.
        let lacks_library = absent.any(|need| !is_drivers(&need.name));

        let mut faults = Vec::new();
        for (index, file) in process.files.iter().enumerate().skip(process.entry) {
            let user = User {
                loader: &self.scene.loader,
                process,
                index,
            };
            let mut kinds: Vec<_> = file
                .needs
                .iter()
                .filter_map(|need| user.judge_need(need))
                .collect();
            kinds.extend(user.missing_versions());
            kinds.extend(
                file.found
                    .object
                    .mentions
                    .iter()
                    .filter(|mention| mention.is_essential)
                    .filter_map(|mention| user.judge_mention(mention, self.scene)),
            );
            kinds.extend(user.judge_stack(self.scene.machine));
            if !lacks_library
                && !kinds
                    .iter()
                    .any(|kind| matches!(kind, Kind::NoLibrary { .. }))
            {
                for &import in self.left_over(&user) {
                    let import = &file.found.object.imports[import];
                    if !(lacks_driver && is_drivers_symbol(&import.name)) {
                        kinds.extend(user.judge_import(import));
                    }
                }
            }
            faults.extend(kinds.into_iter().map(|kind| Fault {
                user: file.found.clone(),
                kind,
            }));
        }
        faults
    }

    fn left_over(&mut self, user: &User) -> &[usize] {
        let files = std::iter::once(user.found()).chain(user.libraries().map(|(_, found)| found));
        let key = files.map(|found| Arc::as_ptr(&found.object)).collect();
        self.left_over.entry(key).or_insert_with(|| {
            let imports = &user.found().object.imports;
            let is_defined = |import| {
                user.libraries()
                    .any(|(_, found)| found.object.defines(import))
            };
            (0..imports.len())
                .filter(|&index| !is_defined(&imports[index]))
                .collect()
        })
    }
}

/// One file of a process, as a user of the others.
struct User<'u> {
    loader: &'u Loader<'u>,
    process: &'u Process,
    index: usize,
}

impl User<'_> {
    fn found(&self) -> &Found {
        &self.process.files[self.index].found
    }

    /// The loaded libraries that it names, each with the name.
    fn libraries(&self) -> impl Iterator<Item = (&str, &Found)> {
        self.process.files[self.index]
            .needs
            .iter()
            .filter_map(|need| match need.answer {
                Answer::Loaded(index) => {
                    Some((need.name.as_str(), &self.process.files[index].found))
                }
                Answer::Missing | Answer::Damaged(_) => None,
            })
    }

    fn library(&self, name: &str) -> Option<&Found> {
        self.libraries()
            .find(|(needed, _)| *needed == name)
            .map(|(_, found)| found)
    }

    /// Another copy of `winner` that passes a test.
    fn rival(&self, winner: &Found, suits: impl Fn(&Found) -> bool) -> Option<Found> {
        let copies = self
            .loader
            .copies(winner.object.name(), self.process, self.index);
        copies
            .into_iter()
            .find(|copy| copy.object.path != winner.object.path && suits(copy))
    }

    fn judge_need(&self, need: &Need) -> Option<Kind> {
        let name = || need.name.clone();
        let library = match (&need.answer, need.part_of) {
            (Answer::Loaded(index), _) => &self.process.files[*index].found,
            (Answer::Damaged(path), _) => return Some(Kind::Damaged { path: path.clone() }),
            (Answer::Missing, Some(product)) => {
                return Some(Kind::NoPart {
                    name: name(),
                    product,
                });
            }
            (Answer::Missing, None) if is_drivers(&need.name) => return None,
            (Answer::Missing, None) => return Some(Kind::NoLibrary { name: name() }),
        };
        if need.part_of.is_some() {
            return self.judge_part(library);
        }
        let is_cudas = Library::of(&need.name).is_some();
        if is_stub(&library.object.path) && (is_cudas || is_drivers(&need.name)) {
            return Some(Kind::Stub {
                library: library.clone(),
            });
        }
        if library.via == Via::Environment && !self.is_on_path(&need.name) {
            return Some(Kind::OffPath {
                library: library.clone(),
            });
        }
        // The environment's own copies may differ from each other on purpose.
        let is_installed = || {
            self.loader
                .installed
                .iter()
                .any(|found| found.object.path == library.object.path)
        };
        if is_cudas && matches!(library.via, Via::LibraryPath | Via::Preload) && !is_installed() {
            let rival = self.rival(library, |copy| {
                matches!(copy.via, Via::Rpath | Via::Runpath | Via::Environment)
            })?;
            return Some(Kind::Shadowed {
                library: library.clone(),
                rival,
            });
        }
        None
    }

    fn is_on_path(&self, name: &str) -> bool {
        self.loader
            .copies(name, self.process, self.index)
            .iter()
            .any(|copy| copy.via != Via::Environment)
    }

    fn judge_mention(&self, mention: &Mention, scene: &Scene) -> Option<Kind> {
        if self
            .process
            .files
            .iter()
            .any(|file| original_stem(file.found.object.name()) == mention.library.name)
        {
            return None;
        }
        let names = if mention.sonames.is_empty() {
            scene.sonames_for(self.found(), mention.library)
        } else {
            mention.sonames.clone()
        };
        let copies: Vec<Found> = names
            .iter()
            .flat_map(|name| self.loader.copies(name, self.process, self.index))
            .collect();
        match copies.first() {
            None => Some(Kind::NoLibrary {
                name: names.last()?.clone(),
            }),
            Some(library) => copies
                .iter()
                .all(|copy| copy.via == Via::Environment)
                .then(|| Kind::OffPath {
                    library: library.clone(),
                }),
        }
    }

    fn judge_stack(&self, machine: &Machine) -> Option<Kind> {
        const FIRST_TO_REFUSE: Version = Version(2, 41);
        let objects = || self.process.files.iter().map(|file| &file.found.object);
        let is_linked_to_program = self.process.files[self.process.entry]
            .found
            .object
            .is_program;
        let is_executable_already = objects()
            .take(self.process.entry)
            .any(|object| object.wants_executable_stack)
            || machine
                .variables
                .get("GLIBC_TUNABLES")
                .is_some_and(|list| list.contains("glibc.rtld.execstack=2"));
        let glibc = || {
            objects()
                .find(|object| object.name() == "libc.so.6")?
                .glibc()
        };
        (self.found().object.wants_executable_stack
            && !is_linked_to_program
            && !is_executable_already)
            .then(|| Kind::ExecutableStack {
                is_refused: glibc() >= Some(FIRST_TO_REFUSE),
            })
    }

    fn judge_part(&self, part: &Found) -> Option<Kind> {
        let directory_of = |found: &Found| self.loader.root.resolve(found.path.parent()?);
        let home = directory_of(self.found());
        let is_beside = directory_of(part) == home;
        let beside = || self.rival(part, |copy| directory_of(copy) == home);
        let versions =
            [self.found(), part].map(|found| whole_version(file_name(&found.object.path)));
        let is_wrong = match versions {
            [Some(own), Some(parts)] => own != parts,
            _ if is_beside => false,
            _ => match beside() {
                Some(own) => own.object.size != part.object.size,
                None => return Some(Kind::StrayPart { part: part.clone() }),
            },
        };
        is_wrong.then(|| Kind::WrongPart {
            part: part.clone(),
            rival: beside(),
        })
    }

    fn missing_versions(&self) -> impl Iterator<Item = Kind> {
        self.found()
            .object
            .needed_versions
            .iter()
            .filter_map(|version| {
                let library = self.library(&version.library)?;
                let accepts = |found: &Found| found.object.accepts_version(&version.name);
                (!accepts(library)).then(|| Kind::NoVersion {
                    version: version.name.clone(),
                    library: library.clone(),
                    rival: self.rival(library, accepts),
                })
            })
    }

    fn judge_import(&self, import: &Import) -> Option<Kind> {
        let defines = |found: &Found| found.object.defines(import);
        let files = &self.process.files;
        if is_pythons_symbol(&import.name) || files.iter().any(|file| defines(&file.found)) {
            return None;
        }
        let entry = &files[self.process.entry].found.object;
        // Python, like nearly every program that opens libraries, is linked to libm.
        let is_host_unknown = self.process.entry == 0 && !entry.is_program;
        if is_host_unknown
            && self
                .loader
                .copies("libm.so.6", self.process, self.index)
                .iter()
                .any(defines)
        {
            return None;
        }
        // A plug-in gets symbols from whoever loads it, and from what that has loaded before.
        let may_be_host = |found: &Found| {
            defines(found)
                && !files.iter().any(|file| {
                    original_stem(file.found.object.name()) == original_stem(found.object.name())
                })
        };
        if import.library.is_none()
            && !entry.is_program
            && self.loader.installed.iter().any(may_be_host)
        {
            return None;
        }
        let shadowing = self
            .libraries()
            .find_map(|(_, library)| Some((library, self.rival(library, defines)?)));
        let (library, rival) = match shadowing {
            Some((library, rival)) => (Some(library), Some(rival)),
            None => (self.expected_in(import), None),
        };
        Some(Kind::NoSymbol {
            symbol: import.name.clone(),
            is_lazy: import.is_lazy,
            library: library.cloned(),
            rival,
        })
    }

    /// The library in which a symbol was when the file was linked, by the best evidence there is.
    fn expected_in(&self, import: &Import) -> Option<&Found> {
        if let Some(name) = &import.library {
            return self.library(name);
        }
        let addition = Addition::of_symbol(&import.name);
        let named = self.libraries().filter(|(name, _)| {
            let stem = original_stem(name);
            let is_namesake = stem
                .strip_prefix("lib")
                .is_some_and(|word| import.name.trim_start_matches('_').starts_with(word));
            addition.is_some_and(|addition| addition.library == stem)
                || (is_namesake && Library::of(stem).is_some())
        });
        if let Some((_, library)) = named.max_by_key(|(name, _)| original_stem(name).len()) {
            return Some(library);
        }
        if let Some((_, library)) = self.libraries().find(|(_, library)| {
            has_in_other_abi(self.loader.root, library, self.found(), &import.name)
        }) {
            return Some(library);
        }
        let own_family = family(&import.name)?;
        let imports = self.found().object.imports.iter();
        let mut relatives = imports
            .filter(|other| other.library.is_none() && family(&other.name) == Some(own_family));
        let libraries = || {
            self.process
                .files
                .iter()
                .map(|file| &file.found)
                .filter(|found| !found.object.is_program)
        };
        relatives.find_map(|relative| libraries().find(|found| found.object.defines(relative)))
    }
}
