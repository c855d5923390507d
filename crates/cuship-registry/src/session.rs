//! Reaching a registry, and proving who we are. Credentials are looked up anew whenever a token or a
//! password has run out, since a helper's secret may not last as long as a prune.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use cuship_base::{Fault, lock};
use docker_credential::DockerCredential;
use oci_spec::distribution::Reference;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;

use crate::client::{client_for, document};
use crate::failure::{Failure, retry, root_cause, succeeded};
use crate::{Trust, credentials};

const REGISTRY: &str = "the registry";
/// How long a token lasts if its service does not say.
const USUAL_TOKEN_SECONDS: u64 = 60;

pub(crate) struct Session {
    client: Client,
    /// The registry's `/v2/`.
    pub base: Url,
    reference: Reference,
    trust: Trust,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How the registry has last asked us to log in.
    challenge: Option<Challenge>,
    /// By their scopes.
    proofs: HashMap<Vec<String>, Proof>,
    /// Why no credentials were sent, if none were.
    why_anonymous: Option<String>,
    /// What must not appear in a message.
    secrets: Vec<String>,
}

#[derive(Clone)]
enum Challenge {
    Password,
    Token { realm: Url, service: Option<String> },
}

#[derive(Clone)]
enum Proof {
    None,
    Password(String, String),
    Token(String, Instant),
}

fn challenge_in(response: &Response) -> Option<Challenge> {
    let headers = response.headers().get_all(WWW_AUTHENTICATE).iter();
    let challenges: Vec<_> = headers
        .filter_map(|header| http_auth::parse_challenges(header.to_str().ok()?).ok())
        .flatten()
        .collect();
    let Some(bearer) = challenges
        .iter()
        .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
    else {
        return (!challenges.is_empty()).then_some(Challenge::Password);
    };
    let parameter = |name| {
        bearer
            .params
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.to_unescaped())
    };
    Some(Challenge::Token {
        realm: parameter("realm")?.parse().ok()?,
        service: parameter("service"),
    })
}

/// The first request carries no credentials. It settles the protocol, and how to log in.
fn ping(client: &Client, host: &str, trust: &Trust) -> Result<(Url, Option<Challenge>), Failure> {
    let ask = |scheme| {
        let base = Url::parse(&format!("{scheme}://{host}/v2/"))
            .map_err(|error| Failure::Final(error.to_string()))?;
        let response =
            client
                .get(base.clone())
                .send()
                .map_err(|error| match root_cause(&error) {
                    cause if error.is_connect() && !cause.contains("certificate") => {
                        let advice = if trust.plain_http {
                            ""
                        } else {
                            "; a registry without TLS needs --plain-http"
                        };
                        Failure::Final(format!("cannot connect to {host}: {cause}{advice}"))
                    }
                    _ => error.into(),
                })?;
        Ok::<_, Failure>((base, response))
    };
    // One command may name two registries, and the flag must not take TLS from one that has it.
    let (base, response) = match trust.plain_http.then(|| ask("http")) {
        Some(Ok(plain))
            if plain.1.url().scheme() == "http" && plain.1.status() != StatusCode::BAD_REQUEST =>
        {
            plain
        }
        Some(Err(failure)) => ask("https").map_err(|_| failure)?,
        _ => ask("https")?,
    };
    let challenge = challenge_in(&response);
    match succeeded(response, REGISTRY) {
        Err(failure @ Failure::Passing { .. }) => Err(failure),
        _ => Ok((base, challenge)),
    }
}

impl Session {
    pub(crate) fn open(reference: &Reference, trust: &Trust) -> Result<Self, Failure> {
        let client = client_for(reference.registry())?;
        let (base, challenge) = retry(|| ping(&client, reference.resolve_registry(), trust))?;
        let state = Mutex::new(State {
            challenge,
            ..State::default()
        });
        Ok(Self {
            client,
            base,
            reference: reference.clone(),
            trust: trust.clone(),
            state,
        })
    }

    /// One attempt. If the registry does not know us, it logs in again and repeats the request.
    pub(crate) fn send(
        &self,
        method: Method,
        url: &Url,
        scopes: &[String],
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let send = || {
            let request = complete(self.client.request(method.clone(), url.clone()));
            // An upload may be sent on to another server.
            let is_registry = url.host() == self.base.host()
                && (url.scheme() == "https" || self.base.scheme() == "http");
            let request = match if is_registry {
                self.proof(scopes)?
            } else {
                Proof::None
            } {
                Proof::None => request,
                Proof::Password(user, password) => request.basic_auth(user, Some(password)),
                Proof::Token(token, _) => request.bearer_auth(token),
            };
            Ok::<_, Failure>(request.send()?)
        };
        let response = match send() {
            // The secret may have run out on its way to the token service.
            Err(Failure::Unauthorized) => send(),
            Ok(refusal)
                if matches!(
                    refusal.status(),
                    StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
                ) && refusal.url().host() == self.base.host() =>
            {
                let mut state = lock(&self.state);
                state.proofs.remove(scopes);
                state.challenge = challenge_in(&refusal).or(state.challenge.take());
                drop(state);
                send()
            }
            first => first,
        };
        succeeded(response?, REGISTRY)
    }

    fn proof(&self, scopes: &[String]) -> Result<Proof, Failure> {
        let mut state = lock(&self.state);
        match state.proofs.get(scopes) {
            Some(Proof::Token(_, end)) if *end <= Instant::now() => {}
            Some(proof) => return Ok(proof.clone()),
            None => {}
        }
        let Some(challenge) = state.challenge.clone() else {
            return Ok(Proof::None);
        };
        let (host, name) = (self.reference.registry(), self.reference.repository());
        let found = credentials::find(host, name)
            .map_err(|why| format!("{why}; run `docker login {host}`"));
        let found =
            found.and_then(|credential| self.distrust(&challenge).map_or(Ok(credential), Err));
        state.why_anonymous = found.as_ref().err().cloned();
        if let Ok(
            DockerCredential::UsernamePassword(_, secret) | DockerCredential::IdentityToken(secret),
        ) = &found
        {
            state.secrets.push(secret.clone());
        }
        let proof = match (challenge, found.ok()) {
            (Challenge::Token { realm, service }, credential) => {
                self.token(realm, service, scopes, credential)?
            }
            (Challenge::Password, Some(DockerCredential::UsernamePassword(user, password))) => {
                Proof::Password(user, password)
            }
            (Challenge::Password, _) => Proof::None,
        };
        state.proofs.insert(scopes.to_vec(), proof.clone());
        Ok(proof)
    }

    fn token(
        &self,
        mut realm: Url,
        service: Option<String>,
        scopes: &[String],
        credential: Option<DockerCredential>,
    ) -> Result<Proof, Failure> {
        let mut fields: Vec<_> = service
            .map(|service| ("service", service))
            .into_iter()
            .collect();
        fields.extend(scopes.iter().map(|scope| ("scope", scope.clone())));
        let request = if let Some(DockerCredential::IdentityToken(token)) = credential {
            fields.extend([
                ("grant_type", "refresh_token".into()),
                ("client_id", "cuship".into()),
                ("refresh_token", token),
            ]);
            self.client.post(realm).form(&fields)
        } else {
            realm.query_pairs_mut().extend_pairs(fields);
            match credential {
                Some(DockerCredential::UsernamePassword(user, password)) => {
                    self.client.get(realm).basic_auth(user, Some(password))
                }
                _ => self.client.get(realm),
            }
        };
        let asked = Instant::now();
        let answer: Value =
            serde_json::from_slice(&document(succeeded(request.send()?, "the token service")?)?)
                .unwrap_or_default();
        let token = ["token", "access_token"]
            .iter()
            .find_map(|key| answer[key].as_str().filter(|token| !token.is_empty()));
        let token =
            token.ok_or_else(|| Failure::Final("the token service gave no token".into()))?;
        let seconds = answer["expires_in"]
            .as_u64()
            .unwrap_or(USUAL_TOKEN_SECONDS)
            .min(u32::MAX.into());
        // It must still hold when the request arrives.
        Ok(Proof::Token(
            token.to_owned(),
            asked + Duration::from_secs(seconds).mul_f64(0.8),
        ))
    }

    /// Why a token service gets no credentials, if it does not.
    fn distrust(&self, challenge: &Challenge) -> Option<String> {
        let Challenge::Token { realm, .. } = challenge else {
            return None;
        };
        let (name, own_name) = (
            realm.host_str().unwrap_or_default(),
            self.base.host_str().unwrap_or_default(),
        );
        let is_named = self.trust.token_hosts.iter().any(|host| host == name);
        if self.base.scheme() == "https" && realm.scheme() != "https" {
            Some(format!(
                "its token service at {name} has no TLS, so no credentials were sent"
            ))
        } else if is_named
            || name == own_name
            || (realm.domain().is_some() && is_same_site(own_name, name))
        {
            None
        } else {
            Some(format!(
                "its token service is on another host, so no credentials were sent; --token-host {name} allows that"
            ))
        }
    }

    pub(crate) fn explain(&self, failure: Failure) -> Fault {
        let (state, host) = (lock(&self.state), self.reference.registry());
        let why = state.why_anonymous.clone().unwrap_or_else(|| {
            format!("it did not accept the stored credentials for this; run `docker login {host}`")
        });
        let quotes_server = !matches!(failure, Failure::Unauthorized | Failure::NotFound);
        let mut fault = failure.into_fault(&format!("{host} denied access: {why}"));
        for secret in state
            .secrets
            .iter()
            .filter(|secret| quotes_server && !secret.is_empty())
        {
            fault.message = fault.message.replace(secret, "***");
        }
        fault
    }
}

/// As `index.docker.io` and `auth.docker.io` are, and `registry.gitlab.com` and `gitlab.com`.
fn is_same_site(registry: &str, service: &str) -> bool {
    let site = match registry.split_once('.') {
        Some((_, parent)) if parent.contains('.') => parent,
        _ => registry,
    };
    service == site
        || service
            .split_once('.')
            .is_some_and(|(_, parent)| parent == site)
}
