//! What a container image asks of the driver, and the driver that it may bring itself.

use std::path::Path;

use cuship_arch::{Driver, Gpu, Version};
use cuship_base::file_name;
use cuship_inventory::Input;

use super::diagnose::{Case, Diagnosis};

/// The driver in NVIDIA's `cuda-compat` package, and whether it is on the image's `LD_LIBRARY_PATH`.
fn cuda_compat(input: &Input) -> Option<(Driver, bool)> {
    let library_path = input
        .variables
        .get("LD_LIBRARY_PATH")
        .map_or("", String::as_str);
    let files = input
        .files
        .iter()
        .filter(|file| file.hidden_by.is_none() && file.layer.is_some());
    let drivers = files.filter_map(|file| {
        let driver = file_name(&file.name)
            .strip_prefix("libcuda.so.")?
            .parse()
            .ok()?;
        Path::new(&file.name)
            .parent()?
            .ends_with("compat")
            .then_some(driver)
    });
    Some((
        drivers.max()?,
        library_path
            .split(':')
            .any(|directory| Path::new(directory).ends_with("compat")),
    ))
}

impl Case<'_> {
    fn takes_cuda_compat(&self) -> bool {
        let by_number = || Gpu::find(self.gpu).is_some_and(Gpu::takes_cuda_compat);
        self.names
            .is_data_centre(self.gpu)
            .unwrap_or_else(by_number)
    }

    /// NVIDIA's container runtime puts `cuda-compat` first, if that is newer than the host's driver.
    pub(super) fn bundled_driver(&self, input: &Input) -> Option<Driver> {
        let (bundled, _) = cuda_compat(input)?;
        (self.takes_cuda_compat() && bundled > self.driver?).then_some(bundled)
    }

    /// Why a container from this image would not start, or would not get at the GPU.
    pub(super) fn container_fault(&self, input: &Input) -> Option<Diagnosis> {
        let (driver, gpu) = (self.driver?, self.gpu_name());
        let is_waived = input
            .variables
            .get("NVIDIA_DISABLE_REQUIRE")
            .is_some_and(|value| ["1", "true"].contains(&&*value.to_lowercase()));
        let mut requirements = input
            .variables
            .iter()
            .filter(|(name, _)| name.starts_with("NVIDIA_REQUIRE_") && !is_waived);
        if let Some((name, requirement)) =
            requirements.find(|(_, requirement)| !self.meets(requirement, driver))
        {
            let first = requirement.split_whitespace().next().unwrap_or_default();
            let enough = first
                .strip_prefix("cuda>=")
                .and_then(|cuda| cuda.parse().ok())
                .map(Driver::with_cuda);
            let update = enough.map_or(String::new(), |enough| format!(" to {enough} or newer"));
            return Some(Diagnosis {
                cause: format!(
                    "the container does not start: its {name} asks for {first}, and makes no exception for {gpu} with driver {driver}"
                ),
                symptom: format!("requirement error: unsatisfied condition: {first}"),
                fix: format!(
                    "update the driver{update}, use a base image for CUDA {}, or set NVIDIA_DISABLE_REQUIRE=1",
                    driver.toolkit().version
                ),
            });
        }
        let (bundled, _) = cuda_compat(input).filter(|&(_, is_on_path)| is_on_path)?;
        let (why, symptom) = if bundled < driver {
            (
                format!("is older than the machine's {driver}"),
                "system has unsupported display driver / cuda driver combination",
            )
        } else if bundled > driver && !self.takes_cuda_compat() {
            (
                format!("does not serve {gpu}"),
                "forward compatibility was attempted on non supported HW",
            )
        } else {
            return None;
        };
        Some(Diagnosis {
            cause: format!(
                "the image puts cuda-compat on LD_LIBRARY_PATH, and its driver {bundled} {why}"
            ),
            symptom: symptom.into(),
            fix: "remove the `compat` directory from LD_LIBRARY_PATH".into(),
        })
    }

    /// A space means "or", and a comma "and". What cannot be told counts as met.
    fn meets(&self, requirement: &str, driver: Driver) -> bool {
        let holds = |condition: &str| self.holds(condition, driver).unwrap_or(true);
        requirement.trim().is_empty()
            || requirement
                .split_whitespace()
                .any(|all| all.split(',').all(holds))
    }

    fn holds(&self, condition: &str, driver: Driver) -> Option<bool> {
        let is_operator = |letter: char| "<>=!".contains(letter);
        let (key, rest) = condition.split_at(condition.find(is_operator)?);
        let (operator, value) = rest.split_at(rest.find(|letter| !is_operator(letter))?);
        let order = match key {
            "cuda" => driver.toolkit().version.cmp(&value.parse().ok()?),
            "driver" => driver.0.cmp(&value.parse::<Version>().ok()?.0),
            "brand" if operator == "=" => return self.has_brand(value),
            _ => return None,
        };
        Some(match operator {
            ">=" => order.is_ge(),
            ">" => order.is_gt(),
            "<=" => order.is_le(),
            "<" => order.is_lt(),
            "=" => order.is_eq(),
            _ => order.is_ne(),
        })
    }

    fn has_brand(&self, brand: &str) -> Option<bool> {
        let is_for_consumers = brand.starts_with("geforce") || brand.starts_with("titan");
        if self.names.is_data_centre(self.gpu)? {
            return Some(["tesla", "nvidia"].contains(&brand));
        }
        // Workstation cards have several brands, which their names do not give away.
        let name = self.gpu_name().to_lowercase();
        let is_workstation = ["quadro", "rtx a", "ada", "pro"]
            .iter()
            .any(|word| name.contains(word));
        Some(if is_workstation {
            !is_for_consumers && brand != "tesla"
        } else {
            is_for_consumers
        })
    }
}
