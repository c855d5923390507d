//! Visiting the files of an image, and what that changes in each layer.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use cuship_base::{Result, heaviest_first};

use super::documents::Descriptor;
use super::hidden;
use super::merged::{EntryId, FileSystem, Kind, WHITEOUT_PREFIX, split};
use crate::nested::{Found, flatten};
use crate::package::{Job, Visits};
use crate::records::Records;
use crate::tarball::{Edit, Replacements};
use crate::{Member, NOTE_NAME, Visitor};

/// The files of an image, after their visits.
pub(super) struct Contents<'f, R> {
    files: &'f FileSystem,
    pub visits: Visits<R>,
    /// The entry with the contents of each member of `visits`.
    ids: Vec<EntryId>,
    hidden: Vec<(EntryId, Member)>,
}

/// What changes in one layer.
#[derive(Default)]
pub(super) struct LayerEdits<'e> {
    pub by_entry: BTreeMap<usize, Edit<'e>>,
    pub added: Replacements<'e>,
}

/// The members that a container sees, by name, and those that it does not.
fn members(files: &FileSystem, layers: &[Descriptor]) -> [Vec<(EntryId, Member)>; 2] {
    let unpacked: Vec<u64> = files
        .layers
        .iter()
        .map(|tar| tar.entries.iter().map(|entry| entry.size()).sum())
        .collect();
    let describe = |id: EntryId, name: &str| {
        let size = files.entry(id).1.size();
        // A layer is compressed as a whole.
        let share = u128::from(layers[id.layer].size) * u128::from(size)
            / u128::from(unpacked[id.layer].max(1));
        let member = Member {
            name: name.to_owned(),
            size,
            download_size: Some(share as u64),
            layer: Some(id.layer),
            ..Member::default()
        };
        (id, member)
    };
    let (mut visible, mut indices) = (Vec::<(EntryId, Member)>::new(), HashMap::new());
    for (path, kind) in files.visible() {
        let Kind::File(id) = *kind else { continue };
        let index = *indices.entry(id).or_insert(visible.len());
        match visible.get_mut(index) {
            Some((_, member)) => member.aliases.push(path.to_owned()),
            None => visible.push(describe(id, path)),
        }
    }
    let mut hidden = Vec::new();
    for placed in &files.placed {
        if placed.kind == Kind::File(placed.entry) && !indices.contains_key(&placed.entry) {
            let (id, member) = describe(placed.entry, &placed.path);
            hidden.push((
                id,
                Member {
                    hidden_by: files.hidden_by.get(&id).copied(),
                    ..member
                },
            ));
        }
    }
    [visible, hidden]
}

impl<'f, R: Send> Contents<'f, R> {
    pub(super) fn visit<V: Visitor<Report = R>>(
        files: &'f FileSystem,
        layers: &[Descriptor],
        job: &Job<V>,
    ) -> Result<Self> {
        let [visible, mut hidden] = members(files, layers);
        let (ids, visible): (Vec<_>, Vec<_>) = visible.into_iter().unzip();
        let mut visits = job.visit_all(visible, |index, member| {
            let (tar, entry) = files.entry(ids[index]);
            tar.open_if_wanted(entry, member, job)
        })?;
        let (mut links, mut directories) = (Vec::new(), Vec::new());
        for (path, kind) in files.visible() {
            match kind {
                Kind::Directory => directories.push(path),
                Kind::Link(_) | Kind::Special => links.push(path),
                Kind::File(_) => {}
            }
        }
        // A link that leads nowhere is usual: the driver's libraries are mounted when a container starts.
        for link in &links {
            let name = job.full_name(link);
            if job.visitor.wants(&name, &[]) && files.is_loop(link) {
                job.skips.unreadable(&name, "it is a loop of links");
            }
        }
        visits.removed = job.removed_names(visits.each_member(), links, directories);
        if job.rewrites() {
            let ask =
                |(id, member): &(EntryId, Member)| hidden::is_dropped(member, *id, files, job);
            let answers = heaviest_first(&hidden, |(_, member)| member.size, ask);
            for ((_, member), is_dropped) in hidden.iter_mut().zip(answers) {
                member.is_removed = is_dropped?;
            }
        }
        Ok(Self {
            files,
            visits,
            ids,
            hidden,
        })
    }

    /// The edits of each layer that changes, by its index.
    pub(super) fn edits<V: Visitor<Report = R>>(
        &self,
        job: &Job<V>,
    ) -> Result<BTreeMap<usize, LayerEdits<'_>>> {
        let mut edits = BTreeMap::new();
        // A hidden file keeps its entry, since that may hide another or be the target of a hard link.
        for (id, _) in self.hidden.iter().filter(|(_, member)| member.is_removed) {
            set(&mut edits, *id, Edit::Replace(Cow::Borrowed(&[])));
        }
        for (index, contents) in self.visits.replaced() {
            set(&mut edits, self.ids[index], Edit::Replace(contents.into()));
        }
        if !self.visits.changed() {
            return Ok(edits);
        }
        self.add_removals(&mut edits);

        let read = |id: EntryId| {
            let (tar, entry) = self.files.entry(id);
            tar.expand(entry, job.scratch)
                .map(|contents| contents.to_vec())
        };
        let records = Records::among(&self.visits);
        if !records.is_empty() {
            for (index, contents) in records.update(
                &mut self.visits.digests(),
                |index| read(self.ids[index]),
                job,
            )? {
                set(&mut edits, self.ids[index], Edit::Replace(contents.into()));
            }
        }
        let old_note = self.files.file_at(NOTE_NAME);
        if let Some(note) = job
            .visitor
            .note(old_note.map(read).transpose()?.as_deref(), true)
        {
            match (old_note, edits.values_mut().next_back()) {
                (Some(id), _) => set(&mut edits, id, Edit::Replace(note.into())),
                (None, Some(last)) => _ = last.added.insert(NOTE_NAME.into(), note.into()),
                (None, None) => {}
            }
        }
        Ok(edits)
    }

    /// Every entry that ever named a removed file goes, so that no hard link is left without its target.
    fn add_removals(&self, edits: &mut BTreeMap<usize, LayerEdits>) {
        let members = self.ids.iter().zip(self.visits.each_member());
        let removed: BTreeSet<EntryId> = members
            .filter(|(_, member)| member.is_removed)
            .map(|(id, _)| *id)
            .collect();
        for placed in &self.files.placed {
            let goes = match &placed.kind {
                Kind::File(id) => removed.contains(id),
                Kind::Directory if placed.covers => false,
                _ => self.visits.removed.contains(&placed.path),
            };
            let edit = match split(&placed.path) {
                _ if !goes => continue,
                _ if !placed.covers => Edit::Drop,
                ("", name) => Edit::Supplant(format!("{WHITEOUT_PREFIX}{name}")),
                (directory, name) => Edit::Supplant(format!("{directory}/{WHITEOUT_PREFIX}{name}")),
            };
            set(edits, placed.entry, edit);
        }
    }

    /// The hidden members come last.
    pub(super) fn into_members(self) -> Vec<(Member, Option<R>)> {
        let mut members = self.visits.members;
        members.extend(
            self.hidden
                .into_iter()
                .map(|(_, member)| (member, Found::Nothing)),
        );
        flatten(members)
    }
}

fn set<'e>(edits: &mut BTreeMap<usize, LayerEdits<'e>>, id: EntryId, edit: Edit<'e>) {
    edits
        .entry(id.layer)
        .or_default()
        .by_entry
        .insert(id.index, edit);
}
