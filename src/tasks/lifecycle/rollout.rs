//! Restarting the workloads that run an older version of a loaded image.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::base::error::Result;
use crate::health::diagnosis::Budget;
use crate::health::workloads::Workloads;
use crate::image::load::are_served;
use crate::image::load::inventory::Inventory;
use crate::node::Node;
use crate::plan::available::{Kind, Subject};
use crate::plan::rollout::{KINDS, Loaded, Rollout};
use crate::provision::Env;
use crate::provision::existing::Existing;

/// Restarts the workloads that run older versions of the images just loaded, and waits for them.
pub async fn restart(env: &Env, nodes: &[Node], names: &BTreeSet<String>) -> Result<()> {
    let existing = Existing::read(env, &[]).await?;
    let events = env.events();
    let api = existing.api().await?;
    let pods = Kind::Pod.path(None);
    let inventory = async |node: &Node| {
        let name = existing.machine(node.name())?.effective.node_name.as_str();
        Result::<_>::Ok((name, Inventory::read(node).await?))
    };
    let list = async |kind: Kind| {
        Result::<Vec<_>>::Ok(
            api.fetch_all(&kind.path(None)).await?.into_iter().map(|one| (kind, one)).collect(),
        )
    };
    let (are_served, nodes, workloads, pods) = tokio::try_join!(
        are_served(nodes),
        try_join_all(nodes.iter().map(inventory)),
        try_join_all(KINDS.map(list)),
        api.fetch_all(&pods),
    )?;
    let loaded = Loaded { names, nodes: nodes.into_iter().collect(), are_served };
    let Rollout { restart, stuck, left } = loaded.plan(&workloads.concat(), &pods);
    left.iter().for_each(|why| events.warn(why));
    if restart.is_empty() {
        events.notice("No workload was restarted.");
        return Ok(());
    }
    // As `kubectl rollout restart` does.
    let stamp = json!({"kubectl.kubernetes.io/restartedAt": Timestamp::now()});
    let patch = json!({"spec": {"template": {"metadata": {"annotations": stamp}}}});
    let one = async |subject @ Subject { kind, namespace, name }: &Subject| {
        events.notice(format!("Restarting {subject} ..."));
        api.merge(&format!("{}/{name}", kind.path(namespace.as_deref())), &patch).await
    };
    try_join_all(restart.iter().map(one)).await?;
    let delete = async |pod: Value| api.delete_pod(&serde_json::from_value(pod)?, false).await;
    try_join_all(stuck.into_iter().map(delete)).await?;
    if !env.wait.is_zero() {
        Workloads::of(&existing).await?.await_all(&restart, Budget::new(env.wait), drop).await?;
        events.notice("The new pods are available.");
    }
    Ok(())
}
