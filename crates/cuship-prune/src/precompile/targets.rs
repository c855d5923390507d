//! Which cubins a fatbin needs.

use std::collections::BTreeSet;

use cuship_arch::select::{self, Image};
use cuship_arch::{Code, Kind, Sm, Target};

/// A cubin to compile.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Wanted {
    /// The index of the PTX among the images that the GPU chooses from.
    pub source: usize,
    pub target: Target,
}

impl Wanted {
    /// `None` unless the GPU would load PTX.
    fn by(gpu: Sm, images: &[Image]) -> Option<Self> {
        let source = select::chosen(images, gpu)?;
        let Code { target, kind } = images[source].code;
        (kind == Kind::Ptx).then_some(Self {
            source,
            target: Target { sm: gpu, ..target },
        })
    }

    pub(crate) fn code(self) -> Code {
        Code {
            target: self.target,
            kind: Kind::Cubin,
        }
    }
}

/// Whether the GPU would load neither what it did, nor a cubin compiled from that.
fn is_misled(gpu: Sm, images: &[Image], added: &[Wanted]) -> bool {
    let cubins = added.iter().map(|wanted| Image::from(wanted.code()));
    let after: Vec<Image> = images.iter().copied().chain(cubins).collect();
    let origin = |index: usize| {
        index
            .checked_sub(images.len())
            .map_or(index, |index| added[index].source)
    };
    select::chosen(&after, gpu).map(origin) != select::chosen(images, gpu)
}

pub(crate) fn is_harmless(images: &[Image], added: &[Wanted], promised: &[Sm]) -> bool {
    !promised.iter().any(|&gpu| is_misled(gpu, images, added))
}

/// The cubins for the `named` GPUs. An sm_86 cubin would take an sm_89 away from its own PTX, so such
/// `promised` GPUs get one too.
pub(crate) fn wanted(images: &[Image], named: &BTreeSet<Sm>, promised: &[Sm]) -> Vec<Wanted> {
    let mut added: Vec<Wanted> = named
        .iter()
        .filter_map(|&gpu| Wanted::by(gpu, images))
        .collect();
    for &gpu in promised.iter().filter(|gpu| !named.contains(gpu)) {
        if !added.is_empty() && is_misled(gpu, images, &added) {
            added.extend(Wanted::by(gpu, images));
        }
    }
    added
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(codes: &str, gpu: u32) -> Vec<(usize, String)> {
        let images: Vec<Image> = codes
            .split(' ')
            .map(|code| code.parse::<Code>().unwrap().into())
            .collect();
        let promised = [80, 86, 89, 90, 100, 103].map(Sm);
        let added = wanted(&images, &[Sm(gpu)].into(), &promised);
        assert!(is_harmless(&images, &added, &promised));
        added
            .iter()
            .map(|wanted| (wanted.source, wanted.code().to_string()))
            .collect()
    }

    #[test]
    fn each_gpu_gets_a_cubin_from_its_own_ptx() {
        assert_eq!(plan("sm_80 compute_80", 86), []);
        assert_eq!(
            plan("compute_70 sm_80 compute_80", 90),
            [(2, "sm_90".into())]
        );
        assert_eq!(plan("compute_90 compute_90a", 90), [(1, "sm_90a".into())]);
        assert_eq!(
            plan("compute_80 compute_89", 86),
            [(0, "sm_86".into()), (1, "sm_89".into())]
        );
    }
}
