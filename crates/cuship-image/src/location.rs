//! Where an image is, and where its output may go.

use std::io::Read;
use std::path::{Path, PathBuf};

use cuship_base::{At, Error, Result, unsafe_output, unsupported};
use cuship_disk::paths::{
    self, FileId, check_directory_exists, check_replaceable, refuse_link, refuse_standard_output,
};
use cuship_disk::{Mapped, partial};
use cuship_package::Kind;
use cuship_package::format::compression::Compression;

pub(crate) const LAYOUT_MARKER: &str = "oci-layout";
pub(crate) const LAYOUT_INDEX: &str = "index.json";
pub(crate) const DOCKER_MANIFEST: &str = "manifest.json";
const REGISTRY_PREFIX: &str = "docker://";

/// An image, or a place for one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Location {
    pub(crate) store: Store,
    /// As in `oci:DIRECTORY:TAG`.
    pub(crate) tag: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Store {
    Layout(PathBuf),
    /// A tarball of a layout, or of what `docker save` writes.
    Archive(PathBuf),
    Registry(String),
}

impl Store {
    pub(crate) fn path(&self) -> Option<&Path> {
        match self {
            Self::Layout(path) | Self::Archive(path) => Some(path),
            Self::Registry(_) => None,
        }
    }
}

impl Location {
    /// `None` if `path` is no image.
    pub(crate) fn of_input(path: &Path) -> Option<Self> {
        let store = if path.join(LAYOUT_MARKER).is_file() {
            Store::Layout(path.into())
        } else if Mapped::open(path).is_ok_and(|data| is_image_archive(&data)) {
            Store::Archive(path.into())
        } else {
            return Self::spelled_out(path);
        };
        Some(Self { store, tag: None })
    }

    /// The forms that name a kind of store, as skopeo spells them.
    fn spelled_out(path: &Path) -> Option<Self> {
        let text = path.to_str().filter(|_| !path.exists())?;
        if let Some(reference) = text.strip_prefix(REGISTRY_PREFIX) {
            return Some(Self {
                store: Store::Registry(reference.into()),
                tag: None,
            });
        }
        let (transport, rest) = text.split_once(':')?;
        let (path, tag) = match rest.split_once(':') {
            Some((path, tag)) => (path, Some(tag.to_owned())),
            None => (rest, None),
        };
        let store = match transport {
            "oci" => Store::Layout(path.into()),
            "oci-archive" | "docker-archive" => Store::Archive(path.into()),
            _ => return None,
        };
        Some(Self { store, tag })
    }

    /// The same kind as this input, unless `path` names another.
    fn output_at(&self, path: &Path) -> Result<Self> {
        if let Some(mut location) = Self::spelled_out(path) {
            // For Docker, one word is a name and not a tag.
            let is_name = |tag: &String| {
                path.to_string_lossy().starts_with("docker-archive:") && !tag.contains(':')
            };
            location
                .tag
                .iter_mut()
                .filter(|tag| is_name(tag))
                .for_each(|name| name.push_str(":latest"));
            return Ok(location);
        }
        let is_directory = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let store = match (Kind::by_name(path), &self.store) {
            _ if is_directory => Store::Layout(path.into()),
            (Some(Kind::Tarball(_)), _) | (None, Store::Archive(_)) => Store::Archive(path.into()),
            (None, _) => Store::Layout(path.into()),
            (Some(_), _) => {
                return Err(unsafe_output(
                    "an image goes to a directory, a tarball or docker://REFERENCE",
                ));
            }
        };
        Ok(Self { store, tag: None })
    }
}

pub fn is_image(path: &Path) -> bool {
    Location::of_input(path).is_some()
}

/// Decides by the first few names, since a compressed tarball would take minutes to list.
fn is_image_archive(data: &[u8]) -> bool {
    const MOST_ENTRIES: usize = 16;
    const MOST_BYTES: u64 = 16 << 20;
    let compression = if cuship_package::format::tar::is_header(data) {
        Compression::None
    } else {
        Compression::by_magic(data)
    };
    let Ok(stream) = compression.decode(data) else {
        return false;
    };
    let mut archive = tar::Archive::new(stream.take(MOST_BYTES));
    let entries = archive.entries().into_iter().flatten().take(MOST_ENTRIES);
    for entry in entries
        .map_while(Result::ok)
        .filter(|entry| entry.header().entry_type().is_file())
    {
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let name = name.trim_start_matches("./");
        if ![LAYOUT_INDEX, DOCKER_MANIFEST, "repositories"].contains(&name) {
            return name == LAYOUT_MARKER || is_name_of_blob(name);
        }
    }
    false
}

/// As OCI layouts, `docker save`, podman and crane name them.
fn is_name_of_blob(name: &str) -> bool {
    const HEX_DIGITS: usize = 64;
    let is_hash =
        |text: &str| text.len() >= HEX_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let before = ["blobs/sha256/", "blobs/sha512/", "sha256:"];
    let after = [
        "/layer.tar",
        "/VERSION",
        "/json",
        ".json",
        ".tar",
        ".tar.gz",
    ];
    before
        .iter()
        .any(|prefix| name.strip_prefix(prefix).is_some_and(is_hash))
        || after
            .iter()
            .any(|suffix| name.strip_suffix(suffix).is_some_and(is_hash))
}

/// An image and its output, which has passed the guards.
pub struct Route {
    /// As the caller spelled them.
    pub(crate) input_path: PathBuf,
    pub(crate) output_path: PathBuf,
    pub(crate) input: Location,
    pub(crate) output: Option<Location>,
    /// Whether the output takes the place of the input.
    pub(crate) in_place: bool,
}

impl Route {
    /// `None` if the input is no image.
    pub fn between(input: &Path, output: Option<&Path>) -> Result<Option<Self>, Error> {
        [Some(input), output]
            .into_iter()
            .flatten()
            .try_for_each(|path| refuse_password(path).and(refuse_other_transport(path)))?;
        let Some(location) = Location::of_input(input) else {
            if let Some(output) =
                output.filter(|output| *output != input && Location::spelled_out(output).is_some())
            {
                input.metadata().at(input)?;
                let problem = format!(
                    "the output names an image, and {} is not one",
                    input.display()
                );
                return Err(unsafe_output(problem)).at(output);
            }
            return Ok(None);
        };
        let mut route = Self {
            input_path: input.into(),
            output_path: output.unwrap_or(input).into(),
            input: location,
            output: None,
            in_place: false,
        };
        if let Some(path) = output {
            let output = if path == input {
                route.input.clone()
            } else {
                route.input.output_at(path).at(path)?
            };
            route.in_place = route.is_own_input(&output);
            route.check(&output).at(path)?;
            route.output = Some(output);
        }
        Ok(Some(route))
    }

    /// Where nameless files go: beside the output, if that is on this machine.
    pub(crate) fn scratch(&self) -> PathBuf {
        match self
            .output
            .as_ref()
            .and_then(|location| location.store.path())
        {
            Some(path) if path.is_dir() => path.to_owned(),
            Some(path) => paths::parent(path).to_owned(),
            None => std::env::temp_dir(),
        }
    }

    fn is_own_input(&self, output: &Location) -> bool {
        let is_same_store = match (self.input.store.path(), output.store.path()) {
            (Some(input), Some(output)) => {
                FileId::at(input).is_some() && FileId::at(input) == FileId::at(output)
            }
            _ => self.input.store == output.store,
        };
        // A layout can take a second image beside the first.
        let adds_a_tag = matches!(output.store, Store::Layout(_))
            && output.tag.is_some()
            && output.tag != self.input.tag;
        is_same_store && !adds_a_tag
    }

    /// A registry keeps the old image under its digest, so only files can be lost in this way.
    pub fn refuse_own_input(&self) -> Result<()> {
        if self.in_place && self.input.store.path().is_some() {
            let input = self.input_path.display();
            return Err(unsafe_output(format!(
                "the output is the input {input}; use --in-place to replace it"
            )));
        }
        Ok(())
    }

    fn check(&self, output: &Location) -> Result<()> {
        let Some(path) = output.store.path() else {
            return Ok(());
        };
        refuse_standard_output(path)?;
        check_directory_exists(path)?;
        if let Store::Layout(input) = &self.input.store
            && paths::resolve(paths::parent(&paths::resolve(path)?))?
                .starts_with(paths::resolve(input)?)
        {
            return Err(unsafe_output(format!(
                "the output would lie inside the input {}",
                input.display()
            )));
        }
        if matches!(output.store, Store::Archive(_)) {
            return check_replaceable(path);
        }
        if !self.in_place {
            refuse_link(path)?;
        }
        let is_empty = path.read_dir().is_ok_and(|entries| {
            entries
                .flatten()
                .all(|entry| partial::is_partial(&entry.file_name()))
        });
        if path.exists() && !is_empty && !path.join(LAYOUT_MARKER).is_file() {
            return Err(unsafe_output(
                "the output exists, and is neither an OCI layout nor an empty directory",
            ));
        }
        Ok(())
    }
}

/// skopeo has more kinds of place, none of which is meant as the name of a file.
fn refuse_other_transport(path: &Path) -> Result<(), Error> {
    let text = path.to_string_lossy();
    let advice = match text.split_once(':').filter(|_| !path.exists()) {
        Some(("docker-daemon", _)) => "go through a tarball, with `docker save` and `docker load`",
        Some(("containers-storage", _)) => {
            "go through a tarball, with `podman save` and `podman load`"
        }
        Some(("dir" | "sif" | "ostree" | "tarball" | "atomic", _)) => {
            "convert an OCI layout with `skopeo copy`"
        }
        Some(("docker" | "http" | "https" | "oras", _)) if !text.starts_with(REGISTRY_PREFIX) => {
            "an image in a registry is docker://HOST/NAME:TAG"
        }
        _ => return Ok(()),
    };
    Err(unsupported(format!(
        "cuship does not reach this kind of place; {advice}"
    )))
    .at(path)
}

/// The error does not repeat the reference.
fn refuse_password(path: &Path) -> Result<(), Error> {
    let text = path.to_string_lossy();
    let after_at = text
        .strip_prefix(REGISTRY_PREFIX)
        .and_then(|reference| reference.split_once('@'));
    if after_at.is_some_and(|(_, rest)| rest.contains('/')) {
        let problem = "a reference cannot hold a user or a password; run `docker login`";
        return Err(unsupported(problem)).at(REGISTRY_PREFIX.as_ref());
    }
    Ok(())
}
