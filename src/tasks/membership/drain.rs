//! Moving pods off nodes without taking a replicated workload down.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use serde_json::json;

use crate::base::deadline;
use crate::base::error::{Hint, Result, eyre};
use crate::kube::{Api, CORDONED, is_ready};
use crate::pipeline::Task;
use crate::plan::{Pods, usable};
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::render::marks::CONTROL_PLANE;

const PAUSE: Duration = Duration::from_millis(400);

pub async fn drain(env: &Env, names: &[String], pods: Pods) -> Result<()> {
    let existing = Existing::read(env, names).await?;
    let task = Task::new("drain", "Draining").waits().unbounded();
    env.once(task, async || evict(&existing, names, pods).await).await
}

/// Lifts every cordon that a drain has left.
pub async fn uncordon(api: &Api) -> Result<()> {
    let lift =
        json!({"metadata": {"annotations": {CORDONED: null}}, "spec": {"unschedulable": null}});
    for node in api.select::<Node>("").await? {
        if node.annotations().contains_key(CORDONED) {
            api.patch_node(&node.name_any(), &lift).await?;
        }
    }
    Ok(())
}

fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

async fn evict(existing: &Existing<'_>, names: &[String], pods: Pods) -> Result<()> {
    let env = existing.env;
    if env.drain_limit.is_zero() || existing.spec.nodes.len() == 1 {
        return Ok(());
    }
    let has_sole_plane = existing.spec.control_planes().count() == 1;
    // Such a pod, as cluster DNS's are, could only wait for its node to come back.
    let is_bound = |pod: &Pod| {
        has_sole_plane && usable::node_selector(pod).any(|(key, _)| key == CONTROL_PLANE)
    };
    let moves = |pod: &Pod| pods == Pods::All || (controller(pod).is_some() && !is_bound(pod));
    let api = existing.api().await?;
    let cordon =
        json!({"metadata": {"annotations": {CORDONED: ""}}, "spec": {"unschedulable": true}});
    let mut workloads = BTreeMap::<_, Vec<Pod>>::new();
    for machine in names.iter().filter_map(|name| existing.find(name)) {
        let Some(node) = api.node(&machine.effective.node_name).await? else { continue };
        if node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true) {
            api.patch_node(&node.name_any(), &cordon).await?;
        }
        // Only a working kubelet ends its pods.
        if !existing.is_running(machine.name()) || !is_ready(&node) {
            continue;
        }
        for pod in api.pods_on(&node.name_any()).await?.into_iter().filter(moves) {
            let owner = controller(&pod);
            let belongs_to_node =
                owner.is_some_and(|owner| ["DaemonSet", "Node"].contains(&&*owner.kind));
            let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
            if !belongs_to_node && !matches!(phase, Some("Succeeded" | "Failed")) {
                workloads
                    .entry(owner.map(|owner| owner.uid.clone()).or(pod.uid()))
                    .or_default()
                    .push(pod);
            }
        }
    }

    let drain =
        Drain { env, api, node_returns: pods == Pods::Replaceable, waiting: Mutex::default() };
    let each = workloads.values().map(|pods| drain.one_by_one(pods));
    match tokio::time::timeout(env.drain_limit, try_join_all(each)).await {
        Ok(result) => result.map(drop),
        Err(_) => {
            let waiting = drain.waiting.lock().map(|waiting| waiting.clone()).unwrap_or_default();
            let waiting: Vec<_> =
                waiting.iter().map(|(pod, why)| format!("{pod}: {why}")).collect();
            Err(eyre!("pods are left after {:?}:\n- {}", env.drain_limit, waiting.join("\n- "))
                .hint("a longer --drain-timeout gives them more time, and 0s skips the drain"))
        }
    }
}

struct Drain<'a> {
    env: &'a Env,
    api: &'a Api,
    node_returns: bool,
    /// What each pod is waiting for.
    waiting: Mutex<BTreeMap<String, &'static str>>,
}

impl Drain<'_> {
    async fn one_by_one(&self, pods: &[Pod]) -> Result<()> {
        for pod in pods {
            let ready =
                self.siblings(pod).await?.iter().filter(|pod| usable::pod_is_ready(pod)).count();
            while !self.api.evict(pod).await? {
                self.pause(pod, "its disruption budget forbids the eviction").await;
            }
            let namespace = pod.namespace().unwrap_or_default();
            let name = pod.name_any();
            // CoreDNS only serves on for five seconds, which it can do while its node prepares to halt.
            let may_linger = self.node_returns && usable::is_dns(pod);
            while !may_linger
                && self
                    .api
                    .get::<Pod>(&namespace, &name)
                    .await?
                    .is_some_and(|now| now.uid() == pod.uid())
            {
                self.pause(pod, "it has not ended").await;
            }
            self.await_successor(pod, ready).await?;
            if let Ok(mut waiting) = self.waiting.lock() {
                waiting.remove(&full_name(pod));
            }
        }
        Ok(())
    }

    /// Returns the live pods of a workload that keeps its number up.
    async fn siblings(&self, pod: &Pod) -> Result<Vec<Pod>> {
        let Some(owner) = controller(pod).filter(|owner| owner.kind != "Job") else {
            return Ok(Vec::new());
        };
        let mut pods: Vec<Pod> = self.api.list(&pod.namespace().unwrap_or_default(), "").await?;
        pods.retain(|pod| {
            pod.metadata.deletion_timestamp.is_none()
                && controller(pod).is_some_and(|its| its.uid == owner.uid)
        });
        Ok(pods)
    }

    /// Waits until the workload has `ready` pods again, or has no place for another.
    async fn await_successor(&self, pod: &Pod, ready: usize) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < deadline::secs(60) {
            let pods = self.siblings(pod).await?;
            if pods.iter().filter(|pod| usable::pod_is_ready(pod)).count() >= ready
                || pods.iter().any(|pod| usable::pod_condition(pod, "PodScheduled") == Some(false))
            {
                return Ok(());
            }
            self.pause(pod, "the pod that replaces it is not ready").await;
        }
        self.env
            .events()
            .warn(format!("the pod that replaces {} is not ready; going on", full_name(pod)));
        Ok(())
    }

    async fn pause(&self, pod: &Pod, why: &'static str) {
        if self
            .waiting
            .lock()
            .is_ok_and(|mut waiting| waiting.insert(full_name(pod), why) != Some(why))
        {
            self.env.events().status(format!("{}: {why}", full_name(pod)));
        }
        tokio::time::sleep(PAUSE).await;
    }
}
