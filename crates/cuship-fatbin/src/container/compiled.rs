//! From a PTX entry to an entry for the cubin that was compiled from it.

use cuship_arch::{Target, Variant, Version};
use cuship_elf::Record;

use super::{
    ARCHITECTURE, Entry, FAMILY, FLAGS, FULL_ENTRY_HEADER, KIND, KIND_CUBIN, MINOR_VERSION,
    OPTIONS, OWN_SIZE, SPECIFIC,
};
use crate::{Codec, Error};

/// The flags for 64 bits, for debug information, and for the host's operating system.
const INHERITED_FLAGS: u64 = 0x73;
/// What nvcc writes after the kind of every entry.
const ENTRY_VERSION: u16 = 0x0101;
const ELF_ABI_VERSION: usize = 8;

impl Entry<'_> {
    /// The options for ptxas that nvcc recorded with PTX.
    pub fn options(&self) -> String {
        let header = self.own_header();
        let text = || {
            let field = u32::at(header, OPTIONS).filter(|&field| field != 0)?;
            let [offset, length] = <[u32; 2]>::at(header, field as usize)?;
            header.get(offset as usize..)?.get(..length as usize)
        };
        String::from_utf8_lossy(text().unwrap_or_default()).replace('\0', " ")
    }

    /// The entry for a `cubin` that was compiled from this PTX, and the version of its format.
    pub fn compiled(
        &self,
        cubin: &[u8],
        target: Target,
        codec: Codec,
        level: i32,
    ) -> Result<(Vec<u8>, Version), Error> {
        let version = Version(1, cubin.get(ELF_ABI_VERSION).copied().unwrap_or(0).into());
        let variant = match target.variant {
            Variant::Specific => SPECIFIC,
            Variant::Family => FAMILY,
            Variant::Plain => 0,
        };
        let mut header = [0; FULL_ENTRY_HEADER];
        let mut set =
            |field: usize, bytes: &[u8]| header[field..field + bytes.len()].copy_from_slice(bytes);
        set(KIND, [KIND_CUBIN, ENTRY_VERSION].bytes());
        set(OWN_SIZE, (FULL_ENTRY_HEADER as u32).bytes());
        set(MINOR_VERSION, [version.1, version.0].bytes());
        set(ARCHITECTURE, target.sm.0.bytes());
        set(FLAGS, (self.flags() & INHERITED_FLAGS | variant).bytes());
        Ok((
            Entry::parse(&header, self.offset)?.repack(cubin, codec, level)?,
            version,
        ))
    }
}
