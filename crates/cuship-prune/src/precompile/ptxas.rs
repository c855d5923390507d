//! NVIDIA's compiler from PTX to cubins.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use cuship_arch::{Driver, Target, Toolkit, Version};
use cuship_base::{Error, Fault, first_few, invalid};
use cuship_disk::ScratchDirectory;

use super::{Blocked, Obstacle, arch_name};

/// One installed ptxas.
#[derive(Debug, Clone)]
pub struct Ptxas {
    path: PathBuf,
    pub(crate) release: Version,
    /// All that `--version` prints, which tells builds apart.
    pub(super) banner: String,
}

impl Ptxas {
    /// Runs the program, to learn its release.
    pub fn at(path: &Path) -> Result<Self, Error> {
        let fail = |error| Fault::from(error).at(path.display());
        let absolute = std::path::absolute(path).map_err(fail)?;
        let output = Command::new(&absolute)
            .arg("--version")
            .output()
            .map_err(fail)?;
        let banner = String::from_utf8_lossy(&output.stdout).into_owned();
        let release = || {
            banner
                .split_once("Cuda compilation tools, release ")?
                .1
                .split(',')
                .next()?
                .parse()
                .ok()
        };
        match release().filter(|_| banner.contains("Ptx optimizing assembler")) {
            Some(release) => Ok(Self {
                path: absolute,
                release,
                banner,
            }),
            None => Err(invalid("it is not NVIDIA's ptxas").at(path.display())),
        }
    }

    /// The oldest driver that loads its cubins.
    pub(crate) fn driver(&self) -> Driver {
        Driver::for_cuda_major(self.release.0)
    }

    fn knows(&self, ptx: Version, target: Target) -> bool {
        // Of a release that is newer than cuship, only trying tells.
        Toolkit::find(self.release).map_or(self.release > Toolkit::newest().version, |toolkit| {
            can_compile(toolkit, ptx, target)
        })
    }

    /// The best one whose cubins load on the driver `allowed`, or else what to do about that.
    pub(super) fn choose(
        all: &[Self],
        ptx: Version,
        target: Target,
        allowed: Driver,
    ) -> Result<usize, Blocked> {
        let able = all
            .iter()
            .enumerate()
            .filter(|(_, ptxas)| ptxas.knows(ptx, target));
        let best = able.min_by_key(|(_, ptxas)| (ptxas.release.0, Reverse(ptxas.release)));
        let suitable = Toolkit::all()
            .iter()
            .filter(|toolkit| can_compile(toolkit, ptx, target));
        let install = suitable
            .map(|toolkit| toolkit.version)
            .min_by_key(|release| (release.0, Reverse(*release)));
        let advice = match best {
            Some((index, ptxas)) if ptxas.driver() <= allowed => return Ok(index),
            Some((_, ptxas)) => {
                let older = install.filter(|release| Driver::for_cuda_major(release.0) <= allowed);
                format!(
                    "ptxas {} would raise the oldest usable driver from {allowed} to {driver}; allow that with --min-driver {driver}{}",
                    ptxas.release,
                    older
                        .map(|release| format!(", or {}", how_to_install(release)))
                        .unwrap_or_default(),
                    driver = ptxas.driver(),
                )
            }
            None => format!(
                "no ptxas was found that compiles PTX {ptx} for {}; {}",
                arch_name(target),
                install.map_or("name one with --ptxas".into(), how_to_install)
            ),
        };
        Err(Obstacle::NoCompiler.since(advice))
    }

    /// The cubin, or else the compiler's message.
    pub(super) fn compile(
        &self,
        ptx: &[u8],
        target: Target,
        options: &[String],
    ) -> io::Result<Result<Vec<u8>, String>> {
        let directory = ScratchDirectory::new()?;
        fs::write(directory.path().join("module.ptx"), ptx)?;
        let output = Command::new(&self.path)
            .current_dir(directory.path())
            .args([&format!("-arch={}", arch_name(target)), "-m64"])
            .args(options)
            .args(["module.ptx", "-o", "module.cubin"])
            .stdin(Stdio::null())
            .output()?;
        let cubin = fs::read(directory.path().join("module.cubin")).ok();
        if let Some(cubin) =
            cubin.filter(|cubin| output.status.success() && cuship_elf::Elf::parse(cubin).is_ok())
        {
            return Ok(Ok(cubin));
        }
        let text = String::from_utf8_lossy(&output.stderr);
        let errors = text
            .lines()
            .filter(|line| line.contains("error") || line.contains("fatal"));
        let message = Some(first_few(errors, 2)).filter(|message| !message.is_empty());
        Ok(Err(message.unwrap_or_else(|| {
            format!("ptxas made no cubin ({})", output.status)
        })))
    }
}

fn can_compile(toolkit: &Toolkit, ptx: Version, target: Target) -> bool {
    toolkit.ptx >= ptx && toolkit.builds(target)
}

fn how_to_install(release: Version) -> String {
    // From CUDA 13, the toolkit's own wheels have no suffix.
    let suffix = if release.0 < 13 {
        format!("-cu{}", release.0)
    } else {
        String::new()
    };
    format!(
        "run `pip install 'nvidia-cuda-nvcc{suffix}=={release}.*'` in another environment, and name its ptxas with --ptxas"
    )
}
