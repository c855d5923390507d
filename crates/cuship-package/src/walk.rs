//! The walk, and how it goes for an input that is one file.

use std::path::Path;

use cuship_base::{At, Error, Result};
use cuship_disk::attributes::{Attributes, Node, Transfer};
use cuship_disk::{OpenFile, Staged, Warnings, partial, paths};

use crate::destination::Target;
use crate::installed::{self, Seen};
use crate::kind::Kind;
use crate::limits::Budget;
use crate::nested::{Skipped, Skips};
use crate::note::Note;
use crate::package::{Job, Output, Processed};
use crate::{Change, Container, Image, ImageOptions, Limits, Member, Visitor, image, tree};

/// The result of a walk.
#[derive(Debug)]
pub struct Walked<R> {
    /// What the input was.
    pub container: Container,
    /// The size of the package, or of the tree's files with hard links counted once.
    pub size: u64,
    /// The size of the package that was written.
    pub new_size: Option<u64>,
    /// Every member in a fixed order, with a report if it was visited. A package inside the input
    /// that had something to visit is replaced by its members.
    pub members: Vec<(Member, Option<R>)>,
    /// Files of a tree that could not be read or written. The walk went on without them.
    pub errors: Vec<Error>,
    /// What could not be kept, such as a file's owner. Each names its place.
    pub warnings: Vec<String>,
    /// The packages and links inside the input that were not read, by name.
    pub skipped: Vec<Skipped>,
    /// For a container image, each platform that was read. Their members come in this order.
    pub images: Vec<Image>,
}

/// Visits the members of `path`. With a `destination`, which may be `path` itself, also writes it
/// there with their replacements. Each output file appears whole or not at all.
///
/// An unsafe destination is refused before anything is read, with
/// [`ErrorKind::UnsafeOutput`](cuship_base::ErrorKind::UnsafeOutput): a link, another name for the input,
/// a place inside the input, or a name that stands for another kind of package.
pub fn walk<V: Visitor>(
    path: &Path,
    destination: Option<&Path>,
    limits: Limits,
    options: &ImageOptions,
    visitor: &V,
) -> Result<Walked<V::Report>, Error> {
    if let Some(route) = image::Route::between(path, destination)? {
        return image::walk(&route, limits, options, visitor);
    }
    let target = destination
        .map(|output| Target::new(path, output))
        .transpose()?;
    if path.is_dir() {
        return tree::walk(path, target.as_ref(), limits, visitor);
    }
    let scratch = match &target {
        Some(target) => {
            let directory = paths::parent(&target.path);
            partial::sweep(directory);
            directory.to_owned()
        }
        None => std::env::temp_dir(),
    };
    let job = Job {
        path,
        target: target.as_ref(),
        scratch: &scratch,
        budget: &Budget::new(limits, 0),
        visitor,
        warnings: &Warnings::default(),
        skips: &Skips::default(),
        prefix: "",
        depth: 1,
    };

    let input = OpenFile::open(path).at(path)?;
    let data = input.map().at(path)?;
    let kind = Kind::of(&path.to_string_lossy(), &data);
    let processed = match kind {
        Some(kind) => job.process(kind, &data),
        None => Ok(process_file(&data, &job)),
    };
    // First, since it explains any other failure.
    input.check_unchanged().at(path)?;
    let Processed { members, output } = processed.at(path)?;

    let mut walked = Walked {
        container: kind.map_or(Container::File, Kind::container),
        size: data.len() as u64,
        new_size: None,
        members,
        errors: Vec::new(),
        warnings: Vec::new(),
        skipped: job.skips.sorted(),
        images: Vec::new(),
    };
    if let Some(target) = &target {
        let replacement = match output {
            Output::Withheld => return Ok(walked),
            Output::Unchanged => None,
            Output::New(staged) => Some(staged),
        };
        if target.in_place {
            walked.errors = replace(&input, replacement, &target.path, &job)?;
        } else {
            write_elsewhere(&input, replacement, &target.path, &job)?;
        }
        walked.new_size = Some(target.path.metadata().at(&target.path)?.len());
    }
    walked.warnings = job.warnings.lines();
    Ok(walked)
}

/// Visits a file that is its own only member.
fn process_file<V: Visitor>(data: &[u8], job: &Job<V>) -> Processed<V::Report> {
    let name = job.path.file_name().unwrap_or_default();
    let member = Member {
        name: name.to_string_lossy().into_owned(),
        size: data.len() as u64,
        path: Some(job.path.to_owned()),
        ..Member::default()
    };
    job.visitor.expect(member.size);
    let (report, change) = job.visitor.visit(&member, data, job.scratch);
    job.visitor.advance(member.size);
    Processed {
        members: vec![(member, Some(report))],
        output: match change {
            Change::None => Output::Unchanged,
            Change::Replace(staged) => Output::New(staged),
            Change::Failed => Output::Withheld,
        },
    }
}

fn attributes_of(input: &OpenFile) -> Attributes {
    Attributes::with_metadata(Node::Open(&input.file), input.metadata.clone())
}

fn write_elsewhere<V>(
    input: &OpenFile,
    replacement: Option<Staged>,
    output: &Path,
    job: &Job<V>,
) -> Result<(), Error> {
    let (staged, transfer) = match replacement {
        Some(staged) => (staged, Transfer::Rewritten),
        None => (
            Staged::copy_of(input, job.scratch).at(output)?,
            Transfer::Copied,
        ),
    };
    input.check_unchanged().at(input.path)?;
    staged
        .persist(
            &[output.to_owned()],
            &attributes_of(input),
            transfer,
            job.warnings,
        )
        .at(output)?;
    Ok(())
}

/// Replaces the file at `path`. If an installer put it there, also writes its distribution's note
/// and updates its record, and returns the errors of those.
fn replace<V: Visitor>(
    input: &OpenFile,
    replacement: Option<Staged>,
    path: &Path,
    job: &Job<V>,
) -> Result<Vec<Error>, Error> {
    // A package holds its own note.
    let note_path = if Container::of(job.path).is_package() {
        None
    } else {
        installed::note_path_for(path)
    };
    let note = note_path.map(|path| Note::new(path, job.visitor, job.warnings));
    let changed = replacement.is_some();
    if let Some(staged) = replacement {
        let link_target = std::fs::read_link(path);
        if let Some(note) = &note {
            note.write_early();
        }
        let names = [path.to_owned()];
        if let Err(error) = staged.persist(
            &names,
            &attributes_of(input),
            Transfer::InPlace,
            job.warnings,
        ) {
            if let Some(note) = &note {
                // Takes the early note back. The first error is the one to tell.
                let _ = note.write(false);
            }
            return Err(error).at(path);
        }
        if let Ok(link_target) = link_target {
            let message = format!(
                "this link became a file of its own; {} lies in another directory and is unchanged",
                link_target.display()
            );
            job.warnings.add(path, message);
        }
    }
    let mut errors = Vec::new();
    if let Some(note) = &note {
        errors.extend(note.write(changed).err());
    }
    let seen = [Seen {
        path: path.to_owned(),
        changed,
    }];
    let note_path = note.as_ref().and_then(Note::existing_path);
    errors.extend(installed::refresh(&seen, note_path, None, job.warnings));
    Ok(errors)
}
