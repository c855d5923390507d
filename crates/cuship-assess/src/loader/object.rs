//! What the loader reads of one library or program.

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use cuship_arch::Version;
use cuship_binary::Cpu;
use cuship_elf::{
    Dynamic, EM_AARCH64, EM_X86_64, Elf, Lookup, PF_X, PT_DYNAMIC, PT_GNU_STACK, PT_INTERP,
    SHT_DYNAMIC, STB_WEAK,
};
use cuship_inventory::File;
use cuship_inventory::libraries::is_nvidias;
use cuship_inventory::parts::{self, Part};
use foldhash::HashSet;

use super::mention::{Mention, Strings, ptx_for_the_driver};

/// Stands for a name with or without a version. An environment exports millions of long names,
/// and keeping only their hashes spares both copying them and keeping every file mapped.
type Key = u64;

/// The version under which a definition without one is kept. It satisfies any version.
const UNVERSIONED: &[u8] = b"";

fn key(name: &[u8], version: Option<&[u8]>) -> Key {
    foldhash::quality::FixedState::default().hash_one((name, version))
}

/// A symbol that another file must define.
pub(crate) struct Import {
    pub name: String,
    /// The library that its version is asked of.
    pub library: Option<String>,
    /// Whether it is looked up only when it is first called.
    pub is_lazy: bool,
    /// A definition under either will do.
    keys: [Key; 2],
}

pub(crate) struct NeededVersion {
    pub library: String,
    pub name: String,
}

#[derive(Default)]
pub(crate) struct Object {
    /// With links resolved, so that it identifies the file.
    pub path: PathBuf,
    pub size: usize,
    pub machine: u16,
    pub dynamic: Dynamic,
    pub is_program: bool,
    pub is_python_module: bool,
    /// Without section headers its symbols cannot be read, and it is taken to define any.
    pub is_opaque: bool,
    pub imports: Vec<Import>,
    pub needed_versions: Vec<NeededVersion>,
    pub parts: Vec<Part>,
    /// The CUDA libraries that it may open by name.
    pub mentions: Vec<Mention>,
    /// The major version of a CUDA runtime that is linked in.
    pub static_runtime: Option<u16>,
    /// The version of the PTX that it holds outside any fatbin.
    pub ptx_as_text: Option<cuship_arch::Version>,
    /// Whether it has a compiler that looks for the bitcode of CUDA's math functions.
    pub reads_libdevice: bool,
    pub wants_executable_stack: bool,
    defined_versions: Vec<String>,
    exports: HashSet<Key>,
}

/// Why a path gives no object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unusable {
    /// It is absent or for another kind of processor, so the search goes on.
    PassedOver,
    /// The search ends here, with an error.
    Damaged,
}

fn glibc_in(version: &str) -> Option<Version> {
    version.strip_prefix("GLIBC_")?.parse().ok()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub(crate) fn file_name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

impl Object {
    /// One that needs nothing and defines nothing.
    pub(crate) fn bare(cpu: Cpu) -> Self {
        let machine = match cpu {
            Cpu::X86_64 => EM_X86_64,
            Cpu::Aarch64 => EM_AARCH64,
            Cpu::Other => 0,
        };
        Self {
            machine,
            ..Self::default()
        }
    }

    /// What an inventory knows of a file: where it looks for what, and not its symbols.
    pub(crate) fn of_file(file: &File, resolved: &Path) -> Self {
        let dynamic = Dynamic {
            soname: file.soname.clone(),
            rpath: file.rpath.clone(),
            runpath: file.runpath.clone(),
            ..Dynamic::default()
        };
        Self {
            path: resolved.to_owned(),
            dynamic,
            is_opaque: true,
            ..Self::bare(file.cpu)
        }
    }

    pub(crate) fn parse(data: &[u8], resolved: &Path) -> Result<Self, Unusable> {
        let elf = match Elf::parse(data) {
            Ok(elf) => elf,
            Err(cuship_elf::Error::Unsupported) if cuship_elf::is_elf(data) => {
                return Err(Unusable::PassedOver);
            }
            Err(_) => return Err(Unusable::Damaged),
        };
        let has_segment = |kind| elf.segments.iter().any(|segment| segment.kind == kind);
        let dynamic = elf.dynamic();
        let mut object = Self {
            path: resolved.to_owned(),
            size: data.len(),
            machine: elf.header.machine,
            // Some libraries can be run too, as libc can.
            is_program: has_segment(PT_INTERP) && dynamic.soname.is_none(),
            is_opaque: has_segment(PT_DYNAMIC)
                && !elf
                    .sections
                    .iter()
                    .any(|section| section.kind == SHT_DYNAMIC),
            dynamic,
            ..Self::default()
        };
        object.parts = parts::opened_by(&elf, object.name(), file_name(resolved));
        object.read_symbols(&elf);
        let opens = object.imports("dlopen");
        if (opens || object.is_python_module) && !is_nvidias(object.name()) {
            let strings = Strings::of(&elf);
            object.mentions = strings.mentions(opens);
            object.static_runtime = strings.static_runtime();
            object.reads_libdevice = strings.names_libdevice();
            object.ptx_as_text = ptx_for_the_driver(&elf);
        }
        let stack = elf
            .segments
            .iter()
            .find(|segment| segment.kind == PT_GNU_STACK);
        object.wants_executable_stack = stack.is_some_and(|stack| stack.flags & PF_X != 0);
        for version in elf.symbol_versions() {
            match version.library {
                None => object.defined_versions.push(text(version.name)),
                Some(_) if version.is_weak => {}
                Some(library) => object.needed_versions.push(NeededVersion {
                    library: text(library),
                    name: text(version.name),
                }),
            }
        }
        object.mentions.extend(Mention::of_unlinked(
            &object.needed_versions,
            &object.dynamic.needed,
        ));
        Ok(object)
    }

    fn read_symbols(&mut self, elf: &Elf) {
        let (symbols, lookups) = (elf.dynamic_symbols(), elf.symbol_lookups());
        self.exports.reserve(2 * symbols.len());
        for symbol in symbols {
            let name = symbol.name;
            if !symbol.is_import() {
                self.exports.insert(key(name, None));
                self.exports
                    .insert(key(name, symbol.version.or(Some(UNVERSIONED))));
                self.is_python_module |= name.starts_with(b"PyInit_") && !self.is_program;
                continue;
            }
            let lookup = lookups.get(symbol.index).copied().unwrap_or(Lookup::Never);
            if symbol.symbol.binding() != STB_WEAK && lookup != Lookup::Never {
                self.imports.push(Import {
                    name: text(name),
                    library: symbol.library.map(text),
                    is_lazy: lookup == Lookup::AtFirstCall && !self.dynamic.binds_now,
                    keys: [key(name, symbol.version), key(name, Some(UNVERSIONED))],
                });
            }
        }
    }

    /// The name by which others ask for it.
    pub(crate) fn name(&self) -> &str {
        self.dynamic
            .soname
            .as_deref()
            .unwrap_or(file_name(&self.path))
    }

    pub(crate) fn imports(&self, name: &str) -> bool {
        self.imports.iter().any(|import| import.name == name)
    }

    pub(crate) fn exports(&self, name: &str) -> bool {
        self.exports.contains(&key(name.as_bytes(), None))
    }

    /// The release of glibc that it is, as far as its versions of symbols tell.
    pub(crate) fn glibc(&self) -> Option<Version> {
        self.defined_versions
            .iter()
            .filter_map(|name| glibc_in(name))
            .max()
    }

    pub(crate) fn needed_glibc(&self) -> Option<Version> {
        self.needed_versions
            .iter()
            .filter_map(|version| glibc_in(&version.name))
            .max()
    }

    pub(crate) fn defines(&self, import: &Import) -> bool {
        self.is_opaque || import.keys.iter().any(|key| self.exports.contains(key))
    }

    /// A library with no versions at all gets only a warning from the loader.
    pub(crate) fn accepts_version(&self, version: &str) -> bool {
        self.defined_versions.is_empty() || self.defined_versions.iter().any(|name| name == version)
    }

    /// A symbol that `newer` has gained, if it has all of this file's too.
    pub(crate) fn gained_by(&self, newer: &Self, its_bytes: &[u8]) -> Option<String> {
        if self.is_opaque || !self.exports.is_subset(&newer.exports) {
            return None;
        }
        let symbols = Elf::parse(its_bytes).ok()?.dynamic_symbols();
        let exported = symbols
            .iter()
            .filter(|symbol| !symbol.is_import())
            .map(|symbol| symbol.name);
        exported
            .filter(|name| !self.exports.contains(&key(name, None)))
            .min()
            .map(text)
    }
}
