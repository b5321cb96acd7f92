//! Objects for tests to apply.

use serde_json::{Value, json};

/// Made by `hack/test`. It logs `serving`, and answers HTTP on ports 8080 to 8083: `/` with its
/// host name and `/cgi-bin/peer` with the caller's address.
pub const BUSYBOX: &str = "kindrs-test/busybox";

/// A busybox pod, labelled `app=<name>`, whose port 8080 is named `http`.
pub struct Pod(Value);

impl Pod {
    /// `pod` is a name, or `namespace/name`.
    pub fn named(pod: &str) -> Self {
        let (namespace, name) = pod.split_once('/').unwrap_or(("default", pod));
        Self(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "namespace": namespace, "name": name, "labels": { "app": name } },
            "spec": {
                "terminationGracePeriodSeconds": 0,
                "tolerations": [{ "operator": "Exists" }],
                "containers": [{
                    "name": "main",
                    "image": BUSYBOX,
                    "imagePullPolicy": "Never",
                    "ports": [{ "name": "http", "containerPort": 8080 }],
                }],
            },
        }))
    }

    /// Goes through the scheduler, which volume claims depend on.
    pub fn on(self, node: &str) -> Self {
        self.spec(json!({ "nodeSelector": { "kubernetes.io/hostname": node } }))
    }

    /// Mounts a claim at `/data`, for a user who is not root.
    pub fn with_claim(self, claim: &str) -> Self {
        self.container(json!({ "volumeMounts": [{ "name": "data", "mountPath": "/data" }] })).spec(
            json!({
                "securityContext": { "runAsUser": 1234, "runAsGroup": 1234 },
                "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }],
            }),
        )
    }

    pub fn spec(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0["spec"], &patch);
        self
    }

    pub fn container(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0["spec"]["containers"][0], &patch);
        self
    }

    pub fn build(self) -> Value {
        self.0
    }
}

/// Pods labelled `app=<name>` that mind taints, and serve on for a while after they are told to end.
pub fn deployment(name: &str, replicas: usize) -> Value {
    let pod = Pod::named(name)
        .spec(json!({ "tolerations": null, "terminationGracePeriodSeconds": 3 }))
        .container(
            json!({ "lifecycle": { "preStop": { "exec": { "command": ["sleep", "2"] } } } }),
        );
    let labels = json!({ "app": name });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": { "name": name },
        "spec": {
            "replicas": replicas,
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": pod.0["spec"] },
        },
    })
}

/// A Service with port 80 in front of the pod of the same name.
pub fn service(name: &str, spec: Value) -> Value {
    let mut service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": { "name": name },
        "spec": { "selector": { "app": name }, "ports": [{ "port": 80, "targetPort": 8080 }] },
    });
    json_patch::merge(&mut service["spec"], &spec);
    service
}

/// A claim on the default StorageClass.
pub fn claim(name: &str, spec: Value) -> Value {
    let mut claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": { "name": name },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } },
    });
    json_patch::merge(&mut claim["spec"], &spec);
    claim
}

/// A NetworkPolicy for the pod of the same name.
pub fn policy(name: &str, mut spec: Value) -> Value {
    spec["podSelector"] = json!({ "matchLabels": { "app": name } });
    let metadata = json!({ "name": name });
    json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec })
}
