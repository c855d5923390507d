//! A file described as pieces of other files, so that nothing is copied until it is written.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

/// A sequence of bytes, most of them borrowed.
#[derive(Debug, Clone, Default)]
pub struct Splice<'a> {
    pieces: Vec<Cow<'a, [u8]>>,
    len: usize,
}

impl<'a> Splice<'a> {
    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds bytes at the end. Borrowed ones are not copied.
    pub fn push(&mut self, bytes: impl Into<Cow<'a, [u8]>>) {
        let bytes = bytes.into();
        if !bytes.is_empty() {
            self.len += bytes.len();
            self.pieces.push(bytes);
        }
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().map(|piece| &piece[..])
    }

    pub(crate) fn into_pieces(self) -> Vec<Cow<'a, [u8]>> {
        self.pieces
    }

    pub(crate) fn push_zeros(&mut self, count: usize) {
        static ZEROS: [u8; 4096] = [0; 4096];
        for start in (0..count).step_by(ZEROS.len()) {
            self.push(&ZEROS[..ZEROS.len().min(count - start)]);
        }
    }

    pub(crate) fn append(&mut self, mut other: Self) {
        self.len += other.len;
        self.pieces.append(&mut other.pieces);
    }

    /// Writes each piece over what is at its offset, and extends the end with zeros to reach it.
    pub(crate) fn overlay(self, mut pieces: Vec<(usize, Self)>) -> Result<Self, Overlap> {
        pieces.sort_by_key(|(offset, piece)| (*offset, piece.len));
        let mut rest = self.pieces;
        rest.reverse();
        let mut take = |mut count: usize| {
            let mut taken = Self::default();
            while let Some(piece) = rest.pop() {
                if piece.len() > count {
                    let (head, tail): (Cow<[u8]>, Cow<[u8]>) = match piece {
                        Cow::Borrowed(bytes) => (bytes[..count].into(), bytes[count..].into()),
                        Cow::Owned(bytes) => (
                            bytes[..count].to_vec().into(),
                            bytes[count..].to_vec().into(),
                        ),
                    };
                    rest.push(tail);
                    taken.push(head);
                    break;
                }
                count -= piece.len();
                taken.push(piece);
            }
            taken
        };
        let mut out = Self::default();
        for (offset, piece) in pieces {
            out.append(take(offset.checked_sub(out.len).ok_or(Overlap(offset))?));
            out.push_zeros(offset - out.len);
            take(piece.len);
            out.append(piece);
        }
        out.append(take(usize::MAX));
        Ok(out)
    }

    /// Writes it into an empty file.
    ///
    /// Pieces are gathered into large aligned blocks first. The kernel then caches the file in large
    /// pages, which makes both this and reading it back faster than an in-kernel copy of each piece.
    pub fn write_to(&self, file: &File) -> io::Result<()> {
        const BLOCK: usize = 2 << 20;
        // Writes to one file take turns, so more threads would only wait.
        const WRITERS: usize = 3;
        if let Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) =
            rustix::fs::fallocate(file, FallocateFlags::empty(), 0, self.len as u64)
        {
            return Err(error.into());
        }
        let mut ends = Vec::with_capacity(self.pieces.len());
        let mut total = 0;
        for piece in &self.pieces {
            total += piece.len();
            ends.push(total);
        }
        let next = AtomicUsize::new(0);
        (0..WRITERS).into_par_iter().try_for_each(|_| {
            let mut block = Vec::new();
            loop {
                let start = next.fetch_add(BLOCK, Ordering::Relaxed);
                if start >= self.len {
                    return Ok(());
                }
                self.gather(&ends, start..self.len.min(start + BLOCK), &mut block);
                file.write_all_at(&block, start as u64)?;
            }
        })
    }

    /// Fills `block` with a range of the bytes. `ends` says where each piece ends.
    fn gather(&self, ends: &[usize], range: Range<usize>, block: &mut Vec<u8>) {
        block.clear();
        let mut index = ends.partition_point(|&end| end <= range.start);
        while block.len() < range.len() {
            let piece = &self.pieces[index];
            let piece_start = ends[index] - piece.len();
            let (from, to) = (range.start.max(piece_start), range.end.min(ends[index]));
            block.extend_from_slice(&piece[from - piece_start..to - piece_start]);
            index += 1;
        }
    }
}

impl<'a> From<&'a [u8]> for Splice<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        let mut splice = Self::default();
        splice.push(bytes);
        splice
    }
}

impl From<Vec<u8>> for Splice<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            len: bytes.len(),
            pieces: vec![bytes.into()],
        }
    }
}

/// Replacements for ranges of a file.
pub(crate) struct Patches<'a> {
    data: &'a [u8],
    /// By the start of the range that each replaces, with its end.
    patches: BTreeMap<usize, (usize, Splice<'a>)>,
}

/// Two structures of a file claim the same bytes.
pub(crate) struct Overlap(usize);

impl From<Overlap> for crate::Error {
    fn from(Overlap(offset): Overlap) -> Self {
        cuship_elf::Error::Damaged(format!(
            "two of its tables or sections overlap at offset {offset:#x}"
        ))
        .into()
    }
}

impl<'a> Patches<'a> {
    pub(crate) fn new(data: &'a [u8]) -> Self {
        Self {
            data,
            patches: BTreeMap::new(),
        }
    }

    pub(crate) fn replace(
        &mut self,
        range: Range<usize>,
        bytes: Splice<'a>,
    ) -> Result<(), Overlap> {
        let before = self
            .patches
            .range(..range.end.max(range.start + 1))
            .next_back();
        if range.end > self.data.len()
            || before.is_some_and(|(&start, (end, _))| *end > range.start || start == range.start)
        {
            return Err(Overlap(range.start));
        }
        self.patches.insert(range.start, (range.end, bytes));
        Ok(())
    }

    /// Overwrites bytes in place, unless they are already so.
    pub(crate) fn set(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Overlap> {
        let range = offset..offset + bytes.len();
        if self.data.get(range.clone()) == Some(bytes) {
            Ok(())
        } else {
            self.replace(range, bytes.to_vec().into())
        }
    }

    /// Takes a range of the file out with its patches applied, which leaves it free for new ones.
    pub(crate) fn take(&mut self, range: Range<usize>) -> Result<Splice<'a>, Overlap> {
        let mut inside = self.patches.split_off(&range.start);
        self.patches.append(&mut inside.split_off(&range.end));
        let mut splice = Splice::default();
        let mut at = range.start;
        for (start, (end, bytes)) in inside {
            splice.push(&self.data[at..start]);
            splice.append(bytes);
            at = end;
        }
        splice.push(self.data.get(at..range.end).ok_or(Overlap(at))?);
        Ok(splice)
    }

    pub(crate) fn finish(mut self) -> Result<Splice<'a>, Overlap> {
        self.take(0..self.data.len())
    }
}

/// Where the offsets of a file or section end up when some ranges of it change their length.
#[derive(Debug, Clone, Default)]
pub(crate) struct Shifts {
    /// Ascending ranges, each with the place where its end lands.
    changes: Vec<(Range<usize>, usize)>,
}

impl Shifts {
    /// Ranges must come in ascending order.
    pub(crate) fn resize(&mut self, range: Range<usize>, new_len: usize) {
        let new_end = self.map(range.start) + new_len;
        self.changes.push((range, new_end));
    }

    /// An offset inside a changed range keeps its distance from the start, as far as that fits.
    pub(crate) fn map(&self, offset: usize) -> usize {
        let passed = self
            .changes
            .partition_point(|(range, _)| range.end <= offset);
        let moved = passed.checked_sub(1).map_or(offset, |last| {
            self.changes[last].1 + (offset - self.changes[last].0.end)
        });
        self.changes
            .get(passed)
            .map_or(moved, |(_, new_end)| moved.min(*new_end))
    }
}
