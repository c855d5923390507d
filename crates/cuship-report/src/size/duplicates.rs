//! Kernels that several translation units hold.

use std::borrow::Cow;
use std::collections::BTreeSet;

use cuship_arch::{Code, Kind};
use cuship_fatbin::Part;
use cuship_inventory::estimates::DownloadShares;
use cuship_inventory::{File, Inventory, PlacedFatbin, symbol};
use foldhash::HashMap;
use serde::Serialize;

/// A kernel whose code is in several translation units of one file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Duplicate {
    /// Mangled.
    pub kernel: String,
    /// The path of the binary that holds the copies.
    pub file: String,
    /// The translation units, one for each copy.
    pub units: Vec<String>,
    /// An estimate of the bytes in the file that keeping one copy would save.
    pub stored_saving: u64,
    /// The same saving in decompressed bytes, which is exact.
    pub unpacked_saving: u64,
    /// About what it would save of a wheel's download.
    pub download_saving: Option<u64>,
}

/// The largest saving first. Only an inventory of [`Depth::Code`](cuship_inventory::Depth::Code) tells
/// different code of one size apart.
pub fn duplicates(inventory: &Inventory) -> Vec<Duplicate> {
    let mut all = Vec::new();
    for (input, file) in inventory.device_files() {
        let units: Vec<_> = file.loaded_fatbins().map(|unit| (file, unit)).collect();
        let shares = DownloadShares::of(file);
        for copies in copies_in(&units) {
            all.push(Duplicate {
                kernel: copies.kernel,
                file: inventory.label(input, file),
                units: copies
                    .units
                    .iter()
                    .map(|&index| units[index].1.label())
                    .collect(),
                stored_saving: copies.stored_saving,
                unpacked_saving: copies.unpacked_saving,
                download_saving: shares
                    .as_ref()
                    .map(|shares| shares.of_device_code(copies.stored_saving)),
            });
        }
    }
    all.sort_by(|a, b| {
        b.stored_saving
            .cmp(&a.stored_saving)
            .then_with(|| (&a.kernel, &a.file).cmp(&(&b.kernel, &b.file)))
    });
    all
}

/// One kernel in several units.
#[derive(Default)]
pub struct Copies {
    pub kernel: String,
    /// Indices of the units.
    pub units: BTreeSet<usize>,
    pub stored_saving: u64,
    unpacked_saving: u64,
}

/// A kernel in one image.
struct Occurrence {
    unit: usize,
    code: Code,
    /// The size of its code, and the hash of that if code was hashed.
    body: (u64, u64),
    stored: u64,
    unpacked: u64,
}

/// One number for each name across files, since the names are too long to hash for every image.
#[derive(Default)]
struct NameNumbers<'f>(HashMap<Cow<'f, str>, usize>);

impl<'f> NameNumbers<'f> {
    fn of_file(&mut self, file: &'f File) -> Vec<usize> {
        let number = |name: &'f String| {
            let next = self.0.len();
            *self.0.entry(symbol::without_hashes(name)).or_insert(next)
        };
        file.names.iter().map(number).collect()
    }
}

/// The kernels that more than one of `units` holds, in no order.
pub fn copies_in(units: &[(&File, PlacedFatbin)]) -> Vec<Copies> {
    let mut numbers = NameNumbers::default();
    let mut numbers_by_file: HashMap<*const File, Vec<usize>> = HashMap::default();
    let mut occurrences: HashMap<usize, Vec<Occurrence>> = HashMap::default();
    for (index, (file, unit)) in units.iter().enumerate() {
        // `-rdc` copies merge in the device link.
        if unit.is_relocatable() {
            continue;
        }
        let names = numbers_by_file
            .entry(*file)
            .or_insert_with(|| numbers.of_file(file));
        for image in &unit.fatbin.images {
            for kernel in image.kernels() {
                let unpacked = kernel.parts.total();
                occurrences
                    .entry(names[kernel.name as usize])
                    .or_default()
                    .push(Occurrence {
                        unit: index,
                        code: image.code,
                        body: (kernel.parts.get(Part::Code), kernel.digest),
                        stored: image.share(unpacked),
                        unpacked,
                    });
            }
        }
    }
    let mut found = Vec::new();
    for (name, number) in numbers.0 {
        let versions = versions_of(occurrences.get(&number).map_or(&[], Vec::as_slice));
        found.extend(
            versions
                .iter()
                .filter_map(|version| Copies::among(&name, version)),
        );
    }
    found
}

/// Sorts the units of one name into sets with the same code. Cubins decide, where there are any.
fn versions_of(occurrences: &[Occurrence]) -> Vec<Vec<&Occurrence>> {
    let mut versions: Vec<Vec<&Occurrence>> = Vec::new();
    let has_cubins = occurrences.iter().any(|copy| copy.code.kind == Kind::Cubin);
    for unit in occurrences.chunk_by(|one, next| one.unit == next.unit) {
        let agrees = |version: &&mut Vec<&Occurrence>| {
            let mut deciding = unit
                .iter()
                .filter(|copy| copy.code.kind == Kind::Cubin || !has_cubins);
            deciding.all(|copy| {
                version
                    .iter()
                    .find(|other| other.code == copy.code)
                    .is_none_or(|other| other.body == copy.body)
            })
        };
        match versions.iter_mut().find(agrees) {
            Some(version) => version.extend(unit),
            None => versions.push(unit.iter().collect()),
        }
    }
    versions
}

impl Copies {
    /// `None` unless two units have the kernel for one target.
    fn among(kernel: &str, occurrences: &[&Occurrence]) -> Option<Self> {
        let mut copies = Self::default();
        for copy in occurrences {
            let kept = occurrences.iter().find(|other| other.code == copy.code)?;
            if kept.unit != copy.unit {
                copies.units.extend([kept.unit, copy.unit]);
                copies.stored_saving += copy.stored;
                copies.unpacked_saving += copy.unpacked;
            }
        }
        (!copies.units.is_empty()).then(|| Self {
            kernel: kernel.to_owned(),
            ..copies
        })
    }
}
