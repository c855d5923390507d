//! Taking debug and line information out of an image. No instruction changes.

use std::ops::Range;

use cuship_arch::Kind;
use cuship_elf::{Elf, Header, Record, Section, Segment};

/// `None` if there is nothing to take out, or if the image cannot be read.
pub fn strip(kind: Kind, image: &[u8]) -> Option<Vec<u8>> {
    match kind {
        Kind::Cubin => strip_cubin(&Elf::parse(image).ok()?),
        Kind::Ptx => strip_ptx(image),
        _ => None,
    }
}

/// Every cubin has `.debug_frame`, so that one stays.
fn is_debug_information(name: &[u8]) -> bool {
    let prefixes: [&[u8]; 3] = [b".nv.merc", b".rela", b".rel"];
    let name = prefixes.iter().fold(name, |name, prefix| {
        name.strip_prefix(*prefix).unwrap_or(name)
    });
    (name.starts_with(b".debug_") || name.starts_with(b".nv_debug_")) && name != b".debug_frame"
}

/// The sections are emptied and not removed, since symbols and attributes refer to sections by number.
fn strip_cubin(elf: &Elf) -> Option<Vec<u8>> {
    let goes =
        |section: &Section| !section.is_loaded() && is_debug_information(elf.name_bytes(section));
    elf.sections
        .iter()
        .find(|section| goes(section) && section.size > 0)?;
    let cuts = cuts(elf, goes);
    let moved = |offset: u64| {
        offset
            - cuts
                .iter()
                .map(|cut| (offset as usize).clamp(cut.start, cut.end) - cut.start)
                .sum::<usize>() as u64
    };

    let sections = elf.sections.iter().map(|old| Section {
        offset: moved(old.offset),
        size: if goes(old) { 0 } else { old.size },
        ..*old
    });
    let segments = elf.segments.iter().map(|old| Segment {
        offset: moved(old.offset),
        ..*old
    });
    let header = Header {
        shoff: moved(elf.header.shoff),
        phoff: moved(elf.header.phoff),
        ..elf.header
    };
    let mut cubin = elf.data.to_vec();
    let mut set = |offset: u64, bytes: &[u8]| {
        cubin
            .get_mut(offset as usize..)?
            .get_mut(..bytes.len())
            .map(|old| old.copy_from_slice(bytes))
    };
    set(0, header.bytes())?;
    set(
        elf.header.shoff,
        bytemuck::cast_slice(&sections.collect::<Vec<_>>()),
    )?;
    set(
        elf.header.phoff,
        bytemuck::cast_slice(&segments.collect::<Vec<_>>()),
    )?;
    for cut in cuts.iter().rev() {
        cubin.drain(cut.clone());
    }
    // What is left of them for the sake of alignment should compress to nothing.
    for gap in gaps(elf, goes) {
        cubin[moved(gap.start as u64) as usize..moved(gap.end as u64) as usize].fill(0);
    }
    Some(cubin)
}

/// The stretches that hold debug information, and nothing that stays.
fn gaps(elf: &Elf, goes: impl Fn(&Section) -> bool) -> Vec<Range<usize>> {
    let table = |offset: u64, size: usize| offset as usize..(offset as usize).saturating_add(size);
    let mut kept = vec![
        0..Header::SIZE,
        table(elf.header.shoff, size_of_val(&elf.sections[..])),
        table(elf.header.phoff, size_of_val(&elf.segments[..])),
    ];
    kept.extend(
        elf.sections
            .iter()
            .filter(|section| !goes(section))
            .map(|section| elf.file_range(section)),
    );
    kept.extend(
        elf.segments
            .iter()
            .map(|segment| table(segment.offset, segment.filesz as usize)),
    );
    kept.retain(|range| !range.is_empty());
    kept.sort_by_key(|range| range.start);
    let starts: Vec<usize> = elf
        .sections
        .iter()
        .filter(|section| goes(section) && section.size > 0)
        .map(|section| section.offset as usize)
        .collect();
    let (mut gaps, mut end) = (Vec::new(), 0);
    for range in kept {
        gaps.extend(Some(end..range.start).filter(|gap| {
            gap.end <= elf.data.len() && starts.iter().any(|start| gap.contains(start))
        }));
        end = end.max(range.end);
    }
    gaps
}

/// As much of each gap as can go while all after it stays aligned.
fn cuts(elf: &Elf, goes: impl Fn(&Section) -> bool) -> Vec<Range<usize>> {
    let cut = |gap: Range<usize>| {
        let later = elf
            .sections
            .iter()
            .filter(|section| section.offset as usize >= gap.end && elf.file_size(section) > 0);
        let alignment = later
            .map(|section| section.addralign as usize)
            .fold(align_of::<Section>(), usize::max);
        gap.start + gap.len() % alignment..gap.end
    };
    gaps(elf, goes).into_iter().map(cut).collect()
}

/// Compilers write each such directive on a line of its own.
fn strip_ptx(image: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(&image[..memchr::memchr(0, image).unwrap_or(image.len())]).ok()?;
    let (mut kept, mut is_in_section) = (String::new(), false);
    for line in text.split_inclusive('\n') {
        let mut words = line.split_ascii_whitespace();
        let (first, second) = (words.next(), words.next().unwrap_or_default());
        if is_in_section || (first == Some(".section") && second.starts_with(".debug_")) {
            is_in_section = !line.contains('}');
        } else if first == Some(".target") {
            // ptxas refuses this word without the sections.
            kept += &line.replace(", debug", "");
        } else if !matches!(first, Some(".loc" | ".file"))
            || line.contains(';')
            || line.contains("*/")
        {
            kept += line;
        }
    }
    (kept.len() < text.len() && !is_in_section).then(|| {
        [
            kept.as_bytes(),
            &image[text.len()..image.len().min(text.len() + 1)],
        ]
        .concat()
    })
}
