//! `cuship link preset`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use cuship_arch::ArchList;
use cuship_base::first_few;
use cuship_link::Linker;
use cuship_link::preset::{NAME, Presets, architecture_overrides};

use crate::commands::Outcome;
use crate::commands::arch::parse_list;
use crate::context::Context;
use crate::render;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory of the top CMakeLists.txt
    source_dir: PathBuf,
    /// bfd, gold, lld, mold or wild [default: mold if only that is installed, else lld]
    #[arg(long, value_name = "NAME")]
    linker: Option<Linker>,
    /// The architectures, in any form that `cuship arch` reads [default: the `gpu` setting, else all-major]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    arch: Option<String>,
    /// Print the new file, and write nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let linker = self
            .linker
            .or([Linker::Lld, Linker::Mold]
                .into_iter()
                .find(|linker| linker.locate().is_some()))
            .unwrap_or(Linker::Lld);
        let written = |list: ArchList| {
            let written = list.to_cmake();
            written.warnings.iter().for_each(render::warning);
            written.text
        };
        let architectures = match (&self.arch, context.gpus(&[])?.filter(|gpus| !gpus.all)) {
            // CMake, or RAPIDS, expands these for whichever toolkit builds.
            (Some(word), _)
                if ["all", "all-major", "native", "RAPIDS", "NATIVE"].contains(&word.as_str()) =>
            {
                word.clone()
            }
            (Some(list), _) => written(parse_list(list).context("--arch")?),
            (None, Some(gpus)) => written(parse_list(&gpus.to_string())?.with_newest_ptx().0),
            (None, None) => "all-major".into(),
        };
        let presets = Presets::with_preset(&self.source_dir, linker, &architectures)?;
        let overrides = architecture_overrides(&self.source_dir);
        if !overrides.is_empty() {
            let places = first_few(
                overrides
                    .iter()
                    .map(|(path, line)| format!("{}:{line}", path.display())),
                3,
            );
            render::warning(format!(
                "the project sets its own architectures in {places}, so the preset's will not count there; put that under `if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)`, ahead of `project`"
            ));
        }
        if self.dry_run {
            return render::print(&presets.text).map(|()| Outcome::Fine);
        }
        presets.write()?;
        let build = if presets.has_build_preset {
            format!("--preset {NAME}")
        } else {
            "build/packaging".into()
        };
        let (path, requirements) = (
            render::printable(&presets.path.display().to_string()),
            linker.requirements(),
        );
        let state = if linker.locate().is_some() {
            "is"
        } else {
            "is not"
        };
        render::print(&format!(
            "{path} has the preset {NAME}: Release, {architectures}, {linker}.\n\
             Each machine that builds with it needs {requirements}.\n\
             {linker} {state} installed on this machine.\n\n  \
             cmake --preset {NAME}\n  \
             cmake --build {build}\n\n\
             A -D flag after the preset overrides it.\n"
        ))?;
        Ok(Outcome::Fine)
    }
}
