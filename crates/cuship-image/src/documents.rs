//! The JSON of an image, named as in the OCI image specification.
//!
//! Each type keeps the fields that it does not know, so that a rewrite loses none.

use std::collections::BTreeMap;
use std::fmt;

use cuship_base::{Result, damaged, hex, unsupported};
use cuship_package::format::compression::Compression;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest as _, Sha256, Sha512};

pub(crate) const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(crate) const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub(crate) const OCI_CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const OCI_LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
const DOCKER_INDEX: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
pub(crate) const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
const DOCKER_CONFIG: &str = "application/vnd.docker.container.image.v1+json";
const DOCKER_LAYER: &str = "application/vnd.docker.image.rootfs.diff.tar";

/// The annotation with an image's tag, and the one with its whole name.
pub(crate) const TAG_KEY: &str = "org.opencontainers.image.ref.name";
pub(crate) const NAME_KEY: &str = "io.containerd.image.name";

/// Registries refuse manifests of a quarter of this.
const LARGEST_DOCUMENT: u64 = 16 << 20;
/// No blob comes near this, and any number of such sizes add up without overflow.
const LARGEST_BLOB: u64 = 1 << 40;

pub(crate) type Annotations = BTreeMap<String, String>;

/// `ALGORITHM:HEX`, known to be safe in a path and a URL.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_hex = |digits: &str| {
            digits
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        match text.split_once(':') {
            Some(("sha256", digits))
                if digits.len() == 2 * Sha256::output_size() && is_hex(digits) =>
            {
                Ok(Self(text))
            }
            Some(("sha512", digits))
                if digits.len() == 2 * Sha512::output_size() && is_hex(digits) =>
            {
                Ok(Self(text))
            }
            _ => Err(format!("`{text:.80}` is not a SHA-256 or SHA-512 digest")),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A digest in the making.
pub(crate) enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

impl Hasher {
    /// For all that cuship writes.
    pub(crate) fn usual() -> Self {
        Self::Sha256(Sha256::new())
    }

    pub(crate) fn update(&mut self, data: &[u8]) {
        match self {
            Self::Sha256(hasher) => hasher.update(data),
            Self::Sha512(hasher) => hasher.update(data),
        }
    }

    pub(crate) fn finish(self) -> Digest {
        Digest(match self {
            Self::Sha256(hasher) => format!("sha256:{}", hex(&hasher.finalize())),
            Self::Sha512(hasher) => format!("sha512:{}", hex(&hasher.finalize())),
        })
    }
}

impl Digest {
    pub(crate) fn of(data: &[u8]) -> Self {
        let mut hasher = Hasher::usual();
        hasher.update(data);
        hasher.finish()
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// One of the same algorithm.
    pub(crate) fn hasher(&self) -> Hasher {
        if self.0.starts_with("sha512") {
            Hasher::Sha512(Sha512::new())
        } else {
            Hasher::usual()
        }
    }

    pub(crate) fn verify(&self, data: &[u8]) -> Result<()> {
        let mut hasher = self.hasher();
        hasher.update(data);
        self.expect(hasher)
    }

    pub(crate) fn expect(&self, hasher: Hasher) -> Result<()> {
        match hasher.finish() {
            found if found == *self => Ok(()),
            found => Err(damaged(format!(
                "its digest is wrong: the contents give {found}"
            ))),
        }
    }

    /// Where its blob lies in a layout.
    pub(crate) fn blob_name(&self) -> String {
        format!("blobs/{}", self.0.replace(':', "/"))
    }
}

/// Go writes `null` for an empty list or map.
pub(crate) fn null_as_empty<'d, D: Deserializer<'d>, T: Deserialize<'d> + Default>(
    source: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(source)?.unwrap_or_default())
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Machine>,
    #[serde(
        default,
        deserialize_with = "null_as_empty",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub annotations: Annotations,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl Descriptor {
    pub(crate) fn new(media_type: &str, digest: Digest, size: usize) -> Self {
        Self {
            media_type: media_type.into(),
            digest,
            size: size as u64,
            platform: None,
            annotations: Annotations::new(),
            other: Map::new(),
        }
    }

    /// The same, for other contents.
    pub(crate) fn redirected(&self, contents: &[u8]) -> Self {
        self.redirected_to(Digest::of(contents), contents.len() as u64)
    }

    pub(crate) fn redirected_to(&self, digest: Digest, size: u64) -> Self {
        let mut new = Self {
            digest,
            size,
            ..self.clone()
        };
        // These hold the old contents, or lead to them.
        new.other.retain(|key, _| key != "data" && key != "urls");
        new
    }

    pub(crate) fn is_index(&self) -> bool {
        [OCI_INDEX, DOCKER_INDEX].contains(&self.media_type.as_str())
    }

    pub(crate) fn is_manifest(&self) -> bool {
        [OCI_MANIFEST, DOCKER_MANIFEST].contains(&self.media_type.as_str())
    }

    pub(crate) fn is_image_config(&self) -> bool {
        [OCI_CONFIG, DOCKER_CONFIG].contains(&self.media_type.as_str())
    }

    /// Whether it is a layer that is fetched from elsewhere, as the base of a Windows image is.
    pub(crate) fn is_foreign(&self) -> bool {
        self.media_type.contains(".foreign.") || self.media_type.contains(".nondistributable.")
    }

    pub(crate) fn check_blob_size(&self) -> Result<()> {
        if self.size > LARGEST_BLOB {
            return Err(damaged(format!(
                "its size of {} bytes cannot be right",
                self.size
            )));
        }
        Ok(())
    }
}

pub(crate) fn check_document_size(size: u64) -> Result<()> {
    if size > LARGEST_DOCUMENT {
        return Err(damaged(format!(
            "{size} bytes are too many for a manifest or a configuration"
        )));
    }
    Ok(())
}

/// OCI's name for one of Docker's media types. skopeo and umoci read no other in a layout.
pub(crate) fn oci_media_type(media_type: &str) -> String {
    match (media_type, media_type.strip_prefix(DOCKER_LAYER)) {
        (DOCKER_INDEX, _) => OCI_INDEX.into(),
        (DOCKER_MANIFEST, _) => OCI_MANIFEST.into(),
        (DOCKER_CONFIG, _) => OCI_CONFIG.into(),
        (_, Some(compression)) => format!("{OCI_LAYER}{}", compression.replace('.', "+")),
        _ => media_type.into(),
    }
}

pub(crate) fn layer_media_type(compression: Compression, is_dockers: bool) -> String {
    let suffix = match compression {
        Compression::Gzip => "gzip",
        Compression::Zstd => "zstd",
        _ if is_dockers => return DOCKER_LAYER.into(),
        _ => return OCI_LAYER.into(),
    };
    if is_dockers {
        format!("{DOCKER_LAYER}.{suffix}")
    } else {
        format!("{OCI_LAYER}+{suffix}")
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Machine {
    #[serde(default)]
    pub architecture: String,
    #[serde(default)]
    pub os: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl Machine {
    pub(crate) fn of_config(config: &Value) -> Self {
        let field = |name: &str| config[name].as_str().map(str::to_owned);
        Self {
            architecture: field("architecture").unwrap_or_default(),
            os: field("os").unwrap_or_else(|| "linux".into()),
            variant: field("variant"),
            other: Map::new(),
        }
    }

    /// Whether this is what a user means by `linux/arm64`, `arm64`, `aarch64` or `linux/arm64/v8`.
    pub(crate) fn is_called(&self, name: &str) -> bool {
        let name = name
            .trim()
            .to_lowercase()
            .replace("x86_64", "amd64")
            .replace("aarch64", "arm64");
        let variant = match (self.architecture.as_str(), self.variant.as_deref()) {
            ("arm64", None) => "v8",
            (_, variant) => variant.unwrap_or("v1"),
        };
        match name.split('/').collect::<Vec<_>>()[..] {
            [architecture] => architecture == self.architecture,
            [os, architecture] => os == self.os && architecture == self.architecture,
            [os, architecture, named] => {
                os == self.os && architecture == self.architecture && named == variant
            }
            _ => false,
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant
            .iter()
            .try_for_each(|variant| write!(f, "/{variant}"))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Index {
    pub schema_version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub manifests: Vec<Descriptor>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl Index {
    pub(crate) fn of(manifests: Vec<Descriptor>) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            media_type: Some(OCI_INDEX.into()),
            manifests,
            other: Map::new(),
        }
    }
}

pub(crate) const SCHEMA_VERSION: u32 = 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Manifest {
    pub schema_version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
    pub config: Descriptor,
    #[serde(deserialize_with = "null_as_empty")]
    pub layers: Vec<Descriptor>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// One image in the `manifest.json` of `docker save`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct SavedImage {
    pub config: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub repo_tags: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub layers: Vec<String>,
}

pub(crate) fn parse<T: DeserializeOwned>(text: &[u8], what: &str) -> Result<T> {
    check_document_size(text.len() as u64)?;
    serde_json::from_slice(text).map_err(|error| damaged(format!("{what} is malformed: {error}")))
}

/// The media type of a manifest or an index, which need not state it.
pub(crate) fn media_type_of(text: &[u8]) -> Result<String> {
    let document: Value = parse(text, "the manifest")?;
    if document["schemaVersion"] == 1 {
        return Err(unsupported(
            "it has a manifest of schema 1, which Docker has retired; convert it with `skopeo copy`",
        ));
    }
    let implied = if document.get("manifests").is_some() {
        OCI_INDEX
    } else {
        OCI_MANIFEST
    };
    Ok(document["mediaType"].as_str().unwrap_or(implied).to_owned())
}

/// The digests of the unpacked layers, which a configuration must have for each.
pub(crate) fn diff_ids(config: &Value, layers: usize) -> Result<Vec<Digest>> {
    let ids: Vec<Digest> = null_as_empty(&config["rootfs"]["diff_ids"]).map_err(|error| {
        damaged(format!(
            "the configuration's diff_ids are malformed: {error}"
        ))
    })?;
    if ids.len() != layers {
        return Err(damaged(format!(
            "the manifest has {layers} layers, and the configuration {} diff_ids",
            ids.len()
        )));
    }
    Ok(ids)
}
