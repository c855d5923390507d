//! DLLs, programs and objects for Windows.

mod image;
mod references;
mod rewrite;
mod shape;

pub(crate) use rewrite::rewrite;

use object::{Architecture, FileKind, Object as _, ObjectSection as _};

use crate::search::Search;
use crate::{AmdCode, Cpu, Error, Format, Object, amd};

pub(crate) fn may_be(head: &[u8]) -> bool {
    let x86_64_object = [0x64, 0x86];
    let arm64_object = [0x64, 0xaa];
    let big_object = [0, 0, 0xff, 0xff, 2, 0];
    [b"MZ".as_slice(), &x86_64_object, &arm64_object, &big_object]
        .iter()
        .any(|magic| head.starts_with(magic))
}

/// `None` for files of any other format.
pub(crate) fn read(data: &[u8], search: Search) -> Result<Option<Object<'_>>, Error> {
    if !may_be(data) {
        return Ok(None);
    }
    let file = match (FileKind::parse(data), object::File::parse(data)) {
        (_, Ok(file)) => file,
        (Ok(FileKind::Pe32 | FileKind::Pe64), Err(error)) => {
            return Err(Error::Windows(error.to_string()));
        }
        // Two bytes of magic are easily met by chance.
        _ => return Ok(None),
    };
    let mut sections = Vec::new();
    let mut amd_code = Vec::new();
    let mut searched = 0;
    for section in file
        .sections()
        .filter(|section| section.kind() != object::SectionKind::Text)
    {
        let Some((offset, size)) = section.file_range() else {
            continue;
        };
        let name = section.name().unwrap_or("(unnamed)");
        searched += size;
        if (offset + size).max(searched) > data.len() as u64 {
            return Err(Error::Windows(format!(
                "section {name} at offset {offset:#x} runs past the end of the file"
            )));
        }
        if amd::is_section(name.as_bytes()) {
            let section = name.to_owned();
            amd_code.push(AmdCode { section, size });
            continue;
        }
        sections.extend(crate::search::section(
            data,
            name,
            section.index().0,
            offset as usize..(offset + size) as usize,
            search,
        )?);
    }
    let cpu = match file.architecture() {
        Architecture::X86_64 => Cpu::X86_64,
        Architecture::Aarch64 => Cpu::Aarch64,
        _ => Cpu::Other,
    };
    Ok(Some(Object {
        cpu,
        sections,
        amd_code,
        ..Object::plain(data, Format::Windows)
    }))
}

impl Object<'_> {
    /// Whether it has an Authenticode signature, which a rewrite drops.
    pub fn is_signed(&self) -> bool {
        self.windows_image()
            .is_some_and(|image| !image.signature().is_empty())
    }

    fn windows_image(&self) -> Option<image::Image<'_>> {
        (self.format == Format::Windows).then(|| image::Image::parse(self.data))?
    }

    /// As [`Self::device_links`].
    pub(crate) fn windows_device_links(&self) -> Option<Vec<usize>> {
        let image = self.windows_image()?;
        let pointers = references::pointers(&image)?.into_iter();
        let linked = pointers.filter(|pointer| {
            pointer.wrapper_version(&image) == Some(crate::LINKED_WRAPPER_VERSION)
        });
        Some(
            linked
                .filter_map(|pointer| image.offset_of(pointer.target))
                .collect(),
        )
    }

    /// The DLLs that Windows loads with it.
    pub fn imported_dlls(&self) -> Vec<String> {
        let read = || {
            let file = object::read::pe::PeFile64::parse(self.data).ok()?;
            let table = file.import_table().ok()??;
            let (mut descriptors, mut names) = (table.descriptors().ok()?, Vec::new());
            while let Ok(Some(descriptor)) = descriptors.next() {
                let name = table.name(descriptor.name.get(object::LittleEndian)).ok()?;
                names.push(String::from_utf8_lossy(name).into_owned());
            }
            Some(names)
        };
        (self.format == Format::Windows)
            .then(read)
            .flatten()
            .unwrap_or_default()
    }
}
