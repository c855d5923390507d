//! What precompiling every combination would cost instead of a pack.

use cuship_elf::Elf;
use cuship_jit::Index;

use crate::nvcc::Object;

/// One combination that was linked.
pub(crate) struct Trial {
    pub kernel: String,
    pub cubin: Vec<u8>,
    pub seconds: f64,
}

/// An estimate from the combinations that the build linked.
#[derive(Debug, Clone, Copy, Default)]
pub struct Comparison {
    /// How many kernels the pack can make.
    pub combinations: u64,
    /// Their cubins for one GPU, compressed.
    pub bytes_per_gpu: u64,
    /// Compiling them in one unit, for one GPU. `None` unless every fragment was compiled in this build.
    pub seconds_per_gpu: Option<f64>,
    /// The same work for the pack, on one core.
    pub pack_seconds: Option<f64>,
}

/// The bytes of a cubin that belong to its functions. Kernels that are compiled together share the rest.
fn own_bytes(cubin: &[u8]) -> u64 {
    let Ok(elf) = Elf::parse(cubin) else { return 0 };
    let is_own = |name: &str| {
        [".text.", ".nv.info.", ".nv.constant0."]
            .iter()
            .any(|start| name.starts_with(start))
    };
    elf.sections
        .iter()
        .filter(|section| is_own(&elf.name(section)))
        .map(|section| section.size)
        .sum()
}

impl Comparison {
    pub(crate) fn new(index: &Index, objects: &[Object], trials: &[Trial]) -> Self {
        /// About what zstd leaves of machine code.
        const COMPRESSED: f64 = 0.2;
        // Headers take most of a fragment's time, and one unit reads them once.
        let mut seconds = objects
            .iter()
            .map(|object| object.seconds)
            .fold(0.0, f64::max);
        let mut comparison = Self::default();
        for kernel in index.kernels.values() {
            let own: Vec<&Trial> = trials
                .iter()
                .filter(|trial| trial.kernel == kernel.slots[0])
                .collect();
            let count = index.combination_count(kernel);
            let for_all = |each: fn(&Trial) -> f64| {
                own.iter().copied().map(each).sum::<f64>() * count as f64 / own.len() as f64
            };
            comparison.combinations = comparison.combinations.saturating_add(count);
            comparison.bytes_per_gpu +=
                (for_all(|trial| own_bytes(&trial.cubin) as f64) * COMPRESSED) as u64;
            seconds += for_all(|trial| trial.seconds);
        }
        let shared = trials
            .iter()
            .map(|trial| (trial.cubin.len() as u64).saturating_sub(own_bytes(&trial.cubin)));
        comparison.bytes_per_gpu += (shared.max().unwrap_or(0) as f64 * COMPRESSED) as u64;
        if objects.iter().all(|object| object.is_new) {
            let steps = objects
                .iter()
                .map(|object| object.seconds)
                .chain(trials.iter().map(|trial| trial.seconds));
            (comparison.seconds_per_gpu, comparison.pack_seconds) =
                (Some(seconds), Some(steps.sum()));
        }
        comparison
    }
}
