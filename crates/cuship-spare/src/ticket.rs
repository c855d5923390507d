//! What a stub knows of the library that it stands in for.

use cuship_base::{Result, damaged, hex, unsupported};
use cuship_registry::Trust;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const VERSION: u32 = 1;
/// The digits of the largest size.
const SIZE_DIGITS: usize = 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ticket {
    /// Its soname, or else the name of its file.
    pub name: String,
    /// Its identity in recordings.
    pub id: String,
    pub library: Contents,
    /// What the store holds: the library, compressed.
    pub blob: Contents,
    /// Where the store is.
    pub place: String,
    pub trust: Trust,
    /// The way to the helper from the directory of each of the stub's names.
    pub helpers: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub sha256: String,
    pub size: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    spare_version: u32,
    #[serde(flatten)]
    ticket: T,
}

impl Contents {
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            sha256: hex(&Sha256::digest(bytes)),
            size: bytes.len() as u64,
        }
    }

    fn is_valid(&self) -> bool {
        self.sha256.len() == 2 * Sha256::output_size()
            && self.sha256.bytes().all(|digit| digit.is_ascii_hexdigit())
    }
}

impl Ticket {
    pub fn parse(text: &str) -> Result<Self> {
        let unusable = |error| damaged(format!("the stub is damaged: {error}"));
        let Stored::<serde::de::IgnoredAny> { spare_version, .. } =
            serde_json::from_str(text).map_err(unusable)?;
        if spare_version > VERSION {
            return Err(unsupported(format!(
                "a stub of version {spare_version} needs a newer cuship"
            )));
        }
        let Stored::<Self> { ticket, .. } = serde_json::from_str(text).map_err(unusable)?;
        // The hashes become paths and URLs.
        if !ticket.library.is_valid() || !ticket.blob.is_valid() {
            return Err(damaged("the stub is damaged: it holds no SHA-256 hash"));
        }
        Ok(ticket)
    }

    /// Its length does not depend on the sizes, so a plan knows it before anything is compressed.
    pub fn to_text(&self) -> Result<String> {
        let padding = [&self.library, &self.blob]
            .map(|contents| SIZE_DIGITS - contents.size.to_string().len());
        Ok(serde_json::to_string(&Stored {
            spare_version: VERSION,
            ticket: self,
        })? + &" ".repeat(padding.iter().sum()))
    }
}
