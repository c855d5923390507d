//! What becomes of one entry, and why.

use std::fmt;

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Step {
    pub fate: Fate,
    pub why: Why,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Keep,
    Rewrite,
    Link,
    Stub,
    Remove,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Why {
    /// The policy asks for no change to it.
    Untouched,
    Excluded,
    Unread,
    ReadOnly,
    Failed,
    HardLinked,
    DescribesPackage,
    Sealed,
    DeviceCode,
    Symbols,
    DeviceCodeAndSymbols,
    MembersChange,
    Identical,
    Unused,
    Restored,
    HelperIsIdle,
    Matches,
    Unloadable,
    Hidden,
    StaleSignature,
}

impl Step {
    pub(crate) const UNTOUCHED: Self = Fate::Keep.since(Why::Untouched);
}

impl Fate {
    pub(crate) const fn since(self, why: Why) -> Step {
        Step { fate: self, why }
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Untouched => "nothing in it is to change",
            Self::Excluded => "it is excluded",
            Self::Unread => "it could not be read",
            Self::ReadOnly => "it cannot be rewritten",
            Self::Failed => "changing it failed",
            Self::HardLinked => "it has a hard link that is not to be removed",
            Self::DescribesPackage => "it describes its package",
            Self::Sealed => "a checksum or signature vouches for its bytes",
            Self::Identical => "another file has the same bytes",
            Self::DeviceCode => "its device code changes",
            Self::Symbols => "it is stripped",
            Self::DeviceCodeAndSymbols => "its device code changes, and it is stripped",
            Self::MembersChange => "files in it change",
            Self::Unused => "the recorded workload did not use it",
            Self::Restored => "its library comes back from the store",
            Self::HelperIsIdle => "no stub is left to run it",
            Self::Matches => "--remove matches it",
            Self::Unloadable => "no kept GPU can load it",
            Self::Hidden => "a later layer hides it",
            Self::StaleSignature => "it signs the old RECORD",
        })
    }
}
