//! Stopping and starting the containers of an existing cluster.

use futures::future::{OptionFuture, join_all, try_join_all};
use tokio::sync::Mutex;

use super::shutdown;
use crate::addons::ingress;
use crate::addons::ports::{self, Forwarder, Target};
use crate::base::deadline;
use crate::base::error::{Hint, Result, all_ok, eyre};
use crate::base::script::script;
use crate::engine::State;
use crate::etcd;
use crate::pipeline::{Graph, Task};
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::{Env, balancer, launch, node_files, probe};
use crate::state::{Cluster, Group, Member};

pub async fn stop(env: &Env, names: &[String]) -> Result<()> {
    let cluster = env.cluster().await?;
    let members = cluster.named(names)?;
    try_join_all(members.iter().map(|member| member.thaw())).await?;
    let servers: Vec<_> =
        members.iter().filter(|m| m.group.is_server()).map(|m| m.name()).collect();
    check_durable_in(env, &cluster, servers).await?;
    let task = Task::new("end-pods", "Ending pods").waits().unbounded();
    let kubelets = env.once(task, async || Ok(shutdown::end_pods(env, &members).await)).await?;
    let task = Task::new("stop", "Stopping containers").waits();
    env.each(task, names, async |name| kubelets.halt(cluster.get(name)?).await).await
}

/// Waits for the nodes that a killed `stop` has left halting, as the engine still calls them running.
/// With no `names`, all are meant.
pub async fn finish_halts(env: &Env, names: &[String]) -> Result<()> {
    let cluster = env.cluster().await?;
    let finish = async |Member { node, container, .. }: &Member| {
        if probe::may_be_booting(node, container) && probe::await_boot(node).await.is_err() {
            return Ok(());
        }
        let ask = node.command(script!("is-halting")).deadline(deadline::secs(10));
        match ask.output().await.is_ok_and(|output| output.code == 0) {
            true => node.engine().stop(node.id(), deadline::secs(30)).await,
            false => Ok(()),
        }
    };
    let is_due = |member: &&Member| {
        member.is_running() && (names.is_empty() || names.contains(&member.container.name))
    };
    try_join_all(cluster.nodes().filter(is_due).map(finish)).await.map(drop)
}

pub async fn check_durable(env: &Env, names: &[String]) -> Result<()> {
    check_durable_in(env, &env.cluster().await?, names.iter().map(String::as_str).collect()).await
}

async fn check_durable_in(env: &Env, cluster: &Cluster, names: Vec<&str>) -> Result<()> {
    let task = Task::new("durable", "Checking that etcd is on disk").hidden();
    env.each(task, names, async |name| ensure_durable(cluster.get(name)?).await).await
}

async fn ensure_durable(Member { node, .. }: &Member) -> Result<()> {
    let Some(member) = etcd::Local::of(node).await? else { return Ok(()) };
    let in_memory = match member.lives_in_memory().await {
        Ok(answer) => answer,
        Err(error) => match node.engine().inspect(node.id()).await?.state {
            State::Running => return Err(error),
            State::Paused => member.is_on_a_known_tmpfs(),
            // Whatever it had in memory is gone already.
            _ => false,
        },
    };
    if in_memory {
        return Err(eyre!("etcd keeps its data in memory there, and stopping would lose it").hint(
            "leave this cluster running, or create it again without moving etcd's dataDir to a tmpfs",
        ));
    }
    Ok(())
}

/// Returns once the nodes have booted. If any are `in_turn`, all start one after the other, and those first.
pub async fn start(env: &Env, names: &[String], in_turn: &[String]) -> Result<()> {
    let cluster = env.cluster().await?;
    let spec = &cluster.spec().await?;
    let members = cluster.named(names)?;
    let prepare = async |member: &Member| {
        if member.group == Group::LoadBalancer && !member.is_up() {
            // An unfinished restore keeps the API closed.
            if cluster.set_aside.is_empty() {
                balancer::configure(&member.node, spec).await?;
            }
            member.mark_finished().await?;
        } else if member.is_node() && !member.is_up() {
            member.node.write(&node_files::support_files(&member.node)).await?;
        }
        Ok(())
    };
    let turn = Mutex::new(());
    let start = async |name: &str| {
        // The lock is fair, and jobs begin in the order of their nodes.
        let _turn = OptionFuture::from((!in_turn.is_empty()).then(|| turn.lock())).await;
        cluster.get(name)?.start().await
    };
    let boot = async |Member { node, .. }: &Member| match spec.node(node.name()) {
        Some(_) => KubeadmNode::read(spec, node).await?.boot().await,
        None => {
            probe::await_boot(node).await?;
            probe::images(node).await
        }
    };
    let booting: Vec<_> =
        members.iter().filter(|m| m.is_node() && !m.is_up()).map(|m| m.name()).collect();
    let mut graph = Graph::default();
    let task = Task::new("support-files", "Updating kindrs's own files").hidden();
    let prepared = graph.add(task.each(names, async |name| prepare(cluster.get(name)?).await));
    let order = in_turn.iter().chain(names.iter().filter(|name| !in_turn.contains(name)));
    let started = graph.add(launch::start_task().each(order, start).after([prepared]));
    let task =
        launch::boot_task().each(booting, async |name| boot(cluster.get(name)?).await.map(drop));
    graph.add(task.after_own(started));
    env.run(graph).await
}

/// Published ports run while all of their cluster does.
pub async fn open_ports(env: &Env) -> Result<()> {
    let cluster = env.cluster().await?;
    if !cluster.members.iter().all(Member::is_running) {
        return Ok(());
    }
    let mut own = ports::list(&cluster).await?;
    let spec = cluster.spec().await?;
    own.retain(|one| !matches!(one.route.target, Target::Ingress { .. }));
    let started = all_ok(join_all(own.iter().map(Forwarder::start)).await);
    let ingress = async {
        // Without a wait, the API may not be up.
        if spec.extras.ingress.is_none() || env.wait.is_zero() {
            return ingress::publish(env, &spec, None).await;
        }
        let existing = Existing::under(env, cluster, spec.clone(), &[]).await?;
        ingress::publish(env, &spec, Some(existing.api().await?)).await
    };
    all_ok([started, ingress.await])
}

pub async fn close_ports(env: &Env) -> Result<()> {
    all_ok(join_all(ports::list(&env.cluster().await?).await?.iter().map(Forwarder::stop)).await)
}
