//! The code of a stub that restores its library.
//!
//! ```text
//! runtime  from cuship-spare's `runtime/`, whose `stub.h` describes the variables that are written here
//! ask      passes those variables to the runtime
//! entries  each jumps to the address in its slot, or while that is empty passes its index to `ask`
//! ```

use cuship_elf::{self as elf, Elf};

use super::Body;
use super::code::{Code, ENTRY_SIZE, mov};
use super::file::{File, Part};
use super::interface::{Export, Interface};
use super::tables::bytes_of;
use crate::{Cpu, Error};

/// Without versions, so that any glibc has them.
pub(super) const IMPORTS: [&str; 15] = [
    "dlopen",
    "dlsym",
    "dlvsym",
    "dlerror",
    "dladdr1",
    "dlinfo",
    "dl_iterate_phdr",
    "realpath",
    "posix_spawn",
    "posix_spawn_file_actions_init",
    "posix_spawn_file_actions_adddup2",
    "posix_spawn_file_actions_destroy",
    "getauxval",
    "__errno_location",
    "__environ",
];
/// Before glibc 2.34, `dlopen` is in a library of its own.
pub(super) const LIBRARIES: [&str; 2] = ["libdl.so.2", "libc.so.6"];

/// The bytes of the runtime's state, between what is written here and the slots.
const STATE_SIZE: usize = 32;
const WORD: usize = size_of::<u64>();
/// aarch64 code finds its data by pages of this size.
const RUNTIME_ALIGNMENT: usize = 4096;
const WANTS_ADDRESS: u32 = 1 << 31;

pub struct Restoring<'a> {
    pub runtime: &'a Elf<'a>,
    /// The library's name in messages.
    pub name: &'a str,
    /// What the helper is given.
    pub ticket: &'a str,
    /// The ways from the stub's directory to the helper.
    pub helpers: &'a [String],
    /// Whether the library is needed as soon as the stub is loaded.
    pub on_load: bool,
}

/// `strings` is where the names of the exports are.
pub(super) fn add(
    file: &mut File,
    cpu: Cpu,
    interface: &Interface,
    strings: usize,
    how: &Restoring,
) -> Result<Body, Error> {
    const WRITTEN_WORDS: usize = IMPORTS.len() + 6;
    let variables = file.variables();
    let slot = |index: usize| variables + WRITTEN_WORDS * WORD + STATE_SIZE + index * WORD;
    let count = interface.exports.len();

    let mut code = Code::at(file.next_offset(), cpu);
    let runtime = code.align(RUNTIME_ALIGNMENT);
    code.bytes.extend(loaded_bytes(how.runtime)?);
    let ask = code.align(ENTRY_SIZE);
    if cpu == Cpu::Aarch64 {
        code.load_address(16, variables);
    } else {
        code.with_distance(&[0x4c, 0x8d, 0x15], variables); // lea r10, [variables]
    }
    code.jump(runtime + how.runtime.header.entry as usize);
    let entries = code.align(ENTRY_SIZE);
    // The one after the last is the constructor's.
    for (index, is_function) in interface
        .exports
        .iter()
        .map(|export| export.is_function)
        .chain([false])
        .enumerate()
    {
        code.entry(
            slot(index),
            index as u32 | if is_function { 0 } else { WANTS_ADDRESS },
            ask,
        );
    }
    file.add(Part::Code, &code.bytes);

    let distance = |address: usize| address.wrapping_sub(variables) as u64;
    let describe = |export: &Export| {
        let kind: u64 = match export.original.symbol.kind() {
            elf::STT_GNU_IFUNC => 1,
            _ if export.is_function => 0,
            _ => 2,
        };
        let [name, version] = [Some(export.name.start), export.version]
            .map(|text| text.map_or(0, |text| distance(strings + text) as u32));
        [
            export.original.symbol.value,
            u64::from(version) << 32 | u64::from(name),
            kind,
        ]
    };
    let exports = bytes_of(
        &interface
            .exports
            .iter()
            .flat_map(describe)
            .collect::<Vec<u64>>(),
    );
    let texts = format!("{}\0{}\0\0", how.name, how.helpers.join("\0"));
    let table = file.add(Part::Constants, &[&exports, texts.as_bytes()].concat());
    let (name, ticket) = (
        table + exports.len(),
        file.add(Part::Ticket, format!("{}\0", how.ticket).as_bytes()),
    );

    let mut words = vec![0; IMPORTS.len()];
    words.extend([name, ticket, name + how.name.len() + 1, table].map(distance));
    words.extend([count as u64, interface.span]);
    let constructor = how.on_load.then_some(entries + count * ENTRY_SIZE);
    Ok(Body {
        entries,
        constructor,
        variables: bytes_of(&words),
        zeros: STATE_SIZE + (count + 1) * WORD,
    })
}

/// The runtime as it would lie in memory. It must work there with no help from the loader.
fn loaded_bytes(runtime: &Elf) -> Result<Vec<u8>, Error> {
    const LARGEST: u64 = 1 << 20;
    let mut bytes = Vec::new();
    for section in runtime
        .sections
        .iter()
        .filter(|section| section.is_loaded() && section.size > 0)
    {
        let is_own = section.kind == elf::SHT_PROGBITS && section.flags & elf::SHF_WRITE == 0;
        if section.kind == elf::SHT_RELA || section.addresses().end > LARGEST {
            return Err(Error::Unsupported(
                "the helper's runtime was built with flags that make it unfit for stubs".into(),
            ));
        } else if is_own {
            bytes.resize(bytes.len().max(section.addresses().end as usize), 0);
            bytes[section.addr as usize..][..section.size as usize]
                .copy_from_slice(runtime.contents(section));
        }
    }
    Ok(bytes)
}

impl Code {
    /// It uses only registers that no call has an argument in.
    fn entry(&mut self, slot: usize, index: u32, ask: usize) {
        if self.cpu == Cpu::Aarch64 {
            self.load_address(16, slot);
            self.words(&[
                0xc8df_fe11, // ldar x17, [x16]
                0xb400_0051, // cbz x17, past the next
                0xd61f_0220, // br x17
                mov(17, index & 0xffff),
                0xf2a0_0011 | (index >> 16) << 5, // movk x17, the upper half
            ]);
        } else {
            self.with_distance(&[0x4c, 0x8b, 0x1d], slot); // mov r11, [slot]
            self.bytes
                .extend([0x4d, 0x85, 0xdb, 0x74, 0x03, 0x41, 0xff, 0xe3]); // test r11, r11; jz past the next; jmp r11
            self.bytes.extend([0x41, 0xbb]); // mov r11d, index
            self.words(&[index]);
        }
        self.jump(ask);
        self.align(ENTRY_SIZE);
    }
}
