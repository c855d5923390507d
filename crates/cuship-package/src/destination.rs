//! Where output goes, and every guard on that.
//!
//! [`Target::new`] holds the guards for one input, and no walk writes without one.
//! [`Destination::routes`] adds those that take several inputs to see.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use cuship_base::{At, Error, Result, unsafe_output};
use cuship_disk::paths::{self, FileId};

use crate::image;
use crate::kind::Kind;

/// Where the outputs of one or more inputs go.
///
/// ```
/// use cuship_package::{Destination, ErrorKind};
///
/// let directory = tempfile::tempdir()?;
/// let inputs = [directory.path().join("libx.so")];
/// std::fs::write(&inputs[0], "")?;
///
/// let routes = Destination::Output(directory.path().join("out/")).routes(&inputs)?;
/// assert_eq!(routes[0].output, Some(directory.path().join("out/libx.so")));
///
/// let refused = Destination::Output(directory.path().join("x.whl")).routes(&inputs);
/// assert_eq!(refused.unwrap_err().kind(), ErrorKind::UnsafeOutput);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Destination {
    /// Nothing is written.
    Nowhere,
    /// Each input is replaced.
    InPlace,
    /// The output of one input file. It is instead the directory to put the outputs in if there
    /// are several inputs, if an input is a directory, or if it is a directory or ends in `/`.
    Output(PathBuf),
}

/// The two paths to give to [`walk`](crate::walk) for one input.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    /// What to read.
    pub input: PathBuf,
    /// Where to write, if anywhere.
    pub output: Option<PathBuf>,
}

/// A slice of [`Route`]s. Keep it while writing: when it is dropped, the directories that were made
/// for the outputs are removed again if they are still empty.
#[derive(Debug)]
pub struct Routes {
    routes: Vec<Route>,
    /// The innermost first.
    new_directories: Vec<PathBuf>,
}

impl std::ops::Deref for Routes {
    type Target = [Route];

    fn deref(&self) -> &[Route] {
        &self.routes
    }
}

impl Routes {
    /// For outputs that are named later: each route leads to the directory itself, which is made.
    pub fn into_directory(inputs: &[PathBuf], directory: &Path) -> Result<Self, Error> {
        let missing = directory.ancestors().take_while(|path| !path.exists());
        let new_directories = missing.map(Path::to_owned).collect();
        fs::create_dir_all(directory).at(directory)?;
        let route = |input: &PathBuf| Route {
            input: input.clone(),
            output: Some(directory.into()),
        };
        Ok(Self {
            routes: inputs.iter().map(route).collect(),
            new_directories,
        })
    }
}

impl Drop for Routes {
    fn drop(&mut self) {
        for directory in &self.new_directories {
            let _ = fs::remove_dir(directory);
        }
    }
}

impl Destination {
    /// Pairs each input with its output, and makes the directory that the outputs go in. If any
    /// output is unsafe, it makes nothing and fails.
    pub fn routes(&self, inputs: &[PathBuf]) -> Result<Routes, Error> {
        let (mut images, mut others) = (Vec::new(), Vec::new());
        for input in inputs {
            let output = match self {
                Self::Nowhere => None,
                Self::InPlace => Some(input),
                Self::Output(output) => Some(output),
            };
            let Some(route) = image::Route::between(input, output.map(PathBuf::as_path))? else {
                others.push(input.clone());
                continue;
            };
            if let Self::Output(output) = self {
                if inputs.len() > 1 {
                    return Err(unsafe_output(
                        "an image needs an output of its own, so name it alone",
                    ))
                    .at(input);
                }
                route.refuse_own_input().at(output)?;
            }
            images.push(Route {
                input: input.clone(),
                output: output.cloned(),
            });
        }
        if others.is_empty() {
            return Ok(Routes {
                routes: images,
                new_directories: Vec::new(),
            });
        }
        let mut routes = self.routes_of_files(&others)?;
        routes.routes.append(&mut images);
        Ok(routes)
    }

    fn routes_of_files(&self, inputs: &[PathBuf]) -> Result<Routes, Error> {
        for input in inputs {
            input.metadata().at(input)?;
        }
        let Self::Output(output) = self else {
            let route = |input: PathBuf| Route {
                output: (*self == Self::InPlace).then(|| input.clone()),
                input,
            };
            return Ok(Routes {
                routes: distinct(inputs)?.into_iter().map(route).collect(),
                new_directories: Vec::new(),
            });
        };
        let is_directory = inputs.len() > 1
            || inputs.iter().any(|input| input.is_dir())
            || output.is_dir()
            || output.as_os_str().as_encoded_bytes().ends_with(b"/");
        let mut routes = Routes {
            routes: Vec::new(),
            new_directories: Vec::new(),
        };
        let mut guard = Crossings::among(inputs)?;
        refuse_standard_output(output).at(output)?;
        for input in inputs {
            let target = if is_directory {
                output.join(own_name(input).at(input)?)
            } else {
                output.clone()
            };
            guard.check(input, &target).at(&target)?;
            check_elsewhere(input, &target).at(&target)?;
            routes.routes.push(Route {
                input: input.clone(),
                output: Some(target),
            });
        }
        if is_directory {
            let missing = output.ancestors().take_while(|path| !path.exists());
            routes.new_directories = missing.map(Path::to_owned).collect();
            fs::create_dir_all(output)
                .within("cannot make the directory")
                .at(output)?;
        }
        Ok(routes)
    }
}

/// The name that an input has inside an output directory.
fn own_name(input: &Path) -> Result<PathBuf> {
    Ok(paths::entry(input)?.file_name().unwrap_or_default().into())
}

/// The inputs without repeats: `libx.so*` names one file through several links.
fn distinct(inputs: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let mut candidates = Vec::new();
    for input in inputs {
        let path = follow_links_beside(input).at(input)?;
        let entry = if path.is_dir() {
            path.canonicalize()
        } else {
            paths::entry(&path)
        };
        candidates.push((path, entry.at(input)?));
    }
    let named: HashSet<&Path> = candidates
        .iter()
        .map(|(_, entry)| entry.as_path())
        .collect();
    let mut seen = HashSet::new();
    let mut distinct = Vec::new();
    for (path, entry) in &candidates {
        // A link to a file that is rewritten anyway can stay a link.
        let leads_to_an_input = entry.is_symlink()
            && entry
                .canonicalize()
                .at(path)?
                .ancestors()
                .any(|file| named.contains(file));
        if !leads_to_an_input && seen.insert(entry) {
            distinct.push(path.clone());
        }
    }
    Ok(distinct)
}

/// The name to replace when `path` is rewritten in place.
///
/// A link within one directory, such as `libx.so -> libx.so.1`, or within one conda environment, is
/// followed and so stays a link.
/// One that leads elsewhere is not: its target may be an installer's cache, shared by other
/// environments.
fn follow_links_beside(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    // This also fails for a loop of links.
    if path.metadata()?.is_dir() {
        return Ok(path);
    }
    while path.is_symlink() {
        let directory = FileId::at(paths::parent(&path));
        let next = paths::parent(&path).join(fs::read_link(&path)?);
        match next.file_name() {
            Some(name) if FileId::at(paths::parent(&next)) == directory => path.set_file_name(name),
            _ if is_in_same_conda_prefix(&path, &next)? => path = paths::entry(&next)?,
            _ => break,
        }
    }
    Ok(path)
}

/// conda's CUDA packages link `lib` to `targets`. The base environment keeps its cache in `pkgs`.
fn is_in_same_conda_prefix(link: &Path, target: &Path) -> Result<bool> {
    let (link, target) = (paths::entry(link)?, paths::entry(target)?);
    let prefix = link
        .ancestors()
        .find(|directory| directory.join("conda-meta").is_dir());
    Ok(prefix.is_some_and(|prefix| {
        target.starts_with(prefix) && !target.starts_with(prefix.join("pkgs"))
    }))
}

/// Guards each output against all the inputs and the outputs before it.
struct Crossings<'i> {
    by_id: HashMap<FileId, &'i Path>,
    by_resolved_path: HashMap<PathBuf, &'i Path>,
    outputs: HashSet<PathBuf>,
}

impl<'i> Crossings<'i> {
    fn among(inputs: &'i [PathBuf]) -> Result<Self, Error> {
        let (mut by_id, mut by_resolved_path) = (HashMap::new(), HashMap::new());
        for input in inputs {
            by_id.insert(FileId::of(&input.metadata().at(input)?), input.as_path());
            by_resolved_path.insert(input.canonicalize().at(input)?, input.as_path());
        }
        Ok(Self {
            by_id,
            by_resolved_path,
            outputs: HashSet::new(),
        })
    }

    fn check(&mut self, source: &Path, output: &Path) -> Result<()> {
        if let Some(input) = FileId::at(output).and_then(|id| self.by_id.get(&id)) {
            return Err(unsafe_output(format!(
                "the output is the input {}; use --in-place to replace it",
                input.display()
            )));
        }
        let resolved = paths::resolve(output)?;
        if let Some(input) = resolved
            .ancestors()
            .find_map(|above| self.by_resolved_path.get(above))
        {
            let input = input.display();
            return Err(unsafe_output(format!(
                "the output would lie inside the input {input}"
            )));
        }
        if source.is_dir() {
            let inside = self
                .by_resolved_path
                .iter()
                .filter(|(input, _)| input.starts_with(&resolved));
            if let Some((_, input)) = inside.min() {
                let input = input.display();
                return Err(unsafe_output(format!(
                    "the input {input} lies inside the output"
                )));
            }
        }
        if !self.outputs.insert(resolved) {
            return Err(unsafe_output("two inputs would both be written there"));
        }
        Ok(())
    }
}

/// A place that has passed the guards for one input.
pub(crate) struct Target {
    pub path: PathBuf,
    pub in_place: bool,
}

impl Target {
    /// An `output` that is the input's own name, however it is spelled, means in place.
    pub(crate) fn new(input: &Path, output: &Path) -> Result<Self, Error> {
        input.metadata().at(input)?;
        if paths::entry(input).at(input)? == paths::entry(output).at(output)? {
            let path = follow_links_beside(input).at(input)?;
            return Ok(Self {
                path,
                in_place: true,
            });
        }
        refuse_standard_output(output).at(output)?;
        if FileId::at(input) == FileId::at(output) {
            let problem = format!(
                "the output is the input {} under another name",
                input.display()
            );
            return Err(unsafe_output(problem)).at(output);
        }
        Crossings::among(&[input.to_owned()])?
            .check(input, output)
            .at(output)?;
        check_elsewhere(input, output).at(output)?;
        check_directory_exists(output).at(output)?;
        Ok(Self {
            path: output.to_owned(),
            in_place: false,
        })
    }
}

pub(crate) fn refuse_standard_output(output: &Path) -> Result<()> {
    if output == Path::new("-") {
        return Err(unsafe_output(
            "the output is verified before it is named, so it cannot go to standard output",
        ));
    }
    Ok(())
}

/// Checks that `output` can become the same kind of thing as `input`.
fn check_elsewhere(input: &Path, output: &Path) -> Result<()> {
    if input.is_dir() {
        refuse_link(output)?;
        if output.exists() && !output.is_dir() {
            return Err(unsafe_output("the output exists and is not a directory"));
        }
        return Ok(());
    }
    check_replaceable(output)?;
    if output.file_name() == input.file_name() {
        return Ok(());
    }
    let kind = Kind::at(input);
    let named_as = Kind::by_name(&output.to_string_lossy());
    // Only an input whose name does not tell its kind may have an output whose name does not.
    let is_told_by_name = Kind::by_name(&input.to_string_lossy()) == kind;
    if kind.is_some() && named_as != kind && (named_as.is_some() || is_told_by_name) {
        return Err(unsafe_output(format!(
            "the output would not be known as the kind of package that {} is; keep the extension, \
             or end it with / for a directory",
            input.display()
        )));
    }
    if kind.is_none() && named_as.is_some() {
        return Err(unsafe_output(format!(
            "the output has the extension of a package, and {} is not one",
            input.display()
        )));
    }
    Ok(())
}

/// Checks that a file may be renamed to `output`: there is nothing, or a regular file.
pub(crate) fn check_replaceable(output: &Path) -> Result<()> {
    if output.exists() && !output.is_file() {
        return Err(unsafe_output("the output exists and is not a regular file"));
    }
    refuse_link(output)
}

/// To replace a link would lose it, and to follow it would change a file that was not named.
pub(crate) fn refuse_link(output: &Path) -> Result<()> {
    if paths::is_link(output) {
        return Err(unsafe_output(
            "the output is a symbolic link; remove it, or name what it leads to",
        ));
    }
    Ok(())
}

pub(crate) fn check_directory_exists(output: &Path) -> Result<()> {
    let directory = paths::parent(output);
    if !directory.is_dir() {
        let directory = directory.display();
        return Err(unsafe_output(format!(
            "the directory {directory} does not exist"
        )));
    }
    Ok(())
}
