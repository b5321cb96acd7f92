//! The names that CoreDNS serves from files on its node: the host's, and those under `localhost`.
//!
//! So the Corefile holds no address, and no later command edits it. The plugin `auto` comes after
//! `rewrite`, `template` and `hosts`, so the user's own entries win.

use serde_json::{Value, json};

use super::kubeadm;
use super::optional::LOCALHOST_SERVICE;
use super::paths::ZONES;
use crate::config::{ClusterSpec, KubernetesVersion, NodeSpec};

pub const HOST_NAME: &str = "host.docker.internal";
const VOLUME: &str = "kindrs-zones";

/// Has CoreDNS's ConfigMap read the zones.
pub fn serve(object: &mut Value) {
    let Some(Value::String(corefile)) = object.pointer_mut("/data/Corefile") else { return };
    if !corefile.contains(ZONES) {
        let plugin = format!("auto {{\n       directory {ZONES}\n       reload 2s\n    }}");
        *corefile = corefile.replacen("    forward ", &format!("    {plugin}\n    forward "), 1);
    }
}

/// Gives CoreDNS's Deployment the zones.
pub fn mount(object: &mut Value) {
    let volume = json!({"name": VOLUME, "hostPath": {"path": ZONES, "type": "DirectoryOrCreate"}});
    let mount = json!({"name": VOLUME, "mountPath": ZONES, "readOnly": true});
    for (list, item) in [("volumes", volume), ("containers/0/volumeMounts", mount)] {
        if let Some(Value::Array(list)) = object.pointer_mut(&format!("/spec/template/spec/{list}"))
            && list.iter().all(|other| other["name"] != VOLUME)
        {
            list.push(item);
        }
    }
}

/// Returns the zone that leads every name under `localhost` to Traefik.
pub fn localhost(spec: &ClusterSpec, node: &NodeSpec) -> String {
    // The domain's field is the same in all versions. A patch that fails is reported elsewhere.
    let effective = kubeadm::effective(spec, node, &KubernetesVersion::DEFAULT.likely());
    let domain = effective.map_or("cluster.local".to_owned(), |effective| effective.dns_domain);
    let service = format!("{LOCALHOST_SERVICE}.kube-system.svc.{}.", domain.trim_end_matches('.'));
    format!("$TTL 5\n@ SOA . . 1 60 60 60 5\n@ A 127.0.0.1\n@ AAAA ::1\n* CNAME {service}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_zones_are_added_once_and_nothing_is_lost() {
        let corefile = ".:53 {\n    ready\n    forward . /etc/resolv.conf\n}\n";
        let pod = json!({"volumes": [{"name": "own"}], "containers": [{"volumeMounts": []}]});
        let mut object =
            json!({"data": {"Corefile": corefile}, "spec": {"template": {"spec": pod}}});
        [serve, mount].iter().for_each(|change| change(&mut object));
        let once = object.clone();
        [serve, mount].iter().for_each(|change| change(&mut object));
        assert_eq!(object, once);
        let text = object["data"]["Corefile"].as_str().unwrap();
        assert!(text.contains(ZONES) && corefile.lines().all(|line| text.contains(line)));
        assert_eq!(object["spec"]["template"]["spec"]["volumes"][1]["name"], VOLUME);
    }
}
