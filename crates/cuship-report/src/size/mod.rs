//! Explaining bytes. Each gets one label in each grouping, so rows add up to the whole.

mod duplicates;

mod pieces;
mod savings;
mod tally;

use std::fmt;
use std::str::FromStr;

use cuship_arch::{Kind, Target};
use cuship_base::{Error, invalid};
use cuship_fatbin::Resources;
use cuship_inventory::{Depth, Inventory, Patterns, symbol};
use rayon::prelude::*;
use serde::Serialize;

pub use duplicates::copies_in;
pub use duplicates::{Duplicate, duplicates};
pub use savings::{PackageSaving, Saving, measure, savings};
pub(crate) use tally::tally;

/// A way to group bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum By {
    /// A member of a package or tree.
    File,
    /// A member of an archive, or in a linked file the source of a fatbin.
    Object,
    /// The source file of a fatbin, or failing that the member of an archive.
    Source,
    /// A section of the host file, with `.text.NAME` and the like counted under their prefix.
    Section,
    /// The target of an image, such as `sm_90a`.
    Arch,
    /// Cubin, PTX or LTO-IR.
    Kind,
    /// How an image is compressed.
    Codec,
    /// Code, constants, debug information, symbol tables or metadata.
    Part,
    /// The C++ namespace of a function.
    Namespace,
    /// A function's name without its template arguments, which joins all instantiations.
    Template,
    /// One kernel, or one device function that was not inlined.
    Kernel,
    /// A layer of a container image.
    Layer,
    /// The Python, conda or Debian package that installed a file.
    Package,
}

impl By {
    const ALL: [Self; 13] = [
        Self::Layer,
        Self::Package,
        Self::File,
        Self::Object,
        Self::Source,
        Self::Section,
        Self::Arch,
        Self::Kind,
        Self::Codec,
        Self::Part,
        Self::Namespace,
        Self::Template,
        Self::Kernel,
    ];

    /// Whether it divides images, which must be unpacked for that.
    fn looks_inside(self) -> bool {
        matches!(
            self,
            Self::Part | Self::Namespace | Self::Template | Self::Kernel
        )
    }
}

impl fmt::Display for By {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for By {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let word = text.trim().to_lowercase();
        let word = match word.as_str() {
            "member" => "file",
            "architecture" => "arch",
            word => word,
        };
        let all = || Self::ALL.map(|by| by.to_string()).join(", ");
        Self::ALL
            .into_iter()
            .find(|by| by.to_string() == word)
            .ok_or_else(|| invalid(format!("not one of {}", all())).at(format!("`{text}`")))
    }
}

/// Which bytes to count, and how to group them.
#[derive(Debug, Clone, Default)]
pub struct Query {
    /// Outermost first.
    pub by: Vec<By>,
    /// Fold all but this many rows of each level into one.
    pub top: Option<usize>,
    /// Count only the members whose paths match.
    pub files: Option<Patterns>,
    /// Count only the images for these targets, unless it is empty.
    pub targets: Vec<Target>,
    /// Count only the images of these kinds, unless it is empty.
    pub kinds: Vec<Kind>,
    /// Only functions whose readable or mangled name holds this text.
    pub kernel: Option<String>,
    /// Whether kernels get the names that they have in any build.
    pub across_builds: bool,
}

impl Query {
    /// How far [`Inventory::read`] must look into images to answer this query.
    pub fn depth(&self) -> Depth {
        // In a stripped library, only the images know their source file.
        let inside = self.kernel.is_some()
            || self
                .by
                .iter()
                .any(|by| by.looks_inside() || matches!(by, By::Source | By::Object));
        if inside {
            Depth::Kernels
        } else {
            Depth::Headers
        }
    }

    fn filters_images(&self) -> bool {
        self.kernel.is_some() || !self.targets.is_empty() || !self.kinds.is_empty()
    }
}

/// A group of bytes.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Row {
    /// A name in square brackets describes bytes that the grouping does not apply to.
    pub name: String,
    /// The bytes in the file, or in the installed package.
    pub stored: u64,
    /// One part of a compressed image has no size of its own.
    pub stored_is_estimate: bool,
    /// The bytes once images are decompressed.
    pub unpacked: u64,
    /// The bytes in the package.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub download: Option<u64>,
    /// One part of a compressed file or package has no download size of its own.
    pub download_is_estimate: bool,
    /// How many images have bytes in this group.
    pub images: usize,
    /// Distinct kernels, which for a template are its instantiations.
    pub kernels: usize,
    /// For a kernel, the most that any of its cubins asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// The same bytes, divided by the next grouping.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Row>,
}

/// The total, with the groups as its descendants, largest first.
pub fn group(inventory: &Inventory, query: &Query) -> Row {
    let mut total = tally(inventory, query, |input, file| inventory.label(input, file));
    total.present(&query.by, query.top);
    total
}

impl Row {
    fn present(&mut self, by: &[By], top: Option<usize>) {
        let [level, below @ ..] = by else { return };
        self.children
            .sort_by(|a, b| b.stored.cmp(&a.stored).then_with(|| a.name.cmp(&b.name)));
        let folded = fold_away(&mut self.children, top);
        // Only now, since demangling is slow and most rows are folded away.
        self.children.par_iter_mut().for_each(|child| {
            child.name = readable(*level, std::mem::take(&mut child.name));
            child.present(below, top);
        });
        if !folded.is_empty() {
            self.children.push(Self::sum(&folded, *level));
        }
    }

    pub(crate) fn sum(rows: &[Self], level: By) -> Self {
        Self {
            name: format!("[{} more]", rows.len()),
            stored: rows.iter().map(|row| row.stored).sum(),
            stored_is_estimate: rows.iter().any(|row| row.stored_is_estimate),
            unpacked: rows.iter().map(|row| row.unpacked).sum(),
            download: rows
                .iter()
                .filter_map(|row| row.download)
                .reduce(|a, b| a + b),
            download_is_estimate: rows.iter().any(|row| row.download_is_estimate),
            // Rows share images below the level of an image, and kernels above it.
            images: if level.looks_inside() {
                0
            } else {
                rows.iter().map(|row| row.images).sum()
            },
            kernels: if level.looks_inside() && level != By::Part {
                rows.iter().map(|row| row.kernels).sum()
            } else {
                0
            },
            ..Self::default()
        }
    }
}

/// Keeps the first `top` rows, and gives back the others.
pub(crate) fn fold_away<T>(rows: &mut Vec<T>, top: Option<usize>) -> Vec<T> {
    match top {
        Some(top) if top < rows.len() => rows.split_off(top),
        _ => Vec::new(),
    }
}

pub(crate) fn readable(level: By, name: String) -> String {
    if level == By::Kernel {
        symbol::demangle(&name)
    } else {
        name
    }
}
