//! The files that may be loaded together, and all that is known of them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cuship_arch::{Driver, Sm};
use cuship_inventory::libraries::{Library, is_nvidias, original_stem};
use cuship_inventory::{File, FileId, Input};
use foldhash::HashSet;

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
        }
    }

    pub(crate) fn has_device_code(&self, found: &Found) -> bool {
        self.with_device_code.contains(&found.object.path)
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
