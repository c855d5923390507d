//! Architecture lists, in the dialects of CMake, RAPIDS, PyTorch, FindCUDA and nvcc.

mod keywords;
mod nvcc_flags;
mod parse;
mod text;
mod write;

use std::collections::BTreeSet;

use crate::select::{self, FUTURE_GPU, Image};
use crate::{Code, Error, Gpu, Kind, NativeGpus, Sm, Target, Toolkit, Variant};

pub use write::Written;

/// A build system's way of naming architectures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `CMAKE_CUDA_ARCHITECTURES`, with RAPIDS's keywords.
    Cmake,
    /// `TORCH_CUDA_ARCH_LIST`.
    Torch,
    /// `cuda_select_nvcc_arch_flags` of CMake's FindCUDA module.
    FindCuda,
    /// `-gencode`, `-arch` and `-code` flags.
    Nvcc,
}

/// One image to build.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Item {
    code: Code,
    /// The virtual architecture that it is compiled through: nearly always its own target.
    via: Target,
}

impl Item {
    fn new(target: Target, kind: Kind) -> Self {
        Self {
            code: Code { target, kind },
            via: target,
        }
    }
}

/// The images that a build makes of each source file, sorted by number.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ArchList {
    items: BTreeSet<Item>,
}

impl ArchList {
    /// Reads a list in any dialect. A `toolkit` expands keywords and refuses what it cannot build.
    pub fn parse(
        text: &str,
        from: Option<Dialect>,
        toolkit: Option<&Toolkit>,
        native: NativeGpus,
    ) -> Result<Self, Error> {
        parse::Parser {
            from,
            toolkit,
            native,
        }
        .list(text)
    }

    /// The images that each fatbin of such a build holds, sorted by target.
    pub fn codes(&self) -> Vec<Code> {
        let mut codes: Vec<Code> = self.items.iter().map(|item| item.code).collect();
        codes.dedup();
        codes
    }

    /// What `gpu` would load from a build with this list.
    pub fn loaded_by(&self, gpu: Sm) -> Option<Code> {
        let images: Vec<Image> = self.codes().into_iter().map(Image::from).collect();
        select::chosen(&images, gpu).map(|index| images[index].code)
    }

    /// Cubins for every target, and PTX for the newest that later GPUs can compile. Older PTX stays
    /// wherever it is all that some GPU has. The warnings tell of GPUs that neither list serves.
    pub fn with_newest_ptx(&self) -> (Self, Vec<String>) {
        let codes = self.codes();
        let mut list = self.clone();
        list.items.retain(|item| item.code.kind != Kind::Ptx);
        let old_ptx = || codes.iter().filter(|code| code.kind == Kind::Ptx);
        for code in old_ptx() {
            if !codes.contains(&Code {
                kind: Kind::Cubin,
                ..*code
            }) {
                list.items.insert(Item::new(code.target, Kind::Cubin));
            }
        }

        let mut warnings = Vec::new();
        let portability =
            |target: &Target| (target.variant == Variant::Plain, target.sm, target.variant);
        if let Some(newest) = codes.iter().map(|code| code.target).max_by_key(portability) {
            list.items.insert(Item::new(newest, Kind::Ptx));
            if newest.variant != Variant::Plain {
                warnings.push(format!(
                    "the newest target is {newest}, whose PTX will not serve future GPUs; add {} for those",
                    newest.sm.0
                ));
            }
        }

        // Oldest first, since the PTX that an old GPU needs serves the later ones too.
        for gpu in Gpu::all().iter().map(|gpu| gpu.sm).chain([FUTURE_GPU]) {
            if let (Some(code), None) = (self.loaded_by(gpu), list.loaded_by(gpu)) {
                list.items.insert(Item::new(code.target, code.kind));
            }
        }
        (list, warnings)
    }
}

impl FromIterator<Code> for ArchList {
    fn from_iter<I: IntoIterator<Item = Code>>(codes: I) -> Self {
        Self {
            items: codes
                .into_iter()
                .map(|code| Item::new(code.target, code.kind))
                .collect(),
        }
    }
}
