//! The records inside a package: a wheel's own RECORD, and those of a packed environment.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use cuship_base::Result;
use cuship_disk::paths::normalize;

use crate::Member;
use crate::manifest::{self, Digest, Digests, Format};
use crate::package::{Job, Visits};

/// The members that are records, with their indices, in the order in which to update them.
pub(crate) struct Records<'v>(Vec<(usize, &'v Member, Format)>);

impl<'v> Records<'v> {
    pub(crate) fn among<R>(visits: &'v Visits<R>) -> Self {
        let mut records = Vec::new();
        for (index, (member, _)) in visits.members.iter().enumerate() {
            if let Some(format) = Format::of(Path::new(&member.name)).filter(|_| !member.is_removed)
            {
                records.push((index, member, format));
            }
        }
        // A record may list others: those that conda installed, and those of vendored packages.
        records.sort_by_key(|(_, member, format)| {
            let depth = Path::new(&member.name).components().count();
            (*format == Format::Conda, Reverse(depth))
        });
        Self(records)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the index and new contents of each record that lists a member in `digests`, and adds
    /// that record to `digests`. `read` gives the contents of the member with an index.
    pub(crate) fn update<V>(
        &self,
        digests: &mut Digests,
        read: impl Fn(usize) -> Result<Vec<u8>>,
        job: &Job<V>,
    ) -> Result<Vec<(usize, Vec<u8>)>> {
        let mut by_path: HashMap<PathBuf, Option<Digest>> = HashMap::new();
        for (name, digest) in digests.iter() {
            by_path.insert(normalize(name.as_ref()), *digest);
        }
        let mut updated = Vec::new();
        for &(index, member, format) in &self.0 {
            match update_one(&read(index)?, member, format, &by_path) {
                Ok(None) => {}
                Ok(Some(contents)) => {
                    let digest = Some(Digest::of(&contents));
                    for name in member.names() {
                        by_path.insert(normalize(name.as_ref()), digest);
                        digests.insert(name.clone(), digest);
                    }
                    updated.push((index, contents));
                }
                // Installers' own tests ship broken records.
                Err(error) => {
                    let message = format!("member {} was not updated: {error}", member.name);
                    job.warnings.add(job.path, message);
                }
            }
        }
        Ok(updated)
    }
}

fn update_one(
    record: &[u8],
    member: &Member,
    format: Format,
    by_path: &HashMap<PathBuf, Option<Digest>>,
) -> Result<Option<Vec<u8>>> {
    let base = manifest::base(Path::new(&member.name));
    let mut digests = Digests::new();
    for file in format.files(record)? {
        if let Some(digest) = by_path.get(&normalize(&base.join(&file.name))) {
            digests.insert(file.name, *digest);
        }
    }
    format.update(record, &digests)
}
