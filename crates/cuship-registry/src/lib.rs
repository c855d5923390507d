//! A blocking client for one repository of a container registry, and for plain downloads.
//!
//! It follows the OCI distribution specification, and skopeo where that is silent. Its errors are safe
//! to print. The protocol is spoken here because oci-client hides a response's headers and status,
//! which retries and mounts need, and panics on registries that answer as ECR does.

mod client;
mod credentials;
mod download;
mod failure;
mod repository;
mod session;
mod tls;

use cuship_base::{Fault, invalid};
use oci_spec::distribution::Reference;

pub use download::{Download, Web};
pub use repository::Repository;

/// How far a registry is trusted.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Trust {
    /// Whether it may be reached without TLS.
    pub plain_http: bool,
    /// Hosts outside its own domain to which it may send us with our credentials.
    pub token_hosts: Vec<String>,
}

/// An image's name with all that Docker leaves out, such as `docker.io/library/app:latest`.
pub fn full_name(name: &str) -> Result<String, Fault> {
    Ok(parse_reference(name)?.whole())
}

fn parse_reference(name: &str) -> Result<Reference, Fault> {
    name.parse().map_err(|error| {
        invalid(format!(
            "not an image reference such as docker://HOST/NAME:TAG: {error}"
        ))
    })
}
