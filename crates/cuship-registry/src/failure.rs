//! What went wrong with a request, whether to try it again, and how to say so without a secret.

use std::io::Read;
use std::time::{Duration, SystemTime};

use cuship_base::{ErrorKind, Fault, damaged};
use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::RETRY_AFTER;

const MOST_RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const FIRST_PAUSE_WHEN_THROTTLED: Duration = Duration::from_secs(2);
/// A server that asks for a longer wait has a quota that has run out.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// How many bytes of a server's answer are repeated.
const LONGEST_QUOTE: u64 = 200;

/// How one attempt ended.
#[derive(Debug)]
pub(crate) enum Failure {
    /// With how long to wait before the first retry, and whether the server has asked for just that.
    Passing {
        cause: String,
        pause: Duration,
        is_asked: bool,
    },
    Unauthorized,
    NotFound,
    Damaged(String),
    Final(String),
}

/// Runs `attempt` until it works or is not worth repeating.
pub(crate) fn retry<T>(mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    for retries in 0..MOST_RETRIES {
        match attempt() {
            Err(Failure::Passing {
                cause,
                pause,
                is_asked: true,
            }) if pause > LONGEST_PAUSE => {
                return Err(Failure::Final(format!(
                    "{cause}; it asks to wait for {} s",
                    pause.as_secs()
                )));
            }
            Err(Failure::Passing {
                pause, is_asked, ..
            }) => std::thread::sleep(if is_asked {
                pause
            } else {
                pause * 2u32.pow(retries)
            }),
            result => return result,
        }
    }
    attempt()
}

fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || {
        Some(
            httpdate::parse_http_date(value)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    value
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
}

/// A response that tells of success, or else what `server` has answered.
pub(crate) fn succeeded(response: Response, server: &str) -> Result<Response, Failure> {
    let (status, asked) = (response.status(), retry_after(&response));
    if status.is_success() {
        return Ok(response);
    }
    let mut quote = Vec::new();
    let _ = response.take(LONGEST_QUOTE).read_to_end(&mut quote);
    let cause = format!(
        "{server} answered {} {}",
        status.as_u16(),
        String::from_utf8_lossy(&quote).trim()
    )
    .trim_end()
    .to_owned();
    let passing = |cause, pause| Failure::Passing {
        cause,
        pause: asked.unwrap_or(pause),
        is_asked: asked.is_some(),
    };
    Err(match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Failure::Unauthorized,
        StatusCode::NOT_FOUND => Failure::NotFound,
        StatusCode::TOO_MANY_REQUESTS => passing(
            format!("{server} answered 429, too many requests"),
            FIRST_PAUSE_WHEN_THROTTLED,
        ),
        _ if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => {
            passing(cause, FIRST_PAUSE)
        }
        _ => Failure::Final(cause),
    })
}

/// `false` where the answer was that there is no such thing.
pub(crate) fn exists<T>(result: Result<T, Failure>) -> Result<bool, Failure> {
    match result {
        Err(Failure::NotFound) => Ok(false),
        result => result.map(|_| true),
    }
}

impl Failure {
    pub(crate) fn dropped(cause: &str) -> Self {
        Self::Passing {
            cause: format!("the connection failed: {cause}"),
            pause: FIRST_PAUSE,
            is_asked: false,
        }
    }

    /// `denial` is what to say if access was denied.
    pub(crate) fn into_fault(self, denial: &str) -> Fault {
        match self {
            Self::Passing { cause, .. } => {
                ErrorKind::Io.because(format!("{cause} ({} attempts)", MOST_RETRIES + 1))
            }
            Self::Unauthorized => ErrorKind::Io.because(denial),
            Self::NotFound => ErrorKind::NotFound.because("the server does not have it"),
            Self::Damaged(cause) => damaged(cause),
            Self::Final(cause) => ErrorKind::Io.because(cause),
        }
    }
}

/// The client's own messages hold URLs, whose queries may be signed.
pub(crate) fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        match root_cause(&error) {
            cause if cause.contains("certificate") => Self::Final(format!(
                "{cause}; SSL_CERT_FILE can name the certificate of a private authority"
            )),
            cause if error.is_builder() || error.is_redirect() => Self::Final(cause),
            cause => Self::dropped(&cause),
        }
    }
}
