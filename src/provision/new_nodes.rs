//! From an image to a booted node with its credentials, its kubeadm config and its kubelet.

use std::cell::{Cell, RefCell};

use ipnet::IpNet;
use serde_json::Value;

use super::containers::Draft;
use super::credentials::{self, Authorities, Keys};
use super::existing::Existing;
use super::extension::Extension;
use super::images::{self, Located};
use super::kubeadm_node::KubeadmNode;
use super::launch::{Contents, Site};
use super::probe::CrashScope;
use super::{Env, agent, configs, node_files};
use crate::base::error::{Result, eyre};
use crate::base::verbose;
use crate::config::ClusterSpec;
use crate::engine::Engine;
use crate::kube::Api;
use crate::node::{Files, Node};
use crate::pipeline::{Handoff, PerNode, Task};
use crate::render::kubeadm::{self, Facts, Rendered};
use crate::render::paths::{API_PORTS, POD_SUBNETS, SUBNETS, UNFINISHED};
use crate::render::{cni, lines, pod_ranges};
use crate::state::HostSettings;

/// A task of a create or a join.
pub type NodeTask<'a> = Task<'a, NewNodes<'a>>;

/// What the tasks that make nodes hand to each other.
pub struct NewNodes<'a> {
    pub env: &'a Env,
    pub spec: &'a ClusterSpec,
    pub host: HostSettings,
    pub names: Vec<&'a str>,
    pub extensions: Vec<&'a dyn Extension>,
    pub crash_scope: CrashScope,
    /// The cluster that the nodes join, unless it is new.
    pub existing: Option<&'a Existing<'a>>,
    pub images: Handoff<Vec<Located>>,
    pub balancer_image: Handoff<String>,
    pub site: Handoff<Site<'a>>,
    pub keys: Handoff<Keys>,
    pub authorities: Handoff<Authorities>,
    pub machines: PerNode<KubeadmNode>,
    containerd_configs: PerNode<Option<String>>,
    /// The names of the images that a node's containerd holds.
    pub preloaded: PerNode<Vec<String>>,
    /// The pod ranges that the host assigns. Without them, the controller manager does.
    pub pod_ranges: Handoff<pod_ranges::Ranges>,
    /// etcd's members as `name=URL`, for a node that joins a running etcd.
    pub etcd_members: PerNode<Vec<String>>,
    /// The objects of the standard add-ons that are still to be created.
    pub addons: RefCell<Vec<Value>>,
    /// Whether etcd has Kubernetes' built-in objects before the API server is ready.
    pub has_built_in_objects: Cell<bool>,
    /// Whether a wait has found the cluster usable.
    pub is_usable: Cell<bool>,
}

impl<'a> NewNodes<'a> {
    pub fn new(
        env: &'a Env,
        spec: &'a ClusterSpec,
        host: HostSettings,
        names: Vec<&'a str>,
        extensions: Vec<&'a dyn Extension>,
    ) -> Self {
        Self {
            env,
            spec,
            host,
            extensions,
            crash_scope: CrashScope::UnitsAndPods,
            existing: None,
            images: Handoff::default(),
            balancer_image: Handoff::default(),
            site: Handoff::default(),
            keys: Handoff::default(),
            authorities: Handoff::default(),
            machines: PerNode::new(&names),
            containerd_configs: PerNode::new(&names),
            preloaded: PerNode::new(&names),
            pod_ranges: Handoff::default(),
            etcd_members: PerNode::new(&names),
            addons: RefCell::default(),
            has_built_in_objects: Cell::default(),
            is_usable: Cell::default(),
            names,
        }
    }

    pub fn all(&self) -> Result<Vec<&KubeadmNode>> {
        self.names.iter().map(|name| self.machines.get(name)).collect()
    }

    pub fn control_planes(&self) -> Result<Vec<&KubeadmNode>> {
        let names = self.spec.control_planes().map(|node| node.name.as_str());
        names.filter(|name| self.names.contains(name)).map(|name| self.machines.get(name)).collect()
    }

    /// Returns the control plane that starts first in a new cluster.
    pub fn first_name(&self) -> Result<&str> {
        let first = self.spec.control_planes().next();
        first
            .map(|node| node.name.as_str())
            .ok_or_else(|| eyre!("the cluster has no control plane"))
    }

    pub fn first(&self) -> Result<&KubeadmNode> {
        self.machines.get(self.first_name()?)
    }

    pub async fn api(&self) -> Result<&Api> {
        match self.existing {
            Some(existing) => existing.api().await,
            None => self.first()?.api().await,
        }
    }

    pub fn etcd_member(&self) -> Result<&KubeadmNode> {
        let member = self.spec.with_role(self.spec.etcd_role()).next();
        self.machines.get(&member.ok_or_else(|| eyre!("the cluster has no etcd"))?.name)
    }

    pub fn ranges_of(&self, name: &str) -> Option<&[IpNet]> {
        self.pod_ranges.get().ok()?.get(name).map(Vec::as_slice)
    }

    pub fn image_of(&self, name: &str) -> Result<&Located> {
        let found =
            self.images.get()?.iter().find(|image| image.nodes.iter().any(|node| node == name));
        found.ok_or_else(|| eyre!("{name} has no image"))
    }

    pub async fn ensure_images(&self) -> Result<()> {
        let all = images::ensure(self.env, self.spec, &self.names, &self.extensions).await;
        all.map(|all| self.images.put(all))
    }

    pub async fn open_site(&self) -> Result<()> {
        Site::open(self.env, self.spec, self.host.clone()).await.map(|site| self.site.put(site))
    }

    pub async fn launch(&self, name: &str) -> Result<()> {
        let machine = self.site.get()?.launch(name, &self.image_of(name)?.name, self).await?;
        self.machines.put(name, machine)
    }

    fn brings_state(&self) -> bool {
        self.extensions.iter().any(|extension| extension.brings_state())
    }

    /// Whatever is written before the first start saves a restart of containerd or a reload of systemd.
    async fn own_files(&self, machine: &KubeadmNode) -> Result<Files> {
        let KubeadmNode { node, effective, .. } = machine;
        let subnets = effective.pod_subnets.iter().chain(&effective.service_subnets);
        let ports = format!("{} {}\n", effective.api_port, effective.endpoint_port());
        let mut files = node_files::for_container(self.spec, node)?
            .file(SUBNETS, 0o644, lines(subnets))
            .file(API_PORTS, 0o644, ports)
            .file(UNFINISHED, 0o644, "unfinished\n");
        if !self.spec.networking.disable_default_cni {
            files = files.file(POD_SUBNETS, 0o644, lines(&effective.pod_subnets));
        }
        for extension in &self.extensions {
            files = extension.node_files(machine, files);
        }
        if self.brings_state() {
            return Ok(files);
        }
        let config = match self.known_for_same_image(node.name(), &self.containerd_configs) {
            Some(config) => config.clone(),
            None => node_files::read_containerd_config(self.spec, node).await?,
        };
        self.containerd_configs.put(node.name(), config.clone())?;
        node_files::with_containerd_config(files, self.spec, config.as_deref(), self.env.events())
    }

    /// What is `known` of a node with the same image and mounts need not be asked of this one.
    fn known_for_same_image<'k, T>(&self, name: &str, known: &'k PerNode<T>) -> Option<&'k T> {
        let own = self.spec.node(name)?;
        let mut alike =
            self.spec.nodes.iter().filter(|n| n.image == own.image && n.mounts == own.mounts);
        alike.find_map(|other| known.get(&other.name).ok())
    }

    pub async fn boot(&self, name: &str) -> Result<()> {
        let machine = self.machines.get(name)?;
        let known =
            self.known_for_same_image(name, &self.preloaded).filter(|_| !self.brings_state());
        let images = match known {
            Some(images) => machine.boot_without_listing_images().await.map(|()| images.clone()),
            None => machine.boot().await,
        };
        self.preloaded.put(name, images?)
    }

    /// Renders a booted node's kubeadm config.
    pub async fn render(&self, machine: &KubeadmNode) -> Result<(Facts, Rendered)> {
        let name = machine.name();
        let image = (&machine.version, &self.preloaded.get(name)?[..]);
        let token = self.keys.get()?.token.clone();
        let mut facts =
            configs::facts(self.spec, &machine.node, image, self.authorities.get()?, token).await?;
        facts.etcd_members = self.etcd_members.get(name).ok().cloned();
        let rendered = kubeadm::render(self.spec, &machine.spec, &facts)?;
        tracing::debug!(target: verbose::KUBEADM_CONFIG, "kubeadm config of {name}:\n{}", rendered.bootstrap);
        Ok((facts, rendered))
    }

    /// Gives a booted node its credentials and its configs.
    pub async fn configure(&self, name: &str) -> Result<()> {
        let machine = self.machines.get(name)?;
        let (facts, rendered) = self.render(machine).await?;
        let keys = self.keys.get()?;
        let authorities = self.authorities.get()?;
        let mut files =
            credentials::for_new_node(self.spec, machine, &facts.addresses, keys, authorities)
                .await?;
        for extension in &self.extensions {
            files = files.all(extension.config_files(machine, &facts, &rendered).await?);
        }
        if let Some(ranges) = self.ranges_of(name) {
            files = self.with_cni_config(files, machine, ranges).await?;
        }
        machine.node.write(&configs::with_configs(files, rendered)).await
    }

    pub async fn with_cni_config(
        &self,
        files: Files,
        machine: &KubeadmNode,
        ranges: &[IpNet],
    ) -> Result<Files> {
        if machine.spec.is_mounted(cni::PATH) {
            return Ok(files);
        }
        Ok(files.file(cni::PATH, 0o644, cni::text(ranges, self.mtu(&machine.node).await?)))
    }

    /// An overlay takes some of each packet for itself, and does not say how much.
    async fn mtu(&self, node: &Node) -> Result<Option<u32>> {
        if !self.spec.spans_engines() {
            return Ok(self.site.get()?.network.mtu);
        }
        Ok(Some(node.command(["cat", "/sys/class/net/eth0/mtu"]).run().await?.trim().parse()?))
    }
}

impl Contents for NewNodes<'_> {
    type Filled = KubeadmNode;

    fn edit_container(&self, engine: &Engine, draft: &mut Draft) {
        self.extensions.iter().for_each(|extension| extension.edit_container(engine, draft));
    }

    async fn fill(&self, node: &Node) -> Result<KubeadmNode> {
        for extension in &self.extensions {
            extension.fill_first(node).await?;
        }
        let version = match self.known_for_same_image(node.name(), &self.machines) {
            Some(other) => other.version.clone(),
            None => node.version().await?,
        };
        let machine = KubeadmNode::new(self.spec, &node.reusing_execs(), version)?;
        machine.node.write(&self.own_files(&machine).await?).await?;
        let past = if self.brings_state() { agent::Past::Inherited } else { agent::Past::None };
        agent::install(self.spec, node, past).await?;
        for extension in &self.extensions {
            extension.fill_last(&machine).await?;
        }
        Ok(machine)
    }
}
