//! CUDA fatbins, their codecs, and what is inside cubins and PTX.
//!
//! nvcc compiles a source file once for each architecture, and wraps the resulting *images* in one
//! *fatbin*. Start with [`Fatbin`]; reading one touches only its headers, and an [`Unpacker`] gives
//! the images themselves.
//!
//! ```no_run
//! use cuship_fatbin::{Contents, Fatbin, Unpacker};
//!
//! let data = std::fs::read("scan.fatbin")?;
//! let mut unpacker = Unpacker::new(1 << 30);
//! for entry in Fatbin::parse(&data, 0)?.entries {
//!     if entry.is_readable() {
//!         let contents = Contents::of(&entry, unpacker.unpack(&entry)?)?;
//!         println!("{}: {} functions", entry.code, contents.functions.len());
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod codec;
mod container;
mod contents;
pub mod cubin;
mod error;
mod ptx;
mod read;
mod scan;
mod strip;

pub use codec::{Codec, Unpacker};
pub use container::{Entry, Fatbin, MAGIC};
pub use contents::{Contents, Function, Linkage, Part, Parts, Resources};
pub use error::{Error, ErrorKind};
pub use ptx::{digest as ptx_digest, may_be_ptx, version_and_target as ptx_version_and_target};
pub use scan::{read_all, search, search_with_cubins};
pub use strip::strip;
