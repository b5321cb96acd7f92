//! Starting, stopping and removing containers.

use std::time::Duration;

use bollard::{models, query_parameters as query};
use futures::future::try_join_all;

use super::Engine;
use super::container::short;
use super::request::{call, call_within, found, refusal, refused_with, url_safe};
use crate::base::deadline;
use crate::base::error::Result;

/// A container could not start because a host port is taken. Holds the engine's words.
#[derive(Clone, Debug, thiserror::Error)]
#[error("a host port is in use: {0}")]
pub struct PortInUse(pub String);

impl Engine {
    /// Starts a container. Fails with [`PortInUse`] when a published port is taken.
    pub async fn start(&self, id: &str) -> Result<()> {
        self.start_attached(id).await.map_err(|error| {
            let taken = refused_with(&error, &["already allocated", "address already in use"]);
            match refusal(&error) {
                Some(said) if taken => {
                    let detail = said.message.rsplit_once("): ").map_or(&*said.message, |s| s.1);
                    PortInUse(detail.to_owned()).into()
                }
                _ => error,
            }
        })
    }

    /// Starts a container, and in a swarm tries up to three times. A start fails while the engine
    /// drops an unused overlay, or while the swarm elects a leader.
    async fn start_attached(&self, id: &str) -> Result<()> {
        let passing = ["attaching to network failed", "attach to network", "failed to get network"];
        let mut attempts = if self.facts().swarm.is_some() { 3 } else { 1 };
        loop {
            attempts -= 1;
            let request = self.docker.start_container(url_safe(id)?, None);
            match call(&format!("start container {}", short(id)), request).await {
                Err(error) if attempts > 0 && refused_with(&error, &passing) => {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                other => return other,
            }
        }
    }

    /// Asks the container to stop, and kills it after `timeout`.
    pub async fn stop(&self, id: &str, timeout: Duration) -> Result<()> {
        let options =
            query::StopContainerOptions { t: timeout.as_secs().try_into().ok(), signal: None };
        let request = self.docker.stop_container(url_safe(id)?, Some(options));
        let what = format!("stop container {}", short(id));
        self.shared.stopping.lock().await.insert(id.to_owned());
        let stop = call_within(timeout + deadline::secs(120), &what, request);
        // A node halts within seconds.
        let patience = timeout.min(deadline::secs(6)) + deadline::secs(2);
        let stopped = Box::pin(self.thawing(id, patience, stop)).await;
        self.shared.stopping.lock().await.remove(id);
        stopped
    }

    /// Ends every process of the container at once. The engine does not start it again.
    pub async fn kill(&self, id: &str) -> Result<()> {
        let kill = async {
            let request = self.docker.kill_container(url_safe(id)?, None);
            call(&format!("kill container {}", short(id)), request).await?;
            // Podman returns before the container has ended.
            self.stop(id, Duration::ZERO).await
        };
        Box::pin(self.thawing(id, Duration::from_secs(3), kill)).await
    }

    /// Hastens the stops whose callers were cancelled, and waits for them. Such a container goes on
    /// halting but counts as running, so nobody would start it.
    pub async fn finish_stops(&self) -> Result<()> {
        let peers = self.connected_peers().await;
        try_join_all(peers.iter().chain([self]).map(Self::finish_own_stops)).await.map(drop)
    }

    async fn finish_own_stops(&self) -> Result<()> {
        let ids = self.shared.stopping.lock().await.clone();
        let finish = async |id: &String| found(self.stop(id, deadline::secs(2)).await);
        try_join_all(ids.iter().map(finish)).await.map(drop)
    }

    /// Removes a container in any state, with its anonymous volumes. An absent one is fine.
    pub async fn remove(&self, id: &str) -> Result<()> {
        // Docker gives up ten seconds after its kill.
        Box::pin(self.thawing(id, Duration::from_secs(3), self.remove_at_once(id))).await
    }

    pub(super) async fn remove_at_once(&self, id: &str) -> Result<()> {
        let what = format!("remove container {}", short(id));
        let options = query::RemoveContainerOptions { force: true, v: true, link: false };
        deadline::within(deadline::secs(300), &format!("the engine to {what}"), async {
            // Where Docker kills, Podman asks the container to stop and waits ten seconds.
            if self.facts().podman {
                let at_once = query::StopContainerOptions { t: Some(0), signal: None };
                // The removal reports whatever matters.
                self.docker.stop_container(url_safe(id)?, Some(at_once)).await.ok();
            }
            loop {
                let request = self.docker.remove_container(url_safe(id)?, Some(options.clone()));
                match found(call_within(Duration::MAX, &what, request).await) {
                    Err(error) if refused_with(&error, &["already in progress"]) => {
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                    other => return other.map(drop),
                }
            }
        })
        .await
    }

    pub async fn rename(&self, id: &str, name: &str) -> Result<()> {
        let options = query::RenameContainerOptions { name: name.to_owned() };
        let request = self.docker.rename_container(url_safe(id)?, options);
        call(&format!("rename container {} to {name}", short(id)), request).await
    }

    /// Freezes every process in the container.
    pub async fn pause(&self, id: &str) -> Result<()> {
        let request = self.docker.pause_container(url_safe(id)?);
        call(&format!("pause container {}", short(id)), request).await
    }

    pub async fn unpause(&self, id: &str) -> Result<()> {
        let request = self.docker.unpause_container(url_safe(id)?);
        call(&format!("unpause container {}", short(id)), request).await
    }

    /// Has the engine start the container after a crash or a reboot, unless it was stopped.
    pub async fn keep_running(&self, id: &str) -> Result<()> {
        let name = Some(models::RestartPolicyNameEnum::UNLESS_STOPPED);
        let restart_policy = Some(models::RestartPolicy { name, maximum_retry_count: None });
        let body = models::ContainerUpdateBody { restart_policy, ..Default::default() };
        let request = self.docker.update_container(url_safe(id)?, body);
        let updated =
            call(&format!("set the restart policy of container {}", short(id)), request).await;
        // Podman 4 has no such request.
        if self.facts().podman { found(updated).map(drop) } else { updated }
    }
}
