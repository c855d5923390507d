//! The HTTP client for one host.

use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::Url;
use reqwest::blocking::{Client, Response};

use crate::failure::{Failure, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// For an answer, and then for each piece of it.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// Registries refuse manifests of a quarter of this.
const LARGEST_DOCUMENT: u64 = 16 << 20;

/// `host` may have a port.
pub(crate) fn client_for(host: &str) -> Result<Client, Failure> {
    let tls = crate::tls::config_for(host).map_err(|error| Failure::Final(error.to_string()))?;
    let builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(READ_TIMEOUT)
        .user_agent(concat!("cuship/", env!("CARGO_PKG_VERSION")));
    // A proxy would reach its own machine.
    Ok(if is_loopback(host) {
        builder.no_proxy()
    } else {
        builder
    }
    .build()?)
}

fn is_loopback(host: &str) -> bool {
    let url = Url::parse(&format!("http://{host}"));
    let name = url
        .as_ref()
        .ok()
        .and_then(Url::host_str)
        .unwrap_or_default();
    name == "localhost"
        || name
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

/// The body of a small answer.
pub(crate) fn document(response: Response) -> Result<Vec<u8>, Failure> {
    let mut text = Vec::new();
    let read = response.take(LARGEST_DOCUMENT + 1).read_to_end(&mut text);
    match read.map_err(|error| Failure::dropped(&root_cause(&error)))? as u64 {
        ..=LARGEST_DOCUMENT => Ok(text),
        _ => Err(Failure::Damaged(
            "the answer is too large for a manifest".into(),
        )),
    }
}
