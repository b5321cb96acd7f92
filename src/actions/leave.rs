//! Taking nodes out of a cluster. The container goes last, so a second try finds the node again.

use futures::FutureExt;
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::PersistentVolume;

use super::{Context, Task, balancer, quorum};
use crate::error::Result;
use crate::pipeline::Selector::{Nodes, Servers};
use crate::state;

const RESIGN: &str = "resign";

/// An API server that ends in good order takes itself out of the `kubernetes` Service. The kernel cuts
/// process names at 15 characters.
const END_COMPONENTS: &str = "systemctl stop kubelet
pkill -x 'kube-apiserver|kube-controller|kube-scheduler'
for _ in {1..30}; do pgrep -x kube-apiserver >/dev/null || break; sleep 0.1; done
pkill -KILL -x 'kube-apiserver|kube-controller|kube-scheduler' || true";

/// Takes one control plane or etcd node at a time.
pub fn tasks() -> Vec<Task> {
    vec![
        Task::on(Servers, RESIGN, "Leaving the control plane", |cx, n| resign(cx, n).boxed()),
        Task::on(Nodes, "remove", "Removing nodes", |cx, n| remove(cx, n).boxed()).after(&[RESIGN]),
    ]
}

async fn resign(cx: &Context, name: &str) -> Result<()> {
    let node = cx.node(name)?;
    let running = cx.is_running(name);
    let leave = async {
        balancer::reload(cx, &cx.spec.without(|node| node.name == name)).await?;
        if running {
            // A node that is too broken to answer must still be able to go.
            drop(
                node.command(["bash", "-c", END_COMPONENTS])
                    .deadline(crate::deadline::secs(15))
                    .output()
                    .await,
            );
        }
        quorum::remove(cx, name).await
    };
    if let Err(error) = leave.await {
        drop(balancer::reload(cx, &cx.spec).await);
        return Err(error);
    }
    // Otherwise the next leader waits until these run out.
    let holder = format!("{name}_");
    for lease in cx.api()?.select::<Lease>("metadata.namespace=kube-system").await? {
        let identity = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref());
        if identity.is_some_and(|identity| identity.starts_with(&holder)) {
            cx.api()?.delete_unchanged(&lease).await?;
        }
    }
    Ok(())
}

async fn remove(cx: &Context, name: &str) -> Result<()> {
    let api = cx.api()?;
    // A node that was cut short at its making may never have been read.
    let node_name = cx.effective(name).map_or(name, |effective| &effective.node_name);
    for claim in local_claims(&api.select("").await?, node_name) {
        cx.events.warn(format!("the data of the claim {claim} goes with {name}"));
    }
    api.delete_node(node_name).await?;
    state::remove(&cx.engine, &cx.engine.inspect(cx.node(name)?.id()).await?).await?;
    // Kubernetes would take a minute to notice, and send them traffic until then.
    let pods = api.pods_on(node_name).await?;
    try_join_all(pods.iter().map(|pod| api.delete_pod(pod, true))).await?;
    cx.events.notice(format!("   deleted {name}"));
    Ok(())
}

/// The claims whose volumes only this node can serve.
fn local_claims(volumes: &[PersistentVolume], node: &str) -> Vec<String> {
    let claim = |volume: &PersistentVolume| {
        let spec = volume.spec.as_ref()?;
        let terms = &spec.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms;
        let mut rules = terms.iter().flat_map(|term| term.match_expressions.iter().flatten());
        let claim = spec
            .claim_ref
            .as_ref()
            .filter(|_| rules.any(|rule| rule.values == Some(vec![node.into()])))?;
        Some(format!("{}/{}", claim.namespace.as_ref()?, claim.name.as_ref()?))
    };
    volumes.iter().filter_map(claim).collect()
}
