//! What the metadata of a wheel or a conda package requires.

use std::sync::LazyLock;

use cuship_arch::Version;
use cuship_inventory::libraries::Library;
use regex::Regex;

pub(crate) struct Requirements {
    is_conda: bool,
    list: Vec<Requirement>,
}

struct Requirement {
    /// In lower case, with dashes.
    name: String,
    extras: Vec<String>,
    lower_bound: Version,
}

impl Requirement {
    /// Reads `name[extra]>=1.2,<2; marker` and conda's `name 1.2.* build`.
    /// The lower bound is the highest version that no `<` or `!=` precedes.
    fn parse(text: &str) -> Option<Self> {
        static PARTS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^\s*([\w.-]+)\s*(?:\[([^\]]*)\])?([^;]*)").expect("valid")
        });
        static BOUND: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?:^|[,(]|\s)\s*(?:(<=?|!=)|>=?|~=|=+)?\s*(\d+(?:\.\d+)?)").expect("valid")
        });
        let text = text.to_lowercase().replace('_', "-");
        let parts = PARTS.captures(&text)?;
        let bounds = BOUND
            .captures_iter(&parts[3])
            .filter(|bound| bound.get(1).is_none())
            .filter_map(|bound| bound[2].parse().ok());
        let extras = parts
            .get(2)
            .into_iter()
            .flat_map(|extras| extras.as_str().split(','))
            .map(|extra| extra.trim().to_owned());
        Some(Self {
            name: parts[1].replace('.', "-"),
            extras: extras.collect(),
            lower_bound: bounds.max().unwrap_or_default(),
        })
    }
}

impl Requirements {
    /// `None` unless `texts` hold the metadata of exactly one package.
    pub(crate) fn of(texts: &[(String, Vec<u8>)]) -> Option<Self> {
        let found: Vec<_> = texts
            .iter()
            .filter(|(name, _)| name.ends_with("/METADATA") || name.ends_with("/index.json"))
            .collect();
        let [(name, bytes)] = found[..] else {
            return None;
        };
        let (text, is_conda) = (String::from_utf8_lossy(bytes), name.ends_with(".json"));
        let list = if is_conda {
            let index: serde_json::Value = serde_json::from_str(&text).ok()?;
            index["depends"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|depend| Requirement::parse(depend.as_str()?))
                .collect()
        } else {
            let headers = text
                .lines()
                .take_while(|line| !line.is_empty())
                .filter_map(|line| line.split_once(':'));
            headers
                .filter(|(key, _)| key.eq_ignore_ascii_case("Requires-Dist"))
                .filter_map(|(_, value)| Requirement::parse(value))
                .collect()
        };
        Some(Self { is_conda, list })
    }

    /// The oldest version that every mention of a library allows; `None` if nothing brings it.
    pub(crate) fn lower_bound(&self, library: &Library) -> Option<Version> {
        let mut bound = self
            .list
            .iter()
            .filter(|requirement| self.brings(requirement, library))
            .map(|requirement| requirement.lower_bound)
            .max()?;
        // conda's `cuda-version` constrains all of CUDA's packages at once.
        for requirement in &self.list {
            if requirement.name == "cuda-version" {
                bound = bound.max(requirement.lower_bound);
            }
        }
        Some(bound)
    }

    /// Whether installing `requirement` installs `library`.
    fn brings(&self, requirement: &Requirement, library: &Library) -> bool {
        const CONDA_TOOLKITS: [&str; 5] = [
            "cuda-toolkit",
            "cuda-libraries",
            "cuda-runtime",
            "cudatoolkit",
            "cuda",
        ];
        let name = requirement.name.as_str();
        if self.is_conda {
            if CONDA_TOOLKITS.contains(&name) {
                return library.extra.is_some();
            }
            return name == library.conda || library.conda.strip_prefix("lib") == Some(name);
        }
        if name == "cuda-toolkit" {
            let Some(needed) = library.extra else {
                return false;
            };
            return requirement
                .extras
                .iter()
                .any(|extra| extra == needed || extra == "all");
        }
        name.strip_prefix(library.wheel)
            .is_some_and(|suffix| suffix.is_empty() || suffix.starts_with("-cu1"))
    }

    pub(crate) fn includes_pytorch(&self) -> bool {
        self.list.iter().any(|requirement| {
            ["torch", "pytorch", "libtorch"].contains(&requirement.name.as_str())
        })
    }

    /// A requirement for a library, as this kind of package would write it.
    pub(crate) fn spell(
        &self,
        library: &Library,
        cuda_major: Option<u16>,
        oldest: Option<Version>,
    ) -> String {
        let bound = oldest
            .map(|oldest| format!(">={oldest},<{}", oldest.0.saturating_add(1)))
            .unwrap_or_default();
        if self.is_conda {
            return format!("{} {bound}", library.conda).trim_end().to_owned();
        }
        match cuda_major {
            Some(major) => format!("{}{bound}", library.wheel_for(major)),
            None => format!("{}{bound}", library.wheel),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Requirement, Version};

    #[test]
    fn finds_the_lower_bound_in_any_spelling() {
        for (text, bound) in [
            ("nvidia_nvJitLink<14,>=13.3", Version(13, 3)),
            (
                "nvidia-nvjitlink-cu12 (>= 12.8.93, != 12.9, < 13); python_version >= '3.13'",
                Version(12, 8),
            ),
            ("cuda-toolkit[cublas, nvjitlink]==13.*", Version(13, 0)),
            ("libnvjitlink 12.4.* h123_0", Version(12, 4)),
            ("nvidia-nvjitlink", Version(0, 0)),
        ] {
            assert_eq!(
                Requirement::parse(text).unwrap().lower_bound,
                bound,
                "{text}"
            );
        }
    }
}
