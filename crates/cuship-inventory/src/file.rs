//! What one file holds.

use crate::linkage::Symbols;
use cuship_arch::{Code, Version};
use cuship_binary::{Cpu, FatbinId, Format, Role};
use cuship_fatbin::{Codec, Linkage, Parts, Resources};
use serde::{Deserialize, Serialize};

/// No real size comes near this, and millions of such sizes add up without overflow.
pub(crate) const LARGEST_SIZE: u64 = 1 << 40;

/// An entry of an input, by its listing and its index there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub listing: usize,
    pub entry: usize,
}

/// A member of a package or tree, or a file on its own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct File {
    /// Its path inside the input, through any packages, for people to read.
    pub name: String,
    #[serde(skip)]
    pub location: Location,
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
    /// The architectures whose cubins are of a later major release than that, as after `precompile`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later_cubins: Vec<(cuship_arch::Sm, u16)>,
    /// The name by which other linked files ask for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soname: Option<String>,
    /// The libraries that are loaded with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needed: Vec<String>,
    /// The libraries that it is known to open when it is first used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub opens: Vec<String>,
    /// Where it looks for those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rpath: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runpath: Option<String>,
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
    /// What such a stub knows of its library, if it can restore that from a store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
    /// Known for a linked file if the reader was asked for them.
    #[serde(skip)]
    pub symbols: Option<Box<Symbols>>,
    /// A hash of a binary's bytes, which tells identical copies. Known where kernels were read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// A hash of what hard links have in common, such as the owner. `None` where there are no such links.
    #[serde(skip)]
    pub link_attributes: Option<u64>,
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
    pub digest: u64,
}

/// A fatbin, with what it lies in.
#[derive(Debug, Clone, Copy)]
pub struct PlacedFatbin<'a> {
    pub id: FatbinId,
    pub object: &'a Object,
    pub section: &'a Section,
    pub fatbin: &'a Fatbin,
}

impl File {
    pub fn fatbins(&self) -> impl Iterator<Item = PlacedFatbin<'_>> {
        (0..self.objects.len()).flat_map(|object| self.fatbins_of(object))
    }

    /// `false` if every image was unpacked and holds none. A pruned file may have lost them all.
    pub fn may_have_functions(&self) -> bool {
        !self.names.is_empty()
            || self.images().next().is_none()
            || self.images().any(|image| image.contents.is_none())
    }

    pub fn newest_lto_ir(&self) -> Option<Version> {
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
    pub fn fatbins_of(&self, index: usize) -> impl Iterator<Item = PlacedFatbin<'_>> {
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
    pub fn loaded_fatbins(&self) -> impl Iterator<Item = PlacedFatbin<'_>> {
        self.fatbins().filter(self.loading_rule())
    }

    /// Tells the [`Self::loaded_fatbins`]. A linked file also keeps the inputs of its device link.
    pub fn loading_rule(&self) -> impl Fn(&PlacedFatbin) -> bool + use<> {
        let is_device_linked =
            |placed: PlacedFatbin| !placed.is_relocatable() && !placed.fatbin.is_bare;
        let device_linked = (self.format.is_linked() || self.format == Format::Windows)
            && self.fatbins().any(is_device_linked);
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
    pub fn is_relocatable(&self) -> bool {
        cuship_binary::is_relocatable_code(&self.section.name)
    }

    /// The archive member or the source file, or failing those the place.
    pub fn label(&self) -> String {
        let named = self.object.member.as_ref().or(self.fatbin.source.as_ref());
        named
            .cloned()
            .unwrap_or_else(|| format!("fatbin at {:#x}", self.fatbin.offset))
    }
}

impl Section {
    /// A bare fatbin or cubin is one section without a name.
    pub fn holds_only_fatbins(&self) -> bool {
        self.name.is_empty() || Role::of(&self.name) == Role::Fatbins
    }

    /// Whether a prune can expect to change its fatbins.
    pub fn is_editable(&self, format: Format) -> bool {
        format == Format::Fatbin || Role::of(&self.name) != Role::Data
    }
}

impl Fatbin {
    pub fn selectable(&self) -> Vec<cuship_arch::select::Image> {
        self.images.iter().map(Image::selectable).collect()
    }
}

impl Image {
    pub fn selectable(&self) -> cuship_arch::select::Image {
        cuship_arch::select::Image {
            code: self.code,
            version: self.version,
        }
    }

    pub fn functions(&self) -> &[Function] {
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
    pub fn share(&self, unpacked: u64) -> u64 {
        (u128::from(self.stored) * u128::from(unpacked.min(self.unpacked))
            / u128::from(self.unpacked.max(1))) as u64
    }
}
