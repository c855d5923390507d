//! What the Python code of a package shows of the binaries that it loads.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use regex::Regex;

use crate::loader::object::file_name;
use crate::loader::root::Root;

static LOADS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        "CDLL|WinDLL|LoadLibrary|load_library|dlopen|load_nvidia_dynamic_lib|add_dll_directory",
    )
    .expect("valid")
});

pub(crate) struct Python<'p> {
    root: &'p Root<'p>,
    sources: BTreeSet<PathBuf>,
    /// By a package's `__init__.py`: the modules that it leads to, as paths without an extension.
    imported: RefCell<HashMap<PathBuf, Rc<HashSet<PathBuf>>>>,
    /// By a package's directory: the text of its files that load libraries, in lower case.
    loading_code: RefCell<HashMap<PathBuf, Rc<str>>>,
    /// By a package's directory and a word: whether its code has that.
    mentioned: RefCell<HashMap<(PathBuf, String), bool>>,
}

/// The entry of `site-packages` that a file is in.
pub(crate) fn top_in_site(path: &Path) -> Option<&Path> {
    let is_site =
        |directory: &Path| ["site-packages", "dist-packages"].contains(&file_name(directory));
    path.ancestors()
        .find(|path| path.parent().is_some_and(is_site))
}

impl<'p> Python<'p> {
    pub(crate) fn new(root: &'p Root<'p>, sources: BTreeSet<PathBuf>) -> Self {
        Self {
            root,
            sources,
            imported: RefCell::default(),
            loading_code: RefCell::default(),
            mentioned: RefCell::default(),
        }
    }

    fn text(&self, path: &Path) -> String {
        self.root.read(path).map_or(String::new(), |bytes| {
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }

    /// The outermost package around a file.
    pub(crate) fn package_of<'f>(&self, path: &'f Path) -> Option<&'f Path> {
        path.ancestors()
            .filter(|directory| self.sources.contains(&directory.join("__init__.py")))
            .last()
    }

    /// Whether `import package` imports this extension module, come what may. One that is in no package
    /// can only have been installed to be imported.
    pub(crate) fn is_imported(&self, module: &Path) -> bool {
        let Some(package) = self.package_of(module) else {
            return true;
        };
        let mut known = self.imported.borrow_mut();
        let imported = known
            .entry(package.to_owned())
            .or_insert_with(|| self.follow_imports(package).into());
        imported.contains(
            &module.with_file_name(file_name(module).split('.').next().unwrap_or_default()),
        )
    }

    fn follow_imports(&self, package: &Path) -> HashSet<PathBuf> {
        let (mut found, mut waiting) = (
            HashSet::from_iter([package.to_owned()]),
            vec![package.to_owned()],
        );
        while let Some(module) = waiting.pop() {
            let sources = [module.join("__init__.py"), module.with_extension("py")];
            let Some(source) = sources.iter().find(|source| self.sources.contains(*source)) else {
                continue;
            };
            for name in unconditional_imports(&self.text(source)) {
                let dots = name.len() - name.trim_start_matches('.').len();
                let base = if dots == 0 {
                    package.parent()
                } else {
                    source.ancestors().nth(dots)
                };
                let mut path = base.unwrap_or(package).to_owned();
                for part in name[dots..].split('.').filter(|part| !part.is_empty()) {
                    path.push(part);
                    if path.starts_with(package) && found.insert(path.clone()) {
                        waiting.push(path.clone());
                    }
                }
            }
        }
        found
    }

    fn sources_under(&self, top: &Path) -> impl Iterator<Item = &PathBuf> {
        let sources = self.sources.range(top.to_owned()..);
        sources.take_while(move |source| source.starts_with(top))
    }

    fn texts_under(&self, top: &Path) -> impl Iterator<Item = String> {
        self.sources_under(top).map(|source| self.text(source))
    }

    /// A source that loads libraries, followed by the settings beside it that it names, which may list them.
    fn loading_text(&self, source: &Path) -> Option<String> {
        static SETTINGS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"["']([\w.-]+\.(?:json|toml|ya?ml|txt))["']"#).expect("valid")
        });
        let code = Some(self.text(source)).filter(|code| LOADS.is_match(code))?;
        let settings: String = SETTINGS
            .captures_iter(&code)
            .map(|name| self.text(&source.with_file_name(&name[1])))
            .collect();
        Some(code + &settings)
    }

    /// Whether a package that loads libraries names this one of its own anywhere. It may pass the name to a helper.
    pub(crate) fn loads_own(&self, library: &Path, name: &str) -> bool {
        let loads = |top| self.texts_under(top).any(|text| LOADS.is_match(&text));
        top_in_site(library).is_some_and(loads) && self.mentions(library, name)
    }

    /// Each package that has a `version.py`, with the version that this gives.
    pub(crate) fn own_versions(&self) -> impl Iterator<Item = (&str, String)> {
        static VERSION: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(?m)^__version__ *= *["']([\w.+-]+)"#).expect("valid"));
        let sources = self
            .sources
            .iter()
            .filter(|source| source.ends_with("version.py"));
        sources.filter_map(|source| {
            let top = top_in_site(source).filter(|&top| source.parent() == Some(top))?;
            Some((
                file_name(top),
                VERSION.captures(&self.text(source))?[1].to_owned(),
            ))
        })
    }

    /// Whether the package around a file has this text in its code.
    pub(crate) fn mentions(&self, file: &Path, wanted: &str) -> bool {
        top_in_site(file).is_some_and(|top| {
            let mut known = self.mentioned.borrow_mut();
            let search = || self.texts_under(top).any(|text| text.contains(wanted));
            *known
                .entry((top.to_owned(), wanted.to_owned()))
                .or_insert_with(search)
        })
    }

    /// The sources whose path passes a test, and that load libraries and have this word.
    pub(crate) fn loaders_of(
        &self,
        word: &str,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> impl Iterator<Item = &Path> {
        let sources = self
            .sources
            .iter()
            .map(PathBuf::as_path)
            .filter(move |source| is_wanted(source));
        sources.filter(move |source| {
            let text = self.text(source);
            text.contains(word) && (LOADS.is_match(&text) || text.contains("ctypes"))
        })
    }

    /// Whether the code around `file` loads libraries by their paths, and has one of these words near by.
    pub(crate) fn loads(&self, file: &Path, words: &[&str]) -> bool {
        // auditwheel and delvewheel put a package's libraries beside it.
        let bundle = file.parent().filter(|up| file_name(up).ends_with(".libs"));
        let Some(top) = top_in_site(file).or(self.package_of(file)).or(bundle) else {
            return false;
        };
        let top = top.with_file_name(file_name(top).trim_end_matches(".libs"));
        let mut known = self.loading_code.borrow_mut();
        let code = known.entry(top.clone()).or_insert_with(|| {
            let texts = self
                .sources_under(&top)
                .filter_map(|source| self.loading_text(source));
            texts.collect::<String>().to_lowercase().into()
        });
        words.iter().any(|word| code.contains(&word.to_lowercase()))
    }
}

/// The dotted names that a source imports outside any `try`, `if` or function, which is to say in its first column.
fn unconditional_imports(source: &str) -> Vec<String> {
    static IGNORED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s)""".*?"""|'''.*?'''|#[^\n]*|\\\r?\n"#).expect("valid"));
    static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^(?:from +([\w.]+) +)?import +(\([^)]*|[^\n;]*)").expect("valid")
    });
    let mut names = Vec::new();
    for import in IMPORT.captures_iter(&IGNORED.replace_all(source, " ")) {
        let items = import[2]
            .trim_start_matches('(')
            .split(',')
            .filter_map(|item| item.split_whitespace().next());
        names.extend(
            items.map(|item| match import.get(1).map(|from| from.as_str()) {
                Some(from) if from.ends_with('.') => format!("{from}{item}"),
                Some(from) => format!("{from}.{item}"),
                None => item.to_owned(),
            }),
        );
    }
    names
}

#[cfg(test)]
mod tests {
    #[test]
    fn takes_only_the_imports_that_always_run() {
        let source = "\"\"\"\nimport quoted\n\"\"\"\nimport a.b as c, d  # import e\nfrom . import f\nfrom ..g import (\n  h as i,\n  j,\n)\ntry:\n    import k\n";
        assert_eq!(
            super::unconditional_imports(source),
            ["a.b", "d", ".f", "..g.h", "..g.j"]
        );
    }
}
