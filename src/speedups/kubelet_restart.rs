//! Restarts a control plane's kubelet that does not register soon after the API serves.
//!
//! Such a kubelet is backing off from the API that it had to start, and a new one registers sooner. See
//! `registerWithAPIServer` in <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kubelet_node_status.go>.

use std::time::Duration;

use super::speedup::{About, Speedup};
use crate::base::deadline;
use crate::config::{ClusterSpec, Role};
use crate::provision::extension::Extension;
use crate::provision::new_nodes::NodeTask;
use crate::tasks::create::Base;

pub const ABOUT: About = About { name: "kubelet-restart", checked: Some(29..=37) };

const PATIENCE: Duration = Duration::from_millis(2500);

pub struct KubeletRestart;

impl Extension for KubeletRestart {}

impl Speedup for KubeletRestart {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tasks(&self, spec: &ClusterSpec, base: &Base) -> Vec<NodeTask<'_>> {
        let task = NodeTask::new("late-kubelets", "Restarting late kubelets").waits();
        let task = task.on(spec.names_with(&[Role::ControlPlane, Role::Etcd]));
        vec![task.after([base.serving, base.balancer]).before_own(base.mark).run(
            async |new, name| {
                let server = new.machines.get(name)?;
                let registered = new.first()?.api().await?.await_node(&server.effective.node_name);
                if tokio::time::timeout(PATIENCE.mul_f64(deadline::scale()), registered)
                    .await
                    .is_err()
                {
                    ABOUT.log_use(name);
                    server.node.command(["systemctl", "restart", "kubelet"]).run().await?;
                }
                Ok(())
            },
        )]
    }
}
