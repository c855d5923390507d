//! What went wrong with a request, whether to try it again, and how to say so without a secret.
//!
//! The client's own messages hold URLs, whose queries may be signed, and whatever a server sent.

use std::time::Duration;

use cuship_base::{ErrorKind, Fault, damaged};
use oci_client::errors::{OciDistributionError as ClientError, OciErrorCode};

const MOST_RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const FIRST_PAUSE_WHEN_THROTTLED: Duration = Duration::from_secs(2);
/// How many characters of a server's answer are repeated.
const LONGEST_QUOTE: usize = 200;

const UNAUTHORIZED: u16 = 401;
const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
const REQUEST_TIMEOUT: u16 = 408;
const TOO_MANY_REQUESTS: u16 = 429;

/// How one attempt ended.
#[derive(Debug)]
pub(crate) enum Failure {
    Passing(String),
    Throttled,
    Unauthorized,
    NotFound,
    Damaged(String),
    Final(String),
    Io(std::io::Error),
}

impl Failure {
    pub(crate) fn of_status(status: u16, body: &str) -> Self {
        let quote: String = body.trim().chars().take(LONGEST_QUOTE).collect();
        let message = format!("the registry answered {status} {quote}")
            .trim_end()
            .to_owned();
        match status {
            UNAUTHORIZED | FORBIDDEN => Self::Unauthorized,
            NOT_FOUND => Self::NotFound,
            TOO_MANY_REQUESTS => Self::Throttled,
            REQUEST_TIMEOUT | 500.. => Self::Passing(message),
            _ => Self::Final(message),
        }
    }

    /// How long to wait after this many retries. `None` if it is time to give up.
    pub(crate) fn pause(&self, retries: u32) -> Option<Duration> {
        let first = match self {
            _ if retries >= MOST_RETRIES => return None,
            Self::Passing(_) => FIRST_PAUSE,
            Self::Throttled => FIRST_PAUSE_WHEN_THROTTLED,
            _ => return None,
        };
        Some(first * 2u32.pow(retries))
    }

    /// `denial` is what to say if access was denied.
    pub(crate) fn into_error(self, denial: &str, secret: Option<&str>) -> Fault {
        let clean = |text: String| match secret {
            Some(secret) if !secret.is_empty() => text.replace(secret, "***"),
            _ => text,
        };
        let attempts = MOST_RETRIES + 1;
        match self {
            Self::Passing(cause) => refused(format!("{} ({attempts} attempts)", clean(cause))),
            Self::Throttled => refused(format!(
                "the registry answered 429, too many requests ({attempts} attempts); try again later"
            )),
            Self::Unauthorized => refused(denial.to_owned()),
            Self::NotFound => refused("the registry does not have it".into()),
            Self::Damaged(cause) => damaged(clean(cause)),
            Self::Final(cause) => refused(clean(cause)),
            Self::Io(error) => error.into(),
        }
    }
}

pub(crate) fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        match error.status() {
            Some(status) => Self::of_status(status.as_u16(), ""),
            None if error.is_builder() || error.is_redirect() => Self::Final(root_cause(&error)),
            None => Self::Passing(format!("the connection failed: {}", root_cause(&error))),
        }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::RequestError(error) => error.into(),
            ClientError::ServerError { code, message, .. } => Self::of_status(code, &message),
            ClientError::UnauthorizedError { .. } | ClientError::AuthenticationFailure(_) => {
                Self::Unauthorized
            }
            ClientError::ImageManifestNotFoundError(_) => Self::NotFound,
            ClientError::DigestError(error) => {
                Self::Damaged(format!("its digest is wrong: {error}"))
            }
            ClientError::RegistryTokenDecodeError(_) => {
                Self::Final("the token service gave no token".into())
            }
            ClientError::RegistryError { envelope, .. } => {
                match envelope.errors.first().map(|error| &error.code) {
                    Some(OciErrorCode::Toomanyrequests) => Self::Throttled,
                    Some(OciErrorCode::Unauthorized | OciErrorCode::Denied) => Self::Unauthorized,
                    Some(
                        OciErrorCode::BlobUnknown
                        | OciErrorCode::ManifestUnknown
                        | OciErrorCode::NameUnknown
                        | OciErrorCode::NotFound,
                    ) => Self::NotFound,
                    _ => Self::Final(envelope.to_string().chars().take(LONGEST_QUOTE).collect()),
                }
            }
            other => Self::Final(other.to_string()),
        }
    }
}

/// The registry could not be reached, or said no.
pub(crate) fn refused(message: String) -> Fault {
    ErrorKind::Io.because(message)
}
