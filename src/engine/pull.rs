//! Pulling an image with the user's registry credentials.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::query_parameters::CreateImageOptions;
use docker_credential::{CredentialRetrievalError as Unavailable, DockerCredential};
use futures::StreamExt;

use super::image::split_tag;
use super::request::mentions;
use super::{Engine, stream};
use crate::base::deadline;
use crate::base::error::{Result, eyre, message};

/// The key under which `docker login` stores credentials for images that name no registry.
const DEFAULT_LOGIN: &str = "https://index.docker.io/v1/";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct PullError {
    pub kind: PullFailure,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullFailure {
    /// No registry answered.
    Unreachable,
    /// Another try may work.
    Transient,
    /// The registry said no, or the name is wrong.
    Permanent,
}

impl Engine {
    /// Pulls an image, without retrying. `progress` gets the bytes downloaded and the total known
    /// so far.  `patience` bounds only the wait for the engine's first word, once the credentials
    /// are at hand.
    pub async fn pull(
        &self,
        reference: &str,
        patience: Duration,
        mut progress: impl FnMut(u64, u64) + Send,
    ) -> Result<(), PullError> {
        // A broken credential helper must not keep public images away.
        let (credentials, note) = match self.credentials(reference).await {
            Ok(credentials) => (credentials, String::new()),
            Err(error) => (None, format!(" (tried without credentials: {})", message(&error))),
        };
        let (repo, version) = split_tag(reference);
        let options = CreateImageOptions {
            from_image: Some(repo.into()),
            tag: Some(version.into()),
            ..Default::default()
        };
        let what = format!("pull {reference}");
        let mut events =
            self.docker.create_image(Some(options), None, credentials).boxed().peekable();
        if tokio::time::timeout(patience, Pin::new(&mut events).peek()).await.is_err() {
            let message = format!("cannot {what}: the registry does not answer");
            return Err(PullError { kind: PullFailure::Unreachable, message });
        }
        let mut layers = HashMap::<String, (u64, u64)>::new();
        loop {
            let event = stream::next(&what, &mut events).await.map_err(|error| PullError {
                kind: classify(&error.root_cause().to_string(), !layers.is_empty()),
                message: message(&error) + &note,
            })?;
            let Some(event) = event else { return Ok(()) };
            let id = event.id.unwrap_or_default();
            match (event.status.as_deref(), event.progress_detail) {
                (Some("Downloading"), Some(detail)) => {
                    let bytes = |n: Option<i64>| n.and_then(|n| n.try_into().ok()).unwrap_or(0);
                    layers.insert(id, (bytes(detail.current), bytes(detail.total)));
                }
                (Some("Download complete"), _) => {
                    layers.entry(id).and_modify(|(done, total)| *done = *total);
                }
                _ => continue,
            }
            progress(layers.values().map(|l| l.0).sum(), layers.values().map(|l| l.1).sum());
        }
    }

    async fn credentials(&self, reference: &str) -> Result<Option<DockerCredentials>> {
        let config = self.shared.config.file();
        let server = login_key(reference).to_owned();
        // A plain thread, as the runtime would wait at exit for a helper that hangs.
        let (sender, answer) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || sender.send(look_up(&config, &server)).is_ok());
        deadline::within(deadline::secs(60), "the credential helper", async { answer.await? }).await
    }
}

fn look_up(config: &Path, server: &str) -> Result<Option<DockerCredentials>> {
    let Ok(config) = File::open(config) else { return Ok(None) };
    let base = DockerCredentials { serveraddress: Some(server.into()), ..Default::default() };
    match docker_credential::get_credential_from_reader(config, server) {
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(Some(DockerCredentials { identitytoken: Some(token), ..base }))
        }
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(Some(DockerCredentials { username: Some(user), password: Some(password), ..base }))
        }
        Err(Unavailable::NoCredentialConfigured) => Ok(None),
        Err(Unavailable::HelperFailure { stdout, .. }) if stdout.contains("not found") => Ok(None),
        Err(Unavailable::HelperFailure { helper, .. }) => Err(eyre!("{helper} failed")),
        Err(other) => Err(other.into()),
    }
}

fn login_key(reference: &str) -> &str {
    match reference.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) | None => DEFAULT_LOGIN,
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => host,
        Some(_) => DEFAULT_LOGIN,
    }
}

/// Classifies a pull's failure, which engines report only as text.
fn classify(cause: &str, downloading: bool) -> PullFailure {
    let silent = [
        "dial tcp",
        "dial udp",
        "no such host",
        "proxyconnect",
        "while waiting for connection",
        "awaiting headers",
        "deadline exceeded",
        "handshake timeout",
        "x509:",
    ];
    let refused = [
        "not found",
        "unknown",
        "denied",
        "unauthorized",
        "forbidden",
        "no basic auth",
        "invalid reference",
        "no matching manifest",
        "no match for platform",
        "no space left",
    ];
    if mentions(cause, &silent) {
        if downloading { PullFailure::Transient } else { PullFailure::Unreachable }
    } else if mentions(cause, &refused) {
        PullFailure::Permanent
    } else {
        PullFailure::Transient
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::engine::client_config::ClientConfig;
    use crate::engine::connection::Shared;

    /// Pulls from a fake engine, which sends `first` and then is silent for longer than our patience.
    async fn pull(first: &'static str) -> Result<(), PullFailure> {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("socket");
        let listener = tokio::net::UnixListener::bind(&socket).unwrap();
        tokio::spawn(async move {
            let (mut client, _) = listener.accept().await?;
            assert!(client.read(&mut [0; 4096]).await? > 0);
            client
                .write_all(
                    format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{first}").as_bytes(),
                )
                .await?;
            tokio::time::sleep(Duration::from_secs(3)).await;
            client.shutdown().await
        });
        let docker = bollard::Docker::connect_with_unix(
            socket.to_str().unwrap(),
            60,
            bollard::API_DEFAULT_VERSION,
        );
        let shared = Shared {
            config: ClientConfig::read(dir.path().to_owned()).unwrap(),
            ..Shared::default()
        };
        let engine = Engine { docker: docker.unwrap(), shared: Arc::new(shared) };
        engine.pull("a:b", Duration::from_secs(1), |_, _| {}).await.map_err(|error| error.kind)
    }

    #[tokio::test]
    async fn only_a_pull_that_never_began_is_given_up() {
        let outcomes = tokio::join!(pull("{\"status\": \"Pulling fs layer\"}\n"), pull(""));
        assert_eq!(outcomes, (Ok(()), Err(PullFailure::Unreachable)));
    }

    #[test]
    fn failures_are_told_apart() {
        let no_route =
            "Get \"https://r.test/v2/\": dial tcp: lookup r.test: network is unreachable";
        assert_eq!(classify(no_route, false), PullFailure::Unreachable);
        assert_eq!(classify(no_route, true), PullFailure::Transient);
        assert_eq!(classify("manifest for a:b not found", false), PullFailure::Permanent);
        assert_eq!(classify("unexpected HTTP status: 503", false), PullFailure::Transient);
    }

    #[test]
    fn credentials_go_only_to_the_registry_that_the_image_names() {
        assert_eq!(login_key("r.test:5000/a/b:v1"), "r.test:5000");
        assert_eq!(login_key("localhost/a"), "localhost");
        assert_eq!(login_key("team/a:v1.2"), DEFAULT_LOGIN);
        assert_eq!(login_key("a:v1.2"), DEFAULT_LOGIN);
    }
}
