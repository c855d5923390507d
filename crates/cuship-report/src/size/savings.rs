//! The savings on offer, and how to get each.

use cuship_prune::fit::Step;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cuship_arch::{Code, Gpu, GpuSet, Kind, Sm, select};
use cuship_assess::coverage::Coverage;
use cuship_binary::{Format, is_strippable};
use cuship_fatbin::Part;
use cuship_inventory::estimates::{self, DownloadShares, zstd_saving};
use cuship_inventory::{File, Image, Inventory};
use cuship_package::Container;
use cuship_prune::Policy;
use serde::Serialize;

/// Files that only a compiler reads: what they are, and the ends of their names.
const FOR_COMPILERS: [(&str, &[&str]); 3] = [
    ("static archives", &[".a"]),
    ("bitcode", &[".bc"]),
    ("headers", &[".h", ".hpp", ".cuh"]),
];

/// Savings overlap, so they do not add up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Saving {
    /// The change, in a few words.
    pub what: String,
    /// What it would save once installed.
    pub bytes: u64,
    /// Whether `bytes` rests on typical ratios.
    pub is_estimate: bool,
    /// A command that is safe to paste, if it starts with `cuship`, and otherwise advice in words.
    pub how: String,
    /// About what it would save of a wheel's download.
    pub download_bytes: Option<u64>,
    /// The installed packages that it would come from, the largest share first.
    pub packages: Vec<PackageSaving>,
    /// Whether `download_bytes` is the difference between two files.
    pub download_is_measured: bool,
    /// The step of `fit` that it is.
    pub step: Option<Step>,
}

/// One package's share of a saving.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct PackageSaving {
    /// As pip, conda or dpkg knows it.
    pub package: String,
    /// Once installed.
    pub bytes: u64,
}

/// What would go from a file.
type Pieces = Vec<estimates::Piece>;

struct Offers<'a> {
    inventory: &'a Inventory,
    found: Vec<Saving>,
}

impl Offers<'_> {
    fn offer(
        &mut self,
        what: &str,
        is_estimate: bool,
        how: String,
        pieces_of: impl Fn(&File) -> Pieces,
    ) -> &mut Saving {
        let (mut bytes, mut download_bytes) = (0, None);
        let mut by_package: BTreeMap<&str, u64> = BTreeMap::new();
        let files = self.inventory.inputs.iter().flat_map(|input| &input.files);
        for file in files.filter(|file| file.hidden_by.is_none()) {
            let pieces = pieces_of(file);
            let saved: u64 = pieces.iter().map(|(bytes, _)| bytes).sum();
            if saved == 0 {
                continue;
            }
            bytes += saved;
            if let Some(shares) = DownloadShares::of(file) {
                *download_bytes.get_or_insert(0) += shares.sum(&pieces);
            }
            if let Some(package) = &file.package {
                *by_package.entry(package).or_default() += saved;
            }
        }
        let share = |(package, bytes): (&str, u64)| PackageSaving {
            package: package.into(),
            bytes,
        };
        let mut packages: Vec<_> = by_package.into_iter().map(share).collect();
        packages.sort_by_key(|share| Reverse(share.bytes));
        self.found.push(Saving {
            what: what.into(),
            bytes,
            is_estimate,
            how,
            download_bytes,
            packages,
            download_is_measured: false,
            step: None,
        });
        self.found.last_mut().expect("one was just added")
    }
}

/// The largest first. `paths` is how commands are to name the input.
pub fn savings(inventory: &Inventory, paths: &str) -> Vec<Saving> {
    let is_lone = inventory
        .inputs
        .iter()
        .all(|input| input.container == Container::File);
    let out = if is_lone { "OUT" } else { "OUT/" };
    // A saved inventory has no listings.
    let can_rewrite = inventory
        .inputs
        .iter()
        .all(|input| !input.listings.is_empty() && input.container.can_be_rewritten());
    let command = |verb: &str, flags: &str| {
        if can_rewrite {
            format!("cuship {verb} {paths} {flags} -o {out}")
        } else {
            format!("{verb} its files with {flags}")
        }
    };
    let prune = |flags: &str| command("prune", flags);
    let mut offers = Offers {
        inventory,
        found: Vec::new(),
    };
    let example = example_gpu(inventory);
    if let Some((sm, product)) = example {
        let policy = keeping([sm].into_iter().collect());
        let what = format!("keep one GPU, such as the {product}");
        offers.offer(&what, false, prune(&format!("--gpu {sm}")), |file| {
            pruned(file, &policy)
        });
    }
    let policy = keeping(GpuSet::everything());
    type PiecesOf<'p> = &'p dyn Fn(&File) -> Pieces;
    let steps: [(Step, bool, PiecesOf); 4] = [
        (Step::DropUnloadable, false, &|file| pruned(file, &policy)),
        (Step::Zstd, true, &compressed),
        (Step::StripDevice, true, &line_info),
        (Step::StripHost, false, &symbols),
    ];
    for (step, is_estimate, pieces_of) in steps {
        let ((verb, flags), caveat) = (
            step.command(),
            if step == Step::Zstd {
                " (needs driver 550)"
            } else {
                ""
            },
        );
        let saving = offers.offer(
            &format!("{}{caveat}", step.what()),
            is_estimate,
            command(verb, &flags),
            pieces_of,
        );
        saving.step = Some(step);
        // What one compression leaves for the next to gain cannot be guessed.
        saving.download_bytes = saving.download_bytes.filter(|_| !is_estimate);
    }
    if !is_lone {
        offer_removals(&mut offers, example.map(|(sm, _)| sm), prune);
    }

    let mut found = offers.found;
    found.push(duplicated_kernels(inventory, paths));
    let files = inventory.inputs.iter().flat_map(|input| &input.files);
    let total: u64 = files.map(|file| file.size).sum();
    // A higher level of zstd shows only when it is measured.
    found.retain(|saving| {
        saving.bytes > total / 1000 || (saving.step == Some(Step::Zstd) && is_measurable(inventory))
    });
    found.sort_by_key(|saving| Reverse(saving.bytes));
    found
}

/// Whether it is one package with so little device code that `fit`'s steps take seconds.
fn is_measurable(inventory: &Inventory) -> bool {
    const MOST_BYTES: u64 = 32 << 20;
    let unpacked: u64 = inventory
        .device_files()
        .flat_map(|(_, file)| editable_images(file))
        .map(|image| image.unpacked)
        .sum();
    let [input] = &inventory.inputs[..] else {
        return false;
    };
    let is_package = input.container.is_package()
        && input.container.can_be_rewritten()
        && input.container != Container::Image;
    is_package
        && !input.listings.is_empty()
        && input.size <= MOST_BYTES
        && (1..=MOST_BYTES).contains(&unpacked)
}

/// Puts what `fit`'s steps really save in the place of the estimates, where that is quick.
pub fn measure(
    savings: &mut Vec<Saving>,
    inventory: &Inventory,
    options: &cuship_inventory::ReadOptions,
) {
    for saving in savings.iter_mut().filter(|_| is_measurable(inventory)) {
        let (input, policy) = (
            &inventory.inputs[0],
            saving
                .step
                .map(|step| step.policy(Some(cuship_arch::Driver::ZSTD))),
        );
        if let Some(Ok(Some(size))) =
            policy.map(|policy| cuship_prune::fit::measure(input.path.as_ref(), &policy, options))
        {
            (saving.download_bytes, saving.download_is_measured) =
                (Some(input.size.saturating_sub(size)), true);
        }
    }
    savings.retain(|saving| saving.bytes > 0 || saving.download_bytes > Some(0));
}

fn offer_removals(offers: &mut Offers, example: Option<Sm>, prune: impl Fn(&str) -> String) {
    let inventory = offers.inventory;
    let notes = inventory.inputs.iter().flat_map(|input| &input.pruned);
    let kept = Gpu::all()
        .iter()
        .map(|gpu| gpu.sm)
        .filter(|&gpu| notes.clone().all(|note| note.kept(gpu)));
    let gpus: Vec<Sm> = example.map_or_else(|| kept.collect(), |gpu| vec![gpu]);
    if let [gpu] = gpus[..] {
        let is_useless = |file: &File| {
            matches!(file.format, Format::Cubin | Format::Ptx | Format::Fatbin)
                && !file.images().any(|image| select::usable(image.code, gpu))
        };
        let what = format!("drop loose files that {gpu} cannot load");
        offers.offer(
            &what,
            false,
            prune(&format!("--gpu {gpu} --drop-files")),
            |file| whole(file, is_useless(file)),
        );
    }
    for (what, endings) in FOR_COMPILERS {
        let globs: Vec<String> = endings.iter().map(|ending| format!("*{ending}")).collect();
        offers.offer(
            &format!("drop {what}, if nothing is compiled there"),
            false,
            // No command, since nothing in a binary shows what a compiler reads at run time.
            format!(
                "check that nothing reads {}, and then use --remove",
                globs.join(", ")
            ),
            |file| {
                whole(
                    file,
                    endings.iter().any(|ending| file.name.ends_with(ending)),
                )
            },
        );
    }
    let copies = inventory.inputs.iter().flat_map(|input| {
        let sets = cuship_assess::interchangeable(input).into_iter();
        sets.flat_map(|set| set.into_iter().skip(1))
            .map(|file| &input.files[file].name)
    });
    let copies: BTreeSet<&String> = copies.collect();
    offers.offer(
        "store identical copies once",
        false,
        prune("--link-duplicates"),
        |file| whole(file, copies.contains(&file.name)),
    );
}

fn keeping(gpus: GpuSet) -> Policy {
    Policy {
        gpus,
        ..Policy::default()
    }
}

fn whole(file: &File, goes: bool) -> Pieces {
    if goes {
        estimates::pieces(file)
    } else {
        Vec::new()
    }
}

fn pruned(file: &File, policy: &Policy) -> Pieces {
    let mut pieces = Vec::new();
    for (placed, selection) in policy
        .select_in(file)
        .filter(|(placed, _)| placed.section.is_editable(file.format))
    {
        let dropped = (placed.fatbin.images.iter().zip(&selection.reasons))
            .filter(|(_, reason)| !reason.keeps());
        pieces.extend(dropped.map(|(image, _)| image.piece()));
    }
    pieces
}

fn editable_images(file: &File) -> impl Iterator<Item = &Image> {
    let editable = file
        .fatbins()
        .filter(|placed| placed.section.is_editable(file.format));
    editable.flat_map(|placed| &placed.fatbin.images)
}

fn compressed(file: &File) -> Pieces {
    editable_images(file)
        .map(|image| (zstd_saving(image), Some(image.codec)))
        .collect()
}

fn line_info(file: &File) -> Pieces {
    let piece = |image: &Image| {
        let contents = image
            .contents
            .as_ref()
            .filter(|contents| contents.has_line_info)?;
        Some((
            image.share(contents.other.get(Part::Debug)),
            Some(image.codec),
        ))
    };
    file.images().filter_map(piece).collect()
}

fn symbols(file: &File) -> Pieces {
    let objects = file.objects.iter().filter(|_| file.format.is_linked());
    let sections = objects.flat_map(|object| &object.sections);
    sections
        .filter(|section| is_strippable(&section.name))
        .map(|section| (section.size, None))
        .collect()
}

fn duplicated_kernels(inventory: &Inventory, paths: &str) -> Saving {
    let duplicates = super::duplicates(inventory);
    let bytes: u64 = duplicates
        .iter()
        .map(|duplicate| duplicate.stored_saving)
        .sum();
    Saving {
        what: "compile each kernel in one unit, with a host launcher".into(),
        bytes,
        is_estimate: true,
        how: format!("cuship size {paths} --duplicates"),
        download_bytes: duplicates
            .iter()
            .filter_map(|duplicate| duplicate.download_saving)
            .reduce(|a, b| a + b),
        packages: Vec::new(),
        download_is_measured: false,
        step: None,
    }
}

/// The H100 if the files have cubins for it, or else the newest GPU that they have cubins for. After a
/// prune, only the GPUs that it kept count, and one alone leaves nothing to choose.
fn example_gpu(inventory: &Inventory) -> Option<(Sm, &'static str)> {
    const H100: Sm = Sm(90);
    let notes: Vec<_> = inventory
        .inputs
        .iter()
        .flat_map(|input| &input.pruned)
        .collect();
    let codes = inventory
        .device_files()
        .flat_map(|(_, file)| Coverage::of(file).codes());
    let cubins: BTreeSet<Code> = codes.filter(|code| code.kind == Kind::Cubin).collect();
    let is_candidate = |gpu: &&Gpu| {
        if notes.is_empty() {
            cubins.iter().any(|code| code.target.sm == gpu.sm)
        } else {
            notes.iter().all(|note| note.kept(gpu.sm))
                && cubins.iter().any(|&code| select::usable(code, gpu.sm))
        }
    };
    let candidates: Vec<_> = Gpu::all()
        .iter()
        .filter(is_candidate)
        .filter_map(|gpu| Some((gpu.sm, *gpu.products.first()?)))
        .collect();
    if !notes.is_empty() && candidates.len() < 2 {
        return None;
    }
    candidates
        .into_iter()
        .max_by_key(|(sm, _)| (*sm == H100, *sm))
}
