//! What the host code of an object says about its kernels.
//!
//! nvcc gives each kernel a host function of the same name, its *stub*. A launch names the kernel
//! by the stub's address, so the stub's linkage decides which copy of a kernel runs. clang does the
//! same, but puts `__device_stub__` into the name.

use std::sync::LazyLock;

use cuship_binary::Format;
use cuship_elf::{self as elf, Elf};
use cuship_inventory::File;
use cuship_inventory::libraries::LoaderNeeds;
use foldhash::HashMap;
use memchr::memmem::Finder;

/// The index in [`File::names`] of each kernel's name.
type KernelsByName<'f> = HashMap<&'f [u8], u32>;

/// The host function that stands for a kernel.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Stub {
    /// How many the symbol table has. Units whose stubs are local each have their own.
    pub copies: u32,
    pub is_global: bool,
    pub is_exported: bool,
}

/// The host's side of one object.
#[derive(Debug, Default)]
pub(crate) struct HostSymbols {
    /// By the index of the kernel's name.
    pub stubs: HashMap<u32, Stub>,
    pub has_symbol_table: bool,
    /// Of an object file. clang's stubs go by the names of their kernels.
    pub undefined: Vec<String>,
    /// Whether clang wrote its stubs.
    pub is_from_clang: bool,
    /// The weak functions of an object file that launch a kernel through a local stub, by the kernel.
    pub weak_launchers: HashMap<u32, Vec<String>>,
    /// Of a linked file.
    pub loader_needs: LoaderNeeds,
    /// The addresses that wrappers point at, where there is no fatbin.
    pub broken_pointers: Vec<u64>,
    /// Where conda's placeholder for the prefix lies in something other than a plain string.
    pub unsafe_prefixes: Vec<usize>,
    /// Where each kernel is defined, by the line information of its PTX.
    pub lines: HashMap<String, (String, u32)>,
}

pub(crate) fn kernels_by_name(file: &File) -> KernelsByName<'_> {
    // Marked first, so that a long name is hashed once and not for each image.
    let mut is_kernel = vec![false; file.names.len()];
    for kernel in file.images().flat_map(|image| image.kernels()) {
        is_kernel[kernel.name as usize] = true;
    }
    let mut kernels = KernelsByName::default();
    for (index, name) in file.names.iter().enumerate() {
        if is_kernel[index] {
            kernels.insert(name.as_bytes(), index as u32);
        }
    }
    kernels
}

impl HostSymbols {
    pub(crate) fn of(object: &cuship_binary::Object, kernels: &KernelsByName) -> Self {
        let mut host = Self::default();
        let Some(elf) = object.elf() else {
            return host;
        };
        host.has_symbol_table = elf.symbols(elf::SHT_SYMTAB).get(0).is_some();
        for table in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
            host.read_table(&elf, table, object.format, kernels);
        }
        if object.format.is_linked() {
            host.loader_needs = LoaderNeeds::of(&elf);
            host.broken_pointers = object.broken_fatbin_pointers();
        }
        host
    }

    fn read_table(&mut self, elf: &Elf, table: u32, format: Format, kernels: &KernelsByName) {
        let symbols = elf.symbols(table);
        let mut local_stubs = HashMap::default();
        // The first entry is always the null symbol.
        for entry in symbols.iter().skip(1) {
            if entry.symbol.shndx == elf::SHN_UNDEF {
                if format == Format::Object {
                    let name = symbols.name(&entry);
                    let from_clang = without_clang_mark(name);
                    self.is_from_clang |= !from_clang.is_empty();
                    let names = from_clang.iter().map(Vec::as_slice).chain([name]);
                    self.undefined
                        .extend(names.map(|name| String::from_utf8_lossy(name).into_owned()));
                }
                continue;
            }
            if kernels.is_empty() {
                continue;
            }
            let Some(kernel) = kernel_of(symbols.name(&entry), kernels) else {
                continue;
            };
            let is_global = entry.symbol.binding() != elf::STB_LOCAL;
            let stub = self.stubs.entry(kernel).or_default();
            stub.is_global |= is_global;
            if table == elf::SHT_SYMTAB {
                stub.copies += 1;
            } else {
                stub.is_exported |= is_global;
            }
            if format == Format::Object && !is_global {
                local_stubs.insert((entry.section, entry.symbol.value), kernel);
            }
        }
        if !local_stubs.is_empty() {
            self.find_weak_launchers(elf, &local_stubs);
        }
    }

    /// `stubs` gives the kernel for a section and an offset in it.
    fn find_weak_launchers(&mut self, elf: &Elf, stubs: &HashMap<(Option<usize>, u64), u32>) {
        /// On x86-64, these count from the end of their four bytes.
        const PC32_AND_PLT32: [u32; 2] = [2, 4];
        let symbols = elf.symbols(elf::SHT_SYMTAB);
        // Each weak function has a section of its own.
        let weak = symbols.iter().filter(|entry| {
            entry.symbol.binding() == elf::STB_WEAK && entry.symbol.kind() == elf::STT_FUNC
        });
        let weak: HashMap<_, _> = weak
            .filter_map(|entry| Some((entry.section?, entry)))
            .collect();
        for table in elf
            .sections
            .iter()
            .filter(|section| section.kind == elf::SHT_RELA)
        {
            let Some(function) = weak.get(&(table.info as usize)) else {
                continue;
            };
            for (_, relocation) in elf.records::<elf::Rela>(table) {
                let Some(target) = symbols.get(relocation.symbol as usize) else {
                    continue;
                };
                let bias = if PC32_AND_PLT32.contains(&relocation.kind) {
                    4
                } else {
                    0
                };
                let offset = target
                    .symbol
                    .value
                    .wrapping_add_signed(relocation.addend)
                    .wrapping_add(bias);
                if let Some(&kernel) = stubs.get(&(target.section, offset)) {
                    let name = String::from_utf8_lossy(symbols.name(function)).into_owned();
                    self.weak_launchers.entry(kernel).or_default().push(name);
                }
            }
        }
    }
}

/// The kernel whose stub has this name.
fn kernel_of(name: &[u8], kernels: &KernelsByName) -> Option<u32> {
    if let Some(&kernel) = kernels.get(name) {
        return Some(kernel);
    }
    let mut others = without_static_mark(name)
        .into_iter()
        .chain(without_clang_mark(name));
    others.find_map(|name| kernels.get(&name[..]).copied())
}

/// `_Z4scanPi` for `_Z19__device_stub__scanPi`. A namespace may end in a digit, so there can be two readings.
fn without_clang_mark(name: &[u8]) -> Vec<Vec<u8>> {
    static MARK: LazyLock<Finder> = LazyLock::new(|| Finder::new("__device_stub__"));
    let Some(start) = MARK.find(name) else {
        return Vec::new();
    };
    let rest = &name[start + MARK.needle().len()..];
    if start == 0 {
        return vec![rest.to_vec()];
    }
    let reading = |digits: usize| {
        let (before, length) = name[..start].split_at_checked(start.checked_sub(digits)?)?;
        let length = str::from_utf8(length)
            .ok()?
            .parse::<usize>()
            .ok()?
            .checked_sub(MARK.needle().len())?;
        (length < rest.len()).then(|| [before, length.to_string().as_bytes(), rest].concat())
    };
    [2, 3].into_iter().filter_map(reading).collect()
}

/// The stub of a `static` kernel has an `L` in front of its own name, which the kernel lacks.
fn without_static_mark(name: &[u8]) -> Option<Vec<u8>> {
    let mut rest = name.strip_prefix(b"_ZN").or(name.strip_prefix(b"_Z"))?;
    while !rest.starts_with(b"L") {
        // Skips a namespace, which is its length in digits and then its text.
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let length: usize = str::from_utf8(&rest[..digits]).ok()?.parse().ok()?;
        rest = rest[digits..].get(length..)?;
    }
    let mark = name.len() - rest.len();
    Some([&name[..mark], &name[mark + 1..]].concat())
}

/// What conda-build and rattler-build pad the prefix with.
const PADDING: &str = "_env_placehold_placehold";

/// The offsets of the prefixes in an object that conda cannot replace safely.
pub(crate) fn unsafe_prefixes(object: &cuship_binary::Object) -> Vec<usize> {
    let is_unsafe = |&start: &usize| {
        let rest = &object.data[start..];
        let string = &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())];
        let is_text = str::from_utf8(string).is_ok_and(|text| {
            !text.contains(|letter: char| letter.is_control() && !letter.is_whitespace())
        });
        let mut fatbins = object.sections.iter().flat_map(|section| &section.fatbins);
        !is_text || fatbins.any(|fatbin| (fatbin.offset..fatbin.end()).contains(&start))
    };
    memchr::memmem::find_iter(object.data, PADDING)
        .filter(is_unsafe)
        .collect()
}
