//! What every part of cuship shares: errors, words for messages, and work on several threads.

mod error;
mod parallel;
mod words;

pub use error::{
    At, Error, ErrorKind, Fault, Result, contain_panic, damaged, invalid, unsafe_output,
    unsupported,
};
pub use parallel::{Progress, heaviest_first, lock};
pub use words::{file_name, first_few, hex, human_bytes, plural};
