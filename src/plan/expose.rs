//! What `expose` changes in a Service and its webhooks, and how that is taken back.
//!
//! The Service's port gets a target that no pod has, so Kubernetes drops the pods for that port alone.
//! An EndpointSlice of ours then leads to the agent.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::available::{items, text};
use crate::base::error::{Hint, Result, eyre};

/// The beginning of the annotation in which a Service notes an exposure. Its port follows.
const NOTE: &str = "kindrs.io/exposed-";
const NO_POD: &str = "kindrs-exposed";
/// cert-manager would put its own bundle back while a webhook has one of these annotations.
const INJECTION: &str = "cert-manager.io/inject-";
const PAUSED: &str = "kindrs.io/paused-inject-";
/// The label of an exposure's EndpointSlices, with its ID.
pub const LABEL: &str = "kindrs.io/exposure";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Exposure {
    pub id: String,
    pub namespace: String,
    pub service: String,
    pub port: u16,
    /// The CA that the Service's webhooks are to trust, as PEM.
    pub ca: Option<String>,
    /// Where the agent listens.
    pub addresses: Vec<SocketAddr>,
}

#[derive(Deserialize, Serialize)]
struct Note {
    exposure: Exposure,
    /// The port's own target. Null if the Service was made for the exposure.
    target: Value,
}

/// Refuses a Service that cannot be led elsewhere.
pub fn check(service: &Value) -> Result<()> {
    let spec = &service["spec"];
    let name = text(&service["metadata"]["name"]);
    let is_ours = items(&spec["ports"]).iter().all(|port| port["targetPort"] == NO_POD);
    let cause = match () {
        () if spec["type"] == "ExternalName" => "is an ExternalName",
        () if spec["clusterIP"] == "None" => "is headless",
        () if spec["selector"].is_null() && !is_ours => "has endpoints that were made by hand",
        () => return Ok(()),
    };
    Err(eyre!("the Service {name} {cause}")
        .hint("expose a Service that has a cluster IP and a selector, or a new name"))
}

/// Returns whether etcd's objects hold an exposure.
pub fn is_among(objects: &BTreeMap<String, Vec<u8>>) -> bool {
    let mut services =
        objects.iter().filter(|(key, _)| key.starts_with("/registry/services/specs/"));
    services.any(|(_, value)| value.windows(NOTE.len()).any(|part| part == NOTE.as_bytes()))
}

impl Exposure {
    fn key(&self) -> String {
        format!("{NOTE}{}", self.port)
    }

    fn note(&self, service: &Value) -> Option<Note> {
        serde_json::from_str(text(&service["metadata"]["annotations"][self.key()])).ok()
    }

    /// Returns the exposure that the Service has on this one's port.
    pub fn holder(&self, service: &Value) -> Option<Self> {
        self.note(service).map(|note| note.exposure)
    }

    pub fn holds(&self, service: &Value) -> bool {
        self.holder(service).is_some_and(|holder| holder.id == self.id)
    }

    fn port_index(&self, service: &Value) -> Option<usize> {
        let is_meant = |port: &Value| port["port"] == self.port && port["protocol"] == "TCP";
        items(&service["spec"]["ports"]).iter().position(is_meant)
    }

    pub fn port_name<'a>(&self, service: &'a Value) -> &'a str {
        self.port_index(service).map_or("", |index| text(&service["spec"]["ports"][index]["name"]))
    }

    pub fn new_service(&self) -> Value {
        let note = json!(Note { exposure: self.clone(), target: Value::Null }).to_string();
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": self.service, "annotations": {self.key(): note}},
            "spec": {
                "ipFamilyPolicy": "PreferDualStack",
                "ports": [{"port": self.port, "protocol": "TCP", "targetPort": NO_POD}],
            },
        })
    }

    /// A target that was applied meanwhile becomes the one to go back to.
    pub fn claim_service(&self, service: &mut Value) {
        let Some(index) = self.port_index(service) else { return };
        let target =
            std::mem::replace(&mut service["spec"]["ports"][index]["targetPort"], NO_POD.into());
        if target != NO_POD || !self.holds(service) {
            // One that was saved and applied again has lost its note.
            let target = if target == NO_POD { self.port.into() } else { target };
            let note = json!(Note { exposure: self.clone(), target });
            service["metadata"]["annotations"][self.key()] = note.to_string().into();
        }
    }

    /// Returns whether the Service was made for this exposure, and nobody has made more of it since.
    pub fn owns(&self, service: &Value) -> bool {
        let is_new = self.note(service).is_some_and(|note| note.target.is_null());
        is_new && self.holds(service) && service["spec"]["selector"].is_null()
    }

    pub fn release_service(&self, service: &mut Value) {
        let Some(note) = self.note(service).filter(|_| self.holds(service)) else { return };
        if let Some(index) = self.port_index(service)
            && let target = &mut service["spec"]["ports"][index]["targetPort"]
            && *target == NO_POD
        {
            *target = note.target;
        }
        if let Some(annotations) = service["metadata"]["annotations"].as_object_mut() {
            annotations.remove(&self.key());
        }
    }

    /// Returns an EndpointSlice for each family of addresses that both the Service and the node have.
    pub fn slices(&self, service: &Value, node: &str) -> Vec<Value> {
        let one = |address: &SocketAddr| {
            let family = if address.is_ipv4() { "IPv4" } else { "IPv6" };
            items(&service["spec"]["ipFamilies"]).contains(&family.into()).then(|| json!({
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {
                    "name": format!("{NO_POD}-{}-{}", self.id, family.to_lowercase()),
                    "labels": {
                        LABEL: self.id,
                        "kubernetes.io/service-name": self.service,
                        "endpointslice.kubernetes.io/managed-by": "kindrs",
                    },
                    "ownerReferences": [
                        {"apiVersion": "v1", "kind": "Service", "name": self.service, "uid": service["metadata"]["uid"]},
                    ],
                },
                "addressType": family,
                "ports": [{"name": self.port_name(service), "port": address.port()}],
                "endpoints": [{"addresses": [address.ip()], "nodeName": node, "conditions": {"ready": true}}],
            }))
        };
        self.addresses.iter().filter_map(one).collect()
    }

    /// Makes the webhooks of a configuration or a CRD that name the Service trust the CA, or takes that back.
    /// Returns whether there are any.
    pub fn set_trust(&self, object: &mut Value, trusts: bool) -> bool {
        let Some(ca) = &self.ca else { return false };
        let hooks = (0..items(&object["webhooks"]).len()).map(|index| format!("/webhooks/{index}"));
        let mut is_concerned = false;
        for hook in hooks.chain(["/spec/conversion/webhook".into()]) {
            let Some(config) = object.pointer_mut(&format!("{hook}/clientConfig")) else {
                continue;
            };
            let to = &config["service"];
            if to["name"] != self.service
                || to["namespace"] != self.namespace
                || to["port"] != self.port
            {
                continue;
            }
            is_concerned = true;
            let bundle = BASE64_STANDARD.decode(text(&config["caBundle"])).unwrap_or_default();
            let Ok(bundle) = String::from_utf8(bundle) else { continue };
            if bundle.contains(ca) != trusts {
                let bundle = if trusts { format!("{ca}{bundle}") } else { bundle.replace(ca, "") };
                config["caBundle"] = BASE64_STANDARD.encode(bundle).into();
            }
        }
        if is_concerned
            && let Some(Value::Object(all)) = object.pointer_mut("/metadata/annotations")
        {
            let (from, to) = if trusts { (INJECTION, PAUSED) } else { (PAUSED, INJECTION) };
            let renamed = |(key, value): (String, Value)| {
                (key.strip_prefix(from).map_or(key.clone(), |rest| format!("{to}{rest}")), value)
            };
            *all = std::mem::take(all).into_iter().map(renamed).collect();
        }
        is_concerned
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exposure(id: &str) -> Exposure {
        let addresses =
            vec!["172.18.0.2:40000".parse().unwrap(), "[fc00::2]:40001".parse().unwrap()];
        Exposure {
            id: id.into(),
            namespace: "system".into(),
            service: "hook".into(),
            port: 443,
            ca: Some("ours\n".into()),
            addresses,
        }
    }

    fn service() -> Value {
        let port = |name, port, target: Value| json!({"name": name, "port": port, "protocol": "TCP", "targetPort": target});
        let ports = [port("metrics", 80, json!(8080)), port("https", 443, json!("hook"))];
        json!({"metadata": {"annotations": {"a": "b"}}, "spec": {"selector": {}, "ipFamilies": ["IPv6"], "ports": ports}})
    }

    #[test]
    fn only_the_holder_gives_the_port_back_and_the_service_is_then_as_it_was() {
        let mut changed = service();
        (0..2).for_each(|_| exposure("one").claim_service(&mut changed));
        assert_eq!(changed["spec"]["ports"][0], service()["spec"]["ports"][0]);
        exposure("other").release_service(&mut changed);
        assert_eq!(changed["spec"]["ports"][1]["targetPort"], NO_POD);
        assert!(!exposure("one").owns(&changed));
        exposure("one").release_service(&mut changed);
        assert_eq!(changed, service());
    }

    #[test]
    fn a_target_that_is_applied_meanwhile_is_kept() {
        let one = exposure("one");
        let mut changed = one.new_service();
        assert!(one.owns(&changed));
        changed["spec"]["ports"][0]["targetPort"] = json!(9443);
        one.claim_service(&mut changed);
        assert!(!one.owns(&changed));
        one.release_service(&mut changed);
        assert_eq!(changed["spec"]["ports"][0]["targetPort"], 9443);
    }

    #[test]
    fn the_slice_has_the_family_and_the_name_of_the_port() {
        let [slice] = &exposure("one").slices(&service(), "node")[..] else { panic!() };
        assert_eq!(slice["ports"], json!([{"name": "https", "port": 40001}]));
    }

    #[test]
    fn trust_is_added_to_the_webhooks_of_the_service_and_taken_back() {
        let hook = |name| {
            let service = json!({"name": name, "namespace": "system", "port": 443});
            json!({"clientConfig": {"service": service, "caBundle": BASE64_STANDARD.encode("own")}})
        };
        let metadata = json!({"annotations": {"cert-manager.io/inject-ca-from": "a/b"}});
        let before = json!({"metadata": metadata, "webhooks": [hook("other"), hook("hook")], "spec": {"conversion": {"webhook": hook("hook")}}});
        let mut changed = before.clone();
        (0..2).for_each(|_| assert!(exposure("one").set_trust(&mut changed, true)));
        assert_eq!(changed["webhooks"][0], hook("other"));
        for hook in [&changed["webhooks"][1], &changed["spec"]["conversion"]["webhook"]] {
            assert_eq!(hook["clientConfig"]["caBundle"], BASE64_STANDARD.encode("ours\nown"));
        }
        assert!(!changed.to_string().contains("cert-manager"));
        exposure("one").set_trust(&mut changed, false);
        assert_eq!(changed, before);
    }
}
