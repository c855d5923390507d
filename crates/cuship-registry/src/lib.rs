//! A blocking client for one repository of a container registry.
//!
//! `oci-client` speaks the protocol. This crate adds Docker's credentials, a check on where they
//! go, retries, and errors that are safe to print. It is a part of cuship, and has no stable API.

#![doc(hidden)]

mod credentials;
mod failure;
mod handshake;
mod repository;

use cuship_base::Fault;
use failure::refused;
pub use repository::Repository;

/// How far a registry is trusted.
#[derive(Debug, Clone, Copy)]
pub struct Trust<'t> {
    /// Whether it may be reached without TLS.
    pub plain_http: bool,
    /// Hosts outside its own domain to which it may send us with our credentials.
    pub token_hosts: &'t [String],
}

/// An image's name with all that Docker leaves out, such as `docker.io/library/app:latest`.
pub fn full_name(name: &str) -> Result<String, Fault> {
    Ok(parse_reference(name)?.whole())
}

fn parse_reference(name: &str) -> Result<oci_client::Reference, Fault> {
    name.parse().map_err(|error| {
        refused(format!(
            "not an image reference such as docker://HOST/NAME:TAG: {error}"
        ))
    })
}
