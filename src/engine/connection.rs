//! The connection to an engine.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
use tokio::sync::{Mutex, OnceCell};

use super::client_config::{ClientConfig, Proxies};
use super::endpoint::{Endpoint, SOCKET_VARIABLE};
use super::facts::Facts;
use super::request::{call, to_report};
use super::version;
use crate::base::error::Result;
use crate::base::{deadline, os};
use crate::config::EngineAddress;

/// A connection to one engine. Clones share it.
#[derive(Clone, Debug)]
pub struct Engine {
    pub(super) docker: Docker,
    pub(super) shared: Arc<Shared>,
}

#[derive(Debug, Default)]
pub(super) struct Shared {
    pub facts: Facts,
    pub remote_host: Option<String>,
    /// The path of its socket on its own machine.
    pub socket: String,
    pub proxies: Proxies,
    pub config: ClientConfig,
    pub privileged_works: OnceCell<bool>,
    /// Containers that were asked to stop, with no answer yet.
    pub stopping: Mutex<HashSet<String>>,
    /// The processes that this program has started in containers.
    pub execs: Mutex<HashSet<String>>,
    pub peers: Mutex<HashMap<EngineAddress, Arc<OnceCell<Attempt>>>>,
}

/// The result of connecting to a peer. A failure is kept too, so that a command waits only once for
/// a machine that is off.
type Attempt = std::result::Result<Engine, String>;

impl Engine {
    /// Connects to the engine that the `docker` command would use.
    pub async fn connect() -> Result<Self> {
        let config = ClientConfig::load()?;
        let endpoint = Endpoint::choose(&config, |name| std::env::var(name).ok())?;
        Self::open(config, &endpoint, deadline::secs(60)).await
    }

    pub(super) async fn open(
        config: ClientConfig,
        endpoint: &Endpoint,
        patience: Duration,
    ) -> Result<Self> {
        let connection = endpoint.open().await?;
        let docker = connection.docker.clone();
        let info = deadline::within(patience, "an answer", async {
            tokio::try_join!(docker.info(), docker.version()).map_err(to_report)
        });
        let (info, version) = info.await.map_err(|error| endpoint.explain(&connection, error))?;
        let podman = version.components.iter().flatten().any(|part| part.name.contains("Podman"));
        let mut facts = Facts::read(&info, podman)?;
        let same_kernel = os::identity().is_some_and(|this| this.kernel == facts.kernel);
        facts.in_vm |= !same_kernel && connection.remote_host.is_none();
        let named = std::env::var(SOCKET_VARIABLE).ok().filter(|path| !path.is_empty());
        let shared = Shared {
            socket: named.unwrap_or_else(|| endpoint.socket(same_kernel, podman).to_owned()),
            facts,
            remote_host: connection.remote_host,
            proxies: config.proxies(&endpoint.host),
            config,
            privileged_works: OnceCell::new(),
            stopping: Mutex::default(),
            execs: Mutex::default(),
            peers: Mutex::default(),
        };
        Ok(Self { docker: version::negotiate(docker, &version), shared: Arc::new(shared) })
    }

    pub fn facts(&self) -> &Facts {
        &self.shared.facts
    }

    /// Returns the engine's machine, when that is not this one. An IPv6 address has no brackets.
    pub fn remote_host(&self) -> Option<&str> {
        self.shared.remote_host.as_deref()
    }

    /// Returns the proxies that Docker's `config.json` gives containers on this engine.
    pub fn client_proxies(&self) -> &Proxies {
        &self.shared.proxies
    }

    /// Returns what the engine says about itself, for people to read.
    pub async fn info_text(&self) -> Result<String> {
        crate::base::yaml::to_string(&call("describe the engine", self.docker.info()).await?)
    }
}
