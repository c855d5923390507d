//! Which files were installed together.

use cuship_inventory::{File, Input};
use cuship_package::Container;

use crate::optional::short_name;

pub struct Packages<'a> {
    input: &'a Input,
    /// Whether the input's top holds Python packages, as a wheel's does.
    is_site: bool,
}

impl<'a> Packages<'a> {
    pub fn of(input: &'a Input) -> Self {
        let is_metadata = |file: &File| {
            file.name
                .split_once('/')
                .is_some_and(|(top, _)| top.ends_with(".dist-info"))
        };
        Self {
            input,
            is_site: input.files.iter().any(is_metadata),
        }
    }

    /// The Python package that a file is in, or else the innermost package file or the input.
    pub(super) fn name_of(&self, file: &File) -> String {
        if self.input.container == Container::File {
            return self.input.path.clone();
        }
        let path = format!("{}/{}", self.input.path.trim_end_matches('/'), file.name);
        let inside = match short_name(&path) {
            inside if inside.len() < path.len() => inside,
            _ if self.is_site => &file.name,
            _ => return file.package.clone().unwrap_or_else(|| self.holder_of(file)),
        };
        match inside.split('/').collect::<Vec<_>>()[..] {
            // NVIDIA's wheels share this directory.
            ["nvidia", part, _, ..] => format!("nvidia/{part}"),
            // auditwheel puts a package's libraries beside it.
            [top, ..] => top.trim_end_matches(".libs").to_owned(),
            [] => String::new(),
        }
    }

    /// The package whose record lists a file, or else what its path suggests.
    pub fn installer_of(&self, file: &File) -> String {
        if file.hidden_by.is_some() {
            return "[hidden files]".into();
        }
        match file.package.clone().unwrap_or_else(|| self.name_of(file)) {
            name if name == self.input.path
                && matches!(
                    self.input.container,
                    Container::Directory | Container::Image
                ) =>
            {
                "[no package]".into()
            }
            name => name,
        }
    }

    fn holder_of(&self, file: &File) -> String {
        let listing = &self.input.listings[file.location.listing];
        listing.holder.map_or(self.input.path.clone(), |_| {
            listing.prefix.display().to_string()
        })
    }
}
