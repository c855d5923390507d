//! Records which shared libraries a command loads and calls. A part of cuship, with no stable API.
//!
//! A [`Recorder`] gives a command an `LD_AUDIT` library, built from `auditor/`, through which each of its
//! processes writes to one shared table. Afterwards the table becomes a [`Recording`].

mod identity;
mod names;
mod recorder;
mod recording;
mod table;
mod unseen;
mod watch;

pub use identity::identity;
pub use names::{EFFECTS, is_runtime};
pub use recorder::Recorder;
pub use recording::{Ending, Library, Recording, Use};
pub use watch::{CudaError, FailedSearch, LoadedCopy, LoaderError, Watch};
