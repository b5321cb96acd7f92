//! Renewing every certificate below the CAs. It needs no API, so it also revives an expired cluster.

use futures::FutureExt;

use super::kubeadm::{self, CONFIG};
use super::{Context, Task, control_plane, credentials, etcd_nodes, power, ready};
use crate::config::Role;
use crate::error::Result;
use crate::node::Files;
use crate::pipeline::Selector::{Nodes, Servers};

const SERVERS: &str = "control-plane-certs";
const KUBELETS: &str = "kubelet-certs";
const RELOAD: &str = "reload";

/// Follows `credentials::adopt`.
pub fn tasks() -> Vec<Task> {
    vec![
        Task::on(Servers, SERVERS, "Renewing control plane certificates", |cx, n| {
            server(cx, n).boxed()
        })
        .after(&[credentials::AUTHORITIES]),
        Task::on(Nodes, KUBELETS, "Renewing kubelet certificates", |cx, n| kubelet(cx, n).boxed())
            .after(&[credentials::AUTHORITIES]),
        Task::on(Nodes, RELOAD, "Restarting kubelets and controllers", |cx, n| {
            reload(cx, n).boxed()
        })
        .after_own(&[SERVERS, KUBELETS]),
        power::await_apis().after_own(&[RELOAD]),
        ready::again().after(&[RELOAD, control_plane::API]),
    ]
}

async fn server(cx: &Context, name: &str) -> Result<()> {
    if cx.node_spec(name)?.role == Role::Etcd {
        for certificate in etcd_nodes::CERTIFICATES {
            kubeadm::run(cx, name, CONFIG, &["certs", "renew", certificate]).await?;
        }
        return Ok(());
    }
    kubeadm::run(cx, name, CONFIG, &["certs", "renew", "all"]).await?;
    cx.node(name)?.write(&credentials::with_etcd_client(cx, name, Files::new())?).await
}

async fn kubelet(cx: &Context, name: &str) -> Result<()> {
    let (node, ca) = (cx.node(name)?, &cx.authorities.get()?.cluster);
    let addresses = kubeadm::addresses(&cx.spec, &cx.engine.inspect(node.id()).await?)?;
    node.write(&credentials::for_kubelet(cx, name, ca, &addresses)?).await
}

/// etcd and the API server pick up new files by themselves, so the API stays up throughout.
async fn reload(cx: &Context, name: &str) -> Result<()> {
    // The kernel cuts process names at 15 characters.
    let script = "systemctl stop kubelet; pkill -KILL -x 'kube-controller|kube-scheduler'; \
                  date -u +%Y-%m-%dT%H:%M:%S.%NZ; exec systemctl start kubelet";
    let now = cx.node(name)?.command(["sh", "-c", script]).run().await?;
    cx.member(name)?.restarted_at.fill(now.trim().parse()?);
    Ok(())
}
