//! A [`Splice`] that borrows nothing, so that it can wait in a plan.

use std::borrow::Cow;
use std::ops::Range;

use crate::splice::Splice;

/// A buffer of this size is taken over as it is. Smaller ones are gathered, since there may be millions.
const LARGE_BUFFER: usize = 1024;

/// A file as ranges of other files.
#[derive(Debug, Clone)]
pub struct Recipe {
    /// Each with the index of its source. Those after the last source are `own`.
    pieces: Vec<(usize, Range<usize>)>,
    /// The first has all the small pieces.
    own: Vec<Vec<u8>>,
}

impl Splice<'_> {
    /// Keeps only the bytes that lie in none of the `sources`.
    pub fn detach(self, sources: &[&[u8]]) -> Recipe {
        let (mut pieces, mut own) = (Vec::<(usize, Range<usize>)>::new(), vec![Vec::new()]);
        for piece in self.into_pieces() {
            let length = piece.len();
            let within = |(index, source): (usize, &&[u8])| {
                let start = piece.as_ptr().addr().checked_sub(source.as_ptr().addr())?;
                (start + length <= source.len()).then_some((index, start))
            };
            let (source, start) = match (sources.iter().enumerate().find_map(within), piece) {
                (Some(place), _) => place,
                (None, Cow::Owned(buffer)) if length >= LARGE_BUFFER => {
                    own.push(buffer);
                    (sources.len() + own.len() - 1, 0)
                }
                (None, piece) => {
                    own[0].extend_from_slice(&piece);
                    (sources.len(), own[0].len() - length)
                }
            };
            match pieces.last_mut() {
                Some((last, range)) if *last == source && range.end == start => range.end += length,
                _ => pieces.push((source, start..start + length)),
            }
        }
        Recipe { pieces, own }
    }
}

impl Recipe {
    /// `sources` must have the bytes that they had for [`Splice::detach`].
    pub fn attach<'a>(&'a self, sources: &[&'a [u8]]) -> Splice<'a> {
        let mut splice = Splice::default();
        for (index, range) in &self.pieces {
            let source = sources.get(*index).copied();
            let source = source.unwrap_or_else(|| &self.own[index - sources.len()]);
            splice.push(&source[range.clone()]);
        }
        splice
    }
}
