//! Where output goes, and every guard on that.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use cuship_base::{At, Error, Result, invalid, unsafe_output};
use cuship_disk::paths::{
    self, FileId, check_directory_exists, check_replaceable, refuse_link, refuse_standard_output,
};
use cuship_package::{Kind, Variant};

/// Where the outputs of one or more inputs go.
#[derive(Debug, Clone)]
pub enum Destination {
    /// Nothing is written.
    Nowhere,
    /// Each input is replaced.
    InPlace,
    /// The output of one input file. It is instead the directory to put the outputs in if there
    /// are several inputs, if an input is a directory, or if it is a directory or ends in `/`.
    Output(PathBuf),
    /// The output of one input, as nvprune takes it. The input's own name means in place.
    Exactly(PathBuf),
    /// The directory for a variant of each package. It may hold the originals.
    Variants(PathBuf, Variant),
}

/// An input, with an output that has passed the guards.
#[derive(Debug, Clone)]
pub(crate) struct Route {
    pub input: PathBuf,
    pub output: Option<PathBuf>,
    pub in_place: bool,
    /// Whether the output is a variant, whose name [`Routes::rename`] has yet to give.
    pub is_renamed: bool,
}

/// Keep it while writing: when it is dropped, the directories that were made for the outputs are
/// removed again if they are still empty.
pub(crate) struct Routes {
    routes: Vec<Route>,
    guard: Crossings,
    /// The innermost first.
    new_directories: Vec<PathBuf>,
}

impl Destination {
    /// Pairs each input with its output, and makes the directory that the outputs go in. If any
    /// output is unsafe, it makes nothing and fails.
    pub(crate) fn routes(&self, inputs: &[PathBuf]) -> Result<Routes, Error> {
        let (output, in_place) = match (self, inputs) {
            (Self::Nowhere, _) => (None, false),
            (Self::InPlace, _) => (None, true),
            (Self::Exactly(output), [input])
                if paths::entry(input).at(input)? == paths::entry(output).at(output)? =>
            {
                (None, true)
            }
            (Self::Output(output) | Self::Exactly(output) | Self::Variants(output, _), _) => {
                (Some(output), false)
            }
        };
        let is_renamed = matches!(self, Self::Variants(..));
        let route = |input: &PathBuf, output: Option<&PathBuf>| Route {
            input: input.clone(),
            output: output.or(in_place.then_some(input)).cloned(),
            in_place,
            is_renamed,
        };
        let (mut images, mut files) = (Vec::new(), Vec::new());
        for input in inputs {
            let image = route(input, output);
            if is_renamed && !Variant::suits(input) {
                return Err(invalid("--variant takes wheels and conda packages")).at(input);
            }
            match (
                cuship_image::Route::between(input, image.output.as_deref())?,
                output,
            ) {
                (None, _) => files.push(input.metadata().map(|_| input.clone()).at(input)?),
                (Some(_), Some(_)) if inputs.len() > 1 => {
                    return Err(unsafe_output(
                        "an image needs an output of its own, so name it alone",
                    ))
                    .at(input);
                }
                (Some(guarded), _) => {
                    output
                        .iter()
                        .try_for_each(|output| guarded.refuse_own_input().at(output))?;
                    images.push(image);
                }
            }
        }
        let mut routes = Routes {
            routes: Vec::new(),
            guard: Crossings::among(&files)?,
            new_directories: Vec::new(),
        };
        match output.filter(|_| !files.is_empty()) {
            None => routes
                .routes
                .extend(distinct(&files)?.iter().map(|input| route(input, None))),
            Some(output) => {
                refuse_standard_output(output).at(output)?;
                let is_directory = match self {
                    Self::Output(_) => {
                        files.len() > 1
                            || files[0].is_dir()
                            || output.is_dir()
                            || output.as_os_str().as_encoded_bytes().ends_with(b"/")
                    }
                    _ => is_renamed,
                };
                for input in &files {
                    let target = if is_directory {
                        output.join(own_name(input).at(input)?)
                    } else {
                        output.clone()
                    };
                    if !is_renamed {
                        routes.guard.check(input, &target).at(&target)?;
                    }
                    routes.routes.push(route(input, Some(&target)));
                }
                if is_directory {
                    routes.new_directories = output
                        .ancestors()
                        .take_while(|path| !path.exists())
                        .map(Path::to_owned)
                        .collect();
                    fs::create_dir_all(output)
                        .within("cannot make the directory")
                        .at(output)?;
                } else {
                    check_directory_exists(output).at(output)?;
                }
            }
        }
        routes.routes.append(&mut images);
        Ok(routes)
    }
}

impl Routes {
    pub(crate) fn take(&mut self) -> Vec<Route> {
        std::mem::take(&mut self.routes)
    }

    /// Gives a variant its name, under the same guards as any other output.
    pub(crate) fn rename(&mut self, route: &mut Route, file_name: &str) -> Result<(), Error> {
        route.output.iter_mut().try_for_each(|output| {
            output.set_file_name(file_name);
            self.guard.check(&route.input, output).at(output)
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

/// The name that an input has inside an output directory.
fn own_name(input: &Path) -> Result<PathBuf> {
    Ok(paths::entry(input)?.file_name().unwrap_or_default().into())
}

/// The inputs without repeats: `libx.so*` names one file through several links, and a directory holds its files.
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
        let is_in_an_input = entry
            .ancestors()
            .skip(1)
            .any(|directory| named.contains(directory));
        if !leads_to_an_input && !is_in_an_input && seen.insert(entry) {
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
struct Crossings {
    by_id: HashMap<FileId, PathBuf>,
    by_resolved_path: HashMap<PathBuf, PathBuf>,
    outputs: HashSet<PathBuf>,
}

impl Crossings {
    fn among(inputs: &[PathBuf]) -> Result<Self, Error> {
        let (mut by_id, mut by_resolved_path) = (HashMap::new(), HashMap::new());
        for input in inputs {
            by_id.insert(FileId::of(&input.metadata().at(input)?), input.clone());
            by_resolved_path.insert(input.canonicalize().at(input)?, input.clone());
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
        check_elsewhere(source, output)
    }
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
    let named_as = Kind::by_name(output);
    // Only an input whose name does not tell its kind may have an output whose name does not.
    let is_told_by_name = Kind::by_name(input) == kind;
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
