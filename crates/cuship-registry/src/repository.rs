//! Pulling and pushing manifests and blobs.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use cuship_base::Fault;
use futures_util::{StreamExt, stream};
use oci_client::client::{BlobResponse, ClientConfig};
use oci_client::errors::DigestError;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use tokio::runtime::Runtime;

use crate::failure::{Failure, refused, root_cause};
use crate::{Trust, credentials, handshake, parse_reference};

const MANIFEST_TYPES: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// A registry may take minutes to store a large blob once it has all of it.
const UPLOAD_SILENCE: Duration = Duration::from_secs(600);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const UPLOAD_PIECE: usize = 1 << 20;
const USER_AGENT: &str = concat!("cuship/", env!("CARGO_PKG_VERSION"));

/// A repository, with the tag or digest by which it was named.
pub struct Repository {
    reference: Reference,
    runtime: Runtime,
    client: Client,
    /// Without a read timeout, which would also bound the time that an upload takes.
    uploader: Client,
    auth: RegistryAuth,
    /// What to say if access is denied.
    denial: String,
}

/// Runs `attempt` until it works or is not worth repeating. `progress` restarts the count when it rises.
fn retry<T>(
    runtime: &Runtime,
    progress: impl Fn() -> u64,
    attempt: impl AsyncFn() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let (mut retries, mut furthest) = (0, 0);
    loop {
        let failure = match runtime.block_on(attempt()) {
            Ok(result) => return Ok(result),
            Err(failure) => failure,
        };
        if progress() > furthest {
            (retries, furthest) = (0, progress());
        }
        let Some(pause) = failure.pause(retries) else {
            return Err(failure);
        };
        std::thread::sleep(pause);
        retries += 1;
    }
}

impl Repository {
    /// Reaches the registry of `HOST/NAME:TAG`, and logs in.
    pub fn connect(name: &str, trust: Trust, will_push: bool) -> Result<Self, Fault> {
        let reference = parse_reference(name)?;
        if will_push && reference.digest().is_some() {
            return Err(refused(
                "an output needs a tag, since its digest is not known yet".into(),
            ));
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let shake = async || handshake::shake(reference.resolve_registry(), trust).await;
        let handshake = retry(&runtime, || 0, shake)
            .map_err(|failure| failure.into_error("access was denied", None))?;

        let host = reference.registry();
        let login = format!("run `docker login {host}`");
        let (auth, why) = match (credentials::find(host), handshake.distrust) {
            (Err(why), _) => (RegistryAuth::Anonymous, format!("{why}; {login}")),
            (Ok(_), Some(why)) => (RegistryAuth::Anonymous, why),
            (Ok(auth), None) => (
                auth,
                format!("it did not accept the stored credentials for this; {login}"),
            ),
        };
        let client = |read_timeout| {
            let config = ClientConfig {
                protocol: handshake.protocol.clone(),
                use_monolithic_push: true,
                connect_timeout: Some(CONNECT_TIMEOUT),
                read_timeout,
                user_agent: USER_AGENT,
                ..ClientConfig::default()
            };
            Client::try_from(config).map_err(|error| refused(root_cause(&error)))
        };
        let repository = Self {
            client: client(Some(READ_TIMEOUT))?,
            uploader: client(None)?,
            denial: format!("{host} denied access: {why}"),
            reference,
            runtime,
            auth,
        };
        repository.log_in(will_push)?;
        Ok(repository)
    }

    fn log_in(&self, will_push: bool) -> Result<(), Fault> {
        let operation = if will_push {
            RegistryOperation::Push
        } else {
            RegistryOperation::Pull
        };
        self.request(async || {
            let registry = self.reference.resolve_registry();
            self.uploader
                .store_auth_if_needed(registry, &self.auth)
                .await;
            self.client
                .auth(&self.reference, &self.auth, operation)
                .await?;
            if will_push {
                // A password is checked only when it is used, and hours of work may come before a push.
                self.client
                    .blob_exists(&self.reference, &format!("sha256:{:064}", 0))
                    .await?;
            }
            Ok(())
        })
    }

    fn request<T>(&self, attempt: impl AsyncFn() -> Result<T, Failure>) -> Result<T, Fault> {
        retry(&self.runtime, || 0, attempt).map_err(|failure| self.explain(failure))
    }

    fn explain(&self, failure: Failure) -> Fault {
        let secret = match &self.auth {
            RegistryAuth::Basic(_, secret) => Some(secret.as_str()),
            _ => None,
        };
        failure.into_error(&self.denial, secret)
    }

    /// `HOST/NAME:TAG` and the tag alone, unless only a digest was named.
    pub fn names(&self) -> Option<(String, &str)> {
        let tag = self.reference.tag()?;
        Some((self.tagged(tag).whole(), tag))
    }

    /// Whether the other one is in the same registry, so that its blobs may be mounted.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.reference.resolve_registry() == other.reference.resolve_registry()
    }

    fn tagged(&self, tag: &str) -> Reference {
        let (registry, name) = (self.reference.registry(), self.reference.repository());
        Reference::with_tag(registry.into(), name.into(), tag.into())
    }

    fn at(&self, digest: Option<&str>) -> Reference {
        match digest {
            Some(digest) => self.reference.clone_with_digest(digest.into()),
            None => self.reference.clone(),
        }
    }

    /// The manifest with this digest, or else the one that was named.
    pub fn manifest(&self, digest: Option<&str>) -> Result<Vec<u8>, Fault> {
        let reference = self.at(digest);
        self.request(async || {
            let (manifest, _) = self
                .client
                .pull_manifest_raw(&reference, &self.auth, &MANIFEST_TYPES)
                .await?;
            Ok(manifest.into())
        })
    }

    /// Whether a signature or the like is attached to a manifest, as a referrer or by cosign's tags.
    pub fn has_attachments(&self, digest: &str) -> bool {
        self.runtime.block_on(async {
            for suffix in ["sig", "att"] {
                let tagged = self.tagged(&format!("{}.{suffix}", digest.replace(':', "-")));
                if self
                    .client
                    .pull_manifest_raw(&tagged, &self.auth, &MANIFEST_TYPES)
                    .await
                    .is_ok()
                {
                    return true;
                }
            }
            let referrers = self
                .client
                .pull_referrers(&self.at(Some(digest)), None)
                .await;
            referrers.is_ok_and(|index| !index.manifests.is_empty())
        })
    }

    /// Writes a blob to `file`, and goes on where it stopped if the connection drops. The caller must
    /// check the digest, since no one response need hold all of it.
    pub fn download(
        &self,
        digest: &str,
        size: u64,
        file: &File,
        advance: impl Fn(u64),
    ) -> Result<(), Fault> {
        let (position, reported) = (Cell::new(0), Cell::new(0));
        let attempt = async || {
            let (client, reference) = (&self.client, &self.reference);
            let response = match position.get() {
                0 => BlobResponse::Full(client.pull_blob_stream(reference, digest).await?),
                offset if offset == size => return Ok(()),
                offset => {
                    client
                        .pull_blob_stream_partial(reference, digest, offset, None)
                        .await?
                }
            };
            let mut pieces = match response {
                BlobResponse::Partial(rest) => rest,
                BlobResponse::Full(all) => {
                    position.set(0);
                    all
                }
            };
            while let Some(piece) = pieces.next().await {
                let piece = match piece {
                    Ok(piece) => piece,
                    Err(error)
                        if error
                            .get_ref()
                            .is_some_and(|cause| cause.is::<DigestError>()) =>
                    {
                        break;
                    }
                    Err(error) => {
                        return Err(Failure::Passing(format!(
                            "the connection failed: {}",
                            root_cause(&error)
                        )));
                    }
                };
                let end = position.get() + piece.len() as u64;
                if end > size {
                    return Err(Failure::Damaged(format!(
                        "it is larger than the {size} bytes that its manifest gives"
                    )));
                }
                file.write_all_at(&piece, position.replace(end))
                    .map_err(Failure::Io)?;
                advance(end.saturating_sub(reported.replace(end.max(reported.get()))));
            }
            if position.get() < size {
                return Err(Failure::Passing(format!(
                    "only {} of its {size} bytes came",
                    position.get()
                )));
            }
            Ok(())
        };
        retry(&self.runtime, || reported.get(), attempt).map_err(|failure| self.explain(failure))
    }

    /// Whether the repository has a blob, or can take it over from `source` without an upload.
    pub fn has_or_mounts(&self, digest: &str, source: Option<&Self>) -> Result<bool, Fault> {
        if self.request(async || Ok(self.client.blob_exists(&self.reference, digest).await?))? {
            return Ok(true);
        }
        let Some(source) = source.filter(|source| self.is_beside(source)) else {
            return Ok(false);
        };
        let mount = self
            .client
            .mount_blob(&self.reference, &source.reference, digest);
        Ok(self.runtime.block_on(mount).is_ok())
    }

    /// Uploads a blob, from its start again if that fails.
    pub fn upload(
        &self,
        digest: &str,
        blob: impl AsRef<[u8]> + Send + 'static,
        advance: impl Fn(u64),
    ) -> Result<(), Fault> {
        let (blob, reported) = (Bytes::from_owner(blob), Cell::new(0));
        let size = blob.len();
        self.request(async || {
            let sent = Arc::new(AtomicU64::new(0));
            let (blob, counter) = (blob.clone(), sent.clone());
            let pieces = stream::iter((0..size).step_by(UPLOAD_PIECE)).map(move |start| {
                let end = size.min(start + UPLOAD_PIECE);
                counter.store(end as u64, Ordering::Relaxed);
                Ok(blob.slice(start..end))
            });
            let mut push = pin!(self.uploader.push_blob_stream(
                &self.reference,
                pieces,
                digest,
                Some(size as u64)
            ));
            let (mut seen, mut since) = (0, Instant::now());
            loop {
                let result = tokio::time::timeout(PROGRESS_INTERVAL, &mut push).await;
                let now = sent.load(Ordering::Relaxed);
                advance(now.saturating_sub(reported.replace(now.max(reported.get()))));
                if let Ok(result) = result {
                    result?;
                    return Ok(());
                }
                if now > seen {
                    (seen, since) = (now, Instant::now());
                } else if since.elapsed() > UPLOAD_SILENCE {
                    return Err(Failure::Passing("the upload stalled".into()));
                }
            }
        })
    }

    /// Stores a manifest under its digest, or else moves the tag to it.
    pub fn put_manifest(
        &self,
        digest: Option<&str>,
        media_type: &str,
        manifest: &[u8],
    ) -> Result<(), Fault> {
        let reference = self.at(digest);
        self.request(async || {
            let media_type = media_type
                .parse()
                .map_err(|_| Failure::Damaged("its media type is malformed".into()))?;
            self.client
                .push_manifest_raw(&reference, manifest.to_vec(), media_type)
                .await?;
            Ok(())
        })
    }
}
