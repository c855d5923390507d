//! Going through the binaries under a path.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use cuship_base::{Error, Fault, Progress};
use cuship_binary::Binary;
use cuship_disk::{Mapped, Staged};
use cuship_fatbin::Unpacker;
use cuship_package::{
    Change, Container, Image, ImageOptions, Limits, Member, NOTE_NAME, Stamp, Visitor, Walked,
};
use rayon::prelude::*;

use crate::{Patterns, impostor};

/// What to read, and within which bounds.
#[derive(Clone)]
pub struct ReadOptions {
    /// The files to leave out.
    pub exclude: Patterns,
    /// What a package or tree may ask of the machine.
    pub limits: Limits,
    /// The size that one image may unpack to.
    pub max_image_size: u64,
    /// Who is told how far the work has come.
    pub progress: Option<Arc<dyn Progress>>,
    /// How container images are chosen and reached.
    pub images: ImageOptions,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            exclude: Patterns::default(),
            limits: Limits::default(),
            max_image_size: 1 << 30,
            progress: None,
            images: ImageOptions::default(),
        }
    }
}

/// Something in a tree or package that looks like a binary or a package, and could not be read.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Unread {
    /// Where it is.
    pub place: String,
    /// Why it was not read.
    pub cause: String,
}

/// Where a member is, for messages.
pub(crate) fn place(path: &str, container: Container, member: &str) -> String {
    match container {
        Container::File => path.to_owned(),
        Container::Directory => Path::new(path).join(member).display().to_string(),
        _ => format!("{path}: {member}"),
    }
}

/// A report, and perhaps a replacement.
pub(crate) type Done<R> = (R, Option<Staged>);

/// The work to do on each binary.
pub(crate) trait Task: Sync {
    type Report: Send;

    /// A replacement must be staged in `scratch`.
    fn run(
        &self,
        member: &Member,
        binary: &Binary,
        scratch: &Path,
    ) -> Result<Done<Self::Report>, Fault>;

    /// Whether to look into the packages that lie in the input.
    fn opens_nested(&self) -> bool {
        true
    }

    /// Whether it is a rewrite or a rehearsal of one, and so keeps to what can be written.
    fn rewrites(&self) -> bool {
        false
    }

    /// Whether to collect this text file.
    fn wants_text(&self, _name: &str) -> bool {
        false
    }

    /// Asked before a package is written, with the notes and text files that it holds.
    fn may_write(&self, _texts: &[(String, Vec<u8>)]) -> bool {
        true
    }

    fn note(&self, _old: Option<&[u8]>, _changed: bool) -> Option<Vec<u8>> {
        None
    }

    fn stamp(&self) -> Stamp {
        Stamp::default()
    }

    /// Whether the output goes without this file, link or directory.
    fn removes(&self, _name: &str, _report: Option<&Self::Report>) -> bool {
        false
    }
}

pub(crate) struct Scanned<R> {
    pub container: Container,
    pub size: u64,
    pub new_size: Option<u64>,
    /// Every member, with a report if it is a binary that was read.
    pub members: Vec<(Member, Option<R>)>,
    /// The notes of earlier prunes and the text files that the task wanted, by name.
    pub texts: Vec<(String, Vec<u8>)>,
    /// What could not be kept when writing.
    pub warnings: Vec<String>,
    /// The members that failed.
    pub errors: Vec<Error>,
    pub unread: Vec<Unread>,
    /// What a rewrite left alone, since it must not be written.
    pub unopened: Vec<String>,
    /// The platforms of a container image.
    pub images: Vec<Image>,
}

impl<R> Scanned<R> {
    /// One for each platform of an image, or else just this one, each with what to call it. The first
    /// gets what is not about any one member.
    pub(crate) fn by_platform(mut self, path: &Path) -> Vec<(String, Self)> {
        let path = path.display().to_string();
        if self.images.len() < 2 {
            return vec![(path, self)];
        }
        let mut parts = Vec::new();
        for image in self.images {
            let mut members: Vec<_> = self.members.drain(..image.members).collect();
            for (member, _) in &mut members {
                member.name.drain(..image.prefix.len());
            }
            let texts = self.texts.iter().filter_map(|(name, text)| {
                Some((name.strip_prefix(&image.prefix)?.to_owned(), text.clone()))
            });
            let name = format!("{path} ({})", image.platform);
            let part = Self {
                container: self.container,
                size: image.layers.iter().map(|layer| layer.size).sum(),
                new_size: None,
                members,
                texts: texts.collect(),
                warnings: std::mem::take(&mut self.warnings),
                errors: std::mem::take(&mut self.errors),
                unread: std::mem::take(&mut self.unread),
                unopened: std::mem::take(&mut self.unopened),
                images: vec![image],
            };
            parts.push((name, part));
        }
        parts
    }

    /// The same with other reports, and what `split` took from each.
    pub(crate) fn split_reports<A, B>(
        self,
        split: impl Fn(R) -> (A, B),
    ) -> (Scanned<A>, Vec<Option<B>>) {
        let split = |(member, report): (Member, Option<R>)| {
            let (kept, taken) = report.map(&split).unzip();
            ((member, kept), taken)
        };
        let (members, taken) = self.members.into_iter().map(split).unzip();
        let scanned = Scanned {
            container: self.container,
            size: self.size,
            new_size: self.new_size,
            members,
            texts: self.texts,
            warnings: self.warnings,
            errors: self.errors,
            unread: self.unread,
            unopened: self.unopened,
            images: self.images,
        };
        (scanned, taken)
    }
}

/// Runs `task` on each binary under `path`, and writes the result to `destination`.
pub(crate) fn scan<T: Task>(
    path: &Path,
    destination: Option<&Path>,
    options: &ReadOptions,
    task: &T,
) -> Result<Scanned<T::Report>, Error> {
    let (shown, container) = (path.display().to_string(), Container::of(path));
    let scanner = Scanner {
        path: &shown,
        container,
        writing: destination.is_some(),
        options,
        exclude: options.exclude.with_paths_through(path)?,
        task,
        texts: Mutex::default(),
        unread: Mutex::default(),
        in_place: destination == Some(path),
    };
    let Walked {
        size,
        new_size,
        members,
        errors,
        warnings,
        skipped,
        images,
        ..
    } = cuship_package::walk(path, destination, options.limits, &options.images, &scanner)?;
    let mut errors: Vec<Error> = errors.into_iter().map(Error::from).collect();
    let mut settled = Vec::with_capacity(members.len());
    for (member, visit) in members {
        let report = visit.unwrap_or(Ok(None)).unwrap_or_else(|fault| {
            errors.push(Fault::from(fault).at(place(&shown, container, &member.name)));
            None
        });
        settled.push((member, report));
    }
    if scanner.is_lone() && settled.iter().all(|(_, report)| report.is_none()) && !errors.is_empty()
    {
        return Err(errors.swap_remove(0));
    }
    let mut unread = scanner.unread.into_inner().unwrap_or_default();
    let mut unopened = Vec::new();
    for member in skipped {
        let place = place(&shown, container, &member.name);
        if member.is_read_only {
            unopened.push(place);
        } else {
            let cause = member.cause;
            unread.push(Unread { place, cause });
        }
    }
    unread.sort_by(|a, b| a.place.cmp(&b.place));
    let mut texts = scanner.texts.into_inner().unwrap_or_default();
    texts.sort();
    Ok(Scanned {
        container,
        size,
        new_size,
        members: settled,
        texts,
        warnings,
        errors,
        unread,
        unopened,
        images,
    })
}

struct Scanner<'s, T> {
    path: &'s str,
    container: Container,
    writing: bool,
    options: &'s ReadOptions,
    exclude: Patterns,
    task: &'s T,
    texts: Mutex<Vec<(String, Vec<u8>)>>,
    unread: Mutex<Vec<Unread>>,
    in_place: bool,
}

impl<T: Task> Scanner<'_, T> {
    /// Whether the input is one file, so that nothing is left if that cannot be read.
    fn is_lone(&self) -> bool {
        matches!(self.container, Container::File | Container::Compressed)
    }

    /// An error for a lone file, and otherwise one more entry in the list.
    fn pass_over<R>(&self, member: &Member, cause: Fault) -> Result<Option<R>, Fault> {
        if self.is_lone() {
            return Err(cause);
        }
        let mut unread = self.unread.lock().unwrap_or_else(PoisonError::into_inner);
        unread.push(Unread {
            place: place(self.path, self.container, &member.name),
            cause: cause.to_string(),
        });
        Ok(None)
    }

    fn is_text(&self, name: &str) -> bool {
        self.container != Container::File
            && (name.rsplit('/').next() == Some(NOTE_NAME) || self.task.wants_text(name))
    }

    fn is_excluded(&self, name: &str) -> bool {
        self.exclude.matches(name)
    }

    fn read(
        &self,
        member: &Member,
        data: &[u8],
        scratch: &Path,
    ) -> Result<Option<Done<T::Report>>, Fault> {
        if self.container == Container::File
            && let Some(inlined) = inline(member, data, scratch)?
        {
            let mapped = inlined.map()?;
            let (report, staged) = self.task.run(member, &Binary::read(&mapped)?, scratch)?;
            // A copy of a thin archive would name files that are not beside it.
            return Ok(Some((
                report,
                staged.or((self.writing && !self.in_place).then_some(inlined)),
            )));
        }
        match Binary::read(data) {
            Ok(binary) => {
                if binary.format == cuship_binary::Format::Other
                    && let Some(cause) = impostor::cause(&member.name, data)
                {
                    return self.pass_over(member, cuship_base::damaged(cause));
                }
                self.task.run(member, &binary, scratch).map(Some)
            }
            // Test suites ship broken binaries on purpose.
            Err(error) if memchr::memmem::find(data, &cuship_fatbin::MAGIC).is_none() => {
                self.pass_over(member, error.into())
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// An ordinary archive with the members of a thin one.
fn inline(member: &Member, data: &[u8], scratch: &Path) -> Result<Option<Staged>, Fault> {
    let directory = member
        .path
        .as_deref()
        .and_then(Path::parent)
        .unwrap_or(Path::new("."));
    let mut inlined = None;
    let write = |archive: &cuship_binary::Splice| {
        archive.write_to(inlined.insert(Staged::new_in(scratch)?).file())
    };
    cuship_binary::inline_thin_archive(data, |name| Mapped::open(&directory.join(name)), write)?;
    Ok(inlined)
}

impl<T: Task> Visitor for Scanner<'_, T> {
    type Report = Result<Option<T::Report>, Fault>;

    fn wants(&self, name: &str, head: &[u8]) -> bool {
        let is_binary =
            cuship_binary::may_hold_device_code(head) || impostor::cause(name, head).is_some();
        self.is_text(name)
            || (is_binary && !self.is_excluded(name) && !self.task.removes(name, None))
    }

    fn opens(&self, name: &str) -> bool {
        self.task.opens_nested() && !self.is_excluded(name) && !self.task.removes(name, None)
    }

    fn follows_links(&self) -> bool {
        true
    }

    fn rewrites(&self) -> bool {
        self.task.rewrites()
    }

    fn visit(&self, member: &Member, data: &[u8], scratch: &Path) -> (Self::Report, Change) {
        const LONGEST_TEXT: usize = 64 << 20;
        if self.is_text(&member.name) {
            let text = data[..data.len().min(LONGEST_TEXT)].to_vec();
            self.texts
                .lock()
                .into_iter()
                .for_each(|mut texts| texts.push((member.name.clone(), text.clone())));
            return (Ok(None), Change::None);
        }
        if self.is_excluded(&member.name) {
            return (Ok(None), Change::None);
        }
        // One odd file must not leave a tree half rewritten, with its records out of date.
        let read = catch_unwind(AssertUnwindSafe(|| self.read(member, data, scratch)));
        match read.unwrap_or_else(|_| {
            Err(cuship_base::damaged(
                "cuship met a fault of its own; please report it with this file",
            ))
        }) {
            Ok(Some((report, staged))) => (
                Ok(Some(report)),
                staged.map_or(Change::None, Change::Replace),
            ),
            Ok(None) => (Ok(None), Change::None),
            Err(fault) => (Err(fault), Change::Failed),
        }
    }

    fn removes(&self, name: &str, report: Option<&Self::Report>) -> bool {
        let report = report.and_then(|report| report.as_ref().ok()?.as_ref());
        self.task.removes(name, report) && !self.is_excluded(name)
    }

    fn drops_hidden(&self, name: &str, data: &[u8]) -> bool {
        !self.is_text(name)
            && Binary::read(data).is_ok_and(|binary| binary.fatbins().next().is_some())
    }

    fn stamp(&self) -> Stamp {
        self.task.stamp()
    }

    fn may_write(&self) -> bool {
        self.task
            .may_write(&self.texts.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn note(&self, old: Option<&[u8]>, changed: bool) -> Option<Vec<u8>> {
        self.task.note(old, changed)
    }

    fn expect(&self, bytes: u64) {
        self.options
            .progress
            .iter()
            .for_each(|progress| progress.expect(bytes));
    }

    fn advance(&self, bytes: u64) {
        self.options
            .progress
            .iter()
            .for_each(|progress| progress.advance(bytes));
    }
}

/// Maps `items` in parallel and in order. Each thread keeps one unpacker, and so one warm buffer.
pub(crate) fn with_unpackers<T: Sync, R: Send>(
    items: &[T],
    options: &ReadOptions,
    work: impl Fn(&mut Unpacker, &T) -> R + Sync,
) -> Vec<R> {
    let idle = Mutex::new(Vec::new());
    let run = |item: &T| {
        let mut unpacker = idle
            .lock()
            .ok()
            .and_then(|mut idle| idle.pop())
            .unwrap_or_else(|| Unpacker::new(options.max_image_size));
        let result = work(&mut unpacker, item);
        if let Ok(mut idle) = idle.lock() {
            idle.push(unpacker);
        }
        result
    };
    items.par_iter().with_max_len(16).map(run).collect()
}
