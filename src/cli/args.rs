//! Arguments that several commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::TypedValueParser;

use super::completion;
use crate::config::{
    Device, IngressPorts, KubernetesVersion, Loaded, Mount, NodeFlags, Overrides, PublishedPort,
};
pub use crate::duration::parse as duration;
use crate::ops::prepare::{CacheChoice, Recipe};

pub const DEFAULT_NAME: &str = "kind";

#[derive(clap::Args)]
#[group(skip)]
pub struct Name {
    /// The cluster's name [default: $KIND_CLUSTER_NAME, or kind]
    #[arg(short, long, add = completion::clusters())]
    name: Option<String>,
}

impl Name {
    /// Scripts pass unset variables along, so an empty name counts as none.
    pub fn given(&self) -> Option<String> {
        let names = [self.name.clone(), std::env::var("KIND_CLUSTER_NAME").ok()];
        names.into_iter().flatten().find(|name| !name.is_empty())
    }

    pub fn get(&self) -> String {
        self.given().unwrap_or_else(|| DEFAULT_NAME.to_owned())
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Kubeconfig {
    /// The kubeconfig file to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE", value_parser = maybe_empty_path())]
    kubeconfig: Option<PathBuf>,
}

impl Kubeconfig {
    pub fn path(&self) -> Option<&Path> {
        non_empty(&self.kubeconfig)
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Drain {
    /// How long pods get to leave a node; 0s leaves them where they are [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub drain_timeout: Option<Duration>,
}

/// What can be asked of a cluster without a config.
#[derive(clap::Args)]
#[group(skip)]
pub struct Wishes {
    /// How many workers to create [default: 0]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// How many control planes to create [default: 1]
    #[arg(long, value_name = "N")]
    control_planes: Option<usize>,
    /// Publish a port of the first control plane, such as a NodePort. It listens on loopback unless you put an address in front. May be repeated
    #[arg(short, long, value_name = "HOST:NODE")]
    publish: Vec<PublishedPort>,
    /// Mount a file or directory of the host in the nodes; add :ro for read-only. May be repeated
    #[arg(long, value_name = "HOST:NODE")]
    mount: Vec<Mount>,
    /// The image of every node, whatever the config says
    #[arg(long)]
    image: Option<String>,
    /// The Kubernetes version of every node, such as 1.36 or v1.36.1, whatever the config says
    #[arg(long, value_name = "VERSION", conflicts_with = "image")]
    kubernetes_version: Option<KubernetesVersion>,
    /// Start a registry at localhost:5001, as `registry: {}` in a config does
    #[arg(long)]
    registry: bool,
    /// Give Services of type LoadBalancer addresses, as `networking.loadBalancer` does
    #[arg(long)]
    load_balancer: bool,
    /// Install Traefik, and serve Ingresses on these ports of the host [default: 80,443 if they are free]
    #[arg(long, num_args = 0..=1, default_missing_value = "", value_name = "HTTP,HTTPS")]
    ingress: Option<IngressPorts>,
    /// Install metrics-server, for `kubectl top` and autoscaling
    #[arg(long)]
    metrics: bool,
    /// Give the nodes these NVIDIA GPUs, as `devices: [nvidia.com/gpu=all]` does [default: all]
    #[arg(long, num_args = 0..=1, value_delimiter = ',', default_missing_value = "all", value_name = "GPU,...")]
    #[arg(value_parser = Device::gpu)]
    gpus: Vec<Device>,
}

impl Wishes {
    pub fn overrides(self, name: Option<String>) -> Overrides {
        let Self {
            workers,
            control_planes,
            publish,
            mount,
            image,
            kubernetes_version: version,
            registry,
            load_balancer,
            ingress,
            metrics,
            gpus,
        } = self;
        Overrides {
            name,
            image: image.filter(|image| !image.is_empty()),
            version,
            registry,
            load_balancer,
            ingress,
            metrics,
            devices: gpus,
            nodes: NodeFlags { control_planes, workers, ports: publish, mounts: mount },
        }
    }
}

/// What a new cluster can start from, besides its config.
#[derive(clap::Args)]
#[group(skip)]
pub struct Start {
    /// Make it a clone of this snapshot's cluster
    #[arg(long, value_name = "SNAPSHOT", add = completion::snapshots())]
    #[arg(conflicts_with_all = ["config", "workers", "control_planes", "publish", "mount"])]
    #[arg(conflicts_with_all = ["image", "kubernetes_version", "registry", "load_balancer", "ingress", "metrics", "gpus", "cache", "cache_dir"])]
    pub from_snapshot: Option<String>,
    /// Take the config's finished setup from the cache, or save it there
    #[arg(long)]
    cache: bool,
    /// Like --cache, and also keep the entries as files in this directory
    #[arg(long, value_name = "DIR", value_parser = maybe_empty_path())]
    cache_dir: Option<PathBuf>,
}

impl Start {
    /// `loaded` counts only without a snapshot.
    pub fn recipe(&self, loaded: Loaded) -> Recipe {
        let directory = non_empty(&self.cache_dir).map(Into::into);
        match &self.from_snapshot {
            Some(snapshot) => Recipe::Snapshot(snapshot.clone()),
            None => Recipe::of(loaded, CacheChoice { is_wanted: self.cache, directory }),
        }
    }
}

/// clap's own parser refuses `--flag=`, which kind takes as absent.
pub fn maybe_empty_path() -> impl TypedValueParser<Value = PathBuf> {
    clap::builder::OsStringValueParser::new().map(PathBuf::from)
}

pub fn non_empty(path: &Option<PathBuf>) -> Option<&Path> {
    path.as_deref().filter(|path| !path.as_os_str().is_empty())
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Output {
    /// The format of the result
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }
}
