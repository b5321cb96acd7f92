//! Getting past frozen processes in a container that has to end.
//!
//! On cgroup v1, runc freezes a pod while it changes the pod's settings. If the node is killed just then,
//! the pod's processes cannot die, and the container never exits.

use std::pin::pin;
use std::time::Duration;

use super::{Bind, ContainerSpec, Engine, Privileges, State};
use crate::base::error::{Result, message, with_cleanup};
use crate::base::script::script;
use crate::base::{deadline, verbose};

const HIERARCHY: &str = "/freezer";

impl Bind {
    /// Gives a container the freezer hierarchy of cgroup v1, as `/freezer`.
    pub fn freezer() -> Self {
        Self {
            host: "/sys/fs/cgroup/freezer".into(),
            container: HIERARCHY.into(),
            options: Vec::new(),
        }
    }
}

impl Engine {
    /// Awaits `ending`, and thaws the container's pods whenever it still runs after `patience`.
    pub(super) async fn thawing(
        &self,
        id: &str,
        mut patience: Duration,
        ending: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut ending = pin!(ending);
        while !self.facts().cgroup_v2 {
            if let Ok(ended) = tokio::time::timeout(patience, &mut ending).await {
                return ended;
            }
            let thaw = deadline::within(deadline::secs(20), "a thaw", self.thaw_pods(id));
            if let Err(error) = thaw.await {
                tracing::debug!(target: verbose::STEPS, "cannot thaw pods: {}", message(&error));
            }
            patience = Duration::from_secs(4);
        }
        ending.await
    }

    /// Thaws the pods from a helper container, as a container that is exiting takes no exec.
    async fn thaw_pods(&self, id: &str) -> Result<()> {
        let is_up = |state| matches!(state, State::Running | State::Paused);
        let Some(container) = self.find(id).await?.filter(|found| is_up(found.state)) else {
            return Ok(());
        };
        let command = script!("thaw-pods").into_iter().chain([HIERARCHY, &container.id]);
        let spec = ContainerSpec {
            name: format!("kindrs-thaw-{:08x}", rand::random::<u32>()),
            image: container.image_id.clone(),
            entrypoint: Some(command.map(String::from).collect()),
            privileges: Privileges::Files,
            binds: vec![Bind::freezer()],
            ..ContainerSpec::default()
        };
        let helper = Box::pin(self.hold(&spec)).await?;
        let run = async {
            helper.start().await?;
            helper.ended.cancelled().await;
            Ok(())
        };
        with_cleanup(run.await, self.remove_at_once(&helper.id).await)
    }
}
