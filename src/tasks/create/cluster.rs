//! The tasks that only a new cluster has.

use super::nodes::{self, JOINING, PREPARING};
use crate::addons::standard;
use crate::base::error::Result;
use crate::provision::balancer::{self, Balancer};
use crate::provision::control_plane::{self, release};
use crate::provision::credentials::Authorities;
use crate::provision::images;
use crate::provision::kubeadm_node::{API_SECS, KubeadmNode, Stage};
use crate::provision::new_nodes::{NewNodes, NodeTask};
use crate::render::components::{self, API_SERVER, CONTROLLERS};
use crate::render::paths::CNI_MANIFEST;
use crate::render::{kubeadm, pod_ranges};

pub const INSTALLING: &str = "Installing add-ons";
const STARTING: &str = "Starting the control plane";

pub fn balancer_image<'a>() -> NodeTask<'a> {
    let task = NodeTask::new("balancer-image", "Ensuring the load balancer's image");
    task.part_of(images::ENSURING).within(3600).run(async |new, name| {
        new.balancer_image.put(match images::chosen(&new.extensions, name).await? {
            Some((_, image)) => image,
            None => balancer::ensure_image(new.env, new.spec).await?,
        });
        Ok(())
    })
}

pub fn balancer<'a>() -> NodeTask<'a> {
    NodeTask::new("load-balancer", "Starting the load balancer")
        .part_of(PREPARING)
        .run(launch_balancer)
}

pub async fn launch_balancer(new: &NewNodes<'_>, name: &str) -> Result<()> {
    let contents = Balancer { spec: new.spec, predecessor: None };
    new.site.get()?.launch(name, new.balancer_image.get()?, &contents).await
}

pub fn authorities<'a>() -> NodeTask<'a> {
    NodeTask::new("authorities", "Making the CAs").hidden().run(async |new, _| {
        Authorities::make(new.first()?).await.map(|all| new.authorities.put(all))
    })
}

/// With their ranges from the host, nodes register as Ready, and CoreDNS starts beside the network add-on.
pub fn pod_ranges<'a>() -> NodeTask<'a> {
    NodeTask::new("pod-ranges", "Dividing the pod subnet").hidden().run(async |new, _| {
        let KubeadmNode { node, effective, .. } = new.first()?;
        if effective.default_ranges
            && !new.spec.networking.disable_default_cni
            && node.read_from_image(CNI_MANIFEST).await?.contains("k8s-app: kindnet")
            && let Some(ranges) = pod_ranges::divide(&effective.pod_subnets, &new.names)
        {
            new.pod_ranges.put(ranges);
        }
        Ok(())
    })
}

pub fn configure<'a>() -> NodeTask<'a> {
    nodes::configure().run(warn_and_configure)
}

/// The config's warnings depend on the version, so the first node of each version raises them.
async fn warn_and_configure(new: &NewNodes<'_>, name: &str) -> Result<()> {
    let version = &new.machines.get(name)?.version;
    let has_version =
        |other: &&&str| new.machines.get(other).is_ok_and(|other| other.version == *version);
    if new.names.iter().find(has_version) == Some(&name) {
        kubeadm::warnings(new.spec, version)?
            .into_iter()
            .for_each(|text| new.env.events().warn(text));
    }
    new.configure(name).await
}

/// Controllers are held back. Without an API they would only back off, and the controller manager learns
/// which pod ranges are taken only as it starts.
pub fn etcd<'a>() -> NodeTask<'a> {
    NodeTask::new("etcd", "Starting etcd").part_of(STARTING).run(start_kubelet)
}

pub async fn start_kubelet(new: &NewNodes<'_>, name: &str) -> Result<()> {
    let machine = new.machines.get(name)?;
    let held = if holds_api_server(new, machine)? { &components::ALL[..] } else { &CONTROLLERS };
    control_plane::run_kubeadm_init(machine, held).await
}

fn holds_api_server(new: &NewNodes<'_>, machine: &KubeadmNode) -> Result<bool> {
    let is_first = machine.name() == new.first_name()?;
    Ok(new.extensions.iter().any(|extension| extension.holds_api_server(machine, is_first)))
}

pub fn api_serving<'a>() -> NodeTask<'a> {
    let task = NodeTask::new("api-serving", "Starting the API server").part_of(STARTING);
    task.waits()
        .within(API_SECS + 10)
        .run(async |new, name| start_api(new, name, Stage::Serving).await)
}

pub fn api<'a>() -> NodeTask<'a> {
    nodes::api().part_of(STARTING)
}

pub fn other_apis<'a>() -> NodeTask<'a> {
    let task = NodeTask::new("other-apis", "Starting the other API servers").part_of(STARTING);
    task.waits()
        .within(API_SECS + 10)
        .run(async |new, name| start_api(new, name, Stage::Ready).await)
}

async fn start_api(new: &NewNodes<'_>, name: &str, stage: Stage) -> Result<()> {
    let machine = new.machines.get(name)?;
    if holds_api_server(new, machine)? {
        release(machine, &[API_SERVER]).await?;
    }
    nodes::await_api(new, name, stage).await
}

/// A worker keeps its place in the pool until it has booted, so that few boot at once.
pub fn workers<'a>() -> NodeTask<'a> {
    NodeTask::new("workers", "Booting workers").part_of(PREPARING).within(3600).run(
        async |new, name| {
            new.launch(name).await?;
            new.boot(name).await
        },
    )
}

pub fn kubelets<'a>() -> NodeTask<'a> {
    NodeTask::new("kubelet-config", "Configuring workers").part_of(PREPARING).run(
        async |new, name| {
            warn_and_configure(new, name).await?;
            start_kubelet(new, name).await
        },
    )
}

pub fn controllers<'a>() -> NodeTask<'a> {
    NodeTask::new("controllers", "Starting controllers").part_of(JOINING).run(release_controllers)
}

/// Nothing waits for the standby controllers, which only wait for a lease.
pub fn standbys<'a>() -> NodeTask<'a> {
    NodeTask::new("standbys", "Starting standby controllers").hidden().run(release_controllers)
}

async fn release_controllers(new: &NewNodes<'_>, name: &str) -> Result<()> {
    release(new.machines.get(name)?, &CONTROLLERS).await
}

pub fn upload_config<'a>() -> NodeTask<'a> {
    NodeTask::new("upload-config", "Storing kubeadm's state")
        .hidden()
        .run(async |new, _| control_plane::upload_config(new.first()?).await)
}

/// The manifests are collected while the API server starts.
pub fn addon_manifests<'a>() -> NodeTask<'a> {
    NodeTask::new("addon-manifests", "Preparing add-ons").hidden().run(async |new, _| {
        standard::collect(new, new.first()?).await.map(|all| *new.addons.borrow_mut() = all)
    })
}

pub fn addons<'a>() -> NodeTask<'a> {
    NodeTask::new("addons", INSTALLING)
        .run(async |new, _| standard::install(new, new.first()?, &new.addons.take()).await)
}
