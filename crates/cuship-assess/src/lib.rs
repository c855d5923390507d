//! Says what loads what, and what runs where. Every verdict of cuship's comes from here.
//!
//! [`coverage`] weighs what one file has for a GPU, and [`loader`] follows the dynamic loader. An
//! [`Assessment`] joins the two for whole inputs, as they are or as a plan would leave them.
//! [`compat`] and [`doctor`] put its answers into reports.

mod assessment;
pub mod compat;
mod copies;
pub mod coverage;
pub mod doctor;
mod interchangeable;
pub mod loader;
pub mod optional;
mod reach;
mod stubs;

pub use assessment::{Assessment, DeviceFile, Diagnosis, Effects, Judgement, Packages};
pub use copies::copies_in;
pub use interchangeable::interchangeable;
pub use stubs::Stubs;
