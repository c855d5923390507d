//! Compiles a manifest of CUDA fragments into a pack for `cuship-jit`.
//!
//! ```no_run
//! use cuship_jit_build::{Manifest, Nvcc, build};
//!
//! let manifest = Manifest::read("fragments.toml".as_ref())?;
//! let nvcc = Nvcc::find().ok_or("nvcc was not found")?;
//! let built = build(&manifest, &nvcc, "target/fragments".as_ref(), &|| {})?;
//! std::fs::write("distance.pack", built.pack.as_bytes())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod comparison;
mod error;
mod manifest;
mod nvcc;
mod slots;
mod stamp;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cuship_jit::{Index, KernelSpec, Pack};
use rayon::prelude::*;

pub use comparison::Comparison;
pub use error::{Error, ErrorKind};
pub use manifest::Manifest;
use nvcc::Form;
pub use nvcc::Nvcc;

/// The result of [`build`], with what a build system needs to know of it.
pub struct Built {
    /// In memory only; [`Pack::as_bytes`] gives the file to write.
    pub pack: Pack,
    /// How many fragments were out of date.
    pub compiled: usize,
    /// The sources and headers that went into it.
    pub dependencies: BTreeSet<PathBuf>,
    /// What nvcc printed for the fragments that it compiled this time.
    pub warnings: BTreeSet<String>,
    /// What precompiling would cost instead.
    pub precompiled: Comparison,
}

/// Compiles what is out of date in `work`, in parallel, and proves by linking that every slot is filled.
pub fn build(
    manifest: &Manifest,
    nvcc: &Nvcc,
    work: &Path,
    advance: &(dyn Fn() + Sync),
) -> Result<Built, Error> {
    let work = std::fs::create_dir_all(work)
        .and_then(|()| work.canonicalize())
        .map_err(|error| Error::io(work, error))?;
    let compile_all = |form| {
        let compile = |variant| {
            let object = nvcc.compile(manifest, variant, form, &work)?;
            if form == Form::LtoIr {
                advance();
            }
            Ok(object)
        };
        // Collected in order, so that the error reported does not depend on the threads.
        let results: Vec<_> = manifest
            .variants
            .par_iter()
            .with_max_len(1)
            .map(compile)
            .collect();
        results.into_iter().collect::<Result<Vec<_>, Error>>()
    };
    let objects = compile_all(Form::LtoIr)?;
    let cubins = (Form::for_trials(manifest) == Form::Cubin)
        .then(|| compile_all(Form::Cubin))
        .transpose()?;
    let trials =
        slots::check_by_linking(manifest, cubins.as_ref().unwrap_or(&objects), nvcc, &work)?;

    let mut index = Index::new(manifest.target, nvcc.version);
    index.link_options = manifest.link_options.clone();
    for kernel in &manifest.kernels {
        let mut spec = KernelSpec::default();
        spec.entry = kernel.entry.clone();
        spec.slots = kernel.slots.clone();
        spec.excluded = kernel.excluded.clone();
        index.kernels.insert(kernel.slots[0].clone(), spec);
    }
    let fragments = manifest
        .variants
        .iter()
        .zip(&objects)
        .map(|(variant, object)| {
            (
                variant.slot.as_str(),
                variant.parameters.clone(),
                &object.fatbin[..],
            )
        });
    let pack = Pack::assemble(index, fragments)
        .map_err(|error| Error::new(ErrorKind::Pack, "the pack", error))?;
    Ok(Built {
        precompiled: Comparison::new(pack.index(), &objects, &trials),
        pack,
        compiled: objects.iter().filter(|object| object.is_new).count(),
        dependencies: objects
            .iter()
            .flat_map(|object| object.dependencies.clone())
            .collect(),
        warnings: objects
            .into_iter()
            .map(|object| object.warnings)
            .filter(|text| !text.is_empty())
            .collect(),
    })
}

fn hex_digest(bytes: impl AsRef<[u8]>) -> String {
    use sha2::Digest;
    sha2::Sha256::digest(bytes)[..16]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
