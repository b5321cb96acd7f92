//! The containers of a cluster.

use std::collections::BTreeSet;

use super::group::Group;
use super::listing::{self, Listing};
use super::member::Member;
use super::observed::check_names;
use super::roster::{Away, Roster, ensure_none_away};
use super::{labels, stored, watcher};
use crate::base::error::{Hint, Result, eyre};
use crate::config::{ClusterSpec, Role};
use crate::engine::{Container, Engine, State};
use crate::image;

/// Ends the name of a container while another takes its place. No host name has an underscore.
pub const REPLACED: &str = "_replaced";

/// Follows the name of a container while a snapshot is restored, and is followed by that run's ID.
pub const SET_ASIDE: &str = "_before-";

/// A cluster made by kindrs, by kind or by another tool that uses kind's labels.
#[derive(Clone)]
pub struct Cluster {
    pub name: String,
    /// Control planes, etcd's nodes, workers, then the rest; each in the order of their numbers.
    pub members: Vec<Member>,
    /// The old containers of a replacement that was cut short.
    pub replaced: Vec<Member>,
    /// The old containers of a restore that was cut short.
    pub set_aside: Vec<Member>,
    /// The list of engines, if the cluster spans several.
    pub roster: Option<Roster>,
    /// The containers of these engines are not among the members.
    pub away: Vec<Away>,
    primary: Option<Engine>,
}

impl Cluster {
    /// Returns all clusters, sorted by name.
    pub async fn all(engine: &Engine) -> Result<Vec<Self>> {
        Self::list(engine, None).await
    }

    /// Returns the sorted names of all clusters. Unlike `all`, it asks no other engine.
    pub async fn names(engine: &Engine) -> Result<Vec<String>> {
        let (containers, rosters) = tokio::try_join!(
            engine.list_containers(labels::CLUSTER, None),
            Roster::list(engine, None)
        )?;
        let local = containers.into_iter().filter_map(|mut one| one.labels.remove(labels::CLUSTER));
        let names: BTreeSet<_> = local.chain(rosters.into_iter().map(|one| one.cluster)).collect();
        Ok(Vec::from_iter(names))
    }

    pub async fn find(engine: &Engine, name: &str) -> Result<Option<Self>> {
        Ok(Self::list(engine, Some(name)).await?.pop())
    }

    /// Opens a cluster, and fails if one of its engines does not answer.
    pub async fn open(engine: &Engine, name: &str) -> Result<Self> {
        let cluster = Self::open_reachable(engine, name).await?;
        cluster.ensure_whole().map(|()| cluster)
    }

    /// Like `open_reachable`, and wakes the cluster if it sleeps.
    pub async fn open_awake(engine: &Engine, name: &str) -> Result<Self> {
        let (cluster, has_slept) =
            tokio::try_join!(Self::open_reachable(engine, name), watcher::wake(engine, name))?;
        // It may have fallen asleep just now, and then must not be taken for frozen.
        let is_paused = cluster.containers().any(|one| one.state == State::Paused);
        match has_slept || (is_paused && watcher::wake(engine, name).await?) {
            true => Self::open_reachable(engine, name).await,
            false => Ok(cluster),
        }
    }

    /// Opens a cluster even if an engine is away. If it is missing, the error lists the existing
    /// ones.
    pub async fn open_reachable(engine: &Engine, name: &str) -> Result<Self> {
        if let Some(cluster) = Self::find(engine, name).await? {
            return Ok(cluster);
        }
        let names = Self::names(engine).await?;
        Err(eyre!("there is no cluster named {name:?}").hint(match &names[..] {
            [] => "this engine has no clusters; `kindrs create cluster` makes one".to_owned(),
            [only] => format!("the only cluster is {only:?}; to use it, pass --name {only}"),
            _ => format!("choose one with --name: {}", names.join(", ")),
        }))
    }

    pub async fn ensure_absent(engine: &Engine, name: &str) -> Result<()> {
        let Some(cluster) = Self::find(engine, name).await? else { return Ok(()) };
        let start = match cluster.members.iter().all(Member::is_up) {
            true => String::new(),
            false => format!(
                "it is stopped, and `kindrs start cluster --name {name}` brings it back; or "
            ),
        };
        // Wrappers around kind match these words.
        Err(eyre!("node(s) already exist for a cluster with the name {name:?}").hint(format!(
            "{start}choose another --name, or remove that cluster: kindrs delete cluster --name {name}"
        )))
    }

    /// Returns the name of the cluster that has a container of this name.
    pub async fn of_member(engine: &Engine, member: &str) -> Result<Option<String>> {
        let has_it = |cluster: &Self| cluster.members.iter().any(|m| m.name() == member);
        Ok(Self::all(engine).await?.into_iter().find(has_it).map(|cluster| cluster.name))
    }

    async fn list(engine: &Engine, name: Option<&str>) -> Result<Vec<Self>> {
        let clusters = Box::pin(listing::list(engine, name)).await?;
        let cluster = |(name, Listing { mut members, roster, away, primary })| {
            sort(&mut members);
            let (set_aside, members): (_, Vec<_>) =
                members.into_iter().partition(|m| m.name().contains(SET_ASIDE));
            let (replaced, members) =
                members.into_iter().partition(|m| m.name().ends_with(REPLACED));
            Self { name, members, replaced, set_aside, roster, away, primary }
        };
        Ok(clusters.into_iter().map(cluster).collect())
    }

    pub fn ensure_whole(&self) -> Result<()> {
        ensure_none_away(&self.name, &self.away)
    }

    /// Returns the engine that has its lock, its load balancer and its published ports.
    pub fn primary_engine(&self) -> Result<&Engine> {
        if self.primary.is_none() {
            self.ensure_whole()?;
        }
        self.primary.as_ref().ok_or_else(|| eyre!("cluster {:?} lists no engine", self.name))
    }

    /// Fails if the cluster spans several engines, where snapshots do not work.
    pub fn ensure_on_one_engine(&self) -> Result<()> {
        if self.roster.is_none() {
            return Ok(());
        }
        Err(eyre!("cluster {:?} has `engines`, and snapshots do not work across those", self.name)
            .hint("a config's `setup` can fill a new cluster instead"))
    }

    pub fn group(&self, group: Group) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |member| member.group == group)
    }

    /// Returns the members that would run etcd.
    pub fn etcd_hosts(&self) -> impl Iterator<Item = &Member> {
        self.group(if self.group(Group::Etcd).next().is_some() {
            Group::Etcd
        } else {
            Group::ControlPlane
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_node())
    }

    /// Returns the members with these names, each once, in the cluster's order.
    pub fn named(&self, names: &[String]) -> Result<Vec<&Member>> {
        let known = self.members.iter().map(Member::name).collect();
        check_names(&self.name, known, names)
            .or_else(|error| self.ensure_whole().and(Err(error)))?;
        Ok(self.members.iter().filter(|m| names.iter().any(|name| name == m.name())).collect())
    }

    /// Returns a container's name, given that or the part after the cluster's name. It need not exist.
    pub fn full_name(&self, name: &str) -> String {
        let full = format!("{}-{name}", self.name);
        let role = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_short =
            self.member(&full).is_some() || Role::ALL.iter().any(|own| own.name() == role);
        if is_short && self.member(name).is_none() { full } else { name.to_owned() }
    }

    pub fn full_names(&self, names: &[String]) -> Vec<String> {
        names.iter().map(|name| self.full_name(name)).collect()
    }

    /// Returns a running control plane if there is one, else a stopped one.
    pub fn control_plane(&self) -> Result<&Member> {
        let best = self.group(Group::ControlPlane).min_by_key(|member| !member.is_running());
        if best.is_none() {
            self.ensure_whole()?;
        }
        best.ok_or_else(|| {
            eyre!("cluster {:?} has no control plane", self.name)
                .hint(format!("remove what is left: kindrs delete cluster --name {}", self.name))
        })
    }

    pub fn is_ours(&self) -> bool {
        self.roster.is_some()
            || self.containers().any(|one| one.labels.contains_key(labels::FORMAT))
    }

    /// Returns the members, with the containers that are replaced or set aside.
    pub fn all_members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().chain(&self.replaced).chain(&self.set_aside)
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.all_members().map(|member| &member.container)
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name() == name)
    }

    /// Returns the named member, and fails if its container is gone.
    pub fn get(&self, name: &str) -> Result<&Member> {
        self.member(name).ok_or_else(|| eyre!("the container of {name} is gone"))
    }

    /// Fails for a clone whose creation was cut short, as one made again from its spec would be
    /// empty.
    pub fn ensure_finishable(&self) -> Result<()> {
        let name = &self.name;
        let Some(snapshot) = self.nodes().find_map(|member| member.label(labels::CLONED)) else {
            return Ok(());
        };
        Err(eyre!("cluster {name:?} is a clone of the snapshot {snapshot:?} that was cut short")
            .hint(format!("run `kindrs delete cluster --name {name}`, and create it again")))
    }

    pub fn ensure_ours(&self) -> Result<()> {
        if self.is_ours() {
            return Ok(());
        }
        Err(eyre!("cluster {:?} was not made by kindrs", self.name).hint(
            "kindrs can list, load into, export from and delete it; for anything else, \
             create it again with kindrs",
        ))
    }

    /// Returns an image that the primary engine has, for containers that can use any.
    pub async fn any_image(&self) -> Result<String> {
        let primary = self.primary_engine()?;
        let name = &self.name;
        let any = self.all_members().min_by_key(|m| (!m.is_node(), !m.node.engine().is(primary)));
        let Member { container, node, .. } = any.ok_or_else(|| {
            eyre!("cluster {name:?} has no containers")
                .hint(format!("remove what is left: kindrs delete cluster --name {name}"))
        })?;
        // With containerd's store, an image can be removed from under its containers.
        let is_there = node.engine().inspect_image(&container.image_id).await?.is_some();
        let image = if is_there { &container.image_id } else { &container.image };
        image::share(node.engine(), image, primary, &image::silent()).await
    }

    /// Returns whether the named container is being replaced, and if so, whether the new one has
    /// taken over.
    pub(super) fn replacement(&self, name: &str) -> Option<bool> {
        let is_replaced =
            self.replaced.iter().any(|old| old.name().strip_suffix(REPLACED) == Some(name));
        is_replaced.then(|| self.member(name).is_some_and(|new| new.container.keeps_running))
    }

    /// Returns the members, with the old container in the place of one that has not taken over.
    pub(super) fn current(&self) -> Vec<Member> {
        let is_undone = |member: &Member| self.replacement(member.name()) == Some(false);
        let old = self.replaced.iter().map(Member::as_before).filter(is_undone);
        let mut all: Vec<_> =
            self.members.iter().filter(|m| !is_undone(m)).cloned().chain(old).collect();
        sort(&mut all);
        all
    }

    /// Returns the cluster as it was before the restore of this run.
    pub(super) fn before_restore(&self, run: &str) -> Self {
        let untouched = self.members.iter().filter(|m| m.label(labels::RUN) != Some(run)).cloned();
        let mut members: Vec<_> =
            untouched.chain(self.set_aside.iter().map(Member::as_before)).collect();
        sort(&mut members);
        Self { members, set_aside: Vec::new(), ..self.clone() }
    }

    /// Returns the spec in the nodes, with the images that they have. Only our own clusters have
    /// one.
    pub async fn stored(&self) -> Result<ClusterSpec> {
        self.ensure_ours()?;
        let mut members = self.current();
        members.retain(Member::is_node);
        // A container that has just taken over has the newest copy.
        members.sort_by_key(|member| self.replacement(member.name()) != Some(true));
        if members.is_empty() {
            self.ensure_whole()?;
        }
        let mut spec = stored::read(members.iter().map(|member| &member.node)).await?;
        for node in &mut spec.nodes {
            // A container is made from an image's ID once the name has moved on to another image.
            let used = members.iter().find(|member| member.name() == node.name);
            let used = used.map(|member| member.container.image.clone());
            let named = used.clone().filter(|image| !image.starts_with("sha256:"));
            node.image = named.or(node.image.take()).or(used);
        }
        Ok(spec)
    }

    /// Returns the stored spec, less the nodes whose containers have gone.
    pub async fn spec(&self) -> Result<ClusterSpec> {
        let members = self.current();
        Ok(self.stored().await?.without(|node| {
            members.iter().all(|member| member.name() != node.name)
                && self.away.iter().all(|away| node.engine.as_ref() != Some(&away.engine))
        }))
    }

    pub async fn store(&self, spec: &ClusterSpec) -> Result<()> {
        stored::write(&self.nodes().map(|member| &member.node).collect::<Vec<_>>(), spec).await
    }
}

fn sort(members: &mut [Member]) {
    members.sort_by_cached_key(|m| (m.group, m.name().len(), m.name().to_owned()));
}
