//! Volumes that are directories on one node, or on all.
//!
//! The provisioner keeps no state. What is left to do follows from claims, volumes and helper pods,
//! so it carries on from any point at which it was stopped.

mod act;
pub mod job;
mod objects;
mod plan;
#[cfg(test)]
mod tests;

use kube::Api;

use self::act::Provisioner;
use self::plan::Observed;
use super::api;
use super::backoff::Backoff;
use super::mirror::Mirror;
use crate::base::error::Result;

#[derive(clap::Args, Debug)]
pub struct Options {
    /// The image of the pods that make and remove directories
    #[arg(long)]
    helper_image: String,
    /// The node that this provisioner runs on
    #[arg(long, env = "NODE_NAME", default_value = "")]
    node: String,
}

pub async fn run(options: Options) -> Result<()> {
    let client = api::connect(None)?;
    let mut classes = Mirror::watch(Api::all(client.clone()), Some);
    let mut claims = Mirror::watch(Api::all(client.clone()), Some);
    let mut volumes = Mirror::watch(Api::all(client.clone()), Some);
    let mut helpers = Mirror::watch(Api::default_namespaced(client.clone()), objects::Helper::view);
    let mut provisioner = Provisioner::new(client, options.helper_image);
    let mut backoff = Backoff::default();
    loop {
        let observed = Observed {
            node: options.node.clone(),
            classes: classes.current().await,
            claims: claims.current().await,
            volumes: volumes.current().await,
            helpers: helpers.current().await,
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
