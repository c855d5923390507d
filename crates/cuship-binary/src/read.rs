//! Telling formats apart, and finding the fatbins in each.

use cuship_elf::{self as elf, Elf};
use cuship_fatbin::{Fatbin, MAGIC};
use rayon::prelude::*;

use crate::search::{Search, section};
use crate::{
    AmdCode, Binary, Cpu, Error, Format, Object, Section, amd, archive, host_lto, windows,
};

/// Whether a file that starts with these 64 bytes is of a format that can hold device code.
pub fn may_hold_device_code(head: &[u8]) -> bool {
    elf::is_elf(head)
        || head.starts_with(&MAGIC)
        || head.starts_with(archive::MAGIC)
        || head.starts_with(cuship_pack::MAGIC)
        || head.starts_with(host_lto::BITCODE_MAGIC)
        || windows::may_be(head)
        || amd::may_be_bundle(head)
        || cuship_fatbin::may_be_ptx(head)
}

impl<'a> Binary<'a> {
    /// Reads a file's headers, and unpacks nothing. A thin archive must be inlined first.
    pub fn read(data: &'a [u8]) -> Result<Self, Error> {
        if !data.starts_with(archive::MAGIC) {
            let object = read_object(data, Search::FatbinsAndCubins)?;
            return Ok(Self {
                data,
                format: object.format,
                objects: vec![object],
            });
        }
        // Bare cubins always stay, and the search for them would slow the prune of a large archive.
        let mut objects = read_members(data, Search::Fatbins)?;
        if objects.iter().all(|object| object.sections.is_empty()) {
            objects = read_members(data, Search::FatbinsAndCubins)?;
        }
        Ok(Self {
            data,
            format: Format::Archive,
            objects,
        })
    }
}

fn read_members(data: &[u8], search: Search) -> Result<Vec<Object<'_>>, Error> {
    let members = archive::members(data)?;
    let objects: Vec<_> = (members.into_par_iter().filter(archive::Member::is_file))
        .map(|member| match read_object(&data[member.contents], search) {
            Ok(object) => Ok(Object {
                member: Some(member.name),
                ..object
            }),
            Err(error) => Err(error.within("member", &member.name)),
        })
        .collect();
    // Collected in order, so that the error reported does not depend on the threads.
    objects.into_iter().collect()
}

impl<'a> Object<'a> {
    /// One with no host code and no device code.
    pub(crate) fn plain(data: &'a [u8], format: Format) -> Self {
        Self {
            member: None,
            data,
            format,
            cpu: Cpu::Other,
            sections: Vec::new(),
            amd_code: Vec::new(),
        }
    }

    fn of_fatbins(data: &'a [u8], format: Format, fatbins: Vec<Fatbin<'a>>) -> Self {
        let whole = Section {
            name: String::new(),
            index: 0,
            offset: 0,
            size: data.len(),
            fatbins,
        };
        Self {
            sections: vec![whole],
            ..Self::plain(data, format)
        }
    }

    fn of_amd_code(data: &'a [u8]) -> Self {
        let whole = AmdCode {
            section: String::new(),
            size: data.len() as u64,
        };
        Self {
            amd_code: vec![whole],
            ..Self::plain(data, Format::AmdCode)
        }
    }
}

fn has_fatbins(data: &[u8]) -> bool {
    !cuship_fatbin::search(data, 0..data.len()).is_empty()
}

fn read_object(data: &[u8], search: Search) -> Result<Object<'_>, Error> {
    if elf::is_elf(data) {
        return read_elf(data, search);
    }
    if data.starts_with(&MAGIC) {
        let fatbins = cuship_fatbin::read_all(data, 0..data.len())?;
        return Ok(Object::of_fatbins(data, Format::Fatbin, fatbins));
    }
    if data.starts_with(cuship_pack::MAGIC) {
        let fatbins = cuship_fatbin::search(data, 0..data.len());
        return Ok(Object::of_fatbins(data, Format::Pack, fatbins));
    }
    if let Some(object) = windows::read(data, search)? {
        return Ok(object);
    }
    if let Some(ptx) = Fatbin::around_ptx(data)? {
        return Ok(Object::of_fatbins(data, Format::Ptx, vec![ptx]));
    }
    if amd::is_bundle(data) {
        return Ok(Object::of_amd_code(data));
    }
    if data.starts_with(host_lto::BITCODE_MAGIC) {
        host_lto::check_bitcode(data)?;
    }
    if data.starts_with(archive::MAGIC) && has_fatbins(data) {
        return Err(Error::Unsupported(
            "it is an archive inside an archive, where linkers do not look; name it on its own"
                .into(),
        ));
    }
    Ok(Object::plain(data, Format::Other))
}

fn read_elf(data: &[u8], search: Search) -> Result<Object<'_>, Error> {
    let elf = match Elf::parse(data) {
        // Environments hold 32-bit helpers, which are only a problem if they carry device code.
        Err(elf::Error::Unsupported) if !has_fatbins(data) => {
            return Ok(Object::plain(data, Format::Other));
        }
        parsed => parsed?,
    };
    let cpu = match elf.header.machine {
        elf::EM_CUDA => {
            let cubin = Fatbin::around_cubin(data)?;
            return Ok(Object::of_fatbins(data, Format::Cubin, vec![cubin]));
        }
        amd::EM_AMDGPU => return Ok(Object::of_amd_code(data)),
        elf::EM_X86_64 => Cpu::X86_64,
        elf::EM_AARCH64 => Cpu::Aarch64,
        _ => Cpu::Other,
    };
    let format = match elf.header.kind {
        elf::ET_REL => Format::Object,
        elf::ET_DYN
            if elf
                .segments
                .iter()
                .all(|segment| segment.kind != elf::PT_INTERP) =>
        {
            Format::SharedLibrary
        }
        elf::ET_DYN | elf::ET_EXEC => Format::Executable,
        _ => {
            return Ok(Object {
                cpu,
                ..Object::plain(data, Format::Other)
            });
        }
    };
    let mut object = Object {
        cpu,
        ..Object::plain(data, format)
    };
    read_sections(&elf, search, &mut object)?;
    if format == Format::Object && object.sections.is_empty() {
        host_lto::check_gcc_object(&elf)?;
    }
    Ok(object)
}

fn read_sections<'a>(elf: &Elf<'a>, search: Search, object: &mut Object<'a>) -> Result<(), Error> {
    // A cubin in a zstd frame can take less than a kilobyte.
    let small_section = match search {
        Search::Fatbins => 1024,
        Search::FatbinsAndCubins => 256,
    };
    if elf.sections.is_empty() {
        let whole = 0..elf.data.len();
        object
            .sections
            .extend(section(elf.data, "(no section table)", 0, whole, search)?);
        return Ok(());
    }
    let mut searched = 0;
    for (index, header) in elf.sections.iter().enumerate() {
        if header.kind != elf::SHT_PROGBITS || header.is_code() {
            continue;
        }
        // Naming each of a C++ object's thousands of small sections would take longer than this.
        let contents = elf.contents(header);
        if contents.len() < small_section && memchr::memchr(MAGIC[3], contents).is_none() {
            continue;
        }
        let name = elf.name(header);
        if name.starts_with(".debug_")
            || name.starts_with(".eh_frame")
            || name.starts_with(".gcc_except_table")
        {
            continue;
        }
        searched += header.size;
        if searched > elf.data.len() as u64 {
            return Err(elf::Error::Damaged(format!("section {name} overlaps others")).into());
        }
        if amd::is_section(name.as_bytes()) {
            object.amd_code.push(AmdCode {
                section: name.into_owned(),
                size: header.size,
            });
            continue;
        }
        // A program can hand the driver only what is loaded.
        let search = if header.is_loaded() {
            search
        } else {
            Search::Fatbins
        };
        let range = elf.file_range(header);
        object
            .sections
            .extend(section(elf.data, &name, index, range, search)?);
    }
    Ok(())
}
