//! Making a cluster's containers from a snapshot.
//!
//! The current containers are renamed and kept until the new ones are usable. No new one starts before
//! all are filled. So whatever cuts this short, the next command finds one whole cluster.

use std::time::Duration;

use futures::future::try_join_all;

use super::{reconfigure, settle};
use crate::addons::{addresses, ports};
use crate::base::deadline;
use crate::base::error::Result;
use crate::config::ClusterSpec;
use crate::image;
use crate::node::{Files, Node};
use crate::pipeline::{PerNode, Task};
use crate::provision::containers::{self, Draft, Placement};
use crate::provision::env::unplanned;
use crate::provision::ids::TaskId::{Boot, Fill, Start, Vacate};
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::{Env, balancer, node_files};
use crate::render::paths::{OWN, SPEC, UNFINISHED};
use crate::render::{FileSet, managed};
use crate::snapshot::{Restoration, Snapshot};
use crate::state::{
    Cluster, HostSettings, Member, SET_ASIDE, containers_of, labels, remove_containers,
    remove_filled, stored,
};

struct Restoring<'a> {
    env: &'a Env,
    snapshot: &'a Snapshot,
    spec: &'a ClusterSpec,
    /// As they were before they were set aside.
    previous: &'a [Member],
    at: Placement<'a>,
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
    let subnets = &containers::network(env, &spec, host).await?.subnets;
    if spec.extras.local_registry.is_some() {
        reconfigure::start_registries(env, &spec.extras, host).await?;
    }
    for member in previous {
        engine
            .rename(member.node.id(), &format!("{}{SET_ASIDE}{}", member.name(), env.run))
            .await?;
    }
    containers::ensure_shared_volume(env, host).await?;
    let at = Placement { host, subnets, run: &env.run };
    let servers = previous.iter().filter(|old| old.group.is_server()).map(|old| &old.node);
    let contents = Restoration::new(snapshot, &spec, &servers.collect::<Vec<_>>()).await;
    Restoring { env, snapshot, spec: &spec, previous, at, contents }.run().await
}

impl Restoring<'_> {
    async fn run(&self) -> Result<()> {
        let Self { env, spec, previous, .. } = *self;
        let all: Vec<_> = containers_of(spec).into_iter().map(|(name, _)| name).collect();
        let nodes: Vec<_> = spec.nodes.iter().map(|node| node.name.clone()).collect();
        let tasks = [
            Task::once(Vacate),
            Task::on(&all, Fill),
            // The previous containers have to give up their ports and addresses.
            Task::on(&all, Start).after(&[Vacate, Fill]),
            Task::on(&nodes, Boot).after_own(&[Start]),
        ];
        let (filled, started) = (PerNode::<(Draft, Node)>::new(&all), PerNode::new(&all));
        let work = async |id, name: &str| match id {
            // They are not asked, as they are about to go. What they have written stays, should they come back.
            Vacate => try_join_all(
                previous.iter().map(|old| env.engine.stop(old.node.id(), Duration::ZERO)),
            )
            .await
            .map(drop),
            Fill => {
                let draft = self.draft(name).await?;
                let node = draft.create(&env.engine).await?;
                self.fill(&node).await?;
                filled.put(name, (draft, node))
            }
            Start => {
                let (draft, node) = filled.get(name)?;
                started
                    .put(name, draft.start(node.clone(), async |node| self.fill(node).await).await?)
            }
            Boot => KubeadmNode::read(spec, started.get(name)?).await?.boot().await.map(drop),
            other => unplanned(other),
        };
        env.run(tasks, work).await?;
        settle::await_usable(env, &nodes).await
    }

    async fn draft(&self, name: &str) -> Result<Draft> {
        let Self { env, snapshot, spec, previous, at, .. } = self;
        let image = match snapshot.image_for(&env.engine, name).await? {
            Some(image) => image,
            // The cluster had lost its load balancer.
            None => image::ensure_haproxy(&env.engine, &spec.extras, &env.progress(Fill)).await?,
        };
        let mut draft = containers::named(spec, name, &image, at);
        draft.expect_snapshot(&env.engine);
        draft.container.labels.insert(labels::RESTORED.to_owned(), snapshot.manifest.name.clone());
        if let Some(old) = previous.iter().find(|member| member.name() == name) {
            draft.keep_ports(&old.container, &[]);
        }
        Ok(draft)
    }

    async fn fill(&self, node: &Node) -> Result<()> {
        if self.spec.node(node.name()).is_none() {
            return balancer::configure(node, self.spec).await;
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
        node.write(&files.file(UNFINISHED, 0o644, "unfinished\n")).await
    }
}

pub async fn commit(env: &Env) -> Result<()> {
    let cluster = env.cluster().await?;
    try_join_all(cluster.members.iter().map(Member::mark_finished)).await?;
    ports::follow(&cluster, &cluster.spec().await?).await?;
    let old: Vec<_> = cluster.set_aside.iter().map(|member| member.container.clone()).collect();
    remove_containers(&env.engine, &old).await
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
