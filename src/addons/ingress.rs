//! Traefik's image, and the ports that lead to it from the host.

use std::collections::BTreeMap;

use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::ports::{self, Forwarder, Route, Site, Target};
use crate::base::error::{self, Hint, Result, all_ok, message};
use crate::config::{ClusterSpec, Ingress, KubeProxyMode, Scheme};
use crate::engine::{NameInUse, PortInUse, State};
use crate::health::diagnosis::{Budget, NotReady, until_all_ready};
use crate::health::ready::NotUsable;
use crate::image;
use crate::kube::Api;
use crate::pipeline::Task;
use crate::plan::available::{self, Kind, items};
use crate::provision::Env;
use crate::provision::containers::free_port;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::probe::connects;
use crate::render::optional::{LOCALHOST_SERVICE, TRAEFIK_IMAGE};

const SERVICE: &str = "/api/v1/namespaces/kube-system/services/traefik";
const DAEMON_SET: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/traefik";
/// How many free ports are tried after the usual one.
const FREE_PORTS: usize = 3;

pub fn load_task<'a, C>() -> Task<'a, C> {
    Task::new("ingress-image", "Loading Traefik").within(3600)
}

pub fn wait_task<'a, C>() -> Task<'a, C> {
    Task::new("ingress", "Waiting for Traefik").waits().unbounded()
}

pub async fn load_image(env: &Env, spec: &ClusterSpec, planes: &[&KubeadmNode]) -> Result<()> {
    let nodes: Vec<_> = planes.iter().map(|machine| machine.node.clone()).collect();
    let name = image::ensure_traefik(&env.engine, &spec.extras, &env.progress()).await?;
    let progress = env.quiet_progress();
    image::load::under_name(&env.engine, &nodes, &name, TRAEFIK_IMAGE, &progress).await
}

/// Returns Traefik's NodePort, or `None` if the user has deleted its Service or changed its type.
async fn node_port(api: &Api, scheme: Scheme) -> Result<Option<u16>> {
    let service = api.fetch(SERVICE).await?.unwrap_or_default();
    let port = items(&service["spec"]["ports"]).iter().find(|port| port["name"] == scheme.name());
    Ok(port.and_then(|port| port["nodePort"].as_u64()?.try_into().ok()))
}

fn scheme_of(forwarder: &Forwarder) -> Option<Scheme> {
    match forwarder.route.target {
        Target::Ingress { scheme, .. } => Some(scheme),
        Target::Nodes | Target::Service(_) => None,
    }
}

/// Publishes exactly the ports that the spec asks for. Without an `api`, they keep their NodePorts.
pub async fn publish(env: &Env, spec: &ClusterSpec, api: Option<&Api>) -> Result<()> {
    let cluster = &env.cluster().await?;
    let mut missing = Vec::new();
    let mut old = ports::list(cluster).await?;
    old.retain(|forwarder| scheme_of(forwarder).is_some());
    if old.is_empty() && spec.extras.ingress.is_none() {
        return Ok(());
    }
    // Outdated ports are removed first, as the two schemes may swap their ports.
    for scheme in Scheme::ALL {
        let old = old.iter().find(|forwarder| scheme_of(forwarder) == Some(scheme));
        let node_port = match api.filter(|_| spec.extras.ingress.is_some()) {
            Some(api) => node_port(api, scheme).await?,
            None => old.map(|old| old.route.node_port),
        };
        let wanted =
            spec.extras.ingress.zip(node_port).map(|(ingress, port)| route(ingress, scheme, port));
        if let Some(old) = old {
            if start_if_wanted(old, wanted.as_ref()).await? {
                continue;
            }
            old.remove(cluster).await?;
        }
        missing.extend(wanted);
    }
    let image = OnceCell::new();
    let open = async |route: Route| {
        let engine = &env.engine;
        let progress = env.progress();
        let image = image
            .get_or_try_init(|| image::ensure_haproxy(engine, &spec.extras, &progress))
            .await?;
        open(&Site { engine, cluster, spec, image, run: &env.run }, route).await
    };
    all_ok(join_all(missing.into_iter().map(open)).await)?;
    match api.filter(|_| spec.extras.ingress.is_some()) {
        Some(api) => open_to_pods(api, &ports::list(cluster).await?).await,
        None => Ok(()),
    }
}

/// Gives pods the ports that the host has, so that one URL works in both places.
async fn open_to_pods(api: &Api, forwarders: &[Forwarder]) -> Result<()> {
    let usual = Scheme::ALL.map(|scheme| (scheme.usual_port(), scheme));
    let own = forwarders.iter().filter_map(|one| Some((one.route.host.port(), scheme_of(one)?)));
    let entry = |(port, scheme): (u16, Scheme)| {
        let name = format!("port-{port}");
        json!({"name": name, "port": port, "protocol": "TCP", "targetPort": scheme.usual_port()})
    };
    let ports = BTreeMap::from_iter(usual.into_iter().chain(own));
    let ports: Value = ports.into_iter().map(entry).collect();
    let change = |service: &mut Value| service["spec"]["ports"] = ports.clone();
    api.edit::<Service>("kube-system", LOCALHOST_SERVICE, change).await.map(drop)
}

/// Returns the route with the host port to try first.
fn route(ingress: Ingress, scheme: Scheme, node_port: u16) -> Route {
    let wish = ingress.ports.of(scheme);
    let host = (ingress.listen_address, wish.unwrap_or(scheme.usual_port())).into();
    Route { host, node_port, target: Target::Ingress { scheme, wish } }
}

fn is_fixed(route: &Route) -> bool {
    matches!(route.target, Target::Ingress { wish: Some(_), .. })
}

/// Starts an existing forwarder if it matches, and returns whether it runs. A port that kindrs
/// chose may have been taken meanwhile.
async fn start_if_wanted(old: &Forwarder, wanted: Option<&Route>) -> Result<bool> {
    let Route { host, node_port, target } = &old.route;
    if wanted.is_none_or(|new| {
        (new.host.ip(), new.node_port, &new.target) != (host.ip(), *node_port, target)
    }) {
        return Ok(false);
    }
    // A command was killed while making it, perhaps before it had its config.
    if old.container.state == State::Created {
        return Ok(false);
    }
    match old.start().await {
        Err(error) if error::is::<PortInUse>(&error) && !is_fixed(&old.route) => Ok(false),
        started => started.map(|()| true),
    }
}

async fn open(site: &Site<'_>, mut route: Route) -> Result<()> {
    let mut tries = if is_fixed(&route) { 0 } else { FREE_PORTS };
    loop {
        match ports::publish(site, route.clone()).await {
            // Engines have many ways to refuse a port below 1024.
            Err(_) if tries > 0 => route.host.set_port(free_port(route.host.ip())),
            Err(error) if error::is::<PortInUse>(&error) || error::is::<NameInUse>(&error) => {
                return Err(error.hint("choose other ports, as with --ingress=8080,8443"));
            }
            other => return other,
        }
        tries -= 1;
    }
}

/// Waits until Traefik answers on these control planes, unless there is no pod network or kube-proxy.
pub async fn await_serving(env: &Env, spec: &ClusterSpec, planes: &[&KubeadmNode]) -> Result<()> {
    let Some(first) = planes.first() else { return Ok(()) };
    if spec.networking.disable_default_cni || first.effective.proxy_mode == KubeProxyMode::None {
        return Ok(());
    }
    let api = first.api().await?;
    let look = async || {
        let (Some(set), Some(port)) =
            (api.fetch(DAEMON_SET).await?, node_port(api, Scheme::Http).await?)
        else {
            return Ok(Vec::new());
        };
        let mut reason = available::lack(Kind::DaemonSet, &set);
        if reason.is_none() {
            let tries = planes.iter().map(|plane| connects(&plane.node, plane.name(), port));
            reason = try_join_all(tries)
                .await?
                .contains(&false)
                .then(|| "it does not answer yet".to_owned());
        }
        Ok(Vec::from_iter(reason.map(|reason| NotReady::new("Traefik", reason, set))))
    };
    let report = |text| env.events().status(text);
    let waited = until_all_ready(api, Budget::new(env.wait), report, look).await;
    waited.map_err(|error| NotUsable(message(&error)).into())
}
