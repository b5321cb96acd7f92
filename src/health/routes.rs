//! Setting the nodes' routes to each other's pods, which kindnet does up to ten seconds late.

use futures::future::join_all;

use crate::base::deadline;
use crate::base::error::Result;
use crate::base::script::script;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::render::pod_routes::{self, Node};

/// Returns each machine's outcome. The network add-on takes over the routes that it finds.
pub async fn set(machines: &[&KubeadmNode], nodes: &[Node]) -> Vec<Result<()>> {
    let on = async |machine: &&KubeadmNode| {
        let routes = pod_routes::wanted(nodes, &machine.effective.node_name);
        if routes.is_empty() {
            return Ok(());
        }
        let command =
            machine.node.command(script!("set-routes")).args([pod_routes::commands(&routes)]);
        command.deadline(deadline::secs(20)).run().await.map(drop)
    };
    join_all(machines.iter().map(on)).await
}
