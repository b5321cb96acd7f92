//! Restarting the Kubernetes components of workers, while their pods run on.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::base::deadline;
use crate::base::error::{Hint, Result, eyre};
use crate::base::script::script;
use crate::base::wait::{self, Check};
use crate::pipeline::Task;
use crate::plan::usable::{self, Started};
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::probe::{self, CrashScope};
use crate::render::haproxy::has_api_proxy;
use crate::render::paths::API_PROXY_DIRECTORY;

pub async fn restart(env: &Env, names: &[String]) -> Result<()> {
    let existing = Existing::read(env, names).await?;
    let task = Task::new("restart", "Restarting workers");
    env.each(task, names, async |name| one(&existing, name).await).await
}

async fn one(existing: &Existing<'_>, name: &str) -> Result<()> {
    if !existing.is_running(name) {
        return Err(eyre!("it is not running").hint(format!("run `kindrs start node {name}`")));
    }
    let api = existing.api().await?;
    let KubeadmNode { node, spec, effective, .. } = existing.machine(name)?;
    let node_name = &effective.node_name;
    let proxies = async || {
        let mut pods = api.pods_on(node_name).await?;
        pods.retain(|pod| pod.labels().get("k8s-app").is_some_and(|app| app == "kube-proxy"));
        Result::<Vec<Pod>>::Ok(pods)
    };
    if has_api_proxy(&existing.spec, spec) {
        // The kubelet starts it again.
        node.command(["pkill", "-KILL", "-f", &format!("^haproxy .*{API_PROXY_DIRECTORY}/")])
            .output()
            .await?;
    }
    let now = node
        .command(script!("restart-kubelet", using "own-processes.sh"))
        .run()
        .await?
        .trim()
        .parse()?;
    let starts = [(node_name.clone(), Started { node: now, components: now })].into();
    let old = proxies().await?;
    for pod in &old {
        api.delete_pod(pod, false).await?;
    }

    let networked = !existing.spec.networking.disable_default_cni;
    let is_new =
        |pod: &Pod| usable::pod_is_ready(pod) && old.iter().all(|old| old.uid() != pod.uid());
    let check = async || {
        let nodes = Vec::from_iter(api.node(node_name).await?);
        Ok(match usable::unready_nodes(&starts, &nodes, networked).pop() {
            Some(fault) => Check::NotYet(fault),
            None if old.is_empty() || proxies().await?.iter().any(is_new) => Check::Done(()),
            None => Check::NotYet("kube-proxy is not ready".to_owned()),
        })
    };
    let back = wait::until("the node", deadline::secs(120), Duration::from_millis(300), check);
    probe::unless_crashing(&[node], CrashScope::Units, back).await?;
    existing.env.events().notice(format!("   restarted {name}"));
    Ok(())
}
