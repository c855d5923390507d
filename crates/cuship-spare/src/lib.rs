//! Spares: the libraries that stubs stand in for. They wait in a [`Store`], and come back when needed.
//!
//! ```text
//! prune ── put ──> store ── get ──> cache <── dlopen ── stub
//!                            └──── helper <── runs ─────┘
//! ```
//!
//! A stub holds a [`Ticket`], and the code in `runtime/`. The hash in the ticket is the only
//! authority, so neither a store nor the way to it has to be trusted.

mod cache;
pub mod helper;
pub mod log;
mod mirror;
mod store;
mod ticket;
mod watchdog;

pub use store::{Place, Store};
pub use ticket::{Contents, Ticket};

/// The compiled `runtime/`. The helper carries it, so that a helper for another processor brings its own.
pub const RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime.so"));
/// Where the helper has it.
pub const RUNTIME_SECTION: &str = ".cuship_runtime";
/// The name of the helper as it is installed with cuship. Copies in environments add a dot and a suffix.
pub const HELPER_NAME: &str = "cuship-spare";
