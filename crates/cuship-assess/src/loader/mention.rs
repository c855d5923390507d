//! The CUDA libraries that a file opens by name, as far as its strings tell.

use std::sync::LazyLock;

use cuship_elf::Elf;
use cuship_inventory::libraries::Library;
use regex::bytes::Regex;

/// What a framework cannot do without, each with a function that whoever opens it has to look up.
/// Others, such as NCCL, are opened only for some jobs.
const ESSENTIAL: [(&str, &str); 4] = [
    ("libcudart", "cudaGetDeviceCount"),
    ("libcublas", "cublasCreate_v2"),
    ("libcudnn", "cudnnCreate"),
    ("libnvrtc", "nvrtcCompileProgram"),
];

pub(crate) struct Mention {
    pub library: &'static Library,
    /// Any one of these will do. There are none if the file puts the name together when it runs.
    pub sonames: Vec<String>,
}

impl Mention {
    pub(crate) fn all_in(elf: &Elf) -> Vec<Self> {
        static WORDS: LazyLock<Regex> = LazyLock::new(|| {
            let words = ESSENTIAL
                .map(|(name, function)| format!(r"{name}\.so\.[0-9.]+\x00|{function}\x00"));
            Regex::new(&words.join("|")).expect("valid")
        });
        let strings = elf
            .section_named(".rodata")
            .map_or(&[][..], |section| elf.contents(section));
        // The end of a message is no name.
        let whole = WORDS
            .find_iter(strings)
            .filter(|found| strings[..found.start()].last() != Some(&b' '));
        let mut words: Vec<_> = whole
            .map(|found| String::from_utf8_lossy(&strings[found.start()..found.end() - 1]))
            .collect();
        words.sort();
        words.dedup();
        let mention = |(name, function): (&str, &str)| {
            let sonames: Vec<String> = words
                .iter()
                .filter(|word| word.starts_with(name))
                .map(|word| word.to_string())
                .collect();
            let is_mentioned = !sonames.is_empty() || words.iter().any(|word| word == function);
            Some(Self {
                library: Library::of(name).filter(|_| is_mentioned)?,
                sonames,
            })
        };
        ESSENTIAL.into_iter().filter_map(mention).collect()
    }
}
