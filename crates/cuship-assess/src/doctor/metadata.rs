//! What an installed Python distribution says of itself.

use std::path::Path;
use std::sync::LazyLock;

use cuship_inventory::libraries::Library;
use pep440_rs::{Version, VersionSpecifiers};
use regex::Regex;

use crate::loader::root::Root;

pub(crate) struct Metadata {
    /// See [`normalized`].
    pub name: String,
    pub version: Version,
    pub requirements: Vec<Requirement>,
    /// By the wheel's `manylinux` tags.
    pub oldest_glibc: Option<cuship_arch::Version>,
}

pub(crate) struct Requirement {
    pub name: String,
    pub versions: VersionSpecifiers,
    /// When it applies, as in `extra == "cuda"`. Empty if it always does.
    pub marker: String,
}

/// A name as installers compare it.
pub(crate) fn normalized(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

fn headers<'t>(text: &'t str, key: &'t str) -> impl Iterator<Item = &'t str> {
    let fields = text
        .lines()
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.split_once(':'));
    fields
        .filter(move |(name, _)| name.eq_ignore_ascii_case(key))
        .map(|(_, value)| value.trim())
}

fn glibc_of(tag: &str) -> Option<cuship_arch::Version> {
    let minor = match tag
        .split_once("manylinux")?
        .1
        .split('_')
        .collect::<Vec<_>>()[..]
    {
        ["", "2", minor, ..] => minor.parse().ok()?,
        ["1", ..] => 5,
        ["2010", ..] => 12,
        ["2014", ..] => 17,
        _ => return None,
    };
    Some(cuship_arch::Version(2, minor))
}

impl Requirement {
    /// Whether it asks for a library's wheel for this major version of CUDA, or for that whole toolkit.
    fn brings(&self, library: &Library, cuda: u16) -> bool {
        let is_toolkit = self.name == "cuda-toolkit" && library.extra.is_some();
        self.name == library.wheel_for(cuda) || (is_toolkit && self.starts_at_major(cuda))
    }

    /// Whether one of its lower bounds has this major number.
    fn starts_at_major(&self, major: u16) -> bool {
        self.versions
            .iter()
            .filter(|bound| !bound.operator().to_string().starts_with('<'))
            .any(|bound| bound.version().release()[0] == u64::from(major))
    }

    fn parse(text: &str) -> Option<Self> {
        static PARTS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^([\w.-]+)\s*(?:\[[^\]]*\])?\s*\(?([^;)]*)\)?\s*;?(.*)").expect("valid")
        });
        let parts = PARTS.captures(text)?;
        Some(Self {
            name: normalized(&parts[1]),
            versions: parts[2].trim().parse().ok()?,
            marker: parts[3].trim().to_owned(),
        })
    }
}

impl Metadata {
    /// `directory` is its `.dist-info`.
    pub(crate) fn read(root: &Root, directory: &Path) -> Option<Self> {
        let text = |name| {
            root.read(&directory.join(name))
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let (metadata, wheel) = (text("METADATA")?, text("WHEEL").unwrap_or_default());
        Some(Self {
            name: normalized(headers(&metadata, "Name").next()?),
            version: headers(&metadata, "Version").next()?.parse().ok()?,
            requirements: headers(&metadata, "Requires-Dist")
                .filter_map(Requirement::parse)
                .collect(),
            oldest_glibc: headers(&wheel, "Tag").filter_map(glibc_of).min(),
        })
    }

    /// `None` unless its requirements agree on one soname.
    pub(crate) fn required_soname(&self, library: &Library) -> Option<String> {
        let mut numbers = Vec::new();
        for &(cuda, number) in &library.releases {
            let is_only_one = library
                .releases
                .iter()
                .filter(|(other, _)| *other == cuda)
                .count()
                == 1;
            for requirement in self
                .requirements
                .iter()
                .filter(|requirement| requirement.brings(library, cuda))
            {
                if is_only_one || requirement.starts_at_major(number) {
                    numbers.push(number);
                }
            }
        }
        numbers.dedup();
        (numbers.len() == 1).then(|| library.soname(numbers[0]))
    }
}
