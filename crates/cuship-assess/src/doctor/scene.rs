//! The files that may be loaded together, and all that is known of them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cuship_arch::{Driver, Sm};
use cuship_inventory::libraries::{Library, is_nvidias, original_stem};
use cuship_inventory::{File, FileId, Input};
use foldhash::{HashMap, HashSet};

use super::owners::Owners;
use super::python::{Python, top_in_site};
use crate::loader::Machine;
use crate::loader::object::file_name;
use crate::loader::root::Root;
use crate::loader::search::{Found, Loader};

pub(crate) struct Scene<'s> {
    pub inputs: &'s [Input],
    pub machine: &'s Machine,
    pub loader: Loader<'s>,
    pub owners: Owners,
    pub python: Python<'s>,
    /// The files that the user named, or that a command was seen to open. Links are resolved, here and below.
    pub named: HashSet<PathBuf>,
    with_device_code: HashSet<PathBuf>,
    /// The major version of CUDA that built the device code of each Python package, by its directory.
    cuda_majors: HashMap<PathBuf, u16>,
}

/// A GPU, and the driver that counts for it, which may be an image's own.
pub(crate) type Target = (Sm, Option<Driver>);

/// Whether it is the driver's, the toolkit's, or some framework's back end for CUDA.
pub(crate) fn is_for_cuda(soname: &str) -> bool {
    is_nvidias(soname) || original_stem(soname).contains("cuda")
}

/// Whether every CUDA toolkit has it, as opposed to an add-on such as cuDNN or TensorRT.
pub(crate) fn is_in_toolkit(soname: &str) -> bool {
    Library::of(soname).is_some_and(|library| library.extra.is_some())
}

/// Where a program finds a file of an input.
pub(crate) fn path_of(root: &Root, input: &Input, file: &File) -> PathBuf {
    root.absolute(
        &input
            .on_disk(file)
            .unwrap_or_else(|| Path::new("/").join(&input.entry(file.location).path)),
    )
}

impl<'s> Scene<'s> {
    pub(crate) fn new(
        inputs: &'s [Input],
        unreached: &BTreeSet<FileId>,
        named: &[PathBuf],
        root: &'s Root<'s>,
        machine: &'s Machine,
    ) -> Self {
        let (mut linked, mut sources, mut with_device_code) =
            (Vec::new(), BTreeSet::new(), HashSet::default());
        let mut cuda_majors = HashMap::default();
        for (index, input) in inputs.iter().enumerate() {
            for (number, file) in input
                .files
                .iter()
                .enumerate()
                .filter(|(_, file)| file.hidden_by.is_none())
            {
                let path = || path_of(root, input, file);
                if file.name.ends_with(".py") {
                    sources.insert(path());
                } else if file.format.is_linked()
                    && !unreached.contains(&FileId {
                        input: index,
                        file: number,
                    })
                {
                    linked.push(path());
                    cuda_majors.extend(
                        top_in_site(&path())
                            .map(Path::to_owned)
                            .zip(file.cuda_major),
                    );
                    if file.is_stub || file.fatbins().next().is_some() {
                        with_device_code.extend(root.resolve(&path()));
                    }
                }
            }
        }
        let loader = Loader::new(root, &linked, machine);
        Self {
            inputs,
            machine,
            owners: Owners::read(root, &loader.installed),
            loader,
            python: Python::new(root, sources),
            named: named.iter().filter_map(|path| root.resolve(path)).collect(),
            with_device_code,
            cuda_majors,
        }
    }

    pub(crate) fn has_device_code(&self, found: &Found) -> bool {
        self.with_device_code.contains(&found.object.path)
    }

    /// The major version of CUDA, if the device code of all Python packages agrees on one.
    pub(crate) fn cuda_major(&self) -> Option<u16> {
        let majors = || self.cuda_majors.values().copied();
        majors()
            .min()
            .filter(|&oldest| majors().all(|major| major == oldest))
    }

    /// The sonames that would do for a file which puts the name of a library together when it runs.
    /// Its package's requirements tell the release, or else the toolkit that built its device code.
    pub(crate) fn sonames_for(&self, found: &Found, library: &Library) -> Vec<String> {
        let required = self
            .owners
            .required_soname(self.loader.root, found, library);
        let by_toolkit =
            || Some(library.sonames_in(*self.cuda_majors.get(top_in_site(&found.path)?)?));
        required
            .map(|soname| vec![soname])
            .or_else(by_toolkit)
            .unwrap_or_default()
    }

    /// Whether the file itself holds CUDA code, or links to or opens a CUDA library.
    pub(crate) fn uses_cuda(&self, found: &Found) -> bool {
        let object = &found.object;
        self.has_device_code(found)
            || object.static_runtime.is_some()
            || object.mentions.iter().any(|mention| mention.is_essential)
            || object.dynamic.needed.iter().any(|name| is_for_cuda(name))
    }

    /// The distribution that installed a file, or else its Python package.
    pub(crate) fn package_of(&self, found: &Found) -> Option<String> {
        let owner = self
            .owners
            .of(self.loader.root, found)
            .first()
            .map(|claim| claim.name.clone());
        owner.or_else(|| {
            Some(
                file_name(top_in_site(&found.path).or(self.python.package_of(&found.path))?)
                    .to_owned(),
            )
        })
    }
}
