//! The effect of each config field on a running cluster.

use std::net::UdpSocket;
use std::time::Duration;

use serde_json::json;

use crate::support::{
    Cluster, Pod, assert_contains, eventually, node_image, policy, same, service,
};

#[test]
fn a_dual_stack_cluster_shows_the_effect_of_most_fields() {
    let cluster = Cluster::reserve("fields");
    cluster.write("writable/file", "from the host");
    cluster.write("fixed/file", "fixed");
    let _shared = SharedMount::new(&cluster);
    // The name comes from the config.
    let create = cluster.run("kindrs").words("create cluster --config -");
    let created = create.stdin(include_str!("fields.yaml")).exits(0);
    let (control_plane, worker) = (cluster.node("control-plane"), cluster.node("worker"));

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
#[ignore = "part of hack/matrix"]
fn an_ipv6_cluster_has_services_and_policies() {
    let config = "networking: {ipFamily: ipv6}\nnodes: [{role: control-plane}, {role: worker}]";
    let cluster = Cluster::create("ipv6", config);
    cluster.load_busybox();
    cluster.start(&[
        Pod::named("client").on(&cluster.node("control-plane")).build(),
        Pod::named("web").on(&cluster.node("worker")).build(),
        service("web", json!({})),
    ]);
    let web = cluster.get("pod web", ".status.podIPs[*].ip");

    cluster.check("every address is IPv6", || {
        assert_contains(&cluster.read("kubeconfig"), "https://[::1]:");
        assert!(web.starts_with("fd00:10:244:") && !web.contains('.'), "{web}");
        let nodes = cluster.get("nodes", ".items[*].status.addresses[*].address");
        assert!(nodes.contains(':') && !nodes.contains('.'), "{nodes}");
    });
    cluster.check("status reaches etcd", || {
        assert_contains(&cluster.kindrs("status").ok(), "1 of 1 healthy")
    });
    cluster.check("a Service answers by name", || cluster.assert_reaches("client", "web", "web"));
    cluster.check("a policy filters", || {
        let rule = json!({ "from": [{ "podSelector": {} }], "ports": [{ "port": 8081 }] });
        cluster.apply(&[policy("web", json!({ "ingress": [rule] }))]);
        cluster.assert_open("client", &[&format!("[{web}]:8081")], &[&format!("[{web}]:8080")]);
    });
}

#[test]
#[ignore = "part of hack/matrix"]
fn a_cluster_without_cni_and_proxy_is_not_waited_for_in_vain() {
    let cluster = Cluster::reserve("bare");
    let dockerfile = format!("FROM {}\nENV FLAVOUR=other\n", node_image());
    cluster.docker("build --tag kindrs-test/node:other -").stdin(dockerfile).ok();
    let config = "
networking: {disableDefaultCNI: true, kubeProxyMode: none}
nodes: [{role: control-plane}, {role: worker, image: 'kindrs-test/node:other'}]
";
    cluster.creation("kindrs", config).ok();

    cluster.check("disableDefaultCNI and kubeProxyMode none", || {
        assert_eq!(cluster.readiness(), ["False"; 2]);
        assert_eq!(cluster.get("daemonsets --all-namespaces", ".items[*].metadata.name"), "");
    });
    cluster.check("nodes have their own images", || {
        assert_eq!(cluster.on_node("worker", "echo $FLAVOUR").ok(), "other");
        assert_eq!(cluster.on_node("control-plane", "echo $FLAVOUR").ok(), "");
    });
    cluster.check("systemd leaves the cgroups for a node's first pods alone", || {
        let slice = "kubelet-kubepods-burstable.slice";
        let path = format!("kubelet.slice/kubelet-kubepods.slice/{slice}");
        // The kubelet does this for each new pod. Only cgroup v1 has a tree for `devices`.
        let script = format!(
            "cd /sys/fs/cgroup/devices || cd /sys/fs/cgroup
            systemctl set-property --runtime {slice} CPUWeight=7 && sleep 1 && ls -d {path}"
        );
        assert_eq!(cluster.on_node("worker", &script).ok(), path);
    });
    cluster.check("pods run once the user adds a network", || {
        own_network(&cluster);
    });
}

/// The plainest CNI there is.
fn own_network(cluster: &Cluster) {
    let ipam = json!({ "type": "host-local", "subnet": "10.244.9.0/24" });
    let network = json!({ "cniVersion": "0.3.1", "name": "own", "type": "ptp", "ipam": ipam });
    cluster.on_node("worker", &format!("echo '{network}' >/etc/cni/net.d/own.conf")).ok();
    cluster.load_busybox();
    cluster.start(&[Pod::named("web").on(&cluster.node("worker")).build()]);
    assert!(cluster.get("pod web", ".status.podIP").starts_with("10.244.9."));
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
