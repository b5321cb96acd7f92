//! A node whose version is known, and running kubeadm on it.

use std::time::Duration;

use semver::Version;
use tokio::sync::OnceCell;

use super::probe::{self, CrashScope};
use crate::base::error::{Hint, Result, eyre, message};
use crate::base::script::script;
use crate::base::wait::{self, Check};
use crate::base::{deadline, verbose};
use crate::config::{ClusterSpec, KubeProxyMode, NodeSpec};
use crate::etcd::{self, Health};
use crate::kube::Api;
use crate::node::Node;
use crate::render::kubeadm::{self, Effective};
use crate::render::paths::{BOOTSTRAP, CHECK, HOLD, MANIFESTS};

/// How long an API server or a member of etcd gets to come up.
pub const API_SECS: u64 = 180;

pub struct KubeadmNode {
    pub node: Node,
    pub spec: NodeSpec,
    /// The Kubernetes version of the node's image.
    pub version: Version,
    /// The settings that count once the user's patches are applied.
    pub effective: Effective,
    needs_ipsec: bool,
    api: OnceCell<Api>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// It answers requests, but may still be creating its built-in objects.
    Serving,
    Ready,
}

impl KubeadmNode {
    /// Reads a node's version and settings. The node need not run.
    pub async fn read(cluster: &ClusterSpec, node: &Node) -> Result<Self> {
        Self::new(cluster, node, node.version().await?)
    }

    pub fn new(cluster: &ClusterSpec, node: &Node, version: Version) -> Result<Self> {
        let spec = cluster.get(node.name())?.clone();
        let effective = kubeadm::effective(cluster, &spec, &version)?;
        let needs_ipsec = cluster.networking.encrypt_overlay;
        Ok(Self { node: node.clone(), spec, version, effective, needs_ipsec, api: OnceCell::new() })
    }

    pub fn name(&self) -> &str {
        self.node.name()
    }

    /// Returns a client for this node's API server.
    pub async fn api(&self) -> Result<&Api> {
        self.api.get_or_try_init(|| Api::new(&self.node, self.effective.api_port)).await
    }

    /// Runs kubeadm with this config, and returns its output.
    pub async fn kubeadm(&self, config: &str, args: &[&str]) -> Result<String> {
        self.kubeadm_through(&["kubeadm"], config, args).await
    }

    /// Runs a kubeadm command that configures the kubelet for its first start, which follows unless
    /// it is held. The kubelet does not see the static pods that are `held`.
    pub async fn start_kubelet_with(&self, args: &[&str], held: &[&str]) -> Result<()> {
        let held = held.join(" ");
        let program = [&script!("kubeadm-start")[..], &[HOLD, MANIFESTS, &held]].concat();
        self.kubeadm_through(&program, BOOTSTRAP, args).await.map(drop)
    }

    async fn kubeadm_through(
        &self,
        program: &[&str],
        config: &str,
        args: &[&str],
    ) -> Result<String> {
        let args = [args, &["--config", config]].concat();
        let shown = [&["kubeadm"], &args[..]].concat();
        let output = self.node.command(program).args(&args).shown_as(&shown).run().await?;
        tracing::debug!(target: verbose::KUBEADM_OUTPUT, "{}: {}\n{}", self.name(), shown.join(" "), output.trim_end());
        Ok(output)
    }

    /// Runs `kubeadm init phase`, unless the user's config skips that phase.
    pub async fn phase_with(&self, config: &str, phase: &str, flags: &[&str]) -> Result<String> {
        if self.effective.skips(phase) {
            return Ok(String::new());
        }
        let args: Vec<_> = ["init", "phase"].into_iter().chain(phase.split('/')).collect();
        self.kubeadm(config, &[&args, flags].concat()).await
    }

    pub async fn phase(&self, config: &str, phase: &str) -> Result<()> {
        self.phase_with(config, phase, &[]).await.map(drop)
    }

    /// Waits until a container that has just started can run pods. Returns the names of its images.
    pub async fn boot(&self) -> Result<Vec<String>> {
        self.await_boot().await?;
        probe::images(&self.node).await
    }

    /// Waits until a container that has just started can run pods, without listing its images.
    pub async fn boot_without_listing_images(&self) -> Result<()> {
        self.await_boot().await?;
        probe::await_runtime(&self.node).await
    }

    async fn await_boot(&self) -> Result<()> {
        probe::await_boot(&self.node).await?;
        if self.effective.proxy_mode == KubeProxyMode::Ipvs
            && self.node.command([CHECK, "ipvs"]).output().await?.code != 0
        {
            return Err(eyre!("kube-proxy's mode is ipvs, but the engine's kernel has no IPVS")
                .hint(
                    "run `modprobe ip_vs` on the engine's host, or set networking.kubeProxyMode to \
             iptables or nftables",
                ));
        }
        if self.needs_ipsec { self.ensure_ipsec().await } else { Ok(()) }
    }

    async fn ensure_ipsec(&self) -> Result<()> {
        let tried = self.node.command(script!("try-ipsec")).output().await?;
        if tried.code == 0 {
            return Ok(());
        }
        let engine = self.spec.engine.as_deref().unwrap_or_default();
        let reason = tried.stderr.trim();
        Err(eyre!("the kernel of the engine {engine} cannot encrypt the overlay: {reason}").hint(
            "run `modprobe esp4` on its machine; or, if you trust the network between the machines, \
             create the cluster with `encryptOverlay: false` under `networking`",
        ))
    }

    /// Waits for this node's API server. Each check costs a request to etcd, so only one that
    /// holds other work up is `urgent`.
    pub async fn await_api(&self, stage: Stage, urgent: bool) -> Result<()> {
        self.poll_api(
            stage,
            Duration::from_millis(if urgent { 100 } else { 300 }),
            deadline::secs(API_SECS),
        )
        .await
    }

    /// Waits until the API server of a node that is past its first boot is ready.
    pub async fn await_api_within(&self, limit: Duration) -> Result<()> {
        let ready = self.poll_api(Stage::Ready, Duration::from_millis(200), limit);
        probe::unless_crashing(&[&self.node], CrashScope::Units, ready).await
    }

    async fn poll_api(&self, stage: Stage, pause: Duration, limit: Duration) -> Result<()> {
        let mut listens = self.api.initialized();
        let mut last = String::new();
        let api = self.api().await?;
        let port = self.effective.api_port.to_string();
        let check = async || {
            while !listens {
                listens = probe::attempt(&self.node, &["port", &port]).await?.is_some();
            }
            let reason = match api.failing_checks().await {
                Ok(failing) if failing.is_empty() || stage == Stage::Serving => {
                    return Ok(Check::Done(()));
                }
                Ok(failing) => format!("it fails {}", failing.join(", ")),
                Err(error) => message(&error),
            };
            if reason != last {
                tracing::debug!(target: verbose::API_CHECKS, "API server of {}: {reason}", self.name());
                last.clone_from(&reason);
            }
            Ok(Check::NotYet(reason))
        };
        wait::until("the API server", limit, pause, check).await
    }

    pub async fn await_etcd(&self) -> Result<()> {
        let Some(member) = etcd::Local::of(&self.node).await? else { return Ok(()) };
        let check = async || {
            Ok(match member.health(deadline::secs(10)).await {
                Health::Healthy { .. } => Check::Done(()),
                Health::Down(reason) => Check::NotYet(reason),
                Health::NoAnswer => Check::NotYet("it does not answer".to_owned()),
            })
        };
        let healthy =
            wait::until("etcd", deadline::secs(API_SECS), Duration::from_millis(700), check);
        probe::unless_crashing(&[&self.node], CrashScope::Units, healthy).await
    }
}
