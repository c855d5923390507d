//! Running nvcc, unless an earlier run's result still holds.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use cuship_arch::Version;
use cuship_disk::{ScratchDirectory, Staged};

use crate::manifest::{Manifest, Variant};
use crate::stamp::Stamp;
use crate::{Error, ErrorKind, hex_digest};

/// nvcc writes its working directory and its sources' paths into LTO-IR. So it runs in `/`, and
/// reaches the manifest's directory as its standard input, which has this name in every checkout.
const SOURCES: &str = "/proc/self/fd/0/";

/// A CUDA compiler that has answered `--version`.
#[derive(Debug, Clone)]
pub struct Nvcc {
    /// Absolute, or a bare name to look for on the `PATH`.
    pub path: PathBuf,
    /// The CUDA release that it belongs to.
    pub version: Version,
    /// Further options for every run, such as `-ccbin`. Paths in them must be absolute.
    pub options: Vec<String>,
    banner: String,
}

/// What a variant is compiled to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    LtoIr,
    Cubin,
}

impl Form {
    /// What nvlink can link. Under LTO it drops a target's `a` or `f`, and then refuses their instructions.
    pub(crate) fn for_trials(manifest: &Manifest) -> Self {
        if manifest.target.variant == cuship_arch::Variant::Plain {
            Self::LtoIr
        } else {
            Self::Cubin
        }
    }
}

/// A compiled variant.
pub(crate) struct Object {
    path: PathBuf,
    pub fatbin: Vec<u8>,
    pub dependencies: Vec<PathBuf>,
    pub is_new: bool,
    /// How long nvcc took, if it ran.
    pub seconds: f64,
    pub warnings: String,
}

impl Nvcc {
    /// `None` unless `path` is an nvcc that runs.
    pub fn at(path: &Path) -> Option<Self> {
        let banner =
            String::from_utf8_lossy(&Command::new(path).arg("--version").output().ok()?.stdout)
                .into_owned();
        let version = banner
            .split_once("release ")?
            .1
            .split(',')
            .next()?
            .parse()
            .ok()?;
        let path = if path.components().count() > 1 {
            std::path::absolute(path).ok()?
        } else {
            path.to_owned()
        };
        Some(Self {
            path,
            version,
            options: Vec::new(),
            banner,
        })
    }

    /// The nvcc that a build would use: `CUDACXX`, the one on the `PATH`, or that of `CUDA_HOME`.
    pub fn find() -> Option<Self> {
        let mut candidates = Vec::new();
        candidates.extend(std::env::var_os("CUDACXX").map(PathBuf::from));
        candidates.push("nvcc".into());
        for variable in ["CUDA_HOME", "CUDA_PATH"] {
            if let Some(home) = std::env::var_os(variable) {
                candidates.push(Path::new(&home).join("bin/nvcc"));
            }
        }
        candidates.push("/usr/local/cuda/bin/nvcc".into());
        candidates.iter().find_map(|path| Self::at(path))
    }

    /// Gives what nvcc printed, whether it succeeds or fails.
    fn run(
        &self,
        manifest: &Manifest,
        arguments: &[String],
        output: &Path,
    ) -> Result<String, String> {
        let mut command = Command::new(&self.path);
        command
            .args(&self.options)
            .args(arguments)
            .arg("-o")
            .arg(output)
            .current_dir("/");
        let result = File::open(&manifest.directory)
            .and_then(|sources| command.stdin(sources).output())
            .map_err(|error| format!("cannot run {}: {error}", self.path.display()))?;
        let printed = String::from_utf8_lossy(&[result.stdout, result.stderr].concat())
            .replace(SOURCES, &manifest.directory.to_string_lossy())
            .trim()
            .to_owned();
        if result.status.success() {
            Ok(printed)
        } else {
            Err(printed)
        }
    }

    /// Where the result of a run with these arguments is kept.
    fn place(&self, arguments: &[String], work: &Path, extension: &str) -> PathBuf {
        let environment =
            ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"].map(std::env::var_os);
        work.join(hex_digest(format!(
            "{:?}",
            (&self.banner, &self.options, arguments, environment)
        )))
        .with_extension(extension)
    }

    pub(crate) fn compile(
        &self,
        manifest: &Manifest,
        variant: &Variant,
        form: Form,
        work: &Path,
    ) -> Result<Object, Error> {
        let mut arguments = compile_arguments(manifest, variant, form);
        let path = self.place(&arguments, work, "fatbin");
        if let Some(stamp) = Stamp::read(&path.with_extension("json"))
            && let Ok(fatbin) = fs::read(&path)
            && stamp.still_holds(&fatbin, &manifest.directory)
        {
            return Ok(Object {
                path,
                fatbin,
                dependencies: stamp.dependencies(&manifest.directory),
                is_new: false,
                seconds: 0.0,
                warnings: String::new(),
            });
        }

        let unwritable = |error| Error::io(work, error);
        let scratch = ScratchDirectory::new().map_err(unwritable)?;
        let output = scratch.path().join("fragment.fatbin");
        let depfile = scratch.path().join("fragment.d");
        arguments.extend(["-MD".into(), "-MF".into(), depfile.display().to_string()]);
        let started = std::time::SystemTime::now();
        let warnings = self.run(manifest, &arguments, &output).map_err(|log| {
            let problem = format!("nvcc failed for {}:\n{log}", variant.label());
            Error::new(ErrorKind::Compile, &variant.source, problem)
        })?;
        let fatbin = fs::read(output).map_err(unwritable)?;
        let rule = fs::read_to_string(depfile).map_err(unwritable)?;
        let stamp = Stamp::new(&fatbin, &prerequisites(&rule), &manifest.directory, started);
        Staged::write(&path, &fatbin)
            .and_then(|()| {
                Staged::write(&path.with_extension("json"), &serde_json::to_vec(&stamp)?)
            })
            .map_err(unwritable)?;
        Ok(Object {
            path,
            fatbin,
            dependencies: stamp.dependencies(&manifest.directory),
            is_new: true,
            seconds: started.elapsed().unwrap_or_default().as_secs_f64(),
            warnings,
        })
    }

    /// Links fragments into a cubin. Fails with the log.
    pub(crate) fn link(
        &self,
        manifest: &Manifest,
        objects: &[&Object],
        work: &Path,
    ) -> Result<Vec<u8>, String> {
        let mut arguments = vec![
            "-dlink".into(),
            "-cubin".into(),
            format!("-arch={}", manifest.target),
        ];
        arguments.extend((Form::for_trials(manifest) == Form::LtoIr).then(|| "-dlto".into()));
        let mut key = arguments.clone();
        key.extend(objects.iter().map(|object| hex_digest(&object.fatbin)));
        let path = self.place(&key, work, "cubin");
        if let Ok(cubin) = fs::read(&path) {
            return Ok(cubin);
        }
        // nvcc hands its arguments to a shell, so they stay clear of whatever is in the name of `work`.
        let scratch = ScratchDirectory::new().map_err(|error| error.to_string())?;
        for (index, object) in objects.iter().enumerate() {
            let link = scratch.path().join(format!("{index}.fatbin"));
            std::os::unix::fs::symlink(&object.path, &link).map_err(|error| error.to_string())?;
            arguments.push(link.display().to_string());
        }
        let output = scratch.path().join("linked.cubin");
        self.run(manifest, &arguments, &output)?;
        fs::read(output)
            .and_then(|cubin| Staged::write(&path, &cubin).map(|()| cubin))
            .map_err(|error| error.to_string())
    }
}

fn compile_arguments(manifest: &Manifest, variant: &Variant, form: Form) -> Vec<String> {
    let as_nvcc_sees = |path: &Path| Path::new(SOURCES).join(path).display().to_string();
    let number = manifest.target.number();
    let code = if form == Form::LtoIr { "lto" } else { "sm" };
    let mut arguments = vec![
        "-fatbin".into(),
        "-rdc=true".into(),
        format!("-gencode=arch=compute_{number},code={code}_{number}"),
    ];
    for directory in &manifest.include {
        arguments.push(format!("-I{}", as_nvcc_sees(directory)));
    }
    arguments.extend_from_slice(&variant.options);
    // nvcc would resolve the path of a main file, so the source is included into an empty one.
    arguments.extend(["-x", "cu", "/dev/null", "-include"].map(String::from));
    arguments.push(as_nvcc_sees(variant.source.as_ref()));
    arguments
}

/// The files in nvcc's Make rule, which has each on a line of its own.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let list = rule.split_once(" : ").map_or("", |(_, list)| list);
    let mut files = Vec::new();
    for line in list.lines() {
        let file = line
            .trim()
            .trim_end_matches('\\')
            .trim_end()
            .replace("\\ ", " ");
        if !file.is_empty() && file != "/dev/null" {
            files.push(file.strip_prefix(SOURCES).unwrap_or(&file).into());
        }
    }
    files
}
