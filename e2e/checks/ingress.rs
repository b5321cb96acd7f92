//! The Gateway API, served by the Ingress controller.

use serde_json::{Value, json};

use super::images::LAST_TEXT;
use crate::support::{Cluster, eventually, same};

const GROUP: &str = "gateway.networking.k8s.io";

/// The Gateway API has no package. These have its names and versions, and take any field.
fn definition((kind, plural, version): (&str, &str, &str)) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": GROUP,
            "scope": if kind == "GatewayClass" { "Cluster" } else { "Namespaced" },
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}

/// Needs the quick start's cluster.
pub fn check_gateways(cluster: &Cluster) {
    cluster.check("an HTTPRoute is served once the Gateway API's CRDs are there", || {
        let types = [
            ("GatewayClass", "gatewayclasses", "v1"),
            ("Gateway", "gateways", "v1"),
            ("HTTPRoute", "httproutes", "v1"),
            ("GRPCRoute", "grpcroutes", "v1"),
            ("TLSRoute", "tlsroutes", "v1"),
            ("BackendTLSPolicy", "backendtlspolicies", "v1"),
            ("ReferenceGrant", "referencegrants", "v1beta1"),
        ];
        cluster.apply(&types.map(definition));
        cluster.kubectl("wait --for condition=Established crd --all").ok();
        let object = |kind: &str, spec: Value| json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": {"name": "web"}, "spec": spec});
        let listener = json!({"name": "http", "port": 80, "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "Same"}}});
        let rule = json!({"matches": [{"path": {"type": "PathPrefix", "value": "/"}}], "backendRefs": [{"name": "app", "port": 80}]});
        let parent = json!({"group": GROUP, "kind": "Gateway", "name": "web"});
        cluster.apply(&[
            object("GatewayClass", json!({"controllerName": "traefik.io/gateway-controller"})),
            object("Gateway", json!({"gatewayClassName": "web", "listeners": [listener]})),
            object("HTTPRoute", json!({"parentRefs": [parent], "hostnames": ["route.localhost"], "rules": [rule]})),
        ]);
        // Traefik would take up to a minute to look for them again.
        cluster.kubectl("-n kube-system delete pods --selector k8s-app=traefik").ok();
        cluster.assert_shows("http://route.localhost", LAST_TEXT);
        eventually("its status", || same(cluster.get("gateway web", ".status.addresses[0].value"), "localhost"));
    });
}
