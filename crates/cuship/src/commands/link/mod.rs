//! `cuship link`.

mod bench;
mod headroom;
mod preset;

use anyhow::Result;

use super::Outcome;
use crate::context::Context;
pub(super) use bench::matters;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Replay a build's links with every linker at hand
    Bench(bench::Args),
    /// Add a `build-for-packaging` preset to CMakePresets.json
    Preset(preset::Args),
    /// Say how near a link is to the 2 GiB relocation limit
    Headroom(headroom::Args),
}

impl Command {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        match self {
            Self::Bench(args) => args.run(),
            Self::Preset(args) => args.run(context),
            Self::Headroom(args) => args.run(),
        }
    }
}

/// A path as it is known inside a build directory.
pub(super) fn name_in(directory: &std::path::Path, path: &std::path::Path) -> String {
    path.strip_prefix(directory.canonicalize().unwrap_or_default())
        .unwrap_or(path)
        .display()
        .to_string()
}
