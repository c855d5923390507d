//! A [`Splice`] that borrows nothing, so that it can wait in a plan.

use std::ops::Range;

use crate::splice::Splice;

/// A file as ranges of other files.
#[derive(Debug, Clone, Default)]
pub struct Recipe {
    /// Each with the index of its source. The one after the last source is `own`.
    pieces: Vec<(usize, Range<usize>)>,
    own: Vec<u8>,
}

impl Splice<'_> {
    /// Copies only the pieces that lie in none of the `sources`.
    pub fn detach(&self, sources: &[&[u8]]) -> Recipe {
        let mut recipe = Recipe::default();
        for piece in self.pieces() {
            let within = |(index, source): (usize, &&[u8])| {
                let start = piece.as_ptr().addr().checked_sub(source.as_ptr().addr())?;
                (start + piece.len() <= source.len()).then_some((index, start))
            };
            let (source, start) =
                sources
                    .iter()
                    .enumerate()
                    .find_map(within)
                    .unwrap_or_else(|| {
                        recipe.own.extend_from_slice(piece);
                        (sources.len(), recipe.own.len() - piece.len())
                    });
            match recipe.pieces.last_mut() {
                Some((last, range)) if *last == source && range.end == start => {
                    range.end += piece.len()
                }
                _ => recipe.pieces.push((source, start..start + piece.len())),
            }
        }
        recipe
    }
}

impl Recipe {
    /// `sources` must have the bytes that they had for [`Splice::detach`].
    pub fn attach<'a>(&'a self, sources: &[&'a [u8]]) -> Splice<'a> {
        let mut splice = Splice::default();
        for (source, range) in &self.pieces {
            splice.push(&sources.get(*source).copied().unwrap_or(&self.own)[range.clone()]);
        }
        splice
    }
}
