//! Having the engine delete a cluster once this process has ended, however it ends.
//!
//! A reaper is a container with the engine's socket and no network. It waits for the end of its input,
//! which this process holds open. So nothing has to stay behind on the user's machine.

use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::base::deadline;
use crate::base::error::{Report, Result, WrapErr, all_ok, message};
use crate::base::script::script;
use crate::config::ClusterSpec;
use crate::engine::{Bind, ContainerSpec, Engine, Facts, Held, SOCKET_VARIABLE};
use crate::image;
use crate::provision::Env;
use crate::state::labels;

/// The reapers of one cluster, one on each of its engines. Dropping them sets them to work.
#[derive(Default)]
pub struct Reapers(Mutex<Vec<Reaper>>);

struct Reaper {
    held: Held,
    start: JoinHandle<()>,
}

impl Reapers {
    /// Starts a reaper on each engine. Call it under the lock, once the name is known to be free.
    /// `front` has the `image`.
    pub async fn post(
        &self,
        env: &Env,
        spec: &ClusterSpec,
        front: &Engine,
        image: &str,
    ) -> Result<()> {
        self.dismiss().await?;
        let mut engines =
            try_join_all(spec.engines.iter().map(|other| env.engine.peer(other))).await?;
        if !engines.iter().any(|engine| engine.is(&env.engine)) {
            engines.push(env.engine.clone());
        }
        for engine in engines {
            let image = image::share(front, image, &engine, &image::silent()).await?;
            let reaper = Reaper::post(env, engine, image).await;
            self.0.lock().await.extend(reaper);
        }
        Ok(())
    }

    /// Removes the reapers, and leaves the cluster as it is.
    pub async fn dismiss(&self) -> Result<()> {
        let reapers = std::mem::take(&mut *self.0.lock().await);
        reapers.iter().for_each(|reaper| reaper.start.abort());
        all_ok(join_all(reapers.iter().map(|reaper| reaper.held.release())).await)
    }
}

/// Describes a container whose script deletes clusters. It gets `first`, the script that thaws pods, and the `rest`.
pub fn deleting(
    engine: &Engine,
    script: [&str; 4],
    first: String,
    rest: Vec<String>,
) -> ContainerSpec {
    let [.., thaw, _] = script!("thaw-pods");
    let &Facts { cgroup_v2, rootless, .. } = engine.facts();
    ContainerSpec {
        entrypoint: Some(script.map(String::from).into()),
        command: Some([vec![first, thaw.into()], rest].concat()),
        binds: Vec::from_iter((!cgroup_v2 && !rootless).then(Bind::freezer)),
        has_socket: true,
        // An engine that shuts down must not wait for it.
        stop_signal: Some("SIGKILL".into()),
        ..ContainerSpec::default()
    }
}

impl Reaper {
    /// Starts a reaper in the background. The cluster works without one, so a failure is only a
    /// warning.
    async fn post(env: &Env, engine: Engine, image: String) -> Option<Self> {
        let name = &env.name;
        let events = env.events().clone();
        let warn = Arc::new(move |error: Report| {
            events.warn(format!(
                "if this process is killed, the cluster will stay: {}\nSet {SOCKET_VARIABLE} to the path of the engine's socket on its own machine.",
                message(&error)
            ));
        });
        let spec = ContainerSpec {
            name: format!("{name}_reaper-{}", env.run),
            image,
            labels: [labels::HELPER, labels::REAPER].map(|key| (key.into(), name.clone())).into(),
            ..deleting(&engine, script!("reap", using "engine.sh"), name.clone(), Vec::new())
        };
        let held = engine.hold(&spec).await.map_err(&*warn).ok()?;
        let id = held.id.clone();
        let start = tokio::spawn(async move {
            let started = async {
                engine.start(&id).await?;
                engine
                    .await_log_line(&id, |line| line.contains("watching"), deadline::secs(60))
                    .await
            };
            started.await.wrap_err("its reaper does not run").unwrap_or_else(&*warn);
        });
        Some(Self { held, start })
    }
}
