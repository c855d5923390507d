//! What becomes of one member: it is shown to the visitor, opened as a package, or passed over.

use std::sync::Mutex;

use cuship_base::{ErrorKind, Result, lock, unsupported};

use crate::compressed::{self, inner_name};
use crate::kind::{Kind, placeholder_cause};
use crate::package::{Job, Output, Processed};
use crate::{Change, Member, Visitor, conda, deb, rpm, tarball, wheel};

/// The hexadecimal digits of a SHA-256 hash.
const DIGEST_LENGTH: usize = 64;

/// A member that looks worth reading, and was not read.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Skipped {
    /// Its path inside the input, through any packages.
    pub name: String,
    /// Why it was not read.
    pub cause: String,
    /// Whether it was left alone only because it must not be rewritten.
    pub is_read_only: bool,
}

/// The skipped members of a whole walk.
#[derive(Default)]
pub(crate) struct Skips(Mutex<Vec<Skipped>>);

impl Skips {
    pub(crate) fn unreadable(&self, name: &str, cause: impl ToString) {
        self.add(name, cause.to_string(), false);
    }

    pub(crate) fn read_only(&self, name: &str, cause: impl ToString) {
        self.add(name, cause.to_string(), true);
    }

    fn add(&self, name: &str, cause: String, is_read_only: bool) {
        lock(&self.0).push(Skipped {
            name: name.to_owned(),
            cause,
            is_read_only,
        });
    }

    pub(crate) fn sorted(&self) -> Vec<Skipped> {
        let mut all = lock(&self.0).clone();
        all.sort();
        all
    }
}

/// What a member turned out to be.
pub(crate) enum Found<R> {
    Nothing,
    Report(R),
    /// A package with something to visit, and its members under their names inside it.
    Package(Vec<(Member, Option<R>)>),
}

/// Puts the members of each opened package in its place, so that no byte is listed twice.
pub(crate) fn flatten<R>(found: Vec<(Member, Found<R>)>) -> Vec<(Member, Option<R>)> {
    let mut members = Vec::with_capacity(found.len());
    for (member, found) in found {
        match found {
            Found::Nothing => members.push((member, None)),
            Found::Report(report) => members.push((member, Some(report))),
            Found::Package(mut inside) => {
                share_download(member.download_size, &mut inside);
                let prefix = format!("{}/", member.name);
                for (inner, report) in inside {
                    let inner = Member {
                        layer: member.layer,
                        ..inner.under(&prefix)
                    };
                    members.push((inner, report));
                }
            }
        }
    }
    members
}

/// Divides what a package adds to a download among its members.
pub(crate) fn share_download<R>(download: Option<u64>, members: &mut [(Member, Option<R>)]) {
    let weight = |member: &Member| u128::from(member.download_size.unwrap_or(member.size));
    let mut weight_left: u128 = members.iter().map(|(member, _)| weight(member)).sum();
    let mut bytes_left = download.unwrap_or(0);
    for (member, _) in members {
        let share = (u128::from(bytes_left) * weight(member) / weight_left.max(1)) as u64;
        weight_left -= weight(member);
        bytes_left -= share;
        member.download_size = download.map(|_| share);
    }
}

/// Whether a file is named after its hash, as the layers of a container image are.
fn is_content_addressed(name: &str) -> bool {
    let name = name.strip_suffix("/layer.tar").unwrap_or(name);
    let file_name = name.rsplit(['/', ':']).next().unwrap_or(name);
    let stem = file_name.split('.').next().unwrap_or(file_name);
    stem.len() >= DIGEST_LENGTH && stem.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl<V: Visitor> Job<'_, V> {
    /// Goes through the package that this job is about.
    pub(crate) fn process(&self, kind: Kind, data: &[u8]) -> Result<Processed<V::Report>> {
        if let Some(cause) = placeholder_cause(data) {
            return Err(cuship_base::damaged(cause));
        }
        if let Some(what) = kind.read_only_name().filter(|_| self.rewrites()) {
            return Err(unsupported(format!(
                "{what} can be read but not rewritten; unpack it, and name what comes out"
            )));
        }
        match kind {
            Kind::Zip => wheel::process(data, self),
            Kind::Conda => conda::process(data, self),
            Kind::Tarball(compression) => tarball::process(data, compression, self),
            Kind::Deb => deb::process(data, self),
            Kind::Rpm => rpm::process(data, self),
            Kind::Compressed(compression) => compressed::process(data, compression, self),
            Kind::ForeignArchive(format) | Kind::ForeignCompression(format) => Err(unsupported(
                format!("the {format} format is not supported; unpack it first"),
            )),
        }
    }

    pub(crate) fn rewrites(&self) -> bool {
        self.target.is_some() || self.visitor.rewrites()
    }

    /// Whether a member with these first bytes is worth [`Self::examine`].
    pub(crate) fn wants(&self, member: &Member, head: &[u8]) -> bool {
        self.may_open(member, head) || self.visitor_wants(member, head)
    }

    /// To change a file under one of its names would change it under all.
    fn visitor_wants(&self, member: &Member, head: &[u8]) -> bool {
        let mut names = member.names();
        names.all(|name| self.visitor.wants(&self.full_name(name), head))
    }

    fn may_open(&self, member: &Member, head: &[u8]) -> bool {
        let mut names = member.names();
        Kind::may_be(&member.name, head)
            && names.all(|name| self.visitor.opens(&self.full_name(name)))
    }

    pub(crate) fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// Opens a member if it is a package, and otherwise shows it to the visitor.
    pub(crate) fn examine(
        &self,
        member: &Member,
        data: &[u8],
    ) -> Result<(Found<V::Report>, Change)> {
        let head = crate::visitor::head_of(data);
        if self.may_open(member, head)
            && let Some(kind) = Kind::of(&member.name, data)
        {
            return self.open(member, kind, data);
        }
        if !self.visitor_wants(member, head) {
            return Ok((Found::Nothing, Change::None));
        }
        let member = member.clone().under(self.prefix);
        let (report, change) = self.visitor.visit(&member, data, self.scratch);
        Ok((Found::Report(report), change))
    }

    /// Most compressed files are data, which their first bytes or else their names give away.
    fn is_mere_data(&self, name: &str, kind: Kind, data: &[u8]) -> bool {
        let head = match kind {
            Kind::Compressed(compression) => compression.head(data).unwrap_or_default(),
            Kind::ForeignCompression(_) => Vec::new(),
            _ => return false,
        };
        let inner = format!("{name}/{}", inner_name(name));
        !self.visitor.wants(&inner, &head) && !Kind::may_be(&inner, &head)
    }

    fn open(&self, member: &Member, kind: Kind, data: &[u8]) -> Result<(Found<V::Report>, Change)> {
        let passed_over = Ok((Found::Nothing, Change::None));
        let name = self.full_name(&member.name);
        if self.is_mere_data(&name, kind, data) {
            return passed_over;
        }
        let layer = is_content_addressed(&name).then_some("named after its hash");
        if let Some(what) = kind.read_only_name().or(layer).filter(|_| self.rewrites()) {
            self.skips.read_only(&name, format!("it is {what}"));
            return passed_over;
        }
        if let Err(error) = self.budget.limits.check_depth(self.depth + 1) {
            self.skips.unreadable(&name, error);
            return passed_over;
        }
        let job = Job {
            path: &self.path.join(&member.name),
            prefix: &format!("{name}/"),
            depth: self.depth + 1,
            ..*self
        };
        let Processed { members, output } = match job.process(kind, data) {
            Ok(processed) => processed,
            Err(error) => {
                // The limits are those of the outermost package, which fails as a whole.
                let stops_the_package = match error.kind {
                    ErrorKind::Damaged | ErrorKind::Unsupported => false,
                    ErrorKind::LimitExceeded => self.depth > 0,
                    _ => true,
                };
                if stops_the_package {
                    return Err(error);
                }
                self.skips.unreadable(&name, error);
                return passed_over;
            }
        };
        if members
            .iter()
            .all(|(member, report)| report.is_none() && !member.is_removed)
        {
            return passed_over;
        }
        let change = match output {
            Output::New(staged) => Change::Replace(staged),
            Output::Withheld if self.target.is_some() => Change::Failed,
            Output::Withheld | Output::Unchanged => Change::None,
        };
        Ok((Found::Package(members), change))
    }
}
