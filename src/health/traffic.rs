//! The last part of a wait for workloads: until they listen, and kube-proxy and Traefik lead to them.

use std::cell::OnceCell;

use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::diagnosis::NotReady;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr};
use crate::base::script::script;
use crate::config::Role;
use crate::kube::Api;
use crate::plan::available::{text, title};
use crate::plan::traffic::{self, Unprobed};
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::probe::connects;

/// A Service may name a port on which nothing ever listens, and Traefik may refuse an Ingress.
const PATIENCE_SECS: u64 = 10;
/// The API keeps start times to the second, and a kubelet takes another to see an exit.
const CRASH_SECS: u64 = 3;

/// The traffic checks of one wait for workloads.
pub struct Traffic<'a> {
    api: &'a Api,
    nodes: &'a [&'a KubeadmNode],
    has_ingress: bool,
    routes_differ_since: OnceCell<Instant>,
}

impl<'a> Traffic<'a> {
    /// `nodes` are the running ones.
    pub fn new(api: &'a Api, nodes: &'a [&'a KubeadmNode], has_ingress: bool) -> Self {
        Self { api, nodes, has_ingress, routes_differ_since: OnceCell::new() }
    }

    /// Returns what still blocks requests. `pods` are ready, and `slices` are all that the cluster has.
    pub async fn look(&self, pods: &[&Value], slices: &[Value]) -> Result<Vec<NotReady>> {
        let has_services = slices.iter().any(|slice| {
            !["kubernetes", "kube-dns"]
                .contains(&text(&slice["metadata"]["labels"]["kubernetes.io/service-name"]))
        });
        let proxies = self.nodes.iter().filter(|_| has_services).map(|node| proxy_lag(node));
        let (pods, proxies, routes) = tokio::try_join!(
            try_join_all(pods.iter().map(|pod| self.check_listening(pod, slices))),
            try_join_all(proxies),
            self.route_lag(slices),
        )?;
        Ok(pods.into_iter().chain(proxies).chain([routes]).flatten().collect())
    }

    /// Kubernetes calls a pod without a probe ready as soon as its process has begun.
    async fn check_listening(&self, pod: &Value, slices: &[Value]) -> Result<Option<NotReady>> {
        let Some(Unprobed { node, started, address, ports, has_restarted }) =
            traffic::unprobed(pod, slices)
        else {
            return Ok(None);
        };
        let Some(KubeadmNode { node, .. }) =
            self.nodes.iter().find(|own| own.effective.node_name == node)
        else {
            return Ok(None);
        };
        let mut closed = None;
        for port in &ports {
            if !connects(node, address, *port).await? {
                closed = Some(port);
                break;
            }
        }
        let (seconds, reason) = match closed {
            Some(port) => (PATIENCE_SECS, format!("it does not listen on port {port} yet")),
            None if ports.is_empty() && has_restarted => {
                (CRASH_SECS, "it has only just started".into())
            }
            None => return Ok(None),
        };
        // The engine's clock may differ from this machine's.
        let now: Timestamp =
            node.command(["date", "-u", "+%Y-%m-%dT%H:%M:%S.%NZ"]).run().await?.trim().parse()?;
        let is_young =
            now.duration_since(started).as_secs_f64() < deadline::secs(seconds).as_secs_f64();
        let name =
            title("Pod", pod["metadata"]["namespace"].as_str(), text(&pod["metadata"]["name"]));
        Ok(is_young.then(|| NotReady::new(name, reason, pod.clone())))
    }

    async fn route_lag(&self, slices: &[Value]) -> Result<Option<NotReady>> {
        if !self.has_ingress {
            return Ok(None);
        }
        let (ingresses, services) = tokio::try_join!(
            self.api.fetch_all("/apis/networking.k8s.io/v1/ingresses"),
            self.api.fetch_all("/api/v1/services"),
        )?;
        let wanted = traffic::wanted_routes(&ingresses, &services, slices);
        let planes = self.nodes.iter().filter(|node| node.spec.role == Role::ControlPlane);
        for plane in planes.filter(|_| !wanted.is_empty()) {
            let raw = plane.node.command(script!("traefik-routes")).run().await?;
            if raw.is_empty() {
                continue;
            }
            let loaded = traffic::loaded_routes(
                &serde_json::from_str(&raw).wrap_err("cannot read Traefik's routes")?,
            );
            let Some((name, _)) =
                wanted.iter().find(|(name, pods)| loaded.get(*name) != Some(pods))
            else {
                continue;
            };
            // With no route at all, it may still be backing off from the API.
            if loaded.is_empty()
                || self.routes_differ_since.get_or_init(Instant::now).elapsed()
                    < deadline::secs(PATIENCE_SECS)
            {
                let reason = format!("its route {name} does not lead to the ready pods yet");
                return Ok(Some(NotReady::new("Traefik", reason, Value::Null)));
            }
        }
        Ok(None)
    }
}

async fn proxy_lag(KubeadmNode { node, .. }: &KubeadmNode) -> Result<Option<NotReady>> {
    let lags = !node.command(script!("proxy-lags")).run().await?.is_empty();
    let name = format!("kube-proxy on {}", node.name());
    Ok(lags.then(|| NotReady::new(name, "it has not written its rules yet", Value::Null)))
}
