//! The container engine. This is the only module that names bollard.

mod client_config;
mod container;
mod copy;
mod create;
mod endpoint;
mod exec;
mod facts;
mod held;
mod image;
mod lifecycle;
mod logs;
mod network;
mod peers;
mod pull;
mod ssh;
mod stream;
mod swarm;
mod thaw;
mod version;
mod volume;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error as ApiError;
use futures::{FutureExt, TryFutureExt};
use tokio::sync::{Mutex, OnceCell};

use self::client_config::ClientConfig;
pub use self::client_config::Proxies;
pub use self::container::{Container, ContainerId, Occupant, Port, State, Usage};
pub use self::create::{Bind, ContainerSpec, NameInUse, Privileges, STORAGE, VolumeMount};
use self::endpoint::Endpoint;
pub use self::endpoint::SOCKET_VARIABLE;
pub use self::exec::{Exec, Frame};
pub use self::facts::Facts;
pub use self::held::{HELPER_LABEL, Held};
pub use self::image::{Image, ImageSettings};
pub use self::lifecycle::PortInUse;
pub use self::logs::last_lines;
pub use self::network::Network;
use self::peers::Peers;
pub use self::pull::PullFailure;
pub use self::stream::ByteStream;
pub use self::swarm::Swarm;
pub use self::volume::Volume;
use crate::base::error::{Report, Result, WrapErr, ensure, eyre};
use crate::base::{deadline, os};

/// A connection to one engine. Clones share it.
#[derive(Clone, Debug)]
pub struct Engine {
    docker: Docker,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    facts: Facts,
    remote_host: Option<String>,
    /// The path of its socket on its own machine.
    socket: String,
    proxies: Proxies,
    config: ClientConfig,
    privileged_works: OnceCell<bool>,
    /// Containers that were asked to stop, with no answer yet.
    stopping: Mutex<HashSet<String>>,
    peers: Peers,
}

impl Engine {
    /// Connects to the engine that the `docker` command would use.
    pub async fn connect() -> Result<Self> {
        let config = ClientConfig::load()?;
        let endpoint = Endpoint::choose(&config, |name| std::env::var(name).ok())?;
        Self::open(config, &endpoint, deadline::secs(60)).await
    }

    async fn open(config: ClientConfig, endpoint: &Endpoint, patience: Duration) -> Result<Self> {
        let connection = endpoint.open().await?;
        let docker = connection.docker.clone();
        let info = deadline::within(patience, "an answer", async {
            tokio::try_join!(docker.info(), docker.version()).map_err(plain)
        });
        let (info, version) = info.await.map_err(|error| endpoint.explain(&connection, error))?;
        let podman = version.components.iter().flatten().any(|part| part.name.contains("Podman"));
        let facts = Facts::read(&info, podman)?;
        let same_kernel = os::identity().is_some_and(|this| this.kernel == facts.kernel);
        let named = std::env::var(SOCKET_VARIABLE).ok().filter(|path| !path.is_empty());
        let shared = Shared {
            socket: named.unwrap_or_else(|| endpoint.socket(same_kernel, podman).to_owned()),
            facts,
            remote_host: connection.remote_host,
            proxies: config.proxies(&endpoint.host),
            config,
            privileged_works: OnceCell::new(),
            stopping: Mutex::default(),
            peers: Peers::default(),
        };
        Ok(Self { docker: version::negotiate(docker, &version), shared: Arc::new(shared) })
    }

    pub fn facts(&self) -> &Facts {
        &self.shared.facts
    }

    /// The engine's machine, when that is not this one. An IPv6 address has no brackets.
    pub fn remote_host(&self) -> Option<&str> {
        self.shared.remote_host.as_deref()
    }

    /// The proxies that Docker's `config.json` gives containers on this engine.
    pub fn client_proxies(&self) -> &Proxies {
        &self.shared.proxies
    }

    /// What the engine says about itself, for people to read.
    pub async fn info_text(&self) -> Result<String> {
        crate::base::yaml::to_string(&call("describe the engine", self.docker.info()).await?)
    }
}

/// Makes one request that should be quick. `what` completes "cannot ...".
fn call<T>(
    what: &str,
    request: impl Future<Output = Result<T, ApiError>>,
) -> impl Future<Output = Result<T>> {
    call_within(deadline::secs(120), what, request)
}

fn call_within<T>(
    limit: Duration,
    what: &str,
    request: impl Future<Output = Result<T, ApiError>>,
) -> impl Future<Output = Result<T>> {
    let answer = deadline::within(limit, "the engine", request.map_err(plain));
    answer.map(move |answer| answer.wrap_err_with(|| format!("cannot {what}")))
}

/// An answer in which the engine said no.
#[derive(Debug, thiserror::Error)]
#[error("{}", message.trim())]
struct Refusal {
    status: u16,
    message: String,
}

/// Keeps the engine's words and drops the client library's.
fn plain(error: ApiError) -> Report {
    match error {
        ApiError::DockerResponseServerError { status_code, message } => {
            Refusal { status: status_code, message }.into()
        }
        ApiError::DockerStreamError { error } => Refusal { status: 200, message: error }.into(),
        other => eyre!("{}", Report::new(other).root_cause()),
    }
}

fn refusal(error: &Report) -> Option<&Refusal> {
    error.chain().find_map(|link| link.downcast_ref())
}

/// Whether the engine refused with one of these phrases, given in lower case.
fn refused_with(error: &Report, phrases: &[&str]) -> bool {
    refusal(error).is_some_and(|refusal| mentions(&refusal.message, phrases))
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Turns "not found" into `None`.
fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if refusal(&error).is_some_and(|refusal| refusal.status == 404) => Ok(None),
        other => other.map(Some),
    }
}

/// bollard puts names into URLs as they are, where some characters would change the request.
fn url_safe(name: &str) -> Result<&str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-:@/[]".contains(c);
    let proper = |part: &str| !matches!(part, "" | "." | "..");
    ensure!(
        name.chars().all(allowed) && name.split('/').all(proper),
        "{name:?} is not a valid name"
    );
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_change_a_request() {
        assert!(url_safe("localhost:5000/a/b_c:v1.2@sha256:ab").is_ok());
        for name in ["", "a?force=1", "a#b", "../info", "a b", "a%2f", "/a"] {
            assert!(url_safe(name).is_err(), "{name}");
        }
    }
}
