//! The pinned toolkits, peers and real inputs.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::dev_directory;

pub(crate) const COMPILER: &str = "cuda-nvcc-tools cuda-nvcc-impl";
const LIBRARIES: &str =
    "cuda-cudart-dev cuda-cudart-static libnvjitlink-dev cuda-nvrtc-dev cuda-driver-dev";
const PYTHON_TOOLS: &str = "auditwheel==6.8.2 ziglang==0.15.2 cubloaty==0.2.0b1 maturin==1.17.0 mypy==2.5.0 playwright==1.66.1 ruff==0.17.8 twine==7.0.0 uv==0.13.15 wheel==0.48.0";

/// For `--concat` and Tile IR. conda-forge does not have this release.
const NVCC_13_5: &str = "nvidia-cuda-nvcc==13.5.37 nvidia-cuda-crt==13.5.79 nvidia-nvvm==13.5.79 \
    nvidia-cuda-runtime==13.5.76 nvidia-cuda-cccl==13.3.5.0.6 nvidia-cuda-tileiras==13.5.79 \
    nvidia-nvjitlink==13.5.79 nvidia-cuda-cuobjdump==13.5.76";

/// cuobjdump 13 gives up on a file with cubins for Kepler, and on some others from older toolkits.
const OLD_CUOBJDUMP: &str = "--no-deps cuda-cuobjdump=12.2.140";

/// What `pip install torch==2.11.0` puts in `torch` and `nvidia`, and cuVS.
const WHEELS: &str = "torch==2.11.0 libcuvs-cu13==26.10.0 nvidia-cusparse==12.6.3.3 nvidia-curand==10.4.0.35 \
    nvidia-nccl-cu13==2.28.9 nvidia-cublas==13.1.0.3 nvidia-cufft==12.0.0.61 nvidia-cusolver==12.0.4.66 \
    nvidia-cuda-nvrtc==13.0.88 nvidia-nvjitlink==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cuda-cupti==13.0.85 \
    nvidia-cufile==1.15.1.6 nvidia-nvtx==13.0.85 nvidia-cudnn-cu13==9.19.0.56 nvidia-cusparselt-cu13==0.8.0 \
    nvidia-nvshmem-cu13==3.4.5";

/// Runs `install` unless `directory` was finished before from the same `pins`.
pub(crate) fn once(
    sh: &Shell,
    directory: &Path,
    pins: &str,
    install: impl FnOnce(Vec<&str>) -> Result<()>,
) -> Result<()> {
    let stamp = directory.join("pins.txt");
    if sh.read_file(&stamp).is_ok_and(|done| done == pins) {
        return Ok(());
    }
    sh.remove_path(directory)?;
    install(pins.split_whitespace().collect())?;
    Ok(sh.write_file(stamp, pins)?)
}

pub(crate) fn conda(sh: &Shell, prefix: &Path, pins: &str) -> Result<()> {
    once(sh, prefix, pins, |pins| {
        cmd!(sh, "micromamba create --yes --quiet --override-channels -c conda-forge -p {prefix} {pins...}")
            .run()
            .context("micromamba is missing, or could not install these")
    })
}

/// Downloads wheels for Linux on x86-64, or for `platform`, into `directory`.
pub(crate) fn wheels(
    sh: &Shell,
    directory: &Path,
    pins: &str,
    platform: Option<&str>,
) -> Result<()> {
    let linux = [
        "_2_28", "_2_27", "_2_25", "_2_24", "_2_18", "2014", "2010", "1",
    ]
    .map(|tag| format!("manylinux{tag}_x86_64"));
    let platforms = platform
        .map_or(linux.to_vec(), |platform| vec![platform.to_owned()])
        .into_iter()
        .map(|tag| format!("--platform={tag}"));
    once(sh, directory, pins, |pins| {
        Ok(cmd!(sh, "python3 -m pip download --quiet --no-deps --only-binary :all: --python-version 3.12 {platforms...} -d {directory} {pins...}").run()?)
    })
}

pub(crate) fn unpack(sh: &Shell, wheels: &Path, directory: &Path, pins: &str) -> Result<()> {
    once(sh, directory, pins, |_| {
        sh.create_dir(directory)?;
        let wheels = sh
            .read_dir(wheels)?
            .into_iter()
            .filter(|path| path.extension().is_some_and(|extension| extension == "whl"));
        wheels
            .into_iter()
            .try_for_each(|wheel| Ok(cmd!(sh, "unzip -qo {wheel} -d {directory}").quiet().run()?))
    })
}

pub(crate) fn toolkits(sh: &Shell) -> Result<()> {
    let root = dev_directory().join("toolkits");
    for version in ["12.8", "13.0"] {
        conda(
            sh,
            &root.join(format!("cuda-{version}")),
            &format!(
                "cuda-version={version} {COMPILER} {LIBRARIES} libnvjitlink={version} cuda-nvrtc={version}"
            ),
        )?;
    }
    for version in ["12.1", "12.4", "12.9", "13.2"] {
        conda(
            sh,
            &root.join(format!("nvcc-{version}")),
            &format!("cuda-version={version} {COMPILER}"),
        )?;
    }
    let newest = root.join("nvcc-13.5");
    once(sh, &newest, NVCC_13_5, |pins| {
        Ok(cmd!(
            sh,
            "python3 -m pip install --quiet --no-deps --target {newest} {pins...}"
        )
        .run()?)
    })?;
    conda(
        sh,
        &root.join("peers"),
        "cuda-nvprune=13.2 cuda-cuobjdump=13.2 cuda-cuxxfilt=13.2 cuda-nvdisasm=13.2",
    )?;
    conda(sh, &root.join("cuobjdump-12.2"), OLD_CUOBJDUMP)?;
    conda(
        sh,
        &root.join("cublas-12.8"),
        &format!("cuda-version=12.8 {COMPILER} {LIBRARIES} libcublas-dev libcublas-static"),
    )?;
    conda(
        sh,
        &root.join("clang"),
        "clangxx=20 cuda-version=12.8 libcurand-dev",
    )?;
    conda(
        sh,
        &root.join("linters"),
        "actionlint=1.7.12 rattler-build=0.63",
    )?;
    wheels(
        sh,
        &root.join("backends"),
        "scikit-build-core==1.2.1 setuptools==80.9.0 packaging pathspec",
        None,
    )?;
    conda(sh, &root.join("cmake"), "cmake=4.4")?;
    conda(sh, &root.join("crane"), "crane")?;
    // auditwheel refuses Debian 12's patchelf, which the other tests use.
    conda(sh, &root.join("patchelf"), "patchelf=0.17")?;
    conda(sh, &root.join("glibc-2.17"), "sysroot_linux-64=2.17")?;
    // maturin asks for the crates of every platform, and tests must not reach the network.
    cmd!(sh, "cargo fetch --locked").run()?;
    let python = root.join("python");
    once(sh, &python, PYTHON_TOOLS, |pins| {
        cmd!(sh, "python3 -m venv {python}").run()?;
        Ok(cmd!(sh, "{python}/bin/pip install --quiet {pins...}").run()?)
    })
}

pub(crate) fn inputs(sh: &Shell) -> Result<()> {
    toolkits(sh)?;
    let root = dev_directory().join("inputs");
    wheels(sh, &root.join("wheels"), WHEELS, None)?;
    unpack(sh, &root.join("wheels"), &root.join("unpacked"), WHEELS)?;
    wheels(sh, &root.join("amd"), "cupy-rocm-5-0==13.3.0", None)?;
    wheels(
        sh,
        &root.join("cuda-11"),
        "nvidia-curand-cu11==10.2.10.91",
        None,
    )?;
    wheels(sh, &root.join("older"), "libcuvs-cu13==26.8.*", None)?;
    wheels(
        sh,
        &root.join("windows"),
        "nvidia-curand==10.4.0.35",
        Some("win_amd64"),
    )?;
    wheels(
        sh,
        &root.join("xgboost"),
        "xgboost==3.2.0",
        Some("win_amd64"),
    )?;
    wheels(
        sh,
        &root.join("aarch64"),
        "nvidia-curand==10.4.0.35",
        Some("manylinux_2_27_aarch64"),
    )?;
    conda(
        sh,
        &root.join("static"),
        "--no-deps libcusparse-static=12.5.8 libcublas-static=12.8",
    )
}
