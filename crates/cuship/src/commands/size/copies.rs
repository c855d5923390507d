//! CUDA libraries that are installed more than once.

use std::cmp::Reverse;

use cuship_base::first_few;
use cuship_inventory::{Copies, LibraryCopy};

use crate::render::{Cell, Document, Table};

fn who_loads(copy: &LibraryCopy) -> String {
    let users = first_few(
        copy.loaded_by
            .iter()
            .filter_map(|user| user.rsplit('/').next()),
        1,
    );
    match (users.is_empty(), copy.is_default) {
        (true, true) => "by default".into(),
        (true, false) => "only if opened by its path".into(),
        (false, true) => format!("by default, and for {users}"),
        (false, false) => format!("for {users}"),
    }
}

pub(super) fn describe(document: &mut Document, all: &[&Copies]) {
    const SHOWN: usize = 4;
    if all.is_empty() {
        return;
    }
    let mut all = all.to_vec();
    all.sort_by_key(|copies| {
        Reverse(
            copies
                .files
                .iter()
                .skip(1)
                .map(|copy| copy.size)
                .sum::<u64>(),
        )
    });
    let names = first_few(all.iter().map(|copies| &copies.library), SHOWN);
    document.paragraph(format!("There are several copies of {names}."));
    let mut table = Table::new(["STORED", "LOADS", "COPY"]);
    for copy in all.iter().take(SHOWN).flat_map(|copies| &copies.files) {
        table.row([
            Cell::bytes(copy.size),
            Cell::text(who_loads(copy)),
            Cell::name(&copy.name),
        ]);
    }
    document.table(table);
}
