//! A whole list, as people write it: words, products and nvcc's flags.

use super::parse::Parser;
use super::{ArchList, Dialect, Item};
use crate::product::Product;
use crate::{Error, Kind, words};

/// Variables that are often pasted along with their value.
const VARIABLES: [(&str, Dialect); 5] = [
    ("-dcmake_cuda_architectures", Dialect::Cmake),
    ("cmake_cuda_architectures", Dialect::Cmake),
    ("cudaarchs", Dialect::Cmake),
    ("torch_cuda_arch_list", Dialect::Torch),
    ("-dtorch_cuda_arch_list", Dialect::Torch),
];

fn dialect_of_variable(word: &str) -> Option<Dialect> {
    let (_, dialect) = VARIABLES
        .iter()
        .find(|(name, _)| word.eq_ignore_ascii_case(name))?;
    Some(*dialect)
}

impl Parser<'_> {
    pub(super) fn list(mut self, text: &str) -> Result<ArchList, Error> {
        let words = words::split(text);
        let mut rest = words.as_slice();
        if let [first, after @ ..] = rest
            && let Some(dialect) = dialect_of_variable(first)
        {
            self.from.get_or_insert(dialect);
            rest = after;
        }
        let mut list = ArchList::default();
        let mut flags = super::nvcc_flags::Flags::default();
        while let [word, after @ ..] = rest {
            if word.starts_with('-') {
                rest = flags.read(word, after)?;
                continue;
            }
            let (items, count) = match Product::named_by(rest)? {
                Some((product, count)) => (vec![Item::new(product.sm.into(), Kind::Cubin)], count),
                None => (self.word(word)?, 1),
            };
            list.items
                .extend(self.buildable(&rest[..count].join(" "), items)?);
            rest = &rest[count..];
        }
        list.items.extend(flags.items(self)?);
        if list.items.is_empty() {
            return Err(Error::new(text, "the list names no architecture"));
        }
        Ok(list)
    }
}
