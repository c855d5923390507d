//! A cause, a symptom and a fix, in words.

use cuship_arch::select::FUTURE_GPU;
use cuship_arch::{Driver, Gpu, GpuSet, Sm, Toolkit};
use cuship_base::{file_name, human_bytes, plural};
use cuship_fatbin::Codec;
use cuship_inventory::File;
use cuship_inventory::gpus::describe_as;
use cuship_inventory::libraries::is_nvidias;
use serde::Serialize;

use super::device_file::DeviceFile;
use crate::coverage::{Answer, Cause, Need, Support};

pub(crate) const NO_KERNEL_IMAGE: &str = "no kernel image is available for execution on the device";

const SEEMS_TO_HANG: &str = "no error, but it may seem to hang while the code is compiled, and again wherever the cache is new";

/// One cause and one fix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Diagnosis {
    /// What is wrong, and with which file.
    pub cause: String,
    /// What the user of the program sees.
    pub symptom: String,
    /// What to do about it.
    pub fix: String,
}

/// When a program meets a failure, in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// The CUDA runtime does not start.
    Start,
    /// There is no image to load. No driver mends that.
    Choose,
    /// The driver cannot unpack or compile the image.
    Load,
}

/// A GPU and a driver.
pub(super) struct Case<'a> {
    pub gpu: Sm,
    pub driver: Option<Driver>,
    pub names: &'a GpuSet,
}

impl Case<'_> {
    pub(super) fn gpu_name(&self) -> String {
        describe_as(self.names, self.gpu)
    }

    fn is_jetson(&self) -> bool {
        Gpu::find(self.gpu).is_some_and(|gpu| gpu.tegra)
    }

    /// Why this driver cannot drive this GPU at all.
    pub(super) fn machine_fault(&self) -> Option<Diagnosis> {
        let (gpu, driver) = (self.gpu_name(), self.driver?);
        let (cause, fix) = if let Some(last) =
            Driver::last_for_gpu(self.gpu).filter(|&last| driver > last)
        {
            (
                format!("{last} is the last driver for {gpu}, so {driver} does not know it"),
                format!("install driver {last}"),
            )
        } else {
            let first =
                Driver::for_gpu(self.gpu).filter(|&first| driver < first && !self.is_jetson())?;
            (
                format!("{gpu} is newer than the driver: it needs driver {first}, not {driver}"),
                format!("update the driver to {first} or newer"),
            )
        };
        Some(Diagnosis {
            cause,
            symptom: "no CUDA-capable device is detected".into(),
            fix,
        })
    }

    /// The most basic thing that the driver is too old for, if that is why the file fails.
    fn unmet_need(&self, support: &Support) -> Option<Need> {
        let weights = &support.weights;
        let driver = self.driver.filter(|_| support.answer == Answer::Fails)?;
        let unmet = support
            .needs
            .iter()
            .filter(|need| need.driver > driver && !matches!(need.cause, Cause::Gpu(_)));
        let need = *unmet.max_by_key(|need| need.cause)?;
        let is_to_blame = weights.blocked_cubins + weights.blocked_jit >= weights.missing;
        is_to_blame.then_some(need)
    }

    pub(super) fn stage(&self, support: &Support) -> Stage {
        match self.unmet_need(support) {
            Some(Need {
                cause: Cause::CudaMajor(_),
                ..
            }) => Stage::Start,
            Some(_) => Stage::Load,
            None => Stage::Choose,
        }
    }

    /// The fix for this many bytes of PTX, if there are any.
    fn precompile(&self, ptx_bytes: u64) -> Option<String> {
        (ptx_bytes > 0 && self.gpu != FUTURE_GPU).then(|| {
            format!(
                "run `cuship precompile PATH --gpu {} --in-place` to compile {} of PTX once",
                self.gpu,
                human_bytes(ptx_bytes)
            )
        })
    }

    /// `ptx_bytes` is what precompiling would compile, in this file and those with the same trouble.
    pub(super) fn diagnose(
        &self,
        device: &DeviceFile,
        support: &Support,
        ptx_bytes: u64,
    ) -> Diagnosis {
        if let Some((need, driver)) = self.unmet_need(support).zip(self.driver) {
            return self.blame_driver(device, support, (driver, need), ptx_bytes);
        }
        let (name, gpu) = (&device.label, self.gpu_name());
        match support.answer {
            Answer::Uncertain => Diagnosis {
                cause: format!(
                    "it is uncertain whether {name} runs on {gpu}: its cubins are for a related GPU, and it has no PTX"
                ),
                symptom: format!("on some Jetson releases, {NO_KERNEL_IMAGE}"),
                fix: format!("use a build for this GPU, or build for {}", self.gpu),
            },
            Answer::Fails => self.blame_build(device, support),
            _ if support.weights.relinked_bytes > 0 => Diagnosis {
                cause: format!(
                    "the first start is slow, and may take minutes, since {name} has no cubin for {gpu} of its `-rdc` code: the driver compiles and links {} of PTX",
                    human_bytes(support.weights.relinked_bytes)
                ),
                symptom: SEEMS_TO_HANG.into(),
                fix: self
                    .precompile(ptx_bytes + support.weights.relinked_bytes)
                    .into_iter()
                    .chain([self.rebuild(device.file)])
                    .collect::<Vec<_>>()
                    .join(", or "),
            },
            _ => {
                let is_ptx = support.weights.ptx > 0;
                let (count, form) = if is_ptx {
                    (support.ptx, "PTX")
                } else {
                    (support.lto_ir, "LTO-IR")
                };
                Diagnosis {
                    cause: format!(
                        "the first start is slow, since {name} reaches {gpu} only through {form} in {count} of {}",
                        plural(support.fatbins(), "fatbin")
                    ),
                    symptom: SEEMS_TO_HANG.into(),
                    fix: match self.precompile(ptx_bytes) {
                        Some(fix) if is_ptx => format!("{fix}, or {}", self.rebuild(device.file)),
                        _ if is_ptx => self.rebuild(device.file),
                        _ => "keep the library's JIT cache between runs".into(),
                    },
                }
            }
        }
    }

    fn blame_build(&self, device: &DeviceFile, support: &Support) -> Diagnosis {
        let DeviceFile {
            input,
            file,
            coverage,
            label: name,
            ..
        } = device;
        let (gpu, weights) = (self.gpu_name(), &support.weights);
        let symptom = NO_KERNEL_IMAGE.into();
        if let Some(note) = input
            .pruned
            .iter()
            .find(|note| note.explains_lack_of(self.gpu, file))
        {
            return Diagnosis {
                cause: format!("{name} was pruned for {note}, and lacks code for {gpu}"),
                symptom,
                fix: "reinstall the original, and prune it again with this GPU in the list".into(),
            };
        }
        let held = coverage.describe_images_lacking(self.gpu);
        let cause = if support.missing == support.fatbins() {
            format!("{name} has no code for {gpu}; it holds {held}")
        } else {
            format!(
                "{name} has no code for {gpu} in {} of {}, which have {}% of its kernels and hold {held}",
                support.missing,
                plural(support.fatbins(), "fatbin"),
                weights.missing * 100 / weights.total().max(1)
            )
        };
        Diagnosis {
            cause,
            symptom,
            fix: self.rebuild(file),
        }
    }

    fn rebuild(&self, file: &File) -> String {
        if self.gpu == FUTURE_GPU {
            return "rebuild with PTX for the newest plain architecture".into();
        }
        let mut able = Toolkit::all()
            .iter()
            .filter(|toolkit| toolkit.sms.contains(&self.gpu));
        let (first, major) = (able.next(), file.cuda_major.unwrap_or(0));
        let toolkit = match (first, able.next_back().or(first)) {
            (_, Some(last)) if last.version.0 < major => {
                format!(" and CUDA {} or older", last.version)
            }
            (Some(first), _) if first.version.0 >= major => {
                format!(" and CUDA {} or newer", first.version)
            }
            _ => String::new(),
        };
        if is_nvidias(file_name(&file.name)) {
            return format!("install a release of it for this GPU{toolkit}");
        }
        format!(
            "use a build for this GPU, or rebuild with {} among the architectures{toolkit}",
            self.gpu.0
        )
    }

    fn blame_driver(
        &self,
        device: &DeviceFile,
        support: &Support,
        (driver, need): (Driver, Need),
        ptx_bytes: u64,
    ) -> Diagnosis {
        let (name, gpu) = (&device.label, self.gpu_name());
        // PTX that only some specialised kernels have is no reason for a newer driver.
        let is_relevant = |other: &&Need| {
            support.weights.blocked_jit > 0 || !matches!(other.cause, Cause::Ptx(_))
        };
        let enough = support
            .needs
            .iter()
            .find(is_relevant)
            .map_or(need.driver, |other| other.driver.max(need.driver));
        let (cause, symptom, other_fix) = match need.cause {
            Cause::Zstd => {
                let count = device
                    .file
                    .images()
                    .filter(|image| image.codec == Codec::Zstd)
                    .count();
                let repair =
                    format!("run `cuship recompress PATH --min-driver {driver} --in-place`");
                (
                    format!(
                        "{name} holds {} compressed with zstd",
                        plural(count, "image")
                    ),
                    "device kernel image is invalid",
                    (enough == need.driver).then_some(repair),
                )
            }
            Cause::Ptx(version) => (
                format!(
                    "{name} reaches {gpu} only through PTX {version} in {} of {}",
                    support.blocked,
                    plural(support.fatbins(), "fatbin")
                ),
                "the provided PTX was compiled with an unsupported toolchain",
                self.precompile(ptx_bytes)
                    .or_else(|| Some(format!("rebuild with a cubin for {}", self.gpu))),
            ),
            _ => (
                format!("{name} was built with {}", need.cause),
                "CUDA driver version is insufficient for CUDA runtime version, or the device kernel image is invalid",
                Some(format!(
                    "use a build for CUDA {}",
                    driver.toolkit().version.0
                )),
            ),
        };
        let shortfall = if self.is_jetson() {
            format!(
                "CUDA {}, and this JetPack has {}",
                need.driver.toolkit().version,
                driver.toolkit().version
            )
        } else {
            format!("driver {}, not {driver}", need.driver)
        };
        let fixes: Vec<String> = self
            .driver_fixes(enough, need)
            .into_iter()
            .chain(other_fix)
            .collect();
        Diagnosis {
            cause: format!("{cause}, which needs {shortfall}"),
            symptom: symptom.into(),
            fix: fixes.join(", or "),
        }
    }

    /// The ways to get what this driver branch has.
    fn driver_fixes(&self, wanted: Driver, need: Need) -> Vec<String> {
        let cuda = wanted.toolkit().version;
        let compat = format!("install cuda-compat-{}-{}", cuda.0, cuda.1);
        if self.is_jetson() {
            return vec![
                format!("use a JetPack with CUDA {cuda} or newer"),
                format!("{compat} for Jetson"),
            ];
        }
        if Driver::last_for_gpu(self.gpu).is_some_and(|last| last < wanted) {
            return Vec::new();
        }
        let mut fixes = vec![format!("update the driver to {wanted} or newer")];
        // zstd has a simpler way out.
        if need.cause != Cause::Zstd {
            match self.names.is_data_centre(self.gpu) {
                Some(true) => fixes.push(compat),
                None if Gpu::find(self.gpu).is_some_and(Gpu::takes_cuda_compat) => {
                    fixes.push(format!("on a data-centre GPU {compat}"))
                }
                _ => {}
            }
        }
        fixes
    }

    pub(super) fn amd_only(&self, what: &str) -> Diagnosis {
        Diagnosis {
            cause: format!("there is no code for {}, only {what}", self.gpu_name()),
            symptom: "no HIP or ROCm device is found".into(),
            fix: "use the build for CUDA".into(),
        }
    }
}
