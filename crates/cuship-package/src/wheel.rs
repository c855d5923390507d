//! Wheels, and plain zip files.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use cuship_base::Result;
use cuship_disk::Staged;

use crate::manifest::{self, Digest, Digests, Format};
use crate::package::{Job, Processed, Visits};
use crate::records::Records;
use crate::visitor::HEAD_SIZE;
use crate::zip::{self, Entry};
use crate::{Member, NOTE_NAME, Visitor};

/// What a wheel adds to the name of its RECORD for a signature of it.
const SIGNATURE_SUFFIXES: [&str; 2] = [".jws", ".p7s"];

/// Whether an entry is the signature of a jar or a NuGet package.
fn is_signature(entry: &Entry) -> bool {
    let name = &entry.name;
    name == b".signature.p7s" || (name.starts_with(b"META-INF/") && name.ends_with(b".SF"))
}

struct Zip<'z> {
    entries: Vec<Entry<'z>>,
    /// The index in `entries` of each member.
    members: Vec<usize>,
    comment: Vec<u8>,
}

/// New contents, by the index of the entry.
type Replacements<'r> = BTreeMap<usize, Cow<'r, [u8]>>;

pub(crate) fn process<V: Visitor>(data: &[u8], job: &Job<V>) -> Result<Processed<V::Report>> {
    let entries = zip::entries(data, job.budget)?;
    let members = (0..entries.len())
        .filter(|&index| entries[index].is_file)
        .collect();
    let zip = Zip {
        entries,
        members,
        comment: zip::comment(data),
    };
    let visits = zip.visit(job)?;
    let output = job.conclude(visits.changed(), visits.failed, || zip.write(&visits, job))?;
    Ok(Processed {
        members: visits.into_members(),
        output,
    })
}

impl Zip<'_> {
    fn member(&self, index: usize) -> &Entry<'_> {
        &self.entries[self.members[index]]
    }

    fn visit<V: Visitor>(&self, job: &Job<V>) -> Result<Visits<V::Report>> {
        let mut members = Vec::new();
        for &index in &self.members {
            let entry = &self.entries[index];
            members.push(Member {
                name: entry.name(),
                size: entry.size,
                download_size: Some(entry.stored.len() as u64),
                ..Member::default()
            });
        }
        let mut visits = job.visit_all(members, |index, member| {
            let entry = self.member(index);
            if !job.wants(member, &entry.head(HEAD_SIZE)?) {
                return Ok(None);
            }
            entry.unpack(job.scratch).map(Some)
        })?;
        let others: Vec<String> = self
            .entries
            .iter()
            .filter(|entry| !entry.is_file)
            .map(Entry::name)
            .collect();
        let links = others
            .iter()
            .map(String::as_str)
            .filter(|name| !name.ends_with('/'));
        let directories = others.iter().filter_map(|name| name.strip_suffix('/'));
        visits.removed = job.removed_names(visits.each_member(), links, directories);
        Ok(visits)
    }

    /// The entry of the RECORD that speaks for the whole file. A zipped environment has several at
    /// its top, and none of them does.
    fn own_record(&self, path: &Path) -> Option<usize> {
        let mut at_top = self.members.iter().copied().filter(|&index| {
            let name = self.entries[index].name();
            let name = Path::new(&name);
            Format::of(name) == Some(Format::Python) && manifest::base(name) == Path::new("")
        });
        let first = at_top.next()?;
        let is_wheel = path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("whl"));
        (is_wheel || at_top.next().is_none()).then_some(first)
    }

    /// The visitor's replacements, and the records that list them.
    fn replacements<'v, V: Visitor>(
        &self,
        visits: &'v Visits<V::Report>,
        job: &Job<V>,
    ) -> Result<Replacements<'v>> {
        let mut replacements = Replacements::new();
        for (index, contents) in visits.replaced() {
            replacements.insert(self.members[index], contents.into());
        }
        let records = Records::among(visits);
        if !records.is_empty() {
            let read = |index| Ok(self.member(index).unpack(job.scratch)?.to_vec());
            for (index, contents) in records.update(&mut visits.digests(), read, job)? {
                replacements.insert(self.members[index], contents.into());
            }
        }
        Ok(replacements)
    }

    fn write<V: Visitor>(&self, visits: &Visits<V::Report>, job: &Job<V>) -> Result<Staged> {
        let mut replacements = self.replacements(visits, job)?;
        if self.entries.iter().any(is_signature) {
            let message = "its signature no longer holds; sign it again";
            job.warnings.add(job.path, message.into());
        }
        let record = self.own_record(job.path);
        let mut note_name = NOTE_NAME.to_owned();
        let mut dropped = Vec::new();
        if let Some(record) = record {
            let record_name = self.entries[record].name();
            note_name.insert_str(0, record_name.trim_end_matches("RECORD"));
            // A signature of the old RECORD would only be a wrong one.
            dropped.extend(SIGNATURE_SUFFIXES.map(|suffix| format!("{record_name}{suffix}")));
        }
        dropped.push(note_name.clone());

        let old_note = self
            .entries
            .iter()
            .find(|entry| entry.name == note_name.as_bytes());
        let old_note = old_note
            .map(|entry| entry.unpack(job.scratch))
            .transpose()?;
        let note = job.visitor.note(old_note.as_deref(), true);
        if let Some(record) = record {
            let text = match replacements.remove(&record) {
                Some(text) => text.into_owned(),
                None => self.entries[record].unpack(job.scratch)?.to_vec(),
            };
            let mut added = Digests::new();
            if let Some(note) = &note {
                added.insert(note_name.clone(), Some(Digest::of(note)));
            }
            let text = Format::Python.update(&text, &added)?.unwrap_or(text);
            replacements.insert(record, text.into());
        }

        job.visitor.expect(
            replacements
                .values()
                .map(|contents| contents.len() as u64)
                .sum(),
        );
        let staged = Staged::new_in(job.scratch)?;
        let mut writer = zip::Writer::new(staged.file());
        // The note goes before the RECORD, which by custom comes last, or else at the end.
        let add_note = |writer: &mut zip::Writer, like: &Entry| match &note {
            Some(note) => writer.add(&like.renamed(&note_name), note, |_| {}),
            None => Ok(()),
        };
        for (index, entry) in self.entries.iter().enumerate() {
            let name = entry.name();
            if dropped.contains(&name) || visits.removed.contains(name.trim_end_matches('/')) {
                continue;
            }
            if Some(index) == record {
                add_note(&mut writer, entry)?;
            }
            match replacements.get(&index) {
                Some(contents) => {
                    writer.add(entry, contents, |bytes| job.visitor.advance(bytes))?
                }
                None => writer.copy(entry)?,
            }
        }
        if record.is_none() {
            let like = self
                .members
                .first()
                .map_or(&self.entries[0], |&first| &self.entries[first]);
            add_note(&mut writer, like)?;
        }
        writer.finish(&self.comment)?;
        Ok(staged)
    }
}
