//! Inventories as JSON files.

use std::path::Path;

use cuship_base::{Error, invalid};
use serde::{Deserialize, Serialize};

use super::{Input, Inventory};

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

    pub(super) fn load(path: &Path) -> Result<Self, Error> {
        let fail = |cause: String| invalid(cause).at(path.display());
        let text = crate::read_text(path)?;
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
        let inventory = Self {
            inputs: serde_json::from_str::<Saved<Vec<Input>>>(&text)
                .map_err(unusable)?
                .inputs,
        };
        // Sizes are added up without checks from here on.
        let implausible = |file: &&super::File| {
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
            sizes.any(|size| size > super::LARGEST_SIZE)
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
