//! Static archives, in the GNU, BSD and thin forms.
//!
//! An archive is a row of members behind 60-byte text headers. Its symbol index names members by
//! the offset of their header, so a rewrite keeps every member, name and symbol in order, and
//! changes only sizes and those offsets.

use std::io;
use std::ops::Range;

use foldhash::HashMap;

use crate::{Error, Splice};

pub(crate) const MAGIC: &[u8] = b"!<arch>\n";
const THIN_MAGIC: &[u8] = b"!<thin>\n";
const HEADER_SIZE: usize = 60;
const NAME_FIELD: Range<usize> = 0..16;
const SIZE_FIELD: Range<usize> = 48..58;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Purpose {
    File,
    LongNames,
    /// Big-endian words of this width: a count, then one offset for each symbol.
    GnuIndex(usize),
    /// Little-endian words of this width: a size in bytes, then (name, offset) pairs.
    BsdIndex(usize),
}

#[derive(Debug)]
pub(crate) struct Member {
    pub name: String,
    purpose: Purpose,
    header: usize,
    /// Empty for the files of a thin archive. A BSD name lies between the header and this.
    pub contents: Range<usize>,
    /// In a thin archive, `name` may be that of an archive. The member's header is then here in that.
    nested_header: Option<usize>,
}

impl Member {
    pub(crate) fn is_file(&self) -> bool {
        self.purpose == Purpose::File
    }
}

fn damaged(offset: usize, problem: impl Into<String>) -> Error {
    Error::Archive {
        offset,
        problem: problem.into(),
    }
}

fn number(field: &[u8]) -> Option<usize> {
    std::str::from_utf8(field).ok()?.trim_end().parse().ok()
}

fn leading_number(field: &[u8]) -> Option<usize> {
    number(field.split(|byte| !byte.is_ascii_digit()).next()?)
}

/// The second number of a name field such as `/0:268`.
fn nested_header(field: &[u8]) -> Option<usize> {
    let numbers = field.strip_prefix(b"/")?;
    leading_number(&numbers[memchr::memchr(b':', numbers)? + 1..])
}

pub(crate) fn members(data: &[u8]) -> Result<Vec<Member>, Error> {
    let mut members = Vec::new();
    let mut long_names: &[u8] = &[];
    let mut at = MAGIC.len();
    while at < data.len() {
        let header = data
            .get(at..at + HEADER_SIZE)
            .ok_or_else(|| damaged(at, "a member's header is cut short"))?;
        let size = number(&header[SIZE_FIELD]).filter(|_| header.ends_with(b"`\n"));
        let size = size.ok_or_else(|| damaged(at, "this is not a member's header"))?;
        let (name, name_size) = name(
            header[NAME_FIELD].trim_ascii_end(),
            &data[at + HEADER_SIZE..],
            long_names,
        )
        .filter(|(_, name_size)| *name_size <= size)
        .ok_or_else(|| damaged(at, "a member's long name is missing"))?;
        let purpose = match name.as_str() {
            "/" => Purpose::GnuIndex(4),
            "/SYM64/" => Purpose::GnuIndex(8),
            "//" => Purpose::LongNames,
            "__.SYMDEF" | "__.SYMDEF SORTED" => Purpose::BsdIndex(4),
            "__.SYMDEF_64" | "__.SYMDEF_64 SORTED" => Purpose::BsdIndex(8),
            _ => Purpose::File,
        };
        let stored = if data.starts_with(THIN_MAGIC) && purpose == Purpose::File {
            name_size
        } else {
            size
        };
        let contents = at + HEADER_SIZE + name_size..at + HEADER_SIZE + stored;
        let bytes = data.get(contents.clone()).ok_or_else(|| {
            damaged(
                at,
                format!("member {name} of {size} bytes runs past the end: truncated"),
            )
        })?;
        if purpose == Purpose::LongNames {
            long_names = bytes;
        }
        let next = contents.end.next_multiple_of(2);
        members.push(Member {
            name,
            purpose,
            header: at,
            contents,
            nested_header: nested_header(&header[NAME_FIELD]),
        });
        at = next;
    }
    Ok(members)
}

/// A member's name, and how many bytes after its header that takes.
fn name(field: &[u8], body: &[u8], long_names: &[u8]) -> Option<(String, usize)> {
    const LONGEST: usize = 4096;
    let text = |bytes: &[u8]| {
        let end = bytes
            .iter()
            .take(LONGEST)
            .take_while(|&&byte| byte != b'\n' && byte != 0)
            .count();
        String::from_utf8_lossy(bytes[..end].strip_suffix(b"/").unwrap_or(&bytes[..end]))
            .into_owned()
    };
    match field {
        b"/" | b"//" | b"/SYM64/" => Some((String::from_utf8_lossy(field).into_owned(), 0)),
        [b'#', b'1', b'/', length @ ..] if !length.is_empty() => body
            .get(..number(length)?)
            .map(|name| (text(name), name.len())),
        [b'/', offset @ ..] if offset.first().is_some_and(u8::is_ascii_digit) => {
            Some((text(long_names.get(leading_number(offset)?..)?), 0))
        }
        _ => Some((text(field), 0)),
    }
}

/// The archive with new contents for its files, one for each, in order.
pub(crate) fn rebuild<'a>(data: &'a [u8], files: Vec<Splice<'a>>) -> Result<Splice<'a>, Error> {
    rebuild_and_rename(data, files, &HashMap::default())
}

/// `new_names` has names by the offsets of headers. They join the table of long names.
fn rebuild_and_rename<'a>(
    data: &'a [u8],
    files: Vec<Splice<'a>>,
    new_names: &HashMap<usize, &str>,
) -> Result<Splice<'a>, Error> {
    let members = members(data)?;
    let mut files = files.into_iter();
    let mut contents: Vec<Splice> = (members.iter())
        .map(|member| {
            member
                .is_file()
                .then(|| files.next())
                .flatten()
                .unwrap_or_else(|| data[member.contents.clone()].into())
        })
        .collect();
    let mut name_fields = HashMap::default();
    if let Some(table) = (members.iter()).position(|member| member.purpose == Purpose::LongNames) {
        for member in &members {
            if let Some(name) = new_names.get(&member.header) {
                name_fields.insert(member.header, format!("/{:<15}", contents[table].len()));
                contents[table].push(format!("{name}/\n").into_bytes());
            }
        }
    }
    let mut new_offsets = HashMap::default();
    let mut at = MAGIC.len();
    for (member, contents) in members.iter().zip(&contents) {
        new_offsets.insert(member.header, at);
        at = (at + (member.contents.start - member.header) + contents.len()).next_multiple_of(2);
    }

    let mut out = Splice::from(MAGIC);
    for (member, contents) in members.iter().zip(contents) {
        let mut header = data[member.header..member.contents.start].to_vec();
        let size = format!("{:<10}", header.len() - HEADER_SIZE + contents.len());
        if size.len() > SIZE_FIELD.len() {
            return Err(Error::Unsupported(format!(
                "member {} would outgrow the archive format",
                member.name
            )));
        }
        header[SIZE_FIELD].copy_from_slice(size.as_bytes());
        if let Some(field) = name_fields.get(&member.header) {
            header[NAME_FIELD].copy_from_slice(field.as_bytes());
        }
        out.push(header);
        match index_slots(data, member)? {
            Some(slots) => out.push(slots.retarget(
                &data[member.contents.clone()],
                member.header,
                &new_offsets,
            )?),
            None => out.append(contents),
        }
        if out.len() % 2 == 1 {
            out.push(b"\n".as_slice());
        }
    }
    Ok(out)
}

/// Where a symbol index keeps its member offsets.
struct Slots {
    positions: std::iter::StepBy<Range<usize>>,
    width: usize,
    big_endian: bool,
}

fn index_slots(data: &[u8], member: &Member) -> Result<Option<Slots>, Error> {
    let (width, big_endian) = match member.purpose {
        Purpose::GnuIndex(width) => (width, true),
        Purpose::BsdIndex(width) => (width, false),
        _ => return Ok(None),
    };
    let index = &data[member.contents.clone()];
    let head = index.get(..width).map(|bytes| word(bytes, big_endian));
    let size = head.and_then(|head| {
        if big_endian {
            head.checked_mul(width)
        } else {
            Some(head).filter(|head| head % (2 * width) == 0)
        }
    });
    let end = size
        .and_then(|size| size.checked_add(width))
        .filter(|&end| end <= index.len());
    let end = end.ok_or_else(|| damaged(member.header, "the symbol index is cut short"))?;
    let step = if big_endian { width } else { 2 * width };
    Ok(Some(Slots {
        positions: (step..end).step_by(step),
        width,
        big_endian,
    }))
}

fn word(bytes: &[u8], big_endian: bool) -> usize {
    let shift_in = |value: usize, byte: &u8| value << 8 | usize::from(*byte);
    if big_endian {
        bytes.iter().fold(0, shift_in)
    } else {
        bytes.iter().rev().fold(0, shift_in)
    }
}

impl Slots {
    fn retarget(
        self,
        index: &[u8],
        at: usize,
        new_offsets: &HashMap<usize, usize>,
    ) -> Result<Vec<u8>, Error> {
        let mut index = index.to_vec();
        for position in self.positions {
            let slot = &mut index[position..position + self.width];
            let old = word(slot, self.big_endian);
            let new = *new_offsets.get(&old).ok_or_else(|| {
                damaged(
                    at,
                    format!(
                        "the symbol index points at {old:#x}, where no member starts; run ranlib"
                    ),
                )
            })?;
            if self.width == 4 && u32::try_from(new).is_err() {
                return Err(Error::Unsupported(
                    "the archive would outgrow its 32-bit symbol index".into(),
                ));
            }
            slot.copy_from_slice(&new.to_le_bytes()[..self.width]);
            if self.big_endian {
                slot.reverse();
            }
        }
        Ok(index)
    }
}

/// Writes a thin archive as an ordinary one, with `open` giving the files that it names.
///
/// Returns `false`, having written nothing, if `data` is not a thin archive.
pub fn inline_thin_archive<T: AsRef<[u8]>>(
    data: &[u8],
    open: impl Fn(&str) -> io::Result<T>,
    write: impl FnOnce(&Splice) -> io::Result<()>,
) -> Result<bool, Error> {
    if !data.starts_with(THIN_MAGIC) {
        return Ok(false);
    }
    let failed = |error: io::Error| Error::Unsupported(error.to_string());
    let within =
        |error: Error, member: &Member| error.within("thin archive's member", &member.name);
    let mut listed = members(data)?;
    listed.retain(Member::is_file);

    // Each file is opened once, though an archive is named once for each of its members.
    let mut opened = HashMap::default();
    for member in &listed {
        if opened.contains_key(&member.name) {
            continue;
        }
        let file = open(&member.name).map_err(|error| within(failed(error), member))?;
        let mut nested = Vec::new();
        if member.nested_header.is_some() && file.as_ref().starts_with(MAGIC) {
            nested = members(file.as_ref()).map_err(|error| within(error, member))?;
        }
        opened.insert(&member.name, (file, nested));
    }

    let (mut files, mut new_names) = (Vec::new(), HashMap::default());
    for member in &listed {
        let (file, nested) = &opened[&member.name];
        let Some(header) = member.nested_header else {
            files.push(file.as_ref().into());
            continue;
        };
        let Ok(index) = nested.binary_search_by_key(&header, |inner| inner.header) else {
            let problem = "no member starts here, so it changed after the thin archive was made";
            return Err(within(damaged(header, problem), member));
        };
        files.push(file.as_ref()[nested[index].contents.clone()].into());
        new_names.insert(member.header, nested[index].name.as_str());
    }
    write(&rebuild_and_rename(data, files, &new_names)?).map_err(failed)?;
    Ok(true)
}
