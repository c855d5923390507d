//! Inventories as JSON files.

use std::path::Path;

use cuship_base::{At, Error, invalid};
use cuship_package::Entry;
use serde::{Deserialize, Serialize};

use crate::file::{File, LARGEST_SIZE, Location};
use crate::input::{Input, Inventory, Listing};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved<T> {
    inventory_version: u32,
    inputs: T,
}

impl Inventory {
    /// Writes it as JSON, which [`Inventory::read`] takes in place of the files.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        let json = serde_json::to_vec(&Saved {
            inventory_version: VERSION,
            inputs: &self.inputs,
        });
        cuship_package::Generated::Inventory
            .write(
                path,
                &json.map_err(|error| invalid(error).at(path.display()))?,
            )
            .map_err(|error| invalid(error).at(path.display()))
    }

    pub(crate) fn load(path: &Path) -> Result<Self, Error> {
        let fail = |cause: String| invalid(cause).at(path.display());
        let text = cuship_disk::read_text(path).at(path)?;
        let unusable = |error| {
            fail(format!(
                "not an inventory that `cuship size --save` wrote: {error}"
            ))
        };
        let Saved::<serde::de::IgnoredAny> {
            inventory_version, ..
        } = serde_json::from_str(&text).map_err(unusable)?;
        if inventory_version > VERSION {
            return Err(fail(format!(
                "this inventory has version {inventory_version}, which needs a newer cuship"
            )));
        }
        let mut inventory = Self {
            inputs: serde_json::from_str::<Saved<Vec<Input>>>(&text)
                .map_err(unusable)?
                .inputs,
        };
        // It has no listings, so each file stands for its own entry.
        for input in &mut inventory.inputs {
            let entries = input.files.iter_mut().enumerate().map(|(entry, file)| {
                file.location = Location { listing: 0, entry };
                Entry {
                    path: file.name.clone().into(),
                    size: file.size,
                    ..Entry::default()
                }
            });
            input.listings = vec![Listing {
                entries: entries.collect(),
                ..Listing::default()
            }];
            input.root = "/".into();
        }
        // Sizes are added up without checks from here on.
        let implausible = |file: &&File| {
            let parts = file.objects.iter().flat_map(|object| {
                object
                    .sections
                    .iter()
                    .map(|section| section.size)
                    .chain([object.size])
            });
            let images = file
                .images()
                .flat_map(|image| [image.stored, image.unpacked]);
            let mut sizes = parts
                .chain(images)
                .chain(file.fatbins().map(|placed| placed.fatbin.size))
                .chain([file.size])
                .chain(file.download_size);
            sizes.any(|size| size > LARGEST_SIZE)
                || file
                    .images()
                    .flat_map(|image| image.functions())
                    .any(|function| function.name as usize >= file.names.len())
        };
        match inventory
            .inputs
            .iter()
            .flat_map(|input| &input.files)
            .find(implausible)
        {
            Some(file) => Err(fail(format!("the entry for {} is damaged", file.name))),
            None => Ok(inventory),
        }
    }
}
