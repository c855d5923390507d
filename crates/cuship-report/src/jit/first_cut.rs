//! A manifest and a fragment that make the same kernels as a library has today.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use cuship_arch::{Sm, Target};

use super::{Axis, Family};

/// The oldest GPU that nvJitLink links for.
const OLDEST_GPU: Sm = Sm(50);

pub struct FirstCut {
    /// The kernel's name in the manifest. Its source is this with `.cu`.
    pub kernel: String,
    pub manifest: String,
    pub source: String,
    /// Whether an argument is a lambda or lies in an anonymous namespace, so that no other file can name it.
    pub has_unnamed_arguments: bool,
}

/// An axis as a parameter of the manifest.
struct Parameter {
    name: String,
    axis: Axis,
    /// By the value as C++ spells it.
    labels: BTreeMap<String, String>,
}

/// `Codec_0_1` for `ns::Codec<0, 1>`.
fn identifier(text: &str) -> String {
    const LONGEST: usize = 48;
    let words =
        text.split(|letter: char| !(letter.is_ascii_alphanumeric() || "_:".contains(letter)));
    let words: Vec<&str> = words
        .filter_map(|word| word.rsplit(':').next())
        .filter(|word| !word.is_empty())
        .collect();
    words.join("_").chars().take(LONGEST).collect()
}

/// A string of TOML. Names come from a binary, so they may hold anything.
fn quoted(text: &str) -> String {
    let plain = text.replace(char::is_control, " ");
    format!("\"{}\"", plain.replace('\\', "\\\\").replace('"', "\\\""))
}

/// nvcc hands each definition to a shell, and a name may end up in C++.
fn is_harmless(text: &str) -> bool {
    text.chars()
        .all(|letter| letter.is_ascii_alphanumeric() || " _:<>,()[]{}*&+-.#".contains(letter))
}

impl Parameter {
    fn new(axis: Axis) -> Self {
        let (mut labels, mut taken) = (BTreeMap::new(), BTreeSet::new());
        for (index, value) in axis.values.iter().enumerate() {
            let mut label = identifier(value);
            while label.is_empty() || !taken.insert(label.clone()) {
                label += &format!("_{index}");
            }
            labels.insert(value.clone(), label);
        }
        Self {
            name: format!("axis{}", axis.arguments.start + 1),
            axis,
            labels,
        }
    }
}

/// The combinations of labels that the library lacks. `None` if they outnumber those that it has.
fn missing<'p>(parameters: &'p [Parameter], family: &Family) -> Option<Vec<Vec<&'p str>>> {
    let mut all: Vec<Vec<&str>> = vec![Vec::new()];
    for parameter in parameters {
        let extended = |start: &Vec<&'p str>| {
            parameter
                .labels
                .values()
                .map(|label| [start, &[label.as_str()][..]].concat())
                .collect::<Vec<_>>()
        };
        if all.len() * parameter.labels.len() > 2 * family.instantiations {
            return None;
        }
        all = all.iter().flat_map(extended).collect();
    }
    let labels_of = |arguments: &Vec<String>| -> Vec<&str> {
        parameters
            .iter()
            .map(|parameter| parameter.labels[&parameter.axis.value_in(arguments)].as_str())
            .collect()
    };
    let present: BTreeSet<_> = family.arguments.iter().map(labels_of).collect();
    all.retain(|combination| !present.contains(combination));
    Some(all)
}

impl FirstCut {
    /// `header` defines the template, and is found in one of the `include` directories. Fails with a
    /// name that holds what no C++ name does.
    pub fn new(family: &Family, header: &str, include: &[String]) -> Result<Self, String> {
        let names = || family.arguments.iter().flatten().chain([&family.template]);
        if let Some(name) = names().find(|name| !is_harmless(name)) {
            return Err(name.clone());
        }
        let mut parameters: Vec<_> = family.axes.iter().cloned().map(Parameter::new).collect();
        if missing(&parameters, family).is_none() {
            let end = family.axes.last().map_or(0, |axis| axis.arguments.end);
            parameters = vec![Parameter::new(Axis::over(0..end, &family.arguments))];
        }
        let (template, kernel) = (&family.template, identifier(&family.template));
        let include: Vec<_> = include.iter().map(|directory| quoted(directory)).collect();
        let mut manifest = format!(
            "version = 1\narch = \"{}\"\noptions = [\"-O3\", \"-std=c++17\"]\ninclude = [{}]\n\n\
             [kernels.{kernel}]\nsource = \"{kernel}.cu\"\nentry = {}\n",
            Target {
                sm: family.target.sm.max(OLDEST_GPU),
                ..family.target
            }
            .number(),
            include.join(", "),
            quoted(template),
        );
        let mut excluded = String::new();
        for combination in missing(&parameters, family).unwrap_or_default() {
            let pair = |(parameter, label): (&Parameter, &str)| {
                format!("{} = \"{label}\"", parameter.name)
            };
            let pairs: Vec<_> = parameters.iter().zip(combination).map(pair).collect();
            let _ = writeln!(excluded, "  {{ {} }},", pairs.join(", "));
        }
        if !excluded.is_empty() {
            let _ = write!(manifest, "exclude = [\n{excluded}]\n");
        }
        for Parameter { name, labels, .. } in &parameters {
            let _ = writeln!(manifest, "\n[kernels.{kernel}.matrix.{name}]");
            for (value, label) in labels {
                let _ = writeln!(manifest, "{label} = {}", quoted(value));
            }
        }

        let macros: Vec<_> = parameters
            .iter()
            .map(|parameter| parameter.name.to_uppercase())
            .collect();
        let source = format!(
            "// One fragment for each instantiation. To need fewer, move what depends on only one axis into\n\
             // __device__ functions that a slot defines.\n#include \"{header}\"\n\n\
             // Taking its address instantiates the kernel.\nauto* instantiation = &{template}<{}>;\n",
            macros.join(", ")
        );
        let has_unnamed_arguments =
            names().any(|name| name.contains("(anonymous namespace)") || name.contains('{'));
        Ok(Self {
            kernel,
            manifest,
            source,
            has_unnamed_arguments,
        })
    }
}
