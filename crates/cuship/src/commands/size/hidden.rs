//! The files of an image that a later layer deletes or replaces.

use std::cmp::Reverse;

use cuship_base::{human_bytes, plural};
use cuship_inventory::Inventory;
use serde::Serialize;

use crate::render::{Cell, Document, Table};

#[derive(Serialize)]
pub(super) struct Hidden<'i> {
    name: &'i str,
    size: u64,
    /// Layers count from 1.
    layer: usize,
    hidden_by: usize,
}

/// The largest first.
pub(super) fn list(inventory: &Inventory) -> Vec<Hidden<'_>> {
    let mut hidden = Vec::new();
    for file in inventory
        .inputs
        .iter()
        .flat_map(|input| &input.files)
        .filter(|file| file.size > 0)
    {
        if let (Some(layer), Some(by)) = (file.layer, file.hidden_by) {
            hidden.push(Hidden {
                name: &file.name,
                size: file.size,
                layer: layer.saturating_add(1),
                hidden_by: by.saturating_add(1),
            });
        }
    }
    hidden.sort_by_key(|file| Reverse(file.size));
    hidden
}

pub(super) fn describe(document: &mut Document, inventory: &Inventory) {
    const SHOWN: usize = 4;
    let hidden = list(inventory);
    if hidden.is_empty() {
        return;
    }
    let bytes = human_bytes(hidden.iter().map(|file| file.size).sum());
    document.paragraph(format!(
        "Later layers hide {} of {bytes}, which every pull still downloads.",
        plural(hidden.len(), "file")
    ));
    let mut table = Table::new(["STORED", "LAYER", "HIDDEN BY", "FILE"]);
    for file in hidden.iter().take(SHOWN) {
        table.row([
            Cell::bytes(file.size),
            Cell::count(file.layer),
            Cell::count(file.hidden_by),
            Cell::name(file.name),
        ]);
    }
    document.table(table);
}
