//! What an unpacked image holds, with every byte accounted for.

use serde::{Deserialize, Serialize};

/// What bytes of an image are for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// Machine instructions, or the text of PTX functions.
    Code,
    /// Constant banks, kernel parameters and initialised variables.
    Constants,
    /// Debug and line information.
    Debug,
    /// Symbols and names.
    Symbols,
    /// Headers, attributes, relocations and padding.
    Metadata,
}

/// Bytes by [`Part`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parts([u32; 5]);

impl Parts {
    pub(crate) fn add(&mut self, part: Part, bytes: u64) {
        self.0[part as usize] =
            self.0[part as usize].saturating_add(bytes.try_into().unwrap_or(u32::MAX));
    }

    /// The parts that are not empty.
    pub fn iter(self) -> impl Iterator<Item = (Part, u64)> {
        let parts = [
            Part::Code,
            Part::Constants,
            Part::Debug,
            Part::Symbols,
            Part::Metadata,
        ];
        parts
            .into_iter()
            .zip(self.0.map(u64::from))
            .filter(|(_, bytes)| *bytes != 0)
    }

    /// The bytes of one part. Each count stops at 4 GiB.
    pub fn get(self, part: Part) -> u64 {
        self.0[part as usize].into()
    }

    /// The bytes of all parts together.
    pub fn total(self) -> u64 {
        self.iter().map(|(_, bytes)| bytes).sum()
    }
}

/// Who can refer to a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Linkage {
    /// Its own unit alone, as with `static`.
    Local,
    /// Any unit, and several may define it, as with templates and inline functions.
    Weak,
    /// Any unit, and only one may define it.
    Global,
}

/// What a kernel asks of the GPU.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// For each thread.
    pub registers: u32,
    /// Bytes of static shared memory for each block.
    pub shared: u32,
    /// Bytes of stack for each thread.
    pub stack: u32,
}

/// A kernel, or a device function that was not inlined.
#[derive(Debug, Clone, Copy)]
pub struct Function<'a> {
    /// As stored, so still mangled.
    pub name: &'a [u8],
    /// Whether it is `__global__`, so that the host can launch it.
    pub is_kernel: bool,
    /// Among device code; its host stub may have another.
    pub linkage: Linkage,
    /// Machine code, or the text of the PTX.
    pub body: &'a [u8],
    /// The bytes of the image that exist for this function alone.
    pub parts: Parts,
    /// Known for cubins only.
    pub resources: Option<Resources>,
}

impl<'a> Function<'a> {
    pub(crate) fn new(name: &'a [u8], is_kernel: bool, linkage: Linkage, body: &'a [u8]) -> Self {
        Self {
            name,
            is_kernel,
            linkage,
            body,
            parts: Parts::default(),
            resources: None,
        }
    }
}

/// The inside of a cubin or of PTX.
#[derive(Debug, Clone, Default)]
pub struct Contents<'a> {
    /// In the order of the symbol table or the text.
    pub functions: Vec<Function<'a>>,
    /// The bytes that belong to no function.
    pub other: Parts,
    /// Compiled with `-lineinfo` or `-G`.
    pub has_line_info: bool,
    /// Compiled with `-G`.
    pub has_debug_info: bool,
    /// The source file, where a mangled name gives it away.
    pub source: Option<String>,
}

/// nvcc names a file's private namespaces like `_INTERNAL_1a2b3c4d_9_reduce_cu_5e6f7a8b`.
pub(crate) fn source_in(names: &[u8]) -> Option<String> {
    ["_INTERNAL_", "_GLOBAL__N__"]
        .into_iter()
        .find_map(|marker| source_after(names, marker))
}

fn source_after(names: &[u8], marker: &str) -> Option<String> {
    const HASH_LENGTH: usize = "1a2b3c4d_".len();
    const MOST_DIGITS: usize = 3;
    let hash = memchr::memmem::find(names, marker.as_bytes())? + marker.len();
    let after_hash = names.get(hash + HASH_LENGTH..)?;
    let digits = after_hash
        .iter()
        .take(MOST_DIGITS + 1)
        .position(|&byte| byte == b'_')?;
    let length = str::from_utf8(&after_hash[..digits]).ok()?.parse().ok()?;
    let file_name = str::from_utf8(after_hash[digits + 1..].get(..length)?).ok()?;
    let (stem, extension) = file_name.rsplit_once('_')?;
    Some(format!("{stem}.{extension}"))
}
