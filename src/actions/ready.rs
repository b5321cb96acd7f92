//! Waiting until a cluster is usable.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;

use super::control_plane::{CONTROLLERS, OTHER_APIS, UPLOAD};
use super::probe::{self, Suspects};
use super::usable::{self, Leader, Started, Starts};
use super::{Context, Task, addons, dns, etcd_nodes, kubeadm, pod_ranges};
use crate::api::Api;
use crate::config::KubeProxyMode;
use crate::error::{Hint, Result, eyre, message};
use crate::pipeline::Group;

const READY: &str = "ready";
const DESCRIPTION: &str = "Waiting until the cluster is usable";
/// `Context::wait` is the real bound, and its error says more than the executor's could.
const UNBOUNDED: Duration = Duration::MAX;
const LEASES: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];

/// For a new cluster.
pub fn tasks() -> Vec<Task> {
    let task = Task::once(READY, DESCRIPTION, |cx| wait(cx, Suspects::UnitsAndPods).boxed());
    let needs = [CONTROLLERS, OTHER_APIS, UPLOAD, addons::ADDONS];
    vec![
        etcd_nodes::await_health().after(&[CONTROLLERS]),
        task.after(&needs).deadline(UNBOUNDED).waits(),
    ]
}

/// For a cluster whose nodes or components have been started again.
pub(super) fn again() -> Task {
    Task::once(READY, DESCRIPTION, |cx| wait(cx, Suspects::Units).boxed())
        .deadline(UNBOUNDED)
        .waits()
}

async fn wait(cx: &Context, suspects: Suspects) -> Result<()> {
    let watch = Watch::new(cx).await?;
    let control_planes = cx.names(Group::ControlPlane).map(|name| cx.node(name));
    let control_planes = control_planes.collect::<Result<Vec<_>>>()?;
    let usable = probe::unless_crashing(&control_planes, suspects, watch.until_usable());
    if let Ok(result) = tokio::time::timeout(cx.wait, usable).await {
        return result;
    }
    // A very short wait can end before the first look.
    if watch.missing().is_empty() {
        let look =
            tokio::time::timeout(Duration::from_secs(5), watch.look(&mut BTreeSet::new())).await;
        watch.report(look.ok().and_then(Result::ok).unwrap_or_default());
    }
    let mut missing = watch.missing();
    if missing.is_empty() {
        missing.push("cluster DNS has not answered yet".to_owned());
    }
    cx.wait_expired.get_or_init(|| ());
    let name = &cx.spec.name;
    let error = eyre!("not usable after {:?}:\n- {}", cx.wait, missing.join("\n- "));
    // Such a cluster is not kept.
    if cx.restoring.get().is_ok() {
        return Err(error);
    }
    Err(error
        .hint(format!(
            "the cluster was kept and may yet come up; see `kindrs status --name {name}`"
        ))
        .hint("a longer --wait gives it more time"))
}

struct Watch<'a> {
    cx: &'a Context,
    api: &'a Api,
    starts: Starts,
    networked: bool,
    missing: Mutex<Vec<String>>,
}

/// What cannot be seen in one look.
type Memory = BTreeSet<Seen>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Seen {
    /// Leader election is on for this component, so its lease must come back.
    Lease(&'static str),
    NoPlaceForDns,
}

impl<'a> Watch<'a> {
    async fn new(cx: &'a Context) -> Result<Self> {
        let start = async |name| {
            let details = cx.engine.inspect_json(cx.node(name)?.id()).await?;
            let node = serde_json::from_value(details["State"]["StartedAt"].clone())?;
            let components = cx.member(name)?.restarted_at.get().copied().unwrap_or(node);
            Result::<_>::Ok((cx.effective(name)?.node_name.clone(), Started { node, components }))
        };
        Ok(Self {
            cx,
            api: cx.api()?,
            starts: try_join_all(cx.node_names().map(start)).await?.into_iter().collect(),
            networked: !cx.spec.networking.disable_default_cni,
            missing: Mutex::default(),
        })
    }

    /// DNS needs a pod network, kube-proxy, and whichever nodes its pods are on.
    fn expects_dns(&self, memory: &Memory) -> Result<bool> {
        let effective = self.cx.effective(self.cx.first_control_plane()?)?;
        Ok(self.networked
            && self.starts.len() == self.cx.spec.nodes.len()
            && effective.proxy_mode != KubeProxyMode::None
            && !effective.external_cloud_provider
            && !["addon/coredns", "addon/kube-proxy"].iter().any(|p| kubeadm::skips(effective, p))
            && !memory.contains(&Seen::NoPlaceForDns))
    }

    async fn until_usable(&self) -> Result<()> {
        let mut memory = Memory::new();
        let pause = Duration::from_millis(80 + 10 * self.starts.len() as u64);
        let mut unanswered: Vec<_> = self.cx.node_names().collect();
        loop {
            let mut missing = self.look(&mut memory).await.unwrap_or_else(|e| vec![message(&e)]);
            if missing.is_empty() && self.expects_dns(&memory)? {
                let silent =
                    |names: &[&str]| format!("cluster DNS does not answer on {}", names.join(", "));
                self.report(vec![silent(&unanswered)]);
                unanswered = self.ask_dns(unanswered).await?;
                missing.extend((!unanswered.is_empty()).then(|| silent(&unanswered)));
            }
            if missing.is_empty() {
                return Ok(());
            }
            self.report(missing);
            tokio::time::sleep(pause).await;
        }
    }

    /// What the API says is missing. Later checks are made only once the earlier ones pass.
    async fn look(&self, memory: &mut Memory) -> Result<Vec<String>> {
        let (nodes, leases) = tokio::try_join!(self.api.nodes(), self.api.list("kube-system", ""))?;
        let mut missing = usable::unready_nodes(&self.starts, &nodes, self.networked);
        missing.extend(self.leaders(&leases, memory).await?);
        if !missing.is_empty() {
            return Ok(missing);
        }
        let accounts = self.api.list::<ServiceAccount>("default", "").await?;
        if !accounts.iter().any(|account| account.name_any() == "default") {
            missing.push("the default ServiceAccount does not exist".to_owned());
        }
        // Nodes that were given their pod ranges are Ready before the network add-on runs.
        if self.cx.pod_ranges_of(self.cx.first_control_plane()?).is_some() {
            let pods = self.api.list("kube-system", pod_ranges::ADDON_LABEL).await?;
            missing.extend(usable::unready_network(&self.starts, &pods));
        }
        if self.expects_dns(memory)? && !usable::dns_is_schedulable(&nodes) {
            self.cx.events.warn(
                "every node has a taint that CoreDNS does not tolerate, so there is no cluster DNS",
            );
            memory.insert(Seen::NoPlaceForDns);
        }
        if self.expects_dns(memory)? {
            let (pods, slices) = tokio::try_join!(
                self.api.list("kube-system", "k8s-app=kube-dns"),
                self.api.list("kube-system", "kubernetes.io/service-name=kube-dns"),
            )?;
            missing.extend(usable::unready_dns(&self.starts, &pods, &slices));
        }
        Ok(missing)
    }

    async fn leaders(&self, leases: &[Lease], memory: &mut Memory) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        for name in LEASES {
            if let Some(lease) = leases.iter().find(|lease| lease.name_any() == name) {
                memory.insert(Seen::Lease(name));
                match usable::leader(&self.starts, lease) {
                    Leader::Active => continue,
                    Leader::Dead => self.api.delete_unchanged(lease).await?,
                    Leader::Absent => {}
                }
            }
            if memory.contains(&Seen::Lease(name)) {
                missing.push(format!("{name} has no leader"));
            }
        }
        Ok(missing)
    }

    /// Returns the nodes that got no answer.
    async fn ask_dns(&self, names: Vec<&'a str>) -> Result<Vec<&'a str>> {
        let effective = self.cx.effective(self.cx.first_control_plane()?)?;
        let server = effective.dns_service;
        let ask =
            async |name| dns::answers(self.cx.node(name)?, server, &effective.dns_domain).await;
        let answers = try_join_all(names.iter().copied().map(ask)).await?;
        Ok(names.into_iter().zip(answers).filter(|(_, ok)| !ok).map(|(name, _)| name).collect())
    }

    fn report(&self, missing: Vec<String>) {
        if let Ok(mut known) = self.missing.lock()
            && *known != missing
        {
            self.cx.events.status(READY, missing.first().cloned().unwrap_or_default());
            *known = missing;
        }
    }

    fn missing(&self) -> Vec<String> {
        self.missing.lock().map(|missing| missing.clone()).unwrap_or_default()
    }
}
