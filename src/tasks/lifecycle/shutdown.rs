//! Ending the pods of nodes as their kubelets would, and then halting the nodes.
//!
//! A kubelet ends only pods that are deleted or evicted, and these have to come back. So kindrs stops
//! the kubelets and asks the runtime itself, while the API and DNS still work.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::HTTPGetAction;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::base::deadline;
use crate::base::error::{Result, eyre, message};
use crate::base::script::script;
use crate::health::diagnosis::Budget;
use crate::kube::escape;
use crate::node::{Dialogue, Node, PodContainer};
use crate::plan::available::Kind;
use crate::plan::shutdown::{self, EndingPod};
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::state::Member;

/// A kubelet gives a container this long after its hook, even if the grace period has passed.
const LEAST_GRACE: Duration = Duration::from_secs(2);
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// Holds back the kubelets of nodes whose pods have ended. Dropping it lets them start the pods again.
#[must_use]
pub struct HeldKubelets(Vec<(Node, Dialogue)>);

impl HeldKubelets {
    #[cfg(target_os = "linux")]
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Stops the member's container.
    pub async fn halt(&self, member: &Member) -> Result<()> {
        let Member { node, .. } = member;
        // Until systemd runs, nothing in a node listens for the stop signal.
        let listens = !member.is_node() || self.0.iter().any(|(held, _)| held.id() == node.id());
        node.engine().stop(node.id(), deadline::secs(if listens { 30 } else { 2 })).await
    }
}

/// Gives every pod on these members its hook and its grace period, and returns when all have ended.
/// A node that is too broken for that can still be halted.
pub async fn end_pods(env: &Env, members: &[&Member]) -> HeldKubelets {
    let nodes = members.iter().filter(|member| member.is_node() && member.is_up());
    let held = join_all(nodes.map(|member| hold_kubelet(&member.node))).await;
    let kubelets = HeldKubelets(held.into_iter().flatten().collect());
    let nodes: Vec<_> = kubelets.0.iter().map(|(node, _)| node).collect();
    let shutdown = Shutdown {
        env,
        budget: Budget::new(env.grace_limit.unwrap_or(Duration::MAX)),
        existing: OnceCell::new(),
    };
    tokio::select! {
        () = Box::pin(shutdown.run(&nodes)) => kubelets,
        never = shutdown.renew_leases(&nodes) => match never {},
    }
}

/// Returns `None` if systemd does not run in the node.
async fn hold_kubelet(node: &Node) -> Option<(Node, Dialogue)> {
    let hold = node.converse(script!("hold-kubelet"), deadline::secs(30)).await;
    Some((node.reusing_execs(), hold.ok()?))
}

struct Shutdown<'a> {
    env: &'a Env,
    /// The time that `--timeout` leaves.
    budget: Budget,
    existing: OnceCell<Existing<'a>>,
}

impl Shutdown<'_> {
    async fn existing(&self) -> Result<&Existing<'_>> {
        self.existing.get_or_try_init(|| Existing::read(self.env, &[])).await
    }

    async fn run(&self, nodes: &[&Node]) {
        let containers = join_all(nodes.iter().map(|node| self.workloads_on(node))).await;
        if containers.iter().all(Vec::is_empty) {
            return;
        }
        let list =
            async { self.existing().await?.api().await?.fetch_all(&Kind::Pod.path(None)).await };
        let objects =
            deadline::within(deadline::secs(5), "the API", list).await.unwrap_or_default();
        let mut pods = Vec::new();
        for (node, containers) in nodes.iter().zip(&containers) {
            pods.extend(
                shutdown::pods_to_end(containers, &objects).into_iter().map(|pod| (node, pod)),
            );
        }
        if let Some((_, slowest)) = pods.iter().max_by_key(|(_, pod)| pod.grace) {
            let limit = slowest.grace.min(self.budget.limit).as_secs();
            let status = format!("up to {limit}s, for {}", slowest.title);
            self.env.events().status(status);
        }
        for is_critical in [false, true] {
            let due = pods.iter().filter(|(_, pod)| pod.is_critical == is_critical);
            join_all(due.map(|(node, pod)| self.end_pod(node, pod))).await;
        }
    }

    async fn workloads_on(&self, node: &Node) -> Vec<PodContainer> {
        let listed = node.running_containers().await.unwrap_or_else(|error| {
            let name = node.name();
            let why = message(&error);
            self.env
                .events()
                .warn(format!("any pods on {name} get only a few seconds to end: {why}"));
            Vec::new()
        });
        listed.into_iter().filter(shutdown::is_workload).collect()
    }

    async fn end_pod(&self, node: &Node, pod: &EndingPod<'_>) {
        let grace = Budget::new(pod.grace.min(self.budget.left()));
        let warn = |what: &str, result: Result<()>| {
            if let Err(error) = result {
                self.env.events().warn(format!("{what} {}: {}", pod.title, message(&error)));
            }
        };
        let hook = async |container: &&PodContainer| {
            warn("the preStop hook of", run_hook(node, container, grace.left()).await);
        };
        let stop = async |container: &PodContainer| {
            let left = grace.left().max(LEAST_GRACE.min(self.budget.left()));
            warn("cannot end", node.stop_container(&container.id, left).await);
        };
        let main = pod.main.iter().map(async |container| {
            hook(container).await;
            stop(container).await;
        });
        tokio::join!(join_all(main), join_all(pod.sidecars.iter().map(hook)));
        for sidecar in &pod.sidecars {
            stop(sidecar).await;
        }
    }

    /// A node whose kubelet is silent for long loses its place in Services, and then its pods.
    async fn renew_leases(&self, nodes: &[&Node]) -> Infallible {
        let renew = async |node: &&Node| {
            let existing = self.existing().await?;
            let name = escape(&existing.machine(node.name())?.effective.node_name);
            let patch = json!({"spec": {"renewTime": format!("{:.6}", Timestamp::now())}});
            existing.api().await?.merge(&format!("{LEASES}/{name}"), &patch).await
        };
        loop {
            tokio::time::sleep(Duration::from_secs(10)).await;
            // Without an API, nothing acts on the leases either.
            join_all(nodes.iter().map(renew)).await;
        }
    }
}

async fn run_hook(node: &Node, container: &PodContainer, limit: Duration) -> Result<()> {
    let Some(hook) = shutdown::pre_stop_hook(container).filter(|_| !limit.is_zero()) else {
        return Ok(());
    };
    if let Some(sleep) = hook.sleep {
        let seconds = Duration::from_secs(sleep.seconds.try_into().unwrap_or_default());
        tokio::time::sleep(seconds.min(limit)).await;
    }
    if let Some(command) = hook.exec.and_then(|exec| exec.command) {
        node.run_in_container(&container.id, &command, limit).await?;
    }
    let request = hook.http_get.as_ref().map(|action| http_get(node, container, action, limit));
    OptionFuture::from(request).await.transpose().map(drop)
}

async fn http_get(
    node: &Node,
    container: &PodContainer,
    action: &HTTPGetAction,
    limit: Duration,
) -> Result<()> {
    let address = node.sandbox_address(&container.sandbox).await?;
    let url = shutdown::hook_url(container, action, address.as_deref().unwrap_or(node.name()))
        .ok_or_else(|| eyre!("its container has no port of that name"))?;
    let mut curl = node
        .command(["curl", "--silent", "--show-error", "--insecure", "--globoff", "--noproxy", "*"])
        .args([
            "--output",
            "/dev/null",
            "--max-time",
            &format!("{:.1}", limit.as_secs_f64() + 0.1),
        ]);
    for header in action.http_headers.iter().flatten() {
        curl = curl.args(["--header", &format!("{}: {}", header.name, header.value)]);
    }
    let curl = curl.args(["--url", &url]).shown_as(&["GET", &url]);
    curl.deadline(limit + deadline::secs(20)).run().await.map(drop)
}
