//! Starting the first controller manager and scheduler at the moment at which they can work.

use std::time::Duration;

use k8s_openapi::api::rbac::v1::ClusterRole;
use tokio_util::sync::CancellationToken;

use crate::base::deadline;
use crate::base::error::Result;
use crate::base::wait::{self, Check};
use crate::provision::control_plane::{Attempt, load_until, release};
use crate::provision::ids::API_SECS;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::probe;
use crate::render::components::{CONTROLLERS, MANAGER, SCHEDULER};
use crate::render::paths::MANAGER_LOGIN_LINK;

pub(super) struct FirstControllers {
    /// A resumed creation has no race to win, and starts both at the end.
    attempt: Attempt,
    manager_due: CancellationToken,
}

impl FirstControllers {
    pub fn new(attempt: Attempt) -> Self {
        Self { attempt, manager_due: CancellationToken::new() }
    }

    /// A controller manager takes seconds to load, and then asks only once a second whether the API
    /// works. So it loads beside the API server, and is held at the last file that it reads until `start`.
    pub async fn load_manager(&self, machine: &KubeadmNode) -> Result<()> {
        if self.attempt == Attempt::Resumed {
            return Ok(());
        }
        // Until then, the API server's own container needs the processor more.
        probe::until(&machine.node, &["port", &machine.effective.api_port.to_string()]).await?;
        let last_read = ("authorization-kubeconfig", MANAGER_LOGIN_LINK);
        load_until(machine, MANAGER, last_read, &self.manager_due).await
    }

    pub async fn start_scheduler(&self, machine: &KubeadmNode) -> Result<()> {
        if self.attempt == Attempt::Resumed {
            return Ok(());
        }
        await_roles(machine).await?;
        release(machine, &[SCHEDULER], self.attempt).await
    }

    /// Lets whichever of them still waits go to work.
    pub async fn start(&self, machine: &KubeadmNode) -> Result<()> {
        if self.attempt == Attempt::Resumed {
            return release(machine, &CONTROLLERS, self.attempt).await;
        }
        self.manager_due.cancel();
        Ok(())
    }
}

/// A scheduler that asks before it has the right waits seconds to ask again. The API server makes this
/// role partway through its built-in ones, and the rest take less time than the scheduler's start.
async fn await_roles(machine: &KubeadmNode) -> Result<()> {
    let api = machine.api().await?;
    let check = async || {
        let is_due = api.has::<ClusterRole>("system:kube-scheduler").await.unwrap_or(false)
            || api.failing_checks().await.is_ok_and(|failing| failing.is_empty());
        Ok(if is_due { Check::Done(()) } else { Check::NotYet("it has not made them".to_owned()) })
    };
    let pause = Duration::from_millis(100);
    wait::until("the API server's roles", deadline::secs(API_SECS), pause, check).await
}
