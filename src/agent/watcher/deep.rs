//! The sleep in which a cluster's pods have ended, and its nodes run little but systemd.

use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::sync::watch;

use super::gate::{self, Stage};
use super::handshake::Handshakes;
use super::namespace::Namespace;
use super::site::Site;
use crate::base::deadline;
use crate::base::error::{Result, all_ok, ensure, message, with_cleanup};
use crate::base::script::script;
use crate::health::diagnosis::Budget;
use crate::health::workloads::Workloads;
use crate::node::{Dialogue, Node};
use crate::ops::wake;
use crate::plan::available::Subject;
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::state::Member;
use crate::tasks::lifecycle::shutdown::{self, HeldKubelets};
use crate::tasks::lifecycle::{comeback, settle};

/// How long clients wait for workloads that do not come back.
const WORKLOADS_SECS: u64 = 120;

pub struct Deep {
    stage: watch::Sender<Stage>,
    kubelets: HeldKubelets,
    /// The control plane whose API server starts first, as several at once would delay the first answer.
    first: Dialogue,
    /// The other nodes that run the API or etcd.
    servers: Vec<Dialogue>,
    workers: Vec<Dialogue>,
    workloads: Vec<Subject>,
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
        let existing = Existing::read(env, &[]).await?;
        let control_plane = existing.control_plane().await?;
        let first = &control_plane.node;
        let handshakes = Handshakes::read(control_plane).await.map(Arc::new);
        let report = |error: &_| eprintln!("A slow wake may outlast kubectl: {}", message(error));
        let handshakes = handshakes.inspect_err(report).ok();
        let stage = watch::Sender::new(Stage::Nothing);
        // A forwarder stays paused until the workloads are back, so it needs none.
        let close = |member: &Member| {
            let network = Namespace::of(&member.container)?;
            Some(gate::close(network, &site.insiders, handshakes.clone(), stage.subscribe()))
        };
        try_join_all(site.cluster.members.iter().filter_map(close)).await?;
        site.pause_proxies().await?;
        if site.client().await?.is_some() {
            return Ok(None);
        }
        let nodes: Vec<_> = site.cluster.nodes().collect();
        let kubelets = shutdown::end_pods(env, &nodes).await;
        ensure!(kubelets.count() == nodes.len(), "a kubelet cannot be stopped");
        let end = |node| Node::converse(node, script!("sleep-deeply"), deadline::secs(120));
        let end_group = |is_server: bool| {
            let is_meant =
                |one: &&&Member| one.group.is_server() == is_server && one.name() != first.name();
            try_join_all(nodes.iter().filter(is_meant).map(|one| end(&one.node)))
        };
        let (first, servers, workers) =
            tokio::try_join!(end(first), end_group(true), end_group(false))?;
        Ok(Some(Self { stage, kubelets, first, servers, workers, workloads }))
    }

    /// Whatever fails, the nodes start their kubelets and the ports open.
    pub async fn leave(self, env: &Env, site: &Site) -> Result<()> {
        let Self { stage, kubelets, mut first, mut servers, mut workers, workloads } = self;
        let began = Timestamp::now();
        let env = &Env { wait: deadline::secs(WORKLOADS_SECS), ..env.clone() };
        let names: Vec<_> = site.cluster.nodes().map(|member| member.name().to_owned()).collect();
        let start = async {
            // It has to learn which API servers are down. Clients still wait at the gate.
            site.unpause(site.balancers()).await?;
            let api = async {
                tokio::try_join!(
                    first.order("start first"),
                    Dialogue::order_all(&mut servers, "start etcd")
                )?;
                settle::await_api(env, true).await
            };
            let (existing, ()) = tokio::try_join!(Existing::read(env, &names), api)?;
            stage.send_replace(Stage::Api);
            Dialogue::order_all(servers.iter_mut().chain(&mut workers), "start all").await?;
            drop(kubelets);
            let workloads = async {
                let pods = Workloads::of(&existing).await?.since(began);
                pods.await_all(&workloads, Budget::new(env.wait), drop).await
            };
            let usable = wake::await_usable(&existing, &names, began);
            let (usable, workloads) = tokio::join!(usable, workloads);
            all_ok([usable, workloads])
        };
        with_cleanup(Box::pin(start).await, site.unpause(site.proxies()).await)
    }
}
