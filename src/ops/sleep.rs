//! Putting a cluster to sleep, and setting its timers. Its watcher does the work.

use super::transaction::Request;
use crate::base::error::{Hint, Result, WrapErr, eyre, unless_interrupted, with_cleanup};
use crate::config::{ClusterSpec, Timer, Timers};
use crate::engine::{ContainerSpec, Engine, Privileges, SOCKET, SOCKET_VARIABLE};
use crate::image::Agent;
use crate::node::{Files, Node};
use crate::provision::agent;
use crate::state::watcher::{Settings, Sleep, Watcher};
use crate::state::{Cluster, labels};

fn ensure_one_engine(spans_engines: bool) -> Result<()> {
    match spans_engines {
        true => Err(eyre!("a cluster with `engines` can neither sleep nor expire")
            .hint("`kindrs stop cluster` frees its machines")),
        false => Ok(()),
    }
}

/// Refuses timers that this cluster could not have, before it is made.
pub async fn check(engine: &Engine, spec: &ClusterSpec, timers: &Timers) -> Result<()> {
    if timers.any_is_on() {
        ensure_one_engine(spec.spans_engines())?;
        agent::find(engine).await.wrap_err("cannot turn on sleep or `ttl`")?;
    }
    Ok(())
}

/// Returns whether the cluster was not sleeping that deeply yet.
pub async fn sleep(request: &Request<'_>, depth: Sleep) -> Result<bool> {
    let &Request { engine, name, executor, .. } = request;
    let cluster = Cluster::open(engine, name).await?;
    if !cluster.members.iter().any(|member| member.is_up()) {
        return Err(eyre!("cluster {name:?} is stopped")
            .hint(format!("`kindrs start cluster --name {name}` starts it")));
    }
    let watcher = match Watcher::find(engine, name).await? {
        Some(watcher) => watcher,
        None => request.locked(async |_| post(&cluster, &Settings::default()).await).await?,
    };
    let asked = unless_interrupted(&executor.interrupt, Box::pin(watcher.ask(depth))).await;
    asked
        .map(|()| watcher.sleep() < depth)
        .wrap_err(format!("cluster {name:?} cannot sleep"))
        .hint("a cluster sleeps once all its nodes run and no client is connected")
}

/// A change of a cluster's timers.
pub struct Retiming {
    old: Timers,
    new: Settings,
}

impl Retiming {
    /// A timer that `wishes` does not name stays if a flag has set it, or if `is_partial`.
    pub async fn plan(request: &Request<'_>, wishes: &Timers, is_partial: bool) -> Result<Self> {
        let watcher = Watcher::find(request.engine, request.name).await?;
        let Settings { timers: old, lease } = watcher.map(|it| it.settings).unwrap_or_default();
        let kept = if is_partial { old.clone() } else { old.clone().of_flags() };
        Ok(Self { old, new: Settings { timers: kept.with(wishes), lease } })
    }

    /// Describes each difference on a line.
    pub fn entries(&self) -> Vec<String> {
        let entry = |timer: Timer| match self.new.timers.text(timer) {
            new if new == self.old.text(timer) => None,
            Some(delay) => Some(format!("set {} to {delay}", timer.field())),
            None => Some(format!("turn off {}", timer.field())),
        };
        Timer::ALL.into_iter().filter_map(entry).collect()
    }

    pub async fn carry_out(&self, request: &Request<'_>) -> Result<()> {
        if self.old == self.new.timers {
            return Ok(());
        }
        let replace = request.locked(async |tx| {
            if let Some(old) = Watcher::find(request.engine, request.name).await? {
                request.engine.remove(&old.container.id).await?;
            }
            if self.new.timers.any_is_on() {
                post(&tx.env.cluster().await?, &self.new).await?;
            }
            Ok(())
        });
        replace
            .await
            .wrap_err(format!("cluster {:?} runs, but its timers are not set", request.name))
    }
}

/// Starts the watcher of a cluster that has none.
pub(super) async fn post(cluster: &Cluster, settings: &Settings) -> Result<Watcher> {
    ensure_one_engine(cluster.roster.is_some())?;
    let engine = cluster.primary_engine()?;
    let name = &cluster.name;
    let program = agent::find(engine).await?;
    let labels = [
        (labels::HELPER, name.clone()),
        (labels::WATCHER, name.clone()),
        (labels::WATCHER_SETTINGS, serde_json::to_string(settings)?),
    ];
    let spec = ContainerSpec {
        name: Sleep::Awake.container_name(name),
        image: cluster.any_image().await?,
        labels: labels.map(|(key, value)| (key.to_owned(), value)).into(),
        env: vec![("DOCKER_HOST".into(), format!("unix://{SOCKET}"))],
        entrypoint: Some(vec![Agent::program(), "watch".into(), name.clone()]),
        stop_signal: Some("SIGTERM".into()),
        privileges: Privileges::Node,
        has_socket: true,
        sees_processes: true,
        ..ContainerSpec::default()
    };
    let socket = format!(
        "its watcher needs the engine's socket; {SOCKET_VARIABLE} gives its path on the engine's machine"
    );
    let id = engine.create_container(&spec).await.hint(&socket)?;
    let start = async {
        program.copy_to(&Node::new(engine.clone(), id.clone(), &spec.name), Files::new()).await?;
        let watcher = Watcher::find(engine, name).await?;
        let watcher = watcher.ok_or_else(|| eyre!("{} was removed", spec.name))?;
        watcher.start().await.hint(&socket)?;
        engine.keep_running(&id).await.map(|()| watcher)
    };
    match Box::pin(start).await {
        Err(error) => with_cleanup(Err(error), engine.remove(&id).await),
        started => started,
    }
}
