//! Reading a list word by word.

use super::{Dialect, Item, keywords};
use crate::product::Product;
use crate::{Code, Error, Gpu, Kind, NativeGpus, Target, Toolkit, Variant, words};

#[derive(Clone, Copy)]
pub(super) struct Parser<'a> {
    pub from: Option<Dialect>,
    pub toolkit: Option<&'a Toolkit>,
    pub native: NativeGpus<'a>,
}

impl Parser<'_> {
    pub(super) fn word(self, word: &str) -> Result<Vec<Item>, Error> {
        let lower = word.to_ascii_lowercase();
        if let Ok(code) = lower.parse::<Code>() {
            return Ok(vec![Item::new(code.target, code.kind)]);
        }
        if let Some(items) = numbered(&lower) {
            return Ok(items);
        }
        if lower == "native" || lower == "auto" {
            let gpus = (self.native)().map_err(|why| Error::new(word, why))?;
            return Ok(gpus
                .into_iter()
                .map(|sm| Item::new(sm.into(), Kind::Cubin))
                .collect());
        }
        keywords::expand(word, self.from, self.toolkit)?.ok_or_else(|| self.unknown(word))
    }

    /// Refuses targets that the toolkit, or without one every toolkit, lacks.
    pub(super) fn buildable(self, word: &str, items: Vec<Item>) -> Result<Vec<Item>, Error> {
        for target in items.iter().flat_map(|item| [item.code.target, item.via]) {
            if self.builds(target) {
                continue;
            }
            let mut able = Toolkit::all()
                .iter()
                .filter(|toolkit| toolkit.builds(target))
                .map(|toolkit| toolkit.version);
            let problem = match (self.toolkit, able.clone().next(), able.next_back()) {
                (Some(ours), Some(first), _) if ours.version < first => {
                    format!(
                        "CUDA {} cannot build {target}, which needs {first} or newer",
                        ours.version
                    )
                }
                (Some(ours), _, Some(last)) => {
                    format!(
                        "CUDA {} cannot build {target}, which needs {last} or older",
                        ours.version
                    )
                }
                _ => format!("no CUDA release builds {target}"),
            };
            return Err(Error::new(word, problem)
                .suggest(self.nearest(target).map(|near| respell(word, target, near))));
        }
        if let Some(item) = items.iter().find(|item| item.via.sm > item.code.target.sm) {
            return Err(Error::new(
                word,
                format!(
                    "{} cannot be built from the newer compute_{}",
                    item.code,
                    item.via.number()
                ),
            ));
        }
        Ok(items)
    }

    fn builds(self, target: Target) -> bool {
        match self.toolkit {
            Some(toolkit) => toolkit.builds(target),
            None => Toolkit::all().iter().any(|toolkit| toolkit.builds(target)),
        }
    }

    fn nearest(self, wanted: Target) -> Option<Target> {
        let meant = wanted.sm.alias().unwrap_or(wanted.sm.with_minor_added());
        Gpu::all()
            .iter()
            .flat_map(|gpu| {
                [wanted.variant, Variant::Plain].map(|variant| Target {
                    sm: gpu.sm,
                    variant,
                })
            })
            .filter(|&target| self.builds(target))
            .min_by_key(|target| target.sm.0.abs_diff(meant.0))
    }

    fn unknown(self, word: &str) -> Error {
        let mut spellings: Vec<String> = keywords::names().map(str::to_owned).collect();
        for gpu in Gpu::all() {
            for variant in [Variant::Plain, Variant::Specific, Variant::Family] {
                let target = Target {
                    sm: gpu.sm,
                    variant,
                };
                if self.builds(target) {
                    let (number, dotted) = (target.number(), target.dotted());
                    spellings.extend(
                        ["", "-real", "-virtual"].map(|suffix| format!("{number}{suffix}")),
                    );
                    spellings.extend(["", "+PTX"].map(|suffix| format!("{dotted}{suffix}")));
                    spellings.extend(["sm_", "compute_"].map(|prefix| format!("{prefix}{number}")));
                }
            }
        }
        let nearest = Product::nearest(word)
            .or_else(|| words::closest(word, spellings.iter().map(String::as_str)));
        Error::new(word, "not an architecture, keyword or GPU").suggest(nearest)
    }
}

/// `80`, `80-real`, `80-virtual`, `8.6`, `8.6+PTX` and `2.1(2.0)`.
fn numbered(word: &str) -> Option<Vec<Item>> {
    let (number, kinds): (&str, &[Kind]) = if let Some(number) = word.strip_suffix("-real") {
        (number, &[Kind::Cubin])
    } else if let Some(number) = word.strip_suffix("-virtual") {
        (number, &[Kind::Ptx])
    } else if let Some(number) = word.strip_suffix("+ptx") {
        (number, &[Kind::Cubin, Kind::Ptx])
    } else if word.contains('.') {
        // PyTorch's `8.0` is a cubin alone, while CMake's `80` is both.
        (word, &[Kind::Cubin])
    } else {
        (word, &[Kind::Cubin, Kind::Ptx])
    };
    let (real, via) = number
        .strip_suffix(')')
        .and_then(|inner| inner.split_once('('))
        .unwrap_or((number, number));
    let (real, via): (Target, Target) = (real.parse().ok()?, via.parse().ok()?);
    let item = |&kind: &Kind| Item {
        code: Code {
            target: if kind == Kind::Ptx { via } else { real },
            kind,
        },
        via,
    };
    Some(kinds.iter().map(item).collect())
}

/// `word` with another target in it, in the same dialect.
fn respell(word: &str, old: Target, new: Target) -> String {
    if matches!(Product::named_by(&[word]), Ok(Some(_))) {
        return new.number();
    }
    let lower = word.to_ascii_lowercase();
    for spell in [Target::dotted, Target::number] {
        if lower.contains(&spell(old)) {
            return lower
                .replace(&spell(old), &spell(new))
                .replace("+ptx", "+PTX");
        }
    }
    new.number()
}
