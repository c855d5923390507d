//! What the strings of a file tell of CUDA: the libraries that it opens by name, the runtime that is linked into it, and its PTX.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use cuship_arch::Version;
use cuship_elf::Elf;
use cuship_inventory::libraries::Library;
use regex::bytes::Regex;

use super::object::NeededVersion;

pub(crate) const LIBDEVICE: &str = "libdevice.10.bc";

/// Each library with a function that whoever opens it has to look up, and whether a framework cannot do without it.
const OPENED: [(&str, &str, bool); 8] = [
    ("libcudart", "cudaGetDeviceCount", true),
    ("libcublas", "cublasCreate_v2", true),
    ("libcudnn", "cudnnCreate", true),
    ("libnvrtc", "nvrtcCompileProgram", true),
    ("libcufft", "cufftCreate", false),
    ("libcusolver", "cusolverDnCreate", false),
    ("libcusparse", "cusparseCreate", false),
    ("libnccl", "ncclCommInitRank", false),
];

/// Every static runtime has this message, and the name of each function of the driver that its release knows.
const RUNTIME_MESSAGE: &str = "CUDA driver version is insufficient for CUDA runtime version";
const NEW_IN: [(u16, &str); 3] = [
    (13, "cuMemDiscardBatchAsync"),
    (12, "cuLibraryLoadData"),
    (11, "cuGraphKernelNodeCopyAttributes"),
];

pub(crate) struct Mention {
    pub library: &'static Library,
    /// Any one of these will do. There are none if the file puts the name together when it runs.
    pub sonames: Vec<String>,
    pub is_essential: bool,
}

impl Mention {
    /// The libraries that a file takes symbols from, but that were struck from what it needs, so that its package may load them.
    pub(crate) fn of_unlinked(versions: &[NeededVersion], needed: &[String]) -> Vec<Self> {
        let sonames: BTreeSet<&String> = versions.iter().map(|version| &version.library).collect();
        let mention = |soname: &String| {
            Some(Self {
                library: Library::of(soname).filter(|_| !needed.contains(soname))?,
                sonames: vec![soname.clone()],
                is_essential: true,
            })
        };
        sonames.into_iter().filter_map(mention).collect()
    }
}

/// Those of a file's strings that this module knows.
pub(crate) struct Strings(BTreeSet<String>);

impl Strings {
    pub(crate) fn of(elf: &Elf) -> Self {
        static WORDS: LazyLock<Regex> = LazyLock::new(|| {
            let opened =
                OPENED.map(|(name, function, _)| format!(r"{name}\.so\.[0-9.]+|{function}"));
            let new = NEW_IN.map(|(_, function)| function);
            Regex::new(&format!(
                r"(?:{}|{}|{RUNTIME_MESSAGE}|{LIBDEVICE})\x00",
                opened.join("|"),
                new.join("|")
            ))
            .expect("valid")
        });
        let strings = elf
            .section_named(".rodata")
            .map_or(&[][..], |section| elf.contents(section));
        // The end of a message is no name.
        let whole = WORDS
            .find_iter(strings)
            .filter(|found| strings[..found.start()].last() != Some(&b' '));
        Self(
            whole
                .map(|found| {
                    String::from_utf8_lossy(&strings[found.start()..found.end() - 1]).into_owned()
                })
                .collect(),
        )
    }

    /// A file that `opens` nothing itself may still hand a soname to another.
    pub(crate) fn mentions(&self, opens: bool) -> Vec<Mention> {
        let mention = |(name, function, is_essential): (&str, &str, bool)| {
            let sonames: Vec<String> = self
                .0
                .iter()
                .filter(|word| word.starts_with(name))
                .cloned()
                .collect();
            let is_mentioned = !sonames.is_empty() || (opens && self.0.contains(function));
            let is_linked_in = name == "libcudart" && self.static_runtime().is_some();
            // A framework that has cuDNN for its kernels compiles only a few of its own.
            let is_a_sideline = name == "libnvrtc" && self.0.contains("cudnnCreate");
            Some(Mention {
                library: Library::of(name).filter(|_| is_mentioned)?,
                sonames,
                is_essential: is_essential && opens && !is_linked_in && !is_a_sideline,
            })
        };
        OPENED.into_iter().filter_map(mention).collect()
    }

    pub(crate) fn names_libdevice(&self) -> bool {
        self.0.contains(LIBDEVICE)
    }

    /// The major version of the CUDA runtime that is linked in.
    pub(crate) fn static_runtime(&self) -> Option<u16> {
        let (major, _) = NEW_IN
            .iter()
            .find(|(_, function)| self.0.contains(*function))?;
        self.0.contains(RUNTIME_MESSAGE).then_some(*major)
    }
}

/// The oldest version among the PTX that a file holds as text and leaves to the driver, as programs for OptiX do.
pub(crate) fn ptx_for_the_driver(elf: &Elf) -> Option<Version> {
    static BANNER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("//\n// Generated by NVIDIA NVVM Compiler").expect("valid"));
    static OWN_COMPILER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("nvJitLink|nvPTXCompiler|ptxas").expect("valid"));
    /// The directives follow the banner closely.
    const HEAD: usize = 1024;
    let sections = || {
        let named = [".rodata", ".data", ".dynstr"].into_iter();
        named.filter_map(|name| Some(elf.contents(elf.section_named(name)?)))
    };
    let heads = sections().flat_map(|data| {
        let starts = BANNER.find_iter(data).map(|found| found.start());
        starts.map(move |start| &data[start..data.len().min(start + HEAD)])
    });
    let versions = heads.filter_map(cuship_fatbin::ptx_version_and_target);
    let oldest = versions.map(|(version, _)| version).min()?;
    (!sections().any(|data| OWN_COMPILER.is_match(data))).then_some(oldest)
}
