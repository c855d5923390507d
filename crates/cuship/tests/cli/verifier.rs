//! The verifier rejects the writer's output once it is damaged, in each of many ways.

use std::mem::offset_of;

use cuship_arch::{Code, Sm};
use cuship_binary::Binary;
use cuship_elf::{self as elf, Dyn, Elf, Header, Record, Rela, Section, Segment, Symbol};
use cuship_verify::{FatbinPlan, Fate, Plan, verify};

use crate::common::Scratch;
use crate::common::handmade::{Build, five_fatbins};

/// An input, the plan that keeps what an H100 loads, and what the writer made of both.
struct Case {
    input: Vec<u8>,
    plan: Plan,
    output: Vec<u8>,
}

impl Case {
    fn new(scratch: &Scratch, file: &str, fate: Fate) -> Self {
        let codec = if fate == Fate::StoreLz4 {
            "--compress lz4"
        } else {
            ""
        };
        scratch.ok(&format!("cuship prune {file} --gpu H100 {codec} -o pruned"));
        let (input, output) = (scratch.read(file), scratch.read("pruned"));
        let (binary, kept) = (
            Binary::read(&input).unwrap(),
            "sm_90a".parse::<Code>().unwrap(),
        );
        let fatbins = binary.fatbins().map(|(id, fatbin)| FatbinPlan {
            offset: binary.offset_of(id),
            may_strip: false,
            additions: Vec::new(),
            fates: fatbin
                .entries
                .iter()
                .map(|entry| if entry.code == kept { fate } else { Fate::Drop })
                .collect(),
            gpus: [Sm(90)].into(),
        });
        let plan = Plan {
            fatbins: fatbins.collect(),
            max_image_size: 1 << 20,
        };
        assert_eq!(verify(&input, &plan, &output), Ok(()), "{file}");
        Self {
            input,
            plan,
            output,
        }
    }

    fn elf(&self) -> Elf<'_> {
        Elf::parse(&self.output).unwrap()
    }

    #[track_caller]
    fn rejects(&self, what: &str, damage: impl FnOnce(&mut Vec<u8>)) {
        let mut damaged = self.output.clone();
        damage(&mut damaged);
        assert!(damaged != self.output, "{what}: nothing was damaged");
        assert!(
            verify(&self.input, &self.plan, &damaged).is_err(),
            "{what}: passed"
        );
    }

    /// Each row names a byte of the output, and the bits to flip in it.
    #[track_caller]
    fn rejects_flips(&self, flips: &[(&str, usize, u8)]) {
        for &(what, offset, bits) in flips {
            self.rejects(what, |data| data[offset] ^= bits);
        }
    }

    /// Puts back what the input had at this place of a section, as a writer does that forgets to patch it.
    #[track_caller]
    fn rejects_stale(&self, what: &str, section: &str, offset: usize, length: usize) {
        let old = Elf::parse(&self.input).unwrap();
        let stale = &old.contents(old.section_named(section).unwrap())
            [offset - self.start(section)..][..length];
        self.rejects(what, |data| {
            data[offset..offset + length].copy_from_slice(stale)
        });
    }

    fn start(&self, section: &str) -> usize {
        self.elf().section_named(section).unwrap().offset as usize
    }

    fn header_of(&self, section: &str) -> usize {
        let elf = self.elf();
        let index = elf
            .sections
            .iter()
            .position(|header| elf.name(header) == section)
            .unwrap();
        elf.header.shoff as usize + index * Section::SIZE
    }

    /// The offset of the last program header that `is_wanted` accepts.
    fn segment(&self, is_wanted: impl Fn(&Segment) -> bool) -> usize {
        let elf = self.elf();
        elf.header.phoff as usize
            + elf.segments.iter().rposition(is_wanted).unwrap() * Segment::SIZE
    }

    /// The offset of the last record of a section that `is_wanted` accepts.
    fn record<T: Record>(&self, section: &str, is_wanted: impl Fn(&T) -> bool) -> usize {
        let elf = self.elf();
        let records = elf.records::<T>(elf.section_named(section).unwrap());
        records
            .filter(|(_, record)| is_wanted(record))
            .last()
            .unwrap()
            .0
    }

    fn symbol(&self, name: &str) -> usize {
        let symbols = self.elf().symbols(elf::SHT_SYMTAB);
        symbols
            .iter()
            .filter(|entry| symbols.name(entry) == name.as_bytes())
            .last()
            .unwrap()
            .offset
    }

    /// Where the last fatbin starts.
    fn last_fatbin(&self) -> usize {
        let binary = Binary::read(&self.output).unwrap();
        binary.offset_of(binary.fatbins().last().unwrap().0)
    }
}

const PT_NOTE: u32 = 4;
const PT_GNU_STACK: u32 = 0x6474_e551;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const DT_NEEDED: u64 = 1;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const WRAPPER_SIZE: usize = 24;

#[test]
fn damage_to_a_library_is_rejected() {
    let scratch = Scratch::new();
    scratch.ok("cc -shared -Wl,--build-id,--no-as-needed smooth.o fill.o -o lib.so");
    let case = Case::new(&scratch, "lib.so", Fate::Keep);
    let fatbins = *case.elf().section_named(".nv_fatbin").unwrap();
    let wrapper = case.record(".rela.dyn", |rela: &Rela| {
        fatbins.addresses().contains(&(rela.addend as u64))
    });
    let other_relocation = case.start(".rela.dyn");
    let data = case.segment(|segment| segment.kind == elf::PT_LOAD);
    let split_off =
        case.segment(|segment| segment.kind == elf::PT_LOAD && segment.flags == elf::PF_R);
    let of_kind = |kind| case.segment(|segment| segment.kind == kind);
    let dynamic =
        |tag| case.record(".dynamic", |entry: &Dyn| entry.tag == tag) + offset_of!(Dyn, value);
    let (fatbin, stored_pointer) = (
        case.last_fatbin(),
        case.start(".nvFatBinSegment") + WRAPPER_SIZE + 8,
    );
    case.rejects_flips(&[
        ("the entry point", offset_of!(Header, entry), 8),
        (
            "the number of program headers",
            offset_of!(Header, phnum),
            1,
        ),
        (
            "the place of the section table",
            offset_of!(Header, shoff),
            64,
        ),
        (
            "a segment's permissions",
            data + offset_of!(Segment, flags),
            1,
        ),
        (
            "a segment's zero-filled end",
            data + offset_of!(Segment, memsz) + 1,
            0x40,
        ),
        (
            "a split segment's offset",
            split_off + offset_of!(Segment, offset) + 1,
            0x10,
        ),
        (
            "a split segment's address",
            split_off + offset_of!(Segment, vaddr),
            8,
        ),
        (
            "a split segment's size",
            split_off + offset_of!(Segment, filesz),
            8,
        ),
        (
            "a split segment's alignment",
            split_off + offset_of!(Segment, align) + 1,
            0x30,
        ),
        (
            "the address of the notes",
            of_kind(PT_NOTE) + offset_of!(Segment, vaddr),
            0x10,
        ),
        (
            "the offset of the dynamic segment",
            of_kind(elf::PT_DYNAMIC) + offset_of!(Segment, offset) + 1,
            0x10,
        ),
        (
            "an executable stack",
            of_kind(PT_GNU_STACK) + offset_of!(Segment, flags),
            1,
        ),
        (
            "the extent of RELRO",
            of_kind(PT_GNU_RELRO) + offset_of!(Segment, memsz),
            8,
        ),
        (
            "a section's offset",
            case.header_of(".data") + offset_of!(Section, offset),
            8,
        ),
        (
            "a section's address",
            case.header_of(".text") + offset_of!(Section, addr),
            0x10,
        ),
        (
            "a section's flags",
            case.header_of(".rodata") + offset_of!(Section, flags),
            1,
        ),
        (
            "the size of the fatbins' section",
            case.header_of(".nv_fatbin") + offset_of!(Section, size),
            8,
        ),
        (
            "the address of a moved table",
            case.header_of(".gnu.hash") + offset_of!(Section, addr),
            8,
        ),
        ("a wrapper's target", wrapper + offset_of!(Rela, addend), 8),
        ("a wrapper's slot", wrapper + offset_of!(Rela, offset), 8),
        (
            "a wrapper's kind of relocation",
            wrapper + offset_of!(Rela, kind),
            1,
        ),
        ("the copy of a pointer in its slot", stored_pointer, 8),
        (
            "another relocation",
            other_relocation + offset_of!(Rela, addend),
            0x10,
        ),
        (
            "a fatbin's symbol",
            case.symbol("fatbinData") + offset_of!(Symbol, value),
            8,
        ),
        (
            "the size of a fatbin's symbol",
            case.symbol("fatbinData") + offset_of!(Symbol, size),
            8,
        ),
        (
            "the section of a fatbin's symbol",
            case.symbol("fatbinData") + offset_of!(Symbol, shndx),
            1,
        ),
        (
            "another symbol",
            case.symbol("smooth_float") + offset_of!(Symbol, value),
            0x10,
        ),
        (
            "a dynamic symbol",
            case.record(".dynsym", |_: &Symbol| true) + offset_of!(Symbol, value),
            0x10,
        ),
        (
            "the dynamic entry of a moved table",
            dynamic(DT_GNU_HASH),
            8,
        ),
        ("another dynamic entry", dynamic(DT_NEEDED), 1),
        ("an instruction", case.start(".text") + 100, 1),
        ("a constant", case.start(".rodata"), 1),
        ("the build id", case.start(".note.gnu.build-id") + 20, 1),
        ("a moved table", case.start(".gnu.hash") + 20, 1),
        ("a section that is not loaded", case.start(".comment"), 1),
        ("padding", case.start(".init") - 1, 1),
        ("a fatbin's magic number", fatbin, 1),
        ("a fatbin's size", fatbin + 8, 8),
        ("an image's architecture", fatbin + 16 + 28, 1),
        ("an image's code", fatbin + 300, 1),
    ]);
    case.rejects_stale("a missed relocation", ".rela.dyn", wrapper, Rela::SIZE);
    case.rejects_stale("a missed slot", ".nvFatBinSegment", stored_pointer, 8);
    case.rejects_stale(
        "a missed symbol",
        ".symtab",
        case.symbol("fatbinData"),
        Symbol::SIZE,
    );
    case.rejects_stale(
        "a missed dynamic entry",
        ".dynamic",
        dynamic(DT_GNU_HASH),
        8,
    );
    case.rejects("a pointer to the wrong fatbin", |data| {
        for offset in [wrapper + offset_of!(Rela, addend), stored_pointer] {
            data[offset..offset + 8].copy_from_slice(fatbins.addr.bytes());
        }
    });
    case.rejects("appended bytes", |data| data.push(1));
    case.rejects("a missing end", |data| data.truncate(data.len() - 8));
    scratch.ok("cuship prune lib.so --arch sm_90 -o wrong.so");
    case.rejects("the wrong image", |data| *data = scratch.read("wrong.so"));

    // The writer did what this plan says, but the plan does not keep its own promise.
    let mut plan = case.plan.clone();
    plan.fatbins[0].gpus = [Sm(80)].into();
    assert!(
        verify(&case.input, &plan, &case.output)
            .unwrap_err()
            .to_string()
            .contains("sm_80")
    );
}

#[test]
fn damage_to_a_program_at_a_fixed_address_is_rejected() {
    let scratch = Scratch::new();
    scratch.ok("cc -no-pie main.c runtime_stub.c smooth.o fill.o -o app");
    let case = Case::new(&scratch, "app", Fate::Keep);
    let of_kind = |kind| case.segment(|segment| segment.kind == kind);
    case.rejects_flips(&[
        (
            "the size of PT_PHDR",
            of_kind(elf::PT_PHDR) + offset_of!(Segment, filesz),
            8,
        ),
        (
            "the place of the interpreter",
            of_kind(elf::PT_INTERP) + offset_of!(Segment, offset),
            0x10,
        ),
        ("the interpreter", case.start(".interp"), 1),
    ]);
    let pointer = case.start(".nvFatBinSegment") + WRAPPER_SIZE + 8;
    case.rejects_stale(
        "a missed pointer without a relocation",
        ".nvFatBinSegment",
        pointer,
        8,
    );
}

#[test]
fn damage_to_an_object_or_an_archive_is_rejected() {
    let scratch = Scratch::new();
    scratch.ok("ld -r smooth.o fill.o -o both.o; ar rcs lib.a smooth.o fill.o");
    let object = Case::new(&scratch, "both.o", Fate::Keep);
    let wrapper = object.record(".rela.nvFatBinSegment", |_: &Rela| true);
    object.rejects_flips(&[
        ("an addend", wrapper + offset_of!(Rela, addend), 8),
        (
            "a relocation's symbol",
            wrapper + offset_of!(Rela, symbol),
            1,
        ),
        (
            "a symbol",
            object.symbol("fatbinData") + offset_of!(Symbol, value),
            8,
        ),
        (
            "a section's offset",
            object.header_of(".symtab") + offset_of!(Section, offset),
            8,
        ),
        (
            "a section's size",
            object.header_of(".nv_fatbin") + offset_of!(Section, size),
            8,
        ),
        ("an instruction", object.start(".text"), 1),
    ]);
    object.rejects_stale(
        "a missed addend",
        ".rela.nvFatBinSegment",
        wrapper,
        Rela::SIZE,
    );

    let archive = Case::new(&scratch, "lib.a", Fate::Keep);
    let name = archive
        .output
        .windows(7)
        .position(|bytes| bytes == b"fill.o/")
        .unwrap();
    let first_offset_in_index = 8 + 60 + 4;
    archive.rejects_flips(&[
        ("a member's name", name, 1),
        ("the symbol index", first_offset_in_index + 3, 2),
        ("a member's image", archive.last_fatbin() + 300, 1),
    ]);
}

#[test]
fn damage_to_a_repacked_image_is_rejected() {
    let scratch = Scratch::new();
    let case = Case::new(&scratch, "smooth.o", Fate::StoreLz4);
    let entry = case.last_fatbin() + 16;
    case.rejects_flips(&[
        ("the packed data", entry + 200, 1),
        ("the packed size", entry + 16, 1),
        ("the codec", entry + 41, 0xa0),
        ("the unpacked size", entry + 56, 8),
    ]);
}

/// The writer would hold these fatbins. So the same reference is planted in a pruned file and its input.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_reference_that_the_writer_missed_is_rejected() {
    let scratch = Scratch::new();
    let code = "const long spare[2] = {1}; static const long near[2] = {1}; const void *volatile pointer = near;
        __attribute__((naked)) void unused(void) { __asm__(\"mov near(%rip), %rax; ret\"); } void show(void) {}";
    let build = Build {
        cc: "cc -Wl,--build-id",
        flags: "-shared -fPIC",
        runner: "",
    };
    build.prune(&scratch, &five_fatbins(&[]), code);
    scratch.ok("cc -Wl,--build-id -O2 -shared -fPIC show.c -o lib.so");
    let case = Case::new(&scratch, "lib.so", Fate::Keep);
    let old = Elf::parse(&case.input).unwrap();
    let address = |name: &str| {
        let symbols = old.symbols(elf::SHT_SYMTAB);
        symbols
            .iter()
            .find(|entry| symbols.name(entry) == name.as_bytes())
            .unwrap()
            .symbol
            .value
    };
    let plant = |section: &str, place: usize, bytes: &[u8]| {
        let (mut input, mut output) = (case.input.clone(), case.output.clone());
        input[old.section_named(section).unwrap().offset as usize + place..][..bytes.len()]
            .copy_from_slice(bytes);
        output[case.start(section) + place..][..bytes.len()].copy_from_slice(bytes);
        verify(&input, &case.plan, &output).unwrap_err().to_string()
    };
    let operand = (address("unused") + 3 - old.section_named(".text").unwrap().addr) as usize;
    let addend = case.record(".rela.dyn", |rela: &Rela| {
        rela.addend as u64 == address("near")
    }) + offset_of!(Rela, addend);
    let export = case.record(".dynsym", |symbol: &Symbol| {
        symbol.value == address("spare")
    }) + offset_of!(Symbol, value);
    let note = old.section_named(".note.gnu.build-id").unwrap().addr;
    for target in [
        address("fb2"),
        address("fb2") + 1000,
        address("fb5"),
        note + 16,
    ] {
        let distance = target.wrapping_sub(address("unused") + 7) as u32;
        assert!(plant(".text", operand, distance.bytes()).contains("the instruction"));
        assert!(
            plant(
                ".rela.dyn",
                addend - case.start(".rela.dyn"),
                target.bytes()
            )
            .contains("the pointer")
        );
        assert!(
            plant(".dynsym", export - case.start(".dynsym"), target.bytes())
                .contains("the exported symbol")
        );
    }
}
