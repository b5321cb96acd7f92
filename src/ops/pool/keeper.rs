//! A pool is one container on the engine. It holds the pool's settings, its config and a lock for each
//! cluster, and deletes the clusters once nobody uses them. So nothing has to run on the user's machine.

use std::time::Duration;

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use crate::base::deadline;
use crate::base::error::{self, Hint, Result, WrapErr, eyre, with_cleanup};
use crate::base::script::script;
use crate::config::ClusterSpec;
use crate::engine::{
    Container, ContainerSpec, Engine, Exec, Frame, NameInUse, SOCKET_VARIABLE, State,
};
use crate::node::{Files, Node};
use crate::state::{labels, stored};
use crate::tasks::reaper;

const SPEC: &str = "/pool/spec.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub size: usize,
    pub ttl_seconds: u64,
    /// Begins the names of its clusters. It has a random part, so that no cluster of the user's is taken for one.
    pub(super) prefix: String,
    /// A digest of all that goes into its clusters.
    pub(super) digest: String,
    pub(super) uses_setup_cache: bool,
}

#[derive(Clone)]
pub struct Pool {
    pub name: String,
    pub settings: Settings,
    pub(super) container: Container,
    pub(super) keeper: Node,
}

/// The hold on one cluster of a pool. It ends with the connection, and so with this process.
pub(super) struct Claim {
    exec: Exec,
    received: Vec<u8>,
}

fn container_name(pool: &str) -> String {
    format!("kindrs_pool-{pool}")
}

impl Settings {
    pub fn clusters(&self) -> impl Iterator<Item = String> {
        (1..=self.size).map(|number| format!("{}{number}", self.prefix))
    }
}

impl Pool {
    fn read(engine: &Engine, container: Container) -> Result<Self> {
        let label = |key| {
            container
                .labels
                .get(key)
                .ok_or_else(|| eyre!("{} is not a container of kindrs", container.name))
        };
        let settings = serde_json::from_str(label(labels::POOL_SETTINGS)?);
        let name = label(labels::POOL)?.clone();
        let settings = settings.wrap_err_with(|| format!("cannot read the pool {name:?}"))?;
        let keeper = Node::new(engine.clone(), container.id.clone(), &container.name);
        Ok(Self { name, settings, container, keeper })
    }

    pub async fn all(engine: &Engine) -> Result<Vec<Self>> {
        let keepers = engine.list_containers(labels::POOL, None).await?;
        keepers.into_iter().map(|container| Self::read(engine, container)).collect()
    }

    pub async fn find(engine: &Engine, name: &str) -> Result<Option<Self>> {
        engine
            .find(&container_name(name))
            .await?
            .map(|container| Self::read(engine, container))
            .transpose()
    }

    pub async fn open(engine: &Engine, name: &str) -> Result<Self> {
        Self::find(engine, name).await?.ok_or_else(|| {
            eyre!("there is no pool named {name:?}").hint(format!(
                "an unused pool removes itself; `kindrs pool create {name} --size 2` makes one"
            ))
        })
    }

    /// Makes a pool without clusters. Returns `None` if the name is taken.
    pub(super) async fn start(
        engine: &Engine,
        name: &str,
        settings: &Settings,
        image: String,
        spec: &ClusterSpec,
    ) -> Result<Option<Self>> {
        let keep = script!("keep-pool", using "engine.sh");
        let container = ContainerSpec {
            name: container_name(name),
            image,
            labels: [
                (labels::POOL.into(), name.into()),
                (labels::POOL_SETTINGS.into(), serde_json::to_string(settings)?),
            ]
            .into(),
            ..reaper::deleting(
                engine,
                keep,
                settings.ttl_seconds.to_string(),
                settings.clusters().collect(),
            )
        };
        let socket = format!(
            "a pool needs the engine's socket; set {SOCKET_VARIABLE} to its path on the engine's machine"
        );
        let held = match engine.hold(&container).await {
            Err(error) if error::is::<NameInUse>(&error) => return Ok(None),
            held => held.hint(&socket)?,
        };
        let start = async {
            let pool = Self::read(engine, engine.inspect(&held.id).await?)?;
            pool.keeper.write(&Files::new().file(SPEC, 0o600, stored::encode(spec)?)).await?;
            engine.start(&held.id).await?;
            engine
                .await_log_line(&held.id, |line| line.contains("keeping"), deadline::secs(60))
                .await
                .hint(&socket)?;
            engine.keep_running(&held.id).await?;
            Self::read(engine, engine.inspect(&held.id).await?)
        };
        match start.await {
            Err(error) => with_cleanup(Err(error), held.release().await),
            started => started.map(Some),
        }
    }

    /// Returns the pool once its container runs. Returns `None` if it has gone, or its maker was killed.
    pub(super) async fn running(self) -> Result<Option<Self>> {
        let engine = &self.keeper.engine().clone();
        let end = tokio::time::Instant::now() + deadline::secs(15);
        let mut found = Some(self);
        while let Some(pool) = found.as_ref().filter(|pool| pool.container.state != State::Running)
        {
            match pool.container.state {
                State::Exited => engine.start(&pool.container.id).await?,
                State::Created if tokio::time::Instant::now() > end => {
                    engine.remove(&pool.container.id).await?
                }
                state if tokio::time::Instant::now() > end => {
                    return Err(eyre!("the container {} is {state}", pool.container.name)
                        .hint(format!("run `kindrs pool delete {}`", pool.name)));
                }
                _ => {}
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
            found = Self::find(engine, &pool.name).await?;
        }
        Ok(found)
    }

    pub(super) async fn spec(&self) -> Result<ClusterSpec> {
        stored::decode(
            &self.keeper.read(SPEC).await?.ok_or_else(|| eyre!("the pool has no config"))?,
        )
    }

    /// Waits for a free cluster among these, and returns its name and its last holder's note. Returns
    /// `None` if the pool has ended. Has no timeout; the caller must set one.
    pub(super) async fn claim(
        &self,
        numbers: std::ops::RangeInclusive<usize>,
    ) -> Result<Option<(Claim, String, String)>> {
        let args = script!("lease")
            .map(String::from)
            .into_iter()
            .chain(numbers.map(|number| number.to_string()));
        let engine = self.keeper.engine();
        let exec = match engine.exec(self.keeper.id(), &args.collect::<Vec<_>>(), true).await {
            Err(_)
                if engine
                    .find(self.keeper.id())
                    .await?
                    .is_none_or(|now| now.state != State::Running) =>
            {
                return Ok(None);
            }
            exec => exec?,
        };
        let mut claim = Claim { exec, received: Vec::new() };
        let Some(number) = claim.next().await else { return Ok(None) };
        let Some(note) = claim.next().await else { return Ok(None) };
        Ok(Some((claim, format!("{}{number}", self.settings.prefix), note)))
    }

    /// Returns the file in its container that a lease of this cluster holds locked.
    pub(super) fn lock_file(&self, cluster: &str) -> String {
        format!("/pool/{}.lock", cluster.strip_prefix(&self.settings.prefix).unwrap_or(cluster))
    }

    /// Returns how many clusters are ready, and how many are leased.
    pub async fn usage(&self) -> Result<(usize, usize)> {
        let states = self.keeper.command(script!("pool-usage")).run().await?;
        let count = |state| states.lines().filter(|line| *line == state).count();
        Ok((count("ready"), count("leased")))
    }

    /// Has the pool refuse new leases, and take no cluster back.
    pub(super) async fn close(&self) -> Result<()> {
        self.keeper.write(&Files::new().file("/pool/closed", 0o644, "")).await
    }
}

impl Claim {
    /// Returns `None` once the connection has ended.
    async fn next(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.received.iter().position(|byte| *byte == 0) {
                let text: Vec<_> = self.received.drain(..=end).take(end).collect();
                return Some(String::from_utf8_lossy(&text).into_owned());
            }
            if let Frame::Stdout(bytes) = self.exec.output.try_next().await.ok()?? {
                self.received.extend(bytes);
            }
        }
    }

    /// Frees the cluster as ready. Returns false if the pool has ended meanwhile.
    pub async fn release(&mut self, note: &str) -> Result<bool> {
        let release = async {
            let sent = self
                .exec
                .input
                .write_all(format!("{note}\0").as_bytes())
                .await
                .and(self.exec.input.flush().await);
            Ok(sent.is_ok() && self.next().await.is_some())
        };
        deadline::within(deadline::secs(30), "the pool", release).await
    }
}
