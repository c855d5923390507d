//! Writing a tiny library that the loader takes for another.
//!
//! It has the same names, needs and imports, so it loads exactly where the original would. Each function
//! leads to an entry, which either stops the process or restores the library. A variable cannot be called,
//! so it becomes an indirect function, whose entry the loader calls as soon as anything refers to it.

mod code;
mod file;
mod interface;
mod restoring;
mod stopping;
mod tables;

use cuship_elf::{self as elf, Dyn, Elf, Rela};
use object::elf as abi;

use crate::{Cpu, Error};
use file::{File, Part};
use interface::Interface;
use tables::{Strings, bytes_of};

pub use restoring::Restoring;

/// What a stub is to say and do.
pub struct Stub<'a> {
    /// That of the library that it replaces.
    pub identity: &'a str,
    /// Whether to export this instance of a C++ template or inline function. The loader would bind other
    /// files to it in place of their own copies, so it should be only those that some file lacks.
    pub exports_copy: &'a dyn Fn(&[u8]) -> bool,
    pub need: Need<'a>,
}

/// What happens when a stub is needed.
pub enum Need<'a> {
    /// With the texts before and after the name of the symbol.
    Stop([&'a str; 2]),
    Restore(Restoring<'a>),
}

/// The code of a stub, once it is in its file.
struct Body {
    /// Where the entry for the first export is. The others follow it.
    entries: usize,
    constructor: Option<usize>,
    /// What the writable segment starts with, and how many zeros follow that.
    variables: Vec<u8>,
    zeros: usize,
}

/// The stub for a shared library.
pub fn stub(original: &Elf, cpu: Cpu, stub: &Stub) -> Result<Vec<u8>, Error> {
    if cpu == Cpu::Other {
        return Err(Error::Unsupported(
            "stubs are written for x86-64 and aarch64 only".into(),
        ));
    }
    let own_imports = if matches!(stub.need, Need::Restore(_)) {
        &restoring::IMPORTS[..]
    } else {
        &[]
    };
    let mut strings = Strings::new();
    let interface = Interface::of(original, stub.exports_copy, own_imports, &mut strings);
    let mut dynamic = names_for_loader(original, &stub.need, &mut strings);

    /// Generous bounds for the tables and the code of each symbol, and for all else.
    const ROOM_FOR_SYMBOL: usize = 128;
    const ROOM_FOR_REST: usize = 2 << 20;
    let mut file = File::new(
        strings.0.len()
            + ROOM_FOR_SYMBOL * (interface.imports.len() + interface.exports.len())
            + ROOM_FOR_REST,
    );
    let texts = file.add(Part::Strings, &strings.0);
    let body = match &stub.need {
        Need::Stop(message) => stopping::add(&mut file, cpu, &interface, texts, *message),
        Need::Restore(how) => restoring::add(&mut file, cpu, &interface, texts, how)?,
    };
    dynamic.extend([
        entry(abi::DT_STRTAB, texts),
        entry(abi::DT_STRSZ, strings.0.len()),
    ]);
    dynamic.extend(body.constructor.map(|address| entry(abi::DT_INIT, address)));
    dynamic.extend(interface.add_tables(&mut file, body.entries));
    dynamic.extend(add_relocations(
        &mut file,
        cpu,
        &interface,
        own_imports.len(),
    ));
    dynamic.push(entry(abi::DT_NULL, 0));
    file.finish(original, &bytes_of(&dynamic), &body, stub.identity)
}

fn entry(tag: abi::DynamicTag, value: usize) -> Dyn {
    Dyn {
        tag: tag.0 as u64,
        value: value as u64,
    }
}

/// Other files may count on what the original loaded, so a stub needs the same.
fn names_for_loader(original: &Elf, need: &Need, strings: &mut Strings) -> Vec<Dyn> {
    const DF_1_NOW: usize = 1;
    const DF_1_NODELETE: usize = 8;
    let mut dynamic = original.dynamic();
    let mut flags = if dynamic.binds_now { DF_1_NOW } else { 0 };
    if matches!(need, Need::Restore(_)) {
        // The library may be bound to its stub, and is never unloaded.
        flags |= DF_1_NODELETE;
        let lacking = restoring::LIBRARIES
            .iter()
            .map(ToString::to_string)
            .filter(|name| !dynamic.needed.contains(name));
        dynamic.needed.extend(lacking.collect::<Vec<_>>());
    }
    let others = [
        (abi::DT_SONAME, &dynamic.soname),
        (abi::DT_RPATH, &dynamic.rpath),
        (abi::DT_RUNPATH, &dynamic.runpath),
    ];
    let names = dynamic
        .needed
        .iter()
        .map(|name| (abi::DT_NEEDED, name))
        .chain(
            others
                .into_iter()
                .filter_map(|(tag, text)| Some((tag, text.as_ref()?))),
        );
    let entries = names.map(|(tag, text)| entry(tag, strings.add(text.as_bytes()).start));
    entries.chain([entry(abi::DT_FLAGS_1, flags)]).collect()
}

/// The stub's own imports fill the first words of its variables. The original's are looked up at the same
/// time as they were, so that a missing one fails alike, and all land in one word that nothing reads.
fn add_relocations(
    file: &mut File,
    cpu: Cpu,
    interface: &Interface,
    own_imports: usize,
) -> Vec<Dyn> {
    const WORD: usize = size_of::<u64>();
    let (address, jump_slot) = if cpu == Cpu::Aarch64 {
        (abi::R_AARCH64_GLOB_DAT, abi::R_AARCH64_JUMP_SLOT)
    } else {
        (abi::R_X86_64_GLOB_DAT, abi::R_X86_64_JUMP_SLOT)
    };
    let (mut at_load, mut at_call) = (Vec::new(), Vec::new());
    for (index, import) in interface.imports.iter().enumerate() {
        let place = if index < own_imports {
            file.variables() + index * WORD
        } else {
            file.unread_word()
        };
        let (table, kind) = if import.lookup == elf::Lookup::AtLoad {
            (&mut at_load, address)
        } else {
            (&mut at_call, jump_slot)
        };
        table.push(Rela {
            offset: place as u64,
            kind: kind.0,
            symbol: index as u32 + 1,
            addend: 0,
        });
    }
    let mut dynamic = Vec::new();
    if !at_load.is_empty() {
        let table = bytes_of(&at_load);
        dynamic.extend([
            entry(abi::DT_RELA, file.add(Part::Relocations, &table)),
            entry(abi::DT_RELASZ, table.len()),
            entry(abi::DT_RELAENT, size_of::<Rela>()),
        ]);
    }
    if !at_call.is_empty() {
        let table = bytes_of(&at_call);
        dynamic.extend([
            entry(abi::DT_JMPREL, file.add(Part::CallRelocations, &table)),
            entry(abi::DT_PLTRELSZ, table.len()),
            entry(abi::DT_PLTREL, abi::DT_RELA.0 as usize),
            entry(abi::DT_PLTGOT, file.writable),
        ]);
    }
    dynamic
}
