//! `cuship jit init`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use cuship_base::{first_few, plural};
use cuship_disk::Staged;
use cuship_report::jit::{Family, FirstCut};

use crate::commands::Outcome;
use crate::context::{Context, Inputs};
use crate::render;

#[derive(clap::Args)]
pub(crate) struct Init {
    #[command(flatten)]
    inputs: Inputs,
    /// A template that `jit advise` lists, with or without its namespace
    #[arg(long, value_name = "NAME")]
    template: String,
    /// The header that defines it, as an #include names it [default: NAME.cuh]
    #[arg(long, value_name = "HEADER")]
    header: Option<String>,
    /// A directory in which to look for headers
    #[arg(long, short = 'I', value_name = "DIR")]
    include: Vec<PathBuf>,
    /// The directory to write to
    #[arg(long, short, value_name = "DIR", default_value = "jit")]
    output: PathBuf,
}

impl Init {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let (families, is_complete) = super::advise::families(&self.inputs, context)?;
        if !is_complete {
            return Ok(Outcome::of(false, false));
        }
        let family = self.choose(&families)?;
        let short_name = family.template.rsplit("::").next().unwrap_or_default();
        let header = self.header.clone().unwrap_or(format!("{short_name}.cuh"));
        let include = self
            .include
            .iter()
            .map(|directory| seen_from(&self.output, directory))
            .collect::<Result<Vec<_>>>()?;
        let cut = FirstCut::new(family, &header, &include)
            .map_err(|name| anyhow!("`{name}` cannot be written as C++"))?;

        let manifest = self.output.join("fragments.toml");
        let files = [
            (self.output.join(format!("{}.cu", cut.kernel)), &cut.source),
            (manifest.clone(), &cut.manifest),
        ];
        for (path, _) in &files {
            ensure!(
                path.symlink_metadata().is_err(),
                "{} exists; name another directory with -o",
                path.display()
            );
        }
        for (path, text) in files {
            std::fs::create_dir_all(&self.output)
                .and_then(|()| Staged::write(&path, text.as_bytes()))
                .with_context(|| path.display().to_string())?;
        }
        if cut.has_unnamed_arguments {
            render::warning(
                "it uses a lambda or an anonymous namespace, which a fragment cannot name; give those a name first",
            );
        }
        render::print(&format!(
            "{} has {}. Add your library's flags to its `options`, and run:\n  cuship jit build {} -o {}.pack\n",
            manifest.display(),
            plural(family.instantiations, "kernel"),
            render::quoted(std::slice::from_ref(&manifest)),
            cut.kernel
        ))?;
        Ok(Outcome::Fine)
    }

    /// Of a template that several files have, this is the copy that saves most.
    fn choose<'f>(&self, families: &'f [Family]) -> Result<&'f Family> {
        let name = self.template.trim();
        let ending = format!("::{name}");
        let exact = families.iter().find(|family| family.template == name);
        let similar: Vec<_> = families
            .iter()
            .filter(|family| family.template.ends_with(&ending))
            .collect();
        let names: BTreeSet<_> = similar.iter().map(|family| &family.template).collect();
        match (exact, names.len()) {
            (Some(family), _) => Ok(family),
            (None, 1) => Ok(similar[0]),
            (None, 0) => {
                bail!("there is no kernel template `{name}`; `cuship jit advise` lists them")
            }
            (None, _) => bail!("`{name}` may be any of {}", first_few(names, 5)),
        }
    }
}

/// The path of `directory` from `home`, so that the manifest holds in any checkout.
fn seen_from(home: &Path, directory: &Path) -> Result<String> {
    let directory = directory
        .canonicalize()
        .with_context(|| format!("--include {}", directory.display()))?;
    let home = home.canonicalize().or_else(|_| std::path::absolute(home))?;
    if home
        .components()
        .any(|part| part == std::path::Component::ParentDir)
    {
        return Ok(directory.display().to_string());
    }
    let shared = home
        .iter()
        .zip(&directory)
        .take_while(|(one, other)| one == other)
        .count();
    let mut path = PathBuf::from(".");
    path.extend(home.iter().skip(shared).map(|_| ".."));
    path.extend(directory.iter().skip(shared));
    Ok(path.display().to_string())
}
