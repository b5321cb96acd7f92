//! Whether the very next request would reach a workload, given that its pods count as ready.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::Value;

use super::available::{items, text};
use super::volumes::STORAGE_NAMESPACE;

/// A ready pod without a readiness probe, which may not listen yet or may be about to crash.
#[derive(Debug, PartialEq)]
pub struct Unprobed<'a> {
    pub node: &'a str,
    pub started: Timestamp,
    pub address: &'a str,
    /// The TCP ports to which Services lead.
    pub ports: BTreeSet<u16>,
    /// Whether this is a user's pod that has run before.
    pub has_restarted: bool,
}

fn is_ready(endpoint: &Value) -> bool {
    endpoint["conditions"]["ready"] != false
}

pub fn unprobed<'a>(pod: &'a Value, slices: &'a [Value]) -> Option<Unprobed<'a>> {
    let has_probe = |container: &Value| {
        !container["readinessProbe"].is_null() || !container["startupProbe"].is_null()
    };
    if items(&pod["spec"]["containers"]).iter().any(has_probe) {
        return None;
    }
    let statuses = items(&pod["status"]["containerStatuses"]);
    let starts = statuses.iter().map(|status| text(&status["state"]["running"]["startedAt"]));
    let leads_here = |slice: &&Value| {
        let mut endpoints = items(&slice["endpoints"]).iter();
        endpoints.any(|endpoint| endpoint["targetRef"]["uid"] == pod["metadata"]["uid"])
    };
    let ports = slices.iter().filter(leads_here).flat_map(|slice| items(&slice["ports"]));
    let tcp = ports.filter(|port| port["protocol"] == "TCP");
    let is_add_on =
        ["kube-system", STORAGE_NAMESPACE].contains(&text(&pod["metadata"]["namespace"]));
    Some(Unprobed {
        node: text(&pod["spec"]["nodeName"]),
        started: starts.filter_map(|start| start.parse().ok()).max()?,
        address: text(&pod["status"]["podIP"]),
        ports: tcp.filter_map(|port| port["port"].as_u64()?.try_into().ok()).collect(),
        has_restarted: !is_add_on && statuses.iter().any(|status| status["restartCount"] != 0),
    })
}

/// The ready addresses behind each Service port that an Ingress of Traefik's names, by Traefik's name for it.
pub type Routes = BTreeMap<String, BTreeSet<String>>;

pub fn wanted_routes(ingresses: &[Value], services: &[Value], slices: &[Value]) -> Routes {
    let mut routes = Routes::new();
    for ingress in ingresses {
        let metadata = &ingress["metadata"];
        let spec = &ingress["spec"];
        let class = spec["ingressClassName"].as_str();
        let class = class.or(metadata["annotations"]["kubernetes.io/ingress.class"].as_str());
        if class.is_some_and(|class| class != "traefik") {
            continue;
        }
        let paths = items(&spec["rules"]).iter().flat_map(|rule| items(&rule["http"]["paths"]));
        let backends = paths.map(|path| &path["backend"]["service"]);
        routes.extend(
            backends.filter_map(|backend| route(&metadata["namespace"], backend, services, slices)),
        );
    }
    routes
}

/// Returns `None` where Traefik does not lead straight to ready pods.
fn route(
    namespace: &Value,
    backend: &Value,
    services: &[Value],
    slices: &[Value],
) -> Option<(String, BTreeSet<String>)> {
    let name = &backend["name"];
    let wanted = &backend["port"];
    let is_local = |object: &&Value| object["metadata"]["namespace"] == *namespace;
    let service = services.iter().filter(is_local).find(|one| one["metadata"]["name"] == *name)?;
    let annotations = &service["metadata"]["annotations"];
    let bypasses =
        |way| annotations[format!("traefik.ingress.kubernetes.io/service.{way}")] == "true";
    if ["nativelb", "nodeportlb"].into_iter().any(bypasses) {
        return None;
    }
    let (field, key, shown) = match wanted["name"].as_str() {
        Some(port) => ("name", "name", port.to_owned()),
        None => ("port", "number", wanted["number"].to_string()),
    };
    let port = items(&service["spec"]["ports"]).iter().find(|port| port[field] == wanted[key])?;
    let serves = |slice: &&Value| {
        slice["metadata"]["labels"]["kubernetes.io/service-name"] == *name
            && items(&slice["ports"]).iter().any(|own| text(&own["name"]) == text(&port["name"]))
    };
    let endpoints =
        slices.iter().filter(is_local).filter(serves).flat_map(|slice| items(&slice["endpoints"]));
    let addresses = endpoints
        .filter(|endpoint| is_ready(endpoint))
        .flat_map(|endpoint| items(&endpoint["addresses"]));
    let addresses: BTreeSet<_> = addresses.map(|address| text(address).to_owned()).collect();
    let key = normalized(&format!("{}-{}-{shown}", text(namespace), text(name)));
    (!addresses.is_empty()).then_some((key, addresses))
}

/// Traefik joins the letters and digits of a name with single dashes.
fn normalized(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-")
}

/// Reads the answer of Traefik's `/api/rawdata`.
pub fn loaded_routes(raw: &Value) -> Routes {
    let address = |server: &Value| {
        let (host, _port) = text(&server["url"]).split_once("://")?.1.rsplit_once(':')?;
        (server["fenced"] != true).then(|| host.trim_matches(['[', ']']).to_owned())
    };
    let route = |(name, service): (&String, &Value)| {
        let servers = items(&service["loadBalancer"]["servers"]).iter();
        Some((name.strip_suffix("@kubernetes")?.to_owned(), servers.filter_map(address).collect()))
    };
    raw["services"].as_object().into_iter().flatten().filter_map(route).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn slice() -> Value {
        json!({
            "metadata": {"namespace": "a", "labels": {"kubernetes.io/service-name": "web"}},
            "ports": [{"name": "", "port": 8080, "protocol": "TCP"}, {"name": "u", "port": 53, "protocol": "UDP"}],
            "endpoints": [
                {"addresses": ["10.0.0.1"], "conditions": {"ready": false}},
                {"addresses": ["10.0.0.2"], "conditions": {"ready": true}, "targetRef": {"uid": "p"}},
            ],
        })
    }

    #[test]
    fn traefik_is_current_only_once_it_has_just_the_ready_pods() {
        let wanted = |class: &str, port: u16| {
            let path = json!({"backend": {"service": {"name": "web", "port": {"number": port}}}});
            let spec = json!({"ingressClassName": class, "rules": [{"http": {"paths": [path]}}]});
            let ingress = json!({"metadata": {"namespace": "a"}, "spec": spec});
            let service = json!({"metadata": {"namespace": "a", "name": "web"}, "spec": {"ports": [{"port": 80}]}});
            wanted_routes(&[ingress], &[service], &[slice()])
        };
        let loaded = |fenced: bool| {
            let servers = json!([{"url": "http://10.0.0.1:8080", "fenced": fenced}, {"url": "http://10.0.0.2:8080"}]);
            loaded_routes(
                &json!({"services": {"api@internal": {}, "a-web-80@kubernetes": {"loadBalancer": {"servers": servers}}}}),
            )
        };
        assert_eq!(wanted("traefik", 80), loaded(true));
        assert_ne!(wanted("traefik", 80), loaded(false));
        assert!(wanted("nginx", 80).is_empty() && wanted("traefik", 81).is_empty());
    }

    #[test]
    fn only_a_pod_without_a_probe_has_its_ports_tried() {
        let slices = [slice()];
        let ports = |container: Value| {
            let status = json!({"restartCount": 0, "state": {"running": {"startedAt": "2026-01-01T10:00:00Z"}}});
            let pod = json!({"metadata": {"uid": "p"}, "spec": {"containers": [container]}, "status": {"containerStatuses": [status]}});
            unprobed(&pod, &slices).map(|found| found.ports)
        };
        assert_eq!(ports(json!({})), Some([8080].into()));
        assert_eq!(ports(json!({"readinessProbe": {}})), None);
    }
}
