//! Which images of a fatbin stay.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use cuship_arch::select::{self, FUTURE_GPU, Image};
use cuship_arch::{Code, Kind, Sm, Variant};
use cuship_binary::Cpu;
use cuship_inventory::gpus::known_gpus;
use cuship_inventory::{Fatbin, File, PlacedFatbin};
use foldhash::HashMap;

use crate::policy::Policy;

/// All that a selection on a fatbin depends on.
#[derive(PartialEq, Eq, Hash)]
struct Case {
    images: Vec<Image>,
    /// The indices of the images that share an entry with the one before them.
    continuing: Vec<usize>,
    relocatable: bool,
    is_stub: bool,
}

impl Case {
    fn of(file: &File, placed: PlacedFatbin) -> Self {
        Self {
            images: placed.fatbin.selectable(),
            continuing: continuing_images(placed.fatbin),
            relocatable: placed.is_relocatable(),
            is_stub: placed.fatbin.has_no_functions
                && (file.format.is_linked() || file.format == cuship_binary::Format::Windows),
        }
    }
}

/// What a policy says of one list of images.
#[derive(Debug)]
pub struct Selection {
    /// One for each image.
    pub reasons: Vec<Reason>,
    /// The GPUs that must load what they loaded before.
    pub gpus: Arc<[Sm]>,
}

/// Why an image stays or goes.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// A kept GPU may load it.
    Loaded,
    /// Its target was named, or nothing is being dropped.
    Requested,
    /// It is the PTX that future GPUs would compile.
    NewestPtx,
    /// A device link for a kept GPU may use it.
    LinkInput,
    /// cuship does not know its kind, so it stays.
    UnknownKind,
    /// It would go, but then nothing would show that its fatbin never had a function.
    NoFunctions,
    /// It would go, but its fatbin cannot be changed safely.
    Held,
    /// No kept GPU can run it.
    Unusable,
    /// Every kept GPU that could run it prefers another image.
    Outranked,
    /// Its target was not named.
    NotRequested,
    /// It is the nearest to a target that the fatbin lacks.
    StandIn,
    /// It would go, but `nvcc --concat` compressed it as one with an image that stays.
    SharesEntry,
    /// It is Tile IR, which always stays.
    TileIr,
}

impl Reason {
    /// Whether an image with this reason stays.
    pub fn keeps(self) -> bool {
        match self {
            Self::Loaded
            | Self::Requested
            | Self::StandIn
            | Self::SharesEntry
            | Self::TileIr
            | Self::NewestPtx
            | Self::LinkInput
            | Self::UnknownKind
            | Self::NoFunctions
            | Self::Held => true,
            Self::Unusable | Self::Outranked | Self::NotRequested => false,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Loaded => "a kept GPU loads it",
            Self::Requested => "asked for",
            Self::NewestPtx => "the newest PTX, for future GPUs",
            Self::LinkInput => "a device link for a kept GPU may use it",
            Self::UnknownKind => "its kind is unknown",
            Self::NoFunctions => "its fatbin has no GPU functions to remove",
            Self::Held => "its fatbin cannot be changed safely",
            Self::Unusable => "no kept GPU can run it",
            Self::Outranked => "kept GPUs prefer another image",
            Self::NotRequested => "not asked for",
            Self::SharesEntry => "nvcc --concat joined it to an image that stays",
            Self::TileIr => "Tile IR always stays",
            Self::StandIn => "the nearest to what was asked for",
        })
    }
}

impl Policy {
    /// The GPUs that must load from this fatbin what they loaded before.
    fn promised(&self, images: &[Image], cpu: Cpu) -> BTreeSet<Sm> {
        /// The families from Blackwell on may still gain members.
        const FIRST_OPEN_FAMILY: u32 = 10;
        let mut gpus = self.gpus.named.clone();
        if self.gpus.all || self.keeps_everything() {
            gpus.extend(known_gpus(cpu));
            for sm in images.iter().map(|image| image.code.target.sm) {
                let later_members = if sm.major() >= FIRST_OPEN_FAMILY {
                    9 - sm.minor()
                } else {
                    0
                };
                gpus.extend((sm.0..=sm.0.saturating_add(later_members)).map(Sm));
            }
        }
        gpus
    }

    /// The selection on each fatbin of a file.
    pub fn select_in<'f>(
        &self,
        file: &'f File,
    ) -> impl Iterator<Item = (PlacedFatbin<'f>, Arc<Selection>)> {
        // A library's fatbins mostly hold the same list of images.
        let mut selections: HashMap<_, Arc<Selection>> = HashMap::default();
        file.fatbins().map(move |placed| {
            let selection = selections
                .entry(Case::of(file, placed))
                .or_insert_with_key(|case| Arc::new(self.rule(case, file.cpu)));
            (placed, selection.clone())
        })
    }

    /// Why each image of a fatbin stays or goes, once `added` has joined them.
    pub(crate) fn reasons_beside(
        &self,
        file: &File,
        placed: PlacedFatbin,
        added: impl Iterator<Item = Image>,
    ) -> Vec<Reason> {
        let mut case = Case::of(file, placed);
        case.images.extend(added);
        let mut reasons = self.rule(&case, file.cpu).reasons;
        reasons.truncate(placed.fatbin.images.len());
        reasons
    }

    fn rule(&self, case: &Case, cpu: Cpu) -> Selection {
        let (images, relocatable) = (&case.images, case.relocatable);
        let mut reasons = self.decide(images, relocatable, cpu);
        keep_entries_whole(&mut reasons, &case.continuing);
        // Without any image, a fatbin that never had a kernel would look like one that lost its kernels.
        if case.is_stub && self.targets.is_empty() && !reasons.iter().any(|reason| reason.keeps()) {
            reasons.fill(Reason::NoFunctions);
        }
        let is_exempt = relocatable && self.drop_relocatable_cubins;
        let gpus = if is_exempt {
            BTreeSet::new()
        } else {
            self.promised(images, cpu)
        };
        Selection {
            reasons,
            gpus: gpus.into_iter().collect(),
        }
    }

    fn decide(&self, images: &[Image], relocatable: bool, cpu: Cpu) -> Vec<Reason> {
        if self.keeps_everything() {
            let goes = |image: &Image| {
                relocatable && self.drop_relocatable_cubins && image.code.kind == Kind::Cubin
            };
            return images
                .iter()
                .map(|image| {
                    if goes(image) {
                        Reason::NotRequested
                    } else {
                        Reason::Requested
                    }
                })
                .collect();
        }
        let gpus = self.promised(images, cpu);
        let loaded: BTreeSet<usize> = gpus
            .iter()
            .flat_map(|&gpu| select::candidates(images, gpu))
            .collect();
        let linked = if relocatable {
            link_inputs(images, &gpus)
        } else {
            BTreeSet::new()
        };
        let newest = if self.keep_ptx {
            newest_ptx(images)
        } else {
            Vec::new()
        };
        let mut stand_ins = Vec::new();
        if self.keep_stand_ins {
            stand_ins.extend(
                self.targets
                    .iter()
                    .flat_map(|&target| stand_ins_for(images, target)),
            );
        }
        let requested = self.requested();
        let decide = |(index, image): (usize, &Image)| {
            let usable = gpus.iter().any(|&gpu| select::usable(image.code, gpu));
            match image.code.kind {
                Kind::TILE_IR => Reason::TileIr,
                Kind::Other(_) => Reason::UnknownKind,
                Kind::Cubin if relocatable && self.drop_relocatable_cubins => Reason::NotRequested,
                _ if loaded.contains(&index) => Reason::Loaded,
                _ if self.targets.contains(&image.code) => Reason::Requested,
                _ if stand_ins.contains(&index) => Reason::StandIn,
                _ if newest.contains(&index) => Reason::NewestPtx,
                _ if linked.contains(&index) => Reason::LinkInput,
                Kind::LtoIr
                    if usable || requested.iter().any(|&gpu| select::usable(image.code, gpu)) =>
                {
                    Reason::LinkInput
                }
                _ if usable => Reason::Outranked,
                _ if gpus.is_empty() => Reason::NotRequested,
                _ => Reason::Unusable,
            }
        };
        images.iter().enumerate().map(decide).collect()
    }
}

fn continuing_images(fatbin: &Fatbin) -> Vec<usize> {
    (0..fatbin.images.len())
        .filter(|&index| fatbin.images[index].continues_entry)
        .collect()
}

/// Keeps every image of an entry if any of them stays.
fn keep_entries_whole(reasons: &mut [Reason], continuing: &[usize]) {
    let mut start = 0;
    for end in 1..=reasons.len() {
        if continuing.binary_search(&end).is_ok() {
            continue;
        }
        let entry = &mut reasons[start..end];
        if entry.iter().any(|reason| reason.keeps()) {
            for reason in entry.iter_mut().filter(|reason| !reason.keeps()) {
                *reason = Reason::SharesEntry;
            }
        }
        start = end;
    }
}

/// What `gpu` might load if there were only the images that `is_allowed` accepts.
fn candidates_among(images: &[Image], gpu: Sm, is_allowed: impl Fn(Code) -> bool) -> Vec<usize> {
    let indices: Vec<usize> = (0..images.len())
        .filter(|&index| is_allowed(images[index].code))
        .collect();
    let allowed: Vec<Image> = indices.iter().map(|&index| images[index]).collect();
    select::candidates(&allowed, gpu)
        .into_iter()
        .map(|index| indices[index])
        .collect()
}

/// Whoever links `-rdc` code chooses between `90` and `90a`, so the best of each variant stays.
fn link_inputs(images: &[Image], gpus: &BTreeSet<Sm>) -> BTreeSet<usize> {
    let mut kept = BTreeSet::new();
    for variant in [Variant::Plain, Variant::Family] {
        for &gpu in gpus {
            kept.extend(candidates_among(images, gpu, |code| {
                [Variant::Plain, variant].contains(&code.target.variant)
            }));
        }
    }
    kept
}

/// nvprune falls back on the best cubin for a cubin, and on the best PTX for anything. It takes an `a`
/// target only if one is asked for.
fn stand_ins_for(images: &[Image], wanted: Code) -> Vec<usize> {
    if images.iter().any(|image| image.code == wanted) {
        return Vec::new();
    }
    candidates_among(images, wanted.target.sm, |code| {
        (code.kind == Kind::Ptx || wanted.kind == Kind::Cubin)
            && (code.target.variant != Variant::Specific
                || wanted.target.variant == Variant::Specific)
    })
}

fn newest_ptx(images: &[Image]) -> Vec<usize> {
    let portable = select::candidates(images, FUTURE_GPU);
    let newest = || {
        (0..images.len())
            .filter(|&index| images[index].code.kind == Kind::Ptx)
            .max_by_key(|&index| images[index].code.target)
    };
    if portable.is_empty() {
        newest().into_iter().collect()
    } else {
        portable
    }
}

#[cfg(test)]
mod tests {
    use cuship_arch::GpuSet;

    use super::*;

    fn kept(
        codes: &str,
        gpus: &str,
        change: impl FnOnce(&mut Policy),
        relocatable: bool,
    ) -> String {
        let images: Vec<Image> = codes
            .split(' ')
            .map(|code| code.parse::<Code>().unwrap().into())
            .collect();
        let mut policy = Policy {
            gpus: GpuSet::parse(gpus, &|| Ok(Vec::new())).unwrap(),
            ..Policy::default()
        };
        change(&mut policy);
        let reasons = policy.decide(&images, relocatable, Cpu::X86_64);
        codes
            .split(' ')
            .zip(reasons)
            .filter(|(_, reason)| reason.keeps())
            .map(|(code, _)| code)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn each_gpu_keeps_what_it_would_load() {
        assert_eq!(
            kept(
                "sm_80 sm_90 sm_90a compute_90 lto_75 lto_100",
                "H100",
                |_| (),
                false
            ),
            "sm_90a lto_75"
        );
        assert_eq!(kept("sm_75 sm_80 sm_90", "A10", |_| (), false), "sm_80");
        assert_eq!(
            kept(
                "sm_90 compute_80 compute_90",
                "H100",
                |policy| policy.keep_ptx = true,
                false
            ),
            "sm_90 compute_90"
        );
    }

    #[test]
    fn all_drops_only_what_nothing_would_load() {
        let all = |codes| kept(codes, "all", |_| (), false);
        assert_eq!(
            all("sm_75 compute_75 sm_80 compute_80 sm_90 compute_90"),
            "sm_75 sm_80 sm_90 compute_90"
        );
        assert_eq!(
            all("sm_75 compute_75 sm_90 compute_90"),
            "sm_75 compute_75 sm_90 compute_90"
        );
        assert_eq!(all("sm_87 sm_130 compute_130"), "sm_87 sm_130 compute_130");
    }

    #[test]
    fn a_device_link_can_still_choose_its_variant() {
        assert_eq!(
            kept("sm_80 sm_90 sm_90a compute_90", "H100", |_| (), true),
            "sm_90 sm_90a"
        );
    }
}
