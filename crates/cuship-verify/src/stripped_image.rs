//! A cubin or PTX before and after its debug information was taken out.

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, elf};

use crate::Result;

/// Succeeds only if `new` is the image `old` with nothing gone but debug and line information.
pub fn verify_stripped_image(old: &[u8], new: &[u8]) -> Result {
    let is_right = if old.starts_with(&elf::ELFMAG) {
        is_same_cubin(old, new) == Some(true)
    } else {
        is_same_ptx(old, new)
    };
    if !is_right {
        reject!("it lost more than its debug information");
    }
    Ok(())
}

/// The bytes of a record, without the eight that say where something lies in the file.
fn without_offset(record: &[u8], field: usize) -> [&[u8]; 2] {
    [&record[..field], &record[field + 8..]]
}

fn is_same_cubin(old: &[u8], new: &[u8]) -> Option<bool> {
    /// `SHT_NOBITS`, and the kinds of GPU memory. None takes room in the file.
    const NOT_STORED: [u32; 5] = [8, 0x7000_0007, 0x7000_0009, 0x7000_000a, 0x7000_0015];
    let (before, after) = (
        elf::FileHeader64::<LE>::parse(old).ok()?,
        elf::FileHeader64::<LE>::parse(new).ok()?,
    );
    let (old_sections, new_sections) = (
        before.sections(LE, old).ok()?,
        after.section_headers(LE, new).ok()?,
    );
    let mut is_same = old[..32] == new[..32]
        && old[48..64] == new[48..64]
        && old_sections.len() == new_sections.len();
    for (one, other) in old_sections.iter().zip(new_sections).skip(1) {
        let name = String::from_utf8_lossy(old_sections.section_name(LE, one).ok()?);
        // The kernel whose name ends that of a section has no dot in it.
        let is_debug = !name.starts_with(".text")
            && (name.contains(".debug_") || name.contains(".nv_debug_"))
            && one.sh_flags.get(LE).0 & elf::SHF_ALLOC.0 == 0;
        let mut expected = *one;
        expected.sh_offset = other.sh_offset;
        if is_debug && other.sh_size.get(LE) == 0 {
            expected.sh_size = other.sh_size;
        } else if !NOT_STORED.contains(&one.sh_type.get(LE).0) && one.sh_size.get(LE) > 0 {
            let distance = one.sh_offset.get(LE).wrapping_sub(other.sh_offset.get(LE));
            is_same &= one.data(LE, old).ok()? == other.data(LE, new).ok()?
                && distance.is_multiple_of(one.sh_addralign.get(LE).max(1));
        }
        is_same &= object::bytes_of(&expected) == object::bytes_of(other);
    }
    for (one, other) in before
        .program_headers(LE, old)
        .ok()?
        .iter()
        .zip(after.program_headers(LE, new).ok()?)
    {
        let is_own_table = one.p_offset == before.e_phoff && other.p_offset == after.e_phoff;
        is_same &= without_offset(object::bytes_of(one), 8)
            == without_offset(object::bytes_of(other), 8)
            && (is_own_table || one.data(LE, old).ok()? == other.data(LE, new).ok()?);
    }
    Some(is_same)
}

fn is_same_ptx(old: &[u8], new: &[u8]) -> bool {
    let text = |image: &[u8]| {
        String::from_utf8_lossy(image.split(|&byte| byte == 0).next().unwrap_or_default())
            .into_owned()
    };
    let (old, new) = (text(old), text(new));
    let (mut kept, mut open_sections) = (new.lines().peekable(), 0);
    let all_are_explained = old.lines().all(|line| {
        let (words, is_inside) = (line.trim_start(), open_sections > 0);
        let opens = words
            .strip_prefix(".section")
            .is_some_and(|name| name.trim_start().starts_with(".debug_"));
        open_sections = if line.contains('}') {
            0
        } else {
            open_sections + usize::from(opens)
        };
        if opens || is_inside {
            return !line.contains(';') || line.contains("//");
        }
        let is_same = |next: &&str| {
            *next == line || (words.starts_with(".target") && *next == line.replace(", debug", ""))
        };
        kept.next_if(is_same).is_some()
            || (!line.contains(';')
                && [".loc\t", ".loc ", ".file\t", ".file "]
                    .iter()
                    .any(|word| words.starts_with(word)))
    });
    all_are_explained && kept.next().is_none()
}
