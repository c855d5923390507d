//! Device code for AMD GPUs, which is named and measured, and never looked into.

use memchr::memmem;

/// ELF's machine number of a code object, such as a `.hsaco` or `.co` file.
pub(crate) const EM_AMDGPU: u16 = 224;

/// Opens clang's bundle of code objects, and the names of the sections of `-fgpu-rdc` code.
const BUNDLE_MAGIC: &str = "__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_BUNDLE_MAGIC: &[u8] = b"CCOB";
const ARCHITECTURE: &str = "amdgcn";

/// Bytes of device code for AMD GPUs.
#[derive(Debug)]
pub struct AmdCode {
    /// Empty if it is the whole object.
    pub section: String,
    pub size: u64,
}

/// Whether the section with this name holds AMD device code. Windows cuts names to eight bytes.
pub(crate) fn is_section(name: &[u8]) -> bool {
    let is_bundled = name.starts_with(BUNDLE_MAGIC.as_bytes())
        && memmem::find(name, ARCHITECTURE.as_bytes()).is_some();
    name == b".hip_fatbin" || name == b".hip_fat" || is_bundled
}

pub(crate) fn may_be_bundle(head: &[u8]) -> bool {
    head.starts_with(BUNDLE_MAGIC.as_bytes()) || is_compressed_bundle(head)
}

/// Whether `data` is a bundle for AMD GPUs. A compressed one is taken to be, as HIP makes those.
pub(crate) fn is_bundle(data: &[u8]) -> bool {
    /// The targets are listed first, and the host's is the only one that may precede AMD's.
    const START_OF_LIST: usize = 4096;
    let list = &data[..data.len().min(START_OF_LIST)];
    is_compressed_bundle(data)
        || (may_be_bundle(data) && memmem::find(list, ARCHITECTURE.as_bytes()).is_some())
}

/// A small u16 version and a u16 codec follow the magic number, which tells it from text.
fn is_compressed_bundle(head: &[u8]) -> bool {
    let fields = head.strip_prefix(COMPRESSED_BUNDLE_MAGIC);
    matches!(fields, Some([_, 0, _, 0, ..]))
}
