//! Directories. Each file is replaced on its own, by rename, and never through a symbolic link.

mod copy;
mod links;
mod list;

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cuship_base::{At, Error, Result, heaviest_first};
use cuship_disk::attributes::{Attributes, Node, Transfer};
use cuship_disk::{OpenFile, Staged, Warnings, partial, paths};

use crate::destination::Target;
use crate::installed::{self, Seen};
use crate::kind::Kind;
use crate::limits::Budget;
use crate::nested::{Found, Skips, flatten};
use crate::note::Note;
use crate::package::Job;
use crate::visitor::HEAD_SIZE;
use crate::{Change, Container, Limits, Member, NOTE_NAME, Visitor, Walked};
use copy::Copy;
use list::{Inode, Listing};

struct Tree<'t, V> {
    root: &'t Path,
    target: Option<&'t Target>,
    visitor: &'t V,
    note: Note<'t, V>,
    warnings: &'t Warnings,
    skips: Skips,
    limits: Limits,
    file_count: usize,
}

/// What became of one file.
struct Handled<R> {
    found: Found<R>,
    changed: bool,
    is_removed: bool,
    errors: Vec<Error>,
}

pub(crate) fn walk<V: Visitor>(
    root: &Path,
    target: Option<&Target>,
    limits: Limits,
    visitor: &V,
) -> Result<Walked<V::Report>, Error> {
    let warnings = Warnings::default();
    let note_path = target.map_or(root, |target| &target.path).join(NOTE_NAME);
    let (mut errors, skips) = (Vec::new(), Skips::default());
    let mut listing = list::list(root, limits, &mut errors)?;
    let matters = |name: &str| {
        visitor.wants(name, &[]) || (Kind::by_name(name).is_some() && visitor.opens(name))
    };
    if target.is_some() || visitor.rewrites() {
        for link in listing.links_to_elsewhere(root)? {
            let name = link.to_string_lossy();
            if matters(&name) {
                skips.read_only(&name, "it is a link to a file elsewhere");
            }
        }
    } else if visitor.follows_links() {
        for link in listing.follow_links(root, limits, &mut errors)? {
            let name = link.to_string_lossy();
            if matters(&name) {
                skips.unreadable(&name, "it is a link that leads nowhere");
            }
        }
    }
    let tree = Tree {
        root,
        target,
        visitor,
        note: Note::new(note_path, visitor, &warnings),
        warnings: &warnings,
        skips,
        limits,
        file_count: listing.files.len(),
    };
    tree.prepare(&listing, &mut errors)?;

    let size = listing.files.iter().map(|file| file.metadata.len()).sum();
    visitor.expect(size);
    let results = heaviest_first(
        &listing.files,
        |file| file.metadata.len(),
        |file| tree.process(file),
    );

    let (mut members, mut seen) = (Vec::new(), Vec::new());
    // A package holds its own note.
    let mut needs_note = false;
    for (file, (member, handled)) in listing.files.iter().zip(results) {
        if let Some(target) = target
            && (handled.changed || !matches!(handled.found, Found::Nothing))
        {
            for path in file.paths_under(&target.path) {
                seen.push(Seen {
                    path,
                    changed: handled.changed,
                });
            }
        }
        errors.extend(handled.errors);
        needs_note |= handled.changed && !matches!(handled.found, Found::Package(_));
        members.push((member, handled.found));
    }
    tree.finish(&listing, &members, seen, needs_note, &mut errors);
    Ok(Walked {
        container: Container::Directory,
        size,
        new_size: None,
        members: flatten(members),
        skipped: tree.skips.sorted(),
        errors,
        warnings: warnings.lines(),
        images: Vec::new(),
    })
}

impl<V: Visitor> Tree<'_, V> {
    /// The copy that is being made, if any.
    fn copy(&self) -> Option<Copy<'_>> {
        let target = self.target.filter(|target| !target.in_place)?;
        Some(Copy {
            from: self.root,
            to: &target.path,
            warnings: self.warnings,
        })
    }

    /// Gets the directories ready to be written to. For a copy, makes all but the regular files.
    fn prepare(&self, listing: &Listing, errors: &mut Vec<Error>) -> Result<(), Error> {
        let Some(target) = self.target else {
            return Ok(());
        };
        let copy = self.copy();
        for directory in &listing.directories {
            if let Some(copy) = &copy {
                copy.start_directory(directory)?;
            }
            partial::sweep(&target.path.join(directory.name()));
        }
        if let Some(copy) = &copy {
            for file in &listing.special {
                errors.extend(copy.special_file(file).err());
            }
        }
        Ok(())
    }

    fn process(&self, file: &Inode) -> (Member, Handled<V::Report>) {
        let mut names = file
            .names
            .iter()
            .map(|name| name.to_string_lossy().into_owned());
        let mut member = Member {
            name: names.next().unwrap_or_default(),
            size: file.metadata.len(),
            path: Some(self.root.join(file.name())),
            aliases: names.collect(),
            ..Member::default()
        };
        let handled = self
            .visit_and_write(file, &member)
            .unwrap_or_else(|error| Handled {
                found: Found::Nothing,
                changed: false,
                is_removed: false,
                errors: vec![error],
            });
        member.is_removed = handled.is_removed;
        self.visitor.advance(member.size);
        (member, handled)
    }

    /// After an `Err` nothing was written, under any of the file's names.
    fn visit_and_write(&self, file: &Inode, member: &Member) -> Result<Handled<V::Report>, Error> {
        let path = self.root.join(file.name());
        let input = OpenFile::open(&path).at(&path)?;
        let scratch = match self.target {
            Some(target) => paths::parent(&target.path.join(file.name())).to_owned(),
            None => std::env::temp_dir(),
        };
        let budget = Budget::new(self.limits, self.file_count);
        let job = self.job(&scratch, &budget);
        let (found, change) = visit(member, &input, &job).at(&path)?;
        let mut handled = Handled {
            is_removed: job.removes(member, &found),
            found,
            changed: false,
            errors: Vec::new(),
        };
        let Some(target) = self.target else {
            return Ok(handled);
        };

        let outputs = file.paths_under(&target.path);
        if handled.is_removed {
            self.remove(&outputs)?;
            handled.changed = true;
            return Ok(handled);
        }
        let (staged, transfer) = match change {
            Change::Replace(staged) if target.in_place => {
                if matches!(handled.found, Found::Report(_)) {
                    self.note.write_early();
                }
                (staged, Transfer::InPlace)
            }
            Change::Replace(staged) => (staged, Transfer::Rewritten),
            Change::None | Change::Failed if target.in_place => return Ok(handled),
            Change::None | Change::Failed => {
                let copy = Staged::copy_of(&input, &scratch).at(&outputs[0])?;
                input.check_unchanged().at(&path)?;
                (copy, Transfer::Copied)
            }
        };
        let attributes = Attributes::with_metadata(Node::Open(&input.file), input.metadata.clone());
        staged
            .persist(&outputs, &attributes, transfer, self.warnings)
            .at(&outputs[0])?;
        handled.changed = transfer != Transfer::Copied;
        Ok(handled)
    }

    fn job<'j>(&'j self, scratch: &'j Path, budget: &'j Budget) -> Job<'j, V> {
        Job {
            path: self.root,
            target: self.target,
            scratch,
            budget,
            visitor: self.visitor,
            warnings: self.warnings,
            skips: &self.skips,
            prefix: "",
            depth: 0,
        }
    }

    /// A copy has these files only if an earlier run put them there.
    fn remove(&self, paths: &[PathBuf]) -> Result<(), Error> {
        if self.copy().is_none() {
            self.note.write_early();
        }
        for path in paths {
            match fs::remove_file(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result.at(path)?,
            }
        }
        Ok(())
    }

    /// The links and the directories that are to go.
    fn others_to_remove<'l>(
        &self,
        listing: &'l Listing,
        members: &[(Member, Found<V::Report>)],
    ) -> [Vec<&'l Path>; 2] {
        let names = |inodes: &'l [Inode]| {
            inodes
                .iter()
                .flat_map(|inode| &inode.names)
                .filter_map(|name| name.to_str())
        };
        let budget = Budget::new(self.limits, 0);
        let members = members.iter().map(|(member, _)| member);
        let (links, directories) = (&listing.special[..], &listing.directories[..]);
        let removed = self.job(self.root, &budget).removed_names(
            members,
            names(links).collect::<Vec<_>>(),
            names(directories).collect::<Vec<_>>(),
        );
        [links, directories].map(|inodes| {
            names(inodes)
                .filter(|name| removed.contains(*name))
                .map(Path::new)
                .collect()
        })
    }

    /// Writes the note, brings the installers' records up to date, and closes a copy's directories.
    fn finish(
        &self,
        listing: &Listing,
        members: &[(Member, Found<V::Report>)],
        mut seen: Vec<Seen>,
        changed: bool,
        errors: &mut Vec<Error>,
    ) {
        let Some(target) = self.target else {
            return;
        };
        let [links, directories] = self.others_to_remove(listing, members);
        for link in links {
            let path = target.path.join(link);
            errors.extend(self.remove(std::slice::from_ref(&path)).err());
            seen.push(Seen {
                path,
                changed: true,
            });
        }
        let copy = self.copy();
        let written = match copy {
            Some(_) => self
                .note
                .write_for_copy(&self.root.join(NOTE_NAME), changed),
            None => self.note.write(changed),
        };
        errors.extend(written.err());
        // The records above a copy are not about it.
        let ceiling = copy.as_ref().map(|copy| copy.to);
        errors.extend(installed::refresh(
            &seen,
            self.note.existing_path(),
            ceiling,
            self.warnings,
        ));
        if let Some(copy) = copy {
            let removed: HashSet<&Path> = directories.iter().copied().collect();
            for directory in listing
                .directories
                .iter()
                .rev()
                .filter(|directory| !removed.contains(directory.name()))
            {
                errors.extend(copy.finish_directory(directory).err());
            }
        }
        for directory in directories.into_iter().rev() {
            let path = target.path.join(directory);
            errors.extend(fs::remove_dir(&path).at(&path).err());
        }
    }
}

fn visit<V: Visitor>(
    member: &Member,
    input: &OpenFile,
    job: &Job<V>,
) -> Result<(Found<V::Report>, Change)> {
    let mut head = Vec::with_capacity(HEAD_SIZE);
    (&input.file)
        .take(HEAD_SIZE as u64)
        .read_to_end(&mut head)?;
    if !job.wants(member, &head) {
        return Ok((Found::Nothing, Change::None));
    }
    let examined = job.examine(member, &input.map()?);
    input.check_unchanged()?;
    examined
}
