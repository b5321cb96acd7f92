//! Making a cluster's containers from a snapshot.
//!
//! The current containers are renamed and kept until the new ones are usable. No new one starts before
//! all are filled. So whatever cuts this short, the next command finds one whole cluster.
//! Until the old ones go, the host cannot reach the new API: a watch on it would miss changes after a rollback.

use std::cell::Cell;
use std::time::Duration;

use futures::future::try_join_all;

use super::settle;
use crate::addons::{addresses, ports, registry};
use crate::base::deadline;
use crate::base::error::{Result, eyre};
use crate::base::script::script;
use crate::config::{ClusterSpec, Role};
use crate::engine::{Engine, Network};
use crate::node::{Files, Node};
use crate::pipeline::{Graph, PerNode, Task};
use crate::provision::containers::{self, Draft};
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::launch::{self, Contents, Site};
use crate::provision::{Env, agent, balancer, haproxy, node_files};
use crate::render::closed_api::ClosedApi;
use crate::render::paths::{CLOSED_API, OWN, SPEC, UNFINISHED};
use crate::render::{self, FileSet, managed};
use crate::snapshot::{Restoration, Snapshot};
use crate::state::{
    Cluster, Group, HostSettings, Member, SET_ASIDE, containers_of, labels, remove_containers,
    remove_filled, stored,
};

struct Restoring<'a> {
    env: &'a Env,
    snapshot: &'a Snapshot,
    spec: &'a ClusterSpec,
    /// As they were before they were set aside.
    previous: &'a [Member],
    /// Set if a failure would bring the previous containers back.
    closed: Option<ClosedApi>,
    contents: Restoration<'a>,
}

/// `spec` is the snapshot's. Returns once the new containers are usable.
pub async fn restore(env: &Env, snapshot: &Snapshot, mut spec: ClusterSpec) -> Result<()> {
    let engine = &env.engine;
    let previous =
        &Cluster::find(engine, &env.name).await?.map(|cluster| cluster.members).unwrap_or_default();
    let host = &match previous.first() {
        Some(first) => HostSettings::of(&first.container).with_fresh_volume(),
        None => HostSettings::from_environment(Some(engine)),
    };
    addresses::reserve(engine, &host.network, &mut spec).await?;
    let site = Site::open(env, &spec, host.clone()).await?;
    if spec.extras.local_registry.is_some() {
        registry::run(env, &spec.extras, &site.host).await?;
    }
    for member in previous {
        engine
            .rename(member.node.id(), &format!("{}{SET_ASIDE}{}", member.name(), env.run))
            .await?;
    }
    containers::ensure_shared_volume(env, host).await?;
    let Network { subnets, gateways, .. } = &site.network;
    let closed = (!previous.is_empty()).then(|| ClosedApi::new(subnets, gateways));
    let servers = previous.iter().filter(|old| old.group.is_server()).map(|old| &old.node);
    let contents = Restoration::new(snapshot, &spec, &servers.collect::<Vec<_>>()).await;
    Restoring { env, snapshot, spec: &spec, previous, closed, contents }.run(&site).await
}

impl Restoring<'_> {
    async fn run(&self, site: &Site<'_>) -> Result<()> {
        let Self { env, spec, previous, .. } = *self;
        let all: Vec<_> = containers_of(spec).into_iter().map(|(name, _)| name).collect();
        let nodes: Vec<_> = spec.nodes.iter().map(|node| node.name.clone()).collect();
        let filled = PerNode::new(&all);
        let started = PerNode::new(&all);
        // They are not asked, as they are about to go. What they have written stays, should they come back.
        let vacate = async || {
            let stops = previous.iter().map(|old| env.engine.stop(old.node.id(), Duration::ZERO));
            try_join_all(stops).await.map(drop)
        };
        let fill = async |name: &str| {
            let container = site.create(name, &self.image_of(name).await?, self).await?;
            filled.put(name, Cell::new(Some(container)))
        };
        let start = async |name: &str| {
            let container =
                filled.get(name)?.take().ok_or_else(|| eyre!("it has started already"))?;
            started.put(name, container.start().await?.0)
        };
        let boot = async |name: &str| {
            KubeadmNode::read(spec, started.get(name)?).await?.boot().await.map(drop)
        };
        let mut graph = Graph::default();
        let vacated =
            graph.add(Task::new("vacate", "Stopping the current containers").waits().once(vacate));
        let made =
            graph.add(Task::new("container", "Restoring containers").within(3600).each(&all, fill));
        // The previous containers have to give up their ports and addresses.
        let running = graph.add(launch::start_task().each(&all, start).after([vacated, made]));
        graph.add(launch::boot_task().each(&nodes, boot).after_own(running));
        env.run(graph).await?;
        settle::await_usable(env, &nodes).await
    }

    /// Returns the rules that keep a control plane's API from the host, or else nothing.
    async fn rules_for(&self, node: &Node) -> Result<String> {
        let is_control_plane = self.spec.get(node.name())?.role == Role::ControlPlane;
        let Some(closed) = self.closed.as_ref().filter(|_| is_control_plane) else {
            return Ok(String::new());
        };
        closed.rules(&KubeadmNode::read(self.spec, node).await?.effective)
    }

    async fn image_of(&self, name: &str) -> Result<String> {
        match self.snapshot.image_for(&self.env.engine, name).await? {
            Some(image) => Ok(image),
            // The cluster had lost its load balancer.
            None => balancer::ensure_image(self.env, self.spec).await,
        }
    }
}

impl Contents for Restoring<'_> {
    type Filled = ();

    fn edit_container(&self, engine: &Engine, draft: &mut Draft) {
        draft.expect_snapshot(engine);
        draft
            .container
            .labels
            .insert(labels::RESTORED.to_owned(), self.snapshot.manifest.name.clone());
        if let Some(old) = self.previous.iter().find(|member| member.name() == draft.container.name)
        {
            draft.keep_ports(&old.container, &[]);
        }
    }

    async fn fill(&self, node: &Node) -> Result<()> {
        if self.spec.node(node.name()).is_none() {
            let config = render::haproxy::balancer(self.spec, self.closed.as_ref())?;
            return haproxy::write_config(node, &config).await;
        }
        // An older snapshot may lack some of the config's files. Where it has them, the user's edits stay.
        let files = managed::files(self.spec, self.spec.get(node.name())?)?;
        let (ours, users): (FileSet, FileSet) =
            files.into_iter().partition(|(path, _)| path.starts_with(OWN));
        if !users.is_empty() {
            node.write(&Files::new().all(users)).await?;
        }
        let floor = self.contents.fill(node).await?;
        let files = node_files::support_files(node).all(ours).all(floor);
        let files = files.file(SPEC, 0o600, stored::encode(self.spec)?);
        let files = files.file(CLOSED_API, 0o644, self.rules_for(node).await?);
        node.write(&files.file(UNFINISHED, 0o644, "unfinished\n")).await?;
        agent::install(self.spec, node, agent::Past::Inherited).await
    }
}

pub async fn commit(env: &Env) -> Result<()> {
    let cluster = env.cluster().await?;
    try_join_all(cluster.members.iter().map(Member::mark_finished)).await?;
    let spec = cluster.spec().await?;
    if !cluster.set_aside.is_empty() {
        try_join_all(cluster.group(Group::ControlPlane).map(open_api)).await?;
        balancer::reload(&cluster, &spec).await?;
    }
    ports::follow(&cluster, &spec).await?;
    let old: Vec<_> = cluster.set_aside.iter().map(|member| member.container.clone()).collect();
    remove_containers(&env.engine, &old).await
}

async fn open_api(control_plane: &Member) -> Result<()> {
    control_plane.node.write(&Files::new().file(CLOSED_API, 0o644, "")).await?;
    if control_plane.is_running() {
        control_plane.node.command(script!("open-api")).run().await?;
    }
    Ok(())
}

/// Leaves the containers that were set aside stopped, under their own names.
pub async fn undo(env: &Env, run: &str) -> Result<()> {
    let engine = &env.engine;
    let made = engine.list_containers(labels::RUN, Some(run)).await?;
    remove_filled(engine, &env.name, &made).await?;
    let Some(cluster) = Cluster::find(engine, &env.name).await? else { return Ok(()) };
    let bring_back = async |old: &Member| {
        engine.stop(old.node.id(), deadline::secs(30)).await?;
        engine.rename(old.node.id(), old.name().split(SET_ASIDE).next().unwrap_or_default()).await
    };
    try_join_all(cluster.set_aside.iter().map(bring_back)).await.map(drop)
}
