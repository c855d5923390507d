//! Which release of CUDA built a binary, as far as that decides the driver that it needs.

use std::collections::BTreeSet;

use cuship_arch::{Kind, Sm};
use cuship_binary::{Binary, Format};
use cuship_fatbin::{Entry, Unpacker};

use crate::options::ReadOptions;

/// The CUDA release that built a binary: its runtime's, or else the newest among a few small images.
pub(crate) fn cuda_major(binary: &Binary, needed: &[String], options: &ReadOptions) -> Option<u16> {
    const SAMPLES: usize = 8;
    binary.fatbins().next()?;
    if binary.format == Format::Pack {
        #[derive(serde::Deserialize)]
        struct Index {
            toolkit: cuship_arch::Version,
        }
        let index: Index = cuship_pack::Pack::parse(binary.data).ok()?.index().ok()?;
        return Some(index.toolkit.0);
    }
    if let Some(major) = needed
        .iter()
        .filter(|name| name.starts_with("libcudart"))
        .find_map(|name| crate::libraries::major(name))
    {
        return Some(major);
    }
    let mut unpacker = Unpacker::new(options.max_image_size);
    let samples = cubins_by_size(binary).into_iter().take(SAMPLES);
    samples
        .filter_map(|entry| major_of(entry, &mut unpacker))
        .max()
}

/// The architectures whose smallest cubin is of a later major release than `own`, each with that.
pub(crate) fn later_cubins(
    binary: &Binary,
    own: Option<u16>,
    options: &ReadOptions,
) -> Vec<(Sm, u16)> {
    /// The cubins of later releases are known by their headers, with nothing unpacked.
    const LAST_UNMARKED: u16 = 12;
    if own.is_none_or(|own| own >= LAST_UNMARKED) {
        return Vec::new();
    }
    let (mut unpacker, mut seen) = (Unpacker::new(options.max_image_size), BTreeSet::new());
    cubins_by_size(binary)
        .into_iter()
        .filter(|entry| seen.insert(entry.code.target.sm))
        .filter_map(|entry| Some((entry.code.target.sm, major_of(entry, &mut unpacker)?)))
        .filter(|&(_, major)| Some(major) > own)
        .collect()
}

fn major_of(cubin: &Entry, unpacker: &mut Unpacker) -> Option<u16> {
    Some(cuship_fatbin::cubin::toolkit(unpacker.unpack(cubin).ok()?)?.0)
}

fn cubins_by_size<'b>(binary: &'b Binary) -> Vec<&'b Entry<'b>> {
    // The bare cubins in a host file are often built by another release, and only some are loaded.
    let mut cubins: Vec<_> = binary
        .fatbins()
        .filter(|(_, fatbin)| !fatbin.is_bare() || binary.format == Format::Cubin)
        .flat_map(|(_, fatbin)| &fatbin.entries)
        .filter(|entry| entry.code.kind == Kind::Cubin && entry.is_readable())
        .collect();
    cubins.sort_by_key(|entry| entry.unpacked_size());
    cubins
}
