//! Cutting a file into the smallest pieces that any grouping tells apart.

use cuship_arch::Kind;
use cuship_binary::Format;
use cuship_fatbin::{Part, Parts};
use cuship_inventory::{Fatbin, File, Function, Image, Object, Section};

const HOST: &str = "[host code and data]";
const AMD_CODE: &str = "[AMD device code]";
const OVERHEAD: &str = "[headers and padding]";
const HIDDEN_FILES: &str = "[hidden files]";
pub(super) const OTHER_FILES: &str = "[other files]";

/// Bytes with one label in every grouping.
#[derive(Clone, Copy, Default)]
pub(super) struct Piece<'a> {
    pub object: Option<&'a Object>,
    pub section: Option<&'a Section>,
    pub fatbin: Option<&'a Fatbin>,
    pub image: Option<&'a Image>,
    /// What tells its image from all others that are counted with it. Never 0.
    pub image_number: usize,
    pub function: Option<&'a Function>,
    pub part: Option<Part>,
    /// The label wherever a grouping does not apply.
    pub description: &'static str,
    pub stored: u64,
    pub unpacked: u64,
}

impl Piece<'_> {
    /// A guess at its deflated size, in hundredths of a byte. Only the proportions matter.
    pub(super) fn download_weight(&self) -> u64 {
        cuship_inventory::estimates::weight(self.stored, self.image.map(|image| image.codec))
    }

    fn plain(self, description: &'static str, size: u64) -> Self {
        Self {
            description,
            stored: size,
            unpacked: size,
            ..self
        }
    }
}

pub(super) fn describe(part: Part) -> &'static str {
    match part {
        Part::Code => "[code]",
        Part::Constants => "[constants]",
        Part::Debug => "[debug and line info]",
        Part::Symbols => "[symbol tables]",
        _ => "[image metadata]",
    }
}

/// Hands out a total in shares that add up to it exactly.
pub(super) struct Shares {
    total: u64,
    weights: u64,
    weighed: u64,
}

impl Shares {
    pub(super) fn new(total: u64, weights: u64) -> Self {
        Self {
            total,
            weights: weights.max(1),
            weighed: 0,
        }
    }

    pub(super) fn next(&mut self, weight: u64) -> u64 {
        let given = |weighed: u64| {
            (u128::from(self.total) * u128::from(weighed) / u128::from(self.weights)) as u64
        };
        self.weighed += weight;
        given(self.weighed) - given(self.weighed - weight)
    }
}

/// Takes up to `size` from what is left of a whole, so that overlapping parts count once.
fn claim(left: &mut u64, size: u64) -> u64 {
    let claimed = size.min(*left);
    *left -= claimed;
    claimed
}

/// The stored bytes of the pieces add up to the file's size. Images that were unpacked are divided too.
pub(super) fn each<'a>(file: &'a File, images_before: usize, visit: &mut impl FnMut(Piece<'a>)) {
    let mut images = images_before;
    let visit = &mut |piece: Piece<'a>| {
        if piece.stored != 0 || piece.unpacked != 0 {
            visit(piece);
        }
    };
    let mut left_in_file = file.size;
    for object in &file.objects {
        let mut left_in_object = claim(&mut left_in_file, object.size);
        let whole = Piece {
            object: Some(object),
            ..Piece::default()
        };
        for section in &object.sections {
            let size = claim(&mut left_in_object, section.size);
            of_section(whole, section, size, &mut images, visit);
        }
        let rest = match file.format {
            Format::Other => OTHER_FILES,
            Format::Windows => HOST,
            _ if object.sections.is_empty() => "[unexplained]",
            _ => OVERHEAD,
        };
        visit(whole.plain(rest, left_in_object));
    }
    let rest = if file.hidden_by.is_some() {
        HIDDEN_FILES
    } else if file.objects.is_empty() {
        OTHER_FILES
    } else {
        OVERHEAD
    };
    visit(Piece::default().plain(rest, left_in_file));
}

fn of_section<'a>(
    object: Piece<'a>,
    section: &'a Section,
    size: u64,
    images: &mut usize,
    visit: &mut impl FnMut(Piece<'a>),
) {
    let whole_section = Piece {
        section: Some(section),
        ..object
    };
    let mut left_in_section = size;
    for fatbin in &section.fatbins {
        let mut left_in_fatbin = claim(&mut left_in_section, fatbin.size);
        let whole_fatbin = Piece {
            fatbin: Some(fatbin),
            ..whole_section
        };
        for image in &fatbin.images {
            *images += 1;
            let whole_image = Piece {
                image_number: *images,
                image: Some(image),
                stored: claim(&mut left_in_fatbin, image.stored),
                unpacked: image.unpacked,
                ..whole_fatbin
            };
            of_image(whole_image, image, visit);
        }
        visit(whole_fatbin.plain(OVERHEAD, left_in_fatbin));
    }
    let rest = if section.is_amd_code {
        AMD_CODE
    } else if section.holds_only_fatbins() {
        OVERHEAD
    } else {
        HOST
    };
    visit(whole_section.plain(rest, left_in_section));
}

fn of_image<'a>(whole: Piece<'a>, image: &'a Image, visit: &mut impl FnMut(Piece<'a>)) {
    let outside_functions = match &image.contents {
        Some(contents) => contents.other,
        None => Parts::default(),
    };
    let in_functions: u64 = image
        .functions()
        .iter()
        .map(|function| function.parts.total())
        .sum();
    let total = in_functions + outside_functions.total();
    if total == 0 {
        let description = match image.code.kind {
            Kind::LtoIr => "[LTO-IR]",
            Kind::TILE_IR => "[Tile IR]",
            _ => "[unreadable images]",
        };
        return visit(Piece {
            description,
            ..whole
        });
    }
    let mut shares = Shares::new(whole.stored, total);
    let mut visit_parts = |function: Option<&'a Function>, parts: Parts| {
        for (part, unpacked) in parts.iter() {
            visit(Piece {
                function,
                part: Some(part),
                description: describe(part),
                stored: shares.next(unpacked),
                unpacked,
                ..whole
            });
        }
    };
    for function in image.functions() {
        visit_parts(Some(function), function.parts);
    }
    visit_parts(None, outside_functions);
}
