//! What the driver would compile for a fatbin: its own PTX, or the inputs of its device link.

use cuship_arch::select::{self, Image};
use cuship_arch::{Kind, Sm};
use cuship_binary::FatbinId;
use cuship_inventory::{File, PlacedFatbin};

use crate::precompile::Wanted;

/// An image, by its fatbin and its index there.
pub(super) type ImageId = (FatbinId, usize);

pub(super) struct Sources<'f> {
    placed: PlacedFatbin<'f>,
    /// A file does not say which of its `-rdc` code went into which link, so this is all of it.
    link_inputs: Vec<PlacedFatbin<'f>>,
    /// The fatbin's own images, and then each kind of PTX that those inputs have.
    pub images: Vec<Image>,
}

impl<'f> Sources<'f> {
    pub(super) fn of(file: &'f File, placed: PlacedFatbin<'f>) -> Self {
        let is_ptx = |image: &Image| image.code.kind == Kind::Ptx;
        let mut images = placed.fatbin.selectable();
        let mut link_inputs = Vec::new();
        if placed.fatbin.is_device_link
            && !placed.fatbin.has_no_functions
            && !images.iter().any(is_ptx)
        {
            link_inputs.extend(file.fatbins().filter(PlacedFatbin::is_relocatable));
        }
        for image in link_inputs
            .iter()
            .flat_map(|input| input.fatbin.selectable())
            .filter(is_ptx)
        {
            if images.iter().all(|known| known.code != image.code) {
                images.push(image);
            }
        }
        Self {
            placed,
            link_inputs,
            images,
        }
    }

    /// The index of the fatbin's own PTX for a cubin, or `None` if that takes a device link.
    pub(super) fn own(&self, wanted: Wanted) -> Option<usize> {
        Some(wanted.source).filter(|&index| index < self.placed.fatbin.images.len())
    }

    /// What a cubin is made of. `None` if the driver would compile nothing, since it could not link.
    pub(super) fn inputs(&self, wanted: Wanted) -> Option<Vec<ImageId>> {
        match self.own(wanted) {
            Some(index) => Some(vec![(self.placed.id, index)]),
            None => self.inputs_of_link(wanted.target.sm),
        }
    }

    fn inputs_of_link(&self, gpu: Sm) -> Option<Vec<ImageId>> {
        let mut inputs = Vec::new();
        for input in &self.link_inputs {
            match select::chosen(&input.fatbin.selectable(), gpu) {
                Some(index) => inputs.push((input.id, index)),
                None if input.fatbin.has_no_functions => {}
                None => return None,
            }
        }
        Some(inputs)
    }
}
