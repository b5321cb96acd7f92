//! The volumes of nodes that leave a cluster.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node as KubeNode, PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::json;

use crate::base::deadline;
use crate::base::error::Result;
use crate::base::wait::{self, Check};
use crate::kube::{Api, container_of};
use crate::plan::claims::{self, Leaving, Storage};
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::render::paths::SHARED;
use crate::state::shared;

/// Refuses while these nodes hold the data of a claim.
pub async fn check(env: &Env, names: &[String]) -> Result<()> {
    survey(&Existing::read(env, names).await?, names).await?.check()
}

/// Lists the cluster's storage. A node whose Node object has gone is still known by its name.
pub(super) async fn survey(existing: &Existing<'_>, names: &[String]) -> Result<Storage> {
    let api = existing.api().await?;
    let stored = existing.cluster.stored().await?;
    let (volumes, claims, pods, mut staying) = tokio::try_join!(
        api.select(""),
        api.select(""),
        api.select(""),
        api.select::<KubeNode>("")
    )?;
    let mut leaving = Vec::new();
    for name in names {
        let own = existing.find(name).map_or(name, |machine| &machine.effective.node_name);
        let stands_for_it = |node: &mut KubeNode| {
            node.name_any() == *own || container_of(node, &existing.env.name) == Some(name)
        };
        let mut nodes: Vec<_> = staying.extract_if(.., stands_for_it).collect();
        if nodes.is_empty() {
            let metadata = json!({"name": own, "labels": {"kubernetes.io/hostname": own}});
            nodes.push(serde_json::from_value(json!({"metadata": metadata}))?);
        }
        let mounts = stored.node(name).into_iter().flat_map(|node| &node.mounts);
        let mut lasting: Vec<_> = mounts.map(|mount| mount.container_path.clone()).collect();
        let member = existing.cluster.member(name);
        if member.is_none_or(|member| shared::of(&member.container).is_some()) {
            lasting.push(SHARED.to_owned());
        }
        leaving.extend(nodes.into_iter().map(|node| Leaving { node, lasting: lasting.clone() }));
    }
    Ok(Storage { volumes, claims, pods, staying, leaving })
}

/// Deletes the volumes that no other node could serve. Returns their claims, which stay until their
/// pods have gone.
pub(super) async fn delete<'a>(
    env: &Env,
    api: &Api,
    storage: &'a Storage,
) -> Result<Vec<&'a PersistentVolumeClaim>> {
    let mut deleted = Vec::new();
    for risk in storage.at_risk().into_iter().filter(|risk| risk.is_pinned) {
        let path = format!("/api/v1/persistentvolumes/{}", risk.volume.name_any());
        // Its provisioner would try to clean up on a node that is gone.
        api.merge(&path, &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})).await?;
        if let Some(claim) = risk.claim {
            api.delete(&serde_json::to_value(claim)?).await?;
            deleted.push(claim);
        }
        api.delete(&serde_json::to_value(risk.volume)?).await?;
        api.merge(&path, &json!({"metadata": {"finalizers": null}})).await?;
        env.events().notice(format!("   deleted {}", risk.title()));
    }
    Ok(deleted)
}

/// Has each StatefulSet make a new claim in the place of one that was deleted.
pub(super) async fn renew(api: &Api, deleted: &[&PersistentVolumeClaim]) -> Result<()> {
    for claim in deleted {
        let namespace = claim.namespace().unwrap_or_default();
        let name = claim.name_any();
        let check = async || {
            Ok(match api.get::<PersistentVolumeClaim>(&namespace, &name).await? {
                Some(now) if now.uid() == claim.uid() => {
                    Check::NotYet(format!("it has the finalizers {}", now.finalizers().join(", ")))
                }
                successor => Check::Done(successor),
            })
        };
        let condition = format!("the claim {namespace}/{name} to go");
        let pause = Duration::from_millis(200);
        if wait::until(&condition, deadline::secs(60), pause, check).await?.is_some() {
            continue;
        }
        // A StatefulSet does not watch claims, but makes the missing ones for a new pod.
        for pod in api.select::<Pod>(&format!("metadata.namespace={namespace}")).await? {
            let is_of_set = pod.owner_references().iter().any(|owner| owner.kind == "StatefulSet");
            if is_of_set && claims::node_of(&pod).is_none() && claims::uses(&pod, claim) {
                api.delete_unchanged(&pod).await?;
            }
        }
    }
    Ok(())
}
