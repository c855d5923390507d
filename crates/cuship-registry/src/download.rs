//! Reading a blob from a server, and going on where it stopped if the connection drops.

use std::io::{self, Read};

use cuship_base::{Fault, invalid};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::RANGE;
use reqwest::{StatusCode, Url};

use crate::client::client_for;
use crate::failure::{Failure, exists, retry, root_cause, succeeded};

type Request<'d> = Box<dyn Fn(u64) -> Result<Response, Failure> + Send + 'd>;

/// A blob of a known size. The reader must check its digest.
pub struct Download<'d> {
    /// Asks for all from an offset on.
    request: Request<'d>,
    explain: Box<dyn Fn(Failure) -> Fault + Send + 'd>,
    response: Option<Response>,
    position: u64,
    size: u64,
}

pub(crate) fn starting_at(request: RequestBuilder, offset: u64) -> RequestBuilder {
    match offset {
        0 => request,
        _ => request.header(RANGE, format!("bytes={offset}-")),
    }
}

impl<'d> Download<'d> {
    pub(crate) fn new(
        size: u64,
        request: Request<'d>,
        explain: impl Fn(Failure) -> Fault + Send + 'd,
    ) -> Self {
        Self {
            request,
            explain: Box::new(explain),
            response: None,
            position: 0,
            size,
        }
    }

    fn read_once(&mut self, buffer: &mut [u8]) -> Result<usize, Failure> {
        let dropped = |error: io::Error| Failure::dropped(&root_cause(&error));
        let mut response = match self.response.take() {
            Some(response) => response,
            None => {
                let mut response = (self.request)(self.position)?;
                if response.status() != StatusCode::PARTIAL_CONTENT {
                    io::copy(&mut response.by_ref().take(self.position), &mut io::sink())
                        .map_err(dropped)?;
                }
                response
            }
        };
        let count = response.read(buffer).map_err(dropped)?;
        if count == 0 {
            return Err(Failure::dropped(&format!(
                "only {} of its {} bytes came",
                self.position, self.size
            )));
        }
        self.position += count as u64;
        if self.position > self.size {
            return Err(Failure::Damaged(format!(
                "it is larger than the {} bytes that it should have",
                self.size
            )));
        }
        self.response = Some(response);
        Ok(count)
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position == self.size || buffer.is_empty() {
            return Ok(0);
        }
        retry(|| self.read_once(buffer))
            .map_err(|failure| io::Error::other((self.explain)(failure)))
    }
}

/// A folder on a web server.
pub struct Web {
    client: Client,
    folder: Url,
}

fn explain(failure: Failure) -> Fault {
    failure.into_fault("the server denied access")
}

impl Web {
    pub fn at(folder: &str) -> Result<Self, Fault> {
        let folder = Url::parse(folder).map_err(|error| invalid(format!("not a URL: {error}")))?;
        let port = folder
            .port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        let client = client_for(&format!("{}{port}", folder.host_str().unwrap_or_default()))
            .map_err(explain)?;
        Ok(Self { client, folder })
    }

    /// It keeps the folder's query, which may be a signature.
    fn url_of(&self, name: &str) -> Url {
        let mut url = self.folder.clone();
        url.set_path(&format!(
            "{}/{name}",
            self.folder.path().trim_end_matches('/')
        ));
        url
    }

    pub fn has(&self, name: &str) -> Result<bool, Fault> {
        exists(retry(|| {
            succeeded(self.client.head(self.url_of(name)).send()?, "the server")
        }))
        .map_err(explain)
    }

    pub fn download(&self, name: &str, size: u64) -> Download<'_> {
        let url = self.url_of(name);
        let request = move |offset| {
            succeeded(
                starting_at(self.client.get(url.clone()), offset).send()?,
                "the server",
            )
        };
        Download::new(size, Box::new(request), explain)
    }
}
