//! NVIDIA's compiler from PTX to cubins, and its linker.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use cuship_arch::{Driver, Target, Toolkit, Version};
use cuship_base::{Error, Fault, first_few, invalid};
use cuship_disk::ScratchDirectory;

use super::{Blocked, Obstacle, arch_name};

/// One installed ptxas.
#[derive(Debug, Clone)]
pub struct Ptxas {
    path: PathBuf,
    /// The linker of the same toolkit, which NVIDIA's wheels for CUDA 12 lack.
    nvlink: Option<PathBuf>,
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
                nvlink: absolute
                    .canonicalize()
                    .ok()
                    .map(|real| real.with_file_name("nvlink"))
                    .filter(|nvlink| nvlink.is_file()),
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
    pub(crate) fn choose(
        all: &[Self],
        ptx: Version,
        target: Target,
        allowed: Driver,
        must_link: bool,
    ) -> Result<usize, Blocked> {
        let able = all.iter().enumerate().filter(|(_, ptxas)| {
            ptxas.knows(ptx, target) && (!must_link || ptxas.nvlink.is_some())
        });
        let best = able.min_by_key(|(_, ptxas)| (ptxas.release.0, Reverse(ptxas.release)));
        let suitable = Toolkit::all()
            .iter()
            .filter(|toolkit| can_compile(toolkit, ptx, target));
        let install = suitable
            .map(|toolkit| toolkit.version)
            .min_by_key(|release| (release.0, Reverse(*release)));
        let how_to_install = if must_link {
            how_to_install_with_linker
        } else {
            how_to_install
        };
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
                "no ptxas was found that compiles PTX {ptx} for {}{}; {}",
                arch_name(target),
                if must_link {
                    " and has nvlink beside it"
                } else {
                    ""
                },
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
        run(
            Command::new(&self.path).args(options).arg("module.ptx"),
            target,
            directory.path(),
        )
    }

    /// Links relocatable cubins into one that a GPU can load, or else gives the linker's message.
    pub(super) fn link(
        &self,
        cubins: &[Vec<u8>],
        target: Target,
    ) -> io::Result<Result<Vec<u8>, String>> {
        let directory = ScratchDirectory::new()?;
        let mut command = Command::new(self.nvlink.as_ref().ok_or(io::ErrorKind::NotFound)?);
        for (index, cubin) in cubins.iter().enumerate() {
            let name = format!("{index}.cubin");
            fs::write(directory.path().join(&name), cubin)?;
            command.arg(name);
        }
        run(&mut command, target, directory.path())
    }
}

fn run(
    command: &mut Command,
    target: Target,
    directory: &Path,
) -> io::Result<Result<Vec<u8>, String>> {
    command.current_dir(directory).args([
        &format!("-arch={}", arch_name(target)),
        "-m64",
        "-o",
        "module.cubin",
    ]);
    let output = super::process::output(command)?;
    let cubin = fs::read(directory.join("module.cubin")).ok();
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
        format!("the compiler made no cubin ({})", output.status)
    })))
}

fn how_to_install_with_linker(release: Version) -> String {
    format!(
        "run `conda install cuda-nvcc-tools={release}` in another environment, and name its ptxas with --ptxas"
    )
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
