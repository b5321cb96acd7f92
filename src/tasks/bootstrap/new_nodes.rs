//! From an image to a booted node with its credentials and its kubeadm config.

use futures::future::OptionFuture;
use ipnet::IpNet;
use tokio::sync::{Mutex, OnceCell};

use super::images::NodeImages;
use super::origin::Original;
use super::timers::Slack;
use crate::base::error::{Result, eyre};
use crate::base::{verbose, yaml};
use crate::cache::Prepared;
use crate::config::{ClusterSpec, Role};
use crate::engine::Network;
use crate::node::{Files, Node};
use crate::pipeline::{Handoff, PerNode};
use crate::provision::containers::{self, Placement};
use crate::provision::credentials::{self, Authorities, Keys};
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::{Env, configs, node_files};
use crate::render::clone::{Heir, Names, SavedFiles};
use crate::render::paths::{API_PORTS, BOOTSTRAP, HOLD, POD_SUBNETS, SUBNETS, UNFINISHED};
use crate::render::{cni, kubeadm, lines};
use crate::snapshot::Source;
use crate::state::{HostSettings, Member, labels};

/// What the tasks that make nodes hand to each other.
pub struct NewNodes<'a> {
    pub env: &'a Env,
    pub spec: &'a ClusterSpec,
    pub host: HostSettings,
    /// If they are a clone's.
    pub original: Option<Original<'a>>,
    /// That of a clone's first node, until the snapshot has been read.
    pub source: Mutex<Option<Source<'a>>>,
    /// What each node of a clone makes its own files from.
    pub(super) saved: PerNode<SavedFiles>,
    names_in_clone: OnceCell<Names>,
    names: Vec<&'a str>,
    pub(super) images: NodeImages,
    network: Handoff<Network>,
    pub keys: Handoff<Keys>,
    pub authorities: Handoff<Authorities>,
    pub machines: PerNode<KubeadmNode>,
    containerd_configs: PerNode<Option<String>>,
    /// The names of the images that a node's containerd holds.
    pub preloaded: PerNode<Vec<String>>,
}

/// What only some nodes are given.
#[derive(Default)]
pub struct Extra<'a> {
    pub pod_ranges: Option<&'a [IpNet]>,
    /// For a node that joins a running etcd: each member as `name=URL`.
    pub etcd_members: Option<Vec<String>>,
    /// Whether an earlier command may have configured it.
    pub resumed: bool,
}

impl<'a> NewNodes<'a> {
    pub fn new(
        env: &'a Env,
        spec: &'a ClusterSpec,
        host: HostSettings,
        names: Vec<&'a str>,
    ) -> Self {
        let (source, images, network, keys, authorities) = Default::default();
        let (machines, preloaded) = (PerNode::new(&names), PerNode::new(&names));
        let containerd_configs = PerNode::new(&names);
        Self {
            env,
            spec,
            host,
            original: None,
            source,
            saved: PerNode::new(&names),
            names_in_clone: OnceCell::new(),
            names,
            images,
            network,
            keys,
            authorities,
            machines,
            containerd_configs,
            preloaded,
        }
    }

    pub fn all(&self) -> Result<Vec<&KubeadmNode>> {
        self.names.iter().map(|name| self.machines.get(name)).collect()
    }

    pub fn control_planes(&self) -> Result<Vec<&KubeadmNode>> {
        let names = self.spec.control_planes().map(|node| node.name.as_str());
        names.filter(|name| self.names.contains(name)).map(|name| self.machines.get(name)).collect()
    }

    /// Of a new cluster, the control plane that starts first.
    pub fn first_name(&self) -> Result<&str> {
        let first = self.spec.control_planes().next();
        first
            .map(|node| node.name.as_str())
            .ok_or_else(|| eyre!("the cluster has no control plane"))
    }

    pub fn first(&self) -> Result<&KubeadmNode> {
        self.machines.get(self.first_name()?)
    }

    pub fn etcd_member(&self) -> Result<&KubeadmNode> {
        let member = self.spec.with_role(self.spec.etcd_role()).next();
        self.machines.get(&member.ok_or_else(|| eyre!("the cluster has no etcd"))?.name)
    }

    pub(super) async fn names_in_clone(&self) -> Result<&Names> {
        let original =
            self.original.ok_or_else(|| eyre!("this is no clone; this is a bug in kindrs"))?;
        let make = async || Names::new(original.spec, self.spec, &self.first()?.version);
        self.names_in_clone.get_or_try_init(make).await
    }

    pub async fn ensure_images(&self, siblings: &[Member]) -> Result<()> {
        let original = self.original.as_ref();
        self.images.ensure((self.env, self.spec), &self.names, original, siblings).await
    }

    pub async fn open_cache(&self, is_wanted: bool) -> Result<()> {
        if is_wanted && self.env.uses_cache { self.images.open_cache().await } else { Ok(()) }
    }

    fn prepared(&self, name: &str) -> Result<Option<&Prepared>> {
        let prepared = self.images.of(name)?.prepared();
        Ok(prepared.filter(|_| self.spec.node(name).is_some_and(Prepared::suits)))
    }

    pub async fn ensure_network(&self) -> Result<()> {
        containers::network(self.env, self.spec, &self.host)
            .await
            .map(|network| self.network.put(network))
    }

    pub async fn generate_keys(&self) -> Result<()> {
        Keys::generate().await.map(|keys| self.keys.put(keys))
    }

    pub fn placement(&self) -> Result<Placement<'_>> {
        Ok(Placement {
            host: &self.host,
            subnets: &self.network.get()?.subnets,
            run: &self.env.run,
        })
    }

    pub async fn launch(&self, name: &str, slack: Slack) -> Result<()> {
        let image = self.images.of(name)?;
        let mut draft =
            containers::node(self.spec, self.spec.get(name)?, &image.name, &self.placement()?);
        let prepared = self.prepared(name)?;
        if let Some(prepared) = prepared {
            prepared.attach(&mut draft.container);
        }
        if let Some(original) = &self.original {
            draft.expect_snapshot(&image.engine);
            draft
                .container
                .labels
                .insert(labels::CLONED.into(), original.snapshot.manifest.name.clone());
        }
        let filled = std::cell::Cell::new(None);
        let fill = async |node: &Node| {
            if let Some(prepared) = prepared {
                prepared.fill(node).await?;
            }
            self.fill(node, slack).await.map(|machine| filled.set(Some(machine)))
        };
        draft.launch(&image.engine, fill).await?;
        self.machines.put(name, filled.take().ok_or_else(|| eyre!("{name} was not filled"))?)
    }

    /// Whatever is written before the first start saves a restart of containerd or a reload of systemd.
    async fn fill(&self, node: &Node, slack: Slack) -> Result<KubeadmNode> {
        let name = node.name();
        let version = match self.from_node_with_same_image(name, &self.machines) {
            Some(twin) => twin.version.clone(),
            None => node.version().await?,
        };
        let machine = KubeadmNode::new(self.spec, &node.reusing_execs(), version)?;
        let Some(original) = &self.original else {
            return self.write_own_files(&machine, slack).await.map(|()| machine);
        };
        let source = original.source_for(self.spec, &machine.node).await?;
        let fill = async {
            // In this order, the user's edits to the files of the config stay.
            self.write_own_files(&machine, slack).await?;
            self.saved.put(name, source.inherit(&machine.effective.certificates_dir).await?)
        };
        let filled = fill.await;
        if filled.is_err() || name != self.first_name()? {
            return source.close(filled).await.map(|()| machine);
        }
        let earlier = self.source.lock().await.replace(source);
        OptionFuture::from(earlier.map(Source::discard)).await.transpose().map(|_| machine)
    }

    async fn write_own_files(&self, machine: &KubeadmNode, slack: Slack) -> Result<()> {
        let (node, name) = (&machine.node, machine.name());
        let effective = &machine.effective;
        let subnets = effective.pod_subnets.iter().chain(&effective.service_subnets);
        let mut files = slack
            .add_to(node_files::for_container(self.spec, node)?, &machine.spec)
            .file(SUBNETS, 0o644, lines(subnets))
            .file(
                API_PORTS,
                0o644,
                format!("{} {}\n", effective.api_port, effective.endpoint_port()),
            )
            .file(UNFINISHED, 0o644, "unfinished\n");
        if !self.spec.networking.disable_default_cni {
            files = files.file(POD_SUBNETS, 0o644, lines(&effective.pod_subnets));
        }
        if machine.spec.role == Role::Worker {
            files = files.file(HOLD, 0o644, "");
        }
        // A clone inherits containerd's config, which has the patches already.
        if self.original.is_some() {
            return node.write(&files).await;
        }
        let config = match self.from_node_with_same_image(name, &self.containerd_configs) {
            Some(config) => config.clone(),
            None => node_files::read_containerd_config(self.spec, node).await?,
        };
        let events = self.env.events();
        node.write(&node_files::with_containerd_config(
            files,
            self.spec,
            config.as_deref(),
            events,
        )?)
        .await?;
        self.containerd_configs.put(name, config)
    }

    /// What is `known` of a node with the same image and mounts need not be asked of this one.
    fn from_node_with_same_image<'k, T>(&self, name: &str, known: &'k PerNode<T>) -> Option<&'k T> {
        let own = self.spec.node(name)?;
        let mut twins =
            self.spec.nodes.iter().filter(|n| n.image == own.image && n.mounts == own.mounts);
        twins.find_map(|twin| known.get(&twin.name).ok())
    }

    pub async fn boot(&self, name: &str) -> Result<()> {
        let (machine, prepared) = (self.machines.get(name)?, self.prepared(name)?);
        let images = async {
            // The nodes of a clone have had their own histories.
            match self
                .from_node_with_same_image(name, &self.preloaded)
                .filter(|_| self.original.is_none())
            {
                Some(images) => {
                    machine.boot_without_listing_images().await.map(|()| images.clone())
                }
                None => machine.boot().await,
            }
        };
        // The node's own mount keeps the volume from now on.
        let (images, _) = tokio::join!(images, OptionFuture::from(prepared.map(Prepared::release)));
        self.preloaded.put(name, images?)
    }

    pub async fn configure(&self, name: &str, extra: Extra<'_>) -> Result<()> {
        let (machine, keys, authorities) =
            (self.machines.get(name)?, self.keys.get()?, self.authorities.get()?);
        let (node, image) = (&machine.node, (&machine.version, &self.preloaded.get(name)?[..]));
        let mut facts =
            configs::facts(self.spec, node, image, authorities, keys.token.clone()).await?;
        facts.etcd_members = extra.etcd_members;
        let rendered = kubeadm::render(self.spec, &machine.spec, &facts)?;
        tracing::debug!(target: verbose::KUBEADM_CONFIG, "kubeadm config of {name}:\n{}", rendered.bootstrap);
        if extra.resumed && node.read(BOOTSTRAP).await?.is_some() {
            return node.write(&configs::with_configs(Files::new(), rendered)).await;
        }
        let mut files =
            credentials::for_new_node(self.spec, machine, &facts.addresses, keys, authorities)
                .await?;
        if self.original.is_some() {
            let heir = Heir {
                node: &machine.spec,
                names: self.names_in_clone().await?,
                addresses: &facts.addresses,
                bootstrap: &yaml::documents(&rendered.bootstrap)?,
            };
            files = files.all(heir.files(self.saved.get(name)?)?);
        }
        if let Some(ranges) = extra.pod_ranges.filter(|_| !machine.spec.is_mounted(cni::PATH)) {
            files = files.file(cni::PATH, 0o644, cni::text(ranges, self.mtu(node).await?));
        }
        node.write(&configs::with_configs(files, rendered)).await
    }

    /// An overlay takes some of each packet for itself, and does not say how much.
    async fn mtu(&self, node: &Node) -> Result<Option<u32>> {
        if !self.spec.spans_engines() {
            return Ok(self.network.get()?.mtu);
        }
        Ok(Some(node.command(["cat", "/sys/class/net/eth0/mtu"]).run().await?.trim().parse()?))
    }
}
