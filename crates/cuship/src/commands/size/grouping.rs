//! What `size` and `diff` share: the flags that group bytes, and laying out a tree of rows.

use anyhow::Result;
use cuship_arch::{Kind, Target};
use cuship_inventory::Patterns;
use cuship_report::diff::Growth;
use cuship_report::size::{By, Query, Row};

use crate::render::{Cell, Format};

/// The flags that `size` and `diff` share.
#[derive(clap::Args)]
pub(crate) struct Grouping {
    /// Any nesting of layer, package, file, object, source, section, arch, kind, codec, part, namespace, template and kernel
    #[arg(long, value_name = "GROUPS", value_delimiter = ',')]
    pub by: Vec<By>,
    /// Show this many rows of each level; 0 shows all [default: 20 in tables, all in JSON and CSV]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Count only the files that match
    #[arg(long, value_name = "GLOB")]
    file: Vec<String>,
    /// Count only images for these targets, such as sm_90a
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = |text: &str| text.trim().parse::<Target>())]
    arch: Vec<Target>,
    /// Count only these kinds: cubin, ptx or lto-ir
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = |text: &str| text.trim().to_lowercase().parse::<Kind>())]
    kind: Vec<Kind>,
    /// Count only the kernels whose name holds this text
    #[arg(long, value_name = "TEXT")]
    kernel: Option<String>,
    /// Do not shorten long names
    #[arg(long)]
    pub wide: bool,
}

impl Grouping {
    /// `default_by` and `default_top` apply where the flags are silent.
    pub(crate) fn query(
        &self,
        default_by: &[By],
        default_top: usize,
        format: Format,
    ) -> Result<Query> {
        let mut query = Query {
            by: if self.by.is_empty() {
                default_by.to_vec()
            } else {
                self.by.clone()
            },
            top: match self.top {
                Some(0) => None,
                Some(top) => Some(top),
                None if matches!(format, Format::Json | Format::Csv) => None,
                None => Some(default_top),
            },
            ..Query::default()
        };
        if !self.file.is_empty() {
            query.files = Some(Patterns::new(&self.file)?);
        }
        query.targets = self.arch.clone();
        query.kinds = self.kind.clone();
        query.kernel = self.kernel.clone();
        Ok(query)
    }
}

/// A row of a report, which the next grouping may divide.
pub(crate) trait Tree: Sized {
    fn name(&self) -> &str;
    fn children(&self) -> &[Self];
}

impl Tree for Row {
    fn name(&self) -> &str {
        &self.name
    }

    fn children(&self) -> &[Self] {
        &self.children
    }
}

impl Tree for Growth {
    fn name(&self) -> &str {
        &self.name
    }

    fn children(&self) -> &[Self] {
        &self.children
    }
}

/// One indented column for reading, or one for each level if the table is `flat`.
pub(crate) fn name_headers(by: &[By], flat: bool) -> Vec<String> {
    let names: Vec<_> = by.iter().map(|by| by.to_string().to_uppercase()).collect();
    if flat { names } else { vec![names.join(" / ")] }
}

/// The descendants of `total` with their cells for [`name_headers`]; if `flat`, only the leaves.
pub(crate) fn named_rows<T: Tree>(total: &T, flat: bool) -> Vec<(&T, Vec<Cell>)> {
    let mut rows = Vec::new();
    add_descendants(total, flat, &mut Vec::new(), &mut rows);
    rows
}

/// `trail` has the names of `parent` and of its ancestors, outermost first.
fn add_descendants<'t, T: Tree>(
    parent: &'t T,
    flat: bool,
    trail: &mut Vec<Cell>,
    rows: &mut Vec<(&'t T, Vec<Cell>)>,
) {
    for child in parent.children() {
        let name = Cell::Name {
            text: child.name().to_owned(),
            depth: trail.len(),
        };
        trail.push(name.clone());
        if !flat {
            rows.push((child, vec![name]));
        } else if child.children().is_empty() {
            rows.push((child, trail.clone()));
        }
        add_descendants(child, flat, trail, rows);
        trail.pop();
    }
}
