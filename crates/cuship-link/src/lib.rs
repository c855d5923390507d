//! Links: finding them in a build tree, trying other linkers on them, and their 2 GiB limit.
//!
//! ```no_run
//! use cuship_link::headroom::{Headroom, LIMIT};
//!
//! for link in cuship_link::links("build".as_ref())? {
//!     let headroom = Headroom::of_inputs(&link.inputs())?;
//!     println!("{}: {} of {LIMIT} bytes", link.output().display(), headroom.span);
//! }
//! # Ok::<(), cuship_link::Error>(())
//! ```

mod arguments;
pub mod bench;
mod build_log;
pub mod build_time;
mod build_tree;
mod command;
mod error;
pub mod headroom;
mod linker;
mod output;
mod overrides;
pub mod preset;
mod timing;

use std::path::Path;

pub use build_log::BuildLog;
pub use build_tree::{is_build_directory, links, sources};
pub use command::Link;
pub use error::{Error, ErrorKind};
pub use linker::Linker;

fn read_text(path: &Path) -> Result<String, Error> {
    cuship_disk::read_text(path).map_err(|error| ErrorKind::Io.at(path, error))
}
