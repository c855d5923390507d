//! Which certificates are trusted. As for Go's tools, a private authority adds to the system's.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

const SYSTEM_DIRECTORIES: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls/certs"];

pub(crate) fn config_for(host: &str) -> Result<ClientConfig, Error> {
    let provider = crypto::aws_lc_rs::default_provider();
    let verifier = Verifier {
        host: host.to_owned(),
        algorithms: provider.signature_verification_algorithms,
        trusted: OnceLock::new(),
    };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

fn trusted_for(host: &str) -> Vec<CertificateDer<'static>> {
    let mut certificates = load_native_certs().certs;
    if std::env::var_os("SSL_CERT_FILE").is_some() && std::env::var_os("SSL_CERT_DIR").is_none() {
        for directory in SYSTEM_DIRECTORIES {
            certificates.extend(load_certs_from_paths(None, Some(Path::new(directory))).certs);
        }
    }
    let own = std::env::home_dir().map(|home| home.join(".config/containers"));
    for tool in ["/etc/docker", "/etc/containers"]
        .map(PathBuf::from)
        .into_iter()
        .chain(own)
    {
        let files = tool
            .join("certs.d")
            .join(host)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        for file in files.filter(|file| file.extension().is_some_and(|end| end == "crt")) {
            certificates.extend(load_certs_from_paths(Some(&file), None).certs);
        }
    }
    certificates
}

#[derive(Debug)]
struct Verifier {
    host: String,
    algorithms: WebPkiSupportedAlgorithms,
    /// Read at the first handshake, since there may be none.
    trusted: OnceLock<(Vec<CertificateDer<'static>>, RootCertStore)>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (certificates, roots) = self.trusted.get_or_init(|| {
            let (certificates, mut roots) = (trusted_for(&self.host), RootCertStore::empty());
            roots.add_parsable_certificates(certificates.iter().cloned());
            (certificates, roots)
        });
        let parsed = ParsedCertificate::try_from(leaf)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // `openssl req -x509` marks its certificate as an authority, which rustls refuses for a
            // server. Its dates have been checked by then.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if certificates.contains(leaf) => {}
            result => result?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
