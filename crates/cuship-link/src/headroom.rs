//! How near a link is to the reach of a 32-bit relocation.
//!
//! Host code finds its data at a signed 32-bit distance. Linkers put `.nv_fatbin` between the two,
//! where it uses up that reach, although only 64-bit pointers refer to it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use cuship_binary::{Binary, Role};
use cuship_disk::Mapped;
use cuship_elf::{Elf, Section};
use serde::Serialize;

use crate::{Error, ErrorKind};

/// The reach of a signed 32-bit distance: 2 GiB.
pub const LIMIT: u64 = 1 << 31;

/// A script for GNU ld and lld that puts device code after everything else.
pub const LINKER_SCRIPT: &str = "\
/* Puts device code last, so that it does not stand between host code and its data.
   Link with -Wl,-T,FILE. GNU ld and lld take it; gold and mold do not. */
SECTIONS {
  /* The gap starts a segment of its own, which keeps it read-only and keeps .bss out of the file. */
  .nv_fatbin (ALIGN(CONSTANT(MAXPAGESIZE)) + CONSTANT(MAXPAGESIZE)) : { *(.nv_fatbin) }
  __nv_relfatbin : { *(__nv_relfatbin) }
} INSERT AFTER .bss;
";

/// How much of [`LIMIT`] one link uses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Headroom {
    /// The distance from the first byte of host code and data to the last.
    pub span: u64,
    /// The part of it that [`LINKER_SCRIPT`] would move away.
    pub device_code: u64,
    /// A link takes only the archive members that it needs, but all were counted.
    pub is_upper_bound: bool,
}

fn is_device_code(elf: &Elf, section: &Section) -> bool {
    Role::of(&elf.name(section)) == Role::Fatbins
}

/// Sections of the large code model are reached with 64 bits, and lie beyond the rest.
fn must_be_near(section: &Section) -> bool {
    const SHF_X86_64_LARGE: u64 = 0x1000_0000;
    section.is_loaded() && section.flags & SHF_X86_64_LARGE == 0 && section.size != 0
}

impl Headroom {
    /// Measures a linked file. `None` if the path is anything else.
    pub fn of_linked(path: &Path) -> Result<Option<Self>, Error> {
        let data = Mapped::open(path).map_err(|error| ErrorKind::Io.at(path, error))?;
        if !cuship_elf::is_elf(&data) {
            return Ok(None);
        }
        let elf = Elf::parse(&data).map_err(|error| ErrorKind::InvalidInput.at(path, error))?;
        if elf.header.kind == cuship_elf::ET_REL {
            return Ok(None);
        }
        // The loader's own tables may be anywhere.
        let is_content = |section: &&Section| {
            must_be_near(section)
                && matches!(
                    section.kind,
                    cuship_elf::SHT_PROGBITS | cuship_elf::SHT_NOBITS
                )
                && elf.name(section) != ".interp"
        };
        let (device, host): (Vec<&Section>, Vec<_>) = elf
            .sections
            .iter()
            .filter(is_content)
            .partition(|section| is_device_code(&elf, section));
        let start = if elf.header.kind == cuship_elf::ET_EXEC {
            0
        } else {
            host.iter().map(|section| section.addr).min().unwrap_or(0)
        };
        let end = host
            .iter()
            .map(|section| section.addresses().end)
            .max()
            .unwrap_or(0);
        let device_code = device
            .iter()
            .filter(|section| (start..end).contains(&section.addr))
            .map(|section| section.size)
            .sum::<u64>()
            .min(end - start);
        Ok(Some(Self {
            span: end - start,
            device_code,
            is_upper_bound: false,
        }))
    }

    /// Predicts a link of these objects and archives.
    pub fn of_inputs(paths: &[PathBuf]) -> Result<Self, Error> {
        let mut headroom = Self::default();
        let mut merged = HashSet::new();
        for path in paths {
            let data = Mapped::open(path).map_err(|error| ErrorKind::Io.at(path, error))?;
            let binary =
                Binary::read(&data).map_err(|error| ErrorKind::InvalidInput.at(path, error))?;
            if binary.format == cuship_binary::Format::Archive {
                headroom.is_upper_bound = true;
            } else if binary.objects[0].elf().is_none() {
                let problem = "not an ELF object, an ordinary archive or a linked file";
                return Err(ErrorKind::InvalidInput.at(path, problem));
            }
            for elf in binary.objects.iter().filter_map(|object| object.elf()) {
                headroom.add_object(&elf, &mut merged);
            }
        }
        Ok(headroom)
    }

    /// `merged` holds hashes of the names of the grouped sections that were already counted.
    fn add_object(&mut self, elf: &Elf, merged: &mut HashSet<u64>) {
        const SHF_GROUP: u64 = 0x200;
        const PAGE_SIZE: u64 = 4096;
        for section in elf.sections.iter().filter(|section| must_be_near(section)) {
            // Inline functions and templates are in every object, and once in the output.
            if section.flags & SHF_GROUP != 0
                && !merged.insert(xxhash_rust::xxh3::xxh3_64(elf.name_bytes(section)))
            {
                continue;
            }
            let size = section
                .size
                .next_multiple_of(section.addralign.clamp(1, PAGE_SIZE));
            self.span = self.span.saturating_add(size);
            if is_device_code(elf, section) {
                self.device_code = self.device_code.saturating_add(size);
            }
        }
    }

    /// Whether the link is too large for its relocations, or for an upper bound, may be.
    pub fn overflows(&self) -> bool {
        self.span >= LIMIT
    }
}
