//! Which CUDA release added each symbol, from the releases themselves.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};
use cuship_arch::{Toolkit, Version};
use cuship_elf::Elf;
use xshell::{Shell, cmd};

use crate::{dev_directory, install};

const HEADER: &str = "\
# Symbols that CUDA 12.0 lacks, and the versions of LTO-IR that later releases of nvcc write.
# Made by `cargo xtask symbols` from NVIDIA's wheels and conda-forge's packages.
#
# library, the last release seen without it, the first seen with it, name
";

pub(crate) fn derive(sh: &Shell) -> Result<()> {
    let mut table = HEADER.to_owned();
    for library in ["libcudart", "libnvJitLink", "libnvrtc", "libcuda", "LTO-IR"] {
        let (mut known, mut previous) = (BTreeSet::new(), None);
        for release in Toolkit::all()
            .iter()
            .map(|toolkit| toolkit.version)
            .filter(|&version| version >= Version(12, 0))
        {
            // A gap is safe: each row says only what was seen.
            let Ok(names) = names_in(sh, library, release)
                .inspect_err(|error| println!("no {library} of {release}: {error}"))
            else {
                continue;
            };
            for name in names.into_iter().filter(|name| known.insert(name.clone())) {
                if let Some(previous) = previous {
                    writeln!(
                        table,
                        "{} {previous} {release} {name}",
                        library.replace("LTO-IR", "libnvJitLink")
                    )?;
                }
            }
            previous = Some(release);
        }
    }
    Ok(sh.write_file("crates/cuship-inventory/data/symbols.txt", table)?)
}

fn names_in(sh: &Shell, library: &str, release: Version) -> Result<BTreeSet<String>> {
    let directory = dev_directory().join(format!("releases/{release}/{library}"));
    let wheel = match library {
        "LTO-IR" => return lto_ir_version(sh, &directory, release),
        "libcuda" => None,
        "libcudart" => Some("nvidia-cuda-runtime"),
        "libnvrtc" => Some("nvidia-cuda-nvrtc"),
        _ => Some("nvidia-nvjitlink"),
    };
    if let Some(wheel) = wheel {
        let pin = format!(
            "{wheel}{}=={release}.*",
            if release.0 == 12 { "-cu12" } else { "" }
        );
        install::wheels(sh, &directory.join("wheel"), &pin, None)?;
        install::unpack(sh, &directory.join("wheel"), &directory.join("files"), &pin)?;
    } else {
        install::conda(
            sh,
            &directory,
            &format!("cuda-driver-dev_linux-64={release}"),
        )?;
    }
    let pattern = format!("{library}.so*");
    let data = sh.read_binary_file(
        cmd!(sh, "find {directory} -type f -name {pattern} -print -quit").read()?,
    )?;
    let exports = Elf::parse(&data)?
        .dynamic_symbols()
        .into_iter()
        .filter(|symbol| !symbol.is_import() && symbol.symbol.kind() == cuship_elf::STT_FUNC);
    Ok(exports
        .map(|symbol| String::from_utf8_lossy(symbol.name).into_owned())
        .collect())
}

fn lto_ir_version(sh: &Shell, directory: &Path, release: Version) -> Result<BTreeSet<String>> {
    install::conda(
        sh,
        directory,
        &format!("cuda-version={release} {}", install::COMPILER),
    )?;
    let output = directory.join("probe.fatbin");
    cmd!(
        sh,
        "{directory}/bin/nvcc -fatbin -rdc=true -gencode arch=compute_80,code=lto_80 fixtures/src/fill.cu -o {output}"
    )
    .run()?;
    let data = sh.read_binary_file(output)?;
    let version = cuship_fatbin::Fatbin::parse(&data, 0)?
        .entries
        .first()
        .context("nvcc wrote no image")?
        .version;
    Ok([format!("LTO-IR-{version}")].into())
}
