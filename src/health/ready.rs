//! Waiting until a cluster is usable.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node as KubeNode, ServiceAccount};
use kube::ResourceExt;
use serde_json::json;

use super::{dns, routes};
use crate::base::error::{Result, all_ok, eyre, message};
use crate::base::script::script;
use crate::base::wait;
use crate::config::{ClusterSpec, KubeProxyMode, Role};
use crate::kube::{Api, is_tainted_as_down};
use crate::node::Node;
use crate::pipeline::Task;
use crate::plan::usable::{self, Leader, Started, Starts};
use crate::provision::Env;
use crate::provision::kubeadm_node::{API_SECS, KubeadmNode};
use crate::provision::probe::{self, CrashScope};
use crate::render::components::CONTROLLERS;
use crate::render::kubeadm::Effective;
use crate::render::pod_routes;

/// The label on the pods of the default network add-on, in official images and in ours.
pub const NETWORK_ADDON: &str = "k8s-app=kindnet";

/// The error of a wait that timed out. The cluster is worth keeping.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotUsable(pub String);

const HEADING: &str = "Waiting until the cluster is usable";

/// Describes the task that reaches a `Goal`.
pub fn task<'a, C>() -> Task<'a, C> {
    Task::new("ready", HEADING).waits().unbounded()
}

pub fn api_task<'a, C>() -> Task<'a, C> {
    Task::new("api", "Waiting for the API").waits().within(API_SECS + 10)
}

pub fn etcd_task<'a, C>() -> Task<'a, C> {
    Task::new("etcd-healthy", "Waiting for etcd").waits().within(API_SECS + 10).part_of(HEADING)
}

pub struct Goal<'a> {
    pub env: &'a Env,
    pub spec: &'a ClusterSpec,
    /// The control plane whose API server is asked.
    pub control_plane: &'a KubeadmNode,
    /// The nodes that have to work.
    pub nodes: Vec<&'a KubeadmNode>,
    /// The cluster's other running nodes, whose pods have to reach theirs.
    pub peers: Vec<&'a KubeadmNode>,
    /// For nodes whose kubelet and controllers were restarted in place, the time by the node's clock.
    pub restarted: BTreeMap<&'a str, Timestamp>,
    /// Whether the nodes were given their pod ranges before they registered.
    pub has_pod_ranges: bool,
    /// Whether there is a pod network.
    pub networked: bool,
    pub crash_scope: CrashScope,
}

impl<'a> Goal<'a> {
    /// Returns a goal for nodes that are past their first boot.
    pub fn new(
        env: &'a Env,
        spec: &'a ClusterSpec,
        control_plane: &'a KubeadmNode,
        nodes: Vec<&'a KubeadmNode>,
    ) -> Self {
        Self {
            env,
            spec,
            control_plane,
            nodes,
            peers: Vec::new(),
            restarted: BTreeMap::new(),
            has_pod_ranges: false,
            networked: !spec.networking.disable_default_cni,
            crash_scope: CrashScope::Units,
        }
    }

    pub async fn reach(&self) -> Result<()> {
        let watch = Watch::new(self).await?;
        let limit = self.env.wait;
        let planes = self.nodes.iter().filter(|machine| machine.spec.role == Role::ControlPlane);
        let planes: Vec<_> = planes.map(|machine| &machine.node).collect();
        let usable = probe::unless_crashing(&planes, self.crash_scope, watch.until_usable());
        if let Ok(result) = tokio::time::timeout(limit, usable).await {
            return result;
        }
        // A very short wait can end before the first look.
        if watch.missing().is_empty() {
            let look =
                tokio::time::timeout(Duration::from_secs(5), watch.look(&mut Memory::default()))
                    .await;
            watch.report(look.ok().and_then(Result::ok).unwrap_or_default());
        }
        let mut missing = watch.missing();
        if missing.is_empty() {
            missing.push("cluster DNS has not answered yet".to_owned());
        }
        Err(NotUsable(format!("not usable after {limit:?}:\n- {}", missing.join("\n- "))).into())
    }
}

/// Returns when these nodes started. `restarted` is as in `Goal`.
pub async fn starts(
    nodes: &[&KubeadmNode],
    restarted: &BTreeMap<&str, Timestamp>,
) -> Result<Starts> {
    let start = async |machine: &&KubeadmNode| {
        let started = machine.node.engine().inspect(machine.node.id()).await?.started;
        let node = started.ok_or_else(|| eyre!("{} has never started", machine.name()))?;
        let components = restarted.get(machine.name()).copied().unwrap_or(node);
        Result::<_>::Ok((machine.effective.node_name.clone(), Started { node, components }))
    };
    Ok(try_join_all(nodes.iter().map(start)).await?.into_iter().collect())
}

struct Watch<'a> {
    goal: &'a Goal<'a>,
    api: &'a Api,
    starts: Starts,
    missing: Mutex<Vec<String>>,
}

/// The state that a wait keeps between its checks.
#[derive(Default)]
struct Memory {
    /// Leader election is on for these components, so their leases must come back.
    elected: BTreeSet<&'static str>,
    /// The first renewal that was seen of a lease on a node that the wait leaves out.
    renewals: BTreeMap<&'static str, Timestamp>,
    no_place_for_dns: bool,
    /// The nodes as they were when their routes were set.
    routed: Vec<pod_routes::Node>,
}

impl<'a> Watch<'a> {
    async fn new(goal: &'a Goal<'a>) -> Result<Self> {
        Ok(Self {
            goal,
            api: goal.control_plane.api().await?,
            starts: starts(&goal.nodes, &goal.restarted).await?,
            missing: Mutex::default(),
        })
    }

    /// DNS needs a pod network, kube-proxy, and whichever nodes its pods are on.
    fn expects_dns(&self, memory: &Memory) -> bool {
        let effective = &self.goal.control_plane.effective;
        self.goal.networked
            && self.starts.len() == self.goal.spec.nodes.len()
            && effective.proxy_mode != KubeProxyMode::None
            && !effective.external_cloud_provider
            && !["addon/coredns", "addon/kube-proxy"].iter().any(|p| effective.skips(p))
            && !memory.no_place_for_dns
    }

    async fn until_usable(&self) -> Result<()> {
        let mut memory = Memory::default();
        let mut unanswered: Vec<_> = self.goal.nodes.iter().map(|machine| &machine.node).collect();
        loop {
            let began = Instant::now();
            let mut missing = self.look(&mut memory).await.unwrap_or_else(|e| vec![message(&e)]);
            let pause = wait::pause_after(began.elapsed());
            if missing.is_empty() && self.expects_dns(&memory) {
                let silent = |nodes: &[&Node]| {
                    let names: Vec<_> = nodes.iter().map(|node| node.name()).collect();
                    format!("cluster DNS does not answer on {}", names.join(", "))
                };
                self.report(vec![silent(&unanswered)]);
                unanswered = self.ask_dns(unanswered).await?;
                missing.extend((!unanswered.is_empty()).then(|| silent(&unanswered)));
            }
            if missing.is_empty() {
                return Ok(());
            }
            self.report(missing);
            tokio::time::sleep(pause).await;
        }
    }

    /// Returns what the API says is missing. Later checks are made only once the earlier ones pass.
    async fn look(&self, memory: &mut Memory) -> Result<Vec<String>> {
        let (nodes, leases) = tokio::try_join!(self.api.nodes(), self.api.list("kube-system", ""))?;
        let mut missing = usable::unready_nodes(&self.starts, &nodes, self.goal.networked);
        missing.extend(self.leaders(&leases, memory).await?);
        if !missing.is_empty() {
            return Ok(missing);
        }
        self.lift_taints(&nodes).await?;
        missing.extend(self.route(&nodes, memory).await?);
        let accounts = self.api.list::<ServiceAccount>("default", "").await?;
        if !accounts.iter().any(|account| account.name_any() == "default") {
            missing.push("the default ServiceAccount does not exist".to_owned());
        }
        // Nodes that were given their pod ranges are Ready before the network add-on runs.
        if self.goal.has_pod_ranges {
            let pods = self.api.list("kube-system", NETWORK_ADDON).await?;
            missing.extend(usable::unready_network(&self.starts, &pods));
        }
        // The host schedules at most one new CoreDNS pod, so a second proves that both controllers run.
        let mut is_proven = false;
        if self.expects_dns(memory) {
            let (pods, slices) = tokio::try_join!(
                self.api.list("kube-system", "k8s-app=kube-dns"),
                self.api.list("kube-system", "kubernetes.io/service-name=kube-dns"),
            )?;
            memory.no_place_for_dns = !usable::dns_has_a_place(&nodes, &pods);
            if memory.no_place_for_dns {
                self.goal.env.events().warn(
                    "every node for CoreDNS has a taint that it does not tolerate, so there is no cluster DNS",
                );
            } else {
                missing.extend(usable::unready_dns(&self.starts, &pods, &slices));
            }
            is_proven =
                self.goal.crash_scope == CrashScope::UnitsAndPods && usable::placed(&pods) > 1;
        }
        for name in
            CONTROLLERS.into_iter().filter(|name| !is_proven && !memory.elected.contains(name))
        {
            if missing.is_empty() && self.awaits_process(name).await? {
                missing.push(format!("{name} does not run"));
            }
        }
        Ok(missing)
    }

    /// Removes the not-ready taints. The controller manager would take up to five seconds more, in
    /// which pods that lack the usual tolerations are evicted. These nodes have been found Ready.
    async fn lift_taints(&self, nodes: &[KubeNode]) -> Result<()> {
        let is_due = |node: &&KubeNode| {
            self.goal.networked
                && self.starts.contains_key(&node.name_any())
                && is_tainted_as_down(node)
        };
        let lift = async |node: &KubeNode| {
            let patch = |node: &KubeNode| json!({"spec": {"taints": usable::lasting_taints(node)}});
            self.api.edit_node(&node.name_any(), patch).await
        };
        try_join_all(nodes.iter().filter(is_due).map(lift)).await.map(drop)
    }

    /// Sets the routes between the nodes' pods, unless the user has brought another network.
    async fn route(&self, nodes: &[KubeNode], memory: &mut Memory) -> Result<Option<String>> {
        let mut nodes: Vec<_> = nodes.iter().cloned().filter_map(pod_routes::Node::view).collect();
        let Goal { nodes: awaited, peers, .. } = self.goal;
        // A stopped node's address may be another's by now, or belong to no network.
        nodes
            .retain(|node| awaited.iter().chain(peers).any(|m| m.effective.node_name == node.name));
        if !self.goal.networked || nodes.len() < 2 || nodes == memory.routed {
            return Ok(None);
        }
        if !self.api.list::<DaemonSet>("kube-system", NETWORK_ADDON).await?.is_empty() {
            let (own, others) =
                tokio::join!(routes::set(awaited, &nodes), routes::set(peers, &nodes));
            if let Err(error) = all_ok(own) {
                return Ok(Some(format!("pods have no routes yet: {}", message(&error))));
            }
            // A broken node that this wait is not about must not hold it up.
            if let Err(error) = all_ok(others) {
                self.goal.env.events().warn(format!("cannot set pod routes: {}", message(&error)));
            }
        }
        memory.routed = nodes;
        Ok(None)
    }

    async fn leaders(&self, leases: &[Lease], memory: &mut Memory) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        for name in CONTROLLERS {
            if let Some(lease) = leases.iter().find(|lease| lease.name_any() == name) {
                memory.elected.insert(name);
                match usable::leader(&self.starts, lease) {
                    Leader::Active => continue,
                    Leader::Dead => self.api.delete_unchanged(lease).await?,
                    Leader::Elsewhere(renewed)
                        if renewed > *memory.renewals.entry(name).or_insert(renewed) =>
                    {
                        continue;
                    }
                    Leader::Elsewhere(_) | Leader::Absent => {}
                }
            }
            if memory.elected.contains(name) {
                missing.push(format!("{name} has no leader"));
            }
        }
        Ok(missing)
    }

    /// A sole control plane's components take no lease, so only their processes show that they run.
    async fn awaits_process(&self, component: &str) -> Result<bool> {
        let Goal { spec, control_plane: KubeadmNode { node, effective, .. }, .. } = self.goal;
        let phase = format!("control-plane/{}", component.trim_start_matches("kube-"));
        if spec.has_load_balancer() || effective.skips(&phase) {
            return Ok(false);
        }
        let find = node.command(script!("find-process", using "own-processes.sh"));
        Ok(find.args([component]).output().await?.code != 0)
    }

    /// Returns the nodes that got no answer.
    async fn ask_dns(&self, nodes: Vec<&'a Node>) -> Result<Vec<&'a Node>> {
        let Effective { dns_service, dns_domain, .. } = &self.goal.control_plane.effective;
        let answers =
            try_join_all(nodes.iter().map(|node| dns::answers(node, *dns_service, dns_domain)))
                .await?;
        Ok(nodes.into_iter().zip(answers).filter(|(_, ok)| !ok).map(|(node, _)| node).collect())
    }

    fn report(&self, missing: Vec<String>) {
        if let Ok(mut known) = self.missing.lock()
            && *known != missing
        {
            self.goal.env.events().status(missing.first().cloned().unwrap_or_default());
            *known = missing;
        }
    }

    fn missing(&self) -> Vec<String> {
        self.missing.lock().map(|missing| missing.clone()).unwrap_or_default()
    }
}
