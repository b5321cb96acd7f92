//! The sleep in which a cluster's pods have ended, and its nodes run little but systemd.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use tokio::sync::watch;

use super::gate::{self, Stage};
use super::namespace::Namespace;
use super::site::Site;
use crate::base::deadline;
use crate::base::error::{Result, all_ok, ensure, with_cleanup};
use crate::base::script::script;
use crate::health::diagnosis::Budget;
use crate::health::workloads::Workloads;
use crate::node::Dialogue;
use crate::plan::available::Subject;
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::state::Member;
use crate::tasks::lifecycle::shutdown::{self, HeldKubelets};
use crate::tasks::lifecycle::{comeback, settle};

/// How long clients wait for workloads that do not come back.
const WORKLOADS_SECS: u64 = 120;
/// How long the load balancer waits for the other API servers once one is ready.
const LAGGARDS: Duration = Duration::from_secs(2);

pub struct Deep {
    stage: watch::Sender<Stage>,
    kubelets: HeldKubelets,
    /// The nodes that run the API or etcd, and the others.
    servers: Vec<Dialogue>,
    workers: Vec<Dialogue>,
    workloads: Vec<Subject>,
}

async fn order<'a>(nodes: impl IntoIterator<Item = &'a mut Dialogue>, line: &str) -> Result<()> {
    all_ok(join_all(nodes.into_iter().map(|node| node.order(line))).await)
}

impl Deep {
    /// Returns `None`, with nothing ended, if a client came before the gates were closed.
    pub async fn enter(env: &Env, site: &Site) -> Result<Option<Self>> {
        match Box::pin(Self::end_all(env, site)).await {
            Ok(Some(deep)) => Ok(Some(deep)),
            other => with_cleanup(other, site.unpause(site.proxies()).await),
        }
    }

    async fn end_all(env: &Env, site: &Site) -> Result<Option<Self>> {
        let workloads = comeback::working(env, &site.cluster).await?;
        let stage = watch::Sender::new(Stage::Nothing);
        // A forwarder stays paused until the workloads are back, so it needs none.
        let networks = site.cluster.containers().filter_map(Namespace::of);
        try_join_all(networks.map(|one| gate::close(one, &site.insiders, stage.subscribe())))
            .await?;
        site.pause_proxies().await?;
        if site.client().await?.is_some() {
            return Ok(None);
        }
        let nodes: Vec<_> = site.cluster.nodes().collect();
        let kubelets = shutdown::end_pods(env, &nodes).await;
        ensure!(kubelets.count() == nodes.len(), "a kubelet cannot be stopped");
        let end = async |members: Vec<&Member>| {
            let limit = deadline::secs(120);
            try_join_all(
                members.iter().map(|one| one.node.converse(script!("sleep-deeply"), limit)),
            )
            .await
        };
        let (servers, workers) = nodes.into_iter().partition(|member| member.group.is_server());
        let (servers, workers) = tokio::try_join!(end(servers), end(workers))?;
        Ok(Some(Self { stage, kubelets, servers, workers, workloads }))
    }

    /// Whatever fails, the nodes start their kubelets and the ports open.
    pub async fn leave(self, env: &Env, site: &Site) -> Result<()> {
        let Self { stage, kubelets, mut servers, mut workers, workloads } = self;
        let began = Timestamp::now();
        let start = async {
            let api = async {
                order(&mut servers, "start containerd").await?;
                order(&mut servers, "restart the kubelet").await?;
                settle::await_api(env, true).await
            };
            let (existing, ..) = tokio::try_join!(
                Existing::read(env, &[]),
                api,
                order(&mut workers, "start containerd")
            )?;
            let planes = existing.running_control_planes();
            join_all(planes.iter().map(|plane| plane.await_api_within(LAGGARDS))).await;
            site.unpause(site.balancers()).await?;
            stage.send_replace(Stage::Api);
            drop(kubelets);
            // Their watches have backed off from the absent API, and pods would start ten seconds late.
            order(&mut servers, "restart the kubelet").await?;
            let budget = Budget::new(deadline::secs(WORKLOADS_SECS));
            Workloads::of(&existing).await?.since(began).await_all(&workloads, budget, drop).await
        };
        with_cleanup(Box::pin(start).await, site.unpause(site.proxies()).await)
    }
}
