//! Pulling and pushing manifests and blobs.

use std::io::Cursor;
use std::time::Duration;

use cuship_base::{At, Fault, hex, invalid};
use oci_spec::distribution::Reference;
use reqwest::blocking::{Body, RequestBuilder, Response};
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use reqwest::{Method, StatusCode, Url};
use sha2::{Digest, Sha256};

use crate::client::document;
use crate::download::{Download, starting_at};
use crate::failure::{Failure, exists, retry};
use crate::session::Session;
use crate::{Trust, parse_reference};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
/// A registry may take minutes to store a large blob once it has all of it.
const STORING_TIME: Duration = Duration::from_secs(600);
/// In bytes a second. An upload that is slower than this has stalled.
const SLOWEST_UPLOAD: u64 = 256 << 10;

/// A repository, with the tag or digest by which it was named.
pub struct Repository {
    reference: Reference,
    session: Session,
    scopes: [String; 1],
}

fn without_body(request: RequestBuilder) -> RequestBuilder {
    request.header(CONTENT_LENGTH, 0)
}

/// Where an upload goes on.
fn location(response: &Response) -> Result<Url, Failure> {
    let header = response
        .headers()
        .get(LOCATION)
        .and_then(|header| header.to_str().ok());
    let url = header.and_then(|header| response.url().join(header).ok());
    url.ok_or_else(|| Failure::Final("the registry did not say where to upload".into()))
}

impl Repository {
    /// Reaches the registry of `HOST/NAME:TAG`. With `will_push` it tries that right at once, since
    /// hours of work may come before the push.
    pub fn connect(name: &str, trust: &Trust, will_push: bool) -> Result<Self, Fault> {
        let reference = parse_reference(name)?;
        if will_push && reference.digest().is_some() {
            return Err(invalid(
                "an output needs a tag, since its digest is not known yet",
            ));
        }
        let session = Session::open(&reference, trust)
            .map_err(|failure| failure.into_fault("access was denied"))?;
        let scopes = [format!(
            "repository:{}:{}",
            reference.repository(),
            if will_push { "pull,push" } else { "pull" }
        )];
        let repository = Self {
            reference,
            session,
            scopes,
        };
        if will_push {
            let upload = repository
                .request(|| repository.start_upload())
                .within("cannot push")?;
            repository.cancel(&upload);
        }
        Ok(repository)
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.session.base.clone();
        url.set_path(&format!("/v2/{}/{path}", self.reference.repository()));
        url
    }

    fn send(
        &self,
        method: Method,
        url: &Url,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        self.session.send(method, url, &self.scopes, complete)
    }

    fn request<T>(&self, attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Fault> {
        retry(attempt).map_err(|failure| self.session.explain(failure))
    }

    /// `HOST/NAME:TAG`, unless only a digest was named.
    pub fn name(&self) -> Option<String> {
        let (registry, name) = (self.reference.registry(), self.reference.repository());
        Some(format!("{registry}/{name}:{}", self.reference.tag()?))
    }

    /// Whether the other one is in the same registry, so that its blobs may be mounted.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.reference.resolve_registry() == other.reference.resolve_registry()
    }

    fn ask_for_manifest(&self, method: Method, name: &str) -> Result<Response, Failure> {
        self.send(method, &self.url(&format!("manifests/{name}")), |request| {
            request.header(ACCEPT, MANIFEST_TYPES)
        })
    }

    fn named<'n>(&'n self, other: Option<&'n str>) -> &'n str {
        other
            .or(self.reference.digest())
            .or(self.reference.tag())
            .unwrap_or("latest")
    }

    /// The manifest with this digest, or else the one that was named.
    pub fn manifest(&self, digest: Option<&str>) -> Result<Vec<u8>, Fault> {
        let name = self.named(digest);
        self.request(|| {
            let text = document(self.ask_for_manifest(Method::GET, name)?)?;
            match name.strip_prefix("sha256:") {
                Some(wanted) if wanted != hex(&Sha256::digest(&text)) => {
                    Err(Failure::Damaged("its digest is wrong".into()))
                }
                _ => Ok(text),
            }
        })
    }

    /// Whether a signature or the like is attached to a manifest, as a referrer or by a tag.
    pub fn has_attachments(&self, digest: &str) -> bool {
        let is_tagged = |suffix| {
            self.ask_for_manifest(
                Method::HEAD,
                &format!("{}{suffix}", digest.replace(':', "-")),
            )
            .is_ok()
        };
        let referrers = || {
            let text = self
                .send(
                    Method::GET,
                    &self.url(&format!("referrers/{digest}")),
                    |request| request,
                )
                .and_then(document)
                .ok()?;
            Some(
                !serde_json::from_slice::<serde_json::Value>(&text).ok()?["manifests"]
                    .as_array()?
                    .is_empty(),
            )
        };
        [".sig", ".att", ""].into_iter().any(is_tagged) || referrers() == Some(true)
    }

    pub fn download(&self, digest: &str, size: u64) -> Download<'_> {
        let url = self.url(&format!("blobs/{digest}"));
        let request =
            move |offset| self.send(Method::GET, &url, |request| starting_at(request, offset));
        Download::new(size, Box::new(request), |failure| {
            self.session.explain(failure)
        })
    }

    pub fn has(&self, digest: &str) -> Result<bool, Fault> {
        self.request(|| {
            exists(self.send(
                Method::HEAD,
                &self.url(&format!("blobs/{digest}")),
                |request| request,
            ))
        })
    }

    /// Takes a blob over from `source` without an upload, if the registry can do that.
    pub fn mounts(&self, digest: &str, source: &Self) -> bool {
        if !self.is_beside(source) {
            return false;
        }
        let (mut url, from) = (self.url("blobs/uploads/"), source.reference.repository());
        url.query_pairs_mut()
            .append_pair("mount", digest)
            .append_pair("from", from);
        let scopes = [self.scopes[0].clone(), format!("repository:{from}:pull")];
        let Ok(response) = retry(|| self.session.send(Method::POST, &url, &scopes, without_body))
        else {
            return false;
        };
        let is_mounted = response.status() == StatusCode::CREATED;
        // Otherwise it has started an upload.
        location(&response)
            .iter()
            .filter(|_| !is_mounted)
            .for_each(|upload| self.cancel(upload));
        is_mounted
    }

    fn start_upload(&self) -> Result<Url, Failure> {
        location(&self.send(Method::POST, &self.url("blobs/uploads/"), without_body)?)
    }

    /// An upload that cannot be cancelled expires.
    fn cancel(&self, upload: &Url) {
        let _ = self.send(Method::DELETE, upload, |request| request);
    }

    /// Uploads a blob, from its start again if that fails.
    pub fn upload(
        &self,
        digest: &str,
        blob: &(impl AsRef<[u8]> + Clone + Send + 'static),
    ) -> Result<(), Fault> {
        let size = blob.as_ref().len() as u64;
        let with_blob = |request: RequestBuilder| {
            request
                .header(CONTENT_TYPE, "application/octet-stream")
                .body(Body::sized(Cursor::new(blob.clone()), size))
                .timeout(STORING_TIME + Duration::from_secs(size / SLOWEST_UPLOAD))
        };
        self.request(|| {
            let mut url = location(&self.send(Method::PATCH, &self.start_upload()?, with_blob)?)?;
            url.query_pairs_mut().append_pair("digest", digest);
            self.send(Method::PUT, &url, |request| {
                without_body(request).timeout(STORING_TIME)
            })
            .map(drop)
        })
    }

    /// Stores a manifest under a digest or a tag, or else under the tag that was named.
    pub fn put_manifest(
        &self,
        name: Option<&str>,
        media_type: &str,
        manifest: &[u8],
    ) -> Result<(), Fault> {
        let url = self.url(&format!("manifests/{}", self.named(name)));
        self.request(|| {
            self.send(Method::PUT, &url, |request| {
                request
                    .header(CONTENT_TYPE, media_type)
                    .body(manifest.to_vec())
            })
            .map(drop)
        })
    }
}
