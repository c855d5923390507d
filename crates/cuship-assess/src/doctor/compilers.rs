//! The compilers that programs use while they run, which must know the GPU and suit the driver.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cuship_arch::{Driver, Sm, Toolkit, Version};
use cuship_inventory::libraries::{is_nvidias, original_stem};
use regex::bytes::Regex;

use super::Report;
use super::python::top_in_site;
use super::scene::{Scene, Target};
use crate::Diagnosis;
use crate::loader::object::file_name;
use crate::loader::search::{Answer, Found, Process};

/// What a program takes from a compiler.
#[derive(Clone, Copy, PartialEq)]
enum Product {
    Cubin,
    Ptx,
    /// PTX, if the compiler does not know the GPU.
    Either,
}

/// A compiler as one program uses it.
struct Use {
    name: &'static str,
    user: String,
    /// Of several, the program is taken to pick one that suits.
    toolkits: Vec<&'static Toolkit>,
    product: Product,
}

pub(crate) fn examine<'p>(
    scene: &Scene,
    processes: impl Iterator<Item = &'p Process>,
    targets: &[Target],
    report: &mut Report,
) -> Vec<Diagnosis> {
    let mut uses = assemblers(scene);
    uses.extend(nvvm(scene));
    uses.extend(processes.flat_map(|process| libraries(scene, process)));
    let (machine, mut problems) = (scene.machine, BTreeMap::new());
    for used in &uses {
        for &(gpu, driver) in targets {
            let gpu_name = machine.gpu_names.describe(gpu);
            match used.judge(gpu, &gpu_name, driver) {
                Some((true, problem)) => _ = problems.entry((used.name, gpu)).or_insert(problem),
                Some((false, doubt)) => report.notes.push(format!(
                    "{}, so kernels that are compiled at run time may fail",
                    doubt.cause
                )),
                None => {}
            }
        }
    }
    problems.into_values().collect()
}

fn toolkit(release: Version) -> Option<&'static Toolkit> {
    Toolkit::find(release).ok()
}

/// By the banner in a compiler's file.
pub(super) fn release_in(scene: &Scene, path: &Path) -> Option<&'static Toolkit> {
    static RELEASE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"Cuda compilation tools, release ([0-9]+\.[0-9]+)").expect("valid")
    });
    let data = scene.loader.root.read(path)?;
    toolkit(
        str::from_utf8(&RELEASE.captures(&data)?[1])
            .ok()?
            .parse()
            .ok()?,
    )
}

/// Python code that calls NVVM gets PTX from it, which goes to the driver unless a binding for nvJitLink is there.
fn nvvm(scene: &Scene) -> Option<Use> {
    let source = scene
        .python
        .loaders_of("nvvmCompileProgram", |source| {
            file_name(source).contains("nvvm")
        })
        .next()?;
    let mut copies: Vec<PathBuf> = scene
        .loader
        .installed
        .iter()
        .filter(|found| original_stem(found.object.name()) == "libnvvm")
        .map(|found| found.path.clone())
        .collect();
    if copies.is_empty() {
        copies.extend(
            scene
                .machine
                .variables
                .get("CUDA_HOME")
                .map(|home| Path::new(home).join("nvvm/lib64/libnvvm.so")),
        );
    }
    let has_linker =
        scene.loader.installed.iter().any(|found| {
            found.object.is_python_module && file_name(&found.path).contains("nvjitlink")
        });
    Some(Use {
        name: "NVVM",
        user: file_name(top_in_site(source)?).to_owned(),
        toolkits: copies
            .iter()
            .filter_map(|path| release_in(scene, path))
            .collect(),
        product: if has_linker {
            Product::Either
        } else {
            Product::Ptx
        },
    })
}

/// A ptxas in a Python package is there to be run, unless a variable names another.
fn assemblers(scene: &Scene) -> Vec<Use> {
    let release = |path: &Path| release_in(scene, path);
    let variables = scene
        .machine
        .variables
        .iter()
        .filter(|(name, _)| name.contains("PTXAS") && name.ends_with("_PATH"));
    let chosen: Vec<_> = variables
        .filter_map(|(_, path)| release(path.as_ref()))
        .collect();
    let mut by_package = BTreeMap::<String, Vec<_>>::new();
    for found in scene
        .loader
        .installed
        .iter()
        .filter(|_| !scene.machine.gpus.is_empty())
    {
        if file_name(&found.path).starts_with("ptxas") && top_in_site(&found.path).is_some() {
            by_package
                .entry(scene.package_of(found).unwrap_or_default())
                .or_insert(chosen.clone())
                .extend(release(&found.path));
        }
    }
    by_package
        .into_iter()
        .map(|(user, toolkits)| Use {
            name: "ptxas",
            user,
            toolkits,
            product: Product::Cubin,
        })
        .collect()
}

/// NVRTC spells its release out in the name of its part, and nvJitLink in those of its functions.
fn release_of(library: &Found) -> Option<&'static Toolkit> {
    match library.object.parts.first() {
        Some(part) => {
            let mut names = [&part.soname, library.object.name()].into_iter();
            toolkit(
                names
                    .find_map(|name| name.split_once(".so."))?
                    .1
                    .parse()
                    .ok()?,
            )
        }
        None => {
            let by_function = Toolkit::all().iter().rfind(|Toolkit { version, .. }| {
                library
                    .object
                    .exports(&format!("__nvJitLinkCreate_{}_{}", version.0, version.1))
            });
            let whole = cuship_inventory::parts::whole_version(file_name(&library.object.path));
            by_function.or_else(|| toolkit(whole?.parse().ok()?))
        }
    }
}

fn libraries(scene: &Scene, process: &Process) -> Vec<Use> {
    let mut uses = Vec::new();
    for file in process
        .files
        .iter()
        .filter(|file| !is_nvidias(file.found.object.name()))
    {
        let user = &file.found.object;
        for need in &file.needs {
            let (name, product) = match (
                original_stem(&need.name),
                user.imports("nvrtcGetPTX"),
                user.imports("nvrtcGetCUBIN"),
            ) {
                ("libnvrtc", true, true) => ("NVRTC", Product::Either),
                // A package that takes cubins may still ask for PTX elsewhere, as to find headers.
                ("libnvrtc", true, false) if scene.python.mentions(&file.found.path, "etCUBIN") => {
                    ("NVRTC", Product::Either)
                }
                ("libnvrtc", true, false) => ("NVRTC", Product::Ptx),
                ("libnvrtc", false, true) => ("NVRTC", Product::Cubin),
                ("libnvrtc", false, false) if !user.dynamic.needed.contains(&need.name) => {
                    ("NVRTC", Product::Cubin)
                }
                ("libnvJitLink", ..)
                    if user
                        .imports
                        .iter()
                        .any(|import| import.name.contains("GetLinkedCubin")) =>
                {
                    ("nvJitLink", Product::Cubin)
                }
                _ => continue,
            };
            if let Answer::Loaded(index) = need.answer {
                let toolkits = release_of(&process.files[index].found)
                    .into_iter()
                    .collect();
                uses.push(Use {
                    name,
                    user: file_name(&file.found.path).to_owned(),
                    toolkits,
                    product,
                });
            }
        }
    }
    uses
}

impl Use {
    /// What is wrong, and whether that is sure to do harm.
    fn judge(&self, gpu: Sm, gpu_name: &str, driver: Option<Driver>) -> Option<(bool, Diagnosis)> {
        let Self {
            name,
            user,
            product,
            ..
        } = self;
        let is_too_new_for =
            |toolkit: &Toolkit| toolkit.sms.first().is_some_and(|&oldest| gpu < oldest);
        // PTX for an older GPU serves a newer one.
        let knows = |toolkit: &&Toolkit| {
            toolkit.sms.contains(&gpu) || (*product == Product::Ptx && !is_too_new_for(toolkit))
        };
        let needed = |toolkit: &Toolkit| match product {
            Product::Ptx => Driver::for_ptx(toolkit.ptx),
            Product::Cubin | Product::Either => Driver::for_cuda_major(toolkit.version.0),
        };
        let Some(best) = self
            .toolkits
            .iter()
            .copied()
            .filter(knows)
            .min_by_key(|toolkit| needed(toolkit))
        else {
            let newest = *self.toolkits.iter().max_by_key(|toolkit| toolkit.version)?;
            let mut able = Toolkit::all()
                .iter()
                .filter(|toolkit| toolkit.sms.contains(&gpu));
            let is_dropped = is_too_new_for(newest);
            let release = if is_dropped {
                format!("{} or older", able.next_back()?.version)
            } else {
                format!("{} or newer", able.next()?.version)
            };
            let variable = if *name == "ptxas" {
                "; Triton takes its path from TRITON_PTXAS_PATH"
            } else {
                ""
            };
            return Some((
                is_dropped || *product == Product::Cubin,
                Diagnosis {
                    cause: format!(
                        "{user} compiles kernels with the {name} of CUDA {}, which does not know {gpu_name}",
                        newest.version
                    ),
                    symptom: format!(
                        "the architecture {gpu} is not defined, or is an invalid value"
                    ),
                    fix: format!("use the {name} of CUDA {release}{variable}"),
                },
            ));
        };
        let driver = driver.filter(|&driver| driver < needed(best))?;
        Some((
            true,
            Diagnosis {
                cause: format!(
                    "{user} compiles kernels with the {name} of CUDA {}, whose output needs driver {}, not {driver}",
                    best.version,
                    needed(best)
                ),
                symptom: if *product == Product::Ptx {
                    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION (222)"
                } else {
                    "device kernel image is invalid"
                }
                .into(),
                fix: format!(
                    "use the {name} of CUDA {}, or update the driver to {} or newer",
                    driver.toolkit().version,
                    needed(best)
                ),
            },
        ))
    }
}
