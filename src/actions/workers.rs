//! Restarting the Kubernetes components of workers, while their pods run on.

use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::usable::{self, Started};
use super::{Context, Task, api_proxy, probe};
use crate::deadline;
use crate::error::{Hint, Result, eyre};
use crate::pipeline::Selector::Workers;

pub fn restart() -> Vec<Task> {
    vec![Task::on(Workers, "restart", "Restarting workers", |cx, n| one(cx, n).boxed())]
}

async fn one(cx: &Context, name: &str) -> Result<()> {
    if !cx.is_running(name) {
        return Err(eyre!("it is not running").hint(format!("run `kindrs start node {name}`")));
    }
    let (api, node, node_name) = (cx.api()?, cx.node(name)?, &cx.effective(name)?.node_name);
    let proxies = async || {
        let mut pods = api.pods_on(node_name).await?;
        pods.retain(|pod| pod.labels().get("k8s-app").is_some_and(|app| app == "kube-proxy"));
        Result::<Vec<Pod>>::Ok(pods)
    };
    let script =
        "systemctl stop kubelet; date -u +%Y-%m-%dT%H:%M:%S.%NZ; exec systemctl start kubelet";
    api_proxy::end(cx, node).await?;
    let now = node.command(["sh", "-c", script]).run().await?.trim().parse()?;
    let starts = [(node_name.clone(), Started { node: now, components: now })].into();
    let old = proxies().await?;
    for pod in &old {
        api.delete_pod(pod, false).await?;
    }

    let mut missing = "its kubelet has not reported".to_owned();
    let back = async {
        loop {
            let nodes = Vec::from_iter(api.node(node_name).await?);
            let networked = !cx.spec.networking.disable_default_cni;
            let is_new = |pod: &Pod| {
                usable::pod_is_ready(pod) && old.iter().all(|old| old.uid() != pod.uid())
            };
            missing = match usable::unready_nodes(&starts, &nodes, networked).pop() {
                Some(fault) => fault,
                None if old.is_empty() || proxies().await?.iter().any(is_new) => return Ok(()),
                None => "kube-proxy is not ready".to_owned(),
            };
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    };
    let (nodes, limit) = ([node], deadline::secs(120));
    let back =
        tokio::time::timeout(limit, probe::unless_crashing(&nodes, probe::Suspects::Units, back))
            .await;
    back.unwrap_or_else(|_| Err(deadline::expired(limit, &format!("the node: {missing}"))))?;
    cx.events.notice(format!("   restarted {name}"));
    Ok(())
}
