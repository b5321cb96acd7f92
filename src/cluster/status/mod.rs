//! The health of a cluster. Questions have short deadlines and are asked side by side, so a
//! broken cluster answers within seconds.

mod report;

use futures::FutureExt;
use futures::future::{join_all, select_ok};
use k8s_openapi::api::core::v1::Node as KubeNode;
use kube::ResourceExt;
use time::OffsetDateTime;

pub use report::Status;
use report::{Backend, Certificate, EtcdMember, NodeStatus};

use crate::actions::balancer::STATS_PORT;
use crate::actions::containers::API_PORT;
use crate::api::{self, Api};
use crate::engine::Engine;
use crate::error::{Result, ensure, eyre, message};
use crate::pipeline::Group;
use crate::state::{Cluster, Member};
use crate::{deadline, etcd, fault, pki};

const CONTROL_PLANE_CERTIFICATES: [&str; 8] = [
    "/etc/kubernetes/admin.conf",
    "/etc/kubernetes/controller-manager.conf",
    "/etc/kubernetes/scheduler.conf",
    "/etc/kubernetes/pki/ca.crt",
    "/etc/kubernetes/pki/apiserver.crt",
    "/etc/kubernetes/pki/apiserver-etcd-client.crt",
    "/etc/kubernetes/pki/apiserver-kubelet-client.crt",
    "/etc/kubernetes/pki/etcd/peer.crt",
];
const KUBELET_CERTIFICATES: [&str; 2] =
    ["/var/lib/kubelet/pki/kubelet.crt", "/var/lib/kubelet/pki/kubelet-client-current.pem"];

async fn ask<T>(question: impl Future<Output = Result<T>>) -> Result<T> {
    let limit = deadline::secs(4);
    let answer = tokio::time::timeout(limit, question).await;
    answer.unwrap_or_else(|_| Err(eyre!("no answer within {}s", limit.as_secs())))
}

pub async fn status(engine: &Engine, name: &str) -> Result<Status> {
    let cluster = Cluster::open(engine, name).await?;
    let control_planes: Vec<_> = cluster.group(Group::ControlPlane).collect();
    // The engine locks a container to read a file from it, which would starve its measurements.
    let containers = async {
        let certificates = join_all(cluster.nodes().map(certificates)).await;
        (certificates, join_all(cluster.members.iter().map(|member| node(engine, member))).await)
    };
    let ((certificates, mut nodes), views, etcd, backends, faults) = tokio::join!(
        containers,
        join_all(control_planes.iter().map(|member| ask(registered_nodes(member)))),
        join_all(cluster.etcd_hosts().map(etcd_member)),
        ask(backends(&cluster)),
        join_all(cluster.members.iter().map(|member| ask(fault::of(member)))),
    );

    let mut problems = Vec::new();
    let mut registered = None;
    for (member, view) in control_planes.iter().zip(views) {
        match view {
            Ok(nodes) => registered = Some(nodes),
            Err(error) if member.is_running() => {
                problems.push(format!("the API server of {}: {}", member.name(), message(&error)));
            }
            Err(_) => {}
        }
    }
    if let Some(registered) = registered {
        for (node, _) in
            nodes.iter_mut().zip(&cluster.members).filter(|(_, member)| member.is_node())
        {
            node.ready = Some(is_ready(&registered, node));
        }
    }
    if control_planes.is_empty() {
        problems.push("there is no control plane".to_owned());
    }
    let backends = backends.unwrap_or_else(|error| {
        problems.push(format!("the load balancer: {}", message(&error)));
        Vec::new()
    });
    let etcd = etcd.into_iter().flatten().collect();
    let status =
        Status::judge(cluster.name.clone(), nodes, etcd, backends, certificates.concat(), problems);
    Ok(status.with_faults(faults.into_iter().flatten().flatten().collect()))
}

async fn node(engine: &Engine, member: &Member) -> NodeStatus {
    let container = &member.container;
    let usage = async {
        if member.is_running() { ask(engine.usage(&container.id)).await.ok() } else { None }
    };
    let (usage, version) = tokio::join!(usage, ask(member.node.read("/kind/version")));
    NodeStatus {
        name: container.name.clone(),
        role: member.group,
        state: member.state(),
        ready: None,
        addresses: member.addresses(),
        version: version
            .ok()
            .flatten()
            .map(|text| String::from_utf8_lossy(&text).trim().to_owned()),
        cpu_cores: usage.as_ref().map(|usage| usage.cpu_cores),
        memory_bytes: usage.map(|usage| usage.memory_bytes),
    }
}

async fn registered_nodes(control_plane: &Member) -> Result<Vec<KubeNode>> {
    let api = Api::new(&control_plane.node, API_PORT).await?;
    let failing = api.failing_checks().await?;
    ensure!(failing.is_empty(), "it fails {}", failing.join(", "));
    api.nodes().await
}

/// A patch can give a node another name than its container, but its provider ID stays.
fn is_ready(registered: &[KubeNode], status: &NodeStatus) -> bool {
    let is_it = |node: &&KubeNode| {
        let provider =
            node.spec.as_ref().and_then(|spec| spec.provider_id.as_ref()?.rsplit('/').next());
        node.name_any() == status.name || provider == Some(&status.name)
    };
    let conditions =
        registered.iter().find(is_it).and_then(|n| n.status.as_ref()?.conditions.as_ref());
    // The API takes most of a minute to notice that a node has stopped.
    status.is_running()
        && conditions.into_iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True")
}

/// `None` where etcd is external.
async fn etcd_member(host: &Member) -> Option<EtcdMember> {
    let health = ask(async {
        match etcd::Member::of(&host.node).await? {
            Some(member) if host.is_running() => member.health().await.map(Some),
            Some(_) => Err(eyre!("its node is not running")),
            None => Ok(None),
        }
    });
    let (healthy, leader, error) = match health.await.transpose()? {
        Ok(health) => (health.healthy, health.leader, None),
        Err(error) => (false, false, Some(message(&error))),
    };
    Some(EtcdMember { name: host.name().to_owned(), healthy, leader, error })
}

/// Empty without a running haproxy of ours, or a running node from which to ask it.
async fn backends(cluster: &Cluster) -> Result<Vec<Backend>> {
    let balancer = cluster.group(Group::LoadBalancer).find(|m| m.is_running() && cluster.is_ours());
    let askers: Vec<_> = cluster.nodes().filter(|member| member.is_running()).take(3).collect();
    let Some(balancer) = balancer.filter(|_| !askers.is_empty()) else { return Ok(Vec::new()) };
    let ask_from = |m: &&Member| {
        let node = m.node.clone();
        async move { api::plain_get(&node, balancer.name(), STATS_PORT, "/;csv").await }.boxed()
    };
    let ((_, table), _) = select_ok(askers.iter().map(ask_from)).await?;
    Ok(report::parse_backends(&table))
}

async fn certificates(member: &Member) -> Vec<Certificate> {
    let own: &[_] = match member.group {
        Group::ControlPlane => &CONTROL_PLANE_CERTIFICATES,
        Group::Etcd => {
            &["/etc/kubernetes/pki/etcd/server.crt", "/etc/kubernetes/pki/etcd/peer.crt"]
        }
        _ => &[],
    };
    let read = async |path: &'static str| -> Result<Option<OffsetDateTime>> {
        let Some(mut bytes) = member.node.read(path).await? else { return Ok(None) };
        if path.ends_with(".conf") {
            bytes = pki::embedded(&String::from_utf8_lossy(&bytes))?.1.cert.into_bytes();
        }
        pki::expiry(&bytes).map(Some)
    };
    let certificate = async |path: &'static str| {
        let expires = ask(read(path)).await.ok().flatten()?;
        Some(Certificate::new(member.name(), path, expires))
    };
    let paths = own.iter().chain(&KUBELET_CERTIFICATES).copied();
    join_all(paths.map(certificate)).await.into_iter().flatten().collect()
}
