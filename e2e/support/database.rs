//! A pod that is slow to end, and notes how it was stopped.

use serde_json::{Value, json};

use super::{BUSYBOX, Cluster, Pod};

pub const LOOKUP: &str = "nslookup -type=a kubernetes.default.svc.cluster.local >/dev/null";
pub const NOTES: &str = "/var/notes";

/// Returns a pod that takes 20 seconds to write its data out, and notes all that happens to it.
pub fn database(cluster: &Cluster) -> Value {
    let main = format!(
        "[ ! -e /notes/corrupt ] || {{ sleep 1; echo the data is corrupt; exit 3; }}
         trap 'echo signal >>/notes/log; ending=yes' TERM
         until [ -n \"$ending\" ]; do sleep 0.1; done
         sleep 20; {LOOKUP} && echo flushed >>/notes/log"
    );
    let sidecar = "printf '#!/bin/sh\\necho request >>/notes/log; echo\\n' >/www/cgi-bin/bye; chmod +x /www/cgi-bin/bye
         httpd -p 9000 -h /www; trap 'echo sidecar >>/notes/log; exit' TERM; while :; do sleep 0.1; done";
    let mounts = json!([{"name": "notes", "mountPath": "/notes"}]);
    let hook = format!("sleep 1; {LOOKUP} && echo hook >>/notes/log");
    let container = json!({
        "command": ["sh", "-c", main],
        "volumeMounts": mounts,
        "lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", hook]}}},
    });
    let spec = json!({
        "terminationGracePeriodSeconds": 100,
        "volumes": [{"name": "notes", "hostPath": {"path": NOTES, "type": "DirectoryOrCreate"}}],
        "initContainers": [{
            "name": "sidecar",
            "image": BUSYBOX,
            "imagePullPolicy": "Never",
            "restartPolicy": "Always",
            "command": ["sh", "-c", sidecar],
            "ports": [{"name": "admin", "containerPort": 9000}],
            "volumeMounts": mounts,
            "lifecycle": {"preStop": {"httpGet": {"port": "admin", "path": "/cgi-bin/bye"}}},
        }],
    });
    Pod::named("database").on(&cluster.node("worker")).container(container).spec(spec).build()
}

pub fn notes(cluster: &Cluster) -> String {
    cluster.docker("cp").arg(format!("{}:{NOTES}/log", cluster.node("worker"))).arg("notes").ok();
    cluster.read("notes")
}
