//! Which image of a fatbin a GPU loads.
//!
//! The driver looks at each fatbin on its own. Among the images that the GPU can run, any cubin
//! beats any PTX, a higher target beats a lower one, and `90a` beats `90`.
//!
//! Some cases are not settled: two equal images, `f` against plain targets, and anything that mixes
//! a Tegra part with another compute capability. [`chosen`] gives the likeliest answer for those,
//! while [`candidates`] gives every image that might be the answer, and is what a prune keeps.

use crate::{Code, Gpu, Kind, Sm, Variant, Version};

/// Stands for any GPU that is newer than all of today's.
pub const FUTURE_GPU: Sm = Sm(9990);

/// Tile IR cannot be compiled for anything before Ampere.
const OLDEST_TILE_GPU: Sm = Sm(80);

/// What the rule needs to know of an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Image {
    /// The target and kind, from the entry's header.
    pub code: Code,
    /// For PTX, the version of the language.
    pub version: Version,
}

impl From<Code> for Image {
    fn from(code: Code) -> Self {
        Self {
            code,
            version: Version::default(),
        }
    }
}

/// Whether a GPU can run some code.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    No,
    Unsure,
    Yes,
}

fn fit(Code { target, kind }: Code, gpu: Sm) -> Fit {
    let portable = match kind {
        Kind::TILE_IR if gpu >= OLDEST_TILE_GPU => target.variant == Variant::Plain,
        Kind::Other(_) => return Fit::No,
        Kind::Cubin => false,
        Kind::Ptx | Kind::LtoIr => target.variant == Variant::Plain,
    };
    let same_family =
        target.variant != Variant::Specific && target.sm.major() == gpu.major() && target.sm < gpu;
    if target.sm == gpu || (portable && target.sm < gpu) {
        Fit::Yes
    } else if target.sm.alias() == Some(gpu) {
        Fit::Unsure
    } else if !same_family {
        Fit::No
    } else if Gpu::is_tegra(gpu) || Gpu::is_tegra(target.sm) {
        Fit::Unsure
    } else {
        Fit::Yes
    }
}

/// Whether `gpu` may be able to run this code, or for LTO-IR, whatever is linked from it.
pub fn usable(code: Code, gpu: Sm) -> bool {
    fit(code, gpu) != Fit::No
}

/// Whether every driver lets `gpu` run this code. Jetsons may not take the cubins of their desktop relatives.
pub fn surely_usable(code: Code, gpu: Sm) -> bool {
    fit(code, gpu) == Fit::Yes
}

fn loadable(image: &Image, gpu: Sm) -> bool {
    image.code.kind != Kind::LtoIr && usable(image.code, gpu)
}

/// Whether every driver prefers `winner`, given that the GPU can run both.
fn beats(winner: &Image, loser: &Image) -> bool {
    let (ours, theirs) = (winner.code.target, loser.code.target);
    if winner.code.kind != loser.code.kind {
        return winner.code.kind == Kind::Cubin;
    }
    if winner.code.kind != Kind::Cubin && winner.version > loser.version {
        // An older driver can compile only the loser.
        return false;
    }
    match (ours.variant, theirs.variant) {
        (Variant::Specific, other) => other != Variant::Specific,
        (one, other) => one == other && ours.sm > theirs.sm,
    }
}

/// The indices of the images that `gpu` might load, in order.
pub fn candidates(images: &[Image], gpu: Sm) -> Vec<usize> {
    let mut certain: Vec<&Image> = images
        .iter()
        .filter(|image| loadable(image, gpu) && fit(image.code, gpu) == Fit::Yes)
        .collect();
    certain.sort_by_key(|image| (image.code, image.version));
    certain.dedup_by_key(|image| image.code);
    let beaten = |image: &Image| certain.iter().any(|other| beats(other, image));
    (0..images.len())
        .filter(|&index| loadable(&images[index], gpu) && !beaten(&images[index]))
        .collect()
}

/// The index of the image that `gpu` is expected to load.
pub fn chosen(images: &[Image], gpu: Sm) -> Option<usize> {
    let rank = |&index: &usize| {
        let Code { target, kind } = images[index].code;
        let specific = target.variant == Variant::Specific;
        (
            kind == Kind::Cubin,
            specific,
            target.sm,
            target.variant == Variant::Family,
        )
    };
    // Reversed, so that the first of two equal images wins.
    (0..images.len())
        .rev()
        .filter(|&index| loadable(&images[index], gpu))
        .max_by_key(rank)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn images(codes: &str) -> Vec<Image> {
        codes
            .split(' ')
            .map(|code| code.parse::<Code>().unwrap().into())
            .collect()
    }

    fn kept(codes: &str, gpu: u32) -> String {
        let images = images(codes);
        let kept = candidates(&images, Sm(gpu));
        assert_eq!(
            chosen(&images, Sm(gpu)).is_some_and(|index| kept.contains(&index)),
            !kept.is_empty()
        );
        kept.iter()
            .map(|&index| images[index].code.to_string())
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn settled_cases_have_one_candidate() {
        for (codes, gpu, expected) in [
            ("sm_80 sm_86 sm_90 compute_89", 89, "sm_86"),
            ("sm_90 sm_90a", 90, "sm_90a"),
            ("sm_90a sm_90", 90, "sm_90a"),
            ("compute_90 compute_90a", 90, "compute_90a"),
            ("compute_90a sm_90", 90, "sm_90"),
            (
                "sm_80 sm_89 compute_75 compute_80 compute_100",
                90,
                "compute_80",
            ),
            ("sm_100a sm_100f", 103, "sm_100f"),
            (
                "sm_100f compute_100f compute_90a compute_90",
                120,
                "compute_90",
            ),
            ("sm_80 sm_87 compute_80", 87, "sm_87"),
            ("sm_86 lto_80", 80, ""),
        ] {
            assert_eq!(kept(codes, gpu), expected, "{codes} on {gpu}");
        }
    }

    #[test]
    fn unsettled_cases_keep_every_candidate() {
        assert_eq!(kept("sm_90 sm_90", 90), "sm_90 sm_90");
        assert_eq!(kept("sm_100f sm_103 compute_100", 103), "sm_100f sm_103");
        assert_eq!(kept("sm_80 sm_86 compute_80", 87), "sm_80 sm_86 compute_80");
        assert_eq!(kept("sm_101 compute_90", 110), "sm_101 compute_90");
    }

    #[test]
    fn tile_ir_serves_its_target_and_later_gpus_from_ampere_on() {
        let tile_ir = |sm| Code {
            target: Sm(sm).into(),
            kind: Kind::TILE_IR,
        };
        assert!(usable(tile_ir(90), Sm(120)));
        assert!(!usable(tile_ir(90), Sm(89)));
        assert!(usable(tile_ir(0), Sm(80)));
        assert!(!usable(tile_ir(0), Sm(75)));
        assert_eq!("kind-128".parse::<Kind>().unwrap().to_string(), "tile-ir");
    }

    #[test]
    fn older_ptx_stays_a_candidate_for_older_drivers() {
        let mut images = images("compute_80 compute_90");
        images[1].version = Version(9, 0);
        assert_eq!(candidates(&images, Sm(90)), [0, 1]);
        assert_eq!(chosen(&images, Sm(90)), Some(1));
    }
}
