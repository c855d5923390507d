//! What each GPU would load from a file, with the images' bytes as cuobjdump extracts them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol, SymbolFlags};
use xshell::{Shell, cmd};
use xxhash_rust::xxh3::xxh3_128;

use super::choice::{Kind, choose};
use super::fatbins::{self, Entry, Member};

/// In a cubin, the bit of `st_other` that marks a kernel.
const STO_CUDA_ENTRY: u8 = 0x10;

const LONGEST_FILE_NAME: usize = 255;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Image {
    digest: u128,
    has_kernels: bool,
}

/// What one GPU would load from one member.
struct MemberLoad {
    name: String,
    /// One from each fatbin that has any. Sorted, since a prune may move fatbins past each other.
    images: Vec<Image>,
    /// What each wrapper leads to, in order.
    registered: Vec<Registered>,
}

#[derive(PartialEq)]
enum Registered {
    NoFatbin,
    Fatbin(Option<Image>),
}

/// What one GPU would load from one file.
pub(super) struct Load(Vec<MemberLoad>);

impl Load {
    fn images(&self) -> impl Iterator<Item = &Image> {
        self.0.iter().flat_map(|member| &member.images)
    }

    pub(super) fn image_count(&self) -> usize {
        self.images().count()
    }

    pub(super) fn has_kernels(&self) -> bool {
        self.images().any(|image| image.has_kernels)
    }

    /// Fails with the first difference.
    pub(super) fn expect_same(&self, pruned: &Self) -> Result<()> {
        let (before, after) = (self.0.len(), pruned.0.len());
        ensure!(before == after, "{before} members became {after}");
        for (before, after) in self.0.iter().zip(&pruned.0) {
            let name = &before.name;
            ensure!(*name == after.name, "{name} became {}", after.name);
            let place = if name.is_empty() {
                String::new()
            } else {
                format!(" in {name}")
            };
            ensure!(
                before.images == after.images,
                "the GPU loads other images{place}: {} before, and {} now",
                before.images.len(),
                after.images.len()
            );
            ensure!(
                before.registered == after.registered,
                "a wrapper leads to another image{place}"
            );
        }
        Ok(())
    }
}

/// One release of cuobjdump, and the directory that it extracts into.
pub(super) struct Reader {
    pub cuobjdump: PathBuf,
    pub scratch: PathBuf,
}

impl Reader {
    /// A load for each of `gpus`, or `None` for a file with no fatbin.
    pub(super) fn loads(&self, sh: &Shell, file: &Path, gpus: &[u32]) -> Result<Option<Vec<Load>>> {
        let data = sh.read_binary_file(file)?;
        let members = fatbins::members(&data)?;
        if members.iter().all(|member| member.fatbins.is_empty()) {
            return Ok(None);
        }
        let stand_in = self.scratch.with_extension("o");
        let file = if data.starts_with(b"MZ") {
            write_as_object(sh, &members[0], &stand_in)?;
            &stand_in
        } else {
            file
        };
        let extracted = extract(sh, self, file, &members, gpus)?;
        let mut loads = Vec::new();
        for &gpu in gpus {
            loads.push(load(&members, gpu, &extracted)?);
        }
        Ok(Some(loads))
    }

    /// The number and the name of each image that cuobjdump mentions when run with `flags`.
    fn run(&self, sh: &Shell, file: &Path, flags: &[&str]) -> Result<Vec<(usize, String)>> {
        let cuobjdump = &self.cuobjdump;
        let run = cmd!(sh, "{cuobjdump} --all-fatbin {flags...} {file}")
            .ignore_status()
            .output()?;
        let complaint = String::from_utf8_lossy(&run.stderr);
        ensure!(run.status.success(), "{}", complaint.trim());
        let listing = String::from_utf8(run.stdout)?;
        Ok(listing.lines().filter_map(mentioned).collect())
    }

    /// Unpacks one entry, through a fatbin that holds nothing else.
    fn extract_alone(&self, sh: &Shell, entry: &Entry) -> Result<Vec<u8>> {
        let file = Path::new("alone.fatbin");
        sh.write_file(file, entry.as_fatbin())?;
        let written = self.run(sh, file, &[extract_flag(entry.target.kind), "all"])?;
        let (_, name) = written.first().context("cuobjdump extracted nothing")?;
        Ok(sh.read_binary_file(name)?)
    }
}

/// cuobjdump for Linux reads no file for Windows, so it gets the entries of nvcc's sections in an ELF object.
fn write_as_object(sh: &Shell, member: &Member, object: &Path) -> Result<()> {
    let fatbins = member.fatbins.iter();
    let of_nvcc = fatbins.filter(|fatbin| fatbin.nvcc_section.is_some());
    let entries = of_nvcc.flat_map(|fatbin| &fatbin.entries);
    let section: Vec<u8> = entries.flat_map(Entry::as_fatbin).collect();
    sh.write_file(object, &section)?;
    if !section.is_empty() {
        cmd!(
            sh,
            "objcopy -I binary -O elf64-x86-64 --rename-section .data=.nv_fatbin {object}"
        )
        .quiet()
        .run()?;
    }
    Ok(())
}

fn list_flag(kind: Kind) -> &'static str {
    match kind {
        Kind::Cubin => "--list-elf",
        Kind::Ptx => "--list-ptx",
    }
}

fn extract_flag(kind: Kind) -> &'static str {
    match kind {
        Kind::Cubin => "--extract-elf",
        Kind::Ptx => "--extract-ptx",
    }
}

fn chosen(entries: &[Entry], gpu: u32) -> Option<usize> {
    choose(entries.iter().map(|entry| entry.target), gpu)
}

/// cuobjdump's images, by their kind and its number for them, each with its name.
type Extracted = HashMap<(Kind, usize), (String, Image)>;

fn load(members: &[Member], gpu: u32, extracted: &Extracted) -> Result<Load> {
    // cuobjdump numbers each kind from 1, through the whole file.
    let mut numbers = HashMap::new();
    let mut loads = Vec::new();
    for member in members {
        let mut by_offset = HashMap::new();
        for fatbin in &member.fatbins {
            let choice = chosen(&fatbin.entries, gpu);
            let mut image = None;
            if fatbin.nvcc_section.is_some() {
                for (index, entry) in fatbin.entries.iter().enumerate() {
                    let number = numbers.entry(entry.target.kind).or_insert(0);
                    *number += 1;
                    if choice == Some(index) {
                        image = Some(extracted_image(extracted, entry, *number)?);
                    }
                }
            } else if let Some(index) = choice {
                // cuobjdump does not look here, so the stored bytes stand in, and may hold kernels.
                image = Some(Image {
                    digest: xxh3_128(fatbin.entries[index].stored),
                    has_kernels: true,
                });
            }
            by_offset.insert(fatbin.offset, image);
        }
        let mut images: Vec<Image> = by_offset.values().flatten().copied().collect();
        images.sort();
        let follow = |offset: &Option<usize>| match offset.and_then(|at| by_offset.get(&at)) {
            Some(&image) => Registered::Fatbin(image),
            None => Registered::NoFatbin,
        };
        loads.push(MemberLoad {
            name: member.name.clone(),
            images,
            registered: member.wrappers.iter().map(follow).collect(),
        });
    }
    Ok(Load(loads))
}

fn extracted_image(extracted: &Extracted, entry: &Entry, number: usize) -> Result<Image> {
    let (kind, sm) = (entry.target.kind, entry.target.sm);
    let (name, image) = extracted
        .get(&(kind, number))
        .with_context(|| format!("cuobjdump did not extract {kind:?} {number}, for sm_{sm}"))?;
    ensure!(
        name.contains(&format!(".sm_{sm}")),
        "{kind:?} {number} is for sm_{sm}, but cuobjdump names it {name}"
    );
    Ok(*image)
}

/// Has cuobjdump extract every image for a target that one of `gpus` chooses somewhere.
fn extract(
    sh: &Shell,
    reader: &Reader,
    file: &Path,
    members: &[Member],
    gpus: &[u32],
) -> Result<Extracted> {
    let fatbins: Vec<_> = members
        .iter()
        .flat_map(|member| &member.fatbins)
        .filter(|fatbin| fatbin.nvcc_section.is_some())
        .collect();
    let mut wanted: HashMap<Kind, BTreeSet<String>> = HashMap::new();
    for fatbin in &fatbins {
        for index in gpus.iter().filter_map(|&gpu| chosen(&fatbin.entries, gpu)) {
            let target = fatbin.entries[index].target;
            let names = wanted.entry(target.kind).or_default();
            names.insert(format!(".sm_{}", target.sm));
        }
    }

    sh.remove_path(&reader.scratch)?;
    sh.create_dir(&reader.scratch)?;
    let _inside = sh.push_dir(&reader.scratch);
    let mut extracted = Extracted::new();
    for (kind, names) in wanted {
        let entries: Vec<_> = fatbins
            .iter()
            .flat_map(|fatbin| &fatbin.entries)
            .filter(|entry| entry.target.kind == kind)
            .collect();
        let mut listed = reader.run(sh, file, &[list_flag(kind)])?;
        // cuobjdump reads only the first section of a name, so the entries of the others go to it alone.
        let has_unlisted = fatbins.iter().any(|fatbin| fatbin.repeats_section);
        if has_unlisted {
            let unlisted = (1..).zip(&entries).skip(listed.len());
            listed.extend(
                unlisted
                    .map(|(number, entry)| (number, format!("{number}.sm_{}", entry.target.sm))),
            );
        }
        listed.retain(|(_, name)| names.iter().any(|target| name.contains(target)));
        // An image may be named after its sources, and such names repeat or are too long for a file.
        let distinct: BTreeSet<_> = listed.iter().map(|(_, name)| name).collect();
        let all_at_once = !has_unlisted
            && distinct.len() == listed.len()
            && distinct.iter().all(|name| name.len() <= LONGEST_FILE_NAME);
        if all_at_once {
            let names = Vec::from_iter(names).join(",");
            reader.run(sh, file, &[extract_flag(kind), &names])?;
        }
        for (number, name) in &listed {
            let bytes = if all_at_once {
                sh.read_binary_file(name)?
            } else {
                let entry = entries
                    .get(number - 1)
                    .context("cuobjdump found more images")?;
                reader.extract_alone(sh, entry)?
            };
            let image = Image {
                digest: xxh3_128(&bytes),
                has_kernels: has_kernels(kind, &bytes),
            };
            extracted.insert((kind, *number), (name.clone(), image));
        }
    }
    Ok(extracted)
}

/// The number and the name in a line such as `ELF file    7: lib.7.sm_86.cubin`.
fn mentioned(line: &str) -> Option<(usize, String)> {
    let (before, after) = line.split_once(": ")?;
    let number = before.rsplit(' ').next()?.parse().ok()?;
    Some((number, after.split(' ').next()?.to_owned()))
}

fn has_kernels(kind: Kind, image: &[u8]) -> bool {
    if kind == Kind::Ptx {
        return memchr::memmem::find(image, b".entry").is_some();
    }
    let Ok(cubin) = object::File::parse(image) else {
        // What cannot be read must not excuse a refusal.
        return true;
    };
    cubin.symbols().any(|symbol| match symbol.flags() {
        SymbolFlags::Elf { st_other, .. } => st_other.0 & STO_CUDA_ENTRY != 0,
        _ => false,
    })
}
