//! The pinned packages, and fetching one.

use std::path::Path;

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

const LIST: &str = include_str!("../../data/corpus.txt");

/// The newest glibc, as 2.N, that a wheel may ask for.
const NEWEST_GLIBC: u32 = 35;

#[derive(Clone, Copy)]
pub(super) enum Processor {
    X86_64,
    Aarch64,
    /// On x86-64.
    Windows,
}

impl Processor {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::Windows => "windows",
        }
    }
}

enum Source {
    Wheel { python: &'static str },
    Conda,
}

pub(super) struct Package {
    source: Source,
    pin: &'static str,
    pub cuda: &'static str,
    pub processor: Processor,
}

/// The packages whose line in the list holds `filter`, with one space between its columns.
pub(super) fn matching(filter: &str) -> Result<Vec<Package>> {
    let mut packages = Vec::new();
    for line in LIST.lines() {
        let columns: Vec<&str> = line.split_whitespace().collect();
        if columns.is_empty() || line.starts_with('#') || !columns.join(" ").contains(filter) {
            continue;
        }
        let (cuda, processor, pin, source) = match columns[..] {
            [cuda, processor, "pypi", pin, python] => {
                (cuda, processor, pin, Source::Wheel { python })
            }
            [cuda, processor, "conda", pin] => (cuda, processor, pin, Source::Conda),
            _ => bail!("corpus.txt has the wrong columns in `{line}`"),
        };
        let processor = match processor {
            "x86_64" => Processor::X86_64,
            "aarch64" => Processor::Aarch64,
            "windows" => Processor::Windows,
            _ => bail!("corpus.txt has an unknown processor in `{line}`"),
        };
        packages.push(Package {
            source,
            pin,
            cuda,
            processor,
        });
    }
    Ok(packages)
}

impl Package {
    /// Such as `libnpp 12.3.3 (conda-forge)`.
    pub(super) fn title(&self) -> String {
        let words: Vec<_> = self
            .pin
            .split('=')
            .filter(|word| !word.is_empty())
            .collect();
        let name_and_version = words[..2].join(" ");
        match self.source {
            Source::Wheel { .. } => name_and_version,
            Source::Conda => format!("{name_and_version} (conda-forge)"),
        }
    }

    /// Downloads it under `scratch`, and unpacks it as `tree`.
    pub(super) fn fetch(&self, sh: &Shell, scratch: &Path, tree: &Path) -> Result<()> {
        match self.source {
            Source::Wheel { python } => self.fetch_wheel(sh, python, scratch, tree),
            Source::Conda => self.fetch_conda(sh, scratch, tree),
        }
    }

    fn fetch_wheel(&self, sh: &Shell, python: &str, scratch: &Path, tree: &Path) -> Result<()> {
        let (pin, processor) = (self.pin, self.processor.name());
        let mut tags = Vec::from(["1", "2010", "2014"].map(String::from));
        tags.extend((5..=NEWEST_GLIBC).map(|minor| format!("_2_{minor}")));
        let mut platforms: Vec<_> = tags
            .iter()
            .map(|tag| format!("--platform=manylinux{tag}_{processor}"))
            .collect();
        if matches!(self.processor, Processor::Windows) {
            platforms = vec!["--platform=win_amd64".into()];
        }
        let downloads = scratch.join("downloads");
        cmd!(
            sh,
            "python3 -m pip download --quiet --no-cache-dir --no-deps"
        )
        .args(["--only-binary", ":all:", "--python-version", python, pin])
        .args(platforms)
        .arg("--dest")
        .arg(&downloads)
        .quiet()
        .run()?;
        let wheel = sh.read_dir(downloads)?.pop().context("pip saved nothing")?;
        Ok(cmd!(sh, "unzip -qo {wheel} -d {tree}").quiet().run()?)
    }

    fn fetch_conda(&self, sh: &Shell, scratch: &Path, tree: &Path) -> Result<()> {
        let platform = match self.processor {
            Processor::X86_64 => "linux-64",
            Processor::Aarch64 => "linux-aarch64",
            Processor::Windows => "win-64",
        };
        // The index of the channel is kept between packages, since it is slow to read anew.
        let index = crate::dev_directory().join("corpus-index");
        let cache = scratch.join("downloads");
        sh.create_dir(&index)?;
        sh.create_dir(&cache)?;
        std::os::unix::fs::symlink(index, cache.join("cache"))?;
        cmd!(
            sh,
            "micromamba create --yes --quiet --download-only --no-deps"
        )
        .args(["--override-channels", "-c", "conda-forge"])
        .args(["--platform", platform, self.pin, "--prefix"])
        .arg(scratch.join("prefix"))
        .env("CONDA_PKGS_DIRS", &cache)
        .env("CONDA_OVERRIDE_CUDA", self.cuda)
        .env("CONDA_OVERRIDE_GLIBC", format!("2.{NEWEST_GLIBC}"))
        .read()?;
        // micromamba unpacks what it downloads, at a depth that depends on its version.
        let unpacked = walkdir::WalkDir::new(&cache)
            .into_iter()
            .flatten()
            .find(|entry| entry.path().join("info/index.json").is_file())
            .context("micromamba unpacked nothing")?;
        Ok(std::fs::rename(unpacked.path(), tree)?)
    }
}
