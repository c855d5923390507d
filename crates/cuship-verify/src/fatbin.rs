//! One fatbin before and after. `docs/formats.md` has the fields.

use std::borrow::Cow;
use std::ops::Range;

use cuship_arch::select::{self, Image};
use cuship_arch::{Code, Kind, Sm, Target, Variant, Version};
use rayon::prelude::*;

use crate::{Addition, FatbinPlan, Fate, Result, bytes_at, u32_at, u64_at};

/// The magic number, version 1, and a header size of 16.
pub(crate) const MAGIC: [u8; 8] = [0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0];
pub(crate) const ALIGNMENT: u64 = 8;
const HEADER_SIZE: usize = 16;

// The fields of an entry's header.
const KIND: usize = 0;
const ENTRY_HEADER_SIZE: usize = 4;
const PAYLOAD_SIZE: Range<usize> = 8..16;
const PACKED_SIZE: Range<usize> = 16..20;
const OPTIONS: usize = 20;
const MINOR_VERSION: usize = 24;
const MAJOR_VERSION: usize = 26;
const ARCHITECTURE: usize = 28;
const IDENTIFIER: usize = 32;
const FLAGS: Range<usize> = 40..48;
const UNPACKED_SIZE: Range<usize> = 56..64;

/// An entry of `nvcc --concat` has a count and its images' headers after its own fields.
const KIND_CONCAT: u16 = 256;
const IMAGE_COUNT: usize = 64;
const IMAGE_HEADERS: usize = 72;

const FLAG_LZ4: u64 = 1 << 13;
const FLAG_ZSTD: u64 = 1 << 15;
const CODEC_FLAGS: u64 = FLAG_LZ4 | FLAG_ZSTD;
const FLAG_SPECIFIC: u64 = 1 << 20;
const FLAG_FAMILY: u64 = 1 << 21;

/// The length of the fatbin that starts at `offset`, if all of it is inside `data`.
pub(crate) fn length_at(data: &[u8], offset: usize) -> Option<usize> {
    if bytes_at(data, offset)? != MAGIC {
        return None;
    }
    let length = HEADER_SIZE.checked_add(u64_at(data, offset + MAGIC.len())? as usize)?;
    (length <= data.len() - offset).then_some(length)
}

/// One image. Those that share an entry each have its whole header and payload.
struct Entry<'a> {
    header: &'a [u8],
    payload: &'a [u8],
    /// The header that describes this image.
    description: &'a [u8],
}

/// The headers of the images inside an entry of `nvcc --concat`.
fn concatenated(header: &[u8]) -> Option<Vec<&[u8]>> {
    if bytes_at(header, KIND)? != KIND_CONCAT.to_le_bytes() {
        return None;
    }
    let mut found = Vec::new();
    let mut rest = header.get(IMAGE_HEADERS..)?;
    while !rest.is_empty() {
        // Each of these fields is an offset and a length, of a text that a NUL follows.
        let mut texts = vec![IDENTIFIER];
        texts.extend(Some(u32_at(rest, OPTIONS)? as usize).filter(|&field| field != 0));
        let mut end = UNPACKED_SIZE.end;
        for field in texts {
            let (offset, length) = (
                u32_at(rest, field)?,
                u32_at(rest, field + size_of::<u32>())?,
            );
            end = end.max(offset as usize + length as usize + 1);
        }
        let (description, tail) =
            rest.split_at_checked(end.next_multiple_of(ALIGNMENT as usize))?;
        found.push(description);
        rest = tail;
    }
    (!found.is_empty() && found.len() == u32_at(header, IMAGE_COUNT)? as usize).then_some(found)
}

fn entries(fatbin: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut entries = Vec::new();
    let mut rest = fatbin.get(HEADER_SIZE..)?;
    while !rest.is_empty() {
        let (header, tail) = rest.split_at_checked(u32_at(rest, ENTRY_HEADER_SIZE)? as usize)?;
        let (payload, tail) = tail.split_at_checked(u64_at(header, PAYLOAD_SIZE.start)? as usize)?;
        for description in concatenated(header).unwrap_or_else(|| vec![header]) {
            entries.push(Entry {
                header,
                payload,
                description,
            });
        }
        rest = tail;
    }
    Some(entries)
}

impl Entry<'_> {
    fn flags(&self) -> u64 {
        u64_at(self.description, FLAGS.start).unwrap_or(0)
    }

    fn image(&self) -> Image {
        let u16_at = |field| bytes_at(self.description, field).map_or(0, u16::from_le_bytes);
        let kind = match u16_at(KIND) {
            1 => Kind::Ptx,
            2 => Kind::Cubin,
            8 => Kind::LtoIr,
            other => Kind::Other(other),
        };
        let variant = if self.flags() & FLAG_SPECIFIC != 0 {
            Variant::Specific
        } else if self.flags() & FLAG_FAMILY != 0 {
            Variant::Family
        } else {
            Variant::Plain
        };
        let sm = Sm(u32_at(self.description, ARCHITECTURE).unwrap_or(0));
        Image {
            code: Code {
                target: Target { sm, variant },
                kind,
            },
            version: Version(u16_at(MAJOR_VERSION), u16_at(MINOR_VERSION)),
        }
    }

    /// The header with the fields for compression cleared.
    fn header_without_codec(&self) -> Option<Vec<u8>> {
        let mut header = self.header.to_vec();
        for field in [PAYLOAD_SIZE, PACKED_SIZE, UNPACKED_SIZE] {
            header.get_mut(field)?.fill(0);
        }
        header[FLAGS].copy_from_slice(&(self.flags() & !CODEC_FLAGS).to_le_bytes());
        Some(header)
    }

    fn packed_size(&self) -> Option<usize> {
        Some(u32_at(self.header, PACKED_SIZE.start)? as usize)
    }

    fn unpack(&self, limit: u64) -> Option<Cow<'_, [u8]>> {
        let codec = self.flags() & CODEC_FLAGS;
        if codec == 0 {
            return Some(self.payload.into());
        }
        let size = u64_at(self.header, UNPACKED_SIZE.start).filter(|&size| size <= limit)?;
        let packed = self.payload.get(..self.packed_size()?)?;
        let image = if codec == FLAG_ZSTD {
            zstd::bulk::decompress(packed, size as usize)
        } else {
            lz4::block::decompress(packed, Some(size.try_into().ok()?))
        };
        let image = image.ok()?;
        (image.len() as u64 == size).then_some(image.into())
    }

    fn is_addition(&self, addition: &Addition, limit: u64) -> Option<bool> {
        let image = self.unpack(limit)?;
        let (cubin, padding) = image.split_at_checked(addition.size)?;
        Some(
            self.image().code
                == Code {
                    target: addition.target,
                    kind: Kind::Cubin,
                }
                && xxhash_rust::xxh3::xxh3_128(cubin) == addition.digest
                && padding.iter().all(|&byte| byte == 0)
                && (self.payload.len() as u64).is_multiple_of(ALIGNMENT),
        )
    }

    /// Whether this is `old` stored with the codec that has this flag.
    fn is_repacked(&self, old: &Entry, codec: u64, may_strip: bool, limit: u64) -> Option<bool> {
        if old.description != old.header {
            return Some(false);
        }
        let (before, after) = (old.unpack(limit)?, self.unpack(limit)?);
        let before = if may_strip && crate::verify_stripped_image(&before, &after).is_ok() {
            after.clone()
        } else {
            before
        };
        let (padding, fields_fit) = if codec == 0 {
            // The driver reads raw PTX up to a NUL.
            let terminated = self.image().code.kind != Kind::Ptx || after.last() == Some(&0);
            let no_sizes =
                self.packed_size()? == 0 && u64_at(self.header, UNPACKED_SIZE.start)? == 0;
            (after.strip_prefix(&*before)?, terminated && no_sizes)
        } else {
            (&self.payload[self.packed_size()?..], before == after)
        };
        Some(
            fields_fit
                && self.flags() & CODEC_FLAGS == codec
                && self.header_without_codec()? == old.header_without_codec()?
                && (self.payload.len() as u64).is_multiple_of(ALIGNMENT)
                && padding.len() as u64 <= ALIGNMENT
                && padding.iter().all(|&byte| byte == 0),
        )
    }
}

/// Checks that `new` holds the images of `old` that the plan keeps, and that each GPU picks the same.
pub(crate) fn verify(old: &[u8], plan: &FatbinPlan, new: &[u8], limit: u64) -> Result {
    let place = plan.offset;
    let (Some(old), Some(new)) = (entries(old), entries(new)) else {
        reject!("the entries of the fatbin from {place:#x} do not add up");
    };

    let kept: Vec<usize> = (0..plan.fates.len())
        .filter(|&index| plan.fates[index] != Fate::Drop)
        .collect();
    if old.len() != plan.fates.len() || new.len() != kept.len() + plan.additions.len() {
        reject!("the fatbin from {place:#x} holds other images than planned");
    }
    let is_intact = |index: usize, after: &Entry| {
        let before = &old[index];
        let codec = match plan.fates[index] {
            Fate::Keep | Fate::Drop => {
                return before.description == after.description
                    && before.header == after.header
                    && before.payload == after.payload;
            }
            Fate::StoreRaw => 0,
            Fate::StoreLz4 => FLAG_LZ4,
            Fate::StoreZstd => FLAG_ZSTD,
        };
        after.is_repacked(before, codec, plan.may_strip, limit) == Some(true)
    };
    if let Some((&index, _)) = kept
        .par_iter()
        .zip(&new)
        .find_first(|(index, after)| !is_intact(**index, after))
    {
        let code = old[index].image().code;
        reject!("the {code} image of the fatbin from {place:#x} changed");
    }

    let before: Vec<Image> = old.iter().map(Entry::image).collect();
    let after: Vec<Image> = new.iter().map(Entry::image).collect();
    for (addition, entry) in plan.additions.iter().zip(&new[kept.len()..]) {
        let is_ptx = |index| {
            before
                .get(index)
                .is_some_and(|image: &Image| image.code.kind == Kind::Ptx)
        };
        if !addition.source.is_none_or(is_ptx) || entry.is_addition(addition, limit) != Some(true) {
            reject!(
                "the new {} cubin of the fatbin from {place:#x} is not what was compiled",
                addition.target
            );
        }
    }
    let sources = plan.additions.iter().map(|addition| addition.source);
    let origins: Vec<Option<usize>> = kept.iter().copied().map(Some).chain(sources).collect();
    for &gpu in plan.gpus.iter() {
        let chosen = select::chosen(&after, gpu);
        let gains_cubin = chosen.is_some_and(|index| index >= kept.len());
        let candidates = select::candidates(&after, gpu)
            .into_iter()
            .map(|index| origins[index]);
        if chosen.and_then(|index| origins[index]) != select::chosen(&before, gpu)
            || !(gains_cubin
                || candidates.eq(select::candidates(&before, gpu).into_iter().map(Some)))
        {
            reject!("the fatbin from {place:#x} would give {gpu} another image");
        }
    }
    Ok(())
}
