//! What to install to get a CUDA library.

use cuship_inventory::libraries::{Library, major};

use super::metadata::Metadata;
use super::owners::Owners;

/// Before it, conda-forge has the whole toolkit in one package.
const FIRST_SPLIT_CONDA_TOOLKIT: u16 = 12;

/// The major version of CUDA that these sonames belong to, if one of them tells.
pub(crate) fn cuda_major<'n>(sonames: impl IntoIterator<Item = &'n str>) -> Option<u16> {
    sonames.into_iter().find_map(
        |soname| match Library::of(soname)?.cuda_majors(soname)[..] {
            [cuda] => Some(cuda),
            _ => None,
        },
    )
}

/// The requirement that brings a soname. `likely_cuda` decides if several versions of CUDA have it.
pub(crate) fn requirement(
    soname: &str,
    likely_cuda: Option<u16>,
    is_conda: bool,
) -> Option<String> {
    let library = Library::of(soname)?;
    let majors = library.cuda_majors(soname);
    let cuda = likely_cuda
        .filter(|cuda| majors.contains(cuda))
        .or(majors.last().copied())?;
    let number = major(soname)?;
    // cuDNN 8 and 9, for one, are releases of the same package.
    let needs_pin =
        library.releases.iter().any(|(_, other)| *other != number) && library.extra.is_none();
    Some(match (is_conda, needs_pin) {
        (false, false) => library.wheel_for(cuda),
        (false, true) => format!("'{}=={number}.*'", library.wheel_for(cuda)),
        // Only the newer releases of cuDNN have a package with `lib` in its name.
        (true, true) => format!(
            "{}={number} cuda-version={cuda}",
            library.conda.trim_start_matches("lib")
        ),
        (true, false) if library.extra.is_some() && cuda < FIRST_SPLIT_CONDA_TOOLKIT => {
            format!("cudatoolkit={cuda}")
        }
        (true, false) => format!("{} cuda-version={cuda}", library.conda),
    })
}

pub(crate) enum Installer<'i> {
    Conda,
    /// With what it has installed. Unlike conda, it replaces what other packages need.
    Pip(&'i [Metadata]),
}

impl<'i> Installer<'i> {
    pub(crate) fn of(owners: &'i Owners, is_conda: bool) -> Self {
        if is_conda {
            Self::Conda
        } else {
            Self::Pip(&owners.distributions)
        }
    }
}

/// `None` if no package is known for any of them.
pub(crate) fn install_advice<'n>(
    sonames: impl IntoIterator<Item = &'n str>,
    likely_cuda: Option<u16>,
    installer: Installer,
) -> Option<String> {
    let is_conda = matches!(installer, Installer::Conda);
    let requirements: Vec<_> = sonames
        .into_iter()
        .filter_map(|soname| requirement(soname, likely_cuda, is_conda))
        .collect();
    let mut words = Vec::new();
    for word in requirements
        .iter()
        .flat_map(|requirement| requirement.split(' '))
    {
        if !words.contains(&word) {
            words.push(word);
        }
    }
    let list = (!words.is_empty()).then(|| words.join(" "))?;
    let Installer::Pip(installed) = installer else {
        return Some(format!("run `conda install -c conda-forge {list}`"));
    };
    let replaced = installed
        .iter()
        .find(|other| list.contains(&format!("'{}==", other.name)));
    Some(match replaced {
        None => format!("run `pip install {list}`"),
        Some(Metadata { name, version, .. }) => format!(
            "run `pip install --no-deps --target DIR {list}`, which leaves {name} {version} in place; its libraries are then in `DIR/nvidia/*/lib`, for LD_LIBRARY_PATH"
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_soname_need_not_have_the_number_of_its_cuda() {
        for (soname, cuda, wheel, conda) in [
            (
                "libcublas.so.11",
                12,
                "nvidia-cublas-cu11",
                "cudatoolkit=11",
            ),
            (
                "libcublas.so.13",
                12,
                "nvidia-cublas",
                "libcublas cuda-version=13",
            ),
            (
                "libcufft.so.11",
                11,
                "nvidia-cufft-cu12",
                "libcufft cuda-version=12",
            ),
            (
                "libcusolver.so.11",
                11,
                "nvidia-cusolver-cu11",
                "cudatoolkit=11",
            ),
            (
                "libcurand.so.10",
                12,
                "nvidia-curand-cu12",
                "libcurand cuda-version=12",
            ),
            (
                "libcudnn.so.8",
                12,
                "'nvidia-cudnn-cu12==8.*'",
                "cudnn=8 cuda-version=12",
            ),
            (
                "libnccl.so.2",
                13,
                "nvidia-nccl-cu13",
                "nccl cuda-version=13",
            ),
        ] {
            assert_eq!(requirement(soname, Some(cuda), false).unwrap(), wheel);
            assert_eq!(requirement(soname, Some(cuda), true).unwrap(), conda);
        }
        assert_eq!(requirement("libcublas.so.10", None, false), None);
    }
}
