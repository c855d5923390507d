//! The addresses that instructions refer to, found by decoding every one of them.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use object::elf;
use rayon::prelude::*;
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use super::loader::{self, is_in};
use crate::elf::{Elf, Section, Symbol};
use crate::{bytes_at, u32_at};

/// Each instruction's address with its target, where that is `watched`.
pub(super) fn references(file: &Elf, watched: &[Range<u64>]) -> Vec<(u64, u64)> {
    let program = Program {
        is_fixed: file.header.e_type == elf::ET_EXEC,
        got: global_offset_table(file),
    };
    let decode = |found: &mut Vec<(u64, u64)>, (address, code): &(u64, &[u8])| {
        let note = |instruction: u64, target: u64| {
            if is_in(watched, target) {
                found.push((instruction, target));
            }
        };
        if file.header.e_machine == elf::EM_AARCH64 {
            program.aarch64(*address, code, note);
        } else {
            program.x86_64(*address, code, note);
        }
    };
    let gather = |functions: &[(u64, &[u8])]| {
        let mut found = Vec::new();
        for function in functions {
            decode(&mut found, function);
        }
        found
    };
    let mut found: Vec<_> = functions(file)
        .par_chunks(64)
        .flat_map_iter(gather)
        .collect();
    if !found.is_empty() {
        let data = declared_data(file);
        found.retain(|&(instruction, _)| !is_in(&data, instruction));
    }
    found
}

/// The objects that the symbol table places among the code. What they decode to is never run.
fn declared_data(file: &Elf) -> Vec<Range<u64>> {
    let is_symbol_table = |section: &Section| section.sh_type == elf::SHT_SYMTAB;
    let Some(table) = file.sections.iter().position(is_symbol_table) else {
        return Vec::new();
    };
    let object_in_code = |symbol: Symbol| {
        let section = file.sections.get(symbol.section?)?;
        let start = symbol.st_value.checked_sub(section.sh_addr)?;
        let is_inside = start.checked_add(symbol.st_size)? <= section.sh_size;
        (symbol.st_info.st_type() == elf::STT_OBJECT && section.is_code() && is_inside)
            .then(|| symbol.st_value..symbol.st_value.saturating_add(symbol.st_size))
    };
    let symbols = file.symbols(table).into_iter();
    symbols.filter_map(object_in_code).collect()
}

/// The code, cut wherever a function starts. Data in one function then cannot put the next out of step.
fn functions<'a>(file: &Elf<'a>) -> Vec<(u64, &'a [u8])> {
    let mut starts = unwind_starts(file).unwrap_or_default();
    starts.sort_unstable();
    let mut functions = Vec::new();
    for section in file
        .sections
        .iter()
        .filter(|section| section.is_code() && section.is_loaded())
    {
        let (mut address, mut rest) = (section.sh_addr, file.contents(section));
        for &start in &starts[starts.partition_point(|&start| start <= address)..] {
            let Some((function, tail)) = rest.split_at_checked((start - address) as usize) else {
                break;
            };
            functions.push((address, function));
            (address, rest) = (start, tail);
        }
        functions.push((address, rest));
    }
    functions
}

/// The functions in the search table of `.eh_frame_hdr`, which stripped files keep.
fn unwind_starts(file: &Elf) -> Option<Vec<u64>> {
    /// Version 1, and the encodings that every linker uses.
    const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
    const COUNT: usize = 8;
    const TABLE: usize = 12;
    const ROW_SIZE: usize = 8;
    let segment = file
        .segments
        .iter()
        .find(|segment| segment.p_type == elf::PT_GNU_EH_FRAME)?;
    let bytes = &file.data[segment.file_range()];
    if !bytes.starts_with(&USUAL_HEADER) {
        return None;
    }
    let start = |row| {
        let distance = i32::from_le_bytes(bytes_at(bytes, TABLE + row * ROW_SIZE)?);
        Some(segment.p_vaddr.wrapping_add_signed(distance.into()))
    };
    (0..u32_at(bytes, COUNT)? as usize).map(start).collect()
}

/// What the large code model measures its distances from.
fn global_offset_table(file: &Elf) -> Option<u64> {
    let named = |name: &[u8]| {
        file.sections
            .iter()
            .find(|section| file.name(section) == name)
    };
    let section = named(b".got.plt").or_else(|| named(b".got"));
    loader::dynamic_value(&loader::dynamic_entries(file), elf::DT_PLTGOT)
        .or(section.map(|section| section.sh_addr))
}

struct Program {
    /// Whether it is loaded at a fixed address, so that plain numbers may be addresses.
    is_fixed: bool,
    got: Option<u64>,
}

impl Program {
    fn x86_64(&self, address: u64, code: &[u8], mut note: impl FnMut(u64, u64)) {
        let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
        let mut instruction = Instruction::default();
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            let here = instruction.ip();
            if instruction.is_invalid() {
                continue;
            }
            let is_absolute = self.is_fixed
                && instruction.memory_displ_size() >= 4
                && !instruction.has_segment_prefix();
            if instruction.memory_base() == Register::RIP || is_absolute {
                note(here, instruction.memory_displacement64());
            }
            if let (Code::Mov_r64_imm64, Some(got)) = (instruction.code(), self.got) {
                note(here, got.wrapping_add(instruction.immediate64()));
            }
            let takes_addresses = matches!(
                instruction.mnemonic(),
                Mnemonic::Mov | Mnemonic::Push | Mnemonic::Cmp | Mnemonic::Add | Mnemonic::Sub
            );
            if self.is_fixed && takes_addresses {
                let last = instruction.op_count() - 1;
                if matches!(
                    instruction.op_kind(last),
                    OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64
                ) {
                    note(here, instruction.immediate(last));
                }
            }
        }
    }

    /// `adrp` puts a page in a register, and a later instruction adds the offset in that page.
    fn aarch64(&self, address: u64, code: &[u8], mut note: impl FnMut(u64, u64)) {
        const PAGE_SIZE: u64 = 4096;
        /// How many bytes of code may lie between the two.
        const REACH: u64 = 1024;
        let decoder = InstDecoder::default();
        // For each register, the address of the `adrp` that set it, and its page.
        let mut pages: [Option<(u64, u64)>; 32] = [None; 32];
        // For each register, what `movz` and `movk` have put together.
        let mut constants = [0_u64; 32];
        for (here, word) in (address..).step_by(4).zip(code.as_chunks::<4>().0) {
            let Ok(instruction) = decoder.decode(&mut U8Reader::new(word)) else {
                continue;
            };
            let (base, offset) = match (instruction.opcode, instruction.operands) {
                (
                    Opcode::ADRP,
                    [
                        Operand::Register(_, register),
                        Operand::PCOffset(distance),
                        ..,
                    ],
                ) => {
                    let page = (here - here % PAGE_SIZE).wrapping_add_signed(distance);
                    pages[usize::from(register)] = Some((here, page));
                    continue;
                }
                (
                    Opcode::ADR | Opcode::LDR | Opcode::LDRSW,
                    [_, Operand::PCOffset(distance), ..],
                ) => {
                    note(here, here.wrapping_add_signed(distance));
                    continue;
                }
                (
                    Opcode::MOVZ,
                    [
                        Operand::Register(_, register),
                        Operand::ImmShift(bits, shift),
                        ..,
                    ],
                ) => {
                    constants[usize::from(register)] = u64::from(bits) << shift;
                    continue;
                }
                (
                    Opcode::MOVK,
                    [
                        Operand::Register(_, register),
                        Operand::ImmShift(bits, shift),
                        ..,
                    ],
                ) => {
                    let constant = &mut constants[usize::from(register)];
                    *constant = *constant & !(0xffff << shift) | u64::from(bits) << shift;
                    if self.is_fixed {
                        note(here, *constant);
                    }
                    continue;
                }
                (
                    Opcode::ADD,
                    [
                        _,
                        Operand::RegisterOrSP(_, base),
                        Operand::Immediate(offset),
                        _,
                    ],
                ) => (base, i64::from(offset)),
                (opcode, [_, Operand::RegPreIndex(base, offset, false), ..])
                    if takes_page_offset(opcode) =>
                {
                    (base, i64::from(offset))
                }
                _ => continue,
            };
            if let Some((set_at, page)) = pages[usize::from(base)].take()
                && here - set_at <= REACH
                && (0..PAGE_SIZE as i64).contains(&offset)
            {
                note(set_at, page.wrapping_add_signed(offset));
            }
        }
    }
}

/// The loads and stores that have a field for an offset in a page.
fn takes_page_offset(opcode: Opcode) -> bool {
    use Opcode::{LDR, LDRB, LDRH, LDRSB, LDRSH, LDRSW, PRFM, STR, STRB, STRH};
    matches!(
        opcode,
        LDR | LDRB | LDRH | LDRSB | LDRSH | LDRSW | PRFM | STR | STRB | STRH
    )
}
