//! The kinds of input.

use std::path::Path;

use crate::kind::Kind;

/// What a path is, judged by its contents.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Container {
    /// A single file, which is its own only member.
    File,
    /// A directory and all below it, also called a tree.
    Directory,
    /// A wheel or another zip file.
    Zip,
    /// A `.conda` package.
    Conda,
    /// A tar file, plain or compressed. Also a conda package in the older `.tar.bz2` form.
    Tarball,
    /// A Debian package, which is only read.
    Deb,
    /// An RPM package, which is only read.
    Rpm,
    /// One compressed file, such as `libx.so.gz`, which is only read.
    Compressed,
    /// A container image: an OCI layout, a `docker save` tarball, or a reference to a registry.
    Image,
}

impl Container {
    /// What is at `path`.
    pub fn of(path: &Path) -> Self {
        if crate::image::Location::of_input(path).is_some() {
            Self::Image
        } else if path.is_dir() {
            Self::Directory
        } else {
            Kind::at(path).map_or(Self::File, Kind::container)
        }
    }

    /// What a file of this name would be. Never a directory.
    pub fn by_name(name: &str) -> Self {
        Kind::by_name(name).map_or(Self::File, Kind::container)
    }

    /// Whether it is downloaded as a whole, and holds other files.
    pub fn is_package(self) -> bool {
        !matches!(self, Self::File | Self::Directory)
    }
}
