//! Reading a cluster: its containers and their files, then etcd and the API.

use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use k8s_openapi::api::core::v1::{ConfigMap, Node as KubeNode};
use kube::ResourceExt;
use semver::Version;

use super::cluster::{Cluster, SET_ASIDE};
use super::group::{Group, containers_of};
use super::labels;
use super::member::Member;
use super::observed::{
    EtcdMember, Known, NodeFiles, Observed, ObservedNode, Registration, Restore, RestoreStage,
};
use super::phase::{Evidence, NodePhase};
use crate::base::error::{Report, Result, WrapErr, ensure, hints, message};
use crate::engine::Engine;
use crate::etcd::{self, Health, Peer};
use crate::kube as k8s;
use crate::kube::{Api, CORDONED, StaticPod};
use crate::render::components::{API_SERVER, MANAGER, SCHEDULER};
use crate::render::endpoint::Endpoint;
use crate::render::kubeadm::{self, API_PORT, Effective};
use crate::render::paths::{self, MANIFESTS, OWN};

#[derive(Clone, Copy)]
pub enum Depth {
    /// Runs nothing in the nodes.
    Containers,
    /// Also asks etcd and the API, and gives each question this long.
    Members(Duration),
}

impl Depth {
    /// Returns the depth `Members`, with a time limit that suits a busy host.
    pub fn members() -> Self {
        Self::Members(crate::base::deadline::secs(20))
    }
}

/// A container, with what was read from it.
struct Reading {
    member: Member,
    node: ObservedNode,
    etcd: Option<etcd::Local>,
    /// Whether the command that made it has written its files.
    is_filled: bool,
}

impl Reading {
    fn running_etcd(&self) -> Option<&etcd::Local> {
        self.etcd.as_ref().filter(|_| self.node.is_running())
    }
}

/// Reads a cluster's state. Fails only if the engine does.
pub async fn observe(engine: &Engine, name: &str, depth: Depth) -> Result<Observed> {
    observe_after(engine, name, depth, async {}).await
}

/// Like `observe`, and runs nothing in the nodes before `quiet` has ended.
pub async fn observe_after(
    engine: &Engine,
    name: &str,
    depth: Depth,
    quiet: impl Future,
) -> Result<Observed> {
    let mut observed = Observed::nothing(name);
    let Some(cluster) = Cluster::find(engine, name).await? else { return Ok(observed) };
    observed.away.clone_from(&cluster.away);
    let mut readings = read_all(&cluster, &mut observed).await;
    observed.restore = restore(&cluster, &readings, &observed);
    if let Some(Restore { run, stage: RestoreStage::Copying, has_previous: true }) =
        observed.restore.clone()
    {
        readings = read_all(&cluster.before_restore(&run), &mut observed).await;
    }
    quiet.await;
    let mut registered = Vec::new();
    if let Depth::Members(limit) = depth {
        let ((healths, members), (apis, view)) =
            tokio::join!(ask_etcd(&readings, limit), ask_apis(&readings, &observed, limit));
        for ((reading, health), api) in readings.iter_mut().zip(healths).zip(apis) {
            reading.node.etcd = health;
            reading.node.api = api;
        }
        observed.etcd = members;
        observed.api = view.map(|view| {
            registered = view.registered;
            observed.bypasses_balancer = view.bypasses_balancer;
        });
    }
    observed.nodes = readings.into_iter().map(|reading| reading.node).collect();
    observed.complete(registered);
    Ok(observed)
}

fn reason(error: Report) -> String {
    [vec![message(&error)], hints(&error)].concat().join("; ")
}

async fn ask<T>(limit: Duration, question: impl Future<Output = Result<T>>) -> Known<T> {
    match tokio::time::timeout(limit, Box::pin(question)).await {
        Ok(answer) => answer.map_err(|error| message(&error)),
        Err(_) => Err(format!("no answer within {}s", limit.as_secs())),
    }
}

async fn read_all(cluster: &Cluster, observed: &mut Observed) -> Vec<Reading> {
    let readings = join_all(cluster.current().into_iter().map(|member| read(cluster, member)));
    let (stored, readings) = tokio::join!(cluster.stored(), readings);
    observed.stored = stored.map_err(reason);
    readings
}

async fn read(cluster: &Cluster, member: Member) -> Reading {
    let container = &member.container;
    let mut evidence = Evidence {
        state: container.state,
        has_restart_policy: container.keeps_running,
        replacement: cluster.replacement(member.name()),
        unfinished: (!member.is_node()).then_some(false),
        leaving: false,
    };
    let (phase, (files, etcd)) = match read_files(&member, &mut evidence).await {
        Ok(files) => (NodePhase::of(&evidence), files),
        Err(error) => (NodePhase::Unknown(message(&error)), Default::default()),
    };
    let node = ObservedNode {
        phase,
        state: Some(container.state),
        run: member.label(labels::RUN).unwrap_or_default().to_owned(),
        image_id: container.image_id.clone(),
        files,
        ..ObservedNode::missing(member.name(), member.group)
    };
    Reading { member, node, etcd, is_filled: evidence.unfinished.is_some() }
}

async fn read_files(
    member: &Member,
    evidence: &mut Evidence,
) -> Result<(NodeFiles, Option<etcd::Local>)> {
    let node = &member.node;
    if !member.is_node() {
        return Ok(Default::default());
    }
    let own = node.read_directory(OWN).await?;
    let text = |path| {
        own.get(paths::file_name(path)).map(|text| String::from_utf8_lossy(text).into_owned())
    };
    evidence.unfinished = text(paths::UNFINISHED).map(|word| !word.is_empty());
    // Until a restore has filled the container, it has the marker that the snapshot holds.
    if member.never_started() && member.label(labels::RESTORED).is_some() {
        evidence.unfinished = evidence.unfinished.filter(|is_set| *is_set);
    }
    evidence.leaving = text(paths::LEAVING).is_some_and(|word| !word.is_empty());

    let is_server = member.group.is_server();
    let manifests =
        if is_server { node.read_directory(MANIFESTS).await? } else { Default::default() };
    let pod = |name: &str| {
        let pod = manifests.get(&format!("{name}.yaml")).map(|text| StaticPod::parse(text));
        pod.transpose().wrap_err_with(|| format!("cannot read the manifest of {name}"))
    };
    let etcd = pod("etcd")?;
    let api_server = pod(API_SERVER)?;
    let components = [api_server.clone(), pod(MANAGER)?, pod(SCHEDULER)?];
    // A tag cannot hold a version's plus sign.
    let version = |pod: &StaticPod| {
        Version::parse(&pod.image_tag().strip_prefix('v')?.replace('_', "+")).ok()
    };
    let servers = api_server.iter().filter_map(|pod| pod.flag("etcd-servers"));
    let files = NodeFiles {
        version: match node.version().await {
            // Its image may be no node image, and it must still be possible to remove it.
            Err(_) if member.never_started() => None,
            read => Some(read?),
        },
        is_configured: text(paths::BOOTSTRAP).is_some(),
        has_api_server: api_server.is_some(),
        components: components.iter().flatten().filter_map(version).collect(),
        etcd_tag: etcd.as_ref().map(|pod| pod.image_tag().to_owned()),
        etcd_servers: servers.flat_map(|list| list.split(',')).map(str::to_owned).collect(),
        upgrading: text(paths::UPGRADING).filter(|image| !image.is_empty()),
        upgraded: text(paths::UPGRADED),
    };
    Ok((files, etcd.map(|pod| etcd::Local::new(node, pod))))
}

fn restore(cluster: &Cluster, readings: &[Reading], observed: &Observed) -> Option<Restore> {
    let is_unfinished = |reading: &&Reading| {
        reading.node.phase == NodePhase::Creating
            && reading.member.label(labels::RESTORED).is_some()
    };
    let run = match cluster.set_aside.first() {
        Some(old) => old.name().split_once(SET_ASIDE)?.1,
        None => &readings.iter().find(is_unfinished)?.node.run,
    };
    let new = || readings.iter().filter(|reading| reading.node.run == run);
    let is_filled =
        |(name, _): &(String, Group)| new().any(|one| one.node.name == *name && one.is_filled);
    let is_whole =
        observed.stored.as_ref().is_ok_and(|spec| containers_of(spec).iter().all(is_filled));
    let started = || new().filter(|one| one.node.group.is_node() && !one.node.never_started());
    let stage = if started().any(|one| one.node.phase.is_settled()) {
        RestoreStage::Usable
    } else if started().next().is_some() && (is_whole || cluster.set_aside.is_empty()) {
        RestoreStage::Starting
    } else {
        RestoreStage::Copying
    };
    Some(Restore { run: run.to_owned(), stage, has_previous: !cluster.set_aside.is_empty() })
}

/// Returns the health of each reading's member, and the member list.
async fn ask_etcd(
    readings: &[Reading],
    limit: Duration,
) -> (Vec<Option<Health>>, Known<Vec<EtcdMember>>) {
    let health = async |reading: &Reading| Some(reading.running_etcd()?.health(limit).await);
    let list = async |local: &etcd::Local| {
        ask(limit, async { local.membership().await?.peers().await }).await
    };
    let running: Vec<_> = readings.iter().filter_map(Reading::running_etcd).collect();
    // With no other to choose, its health need not be known first.
    let sole =
        OptionFuture::from(running.first().filter(|_| running.len() == 1).map(|it| list(it)));
    let (healths, sole) = tokio::join!(join_all(readings.iter().map(health)), sole);
    let asked = readings
        .iter()
        .zip(&healths)
        .filter_map(|(r, health)| r.etcd.as_ref().zip(health.as_ref()));
    let answered = asked.filter(|(_, health)| **health != Health::NoAnswer);
    // A member without a quorum still knows the list that it last had.
    let best = answered.min_by_key(|(_, health)| (!health.is_leader(), !health.is_healthy()));
    let may_hold_one =
        |r: &Reading| r.etcd.is_some() || matches!(r.node.phase, NodePhase::Unknown(_));
    let members = match best {
        Some((local, _)) => {
            let peers = match sole {
                Some(peers) => peers,
                None => list(local).await,
            };
            peers.map(|peers| peers.iter().map(|peer| member(peer, readings)).collect())
        }
        None if readings.iter().any(may_hold_one) => Err("no member answers".to_owned()),
        None => Ok(Vec::new()),
    };
    (healths, members)
}

/// Names an etcd member after its container. Our members' URLs hold their containers' names. Those
/// of kind hold addresses.
fn member(peer: &Peer, readings: &[Reading]) -> EtcdMember {
    let url = peer.urls.first().and_then(|url| url.parse::<http::Uri>().ok());
    let is_container = readings.iter().any(|reading| reading.node.name == peer.name);
    let host = url.as_ref().and_then(http::Uri::host).filter(|_| !is_container);
    EtcdMember { name: host.unwrap_or(&peer.name).to_owned(), votes: !peer.learner }
}

struct ApiView {
    registered: Vec<(String, Registration)>,
    bypasses_balancer: bool,
}

/// Returns whether each reading's API server works, and what the first that does has to say.
async fn ask_apis(
    readings: &[Reading],
    observed: &Observed,
    limit: Duration,
) -> (Vec<Option<Known<()>>>, Known<ApiView>) {
    let effective = |reading: &Reading| {
        let spec = observed.stored.as_ref().ok()?;
        let version = reading.node.files.version.as_ref()?;
        kubeadm::effective(spec, spec.node(&reading.node.name)?, version).ok()
    };
    let connect = async |reading: &Reading| {
        if reading.node.group != Group::ControlPlane || !reading.node.is_running() {
            return None;
        }
        let effective = effective(reading);
        let connect = async {
            let port = effective.as_ref().map_or(API_PORT, |effective| effective.api_port);
            let api = Api::new(&reading.member.node, port).await?;
            let failing = api.failing_checks().await?;
            ensure!(failing.is_empty(), "it fails {}", failing.join(", "));
            Ok(api)
        };
        Some(ask(limit, connect).await.map(|api| (api, effective)))
    };
    let connections = join_all(readings.iter().map(connect)).await;
    let view = match connections.iter().flatten().min_by_key(|connection| connection.is_err()) {
        Some(Ok((api, effective))) => {
            ask(limit, view(api, effective.as_ref(), readings, observed)).await
        }
        Some(Err(reason)) => Err(reason.clone()),
        None => Err("no control plane is running".to_owned()),
    };
    (connections.into_iter().map(|asked| Some(asked?.map(drop))).collect(), view)
}

async fn view(
    api: &Api,
    effective: Option<&Effective>,
    readings: &[Reading],
    observed: &Observed,
) -> Result<ApiView> {
    let registration = |node: &KubeNode| {
        let own_name =
            readings.iter().map(|r| r.node.name.as_str()).find(|name| *name == node.name_any());
        let container = own_name.or(k8s::container_of(node, &observed.name))?;
        let cordoned = node.annotations().contains_key(CORDONED);
        Some((
            container.to_owned(),
            Registration {
                ready: k8s::is_ready(node),
                tainted: k8s::is_tainted_as_down(node),
                cordoned,
            },
        ))
    };
    let registered = api.select("").await?.iter().filter_map(registration).collect();
    let mut bypasses_balancer = false;
    if let (Ok(spec), Some(effective)) = (&observed.stored, effective)
        && spec.has_load_balancer()
    {
        // In a move to the load balancer, kubeadm's ConfigMap changes last.
        let map = api.get::<ConfigMap>("kube-system", "kubeadm-config").await?;
        let mut texts = map.and_then(|map| map.data).unwrap_or_default().into_values();
        bypasses_balancer = texts.any(|text| Endpoint { spec, effective }.shared(&text) != text);
    }
    Ok(ApiView { registered, bypasses_balancer })
}
