//! The container that watches a cluster which sleeps or expires. Its name says whether the cluster is asleep.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::labels;
use crate::base::deadline;
use crate::base::error::{Hint, Result, WrapErr, eyre};
use crate::config::{Timer, Timers};
use crate::engine::{Container, Engine, State};
use crate::node::Node;

/// The port of its loopback address on which it takes a `Sleep` as a line of JSON. It answers with `null`
/// once the cluster is in that state, or with the reason why it is not.
pub const PORT: u16 = 1;
/// What it prints once it listens.
pub const READY: &str = "Watching.";
/// Its file with the time of the cluster's last use.
pub const LAST_USE: &str = "/last-use";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Sleep {
    Awake,
    /// The cluster's processes are stopped.
    Light,
    /// Its pods have ended.
    Deep,
}

impl Sleep {
    pub fn word(self) -> &'static str {
        match self {
            Self::Awake => "awake",
            Self::Light => "asleep",
            Self::Deep => "deep-sleep",
        }
    }

    /// Returns the name of the watcher of a cluster in this state.
    pub fn container_name(self, cluster: &str) -> String {
        match self {
            Self::Awake => format!("{cluster}_watcher"),
            _ => format!("{cluster}_watcher-{}", self.word()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub timers: Timers,
    /// For a pool's cluster: the pool's container, and its file that a lease holds locked.
    pub lease: Option<(String, String)>,
}

pub struct Watcher {
    pub cluster: String,
    pub container: Container,
    pub settings: Settings,
    node: Node,
}

impl Watcher {
    pub async fn find(engine: &Engine, cluster: &str) -> Result<Option<Self>> {
        let Some(container) = engine.list_containers(labels::WATCHER, Some(cluster)).await?.pop()
        else {
            return Ok(None);
        };
        let settings = container.labels.get(labels::WATCHER_SETTINGS).map_or("", String::as_str);
        let settings = serde_json::from_str(settings)
            .wrap_err_with(|| format!("cannot read the settings of {}", container.name))?;
        let node = Node::new(engine.clone(), container.id.clone(), &container.name);
        Ok(Some(Self { cluster: cluster.to_owned(), container, settings, node }))
    }

    /// Returns the state that the cluster is in, or is passing into or out of.
    pub fn sleep(&self) -> Sleep {
        let has_name = |state: &Sleep| state.container_name(&self.cluster) == self.container.name;
        [Sleep::Light, Sleep::Deep].into_iter().find(has_name).unwrap_or(Sleep::Awake)
    }

    pub async fn last_use(&self) -> Result<Option<Timestamp>> {
        Ok(self.node.read_text(LAST_USE).await?.map(|text| text.parse()).transpose()?)
    }

    /// Returns when the cluster will be deleted unless it is used again.
    pub async fn expiry(&self) -> Result<Option<Timestamp>> {
        let Some(ttl) = self.settings.timers.get(Timer::Ttl) else { return Ok(None) };
        Ok(self.last_use().await?.map(|used| used.checked_add(ttl)).transpose()?)
    }

    /// Starts the container unless it runs, and waits until it listens.
    pub async fn start(&self) -> Result<()> {
        let engine = self.node.engine();
        let id = self.node.id();
        match self.container.state {
            State::Running => {}
            State::Paused => engine.unpause(id).await?,
            _ => engine.start(id).await?,
        }
        engine.await_log_line(id, |line| line == READY, deadline::secs(60)).await
    }

    /// Returns once the cluster is in this state.
    pub async fn ask(&self, wanted: Sleep) -> Result<()> {
        let ask = async {
            let mut tunnel = match self.node.dial("127.0.0.1", PORT).await {
                Err(_) => {
                    self.start().await?;
                    self.node.dial("127.0.0.1", PORT).await?
                }
                Ok(tunnel) => tunnel,
            };
            tunnel.write_all(format!("{}\n", serde_json::to_string(&wanted)?).as_bytes()).await?;
            tunnel.flush().await?;
            let answer = BufReader::new(tunnel).lines().next_line().await?;
            let answer = answer.ok_or_else(|| eyre!("{} has ended", self.container.name))?;
            Ok(serde_json::from_str::<Option<String>>(&answer)?)
        };
        // Pods may have grace periods of many minutes.
        let limit = Duration::from_secs(3600);
        let log = format!("`docker logs {}` says what it did", self.container.id);
        let refusal = deadline::within(limit, "the cluster's watcher", ask).await.hint(log)?;
        refusal.map_or(Ok(()), |why| Err(eyre!(why)))
    }
}

/// Returns the state of a cluster's sleep.
pub async fn sleep_of(engine: &Engine, cluster: &str) -> Result<Sleep> {
    Ok(Watcher::find(engine, cluster).await?.map_or(Sleep::Awake, |watcher| watcher.sleep()))
}

/// Wakes a cluster, and returns whether it was asleep. It then stays awake under a lock or a running exec.
pub async fn wake(engine: &Engine, cluster: &str) -> Result<bool> {
    let watcher = Watcher::find(engine, cluster).await?;
    let Some(watcher) = watcher.filter(|watcher| watcher.sleep() != Sleep::Awake) else {
        return Ok(false);
    };
    let woken = Box::pin(watcher.ask(Sleep::Awake)).await;
    woken.map(|()| true).wrap_err_with(|| format!("cannot wake cluster {cluster:?}"))
}
