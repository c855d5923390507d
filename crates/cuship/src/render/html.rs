//! The self-contained page with the treemap.

use cuship_assess::compat;
use cuship_inventory::gpus::describe;
use cuship_report::size::{By, Row};
use serde_json::{Value, json};

/// A longer name says nothing more to a person.
const LONGEST_NAME: usize = 4000;

pub(crate) fn page(
    title: &str,
    by: &[By],
    total: &Row,
    compat: &compat::Report,
    by_arch: &Row,
    savings: &[cuship_report::size::Saving],
) -> String {
    let files: Vec<_> = compat
        .files
        .iter()
        .map(|file| {
            let cell = |cell: &compat::Cell| {
                json!([
                    cell.support.verdict.to_string(),
                    cell.support.missing,
                    cell.support.fatbins(),
                    cell.support.oldest_driver().map(|need| need.to_string())
                ])
            };
            json!([file.path, file.gpus.iter().map(cell).collect::<Vec<_>>()])
        })
        .collect();
    let gpus: Vec<_> = compat.gpus.iter().map(|&gpu| describe(gpu)).collect();
    let data = json!({ "title": title, "by": by, "tree": node(total, ""), "architectures": node(by_arch, ""), "savings": savings, "gpus": gpus, "files": files });
    // Without `<`, nothing in the data can end its script element.
    let data = data.to_string().replace('<', "\\u003c");
    let (head, tail) = include_str!("page.html")
        .split_once("/*DATA*/")
        .unwrap_or_default();
    [
        head,
        &data,
        &tail.replace("/*SCRIPT*/", include_str!("page.js")),
    ]
    .concat()
}

/// A row as `page.js` reads it. An array, since field names would make a large page much larger.
fn node(row: &Row, short_name: &str) -> Value {
    const STORED_IS_ESTIMATE: u8 = 1;
    const DOWNLOAD_IS_ESTIMATE: u8 = 2;
    let mut name: String = row.name.chars().take(LONGEST_NAME).collect();
    if name.len() < row.name.len() {
        name.push('…');
    }
    let mut estimates = 0;
    if row.stored_is_estimate {
        estimates |= STORED_IS_ESTIMATE;
    }
    if row.download_is_estimate {
        estimates |= DOWNLOAD_IS_ESTIMATE;
    }
    json!([
        name,
        row.stored,
        row.unpacked,
        row.download,
        estimates,
        row.kernels,
        row.children
            .iter()
            .zip(super::short_names::of(&row.name, &row.children))
            .map(|(child, short)| node(child, &short))
            .collect::<Vec<_>>(),
        short_name
    ])
}
