//! The DLLs that Windows would not find.
//!
//! From Python 3.8 on, the `PATH` is not searched. A DLL must lie beside the file that is imported, in a
//! directory that the package adds with `os.add_dll_directory`, or in the system, or be loaded already.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cuship_base::first_few;
use cuship_binary::Format;
use cuship_inventory::File;
use cuship_inventory::libraries::is_nvidias;
use regex::bytes::Regex;

use super::Report;
use super::packages::{Installer, install_advice};
use super::scene::{Scene, is_in_toolkit, path_of};
use crate::Diagnosis;
use crate::coverage::Answer;
use crate::loader::object::file_name;

/// How the names start of the DLLs that Windows, Visual C++, Python and the GPU's driver install.
const PROVIDED: &str = include_str!("../../data/windows-dlls.txt");

/// `libcublas.so.12` for `cublas64_12.dll`.
fn as_soname(dll: &str) -> String {
    let lower = dll.to_lowercase();
    let stem = lower.trim_end_matches(".dll");
    let (name, number) = stem
        .split_once("64_")
        .or(stem.split_once('_'))
        .unwrap_or((stem, ""));
    let known = cuship_inventory::libraries::Library::all()
        .iter()
        .find(|library| library.name[3..].eq_ignore_ascii_case(name));
    // `cudart64_110` and `nvrtc64_120_0` have the minor number too.
    format!(
        "{}.so.{}",
        known.map_or(format!("lib{name}"), |library| library.name.to_owned()),
        number.get(..2).unwrap_or(number)
    )
}

pub fn is_nvidias_dll(dll: &str) -> bool {
    is_nvidias(&as_soname(dll))
}

pub(super) fn is_for_cuda(dll: &str) -> bool {
    is_nvidias_dll(dll) || dll.to_lowercase().contains("cuda")
}

struct Dlls<'d> {
    scene: &'d Scene<'d>,
    /// By their names in lower case.
    files: BTreeMap<String, Vec<(PathBuf, &'d File)>>,
}

/// A DLL that cannot be had, who needs it, and where it lies all the same.
struct Lack<'d> {
    name: &'d str,
    user: &'d Path,
    elsewhere: Option<&'d Path>,
}

pub(super) fn examine(scene: &Scene, report: &mut Report) {
    let mut dlls = Dlls {
        scene,
        files: BTreeMap::new(),
    };
    for input in scene.inputs {
        for file in input
            .files
            .iter()
            .filter(|file| file.format == Format::Windows && !file.needed.is_empty())
        {
            let path = path_of(scene.loader.root, input, file);
            dlls.files
                .entry(file_name(&path).to_lowercase())
                .or_default()
                .push((path, file));
        }
    }
    // Packages for Linux carry a few launchers for Windows.
    if dlls.files.values().flatten().count() <= scene.loader.installed.len()
        || dlls.files.keys().all(|name| name.ends_with(".exe"))
            && !scene.loader.installed.is_empty()
    {
        return;
    }
    report.linked_files += dlls.files.values().flatten().count();
    let needed: BTreeSet<String> = dlls
        .files
        .values()
        .flatten()
        .flat_map(|(_, file)| &file.needed)
        .map(|name| name.to_lowercase())
        .collect();
    let entries = dlls
        .files
        .iter()
        .filter(|(name, _)| !needed.contains(*name))
        .flat_map(|(_, files)| files);
    let entries: Vec<_> = entries
        .map(|(path, file)| (path, file, dlls.lacks(path, file)))
        .collect();
    let has_working_cuda = |package| {
        entries.iter().any(|(path, file, lacks)| {
            lacks.is_empty()
                && scene.python.package_of(path) == package
                && file.fatbins().next().is_some()
        })
    };
    // A package may do without one extension module, but hardly without all.
    let has_working_module = |package| {
        entries.iter().any(|(path, _, lacks)| {
            lacks.iter().all(|lack| is_for_cuda(lack.name))
                && scene.python.package_of(path) == package
                && path.extension() == Some("pyd".as_ref())
        })
    };
    let (mut seen, mut optional) = (BTreeSet::new(), Vec::new());
    for (path, _, lacks) in &entries {
        let Some(first) = lacks.first() else { continue };
        let is_start = match path.extension().and_then(|extension| extension.to_str()) {
            Some("pyd") => {
                scene.python.is_imported(path) || !has_working_module(scene.python.package_of(path))
            }
            Some("exe") => scene.python.package_of(path).is_none(),
            _ => scene.named.contains(*path),
        };
        let lacks_cuda = lacks.iter().all(|lack| is_for_cuda(lack.name))
            && !is_nvidias(&as_soname(file_name(path)))
            && (lacks
                .iter()
                .any(|lack| is_in_toolkit(&as_soname(lack.name)))
                || !has_working_cuda(scene.python.package_of(path)));
        if lacks.iter().all(|lack| is_for_cuda(lack.name))
            && scene.python.loads(path, &["CUDA_PATH"])
        {
            report.unexamined.push(format!(
                "the toolkit in CUDA_PATH, where {} looks for {}",
                file_name(path),
                first.name
            ));
        } else if !(is_start || lacks_cuda) {
            optional.push(format!("{} (no {})", file_name(path), first.name));
        } else if seen.insert(first.name.to_lowercase()) {
            report.problems.push(describe(first, lacks));
        }
    }
    dlls.examine_opened(report);
    report.notes.extend((!optional.is_empty()).then(|| {
        format!(
            "taken for optional, and cannot load here: {}",
            first_few(optional, 3)
        )
    }));
    report.unexamined.push(
        "the DLLs of Windows and Visual C++, those on the PATH, and the functions in any DLL"
            .into(),
    );
}

fn describe(first: &Lack, lacks: &[Lack]) -> Diagnosis {
    let names: BTreeSet<&str> = lacks.iter().map(|lack| lack.name).collect();
    let sonames: Vec<String> = names.iter().map(|name| as_soname(name)).collect();
    let cuda = super::packages::cuda_major(sonames.iter().map(String::as_str));
    let fix = match (
        first.elsewhere.and_then(Path::parent),
        install_advice(
            sonames.iter().map(String::as_str),
            cuda,
            Installer::Pip(&[]),
        ),
    ) {
        (Some(directory), _) => format!(
            "call `os.add_dll_directory` with {} before the import",
            directory.display()
        ),
        (None, Some(advice)) => format!(
            "{advice} or install that CUDA toolkit, and call `os.add_dll_directory` with its `bin` before the import"
        ),
        (None, None) => format!("install the package that provides {}", first.name),
    };
    Diagnosis {
        cause: format!(
            "{} needs {}, which Windows does not find",
            first.user.display(),
            first_few(names, 3)
        ),
        symptom: "DLL load failed: The specified module could not be found (error 126)".into(),
        fix,
    }
}

impl<'d> Dlls<'d> {
    fn lacks(&'d self, entry: &'d Path, file: &'d File) -> Vec<Lack<'d>> {
        let (mut lacks, mut seen, mut waiting) = (Vec::new(), BTreeSet::new(), vec![(entry, file)]);
        while let Some((user, file)) = waiting.pop() {
            for name in file
                .needed
                .iter()
                .filter(|name| seen.insert(name.to_lowercase()))
            {
                let lower = name.to_lowercase();
                let copies = self.files.get(&lower).map_or(&[][..], Vec::as_slice);
                if !copies.is_empty() && self.is_loaded_before(name, entry) {
                    continue;
                }
                match copies
                    .iter()
                    .find(|(path, _)| self.is_within_reach(path, entry))
                {
                    Some((path, file)) => waiting.push((path, file)),
                    None if PROVIDED.lines().any(|start| lower.starts_with(start)) => {}
                    None => lacks.push(Lack {
                        name,
                        user,
                        elsewhere: copies.first().map(|(path, _)| path.as_path()),
                    }),
                }
            }
        }
        lacks
    }

    /// The CUDA libraries that a DLL opens by name. Windows also looks for those on the `PATH`, which is not known.
    fn examine_opened(&self, report: &mut Report) {
        static OPENED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\x00((?:cublas|cudart|cudnn|cudnn_ops|cudnn_ops_infer)64_[0-9]+\.dll)\x00")
                .expect("valid")
        });
        let library = |dll: &str| dll.split("64_").next().unwrap_or(dll).to_owned();
        for (path, file) in self.files.values().flatten() {
            let user = file_name(path);
            let is_cudnn = user.starts_with("cudnn64_");
            if !is_cudnn && is_nvidias_dll(user) {
                continue;
            }
            let Some(data) = self.scene.loader.root.read(path) else {
                continue;
            };
            let mut wanted = BTreeMap::<String, Vec<String>>::new();
            for found in OPENED.captures_iter(&data) {
                let name = String::from_utf8_lossy(&found[1]).into_owned();
                if !file
                    .needed
                    .iter()
                    .any(|linked| linked.eq_ignore_ascii_case(&name))
                {
                    wanted.entry(library(&name)).or_default().push(name);
                }
            }
            for (stem, names) in wanted {
                if names.iter().any(|name| self.files.contains_key(name)) {
                    continue;
                }
                let (name, other) = (
                    &names[0],
                    self.files.keys().find(|other| library(other) == stem),
                );
                let soname = as_soname(&name.replace("_ops_infer", "").replace("_ops", ""));
                let install = install_advice([&*soname], None, Installer::Pip(&[]))
                    .unwrap_or(format!("install {name}"));
                let diagnosis = Diagnosis {
                    cause: match other {
                        Some(other) => {
                            format!("{user} opens {name}, and only {other} is installed")
                        }
                        None => format!(
                            "{user} opens {name}, which is not in the environment, so it must be on the PATH"
                        ),
                    },
                    symptom: format!("{name} is not found or cannot be loaded"),
                    fix: format!("{install}, and put its directory on the PATH"),
                };
                if other.is_some() {
                    report.problems.push(diagnosis);
                } else {
                    report.answer = report.answer.max(Answer::Uncertain);
                    report.cautions.push(diagnosis);
                }
            }
        }
    }

    /// A plug-in is opened after the modules of its host, and so finds the DLLs that those need.
    fn is_loaded_before(&self, dll: &str, entry: &Path) -> bool {
        let modules = self.files.iter().filter(|(name, _)| name.ends_with(".pyd"));
        let mut needed = modules
            .flat_map(|(_, files)| files)
            .flat_map(|(_, module)| &module.needed);
        entry.extension() == Some("dll".as_ref())
            && needed.any(|name| name.eq_ignore_ascii_case(dll))
    }

    fn is_within_reach(&self, dll: &Path, entry: &Path) -> bool {
        let directory = dll.parent().unwrap_or(dll);
        let adds = |file: &Path, words: &[&str]| self.scene.python.loads(file, words);
        // conda's Python adds `Library/bin`, and a package that adds a directory is taken to add its own.
        Some(directory) == entry.parent()
            || directory.ends_with("Library/bin")
            || self
                .files
                .get("python.exe")
                .into_iter()
                .flatten()
                .any(|(python, _)| python.parent() == Some(directory))
            || adds(dll, &["add_dll_directory", "CDLL", "WinDLL", "LoadLibrary"])
            || super::python::top_in_site(dll).is_some_and(|top| adds(entry, &[file_name(top)]))
    }
}
