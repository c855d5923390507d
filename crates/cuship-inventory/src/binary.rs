//! Describing one binary.

use crate::linkage::Symbols;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use cuship_arch::{Code, Kind, Sm, Variant, select};
use cuship_base::{Fault, file_name};
use cuship_binary::{Binary, FatbinId, Format, Role};
use cuship_elf::{self as elf, Elf};
use cuship_fatbin::{Entry, Unpacker};
use rayon::prelude::*;

use crate::file::{Contents, Fatbin, File, Function, Image, LARGEST_SIZE, Object, Section};
use crate::names::Names;
use crate::options::{Depth, ReadOptions};
use crate::{parts, release};

impl File {
    /// Only what the dynamic loader reads of it.
    pub(crate) fn of_linkage(binary: &Binary, path: &Path, options: &ReadOptions) -> Self {
        let linked = binary.objects.first().filter(|_| binary.format.is_linked());
        let elf = linked.and_then(|object| object.elf());
        let dynamic = elf.as_ref().map(|elf| elf.dynamic()).unwrap_or_default();
        let name = path.to_string_lossy().into_owned();
        let parts = elf.iter().flat_map(|elf| {
            parts::opened_by(
                elf,
                dynamic.soname.as_deref().unwrap_or_default(),
                file_name(&name),
            )
        });
        Self {
            opens: parts.map(|part| part.soname).collect(),
            name,
            size: binary.data.len() as u64,
            format: binary.format,
            cpu: binary.cpu(),
            ticket: elf.as_ref().and_then(Elf::ticket),
            symbols: elf
                .as_ref()
                .filter(|_| options.reads_symbols)
                .map(|elf| Symbols::of(elf, binary.format != Format::SharedLibrary).into()),
            is_stub: elf.is_some_and(|elf| elf.stub_of().is_some()),
            soname: dynamic.soname,
            needed: match &binary.objects[..] {
                [object] if binary.format == Format::Windows => object.imported_dlls(),
                _ => dynamic.needed,
            },
            rpath: dynamic.rpath,
            runpath: dynamic.runpath,
            ..Self::default()
        }
    }

    /// With the sections that hold fatbins, as their headers describe them.
    fn of_fatbins(binary: &Binary, path: &Path, options: &ReadOptions) -> Self {
        let object = |object: &cuship_binary::Object| {
            let device_links = object.device_links();
            let section = |section: &cuship_binary::Section| Section {
                name: section.name.clone(),
                size: section.size as u64,
                fatbins: options.with_unpackers(&section.fatbins, |unpacker, fatbin| Fatbin {
                    is_device_link: device_links.contains(&fatbin.offset),
                    ..Fatbin::of(unpacker, fatbin, Role::of(&section.name))
                }),
                is_amd_code: false,
            };
            Object {
                member: object.member.clone(),
                size: object.data.len() as u64,
                sections: object.sections.iter().map(section).collect(),
            }
        };
        let file = Self::of_linkage(binary, path, options);
        let cuda_major = release::cuda_major(binary, &file.needed, options);
        let amd_code = binary.objects.iter().flat_map(|object| &object.amd_code);
        Self {
            amd_bytes: amd_code.map(|code| code.size).sum(),
            cuda_major,
            later_cubins: release::later_cubins(binary, cuda_major, options),
            objects: binary.objects.par_iter().map(object).collect(),
            ..file
        }
    }

    pub fn read(
        binary: &Binary,
        path: &Path,
        depth: &Depth,
        options: &ReadOptions,
    ) -> Result<Self, Fault> {
        let mut file = Self::of_fatbins(binary, path, options);
        if *depth == Depth::Fatbins {
            return Ok(file);
        }
        let hosts = if binary.format == Format::Pack {
            vec![HostSide::of_pack(binary.data)?]
        } else {
            binary.objects.par_iter().map(HostSide::of).collect()
        };
        for ((object, host), read) in file.objects.iter_mut().zip(hosts).zip(&binary.objects) {
            for fatbin in object
                .sections
                .iter_mut()
                .flat_map(|section| &mut section.fatbins)
            {
                if let Some(source) = host.sources.get(&(fatbin.offset as usize)) {
                    fatbin.source = Some(source.clone());
                }
            }
            let section = |(name, size)| Section {
                name,
                size,
                fatbins: Vec::new(),
                is_amd_code: false,
            };
            object
                .sections
                .extend(read.amd_code.iter().map(|code| Section {
                    is_amd_code: true,
                    ..section((code.section.clone(), code.size))
                }));
            object
                .sections
                .extend(host.sections.into_iter().map(section));
        }

        let names = Names::default();
        let unpacked = unpack(binary, depth, options, &names)?;
        let (names, indices) = names.sorted();
        file.names = names;
        for ((id, index), (mut contents, source)) in unpacked {
            for function in &mut contents.functions {
                function.name = indices[function.name as usize];
            }
            let fatbin = &mut file.objects[id.object].sections[id.section].fatbins[id.fatbin];
            fatbin.source = fatbin.source.take().or(source);
            fatbin.images[index].contents = Some(contents);
        }
        Ok(file)
    }
}

impl Fatbin {
    fn of(unpacker: &mut Unpacker, fatbin: &cuship_fatbin::Fatbin, role: Role) -> Self {
        /// The images that nvcc makes of no function at all are smaller than this.
        const LARGEST_EMPTY_IMAGE: u64 = 4096;
        let image = |entry: &Entry| Image {
            // nvcc's own headers can be trusted, which spares unpacking most PTX.
            code: match role {
                Role::Data => true_code(entry, unpacker),
                Role::Fatbins | Role::Resources => entry.code,
            },
            version: entry.version,
            codec: entry.codec,
            stored: entry.bytes.len() as u64,
            unpacked: entry.unpacked_size().min(LARGEST_SIZE),
            continues_entry: entry.continues_entry(),
            contents: None,
        };
        let images = fatbin.entries.iter().map(image).collect();
        let may_be_empty = fatbin
            .entries
            .iter()
            .any(|entry| entry.unpacked_size() <= LARGEST_EMPTY_IMAGE);
        Self {
            offset: fatbin.offset as u64,
            size: fatbin.bytes.len() as u64,
            source: fatbin.entries.iter().find_map(Entry::identifier),
            images,
            is_device_link: false,
            has_no_functions: may_be_empty && !has_functions(fatbin, unpacker),
            is_bare: fatbin.is_bare(),
        }
    }
}

/// Some compilers label PTX for `sm_90a` as `compute_90`. No later GPU can use it, whatever the label says.
fn true_code(entry: &Entry, unpacker: &mut Unpacker) -> Code {
    const FIRST_WITH_VARIANTS: Sm = Sm(90);
    let Code { target, kind } = entry.code;
    if kind != Kind::Ptx || target.sm < FIRST_WITH_VARIANTS || target.variant != Variant::Plain {
        return entry.code;
    }
    let text = unpacker.unpack(entry).ok();
    match text.and_then(cuship_fatbin::ptx_version_and_target) {
        Some((_, own)) if own.sm == target.sm => Code { target: own, kind },
        _ => entry.code,
    }
}

/// `false` only if it has images, and each of them was read and holds none.
fn has_functions(fatbin: &cuship_fatbin::Fatbin, unpacker: &mut Unpacker) -> bool {
    let mut entries: Vec<&Entry> = fatbin.entries.iter().collect();
    entries.sort_by_key(|entry| entry.unpacked_size());
    let is_empty = |entry: &&Entry| {
        let contents = unpacker
            .unpack(entry)
            .and_then(|image| cuship_fatbin::Contents::of(entry, image));
        contents.is_ok_and(|contents| contents.functions.is_empty())
    };
    entries.is_empty() || !entries.iter().all(is_empty)
}

/// An image by its fatbin and its index there.
type ImageId = (FatbinId, usize);

/// The contents of an image, and its source file.
type Unpacked = (Box<Contents>, Option<String>);

fn unpack(
    binary: &Binary,
    depth: &Depth,
    options: &ReadOptions,
    names: &Names,
) -> Result<Vec<(ImageId, Unpacked)>, Fault> {
    let weighs_all = matches!(depth, Depth::MissingOn(gpus) if often_lacks_cubins(binary, gpus));
    let mut wanted = Vec::new();
    for (id, fatbin) in binary.fatbins() {
        let readable = fatbin
            .entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| entry.is_readable())
            .map(|(index, entry)| (id, index, entry));
        match depth {
            Depth::Headers => break,
            Depth::MissingOn(_) if fatbin.is_bare() && binary.format.is_linked() => {}
            Depth::MissingOn(gpus) => {
                if weighs_all || lacks_cubin(fatbin, gpus) {
                    wanted.extend(readable.min_by_key(|(_, _, entry)| entry.unpacked_size()));
                }
            }
            _ => wanted.extend(readable),
        }
    }
    let read = |unpacker: &mut Unpacker, id: FatbinId, entry: &Entry| {
        let beside = &binary.section(id).fatbins[id.fatbin].entries;
        let has_cubins = beside.iter().any(|entry| entry.code.kind == Kind::Cubin);
        let found = cuship_fatbin::Contents::of(entry, unpacker.unpack(entry)?)?;
        let functions = found.functions.iter().map(|function| Function {
            name: names.number(function.name),
            is_kernel: function.is_kernel,
            linkage: function.linkage,
            parts: function.parts,
            resources: function.resources,
            digest: match (depth, entry.code.kind) {
                (Depth::Code, Kind::Cubin) => cuship_fatbin::cubin::digest(function.body),
                (Depth::Code, _) if !has_cubins => cuship_fatbin::ptx_digest(function.body),
                _ => 0,
            },
        });
        let contents = Contents {
            functions: functions.collect(),
            other: found.other,
            has_line_info: found.has_line_info,
            has_debug_info: found.has_debug_info,
        };
        Ok::<_, cuship_fatbin::Error>((Box::new(contents), found.source))
    };
    let results = options.with_unpackers(&wanted, |unpacker, &(id, index, entry)| {
        read(unpacker, id, entry)
            .map(|unpacked| ((id, index), unpacked))
            .map_err(|error| binary.locate(id, error))
    });
    Ok(results.into_iter().collect::<Result<_, _>>()?)
}

fn lacks_cubin(fatbin: &cuship_fatbin::Fatbin, gpus: &[Sm]) -> bool {
    let serves = |entry: &Entry, gpu| {
        entry.code.kind == Kind::Cubin && select::surely_usable(entry.code, gpu)
    };
    gpus.iter()
        .any(|&gpu| !fatbin.entries.iter().any(|entry| serves(entry, gpu)))
}

/// Whether so much lacks a cubin that the verdict may depend on how many kernels the rest holds.
fn often_lacks_cubins(binary: &Binary, gpus: &[Sm]) -> bool {
    const ONE_IN: u64 = 20;
    let (mut all, mut lacking) = ((0, 0), (0, 0));
    for (_, fatbin) in binary.fatbins().filter(|(_, fatbin)| !fatbin.is_bare()) {
        let smallest = fatbin
            .entries
            .iter()
            .map(|entry| entry.bytes.len() as u64)
            .min()
            .unwrap_or(0);
        all = (all.0 + 1, all.1 + smallest);
        if lacks_cubin(fatbin, gpus) {
            lacking = (lacking.0 + 1, lacking.1 + smallest);
        }
    }
    lacking.0 * ONE_IN > all.0 || lacking.1 * ONE_IN > all.1
}

/// What the host's side of an object says.
#[derive(Default)]
struct HostSide {
    /// The sizes of the sections without fatbins, by family.
    sections: BTreeMap<String, u64>,
    /// Source files by the offsets of their fatbins.
    sources: HashMap<usize, String>,
}

impl HostSide {
    fn of_pack(data: &[u8]) -> Result<Self, Fault> {
        let pack = cuship_pack::Pack::parse(data).map_err(cuship_base::damaged)?;
        let fragments = pack.fragments().iter();
        Ok(Self {
            sources: fragments
                .map(|fragment| (fragment.range.start, fragment.label()))
                .collect(),
            ..Self::default()
        })
    }
    fn of(object: &cuship_binary::Object) -> Self {
        let Some(elf) = object.elf() else {
            return Self::default();
        };
        let mut sections = BTreeMap::new();
        for (index, section) in elf
            .sections
            .iter()
            .enumerate()
            .filter(|(_, section)| elf.file_size(section) != 0)
        {
            let name = elf.name(section);
            let is_amd_code = object.amd_code.iter().any(|code| code.section == name);
            if !is_amd_code && object.sections.iter().all(|found| found.index != index) {
                *sections.entry(family(&name).to_owned()).or_default() += section.size;
            }
        }
        Self {
            sections,
            sources: if object.sections.is_empty() {
                HashMap::new()
            } else {
                sources(&elf)
            },
        }
    }
}

/// `.text` for `.text._Z3foov`.
fn family(name: &str) -> &str {
    const FAMILIES: [&str; 9] = [
        ".text",
        ".rodata",
        ".data.rel.ro",
        ".data",
        ".gcc_except_table",
        ".init_array",
        ".rela.text",
        ".rela.rodata",
        ".rela.data",
    ];
    FAMILIES
        .into_iter()
        .find(|family| {
            name.strip_prefix(family)
                .is_some_and(|rest| rest.starts_with('.'))
        })
        .unwrap_or(name)
}

/// A file symbol such as `tmpxft_0000_0000-6_scan.compute_90.cudafe1.cpp` precedes its fatbin's.
fn sources(elf: &Elf) -> HashMap<usize, String> {
    let symbols = elf.symbols(elf::SHT_SYMTAB);
    let (mut sources, mut file) = (HashMap::new(), None);
    for entry in symbols
        .iter()
        .take_while(|entry| entry.symbol.binding() == elf::STB_LOCAL)
    {
        if entry.symbol.kind() == elf::STT_FILE {
            file = Some(entry);
        } else if let (Some(file), Some(section)) = (
            &file,
            entry.section.and_then(|section| elf.sections.get(section)),
        ) && symbols.name(&entry) == b"fatbinData"
            && let Some(name) =
                String::from_utf8_lossy(symbols.name(file)).strip_suffix(".cudafe1.cpp")
        {
            let name = name
                .strip_prefix("tmpxft_")
                .and_then(|rest| Some(rest.split_once('-')?.1.split_once('_')?.1))
                .unwrap_or(name);
            let stem = name.rsplit_once(".compute_").map_or(name, |(stem, _)| stem);
            sources.insert(
                section
                    .offset
                    .wrapping_add(entry.symbol.value.wrapping_sub(section.addr))
                    as usize,
                format!("{stem}.cu"),
            );
        }
    }
    sources
}
