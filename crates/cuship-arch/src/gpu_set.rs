//! The GPUs that a user names.

use std::collections::BTreeSet;
use std::fmt;

use crate::product::Product;
use crate::{Error, Gpu, NativeGpus, Sm, Target, Variant, words};

/// A number from here on is taken for a product's, such as 4090, and not for a compute capability.
const FIRST_PRODUCT_NUMBER: u32 = 300;

/// A list such as `L4,H100`, `"RTX 4090"`, `sm_90`, `9.0`, `native` or `all`.
#[derive(Debug, Clone, Default)]
pub struct GpuSet {
    /// The GPUs that were asked for one by one; `all` does not add to them.
    pub named: BTreeSet<Sm>,
    /// Every known GPU, and future ones.
    pub all: bool,
    /// The products among them, in the order given.
    mentions: Vec<Mention>,
    suffixed: BTreeSet<Target>,
}

/// A product, and the user's words for it.
#[derive(Debug, Clone)]
struct Mention {
    product: &'static Product,
    spelling: String,
}

/// Sets are equal if they hold the same GPUs, however those were spelled.
impl PartialEq for GpuSet {
    fn eq(&self, other: &Self) -> bool {
        self.named == other.named && self.all == other.all
    }
}

impl Eq for GpuSet {}

impl GpuSet {
    /// What the word `all` parses to.
    pub fn everything() -> Self {
        Self {
            all: true,
            ..Self::default()
        }
    }

    /// Reads names in any case, between commas, semicolons or spaces. An empty list is an error.
    /// `native` is called only if that word occurs.
    pub fn parse(text: &str, native: NativeGpus) -> Result<Self, Error> {
        let mut set = Self::default();
        let words = words::split(text);
        let mut rest = words.as_slice();
        while let [word, after @ ..] = rest {
            if let Some((product, count)) = Product::named_by(rest)? {
                let spelling = rest[..count].join(" ");
                set.named.insert(product.sm);
                set.mentions.push(Mention { product, spelling });
                rest = &rest[count..];
                continue;
            }
            if word.eq_ignore_ascii_case("all") {
                set.all = true;
            } else if word.eq_ignore_ascii_case("native") {
                set.named
                    .extend(native().map_err(|why| Error::new(word, why))?);
            } else if let Ok(target) = word.parse::<Target>() {
                set.named.insert(known(word, target)?);
                if target.variant != Variant::Plain {
                    set.suffixed.insert(target);
                }
            } else {
                return Err(unknown(word, after));
            }
            rest = after;
        }
        if set == Self::default() {
            return Err(Error::new(text, "the list names no GPU"));
        }
        Ok(set)
    }

    /// `sm_86 (RTX 3090)` in the user's own words if they named products, and otherwise what
    /// [`Gpu::describe`] gives.
    pub fn describe(&self, sm: Sm) -> String {
        let mut spellings = Vec::new();
        for mention in self.mentions_of(sm) {
            if !spellings.contains(&mention.spelling) {
                spellings.push(mention.spelling.clone());
            }
        }
        if spellings.is_empty() {
            return Gpu::describe(sm);
        }
        format!("{sm} ({})", spellings.join(", "))
    }

    /// Whether the products named for `sm` are data-centre ones; a Jetson is not. `None` if the
    /// user gave only a number, or products of both kinds.
    pub fn is_data_centre(&self, sm: Sm) -> Option<bool> {
        let mut answers = self.mentions_of(sm).map(|it| it.product.data_centre);
        let first = answers.next()?;
        answers.all(|answer| answer == first).then_some(first)
    }

    /// The GPUs that were named with an `a` or an `f`, as in `12.0a`.
    pub fn suffixed(&self) -> impl Iterator<Item = Target> {
        self.suffixed.iter().copied()
    }

    pub(crate) fn are_jetsons(&self) -> bool {
        !self.all && !self.named.is_empty() && self.named.iter().all(|&sm| Gpu::is_tegra(sm))
    }

    fn mentions_of(&self, sm: Sm) -> impl Iterator<Item = &Mention> {
        self.mentions.iter().filter(move |it| it.product.sm == sm)
    }
}

/// `90a` names the same GPU as `90`. A GPU newer than the table is taken on trust.
fn known(word: &str, Target { sm, .. }: Target) -> Result<Sm, Error> {
    let table = Gpu::all();
    let is_product_number = sm.0 >= FIRST_PRODUCT_NUMBER;
    let is_newer = table.iter().all(|gpu| gpu.sm < sm) && !is_product_number;
    if Gpu::find(sm).is_some() || is_newer {
        return Ok(sm);
    }
    let nearest = if is_product_number {
        // `__CUDA_ARCH__` is ten times the compute capability.
        let tenth = table.iter().find(|gpu| gpu.sm.0 * 10 == sm.0);
        let product = format!("GTX {word}");
        match (tenth, Product::named_by(&[&product.replace(' ', "")])) {
            (Some(gpu), _) => Some(gpu.sm.to_string()),
            (None, Ok(Some(_))) => Some(product),
            (None, _) => None,
        }
    } else {
        let meant = sm.with_minor_added();
        let closest = table.iter().min_by_key(|gpu| gpu.sm.0.abs_diff(meant.0));
        closest.map(|gpu| gpu.sm.to_string())
    };
    Err(Error::new(word, "no GPU has this compute capability").suggest(nearest))
}

fn unknown(word: &str, after: &[&str]) -> Error {
    if let Ok(Target { sm, .. }) = words::squash(word)
        .trim_start_matches("compute_")
        .trim_end_matches("+ptx")
        .trim_end_matches("-real")
        .trim_end_matches("-virtual")
        .parse()
    {
        return Error::new(word, "this is a target, not a GPU").suggest(Some(sm.to_string()));
    }
    let generation: Vec<_> = Gpu::all()
        .iter()
        .filter(|gpu| gpu.generation.eq_ignore_ascii_case(word) && !gpu.tegra)
        .map(|gpu| gpu.sm.to_string())
        .collect();
    if !generation.is_empty() {
        return Error::new(word, "this is a generation, not a GPU")
            .suggest(Some(generation.join(",")));
    }
    // A name runs to its model number: `NVIDIA GeForce RTX 9999`.
    const LONGEST_PREFIX: usize = 4;
    let mut name = word.to_owned();
    for next in after.iter().take(LONGEST_PREFIX) {
        if name.contains(|c: char| c.is_ascii_digit()) {
            break;
        }
        name = format!("{name} {next}");
    }
    Error::new(
        &name,
        "not a known GPU (a compute capability such as sm_90 also works)",
    )
    .suggest(Product::nearest(&name))
}

impl FromIterator<Sm> for GpuSet {
    fn from_iter<I: IntoIterator<Item = Sm>>(sms: I) -> Self {
        Self {
            named: sms.into_iter().collect(),
            ..Self::default()
        }
    }
}

impl fmt::Display for GpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self
            .named
            .iter()
            .map(Sm::to_string)
            .chain(self.all.then(|| "all".to_owned()));
        f.write_str(&names.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String, Error> {
        GpuSet::parse(text, &|| Ok(vec![Sm(75)])).map(|set| set.to_string())
    }

    #[test]
    fn every_spelling_names_the_same_gpu() {
        for text in [
            "H100",
            "h100",
            "sm_90",
            "SM90",
            "90",
            "9.0",
            "90a",
            " 'H100', ",
            "NVIDIA H100 80GB HBM3",
            "H100-SXM5-80GB",
        ] {
            assert_eq!(parse(text).as_deref(), Ok("sm_90"), "{text}");
        }
        for text in [
            "RTX 4090",
            "rtx4090",
            "NVIDIA GeForce RTX 4070 Ti SUPER",
            "RTX 6000 Ada Generation",
            "rtx-4070ti",
        ] {
            assert_eq!(parse(text).as_deref(), Ok("sm_89"), "{text}");
        }
        assert_eq!(parse("Quadro RTX 6000").as_deref(), Ok("sm_75"));
        assert_eq!(parse("Jetson Orin Nano").as_deref(), Ok("sm_87"));
    }

    #[test]
    fn lists_mix_forms_and_sort_by_number() {
        assert_eq!(
            parse("B200;RTX 3090, 8.0 native").as_deref(),
            Ok("sm_75,sm_80,sm_86,sm_100")
        );
        assert_eq!(parse("A10 A100 ALL").as_deref(), Ok("sm_80,sm_86,all"));
        assert_eq!(parse("sm_130").as_deref(), Ok("sm_130"));
    }

    #[test]
    fn mistakes_get_a_suggestion() {
        for (text, nearest) in [
            ("H1000", "H100"),
            ("9", "sm_90"),
            ("91", "sm_90"),
            ("750", "sm_75"),
            ("970", "GTX 970"),
            ("RXT 4090", "RTX 4090"),
            ("Ampere", "sm_80,sm_86"),
        ] {
            assert_eq!(
                parse(text).unwrap_err().nearest.as_deref(),
                Some(nearest),
                "{text}"
            );
        }
        assert!(parse(" , ").is_err());
    }
}
