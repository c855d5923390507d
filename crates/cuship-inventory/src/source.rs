//! Opening an input of any kind.

use std::path::{Path, PathBuf};

use cuship_base::{At, Error, Result, unsupported};
use cuship_disk::paths::parent;
use cuship_disk::{Mapped, Shared, Staged};
use cuship_image::{Image, Route};
use cuship_package::{Budget, Container, Kind, Package, Tree, Volume};

use crate::options::ReadOptions;

/// Why an input is read, which decides how far to look.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Purpose {
    /// To describe all of it.
    Report,
    /// To examine what is installed, which a package that lies in it is not.
    Installed,
    /// To write it to this place, which may be its own, or to tell what that would do.
    Rewrite(Option<PathBuf>),
}

pub struct Source {
    /// As the user spelled it.
    pub path: PathBuf,
    pub container: Container,
    pub purpose: Purpose,
    pub opened: Opened,
    /// What opening a package has used of the limits.
    pub(crate) budget: Budget,
}

pub enum Opened {
    /// A directory, or one file that is no package.
    Tree(Tree),
    /// The file, and what it holds. That is `None` once it is [released](Source::release).
    Package(Tree, Option<Package>),
    Image(Box<Image>),
}

/// What is at `path`, judged by its contents.
pub fn container_of(path: &Path) -> Container {
    if cuship_image::is_image(path) {
        Container::Image
    } else if path.is_dir() {
        Container::Directory
    } else {
        Kind::at(path).map_or(Container::File, Kind::container)
    }
}

impl Purpose {
    pub(crate) fn rewrites(&self) -> bool {
        matches!(self, Self::Rewrite(_))
    }

    fn output(&self) -> Option<&Path> {
        match self {
            Self::Rewrite(output) => output.as_deref(),
            Self::Report | Self::Installed => None,
        }
    }

    /// Where nameless files go: beside the output, whose disk must have room for it anyway.
    fn scratch(&self) -> PathBuf {
        self.output()
            .map_or_else(std::env::temp_dir, |output| parent(output).to_owned())
    }
}

impl Source {
    pub fn open(path: &Path, purpose: Purpose, options: &ReadOptions) -> Result<Self, Error> {
        let budget = Budget::new(options.limits, 0);
        let (container, opened) = if let Some(route) = Route::between(path, purpose.output())? {
            let image = Image::open(route, options.limits, &options.images, &options.progress)?;
            (Container::Image, Opened::Image(image.into()))
        } else if path.is_dir() {
            (
                Container::Directory,
                Opened::Tree(Tree::open(path, options.limits, !purpose.rewrites())?),
            )
        } else {
            let file = Tree::of_file(path)?;
            let opened = file
                .read(0)
                .and_then(|data| open_file(path, data, &purpose, &budget));
            // First, since it explains any other failure.
            file.check_unchanged(0).at(path)?;
            match opened.at(path)? {
                Some((container, package)) => (container, Opened::Package(file, Some(package))),
                None => (Container::File, Opened::Tree(file)),
            }
        };
        Ok(Self {
            path: path.to_owned(),
            container,
            purpose,
            opened,
            budget,
        })
    }

    /// Frees the disk space that a package took when it was unpacked.
    pub fn release(&mut self) {
        if let Opened::Package(_, package) = &mut self.opened
            && self.container.is_package()
        {
            *package = None;
        }
    }

    /// Where the nameless files for an entry at its top go.
    pub fn scratch(&self, index: usize) -> PathBuf {
        match &self.opened {
            // Only the directories whose files change need be writable.
            Opened::Tree(tree) if self.purpose.output() == Some(&self.path) => {
                parent(&tree.path_of(index)).to_owned()
            }
            Opened::Image(image) => image.scratch().to_owned(),
            _ => self.purpose.scratch(),
        }
    }
}

/// `None` for a file that holds no others.
fn open_file(
    path: &Path,
    data: Shared,
    purpose: &Purpose,
    budget: &Budget,
) -> Result<Option<(Container, Package)>> {
    let scratch = purpose.scratch();
    if let Some(kind) = Kind::of(path, &data) {
        if let Some(what) = kind.read_only_name().filter(|_| purpose.rewrites()) {
            return Err(unsupported(format!(
                "{what} can be read but not rewritten; unpack it, and name what comes out"
            )));
        }
        return Ok(Some((
            kind.container(),
            Package::open(kind, path, data, budget, &scratch)?,
        )));
    }
    // A thin archive is read as an ordinary one with the same members.
    let mut inlined = None;
    let write = |archive: &cuship_binary::Splice| {
        archive.write_to(inlined.insert(Staged::new_in(&scratch)?).file())
    };
    cuship_binary::inline_thin_archive(
        &data,
        |name| Mapped::open(&parent(path).join(name)),
        write,
    )?;
    let name = Path::new(path.file_name().unwrap_or_default());
    inlined
        .map(|archive| {
            Ok((
                Container::File,
                Package::of_one(name, archive.map()?.into(), None),
            ))
        })
        .transpose()
}
