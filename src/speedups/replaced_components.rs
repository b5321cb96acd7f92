//! Shortens the kubelet's waits while `kubeadm upgrade` replaces a control plane's components.
//!
//! An API server with watchers never ends by itself, so the kubelet kills it after 30 seconds. A new static pod
//! that finds its predecessor still there waits 10 to 15 more, or until its mirror pod changes. See `allowPodStart` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/pod_workers.go>.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::gate;
use super::speedup::About;
use crate::base::deadline;
use crate::base::error::Result;
use crate::base::script::script;
use crate::kube::{Api, escape};
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::render::components;

pub const ABOUT: About = About { name: "replaced-components", checked: Some(29..=37) };

/// Follows kubeadm on this control plane. Dropping it at any point leaves the rest to the kubelet.
pub async fn hurry(env: &Env, name: &String) -> Result<()> {
    let existing = Existing::read(env, std::slice::from_ref(name)).await?;
    let machine = existing.machine(name)?;
    if !gate::covers(&ABOUT, machine.version.minor) {
        return Ok(());
    }
    let follow = script!("follow-manifests").into_iter().chain(components::ALL);
    let mut manifests = machine.node.converse(follow, deadline::secs(1800)).await?;
    // This is another control plane, if there is one.
    let api = existing.control_plane().await?.api().await?;
    let node = escape(&machine.effective.node_name);
    let mut mirrors = Vec::new();
    for component in components::ALL {
        let path = format!("/api/v1/namespaces/kube-system/pods/{component}-{node}");
        let uid = uid_at(api, &path).await?;
        mirrors.push((component, path, uid));
    }
    for (component, path, uid) in mirrors {
        manifests.order(component).await?;
        ABOUT.log_use(name);
        if component == components::API_SERVER {
            let is_sole = existing.spec.control_planes().count() == 1;
            let end = machine.node.command(script!("end-api-server", using "own-processes.sh"));
            end.args(is_sole.then_some("--sole")).run().await?;
        }
        let Some(uid) = uid else { continue };
        // A sole API server is down for some of this time.
        while touch(api, &path, &uid).await.unwrap_or(true) {
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    }
    Ok(())
}

async fn uid_at(api: &Api, path: &str) -> Result<Option<String>> {
    let pod = api.fetch(path).await?;
    Ok(pod.and_then(|pod| pod["metadata"]["uid"].as_str().map(str::to_owned)))
}

/// Changes the old mirror pod, and returns whether it was still there.
async fn touch(api: &Api, path: &str, uid: &str) -> Result<bool> {
    if uid_at(api, path).await?.as_deref() != Some(uid) {
        return Ok(false);
    }
    let stamp = json!({"kindrs.io/replaced": Timestamp::now()});
    api.merge(path, &json!({"metadata": {"uid": uid, "annotations": stamp}})).await.map(|()| true)
}
