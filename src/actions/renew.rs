//! Renewing every certificate below the CAs. It needs no API, so it also revives an expired cluster.

use futures::FutureExt;

use super::kubeadm::{self, CONFIG};
use super::{Context, Task, control_plane, credentials, power, ready};
use crate::error::{Result, eyre};
use crate::pipeline::Selector::{ControlPlanes, Nodes};
use crate::pki::Authority;

const OBSERVE: &str = "observe";
const CONTROL_PLANES: &str = "control-plane-certs";
const KUBELETS: &str = "kubelet-certs";
const RELOAD: &str = "reload";

pub fn tasks() -> Vec<Task> {
    vec![
        Task::on(Nodes, OBSERVE, "Reading nodes", |cx, name| {
            Box::pin(async move { kubeadm::observe(cx, cx.node(name)?).await.map(drop) })
        }),
        Task::on(
            ControlPlanes,
            CONTROL_PLANES,
            "Renewing control plane certificates",
            |cx, name| {
                Box::pin(async move {
                    kubeadm::run(cx, name, CONFIG, &["certs", "renew", "all"]).await.map(drop)
                })
            },
        ),
        Task::on(Nodes, KUBELETS, "Renewing kubelet certificates", |cx, n| kubelet(cx, n).boxed())
            .after(&[OBSERVE]),
        Task::on(Nodes, RELOAD, "Restarting kubelets and controllers", |cx, n| {
            reload(cx, n).boxed()
        })
        .after_own(&[CONTROL_PLANES, KUBELETS]),
        power::await_apis().after_own(&[RELOAD]),
        ready::again().after(&[RELOAD, control_plane::API]),
    ]
}

async fn kubelet(cx: &Context, name: &str) -> Result<()> {
    let first = cx.first_control_plane()?;
    let directory = &cx.effective(first)?.certificates_dir;
    let (cert, key) = (format!("{directory}/ca.crt"), format!("{directory}/ca.key"));
    let ca = credentials::read_pair(cx.node(first)?, &cert, &key).await?;
    let ca = Authority::load(ca.ok_or_else(|| eyre!("{first} has no {cert}"))?)?;
    let node = cx.node(name)?;
    let addresses = kubeadm::addresses(&cx.spec, &cx.engine.inspect(node.id()).await?)?;
    node.write(&credentials::for_kubelet(cx, name, &ca, &addresses)?).await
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
