//! Taking nodes out of a cluster.
//!
//! A marker comes first and the container goes last, so whatever cuts this short, the next command
//! finds the node and knows that it was leaving.

use futures::future::{join_all, try_join_all};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use super::etcd::Members;
use super::volumes;
use crate::base::deadline;
use crate::base::error::Result;
use crate::base::script::script;
use crate::node::Files;
use crate::pipeline::Task;
use crate::plan::Volumes;
use crate::provision::existing::Existing;
use crate::provision::{Env, balancer};
use crate::render::paths::LEAVING;
use crate::state::{Group, Member, remove_members};
use crate::tasks::commit;

/// Removes nodes. `names` are workers or a single other node.
pub async fn remove(env: &Env, names: &[String], policy: Volumes) -> Result<()> {
    let existing = Existing::read(env, names).await?;
    let members = existing.cluster.named(names)?;
    let servers: Vec<_> =
        members.iter().filter(|m| m.group.is_server()).map(|m| m.name()).collect();
    // A node that is too broken to take the marker must still be able to go.
    join_all(members.iter().map(|member| set_marker(member, "leaving\n"))).await;
    take_out(&existing, names, &servers, policy).await
}

/// Removes a node that has no container from etcd, the API and the spec.
pub async fn forget(env: &Env, name: &String, group: Group, policy: Volumes) -> Result<()> {
    let names = std::slice::from_ref(name);
    let servers = Vec::from_iter(group.is_server().then_some(name.as_str()));
    take_out(&Existing::read(env, names).await?, names, &servers, policy).await
}

async fn take_out(
    existing: &Existing<'_>,
    names: &[String],
    servers: &[&str],
    policy: Volumes,
) -> Result<()> {
    let task = Task::new("resign", "Leaving the control plane");
    existing.env.each(task, servers, async |name| resign(existing, name).await).await?;
    let task = Task::new("remove", "Removing nodes");
    existing.env.once(task, async || drop_nodes(existing, names, policy).await).await
}

/// Undoes what `resign` does before it asks etcd.
pub async fn reinstate(env: &Env, name: &str) -> Result<()> {
    let reinstate = async |name: &str| {
        let cluster = env.cluster().await?;
        let member = cluster.get(name)?;
        if member.is_running() {
            member.node.command(script!("resume-kubelet")).run().await?;
        }
        balancer::reload(&cluster, &cluster.spec().await?).await?;
        set_marker(member, "").await
    };
    env.each(Task::new("reinstate", "Taking the node back"), [name], reinstate).await
}

async fn set_marker(member: &Member, text: &str) -> Result<()> {
    member.node.write(&Files::new().file(LEAVING, 0o644, text)).await
}

async fn resign(existing: &Existing<'_>, name: &str) -> Result<()> {
    let cluster = &existing.cluster;
    balancer::reload(cluster, &existing.spec.without(|node| node.name == name)).await?;
    if let Some(member) = cluster.member(name).filter(|member| member.is_running()) {
        // A node that is too broken to answer must still be able to go.
        drop(
            member
                .node
                .command(script!("stop-control-plane", using "own-processes.sh"))
                .deadline(deadline::secs(15))
                .output()
                .await,
        );
    }
    Members::survey(cluster, Some(name)).await?.remove(name).await?;
    // Otherwise the next leader waits until these run out.
    let api = existing.api().await?;
    let holder = format!("{name}_");
    for lease in api.select::<Lease>("metadata.namespace=kube-system").await? {
        let identity = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref());
        if identity.is_some_and(|identity| identity.starts_with(&holder)) {
            api.delete_unchanged(&lease).await?;
        }
    }
    Ok(())
}

async fn drop_nodes(existing: &Existing<'_>, names: &[String], policy: Volumes) -> Result<()> {
    let env = existing.env;
    let api = existing.api().await?;
    let storage = volumes::survey(existing, names).await?;
    let registered: Vec<_> = storage.leaving.iter().map(|it| it.node.name_any()).collect();
    let delete_nodes = || try_join_all(registered.iter().map(|node| api.delete_node(node)));
    delete_nodes().await?;
    let deleted = match policy {
        Volumes::Delete => volumes::delete(env, api, &storage).await?,
        Volumes::Keep => {
            for risk in storage.at_risk() {
                env.events().warn(format!("{} has lost its data with {}", risk.title(), risk.node));
            }
            Vec::new()
        }
    };
    commit::commit(
        existing,
        &existing.cluster.stored().await?.without(|node| names.contains(&node.name)),
    )
    .await?;
    let members = names.iter().filter_map(|name| existing.cluster.member(name));
    remove_members(members).await?;
    // A kubelet that was just starting may have registered meanwhile.
    delete_nodes().await?;
    // Kubernetes would take a minute to notice, and send them traffic until then.
    let pods = try_join_all(registered.iter().map(|node| api.pods_on(node))).await?.concat();
    try_join_all(pods.iter().map(|pod| api.delete_pod(pod, true))).await?;
    names.iter().for_each(|name| env.events().notice(format!("   deleted {name}")));
    volumes::renew(api, &deleted).await
}
