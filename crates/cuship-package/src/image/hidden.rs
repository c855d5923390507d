//! The files that a later layer deletes or replaces. They are still downloaded.

use std::path::Path;

use cuship_base::Result;
use cuship_disk::Warnings;

use super::merged::{EntryId, FileSystem};
use crate::nested::{Found, Skips};
use crate::package::Job;
use crate::{Change, Member, Visitor};

/// Asks a visitor whether it would drop each member, in place of having it visited.
struct Asker<'v, V>(&'v V);

impl<V: Visitor> Visitor for Asker<'_, V> {
    type Report = bool;

    fn wants(&self, name: &str, head: &[u8]) -> bool {
        self.0.wants(name, head)
    }

    fn opens(&self, name: &str) -> bool {
        self.0.opens(name)
    }

    fn visit(&self, member: &Member, data: &[u8], _: &Path) -> (bool, Change) {
        (self.0.drops_hidden(&member.name, data), Change::None)
    }
}

/// Whether the visitor drops a hidden file, or anything in it if it is a package.
pub(super) fn is_dropped<V: Visitor>(
    member: &Member,
    id: EntryId,
    files: &FileSystem,
    job: &Job<V>,
) -> Result<bool> {
    if job.removes_name(&member.name, None) {
        return Ok(member.size > 0);
    }
    // No container reads these files, so one that is damaged is worth no word.
    let job = Job {
        path: job.path,
        target: None,
        scratch: job.scratch,
        budget: job.budget,
        visitor: &Asker(job.visitor),
        warnings: &Warnings::default(),
        skips: &Skips::default(),
        prefix: job.prefix,
        depth: job.depth,
    };
    let (tar, entry) = files.entry(id);
    let Some(data) = tar.open_if_wanted(entry, member, &job)? else {
        return Ok(false);
    };
    Ok(match job.examine(member, &data)?.0 {
        Found::Nothing => false,
        Found::Report(drops) => drops,
        Found::Package(inside) => inside.iter().any(|(_, drops)| *drops == Some(true)),
    })
}
