//! The effect of each config field on a running cluster.

use std::net::UdpSocket;
use std::time::Duration;

use serde_json::json;

use crate::support::{Cluster, Pod, assert_contains, eventually, same, service};

#[test]
fn a_dual_stack_cluster_shows_the_effect_of_most_fields() {
    let cluster = Cluster::reserve("fields");
    cluster.write("writable/file", "from the host");
    cluster.write("fixed/file", "fixed");
    let _shared = SharedMount::new(&cluster);
    // The name comes from the config.
    let create = cluster.run("kindrs").words("create cluster --config -");
    let created = create.stdin(include_str!("fields.yaml")).exits(0);
    let control_plane = cluster.node("control-plane");
    let worker = cluster.node("worker");

    cluster.check("every patch reaches something", || {
        assert!(!created.stderr.to_lowercase().contains("warning"), "{created}");
    });
    cluster.check("apiServerAddress and apiServerPort", || {
        assert_contains(&cluster.read("kubeconfig"), "https://127.0.0.2:16443");
        assert_eq!(cluster.readiness(), ["True"; 2]);
    });
    cluster.check("labels", || {
        let labelled = "nodes --selector tier=1,example.com/colour=blue";
        assert_eq!(cluster.get(labelled, ".items[*].metadata.name"), worker);
    });
    cluster.check("featureGates and runtimeConfig", || gates(&cluster));
    cluster.check("kubeadm patches", || {
        assert_eq!(cluster.get("nodes", ".items[*].status.capacity.pods"), "77 55");
        assert_eq!(cluster.get("nodes", ".items[*].spec.taints[*].key"), "example.com/patched");
    });
    cluster.check("extraMounts", || mounts(&cluster));

    // The pods need the runtimes of the containerd patches, and the Services the patched port range.
    let runtime = |name| {
        let metadata = json!({ "name": name });
        json!({ "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": metadata, "handler": name })
    };
    let client =
        Pod::named("client").on(&control_plane).spec(json!({ "runtimeClassName": "merged" }));
    let web = Pod::named("web").on(&worker).spec(json!({ "runtimeClassName": "copied" }));
    let ports = json!([{ "port": 80, "targetPort": 8080, "nodePort": 8080 }]);
    cluster.load_busybox();
    cluster.start(&[
        runtime("merged"),
        runtime("copied"),
        client.build(),
        web.container(json!({ "ports": [{ "containerPort": 8081, "hostPort": 9000 }] })).build(),
        service(
            "web",
            json!({ "type": "NodePort", "ipFamilyPolicy": "RequireDualStack", "ports": ports }),
        ),
    ]);

    cluster.check("both families use their subnets, across nodes", || {
        let pods = cluster.get("pod web", ".status.podIPs[*].ip");
        let services = cluster.get("service web", ".spec.clusterIPs[*]");
        for (addresses, prefixes, port) in
            [(pods, ("10.120.", "fd00:120:"), 8080), (services, ("10.121.0.", "fd00:121:"), 80)]
        {
            let (v4, v6) = addresses.split_once(' ').unwrap();
            assert!(v4.starts_with(prefixes.0) && v6.starts_with(prefixes.1), "{addresses}");
            cluster.assert_reaches("client", &format!("{v4}:{port}"), "web");
            cluster.assert_reaches("client", &format!("[{v6}]:{port}"), "web");
        }
    });
    cluster.check("kubeProxyMode nftables", || {
        assert_contains(&cluster.on_node("worker", "nft list tables").ok(), "table ip6 kube-proxy");
    });
    cluster.check("dnsSearch", || {
        let search = cluster.in_pod("client", "grep ^search /etc/resolv.conf").ok();
        assert!(search.ends_with(" cluster.local corp.test"), "{search}");
    });
    cluster.check("extraPortMappings", || port_mappings(&cluster));
}

fn gates(cluster: &Cluster) {
    // Served only with both the gate and the API version switched on.
    cluster.kubectl("get mutatingadmissionpolicies.v1beta1.admissionregistration.k8s.io").ok();
    let enabled = r#"{name="MutatingAdmissionPolicy",stage="BETA"} 1"#;
    let kubelet = format!("/api/v1/nodes/{}/proxy/metrics", cluster.node("worker"));
    assert!(cluster.kubectl("get --raw").arg(kubelet).ok().contains(enabled), "kubelet");
    eventually("kube-proxy", || {
        let metrics = cluster.on_node("worker", "curl -s http://127.0.0.1:10249/metrics");
        same(metrics.attempt()?.contains(enabled), true)
    });
    for component in ["kube-controller-manager", "kube-scheduler"] {
        let running = format!("pgrep --list-full --full '^{component}'");
        let command_line = cluster.on_node("control-plane", &running).ok();
        assert_contains(&command_line, "MutatingAdmissionPolicy=true");
    }
}

/// The directory `shared`, as a mount that can propagate whatever the host's root does.
struct SharedMount<'a>(&'a Cluster);

impl<'a> SharedMount<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        cluster.run("mount").words("--mkdir --make-shared --types tmpfs tmpfs shared").ok();
        Self(cluster)
    }
}

impl Drop for SharedMount<'_> {
    fn drop(&mut self) {
        self.0.run("umount").words("--lazy shared").output();
    }
}

fn mounts(cluster: &Cluster) {
    let worker = |script| cluster.on_node("worker", script);
    assert_eq!(worker("cat /mnt/writable/file").ok(), "from the host");
    worker("printf 'from the node' >/mnt/writable/file").ok();
    assert_eq!(cluster.read("writable/file"), "from the node");
    assert_contains(&worker("touch /mnt/fixed/file").exits(1).stderr, "Read-only");
    // Relabelling shows only on a host with SELinux, so this stops at what the engine was asked.
    assert_contains(&cluster.inspect("worker", "{{.HostConfig.Binds}}"), ":/mnt/writable:Z");

    cluster.run("mount").words("--mkdir --types tmpfs tmpfs shared/down").ok();
    cluster.write("shared/down/file", "");
    assert_eq!(worker("echo /mnt/*/down/file").ok(), "/mnt/both/down/file /mnt/follows/down/file");
    worker("for m in both follows; do mount --mkdir -t tmpfs tmpfs /mnt/$m/$m; echo up >/mnt/$m/$m/file; done").ok();
    assert_eq!(cluster.read("shared/both/file"), "up\n");
    assert_eq!(cluster.read("shared/follows/file"), "");
}

fn port_mappings(cluster: &Cluster) {
    let chosen = cluster.docker("port").arg(cluster.node("worker")).arg("9000/tcp").ok();
    for address in ["127.0.0.1:18080", &chosen] {
        let curl = || cluster.run("curl").words("--silent --max-time 3").arg(address).attempt();
        eventually(address, || same(curl()?, "web"));
    }

    let ports = json!([{ "port": 53, "protocol": "UDP", "nodePort": 8053 }]);
    let selector = json!({ "app": null, "k8s-app": "kube-dns" });
    let mut dns =
        service("dns", json!({ "type": "NodePort", "selector": selector, "ports": ports }));
    dns["metadata"]["namespace"] = json!("kube-system");
    cluster.apply(&[dns]);
    let query = b"id\0\0\0\x01\0\0\0\0\0\0\x0akubernetes\x07default\x03svc\x07cluster\x05local\0\0\x01\0\x01";
    eventually("an answer over UDP", || {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        socket.send_to(query, "127.0.0.3:18053").unwrap();
        let mut answer = [0; 512];
        let length = socket.recv(&mut answer).map_err(|error| error.to_string())?;
        same(&answer[length - 4..length], [10, 121, 0, 1])
    });
}

#[test]
fn a_directory_of_patches_in_the_home_reaches_the_static_pods() {
    let cluster = Cluster::reserve("patches");
    cluster.write("patches/kube-scheduler.yaml", "metadata: {annotations: {patched: 'yes'}}");
    let config = "
nodes:
  - extraMounts: [{hostPath: ~/patches, containerPath: /patches}, {hostPath: absent, containerPath: /a}]
    kubeadmConfigPatches: ['{kind: InitConfiguration, patches: {directory: /patches}}']
";
    let said = cluster.creation("kindrs", config).words("--wait 0s").exits(0).stderr;
    assert_contains(&said, "/absent does not exist");
    assert!(!cluster.path("~").exists());
    cluster
        .on_node("control-plane", "grep patched /etc/kubernetes/manifests/kube-scheduler.yaml")
        .ok();
    cluster.kubectl("get --namespace kube-system deployment/coredns daemonset/kube-proxy").ok();
}
