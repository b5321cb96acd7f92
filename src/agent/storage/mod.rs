//! Volumes that are directories on one node, or on all.
//!
//! The provisioner keeps no state. What is left to do follows from claims, volumes and helper pods,
//! so it carries on from any point at which it was stopped.

mod act;
mod objects;
mod plan;
#[cfg(test)]
mod tests;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};

use self::act::Provisioner;
use self::plan::{Claims, Observed};
use super::api;
use super::backoff::Backoff;
use super::mirror::Mirror;
use crate::base::error::Result;
use crate::plan::volumes::STORAGE_NAMESPACE;

#[derive(clap::Args, Debug)]
pub struct Options {
    /// The image of the pods that make and remove directories
    #[arg(long, default_value = "")]
    helper_image: String,
    /// The node that this provisioner runs on
    #[arg(long, env = "NODE_NAME", default_value = "")]
    node: String,
    /// The claims to serve
    #[arg(long, default_value = "all")]
    claims: Claims,
}

pub async fn run(options: Options) -> Result<()> {
    if options.claims != Claims::Rest {
        return serve(api::connect(None)?, &options, true).await;
    }
    let node =
        api::run_as(api::KUBELET, async |kubelet| Ok(api::node_name(&kubelet).await)).await?;
    api::run_as(api::ADMIN, async |client| complement(client, &node).await).await
}

/// Works beside local-path-provisioner for as long as the cluster has that. Every node has its image.
async fn complement(client: Client, node: &str) -> Result<()> {
    let deployments = Api::namespaced(client.clone(), STORAGE_NAMESPACE);
    let mut images = Mirror::named(deployments, "local-path-provisioner", |it: Deployment| {
        it.spec?.template.spec?.containers.pop()?.image
    });
    let maps = Api::namespaced(client.clone(), STORAGE_NAMESPACE);
    let mut own_sharing = Mirror::named(maps, "local-path-config", |it: ConfigMap| {
        it.data?.get("config.json")?.contains("sharedFileSystemPath").then_some(())
    });
    loop {
        let image = images.current().await.pop();
        let shares = own_sharing.current().await.is_empty();
        let work = async {
            let Some(helper_image) = image else { return std::future::pending().await };
            let options = Options { helper_image, node: node.into(), claims: Claims::Rest };
            serve(client.clone(), &options, shares).await
        };
        tokio::select! {
            ended = work => return ended,
            () = images.changed() => {}
            () = own_sharing.changed() => {}
        }
    }
}

async fn serve(client: Client, options: &Options, shares: bool) -> Result<()> {
    let mut classes = Mirror::watch(Api::all(client.clone()), Some);
    let mut claims = Mirror::watch(Api::all(client.clone()), options.claims.view());
    let mut volumes = Mirror::watch(Api::all(client.clone()), Some);
    let pods = Api::namespaced(client.clone(), STORAGE_NAMESPACE);
    let mut helpers = Mirror::watch(pods, objects::Helper::view);
    let name = options.claims.provisioner();
    let mut provisioner = Provisioner::new(client, name, options.helper_image.clone());
    let mut backoff = Backoff::default();
    loop {
        let observed = Observed {
            node: options.node.clone(),
            duty: options.claims,
            shares,
            classes: classes.current().await,
            claims: claims.current().await,
            volumes: volumes.current().await,
            helpers: helpers.current().await.into_iter().filter(|one| one.owner == name).collect(),
        };
        let change = async {
            tokio::select! {
                () = classes.changed() => {}
                () = claims.changed() => {}
                () = volumes.changed() => {}
                () = helpers.changed() => {}
            }
        };
        backoff.next_round(provisioner.take(observed.plan()).await, change).await;
    }
}
