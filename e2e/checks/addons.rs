//! The add-ons of our node image, on a cluster with a control plane and a worker.

use std::net::TcpListener;

use serde_json::json;

use crate::support::{Cluster, Pod, assert_contains, claim, eventually, policy, same, service};

pub fn check(cluster: &Cluster) {
    let (here, there) = (cluster.node("worker"), cluster.node("control-plane"));
    let team = json!({ "name": "team", "labels": { "trusted": "yes" } });
    cluster.apply(&[json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": team })]);
    eventually("its account", || cluster.kubectl("-n team get serviceaccount default").attempt());
    cluster.start(&[
        Pod::named("server").on(&here).build(),
        Pod::named("neighbour").on(&here).build(),
        Pod::named("friend").on(&there).build(),
        Pod::named("team/friend").on(&there).build(),
        service("server", json!({})),
        claim("deleted", json!({})),
        claim("retained", json!({})),
        Pod::named("deleted").on(&here).with_claim("deleted").build(),
        Pod::named("retained").on(&there).with_claim("retained").build(),
    ]);

    cluster.check("only traffic that leaves the pods is masqueraded", || masquerade(cluster));
    cluster.check("ingress policy", || ingress(cluster));
    cluster.check("egress policy", || egress(cluster));
    cluster.check("a new pod is isolated from its first packet", || new_pod(cluster));
    cluster.check("no rule outlives the last policy", || {
        let tables = || cluster.on_node("worker", "nft list tables").ok();
        assert_contains(&tables(), "kindnet-policies");
        cluster.kubectl("delete networkpolicies --all").ok();
        eventually("the table to go", || same(tables().contains("kindnet-policies"), false));
        cluster.assert_reaches("neighbour", "server", "server");
    });
    cluster.check("a volume keeps what a non-root pod wrote", || volume_keeps_data(cluster));
    cluster.check("a claim that cannot be served gets an event", || refused_claim(cluster));
    cluster.check("volumes are reclaimed as their policy says", || reclaim(cluster));
}

fn address(cluster: &Cluster, pod: &str) -> String {
    cluster.get(&format!("pod {pod}"), ".status.podIP")
}

fn masquerade(cluster: &Cluster) {
    let peer = format!("wget -qO- http://{}:8080/cgi-bin/peer", address(cluster, "server"));
    assert_contains(&cluster.in_pod("friend", &peer).ok(), &address(cluster, "friend"));

    let host = TcpListener::bind((cluster.host_address(), 0)).unwrap();
    let at = host.local_addr().unwrap();
    cluster.in_pod("server", &format!("timeout 5 nc {} {} -e true", at.ip(), at.port())).ok();
    assert_eq!(host.accept().unwrap().1.ip().to_string(), cluster.node_address("worker"));
}

fn ingress(cluster: &Cluster) {
    let server = address(cluster, "server");
    let ports = [8080, 8081, 8082, 8083].map(|port| format!("{server}:{port}"));
    let [http, second, third, fourth] = ports.each_ref().map(String::as_str);
    let service = &cluster.get("service server", ".spec.clusterIP");
    let all = [http, second, third, fourth, service];
    cluster.assert_open("neighbour", &all, &[]);

    let friends = json!([{ "key": "app", "operator": "In", "values": ["friend", "absent"] }]);
    let rules = json!([
        { "from": [{ "podSelector": { "matchExpressions": friends } }], "ports": [{ "port": "http" }] },
        {
            "from": [{ "namespaceSelector": { "matchLabels": { "trusted": "yes" } } }],
            "ports": [{ "port": 8081, "endPort": 8082 }, { "port": 8083, "protocol": "UDP" }],
        },
    ]);
    cluster.apply(&[policy("server", json!({ "ingress": rules }))]);

    cluster.assert_open("neighbour", &[], &all);
    cluster.assert_open("friend", &[http, service], &[second]);
    cluster.assert_open("team/friend", &[second, third], &[http, fourth, service]);
    // The pod's own node, the pod itself, and replies to the pod all pass.
    assert_eq!(cluster.on_node("worker", &format!("curl -sm5 http://{fourth}/")).ok(), "server");
    cluster.assert_open(
        "server",
        &[service, &format!("{}:8080", address(cluster, "neighbour"))],
        &[],
    );

    cluster.kubectl("label --overwrite pod neighbour app=friend").ok();
    cluster.assert_open("neighbour", &[http], &[]);
}

fn egress(cluster: &Cluster) {
    let [allowed, excepted] = ["deleted", "retained"].map(|pod| address(cluster, pod));
    let block = json!({ "cidr": "10.244.0.0/16", "except": [format!("{excepted}/32")] });
    let dns = json!({ "matchLabels": { "k8s-app": "kube-dns" } });
    let rules = json!([
        { "to": [{ "ipBlock": block }], "ports": [{ "port": "http" }] },
        {
            "to": [{ "namespaceSelector": {}, "podSelector": dns }],
            "ports": [{ "port": 53, "protocol": "UDP" }],
        },
    ]);
    cluster.apply(&[policy("friend", json!({ "policyTypes": ["Egress"], "egress": rules }))]);
    // The Service's own address is outside the block, so this passes only if judged after DNAT.
    let open = [&format!("{allowed}:8080"), "server"];
    cluster.assert_open(
        "friend",
        &open,
        &[&format!("{excepted}:8080"), &format!("{allowed}:8081")],
    );
}

/// The pod calls as it starts, which is before the kubelet reports its address.
fn new_pod(cluster: &Cluster) {
    let target = address(cluster, "deleted");
    let script = format!(
        "for port in 8081 8080; do timeout 2 wget -qO /dev/null http://{target}:$port/ \
         && echo $port open || echo $port closed; done 2>/dev/null"
    );
    let rules = json!([{ "ports": [{ "port": 8080 }] }]);
    let pod = Pod::named("hasty").on(&cluster.node("worker"));
    cluster.apply(&[
        policy("hasty", json!({ "policyTypes": ["Egress"], "egress": rules })),
        pod.container(json!({ "command": ["sh", "-c", script] }))
            .spec(json!({ "restartPolicy": "Never" }))
            .build(),
    ]);
    eventually("the pod to end", || same(cluster.get("pod hasty", ".status.phase"), "Succeeded"));
    assert_contains(&cluster.kubectl("logs hasty").ok(), "8081 closed\n8080 open");
}

fn volume_keeps_data(cluster: &Cluster) {
    cluster.in_pod("deleted", "id -u > /data/owner").ok();
    cluster.kubectl("delete pod deleted").ok();
    // Only the volume's node affinity leads this pod to the data.
    cluster.start(&[Pod::named("deleted").with_claim("deleted").build()]);
    assert_eq!(cluster.in_pod("deleted", "cat /data/owner").ok(), "1234");
}

fn refused_claim(cluster: &Cluster) {
    cluster.apply(&[
        claim("picky", json!({ "selector": { "matchLabels": { "a": "b" } } })),
        Pod::named("picky").with_claim("picky").build(),
    ]);
    let events = "events --field-selector involvedObject.name=picky,reason=ProvisioningFailed";
    eventually("the event", || {
        same(cluster.get(events, ".items[*].message").contains("selector"), true)
    });
}

/// The claims go while the provisioner is away, so it has only the cluster's state to go by.
fn reclaim(cluster: &Cluster) {
    let [(deleted, deleted_path), (retained, retained_path)] =
        ["deleted", "retained"].map(|name| {
            let volume = cluster.get(&format!("pvc {name}"), ".spec.volumeName");
            let path = cluster.get(&format!("pv {volume}"), ".spec.local.path");
            (volume, path)
        });
    cluster.on_node("worker", &format!("test -d {deleted_path}")).ok();
    cluster.in_pod("retained", "echo kept > /data/file").ok();
    let retain = json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } });
    cluster.kubectl("patch pv").arg(&retained).arg("--patch").arg(retain.to_string()).ok();

    let scale = "-n local-path-storage scale deployment local-path-provisioner --replicas";
    let own_pods = || cluster.get("pods -n local-path-storage", ".items[*].metadata.name");
    cluster.kubectl(scale).arg("0").ok();
    eventually("the provisioner to end", || same(own_pods(), ""));
    cluster.kubectl("delete pods,pvc deleted retained").ok();
    cluster.kubectl(scale).arg("1").ok();

    let volumes = || cluster.get("pv", ".items[*].metadata.name");
    eventually("the volume to go", || same(volumes().contains(&deleted), false));
    cluster.on_node("worker", &format!("test ! -e {deleted_path}")).ok();
    assert_eq!(cluster.get(&format!("pv {retained}"), ".status.phase"), "Released");
    cluster.kubectl("delete pv --timeout 60s").arg(&retained).ok();
    assert_eq!(cluster.on_node("control-plane", &format!("cat {retained_path}/file")).ok(), "kept");
    eventually("the helpers to go", || same(own_pods().contains("pvc-"), false));
}
