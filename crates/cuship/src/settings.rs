//! `cuship.toml`, and `[tool.cuship]` of `pyproject.toml`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use cuship_arch::{Driver, Version};
use serde::{Deserialize, Deserializer};

const VERSION: u32 = 1;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Settings {
    /// The file that they come from.
    #[serde(skip)]
    pub path: PathBuf,
    version: Option<u32>,
    pub gpu: List,
    pub keep_ptx: bool,
    pub min_driver: Option<Text<Driver>>,
    pub min_cuda: Option<Text<Version>>,
    pub exclude: List,
    pub max_image_size: Option<Size>,
    pub max_unpacked_size: Option<Size>,
    pub max_members: Option<u64>,
    pub max_depth: Option<u8>,
    pub max_expansion: Option<u64>,
    pub max_name_size: Option<Size>,
    pub max_name_depth: Option<u16>,
    pub check: CheckSettings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct CheckSettings {
    pub select: List,
    pub ignore: List,
    pub baseline: Option<PathBuf>,
    /// The largest size, by path pattern.
    pub size_budget: BTreeMap<String, Size>,
    /// The GPUs of modules that are not meant for all of `gpu`, by path pattern.
    pub gpu_by_path: BTreeMap<String, List>,
    pub allow: Vec<Allow>,
    pub min_driver_by_path: BTreeMap<String, Text<Driver>>,
    pub min_cuda_by_path: BTreeMap<String, Text<Version>>,
    /// Each names files of which only one loads.
    pub alternatives: Vec<List>,
    /// Each names objects that are linked together.
    pub linked_together: Vec<List>,
}

/// Silences the findings that match everything that it names.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Allow {
    pub rule: List,
    pub path: List,
    pub kernel: List,
}

#[derive(Deserialize)]
struct Pyproject {
    tool: Option<Tools>,
}

#[derive(Deserialize)]
struct Tools {
    cuship: Option<Settings>,
}

impl Settings {
    /// Reads `named`, or else the nearest settings at or above the working directory.
    pub(crate) fn load(named: Option<&Path>) -> Result<Self> {
        if let Some(path) = named {
            return Self::read(path)?
                .ok_or_else(|| anyhow!("{} has no [tool.cuship] table", path.display()));
        }
        for directory in std::env::current_dir().unwrap_or_default().ancestors() {
            for name in ["cuship.toml", "pyproject.toml"] {
                let path = directory.join(name);
                if path.is_file()
                    && let Some(settings) = Self::read(&path)?
                {
                    return Ok(settings);
                }
            }
        }
        Ok(Self::default())
    }

    fn read(path: &Path) -> Result<Option<Self>> {
        let text = cuship_disk::read_text(path).with_context(|| path.display().to_string())?;
        let parsed = Self::parse(path, &text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let newlines = text.bytes().take(offset).filter(|&byte| byte == b'\n');
            anyhow!(
                "{}:{}: {}",
                path.display(),
                newlines.count() + 1,
                error.message()
            )
        })?;
        let Some(mut settings) = parsed else {
            return Ok(None);
        };
        ensure!(
            settings.version.is_none_or(|version| version <= VERSION),
            "{}: these settings need a newer cuship",
            path.display()
        );
        if let Some(baseline) = &mut settings.check.baseline {
            *baseline = path.with_file_name("").join(&baseline);
        }
        settings.path = path.to_owned();
        Ok(Some(settings))
    }

    /// `None` for a `pyproject.toml` without our table.
    fn parse(path: &Path, text: &str) -> Result<Option<Self>, toml::de::Error> {
        if !path.ends_with("pyproject.toml") {
            return toml::from_str(text).map(Some);
        }
        // Another tool's broken file is not our concern.
        if !text.contains("cuship") {
            return Ok(None);
        }
        let project: Pyproject = toml::from_str(text)?;
        Ok(project.tool.and_then(|tools| tools.cuship))
    }
}

/// A string or a number as its text, so that `535` and `"535"` mean the same.
fn scalar(value: toml::Value) -> Result<String, String> {
    match value {
        toml::Value::String(text) => Ok(text),
        toml::Value::Integer(_) | toml::Value::Float(_) => Ok(value.to_string()),
        other => Err(format!(
            "expected a string or a number, not this {}",
            other.type_str()
        )),
    }
}

pub(crate) struct Text<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text =
            scalar(toml::Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        text.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

/// One value or an array of them.
#[derive(Default)]
pub(crate) struct List(pub Vec<String>);

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(values) => values,
            value => vec![value],
        };
        values
            .into_iter()
            .map(scalar)
            .collect::<Result<_, _>>()
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

/// Bytes, written like `400MB` or `1.5 GiB`.
#[derive(Clone, Copy)]
pub(crate) struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_size::parse_size(text.trim()) {
            // A comma could be a decimal point or a separator of thousands.
            Ok(size) if !text.contains(',') => Ok(Self(size)),
            _ => Err(format!("`{text}` is not a size such as 400MB or 1.5GiB")),
        }
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer).map(|size| size.0)
    }
}
