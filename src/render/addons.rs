//! The objects of kube-proxy, CoreDNS, the pod network and storage.

use serde_json::{Value, json};

use super::kubeadm::Effective;
use super::marks::CONTROL_PLANE;
use super::volumes::PROVISIONER;
use crate::base::error::Result;
use crate::base::yaml;
use crate::config::{ClusterSpec, ZONE_LABEL};

/// Reads what `kubeadm --print-manifest` wrote. Its notices, such as `[patches] Reading ...`, share
/// that output, and no line of a manifest begins as they do.
pub fn printed_by_kubeadm(output: &str) -> Result<Vec<Value>> {
    let lines = output.split_inclusive('\n').filter(|line| !line.starts_with('['));
    // A manifest that it has patched follows the separator on the same line.
    let parted =
        |line: &str| line.strip_prefix("---").map_or(line.into(), |rest| format!("---\n{rest}"));
    yaml::documents(&lines.map(parted).collect::<String>())
}

/// Speeds up CoreDNS's start. It reaches the API at `endpoint`, if given. `tag` is its image's tag.
pub fn tune_dns(object: &mut Value, endpoint: Option<&String>, tag: Option<&str>) {
    if let Some(container) = object.pointer_mut("/spec/template/spec/containers/0") {
        // kubeadm's ten seconds between probes would be ten seconds without DNS.
        container["readinessProbe"]["periodSeconds"] = json!(1);
        container["readinessProbe"]["failureThreshold"] = json!(30);
        // Going straight to the API, CoreDNS need not wait for kube-proxy.
        if let Some((host, port)) = endpoint.and_then(|endpoint| endpoint.rsplit_once(':')) {
            add_env(container, "KUBERNETES_SERVICE_HOST", host.trim_matches(['[', ']']));
            add_env(container, "KUBERNETES_SERVICE_PORT", port);
        }
    }
    fit_corefile(object, tag);
}

/// Keeps CoreDNS's pods on different engines. A mere preference would put both on the one whose
/// nodes are Ready first.
pub fn spread_dns(object: &mut Value) {
    let Some(pod) = object.pointer_mut("/spec/template/spec") else { return };
    pod["topologySpreadConstraints"] = json!([{
        "topologyKey": ZONE_LABEL,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"k8s-app": "kube-dns"}},
        "matchLabelKeys": ["pod-template-hash"],
    }]);
}

/// Keeps a Deployment's pods on control planes, so that they outlast the loss of a worker. It changes
/// nothing on a sole node, or if the user's own taints or a missing label would keep them off.
pub fn keep_on_control_planes(object: &mut Value, spec: &ClusterSpec, effective: &Effective) {
    let tolerations = object.pointer("/spec/template/spec/tolerations").and_then(Value::as_array);
    let is_welcome =
        tolerations.is_some_and(|all| all.iter().any(|one| one["key"] == CONTROL_PLANE))
            && !effective.skips("mark-control-plane")
            && effective.taints.iter().all(|taint| {
                taint["key"] == CONTROL_PLANE || taint["effect"] == "PreferNoSchedule"
            });
    if object["kind"] == "Deployment" && spec.nodes.len() > 1 && is_welcome {
        object["spec"]["template"]["spec"]["nodeSelector"][CONTROL_PLANE] = "".into();
    }
}

/// kubeadm's Corefile keeps the cluster's names out of the cache with `disable` lines. A CoreDNS that
/// cannot parse those does without that cache, as it would go on denying a Service that exists by now.
pub fn fit_corefile(object: &mut Value, tag: Option<&str>) {
    let version = tag.and_then(|tag| semver::Version::parse(tag.trim_start_matches('v')).ok());
    let lacks_cache_disable =
        version.is_some_and(|version| version < semver::Version::new(1, 10, 0));
    if let (true, Some(Value::String(text))) =
        (lacks_cache_disable, object.pointer_mut("/data/Corefile"))
    {
        *text = without_kubeadms_cache(text);
    }
}

/// Removes kubeadm's cache block. A cache with other settings is the user's, and stays.
fn without_kubeadms_cache(corefile: &str) -> String {
    let mut kept: Vec<&str> = Vec::new();
    for line in corefile.split_inclusive('\n') {
        match line.trim() {
            "cache 30" => {}
            "}" if kept.last().is_some_and(|last| last.trim() == "cache 30 {") => drop(kept.pop()),
            other if other.starts_with("disable ") => {}
            _ => kept.push(line),
        }
    }
    kept.concat()
}

/// Fills in a CNI manifest as the markers of kind's image contract ask.
pub fn cni(manifest: &str, effective: &Effective) -> Result<Vec<Value>> {
    let mut text = manifest.to_owned();
    if manifest.contains("would you kindly template this file") {
        let subnets: Vec<_> = effective.pod_subnets.iter().map(ToString::to_string).collect();
        for field in ["{{ .PodSubnet }}", "{{.PodSubnet}}"] {
            text = text.replace(field, &subnets.join(","));
        }
    }
    let mut objects = yaml::documents(&text)?;
    if manifest.contains("would you kindly patch this file") {
        for object in objects.iter_mut().filter(|object| object["kind"] == "DaemonSet") {
            if let Some(container) = object.pointer_mut("/spec/template/spec/containers/0") {
                add_env(container, "CONTROL_PLANE_ENDPOINT", &effective.node_endpoint);
            }
        }
    }
    Ok(objects)
}

fn add_env(container: &mut Value, name: &str, value: &str) {
    let variable = json!({"name": name, "value": value});
    match container["env"].as_array_mut() {
        Some(env) if env.contains(&variable) => {}
        Some(env) => env.push(variable),
        None => container["env"] = json!([variable]),
    }
}

/// A node may read a pod's ConfigMaps only once the authorizer has seen that pod. The kubelet often
/// asks sooner, and then backs off for more than a second.
pub fn config_readers() -> [Value; 2] {
    let version = "rbac.authorization.k8s.io/v1";
    let name = "kindrs:add-on-configs";
    let metadata = json!({"name": name, "namespace": "kube-system"});
    let rule = json!({
        "apiGroups": [""],
        "resources": ["configmaps"],
        "resourceNames": ["coredns", "kube-proxy", "kube-root-ca.crt"],
        "verbs": ["get", "list", "watch"],
    });
    [
        json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": [rule]}),
        json!({
            "apiVersion": version,
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"kind": "Role", "name": name},
            "subjects": [{"kind": "Group", "name": "system:nodes"}],
        }),
    ]
}

/// local-path-provisioner makes `hostPath` volumes unless told otherwise, and `fsGroup` skips those.
/// The agent lets them grow.
pub fn ask_for_local_volumes(object: &mut Value) {
    if object["kind"] == "StorageClass" && object["provisioner"] == PROVISIONER {
        object["allowVolumeExpansion"] = json!(true);
        let kind = &mut object["metadata"]["annotations"]["defaultVolumeType"];
        if kind.is_null() {
            *kind = json!("local");
        }
    }
}

pub fn host_path_class() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {
            "name": "standard",
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        },
        "provisioner": "kubernetes.io/host-path",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubeadms_notices_are_no_objects() {
        let output = "[patches] Reading patches from path \"/p\"\n---\nkind: A\n[patches] Found\n---kind: B\n";
        assert_eq!(
            printed_by_kubeadm(output).unwrap(),
            [json!({"kind": "A"}), json!({"kind": "B"})]
        );
    }

    #[test]
    fn only_an_old_coredns_loses_its_cache() {
        let corefile = "cache 30 {\n   disable success cluster.local\n}\nloop\n";
        for (tag, expected) in [("v1.8.4", "loop\n"), ("v1.12.1", corefile)] {
            let mut object = json!({"data": {"Corefile": corefile}});
            tune_dns(&mut object, None, Some(tag));
            assert_eq!(object["data"]["Corefile"], expected);
        }
        assert_eq!(without_kubeadms_cache("  cache 30\n  loop\n"), "  loop\n");
        let own = "cache 30 {\n  prefetch 5\n}\ncache 60 example.com\n";
        assert_eq!(without_kubeadms_cache(own), own);
    }
}
