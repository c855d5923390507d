//! Which kernel templates of a finished library are worth linking at run time.

mod axes;
mod first_cut;

use std::collections::BTreeMap;

use cuship_arch::Kind;
use cuship_fatbin::Part;
use cuship_inventory::estimates::{DownloadShares, Piece};
use cuship_inventory::{File, Inventory, symbol};
use rayon::prelude::*;
use serde::Serialize;

pub use axes::Axis;
pub use first_cut::FirstCut;

/// What `libcuship_jit.a` adds to a stripped library.
pub const RUNTIME_BYTES: u64 = 968_000;
/// What it adds to the library's download.
const RUNTIME_DOWNLOAD: u64 = 452_000;

/// About the stored LTO-IR for this much machine code. Large kernels come of unrolling and inlining, which the link does.
fn fragment_bytes(code: u64) -> u64 {
    4_000 + 30 * code.isqrt()
}

/// The bytes of a template today, and with the JIT. The runtime is counted in each of the latter.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Cost {
    pub today: u64,
    /// With a fragment for each instantiation, as `jit init` starts out.
    pub first_cut: u64,
    /// With a fragment for each value of each axis.
    pub split: u64,
}

impl Cost {
    pub fn saving(&self) -> u64 {
        self.today.saturating_sub(self.split)
    }
}

/// The instantiations of one kernel template in one file.
#[derive(Debug, Clone, Serialize)]
pub struct Family {
    pub template: String,
    pub file: String,
    pub instantiations: usize,
    pub axes: Vec<Axis>,
    pub bytes: Cost,
    /// If the file lies in a wheel.
    pub download: Option<Cost>,
    /// The template arguments of each instantiation.
    #[serde(skip)]
    arguments: Vec<Vec<String>>,
    /// The target that serves every GPU that it has code for.
    #[serde(skip)]
    target: cuship_arch::Target,
}

/// What the images of a file hold of one template.
#[derive(Default)]
struct Found<'f> {
    pieces: Vec<Piece>,
    /// By mangled name, the most machine code that one image has for it.
    code: BTreeMap<&'f str, u64>,
    target: Option<cuship_arch::Target>,
}

/// The templates of an inventory that was read with its kernels, the largest saving first.
pub fn families(inventory: &Inventory) -> Vec<Family> {
    let files = inventory.inputs.iter().flat_map(|input| &input.files);
    let mut families: Vec<Family> = files.flat_map(families_in).collect();
    families.sort_by_key(|family| std::cmp::Reverse((family.cost().saving(), family.cost().today)));
    families
}

fn families_in(file: &File) -> Vec<Family> {
    /// About how much longer PTX is than its machine code.
    const PTX_EXPANSION: u64 = 3;
    let templates: Vec<String> = file
        .names
        .par_iter()
        .map(|name| symbol::template(name))
        .collect();
    let mut found: BTreeMap<&str, Found> = BTreeMap::new();
    for image in file.images() {
        // What belongs to no function, such as the names, goes when the functions go.
        let in_functions: u64 = image
            .functions()
            .iter()
            .map(|function| function.parts.total())
            .sum();
        for kernel in image.kernels() {
            let Some(template) = templates.get(kernel.name as usize) else {
                continue;
            };
            let family = found.entry(template).or_default();
            let share = u128::from(image.stored) * u128::from(kernel.parts.total())
                / u128::from(in_functions.max(1));
            family.pieces.push((share as u64, Some(image.codec)));
            let code: u64 = kernel
                .parts
                .iter()
                .filter(|(part, _)| *part == Part::Code)
                .map(|(_, bytes)| bytes)
                .sum();
            let most = family.code.entry(file.name_of(kernel)).or_default();
            if image.code.kind == Kind::Cubin {
                *most = code.max(*most);
            } else if *most == 0 {
                *most = code / PTX_EXPANSION;
            }
            let target = image.code.target;
            family.target = Some(match family.target {
                Some(other) if other != target => other.sm.min(target.sm).into(),
                _ => target,
            });
        }
    }
    let shares = DownloadShares::of(file);
    found
        .into_par_iter()
        .filter_map(|(template, found)| Family::new(template, file, &found, shares.as_ref()))
        .collect()
}

impl Family {
    fn new(
        template: &str,
        file: &File,
        found: &Found,
        shares: Option<&DownloadShares>,
    ) -> Option<Self> {
        let mut arguments: Vec<_> = found
            .code
            .keys()
            .filter_map(|name| symbol::template_arguments(name))
            .collect();
        // An empty parameter pack is spelled as an empty argument.
        for list in &mut arguments {
            list.retain(|argument| !argument.is_empty());
        }
        arguments.sort();
        arguments.dedup();
        if arguments.is_empty() {
            return None;
        }
        let axes = axes::of(&arguments);
        let code = found.code.values().sum::<u64>() / found.code.len() as u64;
        let pack = |fragments: usize| fragments as u64 * fragment_bytes(code);
        let values: usize = axes.iter().map(|axis| axis.values.len()).sum();
        // A pack is compressed, so it costs the same in a download.
        let cost = |today, runtime| Cost {
            today,
            first_cut: pack(arguments.len()) + runtime,
            split: pack(values.min(arguments.len())) + runtime,
        };
        Some(Self {
            template: template.to_owned(),
            file: file.name.clone(),
            instantiations: arguments.len(),
            bytes: cost(
                found.pieces.iter().map(|(bytes, _)| bytes).sum(),
                RUNTIME_BYTES,
            ),
            download: shares.map(|shares| cost(shares.sum(&found.pieces), RUNTIME_DOWNLOAD)),
            target: found.target?,
            axes,
            arguments,
        })
    }

    /// In the download if there is one, and else on disk.
    pub fn cost(&self) -> Cost {
        self.download.unwrap_or(self.bytes)
    }
}
