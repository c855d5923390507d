//! The GPUs that a file may meet, and their names in messages.

use cuship_arch::select::FUTURE_GPU;
use cuship_arch::{Gpu, GpuSet, Sm};
use cuship_binary::Cpu;

/// The GPUs that a file for this processor may meet. [`FUTURE_GPU`] comes last.
pub fn known_gpus(cpu: Cpu) -> impl Iterator<Item = Sm> {
    Gpu::all()
        .iter()
        .filter(move |gpu| !(gpu.tegra && cpu == Cpu::X86_64))
        .map(|gpu| gpu.sm)
        .chain([FUTURE_GPU])
}

/// `sm_90 (H100)`, or `future GPUs`.
pub fn describe(gpu: Sm) -> String {
    if gpu == FUTURE_GPU {
        "future GPUs".into()
    } else {
        Gpu::describe(gpu)
    }
}

/// As [`describe`], but in the user's own words if they named the GPU in `names`.
pub fn describe_as(names: &GpuSet, gpu: Sm) -> String {
    if gpu == FUTURE_GPU {
        describe(gpu)
    } else {
        names.describe(gpu)
    }
}
