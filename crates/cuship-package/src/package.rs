//! What all formats of package share: visiting the members, and holding their replacements.

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Mutex;

use cuship_base::{Fault, Result, heaviest_first, lock};
use cuship_disk::{Mapped, Staged, Warnings};

use crate::compression::Compression;
use crate::destination::Target;
use crate::limits::Budget;
use crate::manifest::{Digest, Digests};
use crate::nested::{Found, Skips, flatten};
use crate::visitor::head_of;
use crate::{Change, Member, Visitor};

/// A process may have only about 65,000 mappings. Replacements below this size are copied into
/// one file and share its mapping; larger ones are too few to matter, and are spared the copy.
const OWN_MAPPING_SIZE: usize = 8 << 20;

/// What every format needs to know of a walk.
pub(crate) struct Job<'j, V> {
    pub path: &'j Path,
    pub target: Option<&'j Target>,
    /// Where temporary files go.
    pub scratch: &'j Path,
    pub budget: &'j Budget,
    pub visitor: &'j V,
    pub warnings: &'j Warnings,
    pub skips: &'j Skips,
    /// What leads from the input to this package's members. Empty for the input itself.
    pub prefix: &'j str,
    /// How many packages lie around the members.
    pub depth: usize,
}

/// What a format makes of an input.
pub(crate) struct Processed<R> {
    pub members: Vec<(Member, Option<R>)>,
    pub output: Output,
}

pub(crate) enum Output {
    /// Nothing is to be written.
    Withheld,
    /// The input will do as it is.
    Unchanged,
    New(Staged),
}

/// What visiting every member gave.
pub(crate) struct Visits<R> {
    pub members: Vec<(Member, Found<R>)>,
    pub failed: bool,
    /// The names of the files, links and directories that go.
    pub removed: BTreeSet<String>,
    /// By the index of the member.
    replacements: Vec<(usize, Replacement)>,
    shared: Option<Mapped>,
}

enum Replacement {
    Own(Mapped),
    /// A part of [`Visits::shared`].
    Pooled(Range<usize>),
}

/// One member after its visit.
struct Visited<R> {
    found: Found<R>,
    replacement: Option<Replacement>,
    failed: bool,
}

impl<V: Visitor> Job<'_, V> {
    /// Unpacks a stream into a nameless file, within the limits.
    pub(crate) fn unpack(&self, packed: &[u8], compression: Compression) -> Result<Mapped> {
        let limit = self.budget.unpacked_left().saturating_add(1);
        let data = Staged::spool(compression.decode(packed)?, limit, self.scratch)?;
        self.budget.add_unpacked(data.len() as u64)?;
        Ok(data)
    }

    /// Visits the members of a package that is never written, given the contents of each.
    pub(crate) fn read_only(
        &self,
        members: Vec<Member>,
        contents: &[&[u8]],
    ) -> Result<Processed<V::Report>> {
        let visits = self.visit_all(members, |index, member| {
            let contents = contents[index];
            Ok(self.wants(member, head_of(contents)).then_some(contents))
        })?;
        Ok(Processed {
            members: visits.into_members(),
            output: Output::Withheld,
        })
    }

    /// Visits each member for which `open`, given its index, returns the contents.
    pub(crate) fn visit_all<D: Deref<Target = [u8]>>(
        &self,
        members: Vec<Member>,
        open: impl Fn(usize, &Member) -> Result<Option<D>> + Sync,
    ) -> Result<Visits<V::Report>> {
        self.visitor
            .expect(members.iter().map(|member| member.size).sum());
        let shared = Mutex::new(None);
        let numbered: Vec<_> = members.iter().enumerate().collect();
        let results = heaviest_first(
            &numbered,
            |(_, member)| member.size,
            |&(index, member)| {
                let visited = match open(index, member)? {
                    Some(data) => Some(self.visit(member, &data, &shared)?),
                    None => None,
                };
                self.visitor.advance(member.size);
                Ok::<_, Fault>(visited)
            },
        );

        let mut visits = Visits {
            members: Vec::with_capacity(members.len()),
            failed: false,
            removed: BTreeSet::new(),
            replacements: Vec::new(),
            shared: lock(&shared).as_ref().map(Staged::map).transpose()?,
        };
        for (index, (mut member, result)) in members.into_iter().zip(results).enumerate() {
            let visited = result?.unwrap_or(Visited {
                found: Found::Nothing,
                replacement: None,
                failed: false,
            });
            member.is_removed = self.removes(&member, &visited.found);
            visits.failed |= visited.failed;
            if let Some(replacement) = visited.replacement.filter(|_| !member.is_removed) {
                visits.replacements.push((index, replacement));
            }
            visits.members.push((member, visited.found));
        }
        Ok(visits)
    }

    fn visit(
        &self,
        member: &Member,
        data: &[u8],
        shared: &Mutex<Option<Staged>>,
    ) -> Result<Visited<V::Report>> {
        let (found, change) = self.examine(member, data)?;
        let replacement = match &change {
            Change::Replace(staged) => Some(self.hold(staged, shared)?),
            Change::None | Change::Failed => None,
        };
        let failed = matches!(change, Change::Failed);
        Ok(Visited {
            found,
            replacement,
            failed,
        })
    }

    /// Keeps the contents of `staged` without its descriptor.
    fn hold(&self, staged: &Staged, shared: &Mutex<Option<Staged>>) -> Result<Replacement> {
        let contents = staged.map()?;
        if contents.len() >= OWN_MAPPING_SIZE {
            return Ok(Replacement::Own(contents));
        }
        let mut shared = lock(shared);
        let mut file = match &mut *shared {
            Some(staged) => staged.file(),
            empty => empty.insert(Staged::new_in(self.scratch)?).file(),
        };
        let start = file.stream_position()? as usize;
        file.write_all(&contents)?;
        Ok(Replacement::Pooled(start..start + contents.len()))
    }

    /// Decides what becomes of a package, once all its members were visited. `write` makes the new
    /// one, and is called only if that is needed and allowed.
    pub(crate) fn conclude(
        &self,
        changed: bool,
        failed: bool,
        write: impl FnOnce() -> Result<Staged>,
    ) -> Result<Output> {
        // The visitor has the last word on the input as a whole.
        let is_input = self.prefix.is_empty();
        if self.target.is_none() || (is_input && !self.visitor.may_write()) {
            Ok(Output::Withheld)
        } else if changed {
            write().map(Output::New)
        } else if failed {
            Ok(Output::Withheld)
        } else {
            Ok(Output::Unchanged)
        }
    }
}

impl<R> Visits<R> {
    pub(crate) fn into_members(self) -> Vec<(Member, Option<R>)> {
        flatten(self.members)
    }

    pub(crate) fn changed(&self) -> bool {
        !self.replacements.is_empty() || !self.removed.is_empty()
    }

    pub(crate) fn each_member(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().map(|(member, _)| member)
    }

    /// The index and the new contents of each member that is replaced.
    pub(crate) fn replaced(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let shared = self.shared.as_deref().unwrap_or_default();
        self.replacements
            .iter()
            .map(move |(index, replacement)| match replacement {
                Replacement::Own(contents) => (*index, &contents[..]),
                Replacement::Pooled(range) => (*index, &shared[range.clone()]),
            })
    }

    /// The digests of the new contents, under all their names, and the names that go.
    pub(crate) fn digests(&self) -> Digests {
        let replaced: Vec<_> = self.replaced().collect();
        let computed = heaviest_first(
            &replaced,
            |(_, contents)| contents.len() as u64,
            |(_, contents)| Digest::of(contents),
        );
        let mut digests: Digests = self
            .removed
            .iter()
            .map(|name| (name.clone(), None))
            .collect();
        for ((index, _), digest) in replaced.into_iter().zip(computed) {
            let (member, _) = &self.members[index];
            digests.extend(member.names().map(|name| (name.clone(), Some(digest))));
        }
        digests
    }
}
