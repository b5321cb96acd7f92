//! The health of a cluster. Questions have deadlines and are asked side by side.

mod problems;
mod report;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{join_all, select_ok};
use jiff::Timestamp;

pub use report::Status;
use report::{Backend, Certificate, EtcdMember, NodeStatus};

use super::fault_rules::{self, Fault};
use crate::base::error::{Result, ensure, eyre, message};
use crate::base::{deadline, wait};
use crate::engine::{Engine, Usage};
use crate::etcd::Health;
use crate::health::diagnosis::Budget;
use crate::plan::available::Kind;
use crate::plan::failing;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::render::haproxy::STATS_PORT;
use crate::render::kubeadm::API_PORT;
use crate::render::paths::MANAGER_LOGIN;
use crate::state::watcher::{self, Sleep};
use crate::state::{Cluster, Depth, Group, Member, Observed, ObservedNode, observe_after};
use crate::{kube, pki};

const CONTROL_PLANE_CERTIFICATES: [&str; 8] = [
    "/etc/kubernetes/admin.conf",
    MANAGER_LOGIN,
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
    let limit = deadline::secs(20);
    let answer = tokio::time::timeout(limit, question).await;
    answer.unwrap_or_else(|_| Err(eyre!("no answer within {}s", limit.as_secs())))
}

pub async fn status(engine: &Engine, name: &str) -> Result<Status> {
    examine(engine, name, true).await
}

/// Returns the status without the nodes' use of processor and memory, which takes a moment to measure.
pub async fn health(engine: &Engine, name: &str) -> Result<Status> {
    examine(engine, name, false).await
}

/// Returns once the cluster is healthy, or with its problems once `limit` has passed.
pub async fn await_healthy(engine: &Engine, name: &str, limit: Duration) -> Result<Vec<String>> {
    let budget = Budget::new(limit);
    loop {
        let began = Instant::now();
        let Status { problems, .. } = Box::pin(health(engine, name)).await?;
        if problems.is_empty() || budget.left().is_zero() {
            return Ok(problems);
        }
        tokio::time::sleep(wait::pause_after(began.elapsed()).min(budget.left())).await;
    }
}

async fn examine(engine: &Engine, name: &str, measures: bool) -> Result<Status> {
    let (cluster, sleep) =
        tokio::try_join!(Cluster::open_reachable(engine, name), watcher::sleep_of(engine, name))?;
    if sleep != Sleep::Awake && cluster.members.iter().any(Member::is_up) {
        return Ok(asleep(&cluster, sleep).await);
    }
    // The questions wait for this, as it would otherwise measure them.
    let usages = join_all(cluster.members.iter().map(|member| usage(member, measures))).shared();
    let others = async {
        usages.clone().await;
        tokio::join!(
            join_all(cluster.members.iter().map(certificates_and_faults)),
            ask(backends(&cluster)),
            ask(failing_workloads(&cluster))
        )
    };
    let (now, (answers, backends, failing), usages) = tokio::join!(
        observe_after(engine, name, Depth::members(), usages.clone()),
        others,
        usages.clone(),
    );
    let now = now?;
    let (certificates, faults): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
    let node = |node: &ObservedNode| {
        let found =
            cluster.members.iter().zip(&usages).find(|(member, _)| member.name() == node.name);
        let usage = found.and_then(|(_, usage)| *usage);
        NodeStatus {
            name: node.name.clone(),
            role: node.group,
            state: node.state.map_or(node.phase.to_string(), |state| state.to_string()),
            engine: found
                .and_then(|(member, _)| member.engine_name.clone())
                .or_else(|| Some(now.stored.as_ref().ok()?.engine_of(&node.name)?.name.clone())),
            phase: node.phase.to_string(),
            ready: (node.group.is_node() && now.api.is_ok() && !node.is_away())
                .then(|| node.is_ready()),
            addresses: found.map(|(member, _)| member.addresses()).unwrap_or_default(),
            version: node.files.version.as_ref().map(|version| format!("v{version}")),
            cpu_cores: usage.map(|usage| usage.cpu_cores),
            memory_bytes: usage.map(|usage| usage.memory_bytes),
        }
    };
    let mut problems = problems::of(&now, cluster.is_ours(), cluster.ensure_finishable().is_ok());
    let backends = backends.unwrap_or_else(|error| {
        problems.push(format!("the load balancer: {}", message(&error)));
        Vec::new()
    });
    match failing {
        Ok(failing) => {
            problems.extend(failing.iter().map(|(one, why)| format!("{one} fails: {why}")))
        }
        Err(error) if problems.is_empty() => {
            problems.push(format!("the pods cannot be listed: {}", message(&error)))
        }
        Err(_) => {}
    }
    let nodes = now.nodes.iter().map(node).collect();
    let status = Status::judge(
        now.name.clone(),
        nodes,
        etcd(&now),
        backends,
        certificates.concat(),
        problems,
    );
    Ok(status.with_faults(faults.into_iter().flatten().collect()))
}

/// Asks only the engine, as any command in a node would wake the cluster.
async fn asleep(cluster: &Cluster, sleep: Sleep) -> Status {
    let node = async |member: &Member| NodeStatus {
        name: member.name().to_owned(),
        role: member.group,
        state: sleep.word().to_owned(),
        engine: None,
        phase: sleep.word().to_owned(),
        ready: None,
        addresses: member.addresses(),
        version: member.node.version().await.ok().map(|version| format!("v{version}")),
        cpu_cores: None,
        memory_bytes: ask(member.node.engine().memory(member.node.id())).await.ok(),
    };
    let nodes = join_all(cluster.members.iter().map(node)).await;
    Status::judge(cluster.name.clone(), nodes, Vec::new(), Vec::new(), Vec::new(), Vec::new())
}

async fn failing_workloads(cluster: &Cluster) -> Result<BTreeMap<String, String>> {
    let pods = any_api(cluster).await?.fetch_all(&Kind::Pod.path(None)).await?;
    let boots = cluster.nodes().filter_map(|node| Some((node.name(), node.container.started?)));
    Ok(failing::workloads(&pods, &boots.collect()))
}

/// Returns the first API server that can read from etcd, also in a cluster that kindrs has not made.
pub async fn any_api(cluster: &Cluster) -> Result<kube::Api> {
    let spec = cluster.stored().await.ok();
    let connect = async |Member { node, .. }: &Member| {
        let api = match spec.as_ref().filter(|spec| spec.node(node.name()).is_some()) {
            Some(spec) => KubeadmNode::read(spec, node).await?.api().await?.clone(),
            None => kube::Api::new(node, API_PORT).await?,
        };
        api.fetch("/api/v1/namespaces/kube-system").await.map(|_| api)
    };
    let planes = cluster.group(Group::ControlPlane).filter(|member| member.is_running());
    let tries: Vec<_> = planes.map(|member| Box::pin(connect(member))).collect();
    ensure!(!tries.is_empty(), "no control plane is running");
    Ok(select_ok(tries).await?.0)
}

async fn usage(member: &Member, measures: bool) -> Option<Usage> {
    let engine = member.node.engine();
    if measures && member.is_running() {
        ask(engine.usage(&member.container.id)).await.ok()
    } else {
        None
    }
}

/// Returns the members that etcd lists or, without that list, the ones that the nodes should run.
fn etcd(now: &Observed) -> Vec<EtcdMember> {
    let mut names: Vec<_> = match &now.etcd {
        Ok(members) => members.iter().map(|member| member.name.clone()).collect(),
        Err(_) => now.names(|node| {
            node.files.etcd_tag.is_some()
                || (node.state.is_none() && node.group == now.etcd_group())
        }),
    };
    names.sort_by_key(|name| (name.len(), name.clone()));
    let member = |name: String| {
        let node = now.node(&name).filter(|node| !node.is_missing());
        let asked =
            |node: &ObservedNode| node.etcd.clone().or(node.is_away().then_some(Health::NoAnswer));
        let health = node.and_then(asked).unwrap_or_else(|| {
            Health::Down(
                match node {
                    None => "it has no container",
                    Some(node) if node.is_running() => "it has not started",
                    Some(_) => "its node is not running",
                }
                .to_owned(),
            )
        });
        let error = match &health {
            Health::Healthy { .. } => None,
            Health::Down(reason) => Some(reason.clone()),
            Health::NoAnswer => Some("no answer yet".to_owned()),
        };
        let answered = health != Health::NoAnswer;
        EtcdMember {
            name,
            healthy: health.is_healthy(),
            leader: health.is_leader(),
            answered,
            error,
        }
    };
    names.into_iter().map(member).collect()
}

/// Returns the load balancer's back ends, or none unless our haproxy and a node are running.
async fn backends(cluster: &Cluster) -> Result<Vec<Backend>> {
    let balancer = cluster.group(Group::LoadBalancer).find(|m| m.is_running() && cluster.is_ours());
    let askers: Vec<_> = cluster.nodes().filter(|member| member.is_running()).take(3).collect();
    let Some(balancer) = balancer.filter(|_| !askers.is_empty()) else { return Ok(Vec::new()) };
    let ask_from = |m: &&Member| {
        let node = m.node.clone();
        let table = async move {
            kube::Plain::connect(&node, balancer.name(), STATS_PORT).await?.get("/;csv").await
        };
        table.boxed()
    };
    let ((_, table), _) = select_ok(askers.iter().map(ask_from)).await?;
    Ok(report::parse_backends(&table))
}

async fn certificates_and_faults(member: &Member) -> (Vec<Certificate>, Vec<Fault>) {
    let mut member = member.clone();
    // The engine hands out one file at a time, and slowly.
    if member.is_running() {
        member.node = member.node.through_one_exec();
    }
    let (certificates, faults) = tokio::join!(certificates(&member), ask(fault_rules::of(&member)));
    (certificates, faults.unwrap_or_default())
}

async fn certificates(member: &Member) -> Vec<Certificate> {
    if !member.is_node() {
        return Vec::new();
    }
    let own: &[_] = match member.group {
        Group::ControlPlane => &CONTROL_PLANE_CERTIFICATES,
        Group::Etcd => {
            &["/etc/kubernetes/pki/etcd/server.crt", "/etc/kubernetes/pki/etcd/peer.crt"]
        }
        _ => &[],
    };
    let read = async |path: &'static str| -> Result<Option<Timestamp>> {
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
