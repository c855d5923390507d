//! Telling packages by their contents, and by their names only where the contents say nothing.

use std::path::Path;

use cuship_disk::Mapped;

use crate::format::compression::Compression;
use crate::format::{conda, deb, rpm, tar};

const ZIP_MAGICS: [&[u8]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];
/// ELF files and archives of them, which are no packages whatever they are called.
const BINARY_MAGICS: [&[u8]; 2] = [b"\x7fELF", b"!<arch>\n"];
const LFS_POINTER: &[u8] = b"version https://git-lfs.";

/// Formats that hold files, and that are not read.
const FOREIGN_ARCHIVES: [(&[u8], &str); 4] = [
    (b"7z\xbc\xaf\x27\x1c", "7-Zip"),
    (b"Rar!\x1a\x07", "RAR"),
    (b"hsqs", "SquashFS"),
    (b"MSCF\0\0\0\0", "Cabinet"),
];
/// Compressions that are not read: magic number, extension and name.
const FOREIGN_COMPRESSIONS: [(&[u8], &str, &str); 5] = [
    (b"\x04\x22\x4d\x18", "lz4", "LZ4"),
    (b"LZIP\x01", "lz", "lzip"),
    (b"\x89LZO\0", "lzo", "lzop"),
    (b"\x1f\x9d", "z", "compress"),
    (b"\x5d\0\0\x80\0", "lzma", "LZMA"),
];

/// What a path is, judged by its contents.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Container {
    /// A single file, which is its own only member.
    #[default]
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
    /// What a file of this name would be. Never a directory.
    pub fn by_name(name: &Path) -> Self {
        Kind::by_name(name).map_or(Self::File, Kind::container)
    }

    pub fn can_be_rewritten(self) -> bool {
        !matches!(self, Self::Deb | Self::Rpm | Self::Compressed)
    }

    /// Whether it is downloaded as a whole, and holds other files.
    pub fn is_package(self) -> bool {
        !matches!(self, Self::File | Self::Directory)
    }
}

/// A format of package.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Zip,
    Conda,
    Tarball(Compression),
    Deb,
    Rpm,
    /// One compressed file that is no tar file.
    Compressed(Compression),
    /// An archive format that is not read.
    ForeignArchive(&'static str),
    /// A compression that is not read, around anything.
    ForeignCompression(&'static str),
}

impl Kind {
    /// Whether the whole of a file with this name and these first bytes is worth a look.
    pub fn may_be(name: &Path, head: &[u8]) -> bool {
        Self::by_magic(head).is_some() || Self::by_name(name).is_some()
    }

    /// `None` for a file that is no package.
    pub fn of(name: &Path, data: &[u8]) -> Option<Self> {
        let named = Self::by_name(name);
        match Self::by_magic(data) {
            Some(Self::Zip) if named == Some(Self::Conda) || conda::is_conda(data) => {
                Some(Self::Conda)
            }
            Some(Self::Compressed(compression)) => {
                let is_tar = match compression.head(data) {
                    Some(head) if tar::is_header(&head) => true,
                    // An empty tar file is all zeros.
                    Some(head) if head.iter().any(|&byte| byte != 0) => false,
                    _ => matches!(named, Some(Self::Tarball(_))),
                };
                Some(if is_tar {
                    Self::Tarball(compression)
                } else {
                    Self::Compressed(compression)
                })
            }
            Some(kind) => Some(kind),
            None if BINARY_MAGICS.iter().any(|magic| data.starts_with(magic)) => None,
            // A zip file may follow a script. Anything else fails as what it claims to be.
            None => named,
        }
    }

    /// What the file at `path` is, or would be by its name if it cannot be read.
    pub fn at(path: &Path) -> Option<Self> {
        match Mapped::open(path) {
            Ok(data) => Self::of(path, &data),
            Err(_) => Self::by_name(path),
        }
    }

    fn by_magic(head: &[u8]) -> Option<Self> {
        // First, since a tar file starts with a name, which may look like any magic number.
        if tar::is_header(head) {
            return Some(Self::Tarball(Compression::None));
        }
        if ZIP_MAGICS.iter().any(|magic| head.starts_with(magic)) {
            return Some(Self::Zip);
        }
        if head.starts_with(deb::MAGIC) {
            return Some(Self::Deb);
        }
        if head.starts_with(rpm::MAGIC) {
            return Some(Self::Rpm);
        }
        for (magic, format) in FOREIGN_ARCHIVES {
            if head.starts_with(magic) {
                return Some(Self::ForeignArchive(format));
            }
        }
        for (magic, _, format) in FOREIGN_COMPRESSIONS {
            if head.starts_with(magic) {
                return Some(Self::ForeignCompression(format));
            }
        }
        match Compression::by_magic(head) {
            Compression::None => None,
            compression => Some(Self::Compressed(compression)),
        }
    }

    pub fn by_name(name: &Path) -> Option<Self> {
        let name = name.file_name()?.to_string_lossy();
        let (stem, extension) = name.rsplit_once('.')?;
        let extension = extension.to_ascii_lowercase();
        let is_tar = stem.to_ascii_lowercase().ends_with(".tar");
        Some(match extension.as_str() {
            "whl" | "zip" | "jar" | "nupkg" => Self::Zip,
            "conda" => Self::Conda,
            "deb" => Self::Deb,
            "rpm" => Self::Rpm,
            "tar" => Self::Tarball(Compression::None),
            "tgz" => Self::Tarball(Compression::Gzip),
            "tbz2" | "tbz" => Self::Tarball(Compression::Bzip2),
            "txz" => Self::Tarball(Compression::Xz),
            "tzst" => Self::Tarball(Compression::Zstd),
            _ if !is_tar => return None,
            "gz" => Self::Tarball(Compression::Gzip),
            "bz2" => Self::Tarball(Compression::Bzip2),
            "xz" => Self::Tarball(Compression::Xz),
            "zst" | "zstd" => Self::Tarball(Compression::Zstd),
            "br" => Self::ForeignCompression("Brotli"),
            other => {
                let mut known = FOREIGN_COMPRESSIONS.into_iter();
                let (_, _, format) = known.find(|&(_, extension, _)| extension == other)?;
                Self::ForeignCompression(format)
            }
        })
    }

    pub fn container(self) -> Container {
        match self {
            Self::Zip => Container::Zip,
            Self::Conda => Container::Conda,
            Self::Tarball(_) => Container::Tarball,
            Self::Deb => Container::Deb,
            Self::Rpm => Container::Rpm,
            Self::Compressed(_) | Self::ForeignCompression(_) | Self::ForeignArchive(_) => {
                Container::Compressed
            }
        }
    }

    /// The name and the first bytes of what a compressed file unpacks to, as far as they can be told.
    pub fn peek<'n>(self, name: &'n Path, data: &[u8]) -> Option<(&'n Path, Vec<u8>)> {
        let head = match self {
            Self::Compressed(compression) => compression.head(data).unwrap_or_default(),
            Self::ForeignCompression(_) => Vec::new(),
            _ => return None,
        };
        Some((inner_name(name), head))
    }

    /// What to call it, if it can be read and not written.
    pub fn read_only_name(self) -> Option<&'static str> {
        match self {
            Self::Deb => Some("a Debian package"),
            Self::Rpm => Some("an RPM package"),
            Self::Compressed(_) => Some("a compressed file"),
            _ => None,
        }
    }
}

/// Why a file that starts with these bytes only stands in for the real one, if it does.
pub fn placeholder_cause(head: &[u8]) -> Option<&'static str> {
    if head.is_empty() {
        Some("it is empty")
    } else if head.starts_with(LFS_POINTER) {
        Some("it is a Git LFS pointer; run `git lfs pull`")
    } else {
        None
    }
}

/// The name that a compressed file has once it is unpacked, without its directory.
pub(crate) fn inner_name(name: &Path) -> &Path {
    const EXTENSIONS: [&str; 9] = ["gz", "bz2", "xz", "zst", "zstd", "lz4", "lz", "lzo", "lzma"];
    let has_one = name
        .extension()
        .is_some_and(|end| EXTENSIONS.iter().any(|known| end == *known));
    Path::new(
        if has_one {
            name.file_stem()
        } else {
            name.file_name()
        }
        .unwrap_or_default(),
    )
}
