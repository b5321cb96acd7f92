//! Arguments that several commands share.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use clap::builder::TypedValueParser;

use super::completion;
pub use crate::base::duration::parse as duration;
use crate::config::{
    Device, Flag, IngressPorts, KubernetesVersion, Loaded, Mount, NodeFlags, Overrides,
    PublishedPort,
};
use crate::ops::create::{CacheChoice, Recipe};
use crate::plan::Volumes;

pub const DEFAULT_NAME: &str = "kind";

#[derive(clap::Args)]
#[group(skip)]
pub struct Name {
    /// The cluster's name [default: $KIND_CLUSTER_NAME, the directory's own, or kind]
    #[arg(short, long, add = completion::clusters())]
    name: Option<String>,
}

impl Name {
    /// Scripts pass unset variables along, so an empty name counts as none.
    pub fn given(&self) -> Option<String> {
        let variable = std::env::var("KIND_CLUSTER_NAME").ok();
        self.typed().or(variable.filter(|name| !name.is_empty()))
    }

    pub fn typed(&self) -> Option<String> {
        self.name.clone().filter(|name| !name.is_empty())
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

#[derive(clap::Args)]
pub struct Grace {
    /// The most time that pods get to end when their node stops [default: each pod's grace period]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct DeleteVolumes {
    /// Also delete the claims whose data would go with a node or a setup; a StatefulSet that stays gets new ones
    #[arg(long)]
    delete_volumes: bool,
}

impl DeleteVolumes {
    pub fn get(&self) -> Volumes {
        if self.delete_volumes { Volumes::Delete } else { Volumes::Keep }
    }
}

/// The value of a flag that `=false` turns off.
#[derive(Clone)]
enum Switch<T> {
    On(T),
    Off,
}

impl<T> Switch<T> {
    fn parse<E>(text: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Self, E> {
        if text == "false" { Ok(Self::Off) } else { parse(text).map(Self::On) }
    }
}

impl<T: FromStr> FromStr for Switch<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        Self::parse(text, str::parse)
    }
}

/// Returns the values that follow the last `=false`, which is noted in `off`.
fn values<T>(
    given: impl IntoIterator<Item = Switch<T>>,
    flag: Flag,
    off: &mut BTreeSet<Flag>,
) -> Vec<T> {
    let mut values = Vec::new();
    for switch in given {
        match switch {
            Switch::On(value) => values.push(value),
            Switch::Off => {
                values.clear();
                off.insert(flag);
            }
        }
    }
    values
}

/// What can be asked of a cluster without a config.
#[derive(clap::Args)]
#[group(skip)]
pub struct ClusterFlags {
    /// How many workers to create [default: 0]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// How many control planes to create [default: 1]
    #[arg(long, value_name = "N")]
    control_planes: Option<usize>,
    /// Publish a port of the first control plane, such as a NodePort. It listens on loopback unless you put an address in front. May be repeated
    #[arg(short, long, value_name = "HOST:NODE")]
    publish: Vec<Switch<PublishedPort>>,
    /// Mount a file or directory of the host in the nodes; add :ro for read-only. May be repeated
    #[arg(long, value_name = "HOST:NODE")]
    mount: Vec<Switch<Mount>>,
    /// The image of every node, whatever the config says
    #[arg(long)]
    image: Option<String>,
    /// The Kubernetes version of every node, such as 1.36 or v1.36.1, whatever the config says
    #[arg(long, value_name = "VERSION", conflicts_with = "image")]
    kubernetes_version: Option<KubernetesVersion>,
    /// Start a registry at localhost:5001, as `registry: {}` in a config does
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true, value_name = "BOOL")]
    registry: Option<bool>,
    /// Give Services of type LoadBalancer addresses, as `networking.loadBalancer` does
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true, value_name = "BOOL")]
    load_balancer: Option<bool>,
    /// Install Traefik, and serve Ingresses on these ports of the host [default: 80,443 if they are free]
    #[arg(long, num_args = 0..=1, default_missing_value = "", value_name = "HTTP,HTTPS")]
    ingress: Option<Switch<IngressPorts>>,
    /// Install metrics-server, for `kubectl top` and autoscaling
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true, value_name = "BOOL")]
    metrics: Option<bool>,
    /// Give the nodes these NVIDIA GPUs, as `devices: [nvidia.com/gpu=all]` does [default: all]
    #[arg(long, num_args = 0..=1, value_delimiter = ',', default_missing_value = "all", value_name = "GPU,...")]
    #[arg(value_parser = |text: &str| Switch::parse(text, Device::gpu))]
    gpus: Vec<Switch<Device>>,
}

impl ClusterFlags {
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
        let switches = [
            (Flag::Registry, registry),
            (Flag::LoadBalancer, load_balancer),
            (Flag::Metrics, metrics),
        ];
        let off = switches.into_iter().filter(|(_, value)| *value == Some(false));
        let mut off = off.map(|(flag, _)| flag).collect();
        let ports = values(publish, Flag::Publish, &mut off);
        let mounts = values(mount, Flag::Mount, &mut off);
        Overrides {
            name,
            image: image.filter(|image| !image.is_empty()),
            version,
            registry: registry == Some(true),
            load_balancer: load_balancer == Some(true),
            ingress: values(ingress, Flag::Ingress, &mut off).pop(),
            metrics: metrics == Some(true),
            devices: values(gpus, Flag::Gpus, &mut off),
            nodes: NodeFlags { control_planes, workers, ports, mounts },
            off,
            may_use_stored: false,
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
    /// Returns the recipe for the cluster. With a snapshot, `loaded` is ignored.
    pub fn recipe(&self, loaded: Loaded) -> Recipe {
        let directory = non_empty(&self.cache_dir).map(Into::into);
        match &self.from_snapshot {
            Some(snapshot) => Recipe::Snapshot(snapshot.clone()),
            None => Recipe::of(loaded, CacheChoice { is_wanted: self.cache, directory }),
        }
    }
}

/// Parses a path that may be empty. clap's own parser refuses `--flag=`, which kind takes as
/// absent.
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
