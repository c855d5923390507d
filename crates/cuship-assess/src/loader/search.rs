//! Which files the dynamic loader would map, by the rules of ld.so(8), without loading anything.

use std::cell::RefCell;
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use cuship_binary::Cpu;
use cuship_elf::EM_AARCH64;
use cuship_inventory::libraries::{Library, major, stem};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::machine::Machine;
use super::mention::Mention;
use super::object::{Object, Unusable, file_name};
use super::root::Root;

/// How a file comes to be loaded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Via {
    Path,
    Preload,
    Rpath,
    LibraryPath,
    Runpath,
    System,
    /// It is on no search path. Python packages load such a copy by its path beforehand.
    Environment,
}

impl fmt::Display for Via {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Path => "its path",
            Self::Preload => "LD_PRELOAD",
            Self::Rpath => "RPATH",
            Self::LibraryPath => "LD_LIBRARY_PATH",
            Self::Runpath => "RUNPATH",
            Self::System => "the system's library path",
            Self::Environment => "the environment",
        })
    }
}

/// One copy of a library.
#[derive(Clone)]
pub(crate) struct Found {
    /// As the loader spells it. `$ORIGIN` is its directory, even if it is a link.
    pub path: PathBuf,
    pub via: Via,
    pub object: Arc<Object>,
}

/// What came of asking for a library.
#[derive(Clone)]
pub(crate) enum Answer {
    /// An index into [`Process::files`].
    Loaded(usize),
    Missing,
    Damaged(PathBuf),
}

#[derive(Clone)]
pub(crate) struct Need {
    pub name: String,
    pub answer: Answer,
    /// For a part that is opened at run time, the library whose package ships it.
    pub part_of: Option<&'static str>,
}

#[derive(Clone)]
pub(crate) struct Loaded {
    pub found: Found,
    pub needs: Vec<Need>,
    /// The RPATHs of this file, of those that led to it, and of the program.
    rpath: Rc<[PathBuf]>,
}

/// The files of a process, in the order in which they are searched for symbols.
#[derive(Clone, Default)]
pub(crate) struct Process {
    pub files: Vec<Loaded>,
    /// The file that the process was made for. Those before it belong to its interpreter.
    pub entry: usize,
    /// A name that has been asked for, or is the soname of a loaded file, is not searched for again.
    names: HashMap<String, Answer>,
}

type Opened = Result<Arc<Object>, Unusable>;

pub(crate) struct Loader<'l> {
    pub root: &'l Root<'l>,
    /// The examined files that a process may load.
    pub installed: Vec<Found>,
    preload: Vec<String>,
    library_path: &'l [PathBuf],
    by_soname: HashMap<String, Vec<usize>>,
    system_cache: HashMap<&'l str, Vec<&'l Path>>,
    has_multiarch: bool,
    opened: RefCell<HashMap<PathBuf, Opened>>,
}

pub(crate) fn is_stub(path: &Path) -> bool {
    path.parent()
        .is_some_and(|directory| directory.ends_with("stubs"))
}

/// Whether a file is there only for the linker to read.
pub(crate) fn is_for_linking(path: &Path) -> bool {
    is_stub(path) || path.iter().any(|name| name == "sysroot")
}

fn platform(machine: u16) -> &'static str {
    if machine == EM_AARCH64 {
        "aarch64"
    } else {
        "x86_64"
    }
}

impl<'l> Loader<'l> {
    pub(crate) fn new(root: &'l Root<'l>, linked: &[PathBuf], machine: &'l Machine) -> Self {
        let read = |path: &PathBuf| {
            let object = root.object(&root.resolve(path)?).ok()?;
            Some(Found {
                path: root.absolute(path),
                via: Via::Environment,
                object: Arc::new(object),
            })
        };
        let mut installed: Vec<_> = linked
            .par_iter()
            .filter(|path| !is_for_linking(path))
            .filter_map(read)
            .collect();
        let mut opened = HashMap::default();
        let mut seen = HashSet::default();
        installed.retain(|found| seen.insert(found.object.path.clone()));
        for found in &installed {
            opened.insert(found.object.path.clone(), Ok(found.object.clone()));
        }

        let mut by_soname = HashMap::<_, Vec<_>>::default();
        for (index, found) in installed.iter().enumerate() {
            by_soname
                .entry(found.object.name().to_owned())
                .or_default()
                .push(index);
        }
        let mut system_cache = HashMap::<_, Vec<_>>::default();
        for path in &machine.system_cache {
            system_cache
                .entry(file_name(path))
                .or_default()
                .push(path.as_path());
        }
        let mut preload = machine.preload.clone();
        if let Some(list) = root.read("/etc/ld.so.preload".as_ref()) {
            for line in String::from_utf8_lossy(&list)
                .lines()
                .filter(|line| !line.starts_with('#'))
            {
                preload.extend(line.split_whitespace().map(str::to_owned));
            }
        }
        let is_multiarch = |cpu| {
            root.resolve(format!("/lib/{cpu}-linux-gnu").as_ref())
                .is_some()
        };
        Self {
            root,
            installed,
            preload,
            library_path: &machine.library_path,
            by_soname,
            system_cache,
            has_multiarch: ["x86_64", "aarch64"].into_iter().any(is_multiarch),
            opened: RefCell::new(opened),
        }
    }

    pub(crate) fn open(&self, path: &Path) -> Opened {
        if let Some(opened) = self.opened.borrow().get(path) {
            return opened.clone();
        }
        let opened = match self.root.resolve(path) {
            None => Err(Unusable::PassedOver),
            Some(resolved) if resolved == path => self.root.object(path).map(Arc::new),
            Some(resolved) => self.open(&resolved),
        };
        self.opened
            .borrow_mut()
            .insert(path.to_owned(), opened.clone());
        opened
    }

    /// Runs a program, or opens a library in a program of which nothing is known.
    pub(crate) fn start(&self, found: &Found) -> Process {
        let mut found = Found {
            via: Via::Path,
            ..found.clone()
        };
        // The kernel resolves a program's links before the loader asks where it is.
        if found.object.is_program {
            found.path = found.object.path.clone();
        }
        let mut process = Process::default();
        self.add(&mut process, found, &[]);
        let rpath = process.files[0].rpath.clone();
        for name in &self.preload {
            if let Some(found) = self
                .copies(name, &process, 0)
                .into_iter()
                .find(|found| found.via != Via::Environment)
            {
                self.add(
                    &mut process,
                    Found {
                        via: Via::Preload,
                        ..found
                    },
                    &rpath,
                );
            }
        }
        self.load_needs(&mut process, 0);
        process
    }

    /// What `dlopen` makes of a running process.
    pub(crate) fn open_in(&self, host: &Process, found: &Found) -> Process {
        let mut process = host.clone();
        process.entry = self.add(
            &mut process,
            Found {
                via: Via::Path,
                ..found.clone()
            },
            &host.files[0].rpath,
        );
        self.load_needs(&mut process, host.files.len());
        process
    }

    fn add(&self, process: &mut Process, found: Found, inherited: &[PathBuf]) -> usize {
        let same =
            |file: &Loaded| file.found.object.path.as_os_str() == found.object.path.as_os_str();
        if let Some(index) = process.files.iter().position(same) {
            return index;
        }
        let (index, dynamic) = (process.files.len(), &found.object.dynamic);
        if let Some(soname) = &dynamic.soname {
            process
                .names
                .entry(soname.clone())
                .or_insert(Answer::Loaded(index));
        }
        // A RUNPATH turns the same file's RPATH off.
        let mut rpath = match dynamic.runpath {
            None => self.directories(dynamic.rpath.as_deref(), &found),
            Some(_) => Vec::new(),
        };
        rpath.extend_from_slice(inherited);
        process.files.push(Loaded {
            found,
            needs: Vec::new(),
            rpath: rpath.into(),
        });
        index
    }

    /// Breadth first, and what is opened at run time after all that is linked.
    fn load_needs(&self, process: &mut Process, first: usize) {
        let (mut linking, mut opening) = (first, first);
        while opening < process.files.len() {
            while linking < process.files.len() {
                let object = process.files[linking].found.object.clone();
                for name in &object.dynamic.needed {
                    let answer = self.load(name, process, linking);
                    process.files[linking].needs.push(Need {
                        name: name.clone(),
                        answer,
                        part_of: None,
                    });
                }
                linking += 1;
            }
            let object = process.files[opening].found.object.clone();
            for part in &object.parts {
                let answer = match part
                    .exact_name
                    .as_ref()
                    .map(|name| self.load(name, process, opening))
                {
                    Some(loaded @ Answer::Loaded(_)) => loaded,
                    _ => self.load(&part.soname, process, opening),
                };
                process.files[opening].needs.push(Need {
                    name: part.soname.clone(),
                    answer,
                    part_of: Some(part.product),
                });
            }
            for mention in &object.mentions {
                if let Some(name) = self.name_to_open(mention, process, opening) {
                    let answer = self.load(&name, process, opening);
                    process.files[opening].needs.push(Need {
                        name,
                        answer,
                        part_of: None,
                    });
                }
            }
            opening += 1;
        }
    }

    /// The soname that a file gets by its search path when it opens a library. `None` if there is none to get.
    fn name_to_open(&self, mention: &Mention, process: &Process, user: usize) -> Option<String> {
        let mut names: Vec<&String> = mention.sonames.iter().collect();
        if names.is_empty() {
            names.extend(
                self.by_soname
                    .keys()
                    .filter(|name| stem(name) == mention.library.name),
            );
            // Of several releases, nothing says which is meant.
            names.truncate(usize::from(names.len() == 1));
        }
        let is_linked = |name: &str| {
            process.files[user]
                .needs
                .iter()
                .any(|need| need.name == name)
        };
        let is_on_path = |name: &str| {
            self.copies(name, process, user)
                .iter()
                .any(|copy| copy.via != Via::Environment)
        };
        names
            .into_iter()
            .rfind(|name| is_on_path(name))
            .filter(|name| !is_linked(name))
            .cloned()
    }

    fn load(&self, name: &str, process: &mut Process, user: usize) -> Answer {
        // What a path means depends on the `$ORIGIN` of the file that asks.
        if let Some(answer) = process.names.get(name).filter(|_| !name.contains('$')) {
            return answer.clone();
        }
        let answer = match self.choose(name, process, user) {
            Ok(found) => {
                let inherited = process.files[user].rpath.clone();
                Answer::Loaded(self.add(process, found, &inherited))
            }
            Err(Answer::Missing) => return Answer::Missing,
            Err(answer) => answer,
        };
        process.names.insert(name.to_owned(), answer.clone());
        answer
    }

    fn choose(&self, name: &str, process: &Process, user: usize) -> Result<Found, Answer> {
        let needer = &process.files[user].found.object;
        let installed = || {
            // Of several copies, a package would load one that suits it.
            let lacking = |found: &&Found| {
                needer
                    .imports
                    .iter()
                    .filter(|import| !found.object.defines(import))
                    .count()
            };
            self.installed_as(name, needer.machine)
                .min_by_key(lacking)
                .cloned()
        };
        for (path, via) in self.candidates(name, process, user) {
            match self.open(&path) {
                Ok(object) if object.machine == needer.machine => {
                    // Packages load their CUDA wheels beforehand, so as not to get the system's.
                    let may_be_preloaded = via == Via::System
                        && Library::of(name).is_some()
                        && !process.files[process.entry].found.object.is_program;
                    let preloaded = may_be_preloaded.then(installed).flatten();
                    return Ok(preloaded.unwrap_or(Found { path, via, object }));
                }
                Ok(_) | Err(Unusable::PassedOver) => {}
                Err(Unusable::Damaged) => return Err(Answer::Damaged(path)),
            }
        }
        installed().ok_or(Answer::Missing)
    }

    fn installed_as(&self, name: &str, machine: u16) -> impl Iterator<Item = &Found> {
        let indices = self.by_soname.get(name).into_iter().flatten();
        indices
            .map(|&index| &self.installed[index])
            .filter(move |found| found.object.machine == machine)
    }

    /// The soname of another major version of a library, in the environment, on `LD_LIBRARY_PATH` or in the system's cache.
    pub(crate) fn other_major_of(&self, name: &str) -> Option<String> {
        let is_other = |other: &&str| {
            stem(other) == stem(name) && major(other).is_some() && major(other) != major(name)
        };
        let installed = self
            .by_soname
            .keys()
            .map(String::as_str)
            .filter(is_other)
            .max();
        let on_path = || {
            let library = Library::of(name)?;
            let mut sonames = library
                .releases
                .iter()
                .map(|(_, number)| library.soname(*number));
            let is_in = |directory: &PathBuf, soname: &str| {
                self.root.resolve(&directory.join(soname)).is_some()
            };
            sonames.rfind(|soname| {
                is_other(&soname.as_str())
                    && self
                        .library_path
                        .iter()
                        .any(|directory| is_in(directory, soname))
            })
        };
        let cached = || self.system_cache.keys().copied().filter(is_other).max();
        installed
            .map(str::to_owned)
            .or_else(on_path)
            .or_else(|| cached().map(str::to_owned))
    }

    /// The file that `user` gets for this name by its own search path, with links resolved.
    pub(crate) fn on_search_path(&self, name: &str, user: &Arc<Object>) -> Option<PathBuf> {
        let mut alone = Process::default();
        self.add(
            &mut alone,
            Found {
                path: user.path.clone(),
                via: Via::Path,
                object: user.clone(),
            },
            &[],
        );
        let first = self
            .copies(name, &alone, 0)
            .into_iter()
            .find(|found| found.via != Via::Environment)?;
        Some(first.object.path.clone())
    }

    /// The file that a program with no search path of its own gets for this name.
    pub(crate) fn default_copy(&self, name: &str, cpu: Cpu) -> Option<PathBuf> {
        self.on_search_path(name, &Arc::new(Object::bare(cpu)))
    }

    /// Every copy on a file's search path in its order, and then those elsewhere in the environment.
    pub(crate) fn copies(&self, name: &str, process: &Process, user: usize) -> Vec<Found> {
        let machine = process.files[user].found.object.machine;
        let mut copies = Vec::new();
        for (path, via) in self.candidates(name, process, user) {
            if let Some(object) = self
                .open(&path)
                .ok()
                .filter(|object| object.machine == machine)
            {
                copies.push(Found { path, via, object });
            }
        }
        copies.extend(self.installed_as(name, machine).cloned());
        copies
    }

    fn candidates(&self, name: &str, process: &Process, user: usize) -> Vec<(PathBuf, Via)> {
        let file = &process.files[user];
        let (dynamic, machine) = (&file.found.object.dynamic, file.found.object.machine);
        if name.contains('/') {
            return vec![(self.expand(name, &file.found), Via::Path)];
        }
        let mut candidates = Vec::new();
        if dynamic.runpath.is_none() {
            candidates.extend(
                file.rpath
                    .iter()
                    .map(|directory| (directory.join(name), Via::Rpath)),
            );
        }
        for directory in self.library_path {
            let directory = self.expand(&directory.to_string_lossy(), &process.files[0].found);
            candidates.push((directory.join(name), Via::LibraryPath));
        }
        for directory in self.directories(dynamic.runpath.as_deref(), &file.found) {
            candidates.push((directory.join(name), Via::Runpath));
        }
        let lib = self.lib(machine);
        let defaults = [
            format!("/{lib}"),
            format!("/usr/{lib}"),
            "/lib".into(),
            "/usr/lib".into(),
        ];
        let cached = self
            .system_cache
            .get(name)
            .into_iter()
            .flatten()
            .map(|path| path.to_path_buf());
        for path in cached.chain(
            defaults
                .iter()
                .map(|directory| Path::new(directory).join(name)),
        ) {
            if !(dynamic.skips_default_directories
                && defaults.iter().any(|directory| path.starts_with(directory)))
            {
                candidates.push((path, Via::System));
            }
        }
        candidates
    }

    /// What `$LIB` stands for.
    fn lib(&self, machine: u16) -> String {
        if self.has_multiarch {
            format!("lib/{}-linux-gnu", platform(machine))
        } else {
            "lib64".into()
        }
    }

    fn directories(&self, list: Option<&str>, file: &Found) -> Vec<PathBuf> {
        let entries = list
            .filter(|list| !list.is_empty())
            .into_iter()
            .flat_map(|list| list.split(':'));
        entries.map(|entry| self.expand(entry, file)).collect()
    }

    /// An empty entry becomes the working directory.
    fn expand(&self, entry: &str, file: &Found) -> PathBuf {
        let mut entry = entry.to_owned();
        if entry.contains('$') {
            let origin = file.path.parent().unwrap_or(&file.path).to_string_lossy();
            let machine = file.object.machine;
            for (token, value) in [
                ("LIB", &*self.lib(machine)),
                ("PLATFORM", platform(machine)),
                ("ORIGIN", &origin),
            ] {
                entry = entry
                    .replace(&format!("${{{token}}}"), value)
                    .replace(&format!("${token}"), value);
            }
        }
        self.root.absolute(entry.as_ref())
    }
}
