//! Taking nodes out of a cluster.
//!
//! A marker comes first and the container goes last, so whatever cuts this short, the next command
//! finds the node and knows that it was leaving.

use futures::future::{join_all, try_join_all};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node as KubeNode, PersistentVolume};
use kube::ResourceExt;

use super::etcd::Members;
use crate::deadline;
use crate::error::Result;
use crate::kube::container_of;
use crate::node::Files;
use crate::pipeline::Task;
use crate::render::paths::LEAVING;
use crate::script::script;
use crate::state::{Group, Member, remove_members};
use crate::tasks::common::existing::Existing;
use crate::tasks::common::{balancer, commit};
use crate::tasks::env::Env;
use crate::tasks::ids::TaskId::{Reinstate, Remove, Resign};

/// `names` are workers or a single other node.
pub async fn remove(env: &Env, names: &[String]) -> Result<()> {
    let existing = Existing::read(env, names).await?;
    let members = existing.cluster.named(names)?;
    let servers: Vec<_> =
        members.iter().filter(|m| m.group.is_server()).map(|m| m.name()).collect();
    // A node that is too broken to take the marker must still be able to go.
    join_all(members.iter().map(|member| set_marker(member, "leaving\n"))).await;
    take_out(&existing, names, &servers).await
}

/// For a node that has no container.
pub async fn forget(env: &Env, name: &String, group: Group) -> Result<()> {
    let names = std::slice::from_ref(name);
    let servers = Vec::from_iter(group.is_server().then_some(name.as_str()));
    take_out(&Existing::read(env, names).await?, names, &servers).await
}

async fn take_out(existing: &Existing<'_>, names: &[String], servers: &[&str]) -> Result<()> {
    let work = async |id, name: &str| match id {
        Resign => resign(existing, name).await,
        _ => drop_nodes(existing, names).await,
    };
    existing
        .env
        .run([Task::on(servers, Resign), Task::once(Remove).after(&[Resign])], work)
        .await
        .map(drop)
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
    env.each(Reinstate, &[name], reinstate).await
}

async fn set_marker(member: &Member, text: &str) -> Result<()> {
    member.node.write(&Files::new().file(LEAVING, 0o644, text)).await
}

async fn resign(existing: &Existing<'_>, name: &str) -> Result<()> {
    let cluster = &existing.cluster;
    balancer::reload(cluster, &existing.spec.without(|node| node.name == name)).await?;
    if let Some(member) = cluster.member(name).filter(|member| member.is_running()) {
        // The same goes for one that is too broken to answer.
        drop(
            member
                .node
                .command(script!("stop-control-plane"))
                .deadline(deadline::secs(15))
                .output()
                .await,
        );
    }
    Members::survey(cluster, Some(name)).await?.remove(name).await?;
    // Otherwise the next leader waits until these run out.
    let (api, holder) = (existing.api().await?, format!("{name}_"));
    for lease in api.select::<Lease>("metadata.namespace=kube-system").await? {
        let identity = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref());
        if identity.is_some_and(|identity| identity.starts_with(&holder)) {
            api.delete_unchanged(&lease).await?;
        }
    }
    Ok(())
}

async fn drop_nodes(existing: &Existing<'_>, names: &[String]) -> Result<()> {
    let (env, api) = (existing.env, existing.api().await?);
    let stands_for = |node: &KubeNode, name: &str| {
        let own = existing.find(name).map_or(name, |machine| &machine.effective.node_name);
        node.name_any() == own || container_of(node, &env.name) == Some(name)
    };
    let mut registered = api.select::<KubeNode>("").await?;
    registered.retain(|node| names.iter().any(|name| stands_for(node, name)));
    let (registered, volumes): (Vec<_>, _) =
        (registered.iter().map(ResourceExt::name_any).collect(), api.select("").await?);
    for node in &registered {
        for claim in local_claims(&volumes, node) {
            env.events().warn(format!("the data of the claim {claim} goes with {node}"));
        }
    }
    try_join_all(registered.iter().map(|node| api.delete_node(node))).await?;
    commit::commit(
        existing,
        &existing.cluster.stored().await?.without(|node| names.contains(&node.name)),
    )
    .await?;
    let members = names.iter().filter_map(|name| existing.cluster.member(name));
    remove_members(members).await?;
    // Kubernetes would take a minute to notice, and send them traffic until then.
    let pods = try_join_all(registered.iter().map(|node| api.pods_on(node))).await?.concat();
    try_join_all(pods.iter().map(|pod| api.delete_pod(pod, true))).await?;
    names.iter().for_each(|name| env.events().notice(format!("   deleted {name}")));
    Ok(())
}

/// The claims whose volumes only this node can serve.
fn local_claims(volumes: &[PersistentVolume], node: &str) -> Vec<String> {
    let claim = |volume: &PersistentVolume| {
        let spec = volume.spec.as_ref()?;
        let terms = &spec.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms;
        let mut rules = terms.iter().flat_map(|term| term.match_expressions.iter().flatten());
        let claim = spec
            .claim_ref
            .as_ref()
            .filter(|_| rules.any(|rule| rule.values == Some(vec![node.into()])))?;
        Some(format!("{}/{}", claim.namespace.as_ref()?, claim.name.as_ref()?))
    };
    volumes.iter().filter_map(claim).collect()
}
