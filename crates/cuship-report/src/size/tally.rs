//! Adding pieces up into a tree of rows.

use std::borrow::Cow;

use cuship_assess::Packages;
use cuship_fatbin::Codec;
use cuship_inventory::{File, Input, Inventory, symbol};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::pieces::{self, Piece, Shares};
use super::{By, Query, Row};

/// Labels by number, since kernel names are too long to compare for every piece.
#[derive(Default)]
struct Labels(HashMap<String, u32>);

impl Labels {
    fn number(&mut self, label: &str) -> u32 {
        if let Some(&number) = self.0.get(label) {
            return number;
        }
        let next = self.0.len() as u32;
        self.0.insert(label.to_owned(), next);
        next
    }

    fn by_number(&self) -> Vec<&str> {
        let mut labels = vec![""; self.0.len()];
        for (label, &number) in &self.0 {
            labels[number as usize] = label;
        }
        labels
    }
}

/// The labels that all bytes of a file share. Those that no grouping asks for are `None`.
struct FileLabels {
    file: String,
    layer: Option<String>,
    package: Option<String>,
}

/// Its number from 1, and the step that made it.
fn layer_label(input: &Input, index: usize) -> String {
    const SHORT_DIGEST: usize = "sha256:".len() + 12;
    let Some(layer) = input.layers.get(index) else {
        return "[no layer]".into();
    };
    let step = layer
        .created_by
        .replace("/bin/sh -c #(nop)", "")
        .replace("/bin/sh -c", "");
    let words: Vec<&str> = step
        .trim_end_matches("# buildkit")
        .split_whitespace()
        .collect();
    format!(
        "{} {:.SHORT_DIGEST$} {}",
        index + 1,
        layer.digest,
        words.join(" ")
    )
    .trim_end()
    .to_owned()
}

/// The labels of one mangled name.
#[derive(Clone, Copy)]
struct Name {
    kernel: u32,
    template: u32,
    namespace: u32,
    wanted: bool,
}

#[derive(Default)]
struct Node {
    row: Row,
    kernels: HashSet<u32>,
    last_image: usize,
    children: HashMap<u32, Node>,
}

struct Tally<'q> {
    query: &'q Query,
    labels: Labels,
    root: Node,
    /// How many images have been met.
    images: usize,
}

/// Rows in no order, with kernel names still mangled.
pub(crate) fn tally(
    inventory: &Inventory,
    query: &Query,
    label: impl Fn(&Input, &File) -> String,
) -> Row {
    let mut tally = Tally {
        query,
        labels: Labels::default(),
        root: Node::default(),
        images: 0,
    };
    for input in &inventory.inputs {
        // A tarball is compressed as a whole.
        let mut shares = Shares::new(input.size, input.files.iter().map(|file| file.size).sum());
        let mut left = input.size;
        let packages = Packages::of(input);
        for file in &input.files {
            let download = input
                .container
                .is_package()
                .then(|| file.download_size.unwrap_or_else(|| shares.next(file.size)));
            left = left.saturating_sub(download.unwrap_or(0));
            if query
                .files
                .as_ref()
                .is_none_or(|files| files.matches(&file.name))
            {
                let wanted = |by| query.by.contains(&by);
                let labels = FileLabels {
                    file: label(input, file),
                    layer: file
                        .layer
                        .filter(|_| wanted(By::Layer))
                        .map(|layer| layer_label(input, layer)),
                    package: wanted(By::Package).then(|| packages.installer_of(file)),
                };
                tally.add_file(file, &labels, download);
            }
        }
        if input.container.is_package()
            && left > 0
            && query.files.is_none()
            && !query.filters_images()
        {
            tally.add_package_index(left);
        }
    }
    tally.root.into_row("total", &tally.labels.by_number())
}

impl Tally<'_> {
    /// Adds the bytes of a package that belong to none of its members.
    fn add_package_index(&mut self, download: u64) {
        *self.root.row.download.get_or_insert(0) += download;
        let label = self.labels.number("[package index]");
        let child = self.root.children.entry(label).or_default();
        *child.row.download.get_or_insert(0) += download;
    }

    fn names(&mut self, file: &File) -> Vec<Name> {
        let query = self.query;
        let wants_template = query
            .by
            .iter()
            .any(|by| matches!(by, By::Template | By::Namespace));
        let describe = |name| {
            let wanted = query.kernel.as_ref().is_none_or(|text| {
                str::contains(name, text.as_str()) || symbol::demangle(name).contains(text)
            });
            let template = if wants_template {
                symbol::template(name)
            } else {
                String::new()
            };
            (
                if query.across_builds {
                    symbol::across_builds(name)
                } else {
                    symbol::without_hashes(name)
                },
                template,
                wanted,
            )
        };
        let described: Vec<_> = file.names.par_iter().map(|name| describe(name)).collect();
        let number = |(kernel, template, wanted): &(Cow<str>, String, bool)| {
            let [kernel, template, namespace] =
                [kernel, template.as_str(), symbol::namespace(template)]
                    .map(|label| self.labels.number(label));
            Name {
                kernel,
                template,
                namespace,
                wanted: *wanted,
            }
        };
        described.iter().map(number).collect()
    }

    fn add_file(&mut self, file: &File, labels: &FileLabels, download: Option<u64>) {
        let names = self.names(file);
        if file.size == 0 {
            // It has no piece, but still takes room in a package.
            let piece = Piece {
                description: pieces::OTHER_FILES,
                ..Piece::default()
            };
            self.add_piece(&piece, None, download, file, labels);
            return;
        }
        let mut downloads = download.map(|download| {
            let mut weights = 0;
            pieces::each(file, 0, &mut |piece| weights += piece.download_weight());
            Shares::new(download, weights)
        });
        let images_before = self.images;
        self.images += file.images().count();
        pieces::each(file, images_before, &mut |piece| {
            let download = downloads
                .as_mut()
                .map(|shares| shares.next(piece.download_weight()));
            let name = piece.function.map(|function| names[function.name as usize]);
            self.add_piece(&piece, name, download, file, labels);
        });
    }

    fn is_wanted(&self, piece: &Piece, name: Option<Name>) -> bool {
        let query = self.query;
        if !query.filters_images() {
            return true;
        }
        let Some(image) = piece.image else {
            return false;
        };
        (query.targets.is_empty() || query.targets.contains(&image.code.target))
            && (query.kinds.is_empty() || query.kinds.contains(&image.code.kind))
            && (query.kernel.is_none() || name.is_some_and(|name| name.wanted))
    }

    /// Adds a piece to the total, and to its row at each level.
    fn add_piece(
        &mut self,
        piece: &Piece,
        name: Option<Name>,
        download: Option<u64>,
        file: &File,
        labels: &FileLabels,
    ) {
        if !self.is_wanted(piece, name) {
            return;
        }
        let query = self.query;
        // A row that holds only some of an image or file can only estimate its compressed size.
        let mut splits_image = query.kernel.is_some();
        let mut splits_file = query.filters_images();
        let mut node = &mut self.root;
        node.add(piece, name, download, splits_image, splits_file);
        for &by in &query.by {
            let label = match (by, name) {
                (By::Kernel, Some(name)) => name.kernel,
                (By::Template, Some(name)) => name.template,
                (By::Namespace, Some(name)) => name.namespace,
                _ => match label(by, piece, labels) {
                    Some(label) => self.labels.number(&label),
                    None => self.labels.number(piece.description),
                },
            };
            splits_image |= by.looks_inside();
            splits_file |= match by {
                By::Layer => false,
                By::File | By::Package => file.download_size.is_none() || file.layer.is_some(),
                _ => true,
            };
            node = node.children.entry(label).or_default();
            node.add(piece, name, download, splits_image, splits_file);
            if by == By::Kernel {
                node.raise_resources(piece);
            }
        }
    }
}

fn label<'p>(by: By, piece: &Piece<'p>, labels: &'p FileLabels) -> Option<Cow<'p, str>> {
    let member = || piece.object?.member.as_deref().map(Cow::from);
    let source = || piece.fatbin?.source.as_deref().map(Cow::from);
    let unknown = || piece.fatbin.map(|_| "[unknown source]".into());
    match by {
        By::File => Some(labels.file.as_str().into()),
        By::Layer => Some(labels.layer.as_deref().unwrap_or("[no layer]").into()),
        By::Package => labels.package.as_deref().map(Cow::from),
        By::Object => member().or_else(source).or_else(unknown),
        By::Source => source().or_else(member).or_else(unknown),
        By::Section => match piece.section?.name.as_str() {
            "" => Some("[whole file]".into()),
            name => Some(name.into()),
        },
        By::Arch => piece
            .image
            .map(|image| image.code.target.to_string().into()),
        By::Kind => piece.image.map(|image| image.code.kind.to_string().into()),
        By::Codec => piece.image.map(|image| image.codec.to_string().into()),
        By::Part => piece
            .part
            .map(|part| pieces::describe(part).trim_matches(['[', ']']).into()),
        By::Namespace | By::Template | By::Kernel => None,
    }
}

impl Node {
    fn add(
        &mut self,
        piece: &Piece,
        name: Option<Name>,
        download: Option<u64>,
        splits_image: bool,
        splits_file: bool,
    ) {
        let row = &mut self.row;
        row.stored += piece.stored;
        row.unpacked += piece.unpacked;
        row.stored_is_estimate |= splits_image
            && piece.part.is_some()
            && piece.image.is_some_and(|image| image.codec != Codec::None);
        if let Some(download) = download {
            *row.download.get_or_insert(0) += download;
            row.download_is_estimate |= splits_file;
        }
        // The pieces of an image come one after another.
        if piece.image.is_some() && piece.image_number != self.last_image {
            self.last_image = piece.image_number;
            row.images += 1;
        }
        if let (Some(name), Some(function)) = (name, piece.function)
            && function.is_kernel
        {
            self.kernels.insert(name.kernel);
        }
    }

    /// Keeps the most that any cubin of the row's kernel asks for.
    fn raise_resources(&mut self, piece: &Piece) {
        if let Some(function) = piece.function
            && function.is_kernel
            && let Some(resources) = function.resources
        {
            let most = self.row.resources.get_or_insert(resources);
            most.registers = most.registers.max(resources.registers);
            most.shared = most.shared.max(resources.shared);
            most.stack = most.stack.max(resources.stack);
        }
    }

    fn into_row(self, name: &str, labels: &[&str]) -> Row {
        let mut children: Vec<_> = self
            .children
            .into_iter()
            .map(|(label, child)| child.into_row(labels[label as usize], labels))
            .collect();
        // One such row is enough, however many groupings do not apply.
        if let [only] = &children[..]
            && only.name == name
            && name.starts_with('[')
            && only.children.is_empty()
        {
            children.clear();
        }
        Row {
            name: name.to_owned(),
            kernels: self.kernels.len(),
            children,
            ..self.row
        }
    }
}
