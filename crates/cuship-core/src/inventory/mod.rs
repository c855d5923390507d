//! What files hold: path → file → object → section → fatbin → image → function.
//!
//! An inventory can be saved as JSON, and read back in place of the files that it describes.

mod installed;
mod names;
mod read;
mod saved;

use cuship_arch::{Code, Version};
use cuship_binary::{Cpu, FatbinId, Format, Role};
use cuship_fatbin::{Codec, Linkage, Parts, Resources};
use cuship_package::{Container, Layer};
use serde::{Deserialize, Serialize};

use crate::prune::Note;

pub use read::Depth;

/// No real size comes near this, and millions of such sizes add up without overflow.
const LARGEST_SIZE: u64 = 1 << 40;

/// Everything under some paths.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    /// In the order that they were named.
    pub inputs: Vec<Input>,
}

/// One path that was named.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// As it was given.
    pub path: String,
    /// What kind of input it is.
    pub container: Container,
    /// The size of the file or package, or of a tree's files with hard links counted once.
    pub size: u64,
    /// Every regular file, with device code or without.
    pub files: Vec<File>,
    /// The records of earlier prunes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pruned: Vec<Note>,
    /// What looks like a binary or a package, and could not be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<crate::Unread>,
    /// The layers of a container image, the lowest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
    /// The CUDA libraries that it holds more than once. Known at [`Depth::Kernels`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<Copies>,
}

/// The copies of one major version of one CUDA library.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copies {
    /// Such as `libcublas.so.12`.
    pub library: String,
    /// Those that load come first.
    pub files: Vec<LibraryCopy>,
}

/// One of several copies of a library.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LibraryCopy {
    /// Its path inside the input.
    pub name: String,
    /// In bytes.
    pub size: u64,
    /// The files for which the dynamic loader picks this copy.
    pub loaded_by: Vec<String>,
    /// Whether it is the one that a program with no search path of its own gets.
    pub is_default: bool,
}

/// A member of a package or tree, or a file on its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct File {
    /// Its path inside the input.
    pub name: String,
    /// In bytes, once it is unpacked.
    pub size: u64,
    /// Its compressed size in a zip file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub download_size: Option<u64>,
    /// What kind of binary it is, if any.
    pub format: Format,
    /// The processor that its host code is for.
    pub cpu: Cpu,
    /// The major number of the CUDA release that built it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cuda_major: Option<u16>,
    /// The name by which other linked files ask for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soname: Option<String>,
    /// The libraries that are loaded with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needed: Vec<String>,
    /// The mangled names that its functions refer to, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// Empty unless it is a binary.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<Object>,
    /// Its bytes of device code for AMD GPUs, which cuship measures and does not look into.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub amd_bytes: u64,
    /// The Python, conda or Debian package whose record lists it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    /// In a container image, an index into [`Input::layers`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<usize>,
    /// The later layer that deletes or replaces it. Such a file is not looked into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden_by: Option<usize>,
    /// Whether `cuship prune --usage` put it in the place of a library.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stub: bool,
    /// A hash of a large binary's bytes, which tells identical copies. Known at [`Depth::Kernels`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) digest: Option<String>,
}

fn is_zero(bytes: &u64) -> bool {
    *bytes == 0
}

/// A member of an archive, or the whole of any other binary.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Object {
    /// Its name in the archive, which need not be unique.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// In bytes.
    pub size: u64,
    /// Those with fatbins come first.
    pub sections: Vec<Section>,
}

/// A section with fatbins, or all the host's sections of one family, such as `.text.*`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Section {
    /// Empty for a file that has no sections.
    pub name: String,
    /// Its bytes in the file.
    pub size: u64,
    /// In the order of their offsets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fatbins: Vec<Fatbin>,
    /// Whether it is all device code for AMD GPUs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_amd_code: bool,
}

/// The images that one source file, or one device link, was compiled to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fatbin {
    /// Where it starts in its object.
    pub offset: u64,
    /// With its header.
    pub size: u64,
    /// The source file, where the binary gives it away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// In the order that breaks ties between them.
    pub images: Vec<Image>,
    /// Whether it is known to hold no function, like the one that nvcc adds when it links.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_no_functions: bool,
    /// Whether it was linked from the file's `-rdc` code, from which the driver can link it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_device_link: bool,
    /// Whether it is one cubin or PTX with no fatbin around it. The program picks among those
    /// itself, so each is for one GPU by design.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_bare: bool,
}

/// Device code in one form for one target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// Its target and kind.
    #[serde(flatten)]
    pub code: Code,
    /// The version of the PTX language, or of the cubin or LTO-IR format.
    pub version: Version,
    /// How it is compressed.
    pub codec: Codec,
    /// Its bytes in the file, with its header.
    pub stored: u64,
    /// Its bytes once it is unpacked, without its header.
    pub unpacked: u64,
    /// Whether `nvcc --concat` compressed it as one with the image before it. Its `stored` is then a
    /// share of their entry.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continues_entry: bool,
    /// `None` if it was not unpacked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contents: Option<Box<Contents>>,
}

/// What an unpacked image holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// Its kernels, and the device functions that were not inlined.
    pub functions: Vec<Function>,
    /// The bytes that belong to no function.
    pub other: Parts,
    /// Compiled with `-lineinfo` or `-G`.
    pub has_line_info: bool,
    /// Compiled with `-G`.
    pub has_debug_info: bool,
}

/// A kernel or a device function in one image.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// An index into [`File::names`].
    pub name: u32,
    /// Whether the host can launch it.
    pub is_kernel: bool,
    /// Who can refer to it.
    pub linkage: Linkage,
    /// Its bytes, by what they are for.
    pub parts: Parts,
    /// Known for cubins only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// A hash of the body, for the rules that compare code.
    #[serde(skip)]
    pub(crate) digest: u64,
}

/// A fatbin, with what it lies in.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PlacedFatbin<'a> {
    pub id: FatbinId,
    pub object: &'a Object,
    pub section: &'a Section,
    pub fatbin: &'a Fatbin,
}

impl Inventory {
    /// The files that hold fatbins.
    pub(crate) fn device_files(&self) -> impl Iterator<Item = (&Input, &File)> {
        self.inputs.iter().flat_map(|input| {
            input
                .files
                .iter()
                .filter(|file| file.fatbins().next().is_some())
                .map(move |file| (input, file))
        })
    }

    /// The shortest name that tells a file from the others here.
    pub(crate) fn label(&self, input: &Input, file: &File) -> String {
        let name = if self.inputs.len() == 1 {
            file.name.clone()
        } else {
            input.place(file)
        };
        match file.hidden_by {
            Some(layer) => format!("{name} [hidden by layer {}]", layer.saturating_add(1)),
            None => name,
        }
    }
}

impl Input {
    /// Where a file is, for messages.
    pub(crate) fn place(&self, file: &File) -> String {
        crate::scan::place(&self.path, self.container, &file.name)
    }
}

impl File {
    pub(crate) fn fatbins(&self) -> impl Iterator<Item = PlacedFatbin<'_>> {
        (0..self.objects.len()).flat_map(|object| self.fatbins_of(object))
    }

    /// `false` if every image was unpacked and holds none. A pruned file may have lost them all.
    pub(crate) fn may_have_functions(&self) -> bool {
        !self.names.is_empty()
            || self.images().next().is_none()
            || self.images().any(|image| image.contents.is_none())
    }

    pub(crate) fn newest_lto_ir(&self) -> Option<Version> {
        let images = self
            .loaded_fatbins()
            .filter(|placed| !placed.is_relocatable())
            .flat_map(|placed| &placed.fatbin.images);
        images
            .filter(|image| image.code.kind == cuship_arch::Kind::LtoIr)
            .map(|image| image.version)
            .max()
    }

    /// The fatbins of the object with this index.
    pub(crate) fn fatbins_of(&self, index: usize) -> impl Iterator<Item = PlacedFatbin<'_>> {
        let object = &self.objects[index];
        object
            .sections
            .iter()
            .enumerate()
            .flat_map(move |(section_index, section)| {
                section
                    .fatbins
                    .iter()
                    .enumerate()
                    .map(move |(fatbin_index, fatbin)| PlacedFatbin {
                        id: FatbinId {
                            object: index,
                            section: section_index,
                            fatbin: fatbin_index,
                        },
                        object,
                        section,
                        fatbin,
                    })
            })
    }

    /// The fatbins whose functions a GPU may be asked to run.
    pub(crate) fn loaded_fatbins(&self) -> impl Iterator<Item = PlacedFatbin<'_>> {
        self.fatbins().filter(self.loading_rule())
    }

    /// Tells the [`Self::loaded_fatbins`]. A linked file also keeps the inputs of its device link.
    pub(crate) fn loading_rule(&self) -> impl Fn(&PlacedFatbin) -> bool + use<> {
        let is_device_linked =
            |placed: PlacedFatbin| !placed.is_relocatable() && !placed.fatbin.is_bare;
        let device_linked = self.format.is_linked() && self.fatbins().any(is_device_linked);
        let is_one_image = matches!(self.format, Format::Cubin | Format::Ptx);
        move |placed| {
            let is_link_input = device_linked && placed.is_relocatable();
            let is_picked_by_program = placed.fatbin.is_bare && !is_one_image;
            !(placed.fatbin.has_no_functions || is_link_input || is_picked_by_program)
        }
    }

    /// The images of all its fatbins.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.fatbins().flat_map(|placed| &placed.fatbin.images)
    }

    /// The mangled name of one of its functions.
    pub fn name_of(&self, function: &Function) -> &str {
        self.names
            .get(function.name as usize)
            .map_or("", String::as_str)
    }
}

impl PlacedFatbin<'_> {
    pub(crate) fn is_relocatable(&self) -> bool {
        cuship_binary::is_relocatable_code(&self.section.name)
    }

    /// The archive member or the source file, or failing those the place.
    pub(crate) fn label(&self) -> String {
        let named = self.object.member.as_ref().or(self.fatbin.source.as_ref());
        named
            .cloned()
            .unwrap_or_else(|| format!("fatbin at {:#x}", self.fatbin.offset))
    }
}

impl Section {
    /// A bare fatbin or cubin is one section without a name.
    pub(crate) fn holds_only_fatbins(&self) -> bool {
        self.name.is_empty() || Role::of(&self.name) == Role::Fatbins
    }

    /// Whether a prune can expect to change its fatbins.
    pub(crate) fn is_editable(&self, format: Format) -> bool {
        format == Format::Fatbin || Role::of(&self.name) != Role::Data
    }
}

impl Fatbin {
    pub(crate) fn selectable(&self) -> Vec<cuship_arch::select::Image> {
        self.images.iter().map(Image::selectable).collect()
    }
}

impl Image {
    pub(crate) fn selectable(&self) -> cuship_arch::select::Image {
        cuship_arch::select::Image {
            code: self.code,
            version: self.version,
        }
    }

    pub(crate) fn functions(&self) -> &[Function] {
        self.contents
            .as_ref()
            .map_or(&[], |contents| &contents.functions)
    }

    /// Empty if the image was not unpacked.
    pub fn kernels(&self) -> impl Iterator<Item = &Function> {
        self.functions()
            .iter()
            .filter(|function| function.is_kernel)
    }

    /// The stored bytes that fall to `unpacked` bytes of it, if all compress alike.
    pub(crate) fn share(&self, unpacked: u64) -> u64 {
        (u128::from(self.stored) * u128::from(unpacked.min(self.unpacked))
            / u128::from(self.unpacked.max(1))) as u64
    }
}
