//! In which order the containers of a node's pods end, and with how much time.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerPort, HTTPGetAction, LifecycleHandler};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;

use super::available::items;
use super::volumes::STORAGE_NAMESPACE;
use crate::node::PodContainer;
use crate::render::components;

/// The containers that serve other pods, and so end with the node.
const SYSTEM_CONTAINERS: [&str; 6] =
    ["coredns", "etcd", "haproxy", "kindnet-cni", "kube-proxy", "traefik"];
const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// The priority of `system-cluster-critical`.
const CRITICAL_PRIORITY: i64 = 2_000_000_000;

#[derive(Debug)]
pub struct EndingPod<'a> {
    pub title: String,
    pub grace: Duration,
    /// A critical pod, such as a network plugin's, ends after the others.
    pub is_critical: bool,
    pub main: Vec<&'a PodContainer>,
    /// The sidecars, which end after the main containers, one by one in this order.
    pub sidecars: Vec<&'a PodContainer>,
}

fn recorded<'a>(container: &'a PodContainer, key: &str) -> &'a str {
    container.record.get(&format!("io.kubernetes.{key}")).map_or("", String::as_str)
}

/// Returns whether a container is the user's, and so gets its grace period.
pub fn is_workload(container: &PodContainer) -> bool {
    let namespace = recorded(container, "pod.namespace");
    let name = recorded(container, "container.name");
    let is_own = namespace == "kube-system"
        && (SYSTEM_CONTAINERS.contains(&name) || components::ALL.contains(&name));
    !is_own && namespace != STORAGE_NAMESPACE
}

/// Groups containers by pod. `pods` are the API's objects. Without them, sidecars and priorities
/// are unknown.
pub fn pods_to_end<'a>(containers: &'a [PodContainer], pods: &[Value]) -> Vec<EndingPod<'a>> {
    let mut by_pod = BTreeMap::<_, Vec<_>>::new();
    for container in containers {
        by_pod.entry(recorded(container, "pod.uid")).or_default().push(container);
    }
    let ending = |(uid, all): (&str, Vec<&'a PodContainer>)| {
        let first = *all.first()?;
        let pod = pods.iter().find(|pod| pod["metadata"]["uid"] == uid).unwrap_or(&Value::Null);
        let sidecar_rank = |container: &PodContainer| {
            let name = recorded(container, "container.name");
            let mut last_first = items(&pod["spec"]["initContainers"]).iter().rev();
            last_first.position(|init| init["name"] == name && init["restartPolicy"] == "Always")
        };
        let (mut sidecars, main): (Vec<_>, _) =
            all.into_iter().partition(|container| sidecar_rank(container).is_some());
        sidecars.sort_by_key(|container| sidecar_rank(container));
        let namespace = recorded(first, "pod.namespace");
        let seconds = recorded(first, "pod.terminationGracePeriod").parse::<u32>();
        Some(EndingPod {
            title: format!("{namespace}/{}", recorded(first, "pod.name")),
            grace: seconds.map_or(DEFAULT_GRACE, |seconds| Duration::from_secs(seconds.into())),
            is_critical: namespace == "kube-system"
                || pod["spec"]["priority"].as_i64() >= Some(CRITICAL_PRIORITY),
            main,
            sidecars,
        })
    };
    by_pod.into_iter().filter_map(ending).collect()
}

pub fn pre_stop_hook(container: &PodContainer) -> Option<LifecycleHandler> {
    serde_json::from_str(recorded(container, "container.preStopHandler")).ok()
}

/// Returns `None` if the hook names a port that the container lacks.
pub fn hook_url(container: &PodContainer, hook: &HTTPGetAction, address: &str) -> Option<String> {
    let port = match &hook.port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => name.parse().ok().or_else(|| {
            let ports: Vec<ContainerPort> =
                serde_json::from_str(recorded(container, "container.ports")).ok()?;
            Some(ports.iter().find(|port| port.name.as_ref() == Some(name))?.container_port)
        })?,
    };
    let scheme = hook.scheme.as_deref().unwrap_or("http").to_lowercase();
    let host = hook.host.as_deref().filter(|host| !host.is_empty()).unwrap_or(address);
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    let path = hook.path.as_deref().unwrap_or_default().trim_start_matches('/');
    Some(format!("{scheme}://{host}:{port}/{path}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn container(namespace: &str, name: &str, more: &[(&str, &str)]) -> PodContainer {
        let own = [("pod.namespace", namespace), ("pod.uid", namespace), ("container.name", name)];
        let entry = |(key, value): &(&str, &str)| (format!("io.kubernetes.{key}"), (*value).into());
        let record = own.iter().chain(more).map(entry).collect();
        PodContainer { id: name.into(), record, ..Default::default() }
    }

    #[test]
    fn only_the_clusters_own_containers_end_with_the_node() {
        assert!(!is_workload(&container("kube-system", "etcd", &[])));
        assert!(is_workload(&container("default", "etcd", &[])));
        assert!(is_workload(&container("kube-system", "database", &[])));
    }

    #[test]
    fn sidecars_end_last_in_reverse_order_and_critical_pods_after_the_rest() {
        let grace = [("pod.terminationGracePeriod", "90")];
        let mut containers =
            ["proxy", "app", "logs"].map(|name| container("shop", name, &grace)).to_vec();
        containers.push(container("calico", "node", &[]));
        let sidecar = |name| json!({"name": name, "restartPolicy": "Always"});
        let pods = [
            json!({"metadata": {"uid": "shop"}, "spec": {"initContainers": [sidecar("proxy"), sidecar("logs")]}}),
            json!({"metadata": {"uid": "calico"}, "spec": {"priority": 2_000_001_000}}),
        ];
        let ids =
            |list: &[&PodContainer]| list.iter().map(|one| &*one.id).collect::<Vec<_>>().join(" ");
        let ending = pods_to_end(&containers, &pods);
        let seen: Vec<_> = ending
            .iter()
            .map(|pod| (pod.grace.as_secs(), pod.is_critical, ids(&pod.main), ids(&pod.sidecars)))
            .collect();
        let expected = [
            (30, true, "node".into(), String::new()),
            (90, false, "app".into(), "logs proxy".into()),
        ];
        assert_eq!(seen, expected);
    }

    #[test]
    fn a_hook_finds_its_named_port() {
        let ports = [("container.ports", r#"[{"name":"web","containerPort":81}]"#)];
        let url = |port: Value| {
            let hook = serde_json::from_value(json!({"port": port, "path": "/bye"})).unwrap();
            hook_url(&container("a", "b", &ports), &hook, "fd00::1")
        };
        assert_eq!(url(json!("web")).unwrap(), "http://[fd00::1]:81/bye");
        assert_eq!(url(json!(82)).unwrap(), "http://[fd00::1]:82/bye");
        assert_eq!(url(json!("other")), None);
    }
}
