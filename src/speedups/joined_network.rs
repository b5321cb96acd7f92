//! Gives a node that joins its CNI configuration as soon as the network add-on runs there.
//!
//! kindnetd first looks for its Node before it has listed any, and next ten seconds later. See the main loop in
//! <https://github.com/kubernetes-sigs/kind/blob/0f1d6c1cf910124bba73cbdbaf99143926cfd241/images/kindnetd/cmd/kindnetd/main.go>.

use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;

use super::speedup::{About, Speedup};
use crate::base::error::{Result, message};
use crate::base::wait::{self, Check};
use crate::base::{deadline, verbose};
use crate::health::ready::NETWORK_ADDON;
use crate::kube::{Api, is_ready};
use crate::node::Files;
use crate::plan::usable;
use crate::provision::extension::Extension;
use crate::provision::new_nodes::{NewNodes, NodeTask};
use crate::render::pod_routes;
use crate::tasks::membership::join::Base;

pub const ABOUT: About = About { name: "joined-network", checked: None };

pub struct JoinedNetwork;

impl Extension for JoinedNetwork {}

impl Speedup for JoinedNetwork {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn join_tasks(&self, names: &[String], base: &Base) -> Vec<NodeTask<'_>> {
        let task = NodeTask::new("joined-network", "Configuring the pod network").waits();
        vec![task.on(names).after_own(base.mark).run(async |new, name| {
            // The add-on then writes the file itself.
            if let Err(error) = configure(new, name).await {
                let cause = message(&error);
                tracing::debug!(target: verbose::STEPS, "{name} waits for its add-on: {cause}");
            }
            Ok(())
        })]
    }
}

async fn configure(new: &NewNodes<'_>, name: &str) -> Result<()> {
    let machine = new.machines.get(name)?;
    let api = new.api().await?;
    if new.spec.networking.disable_default_cni
        || api.list::<DaemonSet>("kube-system", NETWORK_ADDON).await?.is_empty()
    {
        return Ok(());
    }
    let limit = deadline::secs(20).min(new.env.wait);
    let look = async || due_ranges(api, &machine.effective.node_name).await;
    let ranges = wait::until("the network add-on", limit, Duration::from_millis(100), look).await?;
    // An add-on that has only just started enforces none of these yet.
    if ranges.is_empty() || !api.select::<NetworkPolicy>("").await?.is_empty() {
        return Ok(());
    }
    ABOUT.log_use(name);
    machine.node.write(&new.with_cni_config(Files::new(), machine, &ranges).await?).await
}

/// Gives the node's pod ranges once the add-on runs there, or none if the add-on has been faster.
async fn due_ranges(api: &Api, name: &str) -> Result<Check<Vec<IpNet>>> {
    let pods = api.list::<Pod>("kube-system", NETWORK_ADDON);
    let (node, pods) = tokio::try_join!(api.node(name), pods)?;
    if node.as_ref().is_some_and(is_ready) {
        return Ok(Check::Done(Vec::new()));
    }
    let ranges = node.and_then(pod_routes::Node::view).map(|node| node.pod_ranges);
    Ok(match ranges.filter(|ranges| !ranges.is_empty()) {
        None => Check::NotYet("the node has no pod range".into()),
        Some(ranges) if usable::any_runs_on(name, &pods) => Check::Done(ranges),
        Some(_) => Check::NotYet("its pod does not run".into()),
    })
}
