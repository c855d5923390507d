//! Dividing a cubin among its functions.
//!
//! Each function has a `.text.NAME` section, and further sections whose names end the same way,
//! such as `.nv.info.NAME` and `.nv.constant0.NAME`.

use std::cell::OnceCell;

use cuship_elf::{self as elf, Elf, Error, Record};
use foldhash::HashMap;

use super::attributes::{self, EIATTR_MIN_STACK_SIZE, EIATTR_REGCOUNT};
use crate::{Contents, Function, Linkage, Part, Resources};

/// The bit of `st_other` that marks a kernel.
const STO_CUDA_ENTRY: u8 = 0x10;

/// Recursion leaves the size of the stack unknown.
const UNKNOWN_AMOUNT: u32 = u32::MAX;

/// A cubin's functions, and the ways to find the position of one in `list`.
struct Functions<'a> {
    list: Vec<Function<'a>>,
    by_code_section: Vec<Option<usize>>,
    by_symbol: HashMap<usize, usize>,
    /// Made on first use, since names are long and most cubins do without.
    by_name: OnceCell<HashMap<&'a [u8], usize>>,
}

pub(crate) fn contents(cubin: &[u8]) -> Result<Contents<'_>, Error> {
    let elf = Elf::parse(cubin)?;
    let mut functions = Functions::of(&elf);
    let mut contents = Contents::default();
    let mut unclaimed = cubin.len() as u64;
    for (index, section) in elf.sections.iter().enumerate() {
        let name = elf.name_bytes(section);
        // Some sections describe the same bytes twice.
        let size = elf.file_size(section).min(unclaimed);
        unclaimed -= size;
        let Some(owner) = functions.owner_of(index, section, name) else {
            contents.other.add(part_of(name, section), size);
            contents.has_line_info |= size > 0
                && (name.starts_with(b".debug_line") || name.starts_with(b".nv_debug_line"));
            contents.has_debug_info |= name == b".debug_info";
            continue;
        };
        let function = &mut functions.list[owner];
        function.parts.add(part_of(name, section), size);
        if name.starts_with(b".nv.shared.") {
            function.resources.get_or_insert_default().shared = section.size as u32;
        }
    }
    contents.other.add(Part::Metadata, unclaimed);
    functions.read_resources(&elf);
    contents.functions = functions.list;
    if let Some(names) = elf.section_named(".strtab") {
        contents.source = crate::contents::source_in(elf.contents(names));
    }
    Ok(contents)
}

impl<'a> Functions<'a> {
    /// The first function symbol at the start of each section.
    fn of(elf: &Elf<'a>) -> Self {
        let mut functions = Self {
            list: Vec::new(),
            by_code_section: vec![None; elf.sections.len()],
            by_symbol: HashMap::default(),
            by_name: OnceCell::new(),
        };
        let symbols = elf.symbols(elf::SHT_SYMTAB);
        for entry in symbols.iter() {
            if entry.symbol.kind() != elf::STT_FUNC || entry.symbol.value != 0 {
                continue;
            }
            let Some(section) = entry.section else {
                continue;
            };
            if section >= elf.sections.len() || functions.by_code_section[section].is_some() {
                continue;
            }
            let linkage = match entry.symbol.binding() {
                elf::STB_LOCAL => Linkage::Local,
                elf::STB_WEAK => Linkage::Weak,
                _ => Linkage::Global,
            };
            let is_kernel = entry.symbol.other & STO_CUDA_ENTRY != 0;
            let code = elf.contents(&elf.sections[section]);
            let mut function = Function::new(symbols.name(&entry), is_kernel, linkage, code);
            function.resources = Some(Resources::default());

            let position = functions.list.len();
            functions.list.push(function);
            functions.by_code_section[section] = Some(position);
            functions.by_symbol.insert(entry.index, position);
        }
        functions
    }

    /// The function that a section exists for, if there is one.
    fn owner_of(&self, index: usize, section: &elf::Section, name: &[u8]) -> Option<usize> {
        if let Some(owner) = self.by_code_section[index] {
            return Some(owner);
        }
        // `sh_info` mostly names the function's code section, but it has other uses too.
        if let Some(&Some(owner)) = self.by_code_section.get(section.info as usize)
            && name.ends_with(self.list[owner].name)
        {
            return Some(owner);
        }
        // The last word of `.nv.info` or `.symtab` is not a function's name.
        let last_dot = memchr::memrchr(b'.', name)?;
        if last_dot <= ".nv".len() {
            return None;
        }
        let by_name = self.by_name.get_or_init(|| {
            let names = self.list.iter().map(|function| function.name);
            names.zip(0..).collect()
        });
        by_name.get(&name[last_dot + 1..]).copied()
    }

    fn read_resources(&mut self, elf: &Elf) {
        for (attribute, value) in attributes::in_section(elf, ".nv.info") {
            if attribute != EIATTR_REGCOUNT && attribute != EIATTR_MIN_STACK_SIZE {
                continue;
            }
            let Some([symbol, amount]) = <[u32; 2]>::at(value, 0) else {
                continue;
            };
            let Some(&position) = self.by_symbol.get(&(symbol as usize)) else {
                continue;
            };
            let resources = self.list[position].resources.get_or_insert_default();
            let amount = if amount == UNKNOWN_AMOUNT { 0 } else { amount };
            if attribute == EIATTR_REGCOUNT {
                resources.registers = amount;
            } else {
                resources.stack = amount;
            }
        }
    }
}

fn part_of(name: &[u8], section: &elf::Section) -> Part {
    let name = name
        .strip_prefix(b".nv.merc")
        .or(name.strip_prefix(b".nv.capmerc"))
        .unwrap_or(name);
    let named = |prefixes: &[&str]| {
        prefixes
            .iter()
            .any(|prefix| name.starts_with(prefix.as_bytes()))
    };
    if named(&[".text."]) {
        Part::Code
    } else if named(&[".nv.constant", ".nv.global"]) {
        Part::Constants
    } else if named(&[
        ".debug_",
        ".nv_debug",
        ".rel.debug_",
        ".rela.debug_",
        ".rel.nv_debug",
        ".rela.nv_debug",
    ]) {
        Part::Debug
    } else if matches!(section.kind, elf::SHT_SYMTAB | elf::SHT_STRTAB) || named(&[".symtab"]) {
        Part::Symbols
    } else {
        Part::Metadata
    }
}
