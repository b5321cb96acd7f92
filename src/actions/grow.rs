//! Adding nodes to a running cluster, with the tasks that make a new one.

use futures::FutureExt;

use super::control_plane::{self, ETCD, Stage};
use super::{Context, Task, balancer, join, kubeadm, nodes, quorum};
use crate::config::Role;
use crate::error::{Hint, Result, eyre};
use crate::pipeline::Selector::{ControlPlanes, Nodes, Servers};

const ADMIT: &str = "admit";
const VOTE: &str = "vote";
const COMPONENTS: &str = "components";
/// How many minor versions a kubelet may be behind the API server.
pub(super) const KUBELET_SKEW: u64 = 3;

/// Follows `prepare::tasks` and `credentials::adopt`. etcd takes one new member at a time.
pub fn tasks() -> Vec<Task> {
    let api = Task::on(ControlPlanes, control_plane::API, "Waiting for the API server", |cx, n| {
        control_plane::first_boot(cx, n, Stage::Ready).boxed()
    });
    vec![
        nodes::containers(),
        nodes::booting(),
        Task::on(Nodes, ADMIT, "Making room in the cluster", |cx, n| admit(cx, n).boxed())
            .after_own(&[nodes::BOOT]),
        kubeadm::configuring().after_own(&[ADMIT]),
        Task::on(Servers, ETCD, "Starting etcd", |cx, n| control_plane::start(cx, n).boxed())
            .after_own(&[kubeadm::CONFIGURE]),
        Task::on(Servers, VOTE, "Waiting for etcd to catch up", |cx, n| {
            quorum::promote(cx, n).boxed()
        })
        .after_own(&[ETCD])
        .waits(),
        Task::on(ControlPlanes, COMPONENTS, "Starting the control plane", |cx, name| {
            Box::pin(async move {
                control_plane::manifests(cx, name, "control-plane/all").await?;
                balancer::reload(cx, &cx.spec).await
            })
        })
        .after_own(&[VOTE]),
        control_plane::waiting(api).after_own(&[COMPONENTS]),
        join::configuring(),
        join::releasing(),
        join::joining().after_own(&[ETCD]),
    ]
}

async fn admit(cx: &Context, name: &str) -> Result<()> {
    let api_version = cx.member(cx.first_control_plane()?)?.version.get()?;
    let version = cx.member(name)?.version.get()?;
    let role = cx.node_spec(name)?.role;
    let oldest =
        api_version.minor.saturating_sub(if role == Role::Worker { KUBELET_SKEW } else { 0 });
    if !(oldest..=api_version.minor).contains(&version.minor) {
        return Err(eyre!("its image has Kubernetes v{version}, which cannot join a v{api_version} cluster")
            .hint("leave the image out to get the cluster's own; `kindrs upgrade cluster` moves to a newer one"));
    }
    // A container that was removed by hand leaves its Node behind.
    cx.api()?.delete_node(&cx.effective(name)?.node_name).await?;
    quorum::add_learner(cx, name).await
}
