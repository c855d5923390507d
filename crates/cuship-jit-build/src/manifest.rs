//! The TOML manifest, expanded into variants.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cuship_arch::{Sm, Target};
use cuship_jit::Parameters;
use serde::Deserialize;
use toml::Value;

use crate::{Error, ErrorKind};

const VERSION: u32 = 1;
/// The oldest GPU that both CUDA 12 and CUDA 13 compile for.
const DEFAULT_GPU: Sm = Sm(75);
const MOST_VARIANTS: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Written {
    version: Option<u32>,
    arch: Option<Value>,
    options: Vec<String>,
    include: Vec<PathBuf>,
    link_options: Vec<String>,
    kernels: BTreeMap<String, WrittenSlot>,
    fragments: BTreeMap<String, WrittenSlot>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenSlot {
    source: String,
    #[serde(default)]
    matrix: BTreeMap<String, Value>,
    #[serde(default)]
    options: Vec<String>,
    #[serde(default)]
    exclude: Vec<BTreeMap<String, Value>>,
    entry: Option<String>,
    #[serde(default)]
    slots: Vec<String>,
}

/// A manifest whose slots can be filled for every combination of its parameters.
#[derive(Debug)]
pub struct Manifest {
    pub(crate) path: PathBuf,
    /// What its paths are relative to.
    pub(crate) directory: PathBuf,
    pub(crate) target: Target,
    pub(crate) include: Vec<PathBuf>,
    pub(crate) link_options: Vec<String>,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) variants: Vec<Variant>,
}

#[derive(Debug)]
pub(crate) struct Kernel {
    pub entry: String,
    /// Its own first.
    pub slots: Vec<String>,
    /// What it, or one of its slots, leaves out.
    pub excluded: Vec<Parameters>,
}

/// One compilation.
#[derive(Debug, Clone)]
pub(crate) struct Variant {
    pub slot: String,
    pub parameters: Parameters,
    pub source: String,
    /// With a definition for each parameter.
    pub options: Vec<String>,
}

impl Variant {
    pub(crate) fn label(&self) -> String {
        let mut label = self.slot.clone();
        for (name, value) in &self.parameters {
            label += &format!(" {name}={value}");
        }
        label
    }
}

/// Whether `all` has each value of `some`.
pub(crate) fn is_within(some: &Parameters, all: &Parameters) -> bool {
    some.iter()
        .all(|(name, value)| all.get(name) == Some(value))
}

fn scalar(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
        other => Err(format!(
            "expected a string or a number, not this {}",
            other.type_str()
        )),
    }
}

/// The values of a parameter, each with what its macro is defined as.
fn values(name: &str, written: &Value) -> Result<BTreeMap<String, String>, String> {
    let pairs: Vec<_> = match written {
        Value::Table(table) => table
            .iter()
            .map(|(value, definition)| Ok((value.clone(), scalar(definition)?)))
            .collect::<Result<_, String>>()?,
        Value::Array(list) => list
            .iter()
            .map(|value| scalar(value).map(|value| (value.clone(), value)))
            .collect::<Result<_, _>>()?,
        one => vec![(scalar(one)?, scalar(one)?)],
    };
    let values: BTreeMap<_, _> = pairs.iter().cloned().collect();
    if !is_macro_name(name) {
        return Err(format!("`{name}` cannot be the name of a macro"));
    }
    if values.is_empty() {
        return Err(format!(
            "`{name}` has no values, which leaves the slot unfilled"
        ));
    }
    if values.len() < pairs.len() {
        return Err(format!("`{name}` lists a value twice"));
    }
    Ok(values)
}

fn is_macro_name(name: &str) -> bool {
    !name.starts_with(|first: char| first.is_ascii_digit())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Reads `arch`, which may be spelled as in nvcc's `code=` option.
fn target(arch: Option<&Value>) -> Result<Target, String> {
    let Some(arch) = arch else {
        return Ok(DEFAULT_GPU.into());
    };
    let text = scalar(arch)?;
    let bare = text
        .trim_start_matches("lto_")
        .trim_start_matches("compute_");
    bare.parse().map_err(|error| format!("arch: {error}"))
}

fn syntax_error(path: &Path, text: &str, error: toml::de::Error) -> Error {
    let offset = error.span().map_or(0, |span| span.start);
    let newlines = text.bytes().take(offset).filter(|&byte| byte == b'\n');
    let place = format!("{}:{}", path.display(), newlines.count() + 1);
    Error::new(ErrorKind::Manifest, place, error.message())
}

/// A slot's `exclude`, with one rule for each choice among the lists in it.
fn exclusions(written: &WrittenSlot) -> Result<Vec<Parameters>, String> {
    let mut all = Vec::new();
    for table in &written.exclude {
        let mut rules = vec![Parameters::new()];
        for (name, listed) in table {
            let values = values(name, listed)?;
            if rules.len() * values.len() > MOST_VARIANTS {
                return Err(format!(
                    "`exclude` has more than {MOST_VARIANTS} combinations"
                ));
            }
            let with = |rule: &Parameters, value: &String| {
                rule.clone()
                    .into_iter()
                    .chain([(name.clone(), value.clone())])
                    .collect()
            };
            rules = rules
                .iter()
                .flat_map(|rule| values.keys().map(|value| with(rule, value)))
                .collect();
        }
        all.extend(rules);
    }
    Ok(all)
}

fn expand(
    slot: &str,
    written: &WrittenSlot,
    common_options: &[String],
) -> Result<Vec<Variant>, String> {
    let options = [common_options, &written.options].concat();
    let mut variants = vec![Variant {
        slot: slot.to_owned(),
        parameters: Parameters::new(),
        source: written.source.clone(),
        options,
    }];
    for (name, written) in &written.matrix {
        let values = values(name, written)?;
        if variants.len() * values.len() > MOST_VARIANTS {
            return Err(format!(
                "the matrix has more than {MOST_VARIANTS} combinations; split it into several slots"
            ));
        }
        let with = |variant: &Variant, (value, definition): (&String, &String)| {
            let mut variant = Variant {
                source: variant.source.replace(&format!("{{{name}}}"), value),
                ..variant.clone()
            };
            variant.parameters.insert(name.clone(), value.clone());
            // nvcc takes a bare comma for the end of the definition.
            variant.options.push(format!(
                "-D{}={}",
                name.to_uppercase(),
                definition.replace(',', "\\,")
            ));
            variant
        };
        variants = variants
            .iter()
            .flat_map(|variant| values.iter().map(move |value| with(variant, value)))
            .collect();
    }
    Ok(variants)
}

impl Manifest {
    /// Reads and checks a manifest, and that the sources which it names exist.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = cuship_disk::read_text(path).map_err(|error| Error::io(path, error))?;
        let manifest = Self::parse(path, &text)?;
        for Variant { source, slot, .. } in &manifest.variants {
            if !manifest.directory.join(source).is_file() {
                let problem = format!("the source {source} of `{slot}` does not exist");
                return Err(Error::new(ErrorKind::Manifest, path.display(), problem));
            }
        }
        Ok(manifest)
    }

    /// Reads the text of the manifest at `path`, without looking for its sources.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let fail = |cause: String| Error::new(ErrorKind::Manifest, path.display(), cause);
        let written: Written =
            toml::from_str(text).map_err(|error| syntax_error(path, text, error))?;
        if written.version.is_some_and(|version| version > VERSION) {
            return Err(fail("this manifest needs a newer cuship".into()));
        }
        if written.kernels.is_empty() {
            return Err(fail("it has no [kernels.NAME] table".into()));
        }
        let mut variants = Vec::new();
        for (name, slot) in written.kernels.iter().chain(&written.fragments) {
            if written.fragments.get(name).is_some_and(|fragment| {
                written.kernels.contains_key(name)
                    || fragment.entry.is_some()
                    || !fragment.slots.is_empty()
            }) {
                return Err(fail(format!(
                    "`{name}` must be either a kernel or a fragment, and only a kernel has `entry` and `slots`"
                )));
            }
            variants.extend(
                expand(name, slot, &written.options)
                    .map_err(|problem| fail(format!("`{name}`: {problem}")))?,
            );
        }
        let mut excluded = BTreeMap::new();
        for (name, slot) in written.kernels.iter().chain(&written.fragments) {
            let in_reach =
                |variant: &&Variant| variant.slot == *name || slot.slots.contains(&variant.slot);
            let rules = exclusions(slot).map_err(|problem| fail(format!("`{name}`: {problem}")))?;
            for (parameter, value) in rules.iter().flatten() {
                if !variants
                    .iter()
                    .filter(in_reach)
                    .any(|variant| variant.parameters.get(parameter) == Some(value))
                {
                    return Err(fail(format!(
                        "`{name}` excludes {parameter}={value}, which is in no matrix of its own or of its slots"
                    )));
                }
            }
            excluded.insert(name, rules);
        }
        variants.retain(|variant| {
            !excluded[&variant.slot]
                .iter()
                .any(|rule| is_within(rule, &variant.parameters))
        });

        let kernel = |(name, kernel): (&String, &WrittenSlot)| {
            let slots = [std::slice::from_ref(name), &kernel.slots].concat();
            Kernel {
                entry: kernel.entry.clone().unwrap_or(name.clone()),
                excluded: slots
                    .iter()
                    .filter_map(|slot| excluded.get(slot))
                    .flatten()
                    .cloned()
                    .collect(),
                slots,
            }
        };
        let manifest = Self {
            path: path.to_owned(),
            directory: std::path::absolute(path)
                .map_err(|error| Error::io(path, error))?
                .with_file_name(""),
            target: target(written.arch.as_ref()).map_err(fail)?,
            include: written.include,
            link_options: written.link_options,
            kernels: written.kernels.iter().map(kernel).collect(),
            variants,
        };
        check_parameters(&manifest).map_err(fail)?;
        Ok(manifest)
    }

    /// How many compilations it calls for.
    pub fn variant_count(&self) -> usize {
        self.variants.len()
    }
}

type Values<'m> = BTreeMap<&'m str, BTreeSet<&'m str>>;

/// The values that each parameter takes in these slots.
fn slot_values<'m>(manifest: &'m Manifest, slots: &[String]) -> Values<'m> {
    let mut values = Values::new();
    for (name, value) in manifest
        .variants
        .iter()
        .filter(|variant| slots.contains(&variant.slot))
        .flat_map(|variant| &variant.parameters)
    {
        values.entry(name).or_default().insert(value);
    }
    values
}

/// Each slot must have fragments, and slots that share a parameter must all have each of its values.
fn check_parameters(manifest: &Manifest) -> Result<(), String> {
    for Kernel {
        slots, excluded, ..
    } in &manifest.kernels
    {
        let all = slot_values(manifest, slots);
        for (index, slot) in slots.iter().enumerate() {
            if manifest
                .variants
                .iter()
                .all(|variant| variant.slot != *slot)
            {
                return Err(format!(
                    "the slot `{slot}` of `{}` is left unfilled: there is no [fragments.{slot}], or all of it is excluded",
                    slots[0]
                ));
            }
            if slots[..index].contains(slot) {
                return Err(format!("`{}` names the slot `{slot}` twice", slots[0]));
            }
            for (name, own) in slot_values(manifest, std::slice::from_ref(slot)) {
                let is_left_out = |value: &str| {
                    excluded
                        .iter()
                        .any(|rule| rule.get(name).is_some_and(|named| named == value))
                };
                if let Some(value) = all[name].difference(&own).find(|value| !is_left_out(value)) {
                    return Err(format!(
                        "the slot `{slot}` of `{}` is left unfilled for {name}={value}",
                        slots[0]
                    ));
                }
            }
        }
    }
    Ok(())
}
