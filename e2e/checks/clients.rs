//! Real clients, run as their users run them.

use serde_json::json;

use crate::support::{BUSYBOX, Cluster, Pod, claim};

pub fn check(cluster: &Cluster) {
    cluster.check("helm installs a chart with a volume claim", || helm(cluster));
    cluster.check("tilt builds an image and loads it through the kind link", || tilt(cluster));
}

fn helm(cluster: &Cluster) {
    let name = "{{ .Release.Name }}";
    cluster.write("chart/Chart.yaml", "apiVersion: v2\nname: notes\nversion: 1.0.0\n");
    cluster.write("chart/templates/claim.yaml", claim(name, json!({})).to_string());
    cluster
        .write("chart/templates/pod.yaml", Pod::named(name).with_claim(name).build().to_string());
    cluster.run("helm").words("install charted ./chart --wait --timeout 2m").ok();
    assert_eq!(cluster.get("pvc charted", ".status.phase"), "Bound");
    cluster.in_pod("charted", "touch /data/note").ok();
}

pub fn tilt(cluster: &Cluster) {
    let image = json!({ "image": "kindrs-test/tilted", "imagePullPolicy": "IfNotPresent" });
    cluster.write("app/pod.yaml", Pod::named("tilted").container(image).build().to_string());
    cluster.write("app/note", "built by tilt");
    cluster.write("app/Dockerfile", format!("FROM {BUSYBOX}\nCOPY note /note\n"));
    cluster
        .write("app/Tiltfile", "docker_build('kindrs-test/tilted', '.')\nk8s_yaml('pod.yaml')\n");
    let tilt = cluster.run("tilt").words("ci --file app/Tiltfile --port 0 --timeout 2m");
    tilt.env("TILT_DISABLE_ANALYTICS", "1").ok();
    assert_eq!(cluster.in_pod("tilted", "cat /note").ok(), "built by tilt");
}
