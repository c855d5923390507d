//! A pack as the linker sees it: kernels, their slots, and the fragments that can fill each.
//!
//! `cuship-pack` owns the layout of the file and checks it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use cuship_arch::{Target, Version};
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind};

/// Values by the names of their parameters.
pub type Parameters = BTreeMap<String, String>;

/// What a pack holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Index {
    /// What the LTO-IR was compiled for. Plain targets serve every later GPU.
    pub target: Target,
    /// The CUDA release that compiled it.
    pub toolkit: Version,
    /// Further options for nvJitLink.
    pub link_options: Vec<String>,
    /// The kernels, by the names that a [`Request`](crate::Request) uses.
    pub kernels: BTreeMap<String, KernelSpec>,
    /// A kernel's own fragments are in the slot that has its name.
    pub slots: BTreeMap<String, Slot>,
}

/// What must be linked to make one kernel.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KernelSpec {
    /// The symbol of its `__global__` function.
    pub entry: String,
    /// The slots that are linked, its own first.
    pub slots: Vec<String>,
    /// A combination is left out if it has all the values of one of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excluded: Vec<Parameters>,
}

/// Fragments that define the same functions, one for each combination of the slot's parameters.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Slot {
    /// The alternatives, of which a link takes exactly one.
    pub fragments: Vec<Fragment>,
}

/// One variant of a slot's source, compiled to LTO-IR.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fragment {
    /// The values that it was compiled with.
    pub parameters: Parameters,
    /// Where its fatbin starts, counted from the end of the index.
    offset: u64,
    size: u64,
}

impl Index {
    /// An index with no kernels or slots yet, for [`Pack::assemble`].
    pub fn new(target: Target, toolkit: Version) -> Self {
        Self {
            target,
            toolkit,
            link_options: Vec::new(),
            kernels: BTreeMap::new(),
            slots: BTreeMap::new(),
        }
    }
}

/// A pack whose checksum has been verified.
#[derive(Clone)]
pub struct Pack {
    bytes: Cow<'static, [u8]>,
    index: Index,
    /// The position in `bytes` from which the fragments' offsets count.
    fatbins_start: usize,
}

fn pack_error(cause: cuship_pack::Error) -> Error {
    ErrorKind::Pack.because(cause)
}

impl Pack {
    /// Reads the whole file into memory and checks it. An error names the path.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let fail = |cause: &dyn std::fmt::Display| {
            ErrorKind::Pack.because(format!("{}: {cause}", path.display()))
        };
        let bytes = std::fs::read(path).map_err(|error| fail(&error))?;
        Self::from_bytes(bytes).map_err(|error| fail(&error))
    }

    /// Takes a `Vec`, or borrows embedded bytes such as those of `include_bytes!`.
    pub fn from_bytes(bytes: impl Into<Cow<'static, [u8]>>) -> Result<Self, Error> {
        let bytes = bytes.into();
        let checked = cuship_pack::Pack::parse(&bytes).map_err(pack_error)?;
        Ok(Self {
            index: checked.index().map_err(pack_error)?,
            fatbins_start: checked.fatbins_start(),
            bytes,
        })
    }

    /// Makes a pack of `fragments`, each with its slot, its parameters and its fatbin.
    pub fn assemble<'f>(
        mut index: Index,
        fragments: impl IntoIterator<Item = (&'f str, Parameters, &'f [u8])>,
    ) -> Result<Self, Error> {
        let mut writer = cuship_pack::Writer::default();
        for (slot, parameters, fatbin) in fragments {
            let slot = index.slots.entry(slot.to_owned()).or_default();
            slot.fragments.push(Fragment {
                parameters,
                offset: writer.add_fatbin(fatbin),
                size: fatbin.len() as u64,
            });
        }
        Self::from_bytes(writer.finish(&index).map_err(pack_error)?)
    }

    /// The pack as it is stored in a file.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The kernels, slots and fragments that the pack offers.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Where a fragment of this pack lies in [`Self::as_bytes`].
    pub fn range_of(&self, fragment: &Fragment) -> std::ops::Range<usize> {
        let start = self.fatbins_start + fragment.offset as usize;
        start..start + fragment.size as usize
    }
}

impl Fragment {
    /// `metric[metric=l2]`, for the slot `metric`.
    pub fn label(&self, slot: &str) -> String {
        cuship_pack::label(slot, &self.parameters)
    }
}
