//! A library that could become a stub, and what in it would keep it from that.

use std::fmt;

use cuship_binary::{Binary, Cpu, Format};
use cuship_elf::{self as elf, Elf, VersionedSymbol};
use cuship_inventory::libraries::{is_nvidias, original_stem};
use cuship_record::{EFFECTS, identity, is_runtime};
use serde::Serialize;

/// A library that is loaded late gets its static thread-local variables from a reserve of about 1,600
/// bytes, which all such libraries share.
const LARGEST_STATIC_TLS: u64 = 128;

pub(crate) struct Library {
    /// Its soname, or else the name of its file.
    pub name: String,
    pub id: String,
    /// Whether it is NVIDIA's or holds device code.
    pub is_cudas: bool,
}

/// Why a library that the workload did not use stays all the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    LoadHasEffects,
    DataIsImported,
    AddressIsCompared,
    BorrowsSymbols,
    CannotLoadLate,
    NoHelper,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LoadHasEffects => "loading it may have effects of its own",
            Self::DataIsImported => "another file uses its variables",
            Self::AddressIsCompared => {
                "it and another file must agree on the address of a function"
            }
            Self::BorrowsSymbols => "it takes symbols from a library that it does not name",
            Self::CannotLoadLate => "it cannot be loaded in the middle of a call",
            Self::NoHelper => "there is no helper for its processor; see --spare-helper",
        })
    }
}

impl Library {
    /// `None` unless it is a shared library that may ever be replaced.
    pub(crate) fn of(file_name: &str, binary: &Binary, elf: &Elf) -> Option<Self> {
        let name = elf.dynamic().soname.unwrap_or_else(|| file_name.to_owned());
        // The driver's libraries differ with the machine, and call each other in private ways.
        let is_drivers = [
            "libcuda.",
            "libcudadebugger.",
            "libnvidia-",
            "libnvcuvid.",
            "libnvoptix.",
        ]
        .iter()
        .any(|start| name.starts_with(start));
        // glibc's own modules, which the helper may need, share its private symbols.
        let is_glibcs = elf
            .symbol_versions()
            .iter()
            .any(|version| version.name == b"GLIBC_PRIVATE");
        let is_cudas =
            elf.stub_of().is_some() || is_nvidias(&name) || binary.fatbins().next().is_some();
        let qualifies = binary.format == Format::SharedLibrary
            && binary.cpu() != Cpu::Other
            && !is_drivers
            && !is_glibcs
            && !is_runtime(&name);
        qualifies.then(|| Self {
            id: identity(elf),
            name,
            is_cudas,
        })
    }
}

/// Whether it has constructors, besides the one that compilers add to every file.
fn has_constructors(elf: &Elf) -> bool {
    elf.section_named(".init_array")
        .is_some_and(|section| section.size > size_of::<u64>() as u64)
        || elf.section_named(".ctors").is_some()
}

/// Whether its constructors may write to a variable that C++ shares among all files, as a registry in a
/// header does. No recording can see that.
pub(super) fn may_register_silently(elf: &Elf) -> bool {
    const STANDARD_LIBRARYS: [&[u8]; 8] = [
        b"_ZNSt",
        b"_ZZNSt",
        b"_ZSt",
        b"_ZZSt",
        b"_ZGVNSt",
        b"_ZGVZNSt",
        b"_ZN9__gnu_cxx",
        b"_ZZN9__gnu_cxx",
    ];
    let is_variable = |symbol: &VersionedSymbol| {
        let section = elf.sections.get(usize::from(symbol.symbol.shndx));
        section.is_some_and(|section| {
            section.flags & elf::SHF_WRITE != 0
                && !elf.name_bytes(section).starts_with(b".data.rel.ro")
        })
    };
    let is_shared = |symbol: &VersionedSymbol| {
        symbol.is_shared_by_cpp()
            && !STANDARD_LIBRARYS
                .iter()
                .any(|start| symbol.name.starts_with(start))
    };
    has_constructors(elf)
        && elf
            .dynamic_symbols()
            .iter()
            .any(|symbol| is_shared(symbol) && is_variable(symbol))
}

/// For a library that no recording has loaded: whether its constructors have anyone to tell of it.
pub(super) fn may_call_out_on_load(elf: &Elf, name: &str) -> bool {
    let is_inert = |import: &VersionedSymbol| match import.library.map(String::from_utf8_lossy) {
        // NVIDIA's libraries use these in their calls, and not as they load.
        Some(library) if is_runtime(&library) => {
            is_nvidias(name)
                || !EFFECTS
                    .lines()
                    .any(|effect| effect.as_bytes() == import.name)
        }
        Some(library) if is_nvidias(original_stem(&library)) => true,
        _ => {
            import.symbol.binding() == elf::STB_WEAK
                || ["cu", "__cuda", "nv", "nccl", "Py", "_Py"]
                    .iter()
                    .any(|start| import.name.starts_with(start.as_bytes()))
        }
    };
    has_constructors(elf)
        && !elf
            .dynamic_symbols()
            .iter()
            .filter(|symbol| symbol.is_import())
            .all(is_inert)
}

pub(super) fn cannot_load_late(elf: &Elf) -> bool {
    /// On aarch64, such a function takes its arguments in more registers than a stub saves.
    const STO_AARCH64_VARIANT_PCS: u8 = 0x80;
    let tls: u64 = elf
        .segments
        .iter()
        .filter(|segment| segment.kind == elf::PT_TLS)
        .map(|segment| segment.memsz)
        .sum();
    let is_unfit = |symbol: &VersionedSymbol| {
        // The loader calls these itself.
        let replaces_runtimes = [&b"malloc"[..], b"dlopen", b"dlsym"].contains(&symbol.name);
        !symbol.is_import()
            && (replaces_runtimes || symbol.symbol.other & STO_AARCH64_VARIANT_PCS != 0)
    };
    (elf.dynamic().has_static_tls && tls > LARGEST_STATIC_TLS)
        || elf.dynamic_symbols().iter().any(is_unfit)
}
