//! The table of GPUs.

use std::sync::LazyLock;

use crate::product::PRODUCTS;
use crate::{Driver, Sm};

/// The GPUs that share one compute capability.
#[derive(Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The compute capability, which alone decides what code they run.
    pub sm: Sm,
    /// NVIDIA's name for the architecture, such as `Hopper`.
    pub generation: &'static str,
    /// Part of an Arm system on a chip, such as a Jetson.
    pub tegra: bool,
    /// Names such as `H100`. The first is the example that reports show.
    pub products: Vec<&'static str>,
    /// Set where it is not the driver of the first toolkit that builds for them.
    pub(crate) first_driver: Option<Driver>,
    pub(crate) last_driver: Option<Driver>,
}

static GPUS: LazyLock<Vec<Gpu>> = LazyLock::new(|| {
    const VALID: &str = "data/gpus.txt is well formed";
    let driver = |cell: &str| (cell != "-").then(|| Driver(cell.parse().expect(VALID)));
    crate::rows(include_str!("../data/gpus.txt"))
        .map(|row| {
            let [sm, generation, form, first_driver, last_driver] = row.try_into().expect(VALID);
            let sm = sm.parse().expect(VALID);
            let products = PRODUCTS.iter().filter(|product| product.sm == sm);
            Gpu {
                sm,
                generation,
                tegra: form == "tegra",
                products: products.map(|product| product.name).collect(),
                first_driver: driver(first_driver),
                last_driver: driver(last_driver),
            }
        })
        .collect()
});

impl Gpu {
    /// Every known GPU, oldest first.
    pub fn all() -> &'static [Self] {
        &GPUS
    }

    /// `None` for a compute capability that no known GPU has.
    pub fn find(sm: Sm) -> Option<&'static Self> {
        GPUS.iter().find(|gpu| gpu.sm == sm)
    }

    /// `sm_90 (H100)`, or the bare number where no product is known.
    pub fn describe(sm: Sm) -> String {
        match Self::find(sm).and_then(|gpu| gpu.products.first()) {
            Some(product) => format!("{sm} ({product})"),
            None => sm.to_string(),
        }
    }

    pub(crate) fn is_tegra(sm: Sm) -> bool {
        Self::find(sm).is_some_and(|gpu| gpu.tegra)
    }

    /// Whether NVIDIA's `cuda-compat` package, which runs a newer CUDA on an older driver, serves
    /// some of these GPUs: the data-centre products, or Jetsons from Xavier on. It serves no
    /// GeForce, so see also [`GpuSet::is_data_centre`](crate::GpuSet::is_data_centre).
    pub fn takes_cuda_compat(&self) -> bool {
        const XAVIER: Sm = Sm(72);
        if self.tegra {
            return self.sm >= XAVIER;
        }
        PRODUCTS
            .iter()
            .any(|product| product.sm == self.sm && product.data_centre)
    }
}
