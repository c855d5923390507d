//! What reading a file gives.

use std::fmt;
use std::ops::Range;

use cuship_elf::Elf;
use cuship_fatbin::Fatbin;
use serde::{Deserialize, Serialize};

use crate::{AmdCode, Error};

/// The kind of a file, or of an archive's member.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// A relocatable ELF file, such as `scan.o`.
    Object,
    /// A linked ELF file with no interpreter.
    SharedLibrary,
    /// A linked ELF program, at a fixed address or not.
    Executable,
    /// A static library.
    Archive,
    /// One or more fatbins with nothing around them.
    Fatbin,
    /// GPU machine code with no fatbin around it.
    Cubin,
    /// LTO fragments, from `cuship jit build`.
    Pack,
    /// A DLL, program or object for Windows.
    Windows,
    /// Anything that cannot hold device code.
    #[default]
    Other,
    /// PTX text with no fatbin around it.
    Ptx,
    /// A code object for AMD GPUs, or a bundle of them.
    AmdCode,
}

impl Format {
    /// Whether it is a shared library or an executable.
    pub fn is_linked(self) -> bool {
        matches!(self, Self::SharedLibrary | Self::Executable)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Object => "object",
            Self::SharedLibrary => "shared library",
            Self::Executable => "executable",
            Self::Archive => "static archive",
            Self::Fatbin => "fatbin",
            Self::Cubin => "cubin",
            Self::Ptx => "PTX",
            Self::AmdCode => "AMD device code",
            Self::Pack => "fragment pack",
            Self::Windows => "Windows binary",
            Self::Other => "other file",
        })
    }
}

/// The host processor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cpu {
    /// Intel and AMD.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
    /// Any other processor, or no host code at all.
    #[default]
    Other,
}

/// A file that may hold device code.
#[derive(Debug)]
pub struct Binary<'a> {
    /// The whole file.
    pub data: &'a [u8],
    /// What kind of file it is.
    pub format: Format,
    /// The members of an archive; for any other file, the file itself.
    pub objects: Vec<Object<'a>>,
}

/// A whole file, or one member of an archive.
#[derive(Debug)]
pub struct Object<'a> {
    /// Its name in the archive, which need not be unique.
    pub member: Option<String>,
    /// Its bytes, which for a member are part of the archive's.
    pub data: &'a [u8],
    /// Never [`Format::Archive`].
    pub format: Format,
    /// The processor that its host code is for.
    pub cpu: Cpu,
    /// The sections that hold fatbins. Offsets count from the start of `data`.
    pub sections: Vec<Section<'a>>,
    pub amd_code: Vec<AmdCode>,
}

/// A section that holds fatbins.
#[derive(Debug)]
pub struct Section<'a> {
    /// Empty for a file that has no sections.
    pub name: String,
    /// Its place in the file's section table.
    pub index: usize,
    /// Where it starts in its object.
    pub offset: usize,
    /// Its bytes, with all that lies between its fatbins.
    pub size: usize,
    /// In the order of their offsets.
    pub fatbins: Vec<Fatbin<'a>>,
}

/// A fatbin by its indices in a [`Binary`]'s objects, sections and fatbins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FatbinId {
    /// The index in [`Binary::objects`].
    pub object: usize,
    /// The index in [`Object::sections`].
    pub section: usize,
    /// The index in [`Section::fatbins`].
    pub fatbin: usize,
}

/// What may be assumed about a section, from its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Made by nvcc: only fatbins, each reached through a wrapper that points at its start.
    Fatbins,
    /// Made by NVIDIA's CASK: fatbins and other resources, each known by its start and its end.
    Resources,
    /// Ordinary data. Its fatbins may have their length compiled into the code.
    Data,
}

impl Role {
    /// The role of the section with this name.
    pub fn of(section_name: &str) -> Self {
        match section_name {
            // Windows cuts names to eight bytes.
            ".nv_fatbin" | "__nv_relfatbin" | ".nv_fatb" | "__nv_rel" => Self::Fatbins,
            ".cask_resource" | ".cask_re" => Self::Resources,
            _ => Self::Data,
        }
    }
}

/// Whether the section with this name holds `-rdc` code.
pub fn is_relocatable_code(section_name: &str) -> bool {
    section_name.starts_with("__nv_rel")
}

impl<'a> Binary<'a> {
    /// The processor of its first object that has one.
    pub fn cpu(&self) -> Cpu {
        self.objects
            .iter()
            .map(|object| object.cpu)
            .find(|&cpu| cpu != Cpu::Other)
            .unwrap_or(Cpu::Other)
    }

    /// `false` if an edit of this fatbin is sure to be held.
    pub fn may_rewrite(&self, id: FatbinId) -> bool {
        self.objects[id.object].format == Format::Fatbin || self.section(id).role() != Role::Data
    }

    /// Where a fatbin starts in the whole file.
    pub fn offset_of(&self, id: FatbinId) -> usize {
        let object = self.objects[id.object].data.as_ptr().addr() - self.data.as_ptr().addr();
        object + self.section(id).fatbins[id.fatbin].offset
    }

    /// Every fatbin, in the order of their ids.
    pub fn fatbins(&self) -> impl Iterator<Item = (FatbinId, &Fatbin<'a>)> {
        self.objects
            .iter()
            .enumerate()
            .flat_map(|(index, object)| object.fatbins(index))
    }

    /// The section that a fatbin is in.
    pub fn section(&self, id: FatbinId) -> &Section<'a> {
        &self.objects[id.object].sections[id.section]
    }

    /// Adds the member and the section of a fatbin to an error about it.
    pub fn locate(&self, id: FatbinId, error: impl Into<Error>) -> Error {
        self.objects[id.object].locate(self.section(id).locate(error.into()))
    }
}

impl<'a> Object<'a> {
    pub(crate) fn fatbins(&self, object: usize) -> impl Iterator<Item = (FatbinId, &Fatbin<'a>)> {
        self.sections
            .iter()
            .enumerate()
            .flat_map(move |(section, found)| {
                found
                    .fatbins
                    .iter()
                    .enumerate()
                    .map(move |(fatbin, found)| {
                        (
                            FatbinId {
                                object,
                                section,
                                fatbin,
                            },
                            found,
                        )
                    })
            })
    }

    /// The host's ELF structure, for an object, library or executable.
    pub fn elf(&self) -> Option<Elf<'a>> {
        (self.format == Format::Object || self.format.is_linked())
            .then(|| Elf::parse(self.data).ok())?
    }

    pub(crate) fn locate(&self, error: Error) -> Error {
        match &self.member {
            Some(member) => error.within("member", member),
            None => error,
        }
    }
}

impl Section<'_> {
    /// Whether it holds `-rdc` code, which is input to a device link.
    pub fn is_relocatable_code(&self) -> bool {
        is_relocatable_code(&self.name)
    }

    pub(crate) fn role(&self) -> Role {
        Role::of(&self.name)
    }

    pub(crate) fn end(&self) -> usize {
        self.offset + self.size
    }

    /// The index of the fatbin that covers this offset in the file.
    pub(crate) fn fatbin_at(&self, offset: usize) -> Option<usize> {
        let index = self
            .fatbins
            .partition_point(|fatbin| fatbin.end() <= offset);
        self.fatbins
            .get(index)
            .filter(|fatbin| fatbin.offset <= offset)
            .map(|_| index)
    }

    /// The index of the fatbin that covers this offset in the file, and does not start there.
    pub(crate) fn fatbin_with_inside_at(&self, offset: usize) -> Option<usize> {
        self.fatbin_at(offset)
            .filter(|&index| self.fatbins[index].offset != offset)
    }

    /// The fatbins that a reference to any offset from `first` to `last` may be about. That includes one
    /// which ends there, and the one after any other data that is meant.
    pub(crate) fn fatbins_touched(&self, first: usize, last: usize) -> Range<usize> {
        let highest = self.fatbins.len() - 1;
        let start = self.fatbins.partition_point(|fatbin| fatbin.end() < first);
        let end = self.fatbins.partition_point(|fatbin| fatbin.end() <= last);
        start.min(highest)..end.min(highest) + 1
    }

    fn locate(&self, error: Error) -> Error {
        if self.name.is_empty() {
            error
        } else {
            error.within("section", &self.name)
        }
    }
}
