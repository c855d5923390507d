//! Tar files, plain or compressed.
//!
//! The stream is first unpacked into one nameless file. Members can then be visited in parallel, and
//! conda's list of hashes, which comes first, can be written knowing what follows.

mod write;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::{Cursor, Read};
use std::ops::Range;
use std::path::Path;

use cuship_base::{ErrorKind, Fault, Result, damaged};
use cuship_disk::Shared;

use crate::compression::Compression;
use crate::limits::Budget;
use crate::manifest::Digests;
use crate::package::{Job, Processed, Visits};
use crate::records::Records;
use crate::sparse::{self, Sparse};
use crate::visitor::head_of;
use crate::{Member, NOTE_NAME, Visitor, conda};

pub(crate) use write::Edit;

/// The size of a header, and what contents are padded to.
pub(crate) const BLOCK_SIZE: usize = 512;
const CHECKSUM_FIELD: Range<usize> = 148..156;

/// Keys and values.
pub(crate) type PaxRecords = Vec<(String, Vec<u8>)>;

pub(crate) struct Entry {
    /// Without a leading `./`.
    pub name: String,
    pub kind: tar::EntryType,
    /// What a hard or symbolic link leads to.
    pub link: Option<String>,
    /// Where its own header starts.
    header_at: usize,
    /// From the first extension header to the end of the padding.
    whole: Range<usize>,
    contents: Range<usize>,
    pax: PaxRecords,
    sparse: Option<Sparse>,
    /// Whether it is a regular file, and no later entry takes its name.
    is_member: bool,
    /// The hard links to it.
    aliases: Vec<String>,
}

impl Entry {
    pub(crate) fn is_file(&self) -> bool {
        is_file(self.kind)
    }

    pub(crate) fn size(&self) -> u64 {
        match &self.sparse {
            Some(sparse) => sparse.size,
            None => self.contents.len() as u64,
        }
    }
}

/// An unpacked tar file.
pub(crate) struct Tar {
    data: Shared,
    compression: Compression,
    pub entries: Vec<Entry>,
}

/// New contents by member name. Names that the tar file lacks are added at its end.
pub(crate) type Replacements<'r> = BTreeMap<String, Cow<'r, [u8]>>;

/// Whether `data` starts with a tar header. The oldest form has no magic number, only a checksum.
pub(crate) fn is_header(data: &[u8]) -> bool {
    let Some(block) = data.get(..BLOCK_SIZE) else {
        return false;
    };
    let field = &block[CHECKSUM_FIELD];
    if !field.iter().all(|byte| b"01234567 \0".contains(byte)) {
        return false;
    }
    let sum = |bytes: &[u8]| bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>();
    let expected = sum(block) - sum(field) + field.len() as u32 * u32::from(b' ');
    tar::Header::from_byte_slice(block).cksum().ok() == Some(expected)
}

pub(crate) fn process<V: Visitor>(
    data: &[u8],
    compression: Compression,
    job: &Job<V>,
) -> Result<Processed<V::Report>> {
    let tar = Tar::open(data, compression, job)?;
    let visits = tar.visit(job)?;
    let output = job.conclude(visits.changed(), visits.failed, || {
        let mut replacements = replacements_of(&visits);
        if tar.read(conda::INDEX).is_some() {
            let mut info = conda::update(&tar, &tar, &visits, &mut replacements, job)?;
            replacements.append(&mut info);
        } else {
            let records = Records::among(&visits);
            if !records.is_empty() {
                tar.update_records(&records, &mut visits.digests(), &mut replacements, job)?;
            }
            let note_name = format!("{}{NOTE_NAME}", tar.top_directory());
            if let Some(note) = job.visitor.note(tar.read(&note_name), true) {
                replacements.insert(note_name, note.into());
            }
        }
        Ok(tar.write(replacements, &visits.removed, job.scratch)?)
    })?;
    Ok(Processed {
        members: visits.into_members(),
        output,
    })
}

pub(crate) fn replacements_of<R>(visits: &Visits<R>) -> Replacements<'_> {
    let mut replacements = Replacements::new();
    for (index, contents) in visits.replaced() {
        let (member, _) = &visits.members[index];
        replacements.insert(member.name.clone(), contents.into());
    }
    replacements
}

fn cannot_unpack(error: Fault) -> Fault {
    if error.kind == ErrorKind::LimitExceeded {
        return error;
    }
    error.within("cannot unpack the tar file")
}

fn clean_name(name: &[u8]) -> String {
    String::from_utf8_lossy(name)
        .trim_start_matches("./")
        .to_owned()
}

fn pax_records(entry: &mut tar::Entry<impl Read>) -> Result<PaxRecords> {
    let mut records = PaxRecords::new();
    if is_file(entry.header().entry_type()) {
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            if let Ok(key) = record.key() {
                records.push((key.to_owned(), record.value_bytes().to_vec()));
            }
        }
    }
    Ok(records)
}

fn is_file(kind: tar::EntryType) -> bool {
    kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse()
}

/// Where the stored bytes of an entry lie, and its holes if it has any. `None` if it is damaged.
fn locate(
    entry: &tar::Entry<impl Read>,
    pax: &PaxRecords,
    data: &[u8],
) -> Option<(Range<usize>, Option<Sparse>)> {
    if entry.header().entry_type().is_gnu_sparse() {
        let start = entry.raw_header_position() as usize + BLOCK_SIZE;
        let (sparse, stored) = Sparse::gnu(entry.header(), data, start)?;
        return Some((stored, Some(sparse)));
    }
    let start = entry.raw_file_position() as usize;
    let stored = start..start.checked_add(entry.size() as usize)?;
    data.get(stored.clone())?;
    if !pax
        .iter()
        .any(|(key, _)| key.starts_with(sparse::PAX_PREFIX))
    {
        return Some((stored, None));
    }
    let sparse = Sparse::pax(pax, data, stored.clone())?;
    Some((stored, Some(sparse)))
}

fn read_entries(data: &[u8], budget: &Budget) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::new();
    let mut by_name: HashMap<String, usize> = HashMap::new();
    for entry in tar::Archive::new(Cursor::new(data)).entries_with_seek()? {
        let mut entry = entry.map_err(|error| cannot_unpack(error.into()))?;
        let pax = pax_records(&mut entry)?;
        let name = clean_name(sparse::pax_value(&pax, "name").unwrap_or(&entry.path_bytes()));
        let kind = entry.header().entry_type();
        let Some((contents, sparse)) = locate(&entry, &pax, data) else {
            return Err(damaged(format!("member {name} is truncated or damaged")));
        };
        if let Some(sparse) = &sparse {
            budget.add_unpacked(sparse.size)?;
        }

        let link = entry.link_name_bytes().map(|target| clean_name(&target));
        let linked_to = match &link {
            Some(target) if kind.is_hard_link() => by_name.get(target).copied(),
            _ => None,
        };
        // tar stores a file that it is given twice as a link to itself.
        let is_repeat = linked_to.is_some_and(|target| entries[target].name == name);
        if !is_repeat {
            if let Some(target) = linked_to {
                entries[target].aliases.push(name.clone());
            }
            // Of two entries with one name, the later is what gets extracted.
            if let Some(earlier) = by_name.insert(name.clone(), entries.len()) {
                entries[earlier].is_member = false;
            }
        }

        let whole_start = entries.last().map_or(0, |last| last.whole.end);
        let whole_end = contents.end.next_multiple_of(BLOCK_SIZE).min(data.len());
        entries.push(Entry {
            name,
            kind,
            link,
            header_at: entry.raw_header_position() as usize,
            whole: whole_start..whole_end,
            contents,
            pax,
            sparse,
            is_member: is_file(kind),
            aliases: Vec::new(),
        });
        budget.add_members(1)?;
    }
    Ok(entries)
}

impl Tar {
    pub(crate) fn open<V: Visitor>(
        packed: &[u8],
        compression: Compression,
        job: &Job<V>,
    ) -> Result<Self> {
        let data = job.unpack(packed, compression).map_err(cannot_unpack)?;
        Self::of_unpacked(data.into(), compression, job.budget)
    }

    /// `compression` is what the data came out of.
    pub(crate) fn of_unpacked(
        data: Shared,
        compression: Compression,
        budget: &Budget,
    ) -> Result<Self> {
        let entries = read_entries(&data, budget)?;
        Ok(Self {
            data,
            compression,
            entries,
        })
    }

    fn members(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.is_member)
    }

    fn contents(&self, entry: &Entry) -> &[u8] {
        &self.data[entry.contents.clone()]
    }

    pub(crate) fn read(&self, name: &str) -> Option<&[u8]> {
        let entry = self.members().find(|entry| entry.name == name)?;
        Some(self.contents(entry))
    }

    pub(crate) fn visit<V: Visitor>(&self, job: &Job<V>) -> Result<Visits<V::Report>> {
        let entries: Vec<&Entry> = self.members().collect();
        let describe = |entry: &&Entry| Member {
            name: entry.name.clone(),
            size: entry.size(),
            aliases: entry.aliases.clone(),
            ..Member::default()
        };
        let mut visits = job
            .visit_all(entries.iter().map(describe).collect(), |index, member| {
                self.open_if_wanted(entries[index], member, job)
            })?;
        let names = |is_wanted: fn(&tar::EntryType) -> bool| {
            let entries = self
                .entries
                .iter()
                .filter(move |entry| is_wanted(&entry.kind));
            entries.map(|entry| entry.name.trim_end_matches('/'))
        };
        let (links, directories) = (
            names(tar::EntryType::is_symlink),
            names(tar::EntryType::is_dir),
        );
        visits.removed = job.removed_names(visits.each_member(), links, directories);
        Ok(visits)
    }

    /// The contents of a file, with its holes.
    pub(crate) fn expand(&self, entry: &Entry, scratch: &Path) -> Result<Shared> {
        match &entry.sparse {
            None => Ok(self.data.slice(entry.contents.clone())),
            Some(sparse) => Ok(sparse.expand(&self.data, scratch)?.into()),
        }
    }

    pub(crate) fn open_if_wanted<V: Visitor>(
        &self,
        entry: &Entry,
        member: &Member,
        job: &Job<V>,
    ) -> Result<Option<Shared>> {
        let is_wanted = match &entry.sparse {
            None => job.wants(member, head_of(self.contents(entry))),
            Some(sparse) => job.wants(member, &sparse.head(&self.data)),
        };
        is_wanted
            .then(|| self.expand(entry, job.scratch))
            .transpose()
    }

    /// Adds the records that list a member in `digests` to both `digests` and `replacements`.
    pub(crate) fn update_records<V>(
        &self,
        records: &Records,
        digests: &mut Digests,
        replacements: &mut Replacements,
        job: &Job<V>,
    ) -> Result<()> {
        let entries: Vec<&Entry> = self.members().collect();
        let read = |index: usize| Ok(self.contents(entries[index]).to_vec());
        for (index, contents) in records.update(digests, read, job)? {
            replacements.insert(entries[index].name.clone(), contents.into());
        }
        Ok(())
    }

    /// The directory that holds every member, as a prefix for names; empty if there is none.
    fn top_directory(&self) -> &str {
        let first = self.members().next().map_or("", |entry| &entry.name);
        let top = first.find('/').map_or("", |slash| &first[..=slash]);
        let leads_outside = top == "/" || top == "../";
        if !leads_outside && self.members().all(|entry| entry.name.starts_with(top)) {
            top
        } else {
            ""
        }
    }
}
