//! The code of a stub that has no store.
//!
//! ```text
//! message  its start and its end
//! stop     writes the start, a name and the end to standard error, and ends the process
//! entries  each passes its name to `stop`
//! ```

use std::ops::Range;

use super::Body;
use super::code::{Code, ENTRY_SIZE, mov};
use super::file::{File, Part};
use super::interface::Interface;
use crate::Cpu;

/// What the dynamic loader also exits with, when a symbol is missing.
const EXIT_STATUS: u32 = 127;
const STANDARD_ERROR: u32 = 2;

/// `strings` is where the names of the exports are.
pub(super) fn add(
    file: &mut File,
    cpu: Cpu,
    interface: &Interface,
    strings: usize,
    message: [&str; 2],
) -> Body {
    let mut code = Code::at(file.next_offset(), cpu);
    let [before, after] = message.map(|text| {
        code.bytes.extend(text.as_bytes());
        code.here() - text.len()..code.here()
    });
    let stop = code.align(ENTRY_SIZE);
    code.stop(before, after);
    let entries = code.align(ENTRY_SIZE);
    for export in &interface.exports {
        code.load_text(strings + export.name.start..strings + export.name.end);
        code.jump(stop);
        code.align(ENTRY_SIZE);
    }
    file.add(Part::Code, &code.bytes);
    Body {
        entries,
        constructor: None,
        variables: Vec::new(),
        zeros: 0,
    }
}

impl Code {
    fn stop(&mut self, before: Range<usize>, after: Range<usize>) {
        let (write, exit_group) = if self.cpu == Cpu::Aarch64 {
            (64, 94)
        } else {
            (1, 231)
        };
        if self.cpu == Cpu::Aarch64 {
            self.words(&[0xaa01_03f3, 0xaa02_03f4]); // mov x19, x1; mov x20, x2
        } else {
            self.bytes.extend([0x49, 0x89, 0xf0, 0x49, 0x89, 0xd1]); // mov r8, rsi; mov r9, rdx
        }
        self.load_text(before);
        self.system_call(write, STANDARD_ERROR);
        if self.cpu == Cpu::Aarch64 {
            self.words(&[0xaa13_03e1, 0xaa14_03e2]); // mov x1, x19; mov x2, x20
        } else {
            self.bytes.extend([0x4c, 0x89, 0xc6, 0x4c, 0x89, 0xca]); // mov rsi, r8; mov rdx, r9
        }
        self.system_call(write, STANDARD_ERROR);
        self.load_text(after);
        self.system_call(write, STANDARD_ERROR);
        self.system_call(exit_group, EXIT_STATUS);
    }

    /// Sets the second and third argument of a system call.
    fn load_text(&mut self, text: Range<usize>) {
        let length = text.len().min(u16::MAX.into()) as u32;
        if self.cpu == Cpu::Aarch64 {
            self.load_address(1, text.start);
            self.words(&[mov(2, length)]);
        } else {
            self.with_distance(&[0x48, 0x8d, 0x35], text.start); // lea rsi, [text]
            self.bytes.push(0xba); // mov edx, length
            self.words(&[length]);
        }
    }

    fn system_call(&mut self, number: u32, first_argument: u32) {
        if self.cpu == Cpu::Aarch64 {
            self.words(&[mov(0, first_argument), mov(8, number), 0xd400_0001]); // svc 0
        } else {
            self.bytes.push(0xbf); // mov edi, first_argument
            self.words(&[first_argument]);
            self.bytes.push(0xb8); // mov eax, number
            self.words(&[number]);
            self.bytes.extend([0x0f, 0x05]); // syscall
        }
    }
}
