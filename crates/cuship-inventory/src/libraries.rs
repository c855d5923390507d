//! CUDA's shared libraries: who ships them, and since when they have each symbol.

use std::collections::HashMap;
use std::sync::LazyLock;

use cuship_arch::Version;
use cuship_elf::{Dynamic, Elf, STB_WEAK};

/// A row of `data/libraries.txt`.
#[derive(Debug)]
pub struct Library {
    /// `libcudart`.
    pub name: &'static str,
    /// Its name on PyPI, without a suffix such as `-cu12`.
    pub wheel: &'static str,
    /// The extra of the `cuda-toolkit` wheel that brings it; `None` if it is no part of the toolkit.
    pub extra: Option<&'static str>,
    /// Its package on conda-forge.
    pub conda: &'static str,
    /// Each major version of CUDA that it has a wheel for, with the major number of a soname there.
    pub releases: Vec<(u16, u16)>,
}

/// The major version of CUDA that the first column of sonames is for.
const FIRST_CUDA_MAJOR: u16 = 11;

pub fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    table
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.split_whitespace().collect())
}

static LIBRARIES: LazyLock<Vec<Library>> = LazyLock::new(|| {
    rows(include_str!("../data/libraries.txt"))
        .map(|row| Library {
            name: row[0],
            wheel: row[1],
            extra: if row[2] == "-" { None } else { Some(row[2]) },
            conda: row[3],
            releases: releases(&row[4..]),
        })
        .collect()
});

fn releases(columns: &[&str]) -> Vec<(u16, u16)> {
    let mut releases = Vec::new();
    for (cuda, column) in (FIRST_CUDA_MAJOR..).zip(columns) {
        let majors = column.split(',').filter_map(|major| major.parse().ok());
        releases.extend(majors.map(|major| (cuda, major)));
    }
    releases
}

/// `libcudart` for `libcudart.so.12`.
pub fn stem(soname: &str) -> &str {
    soname.split_once(".so").map_or(soname, |(stem, _)| stem)
}

/// How many hexadecimal digits auditwheel adds to the name of a library that it bundles.
const AUDITWHEEL_DIGITS: usize = 8;

/// `libcudnn` for `libcudnn.so.9`, `libcudnn-74a4c495.so.9.1.0` and `libcudnn.74a4c495.so.9`.
pub fn original_stem(name: &str) -> &str {
    let is_hash = |text: &str| {
        text.len() == AUDITWHEEL_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let mut stem = stem(name);
    while let Some((original, _)) = stem
        .rsplit_once(['-', '.'])
        .filter(|(_, suffix)| is_hash(suffix))
    {
        stem = original;
    }
    stem
}

/// 12 for `libcudart.so.12`.
pub fn major(soname: &str) -> Option<u16> {
    soname.split_once(".so.")?.1.split('.').next()?.parse().ok()
}

/// Whether a file name or soname is that of one of NVIDIA's libraries, or of a part of one.
pub fn is_nvidias(name: &str) -> bool {
    const PREFIXES: [&str; 24] = [
        "cublas",
        "cudadevrt",
        "cudart",
        "cudnn",
        "cudss",
        "cufft",
        "cufile",
        "cupti",
        "curand",
        "cusolver",
        "cusparse",
        "cutensor",
        "nccl",
        "npp",
        "nvJitLink",
        "nvToolsExt",
        "nvblas",
        "nvfatbin",
        "nvinfer",
        "nvjpeg",
        "nvperf_",
        "nvrtc",
        "nvshmem",
        "nvvm",
    ];
    name.strip_prefix("lib")
        .is_some_and(|rest| PREFIXES.iter().any(|prefix| rest.starts_with(prefix)))
}

impl Library {
    pub fn all() -> &'static [Self] {
        &LIBRARIES
    }

    pub fn of(soname: &str) -> Option<&'static Self> {
        LIBRARIES
            .iter()
            .find(|library| library.name == stem(soname))
    }

    /// The major versions of CUDA whose wheels have this soname.
    pub fn cuda_majors(&self, soname: &str) -> Vec<u16> {
        let releases = self.releases.iter();
        let matching = releases.filter(|(_, number)| major(soname) == Some(*number));
        matching.map(|(cuda, _)| *cuda).collect()
    }

    /// Its soname with this major number. Two of CUDA 11's have a minor number too.
    pub fn soname(&self, number: u16) -> String {
        let minor = match (self.name, number) {
            ("libcudart", 11) => ".0",
            ("libnvrtc", 11) => ".2",
            _ => "",
        };
        format!("{}.so.{number}{minor}", self.name)
    }

    /// The sonames that it has had in a major version of CUDA, from the newest to the first.
    pub fn sonames_in(&self, cuda_major: u16) -> Vec<String> {
        let releases = self.releases.iter().filter(|(cuda, _)| *cuda == cuda_major);
        releases
            .rev()
            .map(|(_, number)| self.soname(*number))
            .collect()
    }

    /// Its name on PyPI for a major version of CUDA.
    pub fn wheel_for(&self, cuda_major: u16) -> String {
        // From CUDA 13, the toolkit's own wheels have no suffix.
        if cuda_major >= 13 && self.extra.is_some() {
            self.wheel.to_owned()
        } else {
            format!("{}-cu{cuda_major}", self.wheel)
        }
    }

    /// Whether its versions are those of the CUDA releases.
    pub fn follows_cuda(&self) -> bool {
        ["libcudart", "libnvJitLink", "libnvrtc"].contains(&self.name)
    }
}

/// When something came into a library.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Addition {
    pub library: &'static str,
    /// The last release that is known to lack it.
    pub lacking: Version,
    /// The first that is known to have it.
    pub since: Version,
}

/// The oldest release that `data/symbols.txt` covers.
pub const OLDEST_RELEASE: Version = Version(12, 0);

static ADDITIONS: LazyLock<HashMap<&str, Addition>> = LazyLock::new(|| {
    const VALID: &str = "data/symbols.txt is well formed";
    let mut additions = HashMap::new();
    for row in rows(include_str!("../data/symbols.txt")) {
        let [library, lacking, since, symbol] = row.try_into().expect(VALID);
        let addition = Addition {
            library,
            lacking: lacking.parse().expect(VALID),
            since: since.parse().expect(VALID),
        };
        additions.insert(symbol, addition);
    }
    additions
});

impl Addition {
    pub fn of_symbol(name: &str) -> Option<Self> {
        if let Some(&addition) = ADDITIONS.get(name) {
            return Some(addition);
        }
        // nvJitLink's names carry their release, which covers releases newer than the table.
        let mut numbers = name
            .strip_prefix("__nvJitLink")?
            .rsplit('_')
            .map(str::parse::<u16>);
        let (minor, major) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        Some(Self {
            library: "libnvJitLink",
            lacking: Version(major, minor.checked_sub(1)?),
            since: Version(major, minor),
        })
    }

    /// When nvcc began to write this version of LTO-IR. nvJitLink must be at least as new.
    pub fn of_lto_ir(version: Version) -> Option<Self> {
        let known = ADDITIONS.iter().filter_map(|(name, addition)| {
            let format: Version = name.strip_prefix("LTO-IR-")?.parse().ok()?;
            Some((format, *addition))
        });
        known
            .filter(|(known, _)| *known <= version)
            .max_by_key(|(known, _)| *known)
            .map(|(_, addition)| addition)
    }
}

/// A symbol that a linked file cannot load without.
#[derive(Debug, Clone)]
pub struct Import {
    pub name: String,
}

/// What a linked file asks of the loader.
#[derive(Debug, Clone, Default)]
pub struct LoaderNeeds {
    pub dynamic: Dynamic,
    /// Those that may be CUDA's.
    pub imports: Vec<Import>,
}

impl LoaderNeeds {
    pub fn of(elf: &Elf) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let is_cudas = |name: &[u8]| {
            ["cu", "__cu", "nv", "__nv", "nccl", "npp"]
                .iter()
                .any(|prefix| name.starts_with(prefix.as_bytes()))
        };
        let imports = elf.dynamic_symbols().into_iter().filter(|symbol| {
            symbol.is_import() && symbol.symbol.binding() != STB_WEAK && is_cudas(symbol.name)
        });
        let import = |symbol: cuship_elf::VersionedSymbol| Import {
            name: text(symbol.name),
        };
        Self {
            dynamic: elf.dynamic(),
            imports: imports.map(import).collect(),
        }
    }

    /// The imports that older releases lack.
    pub fn additions(&self) -> impl Iterator<Item = (&str, Addition)> {
        self.imports
            .iter()
            .filter_map(|import| Some((import.name.as_str(), Addition::of_symbol(&import.name)?)))
    }
}
