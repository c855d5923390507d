//! CUDA targets, GPUs, toolkits and drivers, with no I/O.
//!
//! [`select`] holds the one rule for which image a GPU loads. [`ArchList`] reads and writes the
//! architecture lists of build systems, and [`GpuSet`] the lists of GPUs that users name.
//!
//! ```
//! use cuship_arch::{ArchList, Sm};
//!
//! let no_local_gpus = || Ok(Vec::new());
//! let list = ArchList::parse("8.0;9.0+PTX", None, None, &no_local_gpus)?;
//! assert_eq!(list.to_cmake().text, "80-real;90");
//! // An L4 runs the cubin for the A100, and a T4 has nothing to load.
//! assert_eq!(list.loaded_by(Sm(89)), Some("sm_80".parse()?));
//! assert_eq!(list.loaded_by(Sm(75)), None);
//! # Ok::<(), cuship_arch::Error>(())
//! ```

mod gpu;
mod gpu_set;
mod instance;
mod jetson;
mod list;
mod product;
pub mod select;
mod target;
mod toolkit;
mod words;

pub use gpu::Gpu;
pub use gpu_set::GpuSet;
pub use list::{ArchList, Dialect, Written};
pub use target::{Code, Kind, Sm, Target, Variant};
pub use toolkit::{Driver, Toolkit, Version};

/// A word that could not be understood or cannot be built.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{token}`: {problem}{}", .nearest.as_ref().map(|n| format!("; the nearest valid one is `{n}`")).unwrap_or_default())]
pub struct Error {
    /// The part of the input that is at fault, as it was typed.
    pub token: String,
    /// What is wrong with it, without the token or the suggestion.
    pub problem: String,
    /// A valid word that may have been meant.
    pub nearest: Option<String>,
}

impl Error {
    fn new(token: &str, problem: impl Into<String>) -> Self {
        Self {
            token: token.to_owned(),
            problem: problem.into(),
            nearest: None,
        }
    }

    fn suggest(self, nearest: Option<String>) -> Self {
        Self { nearest, ..self }
    }
}

/// Answers the word `native` with this machine's GPUs, or says why it cannot.
pub type NativeGpus<'a> = &'a dyn Fn() -> Result<Vec<Sm>, String>;

/// Serialises a type as the text that it displays as and parses from.
macro_rules! serde_as_text {
    ($($name:ty),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

serde_as_text!(Sm, Target, Kind, Version);

/// The cells of each row of a table under `data/`.
fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    table
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.split('|').map(str::trim).collect())
}
