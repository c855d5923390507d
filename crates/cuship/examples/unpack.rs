//! Unpacks every image of a file and does nothing else: the floor for `cuship size --by kernel`.

use anyhow::{Context, Result};
use cuship_binary::Binary;
use cuship_disk::Mapped;
use cuship_fatbin::Unpacker;
use rayon::prelude::*;

fn main() -> Result<()> {
    let data = Mapped::open(
        std::env::args_os()
            .nth(1)
            .context("usage: unpack FILE")?
            .as_ref(),
    )?;
    let binary = Binary::read(&data)?;
    let entries: Vec<_> = binary
        .fatbins()
        .flat_map(|(_, fatbin)| &fatbin.entries)
        .filter(|entry| entry.is_readable())
        .collect();
    Ok(entries.par_iter().try_for_each_init(
        || Unpacker::new(u64::MAX),
        |unpacker, entry| unpacker.unpack(entry).map(drop),
    )?)
}
