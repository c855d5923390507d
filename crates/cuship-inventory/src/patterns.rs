//! Choosing paths by pattern.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cuship_base::{Error, invalid};
use globset::{GlobBuilder, GlobSet};

/// Glob patterns for the paths inside an input.
///
/// As in `.gitignore`, `*` stays within one name, `**` crosses directories, a leading `/` ties a
/// pattern to the top, and a trailing `/` takes only directories. A directory matches with all in it.
#[derive(Debug, Clone, Default)]
pub struct Patterns {
    globs: GlobSet,
    /// For each glob, the index of its pattern, and whether it takes only directories.
    origins: Vec<(usize, bool)>,
    /// Each pattern, and whether it has matched.
    uses: Arc<[(String, AtomicBool)]>,
}

impl Patterns {
    /// As they were given.
    pub fn texts(&self) -> Vec<&str> {
        self.uses.iter().map(|(text, _)| text.as_str()).collect()
    }

    /// A comma separates patterns, unless they hold braces.
    pub fn new(patterns: &[impl AsRef<str>]) -> Result<Self, Error> {
        let split = patterns
            .iter()
            .map(AsRef::as_ref)
            .flat_map(|list| list.split(|letter| letter == ',' && !list.contains('{')));
        let patterns = split.map(str::trim).filter(|pattern| !pattern.is_empty());
        let uses = patterns.map(|pattern| (pattern.to_owned(), false.into()));
        Self::compile(uses.collect(), |_| None)
    }

    /// Also takes a pattern that spells out the path of `input`, as a shell completes it. This is
    /// for `--exclude` alone: what is deleted must not depend on where the input lies.
    pub fn with_paths_through(&self, input: &Path) -> Result<Self, Error> {
        Self::compile(self.uses.clone(), |pattern| {
            let path = std::path::absolute(pattern).ok()?;
            let mut spellings = [std::path::absolute(input), input.canonicalize()].into_iter();
            let inside = spellings.find_map(|input| path.strip_prefix(input.ok()?).ok())?;
            Some(match inside.to_str()? {
                "" => "/**".to_owned(),
                inside => format!("/{inside}"),
            })
        })
    }

    fn compile(
        uses: Arc<[(String, AtomicBool)]>,
        other_reading: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Error> {
        let (mut globs, mut origins) = (GlobSet::builder(), Vec::new());
        for (index, (pattern, _)) in uses.iter().enumerate() {
            let refuse =
                |why: &dyn ToString| invalid(why.to_string()).at(format!("pattern `{pattern}`"));
            if pattern.starts_with('!') {
                return Err(refuse(&"`!` is not supported; --exclude spares files"));
            }
            for reading in other_reading(pattern).iter().chain([pattern]) {
                let path = match reading.strip_prefix("./").or(reading.strip_prefix('/')) {
                    Some(from_the_top) => from_the_top.to_owned(),
                    None => format!("**/{reading}"),
                };
                let itself = path.trim_end_matches('/');
                for (glob, only_directories) in [
                    (itself, path.ends_with('/')),
                    (&format!("{itself}/**"), false),
                ] {
                    let glob = GlobBuilder::new(glob).literal_separator(true).build();
                    globs.add(glob.map_err(|error| refuse(error.kind()))?);
                    origins.push((index, only_directories));
                }
            }
        }
        let globs = globs
            .build()
            .map_err(|error| invalid(error).at("patterns"))?;
        Ok(Self {
            globs,
            origins,
            uses,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.uses.is_empty()
    }

    /// Whether any pattern matches a file. Those that do are no longer [unused](Self::unused).
    pub fn matches(&self, path: impl AsRef<Path>) -> bool {
        self.test(path.as_ref(), false)
    }

    /// As [`Self::matches`], for a directory.
    pub fn matches_directory(&self, path: impl AsRef<Path>) -> bool {
        self.test(path.as_ref(), true)
    }

    fn test(&self, path: &Path, is_directory: bool) -> bool {
        let mut is_match = false;
        for glob in self.globs.matches(path.strip_prefix("/").unwrap_or(path)) {
            let (pattern, only_directories) = self.origins[glob];
            if is_directory || !only_directories {
                self.uses[pattern].1.store(true, Ordering::Relaxed);
                is_match = true;
            }
        }
        is_match
    }

    /// The patterns that have matched nothing so far.
    pub fn unused(&self) -> impl Iterator<Item = &str> {
        self.uses
            .iter()
            .filter(|(_, used)| !used.load(Ordering::Relaxed))
            .map(|(pattern, _)| pattern.as_str())
    }
}
