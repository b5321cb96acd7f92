//! Adding and removing nodes.

use super::planner::Planner;
use super::step::{Pods, Removal, Step, Volumes};
use super::{quorum, recover};
use crate::base::error::{Hint, Result, eyre};
use crate::config::{ClusterSpec, NodeSpec, Role};
use crate::render;
use crate::state::{Group, NodePhase, ObservedNode};

/// A load balancer holds no data, so any change makes a lost one anew.
pub fn is_lost_balancer(node: &ObservedNode) -> bool {
    node.group == Group::LoadBalancer && node.is_missing()
}

pub fn create_nodes(
    p: &mut Planner<'_>,
    role: Role,
    count: usize,
    image: Option<&str>,
    engine: Option<&str>,
) -> Result<()> {
    if let Some(engine) = engine {
        p.now.stored()?.check_engine(engine)?;
    }
    recover::prepare(p, is_lost_balancer, &[])?;
    let mut spec = p.now.spec()?;
    spec.stay_schedulable();
    let mut nodes = spec.more_nodes(role, count);
    for node in &mut nodes {
        node.image = image.map(str::to_owned).or(node.image.take());
        node.engine = engine.map(str::to_owned);
    }
    add(p, spec, &nodes)
}

pub fn delete_nodes(p: &mut Planner<'_>, names: &[String], volumes: Volumes) -> Result<()> {
    p.first.check_names(names)?;
    if let Some(other) =
        p.first.nodes.iter().find(|node| names.contains(&node.name) && !node.group.is_node())
    {
        return Err(eyre!("{} is no Kubernetes node", other.name).hint("it goes with its cluster"));
    }
    recover::ensure_served(&p.now)?;
    check_last(&p.now.spec()?, names)?;
    recover::prepare(p, is_lost_balancer, names)?;
    remove(p, names, volumes)
}

pub fn delete_workers(p: &mut Planner<'_>, volumes: Volumes) -> Result<()> {
    let names = p.first.names(|node| node.group == Group::Worker);
    if names.is_empty() { Ok(()) } else { delete_nodes(p, &names, volumes) }
}

/// Adds nodes. Workers join all at once, and other nodes one by one.
pub(super) fn add(p: &mut Planner<'_>, mut spec: ClusterSpec, nodes: &[NodeSpec]) -> Result<()> {
    if nodes.is_empty() {
        return Ok(());
    }
    let grown = spec.with_nodes(nodes)?;
    render::check::check(&grown)?;
    if grown.etcd_role() != spec.etcd_role() {
        return Err(eyre!("this cluster's etcd runs on its control planes, and cannot move")
            .hint("only a cluster that was created with nodes of role etcd takes more of them"));
    }
    let (workers, servers): (Vec<_>, Vec<_>) =
        nodes.iter().cloned().partition(|node| node.role == Role::Worker);
    if let Some(image) = p.now.upgrading().filter(|_| !servers.is_empty()) {
        return Err(eyre!("only workers can join while the upgrade to {image} is unfinished")
            .hint(format!(
                "first run `kindrs upgrade cluster --name {} --image {image}`",
                spec.name
            )));
    }
    // A lost member keeps etcd from taking another, and a lost node's name is free only once it is forgotten.
    let adds_member = servers.iter().any(|node| node.role == spec.etcd_role());
    let holders = p.now.etcd_group();
    forget(p, Volumes::Keep, |lost| {
        (adds_member && lost.group == holders) || nodes.iter().any(|node| node.name == lost.name)
    })?;
    if adds_member && !p.is_forecast() {
        quorum::check_addition(&p.now)?;
    }
    if servers.iter().any(|node| node.role == Role::ControlPlane) {
        move_behind_balancer(p)?;
        spec.keeps_load_balancer = true;
    }
    for batch in servers.chunks(1).chain([&workers[..]]).filter(|batch| !batch.is_empty()) {
        spec = spec.with_nodes(batch)?;
        let names: Vec<_> = batch.iter().map(|node| node.name.clone()).collect();
        p.push(Step::Join { spec: spec.clone().into(), names: names.clone() });
        p.settle();
        p.push(Step::MarkFinished(names));
    }
    point_api_servers(p, &spec)
}

/// The load balancer takes over the port that kubeconfigs name, which the control plane can give up
/// only with its container.
fn move_behind_balancer(p: &mut Planner<'_>) -> Result<()> {
    let old = p.now.spec()?;
    if old.has_load_balancer() {
        return Ok(());
    }
    let balancer = old.load_balancer_name();
    let name = old.endpoint_host();
    p.push(Step::CheckDurable(vec![name.clone()]));
    p.push(Step::CreateBalancer(balancer.clone()));
    p.push(Step::Replace { spec: ClusterSpec { keeps_load_balancer: true, ..old }.into(), name });
    p.push(Step::Start(vec![balancer]));
    p.settle();
    p.push(Step::PointAtBalancer);
    Ok(())
}

/// Restarts, one by one, the API servers that know other etcd nodes than `spec` has.
fn point_api_servers(p: &mut Planner<'_>, spec: &ClusterSpec) -> Result<()> {
    for node in recover::misdirected(&p.now, spec) {
        let name = node.name.clone();
        if !node.is_running() {
            return Err(eyre!("{name} is not running, so it cannot learn of etcd's members")
                .hint(format!("run `kindrs start node {name}`, then try again")));
        }
        p.push(Step::PointApiServer { spec: spec.clone().into(), name });
    }
    Ok(())
}

/// Forgets the wanted nodes whose containers are gone.
pub(super) fn forget(
    p: &mut Planner<'_>,
    volumes: Volumes,
    is_wanted: impl Fn(&ObservedNode) -> bool,
) -> Result<()> {
    let lost = p
        .now
        .nodes
        .iter()
        .filter(|node| node.is_missing() && node.group.is_node() && is_wanted(node));
    for ObservedNode { name, group, .. } in lost.cloned().collect::<Vec<_>>() {
        if !p.is_forecast() {
            quorum::check_removal(&p.now, std::slice::from_ref(&name))?;
        }
        p.push(Step::Forget { name, group, volumes });
    }
    Ok(())
}

fn check_last(spec: &ClusterSpec, names: &[String]) -> Result<()> {
    if spec.control_planes().all(|node| names.contains(&node.name)) {
        return Err(eyre!("a cluster cannot lose its last control plane")
            .hint(format!("to remove it all, run `kindrs delete cluster --name {}`", spec.name)));
    }
    if spec.with_role(spec.etcd_role()).all(|node| names.contains(&node.name)) {
        return Err(eyre!("a cluster cannot lose its last etcd node")
            .hint("add another first: kindrs create node --role etcd"));
    }
    Ok(())
}

/// Unless the volumes of these nodes may go, the next step is to look for any.
pub(super) fn check_volumes(p: &mut Planner<'_>, names: &[String], volumes: Volumes) {
    if volumes == Volumes::Keep {
        p.on(names.to_vec(), Step::CheckVolumes);
    }
}

pub(super) fn remove(p: &mut Planner<'_>, names: &[String], volumes: Volumes) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let spec = p.now.spec()?;
    check_last(&spec, names)?;
    if !p.is_forecast() {
        quorum::check_removal(&p.now, names)?;
    }
    let is_doomed = |node: &ObservedNode| names.contains(&node.name);
    check_volumes(p, names, volumes);
    forget(p, volumes, is_doomed)?;

    let rest = spec.without(|node| names.contains(&node.name));
    let drained = p.now.names(|node| is_doomed(node) && node.phase != NodePhase::Leaving);
    // A node that will be left alone has to take the others' pods.
    if let [only] = &rest.nodes[..]
        && !drained.is_empty()
        && spec.node(&only.name).is_some_and(|node| !node.schedulable)
    {
        p.push(Step::SetSchedulable { name: only.name.clone(), schedulable: true });
    }
    p.on(drained, |names| Step::Drain { names, pods: Pods::All });
    // A claim may have got a volume there meanwhile.
    check_volumes(p, &p.now.names(is_doomed), volumes);
    point_api_servers(p, &p.now.stored()?.without(|node| names.contains(&node.name)))?;

    let remove = |names| Step::Remove { names, why: Removal::Asked };
    p.on(p.now.names(|node| is_doomed(node) && node.group == Group::Worker), remove);
    let mut servers = p.now.names(is_doomed);
    // While a member that is down still counts, a healthy one cannot be spared.
    servers.sort_by_key(|name| quorum::is_healthy(&p.now, name));
    for name in servers {
        p.push(Step::CheckQuorum(vec![name.clone()]));
        p.push(remove(vec![name]));
    }
    p.settle();
    Ok(())
}
