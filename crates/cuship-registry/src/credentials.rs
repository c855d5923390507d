//! What `docker login`, `podman login` or a credential helper has stored.

use std::env;
use std::path::PathBuf;

use docker_credential::{CredentialRetrievalError as Lookup, DockerCredential};

/// The key under which Docker keeps the credentials for its own registry.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

/// In the order in which they are tried.
fn files() -> Vec<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let in_home = |name| env::home_dir().map(|home| home.join(name));
    let podmans = [
        variable("XDG_RUNTIME_DIR"),
        variable("XDG_CONFIG_HOME").or(in_home(".config")),
    ];
    let dockers = variable("DOCKER_CONFIG")
        .or(in_home(".docker"))
        .map(|directory| directory.join("config.json"));
    let podmans = podmans
        .into_iter()
        .flatten()
        .map(|directory| directory.join("containers/auth.json"));
    variable("REGISTRY_AUTH_FILE")
        .into_iter()
        .chain(dockers)
        .chain(podmans)
        .collect()
}

/// The credentials for a repository, or else why there are none.
pub(crate) fn find(registry: &str, repository: &str) -> Result<DockerCredential, String> {
    let mut why =
        "no credentials for it could be read from Docker's config.json or podman's auth.json"
            .to_owned();
    for file in files() {
        let Ok(text) = std::fs::read(&file) else {
            continue;
        };
        let settings: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        // podman can log in to a namespace, and the longest one counts.
        let path = format!("{registry}/{repository}");
        let mut namespaces =
            std::iter::successors(Some(path.as_str()), |path| Some(path.rsplit_once('/')?.0));
        let namespace =
            namespaces.find(|key| key.contains('/') && settings["auths"].get(key).is_some());
        let key = namespace.unwrap_or(if registry == "docker.io" {
            DOCKER_HUB
        } else {
            registry
        });
        let file = file.display();
        why = match docker_credential::get_credential_from_reader(&text[..], key) {
            Ok(credential) => return Ok(credential),
            // What a helper printed may be a secret, so it is not repeated.
            Err(Lookup::HelperFailure { helper, .. }) => {
                format!("{helper} gave no credentials for it")
            }
            Err(Lookup::HelperCommunicationError | Lookup::MalformedHelperResponse) => {
                format!("the credential helper that {file} names is missing or broken")
            }
            Err(
                Lookup::CredentialDecodingError
                | Lookup::CredentialMismatchError
                | Lookup::ConfigReadError,
            ) => format!("the credentials in {file} are damaged"),
            Err(Lookup::NoCredentialConfigured | Lookup::ConfigNotFound) => why,
        };
    }
    Err(why)
}
