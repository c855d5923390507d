//! On-disk records and constants, named as in the System V ABI.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// A fixed-size value as it is stored in a file.
pub trait Record: Pod {
    /// The bytes that one takes in a file.
    const SIZE: usize = size_of::<Self>();

    /// Panics unless `bytes` is exactly one record.
    fn read(bytes: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(bytes)
    }

    /// The record at `offset`, whatever its alignment; `None` if it would run past the end.
    fn at(data: &[u8], offset: usize) -> Option<Self> {
        data.get(offset..)?.get(..Self::SIZE).map(Self::read)
    }

    /// The record as it would be written to a file.
    fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

impl<T: Pod> Record for T {}

/// `Elf64_Ehdr`, at the start of every file. The fields lack their `e_` prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The magic number, class, byte order, version, OS ABI and ABI version.
    pub ident: [u8; 16],
    /// `e_type`, such as [`ET_DYN`].
    pub kind: u16,
    /// The instruction set, such as [`EM_X86_64`].
    pub machine: u16,
    /// 1 on hosts; older cubins keep their toolkit's version here.
    pub version: u32,
    /// The address at which a program starts.
    pub entry: u64,
    /// The file offset of the program header table.
    pub phoff: u64,
    /// The file offset of the section table; 0 if there is none.
    pub shoff: u64,
    /// Depends on the machine; a cubin keeps its architecture here.
    pub flags: u32,
    /// The size of this header.
    pub ehsize: u16,
    /// The size of one program header.
    pub phentsize: u16,
    /// The number of program headers.
    pub phnum: u16,
    /// The size of one section header.
    pub shentsize: u16,
    /// The number of sections; 0 if that is too large, and is the first section's `size`.
    pub shnum: u16,
    /// The section that holds the sections' names, or [`SHN_XINDEX`].
    pub shstrndx: u16,
}

/// `Elf64_Shdr`: a part of the file as linkers see it. The fields lack their `sh_` prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Section {
    /// An offset into the table of section names.
    pub name: u32,
    /// `sh_type`, such as [`SHT_PROGBITS`].
    pub kind: u32,
    /// Bits such as [`SHF_ALLOC`].
    pub flags: u64,
    /// Its address once loaded; 0 in an object file.
    pub addr: u64,
    /// Where it starts in the file.
    pub offset: u64,
    /// Its size in memory. [`Elf::file_size`](crate::Elf::file_size) gives that in the file.
    pub size: u64,
    /// The index of a related section, such as a symbol table's strings.
    pub link: u32,
    /// Depends on the kind; for relocations, the index of the section that they patch.
    pub info: u32,
    /// What `addr` must be a multiple of; 0 and 1 both mean anything.
    pub addralign: u64,
    /// The size of one record, if the section is a table.
    pub entsize: u64,
}

impl Section {
    /// Whether it takes memory at run time.
    pub fn is_loaded(&self) -> bool {
        self.flags & SHF_ALLOC != 0
    }

    /// Whether it holds machine instructions.
    pub fn is_code(&self) -> bool {
        self.flags & SHF_EXECINSTR != 0
    }

    /// The memory that it takes, relative to where the file is loaded.
    pub fn addresses(&self) -> Range<u64> {
        self.addr..self.addr.saturating_add(self.size)
    }
}

/// `Elf64_Phdr`: a part of the file as the loader sees it. The fields lack their `p_` prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    /// `p_type`, such as [`PT_LOAD`].
    pub kind: u32,
    /// Permissions such as [`PF_R`].
    pub flags: u32,
    /// Where it starts in the file.
    pub offset: u64,
    /// Where it starts in memory.
    pub vaddr: u64,
    /// The physical address, which Linux ignores.
    pub paddr: u64,
    /// The bytes that are mapped from the file.
    pub filesz: u64,
    /// The bytes in memory; those beyond `filesz` are zero.
    pub memsz: u64,
    /// `offset` and `vaddr` must be equal modulo this.
    pub align: u64,
}

impl Segment {
    /// Whether this is a `PT_LOAD` that maps these bytes from the file.
    pub fn loads(&self, address: u64, size: u64) -> bool {
        self.kind == PT_LOAD
            && address >= self.vaddr
            && (address - self.vaddr).saturating_add(size) <= self.filesz
    }
}

/// `Elf64_Sym`: an entry of a symbol table. The fields lack their `st_` prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Symbol {
    /// An offset into the table's strings.
    pub name: u32,
    /// The [binding](Self::binding) and the [type](Self::kind).
    pub info: u8,
    /// The [visibility](Self::visibility), and bits that depend on the machine.
    pub other: u8,
    /// The section that defines it, or a special index such as [`SHN_UNDEF`].
    pub shndx: u16,
    /// An address in a linked file, and an offset into the section in an object file.
    pub value: u64,
    /// The bytes of the function or variable; 0 if unknown.
    pub size: u64,
}

impl Symbol {
    /// `ELF64_ST_TYPE`, such as [`STT_FUNC`].
    pub fn kind(&self) -> u8 {
        self.info & 0xf
    }

    /// `ELF64_ST_BIND`, such as [`STB_WEAK`].
    pub fn binding(&self) -> u8 {
        self.info >> 4
    }

    /// `ELF64_ST_VISIBILITY`, such as [`STV_DEFAULT`].
    pub fn visibility(&self) -> u8 {
        self.other & 3
    }
}

/// `Elf64_Rela`: a relocation, with `r_info` split into its two halves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Rela {
    /// The place to patch: an address in a linked file, and otherwise an offset into a section.
    pub offset: u64,
    /// How to compute the value. The numbers depend on the machine.
    pub kind: u32,
    /// An index into the linked symbol table; 0 for none.
    pub symbol: u32,
    /// What is added to the symbol's value.
    pub addend: i64,
}

/// `Elf64_Dyn`: an entry of the dynamic section.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Dyn {
    /// A `DT_` number, which says what `value` means.
    pub tag: u64,
    /// An address, a size, flags or an offset into the dynamic strings.
    pub value: u64,
}

/// An object file, still to be linked.
pub const ET_REL: u16 = 1;
/// A program that loads at a fixed address.
pub const ET_EXEC: u16 = 2;
/// A shared library, or a position-independent program.
pub const ET_DYN: u16 = 3;

/// 64-bit Intel and AMD processors.
pub const EM_X86_64: u16 = 62;
/// 64-bit Arm processors.
pub const EM_AARCH64: u16 = 183;
/// NVIDIA GPUs: the file is a cubin.
pub const EM_CUDA: u16 = 190;

/// The section index of a symbol that another file must define.
pub const SHN_UNDEF: u16 = 0;
/// Indices from here on have special meanings, and name no section.
pub const SHN_LORESERVE: u16 = 0xff00;
/// The real index does not fit in 16 bits, and is stored elsewhere.
pub const SHN_XINDEX: u16 = 0xffff;

/// An unused section header, as the first always is.
pub const SHT_NULL: u32 = 0;
/// Code or data, whose meaning ELF leaves to the program.
pub const SHT_PROGBITS: u32 = 1;
/// The full symbol table, which `strip` removes.
pub const SHT_SYMTAB: u32 = 2;
/// Strings that each end in NUL.
pub const SHT_STRTAB: u32 = 3;
/// Relocations as [`Rela`] records.
pub const SHT_RELA: u32 = 4;
/// The System V hash table of the dynamic symbols.
pub const SHT_HASH: u32 = 5;
/// The [`Dyn`] records that direct the loader.
pub const SHT_DYNAMIC: u32 = 6;
/// Tagged notes, such as the build ID.
pub const SHT_NOTE: u32 = 7;
/// Zeroed memory that takes no room in the file, such as `.bss`.
pub const SHT_NOBITS: u32 = 8;
/// Relocations whose addends are stored in the places that they patch.
pub const SHT_REL: u32 = 9;
/// The symbols that the loader sees.
pub const SHT_DYNSYM: u32 = 11;
/// The section indices of symbols that say [`SHN_XINDEX`].
pub const SHT_SYMTAB_SHNDX: u32 = 18;
/// Relative relocations, packed into addresses and bitmaps.
pub const SHT_RELR: u32 = 19;
/// GNU's hash table of the dynamic symbols.
pub const SHT_GNU_HASH: u32 = 0x6fff_fff6;
/// The symbol versions that this file defines.
pub const SHT_GNU_VERDEF: u32 = 0x6fff_fffd;
/// The symbol versions that it needs from each library.
pub const SHT_GNU_VERNEED: u32 = 0x6fff_fffe;
/// A version index for each dynamic symbol.
pub const SHT_GNU_VERSYM: u32 = 0x6fff_ffff;

/// The section can be written at run time.
pub const SHF_WRITE: u64 = 1;
/// The section takes memory at run time.
pub const SHF_ALLOC: u64 = 2;
/// The section holds machine instructions.
pub const SHF_EXECINSTR: u64 = 4;

/// A segment that the loader maps into memory.
pub const PT_LOAD: u32 = 1;
/// Where the loader finds the dynamic section.
pub const PT_DYNAMIC: u32 = 2;
/// The path of a program's dynamic loader.
pub const PT_INTERP: u32 = 3;
/// Where the program header table itself is mapped.
pub const PT_PHDR: u32 = 6;

/// The segment is mapped readable.
pub const PF_R: u32 = 4;

/// No other file can refer to the symbol.
pub const STB_LOCAL: u8 = 0;
/// The symbol yields to a global one of its name, and may stay undefined.
pub const STB_WEAK: u8 = 2;

/// The symbol names a variable.
pub const STT_OBJECT: u8 = 1;
/// The symbol names a function.
pub const STT_FUNC: u8 = 2;
/// The symbol stands for the start of its section, in relocations.
pub const STT_SECTION: u8 = 3;
/// The symbol names the source file of the local symbols after it.
pub const STT_FILE: u8 = 4;

/// Neither hidden nor protected: a global symbol is exported, and can be interposed.
pub const STV_DEFAULT: u8 = 0;
/// A symbol of no stated kind, such as a label in assembly.
pub const STT_NOTYPE: u8 = 0;
/// A thread-local variable.
pub const STT_TLS: u8 = 6;
/// A function that the loader calls to learn the symbol's address.
pub const STT_GNU_IFUNC: u8 = 10;
/// The section index of a symbol that is no more than its value.
pub const SHN_ABS: u16 = 0xfff1;
/// The pattern of a thread's variables.
pub const PT_TLS: u32 = 7;
/// A segment whose flags tell whether the stack must be executable.
pub const PT_GNU_STACK: u32 = 0x6474_e551;
/// An executable segment.
pub const PF_X: u32 = 1;
/// A writable segment.
pub const PF_W: u32 = 2;
