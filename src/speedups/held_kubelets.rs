//! Starts workers' kubelets only once the API serves, and only a few at a time.
//!
//! A kubelet that finds no API backs off for seconds. Dozens that start at once would also starve the API
//! server for which they wait. See `registerWithAPIServer` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kubelet_node_status.go>.

use std::cell::OnceCell;

use tokio::sync::Semaphore;

use super::speedup::{About, Speedup};
use crate::config::{ClusterSpec, Role};
use crate::node::Files;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::kubelet;
use crate::provision::new_nodes::NodeTask;
use crate::render::paths::HOLD;
use crate::tasks::create::Base;

pub const ABOUT: About = About { name: "held-kubelets", checked: Some(29..=37) };

#[derive(Default)]
pub struct HeldKubelets {
    turns: OnceCell<Semaphore>,
}

impl Extension for HeldKubelets {
    fn node_files(&self, node: &KubeadmNode, files: Files) -> Files {
        if node.spec.role == Role::Worker { files.file(HOLD, 0o644, "") } else { files }
    }
}

impl Speedup for HeldKubelets {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tasks(&self, spec: &ClusterSpec, base: &Base) -> Vec<NodeTask<'_>> {
        let task = NodeTask::new("kubelet", "Starting workers").waits().unbounded();
        let task = task.on(spec.names_with(&[Role::Worker])).after_own(base.kubelets);
        vec![task.after([base.serving, base.balancer]).before_own(base.join).run(
            async |new, name| {
                let turns = self.turns.get_or_init(|| Semaphore::new(new.env.executor.pool));
                let _turn = turns.acquire().await?;
                let worker = new.machines.get(name)?;
                ABOUT.log_use(name);
                kubelet::release(worker).await?;
                kubelet::await_node(worker, new.first()?.api().await?).await
            },
        )]
    }
}
