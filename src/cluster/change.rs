//! What every command that changes a cluster's nodes shares: the lock, the stored spec, and putting
//! the cluster back in working order after a failure.

use std::path::Path;
use std::time::Duration;

use futures::future::try_join_all;
use kube::ResourceExt;

use super::{access, restore};
use crate::actions::{self, Context, drain, managed, marks, ports, power, replace, usable};
use crate::config::ClusterSpec;
use crate::deadline;
use crate::engine::Engine;
use crate::error::{Hint, Result, WrapErr, eyre, message};
use crate::pipeline::{Action, Executor, Group, Plan};
use crate::state::{Cluster, Lock, stored};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub engine: &'a Engine,
    pub executor: &'a Executor,
    pub name: &'a str,
    pub kubeconfig: Option<&'a Path>,
    /// How long pods get to leave a node.
    pub drain_limit: Option<Duration>,
}

impl Request<'_> {
    /// Runs `work` under the cluster's lock, once every node has a single container again.
    pub(super) async fn locked<T>(&self, work: impl AsyncFnOnce() -> Result<T>) -> Result<T> {
        let cluster = self.cluster().await?;
        cluster.ensure_ours()?;
        let any = cluster.nodes().chain(&cluster.replaced).chain(&cluster.set_aside).next();
        let any = &any.map_or_else(|| cluster.control_plane(), Ok)?.container;
        // With containerd's store, an image can be removed from under its containers.
        let is_there = self.engine.inspect_image(&any.image_id).await?.is_some();
        let image = if is_there { &any.image_id } else { &any.image };
        let lock = Lock::acquire(self.engine, self.name, image).await?;
        let result = async {
            self.recover().await?;
            Box::pin(work()).await
        };
        let result = result.await;
        let stopped = self.engine.finish_stops().await;
        lock.release().await;
        result.and_then(|value| stopped.map(|()| value))
    }

    /// Like `locked`, and a failure of `work` leaves the nodes running and open to pods.
    pub(super) async fn change<T>(&self, work: impl AsyncFnOnce() -> Result<T>) -> Result<T> {
        self.locked(async || {
            let before = self.cluster().await?;
            let server = self.server(&before).await;
            let result = match work().await {
                Err(error) => Err(match self.mend(&before).await {
                    Ok(()) => error,
                    Err(also) => error.hint(format!("tidying up failed too: {}", message(&also))),
                }),
                done => done,
            };
            let after = self.cluster().await?;
            if self.server(&after).await.is_some_and(|now| Some(now) != server) {
                access::refresh(self.engine, &after, self.kubeconfig).await?;
            }
            result
        })
        .await
    }

    async fn server(&self, cluster: &Cluster) -> Option<std::net::SocketAddr> {
        access::published(self.engine, cluster).await.ok()
    }

    pub(super) async fn recover(&self) -> Result<()> {
        let mut cluster = self.cluster().await?;
        if !cluster.set_aside.is_empty() {
            restore::recover(self.engine, &cluster).await?;
            cluster = self.cluster().await?;
        }
        if !cluster.replaced.is_empty() {
            replace::recover(self.engine, &cluster).await?;
            cluster = self.cluster().await?;
        }
        // One that was made for a port that the control plane then kept.
        if let Some(balancer) = cluster.group(Group::LoadBalancer).find(|m| m.never_started())
            && cluster.spec().await.is_ok_and(|spec| !spec.has_load_balancer())
        {
            self.engine.remove(&balancer.container.id).await?;
        }
        Ok(())
    }

    /// Runs no plan, so that it also works after an interrupt.
    async fn mend(&self, before: &Cluster) -> Result<()> {
        self.engine.finish_stops().await?;
        self.recover().await?;
        let cluster = self.cluster().await?;
        for member in &cluster.members {
            if before.member(member.name()).is_none_or(|old| old.is_running())
                && !member.is_running()
            {
                self.engine.start(&member.container.id).await?;
            }
        }
        finish(self.engine, &cluster, |name| {
            cluster.group(Group::LoadBalancer).any(|m| m.name() == name)
        })
        .await?;
        self.lift_cordons().await;
        Ok(())
    }

    /// If the API is down, the next command lifts them.
    pub(super) async fn lift_cordons(&self) {
        let interrupted = self.executor.interrupt.is_cancelled();
        let lift =
            async { drain::uncordon(self.context(&self.spec().await?, &[]).await?.api()?).await };
        drop(tokio::time::timeout(deadline::secs(if interrupted { 3 } else { 15 }), lift).await);
    }

    pub(super) async fn cluster(&self) -> Result<Cluster> {
        Cluster::open(self.engine, self.name).await
    }

    pub(super) async fn spec(&self) -> Result<ClusterSpec> {
        self.cluster().await?.spec().await
    }

    /// For acting on the named containers, which need not exist yet.
    pub(super) async fn context(&self, spec: &ClusterSpec, names: &[&str]) -> Result<Context> {
        let cluster = self.cluster().await?;
        let mut targets = actions::targets(spec);
        targets.extend(cluster.members.iter().map(|member| member.target()));
        let target = |name: &&str| targets.iter().find(|target| target.name == *name).cloned();
        let targets = names.iter().filter_map(target).collect();
        let events = self.executor.events.clone();
        let mut cx =
            Context::changing(self.engine.clone(), spec.clone(), events, &cluster, targets).await?;
        cx.drain_limit = self.drain_limit.unwrap_or(cx.drain_limit);
        Ok(cx)
    }

    pub(super) async fn run(&self, cx: &Context, actions: &[Action<Context>]) -> Result<()> {
        self.executor.run(&Plan::new(&cx.targets, actions)?, cx).await.map(drop)
    }

    /// Fails unless the API works. Returns the running nodes that are not Ready, for which no later
    /// wait should be held responsible.
    pub(super) async fn require_api(&self) -> Result<Vec<String>> {
        let cluster = self.cluster().await?;
        let cx = self.context(&cluster.spec().await?, &[]).await?;
        let ask = async {
            if let Some(balancer) = cluster.group(Group::LoadBalancer).find(|m| !m.is_running()) {
                return Err(eyre!("{} is not running", balancer.name()));
            }
            deadline::within(deadline::secs(20), "an answer", cx.api()?.select("")).await
        };
        let name = self.name;
        let nodes = ask.await.wrap_err(format!("the API of cluster {name:?} does not work")).hint(format!(
            "see `kindrs status --name {name}`; `kindrs start cluster --name {name}` starts what is stopped"
        ))?;
        Ok(nodes.iter().filter(|node| !usable::is_ready(node)).map(ResourceExt::name_any).collect())
    }

    /// Gives nodes the labels, taints and files of `spec`, and records it.
    pub(super) async fn commit(&self, spec: &ClusterSpec) -> Result<()> {
        let cx = self.context(&self.spec().await?, &[]).await?;
        marks::converge(&cx, spec).await?;
        managed::converge(&cx, spec).await?;
        self.store(spec).await
    }

    pub(super) async fn store(&self, spec: &ClusterSpec) -> Result<()> {
        stored::write(self.cluster().await?.nodes().map(|member| &member.node), spec).await?;
        ports::follow(self.engine, spec).await
    }

    /// Waits until the running nodes, except the `ignored`, make a usable cluster.
    pub(super) async fn settle(&self, ignored: &[String]) -> Result<()> {
        let cluster = self.cluster().await?;
        let running =
            cluster.nodes().filter(|member| member.is_running()).map(|member| member.name());
        let names: Vec<_> =
            running.filter(|name| !ignored.iter().any(|other| other == name)).collect();
        let cx = self.context(&cluster.spec().await?, &names).await?;
        self.run(&cx, &[power::settle]).await?;
        drain::uncordon(cx.api()?).await
    }
}

/// Makes containers that have come up last.
pub(super) async fn finish(
    engine: &Engine,
    cluster: &Cluster,
    is_new: impl Fn(&str) -> bool,
) -> Result<()> {
    let one = async |member: &crate::state::Member| {
        member.mark_finished().await?;
        // Only now, so that nothing half-made returns after a reboot.
        engine.keep_running(member.node.id()).await
    };
    try_join_all(cluster.members.iter().filter(|member| is_new(member.name())).map(one))
        .await
        .map(drop)
}
