//! Whether a plan may be carried out. Nothing has been written when this is asked.

mod admission;
mod losses;

pub(crate) use admission::admit;
pub(crate) use losses::losses;
